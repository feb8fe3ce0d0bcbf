"""Bayes empirical Bayes (Yang, Wong & Nielsen 2005): codeml's grids, and the average over one.

A grid has ten midpoints in each of four dimensions, and its points are equally likely.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxphylo.kernels.pruning import TINY

LOW = (np.arange(10) + 0.5) / 10
HIGH = 1 + 10 * LOW
# The last two dimensions of a grid, each as the one class among ten that it chooses.
_ONE_LOW, _ONE_HIGH = np.eye(10)[:, None], np.eye(10)


class Grid(NamedTuple):
    """Each class has one ω on the background, and one on any foreground or else on all branches."""

    backgrounds: Float[np.ndarray, " classes"]
    omegas: Float[np.ndarray, " classes"]
    weights: Float[np.ndarray, "blocks points classes"]


def _grid(backgrounds: np.ndarray | float, omegas: np.ndarray, *parts: np.ndarray) -> Grid:
    points = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    weights = np.concatenate([np.broadcast_to(part, (*points, part.shape[-1])) for part in parts], axis=-1)
    return Grid(np.broadcast_to(backgrounds, len(omegas)), omegas, weights.reshape(40, -1, len(omegas)))


def _triangles() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return p₀, p₁ and p₂ at the centroids of the 100 triangles that tile p₀ + p₁ ≤ 1."""
    row = np.sqrt(np.arange(100)).astype(int)
    place = np.arange(100) - row**2
    p0, p1 = ((1 + 3 * each + place % 2)[:, None, None, None] / 30 for each in (place // 2, 9 - row))
    return p0, p1, 1 - p0 - p1


@cache
def three_classes() -> Grid:
    """Make M2a's grid, over p₀, p₁, ω₀ and ω₂."""
    p0, p1, p2 = _triangles()
    return _grid(1.0, np.concatenate([LOW, [1], HIGH]), p0 * _ONE_LOW, p1, p2 * _ONE_HIGH)


@cache
def beta_and_selected() -> Grid:
    """Make M8's grid, over p₀, p, q and ω_s."""
    from scipy.special import betainc

    bins = np.diff(betainc(2 * LOW[:, None, None], 2 * LOW[:, None], np.linspace(0, 1, 11)))
    p0 = LOW[:, None, None, None]
    return _grid(1.0, np.append(LOW, HIGH), p0 * bins.reshape(100, 1, 10), (1 - p0) * _ONE_HIGH)


@cache
def branch_site() -> Grid:
    """Make the branch-site model's grid, over p₀, p₁, ω₀ and ω₂."""
    (p0, p1, p2), backgrounds = _triangles(), np.append(LOW, 1)
    omegas = np.concatenate([np.append(each, HIGH) for each in backgrounds])
    # On one background: the class that keeps its ω on the foreground, and then the ten that are selected.
    own = np.column_stack([np.ones(10), _ONE_HIGH]) * np.where(np.arange(11), p2 / (p0 + p1), 1)
    purifying = (p0 * own * _ONE_LOW[..., each, None] for each in range(10))
    return _grid(np.repeat(backgrounds, 11), omegas, *purifying, p1 * own)


def averaging() -> Callable[[tuple[Array, Array, Array]], Float[Array, "classes patterns"]]:
    """Build the program from a grid's weights, each class's lnL and the counts to each class's posterior."""

    def program(arguments: tuple[Array, Array, Array]) -> Array:
        weights, logs, counts = arguments
        likelihoods = jnp.exp(logs - logs.max(0))

        def mixed(block: Array) -> Array:
            return jnp.maximum(block @ likelihoods, TINY)

        by_point = jax.nn.softmax(jax.lax.map(lambda block: jnp.log(mixed(block)) @ counts, weights), None)

        def add(total: Array, each: tuple[Array, Array]) -> tuple[Array, None]:
            block, posterior = each
            return total + block.T @ (posterior[:, None] / mixed(block)), None

        return jax.lax.scan(add, jnp.zeros_like(logs), (weights, by_point))[0] * likelihoods

    return program
