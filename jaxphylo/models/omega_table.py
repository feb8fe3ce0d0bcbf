"""Each pattern's likelihood at many values of ω, and what can be had from such a table without the tree.

Given the table, any mixture of classes costs microseconds. So the mixture's many local optima are searched
here, and Bayes empirical Bayes integrates over it here.
"""

import math
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxphylo.kernels.loops import longest, repeat
from jaxphylo.kernels.pruning import TINY, mixture_log_likelihoods
from jaxphylo.kernels.schedule import Schedule
from jaxphylo.kernels.transitions import transition_matrices
from jaxphylo.models.omega_classes import Layout

OMEGA_NODES = np.array([1e-6, 3e-5, 5e-4, 4e-3, 0.018, 0.055, 0.13, 0.27, 0.53, 1, 1.9, 3.6, 7, 15, 36, 100])
RATE_NODES = np.array([0.65, 1.0, 1.5])
# Beyond this log rate, the table says little, and a sketch that followed it could promise anything.
FARTHEST_RATE = 1.0
DEGREE = 5
ROWS_PER_JOB = 16
# No pattern's lnL matters this far below its best, and a floor keeps the interpolation tame.
DEEPEST = 200.0


class Rows(NamedTuple):
    """Row r has Q = silent + ω × replacing, with `omegas[r]` for `rates[r]` × `clocks` on the `varying`
    branches. The others keep the `background` ω. Only the first `count` rows are wanted.
    """

    silent: Float[ArrayLike, "states states"]
    replacing: Float[ArrayLike, "states states"]
    frequencies: Float[ArrayLike, " states"]
    clocks: Float[ArrayLike, " branches"]
    varying: Bool[ArrayLike, " branches"]
    background: Float[ArrayLike, ""]
    omegas: Float[ArrayLike, " rows"]
    rates: Float[ArrayLike, " rows"]
    count: Int[ArrayLike, ""]  # type: ignore[assignment]
    schedule: Schedule


def tabulating() -> Callable[[Any], Float[Array, "rows patterns"]]:
    def program(rows: Any) -> Array:
        def matrices(omega: Array, times: Array) -> Array:
            return transition_matrices(rows.silent + omega * rows.replacing, times)

        behind = matrices(rows.background, rows.clocks * ~rows.varying)

        def fill(row: Array, table: Array) -> Array:
            ahead = matrices(rows.omegas[row], rows.rates[row] * rows.clocks * rows.varying)
            both = jnp.where(rows.varying[:, None, None], ahead, behind)[None]
            return table.at[row].set(
                mixture_log_likelihoods(both, rows.frequencies, np.ones(1), rows.schedule)
            )

        return repeat(longest(rows.count), fill, jnp.zeros((len(rows.omegas), rows.schedule.root.shape[1])))

    return program


class Sketch(NamedTuple):
    """Where lengths are fixed, the silent rate is `pace_then` / (1 + `replacing` × mean ω) of the table's."""

    layout: Layout
    replacing: Float[ArrayLike, ""]
    pace_then: Float[ArrayLike, ""]


class Table(NamedTuple):
    """Log likelihoods. The backgrounds are ω₀ and 1 under the branch-site model, and else there is one."""

    values: Float[ArrayLike, "backgrounds rates omegas patterns"]
    counts: Float[ArrayLike, " patterns"]


def sketched_log_likelihood(point: Array, sketch: Sketch, table: Table) -> tuple[Array, Array]:
    """Roughly lnL, at [the layout's coordinates, log of a factor on the varying branches]."""
    classes = sketch.layout.classes(point[:-1], jnp)
    classes = classes._replace(omegas=jnp.minimum(classes.omegas, OMEGA_NODES[-1]))
    log_rate = point[-1] + jnp.log(sketch.pace_then / (1 + sketch.replacing * classes.means[-1]))
    penalty = jnp.maximum(jnp.abs(log_rate) - FARTHEST_RATE, 0) ** 2 * 10 * jnp.sum(table.counts)
    by_omega = _spline_weights(jnp.log(classes.omegas[classes.choice[:, -1]]))
    backgrounds, *_, patterns = np.shape(table.values)
    by_background = np.eye(backgrounds)[classes.choice[:, 0] % backgrounds]
    weights = by_background[:, :, None, None] * _rate_weights(log_rate)[:, None] * by_omega[:, None, None]
    logs = weights.reshape(len(weights), -1) @ jnp.reshape(table.values, (-1, patterns))
    by_pattern = jax.nn.logsumexp(logs + jnp.log(classes.weights)[:, None], axis=0)
    return by_pattern @ table.counts - penalty, jnp.zeros(0)


def _rate_weights(log_rate: Array) -> Float[Array, " rates"]:
    """Exact for a + k log r − c r, which is how k changes on short branches behave."""
    at_nodes = np.stack([np.ones(3), np.log(RATE_NODES), RATE_NODES], axis=1)
    log_rate = jnp.clip(log_rate, -2 * FARTHEST_RATE, 2 * FARTHEST_RATE)
    return jnp.stack([1.0, log_rate, jnp.exp(log_rate)]) @ np.linalg.inv(at_nodes)


@cache
def _spline() -> Float[np.ndarray, "powers nodes omegas"]:
    """Each node's weight as a polynomial about the node below."""
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(nodes := np.log(OMEGA_NODES), np.eye(len(nodes)), DEGREE)
    return np.stack([spline(nodes, power) / math.factorial(power) for power in range(DEGREE, -1, -1)])


def _spline_weights(log_omegas: Array) -> Float[Array, "classes omegas"]:
    nodes = np.log(OMEGA_NODES)
    log_omegas = jnp.clip(log_omegas, nodes[0], nodes[-1])
    interval = (log_omegas[:, None] > nodes[1:-1]).sum(1)
    past = (log_omegas - jnp.asarray(nodes)[interval])[:, None]
    return reduce(lambda total, term: total * past + term, jnp.asarray(_spline())[:, interval])


def averaging() -> Callable[[Any], Float[Array, "classes patterns"]]:
    """Each class's posterior at each pattern, over equally likely points that each weigh the classes."""

    def program(arguments: tuple[Array, Array, Array]) -> Array:
        weights, logs, counts = arguments
        likelihoods = jnp.exp(logs - logs.max(0))

        def mixed(block: Array) -> Array:
            return jnp.maximum(block @ likelihoods, TINY)

        by_point = jax.nn.softmax(jax.lax.map(lambda block: jnp.log(mixed(block)) @ counts, weights), None)

        def add(total: Array, each: tuple[Array, Array]) -> tuple[Array, None]:
            block, shares = each
            return total + block.T @ (shares[:, None] / mixed(block)), None

        return jax.lax.scan(add, jnp.zeros_like(logs), (weights, by_point))[0] * likelihoods

    return program
