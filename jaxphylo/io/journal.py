"""An append-only file of JSON lines, which a kill at any moment leaves readable."""

import json
import os
from pathlib import Path
from typing import Any

from jaxphylo.core.errors import InputError


class Journal:
    """Its first line names the kind of record, and the version of their format."""

    def __init__(self, path: str | os.PathLike[str], kind: str, version: int) -> None:
        self.path, self._header = Path(path).expanduser(), {"jaxphylo": kind, "format": version}
        self.damaged = 0

    def read(self) -> list[dict[str, Any]]:
        """The whole records. `damaged` then counts the lines that were cut short."""
        records, header = [], json.dumps(self._header).encode()
        try:
            with self.path.open("rb") as lines:
                first = lines.readline().strip()
                if not header.startswith(first):
                    raise InputError(
                        f"{self.path}: not a file of {self._header['jaxphylo']} in format "
                        f"{self._header['format']}. "
                        "Choose another place, or upgrade jaxphylo if a later release wrote it."
                    )
                self.damaged = int(first != header)
                for line in filter(bytes.strip, lines):
                    try:
                        records.append(json.loads(line))
                    except ValueError:
                        self.damaged += 1
        except FileNotFoundError:
            pass
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Choose another place for it.") from None
        return records

    def append(self, record: dict[str, Any]) -> None:
        # The line end comes first, so that it also ends a line that a kill cut short.
        line = "\n" + json.dumps(record, allow_nan=False)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write((("" if file.tell() else json.dumps(self._header)) + line).encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f"{self.path}: {error.strerror}. Make room, and run again: what was stored is kept."
            ) from None
