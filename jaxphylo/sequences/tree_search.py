"""`tree`: maximum likelihood by moving subtrees, from the neighbour-joining tree."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.machine import core_count
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted
from jaxphylo.inference.lbfgs import Optimum
from jaxphylo.inference.optimise import Vector
from jaxphylo.io.convert import AlignmentLike
from jaxphylo.kernels import nodes as programs
from jaxphylo.kernels.arrays import aligned_zeros, bucket, pad_to
from jaxphylo.kernels.regrafting import Basis, Edges, Search
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.models.process import spectrum_of
from jaxphylo.models.rate_model import made_reversible
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import TreeOptions
from jaxphylo.runtime import backend
from jaxphylo.runtime.jobs import Job, Plan
from jaxphylo.runtime.scheduler import few_at_a_time, only
from jaxphylo.sequences.dataset import Dataset, choose_tree, prepare, tile_width
from jaxphylo.sequences.fitted_tree import Fitted
from jaxphylo.sequences.fitting.conclusion import Solution
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.foreground import distinct_branches
from jaxphylo.sequences.inputs import Gene, stream_genes
from jaxphylo.sequences.objective import require_memory
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Problem, pose
from jaxphylo.sequences.result import FitResult

LEAST_GAIN = 0.02
ROUGH = 0.02
MOST_ROUNDS = 200
# No tip can have this name.
_ROOT = "\0"
# After a move, subtrees this many branches from it are tried again.
NEARBY = 1
# A search may pass through a loss in lnL as large as a few typical inner branches' support. Half this
# reach saves a fifth of the time, and ends 60 lower on a family of trypsins.
REACH_PER_CHANGE, REACHES = 4.0, (12.0, 80.0)


class Move(NamedTuple):
    """`node` moves, with the subtree at its neighbour `subtree`, to the branch from `tail` to `head`."""

    gain: float
    node: int
    subtree: int
    tail: int
    head: int
    lengths: tuple[float, ...]


@takes(TreeOptions)
def tree(alignment: AlignmentLike, model: ModelChoice = None, **options: Any) -> FitResult:
    """Search for the maximum-likelihood tree, and return its fit. A codon model must have one ω."""
    return only(stream_trees([alignment], TreeOptions(model=model, **options), keep_going=False))


def stream_trees(
    alignments: Sequence[AlignmentLike], given: TreeOptions, keep_going: bool = True
) -> Iterator[tuple[int, FitResult]]:
    """Yield each search's fit as it ends, with its alignment's place."""
    options = Options.of(given)
    options.require_one_omega("A tree search")

    def analyse(gene: Gene) -> Plan[FitResult]:
        return (yield from search_tree(gene, options.suited_to(gene.alignment))).result

    failed = (lambda failure: failure) if keep_going else None
    return stream_genes(analyse, alignments, None, options, None, failed)


def search_tree(gene: Gene, options: Options) -> Plan[Solution]:
    """Move subtrees while that gains, and fit the tree that results.

    The moves need a reversible model. Any other is made so for them, and then chooses the root.
    """
    options.require_one_omega("A tree search")
    if options.fix_branches:
        raise InputError("A tree search has no lengths to fix. Drop --fix-branches, or fit a given tree.")
    alignment = replace(gene.alignment, tree=None)
    model, searched = options.substitution, options
    if not model.is_reversible:
        searched = replace(options, model=replace(model, rate_model=made_reversible(model.rate_model)))
    problem = pose(prepare(alignment, choose_tree(alignment, None, searched), searched, gene.cores), searched)
    best = yield from problem.optimum(tolerance=ROUGH)
    first_value, moved, active = best.value, 0, None
    for _ in range(MOST_ROUNDS):
        moves = yield from _promising_moves(problem, best, active)
        if better := (yield from _take(problem, best, moves)):
            problem, best, count, active = better
            moved += count
        elif active is None:
            break
        else:
            active = None
    else:
        raise InputError(
            f"{alignment.source}: the tree was still improving after {MOST_ROUNDS} rounds. Use fewer "
            "sequences."
        )
    gain = best.value - first_value
    note = f"{counted(moved, 'subtree move')} from the neighbour-joining tree gained {gain:.1f} in lnL."
    found = replace(problem.tree_at(best.point).centred(), notes=(note,))
    if not model.is_reversible:
        found = yield from _best_rooted(alignment, found, options, best.point)
    return (yield from GeneFits(alignment, found, None, gene.cores).fit(options, near=best.point))


def _best_rooted(alignment: Alignment, tree: Tree, options: Options, point: Vector) -> Plan[Tree]:
    """Try the root on every branch."""

    def rooted(node: int) -> Plan[tuple[float, Tree]]:
        parents = np.append(tree.parents, tree.parents[node])
        lengths = np.append(tree.lengths, tree.lengths[node] / 2)
        parents[node], lengths[node] = len(tree.parents), lengths[-1]
        marked = Tree.from_parents(parents, [*tree.names, _ROOT], lengths)
        turned = marked.hung_from(marked.names.index(_ROOT))
        names = tuple("" if name == _ROOT else name for name in turned.names)
        turned = replace(turned, names=names, notes=tree.notes)
        problem = pose(prepare(alignment, turned, options), options)
        best = yield from problem.optimum(problem.start_near(point, problem.dataset.tree.lengths), ROUGH)
        return best.value, replace(problem.tree_at(best.point), notes=tree.notes)

    if len(tree.children[-1]) == 2:
        return tree
    found = yield from few_at_a_time(rooted(nodes[0]) for nodes in distinct_branches(tree))
    return max(found, key=lambda each: each[0])[1]


def _edge_ends(tree: Tree) -> Int[np.ndarray, "edges 2"]:
    """List each edge's tail and head. Edge 2n leads down to node n, and edge 2n + 1 up from it."""
    down = np.stack([tree.parents[:-1], np.arange(len(tree.parents) - 1)], axis=1)
    return np.stack([down, down[:, ::-1]], axis=1).reshape(-1, 2)


def _promising_moves(problem: Problem, best: Optimum, active: set[int] | None) -> Plan[list[Move]]:
    """Find the best place for each subtree at an active node, on each side of it, where that gains."""
    fitted, dataset = Fitted.of(problem, best.point, problem.tree_at(best.point)), problem.dataset
    if len(fitted.tree.tips) < 4:
        return []
    ends = _edge_ends(fitted.tree)
    leaving: list[list[int]] = [[] for _ in fitted.tree.parents]
    for edge, (tail, _) in enumerate(ends.tolist()):
        leaving[tail].append(edge)
    onward = np.array(
        [[e for e in leaving[head] if e != edge ^ 1] or [-1, -1] for edge, (_, head) in enumerate(ends)]
    )
    trials = [
        (subtree, behind, ahead)
        for node in (range(len(leaving)) if active is None else sorted(active))
        for ahead in leaving[node]
        if len(leaving[node]) == 3 and onward[ahead, 0] >= 0
        for subtree, behind in (onward[ahead ^ 1], onward[ahead ^ 1][::-1])
    ]
    if not trials:
        return []
    basis = _basis(problem, best.point)
    far, log_scales, counts = yield from _edge_vectors(fitted, dataset, basis)
    lengths = pad_to(np.repeat(fitted.tree.lengths[:-1], 2), [len(far)])
    edges = Edges(far, log_scales, lengths, pad_to(onward, (len(far), 2)))
    changes = np.median(fitted.tree.lengths[fitted.tree.inner[1:]] * dataset.spanning_sites.max())
    reach = np.clip(REACH_PER_CHANGE * changes, *REACHES)
    jobs = 1 if backend.on_accelerator() else min(core_count(), len(trials))
    portions = [np.array(trials[job::jobs]) for job in range(jobs)]
    shape = (bucket(2 * len(far), tile_width()), 3)
    search = Search(edges, basis, fitted.process.class_weights, counts, np.array(best.value), reach)
    answers = yield [
        Job(programs.regrafts, (tile_width(),), (pad_to(each, shape), len(each), search), far.nbytes // jobs)
        for each in portions
    ]
    moves = [
        Move._make([gain, *ends[trial[0]].tolist(), *ends[edge].tolist(), tuple(spans)])
        for portion, places in zip(portions, answers, strict=True)
        for trial, gain, edge, spans in zip(portion, *places, strict=False)
        if gain > LEAST_GAIN
    ]
    return sorted(moves, reverse=True)


def _basis(problem: Problem, point: Vector) -> Basis:
    process = problem.bound.at(point).process
    frequencies, rates = np.asarray(process.frequencies), np.asarray(process.site_rates)
    values, vectors = spectrum_of(problem.bound.scaled_rates(point), frequencies)
    return Basis(rates[:, None, None] * values, np.ascontiguousarray(vectors.T * frequencies), vectors)


def _edge_vectors(
    fitted: Fitted, dataset: Dataset, basis: Basis
) -> Plan[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    blocks = list(fitted.blocks(np.arange(len(fitted.tree.parents) - 1)))
    nodes, size = np.shape(blocks[0].rows)
    shape = (2 * nodes, len(np.asarray(basis.values)), len(np.asarray(basis.into)), size * len(blocks))
    require_memory(16 * math.prod(shape), dataset.alignment.source)
    parts = yield [Job(programs.edge_vectors, (), block, fitted.block_bytes) for block in blocks]
    far = aligned_zeros(shape)
    np.concatenate([vectors for vectors, _ in parts], axis=3, out=far)
    counts = pad_to(dataset.counts, shape[3:])
    return far, np.concatenate([logs for _, logs in parts], axis=1) @ counts, counts


def _take(
    problem: Problem, best: Optimum, moves: list[Move]
) -> Plan[tuple[Problem, Optimum, int, set[int]] | None]:
    """Make all the moves that are clear of better ones; if together they lose, the better half of them."""
    tree = problem.tree_at(best.point)
    chosen, touched = [], set[int]()
    for move in moves:
        if touched.isdisjoint(region := _region(tree, move)):
            chosen.append(move)
            touched |= region
    ends = _edge_ends(tree)
    near = {node for move in moves for node in (move.node, move.tail, move.head)}
    for _ in range(NEARBY):
        near |= set(ends[np.isin(ends[:, 0], list(near)), 1].tolist())
    while chosen:
        new_tree, new_index = _regrafted(tree, chosen)
        new = pose(problem.dataset.on(new_tree), problem.options)
        found = yield from new.optimum(new.start_near(best.point, new_tree.lengths), ROUGH)
        if found.value > best.value + LEAST_GAIN:
            return new, found, len(chosen), {new_index[node] for node in near}
        chosen = chosen[: len(chosen) // 2]
    return None


def _region(tree: Tree, move: Move) -> set[int]:
    """Return the nodes on the way from the old place to the new, and those next to the old."""
    region = {move.node, move.head, *tree.children[move.node], int(tree.parents[move.node])} - {-1}
    low, high = sorted((move.node, move.tail))
    while low != high:
        region |= {low, high}
        low, high = sorted((int(tree.parents[low]), high))
    return region | {low}


def _regrafted(tree: Tree, moves: list[Move]) -> tuple[Tree, dict[int, int]]:
    """Make the moves, and return the new tree and each old node's index in it."""
    links: list[dict[int, float]] = [{} for _ in tree.parents]

    def link(one: int, other: int, length: float) -> None:
        links[one][other] = links[other][one] = length

    def cut(one: int, other: int) -> float:
        del links[one][other]
        return links[other].pop(one)

    for node, parent in enumerate(tree.parents[:-1].tolist()):
        link(node, parent, tree.lengths[node])
    for _, node, subtree, tail, head, lengths in moves:
        left, right = links[node].keys() - {subtree}
        link(left, right, cut(node, left) + cut(node, right))
        cut(tail, head)
        for end, length in zip((subtree, tail, head), lengths, strict=True):
            link(node, end, length)
    parents, spans, pending = np.full(len(links), -1), np.full(len(links), np.nan), [len(links) - 1]
    while pending:
        node = pending.pop()
        for child in sorted(links[node].keys() - {parents[node]}):
            parents[child], spans[child] = node, links[node][child]
            pending.append(child)
    numbered = Tree.from_parents(parents, list(map(str, range(len(links)))), spans)
    old = list(map(int, numbered.names))
    new_index = {node: new for new, node in enumerate(old)}
    return replace(numbered, names=tuple(tree.names[node] for node in old)), new_index
