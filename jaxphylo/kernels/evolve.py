"""Evolve independent sites down a tree."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray


@partial(jax.jit, static_argnames="sites")
def evolve_sites(
    key: PRNGKeyArray,
    transitions: Float[Array, "classes nodes states states"],
    frequencies: Float[ArrayLike, " states"],
    class_weights: Float[ArrayLike, " classes"],
    parents: Int[ArrayLike, " nodes"],
    sites: int,
) -> Int[Array, "nodes sites"]:
    """Every node's state at every site. Nodes are in post-order; transitions[c, n] leads into node n."""
    nodes = transitions.shape[1]
    class_key, state_key = jax.random.split(key)
    site_classes = _draw(class_key, jnp.broadcast_to(jnp.cumsum(class_weights), (sites, len(transitions))))
    # The root is drawn like any other node, from a matrix whose rows are all the frequencies.
    cumulative = jnp.cumsum(transitions.at[:, -1].set(frequencies), axis=-1)

    def descend(done: Array, states: Array) -> Array:
        node = nodes - 1 - done
        rows = cumulative[site_classes, node, states[jnp.asarray(parents)[node]]]
        return states.at[node].set(_draw(jax.random.fold_in(state_key, node), rows))

    return lax.fori_loop(0, nodes, descend, jnp.zeros((nodes, sites), jnp.int32))


def _draw(key: PRNGKeyArray, cumulative: Float[Array, "sites choices"]) -> Int[Array, " sites"]:
    # Scaled by the total, so that rounding never picks a last choice of probability zero.
    level = jax.random.uniform(key, (len(cumulative), 1)) * cumulative[:, -1:]
    return (cumulative <= level).sum(-1, dtype=jnp.int32)
