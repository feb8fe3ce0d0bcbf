"""Quantiles of the beta distribution, with derivatives in its shapes, which JAX lacks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

# Enough for shapes up to 99, the most that a fit allows.
_TERMS, _NEWTON_STEPS = 128, 10
_LOG_HALF = np.log(0.5)


def beta_quantiles(p: Array, q: Array, levels: Float[Array, " levels"]) -> Float[Array, " levels"]:
    """Compute the quantiles of a beta(p, q) at these levels."""
    # The series below converges up to a half, so a quantile above that is found from the other end.
    larger, smaller = (lax.stop_gradient(pick(p, q))[None] for pick in (jnp.maximum, jnp.minimum))
    tail = jnp.exp(_log_cdf(larger, smaller)(jnp.full(1, _LOG_HALF))[0])
    mirrored = levels > jnp.where(p >= q, tail, 1 - tail)
    a, b = jnp.where(mirrored, q, p), jnp.where(mirrored, p, q)
    x = jnp.exp(_log_quantiles(a, b, jnp.log(jnp.where(mirrored, 1 - levels, levels))))
    return jnp.where(mirrored, 1 - x, x)


@jax.custom_jvp
def _log_quantiles(a: Array, b: Array, log_levels: Array) -> Array:
    """Find the log quantiles by Newton's method, from the CDF's limit xᵃ/aB at zero."""
    log_cdf = _log_cdf(a, b)

    def newton(_: int, log_x: Array) -> Array:
        value, slope = log_cdf(log_x)
        return jnp.minimum(log_x - (value - log_levels) / slope, _LOG_HALF)

    start = jnp.minimum((log_levels + jnp.log(a) + _log_beta(a, b)) / a, _LOG_HALF)
    return lax.fori_loop(0, _NEWTON_STEPS, newton, start)


@_log_quantiles.defjvp
def _implicit(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    log_x = _log_quantiles(*primals)
    (_, slope), (change, _) = jax.jvp(lambda a, b: _log_cdf(a, b)(log_x), primals[:2], tangents[:2])
    return log_x, (tangents[2] - change) / slope


def _log_beta(a: Array, b: Array) -> Array:
    return lax.lgamma(jnp.stack([a, b, a + b], axis=-1)) @ np.array([1.0, 1, -1])


def _log_cdf(a: Array, b: Array) -> Callable[[Array], tuple[Array, Array]]:
    """Make the log CDF and its slope, as a function of log x.

    It sums DLMF 8.17.8, whose terms are all positive.
    """
    n = np.arange(_TERMS)
    ratios = ((a + b)[:, None] + n) / (a[:, None] + 1 + n)
    log_coefficients = jnp.log(ratios) @ np.triu(np.ones((_TERMS, _TERMS)), 1)
    constant = jnp.log(a) + _log_beta(a, b)

    def evaluate(log_x: Array) -> tuple[Array, Array]:
        x, series = jnp.exp(log_x), jnp.exp(log_coefficients + n * log_x[:, None]).sum(1)
        return a * log_x + b * jnp.log1p(-x) + jnp.log(series) - constant, a / ((1 - x) * series)

    return evaluate
