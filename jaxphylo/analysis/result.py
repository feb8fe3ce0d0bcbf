"""What a fit returns."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxphylo.analysis import report
from jaxphylo.analysis.page import Page, Shown
from jaxphylo.core.tree import Tree
from jaxphylo.io.tables import data_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Status = Literal["converged", "boundary", "undetermined", "not_converged", "failed"]


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` end the 95% interval, at 0 or infinity where it is open. None means not computed."""

    estimate: float
    se: float | None = None
    low: float | None = None
    high: float | None = None
    fixed: bool = False

    @property
    def undetermined(self) -> bool:
        return self.low == 0 and self.high == math.inf

    def to_dict(self) -> dict[str, Any]:
        return {key: None if value == math.inf else value for key, value in asdict(self).items()}


def _length(tree: Tree | None) -> float | None:
    return None if tree is None else float(np.nansum(tree.lengths))


@dataclass(frozen=True, repr=False)
class FitResult(Shown):
    """One alignment's fit. Read `status` first; unless it is "converged", `message` says why.

    `tree` has expected substitutions per site as its lengths; under M0, `dn_tree` and `ds_tree` have dN
    and dS. `codon_rows_omega` is ω from the codon rows alone, in a mixed alignment. `evaluations` counts
    those of lnL and its gradient in the search for the optimum, without checks and intervals.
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
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def tree_length(self) -> float | None:
        return _length(self.tree)

    @property
    def dN(self) -> float | None:
        """Summed over the tree."""
        return _length(self.dn_tree)

    @property
    def dS(self) -> float | None:
        """Summed over the tree."""
        return _length(self.ds_tree)

    @property
    def omega_undetermined(self) -> bool:
        """If so, dS and the tree's length are arbitrary too, and only dN is not."""
        return self.dn_tree is not None and self.parameters["omega"].undetermined

    @property
    def all_estimates(self) -> dict[str, Estimate]:
        return self.parameters | (
            {"codon_rows_omega": self.codon_rows_omega} if self.codon_rows_omega else {}
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` prints them."""
        return {
            **{key: getattr(self, key) for key in ("name", "status", "message", "model", "data", "freqs")},
            **{key: getattr(self, key) for key in ("lnL", "tree_length", "dN", "dS", "evaluations")},
            "parameters": {name: estimate.to_dict() for name, estimate in self.parameters.items()},
            "codon_rows_omega": self.codon_rows_omega and self.codon_rows_omega.to_dict(),
            "tree": self.tree and self.tree.newick(),
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def to_row(self) -> dict[str, Any]:
        """One flat row of a table. An undetermined estimate is left empty, so that no average takes it in."""
        row = {key: getattr(self, key) for key in ("name", "status", "model", "lnL")}
        for name, each in self.all_estimates.items():
            row[name] = None if each.undetermined else each.estimate
            row |= {f"{name}_{key}": getattr(each, key) for key in ("se", "low", "high")}
        row |= {key: getattr(self, key) for key in ("tree_length", "dN", "dS", "evaluations", "message")}
        return row | (dict.fromkeys(("tree_length", "dS")) if self.omega_undetermined else {})

    def branch_rows(self) -> list[dict[str, Any]]:
        """One row for each branch, named by the node below it. Nodes are numbered in post-order, from 1."""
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
        """One row, with the columns that `fit_many`'s table has."""
        return FitResults([self]).to_frame()

    def branches(self) -> "DataFrame":
        """Each branch's length and, under M0, its dN and dS. Where ω is undetermined, only dN."""
        return data_frame(self.branch_rows())

    def plot(self) -> "Figure":
        """The fitted tree, and the estimates with their intervals."""
        from jaxphylo.plot.fit import plot_fit

        return plot_fit(self)

    def _page(self) -> Page:
        return report.fit_page(self)


class FitResults(Shown, list[FitResult]):
    """A list of fits that shows itself as a table."""

    def to_frame(self) -> "DataFrame":
        return data_frame([result.to_row() for result in self])

    def plot(self, parameter: str | None = None) -> "Figure":
        """Every gene's estimate and interval of one parameter, by default the model's first."""
        from jaxphylo.plot.fit import plot_fits

        return plot_fits(self, parameter)

    def _page(self) -> Page:
        return report.fits_page(self)
