"""The sum over the paths of a pair HMM with several match states, and its derivative by a second sweep.

The states are the classes of match, then deletion and insertion. The sweep runs through a band, from the
chains' ends to their starts. No one scale can hold a diagonal, so each lane has its own, renewed each block.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxphylo.kernels.bands import BLOCK, sum_of
from jaxphylo.kernels.loops import take
from jaxphylo.runtime.backend import sweep_unrolling

# Odds below this are never chosen over a gap, and denormal numbers are slow.
LEAST_LOG_ODDS = -300.0

LogOdds = Float[Array, "blocks block classes lanes"]


class Transitions(NamedTuple):
    """The HMM's transition weights. `start` weighs the state that comes before the first column."""

    start: Float[Array, " states"]
    between: Float[Array, "states states"]
    end: Float[Array, " states"]


@jax.custom_vjp
def log_sum_over_paths(
    log_odds: LogOdds, transitions: Transitions, offsets: Int[Array, " blocks"], lengths: Int[Array, "2"]
) -> Float[Array, ""]:
    """Compute the log of the summed weight of all paths through the band.

    A cell's odds are for matching the residues that follow it, and the gradient in them is their probability.
    """
    return _sweep(log_odds, transitions, offsets, lengths)[0]


def onward_weights(
    log_odds: LogOdds, transitions: Transitions, offsets: Int[Array, " blocks"], lengths: Int[Array, "2"]
) -> Float[Array, "blocks block states lanes"]:
    """Return the weight of each next state and all that follows it, up to a factor for each cell."""
    return _sweep(log_odds, transitions, offsets, lengths)[1].onward


def log_sum_along_path(
    log_odds: Float[Array, "columns classes"],
    allowed: Float[Array, "columns states"],
    transitions: Transitions,
) -> Float[Array, ""]:
    """Compute the log weight of one alignment, summed over its matches' classes. Padding allows no state."""

    def step(weights: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
        logs, allowed = column
        most = lax.stop_gradient(logs.max()) * allowed[0]
        odds = jnp.append(jnp.exp((logs - most) * allowed[0]), jnp.ones(2)) * allowed
        weights = jnp.where(allowed.any(), weights @ transitions.between * odds, weights)
        return weights / weights.sum(), most + jnp.log(weights.sum())

    last, logs = lax.scan(step, transitions.start, (log_odds, allowed))
    return logs.sum() + jnp.log(last @ transitions.end)


class _Saved(NamedTuple):
    """What the sweep leaves for its derivative. `ratios` are between neighbouring lanes' scales."""

    transitions: Transitions
    offsets: Array
    lengths: Array
    odds: Array
    onward: Array
    ratios: Array
    sizes: Array


def _times(matrix: Array, lanes: Array) -> Array:
    """Compute matrix @ lanes."""
    return sum_of(matrix[:, each, None] * lanes[each] for each in range(len(lanes)))


def _from_next(lanes: Array) -> Array:
    """Lane k becomes what was lane k + 1."""
    return jnp.pad(lanes[..., 1:], [(0, 0)] * (lanes.ndim - 1) + [(0, 1)])


def _from_previous(lanes: Array) -> Array:
    """Lane k becomes what was lane k − 1."""
    return jnp.pad(lanes[..., :-1], [(0, 0)] * (lanes.ndim - 1) + [(1, 0)])


def _shifted(lanes: Array, by: Array) -> Array:
    """Lane k becomes what was lane k + by, or zero."""
    width = lanes.shape[-1]
    return lax.dynamic_slice_in_dim(jnp.pad(lanes, ((0, 0), (width, width))), width + by, width, 1)


def _sweep(log_odds: Array, transitions: Transitions, offsets: Array, lengths: Array) -> tuple[Array, _Saved]:
    """Run the backward algorithm: sum the paths from each cell to the end."""
    blocks, _, classes, width = log_odds.shape
    lanes, (n, m) = jnp.arange(width), lengths
    odds = jnp.exp(jnp.where(log_odds > LEAST_LOG_ODDS, log_odds, -jnp.inf))

    def block(carry: tuple, inputs: tuple) -> tuple[tuple, tuple]:
        (log_scales, *sums), (diagonals, odds, offset, shift) = carry, inputs
        ratios = jnp.where(lanes < n - offset, jnp.exp(jnp.append(jnp.diff(log_scales), 0)), 0)

        def step(sums: tuple, inputs: tuple) -> tuple[tuple, Array]:
            (last, before), (diagonal, matches) = sums, inputs
            onward = jnp.vstack(
                [matches * ratios * _from_next(before), ratios * _from_next(last[-2]), last[-1]]
            )
            ended = transitions.end[:, None] * ((lanes == n - offset) & (diagonal == n + m))
            return (_times(transitions.between, onward) + ended, last[:classes]), onward

        (last, before), onward = lax.scan(
            step, tuple(sums), (diagonals, odds), reverse=True, unroll=sweep_unrolling()
        )
        sizes = lax.stop_gradient(last.sum(0))
        begun, sizes = sizes > 0, jnp.where(sizes > 0, sizes, 1)
        log_scales += jnp.log(sizes)
        # Lanes that have not begun take the scale of the one that began last.
        log_scales = jnp.where(begun, log_scales, take(log_scales, begun.argmax()))
        log_scales = take(log_scales, jnp.clip(lanes + shift, 0, width - 1))
        carry = log_scales, _shifted(last / sizes, shift), _shifted(before / sizes, shift)
        return carry, (onward, ratios, sizes)

    start = (jnp.zeros(width), jnp.zeros((classes + 2, width)), jnp.zeros((classes, width)))
    inputs = (np.arange(blocks * BLOCK).reshape(-1, BLOCK), odds, offsets, -jnp.diff(offsets, prepend=0))
    (log_scales, last, _), saved = lax.scan(block, start, inputs, reverse=True)
    total = jnp.log((transitions.start * last[:, 0]).sum()) + log_scales[0]
    return total, _Saved(transitions, offsets, lengths, odds, *saved)


def _sweep_back(saved: _Saved, cotangent: Array) -> tuple[Array, Transitions, None, None]:
    """Run the forward algorithm, which with the saved sums gives the derivatives."""
    transitions, offsets, (n, m), odds, onward, ratios, sizes = saved
    classes, width = odds.shape[2:]
    states = classes + 2

    def block(sums: Array, inputs: tuple) -> tuple[Array, tuple]:
        odds, onward, ratios, sizes, offset, shift = inputs

        # `sums` has what has arrived in each state, and then each class's matches that are a diagonal away.
        # As one array it makes few enough operations that XLA runs them in order, with no scheduling.
        def step(sums: Array, matches: Array) -> tuple[Array, Array]:
            leaving = _times(transitions.between.T, sums[:states])
            further = _from_previous(ratios * leaving)
            matched = _from_previous(matches) * further[:classes]
            return jnp.vstack([sums[states:], further[classes], leaving[-1], matched]), sums[:states]

        sums, arrived = lax.scan(step, _shifted(sums, shift) / sizes, odds, unroll=sweep_unrolling())
        leaving = sum_of(
            transitions.between[each, :classes, None] * arrived[:, each, None] for each in range(states)
        )
        by_between = sum_of(arrived[each, :, None] * onward[each] for each in range(BLOCK)).sum(-1)
        in_last_lane = arrived[:, :, jnp.clip(n - offset, 0, width - 1)]
        return sums, (leaving * onward[:, :classes], by_between, in_last_lane)

    at_start = (transitions.between * onward[0, 0, :, 0]).sum(1)
    per_unit = cotangent / (transitions.start * at_start).sum()
    first = jnp.pad(per_unit * sizes[0, 0] * transitions.start[:, None], ((0, classes), (0, width - 1)))
    inputs = (odds, onward, ratios, sizes, offsets, jnp.diff(offsets, prepend=0))
    _, (matched, by_between, in_last_lane) = lax.scan(block, first, inputs)
    by_end = lax.collapse(in_last_lane, 0, 2)[n + m]
    return matched, Transitions(per_unit * at_start, by_between.sum(0), by_end), None, None


log_sum_over_paths.defvjp(_sweep, _sweep_back)
