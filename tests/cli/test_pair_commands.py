import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from short_globins import SHORT_GLOBINS

import jaxphylo as jp
from jaxphylo.io.structures import pdb_text

FILES = ("alpha.pdb", "=beta (1).pdb", "worm.pdb")


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, protein in zip(FILES, jp.example_structures().values(), strict=False):
        (tmp_path / name).write_text(pdb_text(protein))


def test_align_prints_the_promised_fields_and_writes_the_superposed_chain(jaxphylo, tmp_path):
    done = jaxphylo("align", "alpha.pdb:A", FILES[1], "--json", "--out", "out", "--prior", "t=2,1")
    record = json.loads(done.stdout)
    assert (done.returncode, done.stderr, record["status"]) == (0, "", "converged")
    assert list(record["parameters"]) == ["t", "lambda", "mu", "sigma2", "theta", "sigma2_t"]
    assert {"mean", "median", "low", "high", "ess", "rhat"} < set(record["parameters"]["t"])
    assert set(record["seconds"]) == {"compile", "warmup", "sampling"}
    assert list(jp.read_alignment(tmp_path / "out" / "alignment.fasta").rows) == record["alignment"]
    moved, still = (
        jp.read_structure(tmp_path / name).coordinates for name in ("out/superposed.pdb", FILES[0])
    )
    assert np.linalg.norm(moved[91] - still[86]) < 1.5
    cores = jp.read_structure(tmp_path / "out" / "superposed-core.pdb").atoms.b_factors
    assert cores[49] < 10 and 90 < cores.max() <= 100
    assert "already exists" in jaxphylo("align", *FILES[:2], "--out", "out").stderr
    assert (
        "is an input" in jaxphylo("align", FILES[0], "out/superposed.pdb", "--out", "out", "--force").stderr
    )


def test_one_bad_protein_among_many_is_a_record_and_the_rest_finish(jaxphylo, tmp_path):
    done = jaxphylo("align", FILES[0], "absent.pdb", FILES[0], "--json", "--out", "out")
    failed, copy = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, failed["status"], copy["status"]) == (1, "failed", "boundary")
    assert "absent.pdb" in failed["message"]
    assert json.loads((tmp_path / "out" / "absent" / "result.json").read_text()) == failed


def test_distances_may_be_run_again_but_overwrite_nothing_else(jaxphylo, tmp_path):
    for name, protein in zip(FILES, SHORT_GLOBINS.values(), strict=False):
        (tmp_path / name).write_text(pdb_text(protein))
    command = ("distances", *FILES, "--model", "CS2012", "--json", "--out", "out")
    first = jaxphylo(*command)
    record = json.loads(first.stdout)
    assert record["names"] == ["alpha", "=beta (1)", "worm"]
    assert set(jp.read_tree(tmp_path / "out" / "tree.nwk").tip_names) == set(record["names"])
    rows = list(csv.reader((tmp_path / "out" / "distances.tsv").read_text().splitlines(), delimiter="\t"))
    assert (rows[0][2], rows[2][0], float(rows[1][3])) == ("'=beta (1)", "'=beta (1)", record["mean"][0][2])
    (tmp_path / "out" / "pairs.tsv").unlink()
    assert (jaxphylo(*command).stdout, (tmp_path / "out" / "pairs.tsv").exists()) == (first.stdout, True)
    assert "already exists" in jaxphylo(*command, "--seed", 1).stderr
    (tmp_path / "out" / "tree.nwk").write_text("edited")
    assert (jaxphylo(*command).returncode, (tmp_path / "out" / "tree.nwk").read_text()) == (2, "edited")


def test_a_chain_past_the_limit_is_refused_before_jax_loads(tmp_path):
    (tmp_path / "long.fasta").write_text(">titin\n" + "MKVLE" * 601)
    command = [sys.executable, "-X", "importtime", "-m", "jaxphylo", "align", "alpha.pdb", "long.fasta"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert (done.returncode, "limit of 3,000" in done.stderr, " jaxlib" in done.stderr) == (2, True, False)
