"""Results kept by key as they end, for every command that resumes.

A result is reused only by the code that made it. What other code stored still opens if it is complete, under
that code's version, but is never mixed with new results.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxphylo.core.revision import revision
from jaxphylo.core.status import Record
from jaxphylo.core.version import __version__
from jaxphylo.core.wording import counted
from jaxphylo.io.files import FilePath
from jaxphylo.io.journal import Journal

# These releases' records say nothing of the code that made them.
UNMARKED_VERSIONS = "0.3.0 or earlier"


class _Place(NamedTuple):
    journal: Journal
    offset: int
    succeeded: bool


class StoredRecords(Mapping[str, Record]):
    """What one revision of the code stored. Each record is read from the disk when it is asked for."""

    def __init__(self, version: str = __version__) -> None:
        self.version = version
        self._places: dict[str, _Place] = {}

    def __getitem__(self, key: str) -> Record:
        journal, offset, _ = self._places[key]
        return journal.read_at(offset)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def succeeded(self, key: str) -> bool:
        return key in self._places and self._places[key].succeeded

    def index(self, key: str, place: _Place) -> None:
        """Index a record. A later one replaces an earlier one, except that a failure replaces no success."""
        if place.succeeded or not self.succeeded(key):
            self._places[key] = place


class Store:
    """Stored results: `current` from this code, and `earlier` from each other revision, latest first."""

    def __init__(
        self,
        own: Journal,
        journals: Callable[[], list[Journal]] | None = None,
        succeeded: Callable[[Record], bool] = lambda record: True,
        unmarked_version: str = UNMARKED_VERSIONS,
    ) -> None:
        """New records go to `own`. `journals` lists all to be read, where other processes write too."""
        self._own, self._journals, self._succeeded = own, journals or (lambda: [own]), succeeded
        self._unmarked_version = unmarked_version
        self.read()

    def read(self) -> None:
        """Find the records that are there now. `damaged` counts the lines that were cut short."""
        by_revision: dict[str, StoredRecords] = defaultdict(StoredRecords)
        journals = self._journals()
        for journal in journals:
            for offset, record in journal.read():
                records = by_revision[record.get("revision", "")]
                records.version = record.get("version", self._unmarked_version)
                records.index(record["key"], _Place(journal, offset, self._succeeded(record)))
        self.damaged = sum(journal.damaged for journal in journals)
        self.current = by_revision.pop(revision(), StoredRecords())
        self.earlier = list(reversed(by_revision.values()))

    def add(self, record: Record) -> None:
        """Store a record under its key, marked with this code's version and revision."""
        offset = self._own.append(record | {"version": __version__, "revision": revision()})
        self.current.index(record["key"], _Place(self._own, offset, self._succeeded(record)))

    def finished_earlier(self, keys: Collection[str]) -> StoredRecords | None:
        """Find another revision's records of all these jobs, unless this code has begun them again."""
        if any(key in self.current for key in keys):
            return None
        return next((records for records in self.earlier if all(key in records for key in keys)), None)

    def outdated(self, keys: Collection[str]) -> int:
        """Count the jobs that only other revisions have done."""
        return sum(key not in self.current and any(key in each for each in self.earlier) for key in keys)


def opened_note(version: str) -> str:
    """Say that results are shown as another version stored them."""
    return (
        f"These results are as jaxphylo {version} stored them, and today's code may give others. To compute "
        "them again, add --force."
    )


def outdated_note(count: int) -> str:
    """Say that another version's results are being computed again."""
    return f"Computing again {counted(count, 'result')} that another version of jaxphylo stored."


def digest_of(*values: object) -> str:
    """Digest values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def path_digest(path: FilePath) -> str:
    """Digest a file, or each file in a folder. It is empty if nothing there can be read twice."""
    path, digests = Path(os.path.expanduser(path)), []
    try:
        for each in sorted(path.iterdir()) if path.is_dir() else [path]:
            if each.is_file() and os.access(each, os.R_OK):
                with each.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    except (OSError, ValueError):
        return ""
    return "+".join(digests)
