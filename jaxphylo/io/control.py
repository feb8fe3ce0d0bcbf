"""Read codeml's control file, and refuse by name what is not implemented."""

import os
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, naming, quoted
from jaxphylo.io.alignments import DataSet, read_alignment, read_data_sets
from jaxphylo.io.text import read_text
from jaxphylo.io.trees import read_trees

MOST_GENES = 1_000_000
# By `icode`.
NCBI_CODES = (1, 2, 3, 4, 5, 6, 9, 10, 12, 13, 15)
_FILES = ("seqfile", "treefile", "aaRatefile")
# These steer codeml's own search and printing, and change no result.
_IGNORED = ("outfile", "noisy", "verbose", "Small_Diff", "method", "rho")
_NUMBERS = {"kappa": 1.0, "omega": 2.1, "alpha": 0.0}
# The values that are implemented, codeml's default first.
_CHOICES: dict[str, tuple[int, ...] | range] = {
    "seqtype": (2, 1, 3),
    "model": (0, 1, 2, 3, 5, 6),
    "NSsites": (0, 1, 2, 3, 7, 8),
    "CodonFreq": range(4),
    "icode": range(len(NCBI_CODES)),
    "ncatG": (4, *range(33)),
    "ndata": range(1, MOST_GENES + 1),
    "fix_blength": (0, 1, 2, -1),
    **dict.fromkeys(("fix_kappa", "fix_omega", "getSE", "cleandata"), (0, 1)),
    "fix_alpha": (1, 0),
    "fix_rho": (1,),
    **dict.fromkeys(("runmode", "clock", "aaDist", "Mgene", "Malpha", "RateAncestor", "estFreq"), (0,)),
    **dict.fromkeys(("nparK", "hkyREV", "bootstrap"), (0,)),
}
_INSTEAD = {"RateAncestor": " Then use `jaxphylo ancestors`.", "runmode": " To search, use `jaxphylo tree`."}


class Control(NamedTuple):
    """A control file with its data. `genes` pairs each data set with each tree, in codeml's order."""

    source: str
    settings: dict[str, Any]
    genes: list[tuple[Alignment | DataSet, Tree]]


def read_control(path: str | os.PathLike[str]) -> Control:
    settings = read_settings(path)
    file, count = settings["seqfile"], settings["ndata"]
    read_as = "protein" if settings["seqtype"] == 2 else "codons"
    data_sets: Sequence[Alignment | DataSet] = (
        read_data_sets(file, count, read_as) if count > 1 else [read_alignment(file, read_as=read_as)]
    )
    trees = read_trees(settings["treefile"])
    if len(data_sets) * len(trees) > MOST_GENES:
        raise InputError(
            f"{path}: {counted(count, 'data set')} on {counted(len(trees), 'tree')} pass the limit of "
            f"{MOST_GENES:,} pairs. Every data set is fitted on every tree, so give fewer trees."
        )
    genes = [
        (replace(rows, name=rows.name + f".tree{number}" * (len(trees) > 1)), tree)
        for rows, (number, tree) in product(data_sets, enumerate(trees, start=1))
    ]
    return Control(os.fspath(path), settings, genes)


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Every setting, with codeml's default for any that is left out. `NSsites` is a list."""
    text, _ = read_text(path)
    names = {name.lower(): name for name in (*_FILES, *_IGNORED, *_NUMBERS, *_CHOICES)}
    settings: dict[str, Any] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        key, equals, value = map(str.strip, line.partition("*")[0].partition("="))
        if key.startswith("//"):
            break
        if not (key or equals) or key.startswith("#"):
            continue
        with naming(f"{path}: line {number}"):
            if not equals or key.lower() not in names:
                close = get_close_matches(key[:40].lower(), names, 1)
                remedy = (
                    f"Did you mean {names[close[0]]}?" if close else "Remove it, or start the line with *."
                )
                raise InputError(
                    f"{quoted(key, 40)} is not a setting with a value that is implemented. {remedy}"
                )
            name = names[key.lower()]
            settings[name] = _value(name, value.partition(" #")[0].strip(), Path(path).parent)
    if not settings.get("seqfile") or not settings.get("treefile"):
        raise InputError(
            f"{path}: it needs both a seqfile and a treefile. Add a line such as seqfile = gene.phy."
        )
    defaults = (
        {name: choices[0] for name, choices in _CHOICES.items()}
        | _NUMBERS
        | {"NSsites": [0], "aaRatefile": ""}
    )
    return defaults | {"model": 0 if settings.get("seqtype") == 1 else 3} | settings


def _value(name: str, text: str, folder: Path) -> Any:
    if name in _FILES:
        # codeml looks in the working folder. A control file elsewhere usually has its data beside it.
        return (
            text
            if not text or os.path.exists(text) or not os.path.exists(folder / text)
            else str(folder / text)
        )
    if name in _IGNORED:
        return text
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        values = []
    if name in _NUMBERS and len(values) == 1 and 0 <= values[0] < 1e8:
        return values[0]
    choices = _CHOICES.get(name, ())
    if (
        values
        and (name == "NSsites" or len(values) == 1)
        and all(v.is_integer() and int(v) in choices for v in values)
    ):
        return list(dict.fromkeys(map(int, values))) if name == "NSsites" else int(values[0])
    allowed = (
        f"{min(choices)} to {max(choices)}" if len(choices) > 6 else " or ".join(map(str, sorted(choices)))
    )
    raise InputError(
        f"{name} = {quoted(text, 40)[1:-1]} is not implemented. Give "
        f"{allowed or 'a number'}.{_INSTEAD.get(name, '')}"
    )
