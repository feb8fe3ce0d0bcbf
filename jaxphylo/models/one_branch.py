"""The likelihood of one branch's mixture of ω, with the rest of the tree held."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.process import with_omega
from jaxphylo.kernels.transitions import transition_matrices
from jaxphylo.models.omega import Adaptive, mixture_mean

# A branch's coordinates: log ω of its highest class, each other's log ω and log odds, and its log length.
HIGHEST, LOWER, FRACTIONS, LENGTH = 0, slice(1, 5, 2), slice(2, 5, 2), 5


class Branch(NamedTuple):
    """What all branches share, as in a `Process` and its `OmegaMap`.

    `fluxes` are the synonymous and nonsynonymous parts of the length in unit time at ω = 1. With 1 and 0, the
    length is the time.
    """

    rates: Float[Reals, "states states"]
    nonsynonymous: Bool[Reals, "states states"]
    site_rates: Float[Reals, " classes"]
    fewest_halvings: Int[Reals, ""]
    fluxes: Float[Reals, "2"]


class Ends(NamedTuple):
    """The data on each side of a branch. Σ above @ P @ below is a likelihood over the fitted one."""

    above: Float[Reals, "classes patterns states"]
    below: Float[Reals, "classes patterns states"]
    counts: Float[Reals, " patterns"]


def branch_log_likelihood(point: Float[Array, "6"], branch: Branch, ends: Ends) -> Float[Array, ""]:
    """Compute the change in lnL at a branch's five coordinates under aBSREL, and its log length."""
    lower, fractions = jnp.exp(point[LOWER]), lax.logistic(point[FRACTIONS])
    omegas, weights = Adaptive.mixtures(jnp.exp(point[HIGHEST]), lower, fractions)
    per_time = branch.fluxes[0] + branch.fluxes[1] * mixture_mean(omegas, weights)
    times = jnp.exp(point[LENGTH]) / per_time * branch.site_rates

    def part(omega: Array) -> Array:
        rates = with_omega(branch.rates, branch.nonsynonymous, omega)
        return transition_matrices(rates, times, branch.fewest_halvings)

    matrices = jnp.tensordot(weights, lax.map(part, omegas), 1)
    ratios = ((ends.above @ matrices) * ends.below).sum((0, 2))
    return jnp.log(jnp.where(ends.counts > 0, ratios, 1)) @ ends.counts
