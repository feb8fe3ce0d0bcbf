"""Find the highest optimum of a model in which ω varies.

A mixture of classes has many local optima, and each optimisation on the tree is costly. So the many starts
are optimised on a surrogate, interpolated from a table of each pattern's lnL over ω. The surrogate's best
optima are then optimised on the tree, and a new table at the best of them looks for any that were missed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxphylo.inference.lbfgs import Optimum, Settings
from jaxphylo.inference.optimise import Objective, Optimisation, Vector, best_of, optimise_each, stacked_job
from jaxphylo.kernels.arrays import bucket, pad_to
from jaxphylo.models.model import SCALE
from jaxphylo.models.omega import Current, OmegaDistribution
from jaxphylo.models.surrogate import FARTHEST_RATE, OMEGA_NODES, RATE_NODES, LnLTable, Mixture, Surrogate
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.runtime.scheduler import compile_ahead
from jaxphylo.sequences.fitting.search import REAL_GAIN, Search, search, try_bounds
from jaxphylo.sequences.problem import Problem

SURROGATE_TOLERANCE = 3e-6
# The surrogate errs by about this much, so an optimum of it so far below the best is still tried.
MARGIN = 0.06
MOST_PROPOSALS, MOST_ROUNDS = 2, 4
# Mixtures whose fingerprints differ by less than this count as one.
ALIKE = 0.02
STARTS_PER_JOB = 14
# No pattern's lnL matters this far below its best, and a floor keeps the interpolation tame.
DEEPEST = 200.0


def search_nested(problems: Sequence[Problem], start: Vector) -> Plan[list[Search]]:
    """Search models of one family, which share the table made at `start`."""
    omega = _omega(problems[0])
    if not omega.among_sites:
        return (yield from together(search(problem, start) for problem in problems))
    if not omega.has_surrogate:
        return (yield from together(_search_on_tree(problem, start) for problem in problems))
    table = yield from _table(problems[-1], start)
    return (yield from together(_search_with_surrogate(problem, start, table) for problem in problems))


def compile_search(problem: Problem) -> None:
    """Start to compile the surrogate's optimiser, if `search_nested` will need it."""
    omega, patterns = _omega(problem), _padded_patterns(problem)
    if omega.among_sites and omega.has_surrogate:
        shape = (2 if omega.by_branch else 1, len(RATE_NODES), len(OMEGA_NODES), patterns)
        surrogate = _surrogate(problem, problem.settings.start, LnLTable(np.zeros(shape), np.zeros(patterns)))
        compile_ahead(stacked_job([surrogate], STARTS_PER_JOB, small=True))


def not_below(found: Search, point: Vector, value: float) -> Plan[Search]:
    """Optimise again from a nested model's optimum, if that has a higher lnL than the search found."""
    problem, best, _ = found
    if best.value >= value:
        return found
    again = yield from problem.optimum(problem.within(point))
    best = best_of((best, again))._replace(evaluations=best.evaluations + again.evaluations)
    # The nested optimum may lie a hair beyond the bounds.
    return found._replace(best=best._replace(value=value) if value - 1e-3 < best.value < value else best)


def tabulate(
    problem: Problem,
    point: Vector,
    backgrounds: np.ndarray,
    omegas: np.ndarray,
    rates: np.ndarray | float = 1.0,
) -> Plan[LnLTable]:
    """Compute each pattern's lnL with these ω and factors on length, on the foreground or else everywhere.

    The three arrays are broadcast together, and the patterns are padded to a bucket.
    """
    state, varying = problem.bound.at(point), _varying(problem)
    grid = np.broadcast_arrays(backgrounds, omegas, rates)
    fitted = state.process._replace(part_weights=np.ones(2), class_weights=problem.bound.rate_weights(state))
    processes = [
        fitted._replace(omegas=np.array([omega, background]), times=np.where(varying, rate, 1) * fitted.times)
        for background, omega, rate in zip(*map(np.ravel, grid), strict=True)
    ]
    choice = np.array([[0]] if varying.all() else [[0, 1]])
    where = problem.bound.constants.omega_map._replace(choice=choice, groups=np.where(varying, 0, 1))
    logs = yield from problem.likelihood.tabulate(processes, where)
    counts = pad_to(problem.dataset.counts, [_padded_patterns(problem)])
    logs = pad_to(np.maximum(logs, logs.max(0) - DEEPEST), (len(logs), len(counts)))
    return LnLTable(logs.reshape(*grid[0].shape, -1), counts)


def _padded_patterns(problem: Problem) -> int:
    return bucket(len(problem.dataset.counts), 256)


def _omega(problem: Problem) -> OmegaDistribution:
    assert problem.model.omega
    return problem.model.omega


def _varying(problem: Problem) -> np.ndarray:
    """Mark the foreground's branches, or all if there is none."""
    return (problem.dataset.group_of_branch > 0) | (len(problem.dataset.groups.names) == 1)


def _places(problem: Problem) -> list[int]:
    return problem.model.layout.places(*_omega(problem).parameters)


def _starts(problem: Problem, point: Vector) -> list[Vector]:
    """List the distribution's starts, as points with the other parameters as at this one."""
    layout = problem.model.layout
    now = Current(layout.values(point), float(problem.bound.at(point).mean_omegas[0]))
    return [layout.with_values(point, values) for values in _omega(problem).starts(now)]


def _search_on_tree(problem: Problem, point: Vector) -> Plan[Search]:
    """Optimise every start roughly on the tree, and finish the best."""
    lengths = problem.tree_at(point).lengths
    starts = [problem.start_near(problem.within(each), lengths) for each in _starts(problem, point)]
    starts = [problem.within(point), *problem.random_starts(), *starts]
    rough = yield from together(problem.optimum(each, 1e-3) for each in starts)
    best = yield from problem.optimum(best_of(rough).point)
    best = best._replace(evaluations=best.evaluations + sum(each.evaluations for each in rough))
    return Search(problem, (yield from try_bounds(problem, best)), tuple(rough))


def _search_with_surrogate(problem: Problem, point: Vector, table: LnLTable) -> Plan[Search]:
    """Optimise the surrogate's proposals on the tree, and tabulate again at the best, while that gains."""
    optima = yield from together(problem.optimum(each) for each in problem.random_starts())
    # Each optimum's problem, which has the scales that suit it.
    scaled, tried = [problem] * len(optima), list[Vector]()
    for done in range(MOST_ROUNDS):
        before = best_of(optima).value if done else -np.inf
        proposals = yield from _proposals(problem, point, table, tried)
        optima += yield from together(each.optimum(start) for each, start in proposals)
        scaled += [each for each, _ in proposals]
        if (best := best_of(optima)).value < before + max(REAL_GAIN, 30 * (problem.loose_tolerance or 0)):
            break
        tried = [each.point for each in optima]
        point, table = best.point, (yield from _table(problem, best.point))
    best = best_of(optima)._replace(evaluations=sum(each.evaluations for each in optima))
    best = yield from try_bounds(scaled[int(np.argmax([each.value for each in optima]))], best)
    return Search(problem, best, tuple(optima))


def _table(problem: Problem, point: Vector) -> Plan[LnLTable]:
    """Make the surrogate's table at a point."""
    backgrounds = np.ones(1)
    if _omega(problem).by_branch:
        backgrounds = np.array([problem.bound.at(point).process.omegas[0], 1])
    return tabulate(problem, point, backgrounds[:, None, None], OMEGA_NODES, RATE_NODES[:, None])


def _surrogate(problem: Problem, point: Vector, table: LnLTable) -> Optimisation:
    """Pose the surrogate, in the distribution's coordinates and a log factor on the varying branches."""
    omega, own, (_, scales, low, high, *_) = _omega(problem), _places(problem), problem.settings
    scale, ratio, mean_rate = problem.index(SCALE), 0.0, 1.0
    if problem.options.fix_branches:
        # With fixed lengths, a higher mean ω means less time on each branch.
        state = problem.bound.at(point)
        ratio = float(state.fluxes[1] / state.fluxes[0])
        mean_rate = 1 + ratio * float(state.mean_omegas[-1])
    mixture = Mixture(omega.constants, omega.choice, np.array(ratio), np.array(mean_rate))
    own_scales, rate_scale, reach = np.where(scales > 0, 0.3, 0), 0.05, np.array([-1, 1]) * FARTHEST_RATE
    if omega.by_branch:
        # The table has ω₀ in its background.
        own_scales[problem.index("omega0")], rate_scale = 0, 0.3
    if not problem.free_branches.any():
        if omega.by_branch or not scales[scale]:
            rate_scale = 0
        reach = np.clip(reach, low[scale] - point[scale], high[scale] - point[scale])
    settings = Settings(
        np.append(problem.within(point)[own], 0),
        np.append(own_scales[own], rate_scale),
        np.append(low[own], reach[0]),
        np.append(high[own], reach[1]),
        SURROGATE_TOLERANCE,
        budget=150,
    )
    function = Surrogate(omega.function, problem.model.layout.shapes[: len(omega.parameters)])
    return Optimisation(Objective(function, mixture, table, 4 * table.values.nbytes), settings)


def _proposals(
    problem: Problem, point: Vector, table: LnLTable, tried: list[Vector]
) -> Plan[list[tuple[Problem, Vector]]]:
    """Find the surrogate's best distinct optima, as starts on the tree.

    Those like the points already `tried` there are left out, unless the surrogate now promises more of them.
    """
    surrogate, own = _surrogate(problem, point, table), _places(problem)
    here, scales, low, high, *_ = surrogate.settings
    guesses = [here, *(np.append(each[own], 0) for each in _starts(problem, point))]
    distinct = {np.where(scales > 0, each.clip(low, high), here).tobytes(): None for each in guesses}
    starts = (surrogate.changed(start=np.frombuffer(each)) for each in distinct)
    now, *optima = yield from optimise_each([surrogate.at(here), *starts], STARTS_PER_JOB, small=True)
    highest, chosen = best_of(optima).value, list[Optimum]()
    seen = [] if optima[0].value > now.value + MARGIN else [_fingerprint(problem, each) for each in tried]
    for optimum in sorted(optima, key=lambda each: -each.value):
        if optimum.value <= highest - MARGIN or len(chosen) == MOST_PROPOSALS:
            break
        fingerprint = _fingerprint(problem, np.concatenate([optimum.point[:-1], point[len(own) :]]))
        is_new = all(np.abs(fingerprint - other).max() > ALIKE for other in seen)
        if is_new or (not chosen and optimum.value > optima[0].value + REAL_GAIN):
            chosen.append(optimum)
            seen.append(fingerprint)
    return (yield from together(_on_tree(problem, point, surrogate, each) for each in chosen))


def _fingerprint(problem: Problem, point: Vector) -> Float[np.ndarray, "3"]:
    """Evaluate the Laplace transform of ω's distribution, which similar mixtures share."""
    state = problem.bound.at(point)
    omegas = state.process.omegas[_omega(problem).choice[:, -1]]
    return problem.bound.omega_weights(state) @ np.exp(-np.outer(omegas, [0.2, 1.5, 10]))


def _on_tree(
    problem: Problem, point: Vector, surrogate: Optimisation, optimum: Optimum
) -> Plan[tuple[Problem, Vector]]:
    """Turn the surrogate's optimum into a start on the tree, with scales from the surrogate's curvature."""
    first, scales, start = problem.first_branch, problem.settings.scales.copy(), point.copy()
    start[_places(problem)], log_factor = optimum.point[:-1], optimum.point[-1]
    if problem.free_branches.any():
        wanted = problem.bound.at(point).process.times * np.exp(log_factor * _varying(problem))
        start[first:] = 1
        roots = np.sqrt(wanted / problem.bound.at(start).process.times)
        start[first:] = np.maximum(roots, 0.1 * scales[first:])
    start[problem.index(SCALE)] += log_factor
    free = np.flatnonzero(surrogate.settings.scales[:-1])
    nudged = optimum.point + 1e-3 * np.eye(len(optimum.point))[free]
    nearby = yield from optimise_each(list(map(surrogate.at, nudged)), STARTS_PER_JOB, small=True)
    for index, each in zip(free, nearby, strict=True):
        curvature = (optimum.gradient[index] - each.gradient[index]) / 1e-3
        scales[index] = 1 / np.sqrt(abs(curvature) + 0.05)
    return replace(problem, optimisation=problem.optimisation.changed(scales=scales)), problem.within(start)
