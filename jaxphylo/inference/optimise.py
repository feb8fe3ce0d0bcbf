"""Optimisations as jobs: in one compiled loop, or stepped from the host between programs that many share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Protocol, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxphylo.inference.lbfgs import Optimum, Settings, State, advance, initial_state, maximise
from jaxphylo.kernels.arrays import pad_to
from jaxphylo.runtime import backend
from jaxphylo.runtime.compiled import Program, compiled
from jaxphylo.runtime.jobs import HostJob, Job, Plan

Vector: TypeAlias = Float[np.ndarray, " coordinates"]
Evaluate: TypeAlias = Callable[[Array], tuple[Array, Array]]

# A generous estimate of the relative error in a sum of float32 logarithms.
ROUGH_ERROR = 2e-7


def best_of(optima: Iterable[Optimum]) -> Optimum:
    return max(optima, key=lambda optimum: optimum.value)


class Maximisable(Protocol):
    def job(self, settings: Settings) -> Job | HostJob:
        """Return the job whose answer is the Optimum from these settings."""


@dataclass(frozen=True, eq=False)
class Objective:
    """function(point, constants, data), whose whole optimisation is compiled as one loop."""

    function: Callable[[Array, PyTree, PyTree], Float[Array, ""]]
    constants: PyTree
    data: PyTree
    working_bytes: int

    def job(self, settings: Settings) -> Job:
        return Job(
            optimising, (self.function,), (self.constants, self.data, settings), self.working_bytes
        ).job()


@dataclass(frozen=True, eq=False)
class Optimisation:
    """What a plan yields to get an Optimum."""

    objective: Maximisable
    settings: Settings

    def job(self) -> Job | HostJob:
        return self.objective.job(self.settings)

    def changed(self, **settings: Vector | float) -> "Optimisation":
        return replace(self, settings=self.settings._replace(**settings))  # type: ignore[arg-type]

    def at(self, point: Vector) -> "Optimisation":
        """Return the job of one evaluation at a point."""
        return self.changed(start=point, budget=1)

    def fixing(self, index: int, point: Vector, **settings: float) -> "Optimisation":
        """Return the optimisation from a point, with one more coordinate fixed."""
        scales = self.settings.scales.copy()
        scales[index] = 0
        return self.changed(start=point, scales=scales, **settings)

    def at_bounds(self, point: Vector) -> Bool[np.ndarray, " coordinates"]:
        return (point <= self.settings.low) | (point >= self.settings.high)


def optimising(function: Callable) -> Callable[[tuple[PyTree, PyTree, Settings]], Optimum]:
    """Build a whole optimisation as one program, with no call back to the host."""

    def program(arguments: tuple[PyTree, PyTree, Settings]) -> Optimum:
        constants, data, settings = arguments
        evaluate = jax.value_and_grad(lambda point: (function(point, constants, data), ()), has_aux=True)
        return maximise(evaluate, settings)[0]

    return program


def optimising_each(
    side_by_side: bool, function: Callable
) -> Callable[[tuple[PyTree, PyTree, Settings]], Optimum]:
    """Build the same for a stack of settings."""

    def program(arguments: tuple[PyTree, PyTree, Settings]) -> Optimum:
        def one(settings: Settings) -> Optimum:
            return optimising(function)((*arguments[:2], settings))

        return jax.vmap(one)(arguments[2]) if side_by_side else jax.lax.map(one, arguments[2])

    return program


def stacked_job(optimisations: Sequence[Optimisation], slots: int, small: bool) -> Job:
    """Make one job of up to `slots` optimisations of an objective that is compiled whole."""
    objective, stack = optimisations[0].objective, [each.settings for each in optimisations]
    assert isinstance(objective, Objective)
    stack += [stack[0]._replace(budget=0)] * (slots - len(stack))
    arguments = (objective.constants, objective.data, Settings._make(map(np.array, zip(*stack, strict=True))))
    side_by_side = small and backend.on_accelerator()
    return Job(optimising_each, (side_by_side, objective.function), arguments, objective.working_bytes)


def optimise_each(optimisations: Sequence[Optimisation], slots: int, small: bool) -> Plan[list[Optimum]]:
    """Optimise one objective from several settings, `slots` to a job if it is compiled whole.

    A job would cost more to start than to run. An accelerator takes a `small` objective's side by side.
    """
    if not optimisations or not isinstance(optimisations[0].objective, Objective):
        return (yield optimisations)
    firsts = range(0, len(optimisations), slots)
    found = yield [stacked_job(optimisations[first : first + slots], slots, small) for first in firsts]
    return [Optimum(*row) for optima in found for row in zip(*optima, strict=True)][: len(optimisations)]


def stepping() -> Callable[[tuple[State, Settings, Array, Array]], State]:
    return lambda arguments: advance(*arguments)


def step_program(size: int) -> Program:
    """Compile or load the optimiser's step for points padded to this size."""
    zero = np.zeros(size)
    settings = Settings._make((zero, zero, zero, zero, np.zeros(()), np.array(0)))
    return compiled(stepping, (), (initial_state(zero), settings, np.zeros(()), zero), level=0)


def optimise_on_host(
    evaluate: Evaluate,
    step: Program,
    size: int,
    settings: Settings,
    cancelled: Event,
    roughly: Evaluate | None = None,
) -> Optimum:
    """Maximise `evaluate`, which takes a point padded to `size` and returns the value and the gradient.

    A quicker function that agrees with it `roughly` goes first. The answer is always from `evaluate`.
    """
    pad, count = partial(pad_to, shape=[size]), len(settings.start)
    padded = Settings._make(
        (*map(pad, settings[:4]), np.array(settings.tolerance, float), np.array(settings.budget))
    )
    state = initial_state(padded.start)
    with backend.own_settings():
        if roughly:
            state = _rough_steps(roughly, step, state, padded, cancelled)
        while not np.asarray(state.finished) and not cancelled.is_set():
            state = step.run((state, padded, *evaluate(state.trial)))  # type: ignore[arg-type]
    point, value, gradient, *others = map(np.asarray, state.best)
    return Optimum(point[:count], value.item(), gradient[:count], *(each.item() for each in others))


def _rough_steps(
    roughly: Evaluate, step: Program, state: State, settings: Settings, cancelled: Event
) -> State:
    """Step while the rough function has a value, and its errors do not hide the gains.

    The state returned keeps what was learnt of the curvature, and has its best point yet to be evaluated.
    """
    settings = settings._replace(budget=np.array(settings.budget - 1))  # type: ignore[arg-type]
    while not np.asarray(state.finished) and not cancelled.is_set():
        value, gradient = map(np.asarray, roughly(state.trial))  # type: ignore[arg-type]
        if not np.isfinite(value + gradient.sum()):
            break
        state = step.run((state, settings, value, gradient))
        best_value, gain, step_size = map(np.asarray, (state.best.value, state.best.gain, state.step_size))
        if value < best_value and gain * step_size < ROUGH_ERROR * abs(value):
            break
    unevaluated = state.best._replace(value=np.array(-np.inf))  # type: ignore[arg-type]
    return state._replace(trial=state.best.point, finished=np.array(False), best=unevaluated)
