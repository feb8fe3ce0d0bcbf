"""The second test of a gene whose null is rejected, which allows for what else could have rejected it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxphylo.inference.hypotheses import LEVEL
from jaxphylo.models.codon import DOUBLE, with_double_changes
from jaxphylo.models.omega import Beta
from jaxphylo.models.rates import FreeRates
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.fitting.search import Search
from jaxphylo.sequences.selection.masking import masked, misaligned_stretches
from jaxphylo.sequences.selection.outcome import BranchTest, Outcome, run_test, simes
from jaxphylo.sequences.selection.tests import RATE_CLASSES, TestOptions
from jaxphylo.sequences.selection.verdicts import (
    DOUBLE_CHANGES,
    MISALIGNMENT,
    RATE_VARIATION,
    WEAK,
    Robust,
    finding,
    weakens,
    with_misalignment,
)

# The second test's fits may expect this much more gain when they end, which cannot move p by much.
TOLERANCE = 2e-3
# Each class of a beta is split among the added rates, so half as many resolve it, in half the time.
BETA_CLASSES = 5
# A cause is named only if the null loses this much lnL without it.
NOTABLE_LOSS = 2.0


class Retest(NamedTuple):
    """`plain` is the gene's own test on the masked alignment, and `last` the last test that was run."""

    robust: Robust
    plain: Outcome
    last: Outcome


def retest(fits: GeneFits, options: TestOptions, first: Outcome) -> Plan[Retest]:
    """Test again with misaligned stretches masked, and then with rate variation and double changes too."""
    stretches = yield from misaligned_stretches((yield from fits.one_ratio(options.alternative)))
    alignment, plain = masked(fits.alignment, stretches), first
    options = options.with_fitting(restarts=0, se="none")
    # A test of branches goes on with those that it called. Any other starts afresh once masked, since an
    # error draws a class of ω to itself, which may then stay on a lower optimum.
    called = first if first.branches else None
    masked_p = None
    if stretches:
        plain = yield from run_test(fits.on(alignment), options, earlier=called)
        if (masked_p := _p_after(first, plain, options)) >= LEVEL:
            return Retest(Robust(masked_p, plain.statistic, stretches, MISALIGNMENT, masked_p), plain, plain)

    def tested(richer: TestOptions | None) -> Plan[Outcome]:
        if richer is None:
            return plain
        return (yield from run_test(fits.on(alignment, TOLERANCE), richer, earlier=called or plain))

    second, explanation = (yield from tested(_richer(options))), ""
    if (p := _p_after(first, second, options)) >= LEVEL:
        causes = yield from _supported_causes(second.null or second.alternative, options)
        if len(causes) > 1:
            between = _p_after(first, (yield from tested(_richer(options, with_rates=False))), options)
            steps = {DOUBLE_CHANGES: (masked_p or first.p, between), RATE_VARIATION: (between, p)}
            causes = [cause for cause in causes if weakens(*steps[cause])]
        explanation = with_misalignment(" and ".join(causes) or WEAK, first.p, masked_p)
    return Retest(Robust(p, second.statistic, stretches, explanation, masked_p), plain, second)


def _richer(options: TestOptions, with_rates: bool = True) -> TestOptions | None:
    """Add double changes and rates that vary, unless the model has both. A site test has its own rates."""
    model = options.alternative.substitution
    matrix, rates = with_double_changes(model.rate_model), model.rates
    if with_rates and rates.classes == 1 and options.definition.unit != "site":
        rates = FreeRates(RATE_CLASSES, rates.invariant)
    if matrix is model.rate_model and rates is model.rates:
        return None
    if isinstance(model.omega, Beta) and model.rates.classes == 1:
        options = options.with_fitting(omega_classes=options.alternative.omega_classes or BETA_CLASSES)
    return options.with_fitting(model=replace(model, rate_model=matrix, omega=None, rates=rates))


def _p_after(first: Outcome, again: Outcome, options: TestOptions) -> float:
    """Return the gene's p in a later test, which counts only where it finds what the first did."""
    if first.branches and first.simulated is None:
        return min(1.0, len(first.branches) * surviving_branch(first, again).p)
    if first.sites and again.sites:
        return simes(np.where(first.sites.is_positive, first.sites.with_second(again.sites).weaker_p, 1))
    p = again.p if first.simulated is None else first.simulated_p(again.statistic)
    is_same = len({finding(each.alternative, options.definition) for each in (first, again)}) == 1
    return p if is_same or p >= LEVEL else 1.0


def surviving_branch(first: Outcome, again: Outcome) -> BranchTest:
    """Return the branch whose weaker test is strongest, with that test's p."""
    before = {each.nodes[0]: each.p for each in first.branches}
    weaker = (each._replace(p=max(each.p, before[each.nodes[0]])) for each in again.branches)
    return min(weaker, key=lambda each: each.p)


def _supported_causes(null: Search, options: TestOptions) -> Plan[list[str]]:
    """List the additions to the model without which the second test's null fits much worse."""
    problem, best, _ = null
    layout, (_, scales, low, *_) = problem.model.layout, problem.settings
    had = options.alternative.substitution.layout.parameters

    def loss(parameter: str) -> Plan[float]:
        if parameter in had or not (places := layout.places(parameter)):
            return 0.0
        is_kept = ~np.isin(np.arange(len(scales)), places)
        start = np.where(is_kept, best.point, low)
        (without,) = yield [
            problem.optimisation.changed(start=start, scales=scales * is_kept, tolerance=0.05)
        ]
        return best.value - without.value

    causes = {RATE_VARIATION: "rate_ratios", DOUBLE_CHANGES: DOUBLE}
    losses = yield from together(map(loss, causes.values()))
    return [cause for cause, each in zip(causes, losses, strict=True) if each > NOTABLE_LOSS]
