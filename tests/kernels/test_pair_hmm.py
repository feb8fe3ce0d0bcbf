from collections import Counter
from functools import partial

import jax
import numpy as np
import pair_twins as twin
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import chisquare

from jaxphylo.core.pairwise import matched_pairs
from jaxphylo.core.protein import Protein
from jaxphylo.kernels.rotations import displace, log_volume, rotation_matrix, step_between
from jaxphylo.runtime.backend import compiler_options
from jaxphylo.simulation.structures import descendant, equilibrium_protein
from jaxphylo.structures.models.pair import log_posterior
from jaxphylo.structures.options import PairOptions
from jaxphylo.structures.pair import alignments
from jaxphylo.structures.pair.target import Target

RATES = {"lambda": 0.0497, "mu": 0.05, "sigma2": 0.7, "theta": 0.005}
value = jax.jit(lambda point, pair: pair.log_likelihood(point), compiler_options=compiler_options())


@partial(jax.jit, compiler_options=compiler_options())
def gradients(point, pair, perturbation):
    """The log posterior, with its gradients in a step and in the perturbation."""
    at = jax.value_and_grad(lambda step, added: log_posterior(displace(point, step), pair, added), (0, 1))
    return at(np.zeros(11), perturbation)


def posed(first, second, rates, turn=(0.01, -0.02, 0.005), **options):
    """The package's point and pair, and the twin's emissions and transitions."""
    target = Target(first, second, PairOptions("CS2012", centre=False, **options))
    t, birth, death, sigma2, theta = rates
    rotation, shift = Rotation.from_rotvec(turn), second.coordinates.mean(0) + 0.05
    logs = np.log([t, death, birth / (death - birth), sigma2, theta])
    point = np.concatenate([logs, shift, rotation.as_quat(scalar_first=True)])
    moved = rotation.apply(second.coordinates - second.coordinates.mean(0)) + shift
    uses = {"letters": not options.get("structure_only"), "atoms": not options.get("sequence_only")}
    emissions = twin.log_emissions(first.sequence, second.sequence, first.coordinates, moved, rates, **uses)
    return point, target.pair, emissions, twin.log_transitions(t, birth, death)


def tiny(n, m, **options):
    random = np.random.default_rng(n + m)
    first, second = (equilibrium_protein(length, {"sigma2": 1, "theta": 0.5}, random) for length in (n, m))
    return posed(first, second, (0.8, 0.5, 0.7, 1.0, 0.4), (0.3, -1.0, 2.0), **options)


@pytest.mark.parametrize("options", [{}, {"sequence_only": True}, {"structure_only": True}])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 4), (4, 2), (4, 5)])
def test_the_sum_and_the_match_probabilities_agree_with_enumeration(n, m, options):
    point, pair, *model = tiny(n, m, **options)
    paths = twin.every_path(n, m)
    logs = np.array([twin.log_path(path, *model) for path in paths])
    total, expected = np.logaddexp.reduce(logs), np.zeros((32, 32))
    for path, log in zip(paths, logs, strict=True):
        expected[matched_pairs(np.array(path))] += np.exp(log - total)
    assert value(point, pair) == pytest.approx(total, rel=1e-12)
    assert gradients(point, pair, np.zeros((32, 32)))[1][1] == pytest.approx(expected, abs=1e-12)
    scores = alignments.log_probabilities(list(map(np.array, paths)), point[None], pair)
    assert scores == pytest.approx(logs - total, abs=1e-10)


@pytest.mark.slow
def test_drawn_alignments_follow_the_enumerated_posterior():
    point, pair, *model = tiny(2, 3)
    random, paths = np.random.default_rng(0), twin.every_path(2, 3)
    counts = Counter(tuple(pair.draw_columns(point, random).tolist()) for _ in range(6000))
    weights = np.exp([twin.log_path(path, *model) for path in paths])
    assert chisquare([counts[path] for path in paths], 6000 * weights / weights.sum()).pvalue > 0.001


def test_the_decoded_alignment_has_the_highest_expected_accuracy():
    def accuracy(path, matches):
        i, j = matched_pairs(np.array(path))
        alone = np.delete(1 - matches.sum(1), i).sum() + np.delete(1 - matches.sum(0), j).sum()
        return 2 * matches[i, j].sum() + alone

    for seed in range(20):
        matches = np.random.default_rng(seed).dirichlet(np.full(5, 0.3), 3)[:, :4] * 0.7
        best = max(accuracy(path, matches) for path in twin.every_path(3, 4))
        assert accuracy(alignments.most_accurate(matches), matches) == pytest.approx(best)


def large_pair(kind, length):
    random = np.random.default_rng(length)
    first = equilibrium_protein(length, RATES, random)
    if kind == "repetitive":
        first = Protein(
            "repeats", first.sequence[:5] * (length // 5), np.tile(first.coordinates[:5], (length // 5, 1))
        )
    seconds = {
        "related": lambda: descendant(first, 1.0, RATES, random)[0],
        "unrelated": lambda: equilibrium_protein(length, RATES, random),
        "half": lambda: Protein("half", first.sequence[length // 2 :], first.coordinates[length // 2 :]),
        "scrap": lambda: Protein("scrap", first.sequence[-25:-5], first.coordinates[-25:-5]),
    }
    return first, seconds.get(kind, lambda: first)()


KINDS = ["related", "unrelated", "identical", "repetitive", "half", "scrap"]
SIZES = [(kind, length, t) for kind in KINDS for length in (30, 300) for t in (1e-3, 1.0, 50.0)]


@pytest.mark.parametrize(
    ("kind", "length", "t"),
    SIZES
    + [
        pytest.param(kind, 2000, t, marks=pytest.mark.slow)
        for kind, t in zip(KINDS, [1.0, 1e-3, 50.0, 1e-3, 0.1, 1.0], strict=True)
    ],
)
def test_the_sum_agrees_with_three_states_in_log_space(kind, length, t):
    point, pair, *model = posed(*large_pair(kind, length), (t, *RATES.values()))
    assert value(point, pair) == pytest.approx(twin.three_state_sum(*model), rel=1e-8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("t", [0.05, 20.0])
def test_the_gradient_agrees_with_finite_differences(kind, t):
    point, pair, *_ = posed(*large_pair(kind, 30), (t, *RATES.values()))
    perturbation = np.zeros((len(pair.first.present), len(pair.second.present)))
    above, below = (
        [gradients(displace(point, step), pair, perturbation)[0] for step in h * np.eye(11)]
        for h in (1e-5, -1e-5)
    )
    expected = (np.array(above) - np.array(below)) / 2e-5
    assert gradients(point, pair, perturbation)[1][0] == pytest.approx(expected, rel=1e-5, abs=1e-4)


def test_steps_between_rotations_are_reversible_and_have_the_uniform_density():
    random = np.random.default_rng(0)
    turns = Rotation.random(20_000, rng=random)
    points = turns.as_quat(scalar_first=True)
    close = partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-12)
    close(rotation_matrix(points), turns.as_matrix())
    steps = step_between(points[0], points)
    close(rotation_matrix(displace(points[0], steps)), turns.as_matrix())
    close(displace(displace(points, steps), -steps), points)
    # The density integrates to 8π² over all steps, so this estimates the volume of a ball.
    inside = np.linalg.norm(steps, axis=1) < 3
    assert np.mean(inside * np.exp(-log_volume(steps))) * 8 * np.pi**2 == pytest.approx(36 * np.pi, rel=0.03)
