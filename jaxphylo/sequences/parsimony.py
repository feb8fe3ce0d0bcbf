"""Rough counts of the changes on each branch, from which a fit starts.

A user's branch lengths may be in any unit, years included, so they make a poor start.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxphylo.core.tree import Tree


def count_changes(
    tree: Tree,
    codes: Int[np.ndarray, "tips patterns"],
    sets: Bool[np.ndarray, "symbols states"],
    counts: Float[np.ndarray, " patterns"],
) -> Float[np.ndarray, " nodes"]:
    """Count each branch's changes by Fitch parsimony. One with several placements is divided among them."""
    # Each set of states is packed into bits.
    padded = np.pad(sets, ((0, 0), (0, -sets.shape[1] % 64)))
    bits = np.packbits(padded, axis=1).view(np.uint64).T
    best = dict(zip(tree.tips.tolist(), (bits[:, tip] for tip in codes), strict=True))
    for node, children in enumerate(tree.children):
        for child in children:
            merged = best.setdefault(node, best[child])
            common = merged & best[child]
            best[node] = np.where(common.any(0), common, merged | best[child])
    changes = np.zeros(len(tree.parents))
    for node in reversed(range(len(tree.parents) - 1)):
        above = best[tree.parents[node]]
        common = above & best[node]
        kept = np.bitwise_count(common).sum(0, np.int16)
        changes[node] = (1 - kept / np.bitwise_count(above).sum(0, np.int16)) @ counts
        best[node] = np.where(kept > 0, common, best[node])
    return changes


def count_spanning(
    tree: Tree, present: Bool[np.ndarray, "tips patterns"], counts: Float[np.ndarray, " patterns"]
) -> Float[np.ndarray, " nodes"]:
    """Count, for each branch, the sites that have data at a tip on each side of it."""
    if present.all():
        present, counts = present[:, :1], counts.sum(keepdims=True)
    total = present.sum(0)
    below = dict(zip(tree.tips.tolist(), present.astype(np.int32), strict=True))
    spanning = np.zeros(len(tree.parents))
    for node, children in enumerate(tree.children):
        if children:
            below[node] = sum(below.pop(child) for child in children)
        spanning[node] = ((below[node] > 0) & (below[node] < total)) @ counts
    return spanning
