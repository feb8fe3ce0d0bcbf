"""What a fit returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.core.estimates import Estimate, Sites
from jaxphylo.core.status import Record, Status
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted
from jaxphylo.io.tables import data_frame
from jaxphylo.report.fit_text import LABELS, batch_remarks, estimate_table, estimate_text, sites_text
from jaxphylo.report.page import Page, Shown
from jaxphylo.sequences.result_lists import EstimateList

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def total_length(tree: Tree | None) -> float | None:
    """Sum a tree's branch lengths, if there is a tree."""
    return None if tree is None else float(np.nansum(tree.lengths))


@dataclass(frozen=True, repr=False)
class FitResult(Shown):
    """One alignment's fit. Read `status` first; unless it is "converged", `message` says why.

    `tree` has expected substitutions per site as its lengths; under M0, `dn_tree` and `ds_tree` have dN and
    dS. `codon_rows_omega` is ω from a mixed alignment's codon sequences alone. `evaluations` counts
    those of lnL and its gradient during optimisation, without checks and intervals. Where ω varies among
    sites, `classes` has each class's proportion and ω, and `sites` each site's posterior. `tree_length`, `dN`
    and `dS` are sums over the tree; with `omega_undetermined`, only dN means anything.
    """

    name: str
    status: Status
    message: str
    model: str
    data: str = ""
    freqs: str = ""
    lnL: float | None = None
    parameters: dict[str, Estimate] = field(default_factory=dict)
    tree: Tree | None = None
    dn_tree: Tree | None = None
    ds_tree: Tree | None = None
    codon_rows_omega: Estimate | None = None
    evaluations: int = 0
    notes: tuple[str, ...] = ()
    provenance: Record = field(default_factory=dict)
    classes: tuple[dict[str, float], ...] = ()
    sites: Sites | None = None
    tree_length: float | None = None
    dN: float | None = None
    dS: float | None = None
    omega_undetermined: bool = False

    @classmethod
    def from_dict(cls, record: Record) -> "FitResult":
        """Rebuild from `to_dict` all that a batch's table, report and figure need, but no trees."""
        plain = ("name", "status", "message", "model", "data", "freqs", "lnL", "evaluations", "provenance")
        return cls(
            **{key: record[key] for key in (*plain, "tree_length", "dN", "dS", "omega_undetermined")},
            parameters={name: Estimate.from_dict(each) for name, each in record["parameters"].items()},
            codon_rows_omega=record["codon_rows_omega"] and Estimate.from_dict(record["codon_rows_omega"]),
            notes=tuple(record["notes"]),
            classes=tuple(record.get("classes", ())),
            sites=Sites.from_rows(record.get("sites", [])),
        )

    @property
    def all_estimates(self) -> dict[str, Estimate]:
        """The parameters, and any ω from the codon sequences alone."""
        from_codons = {"codon_rows_omega": self.codon_rows_omega} if self.codon_rows_omega else {}
        return self.parameters | from_codons

    def to_dict(self) -> Record:
        """Return plain values, as `--json` prints them."""
        return {
            **{key: getattr(self, key) for key in ("name", "status", "message", "model", "data", "freqs")},
            **{key: getattr(self, key) for key in ("lnL", "tree_length", "dN", "dS", "evaluations")},
            "parameters": {name: estimate.to_dict() for name, estimate in self.parameters.items()},
            "omega_undetermined": self.omega_undetermined,
            "codon_rows_omega": self.codon_rows_omega and self.codon_rows_omega.to_dict(),
            "tree": self.tree and self.tree.newick(),
            **({"classes": list(self.classes)} if self.classes else {}),
            **({"sites": self.sites.rows()} if self.sites else {}),
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def to_row(self) -> Record:
        """Flatten to a table's row. An undetermined estimate is left empty, to keep it out of averages."""
        row = {key: getattr(self, key) for key in ("name", "status", "model", "lnL")}
        for name, each in self.all_estimates.items():
            row[name] = None if each.undetermined else each.estimate
            row |= {f"{name}_{key}": getattr(each, key) for key in ("se", "low", "high")}
        row |= {key: getattr(self, key) for key in ("tree_length", "dN", "dS", "evaluations", "message")}
        return row | (dict.fromkeys(("tree_length", "dS")) if self.omega_undetermined else {})

    def branch_rows(self) -> list[Record]:
        """List each branch, named by the node below it. Nodes are numbered in post-order, from 1."""
        if self.tree is None:
            return []
        trees = {"length": self.tree, "dN": self.dn_tree, "dS": self.ds_tree}
        if self.omega_undetermined:
            trees = {"dN": self.dn_tree}
        return [
            {"node": node + 1, "parent": parent + 1, "name": self.tree.names[node]}
            | {key: float(tree.lengths[node]) for key, tree in trees.items() if tree}
            for node, parent in enumerate(self.tree.parents[:-1].tolist())
        ]

    def to_frame(self) -> "DataFrame":
        """Return one row, with the columns of `fit_many`'s table."""
        return FitResults([self]).to_frame()

    def branches(self) -> "DataFrame":
        """Tabulate each branch's length and, under M0, its dN and dS. Where ω is undetermined, only dN."""
        return data_frame(self.branch_rows())

    def plot(self) -> "Figure":
        """Draw the fitted tree, and the estimates with their intervals."""
        from jaxphylo.report.plots.fit import plot_fit

        tree, unit = self.tree, "substitutions per site"
        if self.omega_undetermined:
            tree, unit = (self.dn_tree, "dN") if self.dn_tree else (self.tree, "arbitrary units")
        if tree is None:
            raise InputError(f"{self.name} has no fit to plot: {self.message}")
        return plot_fit(self.name, f"{self.model}, {self.status}", tree, unit, self.all_estimates)

    def _page(self) -> Page:
        totals = {"tree length": self.tree_length, "dN": self.dN, "dS": self.dS}
        if self.omega_undetermined:
            totals = {"dN": self.dN}
        lengths = "".join(f"{name} {value:.4g}, " for name, value in totals.items() if value is not None)
        summary = "" if self.lnL is None else f"lnL {self.lnL:.3f}, {lengths}status: {self.status}"
        what = f"{self.model} with {self.freqs} frequencies, on {self.data}"
        title = f"{self.name}: {'failed' if self.status == 'failed' else what}"
        paragraphs = [summary, self.message, sites_text(self.sites)]
        return Page(title, estimate_table(self.all_estimates), paragraphs, self.notes)


class FitResults(EstimateList[FitResult]):
    """A list of fits that shows itself as a table."""

    @classmethod
    def from_dicts(cls, records: Iterable[Record]) -> Self:
        """Rebuild a batch from each fit's `to_dict`."""
        return cls(map(FitResult.from_dict, records))

    def _estimates(self, result: FitResult) -> dict[str, Estimate]:
        return result.parameters

    def _page(self) -> Page:
        names = list(dict.fromkeys(name for fit in self for name in fit.all_estimates))
        rows = [["name", "status", "lnL", *(LABELS.get(name, name) for name in names), "read as"]]
        for fit in self:
            cells = [estimate_text(each) if each else "" for each in map(fit.all_estimates.get, names)]
            rows.append([fit.name, fit.status, "" if fit.lnL is None else f"{fit.lnL:.3f}", *cells, fit.data])
        return Page(counted(len(self), "fit"), rows, batch_remarks(self))
