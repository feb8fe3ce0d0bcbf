"""Draw a tree on a pair of axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxphylo.core.tree import Tree
from jaxphylo.report.plots.figure import COLOUR, HIGHLIGHT

MOST_NAMED_TIPS = 120
LONGEST_LABEL = 40


def short_label(name: str) -> str:
    """Cut a name that is too long for a figure."""
    return name if len(name) <= LONGEST_LABEL else f"{name[: LONGEST_LABEL - 1]}…"


def tree_height(tips: int) -> float:
    """Return the inches that a drawing of so many tips needs."""
    return max(3.2, 1.2 + 0.17 * tips) if tips <= MOST_NAMED_TIPS else 9


def draw_tree(
    axes: Axes, tree: Tree, unit: str, inner_names: bool = False, marked: Sequence[bool] = ()
) -> None:
    """Draw a phylogram. Tips are named along the right edge, unless there are too many to read."""
    depths, heights = tree.layout()
    elbows = [
        [(depths[parent], heights[parent]), (depths[parent], heights[node]), (depths[node], heights[node])]
        for node, parent in enumerate(tree.parents[:-1])
    ]
    named, right = len(tree.tips) <= MOST_NAMED_TIPS, depths.max() * 1.03 or 1
    axes.add_collection(LineCollection(elbows, colors="0.15", linewidths=1.2 if named else 0.5))
    red = [elbow[1:] for elbow, mark in zip(elbows, marked, strict=False) if mark]
    axes.add_collection(LineCollection(red, colors=HIGHLIGHT, linewidths=3, capstyle="projecting"))
    axes.set(xlim=(-0.02 * right, right), ylim=(len(tree.tips) - 0.5, -0.5), xlabel=unit, yticks=[])
    axes.spines[["left", "right", "top"]].set_visible(False)
    if named:
        rows = heights[tree.tips]
        axes.hlines(rows, depths[tree.tips], right, colors="0.8", linestyles=":", linewidths=0.8)
        axes.set_yticks(rows, list(map(short_label, tree.tip_names)), parse_math=False, fontsize=9)
        axes.tick_params(axis="y", length=0, labelleft=False, labelright=True)
    if named and inner_names:
        for node in np.flatnonzero(list(map(bool, tree.children))):
            place = (depths[node], heights[node])
            label = axes.annotate(tree.names[node], place, (-1.5, 2), textcoords="offset points")
            label.set(fontsize=7, color=COLOUR, ha="right", parse_math=False)
