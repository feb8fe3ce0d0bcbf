from functools import partial

import jax
import numpy as np
import optax
import pytest
import twins
from jax.flatten_util import ravel_pytree

import jaxphylo as jp
from jaxphylo.io.trees import parse_newick
from jaxphylo.runtime.backend import compiler_options

TREE = parse_newick("((a:0.1,b:0.3):0.05,c:0.2,d:0.4);")
ROWS = {"a": "ATGAAACCNTGG---", "b": "ATGAAGCC-TGTGCA", "c": "MRPWX", "d": "CTGAAACATTGGGCC"}

BASES = {"a": "ATGAAACCNTGG---", "b": "ATGAAGCC-TGTGCA", "c": "ATGCGRCCYTGGNNN", "d": "CTGAAACATTGGGCC"}
# These programs run only a few times, so are not worth optimising.
jit = partial(jax.jit, compiler_options=compiler_options(0))


def flattened(*arguments, **options):
    function, params = jp.likelihood(*arguments, **options)
    point, unravel = ravel_pytree(params)
    return lambda point: function(unravel(point)), np.array(point)


@pytest.fixture(scope="module")
def flat():
    return flattened(ROWS, TREE, freqs="equal", gamma=3)


@pytest.fixture(scope="module")
def value(flat):
    return jit(flat[0])


@pytest.fixture(scope="module")
def gradient(flat):
    return jit(jax.grad(flat[0]))


def with_zero_lengths(point):
    """The point itself, and the point with two of its five branches at zero."""
    return point, np.where(np.isin(np.arange(len(point)) - len(point), [-5, -3]), 0, point)


def test_mixed_ambiguous_sequences_agree_with_numpy(flat, value):
    point = np.concatenate([np.log([0.6, 3.1, 0.2]), flat[1][3:]])
    alignment = jp.Alignment.from_rows(ROWS)
    expected = twins.m0_log_likelihood(alignment, TREE, 0.2, 3.1, class_rates=twins.gamma_means(0.6, 3))
    assert value(point) == pytest.approx(expected, rel=1e-9)


def test_the_gradient_and_its_derivative_agree_with_finite_differences(flat, value, gradient):
    """Each column of a codon model's Hessian takes a second, so one direction that mixes them all is used."""
    function, start = flat
    direction = np.random.default_rng(0).uniform(1, 2, len(start))
    along = jit(lambda point: jax.jvp(jax.grad(function), (point,), (direction,))[1])
    for point in with_zero_lengths(start):
        np.testing.assert_allclose(gradient(point), twins.central_differences(value, point), atol=1e-6)
        expected = direction @ twins.central_differences(gradient, point)
        np.testing.assert_allclose(along(point), expected, atol=1e-5, rtol=1e-6)


@pytest.mark.slow
def test_the_hessian_agrees_with_finite_differences():
    function, start = flattened(BASES, TREE, "HKY", gamma=3)
    gradient, hessian = jit(jax.grad(function)), jit(jax.hessian(function))
    for point in with_zero_lengths(start):
        expected = twins.central_differences(gradient, point)
        np.testing.assert_allclose(hessian(point), expected, atol=1e-5, rtol=1e-6)


def test_vmap_and_forward_mode(flat, value, gradient):
    function, point = flat
    points = point * np.array([[0.5], [1], [9]])
    np.testing.assert_allclose(jit(jax.vmap(function))(points), list(map(value, points)), rtol=1e-12)
    np.testing.assert_allclose(jit(jax.jacfwd(function))(point), gradient(point), rtol=1e-10)


@pytest.mark.slow
def test_optax_reaches_the_fits_optimum():
    alignment, tree = jp.example("globin")
    function, params = jp.likelihood(alignment, tree)
    solver = optax.adam(optax.cosine_decay_schedule(0.05, 300))

    @partial(jax.jit, compiler_options=compiler_options())
    def step(params, state):
        loss, gradient = jax.value_and_grad(lambda p: -function(p))(params)
        updates, state = solver.update(gradient, state)
        return optax.apply_updates(params, updates), state, loss

    state = solver.init(params)
    for _ in range(300):
        params, state, loss = step(params, state)
    assert -loss == pytest.approx(-3048.7714, abs=0.01)


def test_candidate_alignments_are_scored_in_one_call():
    candidates = [ROWS, ROWS | {"a": "ATG---AAACCNTGG"}, {name: row * 2 for name, row in ROWS.items()}]
    function, params = jp.likelihood(candidates, TREE, freqs="equal", fix={"omega": 0.2, "kappa": 3})
    expected = [twins.m0_log_likelihood(jp.Alignment.from_rows(rows), TREE, 0.2, 3) for rows in candidates]
    np.testing.assert_allclose(jit(function)(params), expected, rtol=1e-10)


def test_candidates_must_share_their_sequences():
    with pytest.raises(jp.InputError, match="same sequences"):
        jp.likelihood([ROWS, {name: ROWS[name] for name in "abd"}], TREE)


@pytest.mark.parametrize(
    "newick", ["((c:0.2,d:0.4):0.01,(b:0.3,a:0.1):0.04);", "(a:0.1,b:0.3,(d:0.4,c:0.2):0.05);"]
)
def test_the_roots_place_and_the_order_of_sequences_do_not_matter(newick):
    function, params = jp.likelihood(dict(reversed(ROWS.items())), newick, freqs="equal", fix_branches=True)
    expected = twins.m0_log_likelihood(jp.Alignment.from_rows(ROWS), TREE, 0.3, 2.5)
    assert jit(function)(params) == pytest.approx(expected, rel=1e-10)


def test_params_that_are_misspelt_missing_or_misshapen_are_refused():
    function, params = jp.likelihood(*jp.example(), "M0")
    for wrong, message in (
        (params | {"log_omgea": 0.0}, "'log_omgea', which is no free parameter"),
        ({"log_omega": 0.0}, "lacks 'log_kappa'"),
        (params | {"sqrt_lengths": 0.1}, "has the shape"),
    ):
        with pytest.raises(jp.InputError, match=message):
            function(wrong)
