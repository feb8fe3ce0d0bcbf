"""Read a tree from Newick, a PAML tree file or NEXUS."""

import hashlib
import os
import re
from dataclasses import replace

import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import naming
from jaxphylo.io.files import FilePath
from jaxphylo.io.newick import TREE_START, noting_choice, read_first_tree
from jaxphylo.io.nexus import is_nexus, read_nexus_tree, read_nexus_trees
from jaxphylo.io.text import read_text

_COUNTS = re.compile(r"\s*+(?:[0-9]++[ \t]++(?=[0-9]))?([0-9]{1,9})\s")
_ONLY_NUMBERS = re.compile(r"(?:\s*+[0-9]{1,9}+(?![0-9])(?:\.\.)?){5,}+\s*+(?://|\Z)")


def read_tree(path: FilePath) -> Tree:
    """Read the first tree in a file, which may be gzipped. Its `notes` say if there were others."""
    text, digest = read_text(path)
    return replace(parse_newick(text, os.fspath(path)), digest=digest)


def read_trees(path: str) -> list[Tree]:
    """Read the trees that codeml would use: as many as the file's header says, or else all."""
    text, digest = read_text(path)
    if is_nexus(text) or _ONLY_NUMBERS.match(text):
        with naming(path):
            trees = read_nexus_trees(text) if is_nexus(text) else _read_branch_lists(text)
        return [replace(tree, source=path, digest=digest) for tree in trees]
    header = _COUNTS.match(text)
    *ended, rest = text.partition("\n//")[0].split(";")
    statements = [each + ";" for each in ended[1:]]
    # The last tree may lack its semicolon, or be cut short.
    if ended and TREE_START.match(last := rest.partition("\n")[2].lstrip()):
        statements.append(last)
    # What follows a semicolon on its line is a remark, unless it is a tree.
    later = [each[start.start() :] for each in statements if (start := TREE_START.search(each))]
    if not later:
        return [read_tree(path)]
    texts = [text.partition(";")[0] + ";", *later][: int(header[1]) or None if header else None]
    return [replace(parse_newick(one, f"{path}, tree {n}"), digest=digest) for n, one in enumerate(texts, 1)]


def parse_newick(text: str, source: str = "tree") -> Tree:
    """Parse the first tree in the text of a tree file. `source` names it in messages."""
    with naming(source):
        if _ONLY_NUMBERS.match(text):
            trees = _read_branch_lists(text)
            tree = noting_choice(trees[0], len(trees))
        else:
            tree = read_nexus_tree(text) if is_nexus(text) else read_first_tree(text)
    return replace(tree, source=source, digest=hashlib.sha256(text.encode(errors="replace")).hexdigest())


def _read_branch_lists(text: str) -> list[Tree]:
    """Read PAML's other notation: a header, then each tree's number of branches, and their two ends."""
    numbers = list(map(int, re.findall("[0-9]+", text.partition("//")[0])))
    tips, count, position = *numbers[:2], 2
    trees: list[Tree] = []
    while len(trees) < max(count, 1):
        branches = sum(numbers[position : position + 1])
        ends = np.array(numbers[position + 1 : position + 1 + 2 * branches]) - 1
        is_whole = 2 <= tips <= branches and len(ends) == 2 * branches
        if not is_whole or not 0 <= ends.min() <= ends.max() <= branches:
            raise InputError(
                "these numbers are not PAML's list of branches, with the numbers of tips and trees above it. "
                "Give Newick text such as ((a,b),c);"
            )
        if ends[::2].min() < tips:
            raise InputError(
                "a sequence is another's ancestor. Give Newick text, with that sequence as a tip of length 0."
            )
        parents = np.full(branches + 1, -1)
        parents[ends[1::2]] = ends[::2]
        names = [str(node + 1) if node < tips else "" for node in range(branches + 1)]
        trees.append(Tree.from_parents(parents, names, np.full(branches + 1, np.nan)))
        position += 1 + 2 * branches
    return trees
