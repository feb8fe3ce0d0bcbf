"""An alignment as sets of a model's states: the only form in which the likelihood sees data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.row_kinds import check_lengths, check_symbols
from jaxphylo.core.sites import (
    SiteTokens,
    amino_acids_of,
    check_inner_stops,
    find_stops,
    is_codon,
    letter_of,
    number_tokens,
    sequences_with,
    split_characters,
    split_sites,
)
from jaxphylo.core.states import MISSING, StateSpace, compatible_codons, genetic_code
from jaxphylo.core.wording import counted, first_few, naming

PRESENT, ABSENT = 1, 2
_Meaning = tuple[str, Collection[str]]  # a symbol's normalised text, and the states it allows


@dataclass(frozen=True, eq=False)
class Observations:
    """The data as sets of states: `sets[codes[sequence, site]]` marks those that are allowed there.

    Symbol 0 is missing data, and no other symbol allows every state. `resolved` marks the sequences given at
    the space's own resolution, such as codons in a codon space. `presence` tells a residue (PRESENT), even an
    unknown one, from a gap (ABSENT) and from '?' (0).
    """

    codes: Int[np.ndarray, "sequences sites"]
    sets: Bool[np.ndarray, "symbols states"]
    symbols: tuple[str, ...]
    resolved: Bool[np.ndarray, " sequences"]
    presence: Int[np.ndarray, "sequences sites"]
    notes: tuple[str, ...] = ()


def encode(
    alignment: Alignment, space: StateSpace, *, code: int = 1, mask_stops: bool = False
) -> Observations:
    """Read each site as a set of states. `code` translates codons; a codon space has its own."""
    code = space.code if space.kind == "codon" else code
    genetic_code(code)
    with naming(alignment.source):
        if space.kind == "custom":
            sites, meanings = _read_custom(alignment, space)
            notes = []
        elif alignment.problem:
            raise InputError(alignment.problem)
        else:
            sites = split_sites(alignment.names, alignment.rows, alignment.kinds)
            meanings = [_meaning(word, space, code) for word in sites.words]
            notes = _report_masked(alignment.names, sites, code, mask_stops)

    # A stop allows no state, and by now is to be read as missing.
    informative = {text: states for text, states in sorted(meanings) if 0 < len(states) < len(space.states)}
    numbers = {symbol: number for number, symbol in enumerate(informative, start=1)}
    allowed = (space.states, *informative.values())
    own_kind = {"codon": "nucleotides", "rotamer": "rotamers"}.get(space.kind)
    return Observations(
        codes=np.array([numbers.get(symbol, 0) for symbol, _ in meanings], dtype=np.int32)[sites.indices],
        sets=np.array([[state in states for state in space.states] for states in allowed]),
        symbols=("?", *informative),
        resolved=np.array([own_kind in (None, kind) for kind in alignment.kinds]),
        presence=np.array(list(map(_presence, sites.words)), np.int8)[sites.indices],
        notes=tuple(notes),
    )


def _presence(word: str) -> int:
    return ABSENT if not word.strip("-") else PRESENT if word.strip("?") else 0


def _meaning(word: str, space: StateSpace, code: int) -> _Meaning:
    """Find the states that a codon, amino acid or rotamer allows, and its normalised text."""
    if space.kind == "codon" and is_codon(word):
        return word, set(compatible_codons(word)).intersection(space.states)
    if word in space.states:
        return word, {word}
    allowed = amino_acids_of(word, code)
    states = {state for state, each in zip(space.states, space.amino_acids, strict=True) if each in allowed}
    return letter_of(allowed) or word, states


def _report_masked(names: Sequence[str], sites: SiteTokens, code: int, mask_stops: bool) -> list[str]:
    """Write notes on what was observed but is read as missing, and refuse stops that may not be masked."""
    final, inner = find_stops(sites, code)
    notes = check_inner_stops(names, sites, inner, code, mask_stops)
    if ended := int(final.sum()):
        notes.append(f"The stop that ends {counted(ended, 'sequence')} was read as missing data.")
    if rare := [index for index, word in enumerate(sites.words) if word in ("U", "O")]:
        affected = sequences_with(names, np.isin(sites.indices, rare))
        notes.append(f"Selenocysteine (U) and pyrrolysine (O) were read as missing data: {affected}.")
    return notes


def _read_custom(alignment: Alignment, space: StateSpace) -> tuple[SiteTokens, list[_Meaning]]:
    """Cut the sequences into the symbols of a user's own state space, and find the states of each."""
    sets = {state: {state} for state in space.states}
    sets |= {symbol: set(members) for symbol, members in space.ambiguity if symbol not in MISSING}
    widths = {len(symbol) for symbol in sets}
    width = max(widths) if len(widths) == 1 else 0
    for missing in MISSING:
        sets |= {missing * repeats: set(space.states) for repeats in (1, *widths)}
    ignore_case = len({symbol.upper() for symbol in sets}) == len(sets)
    fold = str.upper if ignore_case else str
    # Another name for one state, as U is for T, becomes that state.
    meanings = {fold(text): (min(each) if len(each) == 1 else text, each) for text, each in sets.items()}

    rows = [_cut(fold(text), width, meanings) for text in alignment.as_written]
    wanted = f"one of the model's states ({first_few(space.states, 8)})"
    check_symbols(alignment.names, rows, meanings, wanted)
    check_lengths(alignment.names, [len(row) for row in rows], "sites")
    sites = split_characters(["".join(row) for row in rows]) if width == 1 else number_tokens(rows)
    return sites, [meanings[word] for word in sites.words]


def _cut(text: str, width: int, symbols: Collection[str]) -> Sequence[str]:
    """Cut a sequence into its words if they are symbols, else into chunks of the symbols' common width."""
    words = text.split()
    if width != 1 and (not width or all(word in symbols for word in words)):
        return words
    joined = "".join(words)
    return joined if width == 1 else [joined[start : start + width] for start in range(0, len(joined), width)]
