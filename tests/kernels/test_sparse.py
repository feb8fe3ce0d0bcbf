"""Powers of a matrix by sparse products, and their gradient, against NumPy."""

import jax
import numpy as np
import pytest
from numpy.linalg import matrix_power

import jaxphylo as jp
from jaxphylo.kernels.sparse import find_sparsity
from jaxphylo.kernels.transitions import fill_powers, pull_back_powers
from jaxphylo.runtime.backend import on_accelerator
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import pose

pytestmark = pytest.mark.skipif(on_accelerator(), reason="an accelerator has only dense products")

RANDOM = np.random.default_rng(0)
SINGLE = np.pad(jp.models.codons().differences == 1, (0, 3))
TERMS = 5


@jax.jit
def kernel(rates, jump, by_powers):
    sparsity = find_sparsity(rates)
    powers = fill_powers(jax.numpy.zeros_like(by_powers), jump, TERMS, sparsity)
    return sparsity.is_sparse, powers[:TERMS], pull_back_powers(jump, by_powers, TERMS, sparsity)


def with_one_more(row, column):
    pattern = SINGLE.copy()
    assert not pattern[row, column]
    pattern[row, column] = True
    return pattern


FULL_ROW = SINGLE.sum(1).argmax()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (SINGLE, True),
        (np.triu(SINGLE), True),
        (np.zeros_like(SINGLE), True),
        (with_one_more(FULL_ROW, 63), False),
        (with_one_more(63, FULL_ROW), False),
        (~np.eye(64, dtype=bool), False),
    ],
    ids=["single changes", "one way", "none", "a long row", "a long column", "dense"],
)
def test_powers_and_their_gradient_at_every_entry_agree_with_numpy(pattern, expected):
    rates, by_powers = RANDOM.random((64, 64)) * pattern / 10, RANDOM.normal(size=(8, 64, 64))
    jump = rates + np.diag(RANDOM.random(64))
    is_sparse, powers, gradient = kernel(rates, jump, by_powers)
    assert is_sparse == expected
    np.testing.assert_allclose(powers, [matrix_power(jump, k) for k in range(TERMS)], rtol=1e-12)
    terms = (
        matrix_power(jump.T, left) @ by_powers[k] @ matrix_power(jump.T, k - 1 - left)
        for k in range(TERMS)
        for left in range(k)
    )
    np.testing.assert_allclose(gradient, sum(terms), atol=1e-9)


@pytest.mark.parametrize(("model", "expected"), [("M0", True), ("MG94", True), ("MG94-2H", False)])
def test_a_fits_rates_are_sparse_if_its_model_has_only_single_changes(model, expected):
    options = Options(model)
    problem = pose(prepare(*jp.example("globin"), options), options)
    assert find_sparsity(problem.bound.at(problem.settings.start).process.rates).is_sparse == expected


def test_the_second_derivative_follows_a_rate_away_from_zero():
    rates, by_powers = RANDOM.random((64, 64)) * SINGLE / 10, RANDOM.normal(size=(8, 64, 64))
    direction = RANDOM.random((64, 64))

    def outputs(jump):
        return kernel(jump, jump, by_powers)[1:]

    slopes = jax.jvp(outputs, (rates,), (direction,))[1]
    above, below = (outputs(rates + step * direction) for step in (1e-6, -1e-6))
    for slope, high, low in zip(slopes, above, below, strict=True):
        np.testing.assert_allclose(slope, (high - low) / 2e-6, atol=1e-5)


def test_a_small_matrix_has_only_dense_products():
    assert find_sparsity(np.zeros((24, 24))) is None
