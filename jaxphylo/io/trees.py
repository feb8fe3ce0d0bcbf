"""Read a tree from Newick, a PAML tree file or NEXUS."""

import hashlib
import os
from dataclasses import replace

from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import naming
from jaxphylo.io.newick import read_first_tree
from jaxphylo.io.nexus import is_nexus, read_nexus_tree
from jaxphylo.io.text import read_text


def read_tree(path: str | os.PathLike[str]) -> Tree:
    """The first tree in a file, which may be gzipped. Its `notes` say if there were others."""
    text, digest = read_text(path)
    return replace(parse_newick(text, os.fspath(path)), digest=digest)


def parse_newick(text: str, source: str = "tree") -> Tree:
    """The first tree in the text of a tree file. `source` names it in messages."""
    with naming(source):
        tree = read_nexus_tree(text) if is_nexus(text) else read_first_tree(text)
    return replace(tree, source=source, digest=hashlib.sha256(text.encode(errors="replace")).hexdigest())
