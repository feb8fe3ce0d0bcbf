"""What both models share is tested under the paper's, which is the quicker."""

import json
import pickle
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from short_globins import SHORT_GLOBINS

import jaxphylo as jp
from jaxphylo.inference.mcmc import sampler
from jaxphylo.report.plots.figure import png
from jaxphylo.runtime import backend
from jaxphylo.simulation.structures import descendant, equilibrium_protein

GLOBINS = jp.example_structures()
ALPHA, BETA, WORM = (GLOBINS[name] for name in ("human_alpha", "human_beta", "earthworm_a"))
SHORT_PAIR = SHORT_GLOBINS["human_alpha"], SHORT_GLOBINS["human_beta"]
TURN = Rotation.from_rotvec([1.0, -2.0, 0.5]).as_matrix()
RATES = {"lambda": 0.03, "mu": 0.031, "sigma2": 0.7, "theta": 0.005}
align, log_posterior = (partial(each, model="CS2012") for each in (jp.align, jp.log_posterior))


@pytest.fixture(scope="module")
def result():
    return align(ALPHA, BETA)


def shuffled(protein):
    return replace(protein, sequence="".join(np.random.default_rng(0).permutation(list(protein.sequence))))


def agree(first, second, name="t"):
    errors = [each.draws[name].std() / np.sqrt(each.parameters[name].ess) for each in (first, second)]
    return abs(first.parameters[name].mean - second.parameters[name].mean) < 4 * np.hypot(*errors)


def test_two_globins_converge_and_align_their_haem_histidines(result):
    assert (result.status, result.related, result.divergences) == ("converged", True, 0)
    assert all(each.ess >= 400 and each.rhat < 1.01 for each in result.parameters.values())
    assert [row.replace("-", "") for row in result.alignment] == [ALPHA.sequence, BETA.sequence]
    assert result.match_probabilities[[57, 86], [62, 91]].min() > 0.99
    assert np.linalg.norm(result.superposed().coordinates[91] - ALPHA.coordinates[86]) < 1.5
    assert result.residues().query("first_number == '87'").second_number.item() == "92"


@pytest.mark.parametrize(
    ("file", "means"),
    [("2DHB.pdb.gz:A", (0.116, 0.134, 0.93, 0.0067)), ("d1asha_.pdb.gz", (3.24, 0.028, 0.58, 0.0039))],
)
def test_an_independent_random_walks_posteriors_are_reproduced(published, file, means):
    found = align(ALPHA, published / "structures" / "globins" / file, ess=1000).parameters
    assert [found[name].mean for name in ("t", "lambda", "sigma2", "theta")] == pytest.approx(means, rel=0.07)


def test_the_long_tail_against_phycocyanin_is_found(published):
    found = align(ALPHA, published / "structures" / "globins" / "1PHN_B.pdb.gz")
    assert found.parameters["t"].median == pytest.approx(5.05, abs=0.3)
    assert (found.draws["t"].max() > 25, found.long_tail, "long tail" in found.message) == (True, True, True)


def test_a_seed_fixes_the_draws_and_a_rigid_motion_changes_nothing(result):
    assert np.array_equal(align(ALPHA, BETA).draws["t"], result.draws["t"])
    moved = align(ALPHA.moved(TURN.T, np.array([500.0, 0, -90])), BETA.moved(TURN, np.ones(3)), seed=1)
    assert agree(moved, result)
    assert moved.superposition["rmsd"] == pytest.approx(result.superposition["rmsd"], abs=0.1)


def test_two_good_superpositions_divide_the_draws_wherever_the_chains_start():
    random = np.random.default_rng(3)
    domain = equilibrium_protein(24, RATES, random)
    copy = descendant(domain, 0.3, RATES | {"lambda": 1e-9, "mu": 1e-9}, random)[0]
    # The half turn that swaps the two copies keeps their centre, so they fit equally well.
    atoms = np.vstack([copy.coordinates, copy.coordinates * [-1, -1, 1]])
    double = jp.Protein("double", copy.sequence * 2, atoms)
    for seed in range(3):
        found = align(domain, double.moved(Rotation.random(rng=seed).as_matrix(), np.zeros(3)), seed=seed)
        assert found.status == "converged"
        assert found.match_probabilities[12, [12, 36]] == pytest.approx([0.5, 0.5], abs=0.15)


def test_fixed_rates_stay_fixed_and_priors_are_obeyed():
    for fix in (
        {"lambda": 0.02},
        {"mu": 0.02, "theta": 0.004},
        {"t": 1, "lambda": 0.02, "mu": 0.021, "sigma2": 1},
    ):
        found = align(*SHORT_PAIR, fix=fix)
        assert found.status == "converged"
        assert {
            name: each.mean for name, each in found.parameters.items() if name in fix and each.fixed
        } == fix
        assert found.parameters["lambda"].mean < found.parameters["mu"].mean
    assert align(ALPHA, BETA, priors={"t": (1e4, 2e4)}).parameters["t"].mean == pytest.approx(0.5, abs=0.01)


def test_the_posterior_with_one_free_rate_agrees_with_quadrature():
    options = {"sequence_only": True, "fix": {"lambda": 0.03, "mu": 0.0302}}
    function, params = log_posterior(*SHORT_PAIR, **options)
    grid = params["log_t"] + np.linspace(-1.5, 1.5, 41)
    values = jax.jit(jax.vmap(lambda log_t: function({"log_t": log_t})))(grid)
    expected = np.average(np.exp(grid), weights=np.exp(values - values.max()))
    assert align(*SHORT_PAIR, ess=4000, **options).parameters["t"].mean == pytest.approx(expected, rel=0.012)


def test_the_log_posterior_is_a_pure_function_that_starts_at_its_mode(result):
    function, params = log_posterior(ALPHA, BETA)
    assert set(params) == {"log_t", "log_mu", "logit_k", "log_sigma2", "log_theta", "translation", "rotation"}
    both = jax.value_and_grad(lambda log_t: function(params | {"log_t": log_t}))
    (value, slope), (_, curvature) = jax.jit(lambda log_t: jax.jvp(both, (log_t,), (1.0,)))(params["log_t"])
    assert abs(slope) < 0.2 * np.sqrt(-curvature)
    each, _ = log_posterior(ALPHA, BETA, result.draw_alignments(3))
    assert each(params).shape == (3,)
    assert (each(params) < value).all()


def test_alignments_are_drawn_scored_and_fixed(result):
    drawn = result.draw_alignments(20, seed=1)
    ungapped = (ALPHA.sequence + "-" * 5, BETA.sequence)
    *scores, poor = result.score_alignments([*drawn, ungapped])
    assert len(set(drawn)) > 1
    assert poor + 50 < min(scores) <= max(scores) < 0
    rows = (row.replace("-", "~") for row in result.alignment[::-1])
    given = align(ALPHA, BETA, alignment=dict(zip("ba", rows, strict=True)))
    assert (given.status, given.alignment) == ("converged", result.alignment)
    assert given.parameters["t"].mean == pytest.approx(result.parameters["t"].mean, rel=0.05)
    with pytest.raises(jp.InputError, match="differs from it at residue 1"):
        result.score_alignments([("W" + ungapped[0][1:], ungapped[1])])


@pytest.mark.parametrize(
    ("second", "options", "reason"),
    [
        (BETA, {"structure_only": True}, "Structures alone"),
        (shuffled(BETA), {"sequence_only": True}, "saturated"),
    ],
)
def test_data_that_do_not_determine_t_say_so(second, options, reason):
    found = align(ALPHA, second, **options)
    t = found.to_dict()["parameters"]["t"]
    assert (found.status, t["low"], t["high"], reason in found.message) == ("undetermined", 0, None, True)
    assert np.isnan(found.to_frame()["mean"][0])


def test_a_fixed_drift_rate_makes_structures_a_clock(result):
    found = align(ALPHA, BETA, structure_only=True, fix={"sigma2": 0.5})
    assert found.status == "converged"
    assert found.parameters["t"].mean == pytest.approx(result.parameters["sigma2_t"].mean / 0.5, rel=0.1)


def test_a_reversed_chain_with_another_sequence_is_unrelated():
    found = align(ALPHA, replace(shuffled(WORM), coordinates=WORM.coordinates[::-1]))
    assert (found.status, found.related, found.parameters["t"].mean) == ("undetermined", False, None)
    assert "look unrelated" in repr(found)
    assert json.dumps(found.to_dict(), allow_nan=False) and png(found.plot())


@pytest.mark.parametrize(
    "rates", [{"fix": {"t": 0.1, "sigma2": 0.1}}, {"priors": {"mu": (1e4, 1e4), "t": (1e4, 1e3)}}]
)
def test_rates_that_hide_a_superposition_do_not_decide_whether_a_pair_is_related(rates):
    found = align(ALPHA, BETA, **rates)
    assert (found.status, found.related, found.aligned) == ("undetermined", True, False)
    assert "at these rates" in repr(found)
    assert json.dumps(found.to_dict(), allow_nan=False) and found.column_rows() and png(found.plot())
    assert align(ALPHA, replace(shuffled(WORM), coordinates=WORM.coordinates[::-1]), **rates).related is False


def test_copied_coordinates_are_at_zero_unless_the_sequence_differs():
    copy = ALPHA.moved(TURN, np.ones(3))
    part = jp.Protein("part", copy.sequence[10:], copy.coordinates[10:].round(3))
    found = align(ALPHA, part)
    assert (found.status, found.parameters["t"].mean) == ("boundary", 0)
    assert found.alignment[1] == "-" * 10 + part.sequence
    model = align(ALPHA, replace(copy, sequence=ALPHA.sequence.replace("A", "S")))
    assert (model.data, model.parameters["t"].low > 0.05) == ("sequences", True)


def test_one_sequence_in_two_crystals_does_not_give_the_priors_as_estimates():
    noise = np.random.default_rng(0).normal(0, 0.3, ALPHA.coordinates.shape)
    found = align(ALPHA, replace(ALPHA, coordinates=ALPHA.coordinates + noise))
    t, sigma2, drift = (found.parameters[name] for name in ("t", "sigma2", "sigma2_t"))
    assert (found.status, t.mean, t.low, sigma2.undetermined) == ("boundary", 0, 0, True)
    assert np.exp(-t.high * len(ALPHA)) == pytest.approx(0.025)
    assert "0 to 0.0262" in repr(found)
    assert drift.mean == pytest.approx(0.09, rel=0.2)


def test_a_pair_that_fails_leaves_a_record_and_the_others_finish():
    failed, done = jp.align_many([(ALPHA, "absent.pdb"), (ALPHA, BETA)], "CS2012", posterior=False)
    assert (failed.name, failed.status, done.status) == ("human_alpha vs absent", "failed", "converged")
    assert "absent.pdb" in failed.message


def test_a_run_that_is_cut_short_is_not_converged(monkeypatch):
    monkeypatch.setattr(sampler, "PATIENCE", 1)
    assert align(*SHORT_PAIR, ess=1000).status == "not_converged"


@pytest.mark.slow
def test_the_accelerators_layout_gives_the_same_posterior(monkeypatch):
    first, second = (jp.Protein(p.name, p.sequence[-33:], p.coordinates[-33:]) for p in (ALPHA, BETA))
    expected = align(first, second, sequence_only=True, priors={"t": (4, 4), "mu": (2, 50)})
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    assert agree(align(first, second, sequence_only=True, priors={"t": (4, 4), "mu": (2, 50)}), expected)


def test_a_result_shows_itself_with_names_as_text(result):
    named = replace(result, proteins=(replace(ALPHA, name="<b>$x^$"), BETA))
    assert "<b>$" not in named._repr_html_() and "&lt;b&gt;$x^$" in named._repr_html_()
    assert png(named.plot()).startswith(b"\x89PNG")


def test_a_result_is_plain_data_that_can_be_pickled(result):
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.to_dict(), copy.draw_alignments(2)) == (result.to_dict(), result.draw_alignments(2))


@pytest.mark.filterwarnings("ignore")
def test_draws_go_to_arviz(result):
    arviz = pytest.importorskip("arviz")
    assert float(arviz.ess(result.to_arviz())["t"]) == pytest.approx(result.parameters["t"].ess, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": {"omega": 1}}, "Choose t, lambda"),
        ({"fix": {"lambda": 2, "mu": 1}}, "below mu"),
        ({"fix": {"t": 0}}, "give a number from"),
        ({"priors": {"t": 3}}, "shape and the rate"),
        ({"chains": 1}, "from 2 to"),
        ({"sequence_only": True, "structure_only": True}, "no data"),
        ({"sequence_only": True, "fix": {"t": 1, "lambda": 1, "mu": 2}}, "nothing to estimate"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(jp.InputError, match=message):
        align(ALPHA, BETA, **options)


def test_tags_placeholders_and_a_fixed_indel_rate_do_not_make_proteins_related():
    tag = "MGSSHHHHHHSSGLVPRGSH"
    first, second = (jp.Protein(p.name, tag + shuffled(p).sequence[:120]) for p in (ALPHA, WORM))
    for options in ({}, {"fix": {"mu": 0.05}}):
        record = align(first, second, **options).to_dict()
        assert (record["status"], record["related"], record["probability"]) == ("undetermined", None, None)
    traces = (jp.Protein("trace", "A" * 141, atoms) for atoms in (ALPHA.coordinates, WORM.coordinates[:5:-1]))
    assert align(*traces).related is False


def test_a_partial_copy_is_not_at_distance_zero():
    hinged = replace(ALPHA, coordinates=np.vstack([ALPHA.coordinates[:70], ALPHA.coordinates[70:] @ TURN]))
    assert align(ALPHA, hinged, structure_only=True).status == "undetermined"


def test_a_slight_chance_of_being_unrelated_does_not_move_a_distance(published):
    lamprey = published / "structures" / "globins" / "2LHB.pdb.gz"
    means = [align(ALPHA, lamprey, sequence_only=True, seed=seed).parameters["t"].mean for seed in range(3)]
    assert means == pytest.approx([1.05] * 3, abs=0.04)
