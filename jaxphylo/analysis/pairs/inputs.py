"""The proteins of an analysis, checked without loading JAX."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from jaxphylo.analysis.pairs.options import PairOptions
from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.wording import quoted
from jaxphylo.io.proteins import as_protein, as_proteins

MOST_RESIDUES = 3000
MOST_PROTEINS = 1000
# Fewer atoms do not fix a superposition.
FEWEST_ATOMS = 5


def usable(given: Any, options: PairOptions) -> Protein:
    protein = as_protein(given)
    if len(protein) > MOST_RESIDUES:
        raise InputError(
            f"{protein.source}: {quoted(protein.name)} has {len(protein):,} residues, over the limit of "
            f"{MOST_RESIDUES:,}. Cut it into domains."
        )
    if protein.coordinates is None:
        if options.structure_only:
            raise InputError(f"{protein.source}: --structure-only needs structures, not sequences.")
    elif len(protein) < FEWEST_ATOMS and not options.sequence_only:
        raise InputError(
            f"{protein.source}: {quoted(protein.name)} has fewer than {FEWEST_ATOMS} residues, too few to "
            "superpose. Choose another chain."
        )
    return protein


def usable_family(inputs: Iterable[Any] | Mapping[str, Any], options: PairOptions) -> list[Protein]:
    """With distinct names: where two are the same, their paths, and failing that a number."""
    if isinstance(inputs, Mapping):
        proteins = [replace(as_protein(given), name=str(name)) for name, given in inputs.items()]
    else:
        each_given = [inputs] if isinstance(inputs, str | os.PathLike | Protein) else inputs
        proteins = [protein for given in each_given for protein in as_proteins(given)]
    if not 2 <= len(proteins) <= MOST_PROTEINS:
        raise InputError(f"Distances need from 2 to {MOST_PROTEINS:,} proteins, not {len(proteins):,}.")
    sources = Counter(name for name, _ in {(protein.name, protein.source) for protein in proteins})
    named: dict[str, Protein] = {}
    for protein in proteins:
        name = stem = protein.name if sources[protein.name] == 1 else f"{protein.source}:{protein.name}"
        copy = 1
        while name in named:
            name = f"{stem}_{(copy := copy + 1)}"
        named[name] = usable(replace(protein, name=name), options)
    return list(named.values())
