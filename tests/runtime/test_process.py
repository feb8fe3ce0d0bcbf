"""Results must not depend on the state of the process, the machine or the compile cache."""

import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest

import jaxphylo as jp
from jaxphylo.core import machine, revision
from jaxphylo.inference.lbfgs import Settings
from jaxphylo.inference.optimise import optimise_on_host, step_program
from jaxphylo.runtime import backend, compiled, program_cache, scheduler
from jaxphylo.runtime.jobs import HostJob, Job
from jaxphylo.runtime.scheduler import run, stream


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", f"import jaxphylo as jp\n{script}"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXPHYLO_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiled, "_programs", {})
    return tmp_path


def lnl():
    return jp.fit(*jp.example(), "LG", se="none").lnL


def test_a_fit_is_in_float64_whatever_the_caller_has_set(own_cache):
    function, params = jp.likelihood(*jp.example(), "LG")
    jax.config.update("jax_enable_x64", False)
    try:
        first = lnl()
        with pytest.raises(jp.InputError, match="needs float64"):
            function(params)
    finally:
        jax.config.update("jax_enable_x64", True)
    compiled._programs.clear()
    assert first == pytest.approx(lnl(), abs=1e-8) == pytest.approx(-1727.9396, abs=1e-3)


def test_a_seed_gives_the_same_draws_whatever_the_caller_has_set(own_cache):
    def rows():
        compiled._programs.clear()
        for path in own_cache.iterdir():
            path.unlink()
        return jp.simulate("LG", taxa=3, sites=20)[0].alignment.rows

    expected = rows()
    jax.config.update("jax_threefry_partitionable", False)
    try:
        assert rows() == expected
    finally:
        jax.config.update("jax_threefry_partitionable", True)


def test_a_program_from_jaxs_own_cache_is_not_stored(tmp_path):
    script = "print(jp.simulate('LG', taxa=3, sites=20)[0].alignment.rows)"
    caches = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert len({python(script, JAXPHYLO_CACHE_DIR=str(tmp_path / name), **caches) for name in "abb"}) == 1


def test_a_stored_program_that_fails_is_dropped_and_compiled_again(own_cache, monkeypatch):
    def broken(*arguments):
        raise jax.errors.JaxRuntimeError("NOT_FOUND: Function not found")

    with monkeypatch.context() as patch:
        patch.setattr(program_cache, "load", lambda path, devices: broken)
        first = lnl()
    compiled._programs.clear()
    monkeypatch.setattr(jax, "jit", None)
    assert lnl() == pytest.approx(first, abs=1e-8)


def doubling():
    return lambda value: 2 * value


def test_a_job_built_outside_the_digested_source_is_not_stored(own_cache):
    def plan():
        return (yield [Job(doubling, (), np.ones(1), 0)])

    assert (run(plan()), list(own_cache.iterdir())) == ([2], [])


def test_the_digest_covers_subfolders_and_data(tmp_path, monkeypatch):
    monkeypatch.setattr(revision, "PACKAGE", tmp_path)
    digests = set()
    for name in ("models/a.py", "models/sub/b.py", "models/constants.json", "models/__pycache__/a.pyc"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
        digests.add(revision.source_digest.__wrapped__("models"))
    assert len(digests) == 3


def test_an_interrupt_does_not_wait_for_the_running_job(monkeypatch):
    began, release = threading.Event(), threading.Event()
    monkeypatch.setattr("jaxphylo.runtime.scheduler._within_memory", lambda *_: began.set() or release.wait())

    def running():
        yield [Job(doubling, (), np.ones(1), 0)]

    def interrupted():
        began.wait()
        raise KeyboardInterrupt
        yield

    rescue = threading.Timer(30, release.set)
    rescue.start()
    with pytest.raises(KeyboardInterrupt):
        list(stream([running(), interrupted()]))
    assert not release.is_set()
    rescue.cancel()
    release.set()


@pytest.mark.skipif(backend.on_accelerator(), reason="a GPU's loop is compiled whole")
def test_an_interrupt_ends_a_running_optimisation():
    began, answers = threading.Event(), queue.Queue()

    def ever_rising(point):
        began.set()
        return np.asarray(point)[0, ...], np.eye(320)[0]

    def optimise(cancelled):
        settings = Settings(np.zeros(1), np.ones(1), np.zeros(1), np.full(1, 1e9), budget=50_000)
        answers.put(optimise_on_host(ever_rising, step_program(320), 320, settings, cancelled))

    def optimising():
        yield [HostJob(optimise, 0)]

    def interrupted():
        began.wait()
        raise KeyboardInterrupt
        yield

    with pytest.raises(KeyboardInterrupt):
        list(stream([optimising(), interrupted()]))
    assert 0 < answers.get().evaluations < 50_000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_worker_is_told_to_spawn():
    script = """
import multiprocessing
def work():
    return jp.fit(*jp.example(), "LG", se="none").lnL
def evaluate():
    return float(function(params))
function, params = jp.likelihood(*jp.example(), "LG")
work(), evaluate()
with multiprocessing.get_context("fork").Pool(1) as pool:
    for call in (work, evaluate):
        try:
            pool.apply_async(call).get(60)
        except RuntimeError as error:
            print(error)
"""
    assert python(script).count('get_context("spawn")') == 2


@pytest.mark.parametrize(
    ("own", "files", "cores", "gigabytes"),
    [
        ("0::/slurm/job/task", {"slurm/job/cpu.max": "150000 100000", "slurm/memory.max": 1 << 30}, 2, 1),
        ("0::/job", {"job/cpu.max": "max 100000", "job/memory.max": "max"}, 24, None),
        ("0::/elsewhere", {"cpu.max": "300000 100000"}, 3, None),
        (
            "3:cpuacct,cpu:/job\n4:memory:/job",
            {
                "cpu/job/cpu.cfs_quota_us": 400000,
                "cpu/job/cpu.cfs_period_us": 100000,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/job/memory.limit_in_bytes": 1 << 30,
            },
            4,
            1,
        ),
    ],
)
def test_a_cgroups_limits_are_found(tmp_path, monkeypatch, own, files, cores, gigabytes):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "visible_cores", lambda: 24)
    monkeypatch.delenv(machine.THREADS_VARIABLE, raising=False)
    assert machine.core_count.__wrapped__() == cores
    whole = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert machine.memory_bytes.__wrapped__() == (gigabytes << 30 if gigabytes else whole)


@pytest.mark.skipif(backend.on_accelerator(), reason="the host's memory is not the limit")
def test_a_fit_beyond_the_jobs_memory_is_refused(monkeypatch):
    monkeypatch.setattr("jaxphylo.sequences.objective.memory_bytes", lambda: 1 << 16)
    with pytest.raises(jp.InputError, match="that this job or machine has"):
        lnl()


def test_threads_limits_the_cores_in_use(tmp_path):
    script = """
import atexit, sys
from jaxphylo.cli.main import main
atexit.register(lambda: print(sys.modules["jaxphylo.runtime.scheduler"].plans_at_once()))
sys.argv = "jaxphylo simulate --model LG --taxa 3 --sites 20 --threads 1".split()
main()
"""
    assert python(script).splitlines()[-1] == "2" or backend.on_accelerator()


@pytest.mark.parametrize("ahead", [False, True])
def test_the_working_clock_stops_only_while_a_job_waits_for_its_program(ahead):
    begun, may_end = threading.Event(), threading.Event()

    def build():
        begun.set()
        may_end.wait(60)
        return lambda x: x + 1

    def passes():
        before = compiled.working_clock()
        time.sleep(0.05)
        return compiled.working_clock() - before

    scheduler._compiler.submit(int).result()  # Earlier tests may have left it work.
    with ThreadPoolExecutor(1) as worker:
        ask = partial(compiled.compiled, build, (), np.zeros(1))
        (scheduler._compiler if ahead else worker).submit(ask)
        try:
            assert begun.wait(60)
            if ahead:
                assert passes() >= 0.04
                worker.submit(ask)
            assert any(passes() == 0 for _ in range(20))
            stopped_at = compiled.working_clock()
        finally:
            may_end.set()
    assert compiled.working_clock() >= stopped_at and passes() >= 0.04
