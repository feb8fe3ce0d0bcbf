"""What every command does with its results: progress, and the folder named by --out."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from jaxphylo.core.errors import InputError

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, description: str) -> Iterable[Item]:
    """A bar on a terminal; elsewhere, such as in a cluster's log, a line for each tenth of a long batch."""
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


def claim_folder(folder: Path, names: Iterable[str], force: bool) -> None:
    """Make the folder, and refuse before any work is done if the files cannot all be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Give --out a folder that can be made.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder}: no permission to write there. Choose another --out.")
    if not force and (taken := next((name for name in names if os.path.lexists(folder / name)), None)):
        raise InputError(
            f"{folder / taken} already exists. Choose another --out, or add --force to overwrite."
        )


def write_files(folder: Path, files: Mapping[str, str | bytes], claimed: Iterable[str] = ()) -> None:
    """Each file appears whole or not at all. An earlier run's `claimed` files do not stay beside these."""
    unfinished = folder / f".unfinished-{os.getpid()}"
    try:
        for name, content in files.items():
            unfinished.write_bytes(_as_bytes(content))
            unfinished.replace(folder / name)
        for name in set(claimed) - set(files):
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Choose another --out.") from None


def changed_files(folder: Path, files: Mapping[str, str | bytes], claimed: Iterable[str]) -> list[str]:
    """Those that `write_files` would change or remove."""
    return [
        name
        for name in claimed
        if not (
            name in files
            and (folder / name).is_file()
            and (folder / name).read_bytes() == _as_bytes(files[name])
        )
    ]


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def json_line(record: dict[str, Any]) -> str:
    return json.dumps(record, allow_nan=False) + "\n"
