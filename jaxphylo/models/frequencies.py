"""State frequencies counted from the data, by codeml's conventions."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.observations import Observations
from jaxphylo.core.states import BASE_SETS, StateSpace
from jaxphylo.models.codon import BASES, codon_bases
from jaxphylo.models.substitution import Model

CODON_SCHEMES = ("equal", "f1x4", "f3x4", "f61", "amino")
OTHER_SCHEMES = ("equal", "observed", "model")


def equal_frequencies(space: StateSpace) -> Float[np.ndarray, " states"]:
    return np.full(len(space.states), 1 / len(space.states))


def count_frequencies(scheme: str, space: StateSpace, data: Observations) -> Float[np.ndarray, " states"]:
    """Pooled over rows, with no pseudocounts. Codons and bases are counted in codon rows only."""
    if scheme == "equal":
        return equal_frequencies(space)
    codes = data.codes if scheme in ("amino", "observed") else data.codes[data.resolved]
    if not len(codes):
        raise InputError(f"--freqs {scheme} counts codons, and there are only proteins. Use equal or amino.")
    counts = np.bincount(codes.ravel(), minlength=len(data.sets)).astype(float)
    if scheme in ("f61", "observed"):
        return _share_out(counts, data.sets)
    if scheme == "amino":
        members = np.equal.outer(space.amino_acids, sorted(set(space.amino_acids)))
        return members / members.sum(0) @ _share_out(counts, data.sets @ members)
    codons = [symbol if len(symbol) == 3 else "???" for symbol in data.symbols]
    sets = np.array([[[base in BASE_SETS[c[i]] for base in BASES] for c in codons] for i in range(3)])
    if scheme == "f1x4":
        by_position = np.tile(_share_out(np.tile(counts, 3), np.concatenate(sets)), (3, 1))
    else:
        by_position = np.stack([_share_out(counts, position) for position in sets])
    products = by_position[np.arange(3), codon_bases(space)].prod(1)
    return products / products.sum()


def family_frequencies(
    model: Model, data: Observations, rows: Any = slice(None)
) -> Float[np.ndarray, " states"]:
    """The model's amino acid frequencies, shared among their states as in these rows and the pseudocounts."""
    same, own = model.space.same_amino_acid, np.asarray(model.frequencies)
    counts = state_counts(data, rows) + (model.pseudocounts or 0) * own / (same @ own)
    return (same @ own) * counts / (same @ counts)


def state_counts(data: Observations, rows: Any = slice(None)) -> Float[np.ndarray, " states"]:
    """Of the sites that show one state."""
    return (
        (np.bincount(data.codes[rows].ravel(), minlength=len(data.sets)) * (data.sets.sum(1) == 1.0))
        @ data.sets
        * 1.0
    )


def _share_out(
    counts: Float[np.ndarray, " symbols"], sets: Bool[np.ndarray, "symbols states"]
) -> Float[np.ndarray, " states"]:
    """Maximum-likelihood frequencies by EM, from the unambiguous counts."""
    informative = (counts > 0) & ~sets.all(1)
    counts, sets = counts[informative], sets[informative]
    if not len(counts):
        return np.full(sets.shape[1], 1 / sets.shape[1])
    frequencies = (counts * (sets.sum(1) == 1)) @ sets
    # A symbol none of whose states is seen on its own must still be possible.
    frequencies += (counts * (sets @ frequencies == 0) / sets.sum(1)) @ sets
    for _ in range(1000):
        previous, frequencies = (
            frequencies,
            frequencies * ((counts / (sets @ frequencies)) @ sets) / counts.sum(),
        )
        if np.abs(frequencies - previous).max() < 1e-12:
            break
    return frequencies
