"""A sweep's folder: what it was run on, and each job's record."""

import json
import os
import time
from pathlib import Path

from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record
from jaxphylo.core.version import __version__
from jaxphylo.core.wording import first_few
from jaxphylo.io.files import Files, write_files
from jaxphylo.io.journal import Journal
from jaxphylo.io.store import UNMARKED_VERSIONS, Store, StoredRecords
from jaxphylo.sweeps.config import JOBS, MANIFEST, Config
from jaxphylo.sweeps.inputs import input_digests, matched_donors

# Format 2 differs from 1 only in that `align` and `distances` have CORE3 as their default model.
FORMAT, JOBS_FORMAT = 2, 1


def _succeeded(record: Record) -> bool:
    return all(row["status"] != "failed" for row in record["rows"])


def _without_blank_donors(manifest: Record, config: Config) -> Record:
    """Leave out the empty digest that releases up to 0.4.0 stored for a donor in the working folder."""
    if "inputs" not in manifest:
        return manifest
    files = set(config.files.values())
    inputs = {name: digest for name, digest in manifest["inputs"].items() if digest or name in files}
    return manifest | {"inputs": inputs}


def _known_inputs(manifest: Record) -> dict[str, str]:
    return manifest.get("dropped_inputs", {}) | manifest.get("inputs", {})


class SweepFolder:
    """A sweep's stored jobs. Each process appends to its own journal, so shards need no merging.

    `opened` has the records of a sweep that other code finished, which are then shown as they are.
    """

    def __init__(self, folder: Path, config: Config, outputs: list[str], force: bool, sharded: bool) -> None:
        """Open or start the folder. `outputs` are the files to write, which may replace the sweep's own."""
        self.path, self._outputs = folder, outputs
        inputs = input_digests(config)
        manifest = {"format": FORMAT, "identity": config.identity, "inputs": inputs, "outputs": outputs}
        stored = _without_blank_donors(self._stored_manifest(), config)
        own = Journal(folder / JOBS / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl", "jobs", JOBS_FORMAT)
        version = stored.get("version", UNMARKED_VERSIONS)
        self._make_store = lambda: Store(own, self._journals, _succeeded, version)
        mismatch = self._mismatch(stored, manifest, config)
        # A sweep ends under the model with which it began.
        self.format = manifest["format"] = FORMAT if mismatch else stored.get("format", FORMAT)
        if mismatch and not force:
            raise InputError(
                f"{folder} {mismatch}. Choose another --out, or add --force to discard its results."
            )
        for name in outputs:
            if name not in stored.get("outputs", ()) and os.path.lexists(folder / name) and not force:
                raise InputError(
                    f"{folder / name} already exists. Choose another --out, or add --force to overwrite."
                )

        self._obsolete = [Path(n).name for n in stored.get("outputs", ()) if mismatch or n not in outputs]
        # The shards of an array all have --force, and one must not discard what another has just done.
        discards = bool(mismatch) or (force and not sharded)
        if discards:
            journals = (f"{JOBS}/{journal.path.name}" for journal in self._journals())
            write_files(folder, {}, [*self._obsolete, *outputs, *journals])
            stored = {}
        self.store, self.opened = self._make_store(), None
        before = stored.get("inputs", {})
        # Earlier releases kept no digest of a pattern's donors as a set.
        if not force and before.items() <= inputs.items() and matched_donors(config) <= before.keys():
            self.opened = self.store.finished_earlier([task.key for task in config.tasks()])
        if self.opened:
            manifest = stored | {"outputs": outputs}
        else:
            # Their jobs are kept, and must not serve another file of that name.
            dropped = {name: digest for name, digest in _known_inputs(stored).items() if name not in inputs}
            manifest |= {"version": __version__, "dropped_inputs": dropped}
        changed = any(stored.get(key) != value for key, value in manifest.items())
        text = json.dumps(manifest | {"config": config.table}, indent=1)
        self._unwritten = {MANIFEST: text} if changed else {}
        self._has_added = False
        if not stored:
            self.write({})

    def add(self, record: Record) -> None:
        """Store a job. The old table goes only now, so that a run that cannot start destroys nothing."""
        if not self._has_added:
            write_files(self.path, {}, self._outputs)
            self.write({})
            self._has_added = True
        self.store.add(record)

    def write(self, files: Files) -> None:
        """Write these files, after bringing the manifest up to date."""
        write_files(self.path, {**self._unwritten, **files}, self._obsolete)
        self._unwritten, self._obsolete = {}, []

    def records(self) -> StoredRecords:
        """Read the records again, to take in what other shards have added."""
        if self.opened:
            return self.opened
        self.store.read()
        return self.store.current

    def _stored_manifest(self) -> Record:
        try:
            return dict(json.loads((self.path / MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _mismatch(self, stored: Record, manifest: Record, config: Config) -> str:
        """Say why this config cannot resume the folder's sweep. Having more or fewer jobs is no reason."""
        if not {"format", "identity", "inputs"} <= stored.keys():
            # Another shard may have written its manifest and a job since we looked.
            if (self._journals() or (self.path / MANIFEST).exists()) and self._stored_manifest() == stored:
                return f"has no {MANIFEST} that can be read, so its results cannot be trusted"
            return ""
        if stored["format"] not in (1, FORMAT):
            return f"is in format {stored['format']}, which needs a later jaxphylo"
        before, now = stored["identity"], manifest["identity"]
        same_kind = all(before[key] == now[key] for key in ("analysis", "seed"))
        fewer, more = sorted((set(before["settings"]), set(now["settings"])), key=len)
        if not same_kind or not fewer <= more:
            return "holds a different config"
        inputs = manifest["inputs"]
        if changed := {name for name, old in _known_inputs(stored).items() if inputs.get(name, old) != old}:
            changed -= self._only_failed(config)
        return f"was run on other inputs: {first_few(sorted(changed))} changed" if changed else ""

    def _only_failed(self, config: Config) -> set[str]:
        """Find the files that have given no result, and so may be repaired."""
        store, good, bad = self._make_store(), set[str](), set[str]()
        for task in config.tasks():
            for records in (store.current, *store.earlier):
                if task.key in records:
                    (good if records.succeeded(task.key) else bad).update(task.files.values())
        return bad - good

    def _journals(self) -> list[Journal]:
        return [Journal(path, "jobs", JOBS_FORMAT) for path in sorted((self.path / JOBS).glob("*.jsonl"))]
