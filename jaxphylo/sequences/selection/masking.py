"""Find stretches that are not homologous to the rest of the alignment, such as codons out of frame.

Each branch cuts the sequences in two. Along the gene, a hidden Markov model asks at each site whether the two
sides are related through that branch, or are independent. So an error that sister sequences share is found as
one in a single sequence is.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.estimates import Stretch
from jaxphylo.kernels.schedule import compress_patterns
from jaxphylo.runtime.jobs import Plan
from jaxphylo.sequences.fitted_tree import Fitted
from jaxphylo.sequences.fitting.search import Search

# A homologous site may have these multiples of the gene's ω, so that selection is not taken for an error.
OMEGA_FACTORS, OMEGA_WEIGHTS = np.array([0.1, 0.7, 2, 6]), np.array([0.45, 0.3, 0.2, 0.05])
# The proportion of homologous sites that look independent. It limits what one site can say.
OUTLIERS = 1e-3
# The probabilities of entering a misaligned stretch at a site, and of leaving one.
ENTER, LEAVE = 1e-5, 0.1
# Errors at the same sites in unrelated sequences are found one a round.
MOST_ROUNDS = 6


class _Run(NamedTuple):
    """Sites from `start` up to `end` that are likelier independent across a node's branch."""

    log_odds: float
    node: int
    start: int
    end: int


def misaligned_stretches(one_ratio: Search) -> Plan[tuple[Stretch, ...]]:
    """Find the misaligned stretches, in order along the gene, from a fit with one ω."""
    dataset, fitted = one_ratio.problem.dataset, _with_classes_of_omega(one_ratio)
    codes, clades = dataset.codes[:, dataset.pattern_of_site], dataset.tree.clades()
    stretches = []
    for _ in range(MOST_ROUNDS):
        ratios = yield from fitted.independence_ratios()
        is_taken = np.zeros(codes.shape[1], bool)
        for _, node, start, end in sorted(_runs(ratios), reverse=True):
            has_data = codes[:, start:end].any(1)
            tips = min(has_data & clades[node], has_data & ~clades[node], key=np.sum)
            if tips.any() and not is_taken[start:end].any():
                sites = start + np.flatnonzero(codes[tips, start:end].any(0))
                names = tuple(name for name, is_in in zip(dataset.tree.tip_names, tips, strict=True) if is_in)
                stretches.append(Stretch(names, int(sites[0]) + 1, int(sites[-1]) + 1))
                codes[tips, start:end], is_taken[start:end] = 0, True
        if not is_taken.any():
            break
        patterns, _, pattern_of_site = compress_patterns(codes)
        fitted = replace(fitted, codes=patterns, pattern_of_site=pattern_of_site)
    return tuple(sorted(stretches, key=lambda each: each.first))


def masked(alignment: Alignment, stretches: tuple[Stretch, ...]) -> Alignment:
    """Return the alignment with these stretches as unknown codons or amino acids."""
    rows = list(alignment.rows)
    for names, first, last in stretches:
        for row in map(alignment.names.index, names):
            words = alignment.sites_of(row)
            unknown = "NNN" if alignment.kinds[row] == "nucleotides" else "X"
            words[first - 1 : last] = (
                unknown if word.strip("-") else word for word in words[first - 1 : last]
            )
            rows[row] = (" " if alignment.kinds[row] == "rotamers" else "").join(words)
            alignment = replace(alignment, rows=tuple(rows), as_written=())
    return alignment


def _with_classes_of_omega(one_ratio: Search) -> Fitted:
    problem, best, _ = one_ratio
    fitted = Fitted.of(problem, best.point, problem.tree_at(best.point))
    process = fitted.process._replace(
        omegas=fitted.process.omegas * OMEGA_FACTORS,
        part_weights=np.ones(len(OMEGA_FACTORS)),
        class_weights=np.outer(OMEGA_WEIGHTS, fitted.process.class_weights).ravel(),
    )
    where = fitted.where._replace(choice=np.arange(len(OMEGA_FACTORS))[:, None])
    return replace(fitted, process=process, where=where)


def _runs(ratios: Float[np.ndarray, "branches sites"]) -> list[_Run]:
    """List the runs of sites that are likelier independent than not, from each site's likelihood ratio."""
    odds = np.maximum(ratios / (1 - OUTLIERS + OUTLIERS * ratios), 1e-300)
    edges = np.diff(_is_independent(odds), prepend=False, append=False)
    nodes, places = (each.tolist() for each in np.nonzero(edges))
    return [
        _Run(float(np.log(odds[node, start:end]).sum()), node, start, end)
        for node, start, end in zip(nodes[::2], places[::2], places[1::2], strict=True)
    ]


def _is_independent(odds: Float[np.ndarray, "branches sites"]) -> Bool[np.ndarray, "branches sites"]:
    """Run the forward and backward algorithms, each as the odds of the second state against the first."""
    forward, backward = np.empty(odds.T.shape), np.ones(odds.T.shape)
    before = np.full(len(odds), ENTER / LEAVE)
    for site, emitted in enumerate(odds.T):
        forward[site] = before * emitted
        before = (ENTER + (1 - LEAVE) * forward[site]) / (1 - ENTER + LEAVE * forward[site])
    for site in reversed(range(odds.shape[1] - 1)):
        after = backward[site + 1] * odds[:, site + 1]
        backward[site] = (LEAVE + (1 - LEAVE) * after) / (1 - ENTER + ENTER * after)
    return (forward * backward > 1).T
