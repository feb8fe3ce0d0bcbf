"""A log density, with the jobs that evaluate it at many points and find its optima."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxphylo.inference.lbfgs import Settings, maximise
from jaxphylo.inference.mcmc.geometry import EUCLIDEAN, Geometry
from jaxphylo.kernels.arrays import Same, pad_to
from jaxphylo.kernels.loops import longest, repeat
from jaxphylo.runtime.jobs import Job, Plan

POINTS_PER_JOB = 16
# The step of a finite difference, as a fraction of its coordinate's scale.
DIFFERENCE_STEP = 1e-3
# An optimisation stops when it expects to gain less than this.
TOLERANCE = 5e-3

LogDensity = Callable[..., Float[Array, ""]]
Points = Float[np.ndarray, "points size"]


class State(NamedTuple, Generic[Same]):
    """A point with its log density, and the gradient in a step from it. Any leading axes are a batch."""

    point: Float[Same, "*batch size"]
    value: Float[Same, "*batch"]
    gradient: Float[Same, "*batch dimensions"]


@dataclass(frozen=True, eq=False)
class Density:
    """The log density `function(point, data)`, which needs only reverse-mode derivatives.

    Attributes:
        function: Defined at the top level of a module, so that its programs can be cached.
        data: A pytree of arrays. Densities whose data have the same shapes share their programs.
        scales: A guess at each coordinate's standard deviation, and 0 where the coordinate is fixed.
        working_bytes: The memory that one gradient needs.
        geometry: The space that the points lie in.
        most_modes: How many modes the sampler has room for.
        perturbation_shape: If given, `function` takes an array of this shape as an optional third argument.
            The gradient in that, at zero, holds expectations that `evaluate` returns.
    """

    function: LogDensity
    data: PyTree
    scales: Float[np.ndarray, " dimensions"]
    working_bytes: int = 0
    geometry: Geometry = EUCLIDEAN
    most_modes: int = 1
    perturbation_shape: tuple[int, ...] | None = None

    @property
    def free(self) -> Bool[np.ndarray, " dimensions"]:
        return self.scales > 0

    def evaluate(self, points: Points) -> Plan[tuple[State[np.ndarray], np.ndarray]]:
        """Return the state at each point, and the mean expectations over the points of finite density."""
        found, total = yield from self._run(points, budget=1, per_job=POINTS_PER_JOB)
        return found._replace(point=points), total / max(np.isfinite(found.value).sum(), 1)

    def optimise(self, starts: Points, budget: int) -> Plan[State[np.ndarray]]:
        """Maximise the density from each start, in at most `budget` evaluations each."""
        found, _ = yield from self._run(starts, budget, per_job=1)
        return found._replace(point=self.geometry.displace(starts, found.point))

    def _run(self, starts: Points, budget: int, per_job: int) -> Plan[tuple[State[np.ndarray], np.ndarray]]:
        """Return the step to each start's optimum, the value and gradient there, and all expectations."""
        zero = np.zeros(len(self.scales))
        settings = Settings(zero, self.scales, zero - np.inf, zero + np.inf, TOLERANCE, budget)
        parts = np.array_split(starts, -(-len(starts) // per_job))
        shape = (POINTS_PER_JOB, starts.shape[1])
        arguments = [(self.data, pad_to(part, shape), len(part), settings) for part in parts]
        static = (self.function, self.geometry, self.perturbation_shape)
        answers = yield [Job(optimisation_program, static, each, self.working_bytes) for each in arguments]
        states = [
            [each[: len(part)] for each in found] for (found, _), part in zip(answers, parts, strict=True)
        ]
        expected = np.sum([total for _, total in answers], 0)
        return State(*map(np.concatenate, zip(*states, strict=True))), expected

    def curvature(self, point: Float[np.ndarray, " size"]) -> Plan[Float[np.ndarray, "free free"]]:
        """Minus the Hessian in the free coordinates, by finite differences of exact gradients."""
        steps = DIFFERENCE_STEP * np.vstack([np.zeros(len(self.scales)), np.diag(self.scales)[self.free]])
        nearby, _ = yield from self.evaluate(self.geometry.displace(point, steps))
        differences = (nearby.gradient[0] - nearby.gradient[1:])[:, self.free]
        curvature = differences / (DIFFERENCE_STEP * self.scales[self.free, None])
        finite = np.isfinite(nearby.value[0] + nearby.value[1:])
        return np.where(np.outer(finite, finite), (curvature + curvature.T) / 2, 0)


def optimisation_program(
    function: LogDensity, geometry: Geometry, perturbation_shape: tuple[int, ...] | None
) -> Callable:
    """From (data, starts, count, settings) to what `Density._run` returns, for the first `count` starts.

    With a budget of 1 it only evaluates, so the density's gradient is compiled once for both uses.
    """

    def program(arguments: tuple[PyTree, Array, Array, Settings]) -> tuple[State, Array]:
        data, starts, count, settings = arguments
        zero = jnp.zeros((0,) if perturbation_shape is None else perturbation_shape)

        def optimise(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            def at(step: Array, perturbation: Array) -> Array:
                point = geometry.displace(starts[index], step)
                if perturbation_shape is None:
                    return function(point, data)
                return function(point, data, perturbation)

            def evaluate(step: Array) -> tuple[tuple[Array, Array], Array]:
                value, (gradient, expected) = jax.value_and_grad(at, (0, 1))(step, zero)
                return (value, expected), gradient

            # Under `vmap` the loop runs to the largest count.
            budget = jnp.where(index < count, settings.budget, 0)
            best, expected = maximise(evaluate, Settings._make((*settings[:-1], budget)), zero)
            found, total = carry
            reached = State(*map(jnp.asarray, best[:3]))
            found = jax.tree.map(lambda each, new: each.at[index].set(new), found, reached)
            return found, total + expected

        steps = jnp.zeros((len(starts), len(settings.start)))
        return repeat(longest(count), optimise, (State(steps, steps[:, 0], steps), zero))

    return program
