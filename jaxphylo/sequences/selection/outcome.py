"""Fit a test's models to one gene, and compute its statistics and p values."""

from typing import NamedTuple

import numpy as np

from jaxphylo.core.estimates import SiteTests
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted
from jaxphylo.inference.hypotheses import LEVEL, benjamini_hochberg
from jaxphylo.inference.optimise import best_of
from jaxphylo.models.episodic import Adaptive
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.runtime.scheduler import few_at_a_time
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.fitting.identifiability import groups_with_changes
from jaxphylo.sequences.fitting.mixture_search import not_below
from jaxphylo.sequences.fitting.search import Search
from jaxphylo.sequences.fitting.selected_sites import first_sequence
from jaxphylo.sequences.foreground import distinct_branches, labelled
from jaxphylo.sequences.selection import adaptive
from jaxphylo.sequences.selection.site_tests import fel, meme
from jaxphylo.sequences.selection.tests import TestOptions


class BranchTest(NamedTuple):
    """One branch, as its node or a root's two, with its highest ω and that class's proportion of sites.

    Under aBSREL, a branch with no change has neither.
    """

    nodes: list[int]
    omega: float | None
    proportion: float | None
    statistic: float
    p: float


class Outcome(NamedTuple):
    """A gene's test. Of many `branches` or `sites` it is the strongest, whose `p` is corrected over them."""

    null: Search | None
    alternative: Search
    statistic: float
    p: float
    reference: str
    branches: tuple[BranchTest, ...] = ()
    sites: SiteTests | None = None
    # The statistics of any data sets that were simulated under the null.
    simulated: np.ndarray | None = None
    # The fit with one ω from which aBSREL started. Proteins are judged by it, since aBSREL's has too many.
    start: Search | None = None

    @property
    def strongest(self) -> BranchTest:
        return max(self.branches, key=lambda each: each.statistic)

    def simulated_p(self, statistic: float) -> float:
        """Return a statistic's p value among the simulated ones."""
        assert self.simulated is not None
        return float(1 + (self.simulated >= statistic - 1e-3).sum()) / (1 + len(self.simulated))


def run_test(
    fits: GeneFits, options: TestOptions, tree: Tree | None = None, earlier: Outcome | None = None
) -> Plan[Outcome]:
    """Test a gene. After an `earlier` test of its branches, only those with p under 0.05 are tested."""
    if options.definition.unit == "site":
        return _each_site(fits, options, tree)
    if options.definition.unit == "branch":
        return _adaptive_branches(fits, options, tree, earlier)
    if options.each_branch:
        return _each_foreground(fits, options, earlier)
    # A mixture on branches has no surrogate, so each of its starts is costly. Only new rates move it far.
    model = options.alternative.substitution
    is_on_branches = model.omega is not None and model.omega.parts > 1
    if earlier and is_on_branches and model.rates == earlier.alternative.problem.model.rates:
        return _pair_from(fits, options, earlier)
    return _pair(fits, options, tree)


def _pair(fits: GeneFits, options: TestOptions, tree: Tree | None) -> Plan[Outcome]:
    """Compare the null and the alternative."""
    assert options.null
    if options.null.uses_labels == options.alternative.uses_labels:
        null, alternative = yield from fits.search([options.null, options.alternative], tree)
    else:
        (alternative,) = yield from fits.search([options.alternative], tree)
        null = yield from fits.simpler(options.alternative)
    return _compared(null, alternative, options)


def _pair_from(fits: GeneFits, options: TestOptions, earlier: Outcome) -> Plan[Outcome]:
    """Compare the two models again, with double changes added, from their earlier optima."""
    assert options.null and earlier.null
    null, alternative = fits.pose(options.null), fits.pose(options.alternative)
    # The null has two starts, since a poor optimum of it would pass for a rejection.
    pairs = ((null, earlier.null), (null, earlier.alternative), (alternative, earlier.alternative))
    *below, above = yield from together(
        problem.optimum(problem.start_from(before.problem, before.best.point)) for problem, before in pairs
    )
    lower = best_of(below)
    higher = yield from not_below(Search(alternative, above), lower.point, lower.value)
    return _compared(Search(null, lower), higher, options)


def _compared(null: Search, alternative: Search, options: TestOptions) -> Outcome:
    statistic = max(2 * float(alternative.best.value - null.best.value), 0.0)
    reference = options.reference(len(alternative.problem.dataset.groups.names))
    return Outcome(null, alternative, statistic, reference.p(statistic), str(reference))


def _branch_test(nodes: list[int], outcome: Outcome) -> BranchTest:
    problem, best, _ = outcome.alternative
    group = problem.dataset.groups.of_node[nodes[0]]
    if isinstance(problem.model.omega, Adaptive) and not groups_with_changes(problem, best.point)[group]:
        return BranchTest(nodes, None, None, outcome.statistic, outcome.p)
    omegas, weights = problem.bound.omegas_in(best.point, group)
    return BranchTest(nodes, float(omegas[-1]), float(weights[-1]), outcome.statistic, outcome.p)


def _corrected(strongest: Outcome, branches: list[BranchTest]) -> Outcome:
    return strongest._replace(
        p=min(strongest.p * len(branches), 1.0),
        reference=f"{strongest.reference}, with Holm's correction for {counted(len(branches), 'branch')}",
        branches=tuple(branches),
    )


def _rejected(earlier: Outcome) -> list[list[int]]:
    return [each.nodes for each in earlier.branches if each.p < LEVEL or each is earlier.strongest]


def _each_foreground(fits: GeneFits, options: TestOptions, earlier: Outcome | None) -> Plan[Outcome]:
    """Take each branch in turn as the foreground. Only the strongest's fits are kept."""
    tree = (yield from fits.simpler(options.alternative)).problem.dataset.tree
    strongest: list[Outcome] = []

    def one(nodes: list[int]) -> Plan[BranchTest]:
        outcome = yield from _pair(fits, options, labelled(tree, nodes))
        strongest[:] = [max([*strongest, outcome], key=lambda each: each.statistic)]
        return _branch_test(nodes, outcome)

    is_reversible = options.alternative.substitution.is_reversible
    branches = _rejected(earlier) if earlier else distinct_branches(tree, is_reversible)
    tests = yield from few_at_a_time(map(one, branches))
    return _corrected(strongest[0], tests)


def _adaptive_branches(
    fits: GeneFits, options: TestOptions, tree: Tree | None, earlier: Outcome | None
) -> Plan[Outcome]:
    """Run aBSREL. After an earlier run, each branch keeps its number of classes."""
    if earlier:
        full = yield from adaptive.refit(fits, options.alternative, earlier.alternative)
        start, branches = earlier.start, _rejected(earlier)
    else:
        (start,) = yield from fits.search([options.alternative], tree)
        full = yield from adaptive.fit(fits, start)
        branches = adaptive.tested_branches(start, full)
    full, nulls = yield from adaptive.nulls(full, branches)
    outcomes = [_compared(null, full, options) for null in nulls]
    tests = list(map(_branch_test, branches, outcomes))
    return _corrected(max(outcomes, key=lambda each: each.statistic), tests)._replace(start=start)


def _each_site(fits: GeneFits, options: TestOptions, tree: Tree | None) -> Plan[Outcome]:
    """Run FEL or MEME. The gene's p is Simes's, over the sites at which β exceeds α."""
    (found,) = yield from fits.search([options.alternative], tree)
    rates = yield from (fel if options.test == "FEL" else meme)(found.problem, found.best.point)
    p = np.array(list(map(options.reference(1).p, rates.statistic)))
    columns = {"alpha": rates.alpha, "beta": rates.beta, **rates.extra, "statistic": rates.statistic}
    sites = SiteTests(columns | {"p": p, "q": benjamini_hochberg(p)}, first_sequence(found.problem))
    statistic = float(np.max(rates.statistic * sites.is_positive))
    reference = f"{options.reference(1)}, with Simes's correction for {counted(len(p), 'site')}"
    return Outcome(None, found, statistic, simes(np.where(sites.is_positive, p, 1)), reference, sites=sites)


def simes(p: np.ndarray) -> float:
    """Return the p value of the hypothesis that all these nulls hold."""
    return float(benjamini_hochberg(p).min())


def on_own_labels(options: TestOptions) -> TestOptions:
    """Return the options for a tree that has the foreground as its labels."""
    return options.with_fitting(foreground=None, restarts=0, se="none")
