"""Discrete gamma rates (Yang 1994): the means of equally likely classes.

JAX has no gamma quantile, and only one derivative of the incomplete gamma function. So the log rates are
interpolated in log α by a Chebyshev series, which is cheap to compile and has every derivative.
"""

from functools import cache
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxphylo.models.parameters import ALPHA

_DEGREE = 160
# A little wider than α's bounds, since arccos has no derivative at the ends.
_LOW, _HIGH = np.log(ALPHA.low) - 0.1, np.log(ALPHA.high) + 0.1


@cache
def gamma_series(classes: int) -> Float[np.ndarray, "degree classes"]:
    if classes == 1:
        return np.zeros((1, 1))
    from scipy.special import gammainc, gammaincinv

    angles = np.pi * (np.arange(_DEGREE) + 0.5) / _DEGREE
    alphas = np.exp(_LOW + (np.cos(angles) + 1) / 2 * (_HIGH - _LOW))[:, None]
    below = gammainc(alphas + 1, gammaincinv(alphas, np.arange(classes + 1) / classes))
    series = np.cos(np.outer(np.arange(_DEGREE), angles)) @ np.log(classes * np.diff(below)) * 2 / _DEGREE
    series[0] /= 2
    return series


def gamma_rates(
    log_alpha: Float[ArrayLike, ""], series: Float[ArrayLike, "degree classes"], xp: ModuleType = jnp
) -> Float[Array, " classes"]:
    degree, classes = np.shape(series)
    if classes == 1:
        return xp.ones(1)
    position = xp.clip(2 * (log_alpha - _LOW) / (_HIGH - _LOW) - 1, -0.999, 0.999)
    return xp.exp(xp.cos(xp.arange(degree) * xp.arccos(position)) @ series)
