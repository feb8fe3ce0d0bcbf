"""Tables and file names in which users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tsv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Tab-separated text with every key of any row as a column. None is an empty cell."""
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    writer = csv.DictWriter(text, columns, delimiter="\t", lineterminator="\n")
    writer.writerow({column: _inert(column) for column in columns})
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def data_frame(rows: Sequence[Mapping[str, Any]]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(
        [{key: math.nan if value is None else value for key, value in row.items()} for row in rows]
    )


def file_stems(names: Iterable[str]) -> list[str]:
    """A safe stem for each name, distinct even on a file system that ignores case."""
    stems: dict[str, str] = {}
    repeats: dict[str, int] = {}
    for name in names:
        stem = base = re.sub(r"[^\w.-]|^[.-]", "_", name).encode()[:200].decode(errors="ignore") or "_"
        while stem.casefold() in stems:
            repeats[base] = repeats.get(base, 1) + 1
            stem = f"{base}-{repeats[base]}"
        stems[stem.casefold()] = stem
    return list(stems.values())
