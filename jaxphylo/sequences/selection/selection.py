"""`selection` and `selection_many`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from jaxphylo.io.convert import AlignmentLike, TreeLike
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import SelectionOptions
from jaxphylo.runtime.scheduler import in_order, only
from jaxphylo.sequences.inputs import TreesLike, as_batch, stream_genes
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.result import FitResult
from jaxphylo.sequences.selection.comparison import compare_models
from jaxphylo.sequences.selection.result import SelectionResult, SelectionResults
from jaxphylo.sequences.selection.tests import TestOptions


@takes(SelectionOptions)
def selection(
    alignment: AlignmentLike, tree: TreeLike | None = None, test: str | None = None, **options: Any
) -> SelectionResult:
    """Test for positive selection, by the likelihood ratio of a null model and its alternative.

    Args:
        alignment: As for `fit`.
        tree: As for `fit`. Its labels mark the foreground, unless `foreground` is given.
    """
    return only(stream_tests([alignment], tree, SelectionOptions(test=test, **options), keep_going=False))


@takes(SelectionOptions)
def selection_many(
    alignments: Iterable[AlignmentLike], tree: TreesLike = None, test: str | None = None, **options: Any
) -> SelectionResults:
    """Test many alignments, given as for `fit_many`, and add Benjamini and Hochberg's q."""
    given = SelectionOptions(test=test, **options)
    return SelectionResults.corrected(in_order(stream_tests(as_batch(alignments, "selection"), tree, given)))


def stream_tests(
    alignments: Sequence[AlignmentLike], tree: TreesLike, given: SelectionOptions, keep_going: bool = True
) -> Iterator[tuple[int, SelectionResult]]:
    """Yield each test as it ends, with its alignment's place."""
    fitting = {each.name: getattr(given, each.name) for each in fields(Options) if each.init}
    options = TestOptions.of(given, fitting=fitting)

    def failed(fit: FitResult) -> SelectionResult:
        record = fit.provenance | {"options": options.record()}
        return SelectionResult(fit.name, "failed", fit.message, str(options.test), provenance=record)

    analyse, on_failure = partial(compare_models, options=options), failed if keep_going else None
    return stream_genes(analyse, alignments, tree, options.alternative, given.donors, on_failure)
