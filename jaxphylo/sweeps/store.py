"""A sweep's folder: what it was run on, and each job's record."""

import json
import os
import time
from pathlib import Path

from jaxphylo.core.errors import InputError
from jaxphylo.core.version import __version__
from jaxphylo.core.wording import first_few
from jaxphylo.io.files import write_files
from jaxphylo.io.journal import Journal
from jaxphylo.sweeps.config import Config, Table

# Format 2 differs from 1 only in that `align` and `distances` have CORE3 as their default model.
FORMAT, JOBS_FORMAT = 2, 1
MANIFEST, JOBS = "sweep.json", "jobs"


def succeeded(record: Table) -> bool:
    return all(row["status"] != "failed" for row in record["rows"])


class Store:
    """Each process appends to its own journal, so shards need no lock and merge by lying side by side."""

    def __init__(
        self, folder: Path, config: Config, inputs: dict[str, str], outputs: list[str], force: bool
    ) -> None:
        """`outputs` are the files that the sweep will write. Those that it wrote before may be replaced."""
        self.folder, self.damaged = folder, 0
        self._journal = Journal(
            folder / JOBS / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl", "jobs", JOBS_FORMAT
        )
        manifest = {"format": FORMAT, "identity": config.identity, "inputs": inputs, "outputs": outputs}
        stored = self._stored_manifest()
        objection = self._objection(stored, manifest, config)
        # A sweep ends under the model with which it began.
        self.format = manifest["format"] = FORMAT if objection else stored.get("format", FORMAT)
        foreign = [
            name
            for name in outputs
            if name not in stored.get("outputs", ()) and os.path.lexists(folder / name)
        ]
        if objection and not force:
            raise InputError(
                f"{folder} {objection}. Choose another --out, or add --force to discard its results."
            )
        if foreign and not force:
            raise InputError(
                f"{folder / foreign[0]} already exists. Choose another --out, or add --force to overwrite."
            )
        obsolete = [Path(name).name for name in stored.get("outputs", ()) if objection or name not in outputs]
        write_files(folder, {}, obsolete + [f"{JOBS}/{path.name}" for path in self._journals() if objection])
        if any(stored.get(key) != value for key, value in manifest.items()):
            write_files(
                folder,
                {MANIFEST: json.dumps(manifest | {"version": __version__, "config": config.table}, indent=1)},
            )

    def _stored_manifest(self) -> Table:
        try:
            return dict(json.loads((self.folder / MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _objection(self, stored: Table, manifest: Table, config: Config) -> str:
        if not {"format", "identity", "inputs"} <= stored.keys():
            # Another shard may have written its manifest and a job since we looked.
            if (self._journals() or (self.folder / MANIFEST).exists()) and self._stored_manifest() == stored:
                return f"has no {MANIFEST} that can be read, so its results cannot be trusted"
            return ""
        if stored["format"] not in (1, FORMAT):
            return f"is in format {stored['format']}, which needs a later jaxphylo"
        if stored["identity"] != manifest["identity"]:
            return "holds a different config"
        before, now = stored["inputs"], manifest["inputs"]
        if changed := {name for name in before | now if before.get(name) != now.get(name)}:
            changed -= self._only_failed(config)
        return f"was run on other inputs: {first_few(sorted(changed))} changed" if changed else ""

    def _only_failed(self, config: Config) -> set[str]:
        """The files that have given no result, and so may be repaired."""
        records, good, bad = self.read(), set[str](), set[str]()
        for task in config.tasks():
            if task.key in records:
                (good if succeeded(records[task.key]) else bad).update(task.files.values())
        return bad - good

    def _journals(self) -> list[Path]:
        return sorted((self.folder / JOBS).glob("*.jsonl"))

    def read(self) -> dict[str, Table]:
        """Each job's success, else its last failure. `damaged` then counts the lines that were cut short."""
        journals = [Journal(path, "jobs", JOBS_FORMAT) for path in self._journals()]
        records = [record for journal in journals for record in journal.read()]
        self.damaged = sum(journal.damaged for journal in journals)
        return {record["key"]: record for record in sorted(records, key=succeeded)}

    def add(self, record: Table) -> None:
        self._journal.append(record)
