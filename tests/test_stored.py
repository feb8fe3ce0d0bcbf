"""What a released version stored must open whole, with no job run again. Never remake these files."""

import json
import shutil
from pathlib import Path

import pytest
from scipy.stats import chi2

import jaxphylo as jp
from jaxphylo.analysis.pairs.distances import Family
from jaxphylo.analysis.pairs.options import PairOptions
from jaxphylo.io.journal import Journal
from jaxphylo.sweeps.config import Config
from jaxphylo.sweeps.run import Sweep

STORED = Path(__file__).parent / "stored"


def test_a_checkpoint_of_format_1():
    family = Family(
        list(jp.example_structures().values())[:2], PairOptions("CS2012"), STORED / "checkpoint-1.jsonl"
    )
    assert (family.missing, family.result(False).mean[0, 1]) == ({}, pytest.approx(0.89, abs=0.02))


def test_a_sweep_of_format_1(tmp_path):
    folder = shutil.copytree(STORED / "sweep-1", tmp_path / "out")
    result = jp.sweep(json.loads((folder / "sweep.json").read_text())["config"], folder)
    assert (result.notes, len(result.rows)) == (("Found 2 jobs done, and ran 0.",), 2)


def test_a_sweep_of_format_1_goes_on_under_the_model_with_which_it_began(tmp_path):
    config = {
        "analysis": "align",
        "files": ["example:human_beta"],
        "options": {"reference": "example:human_alpha"},
    }
    Sweep(Config.read(config), tmp_path, None, False)
    manifest = tmp_path / "sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 1}))
    for _ in range(2):
        assert jp.sweep(config, tmp_path).rows[0]["theta"] == pytest.approx(stored_theta(), rel=0.05)
    assert json.loads(manifest.read_text())["format"] == 1


def test_a_stored_test_of_m8_gets_back_the_p_that_the_betas_replaced(tmp_path):
    config = {"analysis": "selection", "files": "example:lysozyme", "options": {"test": "M7:M8"}}
    (task,) = Sweep(Config.read(config), tmp_path, None, False).todo
    row = {"status": "converged", "verdict": "selection", "statistic": 9, "p": 0.4, "q": 2, "omega_s": 4}
    Journal(tmp_path / "jobs" / "old.jsonl", "jobs", 1).append({"key": task.key, "rows": [row]})
    (found,) = jp.sweep(config, tmp_path).rows
    assert (found["p"], found["q"]) == pytest.approx((chi2.sf(9, 2),) * 2)
    assert (found["verdict"], found["beta_p"], found["beta_q"]) == ("selection", 0.4, 2)


def stored_theta():
    return json.loads((STORED / "checkpoint-1.jsonl").read_text().splitlines()[1])["parameters"]["theta"][
        "mean"
    ]
