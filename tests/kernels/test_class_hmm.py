from collections import Counter

import jax
import numpy as np
import pair_twins as twin
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import chisquare

import jaxphylo as jp
from jaxphylo.core.pairwise import matched_pairs
from jaxphylo.kernels.bands import band_around, by_cell, whole_band
from jaxphylo.kernels.rotations import displace
from jaxphylo.runtime.backend import compiler_options
from jaxphylo.runtime.scheduler import run
from jaxphylo.simulation.structures import descendant, equilibrium_protein
from jaxphylo.structures.models.core3 import fitted_constants
from jaxphylo.structures.models.pair import expectations_program
from jaxphylo.structures.options import PairOptions
from jaxphylo.structures.pair import alignments
from jaxphylo.structures.pair.target import Target

RATES = {"lambda": 0.0497, "mu": 0.05, "sigma2": 0.7, "theta": 0.005}
ALPHA, BETA = list(jp.example_structures().values())[:2]
value = jax.jit(lambda point, pair: pair.log_likelihood(point), compiler_options=compiler_options())


def posed(first, second, rates, use_dihedrals=False):
    """The package's target and point, and the twin's emissions and transitions."""
    t, birth, death, sigma2, theta = rates
    rotation, shift = Rotation.from_rotvec([0.01, -0.02, 0.005]), second.coordinates.mean(0) + 0.05
    logs = np.log([t, death, birth / (death - birth), sigma2, theta])
    point = np.concatenate([logs, shift, rotation.as_quat(scalar_first=True)])
    moved = rotation.apply(second.coordinates - second.coordinates.mean(0)) + shift
    model = twin.class_model(
        first.sequence, second.sequence, first.coordinates, moved, rates, fitted_constants(), use_dihedrals
    )
    return Target(first, second, PairOptions(centre=False)), point, *model


def tiny(n, m):
    first, second = (
        jp.Protein("piece", ALPHA.sequence[a:b], ALPHA.coordinates[a:b] - ALPHA.coordinates[3])
        for a, b in ((1, 1 + n), (2, 2 + m))
    )
    return posed(first, second, (1.5, 0.2, 0.3, 4.0, 0.1), True)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 4), (4, 2), (4, 4)])
def test_the_sum_and_each_classs_matches_agree_with_enumeration(n, m):
    target, point, *model = tiny(n, m)
    paths = twin.every_path(n, m)
    ways = [list(twin.log_class_paths(path, *model)) for path in paths]
    logs = np.array([np.logaddexp.reduce([log for _, log in each]) for each in ways])
    total, expected = np.logaddexp.reduce(logs), np.zeros((3, n, m))
    for path, each in zip(paths, ways, strict=True):
        for states, log in each:
            expected[[s for s in states if s < 3], *matched_pairs(np.array(path))] += np.exp(log - total)
    pair = target.pair.with_dihedrals()
    assert value(point, pair) == pytest.approx(total, rel=1e-6)
    assert run(target.evaluate(point[None], pair))[1] == pytest.approx(expected, abs=1e-6)
    scores = alignments.log_probabilities(list(map(np.array, paths)), point[None], pair)
    assert scores == pytest.approx(logs - total, abs=1e-5)


def test_stacked_jobs_sum_the_matches_at_only_their_own_points_of_finite_density():
    target, point, *_ = tiny(4, 4)
    points = np.array([[point, np.full(12, np.nan), point], [point] * 3])
    program = jax.vmap(expectations_program(), ((None, 0, 0),))
    values, sums = jax.jit(program, compiler_options=compiler_options(0))(
        (target.pair, points, np.array([3, 1]))
    )
    states, expected = run(target.density.evaluate(point[None]))
    assert np.array_equal(np.isfinite(values), [[True, False, True], [True, False, False]])
    assert np.asarray(values[:, 0]) == pytest.approx(states.value[0])
    assert np.allclose(sums, [2 * expected, expected])


@pytest.mark.slow
def test_drawn_alignments_follow_the_enumerated_posterior():
    target, point, *model = tiny(2, 2)
    random, paths, pair = np.random.default_rng(0), twin.every_path(2, 2), target.pair.with_dihedrals()
    counts = Counter(tuple(pair.draw_columns(point, random).tolist()) for _ in range(2000))
    weights = np.array([sum(np.exp(log) for _, log in twin.log_class_paths(path, *model)) for path in paths])
    assert chisquare([counts[path] for path in paths], 2000 * weights / weights.sum()).pvalue > 0.001


def large_pair(kind, length):
    random = np.random.default_rng(length)
    first = equilibrium_protein(length, RATES, random)
    pieces = {"identical": slice(None), "half": slice(length // 2, None), "scrap": slice(-25, -5)}
    if kind in pieces:
        return first, jp.Protein(kind, first.sequence[pieces[kind]], first.coordinates[pieces[kind]])
    return first, descendant(first, 1.0, RATES, random)[0] if kind == "related" else equilibrium_protein(
        length, RATES, random
    )


@pytest.mark.parametrize(
    ("kind", "length", "t"),
    [
        *(
            (kind, 300, t)
            for kind in ("related", "unrelated", "identical", "half", "scrap")
            for t in (1e-3, 1.0, 50.0)
        ),
        pytest.param("identical", 1500, 0.01, marks=pytest.mark.slow),
        pytest.param("scrap", 3000, 1.0, marks=pytest.mark.slow),
    ],
)
def test_the_sum_agrees_with_five_states_in_log_space_in_either_order(kind, length, t):
    pair = large_pair(kind, length)
    for first, second in {pair, pair[::-1]} if kind in ("half", "scrap") else [pair]:
        target, point, *model = posed(first, second, (t, *RATES.values()))
        assert value(point, target.pair) == pytest.approx(twin.five_state_sum(*model), rel=1e-8)


def test_a_band_keeps_the_value_and_its_gradient_agrees_with_finite_differences():
    target = Target(ALPHA, BETA, PairOptions())
    point = target.starts(target.library.poses[:1])
    whole, matches = run(target.evaluate(point, target.pair.with_dihedrals()))
    banded = target.pair.with_dihedrals().banded(matches)
    nudges = np.vstack([np.zeros(11), 1e-5 * np.eye(11), -1e-5 * np.eye(11)])
    found, _ = run(target.density_of(banded).evaluate(displace(point, nudges)))
    assert (len(banded.band.lanes), found.value[0]) == (24, pytest.approx(whole[0], abs=1e-3))
    assert found.gradient[0] == pytest.approx(
        (found.value[1:12] - found.value[12:]) / 2e-5, rel=1e-5, abs=1e-4
    )


def test_the_likelihood_is_the_same_whichever_chain_is_first():
    forward, backward = Target(ALPHA, BETA, PairOptions()), Target(BETA, ALPHA, PairOptions())
    (point,) = forward.starts(forward.library.poses[:1])
    inverse = Rotation.from_quat(point[8:], scalar_first=True).inv()
    opposite = np.concatenate([point[:5], -inverse.apply(point[5:8]), inverse.as_quat(scalar_first=True)])
    assert value(point, forward.pair.with_dihedrals()) == pytest.approx(
        float(value(opposite, backward.pair.with_dihedrals())), rel=1e-12
    )


def test_a_band_holds_every_cell_of_a_path_with_long_gaps():
    random = np.random.default_rng(0)
    for _ in range(50):
        columns = np.repeat(random.choice(3, 12, p=[0.6, 0.2, 0.2]), random.integers(1, 12, 12))
        i, j = (np.append(0, np.cumsum(columns != gap)) for gap in (2, 1))
        likely = np.zeros((i[-1], j[-1]), bool)
        likely[matched_pairs(columns)] = True
        band = band_around(likely, len(whole_band(*likely.shape).offsets), (16, 24, 64))
        assert by_cell(
            np.ones((len(band.offsets), 8, 1, len(band.lanes))), band, int(i[-1]) + 1, int(j[-1]) + 1
        )[0, i, j].all()
