"""Read an alignment in whichever format its content shows."""

import os
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import counted, naming, quoted
from jaxphylo.io.blocks import MSF, STOCKHOLM, read_clustal, read_msf, read_stockholm
from jaxphylo.io.fasta import is_fasta, read_fasta
from jaxphylo.io.files import FilePath
from jaxphylo.io.nexus import is_nexus, read_nexus
from jaxphylo.io.parsed import BRACKETED_STATES, Parsed
from jaxphylo.io.phylip import HEADER, read_phylip
from jaxphylo.io.text import read_text

_NOT_A_GENE = re.compile(
    r"^\.|^readme|\.(nwk|nw|newick|tre|trees?|treefile|md|tsv|csv|log|ctl)$", re.IGNORECASE
)
# Dots before these are often part of the name, as in gene.1.fasta and gene.2.fasta.
_SUFFIXES = re.compile(r"(?<=.)(?:\.(?:aln|fa|fas|fasta))?(?:\.[A-Za-z]\w*)?(?:\.gz)?$", re.IGNORECASE)
_CLUSTAL = re.compile(r"CLUSTAL|MUSCLE|PROBCONS|MSAPROBS|Kalign|Biopython", re.IGNORECASE)
_LONGEST_TITLE = 20_000


def read_alignment(path: FilePath, *, read_as: str | None = None) -> Alignment:
    """Read FASTA, A2M, PHYLIP, NEXUS, Clustal, Stockholm or MSF, gzipped or not.

    `read_as` is "codons", "protein" or "rotamers"; by default the sequences' content decides.
    """
    (text, digest), source = read_text(path), os.fspath(path)
    with naming(source):
        parsed = _parse(text, source)
    return _alignment(parsed, alignment_name(path), read_as, source, digest)


@dataclass(frozen=True)
class DataSet:
    """One alignment of codeml's `seqfile`, parsed only when needed, so that its errors fail no other."""

    name: str
    text: str
    first_line: int
    read_as: str | None
    source: str
    digest: str
    notes: tuple[str, ...] = ()

    def read(self) -> Alignment:
        """Parse the data set, and refuse what codeml would read otherwise than we can."""
        with naming(self.source):
            if HEADER.fullmatch(self.text.lstrip().partition("\n")[0]):
                parsed = read_phylip(self.text, self.first_line, as_codeml=True)
            else:
                parsed = _parse(self.text, self.source)
            if BRACKETED_STATES in parsed.notes:
                raise InputError("codeml has no sets of states in brackets. Write each as an IUPAC code.")
            if parsed.partitions > 1:
                raise InputError(
                    f"option G, which gives {parsed.partitions} partitions their own rates, is not "
                    "implemented. For one model of all sites, remove G from the header and the lines that "
                    "mark the partitions."
                )
        noted = parsed._replace(notes=(*self.notes, *parsed.notes))
        return _alignment(noted, self.name, self.read_as, self.source, self.digest)


def read_data_sets(path: str, count: int, read_as: str | None = None) -> list[DataSet]:
    """Split a file into `count` alignments, as codeml's `ndata` does. Several must be PHYLIP."""
    (text, digest), name = read_text(path), alignment_name(path)
    if count == 1:
        return [DataSet(name, text, 1, read_as, path, digest)]
    lines = text.split("\n")
    # The last line of option P's counts can look like a header, but no sequence follows it.
    filled = [number for number, line in enumerate(lines) if line.strip()]
    starts = [
        number
        for number, following in pairwise(filled)
        if HEADER.fullmatch(lines[number]) and not HEADER.fullmatch(lines[following])
    ]
    if len(starts) < count:
        raise InputError(
            f"{path}: it has {counted(len(starts), 'PHYLIP header')}, and ndata = {count}. Correct ndata, or "
            "begin each data set with its numbers of sequences and sites."
        )
    note = f"The file has {len(starts):,} data sets, of which only the first ndata are read."
    notes = (note,) if len(starts) > count else ()
    texts = ["\n".join(lines[start:end]) for start, end in pairwise([*starts, len(lines)][: count + 1])]
    return [
        DataSet(f"{name}.{number}", own, start + 1, read_as, f"{path}, data set {number}", digest, notes)
        for number, (own, start) in enumerate(zip(texts, starts, strict=False), start=1)
    ]


def _alignment(parsed: Parsed, name: str, read_as: str | None, source: str, digest: str) -> Alignment:
    alignment = Alignment.from_rows(
        parsed.rows, name, read_as or parsed.read_as, source=source, digest=digest
    )
    tree = parsed.tree and replace(parsed.tree, source=source, digest=digest)
    return replace(alignment, tree=tree, notes=(*parsed.notes, *alignment.notes))


def gene_files_in(folder: FilePath) -> list[Path]:
    """List a folder's files, leaving out trees, notes and tables."""
    try:
        paths = sorted(Path(folder).iterdir())
    except OSError as error:
        raise InputError(
            f"{folder}: {error.strerror}. --donors takes a folder of codon alignments."
        ) from None
    return [path for path in paths if path.is_file() and not _NOT_A_GENE.search(path.name)]


def alignment_name(path: FilePath) -> str:
    """Strip a file's name of its suffixes."""
    return _SUFFIXES.sub("", Path(path).name)


def _parse(text: str, file_name: str) -> Parsed:
    """Recognise the format from the text's start, and parse it."""
    first_line = text.lstrip().partition("\n")[0]
    if not first_line:
        raise InputError("the file is empty. Give an alignment with at least one sequence.")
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
    if MSF.search(text, 0, _LONGEST_TITLE):
        return read_msf(text)
    raise InputError(
        f"the first line, {quoted(first_line, 40)}, does not begin a FASTA, PHYLIP, NEXUS, Clustal, "
        "Stockholm or MSF alignment. Remove any text above the data, or convert the file to FASTA."
    )
