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

    control = read_control(control_file)
    reuse_freed_memory()

    from jaxphylo.analysis.codeml import CodemlResults, CodemlRun

    run = CodemlRun(control, seed)
    sources = [control_file, control.settings["seqfile"], control.settings["treefile"]]
    batch = Batch(run.names, output, GENE_SUFFIXES, sources)
    batch.report(batch.watched(run.fits()), gene_files, CodemlResults(), whole=True)
