"""Cut sequences into sites, and find and explain the stop codons among them."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxphylo.core.errors import InputError
from jaxphylo.core.row_kinds import SequenceKind
from jaxphylo.core.states import (
    AMINO_ACID_SETS,
    BASE_SETS,
    GENETIC_CODES,
    STOP,
    compatible_codons,
    genetic_code,
)
from jaxphylo.core.wording import counted, first_few, quoted

_BASES = "".join(BASE_SETS)
_BASE_NUMBERS = bytes.maketrans(_BASES.encode(), bytes(range(len(_BASES))))
_COMPLEMENT = str.maketrans("TCAG", "AGTC")
_SEQUENCES_EXAMINED = 50


SiteMask = Bool[np.ndarray, "sequences sites"]
SiteNumbers = Int[np.ndarray, "sequences sites"]


class SiteTokens(NamedTuple):
    """Sequences as indices into `words`, the distinct codons, amino acids or rotamers in them."""

    indices: SiteNumbers
    words: list[str]


def is_codon(word: str) -> bool:
    """Tell a codon from an amino acid, which has one character, or a rotamer, which has at most two."""
    return len(word) == 3


@cache
def amino_acids_of(word: str, code: int) -> frozenset[str]:
    """List the amino acids that a codon, amino acid or rotamer may be. A certain stop has none."""
    if is_codon(word):
        return frozenset(genetic_code(code)[codon] for codon in compatible_codons(word)) - {STOP}
    return frozenset(AMINO_ACID_SETS.get(word[0], ""))


def letter_of(amino_acids: frozenset[str]) -> str | None:
    """Find the one letter for exactly these amino acids, if there is one."""
    return next((letter for letter, members in AMINO_ACID_SETS.items() if amino_acids == set(members)), None)


def split_sites(names: Sequence[str], rows: Sequence[str], kinds: Sequence[SequenceKind]) -> SiteTokens:
    """Cut normalised sequences into codons, amino acids and rotamers."""
    numbers: dict[str, int] = {}
    indices: dict[int, np.ndarray] = {}
    for kind in dict.fromkeys(kinds):
        members = [index for index, row_kind in enumerate(kinds) if row_kind == kind]
        length = len(rows[members[0]])
        if kind == "nucleotides" and length % 3:
            raise InputError(
                f"sequence {quoted(names[members[0]])} has {length:,} bases, which is not a multiple of "
                "three. Trim the alignment to whole codons in frame or, if the sequences are proteins, use "
                "--read-as protein."
            )
        sites = _SPLITTERS[kind]([rows[index] for index in members])
        renumbered = np.array([numbers.setdefault(word, len(numbers)) for word in sites.words], np.int32)
        indices.update(zip(members, renumbered[sites.indices], strict=True))
    return SiteTokens(np.stack([indices[index] for index in range(len(rows))]), list(numbers))


def number_tokens(rows: Sequence[Sequence[str]]) -> SiteTokens:
    """Number the words of equally long sequences that are already cut into sites."""
    numbers: dict[str, int] = {}
    indices = np.array([[numbers.setdefault(word, len(numbers)) for word in row] for row in rows])
    return SiteTokens(indices, list(numbers))


def split_characters(rows: Sequence[str]) -> SiteTokens:
    """Cut equally long sequences into sites of one character."""
    characters = np.frombuffer("".join(rows).encode("utf-32-le"), np.uint32)
    indices, present = _renumber(characters.reshape(len(rows), -1))
    return SiteTokens(indices, [chr(character) for character in present])


def _split_codons(rows: Sequence[str]) -> SiteTokens:
    """Cut equally long sequences into codons, by numbering each as three digits."""
    bases = np.frombuffer("".join(rows).encode().translate(_BASE_NUMBERS), np.uint8).reshape(len(rows), -1, 3)
    size = len(_BASES)
    codons = (bases[..., 0].astype(np.int16) * size + bases[..., 1]) * size + bases[..., 2]
    indices, present = _renumber(codons)
    words = [_BASES[each // size**2] + _BASES[each // size % size] + _BASES[each % size] for each in present]
    return SiteTokens(indices, words)


def _renumber(values: SiteNumbers) -> tuple[SiteNumbers, list[int]]:
    """Return what np.unique would, the indices first, without the cost of its sort."""
    present = np.zeros(int(values.max()) + 1, dtype=bool)
    present[values] = True
    return (np.cumsum(present, dtype=np.int32) - 1)[values], np.flatnonzero(present).tolist()


_SPLITTERS = {
    "nucleotides": _split_codons,
    "protein": split_characters,
    "rotamers": lambda rows: number_tokens([row.split() for row in rows]),
}


def find_stops(sites: SiteTokens, code: int) -> tuple[SiteMask, SiteMask]:
    """Mark the final stops, which have only missing data after them, and the internal stops."""
    stops = np.array([not amino_acids_of(word, code) for word in sites.words])[sites.indices]
    final = np.zeros_like(stops)
    if stops.any():
        blank = [not word.strip("N-?" if is_codon(word) else "X-?") for word in sites.words]
        last = stops.shape[1] - 1 - np.argmin(np.array(blank)[sites.indices[:, ::-1]], axis=1)
        final[np.arange(len(last)), last] = True
    return stops & final, stops & ~final


def sequences_with(names: Sequence[str], marked: SiteMask) -> str:
    """Name the first few sequences that have a marked site."""
    return first_few(list(compress(names, map(np.any, marked))))


def check_inner_stops(
    names: Sequence[str], sites: SiteTokens, inner: SiteMask, code: int, mask_stops: bool
) -> list[str]:
    """Refuse internal stops or, with `mask_stops`, return the note that says they were masked."""
    places = np.argwhere(inner)
    if not len(places):
        return []
    if mask_stops:
        masked = counted(len(places), "stop")
        return [f"Masked {masked} inside sequences as missing data: {sequences_with(names, inner)}."]
    row, site = places[0]
    word = sites.words[sites.indices[row, site]]
    stop = f"the stop codon {word} (genetic code {code})" if is_codon(word) else f"the stop {word!r}"
    others = f", one of {len(places):,} stops inside sequences" if len(places) > 1 else ""
    found = f"sequence {quoted(names[row])} has {stop} at site {site + 1}{others}."
    if is_codon(word) and (shift := _frameshift(names, sites, inner, code)):
        # A short mitochondrial gene often has another open frame by chance.
        if clean := _codes_without_stops(sites, word):
            raise InputError(
                f"{found} Check which of two causes holds. (1) {shift} (2) The genes use another genetic "
                f"code: there is no such stop under {clean}. Give it with --code."
            )
        raise InputError(f"{found} {shift}")
    remedy = "To read stops as missing data, use --mask-stops (mask_stops=True)."
    raise InputError(f"{found} {_other_codes(sites, word)}{remedy}")


def _frameshift(names: Sequence[str], sites: SiteTokens, inner: SiteMask, code: int) -> str:
    """Explain what puts the sequences with stops out of frame; or say nothing, if they may be in frame."""
    stops = {codon for codon, amino_acid in genetic_code(code).items() if amino_acid == STOP}

    def is_open(bases: str) -> bool:
        return stops.isdisjoint(bases[start : start + 3] for start in range(0, len(bases) - 5, 3))

    is_nucleotides = np.array(list(map(is_codon, sites.words)))[sites.indices[:, 0]]
    stopped = np.flatnonzero(inner.any(1) & is_nucleotides)[:_SEQUENCES_EXAMINED]
    rows = ["".join(np.array(sites.words)[sites.indices[row]]) for row in stopped]
    for row, bases in zip(stopped, rows, strict=True):
        before_stop = bases[: 3 * int(inner[row].argmax())]
        gaps = (gap for gap in re.finditer("-+", before_stop) if gap.start() % 3 or gap.end() % 3)
        if (gap := next(gaps, None)) and is_open(bases.replace("-", "")):
            return (
                f"Sequence {quoted(names[row])} has a gap of {counted(len(gap[0]), 'base')} at base "
                f"{gap.start() + 1:,}, which breaks the reading frame: without its gaps it has no such stop. "
                "Align by codons, or remove the columns that shift the frame."
            )
    # One stop is more likely a sequencing error, and a short gene often has another open frame by chance.
    if 2 * inner.any(1).sum() <= is_nucleotides.sum():
        return ""
    for skipped in (1, 2):
        if all(is_open(bases[skipped:]) for bases in rows):
            return (
                f"The reading frame seems to start at base {skipped + 1}, from where there is no such stop. "
                f"Remove {counted(skipped, 'column')} from the start, and trim the end to whole codons."
            )
    opposite = [bases.translate(_COMPLEMENT)[::-1] for bases in rows]
    if any(all(is_open(bases[skipped:]) for bases in opposite) for skipped in range(3)):
        return "The other strand has an open reading frame. Give the sequences' reverse complement, in frame."
    return ""


def _codes_without_stops(sites: SiteTokens, word: str) -> str:
    """List the genetic codes under which no sequence has an internal stop."""
    sense = (code for code in GENETIC_CODES if amino_acids_of(word, code))
    return ", ".join(str(code) for code in sense if not find_stops(sites, code)[1].any())


def _other_codes(sites: SiteTokens, word: str) -> str:
    """Advise on the genetic codes under which this codon is no stop."""
    if clean := _codes_without_stops(sites, word):
        return (
            f"No sequence has a stop inside it under genetic code {clean}: if these genes use one of those, "
            "give it with --code. "
        )
    if sense := [code for code in GENETIC_CODES if amino_acids_of(word, code)]:
        return (
            f"{word} is no stop under genetic code {', '.join(map(str, sense))}, but other stops remain "
            "under each: check the reading frame. "
        )
    return ""
