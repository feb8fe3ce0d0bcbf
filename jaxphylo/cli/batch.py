"""A command over one alignment or many: its inputs, its progress, and its files."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import typer

from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.output import Output, json_line, with_progress
from jaxphylo.io.files import Files

if TYPE_CHECKING:
    from jaxphylo.analysis.result import FitResult

TABLE, LINES, PICTURE = "results.tsv", "results.jsonl", "results.png"


class Batch:
    """Whatever can be refused without JAX is refused here, before it loads."""

    def __init__(
        self,
        alignments: list[str],
        tree: str | None,
        read_as: str | None,
        output: Output,
        suffixes: Sequence[str],
    ) -> None:
        from jaxphylo.io.alignments import alignment_name, read_alignment
        from jaxphylo.io.tables import file_stems
        from jaxphylo.io.trees import read_tree

        self.several, self._output, self._suffixes = len(alignments) > 1, output, suffixes
        if self.several:
            reuse_freed_memory()
        self.inputs: list[Any] = (
            alignments if self.several else [read_alignment(alignments[0], read_as=read_as)]
        )
        self.tree = None if tree is None else read_tree(tree)
        self._stems = file_stems(map(alignment_name, alignments))
        names = [TABLE, LINES, PICTURE, *(stem + suffix for stem in self._stems for suffix in suffixes)]
        output.claim(names, [*alignments, tree])

    def report(
        self,
        results: Iterator[Any],
        files: Callable[[Any], Files],
        summary: Callable[[Any], "FitResult"],
        text: Callable[[Any], str] = str,
    ) -> None:
        """Each gene's `files`, keyed by suffix, are written as it ends, and only its `summary` is kept."""
        from jaxphylo.analysis.result import FitResults
        from jaxphylo.io.tables import tsv

        output, fits, lines = self._output, FitResults(), []
        for stem, result in zip(
            self._stems, with_progress(results, len(self._stems), "Fitting"), strict=True
        ):
            fits.append(summary(result))
            if output.out:
                lines.append(json_line(result.to_dict()))
                own = {stem + suffix: content for suffix, content in files(result).items()}
                output.write(own, [stem + suffix for suffix in self._suffixes])
            elif output.as_json:
                print(json_line(result.to_dict()), end="", flush=True)
        # Files first, since a reader of the output may close its pipe.
        if output.out:
            from jaxphylo.plot.figure import png

            every: Files = {TABLE: tsv([fit.to_row() for fit in fits]), LINES: "".join(lines)}
            if not self.several or any(fit.parameters for fit in fits):
                every[PICTURE] = png(fits.plot() if self.several else result.plot())
            output.write(every, [PICTURE])
        print("".join(lines) if output.as_json else f"{fits if self.several else text(result)}\n", end="")
        raise typer.Exit(int(any(fit.status == "failed" for fit in fits)))
