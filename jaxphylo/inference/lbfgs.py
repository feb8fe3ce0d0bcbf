"""Bounded L-BFGS that takes one evaluation a step, so that no member of a batch waits on a line search."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.loops import choose

MEMORY = 24
# No coordinate moves further in one step: from a saturated plateau there is no way back.
LONGEST_MOVE = 1.5
SHORTEST_STEP = 1e-7


class Settings(NamedTuple):
    """`scales` guesses each coordinate's standard error, and is 0 where the coordinate is fixed.

    The optimiser stops when it expects to gain less than `tolerance`, or has spent `budget` evaluations.
    """

    start: Float[np.ndarray, " coordinates"]
    scales: Float[np.ndarray, " coordinates"]
    low: Float[np.ndarray, " coordinates"]
    high: Float[np.ndarray, " coordinates"]
    tolerance: float = 1e-5
    budget: int = 1000


class Optimum(NamedTuple):
    """The best point reached. `gain` is how much higher the optimiser still expects to go."""

    point: Float[np.ndarray, " coordinates"]
    value: float
    gradient: Float[np.ndarray, " coordinates"]
    gain: float
    evaluations: int
    converged: bool


class State(NamedTuple):
    """`trial` is the point to evaluate next. `memory` has the fields of optax's ScaleByLBFGSState."""

    trial: Float[Reals, " coordinates"]
    finished: Bool[Reals, ""]
    best: Optimum
    direction: Float[Reals, " coordinates"]
    step_size: Float[Reals, ""]
    memory: tuple[Int[Reals, ""], *tuple[Reals, ...]]


def initial_state(start: Float[Reals, " coordinates"]) -> State:
    zero, history, no = np.zeros(len(start)), np.zeros((MEMORY, len(start))), np.array(False)
    nowhere = Optimum._make((start, np.array(-np.inf), zero, np.array(np.inf), np.array(0), no))
    memory = (np.zeros((), np.int32), zero, zero, history, history, np.zeros(MEMORY))
    return State(start, no, nowhere, zero, np.ones(()), memory)


def advance(
    state: State, settings: Settings, value: Float[Array, ""], gradient: Float[Array, " coordinates"]
) -> State:
    """Take in the value and gradient at the trial point, and choose the next.

    It works in units of `scales`.
    """
    # A program found in the cache is never traced, and then optax need not be loaded.
    import optax

    (start, scales, low, high, tolerance, budget), point, best = settings, state.trial, state.best
    first = best.evaluations == 0
    improved = (value > best.value) & jnp.isfinite(gradient @ scales)

    blocked = ((point <= low) & (gradient < 0)) | ((point >= high) & (gradient > 0))
    movable = jnp.where(blocked, 0.0, scales)
    scaled, descent = (point - start) / jnp.where(scales > 0, scales, 1), -gradient * movable
    memory = optax.ScaleByLBFGSState(*state.memory)
    # A step over negative curvature would spoil the metric; a step of nothing is ignored instead.
    informative = ~first & ((scaled - memory.params) @ (descent - memory.updates) > 0)
    previous = choose(informative, (memory.params, memory.updates), (scaled, descent))
    lbfgs = optax.scale_by_lbfgs(MEMORY, scale_init_precond=False)
    update, memory = lbfgs.update(descent, memory._replace(params=previous[0], updates=previous[1]), scaled)
    direction = -update * movable
    gain = jnp.maximum(gradient @ direction, descent @ descent) / 2
    onward = state._replace(
        finished=gain < tolerance,
        best=Optimum._make((point, value, gradient, gain, best.evaluations + 1, gain < tolerance)),
        direction=direction,
        step_size=jnp.minimum(1.0, LONGEST_MOVE / jnp.abs(direction).max()),
        memory=tuple(memory),
    )

    # Otherwise back off, to the top of the parabola through both points.
    promised = state.step_size * (best.gradient @ state.direction)
    shrink = jnp.clip(jnp.nan_to_num(promised / (2 * (promised + best.value - value))), 0.1, 0.5)
    back = state._replace(
        finished=first | (state.step_size * shrink < SHORTEST_STEP),
        best=best._replace(evaluations=best.evaluations + 1),
        step_size=state.step_size * shrink,
    )
    state = choose(improved, onward, back)
    trial = jnp.where(
        scales > 0, jnp.clip(state.best.point + state.step_size * state.direction, low, high), start
    )
    return state._replace(trial=trial, finished=state.finished | (state.best.evaluations >= budget))


def maximise(
    evaluate: Callable[[Array], tuple[tuple[Array, PyTree], Array]], settings: Settings, nothing: PyTree = ()
) -> tuple[Optimum, PyTree]:
    """Optimise in one compiled loop. `evaluate` maps a point to ((value, other outputs), gradient).

    Returns the optimum, and the other outputs there. `nothing` stands for them until a point has a value.
    """

    def step(carry: tuple[State, PyTree]) -> tuple[State, PyTree]:
        state, kept = carry
        (value, outputs), gradient = evaluate(jnp.asarray(state.trial))
        after = advance(state, settings, value, gradient)
        return after, choose(jnp.asarray(after.best.value > state.best.value), outputs, kept)

    first = initial_state(settings.start)._replace(finished=jnp.asarray(settings.budget < 1))
    state, kept = lax.while_loop(lambda carry: ~carry[0].finished, step, (first, nothing))
    return state.best, kept
