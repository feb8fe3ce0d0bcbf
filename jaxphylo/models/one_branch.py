"""The likelihood of one branch's mixture of ω, with the rest of the tree held."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.process import with_omega
from jaxphylo.kernels.transitions import transition_matrices
from jaxphylo.models.omega import Adaptive


class Branch(NamedTuple):
    """What all branches share, as in a `Process` and its `OmegaMap`."""

    rates: Float[Reals, "states states"]
    nonsynonymous: Bool[Reals, "states states"]
    site_rates: Float[Reals, " classes"]
    fewest_halvings: Int[Reals, ""]


class Ends(NamedTuple):
    """The data on each side of a branch. Σ above @ P @ below is a likelihood over the fitted one."""

    above: Float[Reals, "classes patterns states"]
    below: Float[Reals, "classes patterns states"]
    counts: Float[Reals, " patterns"]


def branch_log_likelihood(point: Float[Array, "6"], branch: Branch, ends: Ends) -> Float[Array, ""]:
    """Compute the change in lnL at a branch's five coordinates under aBSREL, and its log time."""
    omegas, weights = Adaptive.mixtures(jnp.exp(point[0]), jnp.exp(point[1:5:2]), lax.logistic(point[2:5:2]))
    times = jnp.exp(point[5]) * branch.site_rates

    def part(omega: Array) -> Array:
        rates = with_omega(branch.rates, branch.nonsynonymous, omega)
        return transition_matrices(rates, times, branch.fewest_halvings)

    matrices = jnp.tensordot(weights, lax.map(part, omegas), 1)
    ratios = ((ends.above @ matrices) * ends.below).sum((0, 2))
    return jnp.log(jnp.where(ends.counts > 0, ratios, 1)) @ ends.counts
