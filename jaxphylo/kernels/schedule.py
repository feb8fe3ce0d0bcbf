"""A tree and its site patterns, compiled on the host into a list of equal steps for the pruning kernel.

The kernel keeps one pool of vectors over states. Its first rows are the observed sets; row 0 is all ones.
Each further row is a message up a branch: P × (the product of two earlier rows). A subtree gets one row
for each *distinct* pattern of its own tips, which on real genes is a small part of the patterns.
Rows are computed a tile at a time, and all rows of a tile share their branch.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jaxphylo.kernels.arrays import Reals, pad_to

TILE = 64
NO_BRANCH = -1
IDENTITY = 0
ROOT_FACTORS = 3

Rows = Int[np.ndarray, " patterns"]


class Schedule(NamedTuple):
    """Only the first `steps` steps do anything; the rest is padding. `width` tiles run side by side."""

    sets: Float[ArrayLike, "symbols states"]
    steps: Int[ArrayLike, ""]
    branches: Int[ArrayLike, "capacity width"]
    factors: Int[ArrayLike, "capacity 2 width tile"]
    root: Int[ArrayLike, "3 patterns"]


class Patterns(NamedTuple):
    """Distinct columns of an alignment, with the number of sites that show each."""

    schedule: Schedule
    counts: Float[Reals, " patterns"]


def pad_patterns(patterns: Patterns, symbols: int, steps: int, count: int) -> Patterns:
    """Pad to these numbers of symbols, of steps and of patterns."""
    sets, used, branches, factors, root = map(np.asarray, patterns.schedule)
    # The messages follow the sets in the pool, so they move down as that table grows.
    factors, root = (rows + (rows >= len(sets)) * np.int32(symbols - len(sets)) for rows in (factors, root))
    branches, factors = (pad_to(array, (steps, *array.shape[1:])) for array in (branches, factors))
    schedule = Schedule(
        pad_to(sets, (symbols, sets.shape[1])),
        used.astype(np.int32),
        branches,
        factors,
        pad_to(root, (len(root), count)),
    )
    return Patterns(schedule, pad_to(np.asarray(patterns.counts), [count]))


def compress_patterns(
    codes: Int[np.ndarray, "tips sites"],
) -> tuple[Int[np.ndarray, "tips patterns"], Float[np.ndarray, " patterns"], Int[np.ndarray, " sites"]]:
    """Find the distinct columns, their counts and each site's own. Neighbours share subtree patterns."""
    columns = np.ascontiguousarray(codes.T)
    as_bytes = columns.view(np.dtype((np.void, len(codes) * columns.itemsize))).ravel()
    _, first, inverse, counts = np.unique(as_bytes, True, True, True)
    return codes[:, first], counts.astype(float), inverse


def build_schedule(
    children: Sequence[Sequence[int]],
    branch_of_node: Int[np.ndarray, " nodes"],
    codes: Int[np.ndarray, "tips patterns"],
    sets: Float[np.ndarray, "symbols states"],
    width: int = 1,
) -> Schedule:
    """Turn a tree and its patterns into steps of pruning.

    Nodes are in post-order and `codes` lists the tips in that order. `sets[0]` must be all ones.
    `branch_of_node` indexes the transition matrices, or is NO_BRANCH at the root and wherever a node
    coincides with its parent. Matrix IDENTITY must be the identity: polytomies and padding use it.
    """
    tiles = _Tiles(len(sets), codes.shape[1], shared=True)
    return tiles.arrange(sets, _add_tree(tiles, children, branch_of_node, codes), width)


def hung_from_middle(
    children: Sequence[Sequence[int]], branch_of_node: Int[np.ndarray, " nodes"]
) -> tuple[list[list[int]], Int[np.ndarray, " nodes"]]:
    """Reroot so that at most half of the tips lie below any branch, since fewer tips have fewer patterns.

    A reversible model has the same likelihood on it. The tips keep their order.
    """
    tips: list[int] = []
    for below in children:
        tips.append(sum(tips[child] for child in below) or 1)
    path = [node for node in reversed(range(len(children))) if 2 * tips[node] > tips[-1] and children[node]]
    turned, branches = [list(below) for below in children], branch_of_node.copy()
    for upper, lower in pairwise(path):
        turned[upper].remove(lower)
        turned[lower].append(upper)
        branches[upper], branches[lower] = branch_of_node[lower], NO_BRANCH
    order = np.append(np.delete(np.arange(len(children)), path), path)
    place = np.argsort(order).tolist()
    return [[place[child] for child in turned[node]] for node in order], branches[order]


def build_separate_schedule(
    children: Sequence[Sequence[int]],
    codes: Int[np.ndarray, "tips patterns"],
    sets: Float[np.ndarray, "symbols states"],
    width: int = 1,
) -> tuple[Schedule, Int[np.ndarray, "nodes patterns"]]:
    """Build a schedule in which patterns share no row, and each node's rows.

    Node n, even the root, has branch n + 1.
    """
    tiles = _Tiles(len(sets), codes.shape[1], shared=False)
    schedule = tiles.arrange(sets, _add_tree(tiles, children, np.arange(len(children)) + 1, codes), width)
    rows = np.asarray(schedule.root)
    return schedule._replace(root=rows[-ROOT_FACTORS:]), rows[:-ROOT_FACTORS]


def _add_tree(
    tiles: "_Tiles", children: Sequence[Sequence[int]], branch_of_node: np.ndarray, codes: np.ndarray
) -> Int[np.ndarray, "kept patterns"]:
    """Add every branch's tiles. Return the root's factors, after each node's rows if they are not shared."""
    tip_codes, kept = iter(codes), []
    pending: dict[int, list[Rows]] = {}
    for node, below in enumerate(children):
        factors = [rows for child in below for rows in pending.pop(child)] if below else [next(tip_codes)]
        if branch_of_node[node] != NO_BRANCH:
            factors = [tiles.send(int(branch_of_node[node]), *tiles.reduce(factors, 2))]
        pending[node] = factors
        kept += [] if tiles.shared else factors
    return np.stack(kept + tiles.reduce(pending[len(children) - 1], ROOT_FACTORS))


def _distinct_pairs(left: Rows, right: Rows) -> tuple[Int[np.ndarray, " distinct"], Rows]:
    """Return a pattern that has each distinct pair, in the pairs' order; and each pattern's pair."""
    keys = right - right.min()
    keys = (left - left.min()).astype(np.int64) * (keys.max() + 1) + keys
    # Near the tips there are few possible pairs, and short keys are sorted in linear time.
    order = np.argsort(keys.astype(np.uint16), kind="stable") if keys.max() < 1 << 16 else np.argsort(keys)
    keys, is_new, ranks = keys[order], np.ones(len(keys), bool), np.empty(len(keys), np.int64)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    ranks[order] = is_new.cumsum() - 1
    return order[is_new], ranks


class _Tiles:
    """Tiles in the order in which they are asked for, each with its height above the observed sets."""

    def __init__(self, symbols: int, patterns: int, shared: bool) -> None:
        self.symbols, self.shared = symbols, shared
        self.ones = np.zeros(patterns, np.int64)
        self.branches: list[int] = []
        self.heights: list[int] = []
        self.factors = [np.zeros((0, 2, TILE), np.int32)]

    def send(self, branch: int, left: Rows, right: Rows) -> Rows:
        """Add the messages of left × right up a branch, and return each pattern's row."""
        row_of_pattern = np.arange(len(left))
        if self.shared:
            chosen, row_of_pattern = _distinct_pairs(left, right)
            left, right = left[chosen], right[chosen]
        count = -(-len(left) // TILE)
        factors = np.zeros((2, count * TILE), np.int32)
        factors[0, : len(left)], factors[1, : len(left)] = left, right
        self.factors.append(factors.reshape(2, count, TILE).swapaxes(0, 1))
        first_row = self.symbols + len(self.branches) * TILE
        self.heights += [1 + max(self._height(left[0]), self._height(right[0]))] * count
        self.branches += [branch] * count
        return first_row + row_of_pattern

    def _height(self, row: int | np.integer) -> int:
        return 0 if row < self.symbols else self.heights[(row - self.symbols) // TILE]

    def reduce(self, factors: list[Rows], count: int) -> list[Rows]:
        """Return exactly `count` factors with the same product."""
        while len(factors) > count:
            # Pair distant children: a long run of like tips would underflow the states of the others.
            pairs = min(len(factors) // 2, len(factors) - count)
            merged = [self.send(IDENTITY, factors[i], factors[i - pairs]) for i in range(pairs)]
            factors = merged + factors[pairs:-pairs]
        return factors + [self.ones] * (count - len(factors))

    def arrange(self, sets: np.ndarray, root: np.ndarray, width: int) -> Schedule:
        """Put the tiles into steps: as they came if one at a time, else level by level."""
        slots = np.arange(len(self.branches))
        if width > 1 and self.branches:
            heights = np.array(self.heights)
            sizes = np.bincount(heights)
            gaps = -sizes % width
            order = np.argsort(heights, kind="stable")
            slots[order] = np.arange(len(order)) + (np.cumsum(gaps) - gaps)[heights[order]]
        steps = int(slots.max(initial=0)) // width + 1
        moved_rows = (self.symbols + slots[:, None] * TILE + np.arange(TILE)).ravel()
        new_row = np.concatenate([np.arange(self.symbols), moved_rows]).astype(np.int32)
        branches = np.zeros(steps * width, np.int32)
        factors = np.zeros((steps * width, 2, TILE), np.int32)
        branches[slots] = self.branches
        factors[slots] = new_row[np.concatenate(self.factors)]
        by_step = factors.reshape(steps, width, 2, TILE).swapaxes(1, 2)
        return Schedule(sets, np.array(steps), branches.reshape(steps, width), by_step, new_row[root])
