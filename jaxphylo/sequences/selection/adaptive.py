"""aBSREL (Smith et al. 2015): each branch has its own mixture of one to three ω, chosen by AICc.

With the other branches held, one branch's likelihood needs only the vectors at its two ends. So classes are
tried, and nulls first fitted, on one branch at a time, and only what matters is optimised on the whole tree.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxphylo.inference.lbfgs import Optimum, Settings
from jaxphylo.inference.optimise import Objective, Optimisation, Vector, best_of
from jaxphylo.kernels.arrays import bucket, pad_to
from jaxphylo.models.omega import ADAPTIVE, UNUSED
from jaxphylo.models.one_branch import FRACTIONS, HIGHEST, LENGTH, LOWER, Branch, Ends, branch_log_likelihood
from jaxphylo.models.process import Unit
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.runtime.scheduler import few_at_a_time
from jaxphylo.sequences.fitted_tree import Fitted
from jaxphylo.sequences.fitting.conclusion import conclude
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.fitting.search import Search
from jaxphylo.sequences.from_proteins.evidence import Evidence
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Problem
from jaxphylo.sequences.result import FitResult

# The ω at which a branch is tabulated, to see whether it is worth trying a second class.
OMEGA_NODES = np.array([1e-6, 0.1, 0.3, 1, 3, 10, 30, 100, 1000])
WORTH_TRYING = 0.4
# A null fitted on its branch alone overstates the statistic a little. Above this, the whole tree is refitted.
NOTABLE_STATISTIC = 2.5
BRANCH_TOLERANCE, NULL_TOLERANCE = 2e-3, 5e-3


def fit(fits: GeneFits, start: Search) -> Plan[Search]:
    """Fit one ω to each branch, add classes where AICc prefers them, and fit the whole."""
    problem = _pose(fits, start.problem.options, start.problem)
    point = problem.start_from(start.problem, start.best.point)
    point[problem.model.layout.places("fractions1", "fractions2")] = UNUSED
    point = (yield from _with_classes_of(problem, point).optimum(point, 0.01)).point
    dataset, lengths = problem.dataset, problem.lengths(point)
    informed = [node for node in _carriers(problem) if dataset.spanning_sites[dataset.carriers[node]]]
    waiting = sorted(informed, key=lambda node: -lengths[dataset.carriers[node]])
    parameters = len(start.problem.free) - len(start.problem.free_omegas) + 2 * len(informed)
    while waiting:
        point, waiting, parameters = yield from _step_up(problem, point, waiting, parameters)
    problem = _with_classes_of(problem, point)
    return Search(problem, (yield from problem.optimum(point)))


def refit(fits: GeneFits, options: Options, earlier: Search) -> Plan[Search]:
    """Fit other data or a richer model, with the classes of an earlier fit."""
    problem = _pose(fits, options, earlier.problem)
    point = problem.start_from(earlier.problem, earlier.best.point)
    own = problem.model.layout.places(*problem.model.omega_parameters)
    point[own] = earlier.best.point[own]
    problem = _with_classes_of(problem, point)
    return Search(problem, (yield from problem.optimum(point)))


def tested_branches(start: Search, full: Search) -> list[list[int]]:
    """List the nodes of each branch of the foreground, or of every branch if there is none."""
    groups, labelled = full.problem.dataset.groups.of_node[:-1], start.problem.dataset.groups
    is_tested = labelled.of_node == len(labelled.names) - 1
    return [
        np.flatnonzero(groups == groups[node]).tolist() for node in _carriers(full.problem) if is_tested[node]
    ]


def nulls(full: Search, branches: list[list[int]]) -> Plan[tuple[Search, list[Search]]]:
    """Fit each branch's null, whose highest ω is at most 1. Also return the full fit, perhaps improved."""
    problem, best, _ = full
    above_one = [nodes[0] for nodes in branches if best.point[_places(problem, nodes[0])[HIGHEST]] > 0]
    views = yield from _views(problem, best.point, above_one)

    def null(view: _View) -> Plan[Search]:
        (alone,) = yield [view.optimisation(np.append(0, view.own[1:]), fixed=HIGHEST)]
        point = _with_branches(problem, best.point, {view.node: alone.point})
        own = replace(
            problem, optimisation=problem.optimisation.fixing(_places(problem, view.node)[HIGHEST], point)
        )
        if -2 * alone.value < NOTABLE_STATISTIC:
            return Search(own, best._replace(point=point, value=best.value + min(alone.value, 0)))
        return Search(own, (yield from own.optimum(tolerance=NULL_TOLERANCE)))

    found = dict(zip(above_one, (yield from few_at_a_time(map(null, views))), strict=True))
    if (highest := best_of([best, *(each.best for each in found.values())])).value > best.value:
        full = Search(problem, (yield from problem.optimum(highest.point)))
    return full, [found.get(nodes[0], full) for nodes in branches]


def result(found: Search, evidence: Evidence, fits: GeneFits) -> Plan[FitResult]:
    """Conclude a fit, without the branches' many ω, which the test's own table has."""
    problem, model = found.problem, found.problem.model
    scales = problem.settings.scales.copy()
    scales[model.layout.places(*model.omega_parameters)] = 0
    problem = replace(
        problem, optimisation=problem.optimisation.changed(start=found.best.point, scales=scales)
    )
    whole = (yield from conclude(Search(problem, found.best), evidence, fits.alignment, fits.tree)).result
    shared = {name: each for name, each in whole.parameters.items() if not model.is_of_omega(name)}
    return replace(whole, parameters=shared, classes=())


def _pose(fits: GeneFits, options: Options, like: Problem) -> Problem:
    model = replace(options.substitution, omega=ADAPTIVE)
    return fits.pose(replace(options, model=model, foreground=None, se="none"), like.dataset.tree)


def _carriers(problem: Problem) -> list[int]:
    """List one node for each branch."""
    return np.flatnonzero(problem.dataset.branch_of_node > 0).tolist()


def _places(problem: Problem, node: int) -> list[int]:
    """Return the places in a point of the coordinates of a branch's mixture, which come first."""
    count = len(problem.dataset.groups.names)
    return [problem.dataset.groups.of_node[node] + count * each for each in range(LENGTH)]


def _are_used(own: Vector) -> np.ndarray:
    """Mark a branch's coordinates that are of classes in use."""
    return np.append(True, np.repeat(own[FRACTIONS] > UNUSED, 2))


def _with_classes_of(problem: Problem, point: Vector) -> Problem:
    """Free the classes that this point uses, and fix the others."""
    dataset, scales = problem.dataset, problem.settings.scales.copy()
    for node in _carriers(problem):
        places, branch = _places(problem, node), dataset.carriers[node]
        used = _are_used(point[places]) & (dataset.spanning_sites[branch] > 0)
        information = (0.2 if used.sum() == 1 else 0.05) * dataset.changes[branch]
        scales[places] = used / np.sqrt(information + 0.2)
    return replace(problem, optimisation=problem.optimisation.changed(start=point, scales=scales))


class _View(NamedTuple):
    """One branch with the rest of the tree held. Its objective is 0 at its `own` coordinates."""

    node: int
    own: Vector
    objective: Objective
    settings: Settings
    ratios: Float[np.ndarray, "omegas patterns"]

    def optimisation(self, start: Vector, fixed: int | None = None) -> Optimisation:
        is_free = np.append(_are_used(start), True) & (np.arange(len(start)) != fixed)
        if not self.settings.scales[LENGTH]:
            start = np.append(start[:LENGTH], self.own[LENGTH])
        return Optimisation(
            self.objective, self.settings._replace(start=start, scales=self.settings.scales * is_free)
        )


def _views(problem: Problem, point: Vector, nodes: list[int]) -> Plan[list[_View]]:
    """Compute the vectors at the two ends of these nodes' branches."""
    if not nodes:
        return []
    dataset, process = problem.dataset, problem.bound.at(point).process
    # A root's two branches draw their ω once, so the first carries all their length.
    lengths = np.where(dataset.branch_of_node > 0, problem.lengths(point)[dataset.carriers], 0)
    fitted = Fitted.of(problem, point, dataset.tree.with_lengths(lengths))
    # A free length is simplest as a time. A fixed one is in substitutions, so its time follows the mixture.
    fluxes, sizes = np.array([1.0, 0.0]), np.asarray(process.times)
    if problem.options.fix_branches and (problem.bound.constants.units == Unit.SUBSTITUTIONS).all():
        fluxes, sizes = np.asarray(problem.bound.at(point).fluxes), problem.lengths(point)
    above, below, ratios = yield from fitted.branch_ends(
        np.array(nodes), OMEGA_NODES, _trial_times(problem, point, nodes)
    )
    counts = pad_to(dataset.counts, [bucket(len(dataset.counts), 128)])
    branch = Branch(
        process.rates, fitted.where.nonsynonymous, process.site_rates, fitted.where.fewest_halvings, fluxes
    )
    views = []
    for index, node in enumerate(nodes):
        places, carrier = _places(problem, node), dataset.carriers[node]
        shape = (len(above), len(counts), dataset.states)
        own = np.append(point[places], np.log(sizes[carrier] + 1e-30))
        ends = Ends(pad_to(above[:, index], shape), pad_to(below[:, index], shape), counts)
        length_scale = problem.free_branches[carrier] / np.sqrt(dataset.changes[carrier] + 1)
        scales = np.append(np.full(LENGTH, 0.8), length_scale)
        low, high = np.append(problem.settings.low[places], -80), np.append(problem.settings.high[places], 15)
        settings = Settings(own, scales, low, high, BRANCH_TOLERANCE, 100)
        objective = Objective(branch_log_likelihood, branch, ends, 8 * ends.above.nbytes + (8 << 20))
        views.append(_View(node, own, objective, settings, ratios[index]))
    return views


def _trial_times(problem: Problem, point: Vector, nodes: list[int]) -> Float[np.ndarray, " nodes"]:
    """Return the branches' times, or those at an ω of 10 if longer: with no synonymous change, one is 0."""
    state, branches = problem.bound.at(point), problem.dataset.carriers[nodes]
    least = state.lengths[0, branches] / (state.fluxes[0] + 10 * state.fluxes[1])
    return np.maximum(state.process.times[branches], least * problem.free_branches[branches])


def _with_branches(problem: Problem, point: Vector, changes: dict[int, Vector]) -> Vector:
    """Return the point with these nodes' own coordinates."""
    point, first = point.copy(), problem.first_branch
    for node, own in changes.items():
        point[_places(problem, node)] = own[:LENGTH]
    unit_times = problem.bound.at(np.append(point[:first], np.ones(len(point) - first))).process.times
    for node, own in changes.items():
        if problem.free_branches[branch := problem.dataset.carriers[node]]:
            root = np.sqrt(np.exp(own[LENGTH]) / unit_times[branch])
            point[first + branch] = min(root, problem.settings.high[first + branch])
    return point


def _step_up(
    problem: Problem, point: Vector, waiting: list[int], parameters: int
) -> Plan[tuple[Vector, list[int], int]]:
    """Add classes to the waiting branches in turn. Return those left, with the point and its parameters.

    Two branches that meet may owe their gains to the same sites, so one waits if its neighbour has changed.
    """
    dataset = problem.dataset
    size = len(dataset.pattern_of_site) * len(dataset.codes)
    views = yield from _views(problem, point, waiting)
    times = _trial_times(problem, point, waiting)
    least_gain = _penalty(parameters, size)
    tried = yield from together(
        _richer(view, time, least_gain) for view, time in zip(views, times, strict=True)
    )
    changes, left, touched = {}, [], set[int]()
    for view, optima in zip(views, tried, strict=True):
        nodes = np.flatnonzero(dataset.carriers[:-1] == dataset.carriers[view.node])
        ends = {*nodes.tolist(), *dataset.tree.parents[nodes].tolist()}
        if optima and ends & touched:
            left.append(view.node)
            continue
        value = 0.0
        for optimum in optima:
            if optimum.value - value <= _penalty(parameters, size):
                break
            changes[view.node], value, parameters = optimum.point, optimum.value, parameters + 2
            touched |= ends
    return _with_branches(problem, point, changes), left, parameters


def _penalty(parameters: int, size: int) -> float:
    """Return the gain in lnL at which AICc prefers two more parameters."""
    if size <= parameters + 3:
        return np.inf
    fewer, more = (count * size / (size - count - 1) for count in (parameters, parameters + 2))
    return more - fewer


def _richer(view: _View, time: float, least_gain: float) -> Plan[list[Optimum]]:
    """Fit a branch with two classes and, if that gains enough, with three."""
    counts = view.objective.data.counts[: view.ratios.shape[1]]
    gain, weights = _best_mixture(view.ratios, counts)
    if gain < WORTH_TRYING:
        return []
    is_high = min(1, weights @ OMEGA_NODES) < OMEGA_NODES
    starts = [_start(weights, [is_high, ~is_high], time)]
    if weights[is_top := OMEGA_NODES > 10].sum() * counts.sum() > 0.3:
        starts.append(_start(weights, [is_top, ~is_top], time))
    two = best_of((yield [view.optimisation(each) for each in starts]))
    if two.value < least_gain:
        return [two] if two.value > least_gain / 2 else []
    if gain < two.value + WORTH_TRYING:
        return [two]
    is_low, is_top = OMEGA_NODES < 0.2, OMEGA_NODES > 1
    (three,) = yield [
        view.optimisation(_start(weights, [is_top, is_low, ~is_low & ~is_top], np.exp(two.point[LENGTH])))
    ]
    return [two, three]


def _best_mixture(
    ratios: Float[np.ndarray, "omegas patterns"], counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """Find by EM the best weights on the tabulated ω, and their gain in lnL."""
    ratios, weights = np.maximum(ratios, 1e-300), 1 / (1 + OMEGA_NODES) / (1 / (1 + OMEGA_NODES)).sum()
    for _ in range(100):
        weights = weights * (ratios @ (counts / (weights @ ratios))) / counts.sum()
    return float(counts @ np.log(weights @ ratios)), weights


def _start(weights: np.ndarray, classes: list[np.ndarray], time: float) -> Vector:
    """Pool the tabulated ω into these classes, the highest first, as a branch's own coordinates."""
    weights = weights + 1e-5 / (1 + OMEGA_NODES) ** 2
    proportions = [weights[each].sum() for each in classes]
    omegas = [np.exp(np.average(np.log(OMEGA_NODES + 0.02)[each], weights=weights[each])) for each in classes]
    own = np.array([np.log(omegas[0]), 0, UNUSED, 0, UNUSED, np.log(time + 1e-30)])
    for rank in range(1, len(classes)):
        later = proportions[0] + sum(proportions[rank + 1 :])
        own[LOWER][rank - 1] = np.log(min(omegas[rank], 0.9))
        own[FRACTIONS][rank - 1] = np.clip(np.log(proportions[rank] / later), -6, 9)
    return own
