"""Alignments and trees as a notebook shows them, without loading matplotlib."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxphylo.core.tree import Tree

MOST_ROWS, MOST_SITES, MOST_TIPS, LONGEST_NAME = 25, 120, 150, 40
# Hydrophobic, positive, negative, polar, aromatic, glycine and proline. Being translucent, they suit dark
# themes too.
_COLOURS = {
    "AVILMFWC": "#3b7ddd",
    "KR": "#e0443e",
    "DE": "#b04fc4",
    "NQST": "#2fa84f",
    "HY": "#17a2b8",
    "G": "#f08c2e",
    "P": "#d4c400",
}
_COLOUR_OF = {letter: colour for letters, colour in _COLOURS.items() for letter in letters}
_LINE, _WIDTH = 16, 420


def without_math(html: str) -> str:
    """MathJax would read a name with two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def unwrapped(html: str) -> str:
    """Notebooks wrap even preformatted text, which would take columns apart."""
    style = "white-space:pre;word-wrap:normal;word-break:normal;overflow-x:auto;line-height:1.25"
    return f'<pre style="{style}">{html}</pre>'


def alignment_html(title: str, names: Sequence[str], sites: Sequence[Sequence[tuple[str, str]]]) -> str:
    """`sites` has each row's first few, as its text and the amino acid that colours it."""
    width = max(len(text) for row in sites for text, _ in row)
    margin = min(max(map(len, names)), LONGEST_NAME)

    def cell(text: str, letter: str) -> str:
        padded = escape(text.ljust(width) + " " * (width > 1))
        return (
            f'<span style="background:{_COLOUR_OF[letter]}44">{padded}</span>'
            if letter in _COLOUR_OF
            else padded
        )

    lines = [
        f"{escape(name[:margin].ljust(margin))}  {''.join(cell(*site) for site in row)}"
        for name, row in zip(names, sites, strict=True)
    ]
    body = unwrapped("\n".join(lines))
    return without_math(f"<b>{escape(title)}</b>{body}")


def tree_html(tree: "Tree") -> str | None:
    if len(tree.tips) > MOST_TIPS:
        return None
    depths, heights = tree.layout()
    xs, ys = 10 + depths * _WIDTH / (depths.max() or 1), (heights + 0.7) * _LINE
    elbows = "".join(
        f"M{xs[parent]:.1f} {ys[parent]:.1f}V{ys[node]:.1f}H{xs[node]:.1f}"
        for node, parent in enumerate(tree.parents[:-1])
    )
    labels = "".join(
        f'<text x="{x + 4:.1f}" y="{y + 4:.1f}" '
        f'font-size="{9 if children else 12}">{escape(name[:LONGEST_NAME])}</text>'
        for x, y, name, children in zip(xs, ys, tree.names, tree.children, strict=True)
    )
    size = f'width="{_WIDTH + 8 * LONGEST_NAME}" height="{(len(tree.tips) + 0.5) * _LINE:.0f}"'
    drawing = (
        f'<svg {size} fill="currentColor"><path d="{elbows}" fill="none" '
        f'stroke="currentColor"/>{labels}</svg>'
    )
    return without_math(drawing)
