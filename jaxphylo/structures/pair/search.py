"""The search for a pair's modes, from the library of superpositions."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.pairwise import matched_pairs
from jaxphylo.inference.mcmc.density import Density, Points, State
from jaxphylo.inference.mcmc.modes import Mode, find_modes, modes_among
from jaxphylo.inference.mcmc.sampler import compile_sampler
from jaxphylo.kernels.rotations import displace
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.runtime.scheduler import compile_ahead
from jaxphylo.structures.models.pair import POSE, Pair
from jaxphylo.structures.options import CS2012
from jaxphylo.structures.pair.superpositions import IDENTITY, distinct, superpose
from jaxphylo.structures.pair.target import BAND_LOSS, Target, expectations_job

# In Å, the least distance between poses that are scored, between those that are optimised, and between those
# that the first pass hands on.
SCORED_APART, OPTIMISED_APART, KEPT_APART = 2.5, 4.0, 1.0
# Sequences alone can be explained as relatives near or far, as all gaps, or as saturated: t and μt.
SEQUENCE_STARTS = ((0.3, 0.02), (2.0, 0.1), (1.0, 5.0), (100.0, 1e4))
MOST_BANDS = 4
# The models differ, so a superposition this far below the first pass's best in lnL may still be CORE3's.
FIRST_PASS_MARGIN = 60.0
# A step that scales σ² and θ together.
MORE_DRIFT = 1.2 * np.isin(np.arange(11), (3, 4))


class Effort(NamedTuple):
    """How many superpositions the first pass scores, optimises, and hands on to CORE3."""

    scored: int
    optimised: int
    kept: int


THOROUGH, QUICK = Effort(64, 6, 4), Effort(32, 4, 2)


def search(target: Target, will_sample: bool = False) -> Plan[list[Mode]]:
    """Find the posterior's modes, the heaviest first. With `will_sample`, compile the sampler meanwhile."""
    if will_sample and not target.pair.can_band:
        compile_sampler(target.density)
    modes = yield from _modes(target, will_sample)
    if not modes:
        raise _impossible_rates_error(target)
    return modes


def best_optimum(target: Target) -> Plan[tuple[Float[np.ndarray, "12"], Pair]]:
    """Find the highest point quickly, for an alignment alone, and the pair in a band about that alignment."""
    starts, pair = (yield from _starts(target, QUICK)), target.pair.with_dihedrals()
    bands = yield from together(_band_at(target, pair, start) for start in starts)
    optima = yield from together(map(partial(_optimise_in_band, target, pair), starts, bands))
    best, density = max(optima, key=lambda each: each[0].value[0])
    if not np.isfinite(best.value[0]):
        raise _impossible_rates_error(target)
    return best.point[0], density.data


def _impossible_rates_error(target: Target) -> InputError:
    return InputError(
        f"{target.first.source} and {target.second.source} are all but impossible at these rates. "
        "Check --fix, and that the coordinates are in Å."
    )


def _starts(target: Target, effort: Effort) -> Plan[Points]:
    """Choose the points from which to optimise."""
    if not target.density.free.any():
        raise InputError(
            "With t, lambda and mu all fixed, sequences leave nothing to estimate. Free one of them."
        )
    if not target.has_structure:
        return np.vstack([target.starts(IDENTITY[None], *rates) for rates in SEQUENCE_STARTS])
    if target.fixed_columns is not None:
        i, j = matched_pairs(target.fixed_columns)
        if len(i):
            return target.starts(superpose(target.atoms[0][i], target.atoms[1][j])[None])
    return (yield from _first_pass(target, effort))


def _first_pass(target: Target, effort: Effort) -> Plan[Points]:
    """Rank the library's superpositions under CS2012, which sums over every cell in a tenth of the time."""
    quick = replace(target, options=replace(target.options, model=CS2012), fixed_columns=None)
    poses, atoms = target.library.poses, target.atoms[1]
    poses = poses[distinct(poses, atoms, SCORED_APART, effort.scored)]
    points = quick.starts(poses)
    if target.pair.can_band:
        compile_ahead(expectations_job(points[:1], target.pair))
    scored, _ = yield from quick.density.evaluate(points)
    poses = poses[np.argsort(-scored.value)]
    starts = quick.starts(poses[distinct(poses, atoms, OPTIMISED_APART, effort.optimised)])
    if target.options.model == CS2012:
        return starts
    rough = yield from quick.density.optimise(starts, budget=20)
    contenders = max((rough.value > rough.value.max() - FIRST_PASS_MARGIN).sum(), 1)
    points = rough.point[np.argsort(-rough.value)[:contenders]]
    return points[distinct(points[:, POSE], atoms, KEPT_APART, effort.kept)]


def _band_at(target: Target, pair: Pair, start: Float[np.ndarray, "12"]) -> Plan[Pair]:
    """Return the pair in a band about its alignment at one point, if that saves work."""
    if not pair.can_band:
        return pair
    _, matches = yield from target.evaluate(start[None], pair)
    return pair.banded(matches)


def _optimise_in_band(
    target: Target, pair: Pair, start: Float[np.ndarray, "12"], banded: Pair
) -> Plan[tuple[State[np.ndarray], Density]]:
    """Optimise within a band, and move the band after the alignment until it loses nothing."""
    point = start[None]
    for _ in range(MOST_BANDS):
        density = target.density_of(banded)
        optimum = yield from density.optimise(point, budget=150)
        if banded is pair:
            break
        point = optimum.point
        whole, matches = yield from target.evaluate(point, pair)
        if not whole[0] > optimum.value[0] + BAND_LOSS:
            break
        banded = pair.banded(matches)
    return optimum, density


def _modes(target: Target, will_sample: bool) -> Plan[list[Mode]]:
    """Optimise from each start. A model with classes of drift has several modes for each superposition."""
    starts, pair = (yield from _starts(target, THOROUGH)), target.pair
    if not target.has_structure or pair.classes == 1:
        return (yield from find_modes(target.density, starts))
    bands = yield from together(_band_at(target, pair, start) for start in starts)
    if will_sample:
        # The sampler's band is nearly always as wide as the best start's.
        compile_sampler(target.density_of(bands[0]))
    found = yield from together(map(partial(_optimise_in_band, target, pair), starts, bands))
    best, density = max(found, key=lambda each: each[0].value[0])
    # The same displacements can often be explained by more drift in tighter classes, or by less in looser.
    shifted = [displace(best.point, step * density.free) for step in (-MORE_DRIFT, MORE_DRIFT)]
    more = yield from together(density.optimise(each, budget=60) for each in shifted)
    optima, densities = zip(*found, *((optimum, density) for optimum in more), strict=True)
    return (yield from modes_among(densities, State(*map(np.concatenate, zip(*optima, strict=True)))))
