import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxphylo as jp
from jaxphylo.core.chi import chi1_angles
from jaxphylo.io.trees import parse_newick

FUZZ = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "fuzz_inputs.py"))


def log_likelihood(rows, tree, model):
    function, params = jp.likelihood(rows, tree, model, fix_branches=True)
    return float(function(params))


@pytest.fixture(scope="module", params=["M0", "LG"])
def gene(request):
    """Rows, a tree with random lengths, a model, and their lnL."""
    alignment, tree = jp.example("lysozyme")
    alignment = alignment.translate() if request.param == "LG" else alignment
    rows = dict(zip(alignment.names, alignment.rows, strict=True))
    tree = tree.with_lengths([*np.random.default_rng(0).uniform(0.01, 0.3, len(tree.names) - 1), np.nan])
    return rows, tree, request.param, pytest.approx(log_likelihood(rows, tree, request.param), rel=1e-10)


def test_rerooting_changes_nothing(gene):
    rows, tree, model, expected = gene
    for node in np.random.default_rng(1).choice(tree.inner[1:], 2, replace=False):
        assert log_likelihood(rows, tree.hung_from(int(node)), model) == expected


def test_reordering_rows_changes_nothing(gene):
    rows, tree, model, expected = gene
    names = np.random.default_rng(2).permutation(list(rows)).tolist()
    assert log_likelihood({name: rows[name] for name in names}, tree, model) == expected


def test_reordering_columns_changes_nothing(gene):
    rows, tree, model, expected = gene
    sites = np.array([list(row) for row in rows.values()]).reshape(len(rows), -1, 3 if model == "M0" else 1)
    shuffled = np.random.default_rng(3).permutation(sites, axis=1)
    reordered = {name: "".join(row.ravel()) for name, row in zip(rows, shuffled, strict=True)}
    assert log_likelihood(reordered, tree, model) == expected


@pytest.mark.parametrize("seed", range(3))
def test_moving_a_structure_rigidly_changes_no_side_chain(seed):
    protein, rng = jp.example_structures("cytochromes")["horse"], np.random.default_rng(seed)
    moved = protein.moved(Rotation.random(rng=rng).as_matrix(), rng.uniform(-500, 500, 3))
    assert chi1_angles(moved) == pytest.approx(chi1_angles(protein), abs=1e-6, nan_ok=True)
    assert jp.rotamers([moved]).rows == jp.rotamers([protein]).rows


def test_any_names_come_back_from_newick():
    tree, rng = jp.example("lysozyme")[1], np.random.default_rng(4)
    for _ in range(50):
        names = tuple("".join(rng.choice(list("'\"()[]{}<>/\\=#$:;,_1é"), 4)) + str(tip) for tip in tree.tips)
        assert parse_newick(tree.with_tip_names(names).newick()).tip_names == names


@pytest.mark.parametrize("form", list(FUZZ["SEEDS"]))
def test_a_damaged_file_is_read_or_refused(tmp_path, form):
    assert FUZZ["outcome"](form, FUZZ["SEEDS"][form][1].encode(), tmp_path / "input") == "read"
    outcomes = {FUZZ["outcome"](form, FUZZ["damaged"](form, 1, n), tmp_path / "input") for n in range(60)}
    assert outcomes == {"read", "refused"}
