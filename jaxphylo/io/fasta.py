"""FASTA, and A2M, which looks the same but marks insertions."""

import re
import string
from collections.abc import Iterable

from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import counted, quoted
from jaxphylo.io.newick import read_first_tree
from jaxphylo.io.parsed import BRACKETED_STATES, DOTS_AS_GAPS, STATE_SET, NamedSequences, Parsed

_START = re.compile(r"(?:\s*+[;#].*+)*+\s*+>")
# PIR differs in a line of description under each header, whose letters would pass for residues.
_PIR = re.compile(r"\s*+>(?:[PF]1|[DR][LC]|N[13]|XX);.*+\n[ \t]*+[^\s>*][^\n*]*+\n[^>*]*+\*")
# ColabFold's first line has each chain's length, and how many copies of it there are.
_COLABFOLD = re.compile(r"\s*+#[0-9,]++\t[0-9,]++\n")
# HH-suite's entries for secondary structure and accessibility, whose letters would pass for residues.
_ANNOTATIONS = ("ss_dssp", "ss_pred", "ss_conf", "sa_dssp")
_AS_A2M = "Read as A2M"
_INSERTED = string.ascii_lowercase + "."
_MATCH_COLUMNS = re.compile(r"[*?!-]*+[A-Z][A-Z*?!-]*+")
_DROP_INSERTIONS = str.maketrans("", "", _INSERTED)
_MARK_INSERTIONS = str.maketrans(dict.fromkeys(_INSERTED, ".") | dict.fromkeys(string.ascii_uppercase, "-"))


def is_fasta(text: str) -> bool:
    return bool(_START.match(text))


def read_fasta(text: str, *, named_a2m: bool = False) -> Parsed:
    """Read FASTA or A2M, with any tree that follows it. `named_a2m` says that the file's suffix is A2M's."""
    rows, _, tree, *_ = split_fasta(text)
    notes = []
    if any(STATE_SET.search(row) for _, row in rows):
        rows = [(name, STATE_SET.sub("?", row)) for name, row in rows]
        notes.append(BRACKETED_STATES)
    is_a2m = named_a2m or bool(_COLABFOLD.match(text)) or rows[0][0].startswith(_ANNOTATIONS)
    if is_a2m:
        rows = [(name, row) for name, row in rows if not name.startswith(_ANNOTATIONS)]
    records = _resolve_insertions(rows, is_a2m)
    if is_a2m or (records.notes[:1] and records.notes[0].startswith(_AS_A2M)):
        # A search of several databases lists the query, and some hits, once for each.
        distinct = list(dict.fromkeys((name, "".join(row.split())) for name, row in records.rows))
        if repeats := len(records.rows) - len(distinct):
            records = records._replace(rows=distinct)
            notes.append(f"Left out {counted(repeats, 'sequence')} with an earlier one's name and residues.")
    return Parsed(records.rows, (*records.notes, *notes), tree)


def split_fasta(text: str) -> Parsed:
    """Split FASTA into whole header lines and sequences. White space is kept, as it may separate tokens."""
    if _PIR.match(text):
        raise InputError(
            "this is PIR, with a description under each header. To make it FASTA, remove those lines, and "
            "the code and ';' before each name."
        )
    entries: list[tuple[str, list[str]]] = []
    tree = None
    lines = text.split("\n")
    last_header = text.count("\n", 0, text.rfind(">"))
    for index, line in enumerate(map(str.strip, lines)):
        if line.startswith(">"):
            entries.append((line[1:], []))
        elif line.startswith("(") and index > last_header and not _starts_with_site(line):
            tree = read_first_tree("\n".join(lines[index:]))  # HyPhy appends its tree
            break
        elif line and entries and not line.startswith((";", "#")):
            entries[-1][1].append(line)
    return Parsed([(name, "\n".join(pieces)) for name, pieces in entries], tree=tree)


def _starts_with_site(line: str) -> bool:
    """Tell a set of states in round brackets from the start of a tree."""
    found = STATE_SET.match(line)
    return found is not None and "," not in found[0]


def _resolve_insertions(rows: NamedSequences, named_a2m: bool) -> Parsed:
    """Drop A2M's insertions only if the text cannot be soft-masked FASTA, or the file is named as A2M."""
    dotted = any("." in row for _, row in rows)
    if not dotted and all(row.isupper() for _, row in rows):
        return Parsed(rows)
    texts = ["".join(row.split()) for _, row in rows]
    matches = [text.translate(_DROP_INSERTIONS) for text in texts]
    aligned = len(set(map(len, texts))) == 1
    inserted = sum(len(text) - text.count(".") for text in texts) - sum(map(len, matches))

    has_tokens = any(" " in row or "\t" in row for _, row in rows)
    could_be_a2m = (
        not has_tokens and len(set(map(len, matches))) == 1 and _MATCH_COLUMNS.fullmatch("".join(matches))
    )
    if could_be_a2m and (inserted or (dotted and named_a2m)):
        in_columns = len({text.translate(_MARK_INSERTIONS) for text in texts}) == 1
        if named_a2m or (in_columns if aligned and dotted else not aligned):
            note = f"{_AS_A2M}: left out {counted(inserted, 'inserted residue')}; sites are match columns."
            return Parsed([(name, match) for (name, _), match in zip(rows, matches, strict=True)], (note,))
        if not dotted and re.search("[a-mo-wyz]", "".join(texts)):  # n and x are masks
            note = "Kept lower-case residues as aligned sites; if they are insertions, name the file *.a2m."
            return Parsed(rows, (note,))
    if not dotted:
        return Parsed(rows)
    if "." not in texts[0] and all(4 * text.count(".") > len(text) for text in texts[1:]):
        raise InputError(
            f"'.' in sequence {quoted(rows[1][0])} may mean a gap or 'as in the first sequence'. "
            "Write '-' for gaps, and spell out the residues."
        )
    return Parsed([(name, row.replace(".", "-")) for name, row in rows], (DOTS_AS_GAPS,))


def fasta_text(rows: Iterable[tuple[str, str]]) -> str:
    return "".join(f">{' '.join(name.split())}\n{row}\n" for name, row in rows)
