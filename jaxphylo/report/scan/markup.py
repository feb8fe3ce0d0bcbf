"""Pieces of HTML in which users' text stays text."""

from html import escape
from typing import NamedTuple


class Cell(NamedTuple):
    """A table's cell: its text, the number by which it sorts, its class and the element that it links to."""

    text: str
    number: float | None = None
    style: str = ""
    target: str = ""


def number_cell(value: float | None, form: str = ".3g") -> Cell:
    """Round a number for show, and keep it whole for sorting."""
    return Cell("") if value is None else Cell(format(value, form), value)


def paragraph(*sentences: str, style: str = "") -> str:
    """Join the sentences that are not empty, if there are any."""
    text = escape(" ".join(filter(None, sentences)))
    return text and (f'<p class="{style}">{text}</p>' if style else f"<p>{text}</p>")


def sortable_table(name: str, columns: dict[str, list[Cell]], sorted_by: str, order: str) -> str:
    """Make a table that page.js sorts, without its empty columns. It comes in this `order` of one column."""
    columns = {title: cells for title, cells in columns.items() if any(cell.text for cell in cells)}
    head = ""
    for title, cells in columns.items():
        kind = "number" if any(cell.number is not None for cell in cells) else "text"
        state = f' aria-sort="{order}"' if title == sorted_by else ""
        head += f'<th class="{kind}"{state}><button type="button">{escape(title)}</button></th>'
    body = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in zip(*columns.values(), strict=True))
    table = f'<table id="{name}" class="sortable"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scrolls">{table}</div>'


def _cell(cell: Cell) -> str:
    text = f'<a href="#{cell.target}">{escape(cell.text)}</a>' if cell.target else escape(cell.text)
    number = "" if cell.number is None else f' data-number="{cell.number:.12g}"'
    style = f' class="{cell.style}"' if cell.style else ""
    return f"<td{number}{style}>{text}</td>"
