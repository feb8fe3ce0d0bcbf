"""`distances`: every pair of a family, and their tree."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from jaxphylo.core.checks import check_choice
from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.wording import first_few
from jaxphylo.io.journal import Journal
from jaxphylo.io.store import Record, Store, opened_note
from jaxphylo.options.declaring import takes
from jaxphylo.options.structures import DistancesOptions
from jaxphylo.runtime.jobs import Plan
from jaxphylo.runtime.provenance import provenance
from jaxphylo.runtime.scheduler import few_at_a_time, stream
from jaxphylo.structures.family.result import DRAWS_FOR_SUPPORT, DistancesResult, PairRecord
from jaxphylo.structures.family.shared_rates import shared_priors
from jaxphylo.structures.inputs import ProteinInput, masked, usable_family
from jaxphylo.structures.options import CS2012, PairOptions
from jaxphylo.structures.pair.posterior import infer_pair
from jaxphylo.structures.pair.target import Target, padded_lengths

CHECKPOINT_FORMAT = 1
SHARING = ("auto", "always", "never")
MOST_SOURCES = 60

# Two proteins' positions in the family.
Indices = tuple[int, int]


@takes(DistancesOptions)
def distances(
    inputs: Iterable[ProteinInput] | Mapping[str, ProteinInput],
    model: str = PairOptions.model,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    force: bool = False,
    **options: Any,
) -> DistancesResult:
    """Estimate the posterior distance of every pair, and a neighbour-joining tree with support.

    Args:
        inputs: What `align` takes, in a list or under names in a dictionary. A FASTA file may hold many.
        checkpoint: A file that keeps each pair as it finishes. A later call does only what is missing.
        force: Compute the pairs again even where another version of jaxphylo has stored them all.
    """
    given = DistancesOptions(model=model, **options)
    settings = PairOptions.of(given)
    family = Family(usable_family(inputs, settings), settings, checkpoint, given.shared_rates, force)
    while family.missing:
        for _ in family.work():
            pass
    return family.result(given.join_undetermined)


class Family:
    """The pairs of a family that are done or `missing`, kept in a checkpoint if there is one.

    A pair is known by its options and its proteins' content, so names and order change nothing.
    Once every pair is done on its own, those that are to give or take shared rates become `missing` again.
    `stored_version` is that of other code whose finished pairs are shown as they are.
    """

    def __init__(
        self,
        proteins: list[Protein],
        options: PairOptions,
        checkpoint: str | os.PathLike[str] | None = None,
        shared_rates: str | None = None,
        force: bool = False,
    ) -> None:
        self.proteins, self.options = proteins, options
        self.sharing = shared_rates or ("never" if options.model == CS2012 else "auto")
        check_choice("shared-rates", self.sharing, SHARING)
        self._store = None if checkpoint is None else Store(Journal(checkpoint, "pairs", CHECKPOINT_FORMAT))
        self.stored_version: str | None = None
        self._begin(self._store.current if self._store else {})
        self.outdated = self._store.outdated(self.missing) if self._store else 0
        if self._store and not force and (earlier := self._store.finished_earlier(self._first_keys)):
            self._begin(earlier)
            if self.missing:
                self._begin(self._store.current)
            else:
                self.stored_version = earlier.version

    def _begin(self, stored: Mapping[str, Record]) -> None:
        """Start from these stored pairs, and find what is missing."""
        self._done = {key: PairRecord.from_stored(line) for key, line in stored.items()}
        self._first_keys: list[str] = []
        self._shared: dict[Indices, PairRecord] = {}
        self._priors: dict[str, tuple[float, float]] = {}
        self.missing: dict[str, tuple[Protein, Protein, PairOptions]] = {}
        self._stages = self._plan()
        self._next_stage()

    def _next_stage(self) -> None:
        if not self.missing:
            next(self._stages, None)

    def _require(
        self, pairs: Iterable[Indices], options: PairOptions
    ) -> Generator[None, None, dict[Indices, str]]:
        """Add these pairs to `missing` unless they are done, pause until they are, and return their keys."""
        settings, keys = json.dumps(options.record(), sort_keys=True), {}
        for pair in pairs:
            first, second = sorted(
                (self.proteins[i] for i in pair), key=lambda each: (len(each), each.fingerprint)
            )
            digest = hashlib.sha256(f"{settings}{first.fingerprint}{second.fingerprint}".encode())
            keys[pair] = key = digest.hexdigest()[:32]
            if key not in self._done:
                self.missing[key] = first, second, options
        self._first_keys = self._first_keys or list(keys.values())
        if self.missing:
            yield
        return keys

    def _plan(self) -> Iterator[None]:
        """Run every pair alone, then the sources of shared rates, then the pairs that take them."""
        keys = yield from self._require(itertools.combinations(range(len(self.proteins)), 2), self.options)
        self._alone = {pair: self._done[key] for pair, key in keys.items()}
        # By key, so that a protein given twice counts once, and the order of the inputs not at all.
        known = {keys[pair]: pair for pair, each in self._alone.items() if each.determined}
        takers = [
            p
            for p, each in self._alone.items()
            if each.times and (self.sharing == "always" or not each.determined)
        ]
        if self.sharing == "never" or not takers:
            return
        # CORE3's σ² follows a few loose residues, and scatters three times as much as the paper's model's.
        clock = replace(self.options, model=CS2012)
        ranked = sorted(known, key=lambda key: (self._done[key].data == "sequences", key))[:MOST_SOURCES]
        sources = [
            self._done[key]
            for key in (yield from self._require(map(known.__getitem__, ranked), clock)).values()
        ]
        self._priors = shared_priors((each.parameters for each in sources if each.determined), clock)
        takers = [pair for pair in takers if self._priors.keys() & self._alone[pair].parameters.keys()]
        keys = yield from self._require(
            takers, replace(clock, priors={**self._priors, **(clock.priors or {})})
        )
        self._shared = {
            pair: each
            for pair, key in keys.items()
            if (each := self._done[key]).status == "converged"
            and (self.sharing == "always" or each.width < self._alone[pair].width)
        }

    def work(self) -> Iterator[PairRecord]:
        """Do the missing pairs, those of one padded size together."""
        keys = sorted(self.missing, key=lambda key: padded_lengths(*map(len, self.missing[key][:2])))
        for index, record in stream(_analyse(Target(*self.missing.pop(key))) for key in keys):
            self._done[keys[index]] = record
            if self._store and record.status != "failed":
                self._store.add({"key": keys[index], **record._asdict()})
            yield record
        self._next_stage()

    def as_one_plan(self) -> Plan[None]:
        """Do all the `work`, for a family that is itself one of many jobs."""
        while keys := list(self.missing):
            records = yield from few_at_a_time(_analyse(Target(*self.missing.pop(key))) for key in keys)
            self._done |= zip(keys, records, strict=True)
            self._next_stage()

    def result(self, join_undetermined: bool) -> DistancesResult:
        """Return the distances and their tree, once nothing is missing."""
        about: dict[str, list[str]] = {}
        for protein in self.proteins:
            for note in (*protein.notes, *masked(protein)[1]):
                about.setdefault(note, []).append(protein.name)
        options = self.options.record() | {
            "join_undetermined": join_undetermined,
            "shared_rates": self.sharing,
        }
        notes = [f"{first_few(names)}: {note}" for note, names in about.items()]
        made = provenance(options, [(protein.source, protein.digest) for protein in self.proteins])
        if self.stored_version:
            notes.append(opened_note(self.stored_version))
            made |= {"version": self.stored_version, "jax": None, "device": None}
        return DistancesResult(
            [protein.name for protein in self.proteins],
            self._alone | self._shared,
            join_undetermined,
            tuple(notes),
            made,
            frozenset(self._shared),
            self._priors if self._shared else {},
        )


def _analyse(target: Target) -> Plan[PairRecord]:
    """Analyse one pair, and keep what the family needs of it."""
    random = target.generator()
    try:
        result = yield from infer_pair(target, draws_for_matches=1, random=random)
    except InputError as error:
        return PairRecord("failed", str(error), None, "", {}, 0, [])
    times = []
    if "t" in result.draws and result.status != "boundary":
        drawn = random.choice(result.draws["t"].ravel(), DRAWS_FOR_SUPPORT, replace=False)
        times = [float(f"{time:.5g}") for time in drawn]
    outcome = result.status, result.message, result.related, result.data
    return PairRecord(*outcome, result.summaries(), result.divergences, times, result.long_tail)
