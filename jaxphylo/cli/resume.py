"""Store each job of a batch in --out as it ends, so that the same command later does only what is missing."""

import hashlib
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import NamedTuple

from jaxphylo.cli.options import Settings
from jaxphylo.cli.output import Output
from jaxphylo.core.wording import counted
from jaxphylo.io.files import Files, as_bytes
from jaxphylo.io.journal import Journal
from jaxphylo.io.store import Record, Store, StoredRecords, digest_of, opened_note, outdated_note, path_digest
from jaxphylo.options.declaring import OptionGroup
from jaxphylo.options.sequences import without_parts

FORMAT = 1
JOURNALS = ".jaxphylo"
_SUMMARY = "summary"


class JobFiles(NamedTuple):
    """A job's name, a digest of what it alone reads (empty if there is none), and all files it may write."""

    name: str
    inputs: str
    files: Sequence[str]


class ResumableJobs:
    """A batch's jobs in --out, refused if this run would spoil files there. `todo` numbers those left.

    Without --force, a file is replaced only if it is as the same job wrote it, or if it summarises jobs that
    this run has too. A job's record is stored before its files, so a kill leaves no file without a record.
    """

    def __init__(
        self,
        output: Output,
        command: str,
        settings: object,
        jobs: Sequence[JobFiles],
        sources: Iterable[str | None],
        summaries: Sequence[str] = (),
        leftovers: Sequence[str] = (),
    ) -> None:
        """Find what is done. `settings` is all else that decides the results, and `sources` the input files.

        `leftovers` are files of another run that would pass for part of this one.
        """
        assert output.out
        output.lock()
        self._output, self._folder, self._summaries = output, output.out, summaries
        shared = digest_of(settings)
        self._keys = [digest_of(shared, job.name, job.inputs or os.urandom(8).hex()) for job in jobs]
        self._journal_name = f"{JOURNALS}/{command}.jsonl"
        journal = Journal(output.out.absolute() / self._journal_name, "results", FORMAT)
        journals = [] if output.force else [journal]
        self._store = Store(journal, lambda: journals, lambda record: not record.get("failed"))
        self._begun = False

        # A lone job's report and figure need more than its record, so it is only ever done afresh.
        resumes = len(jobs) > 1
        opened = self._store.finished_earlier(self._keys) if resumes else None
        if opened and not all(self._has_files(opened, key) for key in self._keys):
            opened = None
        self._records = current = opened or self._store.current
        self.todo = [] if opened else list(range(len(jobs)))
        if resumes and not opened:
            done = {key for key in self._keys if current.succeeded(key) and self._has_files(current, key)}
            self.todo = [number for number, key in enumerate(self._keys) if key not in done]
        self._stale = [*summaries, *(name for number in self.todo for name in jobs[number].files), *leftovers]
        ours = self._replaceable() if resumes else set()
        was_run = resumes and journal.path.exists()
        why = ", but not as a run with these inputs and options wrote it" if was_run else ""
        output.claim([name for name in self._stale if name not in ours], sources, why=why)
        self._report(opened)

    def add(self, number: int, record: Record, files: Files) -> None:
        """Store a job's record, which says if it `failed`, and write its files."""
        if not self._begun:
            self._clear()
        self._store.add(record | {"key": self._keys[number], "files": _digests(files)})
        self._records = self._store.current
        self._output.write(files)

    def record(self, number: int) -> Record:
        """Read a job's stored record."""
        return self._records[self._keys[number]]

    def finish(self, files: Files) -> None:
        """Write the files that summarise the batch."""
        self._output.write({}, self._summaries)
        done = [key for key in self._keys if self._records.succeeded(key)]
        self._store.add({"key": _SUMMARY, "jobs": done, "files": _digests(files)})
        self._output.write(files)

    def _has_files(self, records: StoredRecords, key: str) -> bool:
        """Check that a job's files are as it wrote them: another run may have used the same names."""
        written = records[key]["files"].items()
        return all(path_digest(self._folder / name) == digest for name, digest in written)

    def _clear(self) -> None:
        """Remove stale files, but only once there is a result: a run that cannot start destroys nothing."""
        forgotten = [self._journal_name] if self._output.force else []
        self._output.write({}, [*self._stale, *forgotten])
        self._begun = True

    def _replaceable(self) -> set[str]:
        """Find the files that are as this run's jobs, failed jobs or their summary wrote them."""
        keys, stale, ours = set(self._keys), set(self._stale), set()
        left = {self._keys[number] for number in self.todo}
        for records in (self._store.current, *self._store.earlier):
            for key in records:
                if key in left or key == _SUMMARY or not records.succeeded(key):
                    record = records[key]
                    if keys.issuperset(record.get("jobs", ())):
                        written = (file for file in record["files"].items() if file[0] in stale)
                        ours |= {name for name, old in written if path_digest(self._folder / name) == old}
        return ours

    def _report(self, opened: StoredRecords | None) -> None:
        """Tell the user what was found done, and what must be computed again."""
        if opened:
            print(opened_note(opened.version), file=sys.stderr)
        elif outdated := self._store.outdated([self._keys[number] for number in self.todo]):
            print(outdated_note(outdated), file=sys.stderr)
        if not opened and (done := len(self._keys) - len(self.todo)):
            print(f"Found {counted(done, 'job')} done, with {len(self.todo):,} to do.", file=sys.stderr)


def changed_options(options: OptionGroup, ignoring: str = "") -> Record:
    """Collect the options not at their defaults, so that a release with more options finds the same jobs."""
    changed = {f.name: value for f in fields(options) if (value := getattr(options, f.name)) != f.default}
    changed.pop(ignoring, None)
    return {name: value.typed if isinstance(value, Settings) else value for name, value in changed.items()}


def model_file(model: object) -> str | None:
    """Return what may be a file's path in a --model such as mine.toml+G4."""
    return without_parts(model) if isinstance(model, str) else None


def option_digest(value: str | None) -> str:
    """Digest the file that an option names, perhaps as FILE:CHAIN, or the folder in NAME:FOLDER."""
    if not value:
        return ""
    before, _, after = value.partition(":")
    # A folder that is named like a model, such as this run's own, is no input.
    for path in (*(each for each in (value, before) if not os.path.exists(f"{each}/")), after):
        if os.path.exists(os.path.expanduser(path)):
            # A pipe cannot be read twice, so nothing that came from one is reused.
            return path_digest(path) or os.urandom(8).hex()
    return ""


def _digests(files: Files) -> dict[str, str]:
    return {name: hashlib.sha256(as_bytes(content)).hexdigest() for name, content in files.items()}
