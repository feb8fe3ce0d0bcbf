"""Decide whether sequences are nucleotides, amino acids or rotamers, and spell each kind in one way."""

import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.core.states import AMINO_ACID_SETS, BASE_SETS, MISSING, STOP, rotamer_space
from jaxphylo.core.wording import first_few, quoted

SequenceKind = Literal["nucleotides", "protein", "rotamers", "symbols"]
READ_AS = ("codons", "protein", "rotamers")

_BASES = frozenset(BASE_SETS) | {"U", "X"}
_RESIDUES = frozenset(AMINO_ACID_SETS) | {STOP}
_ROTAMER_TOKENS = _RESIDUES | set(rotamer_space().states)
_ROTAMER_OF_CHARACTER = {
    **dict(zip(string.ascii_uppercase + string.ascii_lowercase + "012", rotamer_space().states, strict=True)),
    **{missing: missing for missing in MISSING},
}
# str.upper would turn some foreign letters into valid residues.
_UPPER_CASE = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_FRAMESHIFT = "!"
_NUMBERED_TOKEN = re.compile(r"[A-Za-z][0-9]")
# Below this many letters, being nearly all A, C, G and T says little about a sequence.
_INFORMATIVE_LENGTH = 30


class Reading(NamedTuple):
    """Normalised sequences and their kinds. `problem` says why "symbols" are of no other kind."""

    rows: tuple[str, ...]
    kinds: tuple[SequenceKind, ...]
    notes: tuple[str, ...] = ()
    problem: str = ""


class _UnknownSymbols(InputError):
    """Sequences that only a user's own state space could explain."""


def read_kinds(names: Sequence[str], texts: Sequence[str], read_as: str | None) -> Reading:
    """Classify and normalise sequences. Messages name the sequence, and leave the file to the caller."""
    if read_as is not None and read_as not in READ_AS:
        raise InputError(f"sequences cannot be read as {read_as!r}. Choose one of {', '.join(READ_AS)}.")
    try:
        return _read_known_kinds(names, texts, read_as)
    except InputError as problem:
        if read_as or not (isinstance(problem, _UnknownSymbols) or _could_be_words(texts)):
            raise
        rows = tuple(" ".join(text.split()) for text in texts)
        return Reading(rows, tuple("symbols" for _ in rows), problem=str(problem))


def check_lengths(names: Sequence[str], lengths: Sequence[int], unit: str) -> None:
    """Refuse unequal sequences, naming the first that differs from the commonest length."""
    usual = Counter(lengths).most_common(1)[0][0]
    for name, length in zip(names, lengths, strict=True):
        if length != usual:
            raise InputError(
                f"sequence {quoted(name)} has {length:,} {unit}, but {quoted(names[lengths.index(usual)])} "
                f"has {usual:,}. Align the sequences first, so that all have the same number of sites."
            )


def check_symbols(
    names: Sequence[str], rows: Iterable[Sequence[str]], allowed: Collection[str], what: str, remedy: str = ""
) -> None:
    """Refuse the first symbol that is not allowed."""
    for name, row in zip(names, rows, strict=True):
        if unknown := set(row).difference(allowed):
            position = next(position for position, symbol in enumerate(row) if symbol in unknown)
            raise _UnknownSymbols(
                f"sequence {quoted(name)} has {quoted(row[position])} at position {position + 1}, which is "
                f"not {what}. Correct it, or write '?' for missing data{remedy}."
            )


def _read_known_kinds(names: Sequence[str], texts: Sequence[str], read_as: str | None) -> Reading:
    """Read rotamers as words or as characters, or else nucleotides and proteins."""
    if read_as in (None, "rotamers") and any(map(_has_rotamer_tokens, texts)):
        # A sequence without digits is a protein, which needs no spaces.
        rows = [
            text.upper().split() if _NUMBERED_TOKEN.search(text) else _compact(text).upper() for text in texts
        ]
        check_symbols(names, rows, _ROTAMER_TOKENS, "an amino acid or one of its rotamers, such as L or L3")
        return _read_rotamers(names, rows)
    compact = [_compact(text) for text in texts]
    if read_as != "rotamers" and any(_FRAMESHIFT in row for row in compact):
        return _read_with_frameshifts(names, compact, read_as)
    counts = _count_characters(compact)
    if read_as == "rotamers" or (read_as is None and _is_one_character_rotamers(compact, counts)):
        check_symbols(names, compact, _ROTAMER_OF_CHARACTER, "in the one-character rotamer alphabet")
        return _read_rotamers(names, [[_ROTAMER_OF_CHARACTER[each] for each in row] for row in compact])
    reading = _read_sequences(names, [row.translate(_UPPER_CASE) for row in compact], read_as)
    if read_as is None and "nucleotides" not in reading.kinds and _has_both_cases(counts):
        note = "Upper and lower case were read as the same amino acids; for rotamers use --read-as rotamers."
        return reading._replace(notes=(*reading.notes, note))
    return reading


def _read_with_frameshifts(names: Sequence[str], rows: Sequence[str], read_as: str | None) -> Reading:
    """Read each codon or amino acid that has MACSE's mark of a frameshift as unknown."""
    unmarked = [row.translate(_UPPER_CASE).replace(_FRAMESHIFT, "?") for row in rows]
    reading = _read_sequences(names, unmarked, read_as)
    masked = []
    for given, row, kind in zip(rows, reading.rows, reading.kinds, strict=True):
        letters = list(row)
        for mark in re.finditer(_FRAMESHIFT, given):
            if kind == "nucleotides":
                first = mark.start() // 3 * 3
                letters[first : first + 3] = "NNN"
            else:
                letters[mark.start()] = "X"
        masked.append("".join(letters)[: len(row)])
    shifted = [name for name, row in zip(names, rows, strict=True) if _FRAMESHIFT in row]
    note = f"Sites with a frameshift ({_FRAMESHIFT}) were read as missing data: {first_few(shifted)}."
    return reading._replace(rows=tuple(masked), notes=(*reading.notes, note))


def _could_be_words(texts: Sequence[str]) -> bool:
    """Tell whether sequences are equally long in words, as a user's states such as "helix coil" would be."""
    spaced = any(" " in text or "\t" in text for text in texts)
    return spaced and len({len(text.split()) for text in texts}) == 1


def _compact(text: str) -> str:
    return "".join(text.split()).replace("~", "-")


def _count_characters(rows: Iterable[str]) -> Counter[str]:
    """Count the ASCII characters. Others show as DEL, which is in no alphabet."""
    totals = np.zeros(256, dtype=int)
    for row in rows:
        totals += np.bincount(np.frombuffer(row.encode(errors="surrogatepass"), np.uint8), minlength=256)
    return Counter({chr(min(byte, 127)): int(totals[byte]) for byte in np.flatnonzero(totals).tolist()})


def _total(counts: Counter[str], characters: str) -> int:
    return sum(counts[character] for character in characters)


def _has_both_cases(counts: Counter[str]) -> bool:
    return any(map(str.islower, counts)) and any(map(str.isupper, counts))


def _base_proportion(counts: Counter[str]) -> tuple[float, int]:
    """Return the proportion of letters that are plain bases or N, and the number of letters, without X."""
    letters = _total(counts, string.ascii_letters) - _total(counts, "Xx")
    return _total(counts, "ACGTUNacgtun") / max(letters, 1), letters


def _is_surely_nucleotides(counts: Counter[str]) -> bool:
    proportion, letters = _base_proportion(counts)
    return proportion >= 0.9 and letters >= _INFORMATIVE_LENGTH


def _is_nucleotides(counts: Counter[str], length: int) -> bool:
    """Tell from their characters whether sequences of this length are nucleotides."""
    # Most IUPAC codes for bases are amino acids too, so many of them are believed only in whole codons.
    proportion, letters = _base_proportion(counts)
    if not letters:
        return length % 3 == 0 and "X" not in counts and counts.keys() <= _BASES
    plausible = counts.keys() <= _BASES and proportion >= (0.9 if length % 3 else 2 / 3)
    return plausible or _is_surely_nucleotides(counts)


def _has_rotamer_tokens(text: str) -> bool:
    """Tell whether a sequence is rotamers with spaces between them, as in "L3 A R1"."""
    tokens = text.split()
    return all(len(token) <= 2 for token in tokens) and any(map(_NUMBERED_TOKEN.fullmatch, tokens))


def _is_one_character_rotamers(rows: Sequence[str], counts: Counter[str]) -> bool:
    """Tell RAM55's case-sensitive alphabet from proteins, which may be in either case or soft-masked."""
    proportion, letters = _base_proportion(counts)
    if not letters or _is_surely_nucleotides(counts) or _total(counts, "3456789"):
        return False
    digits = _total(counts, "012")
    if not _has_both_cases(counts) and (not digits or letters >= _INFORMATIVE_LENGTH):
        return False
    if not digits and proportion >= 0.9:
        return False
    # Soft masks come in runs, while rotamers change case at about every other residue.
    lower = np.frombuffer(re.sub("[^A-Za-z]", "", "".join(rows)).encode(), np.uint8) >= ord("a")
    switches = np.count_nonzero(lower[1:] != lower[:-1]) - (len(rows) - 1)
    alternates = switches > 0.2 * letters
    # These letters are common rotamers, and rare or meaningless in proteins.
    foreign = digits + _total(counts, "BJOUZbjouz")
    if foreign > 0.02 * letters and (digits or alternates):
        return True
    if alternates and not _is_nucleotides(_count_characters(map(str.upper, rows)), len(rows[0])):
        raise _UnknownSymbols(
            "the sequences mix upper and lower case as one-character rotamers do, but could be protein. "
            "Choose with --read-as rotamers or --read-as protein."
        )
    return False


def _read_rotamers(names: Sequence[str], rows: Sequence[Sequence[str]]) -> Reading:
    """Normalise sequences of rotamers. One with only bare amino acids is a protein."""
    check_lengths(names, [len(row) for row in rows], "residues")
    # Ala and Gly have one rotamer each, so a sequence of only those is as resolved as it can be.
    resolved = [any(len(token) > 1 for token in row) or set(row) <= {"A", "G", *MISSING} for row in rows]
    return Reading(
        tuple((" " if spaced else "").join(row) for row, spaced in zip(rows, resolved, strict=True)),
        tuple("rotamers" if is_resolved else "protein" for is_resolved in resolved),
    )


def _read_sequences(names: Sequence[str], rows: Sequence[str], read_as: str | None) -> Reading:
    """Read nucleotides, proteins, or a mixture of 3L bases and L amino acids."""
    lengths = [len(row) for row in rows]
    longest = max(lengths)
    counts = _count_characters(row for row in rows if len(row) == longest)
    nucleotides = read_as == "codons" or (read_as is None and _is_nucleotides(counts, longest))
    kinds: list[SequenceKind] = [
        "nucleotides" if nucleotides and 3 * length != longest else "protein" for length in lengths
    ]
    for name, row, kind in zip(names, rows, kinds, strict=True):
        if kind == "protein":
            check_symbols([name], [row], _RESIDUES, "an amino acid")
        elif len(row) != longest or not counts.keys() <= _BASES:
            if len(row) != longest and not set(row) <= _BASES and set(row) <= _RESIDUES:
                raise InputError(
                    f"sequence {quoted(name)} has {len(row):,} amino acids, but sequence "
                    f"{quoted(names[lengths.index(longest)])} has {longest:,} bases. Codon sequences must be "
                    "three times as long as protein sequences, gaps and final stops included."
                )
            remedy = "; if the sequences are proteins, use --read-as protein"
            check_symbols([name], [row], _BASES, "a base", remedy)
    alike = [index for index, kind in enumerate(kinds) if (kind == "nucleotides") == nucleotides]
    check_lengths([names[index] for index in alike], [lengths[index] for index in alike], "characters")

    doubtful = [
        (name, row)
        for name, row, kind in zip(names, rows, kinds, strict=True)
        if kind == "protein" and read_as != "protein" and row.strip("-?") and not row.strip("ACGTUN-?")
    ]
    for name, row in doubtful:
        if not nucleotides and set("ACG") <= set(row) and _is_surely_nucleotides(_count_characters([row])):
            raise _UnknownSymbols(
                f"sequence {quoted(name)} looks like nucleotides, but is as long as the proteins. Give it "
                "three bases for each site, or use --read-as protein."
            )
    notes = []
    if nucleotides and doubtful:
        shown = first_few([name for name, _ in doubtful])
        notes.append(f"Read as protein for being a third as long, though spelt like nucleotides: {shown}.")
    spelt = (
        row.replace("U", "T").replace("X", "N") if kind == "nucleotides" else row
        for row, kind in zip(rows, kinds, strict=True)
    )
    return Reading(tuple(spelt), tuple(kinds), tuple(notes))
