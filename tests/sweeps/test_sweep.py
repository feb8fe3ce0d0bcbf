import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import jaxphylo as jp
from jaxphylo.io import journal, published_models
from jaxphylo.kernels import runtime
from jaxphylo.sweeps import analyses
from jaxphylo.sweeps.config import Config
from jaxphylo.sweeps.figures import FigureSpec, summary
from jaxphylo.sweeps.run import Sweep

CONFIG = """
replicates = 12
[simulate]
taxa = 5
sites = 200
tree_length = 2
[options]
se = "none"
freqs = "equal"
[grid]
simulate.parameters.omega = [0.2, 0.8]
simulate.mask = [0, 0.4]
"""
COMMAND = [sys.executable, "-m", "jaxphylo", "sweep"]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("config") / "small.toml").write_text(CONFIG)
    return path


@pytest.fixture(scope="module")
def straight(config):
    jp.sweep(config, config.parent / "out")
    return table(config.parent / "out")


def table(folder):
    return pd.read_csv(folder / "results.tsv", sep="\t")


def stored(folder):
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("jobs/*"))


def test_the_table_is_tidy_and_recovers_the_truth(config, straight):
    medians = straight.groupby("simulate.parameters.omega").omega.median()
    assert (len(straight), medians.tolist()) == (48, pytest.approx([0.2, 0.8], rel=0.2))
    assert straight.omega.nunique() == 48
    assert (config.parent / "out" / "summary.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_killed_again_and_again_gives_the_same_table(config, straight, tmp_path):
    chance = random.Random(0)
    for _ in range(3):
        goal, process = (
            stored(tmp_path) + chance.randint(1, 10),
            subprocess.Popen([*COMMAND, config, "--out", tmp_path]),
        )
        while stored(tmp_path) < min(goal, 48) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        process.wait()
    subprocess.run([*COMMAND, config, "--out", tmp_path], check=True)
    pd.testing.assert_frame_equal(table(tmp_path), straight)
    assert stored(tmp_path) <= 48 + 3


def test_shards_merge_and_a_truncated_file_is_made_good_aloud(config, straight, tmp_path):
    missing = [jp.sweep(config, tmp_path, shard=f"{k}/3").missing for k in (2, 3, 1)]
    assert (missing, stored(tmp_path)) == ([32, 16, 0], 48)
    pd.testing.assert_frame_equal(table(tmp_path), straight)
    first, second, _ = tmp_path.glob("jobs/*")
    os.truncate(first, first.stat().st_size - 100)
    os.truncate(second, 5)
    assert jp.sweep(config, tmp_path).notes == (
        "Found 31 jobs done, and ran 17.",
        "2 stored records had been cut short; such jobs are run again.",
    )
    pd.testing.assert_frame_equal(table(tmp_path), straight)


def test_a_full_disk_stops_the_run_and_keeps_what_was_stored(config, straight, tmp_path, monkeypatch):
    def fsync(descriptor):
        if stored(tmp_path) > 5:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - 30)
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(jp.InputError, match="No space left"):
        patch.setattr(journal.os, "fsync", fsync)
        jp.sweep(config, tmp_path)
    assert jp.sweep(config, tmp_path).notes[0] == "Found 5 jobs done, and ran 43."
    pd.testing.assert_frame_equal(table(tmp_path), straight)


def test_stacked_on_several_devices_the_table_is_the_same(config, straight, monkeypatch):
    monkeypatch.setattr(runtime, "on_accelerator", lambda: True)
    found = jp.sweep(config, changes={"replicates": 2}).to_frame()
    expected = straight[straight.replicate <= 2]
    assert found.lnL.tolist() == pytest.approx(expected.lnL.tolist(), abs=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_on_dask_with_a_worker_killed_the_table_is_the_same(config, straight, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings, local_directory=tmp_path / "dask") as cluster:
        process = subprocess.Popen(
            [*COMMAND, config, "--out", tmp_path / "out", "--scheduler", cluster.scheduler_address]
        )
        while not stored(tmp_path / "out") and process.poll() is None:
            time.sleep(0.005)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert process.wait(300) == 0
    pd.testing.assert_frame_equal(table(tmp_path / "out"), straight)


def test_files_may_fail_alone_and_a_folder_refuses_other_inputs_or_configs(tmp_path):
    alignment, tree = jp.example()
    (tmp_path / "tree.nwk").write_text(tree.newick())
    (tmp_path / "=good.fasta").write_text(alignment.fasta())
    (tmp_path / "bad.fasta").write_text(">a\nATG\n>b\nATGA\n")
    (config := tmp_path / "genes.toml").write_text('files = "*.fasta"\n[options]\ntree = "tree.nwk"')
    jp.sweep(config, out := tmp_path / "out")
    assert table(out)[["file", "status"]].to_numpy().tolist() == [
        ["'=good.fasta", "converged"],
        ["bad.fasta", "failed"],
    ]
    (tmp_path / "bad.fasta").write_text(alignment.fasta())
    assert jp.sweep(config, out).notes == ("Found 1 job done, and ran 1.",)
    (out / "mine.tsv").write_text("my notes")
    with pytest.raises(jp.InputError, match=r"mine\.tsv already exists"):
        jp.sweep(config, out, changes={"figure": [{"name": "mine"}]})
    with pytest.raises(jp.InputError, match="different config"):
        jp.sweep(config, out, changes={"options": {"freqs": "equal"}})
    (tmp_path / "tree.nwk").write_text(tree.newick() + "\n")
    with pytest.raises(jp.InputError, match=r"tree\.nwk changed"):
        jp.sweep(config, out)
    assert (jp.sweep(config, out, force=True).notes, stored(out)) == ((), 2)


def test_changes_take_what_a_config_takes(tmp_path):
    changes = {"folder": tmp_path, "grid": {"simulate": {"taxa": range(4, 6)}}}
    assert len(Sweep(Config.read({"simulate": {}}, changes=changes), tmp_path, None, False).todo) == 2


def test_a_list_of_donors_is_found_from_the_configs_folder(tmp_path):
    (tmp_path / "donor.fasta").write_text(jp.example()[0].fasta())
    (config := tmp_path / "genes.toml").write_text(
        'files = "example:globin"\noptions.donors = ["donor.fasta"]'
    )
    assert Sweep(Config.read(config), None, None, False).todo


def test_a_crash_is_a_row_and_is_tried_again(config, tmp_path, monkeypatch):
    changes = {"replicates": 1}
    with monkeypatch.context() as patch:
        patch.setattr(analyses, "_fit_row", lambda result: 1 / 0)
        assert {row["status"] for row in jp.sweep(config, tmp_path, changes=changes).rows} == {"failed"}
    assert "failed" not in {row["status"] for row in jp.sweep(config, tmp_path, changes=changes).rows}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"replicats": 3}, "Did you mean 'replicates'"),
        ({"simulate": {"site": 3}}, "Did you mean 'sites'"),
        ({"simulate": {}, "grid": {"options": {"frqs": ["equal"]}}}, "Did you mean 'freqs'"),
        ({"simulate": {}, "grid": {"options": {"freqs": ["equal", "f9"]}}}, "f9"),
        ({"simulate": {}, "grid": {"simulate": {"sites": 3}}}, "list of different values"),
        ({"analysis": "ancestor"}, "Did you mean 'ancestors'"),
        ({"files": "*.nothing"}, "no file"),
        ({"simulate": {}, "options": {"fix_branches": "false"}}, "without quotes"),
        ({}, "no data"),
    ],
)
def test_a_config_is_checked_before_work_starts(config, message):
    with pytest.raises(jp.InputError, match=message):
        jp.sweep(config)


@pytest.mark.parametrize(
    ("analysis", "simulate", "column", "low", "high"),
    [
        (
            "tree",
            {"model": "LG", "taxa": 5, "tree": "((a:.2,b:.2):.2,(c:.2,d:.2):.2,e:.2);"},
            "wrong_splits",
            0,
            0,
        ),
        ("ancestors", {"model": "ROT55", "taxa": 5, "tree_length": 1, "mask": 0.4}, "accuracy", 0.7, 0.99),
        ("sidechains", {"model": "ROT55", "taxa": 5, "tree_length": 1}, "pooled_model", 0.6, 0.95),
        ("align", {"model": "CS2012", "taxa": 2, "tree_length": 0.8, "sites": 145}, "t", 0.5, 1.2),
        (
            "distances",
            {"model": "CS2012", "taxa": 3, "tree_length": 1, "sites": 145},
            "undetermined_pairs",
            0,
            0,
        ),
    ],
)
def test_every_analysis_is_scored_against_the_truth(analysis, simulate, column, low, high):
    options = {"model": "CS2012"} if simulate.get("model") == "CS2012" else {}
    result = jp.sweep({"analysis": analysis, "simulate": simulate, "options": options})
    assert low <= result.rows[0][column] <= high
    assert result.plot().axes


def test_a_pair_left_from_a_larger_tree_has_its_own_true_distance():
    simulate = {"model": "CS2012", "tree": "(a:0.4,b:0.4,c:0.4);", "discard": 0.33, "sites": 145}
    (row,) = jp.sweep({"analysis": "align", "simulate": simulate, "options": {"model": "CS2012"}}).rows
    assert row["true_t"] == pytest.approx(0.8)


CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize(
    "path", sorted(set(CONFIGS.rglob("*.toml")) - {CONFIGS / "hky85.toml"}), ids=lambda p: p.stem
)
def test_every_config_passes_its_checks(path, reduced, request, monkeypatch):
    if "shared/" in (text := path.read_text("utf-8")) or "RAM55" in text:
        folder = request.getfixturevalue("published") / "rotamer" / "ram55"
        monkeypatch.setattr(published_models, "_fetched", lambda *_: folder)
    assert Sweep(Config.read(path, reduced), None, None, False).todo


def test_the_summaries_of_a_table_small_enough_to_count():
    rows = pd.DataFrame(
        {
            "case": list("aabb"),
            "n": [1, 4, 1, 4],
            "name": "x",
            "replicate": 1,
            "simulate.sites": [1, 4, 1, 4],
            "status": "converged",
        }
    )
    rows = rows.assign(v=[1, 0.5, 10, 5], v_low=[0, 0.6, 0, 0], v_high=[2, 2, None, 0.2], true_v=0.5)
    assert summary(FigureSpec(("v",), ("n",), ("case",), "information"), rows).loss.tolist() == pytest.approx(
        [0, 0, 0.99, 0.99]
    )
    assert summary(FigureSpec(("v",), (), ("case",), "coverage"), rows).value.tolist() == [0.5, 0.5]
    assert summary(FigureSpec(("v",), against="a"), rows)[["x", "value"]].to_numpy().tolist() == [
        [1, 10],
        [0.5, 5],
    ]
