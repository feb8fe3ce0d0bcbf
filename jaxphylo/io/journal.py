"""An append-only file of JSON lines, which a kill at any moment leaves readable."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record
from jaxphylo.io.files import FilePath


class Journal:
    """A file of records, after a first line that names their kind and the version of their format."""

    def __init__(self, path: FilePath, kind: str, version: int) -> None:
        self.path, self._kind, self._version = Path(path).expanduser(), kind, version
        self._header = json.dumps({"jaxphylo": kind, "format": version}).encode()
        self.damaged = 0

    def read(self) -> Iterator[tuple[int, Record]]:
        """Yield each whole record, after its offset. `damaged` then counts the lines that were cut short."""
        try:
            with self.path.open("rb") as lines:
                first = lines.readline().strip()
                if not self._header.startswith(first):
                    raise InputError(
                        f"{self.path}: not a file of {self._kind} in format {self._version}. "
                        "Choose another place, or upgrade jaxphylo if a later release wrote it."
                    )
                self.damaged = int(first != self._header)
                offset = lines.tell()
                for line in lines:
                    if (record := _parsed(line)) is not None:
                        yield offset, record
                    elif line.strip():
                        self.damaged += 1
                    offset += len(line)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Choose another place for it.") from None

    def read_at(self, offset: int) -> Record:
        """Read the record at an offset that `read` or `append` gave."""
        try:
            with self.path.open("rb") as lines:
                lines.seek(offset)
                return json.loads(lines.readline())
        except (OSError, ValueError):
            raise InputError(
                f"{self.path}: removed or changed during the run. Run the command again."
            ) from None

    def append(self, record: Record) -> int:
        """Store the record, and return its offset."""
        # The line end comes first, so that it also ends a line that a kill cut short.
        line = json.dumps(record, allow_nan=False).encode()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write((b"" if file.tell() else self._header) + b"\n" + line)
                file.flush()
                os.fsync(file.fileno())
                return file.tell() - len(line)
        except OSError as error:
            raise InputError(
                f"{self.path}: {error.strerror}. Make room, and run again: what was stored is kept."
            ) from None


def _parsed(line: bytes) -> Record | None:
    """Parse a line, or return None if it is no whole record."""
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) and "key" in record else None
