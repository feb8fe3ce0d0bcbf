"""`simulate`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.checks import LARGEST_SEED, check_count
from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.status import Record
from jaxphylo.core.tree import Tree
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.options.declaring import takes
from jaxphylo.options.simulation import SimulateOptions
from jaxphylo.report.page import Page, Shown
from jaxphylo.runtime.jobs import Plan
from jaxphylo.runtime.provenance import provenance
from jaxphylo.runtime.scheduler import in_order, stream
from jaxphylo.sequences.evolve import evolve_alignment
from jaxphylo.simulation.recipe import TREE_LENGTH, Recipe
from jaxphylo.simulation.structures import equilibrium_protein, evolve_family
from jaxphylo.simulation.trees import birth_death_tree, random_tree

MOST_REPLICATES = 1_000_000
MOST_INDELS = 10_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Shown):
    """One replicate: its data, and the truth behind them.

    `alignment` is what would be observed: masked sequences are amino acids, and discarded ones all missing.
    `complete` has every tip's true sequence, and `ancestors` the inner nodes', under their names in `tree`.
    `structures` has the tips that were kept, where a masked one is only a sequence.
    """

    name: str
    tree: Tree
    alignment: Alignment
    complete: Alignment
    ancestors: Alignment
    parameters: dict[str, float]
    site_classes: Int[np.ndarray, " sites"] | None = None
    structures: dict[str, Protein] = field(default_factory=dict)
    ancestral_structures: dict[str, Protein] = field(default_factory=dict)
    provenance: Record = field(default_factory=dict)

    def to_dict(self) -> Record:
        """Return plain values, as `--json` prints them."""
        alignments = {"alignment": self.alignment, "complete": self.complete, "ancestors": self.ancestors}
        return {
            "name": self.name,
            "status": "converged",
            "parameters": self.parameters,
            "tree": self.tree.newick(),
            **{key: dict(zip(each.names, each.rows, strict=True)) for key, each in alignments.items()},
            "site_classes": None if self.site_classes is None else (self.site_classes + 1).tolist(),
            "coordinates": {
                n: p.coordinates.round(3).tolist()
                for n, p in self.structures.items()
                if p.coordinates is not None
            },
            "provenance": self.provenance,
        }

    def _page(self) -> Page:
        values = [f"{name} {value:g}" for name, value in self.parameters.items()]
        values.append(f"tree length {np.nansum(self.tree.lengths):.4g}")
        return Page(f"{self.name}: {self.alignment.describe()}", [], [", ".join(values)])


@takes(SimulateOptions)
def simulate(model: ModelChoice = SimulateOptions.model, **options: Any) -> list[Simulation]:
    """Evolve sequences or structures along trees, and keep the truth."""
    given = SimulateOptions(model=model, **options)
    recipe, names = Recipe.of(given), replicate_names(given.replicates)
    return list(in_order(stream_simulations(recipe, dict(enumerate(names)), given.seed)))


def replicate_names(replicates: int) -> list[str]:
    """Name the replicates, with as many digits in each so that they sort."""
    check_count("replicates", replicates, MOST_REPLICATES, least=1)
    return [f"replicate{number:0{len(str(replicates))}}" for number in range(1, replicates + 1)]


def stream_simulations(recipe: Recipe, names: dict[int, str], seed: int) -> Iterator[tuple[int, Simulation]]:
    """Yield the replicates with these numbers and names as they end, each with its place among them."""
    check_count("seed", seed, LARGEST_SEED)
    return stream(simulated(recipe, (seed, number), name) for number, name in names.items())


def simulated(recipe: Recipe, seed: tuple[int, ...], name: str) -> Plan[Simulation]:
    """Simulate one replicate, and then mask and discard its sequences."""
    for_tree, for_states, for_masking = np.random.default_rng(seed).spawn(3)
    tree = _tree(recipe, for_tree if recipe.tree_seed is None else np.random.default_rng(recipe.tree_seed))
    # One order for both, so that the sequences lost at one proportion are among those lost at a larger.
    order = for_masking.permutation(tree.tip_names).tolist()
    cut = round(recipe.discard * len(order))
    discarded, masked = set(order[:cut]), order[cut : cut + round(recipe.mask * len(order))]
    classes, proteins = None, dict[str, Protein]()
    if recipe.of_structures:
        complete, ancestors, proteins = _structures(recipe, tree, for_states, name)
    else:
        assert not isinstance(recipe.start, Protein)
        complete, ancestors, classes = yield from evolve_alignment(
            tree, recipe.start, recipe.options, for_states, recipe.frequencies, name
        )
        masked = order if recipe.options.substitution.translates else masked
    seen = _blanked(complete.translate(recipe.code, masked), discarded)
    kept = {
        n: replace(proteins[n], coordinates=None) if n in masked else proteins[n]
        for n in tree.tip_names
        if n in proteins and n not in discarded
    }
    inner = {n: proteins[n] for n in ancestors.names if n in proteins}
    record = provenance(recipe.record() | {"seed": seed[0]}, [(tree.source, tree.digest)])
    return Simulation(name, tree, seen, complete, ancestors, recipe.values, classes, kept, inner, record)


def _tree(recipe: Recipe, random: np.random.Generator) -> Tree:
    """Take or draw the tree, scale it, and name its inner nodes."""
    if recipe.given_tree:
        tree = recipe.given_tree
    elif recipe.trees == "random":
        tree = random_tree(recipe.taxa, 1, random)
    else:
        tree = birth_death_tree(recipe.taxa, 0.0 if recipe.trees == "yule" else recipe.extinction, random)
    if recipe.tree_height is not None:
        scale = recipe.tree_height / (tree.distances_from(len(tree.parents) - 1).max() or 1)
    elif recipe.tree_length is not None or not recipe.given_tree:
        length = TREE_LENGTH if recipe.tree_length is None else recipe.tree_length
        scale = length / (tree.lengths[:-1].sum() or 1)
    else:
        scale = 1
    return tree.with_lengths(np.append(tree.lengths[:-1] * scale, np.nan)).with_inner_names()


def _structures(
    recipe: Recipe, tree: Tree, random: np.random.Generator, name: str
) -> tuple[Alignment, Alignment, dict[str, Protein]]:
    given = recipe.start
    length = given if isinstance(given, int) else len(given)
    if 2 * recipe.values["mu"] * length * np.nansum(tree.lengths) > MOST_INDELS:
        raise InputError(
            f"These rates would make over {MOST_INDELS:,} indels. Lower them, or shorten the tree."
        )
    root = equilibrium_protein(length, recipe.values, random)
    if isinstance(given, Protein):
        atoms = root.coordinates
        if given.coordinates is not None:
            atoms = given.coordinates - given.coordinates.mean(0)
        root = Protein(given.name, given.sequence, atoms)
    proteins, rows = evolve_family(tree, root, recipe.values, random, recipe.insert_between)
    tips, inner = (
        Alignment.from_rows({tree.names[n]: rows[n] for n in nodes}, name, "protein")
        for nodes in (tree.tips, tree.inner)
    )
    return tips, inner, {protein.name: protein for protein in proteins}


def _blanked(alignment: Alignment, names: set[str]) -> Alignment:
    """Replace these sequences with missing data."""

    def blank(row: str) -> str:
        return " ".join("?" * len(row.split())) if " " in row else "?" * len(row)

    rows, written = (
        tuple(blank(row) if name in names else row for name, row in zip(alignment.names, each, strict=True))
        for each in (alignment.rows, alignment.as_written)
    )
    return replace(alignment, rows=rows, as_written=written, digest="")
