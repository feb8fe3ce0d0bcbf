"""Models of bases: JC (Jukes & Cantor 1969), HKY (Hasegawa, Kishino & Yano 1985) and GTR (Tavaré 1986)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxphylo.core.states import custom_space
from jaxphylo.models.parameters import Parameter, Params
from jaxphylo.models.rate_model import BuiltIn, Exchangeabilities, Frequencies, Rates

BASES = "TCAG"
DNA = custom_space(BASES)
IS_TRANSITION = np.equal.outer(np.arange(4) // 2, np.arange(4) // 2)
KAPPA = Parameter(2.5)


def exchangeabilities_against(reference: str, start: list[float]) -> tuple[Parameter, np.ndarray]:
    """Return a parameter with five pairs of bases, and where each pair of bases is in [those five, 1]."""
    pairs = [pair for pair in ("AC", "AG", "AT", "CG", "CT", "GT") if pair != reference]
    places = [
        [(*pairs, pair).index(pair) for other in BASES for pair in ["".join(sorted(base + other))]]
        for base in BASES
    ]
    return Parameter(start, labels=pairs, information=0.08), np.array(places)


def hky(params: Params, frequencies: Frequencies, _: tuple) -> Rates:
    """Multiply the new base's frequency by κ for a transition."""
    return jnp.where(IS_TRANSITION, params["kappa"], 1) * frequencies, frequencies


def gtr(params: Params, frequencies: Frequencies, places: np.ndarray) -> Rates:
    """Multiply the new base's frequency by the pair's exchangeability."""
    return symmetric(params["exchangeabilities"], places) * frequencies, frequencies


def symmetric(five: Float[Array, "5"], places: Int[np.ndarray, "4 4"]) -> Float[Array, "4 4"]:
    """Arrange five exchangeabilities, and the reference's 1, as a matrix."""
    return jnp.append(five, 1)[places]


_FIVE_PAIRS, _PLACES = exchangeabilities_against("GT", [1, 2.5, 1, 1, 2.5])

JC = Exchangeabilities("JC", DNA, 1 - np.eye(4), np.full(4, 0.25))
HKY = BuiltIn("HKY", DNA, {"kappa": KAPPA}, hky)
GTR = BuiltIn("GTR", DNA, {"exchangeabilities": _FIVE_PAIRS}, gtr, _PLACES)
