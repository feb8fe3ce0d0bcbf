import itertools
import json
from collections import defaultdict

import numpy as np
import pytest
import twins
from scipy.linalg import expm
from simulated import simulate_histories

import jaxphylo as jp
from jaxphylo.report.plots.figure import png
from jaxphylo.runtime import backend
from jaxphylo.sequences.options import Options
from jaxphylo.simulation.trees import random_tree

MODEL = """
states = ["a", "b", "c"]
frequencies = [0.5, 0.3, 0.2]
exchangeabilities = [[1.0], [0.2, 3.0]]
[ambiguity]
r = ["a", "b"]
y = ["b", "c"]
"""
SETS = {"a": [1, 0, 0], "b": [0, 1, 0], "c": [0, 0, 1], "r": [1, 1, 0], "y": [0, 1, 1], "?": [1, 1, 1]}
TREES = [
    "((A:.2,B:.5):.3,(C:.9,(D:.1,E:.4):.2):.6);",
    "(A:.3,(B:.2,C:.7,D:.1):.4,E:1);",
    "(A:.1,((B:.3,C:.2):.5,(D:.6,E:.3):.1):.7);",
]


def enumerated(tree, rows, site, rates):
    """The probability of the data with each class and each assignment to the inner nodes."""
    frequencies = np.array([0.5, 0.3, 0.2])
    q = twins.scaled(np.array([[0, 1, 0.2], [1, 0, 3], [0.2, 3, 0]]) * frequencies, frequencies)
    inner = [node for node, children in enumerate(tree.children) if children]
    for rate in rates:
        moves = [expm(q * rate * length) for length in tree.lengths[:-1]]
        for chosen in itertools.product(range(3), repeat=len(inner)):
            state = dict(zip(inner, chosen, strict=True))
            ends = [
                np.eye(3)[state[n]] if n in state else SETS[rows[tree.names[n]][site]]
                for n in range(len(moves))
            ]
            steps = [
                move[state[parent]] @ end
                for move, parent, end in zip(moves, tree.parents, ends, strict=False)
            ]
            yield frequencies[chosen[-1]] * np.prod(steps), {tree.names[n]: s for n, s in state.items()}


@pytest.mark.parametrize("gamma", [None, 3])
@pytest.mark.parametrize("newick", TREES)
def test_marginal_and_joint_states_agree_with_enumeration(tmp_path, newick, gamma):
    (tmp_path / "model.toml").write_text(MODEL)
    random = np.random.default_rng(0)
    rows = {name: "".join(random.choice(list(SETS), 12)) for name in "ABCDE"}
    options = {"fix_branches": True, "gamma": gamma, "fix": gamma and {"alpha": 0.5}}
    marginal, joint = (
        jp.ancestors(rows, newick, tmp_path / "model.toml", joint=j, **options) for j in (False, True)
    )
    for site in range(12):
        outcomes = list(enumerated(marginal.tree, rows, site, twins.gamma_means(0.5, 3) if gamma else [1]))
        totals = defaultdict(lambda: np.zeros(3))
        for weight, states in outcomes:
            for node, state in states.items():
                totals[node][state] += weight
        expected = np.array([totals[node] / totals[node].sum() for node in marginal.nodes])
        assert marginal.probabilities[:, site] == pytest.approx(expected, abs=1e-9)
        assert marginal.indices[:, site].tolist() == expected.argmax(1).tolist()
        best = max(outcomes, key=lambda outcome: outcome[0])[1]
        assert joint.indices[:, site].tolist() == [best[node] for node in joint.nodes]


def test_stated_probabilities_are_calibrated_for_codons_from_proteins():
    tree, fix = random_tree(7, 4), {"omega": 0.3, "kappa": 2}
    ((tips, truth, _),) = simulate_histories(tree, 4000, Options(fix=fix))
    result = jp.ancestors(tips.translate(), tree, "M0", fix=fix, fix_branches=True)
    true_rows = dict(zip(truth.names, truth.rows, strict=True))
    right = result.states == np.array([np.array([true_rows[node]]).view("U3") for node in result.nodes])
    for low in np.arange(0.2, 1, 0.2):
        chosen = (low <= result.probability) & (result.probability < low + 0.2)
        assert right[chosen].mean() == pytest.approx(result.probability[chosen].mean(), abs=0.04)


def test_codons_sum_to_amino_acids():
    codons, proteins = (jp.ancestors(*jp.example(), sum_to=level) for level in (None, "protein"))
    leucine = [twins.AMINO_ACID[codon] == "L" for codon in codons.symbols]
    assert proteins.probabilities[..., proteins.symbols.index("L")] == pytest.approx(
        codons.probabilities @ leucine
    )
    assert proteins.sequences["node1"].startswith("VLS")
    assert proteins.to_frame(every_state=True).filter(regex="^p_").sum(axis=1).min() == pytest.approx(1)


def test_an_ancestor_has_a_gap_where_the_insertion_came_later():
    rows = {
        "a": "MKWCLVDE",
        "b": "MKWCLVDQ",
        "c": "MR--LVDE",
        "d": "MK--I--E",
        "e": "MK--L--E",
        "f": "MR--LVD?",
    }
    result = jp.ancestors(rows, "((((a,b)ab,c)abc,(d,e)de)95,f)root;", fix_branches=False)
    found = {
        node: "".join("-" if state == "-" else "x" for state in row) for node, row in result.sequences.items()
    }
    assert found == {
        "root": "xx--xxxx",
        "node1": "xx--xxxx",
        "abc": "xx--xxxx",
        "ab": "xxxxxxxx",
        "de": "xx--x--x",
    }
    assert any("assumed" in note for note in result.fit.notes)
    assert json.dumps(result.to_dict(), allow_nan=False) and png(result.plot())


def test_the_default_model_suits_the_sequences_and_a_batch_outlives_a_bad_one():
    codons, tree = jp.example()
    results = jp.ancestors_many([codons, codons.translate(), {"a": "M"}], tree)
    assert [(each.fit.model, each.status) for each in results] == [
        ("M0", "converged"),
        ("LG", "converged"),
        ("M0", "failed"),
    ]
    assert results[2].to_dict()["ancestors"] == {}
    assert jp.ancestors(codons.translate(), tree, "M0").status == "undetermined"


@pytest.mark.slow
def test_the_accelerators_layout_gives_the_same_ancestors(monkeypatch):
    arguments = (jp.example()[0].translate(), jp.example()[1])
    expected = jp.ancestors(*arguments, joint=True)
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    found = jp.ancestors(*arguments, joint=True)
    assert (found.sequences, found.probability) == (
        expected.sequences,
        pytest.approx(expected.probability, abs=1e-3),
    )


def test_a_node_next_to_a_sequence_with_no_data_stays_where_the_tree_had_it():
    codons, _ = jp.example()
    rows = dict(zip("abcd", codons.translate().rows, strict=False)) | {"e": "-" * 285}
    result = jp.ancestors(rows, "(a:1,b:1,(c:1,(d:3,e:2)x:1):1);")
    lengths = dict(zip(result.tree.names, result.tree.lengths, strict=True))
    assert lengths["d"] == pytest.approx(3 * lengths["x"])
    assert lengths["d"] + lengths["x"] == pytest.approx(
        jp.fit(rows, "(a,b,(c,(d,e)));", "LG").tree.path_lengths()[3, 2] - lengths["c"], rel=1e-3
    )


def test_groups_of_codons_with_long_names_are_written_apart():
    groups = {codon: "leucine" if acid == "L" else "other" for codon, acid in twins.AMINO_ACID.items()}
    assert jp.ancestors(*jp.example(), sum_to=groups).sequences["node1"].startswith("other leucine other")


def test_the_report_of_an_ancestor_counts_its_residues_and_no_gaps():
    codons, tree = jp.example("globin")
    plain = dict(zip(codons.names, codons.translate().rows, strict=True))
    inserted = {name: ("W" if name == "rat" else "-") * 200 + row for name, row in plain.items()}
    lines = [
        [line.split() for line in repr(jp.ancestors(rows, tree)).splitlines() if line.startswith("  node1")]
        for rows in (plain, inserted)
    ]
    assert lines[0] == lines[1] and lines[1][0][1] == "285" and "-" not in lines[1][0][-1]
