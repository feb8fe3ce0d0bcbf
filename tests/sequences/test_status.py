"""Each guard that decides a status, or keeps a number from being shown."""

from itertools import combinations

import numpy as np
import pytest

import jaxphylo as jp
from jaxphylo.core.states import codon_space
from jaxphylo.inference.lbfgs import Settings
from jaxphylo.sequences import problem

GLOBIN, TREE = jp.example("globin")
PROTEINS = GLOBIN.translate()
SPACE = codon_space()
AMINO = dict(zip(SPACE.states, SPACE.amino_acids, strict=True))
STEPS = [(a, b) for a, b in combinations(SPACE.states, 2) if sum(map(str.__ne__, a, b)) == 1]
REPLACING = [pair for pair in STEPS if AMINO[pair[0]] != AMINO[pair[1]]]
TRANSITIONS = [(a, b) for a, b in STEPS if {*zip(a, b, strict=True)} & {*zip("AGCT", "GATC", strict=True)}]


def with_rows(**rows):
    return dict(zip(GLOBIN.names, GLOBIN.rows, strict=True)) | rows


def random_row(seed):
    return "".join(np.random.default_rng(seed).choice(SPACE.states, 285))


def model_file(folder, **parameters):
    allowed = [[int((a, b) in STEPS) for a in SPACE.states[:row]] for row, b in enumerate(SPACE.states)][1:]
    tables = (
        f"[parameters.{name}]\npairs = {list(map(list, pairs))}\n" for name, pairs in parameters.items()
    )
    (path := folder / "model.toml").write_text(
        f'states = "codons"\nexchangeabilities = {allowed}\n{"".join(tables)}'
    )
    return path


@pytest.mark.parametrize("model", ["M0", "LG"])
def test_an_unrelated_sequence_is_a_saturated_branch(model):
    result = jp.fit(with_rows(rat=random_row(1)), TREE, model, se="none")
    assert (result.status, result.message[:26]) == ("boundary", "The branch to rat could be")


@pytest.mark.parametrize("copies", [1, 2])
def test_unrelated_sequences_give_no_estimate(copies):
    rows = {name: random_row(max(number + 1 - copies, 0)) for number, name in enumerate(GLOBIN.names)}
    row = jp.fit(rows, TREE, se="none").to_row()
    assert [row[key] for key in ("status", "omega", "kappa", "dN", "dS")] == ["undetermined", *[None] * 4]


@pytest.mark.parametrize(("length", "status"), [(2, "converged"), (4, "boundary"), (30, "boundary")])
def test_saturated_synonymous_sites_are_a_boundary_though_the_proteins_are_alike(length, status):
    (made,) = jp.simulate(tree=f"(a:{length},b:0);", parameters={"omega": 0.01}, sites=300, seed=1)
    result = jp.fit(made.alignment, made.tree, se="none")
    assert result.status == status


@pytest.mark.parametrize("model", ["M0", pytest.param("M2a", marks=pytest.mark.slow)])
def test_misfitting_proteins_among_codons_get_their_interval_unasked(model):
    half = jp.Alignment.from_rows({name: row[:450] for name, row in with_rows().items()})
    mixed, name = half.translate(rows=["rat", "rabbit"]), "omega" if model == "M0" else "omega2"
    full, quick = (jp.fit(mixed, TREE, model, se=se) for se in ("hessian", "none"))
    assert (quick.parameters[name], quick.notes) == (full.parameters[name], full.notes)
    assert "does not fit these sequences" in quick.notes[-1]


def test_a_branch_with_no_change_has_no_omega():
    rows = with_rows(human=GLOBIN.rows[GLOBIN.names.index("goat-cow")])
    tree = "((human,goat-cow),rabbit,(rat,marsupial));"
    row = jp.selection(rows, tree, "branch", foreground="human").to_row()
    assert (row["omega_1"], row["omega"] > 0.1, row["p"]) == (None, True, 1)
    row = jp.fit(rows, tree, "free-ratios", se="none").to_row()
    assert (row["omega_human"], row["omega_goat-cow"], row["omega_rat"] > 0.1) == (None, None, True)


def test_an_empty_class_has_no_omega():
    row = jp.fit(GLOBIN, TREE, "M2a", fix={"p0": 0.8, "p1": 0.2}, se="none").to_row()
    assert (row["omega2"], row["omega0"] > 0.01) == (None, True)


@pytest.mark.parametrize("model", ["M1a", "M2a"])
def test_a_mixture_whose_optimum_is_on_a_bound_reaches_it(model):
    options = {"parameters": {"p0": 0.5, "p1": 0.4, "omega0": 1e-6, "omega2": 3}, "sites": 280}
    (made,) = jp.simulate("M2a", taxa=5, tree_length=1, seed=2, **options)
    free, held = (
        jp.fit(made.alignment, made.tree, model, se="none", fix=fix) for fix in (None, {"omega0": 1e-6})
    )
    assert (free.status, free.parameters["omega0"].estimate) == ("converged", pytest.approx(1e-6))
    assert free.lnL > held.lnL - 5e-5


def test_the_other_choice_between_short_branches_is_found():
    """On this wrong tree, the first optimisation ends 2.8 lower than the best of 30 restarts."""
    made, other = (
        jp.simulate(taxa=7, sites=60, tree_length=0.35, trees="random", seed=s)[0] for s in (120, 121)
    )
    assert jp.fit(made.alignment, other.tree, se="none").lnL == pytest.approx(-407.1942, abs=2e-3)


def test_the_higher_of_two_optima_in_omega_is_found():
    (made,) = jp.simulate("M5", taxa=5, sites=150, tree_length=6, seed=23)
    free, far = (jp.fit(made.alignment, made.tree, se="none", fix=fix) for fix in (None, {"omega": 0.001}))
    assert free.lnL > far.lnL


def test_a_rejection_that_rests_on_unreliable_proteins_gives_no_verdict():
    tree = "((a:.02,b:.02):.5,(c:.8,d:.8):.4,(e:.8,(f:.6,g:.6):.3):.4);"
    (made,) = jp.simulate(tree=tree, gamma=4, parameters={"alpha": 0.3, "omega": 0.5}, seed=2)
    result = jp.selection(made.alignment.translate(rows=list("cdefg")), tree)
    assert (result.statistic > 15, result.status, result.verdict) == (True, "undetermined", None)
    assert "codon sequences alone do not reject" in result.message


def test_a_fit_that_runs_out_of_evaluations_says_so(monkeypatch):
    monkeypatch.setattr(problem, "Settings", lambda **fields: Settings(**fields, budget=1))
    result = jp.fit(GLOBIN, TREE, se="none")
    assert (result.status, "--restarts" in result.message) == ("not_converged", True)


def test_standard_errors_from_scores_are_codemls():
    """codeml 4.9j, with getSE = 1."""
    found = jp.fit(GLOBIN, TREE, se="scores").parameters
    assert (found["omega"].se, found["kappa"].se) == pytest.approx((0.014708, 0.218589), rel=0.01)


@pytest.mark.parametrize("model", ["M0", "M1a"])
def test_real_proteins_fail_the_model_check_without_intervals_too(model):
    row = jp.fit(PROTEINS, TREE, model, se="none").to_row()
    assert (row["status"], row["omega"], "do not determine" in row["message"]) == ("undetermined", None, True)


def test_without_intervals_proteins_that_pass_the_check_may_still_say_nothing():
    statuses = []
    for made in jp.simulate("M5", taxa=5, sites=100, tree_length=1, replicates=6):
        full, quick = (jp.fit(made.alignment, made.tree, se=se) for se in ("hessian", "none"))
        assert (quick.status, quick.omega_undetermined) == (full.status, full.omega_undetermined)
        statuses.append(quick.message)
    assert any("no value fits much worse" in message for message in statuses)


def test_a_users_omega_is_known_by_its_pairs_whatever_its_name_and_start(tmp_path):
    model = model_file(tmp_path, ts=TRANSITIONS, w=REPLACING)
    own, built_in = (jp.fit(GLOBIN, TREE, each, se="none") for each in (model, "M0"))
    assert (own.dN, own.dS) == pytest.approx((built_in.dN, built_in.dS), rel=1e-3)
    row = jp.fit(PROTEINS, TREE, model).to_row()
    assert (row["status"], row["w"], row["dS"], row["ts"] > 0.5) == ("undetermined", None, None, True)
    mixed = jp.fit(GLOBIN.translate(rows=["rat", "rabbit"]), TREE, model, se="none")
    assert mixed.codon_rows_omega.estimate == pytest.approx(0.15, abs=0.05)


def test_parameters_that_together_act_as_omega_are_checked_and_a_namesake_is_not(tmp_path):
    model = model_file(tmp_path, radical=REPLACING[::2], conservative=REPLACING[1::2])
    row = jp.fit(PROTEINS, TREE, model, se="none").to_row()
    assert (row["status"], row["radical"], row["conservative"]) == ("undetermined", None, None)
    assert row["tree_length"] is None and jp.fit(PROTEINS, TREE, model, se="none").plot().axes
    namesake = jp.fit(GLOBIN, TREE, model_file(tmp_path, omega=TRANSITIONS, other=STEPS[:9]), se="none")
    assert (namesake.dS, "gives no dN or dS: no positive scalar" in namesake.notes[-1]) == (None, True)


def test_a_model_may_have_32_parameters(tmp_path):
    model = model_file(tmp_path, **{f"r{number}": STEPS[number::33] for number in range(32)})
    assert len(jp.likelihood(GLOBIN, TREE, model)[1]) == 33


@pytest.mark.parametrize("option", ["model", "freqs", "gamma", "se", "fix", "foreground", "read_as"])
def test_an_array_as_an_option_is_refused(option):
    with pytest.raises(jp.InputError):
        jp.fit(GLOBIN, TREE, **{option: np.ones((4, 4))})
