"""Alignments and trees as a notebook shows them, without loading matplotlib."""

from collections.abc import Sequence
from html import escape

import numpy as np

MOST_SEQUENCES, MOST_SITES, MOST_TIPS, LONGEST_NAME = 25, 120, 150, 40
# Hydrophobic, positive, negative, polar, aromatic, glycine and proline. Being translucent, they suit dark
# themes too.
COLOURS = {
    "AVILMFWC": "#3b7ddd",
    "KR": "#e0443e",
    "DE": "#b04fc4",
    "NQST": "#2fa84f",
    "HY": "#17a2b8",
    "G": "#f08c2e",
    "P": "#d4c400",
}
_COLOUR_OF = {letter: colour for letters, colour in COLOURS.items() for letter in letters}
_LINE, _WIDTH = 16, 420


def without_math(html: str) -> str:
    """Hide HTML from MathJax, which would read a name with two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def unwrapped(html: str) -> str:
    """Make preformatted text that a notebook will not wrap, so that its columns stay aligned."""
    style = "white-space:pre;word-wrap:normal;word-break:normal;overflow-x:auto;line-height:1.25"
    return f'<pre style="{style}">{html}</pre>'


def alignment_html(title: str, names: Sequence[str], sites: Sequence[Sequence[tuple[str, str]]]) -> str:
    """Colour an alignment. Each of `sites` is its text, and the amino acid that decides its colour."""
    width = max(len(text) for row in sites for text, _ in row)
    margin = min(max(map(len, names)), LONGEST_NAME)

    def cell(text: str, letter: str) -> str:
        padded, colour = escape(text.ljust(width + 1) if width > 1 else text), _COLOUR_OF.get(letter)
        return f'<span style="background:{colour}44">{padded}</span>' if colour else padded

    lines = [
        f"{escape(name[:margin].ljust(margin))}  {''.join(cell(*site) for site in row)}"
        for name, row in zip(names, sites, strict=True)
    ]
    body = unwrapped("\n".join(lines))
    return without_math(f"<b>{escape(title)}</b>{body}")


def tree_html(parents: np.ndarray, names: Sequence[str], depths: np.ndarray, heights: np.ndarray) -> str:
    """Draw a tree as SVG, from its nodes in post-order and their places in `Tree.layout`."""
    xs, ys, inner = 10 + depths * _WIDTH / (depths.max() or 1), (heights + 0.7) * _LINE, set(parents)
    elbows = "".join(
        f"M{xs[parent]:.1f} {ys[parent]:.1f}V{ys[node]:.1f}H{xs[node]:.1f}"
        for node, parent in enumerate(parents[:-1])
    )
    labels = "".join(
        f'<text x="{xs[node] + 4:.1f}" y="{ys[node] + 4:.1f}" '
        f'font-size="{9 if node in inner else 12}">{escape(name[:LONGEST_NAME])}</text>'
        for node, name in enumerate(names)
    )
    size = f'width="{_WIDTH + 8 * LONGEST_NAME}" height="{(heights.max() + 1.5) * _LINE:.0f}"'
    branches = f'<path d="{elbows}" fill="none" stroke="currentColor"/>'
    return without_math(f'<svg {size} fill="currentColor">{branches}{labels}</svg>')
