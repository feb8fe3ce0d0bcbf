"""What every alignment format is parsed into, and the steps that several formats share."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from jaxphylo.core.errors import InputError
from jaxphylo.core.row_kinds import check_lengths
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import quoted

NamedSequences = list[tuple[str, str]]

SEVERAL_ALIGNMENTS = "Read only the first of the file's alignments."
DOTS_AS_GAPS = "Read '.' as a gap."
# One site with several states, as in {AG}. IQ-TREE reads it as unknown.
# In round brackets, a word in lower case is a remark.
STATE_SET = re.compile(r"\{[A-Za-z][A-Za-z ,/]{0,60}+\}|\((?:[A-Z][A-Z ,/]{0,60}+|[acgtu][acgtu ,/]{0,9}+)\)")
BRACKETED_STATES = "Read each set of states in brackets as one unknown character."


class Parsed(NamedTuple):
    """Named sequences, and whatever else their file says about them."""

    rows: NamedSequences
    notes: tuple[str, ...] = ()
    tree: Tree | None = None
    read_as: str | None = None
    partitions: int = 1


def join_blocks(pieces: Iterable[tuple[str, str]]) -> NamedSequences:
    """Join interleaved pieces of sequences, each of which carries its sequence's name."""
    parts: dict[str, list[str]] = {}
    for name, piece in pieces:
        parts.setdefault(name, []).append("".join(piece.split()))
    blocks = min(map(len, parts.values()), default=0)
    for name, row in parts.items():
        if len(row) != blocks:
            fewest = min(parts, key=lambda other: len(parts[other]))
            raise InputError(
                f"the name {quoted(name)} begins {len(row)} lines, but {quoted(fewest)} begins {blocks}. "
                "Give each sequence its own name, and one line in each block."
            )
    rows = [(name, "".join(row)) for name, row in parts.items()]
    if rows:
        check_lengths(list(parts), [len(row) for _, row in rows], "characters")
    return rows


def fill_from_first(rows: NamedSequences, mark: str) -> NamedSequences:
    """Replace the character that means "as in the first sequence". The sequences are equally long."""
    first_name, first = rows[0]
    if mark in first:
        raise InputError(
            f"the first sequence, {quoted(first_name)}, has {mark!r} at position {first.index(mark) + 1}, "
            f"but {mark!r} means 'as in the first sequence'. Write '-' for a gap."
        )

    def filled(row: str) -> str:
        return "".join([a if b == mark else b for a, b in zip(first, row, strict=True)])

    return [(name, filled(row) if mark in row else row) for name, row in rows]
