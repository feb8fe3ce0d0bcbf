"""Which branches may have an ω of their own."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.matching import match_tree, tips_of_rows
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import first_few, quoted
from jaxphylo.models.omega import OmegaDistribution
from jaxphylo.sequences.options import Options

FOREGROUND = "1"
MERGED = (
    "Without the species that this gene lacks, the foreground takes in a neighbouring "
    "branch of the background."
)
SPLIT_ROOT = (
    "The root's two branches differ in label, so each has its own length, as in codeml. The data can hardly "
    "place a root: label both, or unroot the tree, to fit them as one."
)
HOW = "Label it #1 in the tree, or name it with --foreground."


class NoContrast(InputError):
    """The sequences leave only foreground, or only background."""


class Groups(NamedTuple):
    """Each node's branch is in one group. The background, if there is one, comes first and has no name."""

    names: tuple[str, ...]
    of_node: Int[np.ndarray, " nodes"]


def distinct_branches(tree: Tree, reversible: bool = True) -> list[list[int]]:
    """List each branch's nodes. A reversible model cannot tell a root's two branches apart."""
    pair = tree.children[-1] if reversible and len(tree.children[-1]) == 2 else []
    return [pair if node in pair else [node] for node in range(len(tree.parents) - 1) if node not in pair[1:]]


def branch_name(tree: Tree, node: int) -> str:
    """Name a branch as --foreground takes it."""
    ends = [node, node]
    for side in (0, -1):
        while tree.children[ends[side]]:
            ends[side] = tree.children[ends[side]][side]
    return f"stem:{tree.names[ends[0]]},{tree.names[ends[1]]}" if tree.children[node] else tree.names[node]


def species_branches(alignment: Alignment, species: Tree, pruned: Tree) -> list[tuple[str, bool]]:
    """Name each branch of a gene's pruned tree as one of the whole tree's, and tell if it stands for several.

    Then it takes the name of the one nearest the tips.
    """
    tips = tips_of_rows(alignment, species)[0]
    kept = count_below(species, tips.tolist())
    tip_of_name = dict(zip(alignment.names, tips.tolist(), strict=True))
    # The sequences below a branch, and with them its name, are known by their number and any one of them.
    sizes, lowest, names = count_below(pruned, pruned.tips.tolist()), list[int](), []
    for node, children in enumerate(pruned.children[:-1]):
        own = lowest[children[0]] if children else tip_of_name[pruned.names[node]]
        while kept[own] < sizes[node]:
            own = int(species.parents[own])
        lowest.append(own)
        is_beside_new_root = pruned.parents[node] == len(sizes) - 1 and len(pruned.children[-1]) == 2
        is_beside_new_root &= len(species.children[-1]) > 2 or not kept[species.children[-1]].all()
        names.append(
            (branch_name(species, own), bool(kept[species.parents[own]] == kept[own] or is_beside_new_root))
        )
    pair = pruned.children[-1]
    if len(pair) == 2 and (merged := [node for node in pair if names[node][1]]):
        names[pair[0]] = names[pair[1]] = names[min(merged, key=lambda node: sizes[node])]
    return names


def group_branches(
    tree: Tree, omega: OmegaDistribution | None = None, source: str = "", reversible: bool = True
) -> Groups:
    """Put the branches into the groups that this distribution of ω tells apart."""
    labels = set(tree.labels[:-1])
    is_all_tested = omega and not omega.needs_foreground and len(labels) == 1
    if omega is None or omega.by_branch is None or is_all_tested:
        return Groups(("",), np.zeros(len(tree.parents), int))
    model = omega.name
    if omega.by_branch == "each":
        branches, of_node = distinct_branches(tree, reversible), np.zeros(len(tree.parents), int)
        if len({tree.labels[node] for node in tree.children[-1]}) == len(tree.children[-1]) == 2:
            branches = [[node] for node in range(len(tree.parents) - 1)]
        for group, nodes in enumerate(branches):
            of_node[nodes] = group
        return Groups(tuple(branch_name(tree, nodes[0]) for nodes in branches), of_node)
    if len(tree.tips) < 3:
        raise NoContrast(
            f"{source}: two sequences have only one branch between them, and {model} needs three."
        )
    names = sorted(labels, key=lambda label: (len(label), label))
    if len(names) < 2:
        problem, remedy = "no branch among these sequences is foreground", HOW
        if names[0]:
            problem = "every branch is foreground"
            remedy = "Leave a branch out. If the tree is unrooted, root it to say which side a clade is."
        raise NoContrast(f"{source}: {problem}, and {model} compares two kinds. {remedy}")
    if omega.by_branch == "foreground" and (len(names) > 2 or names[0]):
        raise InputError(
            f"{source}: {model} takes one foreground, and the tree has the labels "
            f"{first_few([quoted(name) for name in names if name])}. Choose one with --foreground '#LABEL'."
        )
    number = {name: group for group, name in enumerate(names)}
    return Groups(tuple(names), np.array([number.get(label, 0) for label in tree.labels]))


def with_foreground(tree: Tree, foreground: Sequence[str] | None, alignment: Alignment | None = None) -> Tree:
    """Label just these branches. That is done before pruning, so that they may name absent species."""
    if not foreground:
        return tree
    nodes = {name: node for node, name in enumerate(tree.names) if name}
    if alignment:
        tips = tips_of_rows(alignment, tree)[0].tolist()
        nodes = dict(zip(alignment.names, tips, strict=True)) | nodes
    nodes |= dict(zip(tree.tip_names, tree.tips.tolist(), strict=True))
    chosen = np.any([_branches(tree, nodes, each) for each in foreground], axis=0)
    return labelled(tree, np.flatnonzero(chosen[:-1]).tolist())


def pruned_with_labels(alignment: Alignment, tree: Tree, options: Options) -> tuple[Tree, tuple[str, ...]]:
    """Match the tree to the sequences and label its foreground, with notes where that is not as asked."""
    if not options.uses_labels:
        return match_tree(alignment, tree)
    whole = with_foreground(tree, options.foreground, alignment)
    matched, notes = match_tree(alignment, whole)
    omega = options.substitution.omega
    # A test that can do without a foreground must not fall back on every branch because it lost its own.
    if omega and not omega.needs_foreground and any(whole.labels[:-1]) and not any(matched.labels[:-1]):
        raise NoContrast(
            f"{alignment.source}: no branch among these sequences is foreground. To test every branch, give "
            "--foreground all."
        )
    kept = count_below(whole, tips_of_rows(alignment, whole)[0].tolist())
    below = np.flatnonzero((kept[:-1] == kept[whole.parents[:-1]]) & (kept[:-1] > 0) & (kept[:-1] < kept[-1]))
    merged = any(whole.labels[node] != whole.labels[whole.parents[node]] for node in below)
    pair = matched.children[-1]
    labels = {matched.labels[node] for node in pair}
    if len(pair) == len(labels) == 2 and not options.fix_branches and options.substitution.is_reversible:
        if "" in labels and (options.foreground or len(tree.children[-1]) > 2):
            both = tuple(max(labels) if node in pair else label for node, label in enumerate(matched.labels))
            matched, merged = replace(matched, labels=both), merged or len(tree.children[-1]) > 2
        else:
            notes += (SPLIT_ROOT,)
    return matched, (*notes, MERGED) if merged else notes


def labelled(tree: Tree, nodes: Sequence[int]) -> Tree:
    """Return the tree with just these nodes' branches as its foreground."""
    labels = np.full(len(tree.parents), "", object)
    labels[list(nodes)] = FOREGROUND
    return replace(tree, labels=tuple(labels))


def _branches(tree: Tree, nodes: dict[str, int], text: str) -> Bool[np.ndarray, " nodes"]:
    """Mark the branches that one --foreground names."""
    chosen, (kind, _, listed) = np.zeros(len(tree.parents), bool), text.partition(":")
    if text not in nodes and text.lower() == "all":
        return ~chosen
    if text not in nodes and text.startswith("#"):
        if not (chosen := np.array(tree.labels) == text[1:]).any():
            raise InputError(f"{tree.source}: no branch has the label {quoted(text)}. {HOW}")
        return chosen
    if text in nodes or kind not in ("clade", "stem"):
        kind, listed = "", text
    names = [listed] if listed in nodes else [name.strip() for name in listed.split(",")]
    if unknown := [name for name in names if name not in nodes]:
        closest = ", ".join(map(quoted, get_close_matches(unknown[0][:100], nodes, 3, 0)))
        raise InputError(
            f"{tree.source}: --foreground names {quoted(unknown[0])}, which is no tip, node or sequence. "
            f"The closest are {closest}."
        )
    named = [nodes[name] for name in names]
    if not kind:
        chosen[named] = True
        return chosen
    stem, inside = _clade(tree, named, text)
    chosen[stem] = True
    return chosen | (inside & (kind == "clade"))


def _clade(tree: Tree, named: list[int], text: str) -> tuple[int, Bool[np.ndarray, " nodes"]]:
    """Find the stem of the named nodes' clade, and the branches within it."""
    named_below, top = count_below(tree, named), len(tree.parents) - 1
    # In post-order, the first node that has them all below it is their last common ancestor.
    if (ancestor := int(named_below.argmax())) != top:
        return ancestor, _descendants(tree, ancestor)

    # An unrooted tree may have been written from a node inside the clade, whose stem then points down.
    stems = [child for child in tree.children[top] if not named_below[child]]
    if not stems and len(tree.children[top]) > 2:
        leads_to_named = named_below > 0
        leads_to_named[named] = False
        stems = np.flatnonzero((named_below == 0) & leads_to_named[tree.parents]).tolist()
    if not stems or len(tree.children[top]) == 2 or top in named:
        raise InputError(f"{tree.source}: only the whole tree holds {quoted(text)}. Name a smaller clade.")
    # IQ-TREE writes its first sequence at the top, so with that one named, a larger side may be the outgroup.
    if len(stems) == 1 and set(named) & set(tree.children[top]) & set(tree.tips.tolist()):
        sizes = count_below(tree, tree.tips.tolist()) * (named_below == 0)
        stems += [int(sizes.argmax())] if sizes.max() > sizes[stems[0]] else []
    if len(stems) > 1:
        choices = first_few([quoted(branch_name(tree, stem)) for stem in stems[:4]], 4)
        raise InputError(
            f"{tree.source}: the tree is unrooted, and {quoted(text)} could mean any of {len(stems):,} "
            f"branches, such as {choices}. Name that branch, or root the tree."
        )
    return stems[0], ~_descendants(tree, stems[0])


def count_below(tree: Tree, nodes: list[int]) -> Int[np.ndarray, " nodes"]:
    """Count how many of these nodes lie at or below each node."""
    counts = np.isin(np.arange(len(tree.parents)), nodes).astype(int)
    for node, parent in enumerate(tree.parents[:-1].tolist()):
        counts[parent] += counts[node]
    return counts


def _descendants(tree: Tree, ancestor: int) -> Bool[np.ndarray, " nodes"]:
    """Mark the node and all below it."""
    below = np.arange(len(tree.parents)) == ancestor
    for node in reversed(range(ancestor)):
        below[node] = below[tree.parents[node]]
    return below
