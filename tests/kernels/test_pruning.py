import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import twins

from jaxphylo.core.tree import Tree
from jaxphylo.io.trees import parse_newick
from jaxphylo.kernels.pruning import mixture_log_likelihoods
from jaxphylo.kernels.schedule import NO_BRANCH, build_schedule, compress_patterns, hung_from_middle
from jaxphylo.simulation.trees import random_tree


class Case:
    """Random irreversible matrices and random sets, so that no symmetry can hide a mistake."""

    def __init__(self, tree, states=3, sites=9, classes=1, width=1, seed=0):
        random = np.random.default_rng(seed)
        self.tree, nodes = tree, len(tree.parents)
        self.sets = np.vstack([np.ones(states), np.eye(states), 1 - np.eye(states)])
        self.codes = random.integers(len(self.sets), size=(len(tree.tips), sites))
        self.transitions = random.dirichlet(np.ones(states), (classes, nodes, states))
        self.transitions[:, 0] = np.eye(states)
        self.frequencies, self.weights = random.dirichlet(np.ones(states)), random.dirichlet(np.ones(classes))
        branches = np.append(np.arange(1, nodes), NO_BRANCH)
        self.schedule = build_schedule(tree.children, branches, self.codes, self.sets, width)

    def kernel(self, transitions=None, frequencies=None):
        transitions = jnp.asarray(self.transitions) if transitions is None else transitions
        frequencies = self.frequencies if frequencies is None else frequencies
        return mixture_log_likelihoods(transitions, frequencies, self.weights, self.schedule)

    def twin(self, method=twins.pruned):
        by_class = [
            method(self.tree, p[1:], self.frequencies, self.sets[self.codes]) for p in self.transitions
        ]
        return np.logaddexp.reduce(by_class + np.log(self.weights)[:, None])


def ladder(tips):
    inner = np.arange(tips, 2 * tips - 1)
    parents = [tips, *inner, *inner[1:], -1]
    return Tree.from_parents(parents, [str(node) for node in range(len(parents))], np.ones(len(parents)))


@pytest.mark.parametrize("newick", ["(a,b);", "((a,b),(c,d));", "(a,b,c,d,e);", "((a,b,c),d,e);"])
def test_agrees_with_enumeration(newick):
    case = Case(parse_newick(newick), classes=2)
    np.testing.assert_allclose(case.kernel(), case.twin(twins.enumerated), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_numpy_across_many_tiles(seed, width):
    case = Case(random_tree(25, 1, seed), states=5, sites=300, classes=1 + seed, width=width, seed=seed)
    np.testing.assert_allclose(case.kernel(), case.twin(), rtol=1e-12)


@pytest.mark.parametrize(
    "tree", [ladder(30), parse_newick("(a,(b,c,(d,e,f,(g,h))));"), parse_newick("(a,b);")]
)
def test_a_reversible_model_has_the_same_likelihood_from_the_trees_middle(tree):
    case = Case(tree, sites=200)
    # Metropolis's rule makes any matrix reversible.
    flux = case.frequencies[:, None] * case.transitions
    moves = np.minimum(flux, flux.mT) / case.frequencies[:, None]
    case.transitions = moves + np.eye(3) * (1 - moves.sum(-1, keepdims=True))
    as_given, branches = case.schedule.steps, np.append(np.arange(1, len(tree.parents)), NO_BRANCH)
    case.schedule = build_schedule(*hung_from_middle(tree.children, branches), case.codes, case.sets)
    np.testing.assert_allclose(case.kernel(), case.twin(), rtol=1e-12, atol=1e-14)
    assert case.schedule.steps < as_given or len(tree.tips) == 2


@pytest.mark.parametrize("shape", ["ladder", pytest.param("star", marks=pytest.mark.slow)])
def test_5000_tips_do_not_underflow(shape):
    star = Tree.from_parents([5000] * 5000 + [-1], [str(node) for node in range(5001)], np.ones(5001))
    case = Case(ladder(5000) if shape == "ladder" else star, sites=2)
    assert case.twin().max() < -2000
    np.testing.assert_allclose(case.kernel(), case.twin(), rtol=1e-11)


@pytest.mark.parametrize("width", [1, 4])
def test_gradient_agrees_with_finite_differences(width):
    case = Case(parse_newick("((a,b,c,d),(e,f),g,h);"), sites=150, classes=2, width=width)
    weights = np.random.default_rng(1).normal(size=150)

    @jax.jit
    def total(flat):
        return case.kernel(flat[3:].reshape(case.transitions.shape), flat[:3]) @ weights

    point = np.concatenate([case.frequencies, case.transitions.ravel()])
    expected = twins.central_differences(total, point, 1e-6)
    np.testing.assert_allclose(jax.grad(total)(point), expected, rtol=1e-5, atol=1e-6)


def test_the_loops_update_their_pool_in_place():
    """A copy in each step would make time grow with the square of the tree's size."""
    case = Case(random_tree(20, 1), states=8, sites=200)
    gradient = jax.jit(jax.grad(lambda transitions: case.kernel(transitions).sum()))
    program = gradient.lower(case.transitions).compile().as_text()
    rows = len(case.sets) + np.size(case.schedule.factors) // 2
    loops = program[: program.index("\nENTRY")]
    assert f"f64[{rows},8]" in loops
    assert not re.search(rf"f64\[{rows},8\]\S* copy\(", loops)


def test_compression_keeps_every_column():
    codes = np.random.default_rng(0).integers(3, size=(3, 200))
    patterns, counts, _ = compress_patterns(codes)
    assert patterns.shape[1] <= 27
    assert sorted(map(tuple, np.repeat(patterns.T, counts.astype(int), 0))) == sorted(map(tuple, codes.T))
