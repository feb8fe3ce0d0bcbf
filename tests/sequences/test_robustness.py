"""The second test of a rejection: masking, rate variation, double changes, and the verdicts that follow."""

import json
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import jaxphylo as jp
from jaxphylo.core.estimates import Stretch
from jaxphylo.io.convert import as_tree
from jaxphylo.models.codon import DOUBLE, with_double_changes
from jaxphylo.report.plots.figure import png
from jaxphylo.runtime.scheduler import run
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.selection import masking, robustness, tests
from jaxphylo.sequences.selection.outcome import Outcome
from jaxphylo.sequences.selection.verdicts import DOUBLE_CHANGES, RATE_VARIATION, WEAK, Robust, weakens

TREE = "(((a:0.1,b:0.1):0.15,c:0.2):0.1,(d:0.2,e:0.2):0.1,(f:0.2,g:0.2):0.1);"
FIVE = "((a:0.1,b:0.1):0.15,c:0.3,(d:0.2,e:0.2):0.1);"
NEUTRAL = {"p0": 0.8, "omega0": 0.1}


def simulated(model="M1a", sites=150, tree=TREE, **parameters):
    (made,) = jp.simulate(model, tree=tree, sites=sites, parameters=NEUTRAL | parameters, seed=1)
    return dict(zip(made.alignment.names, made.alignment.rows, strict=True))


def shifted(rows, names, first=41, last=52):
    """Put other codons of the same sequence at these sites."""
    start, end = 3 * (first - 1), 3 * last
    return rows | {n: rows[n][:start] + rows[n][start + 90 : end + 90] + rows[n][end:] for n in names}


def stretches(rows, proteins=()):
    alignment = jp.Alignment.from_rows(rows).translate(rows=proteins)
    one_ratio = run(GeneFits(alignment, as_tree(TREE)).one_ratio(Options()))
    return run(masking.misaligned_stretches(one_ratio))


@pytest.mark.parametrize(("names", "proteins"), [("a", ""), ("ab", ""), ("d", "de"), ("fg", "")])
def test_an_error_is_found_in_one_sequence_or_in_sisters(names, proteins):
    (found,) = stretches(shifted(simulated(), names), list(proteins))
    assert found.sequences == tuple(names)
    assert (found.first, found.last) == pytest.approx((41, 52), abs=2)


def test_separate_errors_at_the_same_sites_are_both_found_and_a_clean_gene_has_none():
    rows = simulated()
    other = {"g": rows["g"][:120] + rows["g"][300:336] + rows["g"][156:]}
    assert {each.sequences for each in stretches(shifted(rows, "a") | other)} == {("a",), ("g",)}
    assert stretches(rows) == stretches(simulated("M2a", p1=0.1, omega2=6)) == ()


def test_the_markov_model_agrees_with_enumeration(monkeypatch):
    monkeypatch.setattr(masking, "ENTER", 0.02)
    odds = np.random.default_rng(0).lognormal(0.3, 2, (20, 9))
    paths = np.arange(1 << 9)[:, None] >> np.arange(9) & 1
    steps = np.array([[0.98, 0.02], [0.1, 0.9]])[paths[:, :-1], paths[:, 1:]].prod(1)
    weights = np.where(paths[:, 0], 0.02, 0.1) * steps * (odds[:, None] ** paths).prod(-1)
    expected = weights @ paths > weights.sum(1, keepdims=True) / 2
    assert 0 < expected.mean() < 1 and (masking._is_independent(odds) == expected).all()


def test_masking_keeps_gaps_and_each_kind_of_sequence():
    given = jp.Alignment.from_rows({"x": "ATG---AAACCC", "y": "MF-P", "z": "ATGTTTAAACCC"})
    found = masking.masked(given, (Stretch(("x", "y"), 2, 3),))
    assert found.rows == ("ATG---NNNCCC", "MX-P", "ATGTTTAAACCC")


def test_a_misaligned_stretch_is_not_called_selection():
    rows = shifted(simulated(), "a")
    found, plain = (jp.selection(rows, TREE, foreground="a", robust=each) for each in (True, False))
    assert (plain.verdict, plain.robust, plain.q) == ("selection", None, plain.p)
    assert (found.statistic, found.p, found.null.lnL) == (plain.statistic, plain.p, plain.null.lnL)
    assert (found.verdict, found.robust.explanation, found.q) == (
        "not robust",
        "misalignment",
        found.robust.p,
    )
    assert plain.sites.selected[40:52].sum() > 3 and not found.sites.selected.any()
    assert found.alignment.rows[0][3 * 43 : 3 * 50] == "N" * 21 and found.to_row()["masked"].startswith("a:4")
    assert rows["a"][3 * 44 : 3 * 45].lower() in repr(found) and png(found.plot())
    again = jp.SelectionResult.from_dict(json.loads(json.dumps(found.to_dict(), allow_nan=False)))
    assert again.robust == found.robust and again.to_row() == found.to_row()


@pytest.mark.slow
def test_double_changes_are_named_as_the_cause_of_a_rejection():
    found = jp.selection(simulated("MG94-2H+M1a", 300, delta=2.5, p0=0.5), TREE)
    assert found.p < 0.05 <= found.q and found.verdict == "not robust"
    assert found.robust.explanation == "double changes"


@pytest.mark.slow
def test_rate_variation_is_named_as_the_cause_of_a_rejection():
    found = jp.selection(simulated("M1a+G8", 150, alpha=0.7), TREE)
    assert (found.verdict, found.robust.explanation) == ("not robust", "rate variation")


@pytest.mark.parametrize(
    ("supported", "with_doubles", "with_both", "explanation"),
    [
        ([RATE_VARIATION, DOUBLE_CHANGES], 0.5, 0.6, "double changes"),
        ([RATE_VARIATION, DOUBLE_CHANGES], 2e-6, 0.6, "rate variation"),
        ([RATE_VARIATION, DOUBLE_CHANGES], 1e-3, 0.6, "rate variation and double changes"),
        ([RATE_VARIATION], None, 0.6, "rate variation"),
        ([], None, 0.6, WEAK),
        ([RATE_VARIATION], None, 0.04, ""),
    ],
)
def test_a_cause_is_named_if_the_null_needs_it_and_it_weakens_the_rejection(
    monkeypatch, supported, with_doubles, with_both, explanation
):
    def answer(value):
        yield []
        return value

    def outcome(p):
        return Outcome(None, None, 1.0, p, "")

    def run_test(fits, options, earlier):
        model = options.alternative.substitution
        assert DOUBLE in model.layout.parameters
        return answer(outcome(with_both if model.rates.classes > 1 else with_doubles))

    monkeypatch.setattr(robustness, "run_test", run_test)
    monkeypatch.setattr(robustness, "finding", lambda *_: "selection")
    monkeypatch.setattr(robustness, "misaligned_stretches", lambda _: answer(()))
    monkeypatch.setattr(robustness, "_supported_causes", lambda *_: answer(supported))
    fits = Mock(alignment=jp.example()[0], one_ratio=answer)
    found = run(robustness.retest(fits, tests.TestOptions(), outcome(1e-6))).robust
    assert (found.p, found.explanation) == (with_both, explanation)


@pytest.mark.slow
def test_rates_that_vary_are_not_named_if_double_changes_made_the_rejection():
    rows = simulated("MG94-2H+M1a+G8", 200, delta=4, alpha=1.5, p0=0.5)
    found = jp.selection(rows, TREE, foreground="c")
    assert (found.verdict, found.robust.explanation) == ("not robust", "double changes")
    assert "explained by double changes" in " ".join(repr(found).split())


def test_a_step_weakens_a_rejection_if_it_ends_it_or_raises_p_tenfold():
    assert weakens(0.04, 0.05) and weakens(1e-9, 2e-8)
    assert not any(weakens(*step) for step in ((1e-9, 9e-9), (0, 0), (0.06, 0.9)))


def test_true_selection_survives_beside_a_masked_stretch():
    rows = simulated("M2a", 100, FIVE, p1=0.08, omega2=8)
    found = jp.selection(shifted(rows, "c", 41, 60), FIVE)
    assert (found.verdict, found.robust.explanation, len(found.robust.masked)) == ("selection", "", 1)
    assert found.q == max(found.p, found.robust.p)


def test_a_batch_is_corrected_from_each_genes_weaker_test():
    genes = [(1e-6, Robust(1e-3, 9)), (1e-6, Robust(0.04, 4)), (0.045, Robust(0.5, 1)), (0.9, None)]
    batch = jp.SelectionResults.corrected(
        jp.SelectionResult("gene", "converged", "", "M1a:M2a", p=p, robust=second) for p, second in genes
    )
    assert [each.q for each in batch] == pytest.approx([0.004, 0.08, 2 / 3, 0.9])
    assert [each.verdict for each in batch] == ["selection", "not robust", "none found", "none found"]
    (alone,) = jp.SelectionResults.corrected([batch[1]])
    assert (batch[1].robust.explanation, alone.robust.explanation) == ("multiple testing", "")
    assert alone.verdict == "selection"


def test_a_gene_that_passes_its_second_test_is_never_blamed_for_anothers_failure():
    genes = [(1e-9, Robust(0.9, 0)), (0.03, Robust(0.001, 9)), (0.5, None)]
    batch = jp.SelectionResults.corrected(
        jp.SelectionResult("gene", "converged", "", "M1a:M2a", p=p, robust=second) for p, second in genes
    )
    assert [each.verdict for each in batch] == ["not robust", "none found", "none found"]


def test_a_branch_is_called_only_in_a_gene_that_is():
    branches = tuple({"p": 0.001, "robust_p": second} for second in (0.01, 0.012, 0.9))
    gene = jp.SelectionResult("gene", "converged", "", "aBSREL", p=0.003, branches=branches)
    for second, expected in ((0.001, [0.018, 0.018, 0.9]), (0.07, [0.07, 0.07, 0.9])):
        (found,) = jp.SelectionResults.corrected([replace(gene, robust=Robust(second, 1))])
        assert [each["q"] for each in found.branches] == pytest.approx(expected)


def test_misalignment_is_named_beside_a_later_cause_if_masking_took_much_of_the_evidence():
    rows = simulated("M1a+G8", 150, alpha=0.7)
    found = jp.selection(shifted(shifted(rows, "a", 21, 40), "f", 21, 40), TREE)
    assert found.robust.explanation == "misalignment and rate variation"
    assert 10 * found.p < found.to_row()["masked_p"] < 0.05 and "Masking alone gives" in repr(found)
    for masked_p, expected in ((1e-3, "misalignment and multiple testing"), (2e-6, "multiple testing")):
        genes = [replace(found, p=1e-6, robust=Robust(0.04, 4, masked_p=masked_p)), replace(found, p=0.9)]
        twice = jp.SelectionResults.corrected(jp.SelectionResults.corrected(genes))
        assert twice[0].robust.explanation == expected


@pytest.mark.slow
def test_busteds_second_test_reaches_the_optima_of_a_fresh_one():
    tree, values = "((a:0.1,b:0.1):0.1,c:0.2,(d:0.2,e:0.2):0.1);", {"p0": 0.6, "p1": 0.28, "omega2": 8}
    (made,) = jp.simulate("BUSTED", tree=tree, sites=100, parameters=values, seed=2)
    rows = shifted(dict(zip(made.alignment.names, made.alignment.rows, strict=True)), "a", 21, 40)
    found = jp.selection(rows, tree, "BUSTED")
    fresh = jp.selection(found.alignment, tree, "BUSTED", robust=False)
    assert found.robust.masked and found.verdict == "selection"
    assert found.sites.evidence_ratio == pytest.approx(fresh.sites.evidence_ratio)
    doubled = with_double_changes(jp.models.find_model("MG94").rate_model)
    richer = jp.selection(found.alignment, tree, "BUSTED", model=doubled, robust=False)
    assert found.robust.statistic == pytest.approx(richer.statistic, abs=0.1)


def test_the_verdict_names_its_branch_if_another_was_strongest_before_masking():
    tree, values = "(a:0.1,b:0.15,(c:0.15,d:0.5):0.1);", {"omega": 0.05, "omega_1": 0.5}
    (made,) = jp.simulate("branch", tree=tree, sites=200, parameters=values, foreground="d", seed=1)
    rows = shifted(dict(zip(made.alignment.names, made.alignment.rows, strict=True)), "a", 21, 48)
    found = jp.selection(rows, tree, "branch", each_branch=True)
    assert (found.foreground, found.verdict) == ("stem:c,d", "omega differs")
    assert "rests on the branch d" in found.message
    assert min(found.branches, key=lambda each: each["q"])["branch"] == "d"


@pytest.mark.slow
def test_the_verdict_names_its_branch_if_the_strongest_was_misaligned():
    tree = "(a:0.15,b:0.15,(c:0.15,d:0.5):0.1);"
    values = {"p0": 0.75, "p1": 0.1, "omega0": 0.05, "omega2": 25}
    (made,) = jp.simulate("branch-site", tree=tree, sites=120, parameters=values, foreground="d", seed=1)
    rows = shifted(dict(zip(made.alignment.names, made.alignment.rows, strict=True)), "a", 21, 44)
    found = jp.selection(rows, tree, each_branch=True)
    assert (found.foreground, found.verdict, found.sites) == ("a", "selection", None)
    assert "rests on the branch d" in found.message
    assert [each["branch"] for each in found.branches if each["q"] < 0.05] == ["d"]
