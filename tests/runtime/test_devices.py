import re
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from simulated import simulate_alignments

import jaxphylo as jp
from jaxphylo.runtime import backend, compiled
from jaxphylo.runtime.stacks import stacked
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import pose
from jaxphylo.simulation.trees import random_tree

TREE = random_tree(8, 3)
GENES = simulate_alignments(TREE, 500, Options(fix={"omega": 0.3, "kappa": 2}), replicates=3)
SHORT_GENES = simulate_alignments(TREE, 60, Options(fix={"omega": 0.3, "kappa": 2}), replicates=2)


def lnls(results):
    return [result.lnL for result in results]


@pytest.mark.parametrize(
    ("model", "genes"),
    [("M0", GENES), pytest.param("M1a", SHORT_GENES, marks=pytest.mark.slow)],
    ids=["M0", "M1a"],
)
def test_the_accelerators_layout_gives_the_same_fits(monkeypatch, model, genes):
    expected = lnls(jp.fit_many(genes, TREE, model, se="none"))
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    assert lnls(jp.fit_many(genes, TREE, model, se="none")) == pytest.approx(expected, abs=1e-4)


def test_one_gene_on_every_core_gives_the_same_fit_even_from_threads():
    with ThreadPoolExecutor(3) as threads:
        alone = lnls(threads.map(lambda gene: jp.fit(gene, TREE, se="none"), GENES))
    assert alone == pytest.approx(lnls(jp.fit_many(GENES, TREE, se="none")), abs=1e-4)


def test_the_fit_lowers_for_cuda_with_no_call_to_the_host(monkeypatch):
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    options = Options(gamma=4)
    job = pose(prepare(GENES[0], TREE, options), options).optimisation.job()
    twice = jax.tree.map(lambda leaf: np.stack([leaf] * 2), job.arguments)
    fit = jax.jit(stacked(1, job.build, *job.settings))
    program = fit.trace(twice).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in program
    assert not re.search(r"callback|custom_call|infeed|outfeed|stablehlo\.(send|recv)", program)


def test_programs_are_reloaded_and_a_damaged_one_is_rebuilt(monkeypatch, tmp_path):
    def fit_as_a_new_process():
        monkeypatch.setattr(compiled, "_programs", {})
        return jp.fit(*jp.example(), "LG", se="none").lnL

    monkeypatch.setenv("JAXPHYLO_CACHE_DIR", str(tmp_path))
    # A GPU sums in no fixed order.
    first = pytest.approx(fit_as_a_new_process(), abs=1e-8 if backend.on_accelerator() else 0)
    for stored in tmp_path.iterdir():
        stored.write_bytes(stored.read_bytes()[:1000])
    assert fit_as_a_new_process() == first
    monkeypatch.setattr(jax, "jit", None)
    assert fit_as_a_new_process() == first
