import numpy as np
import pytest

from jaxphylo.analysis.joining import neighbour_joining
from jaxphylo.analysis.simulate import random_tree


def path_lengths(tree):
    above = np.eye(len(tree.parents))
    for node in reversed(range(len(above) - 1)):
        above[node] += above[tree.parents[node]]
    tips = above[tree.tips[np.argsort(tree.tip_names)], :-1]
    return np.abs(tips[:, None] - tips) @ tree.lengths[:-1]


@pytest.mark.parametrize("tips", [2, 3, 4, 30])
def test_a_trees_own_distances_give_it_back(tips):
    tree = random_tree(tips, 3, seed=tips)
    joined = neighbour_joining(path_lengths(tree), sorted(tree.tip_names))
    np.testing.assert_allclose(path_lengths(joined), path_lengths(tree), atol=1e-12)
