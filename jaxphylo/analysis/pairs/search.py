"""From the library of superpositions to the posterior's modes."""

import numpy as np

from jaxphylo.analysis.pairs.alignments import matched_pairs
from jaxphylo.analysis.pairs.superpositions import distinct, superpose
from jaxphylo.analysis.pairs.target import UNMOVED, Target
from jaxphylo.core.errors import InputError
from jaxphylo.inference.modes import Mode, find_modes
from jaxphylo.inference.tasks import Plan

SCORED, CLIMBED = 64, 6
# In Å, between poses that are scored and between those that are climbed from.
SCORED_APART, CLIMBED_APART = 2.5, 4.0
# Sequences alone can be explained as relatives near or far, as all gaps, or as saturated: t and μt.
SEQUENCE_STARTS = ((0.3, 0.02), (2.0, 0.1), (1.0, 5.0), (100.0, 1e4))


def search(target: Target) -> Plan[list[Mode]]:
    if not target.density.free.any():
        raise InputError(
            "With t, lambda and mu all fixed, sequences leave nothing to estimate. Free one of them."
        )
    first, second = target.atoms
    if not target.has_structure:
        starts = np.vstack([target.starts(UNMOVED[None], *rates) for rates in SEQUENCE_STARTS])
    elif target.held is not None and len((pairs := matched_pairs(target.held))[0]):
        starts = target.starts(superpose(first[pairs[0]], second[pairs[1]])[None])
    else:
        poses = target.library.poses
        poses = poses[distinct(poses, second, SCORED_APART, SCORED)]
        scored, _ = yield from target.density.survey(target.starts(poses))
        poses = poses[np.argsort(-scored.value)]
        starts = target.starts(poses[distinct(poses, second, CLIMBED_APART, CLIMBED)])
    if not (modes := (yield from find_modes(target.density, starts))):
        raise InputError(
            f"{target.first.source} and {target.second.source} are all but impossible at these rates. "
            "Check --fix, and that the coordinates are in Å."
        )
    return modes
