"""Tables and file names in which users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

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


def wide_tsv(columns: Mapping[str, np.ndarray]) -> str:
    """`tsv` for long columns of text, whole numbers and probabilities, which have five decimals."""
    cells = []
    for values in columns.values():
        if values.dtype.kind == "f":
            digits = (
                np.rint(values * 1e5).astype(np.int32)[:, None]
                // 10 ** np.arange(5, -1, -1, dtype=np.int32)
                % 10
            )
            cells.append(np.insert(digits + ord("0"), 1, ord("."), axis=1).astype(np.uint8).view("S7")[:, 0])
        else:
            distinct, places = np.unique(values, return_inverse=True)
            texts = [tsv([{"": each}]).partition("\n")[2][:-1].encode() for each in distinct.tolist()]
            cells.append(np.array(texts)[places])
    # Cells are padded with null bytes, which are dropped once they are joined.
    ends = [b"\t"] * (len(cells) - 1) + [b"\n"]
    grid = [np.strings.add(cell, end)[:, None].view(np.uint8) for cell, end in zip(cells, ends, strict=True)]
    return (
        tsv([dict.fromkeys(columns)]).partition("\n")[0]
        + "\n"
        + np.hstack(grid).tobytes().replace(b"\0", b"").decode()
    )


def _inert(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula. A gap is none."""
    risky = isinstance(value, str) and value.startswith(_FORMULA_STARTS) and value.strip("-")
    return f"'{value}" if risky else value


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
