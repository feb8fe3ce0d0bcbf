"""The bundled real genes."""

from dataclasses import replace
from importlib.resources import as_file, files

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree
from jaxphylo.io.alignments import read_alignment
from jaxphylo.io.trees import read_tree

EXAMPLES = ("globin", "lysozyme")


def example(name: str = "globin") -> tuple[Alignment, Tree]:
    """Codons and a tree: "globin" (α and β of five mammals) or "lysozyme" (seven primates)."""
    if name not in EXAMPLES:
        raise InputError(f"There is no example {name!r}. Choose {' or '.join(EXAMPLES)}.")
    folder = files("jaxphylo") / "data"
    with as_file(folder / f"{name}.fasta") as codons, as_file(folder / f"{name}.nwk") as tree:
        return replace(read_alignment(codons), source=codons.name), replace(read_tree(tree), source=tree.name)
