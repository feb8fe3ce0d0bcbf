"""The bundled real genes and structures."""

from dataclasses import replace
from importlib.resources import as_file, files

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.tree import Tree
from jaxphylo.io.alignments import read_alignment
from jaxphylo.io.structures import read_structure
from jaxphylo.io.trees import read_tree

EXAMPLES = ("globin", "lysozyme")
GLOBINS = ("human_alpha", "human_beta", "earthworm_a", "earthworm_b", "earthworm_c", "earthworm_d")


def example(name: str = "globin") -> tuple[Alignment, Tree]:
    """Codons and a tree: "globin" (α and β of five mammals) or "lysozyme" (seven primates)."""
    if name not in EXAMPLES:
        raise InputError(f"There is no example {name!r}. Choose {' or '.join(EXAMPLES)}.")
    folder = files("jaxphylo") / "data"
    with as_file(folder / f"{name}.fasta") as codons, as_file(folder / f"{name}.nwk") as tree:
        return replace(read_alignment(codons), source=codons.name), replace(read_tree(tree), source=tree.name)


def example_structures() -> dict[str, Protein]:
    """The Cα atoms of six haemoglobin chains: human_alpha, human_beta, and earthworm_a to earthworm_d."""
    structures = {}
    for name in GLOBINS:
        with as_file(files("jaxphylo") / "data" / "globins" / f"{name}.pdb") as path:
            structures[name] = replace(read_structure(path), source=path.name)
    return structures
