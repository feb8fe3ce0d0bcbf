"""The `jaxphylo` command."""

import gc
import sys
from typing import Annotated

import typer

from jaxphylo.cli.ancestors import ancestors
from jaxphylo.cli.codeml import codeml
from jaxphylo.cli.demo import demo
from jaxphylo.cli.fit import fit, tree
from jaxphylo.cli.options import with_groups
from jaxphylo.cli.pairs import align, distances
from jaxphylo.cli.rotamers import rotamers, sidechains
from jaxphylo.cli.selection import selection
from jaxphylo.cli.simulate import simulate
from jaxphylo.cli.sweep import sweep
from jaxphylo.cli.train import train
from jaxphylo.core.errors import InputError
from jaxphylo.core.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    fit,
    selection,
    codeml,
    tree,
    ancestors,
    rotamers,
    sidechains,
    train,
    align,
    distances,
    simulate,
    sweep,
    demo,
):
    app.command()(with_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxphylo {__version__}")
        raise typer.Exit


@app.callback()
def _jaxphylo(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fast phylogenetic likelihoods: omega and kappa from codons or proteins; distances from structures."""


def main() -> None:
    # Looking for garbage among JAX's modules, as they load and again at exit, would cost a fifth of a fit.
    gc.set_threshold(200_000)
    # A console that has no ω must not end the run.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="jaxphylo")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
