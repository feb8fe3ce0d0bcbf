"""How many programs a run compiles, and how much of the workspace it touches."""

import subprocess
import sys
from collections import Counter

import pytest

import jaxphylo as jp
from jaxphylo.core.machine import core_count
from jaxphylo.kernels import any_size
from jaxphylo.runtime import backend, compiled, jobs, scheduler
from jaxphylo.runtime.scheduler import run
from jaxphylo.sequences import objective
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import pose

pytestmark = pytest.mark.skipif(backend.on_accelerator(), reason="a GPU compiles each shape whole")


def posed(made, model, **options):
    options = Options(model, **options)
    return pose(prepare(made.alignment, made.tree, options), options)


def evaluated(problem, point=None):
    def plan():
        return (yield [problem.optimisation.at(problem.settings.start if point is None else point)])[0]

    return run(plan())


def test_every_size_and_model_shares_the_kernel_and_each_model_its_program(monkeypatch):
    monkeypatch.setattr(compiled, "_programs", {})
    for taxa, sites in ((3, 20), (17, 300), (40, 100)):
        (made,) = jp.simulate(taxa=taxa, sites=sites)
        for model in ("M0", "M1a", "M2a", "MG94"):
            assert evaluated(posed(made, model)).value < 0
    counts = Counter(build.__name__ for build, *_ in compiled._programs)
    assert (counts["evaluating"], counts["stepping"], counts["differentiating"]) == (1, 1, 3)


@pytest.mark.skipif(core_count() == 1, reason="one core compiles nothing ahead")
@pytest.mark.parametrize("options", [{"model": "M2a"}, {"model": "branch-site", "foreground": "human"}])
def test_what_is_compiled_ahead_is_what_a_search_then_runs(options, monkeypatch):
    ahead, used = set(), set()

    def noting(keys):
        def noted(build, settings, arguments):
            keys.add((build, settings, compiled.signature(arguments)))
            return compiled.compiled(build, settings, arguments)

        return noted

    monkeypatch.setattr(scheduler, "is_begun", lambda *_: False)
    monkeypatch.setattr(scheduler, "compiled", noting(ahead))
    monkeypatch.setattr(jobs, "compiled", noting(used))
    jp.fit(*jp.example("globin"), se="none", **options)
    assert ahead and ahead <= used


def test_only_a_rough_fit_of_a_mixture_uses_float32_and_its_lnl_is_exact(monkeypatch):
    (made,), used, kernel = jp.simulate("M1a", taxa=4, sites=40), [], objective.SharedKernel._kernel
    monkeypatch.setattr(
        objective.SharedKernel, "_kernel", lambda *given: used.append(given[1]) or kernel(*given)
    )
    for model, tolerance, expected in (("M0", 0.01, False), ("M1a", 1e-5, False), ("M1a", 0.01, True)):
        best = run((problem := posed(made, model)).optimum(tolerance=tolerance))
        assert ("float32" in used) == expected
        assert best.value == pytest.approx(evaluated(problem, best.point).value, abs=1e-9)


def test_the_largest_gene_needs_at_most_three_kernels_whatever_the_model():
    (made,) = jp.simulate(taxa=128, sites=5000, tree_length=20)
    (small,) = jp.simulate(taxa=5, sites=50)
    models = ("M0", "M8", "free-ratios", "MG94-3H+M8+G4", "FMutSel+M2a+I+R3", "LG+G4", "WAG")
    assert len({posed(each, model).likelihood._capacity for each in (made, small) for model in models}) <= 3


def test_a_gene_that_is_split_to_fit_the_capacity_has_the_same_likelihood(monkeypatch):
    (made,) = jp.simulate(taxa=12, sites=600)
    whole = evaluated(posed(made, "M2a"))
    monkeypatch.setattr(any_size.Capacity, "most_steps", lambda self, classes: 30)
    problem = posed(made, "M2a")
    assert isinstance(problem.likelihood, objective.SharedKernel) and len(problem.likelihood._parts) > 3
    assert evaluated(problem).value == pytest.approx(whole.value, rel=1e-12)
    assert evaluated(problem).gradient == pytest.approx(whole.gradient, rel=1e-8, abs=1e-8)


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is in other units")
def test_a_workspace_takes_no_memory_until_it_is_used():
    script = """
import resource, jax
from jaxphylo.kernels import any_size
from jaxphylo.runtime import workspaces
workspaces.borrow(any_size.workspace_shapes(any_size.Capacity(8)))
before = resource.getrusage(0).ru_maxrss
jax.block_until_ready(workspaces.borrow(any_size.workspace_shapes(any_size.Capacity(64))))
print((resource.getrusage(0).ru_maxrss - before) // 1024)
"""
    assert int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 50


def test_a_large_batch_of_small_genes_is_compiled_whole_and_gives_the_same_fits(monkeypatch):
    made = jp.simulate(taxa=5, sites=60, tree_length=1, tree_seed=1, replicates=3)
    genes = [each.alignment for each in made]
    expected = [fit.lnL for fit in jp.fit_many(genes, made[0].tree, se="none")]
    monkeypatch.setattr("jaxphylo.sequences.inputs.LARGE_BATCH", 3)
    monkeypatch.setattr(compiled, "_programs", {})
    assert [fit.lnL for fit in jp.fit_many(genes, made[0].tree, se="none")] == pytest.approx(
        expected, abs=1e-6
    )
    assert {build.__name__ for build, *_ in compiled._programs} == {"optimising", "differentiating"}
