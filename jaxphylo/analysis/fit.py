"""`fit` and `fit_many`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import jax

from jaxphylo.analysis.dataset import choose_tree
from jaxphylo.analysis.donors import Donors, fit_donors, read_donors
from jaxphylo.analysis.fitting import fit_gene
from jaxphylo.analysis.options import Options
from jaxphylo.analysis.problem import require_lengths
from jaxphylo.analysis.provenance import provenance
from jaxphylo.analysis.result import FitResult, FitResults
from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree
from jaxphylo.inference.batch import in_order, run, stream
from jaxphylo.inference.tasks import Plan
from jaxphylo.io.alignments import alignment_name
from jaxphylo.io.convert import as_alignment, as_tree
from jaxphylo.kernels import runtime


def fit(
    alignment: Any,
    tree: Any = None,
    model: str | os.PathLike[str] = "M0",
    *,
    freqs: str | None = None,
    code: int = 1,
    gamma: int | None = None,
    fix: Mapping[str, float] | None = None,
    fix_branches: bool = False,
    donors: Any = None,
    se: str = "hessian",
    mask_stops: bool = False,
    read_as: str | None = None,
    restarts: int = 0,
    seed: int = 0,
) -> FitResult:
    """Fit a substitution model and the branch lengths by maximum likelihood.

    Args:
        alignment: Codons, proteins or both: an `Alignment`, a path, a mapping of names to sequences, or
            Biopython's alignment.
        tree: A `Tree`, a path, Newick text or Biopython's tree. By default the one in the alignment's
            file, else neighbour joining's.
        model: M0, M5, M6, JTT, WAG, LG, or the path of a .toml or .dat file.
        freqs: equal, f1x4, f3x4, f61 or amino for codon models; equal or observed for the others.
        code: The NCBI number of the genetic code.
        gamma: The number of gamma rate classes.
        fix: Parameters to hold, such as `{"kappa": 2}`.
        fix_branches: Hold the tree's branch lengths.
        donors: A folder or list of codon alignments of other genes, from which to borrow dS.
        se: "hessian", "scores" for codeml's standard errors, or "none" for the optimum alone.
        mask_stops: Read a stop inside a row as missing data.
        read_as: "codons", "protein" or "rotamers", where the letters alone would mislead.
        restarts: Further climbs from random starts.
        seed: Fixes those starts.

    Raises:
        InputError: The input cannot be used; the message says why.
    """
    options = Options(model, freqs, code, gamma, fix, fix_branches, se, mask_stops, read_as, restarts, seed)
    return next(stream_fits([alignment], tree, options, donors, keep_going=False))


def fit_many(
    alignments: Iterable[Any],
    tree: Any = None,
    model: str | os.PathLike[str] = "M0",
    *,
    donors: Any = None,
    **options: Any,
) -> FitResults:
    """`fit` for many alignments, which may differ in length and taxa, with the same options.

    `tree` is one tree for all, or a list with one for each. The results are in input order; an alignment
    that cannot be used gives a result whose status is "failed".
    """
    if isinstance(alignments, str | os.PathLike | Alignment | Mapping):
        raise InputError("fit_many takes a list of alignments. For one alignment, use fit.")
    return FitResults(stream_fits(list(alignments), tree, Options(model, **options), donors))


def stream_fits(
    alignments: list[Any], tree: Any, options: Options, donors: Any = None, keep_going: bool = True
) -> Iterator[FitResult]:
    """Results in input order, as they come. Only the genes being fitted are held in memory."""
    if not isinstance(tree, list | tuple):
        trees = [None if tree is None else as_tree(tree)] * len(alignments)
    elif len(trees := list(tree)) != len(alignments):
        raise InputError(
            f"There are {len(trees)} trees for {len(alignments)} alignments. Give one, or one for each."
        )
    donor_genes = None if donors is None else read_donors(donors, options)
    devices = 1 if runtime.on_accelerator() else jax.local_device_count()

    @cache
    def donors_on(tree: Tree) -> Donors | None:
        return None if donor_genes is None else run(fit_donors(donor_genes, tree, options, devices))

    def fit_one(given: Any, tree: Any) -> Plan[FitResult]:
        try:
            alignment = as_alignment(given, read_as=options.read_as)
            tree = choose_tree(alignment, None if tree is None else as_tree(tree), options)
            share = max(1, devices // len(alignments))
            return (yield from fit_gene(alignment, tree, options, donors_on(tree), share))
        except InputError as error:
            if not keep_going:
                raise
            name = (
                alignment_name(given)
                if isinstance(given, str | os.PathLike)
                else getattr(given, "name", "alignment")
            )
            return FitResult(
                name, "failed", str(error), options.name, provenance=provenance(options.record(), [])
            )

    if alignments and tree is not None and not isinstance(tree, list | tuple):
        # A fault in what all genes share is one error, not one for each.
        if options.fix_branches:
            require_lengths(as_tree(trees[0]))
        donors_on(trees[0])
    yield from in_order(stream(map(fit_one, alignments, trees)))
