import numpy as np
import pytest

from jaxphylo.core.alignment import MAX_ROWS, Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.tree import Tree


def alignment(*rows, read_as=None):
    return Alignment.from_rows(dict(zip("abcdef", rows, strict=False)), read_as=read_as)


@pytest.mark.parametrize(
    ("rows", "read_as", "description"),
    [
        (["ATGGAY", "AT-NNN"], None, "2 sequences of 2 codons"),
        (["ATGG", "ATGC"], None, "2 sequences of 4 bases"),
        (["MKV", "MRV"], None, "2 sequences of 3 amino acids"),
        (["ACGTNA", "ACGTNG"], None, "2 sequences of 2 codons"),
        (["ACGTNA", "ACGTNG"], "protein", "2 sequences of 6 amino acids"),
        (["MKV", "MRV"], "codons", "2 sequences of 1 codon"),
        (["ATGAAA", "MK", "M-"], None, "1 codon and 2 protein sequences of 2 sites"),
        (["L3 F2 A -", "L F A X", "LFAG"], None, "1 rotamer and 2 protein sequences of 4 sites"),
        (["ckAT1", "cjAT0", "--AT-"], None, "3 sequences of 5 rotamers"),
        (["AcTkJzAb", "AcTkJyAb"], None, "2 sequences of 8 rotamers"),
        (["ABC", "ABD"], "rotamers", "2 sequences of 3 rotamers"),
        (["MKVLefghilKPQRS", "MKVLEFGHILKPQRS"], None, "2 sequences of 15 amino acids"),
        (["MKVLE" * 8, "AG" * 20], None, "2 sequences of 40 amino acids"),
        (["1 " + "MKVLE" * 4, "1 " + "MRVLE" * 4], None, "2 sequences of symbols"),
        (["0110", "0120"], None, "2 sequences of symbols"),
    ],
)
def test_the_description_says_how_rows_were_read(rows, read_as, description):
    assert alignment(*rows, read_as=read_as).describe() == description


def test_rows_are_spelt_in_one_way():
    assert alignment("aug XXX", "ATG~~~").rows == ("ATGNNN", "ATG---")
    assert alignment("l3\tf2  a", "L F A").rows == ("L3 F2 A", "LFA")
    assert alignment("ABTcmn012-").rows == ("A R1 G L3 P1 P2 V1 V2 V3 -",)


def test_length_decides_for_a_protein_spelt_like_bases():
    mixed = alignment("GCTTGTGGT", "ACG")
    assert mixed.kinds == ("nucleotides", "protein")
    assert "a third as long" in mixed.notes[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no sequences"),
        ([("a", "ATGAAA"), ("b", "ATGAA"), ("c", "ATGAAA")], "sequence 'b' has 5 characters"),
        ([("a", "ATGAAAT"), ("b", "ATGAAA"), ("c", "ATGAAA")], "sequence 'a' has 7 characters"),
        ([("a", "ATGAAATAA"), ("b", "ME")], "sequence 'b' has 2 amino acids, but sequence 'a' has 9 bases"),
        ([("a", "L3 F2"), ("b", "L3")], "sequence 'b' has 1 "),
        ([("a", "ATG"), ("a ", "ATG")], "sequences 1 and 2 are both named 'a'"),
        ([("a", "ATG"), ("", "ATG")], "sequence 2 has no name"),
        ([("a", "ATG"), ("b", " ")], "sequence 'b' is empty"),
        ([("a", "A")] * (MAX_ROWS + 1), "limits"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(InputError, match=f"^gene: .*{message}"):
        Alignment.from_rows(rows, name="gene")


def test_an_unknown_reading_lists_the_choices():
    with pytest.raises(InputError, match="codons, protein, rotamers"):
        alignment("ATG", read_as="dna")


def test_translation_keeps_what_ambiguous_codons_say():
    assert alignment("ATGGAYRAYSARMTTATN---AT-TAA").translate().rows == ("MDBZJX-X*",)
    assert alignment("ATATGA").translate(code=2).rows == ("MW",)
    assert alignment("L3 A -").translate().rows == ("LA-",)


def test_named_rows_alone_are_translated():
    mixed = alignment("ATGGAA", "ATGGAT").translate(rows=["b"])
    assert (mixed.rows, mixed.kinds) == (("ATGGAA", "MD"), ("nucleotides", "protein"))
    with pytest.raises(InputError, match="no sequence is named 'z'"):
        mixed.translate(rows=["z"])


def test_translation_refuses_or_masks_inner_stops():
    with pytest.raises(InputError, match="site 2"):
        alignment("ATGTAAAAA").translate()
    assert alignment("ATGTAAAAA").translate(mask_stops=True).rows == ("MXK",)


def test_selected_rows_write_as_fasta():
    assert alignment("ATG", "ATA", "M").select([2, 0]).fasta() == ">c\nM\n>a\nATG\n"


def test_the_digest_follows_the_content():
    assert alignment("ATG").digest == alignment("atg").digest != alignment("ATA").digest


def test_an_alignment_and_a_tree_show_their_names_as_text():
    alignment = Alignment.from_rows({"<i>a": "ATGAAA", "b": "MK"})
    tree = Tree.from_parents([2, 2, -1], ["<i>a", "b", ""], [np.nan] * 3)
    for html in (alignment._repr_html_(), tree._repr_html_()):
        assert "&lt;i&gt;a" in html and "<i>" not in html and "nan" not in html
