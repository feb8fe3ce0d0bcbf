"""HyPhy's tests and the clade models in `selection`.

Reference values are from HyPhy 2.5.47 and codeml 4.9j, on the bundled lysozymes.
"""

import numpy as np
import pytest
from scipy.stats import chi2

import jaxphylo as jp
from jaxphylo.core.matching import match_tree
from jaxphylo.inference.hypotheses import Reference
from jaxphylo.io.convert import as_tree
from jaxphylo.report.plots.figure import png
from jaxphylo.runtime.backend import on_accelerator
from jaxphylo.sequences.foreground import species_branches
from jaxphylo.sequences.selection import tests

CODONS, TREE = jp.example("lysozyme")
MONKEYS = "clade:Pne_langur,Mmu_rhesus"
SPECIES = "(((a:0.1,b:0.1):0.15,c:0.2):0.1,(d:0.2,e:0.2):0.1,(f:0.2,g:0.2):0.1);"


def lnls(result):
    return result.null.lnL, result.alternative.lnL


def site_lnls(alignment, fit, foreground):
    """Compute each site's lnL afresh, from the estimates that a fit reports."""
    fix = {name: each.estimate for name, each in fit.parameters.items() if not name.endswith("p2")}
    function, params = jp.likelihood(
        alignment, fit.tree, fit.model, foreground=foreground, fix=fix, fix_branches=True, by_site=True
    )
    return np.array(function(params))


def test_busted_is_hyphys_and_has_rate_variation_unless_told_otherwise():
    found = jp.selection(CODONS, TREE, "busted")
    assert lnls(found) == pytest.approx((-884.794, -884.794), abs=0.02)
    assert (found.alternative.model, found.verdict, found.foreground) == ("MG94+BUSTED+R3", "none found", "")
    assert sum(each["proportion"] for each in found.alternative.classes) == pytest.approx(1)
    models = [
        tests.TestOptions("BUSTED", fitting=each).alternative.name
        for each in ({"gamma": 1}, {"model": "MG94-3H"})
    ]
    assert models == ["MG94+BUSTED", "MG94-3H+BUSTED+R3"]


def test_busted_finds_episodes_on_its_foreground_alone():
    episodes = {"p0": 0.6, "p1": 0.2, "omega2": 15, "background_omega2": 0.8}
    (made,) = jp.simulate("BUSTED", tree=SPECIES, sites=150, parameters=episodes, foreground="c,d", seed=1)
    there, elsewhere = (
        jp.selection(made.alignment, SPECIES, "BUSTED", foreground=each, model="GY94", gamma=1, robust=False)
        for each in ("c,d", "f,g")
    )
    assert (there.verdict, elsewhere.verdict) == ("selection", "none found")
    assert there.p == pytest.approx(chi2.sf(there.statistic, 2) / 2)
    assert there.alternative.classes[2]["foreground_omega"] > 4
    null, alternative = (site_lnls(made.alignment, fit, "c,d") for fit in (there.null, there.alternative))
    assert np.log(there.sites.evidence_ratio) == pytest.approx(alternative - null, abs=1e-6)


def test_the_error_class_is_a_fourth_part_of_each_mixture():
    model = jp.models.find_model("BUSTED-E").on(("", "1"))
    point = model.start({"p0": 0.5, "p1": 0.3, "error_p": 0.01, "error_omega": 300, "background_omega2": 2})
    omegas, _, weights, _ = model.omega.function(model.layout.values(point), None)
    assert np.array(weights[4:]) == pytest.approx([0.495, 0.297, 0.198, 0.01])
    assert np.array(omegas)[[2, 7]] == pytest.approx([2, 300]) and weights[:4].sum() == pytest.approx(1)


def test_relax_is_hyphys_and_says_which_way_selection_changed():
    found = jp.selection(CODONS, TREE, "RELAX", foreground=MONKEYS)
    assert lnls(found) == pytest.approx((-896.304, -894.854), abs=0.02)
    assert (found.p, found.finding) == (pytest.approx(0.0886, abs=0.003), "relaxed")
    (made,) = jp.simulate(
        "RELAX", tree=SPECIES, sites=130, parameters={"k": 4, "omega2": 1.1}, foreground="clade:a,c"
    )
    stronger = jp.selection(made.alignment, SPECIES, "RELAX", foreground="clade:a,c", robust=False)
    assert stronger.verdict == "intensified"


def test_absrel_is_hyphys():
    found = jp.selection(CODONS, TREE, "aBSREL")
    assert found.alternative.lnL == pytest.approx(-888.532, abs=0.02)
    strongest = sorted(found.branches, key=lambda each: -each["statistic"])[:3]
    assert [each["branch"] for each in strongest[::2]] == ["stem:Hsa_Human,Hla_gibbon", "Mmu_rhesus"]
    assert [each["statistic"] for each in strongest] == pytest.approx([3.48, 1.48, 1.37], abs=0.15)
    assert (strongest[0]["p"], len(found.branches)) == (pytest.approx(0.0651, abs=0.002), 11)
    assert found.p == pytest.approx(11 * strongest[0]["p"]) and set(found.alternative.parameters) > {"AC"}


def test_absrel_adds_a_class_to_the_selected_branch_and_tests_only_the_foreground():
    values = {"p0": 0.75, "p1": 0.1, "omega2": 40}
    (made,) = jp.simulate("branch-site", tree=SPECIES, sites=130, parameters=values, foreground="c", seed=2)
    found = jp.selection(made.alignment, SPECIES, "aBSREL", foreground="c,d")
    selected, other = found.branches
    assert (selected["branch"], other["branch"], found.verdict) == ("c", "d", "selection")
    assert selected["q"] < 0.05 < other["q"] and selected["robust_p"] > selected["p"]
    assert selected["omega"] > 5 and 0.03 < selected["proportion"] < 0.4
    assert png(found.plot()) and "of sites" in repr(found)
    assert 2 * np.log(found.sites.evidence_ratio).sum() == pytest.approx(selected["statistic"], abs=1e-6)
    assert "evidence ratio of 10 or more on the branch c" in " ".join(repr(found).split())


def test_absrel_converges_where_a_branch_has_no_synonymous_change():
    (made,) = jp.simulate(tree=SPECIES, sites=130, seed=3)
    rows = dict(zip(made.alignment.names, made.alignment.rows, strict=True))
    codons = [rows["b"][n : n + 3] for n in range(0, 390, 3)]
    codons[::10] = ["TGG" if each[0] in "AG" else "AAA" for each in codons[::10]]
    found = jp.selection(rows | {"a": "".join(codons)}, SPECIES, "aBSREL", foreground="a", robust=False)
    (branch,), tree = found.branches, found.alternative.tree
    assert found.status == "converged" and found.alternative.evaluations < 60
    assert branch["omega"] > 1e4 and branch["proportion"] == pytest.approx(0.1, abs=0.02)
    assert 0.2 < tree.lengths[tree.names.index("a")] < 0.4


def test_absrel_on_short_branches_leaves_no_null_on_a_saddle_and_gives_no_omega_without_a_change():
    tree = "((a:0.02,b:0.02):0.01,c:0.06,(d:0.02,e:0.02):0.01);"
    values, foreground = {"p0": 0.6, "p1": 0.2, "omega2": 40}, ["c", "stem:a,b"]
    (made,) = jp.simulate(
        "branch-site", tree=tree, sites=100, parameters=values, foreground=foreground, seed=3
    )
    found = jp.selection(made.alignment, tree, "aBSREL", robust=False)
    *others, tip, empty = found.branches
    assert tip["statistic"] == pytest.approx(9.15, abs=0.1)
    assert (empty["omega"], empty["proportion"]) == (None, None) and "stem:d,e" in repr(found)
    assert None not in [each["omega"] for each in others]


def test_absrel_converges_on_fixed_lengths_where_an_omega_starts_to_saturate():
    tree = "((a:0.1,b:0.1):0.1,c:0.2,(d:0.2,e:0.2):0.1);"
    values = {"p0": 0.7, "p1": 0.1, "omega2": 30}
    (made,) = jp.simulate("branch-site", tree=tree, sites=100, parameters=values, foreground="c", seed=4)
    longer = tree.replace("c:0.2", "c:0.4")
    found = jp.selection(made.alignment, longer, "aBSREL", foreground="c", fix_branches=True, robust=False)
    assert found.status == "converged" and found.alternative.evaluations < 100


def test_absrel_takes_an_empty_sequence_as_missing_and_respects_fixed_lengths():
    rows = dict(zip(CODONS.names, CODONS.rows, strict=True))
    tree = jp.fit(CODONS, TREE, se="none").tree
    padded = jp.selection(rows | {"Hsa_Human": "-" * 390}, tree, "aBSREL", fix_branches=True)
    del rows["Hsa_Human"]
    expected = jp.selection(rows, tree, "aBSREL", fix_branches=True).branches
    # A GPU sums in no fixed order.
    rounding = {"rel": 1e-4, "abs": 1e-6} if on_accelerator() else {"rel": 0, "abs": 0}
    for ours, theirs in zip(padded.branches, expected, strict=True):
        for key, value in theirs.items():
            assert ours[key] == (pytest.approx(value, **rounding) if isinstance(value, float) else value)
    assert [each["branch"] for each in padded.branches if each["merged"]] == ["Hla_gibbon"]
    assert padded.alternative.tree_length == pytest.approx(np.nansum(tree.lengths) - tree.lengths[0])


@pytest.mark.parametrize("test", ["BUSTED", "aBSREL", "FEL"])
def test_a_gene_without_its_foreground_is_not_tested_on_every_branch(test):
    with pytest.raises(jp.InputError, match="no branch among these sequences is foreground"):
        jp.selection(CODONS.select(range(1, 7)), TREE, test, foreground="Hsa_Human")


@pytest.mark.parametrize("test", [pytest.param("clade-C", marks=pytest.mark.slow), "clade-D"])
def test_the_clade_tests_nest_their_nulls(test):
    found = jp.selection(CODONS, TREE, test, foreground=MONKEYS)
    # codeml reaches this under M2a and M3, and stops lower under the clade models themselves.
    assert found.null.lnL == pytest.approx(-899.99, abs=0.02)
    assert (found.statistic, found.reference) == (pytest.approx(1.29, abs=0.05), "χ² with 1 d.f.")


@pytest.mark.slow
def test_a_clade_test_finds_the_optima_with_a_third_class_above_one():
    """Both models have an optimum about 1 lower, at which ω₀ is 0 and the third class is purifying."""
    alignment, tree = jp.example("globin")
    found = jp.selection(alignment, tree, "clade-C", foreground=list(alignment.names[:2]), robust=False)
    assert lnls(found) == pytest.approx((jp.fit(alignment, tree, "M2a", se="none").lnL, -2965.031), abs=0.01)


@pytest.mark.parametrize(
    ("tree", "names", "expected"),
    [
        (SPECIES, "abcdefg", "a b stem:a,b c stem:a,c d e stem:d,e f g stem:f,g"),
        (SPECIES, "bcdefg", "b* c stem:a,c d e stem:d,e f g stem:f,g"),
        (SPECIES, "abcde", "a b stem:a,b c stem:d,e* d e stem:d,e*"),
        ("((a,b),(c,d));", "abd", "a b d* d*"),
        ("(((a,b),c),(d,e));", "abcde", "a b stem:a,b c stem:a,c d e stem:d,e"),
    ],
)
def test_branches_are_named_by_the_species_tree(tree, names, expected):
    alignment, species = jp.Alignment.from_rows({f"{name}_gene1": "ATG" for name in names}), as_tree(tree)
    found = species_branches(alignment, species, match_tree(alignment, species)[0])
    assert " ".join(name + "*" * merged for name, merged in found) == expected


def test_the_references_are_scipys():
    for freedom, statistic in ((1, 0.3), (2, 9), (5, 4), (40, 90), (7, 900)):
        assert Reference({freedom: 0.5}).p(statistic) == pytest.approx(
            chi2.sf(statistic, freedom) / 2, rel=1e-10
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "RELAX"}, "Label it #1"),
        ({"test": "FEL", "gamma": 4}, "its own rates"),
        ({"test": "MEME", "bootstrap": 20}, "one for each site"),
        ({"test": "BUSTED", "each_branch": True}, "each-branch is for"),
        ({"test": "BUSTED", "fix": {"background_p0": 0.5}}, "can fix only"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.selection(CODONS, TREE, **options)
