"""A gene's variable sites after its global fit, and the jobs that fit each its own rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxphylo.core.errors import InputError
from jaxphylo.inference.optimise import Vector
from jaxphylo.kernels.arrays import bucket, pad_to
from jaxphylo.kernels.one_site import join_in_pairs
from jaxphylo.models.site_rates import (
    Rate,
    SiteModel,
    Starts,
    fitting,
    points_at,
    tabulate_spectra,
    values_at,
)
from jaxphylo.runtime import backend
from jaxphylo.runtime.blas import one_blas_thread
from jaxphylo.runtime.jobs import Job, Plan
from jaxphylo.runtime.scheduler import compile_ahead
from jaxphylo.sequences.problem import Problem

# The evaluations allowed to one start, which usually takes about ten.
BUDGET = 60
# A rate that makes fewer changes than this on the whole tree is reported as zero.
NEGLIGIBLE = 1e-3


class SiteOptima(NamedTuple):
    """One fit of each variable pattern. `values` are in the order of `Rate`."""

    values: Float[np.ndarray, "variable 5"]
    lnl: Float[np.ndarray, " variable"]

    def where(self, kept: Bool[np.ndarray, " variable"], other: "SiteOptima") -> "SiteOptima":
        """Take the other's fits, but for those `kept`."""
        return SiteOptima(
            np.where(kept[:, None], self.values, other.values), np.where(kept, self.lnl, other.lnl)
        )

    def or_better(self, other: "SiteOptima", gain: float = 0.0) -> "SiteOptima":
        """Take the other's fits where they gain more than this."""
        return other.where(other.lnl > self.lnl + gain, self)


def site_values(
    alpha: Float[np.ndarray, " variable"],
    beta: ArrayLike,
    background: ArrayLike,
    beta_minus: ArrayLike = 0.0,
    proportion: ArrayLike = 1.0,
) -> Float[np.ndarray, "variable 5"]:
    """Put the patterns' values in the order of `Rate`."""
    return np.stack(np.broadcast_arrays(alpha, beta, background, beta_minus, proportion), -1)


@dataclass(frozen=True, eq=False)
class VariableSites:
    """The patterns that no single state explains. The others are likeliest with no change at all.

    `branches` counts the tree's branches, and `tested` those of the foreground, or all if there is none.
    """

    model: SiteModel
    codes: Int[np.ndarray, "variable tips"]
    is_variable: Bool[np.ndarray, " patterns"]
    pattern_of_site: Int[np.ndarray, " sites"]
    branches: int
    tested: int

    @classmethod
    def of(cls, problem: Problem, point: Vector) -> "VariableSites":
        """Take S, N and the branches' times from a fit, so that its own sites have α = 1 and β = ω."""
        dataset = problem.dataset
        if not (problem.model.omega and problem.model.is_reversible):
            raise InputError(
                f"FEL and MEME need a reversible model of codons with ω, which {problem.model.name} is not. "
                "Choose one such as MG94."
            )
        state = problem.bound.at(point)
        frequencies, fluxes = np.asarray(state.process.frequencies), np.asarray(state.fluxes)
        changes = np.asarray(state.process.rates) * problem.bound.constants.omega_map.nonsynonymous
        kinds = (np.asarray(state.process.rates) - changes, changes)
        matrices = [(each - np.diag(each.sum(1))) / flux for each, flux in zip(kinds, fluxes, strict=True)]

        has_branch = dataset.branch_of_node > 0
        times = np.where(has_branch, np.asarray(state.process.times)[dataset.branch_of_node], 0)
        tested = (dataset.groups.of_node > 0) | (not dataset.groups.of_node.any())
        tree = join_in_pairs(dataset.tree.children, times, tested)
        spans = np.array([times.sum(), times @ tested, times @ ~tested])
        units = 1 / np.maximum(fluxes[[0, 1, 1]] * spans, 1e-3)

        sets = dataset.observations.sets
        padded = pad_to(sets * 1.0, (bucket(len(sets), 256), len(frequencies)))
        with one_blas_thread():
            spectra = tabulate_spectra(matrices[0], matrices[1], frequencies)
        model = SiteModel(spectra, tree, padded, fluxes, units)
        shared = np.tile(frequencies[: sets.shape[1]] > 0, (len(dataset.counts), 1))
        for row in dataset.codes:
            shared &= sets[row]
        is_variable = shared.sum(1) == 0
        codes = dataset.codes.T[is_variable].astype(np.int32)
        codes = pad_to(codes, (len(codes), len(tree.children)))
        branches = int(has_branch.sum()), int(tested[has_branch].sum())
        return cls(model, codes, is_variable, dataset.pattern_of_site, *branches)

    @property
    def units(self) -> Float[np.ndarray, "3"]:
        return np.asarray(self.model.units)

    @property
    def has_background(self) -> bool:
        return self.tested < self.branches

    @cached_property
    def _changes(self) -> Int[np.ndarray, " variable"]:
        """Each pattern's distinct observations, less one: the fewest changes that it can have."""
        ordered = np.sort(self.codes, 1)
        return np.maximum(((np.diff(ordered) > 0) & (ordered[:, :-1] > 0)).sum(1), 1)

    @property
    def rough_rates(self) -> Float[np.ndarray, " variable"]:
        """The α = β at which each pattern's fewest changes are expected."""
        return self._changes / (1 / self.units).sum()

    @property
    def rough_proportions(self) -> Float[np.ndarray, " variable"]:
        """The part of the branches that those changes take, kept away from 0 and 1."""
        return np.clip(self._changes / self.branches, 1 / self.tested, 0.4)

    def best(
        self,
        starts: Sequence[Float[np.ndarray, "variable 5"]],
        is_mixture: bool = False,
        tied: bool = False,
        wanted: Bool[np.ndarray, " variable"] | None = None,
    ) -> Plan[SiteOptima]:
        """Optimise from each of these values, and keep each pattern's best. If `tied`, β = α.

        The lnL of a pattern that is not `wanted` is −∞.
        """
        points = points_at(np.array(starts), self.units)
        lnl = np.full(points.shape[:2], -np.inf)
        chosen = np.nonzero(np.broadcast_to(True if wanted is None else wanted, lnl.shape))
        if count := len(codes := self.codes[chosen[1]]):
            every = Starts(codes, points[chosen], np.full(count, tied), np.full(count, BUDGET))
            firsts = range(0, count, _starts_per_job())
            found = yield [self._job(every, first, is_mixture) for first in firsts]
            points[chosen], lnl[chosen] = (np.concatenate(each)[:count] for each in zip(*found, strict=True))
        points = points[lnl.argmax(0), np.arange(len(self.codes))]
        return SiteOptima(np.asarray(values_at(points, self.units, np.array(tied))), lnl.max(0))

    def compile_mixture(self) -> None:
        """Start to compile the program for mixtures, which comes second."""
        nothing = Starts(self.codes[:0], np.zeros((0, len(Rate))), np.zeros(0, bool), np.zeros(0, int))
        compile_ahead(self._job(nothing, 0, is_mixture=True))

    def _job(self, starts: Starts, first: int, is_mixture: bool) -> Job:
        size, (grid, states) = _starts_per_job(), np.shape(self.model.spectra.values)
        some = Starts(
            *(pad_to(np.asarray(each[first : first + size]), (size, *each.shape[1:])) for each in starts)
        )
        # Each part has a few copies of its eigenbasis, and some twenty vectors for each branch.
        parts = (1 + is_mixture + self.has_background) * (size if backend.on_accelerator() else 1)
        vectors = 2 * grid * states + parts * (4 * states + 20 * len(self.model.tree.times))
        return Job(fitting, (is_mixture, self.has_background), (self.model, some), 8 * states * vectors)

    def rounded(self, values: Float[np.ndarray, "variable 5"]) -> Float[np.ndarray, "variable 5"]:
        """Make zeros of the rates that the optimiser left just short of it."""
        return np.where(values < NEGLIGIBLE * np.append(self.units[[0, 1, 2, 0]], 0), 0, values)

    def by_site(self, values: Float[np.ndarray, " variable"]) -> Float[np.ndarray, " sites"]:
        """Give each site its pattern's value, or 0 if it is invariant."""
        by_pattern = np.zeros(len(self.is_variable))
        by_pattern[self.is_variable] = values
        return by_pattern[self.pattern_of_site]


def _starts_per_job() -> int:
    # On an accelerator, each job of a stack brings its own copy of the eigenbases.
    return 256 if backend.on_accelerator() else 32
