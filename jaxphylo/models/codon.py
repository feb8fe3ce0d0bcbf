"""The codon model M0 (Goldman & Yang 1994) and its amino acid form M6 (Yang, Nielsen & Hasegawa 1998)."""

from dataclasses import replace
from functools import cache

import numpy as np
from jaxtyping import Bool, Int

from jaxphylo.core.states import StateSpace, codon_space, protein_space
from jaxphylo.models.parameters import KAPPA, OMEGA
from jaxphylo.models.substitution import Model, reversible_model

BASES = "TCAG"


def codon_bases(space: StateSpace) -> Int[np.ndarray, "states 3"]:
    return np.array([[BASES.index(base) for base in codon] for codon in space.states])


def _changes(space: StateSpace) -> tuple[Bool[np.ndarray, "states states"], ...]:
    """The pairs of codons that differ at one base, by transitions only, and in their amino acid."""
    bases = codon_bases(space)
    one_base = (bases[:, None] != bases).sum(-1) == 1
    transition = (bases[:, None] // 2 == bases // 2).all(-1)
    return one_base, transition, np.not_equal.outer(space.amino_acids, space.amino_acids)


@cache
def m0(code: int) -> Model:
    space = codon_space(code)
    one_base, transition, replacement = _changes(space)
    return reversible_model("M0", space, one_base.astype(float), {OMEGA: replacement, KAPPA: transition})


@cache
def m6(code: int) -> Model:
    """Only replacements are seen, so ω cancels."""
    space = codon_space(code)
    one_base, transition, replacement = _changes(space)
    over_codons = reversible_model("M6", space, (one_base & replacement).astype(float), {KAPPA: transition})
    return replace(over_codons, space=protein_space())
