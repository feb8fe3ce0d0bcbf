"""`ancestors`: the states at a tree's inner nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.observations import ABSENT
from jaxphylo.core.states import StateSpace, custom_space
from jaxphylo.core.tree import Tree
from jaxphylo.io.convert import AlignmentLike, TreeLike
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.models.rate_model import Exchangeabilities
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import AncestorsOptions
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.runtime.scheduler import in_order, only
from jaxphylo.sequences.ancestors_result import AncestorsResult
from jaxphylo.sequences.dataset import Dataset
from jaxphylo.sequences.fitted_tree import Fitted
from jaxphylo.sequences.inputs import Gene, TreesLike, as_batch, stream_genes
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.parsimony import count_changes
from jaxphylo.sequences.result import total_length

Groups = str | Mapping[str, str] | None

_PRESENCE = Exchangeabilities("presence", custom_space(("residue", "gap")), 1 - np.eye(2))
_PRESENCE_SETS = np.array([[True, True], [True, False], [False, True]])
ROOTED = (
    "The data cannot place the root on its branch, so its place there is assumed: as in the tree given, "
    "else midway."
)
NEXT_TO_NO_DATA = (
    "The places of nodes next to sequences with no data are assumed: as in the tree given, else midway."
)
UNROOTED = "The tree is unrooted, so its top node need not be the oldest."


@takes(AncestorsOptions)
def ancestors(
    alignment: AlignmentLike, tree: TreeLike | None = None, model: ModelChoice = None, **options: Any
) -> AncestorsResult:
    """Fit the model, and reconstruct the sequence at every inner node.

    Args:
        alignment: As for `fit`.
        tree: As for `fit`. A root is kept.
    """
    given = AncestorsOptions(model=model, **options)
    return only(stream_ancestors([alignment], tree, given, keep_going=False))


@takes(AncestorsOptions)
def ancestors_many(
    alignments: Iterable[AlignmentLike], tree: TreesLike = None, model: ModelChoice = None, **options: Any
) -> list[AncestorsResult]:
    """Reconstruct the ancestors of many alignments, given as for `fit_many`."""
    given = AncestorsOptions(model=model, **options)
    return list(in_order(stream_ancestors(as_batch(alignments, "ancestors"), tree, given)))


def stream_ancestors(
    alignments: Sequence[AlignmentLike], tree: TreesLike, given: AncestorsOptions, keep_going: bool = True
) -> Iterator[tuple[int, AncestorsResult]]:
    """Yield each reconstruction as it ends, with its alignment's place."""
    options = Options.of(given, se=given.se or "none")

    def analyse(gene: Gene) -> Plan[AncestorsResult]:
        return reconstruct(gene, options.suited_to(gene.alignment), given.joint, given.sum_to)

    failed = AncestorsResult if keep_going else None
    return stream_genes(analyse, alignments, tree, options, given.donors, failed)


def reconstruct(
    gene: Gene, options: Options, joint: bool = False, sum_to: Groups = None
) -> Plan[AncestorsResult]:
    """Fit one gene, and reconstruct its inner nodes and their gaps."""
    symbols, grouping = _grouping(options.substitution.space, sum_to)
    fit, problem, point, _ = yield from gene.fitted(options)
    tree = problem.tree_at(point)
    notes = list(fit.notes)
    if problem.dataset.reversible:
        notes.append(ROOTED if len(tree.children[-1]) == 2 else UNROOTED)
    if problem.free_branches.any() and not problem.dataset.codes.any(1).all():
        tree = tree.with_lengths(problem.dataset.apportioned(tree.lengths))
        notes.append(NEXT_TO_NO_DATA)
    fitted, inner = Fitted.of(problem, point, tree), tree.inner
    plans = [fitted.marginals(inner), _gap_probabilities(problem.dataset, tree, inner)]
    if joint:
        plans.append(fitted.joint())
    marginals, gaps, *together_best = yield from together(plans)
    marginals = marginals if sum_to is None else marginals @ grouping
    states = grouping.argmax(1)[together_best[0][inner]] if joint else marginals.argmax(-1)
    fit = replace(
        fit,
        tree=tree.with_inner_names(),
        tree_length=total_length(tree),
        notes=tuple(notes),
        provenance=fit.provenance | {"options": options.record() | {"joint": joint, "sum_to": sum_to}},
    )
    probability = np.take_along_axis(marginals, states[..., None], -1)[..., 0].astype(np.float32)
    widths = set(map(len, symbols))
    separator = "" if widths == {1} or (widths == {3} and options.substitution.space.kind == "codon") else " "
    states = states.astype(np.uint8)
    return AncestorsResult(fit, joint, symbols, separator, inner, states, probability, gaps, fitted, grouping)


def _grouping(space: StateSpace, sum_to: Groups) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the coarser states, and which of them each state is in."""
    if sum_to is None:
        groups = space.states
    elif sum_to == "protein" and space.amino_acids:
        groups = space.amino_acids
    elif isinstance(sum_to, Mapping) and set(space.states) <= sum_to.keys():
        groups = tuple(str(sum_to[state]) for state in space.states)
    else:
        raise InputError(
            "--sum-to takes protein, for codons or rotamers. In Python it also takes a dictionary with every "
            "state's group."
        )
    symbols = tuple(dict.fromkeys(groups))
    return symbols, np.equal.outer(groups, symbols)


def _gap_probabilities(
    dataset: Dataset, tree: Tree, nodes: np.ndarray
) -> Plan[Float[np.ndarray, "nodes sites"]]:
    """Compute each node's chance of a gap. Each column changes alone, at the rate that parsimony counts."""
    presence = dataset.observations.presence[dataset.sequence_of_tip]
    gaps = np.zeros((len(nodes), presence.shape[1]), np.float32)
    if (gapped := (presence == ABSENT).any(0)).any():
        # A sequence with no residue at all is missing, not deleted.
        columns = np.where((presence == ABSENT).all(1, keepdims=True), 0, presence[:, gapped])
        changes = count_changes(tree, columns, _PRESENCE_SETS, np.ones(columns.shape[1])).sum()
        # An indel can lie on a branch with no substitution.
        lengths = tree.lengths + np.nanmean(tree.lengths) / 2 + 1e-6
        scaled = tree.with_lengths(lengths * (changes + 0.5) / (np.nansum(lengths) * presence.shape[1]))
        fitted = Fitted.without_data(Options(_PRESENCE), np.full(2, 0.5), scaled)
        gaps[:, gapped] = (yield from fitted.seeing(_PRESENCE_SETS, columns).marginals(nodes))[..., 1]
    return gaps
