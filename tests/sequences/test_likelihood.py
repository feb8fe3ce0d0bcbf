import jax
import numpy as np
import optax
import pytest
import twins
from jax.flatten_util import ravel_pytree

import jaxphylo as jp
from jaxphylo.io.trees import parse_newick

TREE = parse_newick("((a:0.1,b:0.3):0.05,c:0.2,d:0.4);")
ROWS = {"a": "ATGAAACCNTGG---", "b": "ATGAAGCC-TGTGCA", "c": "MRPWX", "d": "CTGAAACATTGGGCC"}


@pytest.fixture(scope="module")
def flat():
    function, params = jp.likelihood(ROWS, TREE, freqs="equal", gamma=3)
    point, unravel = ravel_pytree(params)
    return jax.jit(lambda point: function(unravel(point))), np.array(point)


def test_mixed_ambiguous_sequences_agree_with_numpy(flat):
    function, point = flat
    point = np.concatenate([np.log([0.6, 3.1, 0.2]), point[3:]])
    alignment = jp.Alignment.from_rows(ROWS)
    expected = twins.m0_log_likelihood(alignment, TREE, 0.2, 3.1, class_rates=twins.gamma_means(0.6, 3))
    assert function(point) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("zeros", [[], [3, 5]])
def test_gradient_and_hessian_agree_with_finite_differences(flat, zeros):
    function, point = flat[0], flat[1].copy()
    point[zeros] = 0
    gradient = jax.jit(jax.grad(function))
    np.testing.assert_allclose(gradient(point), twins.central_differences(function, point), atol=1e-6)
    hessian = jax.jit(jax.hessian(function))(point)
    np.testing.assert_allclose(hessian, twins.central_differences(gradient, point), atol=1e-5, rtol=1e-6)


def test_vmap_and_forward_mode(flat):
    function, point = flat
    points = point * np.array([[0.5], [1], [9]])
    np.testing.assert_allclose(jax.vmap(function)(points), [function(each) for each in points], rtol=1e-12)
    np.testing.assert_allclose(jax.jacfwd(function)(point), jax.grad(function)(point), rtol=1e-10)


def test_optax_reaches_the_fits_optimum():
    alignment, tree = jp.example("globin")
    function, params = jp.likelihood(alignment, tree)
    solver = optax.adam(optax.cosine_decay_schedule(0.05, 300))

    def step(carry, _):
        params, state = carry
        updates, state = solver.update(jax.grad(lambda p: -function(p))(params), state)
        return (optax.apply_updates(params, updates), state), None

    (params, _), _ = jax.lax.scan(step, (params, solver.init(params)), length=300)
    assert function(params) == pytest.approx(-3048.7714, abs=0.01)


def test_candidate_alignments_are_scored_in_one_call():
    candidates = [ROWS, ROWS | {"a": "ATG---AAACCNTGG"}, {name: row * 2 for name, row in ROWS.items()}]
    function, params = jp.likelihood(candidates, TREE, freqs="equal", fix={"omega": 0.2, "kappa": 3})
    expected = [twins.m0_log_likelihood(jp.Alignment.from_rows(rows), TREE, 0.2, 3) for rows in candidates]
    np.testing.assert_allclose(function(params), expected, rtol=1e-10)


def test_candidates_must_share_their_sequences():
    with pytest.raises(jp.InputError, match="same sequences"):
        jp.likelihood([ROWS, {name: ROWS[name] for name in "abd"}], TREE)


@pytest.mark.parametrize(
    "newick", ["((c:0.2,d:0.4):0.01,(b:0.3,a:0.1):0.04);", "(a:0.1,b:0.3,(d:0.4,c:0.2):0.05);"]
)
def test_the_roots_place_and_the_order_of_sequences_do_not_matter(newick):
    function, params = jp.likelihood(dict(reversed(ROWS.items())), newick, freqs="equal", fix_branches=True)
    expected = twins.m0_log_likelihood(jp.Alignment.from_rows(ROWS), TREE, 0.3, 2.5)
    assert function(params) == pytest.approx(expected, rel=1e-10)


def test_params_that_are_misspelt_missing_or_misshapen_are_refused():
    function, params = jp.likelihood(*jp.example(), "M0")
    for wrong, message in (
        (params | {"log_omgea": 0.0}, "'log_omgea', which is no free parameter"),
        ({"log_omega": 0.0}, "lacks 'log_kappa'"),
        (params | {"sqrt_lengths": 0.1}, "has the shape"),
    ):
        with pytest.raises(jp.InputError, match=message):
            function(wrong)
