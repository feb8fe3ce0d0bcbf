"""What every command does with its results: progress, and the folder named by --out."""

import json
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record
from jaxphylo.io.files import Files, as_bytes, locked, make_folder, write_files
from jaxphylo.options.declaring import OptionGroup, option

Item = TypeVar("Item")

until_exit = ExitStack()
_locked: set[Path] = set()


class HasRecord(Protocol):
    def to_dict(self) -> Record: ...


def with_progress(items: Iterable[Item], total: int, description: str) -> Iterable[Item]:
    """Show progress: a bar on a terminal, and in a log a line for each tenth of a long batch."""
    if not sys.stderr.isatty():
        for done, item in enumerate(items, start=1):
            if total >= 50 and done * 10 // total > (done - 1) * 10 // total:
                print(f"{description}: {done} of {total}", file=sys.stderr)
            yield item
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[: 3 if total > 1 else 2], TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total if total > 1 else None)
        for item in items:
            # Step aside while the caller prints.
            progress.stop()
            yield item
            progress.advance(task)
            progress.start()


@contextmanager
def while_busy(description: str) -> Iterator[None]:
    """Show a spinner on a terminal while the block runs."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(description):
        yield


@dataclass(frozen=True)
class Output(OptionGroup):
    """Where a command's results go: the options --json, --out and --force."""

    as_json: bool = option(False, "Print only JSON, one object on each line.", flags=("--json",))
    out: Path | None = option(None, "Write tables, figures and the like.", metavar="FOLDER")
    force: bool = option(False, "Overwrite files in `out`. A batch starts afresh.")

    def lock(self) -> None:
        """Make the folder, and keep other runs out of it until the command ends."""
        if self.out and self.out not in _locked:
            _locked.add(self.out)
            until_exit.callback(_locked.remove, self.out)
            until_exit.enter_context(locked(self.out))

    def claim(
        self, names: Collection[str], inputs: Iterable[str | None] = (), lock: bool = True, why: str = ""
    ) -> None:
        """Make the folder, and refuse before any work is done if the files cannot all be written."""
        if (folder := self.out) is None:
            return
        make_folder(folder)
        if lock:
            self.lock()
        sources = {os.path.realpath(each) for each in inputs if each}
        for path in (folder / name for name in names if os.path.lexists(folder / name)):
            if os.path.realpath(path) in sources:
                raise InputError(f"{path} is an input, and would be overwritten. Choose another --out.")
            if not self.force:
                raise InputError(
                    f"{path} already exists{why}. Move it, choose another --out, or add --force to overwrite."
                )

    def write(self, files: Files, claimed: Iterable[str] = ()) -> None:
        """Write files to any --out, and remove those of `claimed` that are not among them."""
        if self.out:
            write_files(self.out, files, claimed)

    def rewrite(self, files: Files, claimed: Collection[str]) -> None:
        """Write files, refusing only those that exist with other contents."""
        existing = {name: self.out / name for name in files if self.out and (self.out / name).is_file()}
        same = {name for name, path in existing.items() if path.read_bytes() == as_bytes(files[name])}
        self.claim([name for name in claimed if name not in same])
        self.write(files, claimed)

    def shown(self, result: HasRecord, after: str = "") -> str:
        """Return a result's JSON under --json, and otherwise its report and then `after`."""
        return json_line(result.to_dict()) if self.as_json else f"{result}{after}\n"

    def show(self, result: HasRecord, after: str = "") -> None:
        print(self.shown(result, after), end="")


def json_line(record: Record) -> str:
    return json.dumps(record, allow_nan=False) + "\n"
