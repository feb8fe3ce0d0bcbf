"""Tables and file names in which users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from jaxphylo.core.status import Record

if TYPE_CHECKING:
    from numpy import ndarray
    from pandas import DataFrame

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tsv(rows: Sequence[Record]) -> str:
    """Write tab-separated text, with every key of any row as a column. None is an empty cell."""
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    writer = csv.DictWriter(text, columns, delimiter="\t", lineterminator="\n")
    writer.writerow({column: _escaped(column) for column in columns})
    writer.writerows({key: _escaped(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def wide_tsv(columns: Mapping[str, "ndarray"]) -> str:
    """Write `tsv` fast, from long columns of text, whole numbers and probabilities (to five decimals)."""
    import numpy as np  # Late, so that the commands can import this module before --help.

    cells = []
    for values in columns.values():
        if values.dtype.kind == "f":
            powers = 10 ** np.arange(5, -1, -1, dtype=np.int32)
            digits = np.rint(values * 1e5).astype(np.int32)[:, None] // powers % 10
            cells.append(np.insert(digits + ord("0"), 1, ord("."), axis=1).astype(np.uint8).view("S7")[:, 0])
        else:
            distinct, places = np.unique(values, return_inverse=True)
            texts = [tsv([{"": each}]).partition("\n")[2][:-1].encode() for each in distinct.tolist()]
            cells.append(np.array(texts)[places])
    # Cells are padded with null bytes, which are dropped once they are joined.
    ends = [b"\t"] * (len(cells) - 1) + [b"\n"]
    grid = [np.strings.add(cell, end)[:, None].view(np.uint8) for cell, end in zip(cells, ends, strict=True)]
    header = tsv([dict.fromkeys(columns)]).partition("\n")[0]
    return header + "\n" + np.hstack(grid).tobytes().replace(b"\0", b"").decode()


def _escaped(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A gap needs none."""
    risky = isinstance(value, str) and value.startswith(_FORMULA_STARTS) and value.strip("-")
    return f"'{value}" if risky else value


def data_frame(rows: Sequence[Record]) -> "DataFrame":
    """Make a pandas table, with NaN for None."""
    from pandas import DataFrame

    return DataFrame([{key: math.nan if each is None else each for key, each in row.items()} for row in rows])


def file_stems(names: Iterable[str]) -> list[str]:
    """Make a safe file stem for each name, distinct even on a file system that ignores case."""
    stems: dict[str, str] = {}
    repeats: dict[str, int] = {}
    for name in names:
        stem = base = re.sub(r"[^\w.-]|^[.-]", "_", name).encode()[:200].decode(errors="ignore") or "_"
        while stem.casefold() in stems:
            repeats[base] = repeats.get(base, 1) + 1
            stem = f"{base}-{repeats[base]}"
        stems[stem.casefold()] = stem
    return list(stems.values())
