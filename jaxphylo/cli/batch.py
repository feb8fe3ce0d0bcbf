"""A command over one alignment or many: its inputs, its progress, and its files."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import typer

from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.output import Output, json_line, with_progress
from jaxphylo.io.files import Files

TABLE, LINES, PICTURE = "results.tsv", "results.jsonl", "results.png"


class Batch:
    """The results with these `names` each get files with these `suffixes`, none of which may be a source."""

    def __init__(
        self, names: Sequence[str], output: Output, suffixes: Sequence[str], sources: Sequence[str | None]
    ) -> None:
        from jaxphylo.io.tables import file_stems

        self.several, self._output, self._suffixes = len(names) > 1, output, suffixes
        self._stems = file_stems(names)
        output.claim(
            [TABLE, LINES, PICTURE, *(stem + suffix for stem in self._stems for suffix in suffixes)], sources
        )

    def watched(self, results: Iterable[Any]) -> Iterable[Any]:
        return with_progress(results, len(self._stems), "Fitting")

    def report(
        self,
        results: Iterable[Any],
        files: Callable[[Any], Files],
        fits: Any,
        summary: Callable[[Any], Any] = lambda result: result,
        text: Callable[[Any], str] = str,
        whole: bool = False,
    ) -> None:
        """Each gene's `files`, keyed by suffix, are written as it ends.

        Only its `summary` is kept, in `fits`.
        """
        from jaxphylo.io.tables import tsv

        output, lines = self._output, []
        for stem, result in zip(self._stems, results, strict=True):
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
            if not self.several or fits.plottable:
                every[PICTURE] = png(fits.plot() if self.several else result.plot())
            output.write(every, [PICTURE])
        print(
            "".join(lines) if output.as_json else f"{fits if self.several or whole else text(result)}\n",
            end="",
        )
        raise typer.Exit(int(any(fit.status == "failed" for fit in fits)))


class GeneBatch(Batch):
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
        from jaxphylo.io.trees import read_tree

        self.inputs: list[Any] = alignments
        if len(alignments) > 1:
            reuse_freed_memory()
        else:
            self.inputs = [read_alignment(alignments[0], read_as=read_as)]
        self.tree = None if tree is None else read_tree(tree)
        super().__init__(list(map(alignment_name, alignments)), output, suffixes, [*alignments, tree])
