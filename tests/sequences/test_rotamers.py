import io
from dataclasses import replace

import numpy as np
import pytest
from Bio.PDB import PDBParser

import jaxphylo as jp
from jaxphylo.core.chi import chi1_angles, rotamer_states
from jaxphylo.io.structures import parse_structure, pdb_text

STRUCTURES = jp.example_structures("cytochromes")
HORSE, TUNA = STRUCTURES["horse"], STRUCTURES["tuna"]


def without(protein, numbers):
    lines = [
        line
        for line in pdb_text(protein).splitlines()
        if line[:4] == "ATOM" and int(line[22:26]) not in numbers
    ]
    return replace(parse_structure("\n".join(lines), "", "cut.pdb", None), name=protein.name)


@pytest.mark.parametrize("name", STRUCTURES)
def test_chi1_agrees_with_biopythons_internal_coordinates(name):
    chain = next(
        PDBParser(QUIET=True).get_structure(name, io.StringIO(pdb_text(STRUCTURES[name]))).get_chains()
    )
    chain.atom_to_internal_coordinates()
    expected = np.array([residue.internal_coord.get_angle("chi1") for residue in chain], float)
    assert chi1_angles(STRUCTURES[name]) == pytest.approx(expected, abs=0.01, nan_ok=True)
    for state, angle in zip(rotamer_states(STRUCTURES[name]), expected, strict=True):
        wanted = (
            ("1" if angle > 0 else "2")
            if state[0] == "P"
            else "2"
            if abs(angle) > 120
            else "1"
            if angle > 0
            else "3"
        )
        assert state[1:] == ("" if state in "AG" else wanted)


def test_residues_that_a_structure_lacks_keep_their_letters():
    # Residues 86 to 88 are all lysines, so only the break in the chain shows which one is missing.
    cut = without(HORSE, {1, 2, 3, 40, 41, 42, 86})
    rows = {"Horse.pdb heart": "M-" + HORSE.sequence, "other": "MA" + HORSE.sequence[::-1]}
    found = jp.rotamers([cut], rows)
    expected = [
        s[0] if n + 1 in {1, 2, 3, 40, 41, 42, 86} else s for n, s in enumerate(rotamer_states(HORSE))
    ]
    assert (found.rows[0].split(), found.rows[1]) == (["M", "-", *expected], rows["other"])


def test_a_structure_that_does_not_match_its_sequence_is_named_with_it():
    with pytest.raises(jp.InputError, match=r"tuna\.pdb does not match sequence 'horse'"):
        jp.rotamers({"horse": TUNA}, {"horse": HORSE.sequence})
    with pytest.raises(jp.InputError, match="no one sequence"):
        jp.rotamers([TUNA], {"horse": HORSE.sequence})
    mutant = jp.rotamers([HORSE], {"unnamed": HORSE.sequence, "horse": HORSE.sequence.replace("W", "F")})
    assert "horse: Sequence 'horse' does not have 1 residue of it: W59." in mutant.notes
    assert mutant.rows[1].split()[58] == "F"


def test_with_no_alignment_one_is_made_and_sequences_are_added():
    extra = jp.Protein("extra", HORSE.sequence[5:50] + HORSE.sequence[53:])
    made = jp.rotamers(STRUCTURES, sequences=[extra])
    assert (made.names, made.kinds[-1], "Kalign" in made.notes[0]) == (
        (*STRUCTURES, "extra"),
        "protein",
        True,
    )
    assert len({row.rindex("W") for row in made.translate().rows}) == 1
    given = dict(zip(STRUCTURES, made.translate().rows, strict=False)) | {"empty": "-" * len(made.rows[3])}
    added = jp.rotamers(
        STRUCTURES, given, [extra, jp.Protein("longer", HORSE.sequence[:70] + "WWW" + HORSE.sequence[70:])]
    )
    rows = added.translate().rows
    assert ([row[73:82].count("---") for row in rows[:3]], rows[4].replace("-", "")) == (
        [1, 1, 1],
        extra.sequence,
    )
    assert rows[4].index("W") == rows[2].index("W") == rows[5].index("W")
    assert jp.rotamers([HORSE]).rows == (" ".join(rotamer_states(HORSE)),)


def rewritten(column, value_of, header=""):
    """The horse's file, with one column of numbers set from each atom's name and residue."""
    lines = [line for line in pdb_text(HORSE).splitlines() if line[:4] == "ATOM"]
    edited = (
        f"{line[:column]}{value_of(line[12:16].strip(), int(line[22:26])):6.2f}{line[column + 6 :]}"
        for line in lines
    )
    return parse_structure(header + "\n".join(edited), "", "horse.pdb", None)


def lost_rotamers(protein):
    made = jp.rotamers([protein])
    pairs = zip(made.rows[0].split(), rotamer_states(HORSE), strict=True)
    return [number for number, (found, true) in enumerate(pairs, start=1) if found != true], made.notes


def test_a_side_chain_with_no_occupancy_is_not_observed():
    unseen = rewritten(
        54, lambda atom, number: float(number not in (5, 8) or atom in ("N", "CA", "C", "O", "CB"))
    )
    assert lost_rotamers(unseen) == ([5, 8], ("horse: Left out 2 side chains with occupancy 0.",))
    assert lost_rotamers(rewritten(54, lambda atom, number: 0))[0] == []


NEIGHBOURS = (np.linalg.norm(HORSE.coordinates[:, None] - HORSE.coordinates, axis=-1) < 12).sum(1)
EXPOSED = np.flatnonzero(np.quantile(NEIGHBOURS, 0.2) >= NEIGHBOURS) + 1


@pytest.mark.parametrize(
    ("header", "exposed", "buried", "is_prediction"),
    [
        ("TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION FOR CYTOCHROME C\n", 69, 71, True),
        ("TITLE     ESMFOLD V1 PREDICTION FOR INPUT\n", 0.4, 0.9, True),
        ("", 40, 95, True),
        ("", 0.4, 0.95, True),
        ("", 0.4, 1, False),
        ("", 80, 30, False),
        ("EXPDTA    X-RAY DIFFRACTION\nTITLE     PHASED WITH ALPHAFOLD\n", 40, 95, False),
    ],
)
def test_a_predictions_doubtful_side_chains_are_not_observed(header, exposed, buried, is_prediction):
    protein = rewritten(60, lambda atom, number: exposed if number in EXPOSED else buried, header)
    expected = [number for number in EXPOSED.tolist() if HORSE.sequence[number - 1] not in "AG"]
    assert len(expected) > 5 and lost_rotamers(protein)[0] == (expected if is_prediction else [])


def test_codon_sequences_are_read_under_the_given_code_and_with_stops_masked():
    rows = {"horse": HORSE.sequence, "gene": "ATGTGATAA" + "AAA" * (len(HORSE) - 3)}
    assert jp.rotamers([HORSE], rows, code=2, mask_stops=True).rows[1][:4] == "MWXK"
