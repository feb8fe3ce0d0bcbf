"""From a point in parameter space to transition matrices and the likelihood.

A point is [log of each model parameter, log α, log scale, square root of each branch length]. The square
root gives branches about the same curvature, and makes a length of zero an ordinary optimum.
"""

from enum import IntEnum
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxphylo.kernels.pruning import mixture_log_likelihoods
from jaxphylo.kernels.schedule import Schedule
from jaxphylo.kernels.transitions import transition_matrices
from jaxphylo.models.gamma import gamma_rates
from jaxphylo.models.substitution import RateTerms


class Unit(IntEnum):
    """What a branch's length counts. Proteins fix the replacements, and leave the total on a ridge with ω."""

    SUBSTITUTIONS = 0
    REPLACEMENTS = 1
    DS = 2
    DN = 3


class Process(NamedTuple):
    terms: RateTerms
    gamma_series: Float[ArrayLike, "degree classes"]
    units: Int[ArrayLike, " branches"]

    @property
    def classes(self) -> int:
        return np.shape(self.gamma_series)[1]


class Patterns(NamedTuple):
    schedule: Schedule
    counts: Float[ArrayLike, " patterns"]


def _unit_sizes(log_parameters: Array | np.ndarray, terms: RateTerms, xp: ModuleType) -> Float[Array, "4"]:
    """How much of each Unit comes with one substitution."""
    flux = xp.sum(terms.rates, axis=-1) @ terms.frequencies
    replaces = xp.matmul(terms.powers, terms.is_omega)

    def shares(logs: Array | np.ndarray) -> tuple[Array, Array]:
        # The floor keeps ratios finite where the frequencies allow no change of one kind.
        rates = xp.exp(terms.powers @ logs) * flux + 1e-100
        return rates @ (1 - replaces) / rates.sum() + 1e-100, rates @ replaces / rates.sum() + 1e-100

    silent, replacing = shares(log_parameters)
    silent_sites, replacing_sites = shares(log_parameters * (1 - terms.is_omega))
    return xp.stack([xp.ones(()), replacing, silent / (3 * silent_sites), replacing / (3 * replacing_sites)])


def branch_lengths(
    point: Array | np.ndarray, process: Process, unit: Unit = Unit.SUBSTITUTIONS, xp: ModuleType = np
) -> Any:
    """Each branch's length in one unit. `xp` is NumPy on the host, where JAX would have to compile."""
    count = np.size(process.terms.is_omega)
    sizes = _unit_sizes(point[:count], process.terms, xp)
    return xp.exp(point[count + 1]) * point[count + 2 :] ** 2 * sizes[int(unit)] / sizes[process.units]


def rate_matrix(log_parameters: Array | np.ndarray, terms: RateTerms, xp: ModuleType = jnp) -> Any:
    """Q, scaled to one counted change per unit time."""
    rates = xp.tensordot(xp.exp(terms.powers @ log_parameters), terms.rates, 1)
    pace = (rates * terms.counted).sum(1) @ terms.frequencies
    return (rates - xp.diag(rates.sum(1))) / xp.maximum(pace, 1e-100)


def spectrum_of(rates: np.ndarray, frequencies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values and vectors in P(a → b; t) / π(b) = Σ vectors[a, k] × vectors[b, k] × exp(values[k] × t)."""
    roots = np.sqrt(frequencies)
    inverse = np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0)
    values, vectors = np.linalg.eigh(roots[:, None] * rates * inverse)
    return np.where(values > -1e-12, 0, values), vectors * inverse[:, None]


def class_transitions(
    point: Float[Array, " coordinates"], process: Process
) -> tuple[Float[Array, "classes branches states states"], Float[Array, " classes"]]:
    """Each site class's transition matrices, and its weight."""
    count = np.size(process.terms.is_omega)
    rates = gamma_rates(point[count], process.gamma_series)
    times = rates[:, None] * branch_lengths(point, process, xp=jnp)
    matrices = transition_matrices(rate_matrix(point[:count], process.terms), times.ravel())
    return matrices.reshape(*times.shape, *matrices.shape[1:]), jnp.full(len(rates), 1 / len(rates))


def log_likelihood(
    point: Float[Array, " coordinates"], process: Process, patterns: Patterns
) -> tuple[Float[Array, ""], Float[Array, " patterns"]]:
    """lnL, and each pattern's own."""
    transitions, weights = class_transitions(point, process)
    by_pattern = mixture_log_likelihoods(transitions, process.terms.frequencies, weights, patterns.schedule)
    return by_pattern @ patterns.counts, by_pattern
