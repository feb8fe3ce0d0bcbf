"""What `align` returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import Float

from jaxphylo.core.checks import LARGEST_SEED, check_count
from jaxphylo.core.errors import InputError
from jaxphylo.core.pairwise import DELETE, INSERT, MATCH, Columns
from jaxphylo.core.protein import Protein
from jaxphylo.core.status import Status
from jaxphylo.core.wording import counted
from jaxphylo.inference.mcmc.summary import (
    Chains,
    Draws,
    Summary,
    flat_summaries,
    plain_summaries,
    summary_rows,
)
from jaxphylo.io.tables import data_frame
from jaxphylo.report.page import Page, Shown
from jaxphylo.report.pair_text import alignment_lines, posterior_rows
from jaxphylo.structures.models.pair import Matches, Pair
from jaxphylo.structures.pair import alignments
from jaxphylo.structures.pair.superpositions import Atoms, Motion, overlap, separations

if TYPE_CHECKING:
    from arviz import InferenceData
    from matplotlib.figure import Figure
    from pandas import DataFrame

DRAWS_FOR_SCORES = 128
MOST_DRAWN_ALIGNMENTS = 100_000

Data = Literal["sequences", "structures", "sequences and structures"]
# Plain values by name: a JSON object, or a row of a table.
Row = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class AlignResult(Shown):
    """One pair's posterior. Read `status` first; unless it is "converged", `message` says why.

    Attributes:
        class_probabilities: That two residues are matched in each class of drift, from rigid to loose.
        pair: The model's arrays, under which alignments are drawn and scored.
        fixed_columns: The alignment that was given, if any.
        motion: What moves the second chain onto the first, if structures were used and suit the rates.
        long_tail: The run converged, but only the prior limits t from above.
        related: None where that was not tested, or sequences alone cannot tell.
        draws: Of each parameter that was sampled.
    """

    proteins: tuple[Protein, Protein]
    model: str
    data: Data
    class_probabilities: Matches
    pair: Pair
    fixed_columns: Columns | None
    motion: Motion | None
    status: Status = "converged"
    message: str = ""
    long_tail: bool = False
    related: bool | None = None
    parameters: dict[str, Summary] = field(default_factory=dict)
    draws: dict[str, Draws] = field(default_factory=dict)
    chains: Chains | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    provenance: Row = field(default_factory=dict)

    @cached_property
    def match_probabilities(self) -> Float[np.ndarray, "first second"]:
        """At [i, j], the probability that residue i of the first is aligned with residue j of the second."""
        return np.minimum(self.class_probabilities.sum(0), 1)

    @cached_property
    def core_probabilities(self) -> tuple[Float[np.ndarray, " first"], Float[np.ndarray, " second"]] | None:
        """That each residue is matched in any class but the loosest. This needs CORE3 and structures."""
        if len(self.class_probabilities) == 1 or not self.motion or not self.aligned:
            return None
        core = self.class_probabilities[:-1].sum(0)
        return np.minimum(core.sum(1), 1), np.minimum(core.sum(0), 1)

    @cached_property
    def column_cores(self) -> Float[np.ndarray, " columns"] | None:
        """The mean of `core_probabilities` over each column's residues."""
        if self.core_probabilities is None:
            return None
        present, sums = self.columns != np.array([[INSERT], [DELETE]]), np.zeros(len(self.columns))
        for has, cores in zip(present, self.core_probabilities, strict=True):
            sums[has] += cores
        return sums / present.sum(0)

    @property
    def name(self) -> str:
        return " vs ".join(protein.name for protein in self.proteins)

    @property
    def aligned(self) -> bool:
        """Whether the alignment means anything."""
        return self.related is not False and (self.motion is not None or self.status != "undetermined")

    @property
    def divergences(self) -> int:
        return self.chains.divergences if self.chains else 0

    @cached_property
    def columns(self) -> Columns:
        """The kind of each column of `alignment`."""
        if self.fixed_columns is not None:
            return self.fixed_columns
        return alignments.most_accurate(self.match_probabilities)

    @property
    def alignment(self) -> tuple[str, str]:
        """The alignment of highest expected accuracy, as two gapped strings."""
        return alignments.gapped(self.columns, *self.proteins)

    @cached_property
    def column_probabilities(self) -> Float[np.ndarray, " columns"]:
        """That each column of `alignment` is right: the match, or that the residue has no partner."""
        matches, columns = self.match_probabilities, self.columns
        i, j = (np.cumsum(columns != gap) - 1 for gap in (INSERT, DELETE))
        unmatched = [1 - matches.sum(1)[i], 1 - matches.sum(0)[j]]
        return np.clip(np.select([columns == DELETE, columns == INSERT], unmatched, matches[i, j]), 0, 1)

    @cached_property
    def superposition(self) -> Row | None:
        """An atom a of the second moves to rotation @ a + translation. `rmsd` is over the aligned pairs."""
        if not self.motion:
            return None
        distances = separations(*self._superposed_atoms, self.columns)
        return {
            "rotation": self.motion.rotation.tolist(),
            "translation": self.motion.translation.tolist(),
            "rmsd": float(np.sqrt(np.mean(distances**2))) if len(distances) else None,
            "overlap": overlap(*self._superposed_atoms, self.columns),
        }

    @cached_property
    def _superposed_atoms(self) -> tuple[Atoms, Atoms]:
        return np.asarray(self.proteins[0].coordinates), np.asarray(self.superposed().coordinates)

    def superposed(self, b_factors: str | None = None) -> Protein:
        """Return the second protein, moved onto the first.

        Its `b_factors` can be each residue's percentage chance of being "aligned" rightly, or in the "core".
        """
        if not self.motion:
            reason = "Only the sequences were used." if self.data == "sequences" else self.message
            raise InputError(f"{self.name} has no superposition. {reason}")
        moved = self.proteins[1].moved(*self.motion)
        if b_factors is None:
            return moved
        chances = {"aligned": self.column_probabilities[self.columns != DELETE]} if self.aligned else {}
        chances |= {"core": self.core_probabilities[1]} if self.core_probabilities else {}
        if b_factors not in chances:
            raise InputError(
                f"{self.name} has no b_factors {b_factors!r}. It has: {', '.join(chances) or 'none'}."
            )
        return moved.with_b_factors(100 * chances[b_factors])

    def draw_alignments(self, count: int = 1, seed: int = 0) -> list[tuple[str, str]]:
        """Alignments from the posterior, each at a draw of the parameters."""
        check_count("count", count, MOST_DRAWN_ALIGNMENTS, least=1)
        check_count("seed", seed, LARGEST_SEED)
        if self.fixed_columns is not None:
            return [self.alignment] * count
        random = np.random.default_rng(seed)
        points = random.choice(np.concatenate(self._require_chains().points), count)
        return [alignments.gapped(self.pair.draw_columns(point, random), *self.proteins) for point in points]

    def score_alignments(
        self, candidates: Iterable[alignments.AlignmentInput]
    ) -> Float[np.ndarray, " candidates"]:
        """Return the log posterior probability of each alignment, averaged over draws of the parameters."""
        columns = [alignments.read_columns(each, *self.proteins) for each in candidates]
        return alignments.log_probabilities(
            columns, self._require_chains().thinned(DRAWS_FOR_SCORES), self.pair
        )

    def _require_chains(self) -> Chains:
        if self.chains is None:
            reason = self.message or "Align it again without posterior=False."
            raise InputError(f"{self.name} has no draws. {reason}")
        return self.chains

    def summaries(self) -> dict[str, Row]:
        """`parameters` as plain values."""
        return plain_summaries(self.parameters)

    def to_dict(self) -> Row:
        """Plain values, as `--json` prints them."""
        return {
            **{key: getattr(self, key) for key in ("name", "status", "message", "related", "data")},
            "names": [protein.name for protein in self.proteins],
            "model": self.model,
            "parameters": self.summaries(),
            "alignment": list(self.alignment),
            "probability": self.column_probabilities.round(4).tolist() if self.aligned else None,
            "core": None if self.column_cores is None else self.column_cores.round(4).tolist(),
            "superposition": self.superposition if self.aligned else None,
            "draws": self.chains.log_densities.size if self.chains else 0,
            "divergences": self.divergences,
            "seconds": self.seconds,
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def to_row(self) -> Row:
        """Return one flat row of a table."""
        row = {key: getattr(self, key) for key in ("name", "status", "related")}
        row |= flat_summaries(self.summaries())
        return row | {"divergences": self.divergences, "message": self.message}

    def parameter_rows(self) -> list[Row]:
        """Return one row for each parameter.

        An undetermined mean is left empty, so that no average takes it in.
        """
        return summary_rows(self.parameters)

    def column_rows(self) -> list[Row]:
        """Return one row for each column of the alignment."""
        sides, present = ("first", "second"), (self.columns != INSERT, self.columns != DELETE)
        table: dict[str, list] = {}
        for side, protein, has in zip(sides, self.proteins, present, strict=True):
            table[f"{side}_number"] = _spread(protein.residue_numbers, has)
            table[side] = _spread(protein.sequence, has)
        probabilities = self.column_probabilities.round(4).tolist()
        table["probability"] = probabilities if self.aligned else [None] * len(probabilities)
        if self.core_probabilities:
            for side, cores, has in zip(sides, self.core_probabilities, present, strict=True):
                table[f"{side}_core"] = _spread(cores.round(4).tolist(), has)
        if self.motion:
            distances = separations(*self._superposed_atoms, self.columns)
            table["distance"] = _spread(distances.round(3).tolist(), self.columns == MATCH)
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

    def draw_rows(self) -> list[Row]:
        """Return one row for each draw of each chain."""
        return self._require_chains().rows(self.draws)

    def to_frame(self) -> "DataFrame":
        """Return one row for each parameter."""
        return data_frame(self.parameter_rows())

    def residues(self) -> "DataFrame":
        """Return one row for each column of the alignment, with the files' residue numbers."""
        return data_frame(self.column_rows())

    def to_arviz(self) -> "InferenceData":
        """Return the draws, for ArviZ, which must be installed."""
        return self._require_chains().to_arviz(self.draws)

    @property
    def plot_kinds(self) -> list[str]:
        """The figures that this result has."""
        kinds = ["posteriors", "traces", "matches"] if self.draws else ["matches"]
        return [*kinds, "residues"] if self.aligned else kinds

    def plot(self, kind: str | None = None) -> "Figure":
        """Draw the "posteriors", the "traces", the "matches", the "residues", or by default all."""
        from jaxphylo.report.plots.pair import PairData, plot_pair

        if kind not in (None, *self.plot_kinds):
            raise InputError(f"{self.name} has no plot {kind!r}. Choose {', '.join(self.plot_kinds)}.")
        data = PairData(
            names=[protein.name for protein in self.proteins],
            verdict="unrelated" if self.related is False else self.status,
            draws=self.draws,
            summaries=self.summaries(),
            matches=self.match_probabilities,
            aligned_correctly=[self.column_probabilities[self.columns != gap] for gap in (INSERT, DELETE)],
            in_core=self.core_probabilities or (None, None),
        )
        return plot_pair(data, [kind] if kind else self.plot_kinds)

    def _page(self) -> Page:
        title, status = f"{self.name}: {self.model}, on {self.data}", f"status: {self.status}"
        if not self.aligned:
            return Page(title, [], [status, self.message], self.notes)
        pairs = [pair for pair in zip(*self.alignment, strict=True) if "-" not in pair]
        facts = [f"{counted(len(pairs), 'pair')} aligned"]
        if pairs:
            facts.append(f"{sum(a == b for a, b in pairs) / len(pairs):.0%} identical")
        if pairs and self.superposition:
            facts.append(f"RMSD {self.superposition['rmsd']:.2f} Å")
        if self.chains:
            facts.append(counted(self.divergences, "divergence"))
        probabilities = {"probability": self.column_probabilities, "core": self.column_cores}
        lines = alignment_lines((each.name for each in self.proteins), self.alignment, probabilities)
        paragraphs = [", ".join([*facts, status]), self.message]
        return Page(title, posterior_rows(self.summaries()), paragraphs, self.notes, list(lines))


@dataclass(frozen=True, repr=False)
class FailedPair(Shown):
    """Takes a pair's place in a batch, when it cannot be aligned."""

    name: str
    message: str
    provenance: Row
    status: Status = "failed"

    def to_dict(self) -> Row:
        """Plain values, as `--json` prints them."""
        return {key: getattr(self, key) for key in ("name", "status", "message", "provenance")}

    def _page(self) -> Page:
        return Page(f"{self.name}: failed", [], [self.message])


def _spread(values: Iterable[object], present: Iterable[bool]) -> list[object]:
    """Return the values in the columns that have one, and None in the rest."""
    remaining = iter(values)
    return [next(remaining) if has else None for has in present]
