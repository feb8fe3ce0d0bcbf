"""Read an alignment in whichever format its content shows."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import counted, naming, quoted
from jaxphylo.io.blocks import STOCKHOLM, read_clustal, read_stockholm
from jaxphylo.io.fasta import is_fasta, read_fasta
from jaxphylo.io.nexus import is_nexus, read_nexus
from jaxphylo.io.phylip import HEADER, read_phylip
from jaxphylo.io.records import Records
from jaxphylo.io.text import read_text

# Dots before these are often part of the name, as in gene.1.fasta and gene.2.fasta.
_SUFFIXES = re.compile(r"(?<=.)(?:\.(?:aln|fa|fas|fasta))?(?:\.[A-Za-z]\w*)?(?:\.gz)?$", re.IGNORECASE)
_CLUSTAL = re.compile(r"CLUSTAL|MUSCLE|PROBCONS|MSAPROBS|Kalign|Biopython", re.IGNORECASE)


def read_alignment(path: str | os.PathLike[str], *, read_as: str | None = None) -> Alignment:
    """Read FASTA, A2M, PHYLIP, NEXUS, Clustal or Stockholm, gzipped or not.

    `read_as` is "codons", "protein" or "rotamers"; by default the rows' content decides.
    """
    (text, digest), source = read_text(path), os.fspath(path)
    with naming(source):
        records = _read_records(text, source)
    return _alignment(records, alignment_name(path), read_as, source, digest)


@dataclass(frozen=True)
class DataSet:
    """One of a file's PHYLIP alignments. It is read in its turn, so that a fault in it is its alone."""

    name: str
    text: str
    first_line: int
    read_as: str | None
    source: str
    digest: str
    notes: tuple[str, ...]

    def read(self) -> Alignment:
        with naming(self.source):
            records = read_phylip(self.text, self.first_line)
        noted = records._replace(notes=(*self.notes, *records.notes))
        return _alignment(noted, self.name, self.read_as, self.source, self.digest)


def read_data_sets(path: str, count: int, read_as: str | None = None) -> list[DataSet]:
    """The first few of the PHYLIP alignments in one file, as codeml's `ndata` takes them."""
    text, digest = read_text(path)
    lines = text.split("\n")
    starts = [number for number, line in enumerate(lines) if HEADER.fullmatch(line)]
    if len(starts) < count:
        raise InputError(
            f"{path}: it has {counted(len(starts), 'PHYLIP header')}, and ndata = {count}. Correct ndata, or "
            "begin each data set with its numbers of rows and sites."
        )
    name = alignment_name(path)
    notes = (f"Read the first {count:,} of the file's {len(starts):,} data sets.",) * (len(starts) > count)
    return [
        DataSet(
            f"{name}.{number}",
            "\n".join(lines[start:end]),
            start + 1,
            read_as,
            f"{path}, data set {number}",
            digest,
            notes,
        )
        for number, start, end in zip(range(1, count + 1), starts, [*starts[1:], None], strict=False)
    ]


def _alignment(records: Records, name: str, read_as: str | None, source: str, digest: str) -> Alignment:
    alignment = Alignment.from_rows(
        records.rows, name, read_as or records.read_as, source=source, digest=digest
    )
    tree = records.tree and replace(records.tree, source=source, digest=digest)
    return replace(alignment, tree=tree, notes=(*records.notes, *alignment.notes))


def alignment_name(path: str | os.PathLike[str]) -> str:
    """The file's name without its suffixes."""
    return _SUFFIXES.sub("", Path(path).name)


def _read_records(text: str, file_name: str) -> Records:
    first_line = text.lstrip().partition("\n")[0]
    if not first_line:
        raise InputError("the file is empty. Give an alignment with at least one row.")
    if is_nexus(first_line):
        return read_nexus(text)
    if STOCKHOLM.match(first_line):
        return read_stockholm(text)
    if is_fasta(text):
        return read_fasta(text, named_a2m=file_name.lower().removesuffix(".gz").endswith((".a2m", ".a3m")))
    if HEADER.fullmatch(first_line):
        return read_phylip(text)
    if _CLUSTAL.match(first_line):
        return read_clustal(text)
    raise InputError(
        f"the first line, {quoted(first_line, 40)}, does not begin a FASTA, PHYLIP, NEXUS, Clustal or "
        "Stockholm alignment. Remove any text above the data, or convert the file to FASTA."
    )
