import re

import numpy as np
import pytest

import jaxphylo as jp
from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.observations import encode
from jaxphylo.core.states import codon_space, custom_space, protein_space, rotamer_space


def observe(rows, space, **options):
    return encode(Alignment.from_rows(dict(zip("abcdef", rows, strict=False))), space, **options)


def allowed(row, space, **options):
    """The states that each site allows, or '?' for missing data."""
    seen = observe([row], space, **options)
    return [" ".join(np.array(space.states)[seen.sets[code]]) if code else "?" for code in seen.codes[0]]


@pytest.mark.parametrize(
    ("row", "space", "expected"),
    [
        ("ATGATNAT-GAY", codon_space(), ["ATG", "ATT ATC ATA ATG", "ATT ATC ATA ATG", "GAT GAC"]),
        ("TAN---NNN???N-?ATG", codon_space(), ["TAT TAC", "?", "?", "?", "?", "ATG"]),
        ("FBZX?-", codon_space(), ["TTT TTC", "AAT AAC GAT GAC", "CAA CAG GAA GAG", "?", "?", "?"]),
        ("MWE", codon_space(2), ["ATA ATG", "TGA TGG", "GAA GAG"]),
        ("LBZJX", protein_space(), ["L", "N D", "Q E", "I L", "?"]),
        ("ATGGAYNTG---", protein_space(), ["M", "D", "L M V", "?"]),
        ("L3 P G - X", rotamer_space(), ["L3", "P1 P2", "G", "?", "?"]),
        ("CCTGGT", rotamer_space(), ["P1 P2", "G"]),
        ("L3 A", protein_space(), ["L", "A"]),
        ("F2 W1", codon_space(), ["TTT TTC", "TGG"]),
        ("acguRN-", custom_space("ACGT"), ["A", "C", "G", "T", "A G", "?", "?"]),
        ("ATY", custom_space("UCAG"), ["A", "U", "U C"]),
        ("0 1x?", custom_space("012", {"X": "01"}), ["0", "1", "0 1", "?"]),
        ("aA-", custom_space("aA"), ["a", "A", "?"]),
        ("helix Coil - ?", custom_space(["helix", "coil"]), ["helix", "coil", "?", "?"]),
        ("AAAB--BB", custom_space(["AA", "AB", "BB"]), ["AA", "AB", "?", "BB"]),
        ("AA - BB", custom_space(["AA", "AB", "BB"]), ["AA", "?", "BB"]),
    ],
)
def test_each_site_is_its_set_of_compatible_states(row, space, expected):
    assert allowed(row, space) == expected


def test_codon_rows_are_translated_by_the_chosen_code():
    assert allowed("ATATGA", protein_space(), code=2) == ["M", "W"]


def test_a_mixed_alignment_lists_only_its_own_symbols():
    seen = observe(["ATGAT-", "MB"], codon_space())
    assert seen.symbols == ("?", "AT-", "ATG", "B", "M")
    assert (seen.codes.tolist(), seen.codes.dtype) == ([[2, 1], [4, 3]], np.int32)
    assert seen.sets[0].all()
    assert seen.resolved.tolist() == [True, False]


def test_identical_rows_and_gaps_keep_their_places():
    seen = observe(["ATG---AAA", "ATG---AAA", "---------"], codon_space())
    assert seen.codes.tolist() == [[2, 0, 1], [2, 0, 1], [0, 0, 0]]


def test_final_stops_are_missing_in_their_own_row_and_noted_once():
    seen = observe(["ATGAAATAA", "ATGTAR---", "MK*", "ATGAAATGG"], codon_space())
    assert (seen.codes == 0).astype(int).tolist() == [[0, 0, 1], [0, 1, 1], [0, 0, 1], [0, 0, 0]]
    assert seen.notes == ("The stop that ends 3 sequences was read as missing data.",)


def test_an_inner_stop_names_row_site_codes_and_the_option():
    with pytest.raises(
        InputError, match=r"sequence 'b' .* TGA .* at site 2\. No sequence .* code 2, 3, 4.*--mask-stops"
    ):
        observe(["ATGAAAAAA", "ATGTGAAAA"], codon_space())
    with pytest.raises(InputError, match=r"sequence 'a' has the stop '\*' at site 2\. To read"):
        observe(["M*E"], protein_space())


def test_inner_stops_can_be_masked():
    seen = observe(["ATGTGAAAA", "ATGAAAAAA"], codon_space(), mask_stops=True)
    assert seen.codes.tolist() == [[2, 0, 1], [2, 1, 1]]
    assert seen.notes == ("Masked 1 stop inside sequences as missing data: a.",)


def test_selenocysteine_is_missing_with_a_note():
    seen = observe(["MUEO", "MCEK"], protein_space())
    assert (seen.codes[0] == 0).tolist() == [False, True, False, True]
    assert "Selenocysteine" in seen.notes[0]


@pytest.mark.parametrize(
    ("rows", "space", "message"),
    [
        (["ATGA", "ATGC"], codon_space(), "sequence 'a' has 4 bases, which is not a multiple of three"),
        (["ATGC" * 9, "ATGC" * 8 + "ATEC"], codon_space(), "sequence 'b' has 'E' at position 35"),
        (["ATGAAA", "ATG%AA"], codon_space(), "sequence 'b' has '%' at position 4"),
        (["MKVLE", "mkßle"], protein_space(), "sequence 'b' has 'ß' at position 3"),
        (["MKVLE" * 8, "ACGT" * 10], protein_space(), "sequence 'b' looks like nucleotides"),
        (["AcTkAeTy", "AcTkAeTy"], rotamer_space(), "--read-as rotamers or --read-as protein"),
        (["L3 P3", "L3 P1"], rotamer_space(), "sequence 'a' has 'P3' at position 2"),
        (["010", "012"], custom_space("01"), "sequence 'b' has '2' at position 3"),
        (["010", "01"], custom_space("01"), "sequence 'b' has 2 sites"),
    ],
)
def test_rows_that_do_not_fit_the_space_are_named(rows, space, message):
    with pytest.raises(InputError, match=f"^alignment: .*{message}"):
        observe(rows, space)


@pytest.mark.parametrize("code", [1, 2, 6])
def test_random_codons_come_back_and_lie_within_their_translation(code):
    space = codon_space(code)
    states = np.random.default_rng(code).integers(len(space.states), size=(4, 200))
    codons = Alignment.from_rows(
        {f"r{i}": "".join(np.array(space.states)[row]) for i, row in enumerate(states)}
    )
    exact, coarse = encode(codons, space), encode(codons.translate(code), space)
    np.testing.assert_array_equal(exact.sets[exact.codes], np.eye(len(space.states), dtype=bool)[states])
    amino_acids = np.array(space.amino_acids)
    np.testing.assert_array_equal(coarse.sets[coarse.codes], amino_acids[states][..., None] == amino_acids)


GENE = jp.example("lysozyme")[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda row, first: "C" + row[:-1], "start at base 2"),
        (lambda row, first: "CC" + row[:-2], "start at base 3"),
        (lambda row, first: row[:31] + ("A" if first else "-") + row[31:-1], "gap of 1 base at base 32"),
        (lambda row, first: row.translate(str.maketrans("ACGT", "TGCA"))[::-1], "reverse complement"),
    ],
)
def test_stops_from_a_wrong_frame_are_not_blamed_on_the_genetic_code(change, cause):
    rows = {
        name: change(row, name == GENE.names[-1]) for name, row in zip(GENE.names, GENE.rows, strict=True)
    }
    with pytest.raises(InputError, match=cause) as refusal:
        jp.Alignment.from_rows(rows).translate()
    assert "--" not in re.split(cause, str(refusal.value))[0] and "--mask-stops" not in str(refusal.value)


def test_stops_of_another_genetic_code_name_it():
    rows = {name: row.replace("TGG", "TGA") for name, row in zip(GENE.names, GENE.rows, strict=True)}
    with pytest.raises(InputError, match=r"under genetic code 3, 4, 5, .* --code"):
        jp.Alignment.from_rows(rows).translate()


def test_where_another_code_and_another_frame_both_fit_both_are_named():
    with pytest.raises(InputError, match=r"two causes.*start at base 2.*under 2, 3, .*--code"):
        jp.Alignment.from_rows({"a": "CCCTGACCCCCC", "b": "CCCTGACCACCC"}).translate()
