"""`jaxphylo fit` and `jaxphylo tree`, whose results are alike."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxphylo.cli.batch import GeneBatch
from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.options import Alignments, Donors, FitOptions, FixBranches, TreeFile
from jaxphylo.cli.output import Output
from jaxphylo.io.files import Files

if TYPE_CHECKING:
    from jaxphylo.analysis.result import FitResult

GENE_SUFFIXES = (".fitted.nwk", ".dN.nwk", ".branches.tsv", ".sites.tsv")


def fit(
    alignments: Alignments,
    *,
    tree: TreeFile = None,
    options: FitOptions,
    fix_branches: FixBranches = False,
    donors: Donors = None,
    output: Output,
) -> None:
    """Estimate omega, kappa and branch lengths, with 95% intervals."""
    batch = GeneBatch(alignments, tree, options.read_as, output, GENE_SUFFIXES)

    from jaxphylo.analysis.fit import stream_fits

    _report(
        batch,
        stream_fits(
            batch.inputs, batch.tree, options.checked(fix_branches=fix_branches), donors, batch.several
        ),
    )


def tree(alignments: Alignments, *, options: FitOptions, output: Output) -> None:
    """Search for the maximum-likelihood tree."""
    reuse_freed_memory()
    batch = GeneBatch(alignments, None, options.read_as, output, GENE_SUFFIXES)

    from jaxphylo.analysis.tree_search import stream_trees

    _report(batch, stream_trees(batch.inputs, options.checked(), batch.several), show_tree=True)


def _report(batch: GeneBatch, results: Iterator["FitResult"], show_tree: bool = False) -> None:
    from jaxphylo.analysis.result import FitResults

    def text(result: "FitResult") -> str:
        return f"{result}\n\n{result.tree.newick()}" if show_tree and result.tree else str(result)

    batch.report(batch.watched(results), gene_files, FitResults(), text=text)


def gene_files(result: "FitResult") -> Files:
    from jaxphylo.io.tables import tsv

    fitted, dn_only, branches, sites = GENE_SUFFIXES
    suffix, tree = (dn_only, result.dn_tree) if result.omega_undetermined else (fitted, result.tree)
    files: Files = {suffix: tree.newick() + "\n", branches: tsv(result.branch_rows())} if tree else {}
    return files | ({sites: tsv(result.sites.rows())} if result.sites else {})
