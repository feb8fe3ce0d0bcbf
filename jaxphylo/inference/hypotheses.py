"""Reference distributions of likelihood ratio statistics, and corrections for many tests."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

LEVEL = 0.05


class Reference(NamedTuple):
    """A mixture of χ² distributions: each one's weight by its degrees of freedom. The rest is at zero."""

    weights: Mapping[int, float]

    def p(self, statistic: float) -> float:
        """Return the p value of a likelihood ratio statistic."""
        if statistic <= 1e-3:
            return 1.0
        return sum(weight * _upper_tail(freedom, statistic) for freedom, weight in self.weights.items())

    def __str__(self) -> str:
        chi_squared = f"χ² with {' and '.join(map(str, self.weights))} d.f."
        if len(self.weights) > 1:
            return f"a mixture of 0 and {chi_squared}"
        return chi_squared if sum(self.weights.values()) == 1 else f"an even mixture of 0 and {chi_squared}"


def _upper_tail(freedom: int, statistic: float) -> float:
    """Sum χ²'s tail in closed form. Importing SciPy's would add a fifth to a short command's time."""
    half = statistic / 2
    powers = (freedom / 2 - step for step in range(1, freedom // 2 + 1))
    terms = (math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(freedom % 2 * math.erfc(math.sqrt(half)) + sum(terms), 1.0)


def benjamini_hochberg(p: Sequence[float] | np.ndarray) -> Float[np.ndarray, " tests"]:
    """Adjust p values to control the false discovery rate."""
    order, q = np.argsort(p)[::-1], np.empty(len(p))
    q[order] = np.minimum.accumulate(np.take(p, order) * len(p) / np.arange(len(p), 0, -1))
    return q


def holm(p: Sequence[float]) -> Float[np.ndarray, " tests"]:
    """Adjust p values to control the family-wise error rate."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(np.take(p, order) * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
