"""Proteins evolved under the pair model, one insertion or deletion at a time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.states import AMINO_ACIDS
from jaxphylo.core.tree import Tree
from jaxphylo.structures.models.pair import jtt

_LETTERS = np.array(list(AMINO_ACIDS))


def equilibrium_protein(length: int, rates: Mapping[str, float], random: np.random.Generator) -> Protein:
    """Draw a protein at equilibrium: independent letters, and atoms in a Gaussian cloud."""
    letters = random.choice(_LETTERS, length, p=np.asarray(jtt().frequencies))
    return Protein("ancestor", "".join(letters), random.normal(size=(length, 3)) * _equilibrium_sd(rates))


def descendant(
    parent: Protein, t: float, rates: Mapping[str, float], random: np.random.Generator, between: bool = False
) -> tuple[Protein, Int[np.ndarray, " residues"]]:
    """Evolve a protein for time t. Return it, and each residue's index in the parent, or -1.

    With `between`, a new atom starts midway between its neighbours, and not anywhere in the cloud.
    """
    lineage, atoms = list(range(len(parent))), list(np.asarray(parent.coordinates))
    # An atom drifts only when it is needed, from the time at which it was last placed.
    times, now = [0.0] * len(parent), 0.0

    def drifted(start: np.ndarray, span: float | np.ndarray) -> np.ndarray:
        correlation = np.exp(-rates["theta"] * span)
        noise = random.normal(size=start.shape) * _equilibrium_sd(rates) * np.sqrt(1 - correlation**2)
        return correlation * start + noise

    while True:
        births, deaths = rates["lambda"] * (len(lineage) + 1), rates["mu"] * len(lineage)
        if (now := now + random.exponential(1 / (births + deaths))) > t:
            break
        if random.random() * (births + deaths) >= births:
            place = int(random.integers(len(lineage)))
            del lineage[place], atoms[place], times[place]
            continue
        place = int(random.integers(len(lineage) + 1))
        neighbours = range(max(place - 1, 0), min(place + 1, len(lineage))) if between else ()
        for each in neighbours:
            atoms[each], times[each] = drifted(atoms[each], now - times[each]), now
        if neighbours:
            atoms.insert(place, np.mean([atoms[each] for each in neighbours], 0))
        else:
            atoms.insert(place, drifted(np.zeros(3), np.inf))
        lineage.insert(place, -1)
        times.insert(place, now)
    if not lineage:
        raise InputError("A simulated chain lost all its residues. Use a longer root, or lower mu.")
    origins = np.array(lineage, int)
    frequencies, values, vectors = map(np.asarray, jtt())
    transitions = np.maximum((vectors * np.exp(values * t)) @ vectors.T * frequencies, 0)
    # An inserted letter starts at equilibrium, and so is still there at the end.
    before = np.array([*(AMINO_ACIDS.find(letter) for letter in parent.sequence), -1])[origins]
    cumulative = np.vstack([transitions, frequencies])[before].cumsum(1)
    letters = _LETTERS[(cumulative <= random.random((len(origins), 1)) * cumulative[:, -1:]).sum(1)]
    coordinates = drifted(np.array(atoms), t - np.array(times)[:, None])
    return Protein("descendant", "".join(letters), coordinates), origins


def evolve_family(
    tree: Tree, root: Protein, rates: Mapping[str, float], random: np.random.Generator, between: bool = False
) -> tuple[list[Protein], list[str]]:
    """Evolve a protein along the tree. Return each node's, and its sequence in the true alignment."""
    proteins, columns = {len(tree.parents) - 1: root}, {len(tree.parents) - 1: list(range(len(root)))}
    # Columns are a linked list, in which a new one follows that of the residue before it.
    following = {column: column + 1 for column in range(-1, len(root) - 1)} | {len(root) - 1: -1}
    for node in reversed(range(len(tree.parents) - 1)):
        parent = int(tree.parents[node])
        proteins[node], origins = descendant(proteins[parent], tree.lengths[node], rates, random, between)
        columns[node], last = [], -1
        for origin in origins.tolist():
            column = columns[parent][origin] if origin >= 0 else len(following)
            if origin < 0:
                following[column], following[last] = following[last], column
            columns[node].append(last := column)
    order: dict[int, int] = {}
    column = -1
    while (column := following[column]) != -1:
        order[column] = len(order)
    rows = np.full((len(tree.parents), len(order)), "-")
    for node, protein in proteins.items():
        rows[node, [order[column] for column in columns[node]]] = list(protein.sequence)
    named = [replace(proteins[node], name=name, source=name) for node, name in enumerate(tree.names)]
    return named, list(map("".join, rows.tolist()))


def _equilibrium_sd(rates: Mapping[str, float]) -> float:
    """Return a coordinate's standard deviation at equilibrium."""
    return float(np.sqrt(rates["sigma2"] / (2 * rates["theta"])))
