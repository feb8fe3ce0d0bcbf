"""Results for people: the same rows as text for a terminal and as HTML for a notebook."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from jaxphylo.core.wording import counted, first_few

if TYPE_CHECKING:
    from jaxphylo.analysis.result import Estimate, FitResult

Rows = list[list[str]]
WIDTH = 100
MOST_ROWS_IN_NOTEBOOK = 30
MOST_REMARKS = 12
LABELS = {"codon_rows_omega": "omega, codon rows alone"}


def value_text(estimate: "Estimate") -> str:
    return "undetermined" if estimate.undetermined else f"{estimate.estimate:.4g}"


def interval_text(estimate: "Estimate") -> str:
    if estimate.fixed:
        return "fixed"
    if estimate.low is None or estimate.undetermined:
        return ""
    if estimate.high == math.inf:
        return f"above {estimate.low:.4g}"
    return f"{estimate.low:.4g} to {estimate.high:.4g}" if estimate.low else f"below {estimate.high:.4g}"


def _title(result: "FitResult") -> str:
    if result.status == "failed":
        return f"{result.name}: failed"
    return f"{result.name}: {result.model} with {result.freqs} frequencies, on {result.data}"


def _estimate_rows(result: "FitResult") -> Rows:
    rows = [
        [
            LABELS.get(name, name),
            value_text(each),
            interval_text(each),
            f"{each.se:.3g}" if each.se and not each.undetermined else "",
        ]
        for name, each in result.all_estimates.items()
    ]
    if not rows:
        return []
    table = [["", "estimate", "95% interval", "SE"], *rows]
    used = [any(row[column] for row in rows) for column in range(4)]
    return [[cell for cell, keep in zip(row, used, strict=True) if keep] for row in table]


def _summary(result: "FitResult") -> str:
    if result.lnL is None:
        return ""
    totals = {"tree length": result.tree_length, "dN": result.dN, "dS": result.dS}
    if result.omega_undetermined:
        totals = {"dN": result.dN}
    lengths = [f"{name} {value:.4g}" for name, value in totals.items() if value is not None]
    return ", ".join([f"lnL {result.lnL:.3f}", *lengths, f"status: {result.status}"])


def _batch_rows(results: Sequence["FitResult"]) -> Rows:
    names = list(dict.fromkeys(name for result in results for name in result.all_estimates))
    rows = [["name", "status", "lnL", *(LABELS.get(name, name) for name in names), "read as"]]
    for result in results:
        estimates = [result.all_estimates.get(name) for name in names]
        cells = [f"{value_text(e)} ({interval_text(e)})".removesuffix(" ()") if e else "" for e in estimates]
        lnl = "" if result.lnL is None else f"{result.lnL:.3f}"
        rows.append([result.name, result.status, lnl, *cells, result.data])
    return rows


def _batch_remarks(results: Sequence["FitResult"]) -> list[str]:
    """Every failure, then the commonest other messages, then notes, with the genes that each is about."""
    failures = [result.message for result in results if result.status == "failed"]
    messages = {result.message for result in results}
    about: dict[str, list[str]] = {}
    for result in (result for result in results if result.status != "failed"):
        for remark in filter(None, (result.message, *result.notes)):
            about.setdefault(remark, []).append(result.name)
    remarks = [
        f"{'All' if len(names) == len(results) else first_few(names)}: {text}"
        for text, names in sorted(about.items(), key=lambda each: (each[0] not in messages, -len(each[1])))
    ]
    if (spare := len(remarks) - MOST_REMARKS) > 0:
        remarks[MOST_REMARKS:] = [
            f"{counted(spare, 'more remark')} in the results' message and notes (--json)."
        ]
    counts = Counter(result.status for result in results)
    return [", ".join(f"{count} {status}" for status, count in counts.items()), *failures, *remarks]


def _text_table(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _wrapped(paragraphs: Sequence[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(WIDTH, "  ", "    ", break_long_words=False, break_on_hyphens=False)
    return [wrapper.fill(text) for text in paragraphs if text]


def _printable(lines: Sequence[str]) -> str:
    """A name must not carry control codes to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))


def fit_text(result: "FitResult") -> str:
    remarks = [_summary(result), result.message, *(f"Note: {note}" for note in result.notes)]
    return _printable([_title(result), *_text_table(_estimate_rows(result)), *_wrapped(remarks)])


def fits_text(results: Sequence["FitResult"]) -> str:
    return _printable([*_text_table(_batch_rows(results)), "", *_wrapped(_batch_remarks(results))])


def _html_table(rows: Rows) -> str:
    lines = [
        "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
        for row, tag in zip(rows, ["th", *["td"] * len(rows)], strict=False)
    ]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _html(title: str, rows: Rows, paragraphs: Sequence[str]) -> str:
    body = "".join(f"<p>{escape(text)}</p>" for text in paragraphs if text)
    # The classes keep MathJax from reading a name with two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{_html_table(rows)}{body}</div>'


def fit_html(result: "FitResult") -> str:
    return _html(_title(result), _estimate_rows(result), [_summary(result), result.message, *result.notes])


def fits_html(results: Sequence["FitResult"]) -> str:
    most = MOST_ROWS_IN_NOTEBOOK
    more = f"These are the first {most}; .to_frame() has all." if len(results) > most else ""
    return _html(
        counted(len(results), "fit"), _batch_rows(results[:most]), [more, *_batch_remarks(results)[:most]]
    )
