"""Evolve independent sites down a tree."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxphylo.kernels.loops import longest, repeat


def evolve_sites(
    key: PRNGKeyArray,
    transitions: Float[Array, "classes nodes states states"],
    at_root: Float[ArrayLike, "sites states"],
    class_weights: Float[ArrayLike, " classes"],
    parents: Int[ArrayLike, " nodes"],
) -> tuple[Int[Array, "nodes sites"], Int[Array, " sites"]]:
    """Every node's state at every site, and each site's class. `at_root` weighs the root's states.

    Nodes are in post-order, and transitions[c, n] leads into node n. The root and any padding have parent -1.
    """
    at_root, parents = jnp.asarray(at_root), jnp.asarray(parents)
    levels = jax.random.uniform(key, (len(parents) + 2, len(at_root), 1))
    classes = _draw(levels[-1], jnp.cumsum(jnp.asarray(class_weights))[None])
    # A product with a triangle of ones is a cumulative sum, and much faster on a CPU.
    triangle = jnp.triu(jnp.ones((at_root.shape[1],) * 2))
    cumulative, count = transitions @ triangle, (parents >= 0).sum()

    def descend(done: Array, states: Array) -> Array:
        node = jnp.maximum(count - 1 - done, 0)
        return states.at[node].set(_draw(levels[node], cumulative[classes, node, states[parents[node]]]))

    root = _draw(levels[-2], at_root @ triangle)
    return repeat(longest(count), descend, jnp.broadcast_to(root, (len(parents), len(root)))), classes


def _draw(levels: Array, cumulative: Array) -> Array:
    # Scaled by the total, so that rounding never picks a last choice of probability zero.
    return (cumulative <= levels * cumulative[:, -1:]).sum(-1, dtype=jnp.int32)
