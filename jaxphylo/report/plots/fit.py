"""Figures of fits."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxphylo.core.estimates import Estimate
from jaxphylo.core.tree import Tree
from jaxphylo.report.fit_text import estimate_text
from jaxphylo.report.plots.figure import COLOUR, new_figure, plain_log_ticks, symbol
from jaxphylo.report.plots.tree import draw_tree, short_label, tree_height

MOST_NAMED_GENES = 60


def plot_fit(gene: str, caption: str, tree: Tree, unit: str, estimates: Mapping[str, Estimate]) -> Figure:
    """Draw a tree whose lengths are in `unit`, beside any estimates and their intervals."""
    panel = max(3, 0.35 * len(estimates))
    height = max(tree_height(len(tree.tips)), panel if panel > 3 else 0)
    figure = new_figure(10 if estimates else 6, height, f"{short_label(gene)}: {caption}")
    if not estimates:
        draw_tree(figure.subplots(), tree, unit)
        return figure
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 2))
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    draw_tree(left.subplots(), tree, unit)
    axes = right.add_subplot(right.add_gridspec(2, height_ratios=(panel, max(height - panel - 0.2, 1e-3)))[0])
    _draw_intervals(axes, list(estimates.values()), [symbol(name) for name in estimates])
    for row, each in enumerate(estimates.values()):
        if not each.undetermined:
            text = estimate_text(each)
            axes.text(0.5, row - 0.15, text, ha="center", fontsize=9, transform=axes.get_yaxis_transform())
    axes.set_xlabel("estimate and 95% interval")
    return figure


def plot_genes(name: str, fits: Sequence[tuple[str, Estimate]]) -> Figure:
    """Draw each gene's estimate of the parameter `name`, in ascending order."""
    fits = sorted(fits, key=lambda fit: (fit[1].undetermined, fit[1].estimate))
    labels = [short_label(gene) for gene, _ in fits] if len(fits) <= MOST_NAMED_GENES else []
    figure = new_figure(8, max(3, 1 + 0.2 * len(fits)) if labels else 8)
    axes = figure.subplots()
    _draw_intervals(axes, [each for _, each in fits], labels)
    unknown = sum(each.undetermined for _, each in fits)
    axes.set_title(f"{len(fits)} genes" + (f", {unknown} undetermined" if unknown else ""))
    axes.set_xlabel(f"{symbol(name)} and its 95% interval")
    return figure


def _draw_intervals(axes: Axes, estimates: Sequence[Estimate], labels: Sequence[str]) -> None:
    """Draw a row for each estimate, on a log scale unless one is negative. An open end runs off the axes."""
    known = [(row, each) for row, each in enumerate(estimates) if not each.undetermined]
    values = [1, *(v for _, e in known for v in (e.estimate, e.low, e.high) if v and math.isfinite(v))]
    if is_signed := min(values) < 0:
        scale, left, right = "linear", 1.2 * min(values), 1.2 * max(values)
    else:
        scale, left, right = "log", min(values) / 2, max(values) * 2
    axes.set(xscale=scale, xlim=(left, right), ylim=(len(estimates) - 0.4, -0.6), yticks=[])
    axes.axvline(0 if is_signed else 1, color="0.8", linewidth=0.8, zorder=0)
    spans = [(row, max(e.low, left), min(e.high, right)) for row, e in known if e.low is not None and e.high]
    if spans:
        rows, lows, highs = zip(*spans, strict=True)
        axes.hlines(rows, lows, highs, colors=COLOUR, linewidths=2 if labels else 0.6, alpha=0.6)
    points = [e.estimate for _, e in known], [row for row, _ in known]
    axes.plot(*points, "o", color=COLOUR, ms=5 if labels else 1.5)
    if labels:
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        across = axes.get_yaxis_transform()
        for row in (row for row, each in enumerate(estimates) if each.undetermined):
            axes.text(0.5, row, "undetermined", ha="center", va="center", color="0.4", transform=across)
    if not is_signed:
        plain_log_ticks(axes.xaxis)
    axes.spines[["right", "top"]].set_visible(False)
