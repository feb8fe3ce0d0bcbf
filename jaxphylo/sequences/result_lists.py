"""What the lists of a batch's results have in common."""

from typing import TYPE_CHECKING, Protocol, TypeVar

from jaxphylo.core.errors import InputError
from jaxphylo.core.estimates import Estimate
from jaxphylo.core.status import Record
from jaxphylo.io.tables import data_frame
from jaxphylo.report.page import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class GeneResult(Protocol):
    @property
    def name(self) -> str: ...

    def to_row(self) -> Record: ...


Result = TypeVar("Result", bound=GeneResult)


class ResultList(Shown, list[Result]):
    """A list of genes' results that shows itself as a table."""

    def to_frame(self) -> "DataFrame":
        """Tabulate the genes, one to a row."""
        return data_frame([result.to_row() for result in self])


class EstimateList(ResultList[Result]):
    """The same, for results that estimate parameters."""

    def _estimates(self, result: Result) -> dict[str, Estimate]:
        raise NotImplementedError

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for result in self for name in self._estimates(result)))

    @property
    def plottable(self) -> bool:
        """Whether `plot` has anything to draw."""
        return bool(self._names)

    def plot(self, parameter: str | None = None) -> "Figure":
        """Draw every gene's estimate and interval of one parameter, by default the model's first."""
        from jaxphylo.report.plots.fit import plot_genes

        if (name := parameter or next(iter(self._names), "")) not in self._names:
            listed = ", ".join(self._names) or "none"
            raise InputError(f"There is no parameter {name!r} to plot. These genes have: {listed}.")
        genes = ((result.name, self._estimates(result)) for result in self)
        return plot_genes(name, [(gene, estimates[name]) for gene, estimates in genes if name in estimates])
