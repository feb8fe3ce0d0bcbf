"""The likelihood of one site that has its own synonymous and nonsynonymous rates, and its derivatives.

Such a site shares no transition matrix with another, so none is formed. The eigenbases of S + ωN are
tabulated on a fine grid of ω, and a vector crosses a branch by two products with the nearest of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxphylo.kernels.arrays import Reals, fine_bucket, pad_to
from jaxphylo.kernels.loops import longest, repeat, set_rows, take

# The log odds that a change is nonsynonymous. They are closest near 0, where the data can fix them best.
_BEND, _REACH, _NODES = 2.5, 2.67, 96
LOG_ODDS = _BEND * np.sinh(np.linspace(-_REACH, _REACH, _NODES))


class Spectra(NamedTuple):
    """Q at each of LOG_ODDS, scaled to one change in unit time: exp(Qt) = V exp(values t) Vᵀ diag(π).

    `slopes` are the values' derivatives in the log odds, and V × `turns` is that of V, the `vectors`.
    """

    frequencies: Float[Reals, " states"]
    values: Float[Reals, "grid states"]
    slopes: Float[Reals, "grid states"]
    vectors: Float[Reals, "grid states states"]
    turns: Float[Reals, "grid states states"]


class Joins(NamedTuple):
    """A binary tree, whose nodes are the padded tips and then the joins.

    The first `joined` joins are in use, and end in the root. `times` and `tested` describe the branch above
    each node.
    """

    joined: Int[Reals, ""]
    children: Int[Reals, "tips 2"]
    times: Float[Reals, " nodes"]
    tested: Bool[Reals, " nodes"]


def join_in_pairs(
    children: Sequence[Sequence[int]], times: Float[np.ndarray, " nodes"], tested: Bool[np.ndarray, " nodes"]
) -> Joins:
    """Lay out a tree whose nodes are in post-order, resolving polytomies by branches of no length."""
    tips = sum(not below for below in children)
    room, next_tip = fine_bucket(tips, 4), iter(range(tips))
    pairs: list[list[int]] = []
    places: list[int] = []
    for below in children:
        waiting = [places[child] for child in below] or [next(next_tip)]
        while len(waiting) > 1:
            # Pair distant children: a long run of like tips would underflow the states of the others.
            pairs.append([waiting.pop(len(waiting) // 2), waiting.pop(0)])
            waiting.append(room + len(pairs) - 1)
        places += waiting
    by_place = np.bincount(places, times, 2 * room), np.bincount(places, tested, 2 * room) > 0
    return Joins(np.array(len(pairs), np.int32), pad_to(np.array(pairs, np.int32), (room, 2)), *by_place)


class Parts(NamedTuple):
    """A branch's transition matrix is the weighted sum of one for each part.

    A part has `rates` changes in unit time, with these `log_odds` of being nonsynonymous.
    """

    rates: Float[Array, " parts"]
    log_odds: Float[Array, " parts"]
    weights: Float[Array, "nodes parts"]


def site_likelihood(
    spectra: Spectra, tree: Joins, tips: Float[Array, "tips states"], parts: Parts
) -> tuple[Float[Array, ""], Parts]:
    """Compute lnL and its gradient in the parts."""
    odds = jnp.clip(parts.log_odds, LOG_ODDS[0], LOG_ODDS[-1])
    nearest = jnp.round((jnp.arcsinh(odds / _BEND) / _REACH + 1) * (_NODES - 1) / 2).astype(np.int32)
    values, slopes, vectors, turns = (take(each, nearest) for each in spectra[1:])
    spans = (tree.times[:, None] * parts.rates)[..., None]
    # Less the identity, so that short branches keep their relative accuracy.
    changes = jnp.expm1(jnp.maximum(spans * values, -50))
    factors = lax.collapse(parts.weights[..., None] * changes, 1, 3)
    basis = lax.collapse(vectors.swapaxes(0, 1), 1, 3)
    value, below, above = _both_ends(spectra.frequencies, basis, factors, tree, tips)

    # A branch's term of the likelihood is Σ below × above × exp(values × span), in each part's eigenbasis.
    ends = jnp.stack([below, above]).reshape(2, -1, *values.shape)
    turned = jnp.stack([ends[:, :, part] @ each for part, each in enumerate(turns)], 2)
    both = ends[0] * ends[1]
    kept = both * (1 + changes)
    by_odds = kept * slopes * spans + changes * (ends[1] * turned[0] + ends[0] * turned[1])
    # XLA is several times slower over a sum into which it has fused these products.
    terms = lax.optimization_barrier((kept * values, by_odds, both * changes))
    by_spans, by_odds, by_weights = (each @ np.ones(each.shape[-1]) for each in terms)
    by_rates, by_odds = tree.times @ (parts.weights * by_spans), parts.weights * by_odds

    # From the grid's node to the true log odds, with the curvature guessed from the branches' scores.
    rest = odds - take(LOG_ODDS, nearest)
    slope, curvature = by_odds.sum(0), (by_odds**2).sum(0)
    value += rest @ (slope - curvature * rest / 2)
    slope = jnp.where(odds == parts.log_odds, slope - curvature * rest, 0)
    return value, Parts(by_rates, slope, by_weights)


def _both_ends(
    frequencies: Float[Reals, " states"],
    basis: Float[Array, "states columns"],
    factors: Float[Array, "nodes columns"],
    tree: Joins,
    tips: Float[Array, "tips states"],
) -> tuple[Float[Array, ""], Float[Array, "nodes columns"], Float[Array, "nodes columns"]]:
    """Return lnL, and the data below and above each branch in the eigenbases, scaled to a likelihood of 1."""
    into, out_of = lax.optimization_barrier((frequencies[:, None] * basis, basis.T))
    room, count = len(tips), longest(tree.joined)

    def across(vectors: Array, factors: Array) -> tuple[Array, Array]:
        """Carry vectors over branches, either way. Also return them in the eigenbases."""
        projected = vectors @ into
        # Rounding can leave a tiny probability negative.
        return jnp.abs(vectors + (projected * factors) @ out_of), projected

    def up(join: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        messages, below, sizes = carry
        left, right = take(messages, take(tree.children, join))
        size = (left * right * frequencies).sum()
        message, own = across(left * right * (1 / size), take(factors, room + join))
        return _put(messages, room + join, message), _put(below, room + join, own), _put(sizes, join, size)

    start = [jnp.pad(each, ((0, room), (0, 0))) for each in across(tips, factors[:room])]
    messages, below, sizes = repeat(count, up, (start[0], start[1], jnp.ones(room)))
    is_join = np.arange(room) < tree.joined
    shrink = jnp.where(is_join, 1 / sizes, 0)
    siblings = take(messages, jnp.asarray(tree.children))[:, ::-1] * shrink[:, None, None]

    def down(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (outside, above), join = carry, count - 1 - done
        arrived, own = across(take(outside, room + join), take(factors, room + join))
        sent = arrived * take(siblings, join)
        for side, child in enumerate(take(tree.children, join)):
            outside = _put(outside, child, sent[side])
        return outside, _put(above, join, own)

    is_root = np.arange(2 * room) == room + tree.joined - 1
    outside = is_root[:, None] * jnp.ones_like(messages)
    outside, above = repeat(count, down, (outside, jnp.zeros_like(below[room:])))
    return jnp.where(is_join, jnp.log(sizes), 0).sum(), below, jnp.concatenate([outside[:room] @ into, above])


def _put(array: Array, row: Array, values: Array) -> Array:
    return set_rows(array, row, values[None])
