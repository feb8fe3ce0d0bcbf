"""The posterior of a substitution model. Most tests share one model, since each is compiled for itself."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxphylo as jp
from jaxphylo.inference.mcmc import sampler
from jaxphylo.inference.mcmc.modes import Mode
from jaxphylo.inference.mcmc.summary import Chains
from jaxphylo.io.convert import as_alignment, as_tree
from jaxphylo.models.parameters import unflatten
from jaxphylo.models.priors import choose_priors
from jaxphylo.runtime.scheduler import run
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import pose
from jaxphylo.sequences.sampling import posterior
from jaxphylo.sequences.sampling.modes import posterior_modes

GLOBIN, TREE = jp.example("globin")
# 50 sites are the same, 7 differ by a transition and 3 by a transversion.
PAIR = {"a": "ACGTA" * 12, "b": "GTACGGT" + "TAC" + "ACGTA" * 10}
FOUR = PAIR | {"c": PAIR["a"], "d": PAIR["b"][:-4] + "TTTT"}
ROOTED = "((a:1,c:1):3,(b:1,d:1):1);"
K80 = {"model": "HKY", "freqs": "equal"}


def assert_agrees(draws, summary, cdf):
    """Compare the draws with a distribution at three quantiles, to four standard errors."""
    for level in (0.1, 0.5, 0.9):
        error = np.sqrt(level * (1 - level) / summary.ess)
        assert cdf(np.quantile(draws, level)) == pytest.approx(level, abs=4 * error)


@pytest.mark.parametrize("priors", [{}, {"kappa": (6, 3), "tree_length": (3, 30)}])
def test_the_posterior_of_a_pair_is_that_of_quadrature(priors):
    kappa, t = np.geomspace(1e-4, 999, 1500)[:, None], np.geomspace(1e-3, 1e3, 1500)
    slow, fast = np.exp(-4 * t / (kappa + 2)), np.exp(-2 * t * (kappa + 1) / (kappa + 2))
    likelihood = (1 + slow + 2 * fast) ** 50 * (1 + slow - 2 * fast) ** 7 * (1 - slow) ** 3
    prior = stats.expon(scale=10).pdf(t) / (1 + kappa) ** 2
    if priors:
        prior = stats.gamma(3, scale=1 / 30).pdf(t) * stats.gamma(6, scale=1 / 3).pdf(kappa)
    mass = likelihood * prior * kappa * t
    result = jp.sample(PAIR, "(a,b);", priors=priors, ess=2000, **K80)
    assert result.status == "converged"
    for name, grid, marginal in (("kappa", kappa[:, 0], mass.sum(1)), ("tree_length", t, mass.sum(0))):
        below = (np.cumsum(marginal) - marginal / 2) / marginal.sum()
        assert_agrees(result.draws[name], result.parameters[name], lambda x: np.interp(x, grid, below))  # noqa: B023


@pytest.mark.parametrize("priors", [{}, pytest.param({"tree_length": (1, 0.01)}, marks=pytest.mark.slow)])
def test_the_long_trees_that_only_the_prior_limits_have_their_weight(priors):
    t = np.geomspace(0.1, 3000, 3000)
    decay, rate = np.exp(-4 * t / 3), priors.get("tree_length", (1, 0.1))[1]
    mass = (1 + 3 * decay) ** 42 * (1 - decay) ** 58 * np.exp(-rate * t) * t
    distant = {"a": "A" * 100, "b": "A" * 42 + "C" * 58}
    result = jp.sample(distant, "(a,b);", priors=priors, fix={"kappa": 1}, ess=4000, **K80)
    assert result.status == "converged" and "only the prior limits it" in result.notes[-1]
    long = (result.draws["tree_length"] > 5).mean()
    assert long == pytest.approx(mass[t > 5].sum() / mass.sum(), rel=0.3) and long > 0.005


def posed(alignment, tree, **options):
    settings = Options(**options)
    return pose(prepare(as_alignment(alignment), as_tree(tree), settings), settings)


def test_without_data_the_draws_are_the_priors():
    problem = posed(FOUR, ROOTED, **K80)
    density, starts = posterior.posterior_density(
        problem, problem.settings.start, {"tree_length": (3.0, 6.0)}
    )
    patterns = density.data.patterns._replace(counts=0 * density.data.patterns.counts)
    density = replace(density, data=density.data._replace(patterns=patterns))
    chains = run(sampler.sample_posterior(density, run(posterior_modes(problem, density, starts)), ess=1000))
    points = density.data.bijection.forward(chains.points)[0]
    lengths = points[..., problem.first_branch :][..., problem.free_branches] ** 2
    assert chains.converged and lengths.shape[-1] == 5
    for draws, cdf in (
        (np.exp(points[..., 0]), lambda kappa: kappa / (1 + kappa)),
        (lengths.sum(-1), stats.gamma(3, scale=1 / 6).cdf),
        (lengths[..., 2] / lengths.sum(-1), stats.beta(1, 4).cdf),
    ):
        assert_agrees(draws, posterior.Summary.of(draws), cdf)


def own_model():
    parameters = {
        "kappa": jp.Parameter(2, 1, 3, prior=lambda kappa: 2 * jnp.log(kappa)),
        "pi": jp.Parameter(shape=4, simplex=True, prior=lambda pi: np.arange(4) * jnp.log(pi)),
        "tilt": jp.Parameter(0, -2, 5),
    }

    def rates(params):
        bias = jnp.ones((4, 4)).at[0, 1].set(params["kappa"]).at[2, 3].set(jnp.exp(params["tilt"]))
        return bias * bias.T * params["pi"], params["pi"]

    return jp.Model(jp.RateModel(list("ACGT"), parameters, rates), rates=jp.models.Invariant())


def own_prior(values):
    of_tilt = stats.logistic(scale=10).logpdf(values["tilt"])
    return 2 * np.log(values["kappa"]) + stats.dirichlet([1, 2, 3, 4]).logpdf(values["pi"]) + of_tilt


def log_logistic(*names):
    return lambda values: sum(-2 * np.log1p(values[name]) for name in names)


@pytest.mark.parametrize(
    ("alignment", "model", "expected"),
    [
        (GLOBIN, own_model(), own_prior),
        (GLOBIN, "M1a", log_logistic("omega0", "kappa")),
        (GLOBIN.translate(rows=["rat", "rabbit"]), "M2a", log_logistic("omega0", "omega2", "kappa")),
    ],
    ids=["own", "M1a", "M2a with proteins"],
)
def test_the_prior_is_the_documented_one_times_the_jacobian(alignment, model, expected):
    problem = posed(alignment, TREE, model=model)
    density, starts = posterior.posterior_density(problem, problem.settings.start, {})
    layout, free, data = problem.model.layout, density.free, density.data

    def natural(position):
        point = data.bijection.forward(position)[0]
        values = unflatten(layout.shapes, point)
        entries = [values[name].ravel()[: len(layout.places(name))] for name in values]
        return jnp.concatenate([*entries, problem.bound.functions.state(point, data.constants).lengths[0]])

    both = jax.jit(lambda z: (density.function.log_prior(z, data), natural(z), jax.jacfwd(natural)(z)))
    differences = []
    for position in starts[0] + 3 * np.random.default_rng(1).normal(size=(5, len(free))) * density.scales:
        found, flat, jacobian = map(np.asarray, both(position))
        values, lengths = layout.values(data.bijection.forward(position)[0]), flat[len(layout) :]
        for name, each in layout.parameters.items():
            assert each.simplex or each.low <= values[name] <= each.high
        of_lengths = -0.1 * lengths.sum() - 6 * np.log(lengths.sum())
        differences.append(
            found - expected(values) - of_lengths - np.linalg.slogdet(jacobian[free][:, free])[1]
        )
    assert np.ptp(differences) < 1e-8


def test_a_result_is_plain_data_with_every_branch():
    result = pickle.loads(pickle.dumps(jp.sample(FOUR, ROOTED, **K80)))
    record, lengths = json.loads(json.dumps(result.to_dict(), allow_nan=False)), result.branch_draws
    assert list(record["parameters"]["kappa"]) == ["mean", "median", "low", "high", "ess", "rhat", "fixed"]
    assert all(each["ess"] >= 400 and each["rhat"] < 1.01 for each in record["branches"])
    # The root's branch is split as the input has it, and a branch without changes is not zero.
    np.testing.assert_allclose(lengths[..., 2], 3 * lengths[..., 5])
    np.testing.assert_allclose(lengths.sum(-1), result.draws["tree_length"])
    assert 0 < record["branches"][0]["low"] < record["branches"][0]["mean"] < 0.03
    assert len(result.to_frame()) == 2 and len(result.plot().axes) == 4 and "R-hat" in result._repr_html_()
    np.testing.assert_array_equal(jp.sample(FOUR, ROOTED, **K80).draws["kappa"], result.draws["kappa"])


def test_what_is_fixed_stays_so():
    result = jp.sample(FOUR, ROOTED, fix={"kappa": 3}, **K80)
    assert result.parameters["kappa"].fixed and list(result.draws) == ["tree_length"]
    result = jp.sample(PAIR, "(a:0.1,b:0.1);", fix_branches=True, **K80)
    assert result.parameters["tree_length"].mean == 0.2 and list(result.draws) == ["kappa"]


def test_the_fits_status_is_kept():
    same = jp.sample({"a": PAIR["a"], "b": PAIR["a"]}, "(a,b);", **K80)
    assert (same.status, same.to_row()["kappa"]) == ("undetermined", None)
    transitions = jp.sample({"a": PAIR["a"], "b": "GTACGGT" + PAIR["a"][7:]}, "(a,b);", **K80)
    assert transitions.status == "boundary" and "likelihood: kappa ran to its upper" in transitions.message
    unrelated = jp.sample({"a": "ACGT" * 20, "b": "AAAACCCCGGGGTTTT" * 5}, "(a,b);", **K80)
    assert unrelated.status == "undetermined" and unrelated.parameters["tree_length"].undetermined


def test_a_parameter_with_its_own_prior_is_reported_whatever_the_data():
    result = jp.sample({"a": PAIR["a"], "b": PAIR["a"]}, "(a,b);", priors={"kappa": (40, 10)}, **K80)
    assert result.status == "undetermined" and result.to_row()["kappa"] == pytest.approx(4, rel=0.05)


def test_a_run_that_gives_up_or_diverges_has_not_converged(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Chains, "divergent_proportion", 0.06)
        result = jp.sample(PAIR, "(a,b);", **K80)
        assert result.status == "not_converged" and "6% of the trajectories" in result.message
    monkeypatch.setattr(sampler, "PATIENCE", 0)
    monkeypatch.setattr(sampler, "LARGEST_R_HAT", 0.9)
    result = jp.sample(PAIR, "(a,b);", **K80)
    assert result.status == "not_converged" and "did not agree" in result.message


@pytest.fixture
def noise(monkeypatch):
    """Put normal draws about the start in the sampler's place, which spares compiling it for codons."""

    def modes_at_start(problem, density, starts):
        yield from ()
        return [Mode(starts[0], None, 0.0)]

    def sample_posterior(density, modes, **_):
        yield from ()
        optimum = modes[0].centre
        points = (
            optimum + np.random.default_rng(0).normal(size=(2, 40, len(optimum))) * spread[0] * density.scales
        )
        return Chains(points, np.zeros((2, 40)), np.zeros((2, 40), bool), 80, 80, 0.0, True)

    spread = [0.3]
    monkeypatch.setattr(posterior, "posterior_modes", modes_at_start)
    monkeypatch.setattr(posterior, "compile_sampler", lambda density: None)
    monkeypatch.setattr(posterior, "sample_posterior", sample_posterior)
    return spread


def test_real_proteins_leave_omega_undetermined(noise):
    result = jp.sample(GLOBIN.translate(), TREE, "M0")
    assert result.status == "undetermined" and "do not determine ω" in result.message
    assert [name for name, each in result.parameters.items() if each.undetermined] == [
        "omega",
        "tree_length",
        "dS",
    ]
    assert np.nansum(result.tree.lengths) == pytest.approx(result.parameters["dN"].mean)


def test_misfitting_proteins_among_codons_widen_omegas_interval(noise):
    mixed = GLOBIN.translate(rows=["rat", "rabbit"])
    result, alone = jp.sample(mixed, TREE), jp.fit(mixed, TREE).codon_rows_omega
    assert result.parameters["omega"].low <= alone.low < alone.high <= result.parameters["omega"].high
    assert sum("codon sequences alone" in note for note in result.notes) == 1


def test_an_open_end_from_the_codons_stops_at_the_priors_bound(noise):
    human, proteins = GLOBIN.rows[GLOBIN.names.index("human")], GLOBIN.translate()
    changed = list(human)
    for place in range(31, 332, 60):
        changed[place] = "T" if human[place] == "C" else "C"
    mixed = {name: proteins.rows[proteins.names.index(name)] for name in ("rat", "rabbit")}
    result = jp.sample(mixed | {"a": human, "b": "".join(changed)}, "((a,b),rat,rabbit);")
    assert result.parameters["omega"].high == 999 and result.to_row()["omega"] > 0


def test_an_omega_from_0_to_1_has_a_uniform_prior():
    codons = jp.models.codons()

    def rates(params, frequencies):
        return (codons.differences == 1) * jnp.where(
            codons.nonsynonymous, params["w"], 1
        ) * frequencies, frequencies

    layout = jp.Model(jp.RateModel("codons", {"w": jp.Parameter(0.5, 0, 1)}, rates)).layout
    numbers, functions = choose_priors(layout, np.array([True, False, True]), {})
    # In log ω, a uniform density is proportional to ω.
    assert (numbers.a[0], numbers.b[0], numbers.shape[0], functions["w"](0.3)) == (0, 0, 1, 0)


@pytest.mark.parametrize(
    ("names", "rates", "message"),
    [
        (["branch1"], None, "reports branch1 itself"),
        (["draw"], None, "reports draw itself"),
        (["rate1"], jp.models.FreeRates(2), "two parameters named rate1"),
        (["x", "x_low"], None, "cannot be named 'x_low'"),
    ],
)
def test_a_name_that_a_table_uses_for_something_else_is_refused(names, rates, message):
    def function(params):
        return jnp.ones((4, 4)).at[:2, :2].set(sum(params.values())), jnp.full(4, 0.25)

    with pytest.raises(jp.InputError, match=message):
        model = jp.Model(jp.RateModel(list("ACGT"), dict.fromkeys(names, 2.0), function), rates=rates)
        jp.sample(PAIR, "(a,b);", model)


def test_the_classes_of_m3_are_in_order_in_every_draw(noise):
    noise[0] = 20
    draws = jp.sample(GLOBIN, TREE, "M3", omega_classes=2).draws
    assert (draws["omega0"] <= draws["omega1"]).all()
    np.testing.assert_allclose(draws["omega"], draws["p0"] * draws["omega0"] + draws["p1"] * draws["omega1"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"kappa": stats.gamma(2).logpdf}}, "must be a JAX function"),
        ({"priors": {"kappa": lambda kappa: kappa[1]}}, r"prior of kappa .* of shape \(\)"),
        ({"chains": 1}, "--chains 1"),
        ({"priors": {"kappa": 2}}, "the shape and the rate"),
        ({"priors": {"omega": (1, 1)}}, "not sampled. These are: kappa, tree_length"),
        ({"priors": {"kappa": (1, 1)}, "fix": {"kappa": 2}}, "not sampled"),
        ({"priors": {"pinv": (1, 1)}, "model": "HKY+I"}, "does not suit a proportion"),
        ({"fix": {"kappa": 2}, "fix_branches": True}, "nothing is free"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.sample(PAIR, "(a:0.1,b:0.1);", **K80 | options)


@pytest.mark.parametrize(("model", "name"), [("M0", "kapa"), ("M0", "omega_1"), ("branch", "omega1")])
def test_a_mistyped_prior_is_refused_before_any_gene_is_fitted(model, name):
    with pytest.raises(jp.InputError, match=f"--prior {name}: it is not sampled"):
        jp.sample_many([GLOBIN, GLOBIN], TREE, model, priors={name: (2, 1)})


@pytest.mark.parametrize(
    ("options", "priors"),
    [
        (Options("branch", fix={"omega": 1}), {"omega_1": (2, 1), "omegas": (2, 1), "kappa": (2, 1)}),
        (Options("free-ratios"), {"omegas": lambda omegas: -omegas @ jnp.ones(7)}),
        (Options("clade-C"), {"omega2_1": (2, 1), "omega2": (2, 1), "tree_length": (2, 1)}),
        (Options("branch-site"), {"omega2": (2, 1)}),
        (Options("M2a_rel"), {"omega2": (2, 1)}),
    ],
)
def test_a_prior_that_some_tree_would_suit_is_not_refused_early(options, priors):
    posterior.check_priors(options, priors)


def test_the_command_writes_and_resumes_a_batch(tmp_path):
    for name, rows in (("pair", PAIR), ("four", FOUR), ("lone", {"a": PAIR["a"]})):
        (tmp_path / f"{name}.fasta").write_text("".join(f">{key}\n{row}\n" for key, row in rows.items()))
    line = (
        "sample pair.fasta four.fasta lone.fasta --model HKY --freqs equal --prior kappa=2,1 --out run --json"
    )
    first, second = (
        subprocess.run(
            [sys.executable, "-m", "jaxphylo", *line.split()], cwd=tmp_path, capture_output=True, text=True
        )
        for _ in range(2)
    )
    records = list(map(json.loads, first.stdout.splitlines()))
    assert [each["status"] for each in records] == ["converged", "converged", "failed"], first.stderr
    assert records[0]["provenance"]["options"]["priors"] == {"kappa": [2, 1]}
    assert (first.returncode, second.stdout) == (1, first.stdout) and "2 jobs done" in second.stderr
    assert len((tmp_path / "run/four.draws.tsv").read_text().splitlines()) == records[1]["draws"] + 1
    assert (tmp_path / "run/results.png").exists() and (tmp_path / "run/pair.mean.nwk").exists()


@pytest.mark.parametrize("option", ["donors", "se"])
def test_a_fits_option_that_has_no_meaning_here_is_named(option):
    with pytest.raises(TypeError, match=f"no option '{option}'"):
        jp.sample(*jp.example(), **{option: "none"})
