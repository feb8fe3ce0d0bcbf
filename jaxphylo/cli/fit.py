"""`jaxphylo fit` and `jaxphylo tree`, whose results are alike."""

from typing import TYPE_CHECKING

from jaxphylo.cli.batch import GeneBatch, ResultKind
from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.options import Alignments, TreeFile
from jaxphylo.cli.output import Output
from jaxphylo.io.files import Files
from jaxphylo.io.tables import tsv
from jaxphylo.options.sequences import FitOptions, TreeOptions

if TYPE_CHECKING:
    from jaxphylo.sequences.result import FitResult

GENE_SUFFIXES = (".fitted.nwk", ".dN.nwk", ".branches.tsv", ".sites.tsv")


def fit(alignments: Alignments, *, tree: TreeFile = None, options: FitOptions, output: Output) -> None:
    """Estimate omega, kappa and branch lengths, with 95% intervals."""
    batch = GeneBatch("fit", alignments, tree, options, output, GENE_SUFFIXES)

    from jaxphylo.sequences.fit import stream_fits
    from jaxphylo.sequences.result import FitResults

    results = stream_fits(batch.inputs, batch.tree, options, batch.several)
    batch.report_each(results, ResultKind(gene_files, FitResults.from_dicts))


def tree(alignments: Alignments, *, options: TreeOptions, output: Output) -> None:
    """Search for the maximum-likelihood tree."""
    reuse_freed_memory()
    batch = GeneBatch("tree", alignments, None, options, output, GENE_SUFFIXES)

    from jaxphylo.sequences.result import FitResults
    from jaxphylo.sequences.tree_search import stream_trees

    results = stream_trees(batch.inputs, options, batch.several)
    batch.report_each(results, ResultKind(gene_files, FitResults.from_dicts, text=_with_tree))


def _with_tree(result: "FitResult") -> str:
    return f"{result}\n\n{result.tree.newick()}" if result.tree else str(result)


def gene_files(result: "FitResult") -> Files:
    """Make one fit's files, by suffix. Where ω is undetermined, the tree has only dN as its lengths."""
    fitted, dn_only, branches, sites = GENE_SUFFIXES
    suffix, tree = (dn_only, result.dn_tree) if result.omega_undetermined else (fitted, result.tree)
    files: Files = {suffix: tree.newick() + "\n", branches: tsv(result.branch_rows())} if tree else {}
    return files | ({sites: tsv(result.sites.rows())} if result.sites else {})
