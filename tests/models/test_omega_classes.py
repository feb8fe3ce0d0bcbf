import itertools
from functools import partial

import jax
import jax.flatten_util
import numpy as np
import pytest
import twins
from scipy.interpolate import make_interp_spline
from scipy.linalg import expm
from scipy.stats import beta

import jaxphylo as jp
from jaxphylo.io.trees import parse_newick
from jaxphylo.models import surrogate
from jaxphylo.models.beta import beta_quantiles
from jaxphylo.runtime.backend import compiler_options

# These programs run only a few times, so are not worth optimising.
jit = partial(jax.jit, compiler_options=compiler_options(0))
LEVELS = (np.arange(10) + 0.5) / 10
# The root's two branches differ in label, so they must be kept apart.
TREE = "((a:0.2,b:0.4):0.3 #1,(c:0.1,(d:0.3,e:0.25 #2):0.2):0.15);"
ROWS = jp.Alignment.from_rows(
    {"a": "ATGAAACCC", "b": "ATGAGACCA", "c": "MKP", "d": "CTGAAG---", "e": "ATGGANTCC"}
)


def test_beta_quantiles_and_their_slopes_agree_with_scipy_over_the_whole_range():
    def function(logs):
        return beta_quantiles(*jax.numpy.exp(logs), LEVELS)

    quantiles, slopes = jit(function), jit(jax.jacrev(function))
    for logs in map(np.log, itertools.product([0.005, 0.0123, 0.4, 1, 7, 99], repeat=2)):
        assert quantiles(logs) == pytest.approx(beta.ppf(LEVELS, *np.exp(logs)), abs=1e-9)
        expected = twins.central_differences(lambda x: beta.ppf(LEVELS, *np.exp(x)), logs, 1e-6)
        assert pytest.approx(expected, abs=1e-5, rel=1e-4) == slopes(logs).T


def plainly(tree, weights, omegas_by_label):
    """Each class's ω by branch label, with every label's branches scaled at its own mean ω."""
    equal = np.full(61, 1 / 61)
    silent = np.equal.outer(*[[twins.AMINO_ACID[codon] for codon in twins.CODONS]] * 2) & ~np.eye(
        61, dtype=bool
    )

    def rates(omega, mean):
        own, at_mean = (twins.m0_rates(each, 2, equal) for each in (omega, mean))
        return own * at_mean[silent].sum() / own[silent].sum()

    tips = [twins.codon_sets(ROWS.rows[ROWS.names.index(name)], name == "c") for name in tree.tip_names]
    total = 0
    for index, weight in enumerate(weights):
        by_label = {
            label: rates(each[index], np.dot(weights, each)) for label, each in omegas_by_label.items()
        }
        steps = [
            expm(by_label.get(label, by_label[""]) * t)
            for label, t in zip(tree.labels, tree.lengths[:-1], strict=False)
        ]
        total += weight * np.exp(twins.pruned(tree, steps, equal, tips))
    return np.log(total).sum()


@pytest.mark.parametrize(
    ("model", "values", "weights", "omegas"),
    [
        ("M2a", {"p0": 0.5, "p1": 0.3, "omega0": 0.1, "omega2": 4}, [0.5, 0.3, 0.2], {"": [0.1, 1, 4]}),
        pytest.param(
            "M8",
            {"p0": 0.8, "p": 0.5, "q": 2, "omega_s": 3},
            [0.08] * 10 + [0.2],
            {"": [*beta.ppf(LEVELS, 0.5, 2), 3]},
            marks=pytest.mark.slow,
        ),
        ("branch", {"omega": 0.2, "omega_1": 2, "omega_2": 0.7}, [1], {"": [0.2], "1": [2], "2": [0.7]}),
        (
            "branch-site",
            {"p0": 0.6, "p1": 0.2, "omega0": 0.1, "omega2": 5},
            [0.6, 0.2, 0.15, 0.05],
            {"": [0.1, 1, 0.1, 1], "1": [0.1, 1, 5, 5]},
        ),
    ],
)
def test_the_likelihood_agrees_with_a_plain_twin_and_its_gradient_with_differences(
    model, values, weights, omegas
):
    tree = TREE.replace("#2", "") if model == "branch-site" else TREE
    function, params = jp.likelihood(ROWS, tree, model, freqs="equal")
    params["log_kappa"], left = np.log(2.0), 1
    for name, value in values.items():
        if f"logit_{name}" in params:
            params[f"logit_{name}"], left = np.log(value / (left - value)), left - value
        else:
            params[f"log_{name}"] = np.log(float(value))
    flat, unflatten = jax.flatten_util.ravel_pytree(params)

    both = jit(jax.value_and_grad(lambda point: function(unflatten(point))))
    value, gradient = both(flat)
    assert value == pytest.approx(plainly(parse_newick(TREE), weights, omegas), rel=1e-10)
    assert gradient == pytest.approx(twins.central_differences(lambda point: both(point)[0], flat), abs=1e-6)


def test_the_surrogates_spline_is_scipys():
    nodes, places = np.log(surrogate.OMEGA_NODES), np.linspace(-13, 4.5, 50)
    expected = make_interp_spline(nodes, np.eye(len(nodes)), surrogate.DEGREE)(places)
    np.testing.assert_allclose(jit(surrogate._spline_weights)(places), expected, atol=1e-8)
