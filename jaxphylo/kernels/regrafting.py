"""Score the places to which a subtree could move, without passing over the rest of the tree.

An *edge* has a direction, and `far[edge]` is the vector of all that lies beyond its head. The scores only
propose moves, which the exact likelihood then judges, so Q's eigenbasis is accurate enough for them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.loops import choose

FARTHEST = 12
# Each branch in turn takes the best of 16 lengths, spaced by these ratios in successive sweeps.
RATIOS = np.array([1.5, 1.15, 1.04])
# A sweep is made only for a place that loses less than this, since it seldom gains half as much.
WORTH_A_SWEEP = np.array([10.0, 2.0, 0.5])
SHORTEST, LONGEST = 1e-7, 50.0

Trail = Float[Array, "depths classes states patterns"]


class Edges(NamedTuple):
    """`onward` has the two edges that leave each one's head, or -1.

    `log_scales` restore `far`'s true size.
    """

    far: Float[Reals, "edges classes states patterns"]
    log_scales: Float[Reals, " edges"]
    lengths: Float[Reals, " edges"]
    onward: Int[Reals, "edges 2"]


class Basis(NamedTuple):
    """A vector v is `into` @ v in the basis, decays there at `values`, and comes back by `out_of`."""

    values: Float[Reals, "classes 1 states"]
    into: Float[Reals, "states states"]
    out_of: Float[Reals, "states states"]


class Place(NamedTuple):
    """`lengths` run from the new node to the subtree, to the edge's tail, and to its head."""

    value: Array
    edge: Array
    lengths: Array


class _Route(NamedTuple):
    """At each depth up to `depth`, a search went `spans` along the tree, and passed the edge to a sibling."""

    depth: Array
    spans: Array
    siblings: Array


class _Walk(NamedTuple):
    """A depth-first search. The `stack` has edges with their siblings and depths."""

    size: Array
    stack: Array
    trail: Array
    route: _Route
    best: tuple[Place, _Route]


class Search(NamedTuple):
    """Values are gains over `present`, the tree's lnL. A search goes on past a place unless that loses
    `reach`.
    """

    edges: Edges
    basis: Basis
    class_weights: Float[Reals, " classes"]
    counts: Float[Reals, " patterns"]
    present: Float[Reals, ""]
    reach: Float[Reals, ""]

    def sent(self, vector: Array, length: Array) -> Array:
        """Carry partial likelihoods along a branch."""
        values, into, out_of = self.basis
        return _product((out_of * jnp.exp(values * length)) @ into, vector)

    def past(self, arriving: Array, route: _Route, depth: Array) -> Array:
        """Carry the partial likelihoods of all that lies behind the route on to its node at this depth."""
        far, lengths, sibling = self.edges.far, self.edges.lengths, route.siblings[depth]
        beside = self.sent(far[sibling].astype(arriving.dtype), lengths[sibling])
        return self.sent(arriving, route.spans[depth]) * beside

    def gain(self, weights: Array, terms: Array, ends: Array, route: _Route) -> Array:
        """Compute the gain in lnL, where a pattern's likelihood is `weights` @ its terms."""
        by_pattern = _product(
            weights * jnp.repeat(self.class_weights, terms.shape[1]), lax.collapse(terms, 0, 2)
        )
        scaled = jnp.log(jnp.maximum(by_pattern, jnp.finfo(terms.dtype).tiny)) @ self.counts
        passed = self.edges.log_scales[route.siblings] @ (jnp.arange(FARTHEST) <= route.depth)
        return scaled + self.edges.log_scales[ends].sum() + passed - self.present

    def at_least_short(self, length: Array) -> Array:
        """Lengthen a branch that is so short that one change is out of the question."""
        return jnp.maximum(length, 0.3 / self.counts.sum())


def empty_trail(edges: Edges) -> Trail:
    """Make room for a search's vectors. Searches hand it on, since clearing it takes as long as a step."""
    return jnp.zeros((FARTHEST + 1, *edges.far.shape[1:]), jnp.float32)


def best_place(move: Int[Array, "3"], trail: Trail, search: Search) -> tuple[Place, Trail]:
    """Find the best branch on which to regraft a subtree.

    `move` is a node's edges: to the subtree, to the side left behind, and to the side that is searched.
    """
    walk = _walked(move, trail, search)
    place, route = walk.best
    worthwhile = place.value > -WORTH_A_SWEEP[0]
    return lax.cond(worthwhile, lambda: _refitted(move, place, route, search), lambda: place), walk.trail


def _walked(move: Array, trail: Array, search: Search) -> _Walk:
    """Score each place in float32, at guessed lengths."""
    (far, _, lengths, onward), (subtree, behind, ahead) = search.edges, move
    stem = search.at_least_short(lengths[subtree])
    hanging = search.sent(far[subtree].astype(trail.dtype), stem)
    frequencies = jnp.tile(jnp.square(search.basis.into).sum(0), len(hanging))

    def entries(edge: Array, depth: Array | int) -> Array:
        return jnp.stack([onward[edge], onward[edge][::-1], jnp.full(2, depth)], axis=1)

    def visit(walk: _Walk) -> _Walk:
        edge, sibling, depth = walk.stack[walk.size - 1]
        route = _Route(
            depth,
            walk.route.spans.at[depth + 1].set(lengths[edge]),
            walk.route.siblings.at[depth].set(sibling),
        )
        near = search.past(walk.trail[depth], route, depth)
        part = jnp.minimum(lengths[edge] / 2, lengths[ahead] + 1 / search.counts.sum())
        spans = jnp.stack([stem, part + SHORTEST, lengths[edge] - part + SHORTEST])
        terms = hanging * search.sent(near, spans[1]) * search.sent(far[edge].astype(trail.dtype), spans[2])
        place = Place(search.gain(frequencies, terms, move.at[2].set(edge), route), edge, spans)
        goes_on = (onward[edge, 0] >= 0) & (depth + 1 < FARTHEST) & (place.value > -search.reach)
        return _Walk(
            walk.size - 1 + 2 * goes_on,
            lax.dynamic_update_slice_in_dim(walk.stack, entries(edge, depth + 1), walk.size - 1, 0),
            walk.trail.at[depth + 1].set(near),
            route,
            choose(place.value > walk.best[0].value, (place, route), walk.best),
        )

    origin = _Route(
        jnp.array(0), jnp.full(FARTHEST + 1, lengths[behind] + lengths[ahead]), jnp.zeros(FARTHEST, int)
    )
    start = _Walk(
        2 * (onward[ahead, 0] >= 0).astype(int),
        jnp.zeros((FARTHEST + 3, 3), int).at[:2].set(entries(ahead, 0)),
        trail.at[0].set(far[behind].astype(trail.dtype)),
        origin,
        (Place(jnp.array(-jnp.inf), jnp.array(0), jnp.zeros(3)), origin),
    )
    return lax.while_loop(lambda walk: walk.size > 0, visit, start)


def _refitted(move: Array, place: Place, route: _Route, search: Search) -> Place:
    """Score the place again in float64, with its three branches refitted in turn."""
    far, (values, into, _), (subtree, behind, _) = search.edges.far, search.basis, move
    near = lax.fori_loop(0, route.depth + 1, lambda depth, last: search.past(last, route, depth), far[behind])
    ends, into = (far[subtree], near, far[place.edge]), jnp.broadcast_to(into, (len(near), *np.shape(into)))

    def sweep(state: tuple[Array, Place]) -> tuple[Array, Place]:
        done, (_, edge, spans) = state
        for branch in (1, 2, 0):
            one, other = (search.sent(ends[end], spans[end]) for end in range(3) if end != branch)
            grid = search.at_least_short(spans[branch]) * jnp.asarray(RATIOS)[done] ** jnp.arange(-7.0, 7)
            grid = jnp.clip(jnp.concatenate([spans[branch, None], jnp.zeros(1), grid]), SHORTEST, LONGEST)
            terms = (into @ ends[branch]) * (into @ (one * other))
            gains = search.gain(jnp.exp(values.ravel() * grid[:, None]), terms, move.at[2].set(edge), route)
            spans = spans.at[branch].set(grid[gains.argmax()])
        return done + 1, Place(gains.max(), edge, spans)

    def worthwhile(state: tuple[Array, Place]) -> Array:
        done, place = state
        return (done < len(RATIOS)) & (place.value > -jnp.asarray(WORTH_A_SWEEP)[done])

    return lax.while_loop(worthwhile, sweep, (jnp.array(0), place))[1]


def _product(matrices: Array, vectors: Array) -> Array:
    """Multiply in the vectors' precision. A GPU would otherwise round float32 further."""
    return jnp.matmul(matrices.astype(vectors.dtype), vectors, precision="highest")
