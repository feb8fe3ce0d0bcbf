"""Each site's probability that its ω is above 1, by Bayes empirical Bayes.

The mixture's parameters are averaged over a grid. The matrix, the branch lengths and their scale stay at
their estimates, as in codeml.
"""

import numpy as np

from jaxphylo.core.estimates import Sites
from jaxphylo.inference.optimise import Vector
from jaxphylo.models.empirical_bayes import Grid, averaging
from jaxphylo.runtime.jobs import Job, Plan
from jaxphylo.sequences.fitting.mixture_search import tabulate
from jaxphylo.sequences.problem import Problem


def selected_sites(problem: Problem, point: Vector, grid: Grid) -> Plan[Sites]:
    """Compute each site's posterior of ω, averaged over the grid."""
    logs, counts = yield from tabulate(problem, point, grid.backgrounds, grid.omegas)
    working_bytes = grid.weights.nbytes + (1 << 12) * len(counts)
    (posterior,) = yield [Job(averaging, (), (grid.weights, logs, counts), working_bytes)]
    posterior = posterior[:, problem.dataset.pattern_of_site]
    mean = grid.omegas @ posterior
    spread = np.sqrt(np.maximum(grid.omegas**2 @ posterior - mean**2, 0))
    return Sites(np.minimum((grid.omegas > 1) @ posterior, 1), mean, spread, first_sequence(problem))


def first_sequence(problem: Problem) -> str:
    """Return the amino acids of the alignment's first sequence, by which sites are named."""
    data, amino_acids = problem.dataset.observations, np.array(problem.model.space.amino_acids)
    allowed = [set(amino_acids[states].tolist()) for states in data.sets]
    letters = np.array(["-", *(each.pop() if len(each) == 1 else "X" for each in allowed[1:])])
    return "".join(letters[data.codes[0]])
