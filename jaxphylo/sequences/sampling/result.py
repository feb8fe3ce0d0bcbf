"""What `sample` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from jaxtyping import Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.estimates import Estimate
from jaxphylo.core.status import Record, Status
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, first_few
from jaxphylo.inference.mcmc.summary import (
    Chains,
    Draws,
    Summary,
    flat_summaries,
    plain_summaries,
    summary_rows,
)
from jaxphylo.io.tables import data_frame
from jaxphylo.report.fit_text import batch_remarks, estimate_text
from jaxphylo.report.page import Page, Shown
from jaxphylo.report.pair_text import posterior_rows
from jaxphylo.sequences.result_lists import EstimateList

if TYPE_CHECKING:
    from arviz import InferenceData
    from matplotlib.figure import Figure
    from pandas import DataFrame

MOST_PLOTTED = 12
_PLAIN = ("name", "status", "message", "model", "data", "freqs", "branch_unit", "provenance")


@dataclass(frozen=True, eq=False, repr=False)
class SampleResult(Shown):
    """One alignment's posterior. Read `status` first; unless it is "converged", `message` says why.

    Attributes:
        parameters: Those of a fit, `tree_length` and, for codons, the tree's `dN` and `dS`.
        tree: With the posterior means as its lengths.
        branch_unit: What the branches count for each site. It is "dN" if ω is undetermined.
        branch_lengths: The posterior of the length above each node but the root, in the tree's post-order.
        draws: Of each parameter that is not fixed.
    """

    name: str
    status: Status
    message: str
    model: str
    data: str = ""
    freqs: str = ""
    parameters: dict[str, Summary] = field(default_factory=dict)
    tree: Tree | None = None
    branch_unit: Literal["substitutions", "dN"] = "substitutions"
    branch_lengths: tuple[Summary, ...] = ()
    draws: dict[str, Draws] = field(default_factory=dict)
    branch_draws: Float[np.ndarray, "chains draws branches"] | None = None
    chains: Chains | None = None
    divergences: int = 0
    notes: tuple[str, ...] = ()
    provenance: Record = field(default_factory=dict)

    @classmethod
    def from_dict(cls, record: Record) -> "SampleResult":
        """Rebuild from `to_dict` all that a batch's table, report and figure need, but no draws or tree."""
        return cls(
            **{key: record[key] for key in (*_PLAIN, "divergences")},
            parameters={name: Summary.from_dict(each) for name, each in record["parameters"].items()},
            notes=tuple(record["notes"]),
        )

    def to_dict(self) -> Record:
        """Return plain values, as `--json` prints them."""
        return {
            **{key: getattr(self, key) for key in _PLAIN[:-1]},
            "parameters": plain_summaries(self.parameters),
            "tree": self.tree and self.tree.newick(),
            "branches": self.branch_rows(),
            "draws": self.chains.log_densities.size if self.chains else 0,
            "divergences": self.divergences,
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def to_row(self) -> Record:
        """Flatten to a table's row. An undetermined mean is left empty, to keep it out of averages."""
        row = {key: getattr(self, key) for key in ("name", "status", "model")}
        row |= flat_summaries(plain_summaries(self.parameters))
        return row | {"divergences": self.divergences, "message": self.message}

    def branch_rows(self) -> list[Record]:
        """List each branch's posterior, by the node below it. Nodes are numbered in post-order, from 1."""
        if self.tree is None:
            return []
        return [
            {"node": node + 1, "parent": int(self.tree.parents[node]) + 1, "name": self.tree.names[node]}
            | summary.to_record()
            for node, summary in enumerate(self.branch_lengths)
        ]

    def draw_rows(self) -> list[Record]:
        """List each draw of each chain. `branch1` is the length above node 1, and so on."""
        chains, lengths = self._require_draws()
        branches = {f"branch{node + 1}": lengths[..., node] for node in range(lengths.shape[-1])}
        return chains.rows(self.draws | branches)

    def to_frame(self) -> "DataFrame":
        """Return one row for each parameter."""
        return data_frame(summary_rows(self.parameters))

    def branches(self) -> "DataFrame":
        """Return one row for each branch."""
        return data_frame(self.branch_rows())

    def to_arviz(self) -> "InferenceData":
        """Return the draws, with the branches' as `branch_lengths`, for ArviZ, which must be installed."""
        chains, lengths = self._require_draws()
        return chains.to_arviz(self.draws | {"branch_lengths": lengths})

    def _require_draws(self) -> tuple[Chains, Float[np.ndarray, "chains draws branches"]]:
        if self.chains is None or self.branch_draws is None:
            raise InputError(f"{self.name} has no draws. {self.message}")
        return self.chains, self.branch_draws

    def plot(self, *names: str) -> "Figure":
        """Draw the posteriors and the traces of these parameters, by default the first twelve."""
        from jaxphylo.report.plots.posterior import plot_posterior

        self._require_draws()
        if unknown := [name for name in names if name not in self.draws]:
            raise InputError(
                f"There are no draws of {unknown[0]!r}. Choose {first_few(list(self.draws), 12)}."
            )
        draws = {name: self.draws[name] for name in names or list(self.draws)[:MOST_PLOTTED]}
        return plot_posterior(
            self.name, f"{self.model}, {self.status}", draws, plain_summaries(self.parameters)
        )

    def _page(self) -> Page:
        if self.status == "failed":
            return Page(f"{self.name}: failed", [], [self.message])
        facts = [counted(self.chains.log_densities.size, "draw")] if self.chains else []
        facts += [counted(self.divergences, "divergence"), f"status: {self.status}"]
        title = f"{self.name}: posterior of {self.model} with {self.freqs} frequencies, on {self.data}"
        table = posterior_rows(plain_summaries(self.parameters))
        return Page(title, table, [", ".join(facts), self.message], self.notes)


class SampleResults(EstimateList[SampleResult]):
    """A list of posteriors that shows itself as a table of medians and intervals."""

    @classmethod
    def from_dicts(cls, records: Iterable[Record]) -> Self:
        return cls(map(SampleResult.from_dict, records))

    def _estimates(self, result: SampleResult) -> dict[str, Estimate]:
        return {
            name: Estimate(each.median or 0.0, None, each.low, each.high, each.fixed)
            for name, each in result.parameters.items()
        }

    def _page(self) -> Page:
        rows = [["name", "status", *(names := self._names)]]
        for result in self:
            cells = [estimate_text(each) if each else "" for each in map(self._estimates(result).get, names)]
            rows.append([result.name, result.status, *cells])
        title = f"{counted(len(self), 'posterior')}: medians and 95% intervals"
        return Page(title, rows, batch_remarks(self))
