import pytest

from jaxphylo.core.errors import InputError
from jaxphylo.core.states import GENETIC_CODES, codon_space, custom_space, protein_space, rotamer_space


def test_codons_are_in_tcag_order_without_stops():
    space = codon_space()
    assert space.states[:3] == ("TTT", "TTC", "TTA")
    assert "".join(space.amino_acids) == "FFLLSSSSYYCCWLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"
    assert set(space.states) ^ set(codon_space(2).states) == {"TGA", "AGA", "AGG"}


def test_every_code_spells_every_amino_acid():
    assert all(set(codon_space(code).amino_acids) == set(protein_space().states) for code in GENETIC_CODES)


@pytest.mark.parametrize("code", [0, 7, 27, 28, 31])
def test_an_unusable_code_lists_the_others(code):
    with pytest.raises(InputError, match="1, 2, 3, 4, 5, 6, 9"):
        codon_space(code)


def test_rotamers_follow_the_amino_acids():
    states = rotamer_space().states
    assert (len(states), states[:5], states[19], states[38:41]) == (
        55,
        ("A", "R1", "R2", "R3", "N1"),
        "G",
        ("P1", "P2", "S1"),
    )


def test_equal_spaces_hash_alike():
    assert len({custom_space("012", {"x": "01"}), custom_space(["0", "1", "2"], {"x": ["0", "1"]})}) == 1


@pytest.mark.parametrize(
    ("states", "ambiguity"),
    [
        ("a", {}),
        ("aab", {}),
        ("a-", {}),
        (["a b", "c"], {}),
        ([0, 1], {}),
        ("ab", {"a": "b"}),
        ("ab", {"x": "c"}),
    ],
)
def test_a_malformed_space_is_refused(states, ambiguity):
    with pytest.raises(InputError):
        custom_space(states, ambiguity)
