import pytest

import jaxphylo as jp
from jaxphylo.analysis.foreground import branch_name, group_branches, unrooted_branches, with_foreground
from jaxphylo.io.trees import parse_newick

TREE = parse_newick("(((a,b)ab,c){Test},d,(e,'f,g'));")


@pytest.mark.parametrize(
    ("foreground", "expected"),
    [
        (["a, d"], "(((a#1,b)ab,c),d#1,(e,'f,g'));"),
        (["ab", "f,g"], "(((a,b)ab#1,c),d,(e,'f,g'#1));"),
        (["stem:a,c"], "(((a,b)ab,c)#1,d,(e,'f,g'));"),
        (["clade:a,b"], "(((a#1,b#1)ab#1,c),d,(e,'f,g'));"),
        (["clade:d,e"], "(((a,b)ab,c)#1,d#1,(e#1,'f,g'#1)#1);"),
        (["#Test"], "(((a,b)ab,c)#1,d,(e,'f,g'));"),
    ],
)
def test_a_foreground_is_named_by_tips_nodes_clades_or_labels(foreground, expected):
    assert with_foreground(TREE, foreground).newick(labels=True) == expected


def test_each_branchs_name_selects_that_branch():
    tree = parse_newick("((((a,b),c),(d,e)),f,(g,h));")
    for (node,) in unrooted_branches(tree):
        assert with_foreground(tree, [branch_name(tree, node)]).labels.index("1") == node


@pytest.mark.parametrize(
    ("text", "foreground", "message"),
    [
        ("((a,b),(c,d));", ["clade:a,c"], "only the whole tree"),
        ("((a,b),c,d);", ["aa"], "closest are 'a'"),
        ("((a,b),c,d);", ["#2"], "no branch has the label"),
        ("((a,b),c,d);", None, "no branch among these rows"),
        ("((a#1,b#2),c,d);", None, "takes one foreground"),
    ],
)
def test_a_foreground_that_cannot_be_meant_is_refused(text, foreground, message):
    with pytest.raises(jp.InputError, match=message):
        group_branches(with_foreground(parse_newick(text), foreground), "branch-site")
