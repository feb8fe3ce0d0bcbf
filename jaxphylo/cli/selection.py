"""`jaxphylo selection`."""

from typing import TYPE_CHECKING

from jaxphylo.cli.batch import GeneBatch, ResultKind
from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.options import Alignments, TreeFile
from jaxphylo.cli.output import Output
from jaxphylo.core.status import Record
from jaxphylo.io.files import Files
from jaxphylo.io.tables import tsv
from jaxphylo.options.sequences import SelectionOptions

if TYPE_CHECKING:
    from jaxphylo.sequences.selection.result import SelectionResult

SUFFIXES = (".fitted.nwk", ".sites.tsv", ".tests.tsv")


def selection(
    alignments: Alignments, *, tree: TreeFile = None, options: SelectionOptions, output: Output
) -> None:
    """Test for positive selection, at sites or on branches."""
    reuse_freed_memory()
    batch = GeneBatch("selection", alignments, tree, options, output, SUFFIXES)

    from jaxphylo.sequences.selection.result import SelectionResults
    from jaxphylo.sequences.selection.selection import stream_tests

    results = stream_tests(batch.inputs, batch.tree, options, batch.several)
    batch.report_each(results, ResultKind(_files, SelectionResults.from_dicts, _correction))


def _correction(result: "SelectionResult") -> Record:
    """Return the fields that change when p values are corrected over the batch."""
    return {"q": result.q, "verdict": result.verdict}


def _files(result: "SelectionResult") -> Files:
    """Make one test's files, by suffix."""
    fitted, sites, tests = SUFFIXES
    files: Files = {}
    if result.p is not None and result.alternative and result.alternative.tree:
        files[fitted] = result.alternative.tree.newick() + "\n"
    if result.sites:
        files[sites] = tsv(result.sites.rows())
    if result.branches:
        files[tests] = tsv(result.branches)
    return files
