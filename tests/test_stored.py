"""What a released version stored must open whole, with no job run again. Never remake these files."""

import json
import shutil
from pathlib import Path

import pytest

import jaxphylo as jp
from jaxphylo.analysis.pairs.distances import Family
from jaxphylo.analysis.pairs.options import PairOptions

STORED = Path(__file__).parent / "stored"


def test_a_checkpoint_of_format_1():
    family = Family(list(jp.example_structures().values())[:2], PairOptions(), STORED / "checkpoint-1.jsonl")
    assert (family.missing, family.result(False).mean[0, 1]) == ({}, pytest.approx(0.89, abs=0.02))


def test_a_sweep_of_format_1(tmp_path):
    folder = shutil.copytree(STORED / "sweep-1", tmp_path / "out")
    result = jp.sweep(json.loads((folder / "sweep.json").read_text())["config"], folder)
    assert (result.notes, len(result.rows)) == (("Found 2 jobs done, and ran 0.",), 2)
