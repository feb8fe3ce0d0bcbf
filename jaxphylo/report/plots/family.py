"""The figure of a family's distances."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.figure import Figure

from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import first_few
from jaxphylo.report.plots.figure import new_figure
from jaxphylo.report.plots.tree import draw_tree, short_label, tree_height


def plot_family(
    names: Sequence[str], distances: Float[np.ndarray, "names names"], tree: Tree | None
) -> Figure:
    """Draw the tree beside the matrix, whose rows and columns are in its order, with unplaced tips last."""
    placed = list(tree.tip_names) if tree else []
    unplaced = [name for name in names if name not in placed]
    order = [names.index(name) for name in placed + unplaced]
    figure = new_figure(12, tree_height(len(order)))
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    if tree:
        draw_tree(left, tree, "substitutions per site; support in per cent", inner_names=True)
        left.set_ylim(len(order) - 0.5, -0.5)
    else:
        left.set_axis_off()
    if unplaced:
        listed = first_few(list(map(short_label, unplaced)), 5)
        figure.suptitle(f"Not placed, in the last rows: {listed}", parse_math=False, fontsize=10)
    colours = colormaps["viridis_r"].with_extremes(bad="0.85")
    image = right.imshow(distances[np.ix_(order, order)], colours, aspect="auto", vmin=0)
    right.set(xticks=[], yticks=[], xlabel="the same order; grey is undetermined")
    figure.colorbar(image, label="posterior mean of t")
    return figure
