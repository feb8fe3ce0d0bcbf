"""`jaxphylo ancestors`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxphylo.cli.batch import GeneBatch
from jaxphylo.cli.options import Alignments, Donors, FitOptions, FixBranches, TreeFile
from jaxphylo.cli.output import Output
from jaxphylo.io.files import Files

if TYPE_CHECKING:
    from jaxphylo.analysis.ancestors_result import AncestorsResult

SUFFIXES = (".ancestors.fasta", ".ancestors.tsv", ".named.nwk")


def ancestors(
    alignments: Alignments,
    *,
    tree: TreeFile = None,
    joint: Annotated[bool, Option("--joint", help="The states that are likeliest together.")] = False,
    sum_to: Annotated[str | None, Option(help="protein sums codons or rotamers to amino acids.")] = None,
    options: FitOptions,
    fix_branches: FixBranches = False,
    donors: Donors = None,
    output: Output,
) -> None:
    """Reconstruct ancestral codons, amino acids or side chains."""
    batch = GeneBatch(alignments, tree, options.read_as, output, SUFFIXES)

    from jaxphylo.analysis.ancestors import stream_ancestors
    from jaxphylo.analysis.result import FitResults

    checked = options.checked("none", fix_branches=fix_branches)
    results = stream_ancestors(
        batch.inputs, batch.tree, checked, joint, sum_to, donors, not options.se, batch.several
    )
    batch.report(batch.watched(results), _files, FitResults(), lambda result: result.fit)


def _files(result: "AncestorsResult") -> Files:
    from jaxphylo.io.tables import wide_tsv

    if not result.nodes:
        return {}
    contents = result.fasta(), wide_tsv(result.columns(every_state=True)), result.tree.newick() + "\n"
    return dict(zip(SUFFIXES, contents, strict=True))
