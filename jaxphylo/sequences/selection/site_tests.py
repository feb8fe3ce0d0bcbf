"""Tests of each site: FEL (Kosakovsky Pond & Frost 2005) and MEME (Murrell et al. 2012).

Both keep the global fit's matrix and synonymous lengths, and give every site its own rates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxphylo.inference.optimise import Vector
from jaxphylo.models.site_rates import Rate
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.sequences.problem import Problem
from jaxphylo.sequences.selection.site_fits import SiteOptima, VariableSites, site_values

# A mixture that gains less than this in lnL is reported as one rate.
REAL_GAIN = 2e-3
# Starts for α, β and the background's β, as multiples of a site's rough rate. A rate that saturates its
# branches is often a second optimum.
EQUAL, ALL_FAST = (1.0, 1.0, 1.0), (10.0, 10.0, 10.0)
FAST_ALPHA, FAST_BETA, FAST_BACKGROUND = (30.0, 0.5, 0.5), (0.3, 100.0, 1.0), (0.1, 0.1, 3.0)


class SiteRates(NamedTuple):
    """Each site's rates and test. The global fit has α = 1 and β = ω, as in HyPhy.

    Under MEME `beta` is β⁺, and `extra` has `beta_minus` and `proportion`, the weight of β⁺. Where one
    β fits as well as two, that weight is 1 if it exceeds α, and else 0.
    """

    alpha: Float[np.ndarray, " sites"]
    beta: Float[np.ndarray, " sites"]
    statistic: Float[np.ndarray, " sites"]
    extra: dict[str, Float[np.ndarray, " sites"]]


def fel(problem: Problem, point: Vector) -> Plan[SiteRates]:
    """Test each site for β ≠ α on the tested branches, given the global fit."""
    sites = VariableSites.of(problem, point)
    return _rates(sites, *(yield from fel_optima(sites)), {})


def meme(problem: Problem, point: Vector) -> Plan[SiteRates]:
    """Test each site for β⁺ > α on some of the tested branches, given the global fit."""
    sites = VariableSites.of(problem, point)
    extra = {"beta_minus": Rate.BETA_MINUS, "proportion": Rate.PROPORTION}
    return _rates(sites, *(yield from meme_optima(sites)), extra)


def fel_optima(sites: VariableSites) -> Plan[tuple[SiteOptima, SiteOptima]]:
    """Fit FEL's null and alternative to each variable pattern."""
    tied, free = [EQUAL], [EQUAL, FAST_ALPHA, ALL_FAST]
    if sites.has_background:
        tied, free = [*tied, FAST_ALPHA, FAST_BACKGROUND], [*free, FAST_BETA]
    fits = [sites.best(_rough(sites, tied), tied=True), sites.best(_rough(sites, free))]
    null, alternative = yield from together(fits)
    return null, alternative.or_better(null)


def meme_optima(sites: VariableSites) -> Plan[tuple[SiteOptima, SiteOptima]]:
    """Fit MEME's null and alternative to each variable pattern. Unless β⁺ > α, the two are the same."""
    sites.compile_mixture()
    single = yield from sites.best(_rough(sites, [EQUAL, FAST_ALPHA]))
    rate, units = sites.rough_rates, sites.units
    # Zero is a stationary point of every rate, so no start may have it.
    alpha, beta, background = np.maximum(single.values[:, :3], units / 10).T
    slow, share = np.minimum(alpha, rate), sites.rough_proportions
    # β⁺ may act on about the branches that changed, or saturate them to change several bases at once.
    starts = [
        site_values(alpha, beta / share, background, np.minimum(alpha, beta) / 10, share),
        site_values(slow, 20 * sites.tested * units[1], background, np.minimum(slow, beta) / 10, share),
    ]
    mixed = yield from sites.best(starts, is_mixture=True)
    alternative = _as_mixture(single).or_better(_in_order(mixed), REAL_GAIN)

    starts = [
        site_values(3 * rate, 3 * rate, background, 0.3 * rate, 0.3),
        site_values(100 * rate, 100 * rate, background, 0.3 * rate, share),
    ]
    if sites.has_background:
        starts.append(site_values(rate / 10, rate / 10, 3 * rate, rate / 50, share))
    values = alternative.values
    wanted = (values[:, Rate.BETA] > values[:, Rate.ALPHA]) & (values[:, Rate.PROPORTION] > 0)
    null = yield from sites.best(starts, is_mixture=True, tied=True, wanted=wanted)
    return null.where(wanted, alternative), alternative.or_better(null)


def _rough(
    sites: VariableSites, multiples: Sequence[tuple[float, ...]]
) -> list[Float[np.ndarray, "variable 5"]]:
    """Make starts without a mixture, from multiples of each pattern's rough rate."""
    return [site_values(*np.outer(each, sites.rough_rates)) for each in multiples]


def _as_mixture(single: SiteOptima) -> SiteOptima:
    """State one β as β⁺ on every branch if it exceeds α, and else as β⁻."""
    alpha, beta, background = single.values[:, :3].T
    return single._replace(values=site_values(alpha, beta, background, beta * (beta <= alpha), beta > alpha))


def _in_order(mixed: SiteOptima) -> SiteOptima:
    """Name the greater rate β⁺, since both may lie below α."""
    alpha, beta, background, beta_minus, proportion = mixed.values.T
    swapped = mixed._replace(values=site_values(alpha, beta_minus, background, beta, 1 - proportion))
    return mixed.where(beta >= beta_minus, swapped)


def _rates(
    sites: VariableSites,
    null: SiteOptima,
    alternative: SiteOptima,
    extra: dict[str, Rate],
) -> SiteRates:
    """Test each variable pattern, and spread the results over the sites."""
    statistic, values = 2 * (alternative.lnl - null.lnl), sites.rounded(alternative.values)
    return SiteRates(
        sites.by_site(values[:, Rate.ALPHA]),
        sites.by_site(values[:, Rate.BETA]),
        sites.by_site(statistic),
        {name: sites.by_site(values[:, place]) for name, place in extra.items()},
    )
