"""A command over one alignment or many: its inputs, its progress, and its files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import typer

from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.output import HasRecord, Output, json_line, with_progress
from jaxphylo.cli.resume import JobFiles, ResumableJobs, changed_options, model_file, option_digest
from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record
from jaxphylo.io.files import Files, distinct_names, png
from jaxphylo.io.store import path_digest
from jaxphylo.io.tables import file_stems, tsv
from jaxphylo.options.sequences import ModelOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxphylo.core.alignment import Alignment
    from jaxphylo.sequences.result import FitResults
    from jaxphylo.sequences.sampling.result import SampleResults
    from jaxphylo.sequences.selection.result import SelectionResults

TABLE, LINES, PICTURE = "results.tsv", "results.jsonl", "results.png"


class GeneResult(HasRecord, Protocol):
    def plot(self) -> "Figure": ...


Result = TypeVar("Result", bound=GeneResult)
Summaries: TypeAlias = "FitResults | SampleResults | SelectionResults"
Numbered = Iterable[tuple[int, Sequence[Result]]]


class BatchInput(NamedTuple):
    """One job's input: a name for each of its results, and a digest of its data."""

    names: Sequence[str]
    inputs: str


class ResultKind(NamedTuple, Generic[Result]):
    """How to write and show a command's results.

    `files` gives a result's own, by suffix. `summaries` makes the list that shows a batch from its JSON
    records, and `amend` gives a record what it gains from the whole batch. `text` reports a lone result;
    without it, that too is shown as a batch. `shared_files` makes any further files of the whole batch, from
    that list.
    """

    files: Callable[[Result], Files]
    summaries: Callable[[Iterable[Record]], Summaries]
    amend: Callable[[Any], Record] | None = None
    text: Callable[[Result], str] | None = str
    shared_files: Callable[[Any], Files] | None = None


class Batch:
    """Jobs whose results get files with these `suffixes`. `todo` numbers those that --out lacks.

    `shared` names the files that the whole batch may write, besides its table, lines and picture.
    """

    def __init__(
        self,
        command: str,
        settings: object,
        genes: Sequence[BatchInput],
        output: Output,
        suffixes: Sequence[str],
        sources: Sequence[str | None],
        shared: Sequence[str] = (),
    ) -> None:
        stems = iter(file_stems(name for gene in genes for name in gene.names))
        self._stems = [[next(stems) for _ in gene.names] for gene in genes]
        self.several = sum(map(len, self._stems)) > 1
        self._output, self._jobs = output, None
        self._last: Any = None
        self.todo: Sequence[int] = range(len(genes))
        if output.out:
            jobs = [
                JobFiles(own[0], gene.inputs, [stem + suffix for stem in own for suffix in suffixes])
                for gene, own in zip(genes, self._stems, strict=True)
            ]
            summaries = (TABLE, LINES, PICTURE, *shared)
            self._jobs = ResumableJobs(output, command, settings, jobs, sources, summaries)
            self.todo = self._jobs.todo

    def report(self, numbered: Numbered[Result], kind: ResultKind[Result]) -> None:
        """Store, write and print the results, which come with their places in `todo` as they end."""
        records = self._records(with_progress(numbered, len(self.todo), "Fitting"), kind)
        output = self._output
        if output.as_json and not output.out and not kind.amend:
            records = map(_printed, records)
        # Only the summaries stay in memory, unless the lines must wait for the whole batch.
        buffered = None if self._jobs or not (output.as_json and kind.amend) else list(records)
        summaries = kind.summaries(records if buffered is None else buffered)

        lines = ""
        if self._jobs or buffered:
            amend = kind.amend or (lambda summary: {})
            again = zip(buffered or self._stored(), summaries, strict=True)
            lines = "".join(json_line(record | amend(summary)) for record, summary in again)
        # Files first, since a reader of the output may close its pipe.
        if self._jobs:
            shared = kind.shared_files(summaries) if kind.shared_files else {}
            self._jobs.finish(self._summary_files(summaries) | {LINES: lines} | shared)
        if output.as_json:
            print(lines, end="")
        else:
            print(summaries if self.several or not kind.text else kind.text(self._last))
        raise typer.Exit(int(any(each.status == "failed" for each in summaries)))

    def _records(self, numbered: Numbered[Result], kind: ResultKind[Result]) -> Iterator[Record]:
        """Store any files as jobs end, and yield every result's JSON record in input order."""
        from jaxphylo.runtime.scheduler import in_order

        if not self._jobs:
            for results in in_order(numbered):
                self._last = results[-1]
                yield from (result.to_dict() for result in results)
            return
        for place, results in numbered:
            number, self._last = self.todo[place], results[-1]
            files = {
                stem + suffix: content
                for stem, result in zip(self._stems[number], results, strict=True)
                for suffix, content in kind.files(result).items()
            }
            records = [result.to_dict() for result in results]
            failed = any(record["status"] == "failed" for record in records)
            self._jobs.add(number, {"results": records, "failed": failed}, files)
        yield from self._stored()

    def _stored(self) -> Iterator[Record]:
        assert self._jobs
        return (each for number in range(len(self._stems)) for each in self._jobs.record(number)["results"])

    def _summary_files(self, summaries: Summaries) -> Files:
        """Make the batch's table and, if there is anything to draw, its figure."""
        files: Files = {TABLE: tsv([each.to_row() for each in summaries])}
        if not self.several or summaries.plottable:
            files[PICTURE] = png(summaries.plot() if self.several else self._last.plot())
        return files


class GeneBatch(Batch):
    """A batch of alignments, checked as far as can be before JAX loads. `inputs` are those left to do."""

    def __init__(
        self,
        command: str,
        alignments: list[str],
        tree: str | None,
        options: ModelOptions,
        output: Output,
        suffixes: Sequence[str],
        shared: Sequence[str] = (),
    ) -> None:
        from jaxphylo.io.alignments import alignment_name, gene_files_in, read_alignment
        from jaxphylo.io.convert import AlignmentLike, Named
        from jaxphylo.io.trees import read_tree

        names = distinct_names(list(map(alignment_name, alignments)), alignments)
        inputs: list[AlignmentLike] = list(map(Named, names, alignments))
        self.only = None
        if len(alignments) > 1:
            reuse_freed_memory()
            digests = [path_digest(path) if output.out else "" for path in alignments]
        else:
            self.only = read_alignment(alignments[0], read_as=options.read_as)
            inputs, digests = [self.only], [self.only.digest]
        self._paths, self._digests, self._read_as = alignments, digests, options.read_as
        self.tree = None if tree is None else read_tree(tree)
        model, donors = model_file(options.model), getattr(options, "donors", None)
        donor_digests = "+".join(map(path_digest, gene_files_in(donors))) if donors and output.out else ""
        common = [self.tree and self.tree.digest, option_digest(model), donor_digests]
        genes = [BatchInput([name], digest) for name, digest in zip(names, digests, strict=True)]
        # The donors count by their contents, wherever they lie.
        settings = [changed_options(options, ignoring="donors"), common]
        super().__init__(command, settings, genes, output, suffixes, [*alignments, tree, model], shared)
        self.inputs = [inputs[number] for number in self.todo]

    def read_again(self, number: int) -> "Alignment | None":
        """Read an alignment of a batch with --out, unless it came from a pipe or has since changed."""
        from jaxphylo.io.alignments import read_alignment

        path, digest = self._paths[number], self._digests[number]
        if self.only or not digest or path_digest(path) != digest:
            return self.only
        # An alignment that an earlier release tested may be one that this release refuses.
        with suppress(InputError):
            return read_alignment(path, read_as=self._read_as)
        return None

    def report_each(self, numbered: Iterable[tuple[int, Result]], kind: ResultKind[Result]) -> None:
        """Call `report`, for jobs that have one result each."""
        self.report(((place, [result]) for place, result in numbered), kind)


def _printed(record: Record) -> Record:
    print(json_line(record), end="", flush=True)
    return record
