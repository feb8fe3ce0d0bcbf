"""Look along ω for other optima, since from proteins its profile likelihood can have two."""

import numpy as np
from jaxtyping import Float

from jaxphylo.inference.lbfgs import Optimum
from jaxphylo.inference.optimise import optimise_each
from jaxphylo.models.omega import OMEGA
from jaxphylo.models.parameters import with_coordinate
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.sequences.problem import Problem

# The profile is flat below 0.001 and above 100. The second grid is used only where the first leaves a doubt.
COARSE, FINE = np.log([[0.002, 0.03, 0.3, 3.0, OMEGA.high], [OMEGA.low, 0.01, 0.1, 1.0, 15.0]])
# A grid point is only a rough guess at the profile, so a local maximum this far down is still optimised.
MARGIN = 8.0
# In log ω. A point nearer than this to the best leads to the same optimum.
APART = 0.5


def other_omega_optima(problem: Problem, best: Optimum) -> Plan[tuple[list[Optimum], int]]:
    """Return the other optima, and the evaluations spent on the grid that led to them."""
    index, optimisation = problem.index(problem.model.omega_entries[0]), problem.optimisation

    def evaluated(logs: np.ndarray) -> Plan[list[Optimum]]:
        logs = np.clip(logs, problem.settings.low[index], problem.settings.high[index])
        logs = logs[np.abs(logs - best.point[index]) > APART]
        points = (with_coordinate(best.point, index, log) for log in logs)
        trials = [optimisation.fixing(index, point, budget=1) for point in points]
        return optimise_each(trials, len(COARSE), small=False)

    grid = yield from evaluated(COARSE)
    too_low = _interpolated([best, *grid], index, FINE) < best.value - 2 * MARGIN
    grid += yield from evaluated(FINE[~too_low])
    # The expected gain is only a guess, so a point that might come near the best takes a step to check it.
    doubtful = [
        i for i, each in enumerate(grid) if each.gain > 0.1 and _predicted(each) > best.value - MARGIN
    ]
    stepped = yield [optimisation.fixing(index, grid[i].point, tolerance=0.1, budget=2) for i in doubtful]
    spent = sum(each.evaluations for each in grid + stepped)
    for i, each in zip(doubtful, stepped, strict=True):
        grid[i] = each
    ordered = sorted([best, *grid], key=lambda each: each.point[index])
    heights = [-np.inf, *(s.value + s.gain if np.isfinite(s.value) else -np.inf for s in ordered), -np.inf]
    starts = [
        each.point
        for each, left, height, right in zip(ordered, heights, heights[1:], heights[2:], strict=False)
        if height > max(left, right, best.value - MARGIN) and each is not best
    ]
    return (yield from together(map(problem.optimum, starts))), spent


def _predicted(point: Optimum) -> float:
    """Predict the highest lnL that an optimisation from a grid point is likely to reach."""
    return point.value + 3 * point.gain if np.isfinite(point.value) else np.nan


def _interpolated(
    grid: list[Optimum], index: int, logs: Float[np.ndarray, " logs"]
) -> Float[np.ndarray, " logs"]:
    """Evaluate the cubic through the neighbouring points' predicted lnL and slopes, level beyond the ends."""
    knots = sorted((each.point[index], _predicted(each), each.gradient[index]) for each in grid)
    places, values, slopes = np.array(knots).T
    position = np.interp(logs, places, np.arange(len(places)))
    left = np.minimum(position.astype(int), len(places) - 2)
    after, before, width = position - left, 1 + left - position, np.diff(places)[left]
    from_left = before**2 * (values[left] * (1 + 2 * after) + slopes[left] * width * after)
    return from_left + after**2 * (values[left + 1] * (1 + 2 * before) - slopes[left + 1] * width * before)
