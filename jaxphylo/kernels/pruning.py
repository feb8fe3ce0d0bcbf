"""Felsenstein's pruning for any state space, and its derivative by a second pass down the tree."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxphylo.kernels.loops import longest, matmul_transposed, repeat, take
from jaxphylo.kernels.schedule import Schedule

TINY = np.finfo(float).tiny


def mixture_log_likelihoods(
    transitions: Float[Array, "classes branches states states"],
    frequencies: Float[ArrayLike, " states"],
    class_weights: Float[ArrayLike, " classes"],
    schedule: Schedule,
) -> Float[Array, " patterns"]:
    """log P(pattern), summed over site classes. transitions[c, b, i, j] = P(child is j | parent is i)."""
    frequencies, schedule = jax.tree.map(jnp.asarray, (frequencies, schedule))
    if len(transitions) == 1:
        return _prune(transitions[0], frequencies, schedule)
    by_class = jax.vmap(_prune, (0, None, None))(transitions, frequencies, schedule)
    return jax.nn.logsumexp(by_class + jnp.log(class_weights)[:, None], axis=0)


class _Pool(NamedTuple):
    """Row r's true value is messages[r] × exp(log_scales[r]). `shrink` is the factor applied at r itself."""

    messages: Array
    log_scales: Array
    shrink: Array


def _add(pool: Array, rows: Array, values: Array) -> Array:
    return pool.at[rows].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _first_row(schedule: Schedule, step: Array | int) -> Array | int:
    _, _, width, tile = np.shape(schedule.factors)
    return np.shape(schedule.sets)[0] + step * width * tile


@jax.custom_vjp
def _prune(
    transitions: Float[Array, "branches states states"],
    frequencies: Float[Array, " states"],
    schedule: Schedule,
) -> Float[Array, " patterns"]:
    return _upward(transitions, frequencies, schedule)[0]


def _upward(transitions: Array, frequencies: Array, schedule: Schedule) -> tuple[Array, tuple]:
    sets, steps, branches, factors, root = map(jnp.asarray, schedule)

    def send(step: Array, pool: _Pool) -> _Pool:
        left, right = factors[step]
        partial = take(pool.messages, left) * take(pool.messages, right)
        # The scale cancels, so it is a constant to every derivative.
        size = lax.stop_gradient(jnp.maximum(partial.sum(-1), TINY))
        rows = _Pool(
            messages=(partial @ transitions[branches[step]].mT) * (1 / size)[..., None],
            log_scales=jnp.log(size) + take(pool.log_scales, left) + take(pool.log_scales, right),
            shrink=1 / size,
        )
        first = _first_row(schedule, step)
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, lax.collapse(new, 0, 2), first, 0),
            pool,
            rows,
        )

    size = _first_row(schedule, len(branches))
    empty = _Pool(jnp.pad(sets, ((0, size - len(sets)), (0, 0))), jnp.zeros(size), jnp.zeros(size))
    pool = repeat(longest(steps), send, empty)
    first, second, third = (take(pool.messages, rows) for rows in root)
    scaled = (first * second * third) @ frequencies
    log_likelihoods = jnp.log(scaled) + take(pool.log_scales, root).sum(0)
    return log_likelihoods, (transitions, frequencies, schedule, pool, scaled)


def _downward(saved: tuple, cotangent: Array) -> tuple[Array, Array, Array]:
    """`outside[r]` gathers ∂/∂(message r) from every pattern that uses it; ∂/∂P is outsideᵀ × partial."""
    transitions, frequencies, schedule, pool, scaled = saved
    _, steps, branches, factors, root = schedule
    last = longest(steps) - 1

    def tile_of(outside: Array, step: Array) -> Array:
        first, shape = _first_row(schedule, step), factors.shape[2:]
        rows, shrink = (lax.dynamic_slice_in_dim(x, first, math.prod(shape)) for x in (outside, pool.shrink))
        return (rows * shrink[:, None]).reshape(*shape, -1)

    def receive(done: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        outside, above, by_transitions = carry
        step = last - done
        (left, right), branch = factors[step], branches[step]
        from_left, from_right = take(pool.messages, left), take(pool.messages, right)
        by_partial = above @ transitions[branch]
        outside = _add(_add(outside, left, by_partial * from_right), right, by_partial * from_left)
        by_transitions = _add(by_transitions, branch, matmul_transposed(above, from_left * from_right))
        # Read the next tile after this step's writes: read before them, XLA copies the whole pool.
        return outside, tile_of(outside, step - 1), by_transitions

    # A class under which a pattern is impossible has no share in it.
    per_unit = cotangent / jnp.where(scaled > 0, scaled, jnp.inf)
    at_root = [take(pool.messages, rows) for rows in root]
    outside = jnp.zeros_like(pool.messages)
    for i, rows in enumerate(root):
        outside = _add(outside, rows, per_unit[:, None] * frequencies * at_root[i - 1] * at_root[i - 2])
    outside, _, by_transitions = repeat(
        last + 1, receive, (outside, tile_of(outside, last), jnp.zeros_like(transitions))
    )
    return by_transitions, per_unit @ (at_root[0] * at_root[1] * at_root[2]), outside


def _derivatives(saved: tuple, cotangent: Array) -> tuple[Array, Array, Any]:
    by_transitions, by_frequencies, outside = _downward(saved, cotangent)
    return by_transitions, by_frequencies, Schedule(outside[: len(saved[2].sets)], *[None] * 4)  # type: ignore[arg-type]


_prune.defvjp(_upward, _derivatives)


class BothWays(NamedTuple):
    """The data on each side of every node's branch, scaled so that above @ P @ below is 1.

    `above` is at the parent's end and includes the frequencies. The true `below` is × exp(`log_scales`).
    """

    below: Float[Array, "classes nodes patterns states"]
    above: Float[Array, "classes nodes patterns states"]
    log_scales: Float[Array, "classes nodes patterns"]
    log_likelihoods: Float[Array, "classes patterns"]


def both_ways(
    transitions: Float[Array, "classes branches states states"],
    frequencies: Float[ArrayLike, " states"],
    schedule: Schedule,
    rows: Int[ArrayLike, "nodes patterns"],
) -> BothWays:
    """The two passes, on a schedule in which each node has its own row for every pattern."""
    frequencies, schedule, rows = jax.tree.map(jnp.asarray, (frequencies, schedule, rows))
    factors = jnp.moveaxis(jnp.asarray(schedule.factors), 1, 0).reshape(2, -1)
    left, right = factors[:, rows - _first_row(schedule, 0)]

    def one_class(matrices: Array) -> tuple[Array, ...]:
        log_likelihoods, saved = _upward(matrices, frequencies, schedule)
        outside, pool = _downward(saved, jnp.ones_like(log_likelihoods))[2], saved[3]
        below = take(pool.messages, left) * take(pool.messages, right)
        shrink = take(pool.shrink, jnp.asarray(rows))[..., None]
        return below * shrink, take(outside, jnp.asarray(rows)), pool.log_scales[rows], log_likelihoods

    return BothWays(*lax.map(one_class, transitions))
