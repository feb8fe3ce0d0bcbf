"""Figures of a posterior's draws."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from jaxphylo.report.plots.figure import COLOUR, new_figure, symbol
from jaxphylo.report.plots.tree import short_label

MOST_TRACED_CHAINS = 8
# Draws that span more than this factor are shown on a log scale.
WIDE = 100

NamedDraws = Mapping[str, Float[np.ndarray, "chains draws"]]
# As JSON has them.
Summaries = Mapping[str, Mapping[str, float]]


def plot_posterior(gene: str, caption: str, named: NamedDraws, summaries: Summaries) -> Figure:
    """Draw the histograms beside the traces."""
    figure = new_figure(10, max(3.5, 1 + 0.85 * len(named)), f"{short_label(gene)}: {caption}")
    grid = figure.add_gridspec(1, 2)
    draw_posteriors(figure.add_subfigure(grid[0]), named, summaries)
    draw_traces(figure.add_subfigure(grid[1]), named)
    return figure


def _is_wide(draws: Float[np.ndarray, "chains draws"]) -> bool:
    low, high = np.quantile(draws, [0.025, 0.975])
    return bool(draws.min() > 0 and high > WIDE * low)


def draw_posteriors(figure: FigureBase, named: NamedDraws, summaries: Summaries) -> None:
    """Draw each parameter's histogram, with its mean and 95% interval."""
    for place, (name, draws) in enumerate(named.items(), start=1):
        axes: Axes = figure.add_subplot(-(-len(named) // 2), 2, place)
        summary, spaced = summaries[name], np.geomspace if _is_wide(draws) else np.linspace
        edges = spaced(draws.min(), draws.max() + 1e-4 * abs(draws.max()), 30)
        axes.hist(draws.ravel(), edges.tolist(), color=COLOUR, alpha=0.75)
        if _is_wide(draws):
            axes.set_xscale("log")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(3))
        text = "undetermined"
        if summary["high"] is not None:
            text = f"{summary['mean']:.3g}\n({summary['low']:.3g} to {summary['high']:.3g})"
            axes.axvspan(summary["low"], summary["high"], color="0.92", zorder=0)
        axes.set_title(f"{symbol(name)}: {text}", fontsize=9)
        axes.set_yticks([])
        axes.spines[["left", "right", "top"]].set_visible(False)


def draw_traces(figure: FigureBase, named: NamedDraws) -> None:
    """Draw each parameter's chains."""
    panels = figure.subplots(len(named), sharex=True, squeeze=False)[:, 0]
    for axes, (name, draws) in zip(panels, named.items(), strict=True):
        axes.plot(draws[:MOST_TRACED_CHAINS].T, linewidth=0.5, alpha=0.8)
        axes.set(ylabel=symbol(name), yscale="log" if _is_wide(draws) else "linear", xmargin=0)
        axes.spines[["right", "top"]].set_visible(False)
    panels[-1].set_xlabel("draw of each chain")
