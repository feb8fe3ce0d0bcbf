"""What `sidechains` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.status import Record, Status
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted
from jaxphylo.io.tables import data_frame
from jaxphylo.report.page import Page, Shown
from jaxphylo.sequences.side_chains.baselines import BASELINES

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

METHODS = ("model", *BASELINES)


class Prediction(NamedTuple):
    """One residue's predicted rotamer. `site` counts from 1, and `observed` is any held-out state."""

    name: str
    site: int
    state: str
    probability: float
    observed: str | None


@dataclass(frozen=True, eq=False, repr=False)
class SideChainResult(Shown):
    """Predicted side chains, and an `alignment` that has them in place of the unknown ones.

    With leave-one-out, a method gets `scores[name][method]` of that sequence's `residues[name]` right.
    """

    name: str
    status: Status
    message: str
    model: str
    predictions: list[Prediction]
    alignment: Alignment
    tree: Tree
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    residues: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    provenance: Record = field(default_factory=dict)

    def accuracy_rows(self) -> list[Record]:
        """List each method's accuracy on each sequence."""
        return [
            {"name": name, "residues": count} | {each: self.scores[name][each] / count for each in METHODS}
            for name, count in self.residues.items()
        ]

    @property
    def accuracy(self) -> dict[str, float]:
        """Each method's median accuracy over the sequences."""
        rows = self.accuracy_rows()
        return {method: float(np.median([row[method] for row in rows])) for method in METHODS if rows}

    @property
    def pooled(self) -> dict[str, float]:
        """Each method's accuracy over all residues."""
        total = sum(self.residues.values())
        return {each: sum(row[each] for row in self.scores.values()) / total for each in METHODS if total}

    def to_dict(self) -> Record:
        """Return plain values, as `--json` prints them."""
        return {
            **{key: getattr(self, key) for key in ("name", "status", "message", "model")},
            **({"accuracy": self.accuracy, "pooled": self.pooled} if self.scores else {}),
            "predictions": [prediction._asdict() for prediction in self.predictions],
            "tree": self.tree.newick(),
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def to_frame(self) -> "DataFrame":
        """Tabulate the predictions."""
        return data_frame([prediction._asdict() for prediction in self.predictions])

    def plot(self) -> "Figure":
        """Draw the tree, each prediction's probability and, with leave-one-out, each method's accuracy."""
        from jaxphylo.report.plots.states import plot_side_chains

        row_of = {name: row for row, name in enumerate(self.tree.tip_names)}
        values = np.full((len(row_of), max((each.site for each in self.predictions), default=1)), np.nan)
        for each in self.predictions:
            values[row_of[each.name], each.site - 1] = each.probability
        accuracies = {method: [row[method] for row in self.accuracy_rows()] for method in self.accuracy}
        return plot_side_chains(self.name, self.model, self.tree, values, accuracies)

    def _page(self) -> Page:
        new = [each for each in self.predictions if each.observed is None]
        summary = "Every rotamer is already known."
        if new:
            sequences, mean = len({each.name for each in new}), np.mean([each.probability for each in new])
            summary = (
                f"Predicted {counted(len(new), 'side chain')} in {counted(sequences, 'sequence')}, with a "
                f"mean probability of {mean:.2f}. They are in --out, --json and .to_frame()."
            )
        table = [[each, f"{self.accuracy[each]:.3f}", f"{self.pooled[each]:.3f}"] for each in self.pooled]
        table = [["leave-one-out", "median accuracy", "pooled"], *table] if table else []
        title = f"{self.name}: side chains under {self.model}"
        return Page(title, table, [summary, f"status: {self.status}", self.message], self.notes)
