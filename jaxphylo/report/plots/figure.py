"""What all our figures share."""

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from jaxphylo.io.files import png

COLOUR, HIGHLIGHT = "#1f5fa8", "#c8372d"
_SYMBOLS = {
    "omega": "ω", "kappa": "κ", "alpha": "α", "lambda": "λ", "mu": "μ", "theta": "θ", "sigma2": "σ²",
    "sigma2_t": "σ²t", "codon_rows_omega": "ω, codon sequences", "omega_se": "SE of ω",
    "kappa_se": "SE of κ", "mask": "proportion masked", "discard": "proportion discarded",
}  # fmt: skip


def symbol(name: str) -> str:
    """Turn a parameter's name or a config's key into a label."""
    last = name.rpartition(".")[2]
    label = _SYMBOLS.get(last, last.replace("_", " "))
    return f"true {label}" if name.startswith("simulate.parameters") else label


def plain_log_ticks(axis: Axis) -> None:
    """Label a log axis with plain numbers, at 1, 2 and 5 where it spans little."""
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        return png(self, dpi=100)


def new_figure(width: float, height: float, title: str = "") -> Figure:
    """Start a figure of this size in inches. A dollar sign in its title begins no formula."""
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False)
    return figure
