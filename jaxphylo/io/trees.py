"""Read a tree from Newick, a PAML tree file or NEXUS."""

import hashlib
import os
import re
from dataclasses import replace

from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import naming
from jaxphylo.io.newick import TREE_START, read_first_tree
from jaxphylo.io.nexus import is_nexus, read_nexus_tree
from jaxphylo.io.text import read_text

_COUNTS = re.compile(r"\s*+(?:[0-9]++[ \t]++(?=[0-9]))?([0-9]{1,9})\s")


def read_tree(path: str | os.PathLike[str]) -> Tree:
    """The first tree in a file, which may be gzipped. Its `notes` say if there were others."""
    text, digest = read_text(path)
    return replace(parse_newick(text, os.fspath(path)), digest=digest)


def read_trees(path: str) -> list[Tree]:
    """Those that codeml would use: as many as the file's header says, or else all."""
    text, digest = read_text(path)
    header = _COUNTS.match(text)
    *ended, rest = text.partition("\n//")[0].split(";")
    statements = [each + ";" for each in ended[1:]]
    # The last tree may lack its semicolon, or be cut short.
    if ended and TREE_START.match(last := rest.partition("\n")[2].lstrip()):
        statements.append(last)
    # What follows a semicolon on its line is a remark, unless it is a tree.
    later = [each[start.start() :] for each in statements if (start := TREE_START.search(each))]
    if is_nexus(text) or not later:
        return [read_tree(path)]
    texts = [text.partition(";")[0] + ";", *later][: int(header[1]) or None if header else None]
    return [
        replace(parse_newick(each, f"{path}, tree {n}"), digest=digest) for n, each in enumerate(texts, 1)
    ]


def parse_newick(text: str, source: str = "tree") -> Tree:
    """The first tree in the text of a tree file. `source` names it in messages."""
    with naming(source):
        tree = read_nexus_tree(text) if is_nexus(text) else read_first_tree(text)
    return replace(tree, source=source, digest=hashlib.sha256(text.encode(errors="replace")).hexdigest())
