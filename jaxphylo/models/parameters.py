"""One description of each parameter, shared by the optimiser, the intervals and the reports."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Parameter:
    """A positive number, optimised as its logarithm, or a share, as its log odds. Bounds are codeml's.

    `information` guesses the curvature of lnL in that logarithm for each substitution on the tree.
    It only sets the size of the optimiser's first steps.
    """

    name: str
    start: float = 1.0
    low: float = 1e-4
    high: float = 999.0
    information: float = 0.2
    is_share: bool = False

    def coordinate(self, value: float) -> float:
        return math.log(max(value, 1e-20) / max(1 - value, 1e-20) if self.is_share else value)


OMEGA = Parameter("omega", start=0.3)
KAPPA = Parameter("kappa", start=2.5)
# Holds ω's place in a point where ω varies.
UNIT_OMEGA = Parameter("unit omega")
ALPHA = Parameter("alpha", low=0.01, information=0.04)
# Multiplies every branch; free only where the branches' proportions are known and their size is not.
SCALE = Parameter("scale", information=0.8)

LONGEST_BRANCH = 50.0
MOST_GAMMA_CLASSES = 32
