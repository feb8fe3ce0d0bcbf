import numpy as np
import pytest
from simulated import simulate_alignments

import jaxphylo as jp
from jaxphylo.runtime import backend
from jaxphylo.runtime.scheduler import run
from jaxphylo.sequences import tree_search
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import pose
from jaxphylo.simulation.trees import random_tree

TRUTH = random_tree(8, 3, seed=1)
TRUTH = TRUTH.with_lengths(TRUTH.lengths + 0.05)
OPTIONS = Options("LG", gamma=4, fix={"alpha": 0.8}, se="none")
(PROTEINS,) = simulate_alignments(TRUTH, 250, OPTIONS)
WRONG = TRUTH.with_tip_names(np.random.default_rng(0).permutation(TRUTH.tip_names).tolist())


def test_a_moves_score_is_the_new_trees_exact_likelihood():
    problem = pose(prepare(PROTEINS, WRONG, OPTIONS), OPTIONS)
    top = run(problem.optimum())
    moves = run(tree_search._promising_moves(problem, top, None))
    assert len(moves) > 5
    for move in moves:
        moved, _ = tree_search._regrafted(problem.tree_at(top.point), [move])
        exact = jp.fit(PROTEINS, moved, "LG", gamma=4, fix={"alpha": 0.8}, fix_branches=True, se="none")
        assert exact.lnL == pytest.approx(top.value + move.gain, abs=1e-5)


def test_the_true_tree_is_found_from_a_scrambled_one(monkeypatch):
    monkeypatch.setattr(tree_search, "choose_tree", lambda *_: WRONG)
    found = jp.tree(PROTEINS, gamma=4, fix={"alpha": 0.8})
    assert (found.status, set(found.tree.splits())) == ("converged", set(TRUTH.splits()))


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_the_smallest_trees_and_identical_sequences_are_searched(rows):
    alignment = {f"r{row}": PROTEINS.rows[row // 2] for row in range(rows)}
    assert len(jp.tree(alignment, gamma=4, fix={"alpha": 0.8}).tree.tips) == rows


def test_hanging_a_tree_from_any_node_keeps_its_distances():
    order = np.argsort(TRUTH.tip_names)
    for node in np.unique(TRUTH.parents[:-1]):
        hung = TRUTH.hung_from(node)
        back = np.argsort(hung.tip_names)
        assert hung.path_lengths()[np.ix_(back, back)] == pytest.approx(
            TRUTH.path_lengths()[np.ix_(order, order)]
        )


@pytest.mark.slow
def test_the_accelerators_layout_scores_the_same_moves(monkeypatch):
    problem = pose(prepare(PROTEINS, WRONG, OPTIONS), OPTIONS)
    top = run(problem.optimum())
    expected = [move.gain for move in run(tree_search._promising_moves(problem, top, None))]
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    assert [move.gain for move in run(tree_search._promising_moves(problem, top, None))] == pytest.approx(
        expected
    )


def test_a_search_for_a_training_tree_refuses_fixed_branches():
    with pytest.raises(jp.InputError, match="no lengths to fix"):
        jp.train([PROTEINS], fix_branches=True)


def test_a_search_for_a_tree_of_rotamers_refuses_fixed_branches():
    rows = {"a": "L3 F2", "b": "L1 Y2", "c": "L Y"}
    for call in (jp.sidechains, lambda rows, **options: jp.train([rows], **options)):
        with pytest.raises(jp.InputError, match="no lengths to fix"):
            call(rows, fix_branches=True)
