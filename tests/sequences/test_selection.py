"""Reference values are from codeml 4.9j, on the bundled lysozymes with `--foreground stem:` the colobines."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2, false_discovery_control

import jaxphylo as jp
from jaxphylo.inference.hypotheses import benjamini_hochberg, holm
from jaxphylo.report.plots.figure import png

CODONS, TREE = jp.example("lysozyme")
MONKEYS = "stem:Pne_langur,Mmu_rhesus"


@pytest.fixture(scope="module")
def result():
    return jp.selection(CODONS, TREE)


def probabilities(result):
    return result.sites.probability[[0, 14, 16, 36, 86]]


def test_m1a_against_m2a_is_codemls(result):
    assert (result.null.lnL, result.alternative.lnL) == pytest.approx((-902.5039, -899.9993), abs=2e-3)
    assert result.p == pytest.approx(chi2.sf(5.009, 2), rel=0.01)
    assert (result.verdict, result.reference) == ("none found", "χ² with 2 d.f.")
    assert result.alternative.classes[2] == pytest.approx({"proportion": 0.1351, "omega": 4.308}, rel=0.02)
    assert probabilities(result) == pytest.approx([0.0284, 0.6927, 0.6949, 0.7439, 0.0934], abs=0.003)
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (record["sites"][36]["site"], record["sites"][36]["residue"]) == (
        37,
        CODONS.translate().rows[0][36],
    )


def test_the_beta_models_are_codemls():
    seven, eight_a = (jp.selection(CODONS, TREE, test, robust=False) for test in ("M7:M8", "m8a:m8"))
    found = (seven.null.lnL, eight_a.null.lnL, seven.alternative.lnL, eight_a.alternative.lnL)
    assert found == pytest.approx((-902.510, -902.504, -899.999, -899.999), abs=0.005)
    assert (eight_a.p, eight_a.verdict) == (pytest.approx(chi2.sf(5.009, 1) / 2, rel=0.02), "selection")
    assert probabilities(seven) == pytest.approx([0.0449, 0.7735, 0.7751, 0.8318, 0.149], abs=0.005)
    row, beta = eight_a.to_row(), eight_a.alternative.parameters
    assert (row["p"], row["q"], row["beta_q"]) == (eight_a.p, eight_a.q, beta["q"].estimate)


def test_the_branch_models_are_codemls():
    branch, sites = (jp.selection(CODONS, TREE, test, foreground=MONKEYS) for test in ("branch", None))
    assert branch.alternative.lnL == pytest.approx(-905.8275, abs=2e-3)
    assert branch.alternative.parameters["omega_1"].estimate == pytest.approx(1.5655, rel=0.03)
    assert (sites.null.lnL, sites.alternative.lnL) == pytest.approx((-902.1238, -901.9914), abs=3e-3)
    assert probabilities(sites) == pytest.approx([0.2584, 0.2697, 0.3119, 0.2893, 0.254], abs=0.005)
    assert jp.fit(CODONS, TREE, "free-ratios").lnL == pytest.approx(-896.4125, abs=0.005)
    assert png(sites.plot()).startswith(b"\x89PNG")


def test_a_sweep_tabulates_each_settings_branches_and_keeps_them(tmp_path):
    (tmp_path / "few.fasta").write_text(CODONS.select([0, 2, 4, 6]).fasta())
    (tmp_path / "tree.nwk").write_text(TREE.newick())
    options = {"test": "branch", "each_branch": True, "robust": False, "tree": "tree.nwk"}
    config = {"analysis": "selection", "folder": str(tmp_path), "options": options}
    config |= {
        "files": {"=one": "few.fasta", "two": "few.fasta"},
        "grid": {"options": {"freqs": ["f3x4", "f1x4"]}},
    }
    first, again = (jp.sweep(config, tmp_path / "out") for _ in range(2))
    assert first.branch_rows == again.branch_rows and "branches" not in first.to_frame()
    batch = jp.selection_many([tmp_path / "few.fasta"] * 2, TREE, "branch", each_branch=True, robust=False)
    table, expected = first.branches().query("`options.freqs` == 'f3x4'"), batch.branches()
    assert (table.name.tolist(), table.branch.tolist()) == (
        ["=one"] * 5 + ["two"] * 5,
        expected.branch.tolist(),
    )
    assert table.q.tolist() == pytest.approx(expected.q.tolist(), abs=1e-3)
    written = (tmp_path / "out" / "branches.tsv").read_text()
    assert len(written.splitlines()) == 21 and "\t=one" not in written


def test_each_branch_is_tried_and_corrected():
    found = jp.selection(CODONS, TREE, "branch", each_branch=True)
    alone = jp.selection(CODONS, TREE, "branch", foreground=found.foreground)
    assert (len(found.branches), found.statistic) == (11, pytest.approx(alone.statistic, abs=0.01))
    assert found.p == pytest.approx(min(each["corrected_p"] for each in found.branches))
    assert found.p == pytest.approx(11 * alone.p, rel=0.01)


def test_a_bootstrap_is_seeded_and_agrees_with_the_reference():
    plain, first, again = (
        jp.selection(CODONS, TREE, "branch", foreground=MONKEYS, bootstrap=n) for n in (0, 20, 20)
    )
    assert first.p == again.p == pytest.approx(plain.p, abs=0.2)
    assert "20 data sets" in first.reference


def test_a_foreground_beside_a_root_is_the_whole_unrooted_branch():
    rows, apes = CODONS.select(range(5)), "stem:Hsa_Human,Hla_gibbon"
    unrooted = "((Hsa_Human,Hla_gibbon),(Cgu/Can_colobus,Pne_langur),Mmu_rhesus);"
    rooted = "((Hsa_Human,Hla_gibbon),((Cgu/Can_colobus,Pne_langur),Mmu_rhesus));"
    first, *others = (
        jp.selection(rows, tree, "branch", foreground=apes) for tree in (unrooted, rooted, TREE)
    )
    assert [each.statistic for each in others] == pytest.approx([first.statistic] * 2, abs=1e-3)
    assert [bool(each.message) for each in others] == [False, True]


def test_a_foreground_that_is_widened_or_has_no_data_says_so():
    assert (
        "takes in"
        in jp.selection(CODONS.select([0, *range(2, 7)]), TREE, "branch", foreground="Hsa_Human").message
    )
    blank = dict(zip(CODONS.names, CODONS.rows, strict=True)) | {"Hsa_Human": "-" * 390}
    found = jp.selection(blank, TREE, "branch", foreground="Hsa_Human")
    assert (found.status, found.p) == ("undetermined", None)


def test_simulated_selection_is_found_at_its_sites_and_q_is_over_the_batch():
    made = [
        jp.simulate(
            "M2a", parameters={"p0": 0.6, "p1": 0.3, "omega2": omega}, taxa=7, sites=200, tree_length=3
        )[0]
        for omega in (8, 1)
    ]
    results = jp.selection_many(
        [*(each.alignment for each in made), "absent.fasta"], made[0].tree, freqs="equal"
    )
    assert [each.verdict for each in results] == ["selection", "none found", None]
    assert (results[0].q, results[2].status) == (pytest.approx(2 * results[0].robust.p), "failed")
    assert all(each.alternative.lnL >= each.null.lnL for each in results[:2])
    called = results[0].sites.probability > 0.95
    assert called.sum() > 3 and (made[0].site_classes[called] == 2).mean() > 0.8
    assert png(results.plot()) and "1 selection" in repr(results)


def test_real_proteins_alone_give_no_verdict():
    codons, tree = jp.example("globin")
    found = jp.selection(codons.translate(), tree)
    assert (found.status, found.p, found.verdict, found.sites) == ("undetermined", None, None, None)
    assert np.isnan(found.to_frame()["omega2"][0]) and png(found.plot())


def test_names_stay_text(result):
    assert "<b>x" not in replace(result, name="<b>x$^$")._repr_html_()
    assert png(replace(result, name="$^$").plot())


def test_the_corrections_agree_with_scipy_and_with_arithmetic():
    p = np.random.default_rng(0).random(30) ** 3
    assert benjamini_hochberg(p) == pytest.approx(false_discovery_control(p))
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_a_sweep_adds_q_within_each_setting():
    simulate = {
        "model": "branch",
        "parameters": {"omega_1": 3},
        "foreground": "t1,t2",
        "taxa": 6,
        "sites": 100,
    }
    config = {"analysis": "selection", "replicates": 4, "simulate": simulate}
    table = jp.sweep(config | {"options": {"test": "branch", "foreground": "t1,t2"}}).to_frame()
    assert table.q.tolist() == pytest.approx(false_discovery_control(table[["p", "robust_p"]].max(axis=1)))
    assert (table.verdict == "omega differs").tolist() == (table.q < 0.05).tolist() != [False] * 4


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (jp.selection, {"test": "M0:M8"}, "Choose M1a:M2a"),
        (jp.selection, {"test": "M7:M8", "foreground": "a"}, "is for the branch"),
        (jp.selection, {"test": "branch"}, "Label it #1"),
        (jp.selection, {"fix": {"omega2": 2}}, "only kappa"),
        (jp.fit, {"model": "M2a", "fix": {"p1": 0.2}}, "Fix p0 too"),
        (
            jp.fit,
            {"model": "branch", "foreground": MONKEYS, "fix": {"omega_2": 1}},
            "has only omega, omega_1",
        ),
    ],
)
def test_bad_options_are_refused(call, options, message):
    with pytest.raises(jp.InputError, match=message):
        call(CODONS, TREE, **options)
