"""State frequencies counted from the data, by codeml's conventions."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxphylo.core.errors import InputError
from jaxphylo.core.observations import Observations
from jaxphylo.core.states import BASE_SETS, StateSpace
from jaxphylo.models.codon import codons
from jaxphylo.models.model import Model
from jaxphylo.models.nucleotide import BASES
from jaxphylo.models.rate_model import RateModel

Chosen = slice | Int[np.ndarray, " sequences"]


def equal_frequencies(space: StateSpace) -> Float[np.ndarray, " states"]:
    return np.full(len(space.states), 1 / len(space.states))


def default_frequencies(model: RateModel) -> Float[np.ndarray, " counted_states"]:
    """Return the frequencies to use where there are no data: the model's own, else equal ones."""
    return equal_frequencies(model.counted_space) if model.frequencies is None else model.frequencies


def frequencies_without_data(model: Model, remedy: str) -> Float[np.ndarray, " counted_states"] | None:
    """Return the frequencies that a model asks for, or None for its own. Refuse those that need data."""
    if model.freqs not in (None, "equal", "model"):
        raise InputError(f"The frequencies asked for ({model.freqs}) come from real data. {remedy}")
    return equal_frequencies(model.rate_model.counted_space) if model.freqs == "equal" else None


def count_frequencies(scheme: str, space: StateSpace, data: Observations) -> Float[np.ndarray, " states"]:
    """Count frequencies over all sequences, with no pseudocounts. Codons and bases count only in DNA."""
    if scheme == "equal":
        return equal_frequencies(space)
    codes = data.codes if scheme in ("amino", "observed") else data.codes[data.resolved]
    if not len(codes):
        raise InputError(f"--freqs {scheme} counts codons, and there are only proteins. Use equal or amino.")
    counts = np.bincount(codes.ravel(), minlength=len(data.sets)).astype(float)
    if scheme in ("f61", "observed"):
        return _maximum_likelihood(counts, data.sets)
    if scheme == "amino":
        members = np.equal.outer(space.amino_acids, sorted(set(space.amino_acids)))
        return members / members.sum(0) @ _maximum_likelihood(counts, data.sets @ members)
    triplets = [symbol if len(symbol) == 3 else "???" for symbol in data.symbols]
    sets = np.array([[[base in BASE_SETS[c[i]] for base in BASES] for c in triplets] for i in range(3)])
    if scheme == "f1x4":
        by_position = np.tile(_maximum_likelihood(np.tile(counts, 3), np.concatenate(sets)), (3, 1))
    else:
        by_position = np.stack([_maximum_likelihood(counts, position) for position in sets])
    bases = codons(space.code).bases
    if scheme == "cf3x4":
        return _with_margins(bases, by_position)
    products = by_position[np.arange(3), bases].prod(1)
    return products / products.sum()


def _with_margins(
    bases: Int[np.ndarray, "codons 3"], observed: Float[np.ndarray, "3 4"]
) -> Float[np.ndarray, " codons"]:
    """Find the product over positions that has the observed base frequencies, though it leaves out stops.

    That is CF3x4 (Kosakovsky Pond et al. 2010), here by iterative proportional fitting.
    """
    frequencies = np.ones(len(bases))
    for _ in range(1000):
        previous = frequencies
        for wanted, column in zip(observed, bases.T, strict=True):
            margins = np.maximum(np.bincount(column, frequencies, 4), 1e-300)
            frequencies = frequencies * (wanted / margins)[column]
        if np.abs(frequencies - previous).max() < 1e-12:
            break
    return frequencies / frequencies.sum()


def family_frequencies(
    model: RateModel, data: Observations, chosen: Chosen = slice(None)
) -> Float[np.ndarray, " states"]:
    """Divide the model's amino acid frequencies among their states, as in the data and the pseudocounts."""
    same, own = model.space.same_amino_acid, np.asarray(model.frequencies)
    counts = state_counts(data, chosen) + (model.pseudocounts or 0) * own / (same @ own)
    return (same @ own) * counts / (same @ counts)


def state_counts(data: Observations, chosen: Chosen = slice(None)) -> Float[np.ndarray, " states"]:
    """Count the sites that show just one state."""
    counts = np.bincount(data.codes[chosen].ravel(), minlength=len(data.sets))
    return np.where(data.sets.sum(1) == 1, counts, 0.0) @ data.sets


def _maximum_likelihood(
    counts: Float[np.ndarray, " symbols"], sets: Bool[np.ndarray, "symbols states"]
) -> Float[np.ndarray, " states"]:
    """Estimate frequencies from ambiguous symbols by EM, starting from the unambiguous counts."""
    informative = (counts > 0) & ~sets.all(1)
    counts, sets = counts[informative], sets[informative]
    if not len(counts):
        return np.full(sets.shape[1], 1 / sets.shape[1])
    frequencies = (counts * (sets.sum(1) == 1)) @ sets
    # A symbol none of whose states is seen on its own must still be possible.
    frequencies += (counts * (sets @ frequencies == 0) / sets.sum(1)) @ sets
    for _ in range(1000):
        previous = frequencies
        frequencies = frequencies * ((counts / (sets @ frequencies)) @ sets) / counts.sum()
        if np.abs(frequencies - previous).max() < 1e-12:
            break
    return frequencies
