"""The modes of a gene's posterior: the one at the fit's optimum, and any that the prior makes.

On a very long tree the likelihood levels off instead of falling to zero. So where the sequences are short or
distant, the prior on the tree's length makes a second mode, which no chain from the first would reach.
"""

from dataclasses import replace

import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.inference.mcmc.density import Density, Points
from jaxphylo.inference.mcmc.modes import NEGLIGIBLE, Mode, laplace_approximation
from jaxphylo.models.priors import TREE_LENGTH_PRIOR
from jaxphylo.runtime.jobs import Plan
from jaxphylo.sequences.problem import Problem

# The evaluations that the search for each mode may take.
BUDGET, SECOND_BUDGET = 300, 30
# The prior can make a mode of its own only if its mean is this many times longer or shorter than the tree.
FAR = 2.0


def posterior_modes(problem: Problem, density: Density, starts: Points) -> Plan[list[Mode]]:
    """Return Laplace's approximation at each mode that matters, the heaviest first."""
    optima = yield from density.optimise(starts, BUDGET)
    if not np.isfinite(optima.value).any():
        raise InputError(
            f"{problem.dataset.alignment.source}: a prior is zero or NaN both at the estimates and at the "
            "starts. Give its parameter the range in which it is positive, as jp.Parameter(start, low, high)."
        )
    best = np.nanargmax(optima.value)
    first = yield from laplace_approximation(density, optima.point[best], optima.value[best])
    second = yield from _mode_of_prior(problem, density, first)
    modes = sorted([first, second] if second else [first], key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE]


def _mode_of_prior(problem: Problem, density: Density, known: Mode) -> Plan[Mode | None]:
    """Approximate the posterior about the known mode's tree, scaled to the prior's mean length."""
    if not problem.free_branches.any():
        return None
    bijection, branches = density.data.bijection, slice(problem.first_branch, None)
    point, scales = bijection.forward(known.centre)[0], np.array(problem.settings.scales)
    # A prior that is a function has no rate here.
    shape, rate = density.data.priors.tree_length
    factor = shape / (rate or TREE_LENGTH_PRIOR[1]) / problem.lengths(point)[problem.free_branches].sum()
    if 1 / FAR < factor < FAR:
        return None
    point[branches] *= np.sqrt(factor)
    # A length that only the prior limits is about as uncertain as it is long.
    scales[branches] = problem.free_branches * np.maximum(scales[branches], point[branches] / 2)
    start, scales = bijection.position_near(point, scales)

    # The branches stay as scaled, since the level part may be only a shoulder of the known mode.
    on_scaled_tree = replace(density, scales=scales * (np.arange(len(scales)) < problem.first_branch))
    (position,), (value,), _ = yield from on_scaled_tree.optimise(start[None], SECOND_BUDGET)
    rough_log_mass = value + np.log(scales[density.free]).sum()
    if not rough_log_mass > known.log_mass - 3 * NEGLIGIBLE:
        return None
    return (yield from laplace_approximation(replace(density, scales=scales), position, value))
