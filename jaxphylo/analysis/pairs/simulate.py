"""Proteins evolved under the pair model, one insertion or deletion at a time."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from jaxphylo.analysis.pairs.target import jtt
from jaxphylo.core.protein import Protein
from jaxphylo.core.states import AMINO_ACIDS

_LETTERS = np.array(list(AMINO_ACIDS))


def equilibrium_protein(length: int, rates: Mapping[str, float], random: np.random.Generator) -> Protein:
    """Independent letters, and atoms in a Gaussian cloud."""
    letters = random.choice(_LETTERS, length, p=np.asarray(jtt().frequencies))
    return Protein("ancestor", "".join(letters), random.normal(size=(length, 3)) * _spread(rates))


def descendant(
    parent: Protein, t: float, rates: Mapping[str, float], random: np.random.Generator
) -> tuple[Protein, Int[np.ndarray, " residues"]]:
    """The protein after time t, and the parent's residue that each of its own comes from, or -1."""
    lineage, left = list(range(len(parent))), t
    while True:
        births, deaths = rates["lambda"] * (len(lineage) + 1), rates["mu"] * len(lineage)
        if (left := left - random.exponential(1 / (births + deaths))) < 0:
            break
        if random.random() * (births + deaths) < births:
            lineage.insert(random.integers(len(lineage) + 1), -1)
        else:
            del lineage[random.integers(len(lineage))]
    origins = np.array(lineage, int)
    frequencies, values, vectors = map(np.asarray, jtt())
    transitions = np.maximum((vectors * np.exp(values * t)) @ vectors.T * frequencies, 0)
    # An inserted residue starts at equilibrium, and so is still there at the end.
    before = np.array([*(AMINO_ACIDS.find(letter) for letter in parent.sequence), -1])[origins]
    cumulative = np.vstack([transitions, frequencies])[before].cumsum(1)
    letters = _LETTERS[(cumulative <= random.random((len(origins), 1)) * cumulative[:, -1:]).sum(1)]
    kept = np.exp(-rates["theta"] * t) * (origins >= 0)[:, None]
    noise = random.normal(size=(len(origins), 3)) * _spread(rates) * np.sqrt(1 - kept**2)
    return Protein(
        "descendant", "".join(letters), kept * np.asarray(parent.coordinates)[origins] + noise
    ), origins


def _spread(rates: Mapping[str, float]) -> float:
    return float(np.sqrt(rates["sigma2"] / (2 * rates["theta"])))
