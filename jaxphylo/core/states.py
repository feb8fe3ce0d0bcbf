"""State spaces: codons under a genetic code, amino acids, rotamers, or a user's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Literal

import numpy as np
from Bio.Data.CodonTable import unambiguous_dna_by_id
from jaxtyping import Float

from jaxphylo.core.errors import InputError

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
STOP = "*"
MISSING = ("-", "?")

BASE_SETS = {
    **{base: base for base in "TCAG"},
    **{"Y": "TC", "R": "AG", "W": "TA", "S": "CG", "K": "TG", "M": "CA"},
    **{"B": "TCG", "D": "TAG", "H": "TCA", "V": "CAG"},
    **dict.fromkeys(("N", *MISSING), "TCAG"),
}

# Selenocysteine (U) and pyrrolysine (O) are states of no model, so they count as missing.
AMINO_ACID_SETS = {
    **{amino_acid: amino_acid for amino_acid in AMINO_ACIDS},
    **{"B": "ND", "Z": "QE", "J": "IL"},
    **dict.fromkeys(("X", "U", "O", *MISSING), AMINO_ACIDS),
}

# In the other tables, one codon is a stop or an amino acid according to its context.
GENETIC_CODES = tuple(
    number
    for number, table in sorted(unambiguous_dna_by_id.items())
    if table.forward_table.keys().isdisjoint(table.stop_codons)
)


@dataclass(frozen=True, repr=False)
class StateSpace:
    """The states of a model, in the order of its rate matrix.

    `amino_acids` gives each state's amino acid, and `code` a codon space's NCBI table. `ambiguity` pairs each
    extra symbol of a custom space with the states it stands for.
    """

    states: tuple[str, ...]
    kind: Literal["codon", "protein", "rotamer", "custom"]
    amino_acids: tuple[str, ...] = ()
    code: int = 1
    ambiguity: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @cached_property
    def same_amino_acid(self) -> Float[np.ndarray, "states states"]:
        """1 where two states have the same amino acid, and 0 elsewhere."""
        return np.equal.outer(self.amino_acids, self.amino_acids).astype(float)

    def __repr__(self) -> str:
        return f"<StateSpace of {len(self.states)} {self.kind} states>"


@cache
def genetic_code(code: int) -> dict[str, str]:
    """Map all 64 codons, in TCAG order, to their amino acid or `STOP`."""
    if code not in GENETIC_CODES:
        raise InputError(
            f"Genetic code {code!r} is not an NCBI table with unambiguous stop codons. "
            f"Choose one of {', '.join(map(str, GENETIC_CODES))}."
        )
    sense = unambiguous_dna_by_id[code].forward_table
    return {codon: sense.get(codon, STOP) for codon in compatible_codons("NNN")}


def compatible_codons(codon: str) -> list[str]:
    """List the codons, stops included, that three IUPAC bases may stand for."""
    return ["".join(bases) for bases in product(*(BASE_SETS[base] for base in codon))]


@cache
def codon_space(code: int = 1) -> StateSpace:
    """The sense codons of an NCBI genetic code, in TCAG order."""
    sense = {codon: amino_acid for codon, amino_acid in genetic_code(code).items() if amino_acid != STOP}
    return StateSpace(tuple(sense), "codon", tuple(sense.values()), code)


@cache
def protein_space() -> StateSpace:
    """The 20 amino acids, in PAML's order."""
    return StateSpace(tuple(AMINO_ACIDS), "protein", tuple(AMINO_ACIDS))


@cache
def rotamer_space() -> StateSpace:
    """The 55 χ1 states of RAM55: A, R1, R2, R3, N1, ... Ala and Gly have one state, and Pro has two."""
    suffixes: dict[str, Sequence[str]] = {"A": [""], "G": [""], "P": "12"}
    states = tuple(letter + suffix for letter in AMINO_ACIDS for suffix in suffixes.get(letter, "123"))
    return StateSpace(states, "rotamer", tuple(state[0] for state in states))


def custom_space(states: Sequence[str], ambiguity: Mapping[str, Sequence[str]] | None = None) -> StateSpace:
    """Check a user's own states, and symbols for sets of them. The four bases get IUPAC's symbols too."""
    states = tuple(states)
    sets = {symbol: tuple(members) for symbol, members in (ambiguity or {}).items()}
    seen = set(MISSING)
    for symbol in (*states, *(symbol for symbol in sets if symbol not in MISSING)):
        if not isinstance(symbol, str) or symbol.split() != [symbol] or symbol in seen:
            raise InputError(
                f"{symbol!r} cannot name a state or a set of states. Use each symbol once, as text without "
                "white space; '-' and '?' are kept for missing data."
            )
        seen.add(symbol)
    if len(states) < 2:
        raise InputError("A state space needs at least two states.")
    for symbol, members in sets.items():
        if not members or not all(member in states for member in members):
            raise InputError(f"The symbol {symbol!r} must stand for some of the states {', '.join(states)}.")
    state_of_base = {state.upper().replace("U", "T"): state for state in states}
    if len(states) == 4 and state_of_base.keys() == set("TCAG"):
        taken = {symbol.upper() for symbol in seen}
        for symbol, bases in (BASE_SETS | {"U": "T", "X": "TCAG"}).items():
            if symbol not in taken:
                sets[symbol] = tuple(state_of_base[base] for base in bases)
    return StateSpace(states, "custom", ambiguity=tuple(sets.items()))
