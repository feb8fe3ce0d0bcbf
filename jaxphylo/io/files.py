"""Paths: write files whole or not at all, lock a folder, and name files that are named alike."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jaxphylo.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FilePath = str | os.PathLike[str]
Files = dict[str, str | bytes]
LOCK = ".jaxphylo.lock"


def write_files(folder: Path, files: Files, claimed: Iterable[str] = ()) -> None:
    """Write each file atomically, and remove those of `claimed` that are not among them."""
    unfinished = folder / f".unfinished-{os.urandom(6).hex()}"
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(as_bytes(content))
            unfinished.replace(folder / name)
        for name in (name for name in claimed if name not in files):
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        if os.path.lexists(unfinished):
            unfinished.unlink()
        raise InputError(f"{folder}: {error.strerror}. Make room, or choose another --out.") from None


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def png(figure: "Figure", dpi: int = 150) -> bytes:
    """Render a figure as the contents of a PNG file."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=dpi)
    return picture.getvalue()


def make_folder(folder: Path) -> None:
    """Make the folder if need be, and check that it can be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Give --out a folder that can be made.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder}: no permission to write there. Choose another --out.")


@contextmanager
def locked(folder: Path, shared: bool = False) -> Iterator[None]:
    """Make the folder and lock it, against all but other `shared` locks. A killed process releases it."""
    import portalocker

    make_folder(folder)
    try:
        file = (folder / LOCK).open("a+b")
    except OSError as error:
        raise InputError(f"{folder / LOCK}: {error.strerror}. Choose another --out.") from None
    with file:
        kind = portalocker.LockFlags.SHARED if shared else portalocker.LockFlags.EXCLUSIVE
        # Some clusters mount their disks without locks, and runs there must still start.
        with suppress(portalocker.LockException, ImportError):
            try:
                portalocker.lock(file, kind | portalocker.LockFlags.NON_BLOCKING)
            except portalocker.AlreadyLocked:
                raise InputError(
                    f"{folder}: another run is writing there. Wait for it to end, or choose another --out."
                ) from None
        yield


def distinct_names(names: Sequence[str], paths: Sequence[FilePath]) -> list[str]:
    """Lengthen repeated names with as many of their folders, or else suffixes, as tell the files apart."""
    files = [Path(os.path.normpath(Path(path).absolute())) for path in paths]
    namesakes: dict[str, set[Path]] = defaultdict(set)
    for name, file in zip(names, files, strict=True):
        namesakes[name].add(file)
    longer = {}
    for name, group in namesakes.items():
        folders = [folder.parts for folder in {file.parent for file in group}]
        # Without the folders that they all start with, or all end with.
        start = _common_prefix_length(folders)
        end = _common_prefix_length([folder[start:][::-1] for folder in folders])
        for file in group:
            own = file.parent.parts[start : len(file.parent.parts) - end]
            longer[name, file] = "/".join([*own, name if len(folders) == len(group) else file.name])
    return [longer[each] for each in zip(names, files, strict=True)]


def _common_prefix_length(folders: list[tuple[str, ...]]) -> int:
    levels = list(zip(*folders, strict=False))
    return next((depth for depth, level in enumerate(levels) if len(set(level)) > 1), len(levels))
