"""Alignments simulated under any model that can be fitted."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.states import StateSpace
from jaxphylo.core.tree import Tree
from jaxphylo.inference.optimise import Vector
from jaxphylo.models.frequencies import default_frequencies
from jaxphylo.runtime.jobs import Plan
from jaxphylo.sequences.fitted_tree import Fitted
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Problem


class History(NamedTuple):
    """`classes` has each site's rate class."""

    tips: Alignment
    ancestors: Alignment
    classes: Int[np.ndarray, " sites"]


def evolve_alignment(
    tree: Tree,
    root: Float[np.ndarray, "sites states"] | int,
    options: Options,
    random: np.random.Generator,
    frequencies: Float[np.ndarray, " counted_states"] | None = None,
    name: str = "simulated",
) -> Plan[History]:
    """Simulate an alignment and its ancestors, with the parameters in `options.fix`.

    `root` is a number of sites, or the states that each may start in. The frequencies are by default the
    model's own, else equal.
    """
    model, tree = options.substitution.rate_model, tree.with_inner_names()
    if frequencies is None:
        frequencies = default_frequencies(model)
    allowed = np.ones((root, len(model.space.states))) if isinstance(root, int) else root
    states, classes = yield from Fitted.without_data(options, frequencies, tree).evolve(allowed, random)
    seen = states[tree.tips]
    if model.noise is not None:
        cumulative = model.readings(frequencies).cumsum(1)
        seen = np.array([(cumulative[tip, :-1] <= random.random((len(tip), 1))).sum(1) for tip in seen])
    inner = [tree.names[node] for node in tree.inner]
    ancestors = _as_alignment(inner, states[tree.inner], model.space, f"{name}.ancestors")
    return History(_as_alignment(list(tree.tip_names), seen, model.space, name), ancestors, classes)


def simulated_like(problem: Problem, point: Vector, random: np.random.Generator) -> Plan[Alignment]:
    """Simulate from a fitted codon model, with the real sequences' gaps, and as proteins where they are."""
    dataset, space = problem.dataset, problem.options.substitution.space
    fitted = Fitted.of(problem, point, problem.tree_at(point))
    states, _ = yield from fitted.evolve(np.ones((len(dataset.pattern_of_site), len(space.states))), random)
    has_data, sequences = dataset.codes[:, dataset.pattern_of_site] > 0, {}
    has_codons = dataset.observations.resolved[dataset.sequence_of_tip]
    for tip, node in enumerate(dataset.tree.tips):
        words, gap = (space.states, "---") if has_codons[tip] else (space.amino_acids, "-")
        sites = np.where(has_data[tip], np.array(words)[states[node]], gap)
        sequences[dataset.tree.names[node]] = "".join(sites)
    return Alignment.from_rows(sequences, "replicate")


def _as_alignment(
    names: list[str], states: Int[np.ndarray, "sequences sites"], space: StateSpace, name: str
) -> Alignment:
    if space.kind in ("rotamer", "custom"):
        texts = list(map(" ".join, np.array(space.states, object)[states].tolist()))
    else:
        texts = [each.tobytes().decode() for each in np.array(space.states, bytes).take(states)]
    read_as = {"codon": "codons", "protein": "protein"}.get(space.kind)
    return Alignment.from_rows(zip(names, texts, strict=True), name, read_as)
