import pytest

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.matching import match_tree, tips_of_rows
from jaxphylo.core.tree import Tree
from jaxphylo.io.trees import parse_newick


def inputs(rows, newick):
    return Alignment.from_rows(dict.fromkeys(rows, "ATG")), parse_newick(newick)


@pytest.mark.parametrize(
    ("rows", "newick", "tips", "note"),
    [
        (["b", "a", "A"], "(a,A,b);", ["b", "a", "A"], None),
        (["x", "y", "z"], "((3,1),2);", ["1", "2", "3"], "by sequence number"),
        (["3", "1", "2"], "((3,1),2);", ["3", "1", "2"], None),
        (["2 cow", "1 pig"], "(1,2);", ["2", "1"], "description"),
        (["Homo sapiens", "PAN"], "(homo_sapiens,Pan);", ["homo_sapiens", "Pan"], "ignoring case"),
        (["M\xfcller", "b"], "(Mu\u0308ller,b);", ["Mu\u0308ller", "b"], "ignoring case"),
        (["A/Ohio/1", "b"], "(A_Ohio_1,b);", ["A_Ohio_1", "b"], "punctuation"),
        (["cow beta globin", "pig"], "(cow,pig);", ["cow", "pig"], "description after the sequence"),
        (["cow", "pig"], "('cow Bos taurus',pig);", ["cow Bos taurus", "pig"], "description after the tip"),
        (["Bos_taurus__E1", "pig"], "(Bos,Bos_taurus,pig);", ["Bos_taurus", "pig"], "'__'"),
        (["9606__E1", "9598__E2"], "(9598,9606);", ["9606", "9598"], "'__'"),
        (["SCER_X_g2", "SCER_g1"], "(SCER,SCER_X,SCERY9);", ["SCER_X", "SCER"], "start of the sequence"),
        (["Cow", "Pig"], "(Pig_Mx,Cow_Mx);", ["Cow_Mx", "Pig_Mx"], "start of the tip"),
    ],
)
def test_rows_find_their_tips_and_inexact_matches_are_reported(rows, newick, tips, note):
    alignment, tree = inputs(rows, newick)
    nodes, notes = tips_of_rows(alignment, tree)
    assert [tree.names[node] for node in nodes] == tips
    assert note in notes[0] if note else not notes


def test_spare_tips_are_pruned_and_the_rest_renamed():
    tree, notes = match_tree(*inputs(["COW_g1", "PIG_g7"], "((COW:1,YAK:1):2,PIG:3);"))
    assert tree.newick() == "(COW_g1:3,PIG_g7:3);"
    assert notes[-1] == "Pruned 1 tip that the alignment lacks: YAK."


def test_notes_stay_short_for_many_tips():
    newick = "(" + ",".join(f"T{tip}" for tip in range(900)) + ");"
    _, notes = match_tree(*inputs([f"t{row}" for row in range(400)], newick))
    assert len(" ".join(notes)) < 250


def test_a_row_without_a_tip_names_the_closest():
    alignment, tree = inputs(["human", "gorila"], "(human,mouse,gorilla);")
    with pytest.raises(
        InputError, match="sequence 'gorila' has no tip in the tree; the closest are 'gorilla'"
    ):
        match_tree(alignment, tree)
    assert tips_of_rows(alignment, tree, strict=False)[0].tolist() == [0, -1]


@pytest.mark.parametrize(
    ("rows", "newick"),
    [(["Homo sapiens", "b"], "('Homo erectus',b);"), (["x", "y"], "(1,2,3);"), (["t10"], "(t1,t2);")],
)
def test_resemblance_is_no_match(rows, newick):
    with pytest.raises(InputError, match="has no tip"):
        match_tree(*inputs(rows, newick))


@pytest.mark.parametrize(
    ("rows", "newick", "message"),
    [
        (["cow"], "(Cow,COW);", "sequence 'cow' matches several tips"),
        (["COW_a", "COW_b"], "(COW,PIG);", "sequences 'COW_a' and 'COW_b' both match the tip 'COW'"),
    ],
)
def test_an_ambiguous_match_is_always_an_error(rows, newick, message):
    with pytest.raises(InputError, match=message):
        tips_of_rows(*inputs(rows, newick), strict=False)


def matched_tips(rows, tips):
    tree = Tree.from_parents([len(tips)] * len(tips) + [-1], [*tips, ""], [1.0] * (len(tips) + 1))
    return [tips[node] for node in tips_of_rows(Alignment.from_rows(dict.fromkeys(rows, "MKLE")), tree)[0]]


@pytest.mark.parametrize(
    ("row", "tip"),
    [
        ("XP_1.1", "Bos_taurus_XP_1.1"),
        ("XP_1.1 haemoglobin beta", "Bos_taurus_XP_1_1"),
        ("A/Ohio/1 (H1N1) segment 4", "a_ohio_1"),
        ("sp|P02070|HBB_BOVIN Haemoglobin", "bovin"),
        ("B.taurus|ENSBTAG1", "B_taurus"),
        ("XP_1.1 haemoglobin [Bos taurus]", "Bos_taurus"),
        ("XP_1.1 haemoglobin", "XP_1.1 globin"),
        ("cow", "3_cow"),
    ],
)
def test_the_rules_combine_and_match_either_end_of_a_name(row, tip):
    assert matched_tips([row, "rat"], ["rat", "spare", tip]) == [tip, "rat"]


@pytest.mark.parametrize(
    ("row", "tips", "message"),
    [
        ("Homo sapiens", ["Homo_erectus", "Homo habilis"], "no tip"),
        ("Mus_musculus", ["Balaenoptera_musculus"], "no tip"),
        ("cow", ["seacow"], "no tip"),
        ("guinea_pig", ["pig"], "no tip"),
        ("lemur", ["flying_lemur"], "no tip"),
        ("clone_12", ["12"], "no tip"),
        ("g1", ["cow_g1", "pig_g1"], "several tips"),
    ],
)
def test_names_that_only_share_a_word_do_not_match(row, tips, message):
    with pytest.raises(InputError, match=message):
        matched_tips([row, "rat"], ["rat", *tips])


def test_plain_words_are_dropped_where_most_rows_have_them():
    assert matched_tips(["HBB_cow", "HBB_pig", "rat"], ["rat", "pig", "cow"]) == ["cow", "pig", "rat"]
