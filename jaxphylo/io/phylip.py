"""PHYLIP in its strict, relaxed and PAML dialects.

A file does not say which dialect it is in. Each is tried, and the one that gives every sequence the length
in the header is used.
"""

import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from jaxphylo.core.alignment import check_size
from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import counted, quoted
from jaxphylo.io.parsed import (
    BRACKETED_STATES,
    DOTS_AS_GAPS,
    SEVERAL_ALIGNMENTS,
    STATE_SET,
    NamedSequences,
    Parsed,
    fill_from_first,
)

HEADER = re.compile(r"\s*+([0-9]{1,30})\s++([0-9]{1,30})(?:\s++([A-Za-z][A-Za-z\s]*+))?\s*+(?:[\[/#].*)?")

_DROP_DIGITS = str.maketrans("", "", string.digits)
_STOPS = ("TAA", "TAG", "TGA", "*")
_GENES = re.compile(r"\s*G\s*([0-9]{1,9})[\s0-9]*")
_REMARK = re.compile(r"\s(?:[\[#]|/[/*]).*")
_WHOLE_NUMBERS = re.compile(r"(?:\s*+[0-9]{1,12}+(?:\.0*+)?(?!\S))++\s*+")
_SEQUENCE_LIKE = re.compile(r"(?:[A-Z.?-] ?){20}|(?:[acgtn.?-] ?){20}")


class _Line(NamedTuple):
    number: int
    text: str


class _DialectError(Exception):
    """A dialect does not fit. The error with the highest `rank` came closest, and is the one to report."""

    def __init__(self, message: str, names: Sequence[str], lines_read: int, length_error: int) -> None:
        super().__init__(message)
        self.rank = (not any(map(_SEQUENCE_LIKE.search, names)), lines_read, -abs(length_error))


def _paml_name(line: str) -> tuple[str, str]:
    name, _, rest = line.strip().replace("\t", "  ").partition("  ")
    return name, rest


def _relaxed_name(line: str) -> tuple[str, str]:
    name, *rest = line.split(maxsplit=1)
    return name, "".join(rest)


def _strict_name(line: str) -> tuple[str, str]:
    return line[:10].strip(), line[10:]


@dataclass(frozen=True)
class _Dialect:
    """One way to read the lines after a header. Its methods return sequences, and the next line's index.

    With `may_overrun`, a sequence's last line may go on beyond the header's length.
    """

    lines: Sequence[_Line]
    sites: int
    split_name: Callable[[str], tuple[str, str]]
    digits_are_states: bool
    may_overrun: bool = False

    def residues(self, text: str) -> str:
        """Strip a line of remarks, spaces and any position numbers."""
        compact = "".join(STATE_SET.sub("?", _REMARK.sub("", text)).split())
        return compact if self.digits_are_states else compact.translate(_DROP_DIGITS)

    def sequential(self, count: int, index: int = 0) -> tuple[NamedSequences, int]:
        """Read `count` sequences, each complete before the next begins, from the line `index`."""
        rows: NamedSequences = []
        while len(rows) < count:
            start = index
            if start == len(self.lines):
                message = f"the file ends after {counted(len(rows), 'sequence')}, of the header's {count:,}"
                raise _DialectError(message, [name for name, _ in rows], start, 0)
            name, rest = self.split_name(self.lines[start].text)
            pieces = [self.residues(rest)]
            length, index = len(pieces[0]), start + 1
            while length < self.sites and index < len(self.lines):
                piece = self.residues(self.lines[index].text)
                # A line that overshoots by more than the sequence lacks more likely begins the next one.
                if length + len(piece) - self.sites > max(self.sites - length, 3) and not self.may_overrun:
                    break
                pieces.append(piece)
                length, index = length + len(piece), index + 1
            spare_stop = len(rows) == count - 1 and pieces[-1][self.sites - length :].upper() in _STOPS
            wanted = len(rows[0][1]) if rows else max(length, self.sites) if self.may_overrun else self.sites
            if length != wanted and not (length == self.sites + 3 and spare_stop):
                message = self._wrong_length(name, start, length)
                raise _DialectError(message, [name], start, length - self.sites)
            rows.append((name, "".join(pieces)))
        return rows, index

    def interleaved(self, count: int) -> tuple[NamedSequences, int]:
        """Read `count` sequences from blocks that have a line for each."""
        if len(self.lines) < count:
            raise _DialectError(f"the header says {count:,} sequences, but fewer lines follow", [], -1, 0)
        names, block = zip(*(self.split_name(line.text) for line in self.lines[:count]), strict=True)
        parts: list[list[str]] = [[] for _ in names]
        length, index = 0, count
        while True:
            pieces = [self.residues(text) for text in block]
            width = sorted(map(len, pieces))[len(pieces) // 2] if pieces else 0
            for row, piece in enumerate(pieces):
                if len(piece) != width:
                    message = (
                        f"sequence {quoted(names[row])} has {counted(len(piece), 'character')} in the block "
                        f"that ends at line {self.lines[index - 1].number}, where others have {width:,}"
                    )
                    raise _DialectError(message, names, index - count if length else 0, len(piece) - width)
                parts[row].append(piece)
            length += width
            if length == self.sites:
                return [(name, "".join(part)) for name, part in zip(names, parts, strict=True)], index
            block, end = self._next_block(names, index)
            if length > self.sites or len(block) < count:
                message = self._wrong_length(names[-1], count - 1, length)
                raise _DialectError(message, names, index - count if length else -1, length - self.sites)
            index = end

    def _next_block(self, names: Sequence[str], index: int) -> tuple[tuple[str, ...], int]:
        """Take each sequence's next line, without lines that only number the sites, or repeated names."""
        block: list[str] = []
        while len(block) < len(names) and index < len(self.lines):
            if self.residues(self.lines[index].text):
                block.append(self.lines[index].text)
            index += 1
        split = [self.split_name(text) for text in block]
        repeated = [name for name, _ in split] == list(names)
        return tuple([rest for _, rest in split] if repeated else block), index

    def _wrong_length(self, name: str, index: int, length: int) -> str:
        return (
            f"sequence {quoted(name)} (line {self.lines[index].number}) has {counted(length, 'character')}, "
            f"but the header says {self.sites:,}"
        )

    def check_rest_is_notes(self, rows: NamedSequences, index: int) -> None:
        """Refuse data after the last sequence, which a header that counts too few would turn into notes."""
        alphabet = set().union(*(row for _, row in rows)) | set("ACGT-?")
        block, _ = self._next_block([name for name, _ in rows], index)
        pieces = [self.residues(text) for text in block]
        is_block = len(pieces) == len(rows) and len(set(map(len, pieces))) == 1
        more_sites = is_block and set("".join(pieces)) <= alphabet
        try:
            ((_, extra),), _ = self.sequential(1, index)
            more_rows = 2 * sum(character in alphabet for character in extra) > len(extra)
        except _DialectError:
            more_rows = False
        if more_sites or more_rows:
            raise InputError(
                f"line {self.lines[index].number} holds more data than the header's "
                f"{counted(len(rows), 'sequence')} of {counted(self.sites, 'character')}. Correct the "
                "header, or put a line with // before notes."
            )


_LAYOUTS: dict[str, Callable[[_Dialect, int], tuple[NamedSequences, int]]] = {
    "S": _Dialect.sequential,
    "I": _Dialect.interleaved,
}


def read_phylip(text: str, first_line: int = 1, as_codeml: bool = False) -> Parsed:
    """Read text whose first line matches `HEADER`, and has this number in its file.

    PAML ignores sequences and sites beyond the header's numbers, and its users rely on that. Elsewhere they
    show a mistake, so they are refused unless `as_codeml`, option G or a line // marks the file as PAML's.
    """
    first, *lines = (
        _Line(number, line)
        for number, line in enumerate(text.split("\n"), first_line)
        if line.strip() not in ("", ">")
    )
    header = HEADER.fullmatch(first.text)
    assert header
    count, sites, flags = int(header[1]), int(header[2]), "".join((header[3] or "").upper().split())
    check_size(count, count * sites)
    if not count or not sites:
        raise InputError(f"the header on line {first.number} says that there are no data. Correct it.")
    if unknown := set(flags) - set("ISGCP"):
        raise InputError(
            f"the header's option {min(unknown)} is not supported; I, S, G, GC and P are. Remove it."
        )
    for_paml = as_codeml or "G" in flags or any(line.text.lstrip().startswith("//") for line in lines)
    notes, partitions = [], 1
    if "G" in flags and lines and (genes := _GENES.fullmatch(lines[0].text)):
        partitions = int(genes[1])
        if partitions > 1:
            notes.append("Ignored the partition into genes (option G): all sites share one model.")
        marks = next((i for i, line in enumerate(lines) if i and line.text.strip(" \t0123456789")), 0)
        lines = lines[marks:]

    dialect, rows, end = _choose_dialect(lines, count, sites, flags, for_paml)
    if spare := len(rows[0][1]) - sites:
        notes.append(f"Ignored {counted(spare, 'character')} beyond the header's length in every sequence.")
    elif len(rows[-1][1]) > sites:
        notes.append(f"Ignored a stop codon beyond the header's length in {rows[-1][0]}.")
    if any(STATE_SET.search(dialect.split_name(line.text)[1]) for line in lines[:end]):
        notes.append(BRACKETED_STATES)
    rows = [(name.removeprefix(">").strip(), row[:sites]) for name, row in rows]
    if _dots_are_gaps([row for _, row in rows]):
        rows = [(name, row.replace(".", "-")) for name, row in rows]
        notes.append(DOTS_AS_GAPS)
    rows = fill_from_first(rows, ".")
    if "P" in flags:
        rows, end = _expand_patterns(rows, lines, end)
        notes.append("The file has site patterns (option P), so sites are numbered in the patterns' order.")
    if end < len(lines):
        if HEADER.fullmatch(lines[end].text):
            notes.append(SEVERAL_ALIGNMENTS)
        else:
            if not for_paml:
                dialect.check_rest_is_notes(rows, end)
            sequences = counted(count, "sequence")
            notes.append(f"Ignored the text after the header's {sequences}, from line {lines[end].number}.")
    return Parsed(rows, tuple(notes), partitions=partitions)


def _dots_are_gaps(rows: list[str]) -> bool:
    """Tell whether '.' is a gap. If it meant "as in the first sequence", only the others would have many."""
    if "." not in rows[0] or any("-" in row for row in rows):
        return False
    first, *others = (row.count(".") / len(row) for row in rows)
    return sum(others) <= len(others) * max(0.25, 2 * first)


def _expand_patterns(rows: NamedSequences, lines: Sequence[_Line], index: int) -> tuple[NamedSequences, int]:
    """Repeat each column, of one character or one codon, as often as the numbers after the data say."""
    length = len(rows[0][1])
    counts: list[int] = []
    while index < len(lines) and len(counts) < length and _WHOLE_NUMBERS.fullmatch(lines[index].text):
        if 3 * len(counts) == length and HEADER.fullmatch(lines[index].text):
            break
        counts += [int(float(word)) for word in lines[index].text.split()]
        index += 1
    if length not in (len(counts), 3 * len(counts)) or not any(counts):
        raise InputError(
            f"option P needs a whole number for each pattern after the sequences, and there are "
            f"{len(counts):,} for {counted(length, 'character')}. Give the counts, or write every site out."
        )
    width = length // len(counts)
    if width == 1 and all(not row.upper().strip("ACGTUNRY-?") for _, row in rows):
        raise InputError(
            "option P's patterns of single bases have no reading frame. Write the sites out in full."
        )
    check_size(len(rows), len(rows) * width * sum(counts))

    def expanded(row: str) -> str:
        return "".join(row[width * place : width * (place + 1)] * count for place, count in enumerate(counts))

    return [(name, expanded(row)) for name, row in rows], index


def _choose_dialect(
    lines: Sequence[_Line], count: int, sites: int, flags: str, for_paml: bool
) -> tuple[_Dialect, NamedSequences, int]:
    """Find the one dialect that fits the header. Return it, its sequences, and the next line's index."""
    layouts = [layout for flag, layout in _LAYOUTS.items() if flag in flags] or list(_LAYOUTS.values())
    fits: dict[tuple[str, ...], tuple[_Dialect, NamedSequences, int]] = {}
    errors = []
    name_rules = (_paml_name, _relaxed_name, _strict_name)
    for split_name, layout, digits in product(name_rules, layouts, (False, True)):
        dialect = _Dialect(lines, sites, split_name, digits)
        try:
            rows, end = layout(dialect, count)
        except _DialectError as error:
            errors.append(error)
            continue
        if end == len(lines) == count:
            return dialect, rows, end  # with one line for each sequence, the other dialects can add nothing
        fits.setdefault(tuple(row for _, row in rows), (dialect, rows, end))
    if not fits and "I" not in flags:
        dialect = _Dialect(lines, sites, _paml_name, digits_are_states=False, may_overrun=True)
        with suppress(_DialectError):
            rows, end = dialect.sequential(count)
            if for_paml or all(row[sites:].upper() in _STOPS for _, row in rows):
                return dialect, rows, end
    if not fits:
        raise InputError(
            f"{max(errors, key=lambda error: error.rank)}. Correct the sequence or the header, and put two "
            "spaces after each name."
        )
    if len(fits) > 1:
        raise InputError(
            "the sequences can be read in more than one way. Check the header's numbers, put two spaces "
            "after each name, and add I (interleaved) or S (sequential) to the header."
        )
    return next(iter(fits.values()))
