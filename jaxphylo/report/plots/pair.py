"""Figures of one pair's posterior."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure, FigureBase

from jaxphylo.report.plots.figure import COLOUR, new_figure
from jaxphylo.report.plots.posterior import NamedDraws, Summaries, draw_posteriors, draw_traces
from jaxphylo.report.plots.tree import short_label


class PairData(NamedTuple):
    """What the figures show. The last two have a value for each residue of each protein."""

    names: Sequence[str]
    verdict: str
    draws: NamedDraws
    summaries: Summaries
    matches: Float[np.ndarray, "first second"]
    aligned_correctly: Sequence[Float[np.ndarray, " residues"]]
    in_core: Sequence[Float[np.ndarray, " residues"] | None]


def plot_pair(data: PairData, kinds: Sequence[str]) -> Figure:
    """Draw these panels side by side, but for "residues", which runs below the rest."""
    beside = [each for each in kinds if each != "residues"]
    heights, width = [6] if beside else [], 6
    if "residues" in kinds:
        heights, width = [*heights, 3], 9
    figure = new_figure(14 if len(beside) > 1 else width, sum(heights))
    names = " vs ".join(map(short_label, data.names))
    figure.suptitle(f"{names}: {data.verdict}", parse_math=False, fontsize=10)
    widths = [1.5 if each == "matches" else 1 for each in beside] or [1]
    grid = figure.add_gridspec(len(heights), len(widths), width_ratios=widths, height_ratios=heights)
    for column, each in enumerate(kinds):
        _PANELS[each](figure.add_subfigure(grid[0, column] if each in beside else grid[-1, :]), data)
    return figure


def _draw_matches(figure: FigureBase, data: PairData) -> None:
    axes, (rows, columns) = figure.subplots(), data.matches.shape
    # Squares, not an image, which would lose single cells when a long chain is shrunk to fit.
    likely = np.argwhere(data.matches > 0.01)
    likely = likely[np.argsort(data.matches[*likely.T])]
    size = max(300 / max(rows, columns), 1.5) ** 2
    shades = data.matches[*likely.T]
    x, y = likely.T + 1
    cells = axes.scatter(x, y, size, shades, marker="s", cmap="viridis_r", vmin=0, vmax=1, linewidths=0)
    figure.colorbar(cells, label="probability of a match", shrink=0.6)
    axes.set(xlim=(0.5, rows + 0.5), ylim=(0.5, columns + 0.5), box_aspect=1)
    first, second = (f"position in {short_label(name)}" for name in data.names)
    axes.set_xlabel(first, parse_math=False)
    axes.set_ylabel(second, parse_math=False)


def _draw_residues(figure: FigureBase, data: PairData) -> None:
    panels = figure.subplots(2)
    for axes, name, correct, core in zip(
        panels, data.names, data.aligned_correctly, data.in_core, strict=True
    ):
        positions = np.arange(len(correct)) + 1
        if core is not None:
            axes.fill_between(positions, core, step="mid", color="0.85", label="in the rigid core")
        axes.step(positions, correct, where="mid", color=COLOUR, label="aligned correctly")
        axes.set(ylim=(0, 1.05), xlim=(0.5, len(correct) + 0.5), ylabel="probability")
        axes.set_xlabel(f"position in {short_label(name)}", parse_math=False)
        axes.spines[["right", "top"]].set_visible(False)
    panels[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)


_PANELS: dict[str, Callable[[FigureBase, PairData], None]] = {
    "posteriors": lambda figure, data: draw_posteriors(figure, data.draws, data.summaries),
    "traces": lambda figure, data: draw_traces(figure, data.draws),
    "matches": _draw_matches,
    "residues": _draw_residues,
}
