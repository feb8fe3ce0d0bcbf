"""`jaxphylo selection`."""

from functools import partial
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
    from jaxphylo.sequences.selection.result import SelectionResult, SelectionResults

SUFFIXES = (".fitted.nwk", ".sites.tsv", ".tests.tsv", ".masked.fasta")
BRANCHES, REPORT = "branches.tsv", "report.html"


def selection(
    alignments: Alignments, *, tree: TreeFile = None, options: SelectionOptions, output: Output
) -> None:
    """Test for positive selection, at sites or on branches."""
    reuse_freed_memory()
    batch = GeneBatch("selection", alignments, tree, options, output, SUFFIXES, (BRANCHES, REPORT))

    from jaxphylo.sequences.selection.result import SelectionResults
    from jaxphylo.sequences.selection.selection import stream_tests

    results = stream_tests(batch.inputs, batch.tree, options, batch.several)
    kind = ResultKind(_files, SelectionResults.from_dicts, _correction, shared_files=partial(_shared, batch))
    batch.report_each(results, kind)


def _correction(result: "SelectionResult") -> Record:
    """Return the fields that change when p values are corrected over the batch."""
    changed = {"q": result.q, "verdict": result.verdict, "branches": list(result.branches)}
    return changed | {"robust": result.robust.to_dict()} if result.robust else changed


def _files(result: "SelectionResult") -> Files:
    """Make one test's files, by suffix."""
    fitted, sites, tests, masked = SUFFIXES
    files: Files = {}
    if result.p is not None and result.alternative and result.alternative.tree:
        files[fitted] = result.alternative.tree.newick() + "\n"
    if result.sites:
        files[sites] = tsv(result.sites.rows())
    if result.branches:
        # A branch's q depends on the genes that are still to come, so only the batch's files have it.
        files[tests] = tsv([{key: each[key] for key in each if key != "q"} for each in result.branches])
    if result.robust and result.robust.masked and (alignment := result.alignment):
        files[masked] = alignment.fasta()
    return files


def _shared(batch: GeneBatch, results: "SelectionResults") -> Files:
    """Make the batch's report and, if branches were tested, their table."""
    tree = batch.tree or (batch.only.tree if batch.only else None)
    files: Files = {REPORT: results.report(tree, alignment_of=batch.read_again)}
    if rows := results.branch_rows():
        files[BRANCHES] = tsv(rows)
    return files
