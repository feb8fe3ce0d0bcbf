"""Each match's probability, from points of the posterior.

The posterior of the rates rests on a proper model, with each residue's evidence counted once. To align, CORE3
adds what that model leaves out: the dihedrals, slow bends of the fold, and that neighbours' evidence
overlaps.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxphylo.inference.mcmc.density import Points
from jaxphylo.kernels.arrays import pad_to
from jaxphylo.kernels.rotations import rotation_matrix
from jaxphylo.runtime.jobs import Plan
from jaxphylo.structures.models.pair import POSE, Chain, Matches, Pair
from jaxphylo.structures.pair.superpositions import Atoms, Pose, placed
from jaxphylo.structures.pair.target import Target

# In Å: the range over which a bend is smoothed, and the distance at which a match has half its weight in it.
BEND_RANGE, MATCH_RANGE = 8.0, 5.0
# So many draws place the band for all. Its matches must be this much likelier than for the sampler's band.
DRAWS_TO_PLACE_BAND, BAND_STRICTNESS = 16, 10


class Matching(NamedTuple):
    """Match probabilities, and the form of the pair under which alignments have them."""

    by_class: Matches
    pair: Pair


def matches_at(target: Target, optimum: Float[np.ndarray, "12"]) -> Plan[Matching]:
    """Prepare the pair for aligning about an optimum, and find the match probabilities there."""
    pair = target.pair.with_dihedrals()
    if target.has_structure and (tempered := pair.tempered()):
        _, matches = yield from target.evaluate(optimum[None], tempered)
        pair = _bent(target, tempered, optimum[POSE], matches.sum(0))
    _, matches = yield from target.evaluate(optimum[None], pair)
    return Matching(matches, pair)


def mean_matches(target: Target, pair: Pair, points: Points) -> Plan[Matching]:
    """Average the match probabilities over draws from the posterior."""
    within = pair
    if pair.can_band and len(points) > DRAWS_TO_PLACE_BAND:
        _, rough = yield from target.evaluate(points[:: len(points) // DRAWS_TO_PLACE_BAND], pair)
        within = pair.banded(rough / BAND_STRICTNESS)
    _, matches = yield from target.evaluate(points, within)
    return Matching(matches, pair)


def _bent(target: Target, pair: Pair, pose: Pose, matches: Float[np.ndarray, "first second"]) -> Pair:
    """Move each atom half way towards the other chain, by the mean displacement of the matches around it."""
    first, second = target.atoms[0], placed(target.atoms[1], pose)
    weights = matches / (1 + _squared_distances(first, second) / MATCH_RANGE**2)

    def shifts(atoms: Atoms, other: Atoms, weights: Float[np.ndarray, "atoms other"]) -> Atoms:
        near = np.exp(-_squared_distances(atoms, atoms) / (2 * BEND_RANGE**2))
        total = weights.sum(1, keepdims=True)
        return near @ (weights @ other - total * atoms) / (near @ total + 1) / 2

    def shifted(chain: Chain, by: Atoms) -> Chain:
        return chain._replace(atoms=chain.atoms + pad_to(by, chain.atoms.shape))

    return pair.with_chains(
        shifted(pair.first, shifts(first, second, weights)),
        shifted(pair.second, shifts(second, first, weights.T) @ rotation_matrix(pose[3:])),
    )


def _squared_distances(first: Atoms, second: Atoms) -> Float[np.ndarray, "first second"]:
    return (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
