"""A user's JAX function as a model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import twins
from scipy.linalg import expm

import jaxphylo as jp
from jaxphylo.io.trees import parse_newick
from jaxphylo.models.codon import DOUBLE, with_double_changes

GLOBIN, TREE = jp.example("globin")
BASES, CODONS = list("ACGT"), jp.models.codons()
IS_TRANSITION = np.add.outer(range(4), range(4)) % 2 == 0
EQUAL = np.full(4, 0.25)
ROOTED = "((a:0.3,b:0.1):0.4,(c:0.5,(d:0.2,e:0.3):0.2):0.1);"
CYCLE = np.roll(np.eye(4), 1, axis=1)

K80 = jp.RateModel(
    BASES, {"ratio": 2.0}, lambda params: (jnp.where(IS_TRANSITION, params["ratio"], 1), EQUAL)
)
# Irreversible, with an array, a proportion and frequencies at the root that are not stationary.
DRIFT = jp.RateModel(
    BASES,
    {"forward": [6.0, 3, 9, 5], "gc": jp.Parameter(0.8, 0, 1)},
    lambda p: (0.5 + CYCLE * p["forward"][:, None], jnp.where(np.array([0, 1, 1, 0]), p["gc"], 1 - p["gc"])),
    name="drift",
)


def own_m0(params, frequencies):
    rates = jnp.where(CODONS.transition, params["ts"], 1) * jnp.where(CODONS.nonsynonymous, params["w"], 1)
    return (CODONS.differences == 1) * rates * frequencies, frequencies


OWN_M0 = jp.RateModel("codons", {"ts": 2.0, "w": 1.0}, own_m0, name="mine")


@pytest.fixture(scope="module")
def k80():
    return jp.fit(GLOBIN, TREE, K80)


def test_k80_gives_kimuras_distance():
    result = jp.fit({"a": "ACGT" * 25, "b": "GTAC" * 5 + "CATG" * 2 + "ACGT" * 18}, model=K80)
    transversions = -np.log(1 - 2 * 0.08) / 2
    transitions = -np.log(1 - 2 * 0.2 - 0.08) / 2 - transversions / 2
    ratio = result.parameters["ratio"]
    assert result.tree_length == pytest.approx(transitions + transversions, rel=1e-3)
    assert ratio.low < ratio.estimate == pytest.approx(2 * transitions / transversions, rel=3e-3)


def test_a_codon_function_takes_double_changes_as_m0_does():
    fixed = {DOUBLE: 0.3}
    own, built_in = (
        jp.fit(GLOBIN, TREE, with_double_changes(model), fix=fixed, se="none")
        for model in (OWN_M0, jp.models.find_model("M0").rate_model)
    )
    assert own.lnL == pytest.approx(built_in.lnL, abs=1e-3) and own.lnL > jp.fit(GLOBIN, TREE).lnL + 1


@pytest.mark.slow
def test_a_codon_function_is_m0_in_the_second_test():
    ours, theirs = (jp.selection(GLOBIN, TREE, model=each) for each in (OWN_M0, None))
    assert ours.robust.statistic == pytest.approx(theirs.robust.statistic, abs=0.1)


def test_a_codon_function_is_m0_in_fits_batches_tests_and_ancestors():
    built_in = jp.fit(GLOBIN, TREE)
    own, proteins, failed = jp.fit_many([GLOBIN, GLOBIN.translate(), {"a": "ATG"}], TREE, OWN_M0)
    assert (own.lnL, own.dS, own.parameters["w"].high) == pytest.approx(
        (built_in.lnL, built_in.dS, built_in.parameters["omega"].high), rel=1e-3
    )
    assert (proteins.status, proteins.to_row()["w"], failed.status) == ("undetermined", None, "failed")
    ours, theirs = (jp.selection(GLOBIN, TREE, model=each, robust=False) for each in (OWN_M0, None))
    assert (ours.alternative.model, ours.statistic) == ("mine+M2a", pytest.approx(theirs.statistic, abs=2e-3))
    assert ours.sites.probability == pytest.approx(theirs.sites.probability, abs=2e-3)
    assert jp.ancestors(GLOBIN, TREE, OWN_M0).sequences == jp.ancestors(GLOBIN, TREE).sequences


def test_an_irreversible_model_agrees_with_a_plain_twin_at_each_site():
    (made,) = jp.simulate(DRIFT, tree=ROOTED, sites=30)
    by_site, params = jp.likelihood(made.alignment, ROOTED, DRIFT, by_site=True)
    frequencies, tree = np.array([0.1, 0.4, 0.4, 0.1]), parse_newick(ROOTED)
    rates = twins.scaled((0.5 + CYCLE * np.array([6, 3, 9, 5])[:, None]) * (1 - np.eye(4)), frequencies)
    tips = [np.eye(4)[[BASES.index(base) for base in row]] for row in made.alignment.rows]
    expected = twins.pruned(tree, [expm(rates * t) for t in tree.lengths[:-1]], frequencies, tips)
    assert jax.tree.map(np.shape, params) == {"log_forward": (4,), "logit_gc": (), "sqrt_lengths": (8,)}
    np.testing.assert_allclose(by_site(params), expected, rtol=1e-9)
    assert jp.fit(made.alignment, ROOTED, DRIFT, fix=made.parameters, fix_branches=True).lnL == pytest.approx(
        expected.sum()
    )


def test_an_irreversible_model_is_recovered_with_its_tree_and_root():
    (made,) = jp.simulate(DRIFT, tree=ROOTED, sites=6000)
    result = jp.tree(made.alignment, DRIFT)
    sides = [
        set(np.array(result.tree.tip_names)[result.tree.clades()[node]]) for node in result.tree.children[-1]
    ]
    assert (result.status, min(sides, key=len)) == ("converged", {"a", "b"})
    for name, true in made.parameters.items():
        found = result.parameters[name]
        assert (
            found.low < found.estimate < found.high
            and abs(found.estimate - true) < 3.5 * found.se < 0.6 * true
        )
    assert "hold only at the root" in " ".join(result.notes)
    with pytest.raises(jp.InputError, match="needs a rooted tree"):
        jp.fit(made.alignment, "(a,b,(c,(d,e)));", DRIFT)
    top = jp.ancestors(made.alignment, ROOTED, DRIFT)
    right = top.states[0] == list(made.ancestors.rows[0])
    assert right.mean() == pytest.approx(top.probability[0].mean(), abs=0.02)


def test_free_frequencies_have_the_errors_of_a_multinomial():
    model = jp.RateModel(
        BASES,
        {"pi": jp.Parameter(shape=4, simplex=True, labels=BASES)},
        lambda p: (np.ones((4, 1)) * p["pi"], None),
    )
    row = "A" * 100 + "C" * 200 + "G" * 300 + "T" * 400
    found = jp.fit({"a": row, "b": "?" * 1000}, "(a:1,b:1);", model, fix_branches=True).parameters
    for base, expected in zip(BASES, (0.1, 0.2, 0.3, 0.4), strict=True):
        assert (found[base].estimate, found[base].se) == pytest.approx(
            (expected, np.sqrt(expected * (1 - expected) / 1000)), rel=0.01
        )


def test_a_parameter_may_be_negative_and_its_bound_is_a_status():
    def model(low):
        return jp.RateModel(
            BASES, {"x": jp.Parameter(0, low, 5)}, lambda p: (jnp.exp(-p["x"] * IS_TRANSITION), EQUAL)
        )

    free, ratio = (jp.fit(GLOBIN, TREE, each).parameters.popitem()[1] for each in (model(-5), K80))
    assert (free.estimate, free.low, free.high) == pytest.approx(
        -np.log([ratio.estimate, ratio.high, ratio.low]), abs=5e-3
    )
    stopped = jp.fit(GLOBIN, TREE, model(-0.2))
    assert (stopped.status, stopped.message[:25], stopped.parameters["x"].low) == (
        "boundary",
        "x ran to its lower bound,",
        -0.2,
    )


def signed(size, parameter):
    return jp.RateModel(
        BASES, {"x": parameter}, lambda p: (jnp.exp(-p["x"].sum() / size * IS_TRANSITION), EQUAL)
    )


@pytest.mark.parametrize(
    ("size", "parameter"),
    [
        (1e-3, jp.Parameter(0, -5e-3, 5e-3)),
        (1e3, jp.Parameter(0, -np.inf, np.inf)),
        (1e-6, jp.Parameter(5e-7, -1, 1)),
        (1e6, jp.Parameter([0], -np.inf, np.inf)),
    ],
)
def test_a_signed_parameter_of_any_size_has_the_same_optimum_and_interval(k80, size, parameter):
    model, ratio = signed(size, parameter), k80.parameters["ratio"]
    result = jp.fit(GLOBIN, TREE, model)
    ((name, found),) = result.parameters.items()
    assert (result.status, result.lnL) == ("converged", pytest.approx(k80.lnL, abs=1e-4))
    assert result.evaluations < 20
    assert np.array([found.estimate, found.low, found.high, found.se]) / size == pytest.approx(
        [*-np.log([ratio.estimate, ratio.high, ratio.low]), ratio.se / ratio.estimate], abs=5e-3
    )
    at_end = jp.fit(GLOBIN, TREE, model, fix={name: found.high})
    assert result.lnL - at_end.lnL == pytest.approx(1.92, abs=0.03)


@pytest.mark.parametrize(
    ("starts", "ratio"),
    [
        ({"a": 0.001, "b": 0.001}, lambda p: jnp.exp(p["a"] * p["b"])),
        ({"x": 5}, lambda p: 1.5 + 18 * jax.nn.sigmoid(p["x"])),
    ],
    ids=["product", "sigmoid"],
)
def test_a_signed_parameter_that_starts_where_it_is_flat_is_not_taken_for_a_large_one(k80, starts, ratio):
    parameters = {name: jp.Parameter(start, -np.inf, np.inf) for name, start in starts.items()}
    model = jp.RateModel(BASES, parameters, lambda p: (jnp.where(IS_TRANSITION, ratio(p), 1), EQUAL))
    assert set(model.properties.units.values()) == {1}
    assert jp.fit(GLOBIN, TREE, model, se="none").lnL == pytest.approx(k80.lnL, abs=1e-3)


@pytest.mark.parametrize(
    ("starts", "ratio"),
    [
        ({"x": 100}, lambda p: 1 + (p["x"] / 1e5) ** 2),
        ({"x": 5e4}, lambda p: 1.5 + 18 * jax.nn.sigmoid(p["x"] / 1e4)),
        ({"x": 5e-4}, lambda p: 1.5 + 18 * jax.nn.sigmoid(p["x"] * 1e4)),
        ({"x": 500}, lambda p: 1.5 + 18 * jax.nn.sigmoid(p["x"])),
        ({"x": 1}, lambda p: 1 + 3 * jax.nn.sigmoid(p["x"] - 50)),
        ({"a": 1e-4, "b": 1e-4}, lambda p: 2.5 + jnp.tanh(p["a"] * p["b"]) / 2),
    ],
    ids=["square", "wide sigmoid", "narrow sigmoid", "no slope at all", "edge further out", "product"],
)
def test_a_signed_parameter_of_any_size_leaves_a_flat_start(k80, starts, ratio):
    parameters = {name: jp.Parameter(start, -np.inf, np.inf) for name, start in starts.items()}
    model = jp.RateModel(BASES, parameters, lambda p: (jnp.where(IS_TRANSITION, ratio(p), 1), EQUAL))
    assert jp.fit(GLOBIN, TREE, model, se="none").lnL == pytest.approx(k80.lnL, abs=1e-3)


def test_an_omega_that_starts_on_a_plateau_is_known_as_one():
    model = jp.RateModel(
        "codons",
        {"x": jp.Parameter(25, -np.inf, np.inf)},
        lambda p, frequencies: own_m0({"ts": 2, "w": jax.nn.sigmoid(p["x"])}, frequencies),
    )
    assert model.properties.acting_as_omega == ("x",)


def test_a_product_of_small_starts_leaves_another_parameter_its_unit():
    def rates(p):
        return jnp.where(IS_TRANSITION, jnp.exp(p["large"] / 1e6), jnp.exp(p["a"] * p["b"])), EQUAL

    parameters = dict.fromkeys(("a", "large", "b"), jp.Parameter(0.001, -np.inf, np.inf))
    assert jp.RateModel(BASES, parameters, rates).properties.units == {"a": 1, "large": 1e6, "b": 1}


def test_a_likelihood_takes_a_signed_parameter_at_its_own_size():
    model, tree = (
        signed(1e3, jp.Parameter(500, -1e4, 1e4)),
        TREE.with_lengths(np.full(len(TREE.parents), 0.1)),
    )
    function, params = jp.likelihood(GLOBIN, tree, model, fix_branches=True)
    expected = jp.fit(GLOBIN, tree, K80, fix={"ratio": np.exp(0.7)}, fix_branches=True).lnL
    assert (params["x"], function({"x": -700.0})) == pytest.approx((500, expected))


def test_a_parameter_may_be_above_the_end_of_an_open_range(k80):
    parameters = {"n": jp.Parameter(1e9, 1, np.inf)}
    model = jp.RateModel(BASES, parameters, lambda p: (jnp.where(IS_TRANSITION, p["n"] / 1e9, 1), EQUAL))
    assert jp.fit(GLOBIN, TREE, model, se="none").lnL == pytest.approx(k80.lnL, abs=1e-4)


def test_a_function_starts_a_training():
    made = jp.simulate(
        K80, parameters={"ratio": 5}, taxa=6, sites=1500, tree_length=2, tree_seed=1, replicates=2
    )
    rates = jp.train([each.alignment for each in made], made[0].tree, K80).model.exchangeabilities
    assert rates[0, 2] / rates[0, 1] == pytest.approx(5, rel=0.25)


def test_given_frequencies_are_used_in_any_order():
    given = dict(zip(twins.CODONS, np.random.default_rng(0).dirichlet(np.full(61, 5.0)), strict=True))
    tree = TREE.with_lengths(np.full(len(TREE.parents), 0.2))
    function, params = jp.likelihood(
        GLOBIN, tree, freqs=dict(sorted(given.items())), fix={"omega": 0.2, "kappa": 2}
    )
    expected = twins.m0_log_likelihood(GLOBIN, tree, 0.2, 2, np.array(list(given.values())))
    assert function(params) == pytest.approx(expected)


ONES = np.ones((4, 4))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: ONES * p["x"], "must return two things"),
        (lambda p: (np.ones((3, 4)) * p["x"], EQUAL), r"matrix has the shape \(3, 4\)"),
        (lambda p: (ONES * p["x"], np.ones(3)), r"frequencies have the shape \(3,\)"),
        (
            lambda p: (ONES - CYCLE * p["x"], EQUAL),
            r"from A to C is negative \(-1\) at its parameters' starts",
        ),
        (lambda p: (3 - CYCLE * p["x"], EQUAL), "negative .* when x is 999. Narrow its range"),
        (lambda p: (ONES * jnp.log(1 - p["x"]), EQUAL), "from A to C is NaN"),
        (lambda p: (ONES + jnp.sqrt(jnp.abs(p["x"] - 2)), EQUAL), "derivative in x is NaN"),
        (lambda p: (ONES * p["x"], np.array([1, 1, 1, -1])), "frequency of T is negative"),
        (lambda p: (0 * ONES * p["x"], EQUAL), "every rate is zero"),
        (lambda p: (ONES * p["y"], EQUAL), "asks for 'y', and its parameters are: x"),
        (lambda p: (np.exp(p["x"]) * ONES, EQUAL), "Use jax.numpy"),
        (lambda p: (ONES if p["x"] > 1 else CYCLE, EQUAL), "jnp.where"),
        (lambda p: (ONES, EQUAL), "nothing in it depends on x"),
        (
            lambda p, frequencies: (ONES + IS_TRANSITION * p["x"], frequencies),
            r"return `matrix \* frequencies`",
        ),
        (ONES, "rates must be a function"),
    ],
)
def test_a_mistake_in_the_function_is_named(function, message):
    with pytest.raises(jp.InputError, match=message):
        jp.fit(GLOBIN, TREE, jp.RateModel(BASES, {"x": 2.0}, function))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"x": -1.0}, "must start in its range"),
        ({"x": "one"}, "give numbers"),
        ({"lnL": 1.0}, "tables have such a column"),
        ({"x": jp.Parameter([1, 2], labels=["a", "lnL"])}, "tables have such a column"),
        ({"x": jp.Parameter([1, 2], labels=["a", "scale"])}, "cannot have the label scale"),
        ({"scale": 1.0}, "cannot be named"),
        ({"x": jp.Parameter([1, 2], shape=3)}, "a shape that fits"),
        ({"x": jp.Parameter([1, 0], simplex=True)}, "two or more positive"),
        ({"x": jp.Parameter([1, 2], labels=["a"])}, "needs 2 labels"),
        ({"x": jp.Parameter(prior=1)}, "prior of x must be a function"),
        (["x"], "must map each name"),
    ],
)
def test_a_mistake_in_the_parameters_is_named(parameters, message):
    with pytest.raises(jp.InputError, match=message):
        jp.RateModel(BASES, parameters, lambda p: (ONES, EQUAL))


def test_parts_and_options_that_do_not_go_together_are_refused():
    with_alpha = jp.RateModel(BASES, {"alpha": 2.0}, lambda p: (ONES + IS_TRANSITION * p["alpha"], EQUAL))
    for call, message in (
        (lambda: jp.Model(K80, jp.models.M2a), "has no codons"),
        (lambda: jp.Model(K80, jp.models.Gamma(4)), "cannot be a model's omega"),
        (lambda: jp.fit(GLOBIN, TREE, with_alpha, gamma=4), "two parameters named alpha"),
        (lambda: jp.fit(GLOBIN, TREE, K80, freqs="observed"), "sets its own frequencies"),
        (lambda: jp.fit(GLOBIN, TREE, OWN_M0, code=2), "made for genetic code 1"),
        (lambda: jp.fit(GLOBIN, TREE, "LG+G4", gamma=8), "has its own rates"),
        (lambda: jp.fit(GLOBIN, TREE, "LG+F", freqs="equal"), "already has observed"),
        (lambda: jp.fit(GLOBIN, TREE, "HKY+FO", fix={"frequencies": list("abcd")}), "give a number"),
        (lambda: jp.fit(GLOBIN, TREE, "HKY+FO", fix={"frequencies": [1, 2]}), "give 4 numbers"),
        (lambda: jp.fit(GLOBIN, TREE, "HKY+FO", fix={"pi_G": 0.2}), "what the other proportions leave"),
        (lambda: jp.fit(GLOBIN, TREE, "LG+G4+R3"), "two parts of one kind"),
        (lambda: jp.fit(GLOBIN, TREE, freqs=[0.5, 0.5]), "61 frequencies"),
        (lambda: jp.selection(GLOBIN, TREE, model="M2a"), "Choose them with --test"),
    ):
        with pytest.raises(jp.InputError, match=message):
            call()


def cyclic(start):
    return jp.RateModel(BASES, {"b": jp.Parameter(start, 0, 1)}, lambda p: (1 + 20 * p["b"] * CYCLE, EQUAL))


def test_a_start_at_the_end_of_its_range_changes_nothing():
    inside = cyclic(0.5)
    (made,) = jp.simulate(inside, parameters={"b": 0.3}, tree=ROOTED, sites=800)
    middle = jp.fit(made.alignment, ROOTED, inside, se="none")
    for start in (0, 1):
        edge = jp.fit(made.alignment, ROOTED, cyclic(start), se="none")
        assert (edge.status, edge.lnL) == ("converged", pytest.approx(middle.lnL, abs=1e-3))
        assert edge.data == "5 sequences of 800 sites"


def test_an_array_that_starts_at_zero_moves():
    model = jp.RateModel(
        BASES, {"k": jp.Parameter([0], 0, np.inf)}, lambda p: (1 + IS_TRANSITION * p["k"][0], EQUAL)
    )
    assert jp.fit(GLOBIN, TREE, model).lnL == pytest.approx(jp.fit(GLOBIN, TREE, K80).lnL, abs=1e-3)


def test_a_built_in_codon_matrix_has_omega_however_it_is_given():
    joined = jp.fit(GLOBIN, TREE, jp.Model(jp.models.GY94(), rates=jp.models.Gamma(4)), se="none")
    assert (joined.model, joined.lnL) == (
        "M0+G4",
        pytest.approx(jp.fit(GLOBIN, TREE, gamma=4, se="none").lnL),
    )


def test_an_omega_from_0_to_1_is_known_too():
    result = jp.fit(
        GLOBIN, TREE, jp.RateModel("codons", {"ts": 2.0, "w": jp.Parameter(0, 0, 1)}, own_m0), se="none"
    )
    assert result.dS == pytest.approx(jp.fit(GLOBIN, TREE, se="none").dS, rel=1e-3)
    assert len(result.provenance["options"]["model_digest"]) == 64


def omega_in_the_frequencies(params, frequencies):
    weights = frequencies * params["w"] ** (CODONS.bases[:, 2] == 0)
    return own_m0(params, weights / weights.sum())


def omega_in_a_stationary_distribution(params):
    return own_m0(params, np.random.default_rng(0).uniform(0.5, 2, (61, 61)))[0], None


def test_an_omega_that_moves_the_frequencies_says_why_it_gives_no_ds():
    functions = (omega_in_the_frequencies, omega_in_a_stationary_distribution)
    first, second = (jp.RateModel("codons", {"ts": 2.0, "w": 1.0}, each) for each in functions)
    result = jp.fit(GLOBIN, TREE, first, se="none")
    assert (result.dS, "no dN or dS: w also moves the frequencies" in " ".join(result.notes)) == (None, True)
    assert first.properties.why_no_omega == second.properties.why_no_omega
    assert jp.Model(first).omega_entries == jp.Model(second).omega_entries == ["w"]


def test_no_interval_rests_on_a_reference_rate_of_zero():
    rows = {"a": "ACGT" * 40, "b": "GTGT" * 3 + "CAGT" * 2 + "TGCA" + "ACGT" * 34}
    result = jp.fit(rows, model="GTR")
    assert max(each.estimate for each in result.parameters.values()) == pytest.approx(999)
    assert (result.status, {each.low for each in result.parameters.values()}) == ("boundary", {None})


def test_frequencies_that_hold_only_at_the_root_need_data_on_both_its_sides():
    (made,) = jp.simulate(DRIFT, tree=ROOTED, sites=30)
    for rows in ({}, {"a": "-" * 30, "b": "-" * 30}):
        with pytest.raises(jp.InputError, match="one side of the root has no data"):
            jp.fit(rows | dict(zip("cde", made.alignment.rows[2:], strict=True)), ROOTED, DRIFT)


def test_omega_on_an_irreversible_matrix_is_noted_and_each_root_branch_is_tested():
    rates = (CODONS.differences == 1) * np.random.default_rng(0).uniform(0.5, 2, (61, 61))
    model, tree = jp.RateModel("codons", {}, lambda p: (rates, None)), "((human,rabbit),rat);"
    result = jp.selection(GLOBIN.select([0, 2, 3]), tree, "branch", model=model, each_branch=True)
    assert (len(result.branches), "hold only at the root" in " ".join(result.notes)) == (4, True)


def test_a_sparse_matrix_reaches_its_far_states():
    # This many states share the codons' compiled kernel.
    ladder, equal = np.eye(50, k=1) + np.eye(50, k=-1), np.full(50, 1 / 50)
    model = jp.RateModel([f"s{n}" for n in range(50)], {}, lambda p: (ladder, equal))
    for length in (0.5, 5):
        step = np.eye(50) + twins.scaled(ladder, equal) * length / 2**26
        found = jp.fit({"a": "s2", "b": "s44"}, f"(a:{length},b:0);", model, fix_branches=True).lnL
        assert found == pytest.approx(np.log(np.linalg.matrix_power(step, 2**26)[2, 44] / 50), abs=1e-3)


def test_a_signed_parameter_is_drawn_and_a_flat_one_is_undetermined():
    def model(size):
        return jp.RateModel(
            BASES, {"x": jp.Parameter(0.5, -3, 3)}, lambda p: (jnp.exp(-size * p["x"] * IS_TRANSITION), EQUAL)
        )

    assert jp.fit(GLOBIN, TREE, model(1)).plot().axes[-1].get_xlim()[0] < -0.7
    assert jp.fit(GLOBIN, TREE, model(1e-5)).status == "undetermined"


def test_a_fits_estimates_can_be_simulated_and_bases_are_scored_as_bases():
    estimates = {
        name: each.estimate for name, each in jp.fit(GLOBIN, TREE, "FMutSel0", se="none").parameters.items()
    }
    assert (
        jp.simulate("FMutSel0", parameters=estimates, sites=5)[0].parameters["mutation_C"]
        == estimates["mutation_C"]
    )
    config = {
        "simulate": {"taxa": 4, "sites": 60, "model": "JC", "tree_length": 0.5},
        "options": {"model": "JC"},
    }
    assert 0.8 < jp.sweep(config | {"analysis": "ancestors"}).to_frame().accuracy[0] <= 1
