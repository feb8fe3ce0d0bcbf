"""Estimates with their intervals, at the optimum of a problem's likelihood."""

from typing import NamedTuple

import numpy as np

from jaxphylo.core.estimates import Estimate
from jaxphylo.inference.intervals import Z_95, Interval, covariance_with, profile_interval, score_errors
from jaxphylo.inference.optimise import Vector, best_of
from jaxphylo.models.model import SCALE
from jaxphylo.models.parameters import LARGEST, Layout, from_coordinates, to_coordinates, with_coordinate
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.sequences.fitting.search import REAL_GAIN, Search
from jaxphylo.sequences.problem import Problem

TOO_FEW_PATTERNS = (
    "There are too few site patterns for --se scores: it needs more of them than free parameters."
)
# The library's own bounds, which only hold back the optimiser.
OPEN_BOUNDS = (1e-8, 1e-6, 1e-4, 0.005, 0.01, 99, 999, 1e6)


class Errors(NamedTuple):
    """Intervals in the optimiser's coordinates, and the search, in which they may find a better optimum."""

    search: Search
    intervals: dict[str, Interval]
    notes: tuple[str, ...] = ()


def find_errors(found: Search, entries: list[str]) -> Plan[Errors]:
    """Find these entries' intervals: by profile likelihood for scalars, and from the Hessian for arrays.

    Where ω varies, only the ω that the model tests get one, since each costs several fits.
    """
    problem, omega, layout = found.problem, found.problem.model.omega, found.problem.model.layout
    if omega and omega.varies:
        profiled, in_arrays = [name for name in entries if name in omega.tested], []
    else:
        profiled = [name for name in entries if not layout.parameter_of(name).initial.ndim]
        arrays = {layout.owners[name] for name in entries if name not in profiled}
        fixed = problem.options.fixed
        in_arrays = [name for name, owner in layout.owners.items() if owner in arrays and name not in fixed]
    for _ in range(4):
        profiles = yield from together(
            profile_interval(problem.optimisation, found.best, problem.index(name), found.others)
            for name in profiled
        )
        met = best_of([found.best, *(each.best for each in profiles)])
        if met.value < found.best.value + REAL_GAIN:
            break
        better = yield from problem.optimum(met.point)
        better = better._replace(evaluations=found.best.evaluations + better.evaluations)
        found = Search(problem, better, (*found.others, better))
    else:
        found = found._replace(best=found.best._replace(converged=False))
    wald = yield from together(_wald_interval(found, name) for name in in_arrays)
    intervals = dict(zip(profiled + in_arrays, profiles + wald, strict=True))
    if problem.options.se != "scores" or not entries:
        return Errors(found, intervals)
    return (yield from _with_score_errors(found, entries, intervals))


def _wald_interval(found: Search, entry: str) -> Plan[Interval]:
    """Find an entry's interval from lnL's curvature, by the delta method."""
    problem, best, _ = found
    layout, contrast = problem.model.layout, np.zeros(len(best.point))
    places = layout.places(layout.owners[entry])

    def log_odds(point: Vector) -> float:
        return float(to_coordinates("logit", layout.entries(point)[entry])[0])

    is_at_bound = entry in layout.index and problem.optimisation.at_bounds(best.point)[problem.index(entry)]
    if layout.parameter_of(entry).simplex:
        centre = log_odds(best.point)
        for index in places:
            contrast[index] = (
                log_odds(with_coordinate(best.point, index, best.point + 1e-5)) - centre
            ) / 1e-5
    else:
        centre, contrast[problem.index(entry)] = best.point[problem.index(entry)], 1
        # Any entry at its upper bound, as when GTR's reference rate is zero, makes the rest seem well known.
        is_at_bound |= (best.point >= problem.settings.high - 0.01)[places].any()
    covariances = None if is_at_bound else (yield from covariance_with(problem.optimisation, best, contrast))
    if covariances is None:
        return Interval(None, np.nan, np.nan, best)
    se = float(np.sqrt(covariances @ contrast))
    return Interval(se, centre - Z_95 * se, centre + Z_95 * se, best)


def _with_score_errors(found: Search, entries: list[str], intervals: dict[str, Interval]) -> Plan[Errors]:
    """Put codeml's standard errors in place of the Hessian's, for all but proportions."""
    problem, best, _ = found

    def by_pattern(points: list[Vector]) -> Plan[np.ndarray]:
        processes = [problem.bound.at(point).process for point in points]
        return problem.likelihood.tabulate(processes, problem.bound.constants.omega_map)

    errors = yield from score_errors(by_pattern, best.point, problem.settings.scales, problem.dataset.counts)
    if errors is None:
        without = {name: each._replace(se=None) for name, each in intervals.items()}
        return Errors(found, without, (TOO_FEW_PATTERNS,))
    intervals = dict(intervals)
    for name in entries:
        interval = intervals.get(name, Interval(0.0, np.nan, np.nan, best))
        if interval.se is not None and not problem.model.layout.parameter_of(name).simplex:
            intervals[name] = interval._replace(se=float(errors[problem.index(name)]))
    return Errors(found, intervals)


def estimates_of(problem: Problem, point: Vector, intervals: dict[str, Interval]) -> dict[str, Estimate]:
    """List the model's parameters as a report does. With classes of sites, `omega` is their mean."""
    model, state, fixed = problem.model, problem.bound.at(point), problem.options.fixed
    values = model.layout.entries(point)
    hidden = {SCALE, *(model.omega.fixed if model.omega else ())}
    estimates = {}
    if model.has_site_classes:
        proportions = [entry for entry, owner in model.layout.owners.items() if owner == "proportions"]
        if hidden & set(proportions):  # The model has no last class.
            hidden -= set(proportions)
            hidden.update(proportions[-1:] if len(proportions) > 2 else proportions)
        if len(problem.dataset.groups.names) == 1:
            estimates["omega"] = Estimate(float(state.mean_omegas[0]))
    for name, value in values.items():
        if name in fixed:
            estimates[name] = Estimate(fixed[name], fixed=True)
        elif name not in hidden:
            estimates[name] = _estimate(model.layout, name, float(f"{value:.12g}"), intervals.get(name))
    for name, rate in zip(model.rates.rate_names, state.process.site_rates.tolist(), strict=False):
        estimates[name] = Estimate(rate)
    return estimates


def _estimate(layout: Layout, entry: str, value: float, interval: Interval | None) -> Estimate:
    """Transform an interval back to the entry's own scale."""
    if interval is None:
        return Estimate(value)
    parameter = layout.parameter_of(entry)
    transform = "logit" if parameter.simplex else parameter.transform
    if transform == "linear":
        slope = layout.coordinates[layout.index[entry]].unit
    else:
        slope = value if transform == "log" else value * (1 - value)
    se = interval.se and slope * interval.se
    if np.isnan(interval.low):
        return Estimate(value, se)
    if transform == "linear":
        # JSON has no way to write an open lower end.
        low = -max(LARGEST, 1e4 * abs(value)) if interval.low == -np.inf else slope * interval.low
        high = min(slope * interval.high, parameter.high)
        return Estimate(value, se, float(max(low, parameter.low)), float(high))
    low, high = from_coordinates(transform, np.clip([interval.low, interval.high], -700, 700)).tolist()
    if transform == "log":
        # An interval is open past a bound that only holds back the optimiser, and ends at one such as ω₀ ≤ 1.
        least = 0.0 if parameter.low in OPEN_BOUNDS else parameter.low
        most = np.inf if parameter.high in OPEN_BOUNDS else parameter.high
        low = least if interval.low == -np.inf else max(low, least)
        high = most if interval.high >= 700 else min(high, most)
    return Estimate(value, se, float(low if low > 1e-300 else 0), float(high))


def class_rows(problem: Problem, point: Vector) -> tuple[dict[str, float], ...]:
    """List each class of ω that the model has: its proportion, and its ω."""
    if not (omega := problem.model.omega) or not omega.among_sites:
        return ()
    state, layout = problem.bound.at(point), problem.model.layout
    if omega.parts > 1:
        # For each part, its weight and ω on the background, or on all branches, and then on any foreground.
        parts = np.stack([state.process.part_weights, state.process.omegas], axis=1).reshape(
            -1, omega.parts, 2
        )
        names = ("proportion", "omega", "foreground_proportion", "foreground_omega")
        return tuple(dict(zip(names, row, strict=False)) for row in np.hstack(list(parts)).tolist())
    weights, omegas = problem.bound.omega_weights(state), state.process.omegas[omega.choice]
    rows = np.column_stack([weights, omegas]).tolist()
    if any(layout.owners[name] == "proportions" for name in omega.fixed):
        rows.pop()
    keys = ("proportion", "omega", "foreground_omega")
    return tuple(dict(zip(keys, row, strict=False)) for row in rows)
