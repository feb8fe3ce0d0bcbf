"""An append-only file of JSON lines, which a kill at any moment leaves readable."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from jaxphylo.core.errors import InputError


class Journal:
    """Its first line names the kind of record, and the version of their format."""

    def __init__(self, path: str | os.PathLike[str], kind: str, version: int) -> None:
        self.path, self._header = Path(path).expanduser(), {"jaxphylo": kind, "format": version}

    def read(self) -> list[dict[str, Any]]:
        """The whole records. A file that is not there yet is begun."""
        if not self.path.exists() or not self.path.stat().st_size:
            self._write(json.dumps(self._header))
        records = []
        try:
            with self.path.open("rb") as lines:
                for line in lines:
                    with contextlib.suppress(ValueError):
                        records.append(json.loads(line))
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Choose another place for it.") from None
        if records[:1] != [self._header]:
            raise InputError(
                f"{self.path}: not a file of {self._header['jaxphylo']} in format {self._header['format']}. "
                "Choose another place, or upgrade jaxphylo if a later release wrote it."
            )
        return records[1:]

    def append(self, record: dict[str, Any]) -> None:
        # The line end comes first, so that it also ends a line that a kill cut short.
        self._write("\n" + json.dumps(record, allow_nan=False))

    def _write(self, text: str) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Make room, or choose another place.") from None
