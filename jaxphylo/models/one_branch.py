"""The likelihood of one branch's mixture of ω, with the rest of the tree held."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.process import with_omega
from jaxphylo.kernels.sparse import find_sparsity
from jaxphylo.kernels.transitions import transition_matrices
from jaxphylo.models.episodic import ADAPTIVE, LENGTHS

# A branch's coordinates are those of aBSREL's mixture, and then the square root of its length.
HIGHEST, LOWER, ANGLES, IS_DN, ROOT = 0, slice(1, 5, 2), slice(2, 5, 2), 5, 6


class Branch(NamedTuple):
    """The model, as in a `Process` and its `OmegaMap`.

    One unit of time comes to a length of a + b × ω, for the two `unit_rates`.
    """

    rates: Float[Reals, "states states"]
    nonsynonymous: Bool[Reals, "states states"]
    site_rates: Float[Reals, " classes"]
    fewest_halvings: Int[Reals, ""]
    unit_rates: Float[Reals, "2"]


class Ends(NamedTuple):
    """The data on each side of a branch. Σ above @ P @ below is a likelihood over the fitted one."""

    above: Float[Reals, "classes patterns states"]
    below: Float[Reals, "classes patterns states"]
    counts: Float[Reals, " patterns"]


def branch_log_likelihood(point: Float[Array, "7"], branch: Branch, ends: Ends) -> Float[Array, ""]:
    """Compute the change in lnL at a branch's coordinates."""
    params = dict(zip(ADAPTIVE.parameters, point[:ROOT, None], strict=True)) | {LENGTHS: point[ROOT:] ** 2}
    omegas, _, weights, mean = ADAPTIVE.function(params, jnp.zeros(0))
    assert weights is not None and mean is not None
    times = params[LENGTHS] / (branch.unit_rates[0] + branch.unit_rates[1] * mean) * branch.site_rates
    sparsity = find_sparsity(branch.rates)

    def part(omega: Array) -> Array:
        rates = with_omega(branch.rates, branch.nonsynonymous, omega)
        return transition_matrices(rates, times, branch.fewest_halvings, sparsity)

    matrices = jnp.tensordot(weights, lax.map(part, omegas), 1)
    ratios = ((ends.above @ matrices) * ends.below).sum((0, 2))
    return jnp.log(jnp.where(ends.counts > 0, ratios, 1)) @ ends.counts
