"""The kernel of fixed capacity, against a NumPy twin and against autodiff of the other form."""

import re
from functools import partial

import jax
import numpy as np
import pytest
import twins
from scipy.linalg import expm

from jaxphylo.inference.optimise import ROUGH_ERROR
from jaxphylo.kernels import any_size
from jaxphylo.kernels.process import OmegaMap, Process, pattern_log_likelihoods
from jaxphylo.kernels.schedule import NO_BRANCH, Patterns, build_schedule, pad_patterns
from jaxphylo.simulation.trees import random_tree

CAPACITY = any_size.Capacity(states=8, branches=64, slots=1024, tiles=256, symbols=64, patterns=512)
KERNEL = jax.jit(any_size.evaluate, donate_argnums=0)


def case(taxa, sites, choice, rate_classes, parts=1):
    """An irreversible matrix, some long branches, and ambiguous tips."""
    random, tree, choice = np.random.default_rng(taxa), random_tree(taxa, 1, taxa), np.array(choice)
    branches, sets = len(tree.parents), np.vstack([np.ones(8), np.eye(8), 1 - np.eye(8)])
    codes = random.integers(len(sets), size=(taxa, sites))
    process = Process(
        random.random((8, 8)) * (1 - np.eye(8)),
        random.dirichlet(np.ones(8)),
        random.lognormal(size=(choice.max() + 1) * parts),
        random.dirichlet(np.ones(parts), choice.max() + 1).ravel(),
        np.linspace(1, 0, rate_classes),
        random.dirichlet(np.ones(len(choice) * rate_classes)),
        np.append(0, random.lognormal(-2, 1.5, branches - 1)),
    )
    where = OmegaMap(random.random((8, 8)) < 0.7, choice, random.integers(choice.shape[1], size=branches))
    where = where._replace(parts=np.arange(parts))
    schedule = build_schedule(tree.children, np.append(np.arange(1, branches), NO_BRANCH), codes, sets)
    return process, where, Patterns(schedule, 1.0 + random.integers(3, size=sites)), tree, sets[codes]


def arguments(process, where, patterns, dtype="float64"):
    rates = len(process.site_rates)
    slots = any_size.assign_slots(where, rates, len(process.times), 4, any_size.chunk_for(where, rates, 4))
    slots = any_size.padded_slots(slots, CAPACITY)
    padded = any_size.padded_process(process, 64), slots, pad_patterns(patterns, 64, 256, 512), np.int32(1)
    # Whatever an earlier gene left in the workspace must not matter.
    workspace = jax.tree.map(
        lambda each: jax.numpy.full(each.shape, np.nan, dtype), any_size.workspace_shapes(CAPACITY, dtype)
    )
    return workspace, *padded


CASES = [
    (2, 5, [[0]], 1),
    (20, 300, [[0], [1], [2]], 1),
    (9, 129, [[0, 0], [1, 1], [0, 2], [1, 2]], 3),
    (12, 64, [list(range(15))], 2),
    (14, 40, [[0, 1]], 2, 3),
    (8, 20, [list(range(13))], 2, 2),
]


@pytest.mark.parametrize("shape", CASES)
def test_values_and_gradients_agree_with_the_other_forms(shape):
    process, where, patterns, tree, tips = case(*shape)
    _, found = KERNEL(*arguments(process, where, patterns))
    by_class = []
    for chosen in where.choice[:, where.groups, None] * len(where.parts) + where.parts:
        matrices = process.rates * np.where(where.nonsynonymous, process.omegas[chosen, None, None], 1)
        matrices -= matrices.sum(-1, keepdims=True) * np.eye(8)
        for rate in process.site_rates:
            parts = expm(matrices * rate * process.times[:, None, None, None])
            steps = (process.part_weights[chosen, None, None] * parts).sum(1)
            with np.errstate(all="ignore"):
                by_class.append(
                    np.nan_to_num(twins.pruned(tree, steps[1:], process.frequencies, tips), nan=-np.inf)
                )
    expected = np.logaddexp.reduce(by_class + np.log(process.class_weights)[:, None])
    np.testing.assert_allclose(found.by_pattern[: len(expected)], expected, rtol=1e-10, atol=1e-12)
    assert found.value == pytest.approx(expected @ patterns.counts, rel=1e-10)

    by_pattern = partial(pattern_log_likelihoods, where=where, schedule=patterns.schedule)
    gradient = jax.jit(jax.grad(lambda process: by_pattern(process) @ patterns.counts))(process)
    for name, ours, theirs in zip(Process._fields, found.gradient, gradient, strict=True):
        # The other form takes a lone weight to be 1.
        if {"class_weights": len(theirs), "part_weights": len(where.parts)}.get(name) != 1:
            np.testing.assert_allclose(ours[: len(theirs)], theirs, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("shape", CASES[1:5])
def test_float32_agrees_with_float64(shape):
    inputs = case(*shape)[:3]
    # A GPU would round float32 products to ten bits.
    with jax.default_matmul_precision("highest"):
        exact, rough = (KERNEL(*arguments(*inputs, dtype))[1] for dtype in ("float64", "float32"))
    assert 0 < abs(rough.value - exact.value) < ROUGH_ERROR * abs(exact.value)
    for ours, theirs in zip(rough.gradient, exact.gradient, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-2)


def test_the_float32_kernel_multiplies_no_matrices_in_float64():
    program = KERNEL.lower(*arguments(*case(*CASES[1])[:3], "float32")).as_text()
    products = re.findall(r"dot_general.*-> tensor<(.*)>", program)
    # The one in float64 sums the patterns.
    assert len(products) > 5 and [each for each in products if not each.endswith("f32")] == ["f64"]


def test_float32_has_no_value_where_squaring_would_spoil_it():
    process, *others = case(*CASES[1])[:3]
    saturated = process._replace(omegas=process.omegas * [1, 1, 1e5])
    exact, rough = (KERNEL(*arguments(saturated, *others, dtype))[1] for dtype in ("float64", "float32"))
    assert np.isfinite(exact.value) and np.isnan(rough.value)


def test_the_workspace_is_never_copied():
    program = KERNEL.lower(*arguments(*case(*CASES[0])[:3])).compile().as_text()
    for array in jax.tree.leaves(any_size.workspace_shapes(CAPACITY)):
        shape = ",".join(map(str, array.shape))
        assert f"f64[{shape}]" in program
        assert not re.search(rf"f64\[{shape}\]\S* copy\(", program)
