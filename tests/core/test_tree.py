import numpy as np
import pytest

from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree
from jaxphylo.io.trees import parse_newick


def keeping(newick, names):
    tree = parse_newick(newick)
    return tree.keep_tips([tree.names.index(name) for name in names])


def test_nodes_in_any_order_are_put_in_post_order():
    tree = Tree.from_parents([2, 3, -1, 2, 3], ["a", "b", "root", "bc", "c"], [1, 2, np.nan, 4, 3])
    assert tree.names == ("a", "b", "c", "bc", "root")
    assert tree.parents.tolist() == [4, 3, 3, 4, -1]
    assert tree.children == [[], [], [], [1, 2], [0, 3]]
    assert (tree.tips.tolist(), tree.tip_names, tree.labels) == ([0, 1, 2], ("a", "b", "c"), ("",) * 5)
    assert tree.newick() == "(a:1,(b:2,c:3)bc:4)root;"
    assert repr(tree) == "<Tree of 3 tips>"


@pytest.mark.parametrize("parents", [[1, 2, 0], [-1, -1, 0], [-1, 2, 1], [-1, 0, 7], [-1, 0]])
def test_parents_that_form_no_tree_are_refused(parents):
    with pytest.raises(InputError):
        Tree.from_parents(parents, "abc", [1, 1, 1])


def test_changed_copies_leave_the_original_alone():
    tree = parse_newick("(a:1,b:2)r;")
    assert tree.with_lengths([3, 4, np.nan]).with_tip_names("xy").newick() == "(x:3,y:4)r;"
    assert tree.newick() == "(a:1,b:2)r;"


@pytest.mark.parametrize(
    ("newick", "names", "expected"),
    [
        ("((a:1,b:2):3,c:4,d:5);", "acd", "(a:4,c:4,d:5);"),
        ("((a:1,b:2)ab#1:3,c:4);", "ab", "(a:1,b:2)ab;"),
        ("((((a:1):1):1,b:1):9);", "ab", "(a:3,b:1);"),
        ("((a:1,b:2)#1:3,c:4);", "ac", "(a#1:4,c:4);"),
        ("((a,b),c);", "ac", "(a,c);"),
        ("((a,b),c);", "b", "b;"),
    ],
)
def test_pruning_merges_branches_and_drops_the_stem(newick, names, expected):
    assert keeping(newick, names).newick(labels=True) == expected


def test_pruning_keeps_the_distances_between_tips():
    def distances(tree, names):
        paths = np.eye(len(tree.names), dtype=bool)
        for node in range(len(tree.names) - 2, -1, -1):
            paths[node] |= paths[tree.parents[node]]
        paths = paths[[tree.names.index(name) for name in names]]
        return (paths[:, None] ^ paths) @ np.nan_to_num(tree.lengths)

    rng = np.random.default_rng(0)
    for _ in range(20):
        parents = [-1, *(rng.integers(node) for node in range(1, 30))]
        tree = Tree.from_parents(parents, [f"n{node}" for node in range(30)], rng.random(30))
        pruned = tree.keep_tips(rng.choice(tree.tips, 5, replace=False))
        assert all(len(children) != 1 for children in pruned.children)
        np.testing.assert_allclose(distances(pruned, pruned.tip_names), distances(tree, pruned.tip_names))
