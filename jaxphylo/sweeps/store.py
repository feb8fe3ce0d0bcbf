"""A sweep's folder: what it was run on, and each job's record."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from jaxphylo.core.errors import InputError
from jaxphylo.core.version import __version__
from jaxphylo.core.wording import first_few
from jaxphylo.io.files import write_files
from jaxphylo.io.journal import Journal
from jaxphylo.sweeps.config import Config, Table

FORMAT = 1
MANIFEST, JOBS = "sweep.json", "jobs"


class Store:
    """Each process appends to its own journal, so shards need no lock and merge by lying side by side."""

    def __init__(
        self, folder: Path, config: Config, inputs: dict[str, str], outputs: Iterable[str], force: bool
    ) -> None:
        self.folder, self.damaged = folder, 0
        self._journal = Journal(folder / JOBS / f"{os.urandom(6).hex()}.jsonl", "jobs", FORMAT)
        manifest = {
            "format": FORMAT,
            "version": __version__,
            "identity": config.identity,
            "inputs": inputs,
            "config": config.table,
        }
        if not (objection := self._objection(manifest, outputs)):
            if not (folder / MANIFEST).exists():
                write_files(folder, {MANIFEST: json.dumps(manifest, indent=1)})
        elif force:
            write_files(folder, {}, [*outputs, *(f"{JOBS}/{path.name}" for path in self._journals())])
            write_files(folder, {MANIFEST: json.dumps(manifest, indent=1)})
        else:
            raise InputError(
                f"{folder} {objection}. Choose another --out, or add --force to discard its results."
            )

    def _objection(self, manifest: Table, outputs: Iterable[str]) -> str:
        taken = [name for name in (*outputs, JOBS) if os.path.lexists(self.folder / name)]
        try:
            stored = json.loads((self.folder / MANIFEST).read_bytes())
            if stored["format"] != FORMAT:
                return f"is in format {stored['format']}, which needs a later jaxphylo"
            if stored["identity"] != manifest["identity"]:
                return "holds a different config"
            before, now = dict(stored["inputs"]), manifest["inputs"]
        except FileNotFoundError:
            return f"has {taken[0]} but no {MANIFEST}" if taken else ""
        except (OSError, ValueError, KeyError, TypeError):
            return f"has a {MANIFEST} that cannot be read, so its results cannot be trusted"
        changed = [name for name in before | now if before.get(name) != now.get(name)]
        return f"was run on other inputs: {first_few(changed)} changed" if changed else ""

    def _journals(self) -> list[Path]:
        return sorted((self.folder / JOBS).glob("*.jsonl"))

    def read(self) -> dict[str, Table]:
        """Every process's records. `damaged` then counts the lines that were cut short."""
        journals = [Journal(path, "jobs", FORMAT) for path in self._journals()]
        records = [record for journal in journals for record in journal.read()]
        self.damaged = sum(journal.damaged for journal in journals)
        return {
            record["key"]: record for record in sorted(records, key=lambda record: not record.get("retry"))
        }

    def add(self, record: Table) -> None:
        self._journal.append(record)
