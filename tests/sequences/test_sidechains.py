import json

import numpy as np
import pytest
import twins
from scipy.linalg import expm
from simulated import simulate_alignments

import jaxphylo as jp
from jaxphylo.core.states import AMINO_ACIDS, rotamer_space
from jaxphylo.models.files import read_empirical_model, read_model
from jaxphylo.models.rate_model import Exchangeabilities
from jaxphylo.report.plots.figure import png
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.side_chains.baselines import baseline_scores
from jaxphylo.simulation.trees import random_tree

TRYPSIN, TREE = jp.example("trypsin")
STATES = rotamer_space().states
ROT55, LG = read_empirical_model("ROT55"), read_empirical_model("LG")


def test_the_model_beats_the_baselines_on_real_structures():
    result = jp.sidechains(TRYPSIN, TREE, leave_one_out=True, fix_branches=True)
    assert list(result.pooled.values()) == sorted(result.pooled.values(), reverse=True)
    assert all(len(token) == 2 or token in "AG-" for row in result.alignment.rows for token in row.split())
    assert result.alignment.translate().rows == TRYPSIN.translate().rows
    assert json.dumps(result.to_dict(), allow_nan=False) and png(result.plot())


@pytest.mark.parametrize("freqs", [None, "observed"])
def test_a_sequences_rotamers_have_no_say_in_their_own_prediction(freqs):
    def predictions(first_row):
        rows = dict(zip(TRYPSIN.names, (first_row, *TRYPSIN.rows[1:]), strict=True))
        found = jp.sidechains(rows, TREE, leave_one_out=True, freqs=freqs).predictions
        return [each[:4] for each in found if each.name == TRYPSIN.names[0]]

    assert predictions(TRYPSIN.rows[0]) == predictions(TRYPSIN.rows[0].replace("3", "1").replace("2", "1"))


def test_a_prediction_from_one_relative_is_the_noisy_transition_probability():
    result = jp.sidechains({"a": "L3 F2", "b": "L Y"}, "(a:0.1,b:0.3);", freqs="model", fix_branches=True)
    moves = expm(0.4 * twins.empirical_rates(ROT55))
    readings = ROT55.readings(ROT55.frequencies)
    both = readings.T @ (ROT55.frequencies[:, None] * moves) @ readings
    for found, seen in zip(result.predictions, ("L3", "F2"), strict=True):
        chances = {s: both[STATES.index(seen), i] for i, s in enumerate(STATES) if s[0] == found.state[0]}
        assert found.probability == pytest.approx(max(chances.values()) / sum(chances.values()), abs=1e-4)
        assert found.state[1] == seen[1]


def test_the_bundled_model_lumps_to_lg_in_amino_acid_changes():
    members = np.equal.outer(rotamer_space().amino_acids, list(AMINO_ACIDS))
    ours, theirs = (m.frequencies[:, None] * twins.empirical_rates(m) for m in (ROT55, LG))
    assert members.T @ ours @ members == pytest.approx(theirs, rel=1e-4)


def test_the_baselines_on_a_case_small_enough_to_count():
    rows = [["L1", "S2"], ["L3", "T1"], ["L1", "S1"], ["L1", "S"]]
    states = np.array([[STATES.index(s) if s in STATES else -1 for s in row] for row in rows])
    counts = (states[..., None] == np.arange(55)).sum(0)
    frequencies = np.array([{"S2": 3.0}.get(state, 1) for state in STATES]) / 57
    scores = baseline_scores(states, counts, 0, np.arange(4.0), frequencies)
    expected = {
        "majority": [1, 0],
        "nnc": [0, 0.6],
        "mnn": [1, 0],
        "relfreq": [1 / 3, 0.6],
        "uniform": [1 / 3] * 2,
    }
    assert {name: each.tolist() for name, each in scores.items()} == {
        n: pytest.approx(v) for n, v in expected.items()
    }


def test_training_recovers_a_simulated_model_and_its_file_reads_back(tmp_path):
    (tmp_path / "start.toml").write_text('states = ["a", "b", "c\\"", "d"]\n[ambiguity]\nr = ["a", "b"]')
    space, rates = read_model(tmp_path / "start.toml").space, np.zeros((4, 4))
    rates[np.tril_indices(4, -1)] = [1, 4, 0.5, 2, 1, 3]
    truth = Exchangeabilities("truth", space, rates + rates.T, np.array([0.1, 0.2, 0.3, 0.4]))
    tree = random_tree(6, 2)
    result = jp.train(simulate_alignments(tree, 3000, Options(truth), 4), tree, tmp_path / "start.toml")
    (tmp_path / "model.toml").write_text(result.text())
    found = read_model(tmp_path / "model.toml")
    ours, theirs = (twins.empirical_rates(m) for m in (found, truth))
    assert (result.status, found.space, ours) == ("converged", space, pytest.approx(theirs, rel=0.15))


def test_training_finds_the_noise_in_simulated_rotamers():
    tree = random_tree(8, 1.5)
    result = jp.train(simulate_alignments(tree, 500, Options("ROT55"), 3), tree, fix_branches=True)
    counted = ROT55.frequencies * [len(state) > 1 for state in STATES]
    assert counted @ result.model.noise == pytest.approx(counted @ ROT55.noise, rel=0.2)
