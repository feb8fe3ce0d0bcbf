"""Run any analysis over many alignments, each with its tree."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.machine import core_count
from jaxphylo.core.tree import Tree
from jaxphylo.io.alignments import alignment_name
from jaxphylo.io.convert import AlignmentLike, TreeLike, as_alignment, as_tree, named_apart
from jaxphylo.runtime import backend
from jaxphylo.runtime.jobs import Plan, Result
from jaxphylo.runtime.provenance import provenance
from jaxphylo.runtime.scheduler import run, stream
from jaxphylo.sequences.dataset import choose_tree
from jaxphylo.sequences.fitting.conclusion import Solution
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.from_proteins.donors import Donors, DonorsLike, fit_donors, read_donors
from jaxphylo.sequences.objective import LARGE_BATCH
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import require_lengths
from jaxphylo.sequences.result import FitResult

# One tree for all the alignments, or one for each.
TreesLike: TypeAlias = TreeLike | Sequence[TreeLike | None] | None


class Gene(NamedTuple):
    """`tree` is the one that was given, if any. `cores` is how many this gene may use."""

    alignment: Alignment
    tree: Tree | None
    donors_on: Callable[[Tree], Donors | None] = lambda tree: None
    cores: int = 1
    batch_size: int = 1

    def fits(self, options: Options, leeway: bool = False) -> GeneFits:
        """Choose the gene's tree and donors, for fits of one model or several."""
        tree = choose_tree(self.alignment, self.tree, options)
        in_large_batch = self.batch_size >= LARGE_BATCH
        return GeneFits(self.alignment, tree, self.donors_on(tree), self.cores, leeway, in_large_batch)

    def fitted(self, options: Options) -> Plan[Solution]:
        """Fit one model."""
        return self.fits(options).fit(options)


def donors_for(donors: DonorsLike | None, options: Options) -> Callable[[Tree], Donors | None]:
    """Read the donors now, and return a function that fits them once for each tree."""
    if donors is None:
        return lambda tree: None
    genes = read_donors(donors, options)
    return cache(lambda tree: run(fit_donors(genes, tree, options, core_count())))


def as_batch(alignments: Iterable[AlignmentLike], single: str) -> list[AlignmentLike]:
    """List a batch's alignments under distinct names. `single` is the function for one alignment."""
    if isinstance(alignments, str | os.PathLike | Alignment | Mapping):
        raise InputError(f"{single}_many takes a list of alignments. For one alignment, use {single}.")
    return named_apart(alignments)


def stream_genes(
    analyse: Callable[[Gene], Plan[Result]],
    alignments: Sequence[AlignmentLike],
    tree: TreesLike,
    options: Options,
    donors: DonorsLike | None = None,
    failed: Callable[[FitResult], Result] | None = None,
) -> Iterator[tuple[int, Result]]:
    """Yield each result as it ends, with its alignment's place. Only the genes in hand are kept in memory.

    With `failed`, an input that cannot be used gives a result, made from a fit that says why.
    """
    common = None
    if isinstance(tree, list | tuple):
        trees = list(tree)
    else:
        common = None if tree is None else as_tree(tree)  # type: ignore[arg-type]
        trees = [common] * len(alignments)
    if len(trees) != len(alignments):
        raise InputError(
            f"There are {len(trees)} trees for {len(alignments)} alignments. Give one, or one for each."
        )
    backend.require_own_process()
    donors_on = donors_for(donors, options)

    def one(given: AlignmentLike, tree: TreeLike | None) -> Plan[Result]:
        try:
            alignment = as_alignment(given, read_as=options.read_as)
            cores = max(1, core_count() // len(alignments))
            gene = Gene(alignment, None if tree is None else as_tree(tree), donors_on, cores, len(alignments))
            return (yield from analyse(gene))
        except InputError as error:
            if failed is None:
                raise
            name = getattr(given, "name", "alignment")
            if isinstance(given, str | os.PathLike):
                name = alignment_name(given)
            record = provenance(options.record(), [])
            return failed(FitResult(name, "failed", str(error), options.name, provenance=record))

    if alignments and common:
        # A fault in what all genes share is one error, not one for each.
        if options.fix_branches:
            require_lengths(common)
        donors_on(common)
    yield from stream(map(one, alignments, trees))
