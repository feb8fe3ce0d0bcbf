"""What the data leave open at an optimum: saturated branches, and parameters that nothing depends on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxphylo.inference.intervals import DROP_95
from jaxphylo.inference.lbfgs import Optimum
from jaxphylo.inference.optimise import Vector
from jaxphylo.models.parameters import with_coordinate
from jaxphylo.models.process import Unit
from jaxphylo.runtime.jobs import Plan
from jaxphylo.sequences.foreground import branch_name
from jaxphylo.sequences.problem import Problem

# A branch is saturated if lnL falls by less than this when it is made as long as it can be. Branches to
# unrelated real genes lose up to 4.8; those among the most distant homologues in HOMSTRAD, 12 or more.
LEAST_SIGNAL = 6.0
LONG_DS = 1.0
# No changes on some branches, and no sites in some class.
NO_CHANGES, NO_SITES = 0.05, 0.01


class Saturation(NamedTuple):
    """`unrelated` means that no two sequences that differ are joined by unsaturated branches alone."""

    branches: tuple[str, ...] = ()
    unrelated: bool = False


def find_saturation(problem: Problem, best: Optimum, omegas: list[str]) -> Plan[Saturation]:
    """Find the branches that could be of any greater length. `omegas` are the free ω that codons inform."""
    first, sites = problem.first_branch, problem.dataset.spanning_sites
    # Nonsynonymous changes keep a signal long after the synonymous sites have lost it.
    unit = Unit.NONSYNONYMOUS if problem.model.omega else Unit.SUBSTITUTIONS
    changes = problem.lengths(best.point, unit)
    free = problem.free_branches
    # Each test costs an evaluation, so at first only the branches that can have little signal left have one.
    faint = (changes > 0.5) & (sites * np.exp(-2 * changes) < 2 * LEAST_SIGNAL)
    suspects = free & (faint | (best.point[first:] ** 2 > 10))
    saturated = yield from _are_saturated(problem, best, suspects)
    if not saturated.any():
        return Saturation(_names(problem, (yield from _saturated_in_ds(problem, best, omegas, free))))
    saturated |= yield from _are_saturated(problem, best, free & ~suspects & (changes > 0.2))
    # Sequences whose synonymous sites alone are saturated are still plainly related.
    joining = _between_joined(problem, saturated & (changes > 1))
    remaining = (problem.lengths(best.point) * sites)[joining].sum()
    return Saturation(_names(problem, saturated), bool(remaining < 0.5))


def _names(problem: Problem, chosen: Bool[np.ndarray, " branches"]) -> tuple[str, ...]:
    nodes = np.flatnonzero(np.isin(problem.dataset.branch_of_node[:-1], np.flatnonzero(chosen)))
    return tuple(branch_name(problem.dataset.tree, node) for node in nodes.tolist())


def _saturated_in_ds(
    problem: Problem, best: Optimum, omegas: list[str], free: Bool[np.ndarray, " branches"]
) -> Plan[Bool[np.ndarray, " branches"]]:
    """Mark the branches of long dS, if lnL hardly falls when the tree grows to its bound and ω shrinks."""
    none = np.zeros(len(free), bool)
    if not omegas or not free.any():
        return none
    ds = problem.lengths(best.point, Unit.DS)
    long = free & (ds > LONG_DS)
    # Shorter branches keep ω in place.
    if ds[long].sum() <= 0.8 * ds.sum():
        return none
    first, high = problem.first_branch, problem.settings.high
    longest = first + int((np.abs(best.point[first:]) * long).argmax())
    growth, start = high[longest] / abs(best.point[longest]), best.point.copy()
    start[first:] *= np.where(free, growth, 1)
    start[list(map(problem.index, omegas))] -= 2 * np.log(growth)
    (grown,) = yield [problem.optimisation.fixing(longest, problem.within(start), tolerance=0.01)]
    return long if grown.value > best.value - DROP_95 else none


def _are_saturated(
    problem: Problem, best: Optimum, tested: Bool[np.ndarray, " branches"]
) -> Plan[Bool[np.ndarray, " branches"]]:
    """Mark the tested branches that cost little lnL when made as long as they can be."""
    places = (np.flatnonzero(tested) + problem.first_branch).tolist()
    longest = (with_coordinate(best.point, place, problem.settings.high) for place in places)
    trials = (yield list(map(problem.optimisation.at, longest))) if places else []
    saturated = np.zeros(len(tested), bool)
    saturated[tested] = [trial.value > best.value - LEAST_SIGNAL for trial in trials]
    return saturated


def _between_joined(problem: Problem, cut: Bool[np.ndarray, " branches"]) -> Bool[np.ndarray, " branches"]:
    """Mark the branches that still have tips with data on both sides, once the tree is cut at those."""
    dataset, tree = problem.dataset, problem.dataset.tree
    joined = ~cut[dataset.carriers]
    below = np.zeros(len(tree.parents), int)
    below[tree.tips] = dataset.codes.any(1)
    for node, parent in enumerate(tree.parents[:-1].tolist()):
        below[parent] += below[node] * joined[node]
    in_part = below.copy()
    for node in reversed(range(len(tree.parents) - 1)):
        if joined[node]:
            in_part[node] = in_part[tree.parents[node]]
    return dataset.by_branch((below > 0) & (below < in_part), np.maximum) > 0


def groups_with_changes(problem: Problem, point: Vector) -> Bool[np.ndarray, " groups"]:
    """Mark the groups of branches on which some change is expected."""
    changes, where = (
        problem.lengths(point) * problem.dataset.spanning_sites,
        problem.bound.constants.omega_map,
    )
    return np.bincount(where.groups, changes, np.shape(where.choice)[1]) > NO_CHANGES


def idle_parameters(problem: Problem, point: Vector) -> list[str]:
    """List the free parameters of ω that act only on branches with no change, or in classes with no site."""
    if not (omega := problem.model.omega) or not omega.varies:
        return []
    dataset, state, choice = problem.dataset, problem.bound.at(point), omega.choice
    has_changes = groups_with_changes(problem, point)
    has_sites = problem.bound.omega_weights(state) * dataset.counts.sum() > NO_SITES
    in_use = np.isin(np.arange(len(state.process.omegas)) // omega.parts, choice[has_sites][:, has_changes])
    in_use &= state.process.part_weights * dataset.counts.sum() > NO_SITES

    def is_idle(index: int) -> bool:
        if problem.model.layout.coordinates[index].transform == "simplex":
            # Without changes on the foreground, the classes that differ only there cannot be told apart.
            return not has_changes.all() and len(np.unique(choice[:, has_changes], axis=0)) < len(choice)
        if in_use.all():
            return False
        moved = problem.bound.at(with_coordinate(point, index, point + 1))
        return not (moved.process.omegas != state.process.omegas)[in_use].any()

    return [name for name in problem.free if problem.model.is_of_omega(name) and is_idle(problem.index(name))]


def has_flat_profile(problem: Problem, best: Optimum, name: str) -> Plan[bool]:
    """Tell whether the 95% interval is open at both ends, without the cost of finding its ends."""
    index, (_, _, low, high, *_) = problem.index(name), problem.settings
    for bound in (high, low):
        start = with_coordinate(best.point, index, bound)
        (at_bound,) = yield [problem.optimisation.fixing(index, start, budget=1)]
        if at_bound.value + 3 * at_bound.gain < best.value - 4 * DROP_95:
            return False
        (at_bound,) = yield [problem.optimisation.fixing(index, start, tolerance=0.01)]
        if at_bound.value < best.value - DROP_95:
            return False
    return True
