"""The tables and alignments in the reports of pairs and families, from plain values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from jaxphylo.report.page import Cells

COLUMNS_PER_LINE = 80
LONGEST_NAME = 16


def posterior_rows(parameters: Mapping[str, Mapping[str, float | None]]) -> Cells:
    """Tabulate posterior summaries, given as JSON has them."""
    if not parameters:
        return []
    header = ["", "mean", "median", "95% interval", "ESS", "R-hat"]
    return [header, *([name, *_summary_cells(each)] for name, each in parameters.items())]


def _summary_cells(summary: Mapping[str, float | None]) -> list[str]:
    mean, median, low, high, ess, rhat = map(summary.get, ("mean", "median", "low", "high", "ess", "rhat"))
    if high is None:
        return ["undetermined", "", "", "", ""]
    if summary["fixed"]:
        return [f"{mean:.4g}", "", "fixed", "", ""]
    interval = f"{low:.3g} to {high:.3g}" if low != high else ""
    if ess is None:
        return [f"{mean:.4g}", "", interval, "", ""]
    return [f"{mean:.3g}", f"{median:.3g}", interval, f"{ess:.0f}", f"{rhat:.3f}"]


def alignment_lines(
    names: Iterable[str], rows: Sequence[str], probabilities: Mapping[str, Iterable[float] | None]
) -> Iterator[str]:
    """Lay out an alignment in blocks, over a line for each named probability of its columns, in tenths."""
    lines = [(name[:LONGEST_NAME], row) for name, row in zip(names, rows, strict=True)]
    for name, values in probabilities.items():
        if values is not None:
            lines.append((name, "".join("0123456789*"[int(10 * p + 0.5)] for p in values)))
    margin = max(len(name) for name, _ in lines)
    for start in range(0, len(rows[0]), COLUMNS_PER_LINE):
        yield ""
        for name, row in lines:
            yield f"{name:{margin}}  {row[start : start + COLUMNS_PER_LINE]}"


def distance_rows(names: Sequence[str], distances: Float[np.ndarray, "names names"]) -> Cells:
    """Tabulate the lower triangle of a matrix of distances, with ? for NaN."""
    rows = [["mean t", *map(str, range(1, len(names)))]]
    for i, name in enumerate(names):
        cells = ["?" if np.isnan(each) else f"{each:.3g}" for each in distances[i, :i]]
        rows.append([f"{i + 1} {name}", *cells, *[""] * (len(names) - 1 - i)])
    return rows
