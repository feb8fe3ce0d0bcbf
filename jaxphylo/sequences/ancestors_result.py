"""What `ancestors` returns."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record, Status
from jaxphylo.core.tree import Tree
from jaxphylo.io.fasta import fasta_text
from jaxphylo.report.page import Page, Shown
from jaxphylo.runtime.scheduler import run
from jaxphylo.sequences.fitted_tree import Fitted
from jaxphylo.sequences.result import FitResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SURE = 0.95
MOST_LISTED, SHOWN_CHARACTERS = 20, 48
_nothing = partial(np.zeros, (0, 0), int)


@dataclass(frozen=True, eq=False, repr=False)
class AncestorsResult(Shown):
    """Ancestral sequences, in arrays with a row for each of `nodes`, root first, and a column for each site.

    `indices` point into `symbols`. `probability` is the marginal probability of that state, given that there
    is a residue; `gap_probability` is that there is none.
    """

    fit: FitResult
    joint: bool = False
    symbols: tuple[str, ...] = ()
    _separator: str = ""
    _inner: Int[np.ndarray, " nodes"] = field(default_factory=_nothing)
    indices: Int[np.ndarray, "nodes sites"] = field(default_factory=_nothing)
    probability: Float[np.ndarray, "nodes sites"] = field(default_factory=_nothing)
    gap_probability: Float[np.ndarray, "nodes sites"] = field(default_factory=_nothing)
    _fitted: Fitted | None = None
    _grouping: Bool[np.ndarray, "states symbols"] = field(default_factory=_nothing)

    @property
    def name(self) -> str:
        return self.fit.name

    @property
    def status(self) -> Status:
        return self.fit.status

    @property
    def tree(self) -> Tree:
        """The fitted tree, with its inner nodes named."""
        if self.fit.tree is None:
            raise InputError(f"{self.name} has no ancestors: {self.fit.message}")
        return self.fit.tree

    @property
    def nodes(self) -> list[str]:
        """The names of the inner nodes, root first."""
        return [self.tree.names[node] for node in self._inner]

    @property
    def states(self) -> np.ndarray:
        """Each node's state at each site as text, or a gap where that is likelier than a residue."""
        gap = "-" * (1 if self._separator else len(self.symbols[0]))
        return np.where(self.has_residue, np.array(self.symbols)[self.indices], gap)

    @property
    def confidence(self) -> Float[np.ndarray, "nodes sites"]:
        """The probability of each of `states`: of the gap, or of the state given a residue."""
        return np.where(self.has_residue, self.probability, self.gap_probability)

    @property
    def has_residue(self) -> Bool[np.ndarray, "nodes sites"]:
        """Whether a residue is at least as likely as a gap."""
        return self.gap_probability <= 0.5

    @property
    def sequences(self) -> dict[str, str]:
        """Each ancestor's aligned sequence, by its node's name."""
        states = self.states.tolist() if self.nodes else []
        return dict(zip(self.nodes, map(self._separator.join, states), strict=True))

    @cached_property
    def probabilities(self) -> Float[np.ndarray, "nodes sites symbols"]:
        """The marginal probability of every state. The array is large, so is computed on first use."""
        if self._fitted is None:
            return np.zeros((0, 0, 0))
        return run(self._fitted.marginals(self._inner)) @ self._grouping

    def fasta(self) -> str:
        """Write the ancestors' sequences as FASTA."""
        return fasta_text(self.sequences.items())

    def to_dict(self) -> Record:
        """Return plain values, as `--json` prints them: the fit's, and `ancestors`."""
        ancestors = {}
        if self.nodes:
            columns = {
                "states": self.states,
                "probability": self.confidence.astype(float).round(5),
                "gap_probability": self.gap_probability.astype(float).round(5),
            }
            for row, node in enumerate(self.nodes):
                ancestors[node] = {key: values[row].tolist() for key, values in columns.items()}
        return self.fit.to_dict() | {"joint": self.joint, "ancestors": ancestors}

    def to_frame(self, every_state: bool = False) -> "DataFrame":
        """Tabulate each node and site; `every_state` adds a column p_STATE for each state."""
        from pandas import DataFrame

        return DataFrame(self.columns(every_state) if self.nodes else [])

    def columns(self, every_state: bool) -> dict[str, np.ndarray]:
        """Return the columns of `to_frame`, without loading pandas."""
        count, sites = self.indices.shape
        table = {"node": np.repeat(self.nodes, sites), "site": np.tile(np.arange(1, sites + 1), count)}
        table.update(state=self.states, probability=self.confidence, gap_probability=self.gap_probability)
        if every_state:
            table |= {f"p_{symbol}": self.probabilities[..., i] for i, symbol in enumerate(self.symbols)}
        return {name: values.ravel() for name, values in table.items()}

    def plot(self) -> "Figure":
        """Draw the tree, beside the probability of each ancestor's state at each site."""
        from jaxphylo.report.plots.states import plot_ancestors

        values = np.where(self.has_residue, self.probability, np.nan)
        return plot_ancestors(self.name, self.fit.model, self.tree, self.nodes, values)

    def _page(self) -> Page:
        page = self.fit._page()
        if not self.nodes:
            return page
        lines = list(map(self._line, range(min(len(self.nodes), MOST_LISTED))))
        kind = "joint" if self.joint else "marginal"
        header = f"{'node':12} residues  probability  over {SURE:.0%}  {kind} states, without gaps"
        footer = "Every ancestor, and the named tree, are in --out and --json."
        return page._replace(verbatim=["", header, *lines, "", footer])

    def _line(self, row: int) -> str:
        """Summarise a node's residues. Gaps, being nearly always certain, would inflate the mean."""
        present, name = self.has_residue[row], self.nodes[row]
        if not present.any():
            return f"{name:12.12} {0:8}"
        probabilities = self.probability[row, present]
        sequence = self._separator.join(np.array(self.symbols)[self.indices[row, present]])
        preview = sequence if len(sequence) <= SHOWN_CHARACTERS else sequence[:SHOWN_CHARACTERS] + "…"
        sure = (probabilities >= SURE).mean()
        return f"{name:12.12} {present.sum():8} {probabilities.mean():12.3f}  {sure:8.0%}  {preview}"
