"""Alignments simulated under any model that can be fitted."""

import jax
import numpy as np
from jaxtyping import Float

from jaxphylo.analysis.options import Options
from jaxphylo.core.alignment import Alignment
from jaxphylo.core.tree import Tree
from jaxphylo.kernels.evolve import evolve_sites
from jaxphylo.models.frequencies import equal_frequencies
from jaxphylo.models.gamma import gamma_series
from jaxphylo.models.parameters import ALPHA, SCALE
from jaxphylo.models.process import Process, class_transitions


def random_tree(tips: int, length: float, seed: int = 0) -> Tree:
    """An unrooted tree by random joins, whose exponential branch lengths sum to `length`."""
    random = np.random.default_rng(seed)
    loose, parents = list(range(tips)), [-1] * tips
    while len(loose) > 1:
        for _ in range(2 if len(loose) > 3 else len(loose)):
            parents[loose.pop(random.integers(len(loose)))] = len(parents)
        loose.append(len(parents))
        parents.append(-1)
    lengths = random.exponential(size=len(parents) - 1)
    names = [f"t{node + 1}" if node < tips else "" for node in range(len(parents))]
    return Tree.from_parents(parents, names, [*lengths * length / lengths.sum(), np.nan])


def simulate_alignments(
    tree: Tree,
    sites: int,
    options: Options,
    replicates: int = 1,
    frequencies: Float[np.ndarray, " base_states"] | None = None,
) -> list[Alignment]:
    """`options` gives the model and the seed, and `options.fix` the value of every parameter.

    The frequencies are by default the model's own, else equal.
    """
    model = options.substitution
    if frequencies is None:
        frequencies = equal_frequencies(model.base_space) if model.frequencies is None else model.frequencies
    values = {ALPHA.name: 1.0, SCALE.name: 1.0, **options.fixed}
    logs = np.log([values[parameter.name] for parameter in (*model.parameters, ALPHA, SCALE)])
    point = np.concatenate([logs, np.sqrt([*tree.lengths[:-1], 0])])
    process = Process(
        model.terms(frequencies), gamma_series(options.classes), np.zeros(len(tree.parents), int)
    )
    transitions, weights = jax.jit(class_transitions)(point, process)
    keys = jax.random.split(jax.random.key(options.seed), replicates)
    states = jax.vmap(
        lambda key: evolve_sites(key, transitions, process.terms.frequencies, weights, tree.parents, sites)
    )(keys)
    symbols, kind = np.array(model.space.states), model.space.kind
    separator = " " if kind in ("rotamer", "custom") else ""
    return [
        Alignment.from_rows(
            zip(tree.tip_names, map(separator.join, symbols[rows].tolist()), strict=True),
            f"replicate{number}",
            {"codon": "codons", "protein": "protein", "rotamer": "rotamers"}.get(kind),
        )
        for number, rows in enumerate(np.asarray(states)[:, tree.tips], start=1)
    ]
