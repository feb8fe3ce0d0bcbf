"""`jaxphylo ancestors`."""

from typing import TYPE_CHECKING

from jaxphylo.cli.batch import GeneBatch, ResultKind
from jaxphylo.cli.options import Alignments, TreeFile
from jaxphylo.cli.output import Output
from jaxphylo.io.files import Files
from jaxphylo.io.tables import wide_tsv
from jaxphylo.options.sequences import AncestorsOptions

if TYPE_CHECKING:
    from jaxphylo.sequences.ancestors_result import AncestorsResult

SUFFIXES = (".ancestors.fasta", ".ancestors.tsv", ".named.nwk")


def ancestors(
    alignments: Alignments, *, tree: TreeFile = None, options: AncestorsOptions, output: Output
) -> None:
    """Reconstruct ancestral codons, amino acids or side chains."""
    batch = GeneBatch("ancestors", alignments, tree, options, output, SUFFIXES)

    from jaxphylo.sequences.ancestors import stream_ancestors
    from jaxphylo.sequences.result import FitResults

    results = stream_ancestors(batch.inputs, batch.tree, options, batch.several)
    batch.report_each(results, ResultKind(_files, FitResults.from_dicts))


def _files(result: "AncestorsResult") -> Files:
    """Make one gene's files, by suffix."""
    if not result.nodes:
        return {}
    contents = result.fasta(), wide_tsv(result.columns(every_state=True)), result.tree.newick() + "\n"
    return dict(zip(SUFFIXES, contents, strict=True))
