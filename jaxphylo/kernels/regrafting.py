"""Score the places to which a subtree could move, without passing over the rest of the tree.

An *edge* has a direction, and `far[edge]` is the vector of all that lies beyond its head. The scores only
propose moves, which the exact likelihood then judges, so Q's eigenbasis is accurate enough for them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxphylo.kernels.loops import choose

FARTHEST = 12
# Each branch in turn takes the best of 16 lengths, spaced by these ratios in successive sweeps.
RATIOS = np.array([1.5, 1.15, 1.04])
# A sweep is made only for a place that loses less than this, since it seldom gains half as much.
WORTH_A_SWEEP = np.array([10.0, 2.0, 0.5])
SHORTEST, LONGEST = 1e-7, 50.0


class Edges(NamedTuple):
    """`onward` has the two edges that leave each one's head, or -1.

    `log_scales` restore `far`'s true size.
    """

    far: Float[ArrayLike, "edges classes states patterns"]
    log_scales: Float[ArrayLike, " edges"]
    lengths: Float[ArrayLike, " edges"]
    onward: Int[ArrayLike, "edges 2"]


class Basis(NamedTuple):
    """A vector v is `into` @ v in the basis, decays there at `values`, and comes back by `out_of`."""

    values: Float[ArrayLike, "classes 1 states"]
    into: Float[ArrayLike, "states states"]
    out_of: Float[ArrayLike, "states states"]


class Place(NamedTuple):
    """`lengths` run from the new node to the subtree, to the edge's tail, and to its head."""

    value: Array
    edge: Array
    lengths: Array


class _Walk(NamedTuple):
    """A depth-first search. The `stack` has edges with their siblings and depths; the rest is by depth."""

    size: Array
    stack: Array
    arriving: Array
    spans: Array
    offsets: Array
    best: tuple[Place, Array, Array]


def _product(matrices: Array, vectors: Array) -> Array:
    """In the vectors' precision. A GPU would otherwise round float32 further."""
    return jnp.matmul(matrices.astype(vectors.dtype), vectors, precision="highest")


def empty_trail(edges: Edges) -> Float[Array, "depths classes states patterns"]:
    """Room for a search's vectors. Searches hand it on, since clearing it takes as long as a step."""
    return jnp.zeros((FARTHEST + 1, *np.shape(edges.far)[1:]), jnp.float32)


def best_place(
    move: Int[Array, "3"],
    trail: Float[Array, "depths classes states patterns"],
    edges: Edges,
    basis: Basis,
    counts: Float[Array, " patterns"],
    present: Float[Array, ""],
    reach: Float[Array, ""],
) -> tuple[Place, Float[Array, "depths classes states patterns"]]:
    """`move` is a node's edges: to the subtree, to the side left behind, and to the side that is searched.

    Values are gains over `present`, the tree's lnL. The search goes on past a place unless that loses
    `reach`. It works in float32 and only guesses lengths; the best place then has its three branches refitted
    in float64. Classes are equally likely.
    """
    far, log_scales, lengths, onward = map(jnp.asarray, edges)
    values, into, out_of = map(jnp.asarray, basis)
    subtree, behind, ahead = move

    def sent(vector: Array, length: Array) -> Array:
        return _product((out_of * jnp.exp(values * length)) @ into, vector)

    def rough(edge: Array) -> Array:
        return far[edge].astype(trail.dtype)

    def refitted(own: Array, others: Array, length: Array, ratio: ArrayLike) -> tuple[Array, Array]:
        grid = jnp.maximum(length, shortest_guess) * ratio ** jnp.arange(-7.0, 7)
        grid = jnp.clip(jnp.concatenate([length[None], jnp.zeros(1), grid]), SHORTEST, LONGEST)
        each_class = jnp.broadcast_to(into, (len(values), *into.shape))
        totals = log_likelihood(
            jnp.exp(values.ravel() * grid[:, None]), (each_class @ own) * (each_class @ others)
        )
        return totals.max(), grid[totals.argmax()]

    def log_likelihood(weights: Array, terms: Array) -> Array:
        by_pattern = _product(weights / len(values), lax.collapse(terms, 0, 2))
        return jnp.log(jnp.maximum(by_pattern, jnp.finfo(terms.dtype).tiny)) @ counts

    shortest_guess = 0.3 / counts.sum()
    stem = jnp.maximum(lengths[subtree], shortest_guess)
    hanging, frequencies = sent(rough(subtree), stem), jnp.tile((into * into).sum(0), len(values))

    def entries(edge: Array, depth: Array | int) -> Array:
        return jnp.stack([onward[edge], onward[edge][::-1], jnp.full(2, depth)], axis=1)

    def visit(walk: _Walk) -> _Walk:
        edge, sibling, depth = walk.stack[walk.size - 1]
        near = sent(walk.arriving[depth], walk.spans[depth]) * sent(rough(sibling), lengths[sibling])
        offset = walk.offsets[depth] + log_scales[sibling]
        share = jnp.minimum(lengths[edge] / 2, lengths[ahead] + 1 / counts.sum())
        spans = jnp.stack([stem, share + SHORTEST, lengths[edge] - share + SHORTEST])
        value = log_likelihood(frequencies, hanging * sent(near, spans[1]) * sent(rough(edge), spans[2]))
        place = Place(value + offset + log_scales[edge], edge, spans)
        goes_on = (onward[edge, 0] >= 0) & (depth + 1 < FARTHEST) & (place.value > -reach)
        return _Walk(
            walk.size - 1 + 2 * goes_on,
            lax.dynamic_update_slice_in_dim(walk.stack, entries(edge, depth + 1), walk.size - 1, 0),
            walk.arriving.at[depth + 1].set(near),
            walk.spans.at[depth + 1].set(lengths[edge]),
            walk.offsets.at[depth + 1].set(offset),
            choose(place.value > walk.best[0].value, (place, near, offset), walk.best),
        )

    start = _Walk(
        2 * (onward[ahead, 0] >= 0).astype(int),
        jnp.zeros((FARTHEST + 3, 3), int).at[:2].set(entries(ahead, 0)),
        trail.at[0].set(rough(behind)),
        jnp.full(FARTHEST + 1, lengths[behind] + lengths[ahead]),
        jnp.full(FARTHEST + 1, log_scales[subtree] + log_scales[behind] - present),
        (Place(jnp.array(-jnp.inf), jnp.array(0), jnp.zeros(3)), rough(behind), jnp.zeros(())),
    )
    walk = lax.while_loop(lambda walk: walk.size > 0, visit, start)
    best, near, offset = walk.best

    def sweep(state: tuple[Array, Place]) -> tuple[Array, Place]:
        done, (_, edge, spans) = state
        ends = (far[subtree], near.astype(far.dtype), far[edge])
        for branch in (1, 2, 0):
            one, other = (sent(ends[end], spans[end]) for end in range(3) if end != branch)
            value, length = refitted(ends[branch], one * other, spans[branch], jnp.asarray(RATIOS)[done])
            spans = spans.at[branch].set(length)
        return done + 1, Place(value + offset + log_scales[edge], edge, spans)

    def worthwhile(state: tuple[Array, Place]) -> Array:
        done, place = state
        return (done < len(RATIOS)) & (place.value > -jnp.asarray(WORTH_A_SWEEP)[done])

    return lax.while_loop(worthwhile, sweep, (jnp.array(0), best))[1], walk.arriving
