import tracemalloc

import pytest

import jaxphylo as jp
from jaxphylo.io.trees import parse_newick
from jaxphylo.sequences.foreground import branch_name, distinct_branches, group_branches, with_foreground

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
    for (node,) in distinct_branches(tree):
        assert with_foreground(tree, [branch_name(tree, node)]).labels.index("1") == node


@pytest.mark.parametrize(
    ("text", "foreground", "message"),
    [
        ("((a,b),(c,d));", ["clade:a,c"], "only the whole tree"),
        ("((a,b),c,d);", ["aa"], "closest are 'a'"),
        ("((a,b),c,d);", ["#2"], "no branch has the label"),
        ("((a,b),c,d);", None, "no branch among these sequences"),
        ("((a#1,b#2),c,d);", None, "takes one foreground"),
    ],
)
def test_a_foreground_that_cannot_be_meant_is_refused(text, foreground, message):
    with pytest.raises(jp.InputError, match=message):
        group_branches(
            with_foreground(parse_newick(text), foreground), jp.models.OMEGA_DISTRIBUTIONS["branch-site"]
        )


@pytest.mark.parametrize("text", ["((a,b),(c,d),e);", "(e,(d,c),(b,a));", "((b,a),e,(c,d));"])
def test_tips_that_meet_at_an_unrooted_top_have_the_stem_that_leads_to_neither(text):
    tree = with_foreground(parse_newick(text), ["stem:a,c"])
    assert [name for name, label in zip(tree.names, tree.labels, strict=True) if label] == ["e"]


def test_a_clade_that_the_tree_is_written_from_has_one_stem_or_is_refused():
    found = with_foreground(parse_newick("(a,c,(e,(x,y)));"), ["clade:a,c,e"])
    assert found.newick() == "(a#1,c#1,(e#1,(x,y)#1)#1);"
    for text, named in (
        ("((a,b),(c,d),e,f);", "a,c"),
        ("((a,b),(c,d),e);", "a,c,e"),
        ("(a,b,(c,(x,y)));", "a,c"),
    ):
        with pytest.raises(jp.InputError, match="could mean any of 2 branches"):
            with_foreground(parse_newick(text), [f"stem:{named}"])


def test_a_clade_of_a_huge_tree_takes_little_memory():
    tips = 40_000
    tree = parse_newick("(" * (tips - 1) + "t0," + ",".join(f"t{tip})" for tip in range(1, tips)) + ";")
    tracemalloc.start()
    labels = with_foreground(tree, ["clade:t0,t9"]).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (labels.count("1"), peak < 100e6) == (19, True)
