"""`jaxphylo codeml`."""

from typing import Annotated

from typer import Argument

from jaxphylo.cli.batch import Batch
from jaxphylo.cli.fit import GENE_SUFFIXES, gene_files
from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.options import Seed
from jaxphylo.cli.output import Output


def codeml(
    control_file: Annotated[str, Argument(help="As for PAML's codeml.")] = "codeml.ctl",
    *,
    seed: Seed = 0,
    output: Output,
) -> None:
    """Run a codeml control file. Its outfile is left alone; use --out for files."""
    from jaxphylo.io.control import read_control

    settings = read_control(control_file)
    reuse_freed_memory()

    from jaxphylo.analysis.codeml import CodemlResults, Control

    control = Control(control_file, seed)
    batch = Batch(
        control.names, output, GENE_SUFFIXES, [control_file, settings["seqfile"], settings["treefile"]]
    )
    batch.report(batch.watched(control.fits()), gene_files, CodemlResults(), whole=True)
