from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxphylo as jp
from jaxphylo.report.plots.figure import png
from jaxphylo.runtime import jobs, scheduler
from jaxphylo.runtime.compiled import compiled, signature
from jaxphylo.runtime.scheduler import run
from jaxphylo.structures.models.core3 import Core3Pair
from jaxphylo.structures.options import PairOptions
from jaxphylo.structures.pair import posterior
from jaxphylo.structures.pair.search import search
from jaxphylo.structures.pair.target import Target

GLOBINS = jp.example_structures()
ALPHA, BETA, WORM = (GLOBINS[name] for name in ("human_alpha", "human_beta", "earthworm_a"))


@pytest.fixture(scope="module")
def programs():
    """Those that `result` asked for."""
    return set()


@pytest.fixture(scope="module")
def result(programs):
    def counting(build, settings, arguments):
        programs.add((build, settings, signature(arguments)))
        return compiled(build, settings, arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "compiled", counting)
        patch.setattr(scheduler, "compiled", counting)
        patch.setattr(scheduler, "is_begun", lambda *_: False)
        return jp.align(ALPHA, BETA)


def agree(first, second, name):
    errors = [each.draws[name].std() / np.sqrt(each.parameters[name].ess) for each in (first, second)]
    return abs(first.parameters[name].mean - second.parameters[name].mean) < 4 * np.hypot(*errors)


def test_two_globins_converge_and_align_their_haem_histidines(result):
    assert (result.status, result.related, result.to_dict()["model"]) == ("converged", True, "CORE3")
    assert result.match_probabilities[[57, 86], [62, 91]].min() > 0.99
    assert "-----" in result.alignment[0] and png(result.plot())


def test_a_pair_needs_only_four_programs(result, programs):
    """The first pass; the sum over all cells; and in the band, the optimiser and the sampler.

    Those that are compiled ahead count too, so their shapes must be those of the jobs that follow.
    """
    assert len(programs) == 4


@pytest.mark.slow
def test_swapping_the_two_changes_nothing(result):
    swapped = jp.align(BETA, ALPHA)
    assert agree(swapped, result, "t") and agree(swapped, result, "sigma2")
    assert np.abs(swapped.match_probabilities.T - result.match_probabilities).max() < 0.1


def test_the_core_has_the_helices_and_not_the_loop_that_alpha_lacks(result):
    cores = result.core_probabilities[1]
    assert cores[25:38].mean() > 0.8 and cores[47:54].mean() < 0.2
    atoms = result.superposed("core").atoms
    assert atoms.b_factors == pytest.approx(100 * cores[atoms.owners])


def test_an_alignment_alone_is_the_posteriors_and_finds_a_domain_in_a_longer_chain(result):
    tail = jp.example_structures("cytochromes")["horse"]
    atoms = np.vstack(
        [tail.coordinates[:12] - tail.coordinates[11] + BETA.coordinates[0] + 20, BETA.coordinates]
    )
    alone, fused = jp.align_many(
        [(ALPHA, BETA), (ALPHA, jp.Protein("fused", tail.sequence[:12] + BETA.sequence, atoms))],
        posterior=False,
    )
    assert (alone.parameters, alone.related, alone.chains) == ({}, True, None)
    sure = result.match_probabilities > 0.95
    assert sure.sum() > 110 and alone.match_probabilities[sure].min() > 0.5
    assert fused.match_probabilities[:, 12:][sure][5:].min() > 0.5
    assert "core" in repr(alone) and png(alone.plot())
    with pytest.raises(jp.InputError, match="without posterior=False"):
        alone.draw_alignments()


def test_alignments_are_drawn_scored_and_fixed(result):
    ungapped = (ALPHA.sequence + "-" * 5, BETA.sequence)
    *scores, poor = result.score_alignments([*result.draw_alignments(5, seed=1), ungapped])
    assert poor + 20 < min(scores) <= max(scores) < 0
    given = jp.align(ALPHA, BETA, alignment=result.alignment, posterior=False)
    assert given.alignment == result.alignment and given.core_probabilities[1][25:38].mean() > 0.8


@pytest.mark.slow
def test_the_log_posterior_has_two_derivatives_and_starts_at_its_mode():
    function, params = jp.log_posterior(ALPHA, BETA)
    slope = jax.grad(lambda log_t: function(params | {"log_t": log_t}))
    first, second = jax.jit(lambda log_t: jax.jvp(slope, (log_t,), (1.0,)))(params["log_t"])
    assert abs(first) < 0.2 * np.sqrt(-second)


def test_a_fixed_alignments_log_posterior_has_a_forward_derivative(result):
    function, params = jp.log_posterior(ALPHA, BETA, [result.alignment])

    def at(log_t):
        return function(params | {"log_t": log_t})[0]

    start = params["log_t"] + 0.5
    slope = float(at(start + 1e-5) - at(start - 1e-5)) / 2e-5
    assert float(jax.jvp(at, (start,), (1.0,))[1]) == pytest.approx(slope, rel=1e-5)


def test_a_reversed_chain_with_another_sequence_is_unrelated():
    letters = "".join(np.random.default_rng(0).permutation(list(WORM.sequence)))
    found = jp.align(
        ALPHA, replace(WORM, sequence=letters, coordinates=WORM.coordinates[::-1]), posterior=False
    )
    assert (found.status, found.related, found.core_probabilities) == ("undetermined", False, None)


def test_a_band_that_cuts_the_posterior_is_replaced(monkeypatch, result):
    target, asked, banded = Target(ALPHA, BETA, PairOptions()), [], Core3Pair.banded
    modes = run(search(target))

    def first_one_wrong(pair, matches):
        asked.append(matches)
        within = banded(pair, matches)
        if len(asked) == 1:
            within.band.offsets[16:20] += 11
        return within

    def only_the_warm_up(sampler, *_):
        yield []
        return sampler._kept(converged=False)

    monkeypatch.setattr(Core3Pair, "banded", first_one_wrong)
    monkeypatch.setattr(posterior.Sampler, "sample", only_the_warm_up)
    _, chains, _ = run(posterior._run_chains(target, modes, None, target.generator()))
    assert len(asked) > 1
    assert np.median(chains.log_densities) == pytest.approx(np.median(result.chains.log_densities), abs=2)
