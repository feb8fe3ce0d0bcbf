"""What a pair's data can say: whether the two are related, and whether they determine t."""

from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxphylo.core.pairwise import Columns, matched_pairs
from jaxphylo.core.states import AMINO_ACIDS
from jaxphylo.inference.mcmc.density import Points
from jaxphylo.inference.mcmc.modes import Mode
from jaxphylo.inference.mcmc.summary import Chains
from jaxphylo.runtime.jobs import Plan
from jaxphylo.structures.inputs import masked
from jaxphylo.structures.models.pair import POSE, Matches, log_prior
from jaxphylo.structures.pair.alignments import most_accurate
from jaxphylo.structures.pair.superpositions import overlap, placed
from jaxphylo.structures.pair.target import Target

# Set between real pairs of unrelated folds and HOMSTRAD's true pairs: see scripts/check_pairs.py.
RELATED_OVERLAP = 0.42
RELATED_LOG_RATIO = 12.0
# Half the 95% point of χ² with one degree of freedom.
SIGNIFICANT_LOG_RATIO = 1.92
DRAWS_FOR_RATIO = 8
# Sequences are saturated past the first value of t, and the second stands for infinity.
SATURATED, FAR = 20.0, 100.0
# The largest proportion of t's mean that may come from saturated draws.
MOST_SATURATED = 0.1
# A μt at which all residues have been replaced, and the probability that lies beyond an interval's end.
NO_SURVIVORS, TAIL_PROBABILITY = 10.0, 0.025

# From which side the data themselves limit t.
Bounds = Literal["above", "only below", "neither"]


def looks_related(target: Target, optimum: Float[np.ndarray, "12"], matches: Matches) -> Plan[bool]:
    """Test for homology, by the superposition's overlap or else by the sequences' likelihood ratio.

    The model's own null is a Gaussian cloud of atoms, which any two real chains beat, so it cannot serve.
    """
    if target.has_structure:
        first, second = target.atoms[0], placed(target.atoms[1], optimum[POSE])
        if overlap(first, second, most_accurate(matches.sum(0))) >= RELATED_OVERLAP:
            return True
    return (yield from _log_likelihood_ratio(target, optimum[None], set())) >= RELATED_LOG_RATIO


def without_unrelated(target: Target, modes: list[Mode]) -> list[Mode]:
    """Drop the mode in which no residue is homologous, if it is improbable or the two are assumed related.

    It has the prior's t, near 100, so one draw in a thousand from it would move the mean by a tenth.
    """
    rates = target.rates_at(np.array([mode.centre for mode in modes]))
    unrelated, masses = rates["mu"] * rates["t"] > NO_SURVIVORS, np.array([mode.log_mass for mode in modes])
    probability = np.exp(masses - np.logaddexp.reduce(masses)) @ unrelated
    if unrelated.all() or (probability >= TAIL_PROBABILITY and not target.options.assume_related):
        return modes
    return [mode for mode, dropped in zip(modes, unrelated, strict=True) if not dropped]


def letters_compared(target: Target, columns: Columns) -> list[tuple[str, str]]:
    """Return the aligned amino acids that the model uses."""
    if target.options.structure_only:
        return []
    first, second = (masked(protein)[0] for protein in (target.first, target.second))
    letters = [(first[i], second[j]) for i, j in zip(*matched_pairs(columns), strict=True)]
    return [pair for pair in letters if set(pair) <= set(AMINO_ACIDS)]


def constrained_rates(target: Target) -> set[str]:
    """Return the rates besides t that the user has fixed or given a prior. Any of them calibrates a clock."""
    return (set(target.options.fixed) | set(target.options.priors or {})) & set(target.rates[1:])


def bounds_on_t(target: Target, chains: Chains) -> Plan[Bounds]:
    """Find from which side the data, and not the prior, limit t."""
    if "t" in target.options.fixed:
        return "above"
    times, points = target.rates_at(chains.points)["t"], chains.thinned(DRAWS_FOR_RATIO)
    constrained = constrained_rates(target)
    saturated = times[times > SATURATED].sum() > MOST_SATURATED * times.sum()
    # Only drift still measures time once the sequences are saturated.
    if constrained & {"sigma2", "theta"} or not saturated:
        ratio = yield from _log_likelihood_ratio(target, points, constrained)
        if ratio >= SIGNIFICANT_LOG_RATIO:
            return "above"
    if not saturated:
        ratio = yield from _log_likelihood_ratio(target, points, constrained, upwards=False)
        if ratio >= SIGNIFICANT_LOG_RATIO:
            return "only below"
    return "neither"


def _log_likelihood_ratio(
    target: Target, points: Points, constrained: set[str], upwards: bool = True
) -> Plan[float]:
    """Find the median loss in lnL as t saturates, or else falls tenfold, with each free rate × t unchanged.

    Gaps and drift depend only on rate × t, so with no rate constrained this is the sequences' own evidence.
    """
    indels = 0 if constrained & {"lambda", "mu"} else -1
    drift = 0 if constrained & {"sigma2", "theta"} else -1
    ridge = np.concatenate([[1, indels, 0, drift, drift], np.zeros(7)])
    shifts = np.maximum(np.log(FAR) - points[:, :1], np.log(FAR / SATURATED)) if upwards else -np.log(10)
    both = np.vstack([points, points + shifts * ridge])
    values, _ = yield from target.evaluate(both, target.pair)
    near, far = np.split(values - log_prior(both, target.pair.prior), 2)
    return float(np.median(near - far))
