"""Felsenstein's pruning for any state space, and its derivative by a second pass down the tree."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.loops import (
    add_rows,
    add_to_rows,
    longest,
    matmul_transposed,
    repeat,
    rows_from,
    set_rows,
    take,
)
from jaxphylo.kernels.schedule import Schedule

TINY = np.finfo(float).tiny

# Gives the transition matrices of one step's branches.
Lookup = Callable[[Int[Array, " width"]], Float[Array, "width states states"]]


class Pool(NamedTuple):
    """Row r's true value is messages[r] × exp(log_scales[r]). `shrink` is the factor applied at r itself."""

    messages: Float[Array, "rows states"]
    log_scales: Float[Array, " rows"]
    shrink: Float[Array, " rows"]


def first_row(schedule: Schedule, step: Array | int) -> Array | int:
    """Return the row of the pool at which a step writes."""
    _, _, width, tile = np.shape(schedule.factors)
    return np.shape(schedule.sets)[0] + step * width * tile


def pass_up(transitions: Lookup, schedule: Schedule, pool: Pool, offset: Array | int = 0) -> Pool:
    """Send every message up its branch. The schedule's rows, the tips' sets first, start at `offset`."""
    sets, steps, branches, factors, _ = map(jnp.asarray, schedule)
    tiny = jnp.finfo(sets.dtype).tiny

    def send(step: Array, pool: Pool) -> Pool:
        left, right = take(factors, step) + offset
        partial = take(pool.messages, left) * take(pool.messages, right)
        # The scale cancels, so it is a constant to every derivative.
        size = lax.stop_gradient(jnp.maximum(partial.sum(-1), tiny))
        rows = Pool(
            messages=(partial @ transitions(take(branches, step)).mT) * (1 / size)[..., None],
            log_scales=jnp.log(size) + take(pool.log_scales, left) + take(pool.log_scales, right),
            shrink=1 / size,
        )
        first = offset + first_row(schedule, step)
        return jax.tree.map(lambda old, new: set_rows(old, first, lax.collapse(new, 0, 2)), pool, rows)

    no_scale = jnp.zeros(len(sets), sets.dtype)
    pool = Pool(
        set_rows(pool.messages, offset, sets), set_rows(pool.log_scales, offset, no_scale), pool.shrink
    )
    return repeat(longest(steps), send, pool)


class AtRoot(NamedTuple):
    """The three messages that meet at the root. `scaled` is the likelihood without their scales."""

    messages: tuple[Float[Array, "patterns states"], ...]
    scaled: Float[Array, " patterns"]
    log_likelihoods: Float[Array, " patterns"]


def at_root(pool: Pool, root: Int[Array, "3 patterns"], frequencies: Float[Reals, " states"]) -> AtRoot:
    """Combine each pattern's messages at the root into its likelihood."""
    first, second, third = (take(pool.messages, rows) for rows in root)
    scaled = (first * second * third) @ frequencies
    log_scales = sum(take(pool.log_scales, rows) for rows in root)
    return AtRoot((first, second, third), scaled, jnp.log(scaled) + log_scales)


def leave_root(
    outside: Float[Array, "rows states"],
    root: Int[Array, "3 patterns"],
    frequencies: Float[Reals, " states"],
    met: AtRoot,
    weights: Float[Array, " patterns"],
) -> tuple[Float[Array, "rows states"], Float[Array, " states"]]:
    """Add the derivatives of Σ weights × lnL in the root's messages to `outside`, and return that in π."""
    # A class under which a pattern is impossible has no part in it.
    per_unit = weights / jnp.where(met.scaled > 0, met.scaled, jnp.inf)
    first, second, third = met.messages
    others = [
        each * per_unit[:, None] * frequencies for each in (second * third, first * third, first * second)
    ]
    return add_to_rows(outside, tuple(root), others), per_unit @ (first * second * third)


def pass_down(
    transitions: Float[Array, "slots states states"],
    slots: Callable[[Int[Array, " width"]], Int[Array, " width"]],
    schedule: Schedule,
    pool: Pool,
    outside: Float[Array, "rows states"],
    by_transitions: Float[Array, "slots states states"],
    offset: Array | int = 0,
) -> tuple[Float[Array, "rows states"], Float[Array, "slots states states"]]:
    """Carry the derivatives from the root to the tips, and add those in the transition matrices.

    `outside[r]` gathers ∂/∂(message r) from every pattern that uses it; ∂/∂P is outsideᵀ × partial.
    """
    _, steps, branches, factors, _ = map(jnp.asarray, schedule)
    last, shape = longest(steps) - 1, factors.shape[2:]

    def tile_of(outside: Array, step: Array) -> Array:
        first, count = first_row(schedule, jnp.maximum(step, 0)), math.prod(shape)
        rows = rows_from(outside, first, count) * rows_from(pool.shrink, offset + first, count)[:, None]
        return rows.reshape(*shape, -1)

    def receive(done: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        outside, above, by_transitions = carry
        step = last - done
        (left, right), slot = take(factors, step), slots(take(branches, step))
        from_left, from_right = take(pool.messages, left + offset), take(pool.messages, right + offset)
        by_partial = above @ take(transitions, slot)
        outside = add_to_rows(outside, (left, right), (by_partial * from_right, by_partial * from_left))
        by_transitions = add_rows(by_transitions, slot, matmul_transposed(above, from_left * from_right))
        # Read the next tile after this step's writes: read before them, XLA copies the whole pool.
        return outside, tile_of(outside, step - 1), by_transitions

    outside, _, by_transitions = repeat(last + 1, receive, (outside, tile_of(outside, last), by_transitions))
    return outside, by_transitions


def mixture_log_likelihoods(
    transitions: Float[Array, "classes branches states states"],
    frequencies: Float[ArrayLike, " states"],
    class_weights: Float[ArrayLike, " classes"],
    schedule: Schedule,
) -> Float[Array, " patterns"]:
    """Compute log P(pattern) over all site classes. transitions[c, b, i, j] = P(child is j | parent is i)."""
    frequencies, schedule = jax.tree.map(jnp.asarray, (frequencies, schedule))
    if len(transitions) == 1:
        return _prune(transitions[0], frequencies, schedule)
    by_class = jax.vmap(_prune, (0, None, None))(transitions, frequencies, schedule)
    return jax.nn.logsumexp(by_class + jnp.log(class_weights)[:, None], axis=0)


@jax.custom_vjp
def _prune(
    transitions: Float[Array, "branches states states"],
    frequencies: Float[Array, " states"],
    schedule: Schedule,
) -> Float[Array, " patterns"]:
    return _forward(transitions, frequencies, schedule)[0]


_Saved = tuple[Array, Array, Schedule, Pool]


def _forward(transitions: Array, frequencies: Array, schedule: Schedule) -> tuple[Array, _Saved]:
    zeros = jnp.zeros(first_row(schedule, np.shape(schedule.branches)[0]), transitions.dtype)
    empty = Pool(jnp.zeros((len(zeros), len(frequencies)), zeros.dtype), zeros, zeros)
    pool = pass_up(lambda branches: take(transitions, branches), schedule, empty)
    met = at_root(pool, jnp.asarray(schedule.root), frequencies)
    return met.log_likelihoods, (transitions, frequencies, schedule, pool)


def _backward(saved: _Saved, weights: Array) -> tuple[Array, Array, Array]:
    transitions, frequencies, schedule, pool = saved
    root, outside = jnp.asarray(schedule.root), jnp.zeros_like(pool.messages)
    outside, by_frequencies = leave_root(
        outside, root, frequencies, at_root(pool, root, frequencies), weights
    )
    outside, by_transitions = pass_down(
        transitions, lambda branches: branches, schedule, pool, outside, jnp.zeros_like(transitions)
    )
    return by_transitions, by_frequencies, outside


def _derivatives(saved: _Saved, weights: Array) -> tuple[Array, Array, Schedule]:
    by_transitions, by_frequencies, outside = _backward(saved, weights)
    by_sets = outside[: np.shape(saved[2].sets)[0]]
    return by_transitions, by_frequencies, Schedule(by_sets, *[None] * 4)  # type: ignore[arg-type]


_prune.defvjp(_forward, _derivatives)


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
    """Make both passes, on a schedule in which each node has its own row for every pattern."""
    frequencies, schedule, rows = jax.tree.map(jnp.asarray, (frequencies, schedule, rows))
    factors = jnp.moveaxis(jnp.asarray(schedule.factors), 1, 0).reshape(2, -1)
    left, right = factors[:, rows - first_row(schedule, 0)]

    def one_class(matrices: Array) -> tuple[Array, ...]:
        log_likelihoods, saved = _forward(matrices, frequencies, schedule)
        outside, pool = _backward(saved, jnp.ones_like(log_likelihoods))[2], saved[3]
        below = take(pool.messages, left) * take(pool.messages, right)
        shrink = take(pool.shrink, jnp.asarray(rows))[..., None]
        return below * shrink, take(outside, jnp.asarray(rows)), pool.log_scales[rows], log_likelihoods

    return BothWays(*lax.map(one_class, transitions))
