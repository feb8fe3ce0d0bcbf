"""What a test for selection returns."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record, Status
from jaxphylo.core.wording import counted
from jaxphylo.io.tables import data_frame
from jaxphylo.report.fit_text import LIKELY, batch_remarks, sites_text, value_text
from jaxphylo.report.page import Page, Shown
from jaxphylo.sequences.result import FitResult, Sites
from jaxphylo.sequences.result_lists import ResultList
from jaxphylo.sequences.selection.tests import LEVEL, benjamini_hochberg

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SELECTION, DIFFERS, NEUTRAL, NOTHING = "selection", "omega differs", "neutral sites", "none found"
_MEANINGS = {
    SELECTION: "Positive selection: some sites have ω above 1.",
    DIFFERS: "ω differs among the branches. That is not a test of ω > 1.",
    NEUTRAL: "The null is rejected, but for sites with ω of 1, so this is not positive selection.",
    NOTHING: "The null is not rejected.",
}
MOST_BRANCHES_SHOWN = 10
# The beta's parameters have the names of the test's own p and q, so a table gives them others.
BETA_COLUMNS = {"p": "beta_p", "q": "beta_q"}


@dataclass(frozen=True, repr=False)
class SelectionResult(Shown):
    """One gene's test. Where `status` is "undetermined" or "failed", there is no `p` and no `verdict`.

    `q` is `p` corrected over the genes of a batch, and the verdict is from `q` at 0.05. With `each_branch`,
    `branches` has every test, and the rest is the strongest, whose `p` is corrected over the branches.
    `finding` is what a rejection of the null would mean.
    """

    name: str
    status: Status
    message: str
    test: str
    null: FitResult | None = None
    alternative: FitResult | None = None
    statistic: float | None = None
    reference: str = ""
    p: float | None = None
    q: float | None = None
    finding: str = SELECTION
    foreground: str = ""
    branches: tuple[Record, ...] = ()
    notes: tuple[str, ...] = ()
    provenance: Record = field(default_factory=dict)

    @classmethod
    def from_dict(cls, record: Record) -> "SelectionResult":
        """Rebuild from an uncorrected `to_dict` all that a batch needs, which excludes the trees."""
        plain = ("name", "status", "message", "test", "statistic", "reference", "p", "q", "foreground")
        alternative = record["alternative"] and record["alternative"] | {"sites": record["sites"]}
        return cls(
            **{key: record[key] for key in (*plain, "provenance")},
            null=record["null"] and FitResult.from_dict(record["null"]),
            alternative=alternative and FitResult.from_dict(alternative),
            # q is never under p, so a null that p does not reject needs no finding.
            finding=record["verdict"] or NOTHING,
            branches=tuple(record["branches"]),
            notes=tuple(record["notes"]),
        )

    @property
    def verdict(self) -> str | None:
        """What the test found at q < 0.05, or None where it can give no verdict."""
        if self.q is None:
            return None
        return self.finding if self.q < LEVEL else NOTHING

    @property
    def sites(self) -> Sites | None:
        """Each site's posterior under the alternative, if the test has a p value."""
        return self.alternative.sites if self.alternative and self.p is not None else None

    def _values(self, *keys: str) -> Record:
        always = ("name", "status", "test", "verdict", "statistic", "p", "q")
        return {key: getattr(self, key) for key in (*always, *keys)}

    def to_dict(self) -> Record:
        """Return plain values, as `--json` prints them."""
        fits = {"null": self.null, "alternative": self.alternative}
        return {
            **self._values("message", "reference", "foreground"),
            **{key: fit and replace(fit, sites=None).to_dict() for key, fit in fits.items()},
            "sites": self.sites.rows() if self.sites else [],
            "branches": list(self.branches),
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def to_row(self) -> Record:
        """Flatten to a table's row, with the alternative model's estimates."""
        row = self._values("foreground") if self.foreground else self._values()
        if self.null and self.alternative:
            row |= {"null_lnL": self.null.lnL, "alternative_lnL": self.alternative.lnL}
            for name, each in self.alternative.parameters.items():
                row[BETA_COLUMNS.get(name, name)] = None if each.undetermined else each.estimate
        if self.sites and (self.p or 0) < LEVEL:
            row["selected_sites"] = " ".join(map(str, (self.sites.probability >= LIKELY).nonzero()[0] + 1))
        return row | {"message": self.message}

    def to_frame(self) -> "DataFrame":
        """Return one row, with the columns of `selection_many`'s table."""
        return data_frame([self.to_row()])

    def plot(self) -> "Figure":
        """Draw each site's probability of selection, and the tree with any foreground."""
        from jaxphylo.report.plots.selection import plot_test

        fit = self.alternative
        if not fit or not (tree := fit.dn_tree if fit.omega_undetermined else fit.tree):
            raise InputError(f"{self.name} has no test to plot: {self.message}")
        outcome = self.status if self.p is None else f"p = {self.p:.2g}, {self.verdict}"
        unit = "dN" if fit.omega_undetermined else "substitutions per codon"
        return plot_test(self.name, f"{self.test}, {outcome}", self.sites, tree, unit, bool(self.foreground))

    def _page(self) -> Page:
        if not self.null or not self.alternative:
            return Page(f"{self.name}: failed", [], [self.message])
        rows = [["model", "lnL", "estimates"], *(_fit_cells(fit) for fit in (self.null, self.alternative))]
        paragraphs = [f"Foreground: {self.foreground}."] if self.foreground else []
        if self.p is not None:
            paragraphs += [
                f"2ΔlnL = {self.statistic:.3f}, p = {self.p:.3g}, against {self.reference.rstrip('.')}.",
                _MEANINGS[str(self.verdict)],
                sites_text(self.sites) if self.verdict == SELECTION else "",
            ]
        ranked = sorted(self.branches, key=lambda each: -each["statistic"])[:MOST_BRANCHES_SHOWN]
        listed = [
            f"{e['statistic']:9.3f} {e['p']:9.2g} {e['corrected_p']:11.2g}   {e['branch']}" for e in ranked
        ]
        return Page(
            f"{self.name}: {self.test} with {self.null.freqs} frequencies, on {self.null.data}",
            rows,
            [*paragraphs, self.message, f"status: {self.status}"],
            self.notes,
            ["    2ΔlnL         p   corrected   branch", *listed] if listed else (),
        )


def _fit_cells(fit: FitResult) -> list[str]:
    known = [f"{name} {value_text(each)}" for name, each in fit.parameters.items() if not each.undetermined]
    return [fit.model, f"{fit.lnL:.3f}", ", ".join(known)]


class SelectionResults(ResultList[SelectionResult]):
    """A list of tests that shows itself as a table."""

    @classmethod
    def corrected(cls, results: Iterable[SelectionResult]) -> "SelectionResults":
        """Add Benjamini and Hochberg's q values, over the genes that have a p value."""
        given = list(results)
        q = iter(benjamini_hochberg([each.p for each in given if each.p is not None]).tolist())
        return cls(each if each.p is None else replace(each, q=next(q)) for each in given)

    @classmethod
    def from_dicts(cls, records: Iterable[Record]) -> "SelectionResults":
        """Rebuild a batch from each test's `to_dict`, and correct it."""
        return cls.corrected(map(SelectionResult.from_dict, records))

    @property
    def plottable(self) -> bool:
        """Whether `plot` has anything to draw."""
        return any(each.p is not None for each in self)

    def plot(self) -> "Figure":
        """Draw the genes' p values against those expected under the null."""
        from jaxphylo.report.plots.selection import plot_p_values

        genes = [(each.name, each.p, each.verdict != NOTHING) for each in self if each.p is not None]
        if not genes:
            raise InputError("No gene has a p value to plot.")
        return plot_p_values(next(each.test for each in self if each.p is not None), genes)

    def _page(self) -> Page:
        rows = [["name", "status", "2ΔlnL", "p", "q", "verdict"]]
        for each in self:
            numbers = ["", "", ""]
            if each.p is not None:
                numbers = [f"{each.statistic:.3f}", f"{each.p:.3g}", f"{each.q:.3g}"]
            rows.append([each.name, each.status, *numbers, each.verdict or ""])
        verdicts = Counter(each.verdict for each in self if each.verdict)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        title = f"{counted(len(self), 'test')} of {self[0].test}" if self else "No tests"
        return Page(title, rows, [f"At q < {LEVEL}: {tally}" if tally else "", *batch_remarks(self)])
