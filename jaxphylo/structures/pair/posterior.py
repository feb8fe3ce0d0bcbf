"""One pair's analysis, from the search for modes to a result with a status."""

from dataclasses import replace

import numpy as np

from jaxphylo.core.status import Status
from jaxphylo.inference.mcmc.modes import Mode, overdispersed_points
from jaxphylo.inference.mcmc.sampler import Monitored, Sampler
from jaxphylo.inference.mcmc.summary import (
    LARGEST_R_HAT,
    Chains,
    Draws,
    Summary,
    convergence_failure,
    summarise,
)
from jaxphylo.runtime.compiled import seconds_compiling, working_clock
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.runtime.provenance import provenance
from jaxphylo.structures.inputs import masked
from jaxphylo.structures.models.pair import POSE, Pair
from jaxphylo.structures.pair import evidence
from jaxphylo.structures.pair.matching import Matching, matches_at, mean_matches
from jaxphylo.structures.pair.result import AlignResult, Data
from jaxphylo.structures.pair.search import best_optimum, search
from jaxphylo.structures.pair.superpositions import COPIED, Pose, placed
from jaxphylo.structures.pair.target import BAND_LOSS, Target

DRAWS_FOR_MATCHES = 128
# So many points about each mode place the sampler's band, and so many draws check it.
POINTS_PER_MODE, DRAWS_TO_CHECK_BAND = 4, 8
# A long tail holds a few draws in a thousand, which a shorter run may miss.
ESS_FOR_TAIL = 2000
UNKNOWN = Summary(None, None, 0.0, np.inf)
NEAR_SATURATION = "The sequences are near saturation, so t has a long tail that only the prior limits."
UNCHANGED = "The aligned residues are the same, so t may be 0 and says nothing of the rates."
UNALIGNED = "The sequences show too little likeness to be aligned. Structures may help."
UNRELATED = (
    "The two look unrelated: they superpose no better than different folds do, and the sequences show no "
    "likeness. So they have no distance. If you know that they are homologues, add --assume-related."
)
UNSUITED_RATES = (
    "The two are related, but cannot be aligned at these rates. Check --fix and --prior, or add "
    "--assume-related to sample even so."
)


def infer_pair(
    target: Target,
    draws_for_matches: int = DRAWS_FOR_MATCHES,
    posterior: bool = True,
    random: np.random.Generator | None = None,
) -> Plan[AlignResult]:
    """Analyse a pair. Without the `posterior`, the alignment is that at the optimum, and no rate is given."""
    began, compiling = working_clock(), seconds_compiling()
    result = yield from _infer(target, draws_for_matches, posterior, random or target.generator())
    sampling = result.chains.seconds if result.chains else 0.0
    return replace(
        result,
        seconds={
            "compile": seconds_compiling() - compiling,
            "warmup": working_clock() - began - sampling,
            "sampling": sampling,
        },
        notes=(
            *(f"{each.name}: {note}" for each in result.proteins for note in (*each.notes, *masked(each)[1])),
            *result.notes,
        ),
        provenance=provenance(
            target.options.record(), [(each.source, each.digest) for each in result.proteins]
        ),
    )


def _infer(
    target: Target, draws_for_matches: int, posterior: bool, random: np.random.Generator
) -> Plan[AlignResult]:
    """Deal with copied coordinates, find the modes, test for relatedness, and sample."""
    options = target.options
    if target.library.copied and not {"t", "sigma2"} <= options.fixed.keys():
        if result := _result_for_copies(target):
            return result
        sequences = replace(target, options=replace(options, sequence_only=True))
        result = yield from _infer(sequences, draws_for_matches, posterior, random)
        note = (
            "Some coordinates are copies, as in a model built on a template, so only the sequences were used."
        )
        return replace(result, notes=(note, *result.notes))

    if posterior:
        modes = evidence.without_unrelated(target, (yield from search(target, will_sample=True)))
        optimum = modes[0].centre
    else:
        optimum, _ = yield from best_optimum(target)
    matching = yield from matches_at(target, optimum)
    result = _bare_result(target, matching, optimum[POSE])

    # For sequences alone, the posterior is itself the test.
    tested = (target.has_structure or not posterior) and not _taken_as_related(target)
    if tested and not (yield from evidence.looks_related(target, optimum, matching.by_class)):
        unknown = dict.fromkeys(target.rates_at(optimum), UNKNOWN) if posterior else {}
        result = replace(result, status="undetermined", parameters=unknown)
        if not target.has_structure:
            return replace(result, message=UNALIGNED)
        if (yield from _related_at_free_rates(target)):
            # The superposition at these rates is as meaningless as that of an unrelated pair.
            return replace(result, message=UNSUITED_RATES, related=True, motion=None)
        return replace(result, message=UNRELATED, related=False)
    if posterior:
        result = yield from _sample(target, modes, matching.pair, draws_for_matches, random)
        result = _at_zero_if_identical(target, result)
    return replace(result, related=True) if tested else result


def _taken_as_related(target: Target) -> bool:
    return target.fixed_columns is not None or target.options.assume_related


def _related_at_free_rates(target: Target) -> Plan[bool]:
    """Test again without the fixed rates and the priors, which can hide a pair's superposition."""
    if not (target.options.fixed or target.options.priors):
        return False
    if target.library.copied:  # Free rates then have no optimum.
        return True
    free = replace(target, options=replace(target.options, fix=None, priors=None))
    optimum, _ = yield from best_optimum(free)
    matching = yield from matches_at(free, optimum)
    return (yield from evidence.looks_related(free, optimum, matching.by_class))


def _bare_result(target: Target, matching: Matching, pose: Pose) -> AlignResult:
    """Return a result with the alignment and the superposition, but no rates."""
    data: Data = "sequences"
    if target.has_structure:
        data = "structures" if target.options.structure_only else "sequences and structures"
    return AlignResult(
        proteins=(target.first, target.second),
        model=target.options.model,
        data=data,
        class_probabilities=matching.by_class,
        pair=matching.pair,
        fixed_columns=target.fixed_columns,
        motion=target.motion(pose) if target.has_structure else None,
    )


def _result_for_copies(target: Target) -> AlignResult | None:
    """Return the result for chains whose atoms coincide, or None if their sequences still give a distance.

    Where atoms coincide the likelihood grows without limit, so there is no posterior to sample.
    """
    first, second, options, pose = target.first, target.second, target.options, target.library.poses[0]
    moved = placed(target.atoms[1], pose)
    matches = np.array([np.linalg.norm(moved - atom, axis=1) < 5 * COPIED for atom in target.atoms[0]], float)
    letters = [{first.sequence[i], second.sequence[j]} - {"X"} for i, j in np.argwhere(matches)]
    same = options.structure_only or all(len(pair) < 2 for pair in letters)
    result = replace(_bare_result(target, Matching(matches[None], target.pair), pose), related=True)
    unknown = dict.fromkeys((*target.rates, "sigma2_t"), UNKNOWN)
    if same and len(letters) > 0.9 * min(len(first), len(second)) and "t" not in options.fixed:
        zeros = dict.fromkeys(("t", "sigma2_t"), Summary(0.0, 0.0, 0.0, 0.0))
        message = "The coordinates are the same, so t is 0 and says nothing of the rates."
        return replace(result, status="boundary", message=message, parameters=unknown | zeros)
    if options.structure_only:
        message = "Some coordinates are copies, which drift cannot explain. Drop --structure-only."
        return replace(result, status="undetermined", message=message, parameters=unknown)
    return None


def _sample(
    target: Target, modes: list[Mode], aligning: Pair, draws_for_matches: int, random: np.random.Generator
) -> Plan[AlignResult]:
    """Sample the posterior and summarise it. The match probabilities are those of the pair `aligning`."""
    options = target.options
    fixed = set(options.fixed)
    if {"t", "sigma2"} <= fixed:
        fixed.add("sigma2_t")

    def free_draws(points: np.ndarray) -> dict[str, Draws]:
        return {name: values for name, values in target.rates_at(points).items() if name not in fixed}

    sampler, chains, bounds = yield from _run_chains(
        target, modes, lambda points: free_draws(points).values(), random
    )
    parameters = summarise(target.rates_at(chains.points), fixed)
    if bounds == "neither":
        for name in parameters.keys() - {"sigma2_t", *fixed, *evidence.constrained_rates(target)}:
            parameters[name] = replace(parameters[name], low=0.0, high=np.inf)
    status, message = _status(target, chains, parameters)
    long_tail = status == "converged" and bounds == "only below"
    # Sequences that limit t with no help from the options are related.
    unaided = not (target.has_structure or options.fixed or options.priors or _taken_as_related(target))
    matching = yield from mean_matches(target, aligning, chains.thinned(draws_for_matches))
    return replace(
        _bare_result(target, matching, sampler.commonest_mode().centre[POSE]),
        status=status,
        message=NEAR_SATURATION if long_tail else message,
        long_tail=long_tail,
        related=True if unaided and bounds == "above" else None,
        parameters=parameters,
        draws=free_draws(chains.points),
        chains=chains,
    )


def _run_chains(
    target: Target, modes: list[Mode], monitored: Monitored, random: np.random.Generator
) -> Plan[tuple[Sampler, Chains, evidence.Bounds]]:
    """Sample within a band about the modes' alignments, and again in a wider one if it loses probability."""
    options, pair, matches = target.options, target.pair, np.zeros((1, 1, 1))
    if pair.can_band:
        chosen = np.repeat(np.arange(len(modes)), POINTS_PER_MODE)
        points = overdispersed_points(target.density, modes, chosen, random)
        matches = (yield from target.evaluate(points, pair))[1] * len(modes)
    for bands_left in (2, 1, 0):
        banded = pair.banded(matches) if bands_left else pair
        sampler = Sampler(target.density_of(banded), modes, options.chains, random)
        yield from sampler.warm_up()
        chains = yield from sampler.sample(monitored, options.ess)
        bounds = yield from evidence.bounds_on_t(target, chains)
        if chains.converged and bounds == "only below" and options.ess < ESS_FOR_TAIL:
            chains = yield from sampler.sample(monitored, ESS_FOR_TAIL, keep=True)
            bounds = yield from evidence.bounds_on_t(target, chains)
        if banded is pair:
            break
        points = chains.thinned(DRAWS_TO_CHECK_BAND)
        (whole, missed), (within, _) = yield from together(
            target.evaluate(points, each) for each in (pair, banded)
        )
        if np.mean(whole - within) < BAND_LOSS:
            break
        matches = matches + 100 * missed
    return sampler, chains, bounds


def _status(target: Target, chains: Chains, parameters: dict[str, Summary]) -> tuple[Status, str]:
    """Return a sampled pair's status, and the message that explains it."""
    # Where t is undetermined, σ²t is all that is reported, so it alone must have converged.
    drift = parameters.get("sigma2_t")
    if parameters["t"].undetermined and (chains.converged or not drift or (drift.rhat or 0) < LARGEST_R_HAT):
        if target.options.structure_only:
            reason = "Structures alone give only sigma2 × t. Use the sequences too, or --fix sigma2."
        elif target.has_structure:
            reason = "The sequences are saturated, so only sigma2 × t is known. Try --fix sigma2."
        else:
            reason = "The sequences are saturated or unrelated, and cannot be aligned. Structures may help."
        return "undetermined", f"These data do not determine t. {reason}"
    if failure := convergence_failure(chains, parameters.values(), "the rates and the superposition"):
        return "not_converged", failure
    return "converged", ""


def _at_zero_if_identical(target: Target, result: AlignResult) -> AlignResult:
    """Put t on its boundary if no substitution is seen, since the draws then only repeat the priors."""
    options = target.options
    calibrated = "t" in options.fixed or "t" in (options.priors or {}) or evidence.constrained_rates(target)
    if calibrated or result.status != "converged":
        return result
    compared = evidence.letters_compared(target, result.columns)
    if not compared or any(a != b for a, b in compared):
        return result
    t = Summary(0.0, 0.0, 0.0, -np.log(evidence.TAIL_PROBABILITY) / len(compared))
    parameters = result.parameters | dict.fromkeys(target.rates, UNKNOWN) | {"t": t}
    return replace(result, status="boundary", message=UNCHANGED, long_tail=False, parameters=parameters)
