"""Clustal, Stockholm and MSF: blocks of lines, each line a name and a piece of its sequence.

Biopython's readers refuse extra blank lines and shifted columns, and do not name the sequence at fault.
"""

import re

from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import quoted
from jaxphylo.io.parsed import SEVERAL_ALIGNMENTS, Parsed, join_blocks

STOCKHOLM = re.compile(r"#\s*+STOCKHOLM", re.IGNORECASE)
MSF = re.compile(r"!![AN]A_MULTIPLE_ALIGNMENT|^.{0,300}?\bMSF: *+[0-9].*\.\.[ \t]*+$", re.MULTILINE)


def read_clustal(text: str) -> Parsed:
    """Read Clustal, without its title, its marks of conservation, and any residue counts."""
    lines = [line for line in text.strip().split("\n")[1:] if set("".join(line.split())) - set("*:.")]
    pieces = [_name_and_piece(re.sub(r"(?<=\s)[0-9]++$", "", line.strip())) for line in lines]
    return Parsed(join_blocks(pieces))


def read_stockholm(text: str) -> Parsed:
    """Read Stockholm, keeping every column, insertions included, as Pfam's and HMMER's viewers do."""
    lines = [line.strip() for line in text.split("\n")]
    end = lines.index("//") if "//" in lines else len(lines)
    rows = join_blocks(_name_and_piece(line) for line in lines[:end] if line and not line.startswith("#"))
    notes = (SEVERAL_ALIGNMENTS,) if any(map(STOCKHOLM.match, lines[end:])) else ()
    return Parsed([(name, row.upper().replace(".", "-").replace("_", "-")) for name, row in rows], notes)


def read_msf(text: str) -> Parsed:
    """Read GCG's MSF: the lines after // that begin with a name from its header. '.' and '~' are gaps."""
    header, *body = re.split(r"^[ \t]*+//[ \t]*+$", text, maxsplit=1, flags=re.MULTILINE)
    names = set(re.findall(r"\bName: *+(\S+)", header))
    if not names or not body:
        raise InputError("MSF needs a line Name: for each sequence, then //. Check that the file is whole.")
    lines = [words for line in body[0].split("\n") if (words := line.split())]
    rulers = [words[0] not in names and all(map(str.isdecimal, words)) for words in lines]
    rows = join_blocks(
        (name, "".join(pieces)) for (name, *pieces), ruler in zip(lines, rulers, strict=True) if not ruler
    )
    if strange := names.symmetric_difference(name for name, _ in rows):
        raise InputError(
            f"{quoted(min(strange))} is not both in the header and among the sequences. Check that the file "
            "is whole."
        )
    return Parsed([(name, row.replace(".", "-")) for name, row in rows])


def _name_and_piece(line: str) -> tuple[str, str]:
    name, *pieces = line.split()
    if not pieces:
        raise InputError(
            f"the line {quoted(line)} should hold a name, a space and a sequence. Complete or remove it."
        )
    return name, "".join(pieces)
