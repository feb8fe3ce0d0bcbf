"""NEXUS: the first character matrix and the first tree. Other blocks are skipped.

Biopython's reader renames repeated taxa, and recurses over trees.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle

from jaxphylo.core.errors import InputError
from jaxphylo.core.states import BASE_SETS
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, quoted
from jaxphylo.io.newick import noting_choice, read_first_tree
from jaxphylo.io.parsed import (
    SEVERAL_ALIGNMENTS,
    STATE_SET,
    NamedSequences,
    Parsed,
    fill_from_first,
    join_blocks,
)
from jaxphylo.io.text import line_number

_Commands = dict[str, list[str]]  # each command's arguments, for every time that it occurs

_QUOTED = r"'(?:[^'\n]|'')*+'"
_WORD = re.compile(rf"{_QUOTED}|\S+")
_LIST_ITEM = re.compile(rf"{_QUOTED}|[^\s,]+")
_SPECIAL = re.compile(rf"(?=['\[;])(?:(?<!\w){_QUOTED}|[\[;])")
_BRACKET = re.compile(r"[\[\]]")
_SETTING = re.compile(r"""(\w++)(?:\s*+=\s*+("[^"]*+"|\S++))?""")
_TREE_NAME = re.compile(rf"(?:{_QUOTED}|[^=(])*+=")
_BASE_OF_SET = {frozenset(bases): base for base, bases in reversed(BASE_SETS.items())}
_READ_AS = {"dna": "codons", "rna": "codons", "nucleotide": "codons", "protein": "protein"}


def is_nexus(text: str) -> bool:
    return text.lstrip()[:6].upper() == "#NEXUS"


def read_nexus(text: str) -> Parsed:
    """Read the matrix, with the tree if there is one."""
    commands = _commands(text)
    if not commands["matrix"]:
        raise InputError("there is no MATRIX in a DATA or CHARACTERS block. Check that the file is whole.")
    settings = {
        key.lower(): value.strip("\"'")
        for arguments in commands["dimensions"] + commands["format"]
        for key, value in _SETTING.findall(arguments)
    }
    if "transpose" in settings or not re.fullmatch("[0-9]{1,30}", settings.get("nchar", "")):
        raise InputError(
            "the MATRIX needs DIMENSIONS NCHAR=..., and one sequence for each taxon, without TRANSPOSE."
        )
    read_as = _READ_AS.get(settings.get("datatype", "").lower())
    matrix = commands["matrix"][0]
    if read_as == "codons" and ("{" in matrix or "(" in matrix):
        matrix = re.sub(rf"{_QUOTED}|[{{(]([ACGTacgt][ACGTacgt ,]*+)[)}}]", _as_iupac, matrix)
    elif read_as == "protein":
        matrix = re.sub(rf"{_QUOTED}|({STATE_SET.pattern})", _as_unknown, matrix)
    rows = _read_matrix(matrix, settings, _taxa(commands))

    if len(mark := settings.get("matchchar", "")) == 1:
        rows = fill_from_first(rows, mark)
    for setting, standard in (("gap", "-"), ("missing", "?")):
        if len(mark := settings.get(setting, "")) == 1 and mark not in "NnXx-?":
            rows = [(name, row.replace(mark, standard)) for name, row in rows]
    notes = (SEVERAL_ALIGNMENTS,) if len(commands["matrix"]) > 1 else ()
    return Parsed(rows, notes, _first_tree(commands) if commands["tree"] else None, read_as)


def read_nexus_tree(text: str) -> Tree:
    """Read the first tree, with its tips' names translated."""
    return _first_tree(_tree_commands(text))


def read_nexus_trees(text: str) -> list[Tree]:
    """Read every tree, with its tips' names translated."""
    commands = _tree_commands(text)
    return [_tree(statement, commands) for statement in commands["tree"]]


def _tree_commands(text: str) -> _Commands:
    commands = _commands(text)
    if not commands["tree"]:
        raise InputError("there is no TREE in a TREES block. Give a file that holds a tree.")
    return commands


def _statements(text: str) -> Iterator[str]:
    """Yield the text before each semicolon, without comments, which may nest."""
    parts = []
    position = text.index("#") + len("#NEXUS")
    while special := _SPECIAL.search(text, position):
        parts.append(text[position : special.start()])
        position = special.end()
        if special.group() == ";":
            yield "".join(parts)
            parts = []
        elif special.group() == "[":
            depth = 1
            while depth:
                if not (bracket := _BRACKET.search(text, position)):
                    line = line_number(text, special.start())
                    raise InputError(f"the comment that opens on line {line} never ends. Close it with ']'.")
                depth, position = depth + (1 if bracket.group() == "[" else -1), bracket.end()
            parts.append(" ")
        else:
            parts.append(special.group())
    yield "".join(parts) + text[position:]


def _commands(text: str) -> _Commands:
    """Gather the arguments of each command in the blocks that hold taxa, characters or trees."""
    commands: _Commands = defaultdict(list)
    block = ""
    for statement in _statements(text):
        keyword, arguments, *_ = *statement.split(maxsplit=1), "", ""
        keyword = keyword.lower().replace("utree", "tree")
        if keyword in ("begin", "end", "endblock"):
            block = arguments.strip().lower()
        # Settings after the first matrix belong to a later one.
        elif block in ("taxa", "data", "characters", "trees") and not (
            keyword in ("dimensions", "format") and commands["matrix"]
        ):
            commands[keyword].append(arguments)
    return commands


def unquoted(word: str) -> str:
    """Take the single quotes off a NEXUS word, and undouble those inside it."""
    return word[1:-1].replace("''", "'") if len(word) > 1 and word[0] == word[-1] == "'" else word


def _taxa(commands: _Commands) -> list[str]:
    return [unquoted(word) for labels in commands["taxlabels"][:1] for word in _WORD.findall(labels)]


def _as_iupac(match: re.Match[str]) -> str:
    return _BASE_OF_SET[frozenset(match[1].upper()) - set(" ,")] if match[1] else match[0]


def _as_unknown(match: re.Match[str]) -> str:
    return "X" if match[1] else match[0]


def _read_matrix(matrix: str, settings: dict[str, str], taxa: list[str]) -> NamedSequences:
    """Cut a MATRIX into named sequences, and check them against NCHAR and NTAX."""
    sites = int(settings["nchar"])
    lines = [words for line in matrix.split("\n") if (words := _WORD.findall(line))]
    interleaved = settings.get("interleave", "no").lower() != "no"
    if "nolabels" in settings or settings.get("labels", "").lower() == "no":
        if not taxa or (len(lines) % len(taxa) if interleaved else len(lines) != len(taxa)):
            raise InputError(
                "a MATRIX with NOLABELS needs one line for each of the TAXLABELS. Name its sequences."
            )
        rows = join_blocks(zip(cycle(taxa), map("".join, lines)))
    elif interleaved:
        rows = join_blocks((unquoted(name), "".join(pieces)) for name, *pieces in lines)
    else:
        rows = _read_sequential([word for words in lines for word in words], sites)
    for name, row in rows:
        if len(row) != sites:
            raise InputError(
                f"sequence {quoted(name)} has {counted(len(row), 'character')}, but NCHAR is {sites:,}. "
                "Correct the sequence or NCHAR, or add INTERLEAVE to FORMAT if the sequences come in blocks."
            )
    if not rows or settings.get("ntax", str(len(rows))).lstrip("0") != str(len(rows)):
        raise InputError(
            f"the MATRIX has {counted(len(rows), 'sequence')}, unlike NTAX. Add the rest, or correct NTAX."
        )
    return rows


def _read_sequential(words: list[str], sites: int) -> NamedSequences:
    """Cut the words of a MATRIX that is not interleaved into names and sequences of this length."""
    rows = []
    index = 0
    while index < len(words):
        name, start, length = words[index], index + 1, 0
        index = start
        while index < len(words) and (not length or length + len(words[index]) <= sites):
            length, index = length + len(words[index]), index + 1
        rows.append((unquoted(name), "".join(words[start:index])))
    return rows


def _first_tree(commands: _Commands) -> Tree:
    return noting_choice(_tree(commands["tree"][0], commands), len(commands["tree"]))


def _tree(statement: str, commands: _Commands) -> Tree:
    """Parse one TREE statement, naming its tips by TRANSLATE or else by their numbers in TAXLABELS."""
    name = _TREE_NAME.match(statement)
    tree = read_first_tree(statement[name.end() if name else 0 :])
    if commands["translate"]:
        words = [unquoted(word) for word in _LIST_ITEM.findall(commands["translate"][0])]
        if len(words) % 2:
            raise InputError("TRANSLATE needs a key and a name in each entry. Quote names that hold spaces.")
        names = dict(zip(words[::2], words[1::2], strict=True))
    else:
        taxa = _taxa(commands)
        numbered = set(taxa).isdisjoint(tree.tip_names)
        names = {str(number): taxon for number, taxon in enumerate(taxa, start=1) if numbered}
    return tree.with_tip_names(names.get(tip, tip) for tip in tree.tip_names)
