"""Accept paths, plain Python values and Biopython's objects wherever ours are expected.

Biopython's are recognised by their attributes, which saves importing it.
"""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import naming
from jaxphylo.io.alignments import DataSet, alignment_name, read_alignment
from jaxphylo.io.files import FilePath, distinct_names
from jaxphylo.io.newick import Node, assemble, split_labels
from jaxphylo.io.nexus import unquoted
from jaxphylo.io.parsed import NamedSequences
from jaxphylo.io.trees import parse_newick, read_tree


@runtime_checkable
class SeqRecord(Protocol):
    """Biopython's named sequence."""

    @property
    def id(self) -> str | None: ...
    @property
    def seq(self) -> object: ...


class PhyloTree(Protocol):
    """A Bio.Phylo tree or clade."""

    @property
    def root(self) -> object: ...


class Named(NamedTuple):
    """An alignment, or its path, under the name that tells it from the others of its batch."""

    name: str
    given: "AlignmentLike"


AlignmentLike: TypeAlias = Alignment | FilePath | Mapping[str, object] | Iterable[SeqRecord] | Named | DataSet
TreeLike: TypeAlias = Tree | FilePath | PhyloTree


def as_alignment(alignment: AlignmentLike, *, read_as: str | None = None) -> Alignment:
    """Convert a path, a mapping of names to sequences, a Biopython alignment, or SeqRecords."""
    if isinstance(alignment, str | os.PathLike):
        return read_alignment(alignment, read_as=read_as)
    if isinstance(alignment, Named):
        return replace(as_alignment(alignment.given, read_as=read_as), name=alignment.name)
    if isinstance(alignment, DataSet):
        alignment = alignment.read()
    if not isinstance(alignment, Alignment):
        return Alignment.from_rows(_sequences_of(alignment), read_as=read_as)
    if read_as is None:
        return alignment
    rows = zip(alignment.names, alignment.as_written, strict=True)
    reread = Alignment.from_rows(rows, alignment.name, read_as, source=alignment.source)
    return replace(alignment, rows=reread.rows, kinds=reread.kinds, problem="")


def named_apart(alignments: Iterable[AlignmentLike]) -> list[AlignmentLike]:
    """Give longer names to the alignments that come from different files of the same name."""
    given, paths = list(alignments), {}
    for place, each in enumerate(given):
        if isinstance(each, str | os.PathLike):
            paths[place] = each
        elif isinstance(each, Alignment) and each.name == alignment_name(each.source) != each.source:
            paths[place] = each.source
    names = distinct_names(list(map(alignment_name, paths.values())), list(paths.values()))
    for place, name in zip(paths, names, strict=True):
        given[place] = Named(name, given[place])
    return given


def _sequences_of(alignment: Any) -> NamedSequences:
    """List the named sequences of a mapping or of Biopython's objects."""
    if isinstance(alignment, Mapping):
        return [(str(name), _sequence_text(sequence)) for name, sequence in alignment.items()]
    if hasattr(alignment, "coordinates"):  # Bio.Align.Alignment keeps its gaps apart from its sequences
        names = [getattr(record, "id", None) or "" for record in alignment.sequences]
        return list(zip(names, alignment, strict=True))
    records: list[Any] = list(alignment) if isinstance(alignment, Iterable) else [None]
    if not all(hasattr(record, "seq") for record in records):
        raise InputError(
            f"This {type(alignment).__name__} is not an alignment. Give a path, a mapping of names to "
            "sequences, a Biopython alignment or a list of SeqRecords."
        )
    return [(record.id or "", _sequence_text(record)) for record in records]


def _sequence_text(sequence: object) -> str:
    """Spell a string, a Seq, a SeqRecord or a list of states as text."""
    sequence = getattr(sequence, "seq", sequence)
    if isinstance(sequence, list | tuple):
        return " ".join(map(str, sequence))
    if isinstance(sequence, str) or getattr(sequence, "defined", False):
        return str(sequence)
    raise InputError(
        f"A sequence is a {type(sequence).__name__} without letters. Give each sequence as a string or a Seq."
    )


def as_tree(tree: TreeLike) -> Tree:
    """Convert a path, Newick text, or a Bio.Phylo tree or clade."""
    if isinstance(tree, Tree):
        return tree
    if isinstance(tree, str) and _is_newick_text(tree):
        return parse_newick(tree)
    if isinstance(tree, str | os.PathLike):
        return read_tree(tree)
    root = getattr(tree, "root", None)
    if not hasattr(root, "clades"):
        raise InputError(
            f"This {type(tree).__name__} is not a tree. Give a path, Newick text or a Bio.Phylo tree."
        )
    with naming("tree"):
        converted = assemble(_nodes_of(root))
    return replace(converted, digest=hashlib.sha256(converted.newick().encode()).hexdigest())


def _is_newick_text(text: str) -> bool:
    looks_like_it = text.lstrip().startswith(("(", "[")) or "\n" in text or text.rstrip().endswith(";")
    return looks_like_it and not os.path.exists(text)


def _nodes_of(root: Any) -> list[Node]:
    """List the nodes of a Bio.Phylo clade, parents first."""
    nodes: list[Node] = []
    pending = [(root, -1)]
    while pending:
        clade, parent = pending.pop()
        name, labels = split_labels(unquoted(clade.name or ""))  # Bio.Nexus leaves the quotes on
        if labels and not name and not clade.clades:
            raise InputError(
                f"Biopython kept only the label {labels[0]} of a tip's name. Use read_tree instead."
            )
        support = getattr(clade, "confidence", None)
        if not name and clade.clades and support is not None:
            name = f"{float(support):g}"
        length = math.nan if clade.branch_length is None else float(clade.branch_length)
        pending += [(child, len(nodes)) for child in reversed(clade.clades)]
        nodes.append(Node(parent, name, length, labels))
    return nodes
