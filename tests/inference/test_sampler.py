import re
from dataclasses import replace

import blackjax.diagnostics
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from scipy.signal import lfilter

import jaxphylo as jp
from jaxphylo.inference.mcmc.density import Density, State
from jaxphylo.inference.mcmc.geometry import WITH_ROTATION
from jaxphylo.inference.mcmc.hmc import Tuning, sampling_program
from jaxphylo.inference.mcmc.modes import Mode, find_modes, laplace_approximation, mixture_of
from jaxphylo.inference.mcmc.sampler import Sampler, sample_posterior
from jaxphylo.inference.mcmc.summary import effective_size, r_hat, summarise
from jaxphylo.runtime import scheduler as batch
from jaxphylo.runtime.stacks import stacked
from jaxphylo.structures.options import PairOptions
from jaxphylo.structures.pair.target import Target


def two_islands(point, weights):
    """A log-gamma coordinate, and a Gaussian one whose two far modes have unequal widths and rotations."""
    x, y, quaternion = point[0], point[1], point[2:]
    islands = jax.scipy.stats.norm.logpdf(y, jnp.array([-20.0, 20.0]), jnp.array([0.5, 2.0]))
    return 3 * x - jnp.exp(x) + jax.nn.logsumexp(jnp.log(weights) + islands + 8 * quaternion[:2] ** 2)


DENSITY = Density(two_islands, np.array([0.25, 0.75]), np.array([0.5, 1, 0.5, 0.5, 0.5]), 1, WITH_ROTATION, 2)
STARTS = np.array([[0.0, -18, 1, 0, 0, 0], [0.0, 15, 0, 1, 0, 0]])


def sample(modes, seed, ess=3000):
    sampler = Sampler(DENSITY, modes, 4, np.random.default_rng(seed))
    batch.run(sampler.warm_up())
    return sampler, batch.run(sampler.sample(lambda points: [points[..., 0], points[..., 1]], ess)).converged


@pytest.mark.parametrize(("misjudged", "period"), [(0, 1), (6, 1), (-6, 1), (0, 8), (6, 8)])
def test_a_known_density_is_drawn_from_whatever_its_modes_were_thought_to_weigh(
    misjudged, period, monkeypatch
):
    monkeypatch.setattr("jaxphylo.inference.mcmc.sampler.GOOD_ACCEPTANCE", 0 if period > 1 else 1)
    first, second = batch.run(find_modes(DENSITY, STARTS))
    sampler, converged = sample([first._replace(log_mass=first.log_mass + misjudged), second], abs(misjudged))
    points = np.concatenate(sampler.draws.point)
    right = points[:, 1] > 0
    assert converged
    assert sampler.statistics.has_trajectory.mean() == 1 / period
    assert right.mean() == pytest.approx(0.75, abs=0.035)
    assert stats.kstest(np.exp(points[::6, 0]), stats.gamma(3).cdf).pvalue > 0.001
    assert points[right, 1].std() == pytest.approx(2, rel=0.07)
    # Under uniform rotations, a quaternion's component has the semicircle's density.
    grid = np.linspace(0, 1, 2001)
    expected = np.average(grid**2, weights=np.sqrt(1 - grid**2) * np.exp(8 * grid**2))
    assert np.mean(points[right, 3] ** 2) == pytest.approx(expected, abs=0.015)


def mixed_log_gammas(point, data):
    """Each coordinate of unmixing @ point is the logarithm of a gamma variate."""
    unmixing, shapes = data
    logs = unmixing @ point
    return (shapes * logs - jnp.exp(logs)).sum()


def skewed_density(dimensions):
    """A density with correlated coordinates of unequal scales, its optimum, and its mixing matrix."""
    random, lags = np.random.default_rng(0), np.subtract.outer(*[np.arange(dimensions)] * 2)
    mixing = np.geomspace(0.01, 10, dimensions)[:, None] * np.linalg.cholesky(0.8 ** np.abs(lags))
    shapes = random.uniform(1.5, 6, dimensions)
    density = Density(mixed_log_gammas, (np.linalg.inv(mixing), shapes), np.linalg.norm(mixing, axis=1) / 2)
    return density, mixing @ np.log(shapes), mixing


def sample_from(density, optimum, **options):
    return batch.run(
        sample_posterior(density, [batch.run(laplace_approximation(density, optimum))], **options)
    )


def test_hmc_draws_from_a_skewed_correlated_density_in_sixty_dimensions():
    density, optimum, mixing = skewed_density(60)
    unmixing, shapes = density.data
    chains = sample_from(density, optimum, ess=2000)
    summaries = summarise({str(i): chains.points[..., i] for i in range(60)}).values()
    mean, sd, ess, rhat = np.array([[each.mean, each.sd, each.ess, each.rhat] for each in summaries]).T
    covariance = mixing * special.polygamma(1, shapes) @ mixing.T
    expected_sd = np.sqrt(np.diag(covariance))
    assert chains.converged and ess.min() >= 2000 and rhat.max() < 1.01
    assert chains.trajectories == chains.log_densities.size and chains.divergent_proportion < 0.01
    assert chains.evaluations < 25 * ess.min()
    assert np.abs((mean - mixing @ special.digamma(shapes)) / expected_sd * np.sqrt(ess)).max() < 4
    assert sd == pytest.approx(expected_sd, rel=0.07)
    points = np.concatenate(chains.points)
    assert np.corrcoef(points.T) == pytest.approx(covariance / np.outer(expected_sd, expected_sd), abs=0.09)
    skews = special.polygamma(2, shapes) / special.polygamma(1, shapes) ** 1.5
    assert stats.skew(points @ unmixing.T).mean() == pytest.approx(skews.mean(), abs=0.04)


def test_a_fixed_coordinate_does_not_move():
    density, optimum, _ = skewed_density(5)
    density = replace(density, scales=density.scales * [1, 1, 0, 1, 1])
    chains = sample_from(density, optimum)
    assert chains.converged and (chains.points[..., 2] == optimum[2]).all()


def test_an_impossible_point_has_no_part_in_the_expectations():
    def density(point, data, perturbation):
        return jnp.log(point[0]) * (1 + perturbation)

    points = np.array([[np.e], [-1]])
    states, expected = batch.run(
        Density(density, np.zeros(()), np.ones(1), perturbation_shape=()).evaluate(points)
    )
    assert (states.value.tolist(), expected) == ([pytest.approx(1), -np.inf], pytest.approx(1))


def test_a_run_that_cannot_agree_stops_and_says_so():
    sampler = Sampler(DENSITY, batch.run(find_modes(DENSITY, STARTS)), 4, np.random.default_rng(0))
    batch.run(sampler.warm_up())
    assert not batch.run(
        sampler.sample(lambda points: [points[..., 0] + np.arange(4)[:, None]], 400)
    ).converged


def test_the_diagnostics_agree_with_blackjax():
    noise = np.random.default_rng(0).normal(size=(4, 4000))
    draws = lfilter([1], [1, -0.7], noise)
    assert effective_size(draws) == pytest.approx(
        float(blackjax.diagnostics.effective_sample_size(draws)), rel=0.05
    )
    assert effective_size(np.exp(3 * draws)) == pytest.approx(16_000 * 0.3 / 1.7, rel=0.15)
    apart = noise + 0.3 * np.arange(4)[:, None]
    halves = apart.reshape(8, -1)
    assert r_hat(apart) == pytest.approx(
        float(blackjax.diagnostics.potential_scale_reduction(halves)), abs=0.003
    )
    assert r_hat(noise) < 1.002 < 1.05 < r_hat(noise * [[1], [1], [1], [3]])


def test_the_sampler_lowers_for_cuda_with_no_call_to_the_host():
    target = Target(*list(jp.example_structures().values())[:2], PairOptions())
    point = target.starts(target.library.poses[:1])[0]
    mixture = mixture_of(target.density, [Mode(point, np.eye(11), 0.0)])
    one = (target.pair, State(point, 0.0, np.zeros(11)), Tuning(mixture, 8, 0.5, 0.0), np.zeros(2, np.uint32))
    chains = jax.jit(stacked(1, sampling_program, target.density.function))
    traced = chains.trace(jax.tree.map(lambda leaf: np.stack([leaf] * 4), one))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in program
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)", program)
