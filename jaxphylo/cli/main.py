"""The `jaxphylo` command."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from jaxphylo.cli.ancestors import ancestors
from jaxphylo.cli.codeml import codeml
from jaxphylo.cli.demo import demo
from jaxphylo.cli.fit import fit, tree
from jaxphylo.cli.options import with_groups
from jaxphylo.cli.output import until_exit
from jaxphylo.cli.pairs import align, distances
from jaxphylo.cli.rotamers import rotamers, sidechains
from jaxphylo.cli.sample import sample
from jaxphylo.cli.selection import selection
from jaxphylo.cli.simulate import simulate
from jaxphylo.cli.sweep import sweep
from jaxphylo.cli.train import train
from jaxphylo.core.errors import InputError
from jaxphylo.core.version import __version__

INTERRUPTED = 130

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_ON_SEQUENCES = (fit, selection, sample, codeml, tree, ancestors, rotamers, sidechains, train)
for command in (*_ON_SEQUENCES, align, distances, simulate, sweep, demo):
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
    """Run the command, and turn each failure that a user can cause into a message and an exit status."""
    # Looking for garbage among JAX's modules, as they load and again at exit, would cost a fifth of a fit.
    gc.set_threshold(200_000)
    # Python has None for a stream that was closed at the start, as by >&-.
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:
            setattr(sys, stream, Path(os.devnull).open("w"))  # noqa: SIM115
    # A console that has no ω must not end the run.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        with until_exit:
            try:
                app(prog_name="jaxphylo")
            finally:
                sys.stdout.flush()
    except InputError as error:
        _fail(f"Error: {error}", 2)
    except (KeyboardInterrupt, SystemExit) as end:
        if getattr(end, "code", INTERRUPTED) != INTERRUPTED:
            raise
        _fail("Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        _fail("", 1)
    except OSError as error:
        # Each file that we read or write has a message of its own, which leaves the standard output.
        _fail(f"Error: {error.filename or 'the standard output'}: {error.strerror or error}.", 2)
    except MemoryError:
        _fail("Error: there is not enough memory. Use fewer sequences or sites, or fewer --threads.", 2)
    finally:
        gc.freeze()


# CPython keeps frames in blocks of 16 kB, and frees a block as soon as it is empty. A loop of calls across a
# block's edge, as in JAX's import at some depths, then takes 0.3 s. A frame this large gets a block with
# room.
main.__code__ = main.__code__.replace(co_stacksize=1 << 15)


def _fail(message: str, status: int) -> NoReturn:
    """Exit at once: a program may still be running in a thread, and the output may not take a flush."""
    with suppress(OSError):
        print(message, file=sys.stderr, end="\n" if message else "", flush=True)
    os._exit(status)
