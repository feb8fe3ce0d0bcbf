"""`fit` and `fit_many`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxphylo.io.convert import AlignmentLike, TreeLike
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import FitOptions
from jaxphylo.runtime.jobs import Plan
from jaxphylo.runtime.scheduler import in_order, only
from jaxphylo.sequences.inputs import Gene, TreesLike, as_batch, stream_genes
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.result import FitResult, FitResults


@takes(FitOptions)
def fit(
    alignment: AlignmentLike, tree: TreeLike | None = None, model: ModelChoice = None, **options: Any
) -> FitResult:
    """Fit a substitution model and the branch lengths by maximum likelihood.

    Args:
        alignment: Codons, proteins or both: an `Alignment`, a path, a mapping of names to sequences, or
            Biopython's alignment.
        tree: A `Tree`, a path, Newick text or Biopython's tree. By default the one in the alignment's
            file, else neighbour joining's.

    Raises:
        InputError: The input cannot be used; the message says why.
    """
    return only(stream_fits([alignment], tree, FitOptions(model=model, **options), keep_going=False))


@takes(FitOptions)
def fit_many(
    alignments: Iterable[AlignmentLike], tree: TreesLike = None, model: ModelChoice = None, **options: Any
) -> FitResults:
    """Fit many alignments with the same options, on every core or on the GPU.

    The results are in input order. An alignment that cannot be used gives one whose status is "failed".

    Args:
        alignments: Each as for `fit`. They may differ in length and taxa.
        tree: One tree for all, or a list with one for each.
    """
    given = FitOptions(model=model, **options)
    return FitResults(in_order(stream_fits(as_batch(alignments, "fit"), tree, given)))


def stream_fits(
    alignments: Sequence[AlignmentLike], tree: TreesLike, given: FitOptions, keep_going: bool = True
) -> Iterator[tuple[int, FitResult]]:
    """Yield each fit as it ends, with its alignment's place."""
    options = Options.of(given)

    def analyse(gene: Gene) -> Plan[FitResult]:
        return (yield from gene.fitted(options.suited_to(gene.alignment, "M0"))).result

    failed = (lambda failure: failure) if keep_going else None
    return stream_genes(analyse, alignments, tree, options, given.donors, failed)
