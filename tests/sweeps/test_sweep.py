import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import jaxphylo as jp
from jaxphylo.io import journal, store
from jaxphylo.models import published as published_models
from jaxphylo.runtime import backend
from jaxphylo.sweeps import analyses
from jaxphylo.sweeps.config import Config
from jaxphylo.sweeps.figures import FigureSpec, summary
from jaxphylo.sweeps.inputs import input_digests, located
from jaxphylo.sweeps.run import Sweep

CONFIG = """
replicates = 3
[simulate]
taxa = 5
sites = 200
tree_length = 2
[options]
se = "none"
freqs = "equal"
[grid]
simulate.parameters.omega = [0.2, 0.8]
simulate.parameters.kappa = [2, 4]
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
    assert (len(straight), medians.tolist()) == (12, pytest.approx([0.2, 0.8], rel=0.2))
    assert straight.omega.nunique() == 12
    assert (config.parent / "out" / "summary.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_killed_again_and_again_gives_the_same_table(config, straight, tmp_path):
    chance = random.Random(0)
    for _ in range(3):
        goal, process = (
            stored(tmp_path) + chance.randint(1, 3),
            subprocess.Popen([*COMMAND, config, "--out", tmp_path]),
        )
        while stored(tmp_path) < min(goal, 12) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        process.wait()
    jp.sweep(config, tmp_path)
    pd.testing.assert_frame_equal(table(tmp_path), straight)
    assert stored(tmp_path) <= 12 + 3


def test_shards_merge_and_a_truncated_file_is_made_good_aloud(config, straight, tmp_path):
    missing = [jp.sweep(config, tmp_path, shard=f"{k}/3").missing for k in (2, 3, 1)]
    assert (missing, stored(tmp_path)) == ([8, 4, 0], 12)
    pd.testing.assert_frame_equal(table(tmp_path), straight)
    first, second, _ = tmp_path.glob("jobs/*")
    os.truncate(first, first.stat().st_size - 100)
    os.truncate(second, 5)
    assert jp.sweep(config, tmp_path).notes == (
        "Found 7 jobs done, and ran 5.",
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
    assert jp.sweep(config, tmp_path).notes[0] == "Found 5 jobs done, and ran 7."
    pd.testing.assert_frame_equal(table(tmp_path), straight)


def test_stacked_on_several_devices_the_table_is_the_same(config, straight, monkeypatch):
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    found = jp.sweep(config, changes={"replicates": 1}).to_frame()
    expected = straight[straight.replicate == 1]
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


def test_a_tree_search_with_fixed_branches_fails_each_job():
    (row,) = jp.sweep({"analysis": "tree", "files": "example:globin", "options": {"fix_branches": True}}).rows
    assert row["status"] == "failed" and "Drop options.fix_branches" in row["message"]


def test_changes_take_what_a_config_takes(tmp_path):
    changes = {"folder": tmp_path, "grid": {"simulate": {"taxa": range(4, 6)}}}
    assert len(Sweep(Config.read({"simulate": {}}, changes=changes)).todo) == 2


def test_a_list_of_donors_is_found_from_the_configs_folder(tmp_path):
    (tmp_path / "donor.fasta").write_text(jp.example()[0].fasta())
    (config := tmp_path / "genes.toml").write_text(
        'files = "example:globin"\noptions.donors = ["donor.fasta"]'
    )
    assert Sweep(Config.read(config)).todo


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
        (
            {"analysis": "paths", "options": {"through": "WLH"}, "grid": {"options": {"freqs": ["f61"]}}},
            r"paths does not use options\.freqs",
        ),
        ({"analysis": "sidechains", "simulate": {}, "options": {"restarts": 3}}, r"use options\.restarts"),
        ({"simulate": {"parameters": {"omga": 1}}}, r"simulate\.parameters omga"),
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
            {"model": "CS2012", "taxa": 3, "tree_length": 0.6, "sites": 50},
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
    assert Sweep(Config.read(path, reduced)).todo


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


@pytest.fixture
def genes(tmp_path):
    """A config whose files are two genes."""
    alignment, tree = jp.example()
    (tmp_path / "genes").mkdir()
    (tmp_path / "tree.nwk").write_text(tree.newick())
    for name, rows in (("a", range(5)), ("b", range(4))):
        (tmp_path / "genes" / f"{name}.fasta").write_text(alignment.select(rows).fasta())
    (path := tmp_path / "genes.toml").write_text(
        'files = "genes/*"\noptions = {tree = "tree.nwk", se = "none"}'
    )
    return path


def left_to_do(config, out, shard=None, force=False, **changes):
    run = Sweep(Config.read(config, changes=changes), shard)
    with run.kept_in(out, force):
        return len(run.todo)


def test_more_genes_or_replicates_add_only_their_own_jobs(genes, tmp_path):
    first = jp.sweep(genes, out := tmp_path / "out").rows
    (tmp_path / "genes" / "c.fasta").write_text(jp.example()[0].select([0, 2, 4]).fasta())
    more = jp.sweep(genes, out)
    assert (more.notes, more.rows[:2]) == (("Found 2 jobs done, and ran 1.",), first)
    assert (left_to_do(genes, out, replicates=2), (out / "results.tsv").exists()) == (3, True)
    jp.sweep(genes, out, changes={"replicates": 2}, shard="2/6")
    assert not (out / "results.tsv").exists()
    assert jp.sweep(genes, out).rows == more.rows


def test_a_file_may_be_dropped_but_not_come_back_changed(genes, tmp_path):
    jp.sweep(genes, out := tmp_path / "out")
    (tmp_path / "genes" / "b.fasta").unlink()
    assert jp.sweep(genes, out).notes == ("Found 1 job done, and ran 0.",)
    shutil.copy(tmp_path / "genes" / "a.fasta", tmp_path / "genes" / "b.fasta")
    with pytest.raises(jp.InputError, match=r"b\.fasta changed"):
        jp.sweep(genes, out)


def test_another_versions_sweep_does_not_open_once_a_file_is_repaired(genes, tmp_path, monkeypatch):
    (tmp_path / "genes" / "b.fasta").write_text("junk")
    jp.sweep(genes, out := tmp_path / "out")
    monkeypatch.setattr(store, "revision", lambda: "later")
    assert left_to_do(genes, out) == 0
    shutil.copy(tmp_path / "genes" / "a.fasta", tmp_path / "genes" / "b.fasta")
    assert left_to_do(genes, out) == 2


def test_a_sweep_may_be_named_after_its_model(tmp_path):
    config = {"files": "example:globin", "folder": tmp_path, "options": {"model": "LG"}}
    assert [jp.sweep(config, tmp_path / "LG").rows[0]["status"] for _ in range(2)] == ["converged"] * 2


def test_force_does_every_job_again_but_a_shard_only_its_own(genes, tmp_path):
    jp.sweep(genes, out := tmp_path / "out")
    assert (left_to_do(genes, out, "1/2", force=True), stored(out)) == (1, 2)
    assert (left_to_do(genes, out, force=True), stored(out), (out / "results.tsv").exists()) == (2, 0, False)


def test_jobs_are_reused_only_by_the_code_that_did_them(genes, tmp_path, monkeypatch):
    jp.sweep(genes, out := tmp_path / "out", shard="1/2")
    assert left_to_do(genes, out) == 1
    monkeypatch.setattr(store, "revision", lambda: "mended")
    assert jp.sweep(genes, out).notes == (
        "Computing again 1 result that another version of jaxphylo stored.",
    )


@pytest.mark.parametrize("donors", [["d/1.fasta", "d/2.fasta"], "d/*.fasta", "d"])
def test_a_change_of_donors_is_noticed(genes, tmp_path, donors):
    shutil.copytree(tmp_path / "genes", tmp_path / "d")
    for old, new in (("a", "1"), ("b", "2")):
        (tmp_path / "d" / f"{old}.fasta").rename(tmp_path / "d" / f"{new}.fasta")
    left_to_do(genes, tmp_path / "out", options={"donors": donors})
    changed = "2.fasta" if isinstance(donors, list) else "3.fasta"
    (tmp_path / "d" / changed).write_text(jp.example()[0].select(range(3)).fasta())
    with pytest.raises(jp.InputError, match="other inputs"):
        left_to_do(genes, tmp_path / "out", options={"donors": donors})


def test_a_busy_folder_admits_only_other_shards(genes, tmp_path):
    with Sweep(Config.read(genes), "1/2").kept_in(out := tmp_path / "out"):
        assert left_to_do(genes, out, "2/2") == 1
        with pytest.raises(jp.InputError, match="another run is writing"):
            left_to_do(genes, out)
    with Sweep(Config.read(genes)).kept_in(out), pytest.raises(jp.InputError, match="another run"):
        left_to_do(genes, out, "2/2")


def test_the_default_folder_is_not_among_the_inputs_and_results_are_never_inputs(genes, tmp_path):
    subprocess.run([*COMMAND, genes.name], cwd=tmp_path, check=True)
    assert sorted(path.name for path in (tmp_path / "genes").iterdir()) == ["a.fasta", "b.fasta"]
    assert len(table(tmp_path / "genes-results")) == 2
    assert list(Config.read(genes, changes={"files": "genes*/**"}).files) == [
        "genes/a.fasta",
        "genes/b.fasta",
    ]


def test_a_message_names_the_configs_key_and_not_an_option(genes, tmp_path):
    (tmp_path / "genes" / "a.fasta").write_text(">human\nATGTAAAAA\n>rat\nATGAAAAAA\n")
    assert "use options.mask_stops" in jp.sweep(genes).rows[0]["message"]
    with pytest.raises(jp.InputError, match=r"simulate\.taxa 1"):
        jp.sweep({"simulate": {"taxa": 1}})


@pytest.mark.filterwarnings("ignore")
def test_a_lost_scheduler_is_one_message_and_keeps_what_had_ended(config, tmp_path):
    pytest.importorskip("distributed")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path}
    dask, file = [sys.executable, "-m", "dask"], ["--scheduler-file", "scheduler.json"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    servers = [
        subprocess.Popen([*dask, "scheduler", *file, *local, "--port", "0"], **quiet),
        subprocess.Popen([*dask, "worker", *file, *local, "--nthreads", "1", "--no-nanny"], **quiet),
    ]
    try:
        while not (
            found := re.findall(r"tcp://[\d.:]+", "".join(map(Path.read_text, tmp_path.glob("*.json"))))
        ):
            assert servers[0].poll() is None
            time.sleep(0.05)
        process = subprocess.Popen(
            [*COMMAND, config, "--set", "replicates=500", "--out", tmp_path / "out", "--scheduler", found[0]],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"},
        )
        while not stored(tmp_path / "out") and process.poll() is None:
            time.sleep(0.01)
        servers[0].kill()
        message = process.communicate(timeout=120)[1]
    finally:
        for server in servers:
            server.kill()
            server.wait()
    assert (process.returncode, "connection was lost" in message, "Traceback" in message) == (2, True, False)
    assert all(b'"failed"' not in path.read_bytes() for path in tmp_path.glob("out/jobs/*"))


def test_a_models_file_is_an_input_even_with_parts_after_it(tmp_path):
    (file := tmp_path / "mine.toml").write_text('states = "protein"')
    config = Config({"files": "example:globin", "options": {"model": "mine.toml+F+G4"}}, str(tmp_path))
    assert located(config, "mine.toml+F+G4", "model") == f"{file}+F+G4"
    assert located(config, "LG+G4", "model") == "LG+G4"
    before = input_digests(config)
    file.write_text('states = "codons"')
    assert input_digests(config) != before


@pytest.mark.parametrize("key", ["tree", "model", "donors"])
def test_a_file_in_the_working_folder_is_an_input_too(tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    value = ["mine"] if key == "donors" else "mine"
    config = Config({"files": "example:globin", "options": {key: value}}, str(tmp_path / "configs"))
    Path("mine").write_text("before")
    before = input_digests(config)["mine"]
    Path("mine").write_text("after")
    assert input_digests(config)["mine"] != before
