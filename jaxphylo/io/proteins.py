"""Proteins from whatever holds them: structures, FASTA sequences, or Biopython's objects."""

import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Protocol, TypeAlias, runtime_checkable

from jaxphylo.core.alignment import check_size
from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.row_kinds import read_kinds
from jaxphylo.core.wording import naming, quoted
from jaxphylo.io.convert import SeqRecord
from jaxphylo.io.fasta import is_fasta, split_fasta
from jaxphylo.io.files import FilePath
from jaxphylo.io.structures import parse_structure, split_chain
from jaxphylo.io.text import read_text


@runtime_checkable
class PdbEntity(Protocol):
    """A Bio.PDB structure, model or chain."""

    def get_residues(self) -> object: ...
    def get_full_id(self) -> tuple[object, ...]: ...


ProteinLike: TypeAlias = Protein | FilePath | SeqRecord | PdbEntity
ProteinsLike: TypeAlias = ProteinLike | Iterable[ProteinLike] | Mapping[str, ProteinLike]


def as_proteins(given: ProteinLike) -> list[Protein]:
    """Convert FILE or FILE:CHAIN, a SeqRecord, or a Bio.PDB structure, model or chain."""
    if isinstance(given, Protein):
        return [given]
    if isinstance(given, str | os.PathLike):
        return _from_file(*split_chain(given))
    if isinstance(given, SeqRecord):
        return [_from_sequence(str(given.id), str(given.seq), str(given.id), "")]
    if isinstance(given, PdbEntity):
        return [_from_biopython(given)]
    raise InputError(
        f"This {type(given).__name__} is not a protein. Give a path, a SeqRecord or a Bio.PDB chain."
    )


def as_protein(given: ProteinLike) -> Protein:
    """Convert as `as_proteins` does, and refuse a file of several sequences."""
    first, *others = as_proteins(given)
    if others:
        raise InputError(
            f"{first.source}: there are {1 + len(others)} sequences. "
            f"Choose one, as in FILE:{first.name.split()[0]}."
        )
    return first


def named_proteins(inputs: ProteinsLike, taken: Collection[str] = ()) -> list[Protein]:
    """Convert proteins, and tell apart any of the same name by their paths, or failing that by a number."""
    if isinstance(inputs, Mapping):
        proteins = [replace(as_protein(given), name=str(name)) for name, given in inputs.items()]
    elif isinstance(inputs, str | os.PathLike | Protein | SeqRecord | PdbEntity):  # Most are iterable too.
        proteins = as_proteins(inputs)
    else:
        proteins = [protein for given in inputs for protein in as_proteins(given)]
    sources = Counter(name for name, _ in {(protein.name, protein.source) for protein in proteins})
    named: dict[str, Protein] = {}
    copies: Counter[str] = Counter()
    for protein in proteins:
        name = stem = protein.name if sources[protein.name] == 1 else f"{protein.source}:{protein.name}"
        while name in named or name in taken:
            copies[stem] += 1
            name = f"{stem}_{copies[stem] + 1}"
        named[name] = replace(protein, name=name)
    return list(named.values())


def _from_file(path: str, part: str | None) -> list[Protein]:
    """Read a structure's chain, or a FASTA file's sequences. `part` chooses one."""
    text, digest = read_text(path)
    if not is_fasta(text):
        return [parse_structure(text, digest, path, part)]
    with naming(path):
        rows = [(" ".join(name.split()), row) for name, row in split_fasta(text).rows]
        if not all(name for name, _ in rows):
            raise InputError("a sequence has no name. Write one after each '>'.")
        if part and not (rows := [row for row in rows if part in (row[0], row[0].split()[0])]):
            raise InputError(f"no sequence is named {quoted(part)}. Give the first word of its header.")
        check_size(len(rows), sum(len(row) for _, row in rows))
    return [_from_sequence(name, row, path, digest) for name, row in rows]


def _from_sequence(name: str, text: str, source: str, digest: str) -> Protein:
    """Make a protein of a sequence, without its gaps, position numbers, rotamer states and final stop."""
    if text.lower() != text != text.upper():  # as one-character rotamers are
        reading = read_kinds([name], [re.sub(r"(?<!\S)\d+(?!\S)", "", text)], None)
        text = reading.rows[0] if reading.kinds == ("rotamers",) else text
    sequence = re.sub(r"[\s\d.~-]", "", text).rstrip("*").replace("?", "X").replace("!", "X")
    if len(sequence) > 20 and len(re.findall("[ACGTUN]", sequence.upper())) > 0.95 * len(sequence):
        raise InputError(f"{source}: {quoted(name)} is made of nucleotides. Translate it.")
    return Protein(name, sequence, source=source, digest=digest)


def _from_biopython(entity: PdbEntity) -> Protein:
    """Convert by way of mmCIF, so that the same checks apply as to a file."""
    from Bio.PDB import MMCIFIO

    writer, text = MMCIFIO(), io.StringIO()
    writer.set_structure(entity)
    writer.save(text)
    structure, *below = entity.get_full_id()
    name = "_".join(map(str, [structure, *below[1:]]))
    digest = hashlib.sha256(text.getvalue().encode()).hexdigest()
    # Biopython names the block after the structure, whose id need not be valid in mmCIF.
    block = "data_structure\n" + text.getvalue().partition("\n")[2]
    return replace(parse_structure(block, digest, name, None), name=name)
