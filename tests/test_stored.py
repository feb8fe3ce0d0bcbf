"""What a released version stored must open whole, with no job run again. Never remake these files."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scipy.stats import chi2

import jaxphylo as jp
from jaxphylo.io.journal import Journal
from jaxphylo.structures.family.distances import Family
from jaxphylo.structures.options import PairOptions
from jaxphylo.sweeps.config import Config
from jaxphylo.sweeps.folder import SweepFolder
from jaxphylo.sweeps.run import Sweep

STORED = Path(__file__).parent / "stored"


def copied(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / "out")
    return json.loads((folder / "sweep.json").read_text())["config"], folder


def test_a_model_file_of_format_1():
    codons, tree = jp.example("globin")
    result = jp.fit(codons.translate(), tree, STORED / "model-1.toml")
    assert (result.model, result.lnL) == ("globins", pytest.approx(-1628.02328, abs=1e-4))


def test_a_checkpoint_of_format_1_opens_under_its_own_version_and_is_not_mixed_with_new_pairs(tmp_path):
    checkpoint = shutil.copy(STORED / "checkpoint-1.jsonl", tmp_path)
    proteins = list(jp.example_structures().values())
    result = jp.distances(proteins[:2], "CS2012", checkpoint=checkpoint)
    assert (result.mean[0, 1], result.provenance["version"]) == (stored_mean("t"), "0.3.0 or earlier")
    assert len(Family(proteins[:2], PairOptions("CS2012"), checkpoint, force=True).missing) == 1
    assert len(Family(proteins[:3], PairOptions("CS2012"), checkpoint).missing) == 3


@pytest.mark.parametrize("command", ["fit", "selection"])
def test_a_batch_of_format_1(tmp_path, command):
    folder = shutil.copytree(STORED / "batch-1", tmp_path / "batch")
    (table := folder / command / "results.tsv").unlink()
    arguments = [sys.executable, "-m", "jaxphylo", command, "one.fasta", "two.fasta", "--out", command]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    assert "as jaxphylo 0.4.0 stored them" in done.stderr
    paths = table, STORED / "batch-1" / command / "results.tsv"
    now, then = (csv.DictReader(path.read_text().splitlines(), delimiter="\t") for path in paths)
    # A column that is new since then is empty.
    assert list(now) == [dict.fromkeys(now.fieldnames, "") | row for row in then]
    if command == "selection":
        page = (folder / command / "report.html").read_text("utf-8")
        assert "with jaxphylo 0.4.0" in page and 'class="alignment"' in page and "was repeated" not in page


def test_a_sweep_of_format_1(tmp_path):
    result = jp.sweep(*copied("sweep-1", tmp_path))
    assert (result.notes, len(result.rows)) == (("Found 2 jobs done, and ran 0.",), 2)
    assert (result.stored_version, "as jaxphylo 0.1.0 stored them" in repr(result)) == ("0.1.0", True)


def test_a_sweep_of_format_2_opens_whole_and_unchanged(tmp_path):
    config, folder = copied("sweep-2", tmp_path)
    for _ in range(2):
        result = jp.sweep(config, folder)
        assert (result.notes, result.stored_version) == (("Found 2 jobs done, and ran 0.",), "0.3.0")
    for name in ("results.tsv", "sweep.json"):
        assert (folder / name).read_text() == (STORED / "sweep-2" / name).read_text()


@pytest.mark.parametrize(("changes", "force", "jobs"), [({"replicates": 2}, False, 4), ({}, True, 2)])
def test_an_earlier_releases_jobs_are_done_again_when_a_sweep_goes_on(tmp_path, changes, force, jobs):
    config, folder = copied("sweep-1", tmp_path)
    run = Sweep(Config.read(config, changes=changes))
    with run.kept_in(folder, force):
        assert len(run.todo) == jobs


def test_a_sweep_opens_though_its_release_kept_no_digest_of_a_donor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.fasta").write_text(jp.example()[0].fasta())
    config = Config(
        {"files": "example:globin", "options": {"donors": ["mine.fasta"]}}, str(tmp_path / "configs")
    )
    SweepFolder(tmp_path, config, [], False, False)
    manifest = json.loads(Path("sweep.json").read_text())
    manifest["inputs"]["mine.fasta"] = ""
    Path("sweep.json").write_text(json.dumps(manifest))
    SweepFolder(tmp_path, config, [], False, False)
    Path("mine.fasta").write_text(jp.example("lysozyme")[0].fasta())
    with pytest.raises(jp.InputError, match="other inputs: the donors"):
        SweepFolder(tmp_path, config, [], False, False)


def test_a_sweep_of_format_1_goes_on_under_the_model_with_which_it_began(tmp_path):
    config = {
        "analysis": "align",
        "files": ["example:human_beta"],
        "options": {"reference": "example:human_alpha"},
    }
    with Sweep(Config.read(config)).kept_in(tmp_path):
        manifest = tmp_path / "sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 1}))
    for _ in range(2):
        assert jp.sweep(config, tmp_path).rows[0]["theta"] == pytest.approx(stored_mean("theta"), rel=0.05)
    assert json.loads(manifest.read_text())["format"] == 1


def test_a_stored_test_of_m8_gets_back_the_p_that_the_betas_replaced(tmp_path):
    config = {"analysis": "selection", "files": "example:lysozyme", "options": {"test": "M7:M8"}}
    run = Sweep(Config.read(config))
    with run.kept_in(tmp_path):
        (task,) = run.todo
    row = {"status": "converged", "verdict": "selection", "statistic": 9, "p": 0.4, "q": 2, "omega_s": 4}
    Journal(tmp_path / "jobs" / "old.jsonl", "jobs", 1).append({"key": task.key, "rows": [row]})
    (found,) = jp.sweep(config, tmp_path).rows
    assert (found["p"], found["q"]) == pytest.approx((chi2.sf(9, 2),) * 2)
    assert (found["verdict"], found["beta_p"], found["beta_q"]) == ("selection", 0.4, 2)


def test_a_sweep_that_has_begun_goes_on_though_a_new_one_would_be_refused(tmp_path, monkeypatch):
    options = {"through": "FLI", "gamma": 4, "freqs": "f3x4", "fix": {"alpha": 0.5, "kappa": 3}}
    config = {"analysis": "paths", "options": options}
    with pytest.raises(jp.InputError, match=r"options\.gamma"):
        jp.sweep(config, tmp_path)
    assert not list(tmp_path.iterdir())
    with monkeypatch.context() as earlier:
        earlier.setattr("jaxphylo.sweeps.analyses.Paths.used", None)
        with Sweep(Config.read(config)).kept_in(tmp_path):
            pass
    expected = jp.paths("FLI", fix={"kappa": 3}).values()
    assert [row["share"] for row in jp.sweep(config, tmp_path).rows] == pytest.approx(list(expected))


def test_a_stored_test_of_branches_opens_without_their_table(tmp_path):
    config = {"analysis": "selection", "files": "example:lysozyme", "options": {"test": "aBSREL"}}
    run = Sweep(Config.read(config))
    with run.kept_in(tmp_path):
        (task,) = run.todo
    row = {"status": "converged", "verdict": "selection", "statistic": 9, "p": 0.01}
    Journal(tmp_path / "jobs" / "old.jsonl", "jobs", 1).append({"key": task.key, "rows": [row]})
    result = jp.sweep(config, tmp_path)
    assert (result.rows[0]["q"], result.branch_rows) == (0.01, [])
    assert "did not store their branches" in result.notes[-1] and not (tmp_path / "branches.tsv").exists()


def stored_mean(name):
    return json.loads((STORED / "checkpoint-1.jsonl").read_text().splitlines()[1])["parameters"][name]["mean"]
