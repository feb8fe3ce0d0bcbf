"""FASTA, and A2M, which looks the same but marks insertions."""

import re
import string
from collections.abc import Iterable

from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import counted, quoted
from jaxphylo.io.newick import read_first_tree
from jaxphylo.io.records import Records, Rows

_START = re.compile(r"(?:\s*+[;#].*+)*+\s*+>")
# PIR differs in a line of description under each header, whose letters would pass for residues.
_PIR = re.compile(r"\s*+>(?:[PF]1|[DR][LC]|N[13]|XX);.*+\n[ \t]*+[^\s>*][^\n*]*+\n[^>*]*+\*")
_INSERTED = string.ascii_lowercase + "."
_MATCH_COLUMNS = re.compile(r"[*?-]*+[A-Z][A-Z*?-]*+")
_DROP_INSERTIONS = str.maketrans("", "", _INSERTED)
_MARK_INSERTIONS = str.maketrans(dict.fromkeys(_INSERTED, ".") | dict.fromkeys(string.ascii_uppercase, "-"))


def is_fasta(text: str) -> bool:
    return bool(_START.match(text))


def read_fasta(text: str, *, named_a2m: bool = False) -> Records:
    records = split_fasta(text)
    return _resolve_insertions(records.rows, named_a2m)._replace(tree=records.tree)


def split_fasta(text: str) -> Records:
    """A row's name is its whole header line. White space is kept, since it may separate tokens."""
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
        elif line.startswith("(") and index > last_header:
            tree = read_first_tree("\n".join(lines[index:]))  # HyPhy appends its tree
            break
        elif line and entries and not line.startswith((";", "#")):
            entries[-1][1].append(line)
    return Records([(name, "\n".join(pieces)) for name, pieces in entries], tree=tree)


def _resolve_insertions(rows: Rows, named_a2m: bool) -> Records:
    """Drop A2M's insertions only when the rows cannot be soft-masked FASTA, or the file is named as A2M."""
    dotted = any("." in row for _, row in rows)
    if not dotted and all(row.isupper() for _, row in rows):
        return Records(rows)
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
            note = f"Read as A2M: left out {counted(inserted, 'inserted residue')}; sites are match columns."
            return Records([(name, match) for (name, _), match in zip(rows, matches, strict=True)], (note,))
        if not dotted and re.search("[a-mo-wyz]", "".join(texts)):  # n and x are masks
            note = "Kept lower-case residues as aligned sites; if they are insertions, name the file *.a2m."
            return Records(rows, (note,))
    if not dotted:
        return Records(rows)
    if "." not in texts[0] and all(4 * text.count(".") > len(text) for text in texts[1:]):
        raise InputError(
            f"'.' in row {quoted(rows[1][0])} may mean a gap or 'as in the first row'. "
            "Write '-' for gaps, and spell out the residues."
        )
    return Records([(name, row.replace(".", "-")) for name, row in rows], ("Read '.' as a gap.",))


def fasta_text(rows: Iterable[tuple[str, str]]) -> str:
    return "".join(f">{' '.join(name.split())}\n{row}\n" for name, row in rows)
