"""Two proteins as arrays, and what the analyses ask of a structural model.

A point is the parameter vector [log t, log μ, logit λ/μ, log σ², log θ, the translation, the rotation's
quaternion]. Where λ is fixed, log λ stands in the place of log μ.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jaxphylo.core.pairwise import END, MATCH, Columns, matched_pairs
from jaxphylo.kernels.arrays import Reals, Same, namespace
from jaxphylo.kernels.loops import longest, repeat
from jaxphylo.models.files import read_empirical_model
from jaxphylo.models.process import spectrum_of
from jaxphylo.runtime.compiled import compiled

# The shape and rate of the paper's gamma prior on each rate.
VAGUE_PRIOR = (1.01, 0.01)
LOG_T, LOGIT_K = 0, 2
TRANSLATION, ROTATION, POSE = slice(5, 8), slice(8, 12), slice(5, 12)

Point = Float[Reals, "12"]
# The probability that two residues are matched in each class.
Matches = Float[np.ndarray, "classes first second"]


class Chain(NamedTuple):
    """One protein, padded. `letters` is one-hot, and zero where the residue is unknown or padding."""

    letters: Float[Reals, "residues 20"]
    atoms: Float[Reals, "residues 3"]
    present: Float[Reals, " residues"]


class Spectrum(NamedTuple):
    """P(a → b; t) / π(b) = Σ vectors[a, k] × vectors[b, k] × exp(values[k] × t)."""

    frequencies: Float[Reals, "20"]
    values: Float[Reals, "20"]
    vectors: Float[Reals, "20 20"]


class Path(NamedTuple):
    """One alignment, as a path through the HMM.

    It has each first residue's partner or -1, the count of each transition, and each column's kind, padded
    with END.
    """

    partners: Int[Reals, " residues"]
    transitions: Float[Reals, "3 4"]
    kinds: Int[Reals, " columns"]

    @classmethod
    def of(cls, columns: Columns, padded_lengths: tuple[int, int]) -> "Path":
        """Return the path of an alignment, for chains padded to these lengths."""
        transitions = np.zeros((3, 4))
        np.add.at(transitions, (np.append(MATCH, columns), np.append(columns, END)), 1)
        partners = np.full(padded_lengths[0], -1)
        np.put(partners, *matched_pairs(columns))
        return cls(
            partners, transitions, np.append(columns, np.full(sum(padded_lengths) - len(columns), END))
        )


class Prior(NamedTuple):
    """Gamma densities on the five rates. One that is fixed or unused has shape and rate zero."""

    shapes: Float[Reals, "5"]
    rates: Float[Reals, "5"]
    lambda_fixed: Bool[Reals, ""]


@dataclass(frozen=True, eq=False)
class Pair(ABC):
    """Two proteins under one structural model, as a pytree of arrays.

    `has_structure` is 1 or 0, so that one program serves pairs with and without coordinates. A `path` fixes
    the alignment, in place of the sum over all. `counts` are the numbers of residues, and `log_letters` is
    the log probability of their amino acids at equilibrium.
    """

    first: Chain
    second: Chain
    counts: Int[Reals, "2"]
    log_letters: Float[Reals, ""]
    spectrum: Spectrum
    has_structure: Float[Reals, ""]
    prior: Prior
    path: Path | None

    # The number of classes of drift that a match can be in.
    classes: ClassVar[int]

    @abstractmethod
    def log_likelihood(self, point: Point, perturbation: ArrayLike = 0.0) -> Float[Array, ""]:
        """Compute the log likelihood, with `perturbation` added to each match's log odds."""

    @property
    @abstractmethod
    def perturbation_shape(self) -> tuple[int, ...]:
        """The shape in which the model lays out its matches."""

    @property
    @abstractmethod
    def working_bytes(self) -> int:
        """The memory that one gradient needs."""

    @abstractmethod
    def match_probabilities(self, gradient: Float[np.ndarray, "..."]) -> Matches:
        """Rearrange the gradient in the perturbation, which is each match's probability, by residue."""

    @abstractmethod
    def draw_columns(self, point: Point, random: np.random.Generator) -> Columns:
        """Draw an alignment from its posterior at one point."""

    @property
    def can_band(self) -> bool:
        """Whether `banded` may save any work."""
        return False

    def banded(self, matches: Matches) -> Self:
        """Keep only the cells near the likely matches, unless that would save little."""
        return self

    def with_dihedrals(self) -> Self:
        """Return the pair with the Cα dihedrals as evidence too, if the model has a use for them."""
        return self

    def with_chains(self, first: Chain, second: Chain) -> Self:
        """Return the pair with the same residues at other coordinates."""
        return replace(self, first=first, second=second)

    def tempered(self) -> Self | None:
        """Return the form of the model that is tuned for aligning structures, if it has one."""
        return None

    @property
    def lengths(self) -> tuple[int, int]:
        """The numbers of residues. Not for use while tracing."""
        return int(self.counts[0]), int(self.counts[1])

    @property
    def padded_lengths(self) -> tuple[int, int]:
        return len(self.first.present), len(self.second.present)

    def log_unmatched(self, squares: Array, variance: Array) -> Float[Array, ""]:
        """Compute the log probability of emitting every residue alone, at equilibrium.

        `squares` is the atoms' sum of squared distances from the centre of the equilibrium distribution.
        """
        atoms = -squares / (2 * variance) - 1.5 * self.counts.sum() * jnp.log(2 * np.pi * variance)
        return atoms * self.has_structure + self.log_letters


def log_posterior(point: Point, pair: Pair, perturbation: ArrayLike = 0.0) -> Float[Array, ""]:
    """Compute the log posterior, whose gradient in `perturbation` is each match's probability."""
    return pair.log_likelihood(point, perturbation) + log_prior(point, pair.prior)


def path_log_likelihoods(point: Point, pair: Pair, paths: Path) -> Float[Array, " paths"]:
    """Compute lnL at one point along each path, where `paths` has a leading axis."""
    return jax.vmap(lambda path: replace(pair, path=path).log_likelihood(point))(paths)


def log_likelihoods(
    points: Float[Array, "points 12"], pair: Pair, paths: Path | None
) -> Float[Array, "points *paths"]:
    """Compute lnL at each point, along each of the paths or else summed over all alignments."""
    if paths is None:
        return jax.lax.map(replace(pair, path=None).log_likelihood, points)
    return jax.lax.map(lambda point: path_log_likelihoods(point, pair, paths), points)


def call_compiled(function: Callable, *arguments: PyTree) -> PyTree[np.ndarray]:
    """Call one of the models' functions outside any plan, through the cache of compiled programs."""
    arguments = jax.tree.map(np.asarray, arguments)
    return compiled(_unpacking, (function,), arguments)(arguments)


def _unpacking(function: Callable) -> Callable:
    return lambda arguments: function(*arguments)


def expectations_program() -> Callable:
    """From (pair, points, count) to the first `count` log posteriors, and their summed match probabilities.

    With no optimiser and no gradient in the point, it compiles in a third of the time of a `Density`'s.
    """

    def program(arguments: tuple[Pair, Array, Array]) -> tuple[Array, Array]:
        pair, points, count = arguments
        zero = jnp.zeros(pair.perturbation_shape)

        def add(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            value, matches = jax.value_and_grad(log_posterior, 2)(points[index], pair, zero)
            # Under `vmap` the loop runs to the largest count.
            usable = (index < count) & jnp.isfinite(value + matches.sum())
            values, total = sums
            return values.at[index].set(jnp.where(usable, value, -jnp.inf)), total + jnp.where(
                usable, matches, 0
            )

        return repeat(longest(count), add, (jnp.zeros(len(points)), zero))

    return program


@cache
def jtt() -> Spectrum:
    """Return the JTT matrix's spectrum, at one substitution per site in unit time."""
    model = read_empirical_model("JTT")
    frequencies = np.asarray(model.frequencies)
    rates = model.exchangeabilities * frequencies
    rates = (rates - np.diag(rates.sum(1))) / (frequencies @ rates.sum(1))
    return Spectrum(frequencies, *spectrum_of(rates, frequencies))


def log_rates(point: Float[Same, "*batch 12"], prior: Prior) -> Float[Same, "*batch 5"]:
    """Compute the logarithms of t, λ, μ, σ² and θ."""
    xp = namespace(point)
    # The derivative of one split compiles faster than that of a slice for each.
    log_t, log_indel, logit_k, log_drift, _ = xp.split(point, [1, 2, 3, 5], axis=-1)
    log_k = -xp.logaddexp(0, -logit_k)
    log_mu = log_indel - prior.lambda_fixed * log_k
    return xp.concatenate([log_t, log_mu + log_k, log_mu, log_drift], axis=-1)


def log_prior(point: Float[Same, "*batch 12"], prior: Prior) -> Float[Same, "*batch"]:
    """Compute the log prior of a point, up to a constant.

    Its coordinates' Jacobian is t λ μ σ² θ (1 − λ/μ).
    """
    xp, logs = namespace(point), log_rates(point, prior)
    return (prior.shapes * logs - prior.rates * xp.exp(logs)).sum(-1) - xp.logaddexp(0, point[..., LOGIT_K])


def log_substitution_odds(t: Float[Array, ""], spectrum: Spectrum) -> Float[Array, "20 20"]:
    """Compute log P(a → b; t) / π(b)."""
    frequencies, values, vectors = spectrum
    odds = jnp.diag(1 / frequencies) + (vectors * jnp.expm1(values * t)) @ vectors.T
    return jnp.log(jnp.maximum(odds, 1e-300))
