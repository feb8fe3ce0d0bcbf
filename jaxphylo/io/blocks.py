"""Clustal and Stockholm: blocks of lines, each line a name and a piece of its row.

Biopython's readers refuse extra blank lines and shifted columns, and do not name the row at fault.
"""

import re

from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import quoted
from jaxphylo.io.records import SEVERAL_ALIGNMENTS, Records, join_blocks

STOCKHOLM = re.compile(r"#\s*+STOCKHOLM", re.IGNORECASE)


def read_clustal(text: str) -> Records:
    """Skips the title, the lines that mark conservation, and the residue counts that may end a line."""
    lines = [line for line in text.strip().split("\n")[1:] if set("".join(line.split())) - set("*:.")]
    pieces = [_name_and_piece(re.sub(r"(?<=\s)[0-9]++$", "", line.strip())) for line in lines]
    return Records(join_blocks(pieces))


def read_stockholm(text: str) -> Records:
    """Keeps every column, insertions included, as Pfam's and HMMER's viewers show them."""
    lines = [line.strip() for line in text.split("\n")]
    end = lines.index("//") if "//" in lines else len(lines)
    rows = join_blocks(_name_and_piece(line) for line in lines[:end] if line and not line.startswith("#"))
    notes = (SEVERAL_ALIGNMENTS,) if any(map(STOCKHOLM.match, lines[end:])) else ()
    return Records([(name, row.upper().replace(".", "-").replace("_", "-")) for name, row in rows], notes)


def _name_and_piece(line: str) -> tuple[str, str]:
    name, *pieces = line.split()
    if not pieces:
        raise InputError(
            f"the line {quoted(line)} should hold a name, a space and a sequence. Complete or remove it."
        )
    return name, "".join(pieces)
