"""Whether M0 fits proteins well enough for their ω to mean anything.

Proteins show ω only through which amino acids follow which. Rates that vary among sites, and unequal
frequencies, change that too, and on real genes they can move the estimate a thousandfold.
"""

from dataclasses import replace

from jaxphylo.analysis.options import Options
from jaxphylo.analysis.problem import Problem, pose
from jaxphylo.inference.tasks import Plan, Summit
from jaxphylo.models.parameters import ALPHA

# Each is a likelihood ratio test at the 1% level: χ² for 19 frequencies, and for α, whose null value is on
# its bound, an even mixture of χ² and zero.
AMINO_GAIN = 18.1
GAMMA_GAIN = 2.71
TOLERANCE = 2e-3


def check_m0(problem: Problem, top: Summit) -> Plan[str | None]:
    """Why M0 fails, or None. The test is the same whatever was fitted: richer models do not repair ω."""
    given = problem.options
    plain = Options(freqs="equal", code=given.code, mask_stops=given.mask_stops)
    if problem.scheme != "equal" or given.classes > 1 or given.fixed or given.fix_branches:
        problem = pose(problem.dataset, plain)
        top = yield from problem.optimum(tolerance=TOLERANCE)

    amino = yield from pose(problem.dataset, replace(plain, freqs="amino")).optimum(top.point, TOLERANCE)
    if (gain := amino.value - top.value) > AMINO_GAIN:
        return f"their amino acid frequencies are not M0's (lnL gains {gain:.1f}, limit {AMINO_GAIN})"

    start = top.point.copy()
    start[problem.index(ALPHA)] = 2.0
    gamma = yield from pose(problem.dataset, replace(plain, gamma=4)).optimum(start, 10 * TOLERANCE)
    if (gain := gamma.value - top.value) > GAMMA_GAIN:
        return f"their rates vary among sites (lnL gains {gain:.1f}, limit {GAMMA_GAIN})"
    return None
