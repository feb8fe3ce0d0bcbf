"""The species tree, with the number of genes that were called on each branch or on the foreground."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from jaxphylo.core.showing import LONGEST_NAME
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, first_few
from jaxphylo.inference.hypotheses import LEVEL
from jaxphylo.report.scan.genes import Gene
from jaxphylo.report.scan.markup import Cell, number_cell, paragraph, sortable_table

MOST_TIPS, MOST_NAMED = 1000, 5
# In pixels: the drawing, its branches together, and one branch at most.
WIDTH, TREE_WIDTH, LONGEST_BRANCH = 900, 580, 84
# A tall tree is drawn in bands of so many tips, between which a printer can turn the page. Each has
# room above and below for its labels, by which the bands overlap in page.css.
BAND, ABOVE, BELOW = 10, 18, 9


class SpeciesTree(NamedTuple):
    """The genes' tree, with any foreground as its labels, and the name of each node's branch."""

    tree: Tree
    branch_names: Sequence[str]


class _Mark(NamedTuple):
    """What is written on a branch, what it says under the pointer, and the weight of its line from 0 to 1."""

    text: str = ""
    title: str = ""
    weight: float = 0


def tree_section(species: SpeciesTree, genes: Sequence[Gene]) -> str:
    """Draw the tree with its counts and caption, and list the branches that were called in any gene."""
    tree, table = species.tree, ""
    if any(gene.branches for gene in genes):
        marks, caption, table = _tested_branches(species, genes)
    elif any(tree.labels[:-1]):
        marks, caption = _foreground(tree, genes)
    else:
        marks, caption = {}, "All branches were tested together, so none has a count of its own."
    if len(tree.tips) > MOST_TIPS:
        return paragraph(f"The tree is not drawn, since it has over {MOST_TIPS:,} tips.") + table
    return _drawing(tree, marks) + paragraph(caption, "Lengths are not to scale.", style="caption") + table


def _tested_branches(species: SpeciesTree, genes: Sequence[Gene]) -> tuple[dict[int, _Mark], str, str]:
    """Count each branch's genes. Return its mark, the caption, and the table of branches."""
    tested = Counter(each["branch"] for gene in genes for each in gene.branches)
    called, merged = defaultdict(list), 0
    for gene in genes:
        for each in gene.called_branches:
            called[each["branch"]].append(gene.row["name"])
            merged += bool(each.get("merged"))
    most, marks = max(map(len, called.values()), default=1), {}
    # Backwards, so that a name which a node shares with its only child goes to the child.
    nodes = {name: node for node, name in reversed(list(enumerate(species.branch_names)))}
    for name in tested.keys() & nodes.keys():
        count = len(called.get(name, ()))
        title = f"{name}: {count:,} of {counted(tested[name], 'gene')}"
        marks[nodes[name]] = _Mark(f"{count:,}", title, count / most)

    caption = f"On each branch that was tested, the number of genes with q < {LEVEL} there."
    if any(species.tree.labels[:-1]):
        caption += f" Only the foreground was tested. {_foreground_count(genes)}"
    if len(root := species.tree.children[-1]) == 2 and len(marks.keys() & set(root)) == 1:
        caption += " The root's two branches were tested as one."
    if merged:
        caption += (
            " Where a gene lacks species, a branch may stand for several, and counts for the one nearest the "
            f"tips; that holds for {merged:,} of these."
        )
    if absent := sorted(tested.keys() - nodes.keys()):
        caption += f" This tree lacks some of the tested branches: {first_few(absent)}."
    names = sorted(called, key=lambda name: -len(called[name]))
    columns = {
        "Branch": [Cell(name, style="name") for name in names],
        f"Genes with q < {LEVEL}": [number_cell(len(called[name]), ",") for name in names],
        "Genes tested": [number_cell(tested[name], ",") for name in names],
        "Strongest genes": [Cell(first_few(called[name], MOST_NAMED), style="name") for name in names],
    }
    return (
        marks,
        caption,
        sortable_table("branch-table", columns, list(columns)[1], "descending") if names else "",
    )


def _foreground(tree: Tree, genes: Sequence[Gene]) -> tuple[dict[int, _Mark], str]:
    """Mark the foreground, with its count on its stem. Return the caption too."""
    nodes = [node for node, label in enumerate(tree.labels[:-1]) if label]
    has_groups, count = len({tree.labels[node] for node in nodes}) > 1, _foreground_count(genes)
    marks = {node: _Mark(f"#{tree.labels[node]}" if has_groups else "", count, 0.6) for node in nodes}
    # On one of several scattered branches, the count would pass for that branch's own.
    if not has_groups and sum(tree.parents[node] not in marks for node in nodes) == 1:
        marks[nodes[-1]] = marks[nodes[-1]]._replace(text=f"{sum(gene.is_called for gene in genes):,}")
    return marks, f"The foreground is red. {count}"


def _foreground_count(genes: Sequence[Gene]) -> str:
    called, tested = sum(gene.is_called for gene in genes), sum(gene.row["p"] is not None for gene in genes)
    return f"As a whole, it has q < {LEVEL} in {called:,} of {counted(tested, 'gene')}."


def _drawing(tree: Tree, marks: dict[int, _Mark]) -> str:
    """Draw the tips in line, so that every branch has room for its mark."""
    levels = np.zeros(len(tree.parents))
    for node, parent in enumerate(tree.parents[:-1].tolist()):
        levels[parent] = max(levels[parent], levels[node] + 1)
    row = 28 if len(tree.tips) <= 30 else 18
    xs = 12 + (levels[-1] - levels) * min(TREE_WIDTH / max(levels[-1], 1), LONGEST_BRANCH)
    ys, height = (tree.layout()[1] + 0.75) * row, (len(tree.tips) + 0.25) * row
    bands = []
    for top in range(0, int(height), BAND * row):
        bottom = min(top + BAND * row, height)
        lines, marked, texts = "", "", ""
        for node, parent in enumerate(tree.parents[:-1].tolist()):
            x, y, start = xs[node], ys[node], xs[parent]
            low, high = np.clip([ys[parent], y], top, bottom)
            lines += f"M{start:.1f} {low:.1f}V{high:.1f}" if low != high else ""
            if top <= y < bottom:
                mark, branch = marks.get(node, _Mark()), f"M{start:.1f} {y:.1f}H{x:.1f}"
                lines += branch
                marked += f'<path class="hit" d="{branch}" stroke-width="{1.5 + 3 * mark.weight:.1f}"/>' * (
                    mark.weight > 0
                )
                texts += _labels(mark, "" if tree.children[node] else tree.names[node], start, x, y)
        box = f'viewBox="0 {top - ABOVE} {WIDTH} {bottom - top + ABOVE + BELOW:g}"'
        bands.append(f'<svg {box}><path d="{lines}"/>{marked}{texts}</svg>')
    return f'<div class="tree" role="img" aria-label="The species tree">{"".join(bands)}</div>'


def _labels(mark: _Mark, tip: str, start: float, x: float, y: float) -> str:
    """Write a branch's mark above its end, and any tip's name beside it."""
    html = ""
    if mark.text:
        style = "count hit" if mark.weight else "count"
        html += f'<text class="{style}" x="{x - min(5, (x - start) / 3):.1f}" y="{y - 4.5:.1f}">'
        html += f"<title>{escape(mark.title)}</title>{escape(mark.text)}</text>"
    if tip:
        shown = tip if len(tip) <= LONGEST_NAME else f"{tip[: LONGEST_NAME - 1]}…"
        html += f'<text x="{x + 6:.1f}" y="{y + 4:.1f}"><title>{escape(tip)}</title>{escape(shown)}</text>'
    return html
