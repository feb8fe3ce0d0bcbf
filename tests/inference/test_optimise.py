from threading import Event

import jax.numpy as jnp
import numpy as np
import pytest

from jaxphylo.inference.intervals import Z_95, profile_interval
from jaxphylo.inference.lbfgs import Settings
from jaxphylo.inference.optimise import Objective, Optimisation, optimise_on_host, step_program
from jaxphylo.runtime.jobs import together
from jaxphylo.runtime.scheduler import run

COVARIANCE = np.array([[0.04, 0.03, 0], [0.03, 0.09, 0.02], [0, 0.02, 0.25]])


def gaussian(point, centre, precision):
    return -(point - centre) @ precision @ (point - centre) / 2


def plateau(point, centre, precision):
    return -jnp.exp(point[0]) - point[1:] @ point[1:]


def optimisation(centre=(1, 2, 3), function=gaussian, scales=(1, 1, 1), high=9, **settings):
    objective = Objective(function, np.array(centre, float), np.linalg.inv(COVARIANCE), 1)
    return Optimisation(
        objective,
        Settings(np.zeros(3), np.array(scales, float), np.full(3, -9.0), np.full(3, high * 1.0), **settings),
    )


def optimum(task):
    return (yield [task])[0]


def test_plans_run_together_get_their_own_answers():
    centres = np.random.default_rng(0).normal(size=(5, 3))
    optima = run(together(optimum(optimisation(centre)) for centre in centres))
    assert all(top.converged for top in optima)
    np.testing.assert_allclose([top.point for top in optima], centres, atol=2e-3)


@pytest.mark.parametrize(("settings", "held"), [({"scales": (1, 1, 0)}, 0), ({"high": 2.5}, 2.5)])
def test_a_fixed_or_bounded_coordinate_gives_the_conditional_optimum(settings, held):
    top = run(optimum(optimisation(**settings)))
    np.testing.assert_allclose(top.point, [1, 2 + 0.02 / 0.25 * (held - 3), held], atol=2e-3)


def test_a_spent_budget_is_not_convergence():
    top = run(optimum(optimisation(budget=2)))
    assert (top.evaluations, top.converged) == (2, False)


@pytest.mark.parametrize(
    ("error", "most_exact"),
    [
        (lambda point: 0, 1),
        (lambda point: 0.05 * np.sin(1e6 * point[0]), 8),
        (lambda point: 0 if point[2] < 2 else np.nan, 15),
        (lambda point: np.nan, 20),
    ],
    ids=["none", "noise", "no value near the optimum", "no value at all"],
)
def test_a_rough_function_saves_exact_evaluations_and_never_decides_the_answer(error, most_exact):
    precision, calls = np.linalg.inv(COVARIANCE), []

    def evaluate(point, added=0):
        offset = np.asarray(point)[:3] - [1, 2, 3]
        return np.array(added - offset @ precision @ offset / 2 - 1e6), np.pad(-precision @ offset, (0, 317))

    found = optimise_on_host(
        lambda point: calls.append(point) or evaluate(point),
        step_program(320),
        320,
        optimisation().settings,
        Event(),
        lambda point: evaluate(point, 1 + error(np.asarray(point))),
    )
    assert found.converged and found.value == evaluate(found.point)[0] and len(calls) <= most_exact
    np.testing.assert_allclose(found.point, [1, 2, 3], atol=2e-3)


def test_a_gaussian_has_the_usual_interval():
    interval = run(profile_interval(optimisation(), run(optimum(optimisation())), 1))
    assert interval[:3] == pytest.approx((0.3, 2 - Z_95 * 0.3, 2 + Z_95 * 0.3), rel=3e-3)


def test_a_plateau_has_an_open_end():
    flat = optimisation(function=plateau)
    interval = run(profile_interval(flat, run(optimum(flat)), 0))
    assert (interval.low, interval.high) == pytest.approx((-np.inf, np.log(Z_95**2 / 2)), abs=0.01)


def trapping(point, centre, precision):
    """Beyond x = 0.3, y runs onto a plateau, which then keeps it whatever x is."""
    x, y = point[0], point[1]
    return (
        -8 * x**2
        - 400 * x**4
        - 6 * jnp.tanh(y) ** 2
        - 200 * jnp.maximum(x - 0.3, 0) ** 2 * (9 - y) ** 2
        - point[2] ** 2
    )


def test_an_interval_is_not_cut_short_by_an_optimum_found_far_outside_it():
    task = optimisation(function=trapping)
    interval = run(profile_interval(task, run(optimum(task)), 0))
    assert interval.high == pytest.approx(-interval.low, rel=0.01)
