"""Real genes with a foreground branch, and codeml's settings for each model of ω."""

from dataclasses import replace

import numpy as np
from peers import unrooted
from real_genes import DATA, SINGLE_GENES, Gene

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.matching import match_tree
from jaxphylo.core.tree import Tree

NAMES = ("lysozymeSmall", "abglobin", "HIVenvSweden", "ECP_EDN_15.nuc", "CD2", "bglobin.nex")
GENES = [next(gene for gene in SINGLE_GENES if gene.path.name.startswith(name)) for name in NAMES]
LYSIN = next(gene for gene in SINGLE_GENES if gene.path.name == "lysin.nuc")
PRIMATE_LENGTHS = DATA / "batch-primates331" / "codeml_M0_tree__unrooted_tree__F3X4.tre"
CONTROLS = {
    "M1a": {"NSsites": 1},
    "M2a": {"NSsites": 2},
    "M3": {"NSsites": 3, "ncatG": 3},
    "M7": {"NSsites": 7, "ncatG": 10},
    "M8": {"NSsites": 8, "ncatG": 10},
    "M8a": {"NSsites": 8, "ncatG": 10, "fix_omega": 1, "omega": 1},
    "branch": {"model": 2},
    "free-ratios": {"model": 1},
    "branch-site": {"model": 2, "NSsites": 2, "omega": 1.5},
    "branch-site-null": {"model": 2, "NSsites": 2, "fix_omega": 1, "omega": 1},
}


def with_foreground(gene: Gene) -> tuple[Alignment, Tree]:
    """The unrooted tree, labelled on the branch that divides its tips most evenly."""
    alignment, tree = gene.read()
    tree = unrooted(match_tree(alignment, tree)[0])
    chosen = np.abs(tree.clades().mean(1) - 0.5).argmin()
    labels = tuple("1" if node == chosen else "" for node in range(len(tree.names)))
    return alignment, replace(tree, labels=labels, lengths=np.full(len(labels), np.nan))


def with_clade(gene: Gene) -> tuple[Alignment, Tree]:
    """The same, with all the branches below that one labelled too."""
    alignment, tree = with_foreground(gene)
    clades = tree.clades()
    inside = (clades <= clades[tree.labels.index("1")]).all(1)
    return alignment, replace(tree, labels=tuple("1" if each else "" for each in inside))
