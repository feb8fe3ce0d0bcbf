"""`distances`: every pair of a family, and their tree."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxphylo.analysis.joining import supported_tree
from jaxphylo.analysis.page import Page, Shown
from jaxphylo.analysis.pairs import report
from jaxphylo.analysis.pairs.inputs import masked, usable_family
from jaxphylo.analysis.pairs.options import PairOptions
from jaxphylo.analysis.pairs.posterior import infer_pair
from jaxphylo.analysis.pairs.result import flat_summaries
from jaxphylo.analysis.pairs.target import Target, padded_lengths
from jaxphylo.analysis.provenance import provenance
from jaxphylo.analysis.result import Status
from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, first_few
from jaxphylo.inference.batch import plans_at_once, stream
from jaxphylo.inference.tasks import Plan, together
from jaxphylo.io.journal import Journal
from jaxphylo.io.tables import data_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

CHECKPOINT_FORMAT = 1
DRAWS_FOR_SUPPORT = 100


class PairRecord(NamedTuple):
    """What is kept of one pair: `align`'s fields of the same names, and some draws of t in random order."""

    status: Status
    message: str
    related: bool | None
    data: str
    parameters: dict[str, dict[str, Any]]
    divergences: int
    times: list[float]


@dataclass(frozen=True, eq=False, repr=False)
class DistancesResult(Shown):
    """`pairs` is keyed by the positions i < j in `names`.

    An undetermined pair has `low` 0 and `high` infinity, and its `mean` is NaN unless it is joined.
    `tree` has percentages of support as its inner names, and lacks the `unplaced` tips.
    """

    names: list[str]
    pairs: dict[tuple[int, int], PairRecord]
    join_undetermined: bool
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    def _of_t(self, field: str, unknown: float) -> Float[np.ndarray, "proteins proteins"]:
        matrix = np.zeros((len(self.names),) * 2)
        for (i, j), record in self.pairs.items():
            value = record.parameters.get("t", {}).get(field)
            matrix[i, j] = matrix[j, i] = unknown if value is None else value
        return matrix

    @cached_property
    def mean(self) -> Float[np.ndarray, "proteins proteins"]:
        return np.where(np.isfinite(self.high) | self.join_undetermined, self._of_t("mean", np.nan), np.nan)

    @cached_property
    def low(self) -> Float[np.ndarray, "proteins proteins"]:
        return self._of_t("low", 0)

    @cached_property
    def high(self) -> Float[np.ndarray, "proteins proteins"]:
        return self._of_t("high", np.inf)

    @cached_property
    def tree(self) -> Tree | None:
        def replicate(draw: int) -> np.ndarray:
            matrix = self.mean.copy()
            for (i, j), record in self.pairs.items():
                if record.times and not np.isnan(matrix[i, j]):
                    matrix[i, j] = matrix[j, i] = record.times[draw]
            return matrix

        return supported_tree(self.mean, map(replicate, range(DRAWS_FOR_SUPPORT)), self.names)

    @property
    def unplaced(self) -> list[str]:
        placed = set(self.tree.tip_names if self.tree else ())
        return [name for name in self.names if name not in placed]

    @property
    def status(self) -> Status:
        statuses = {record.status for record in self.pairs.values()}
        worst: tuple[Status, ...] = ("failed", "not_converged", "undetermined")
        return next((status for status in worst if status in statuses), "converged")

    @property
    def message(self) -> str:
        left_out = int(np.isnan(self.mean).sum()) // 2
        sentences = [
            *[record.message for record in self.pairs.values() if record.status == "failed"][:1],
            *[f"The tree leaves out {counted(left_out, 'pair')} with no distance."] * (left_out > 0),
            *[f"Too few distances are known to place {first_few(self.unplaced, 20)}."] * bool(self.unplaced),
            *["The tree uses means that are only the prior's."]
            * bool((np.isinf(self.high) & (self.mean > 0)).any()),
            *["Some pairs did not converge, and their means are rough."] * (self.status == "not_converged"),
        ]
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` prints them."""
        statuses = np.full((len(self.names),) * 2, None)
        for (i, j), record in self.pairs.items():
            statuses[i, j] = statuses[j, i] = record.status
        matrices = {key: getattr(self, key) for key in ("mean", "low", "high")}
        return {
            "name": "distances",
            **{key: getattr(self, key) for key in ("status", "message", "names", "unplaced")},
            **{
                key: np.where(np.isfinite(matrix), matrix, np.array(None)).tolist()
                for key, matrix in matrices.items()
            },
            "statuses": statuses.tolist(),
            "tree": self.tree and self.tree.newick(),
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def pair_rows(self) -> list[dict[str, Any]]:
        rows = []
        for (i, j), record in self.pairs.items():
            row: dict[str, Any] = {"first": self.names[i], "second": self.names[j], "status": record.status}
            row |= {"related": record.related, "data": record.data}
            row |= flat_summaries(record.parameters)
            rows.append(row | {"divergences": record.divergences, "message": record.message})
        return rows

    def to_frame(self) -> "DataFrame":
        """One row for each pair, with every rate's mean and interval."""
        return data_frame(self.pair_rows())

    def matrix(self) -> "DataFrame":
        """The mean distances, with the names on both axes."""
        from pandas import DataFrame

        return DataFrame(self.mean, self.names, self.names)

    def plot(self) -> "Figure":
        """The tree with its support, beside the distances."""
        from jaxphylo.plot.family import plot_family

        return plot_family(self)

    def _page(self) -> Page:
        return report.family_page(self)


def distances(
    inputs: Iterable[Any] | Mapping[str, Any],
    model: str = PairOptions.model,
    *,
    join_undetermined: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> DistancesResult:
    """The posterior distance of every pair, and a neighbour-joining tree with support.

    Args:
        inputs: What `align` takes, in a list or under names in a dictionary. A FASTA file may hold many.
        model: As for `align`.
        join_undetermined: Use the means of undetermined pairs too, although they are only the prior's.
        checkpoint: A file that keeps each pair as it finishes. A later call does only what is missing.
        **options: `align`'s options, but for `alignment`.
    """
    settings = PairOptions(model, **options)
    family = Family(usable_family(inputs, settings), settings, checkpoint)
    for _ in family.work():
        pass
    return family.result(join_undetermined)


class Family:
    """A pair is known by its options and its proteins' content, so names and order change nothing."""

    def __init__(self, proteins: list[Protein], options: PairOptions, checkpoint: Any = None) -> None:
        self.proteins, self.options = proteins, options
        self._journal = None if checkpoint is None else Journal(checkpoint, "pairs", CHECKPOINT_FORMAT)
        stored = self._journal.read() if self._journal else []
        self._done = {line["key"]: PairRecord(*map(line.get, PairRecord._fields)) for line in stored}  # type: ignore[arg-type]
        self._keys: dict[tuple[int, int], str] = {}
        self.missing: dict[str, tuple[Protein, Protein]] = {}
        settings = json.dumps(options.record(), sort_keys=True)
        for i, j in itertools.combinations(range(len(proteins)), 2):
            first, second = sorted((proteins[i], proteins[j]), key=lambda each: (len(each), each.fingerprint))
            key = hashlib.sha256(f"{settings}{first.fingerprint}{second.fingerprint}".encode()).hexdigest()[
                :32
            ]
            self._keys[i, j] = key
            if key not in self._done:
                self.missing[key] = first, second

    def work(self) -> Iterator[PairRecord]:
        """Do the missing pairs, those of one padded size together."""
        keys = sorted(self.missing, key=lambda key: padded_lengths(*map(len, self.missing[key])))
        for index, record in stream(_record(Target(*self.missing[key], self.options)) for key in keys):
            self._done[keys[index]] = record
            if self._journal and record.status != "failed":
                self._journal.append({"key": keys[index], **record._asdict()})
            yield record

    def as_one_plan(self) -> Plan[None]:
        """`work` for a family that is itself one of many jobs."""
        keys, size = list(self.missing), plans_at_once()
        for part in (keys[first : first + size] for first in range(0, len(keys), size)):
            records = yield from together(_record(Target(*self.missing[key], self.options)) for key in part)
            self._done |= zip(part, records, strict=True)

    def result(self, join_undetermined: bool) -> DistancesResult:
        about: dict[str, list[str]] = {}
        for protein in self.proteins:
            for note in (*protein.notes, *masked(protein)[1]):
                about.setdefault(note, []).append(protein.name)
        options = self.options.record() | {"join_undetermined": join_undetermined}
        return DistancesResult(
            [protein.name for protein in self.proteins],
            {pair: self._done[key] for pair, key in self._keys.items()},
            join_undetermined,
            tuple(f"{first_few(names)}: {note}" for note, names in about.items()),
            provenance(options, [(protein.source, protein.digest) for protein in self.proteins]),
        )


def _record(target: Target) -> Plan[PairRecord]:
    try:
        result = yield from infer_pair(target, draws_for_matches=1)
    except InputError as error:
        return PairRecord("failed", str(error), None, "", {}, 0, [])
    times = []
    if result.sampler and "t" in result.draws:
        times = result.sampler.random.choice(
            result.draws["t"].ravel(), DRAWS_FOR_SUPPORT, replace=False
        ).tolist()
    parameters = {name: summary.to_dict() for name, summary in result.parameters.items()}
    rounded = [float(f"{time:.5g}") for time in times]
    return PairRecord(
        result.status, result.message, result.related, result.data, parameters, result.divergences, rounded
    )
