"""How the rate varies among sites. Each distribution has classes of sites whose mean rate is 1."""

from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxphylo.core.checks import check_count
from jaxphylo.models.parameters import Parameter, Params, Values

MOST_CLASSES = 32
ALPHA = Parameter(low=0.01, information=0.04)
_DEGREE = 160
# A little wider than α's bounds, since arccos has no derivative at the ends.
_LOW, _HIGH = np.log(ALPHA.low) - 0.1, np.log(ALPHA.high) + 0.1

RateClasses = tuple[Float[Array, " classes"], Float[Array, " classes"]]


@dataclass(frozen=True)
class RateDistribution:
    """One rate for all sites. With `invariant`, a proportion `pinv` of them never change."""

    classes: int = 1
    invariant: bool = False

    @property
    def name(self) -> str:
        """As it ends a model's name."""
        return "+I" if self.invariant else ""

    @property
    def rate_names(self) -> list[str]:
        """The names under which the classes' rates are reported, if they are."""
        return []

    @property
    def has_ridge(self) -> bool:
        """Whether its parameters can nearly make up for one another."""
        return len(self.parameters) > 1

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"pinv": Parameter(0.2, 0, 1, information=0.02)} if self.invariant else {}

    @property
    def constants(self) -> np.ndarray:
        """The array that `function` takes besides the parameters."""
        return np.zeros(0)

    @staticmethod
    def function(params: Params, constants: Array) -> RateClasses:
        """Compute the rates of the classes that vary, and their weights."""
        return jnp.ones(1), jnp.ones(1)

    def starts(self) -> list[Values]:
        """List further starts, from which other local optima may be reached."""
        if not self.has_ridge or not self.invariant:
            return []
        return [{"pinv": 0.01}, {"pinv": 0.6}]


@dataclass(frozen=True)
class Invariant(RateDistribution):
    """Invariant sites, and one rate for the others."""

    invariant: bool = True


@dataclass(frozen=True)
class Gamma(RateDistribution):
    """The means of equally likely classes of a gamma distribution of shape `alpha` (Yang 1994).

    JAX has no gamma quantile, and only one derivative of the incomplete gamma function. So the log rates are
    interpolated in log α by a Chebyshev series, which is cheap to compile and has every derivative.
    """

    classes: int = 4

    def __post_init__(self) -> None:
        check_count("gamma", self.classes, MOST_CLASSES, least=2)

    @property
    def name(self) -> str:
        return f"{super().name}+G{self.classes}"

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"alpha": ALPHA} | super().parameters

    @property
    def constants(self) -> np.ndarray:
        return _chebyshev_series(self.classes)

    @staticmethod
    def function(params: Params, constants: Array) -> RateClasses:
        position = jnp.clip(2 * (jnp.log(params["alpha"]) - _LOW) / (_HIGH - _LOW) - 1, -0.999, 0.999)
        rates = jnp.exp(jnp.cos(np.arange(_DEGREE) * jnp.arccos(position)) @ constants)
        return rates, jnp.full(len(rates), 1 / len(rates))


@cache
def _chebyshev_series(classes: int) -> Float[np.ndarray, "degree classes"]:
    from scipy.special import gammainc, gammaincinv

    angles = np.pi * (np.arange(_DEGREE) + 0.5) / _DEGREE
    alphas = np.exp(_LOW + (np.cos(angles) + 1) / 2 * (_HIGH - _LOW))[:, None]
    below = gammainc(alphas + 1, gammaincinv(alphas, np.arange(classes + 1) / classes))
    series = np.cos(np.outer(np.arange(_DEGREE), angles)) @ np.log(classes * np.diff(below)) * 2 / _DEGREE
    series[0] /= 2
    return series


@dataclass(frozen=True)
class FreeRates(RateDistribution):
    """Classes with free weights and rates (Yang 1995). `ratio2` is class 2's rate over class 1's."""

    classes: int = 4

    def __post_init__(self) -> None:
        check_count("R", self.classes, MOST_CLASSES, least=2, dashes="+")

    @property
    def name(self) -> str:
        return f"{super().name}+R{self.classes}"

    @property
    def rate_names(self) -> list[str]:
        return [f"rate{number + 1}" for number in range(self.classes)]

    @property
    def parameters(self) -> dict[str, Parameter]:
        weight_labels = [f"weight{k}" for k in range(1, self.classes + 1)]
        weights = Parameter(shape=self.classes, simplex=True, labels=weight_labels, information=0.01)
        ratio_labels = [f"ratio{k}" for k in range(2, self.classes + 1)]
        start = 8 ** (1 / np.sqrt(self.classes - 1))
        ratios = Parameter(start, 1, 1e6, shape=self.classes - 1, labels=ratio_labels, information=0.02)
        return {"rate_weights": weights, "rate_ratios": ratios} | super().parameters

    @staticmethod
    def function(params: Params, constants: Array) -> RateClasses:
        weights = params["rate_weights"]
        rates = jnp.exp(np.tri(len(weights), len(weights) - 1, -1) @ jnp.log(params["rate_ratios"]))
        return rates / (weights @ rates), weights

    def starts(self) -> list[Values]:
        """Add starts at which most sites are slow, and at which most are fast."""
        return super().starts() + [{"rate_weights": decay ** np.arange(self.classes)} for decay in (0.3, 2.0)]


def with_invariant_sites(params: Params, varying: RateClasses) -> RateClasses:
    """Add a last class of rate 0, if the distribution has one, and keep the mean rate at 1."""
    if "pinv" not in params:
        return varying
    (rates, weights), others = varying, 1 - params["pinv"]
    return jnp.append(rates / jnp.maximum(others, 1e-12), 0), jnp.append(weights * others, params["pinv"])
