"""What a test for selection concludes."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxphylo.core.estimates import Stretch
from jaxphylo.core.status import NOT_ROBUST, NOTHING, Record
from jaxphylo.inference.hypotheses import LEVEL, benjamini_hochberg
from jaxphylo.sequences.fitting.search import Search
from jaxphylo.sequences.selection.tests import Test

SELECTION, DIFFERS, NEUTRAL = "selection", "omega differs", "neutral sites"
RELAXED, INTENSIFIED = "relaxed", "intensified"
MEANINGS = {
    SELECTION: "Positive selection: some sites have ω above 1.",
    DIFFERS: "ω differs among the branches. That is not a test of ω > 1.",
    NEUTRAL: "The null is rejected, but for sites with ω of 1, so this is not positive selection.",
    RELAXED: "Selection is relaxed on the foreground: each ω is nearer to 1.",
    INTENSIFIED: "Selection is intensified on the foreground: each ω is farther from 1.",
    NOT_ROBUST: "Not robust: the rejection does not survive the second test.",
    NOTHING: "The null is not rejected.",
}
MISALIGNMENT, WEAK, MANY_TESTS = "misalignment", "weak evidence", "multiple testing"
RATE_VARIATION, DOUBLE_CHANGES = "rate variation", "double changes"
# A cause is named beside another if allowing for it raises p by this factor.
NOTABLE_RISE = 10


@dataclass(frozen=True)
class Robust:
    """The second test of a gene whose null was rejected. If it does not reject, `explanation` says why.

    Where stretches were masked, `masked_p` is the p value that masking alone gives.
    """

    p: float
    statistic: float
    masked: tuple[Stretch, ...] = ()
    explanation: str = ""
    masked_p: float | None = None

    @classmethod
    def from_dict(cls, record: Record) -> "Robust":
        masked = (Stretch(tuple(each["sequences"]), each["first"], each["last"]) for each in record["masked"])
        return cls(
            record["p"], record["statistic"], tuple(masked), record["explanation"], record.get("masked_p")
        )

    def to_dict(self) -> Record:
        masked = [each._asdict() | {"sequences": list(each.sequences)} for each in self.masked]
        return vars(self) | {"masked": masked}


def finding(alternative: Search, test: Test) -> str:
    """Say what a rejection of the null would mean, at the alternative's optimum."""
    problem, best, _ = alternative
    if problem.model.is_of_omega("k"):
        return RELAXED if best.point[problem.index("k")] < 0 else INTENSIFIED
    if test.contrasts:
        return DIFFERS
    if test.unit != "gene":
        return SELECTION
    omegas, _ = problem.bound.omegas_in(best.point, -1)
    return SELECTION if omegas[-1] > 1.001 else NEUTRAL


def q_and_verdicts(tests: Sequence[tuple[float, float | None, str]]) -> list[tuple[float, str]]:
    """Correct a batch, from each gene's p, the p of any second test, and what a rejection would mean."""
    plain = benjamini_hochberg([p for p, _, _ in tests])
    weaker = benjamini_hochberg([max(p, second or 0) for p, second, _ in tests]).tolist()
    corrected = []
    for (p, second, found), plain_q, q in zip(tests, plain, weaker, strict=True):
        if q >= LEVEL:
            # A gene may also lose its call because others have lost theirs.
            found = NOT_ROBUST if plain_q < LEVEL and (second or 0) > p else NOTHING
        corrected.append((q, found))
    return corrected


def weakens(before: float, after: float) -> bool:
    """Tell whether a change in p takes away a rejection, or much of its evidence."""
    return before < LEVEL and (after >= LEVEL or after > NOTABLE_RISE * before)


def with_misalignment(explanation: str, p: float, masked_p: float | None) -> str:
    """Put misalignment before this explanation, if masking took away much of the evidence."""
    return f"{MISALIGNMENT} and {explanation}" if masked_p and weakens(p, masked_p) else explanation


def explanation_in_batch(own: str, verdict: str, p: float, masked_p: float | None) -> str:
    """Explain a gene whose second test rejects alone, if it is not robust once corrected over the batch."""
    if own and not own.endswith(MANY_TESTS):
        return own
    return with_misalignment(MANY_TESTS, p, masked_p) if verdict == NOT_ROBUST else ""


def corrected_branches(genes: Sequence[tuple[float, Sequence[Record]]]) -> list[tuple[Record, ...]]:
    """Add q over all of a batch's branches, from each gene's own q and the weaker test of each branch."""
    weaker = [max(each["p"], each.get("robust_p") or 0) for _, branches in genes for each in branches]
    own = iter(benjamini_hochberg(weaker).tolist())
    # A branch is called only in a gene that is, which has had its whole second test.
    return [tuple(each | {"q": max(next(own), q)} for each in branches) for q, branches in genes]
