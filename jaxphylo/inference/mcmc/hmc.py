"""One chain's next draws. Each makes an independence proposal, and some go on with an HMC trajectory.

An independence proposal needs no gradient, so it leaves the state's as NaN, and the next trajectory starts
by computing it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from jaxphylo.inference.mcmc.density import LogDensity, State
from jaxphylo.inference.mcmc.modes import DEGREES_OF_FREEDOM, Mixture
from jaxphylo.kernels.arrays import Reals, Same
from jaxphylo.kernels.loops import choose, longest, repeat

if TYPE_CHECKING:
    from blackjax.mcmc.hmc import HMCInfo

DRAWS_PER_JOB = 32
# In standard deviations of the mode. A quarter of a period, π/2, takes a Gaussian draw to an independent one.
TRAJECTORY_LENGTH = 1.6
MOST_LEAPFROG_STEPS = 12
TARGET_ACCEPTANCE = 0.65


class Tuning(NamedTuple):
    """The proposals' settings. One draw in `period` has a trajectory.

    The step size follows the acceptance rate with the gain `adaptation`, which is 0 for draws that are kept.
    """

    mixture: Mixture
    period: Int[Reals, ""]
    step_size: Float[Reals, ""]
    adaptation: Float[Reals, ""]


class Statistics(NamedTuple, Generic[Same]):
    """What happened in each draw."""

    step_size: Float[Same, "*draws"]
    evaluations: Int[Same, "*draws"]
    has_trajectory: Bool[Same, "*draws"]
    divergent: Bool[Same, "*draws"]
    independence_accepted: Bool[Same, "*draws"]


class _Noise(NamedTuple):
    """The random numbers of one draw. Gumbel variates choose a mode, and log uniforms accept or reject."""

    key: PRNGKeyArray
    momentum: Float[Array, " dimensions"]
    student: Float[Array, " dimensions"]
    metric_gumbel: Float[Array, " modes"]
    proposal_gumbel: Float[Array, " modes"]
    jitter: Float[Array, ""]
    log_uniforms: Float[Array, "2"]


def sampling_program(function: LogDensity) -> Callable:
    """From (data, state, tuning, seed) to a chain's next `DRAWS_PER_JOB` states and their statistics."""

    def program(arguments: tuple[PyTree, State, Tuning, UInt32[Array, "2"]]) -> tuple[State, Statistics]:
        data, start, (mixture, period, first_step_size, adaptation), seed = arguments

        def draw(carry: tuple[State, Array], inputs: tuple[Array, _Noise]) -> tuple[tuple, tuple]:
            (state, step_size), (due, noise) = carry, inputs
            state, accepted = _independence_step(function, data, mixture, state, noise)

            def add_trajectory(_: Array, now: tuple[State, Statistics]) -> tuple[State, Statistics]:
                end, info = _hmc_step(function, data, mixture, now[0], step_size, noise)
                adapted = step_size * jnp.exp(adaptation * (info.acceptance_rate - TARGET_ACCEPTANCE))
                adapted = jnp.clip(adapted, 0.005, TRAJECTORY_LENGTH / 2)
                statistics = Statistics(
                    adapted, info.num_integration_steps + 1, due, info.is_divergent, accepted
                )
                return choose(due, (end, statistics), now)

            # Not `cond`, which under `vmap` would always take the trajectory.
            without = state, Statistics(step_size, jnp.array(1), due, jnp.array(False), accepted)
            state, statistics = repeat(longest(due.astype(int)), add_trajectory, without)
            return (state, statistics.step_size), (state, statistics)

        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        inputs = jnp.arange(DRAWS_PER_JOB) % period == 0, _noise(key, *mixture.factors.shape[:2])
        return lax.scan(draw, (start, jnp.asarray(first_step_size)), inputs)[1]

    return program


def _independence_step(
    function: LogDensity, data: PyTree, mixture: Mixture, state: State, noise: _Noise
) -> tuple[State, Bool[Array, ""]]:
    """Propose a point from the mixture, and accept or reject it by Metropolis–Hastings."""
    mode = jnp.argmax(mixture.log_weights + noise.proposal_gumbel)
    point = mixture.geometry.displace(mixture.centres[mode], mixture.factors[mode] @ noise.student)
    value = function(point, data)
    there, here = jax.nn.logsumexp(mixture.log_terms(jnp.stack([point, state.point])), axis=1)
    accepted = jnp.isfinite(value) & (noise.log_uniforms[1] < value - there - state.value + here)
    return choose(accepted, State(point, value, jnp.array(jnp.nan)), state), accepted


def _hmc_step(
    function: LogDensity, data: PyTree, mixture: Mixture, state: State, step_size: Array, noise: _Noise
) -> tuple[State, "HMCInfo"]:
    """Take one trajectory, in the metric of a mode drawn by its responsibility for the starting point.

    A second Metropolis test, on that mode's responsibility for the end point, keeps detailed balance.
    """
    # A program found in the cache is never traced, and then blackjax need not be loaded.
    from blackjax.mcmc.hmc import hmc_proposal
    from blackjax.mcmc.integrators import IntegratorState

    responsibilities = jax.nn.log_softmax(mixture.log_terms(state.point))
    mode = jnp.argmax(responsibilities + noise.metric_gumbel)
    factor = mixture.factors[mode]

    def leapfrog(now: IntegratorState, size: Array) -> IntegratorState:
        # Where the gradient is still unknown, a step of size zero computes it.
        known = jnp.isfinite(now.logdensity_grad).all()
        size = jnp.where(known, size, 0)
        momentum = now.momentum + size / 2 * jnp.where(known, now.logdensity_grad, 0) @ factor
        point = mixture.geometry.displace(now.position, size * factor @ momentum)
        at_step = jax.value_and_grad(lambda step: function(mixture.geometry.displace(point, step), data))
        value, gradient = at_step(jnp.zeros_like(momentum))
        value = jnp.where(jnp.isfinite(value + gradient.sum()), value, -jnp.inf)
        return IntegratorState(point, momentum + size / 2 * gradient @ factor, value, gradient)

    steps = jnp.clip(jnp.round(TRAJECTORY_LENGTH / step_size), 1, MOST_LEAPFROG_STEPS).astype(int)
    steps += ~jnp.isfinite(state.gradient).all()
    # Now and then a short step, which can leave a corner where the usual one always fails.
    size = step_size * jnp.where(noise.jitter < 0.1, 0.1 + 7 * noise.jitter, 0.8 + 0.3 * noise.jitter)
    propose = hmc_proposal(leapfrog, lambda momentum, position=None: momentum @ momentum / 2, size, steps)
    end, info, _ = propose(noise.key, IntegratorState(state.point, noise.momentum, *state[1:]))
    log_ratio = jax.nn.log_softmax(mixture.log_terms(end.position))[mode] - responsibilities[mode]
    moved = State(end.position, end.logdensity, end.logdensity_grad)
    return choose(noise.log_uniforms[0] < log_ratio, moved, state), info


def _noise(key: PRNGKeyArray, modes: int, dimensions: int) -> _Noise:
    """Draw all of a job's random numbers at once, since each call to the generator is slow to compile."""
    keys = jax.random.split(key, DRAWS_PER_JOB + 1)
    cuts = np.cumsum([2 * dimensions, DEGREES_OF_FREEDOM // 2, modes, modes, 1, 2])
    uniform = jax.random.uniform(keys[0], (DRAWS_PER_JOB, cuts[-1]), minval=2.0**-53)
    normal, exponential, metric, proposal, jitter, levels = jnp.split(uniform, cuts[:-1], axis=1)
    momentum, direction = jnp.split(np.sqrt(2) * lax.erf_inv(2 * normal - 1), 2, axis=1)
    student = direction / jnp.sqrt(-jnp.log(exponential).mean(1, keepdims=True))
    gumbels = (-jnp.log(-jnp.log(each)) for each in (metric, proposal))
    return _Noise(keys[1:], momentum, student, next(gumbels), next(gumbels), jitter[:, 0], jnp.log(levels))
