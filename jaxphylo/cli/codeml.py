"""`jaxphylo codeml`."""

from typing import Annotated

from typer import Argument

from jaxphylo.cli.batch import Batch, BatchInput, ResultKind
from jaxphylo.cli.fit import GENE_SUFFIXES, gene_files
from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.output import Output
from jaxphylo.cli.resume import option_digest
from jaxphylo.io.store import digest_of
from jaxphylo.options.sequences import RestartOptions


def codeml(
    control_file: Annotated[str, Argument(help="As for PAML's codeml.")] = "codeml.ctl",
    *,
    options: RestartOptions,
    output: Output,
) -> None:
    """Run a codeml control file. Its outfile is left alone; use --out for files."""
    from jaxphylo.io.control import read_control

    control = read_control(control_file)
    reuse_freed_memory()

    from jaxphylo.sequences.codeml import CodemlResults, CodemlRun

    run, settings = CodemlRun(control, options.seed, options.restarts), control.settings
    files = {name: settings[name] for name in ("seqfile", "treefile", "aaRatefile")}
    # Neither the files' places nor the data sets after a gene's own change its fits.
    given = {name: value for name, value in settings.items() if value and name not in (*files, "ndata")}
    rates = option_digest(settings["aaRatefile"]) or settings["aaRatefile"]
    identity = [given, options.seed, options.restarts, rates]
    genes = []
    for data, tree in run.genes:
        names = [f"{data.name}.{model.name}" for model in run.models]
        genes.append(BatchInput(names, digest_of(data.text, tree.digest)))
    batch = Batch("codeml", identity, genes, output, GENE_SUFFIXES, [control_file, *files.values()])
    batch.report(run.fits(batch.todo), ResultKind(gene_files, CodemlResults.from_dicts, text=None))
