"""`jaxphylo rotamers` and `jaxphylo sidechains`."""

import sys
from typing import Annotated

from typer import Argument, Option

from jaxphylo.cli.options import TreeFile
from jaxphylo.cli.output import Output, json_line, while_busy
from jaxphylo.io.files import Files, png
from jaxphylo.io.tables import tsv
from jaxphylo.options.declaring import SeedOptions
from jaxphylo.options.sequences import ReadOptions, SideChainOptions

SIDE_CHAIN_FILES = (
    "result.json", "predictions.tsv", "sidechains.fasta", "tree.nwk", "sidechains.png", "accuracy.tsv"
)  # fmt: skip


def rotamers(
    structures: Annotated[list[str], Argument(help="PDB or mmCIF, as FILE or FILE:CHAIN.")],
    *,
    alignment: Annotated[
        str | None, Option(metavar="FILE", help="With a sequence for each; else one is made.")
    ] = None,
    sequences: Annotated[
        str | None, Option(metavar="FASTA", help="More proteins, with no structure.")
    ] = None,
    options: ReadOptions,
    recorded: SeedOptions,
    output: Output,
) -> None:
    """Print an alignment with the side chain states that the structures show."""
    from jaxphylo.report.page import Page
    from jaxphylo.sequences.side_chains.reading import read_rotamers

    output.claim(["rotamers.fasta"], [alignment, sequences])
    made, digests = read_rotamers(structures, alignment, sequences, options)
    output.write({"rotamers.fasta": made.fasta()})
    if output.as_json:
        from jaxphylo.runtime.provenance import provenance

        rows = dict(zip(made.names, made.rows, strict=True))
        record = {"name": made.name, "status": "converged", "rows": rows, "notes": made.notes}
        print(json_line(record | {"provenance": provenance(vars(options) | vars(recorded), digests)}), end="")
    else:
        print(Page(made.describe(), [], [], made.notes).text(), file=sys.stderr)
        print(made.fasta(), end="")


def sidechains(
    alignment: Annotated[str, Argument(help="Rotamers with proteins, as from jaxphylo rotamers.")],
    *,
    tree: TreeFile = None,
    options: SideChainOptions,
    output: Output,
) -> None:
    """Predict the side chain state of each residue that no structure shows."""
    from jaxphylo.io.alignments import read_alignment
    from jaxphylo.io.trees import read_tree

    sequences = read_alignment(alignment, read_as=options.read_as)
    given = None if tree is None else read_tree(tree)
    output.claim(SIDE_CHAIN_FILES, [alignment, tree])

    from jaxphylo.sequences.side_chains.predict import sidechains

    with while_busy("Predicting"):
        result = sidechains(sequences, given, **vars(options))
    if output.out:
        files: Files = {
            "result.json": json_line(result.to_dict()),
            "predictions.tsv": tsv([prediction._asdict() for prediction in result.predictions]),
            "sidechains.fasta": result.alignment.fasta(),
            "tree.nwk": result.tree.newick() + "\n",
            "sidechains.png": png(result.plot()),
            **({"accuracy.tsv": tsv(result.accuracy_rows())} if result.scores else {}),
        }
        output.write(files, SIDE_CHAIN_FILES)
    output.show(result)
