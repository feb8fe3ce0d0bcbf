"""One protein chain from PDB or mmCIF, and back to PDB."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gemmi
import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import LONGEST_LINK, Atoms, Protein, Residue
from jaxphylo.core.wording import counted, first_few, naming, quoted
from jaxphylo.io.files import FilePath
from jaxphylo.io.predictions import predicted_confidence
from jaxphylo.io.text import NUMBER, line_number, read_text

MAX_CHAINS = 20_000
MAX_RESIDUE_ATOMS = 10_000

_MMCIF = re.compile(r"^[ \t]*_atom_site\.", re.MULTILINE | re.IGNORECASE)
# Before 1996, columns 73–80 held the entry's name and a line number, where the element now is.
_OLD_LAYOUT = re.compile(r"^(?:ATOM  |HETATM).{73}\d", re.MULTILINE)
_USUAL_COLUMNS = r"[ -~]{24}(?:[ 0-9-]{4}\.[0-9]{3}){3}"
_UNUSUAL_ATOM = re.compile(
    rf"^(?!(?:ATOM |HETAT)[ -~]{_USUAL_COLUMNS})(?:[ \t\ufeff]++(?:ATOM\s|HETATM)|(?i:ATOM|HETA)).*",
    re.MULTILINE,
)
_BURIED_ATOM = re.compile(rf"^(?!REM|[#! ])(.+?)(?:ATOM  |HETATM){_USUAL_COLUMNS}", re.MULTILINE)
_END = re.compile(r"^END\b", re.MULTILINE)
_ATOM = re.compile(r"\n(?:ATOM|HETATM)")
_COORDINATE = re.compile(rf" *+{NUMBER.pattern} *+")
_SUFFIXES = re.compile(r"(?<=.)(?:\.(?:pdb\d*|ent|cif|mmcif|pdbx|txt))?(?:\.gz)?$", re.IGNORECASE)
# Force fields name a residue by its protonation.
_PROTONATED = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "HIS"),
    **{"CYX": "CYS", "CYM": "CYS", "ASH": "ASP", "GLH": "GLU", "LYN": "LYS"},
}

_Residues = list[gemmi.Residue]


def read_structure(path: FilePath, chain: str | None = None) -> Protein:
    """Read one chain of a PDB or mmCIF file, gzipped or not. `path` may also be FILE:CHAIN."""
    if chain is None:
        path, chain = split_chain(path)
    return parse_structure(*read_text(path), os.fspath(path), chain)


def structure_name(file_name: str) -> str:
    """Strip a file's name of suffixes such as .pdb.gz."""
    return _SUFFIXES.sub("", file_name)


def split_chain(spec: FilePath) -> tuple[str, str | None]:
    """Split FILE:CHAIN, unless a file has that whole name."""
    text = os.fspath(spec)
    if os.path.exists(os.path.expanduser(text)):
        return text, None
    # A sequence's name may hold slashes and colons.
    file = text
    while file := file.rpartition(":")[0]:
        if os.path.isfile(os.path.expanduser(file)):  # noqa: PTH113
            return file, text[len(file) + 1 :]
    found = re.fullmatch(r"(.{2,}):([^:/\\]*)", text)
    return (found[1], found[2]) if found else (text, None)


def parse_structure(text: str, digest: str, source: str, chain: str | None) -> Protein:
    """Take one protein chain from the text of a PDB or mmCIF file, with notes on what was left out."""
    with naming(source):
        structure, notes = _parse(text)
        if len(structure) > 1:
            notes.append(f"Used the first of {len(structure)} models.")
        del structure[1:]
        _check_size(structure[0])
        structure.merge_chain_parts()
        parents = _PROTONATED | {each.res_id.name: each.parent_comp_id for each in structure.mod_residues}
        chains = {each.name: list(_amino_acids(each, parents)) for each in structure[0]}
        chains = {name: residues for name, residues in chains.items() if residues}
        chosen = _choose({name: _first_at_each_number(each) for name, each in chains.items()}, chain, parents)
        if twice := _repeated_numbers(chains[chosen]):
            raise InputError(f"residue {twice[0]} is there twice. Give each chain or model its own name.")
    if chain is None and len(chains) > 1:
        notes.append(f"Used chain {chosen}, the first of {len(chains)} identical chains.")
    if any(atom.has_altloc() for residue in chains[chosen] for atom in residue):
        notes.append("Used the first of each set of alternative locations.")
    residues = _first_at_each_number(chains[chosen])
    coordinates = np.array([_alpha_carbon(residue).pos.tolist() for residue in residues])
    if breaks := int((np.linalg.norm(np.diff(coordinates, axis=0), axis=1) > LONGEST_LINK).sum()):
        notes.append(f"The chain has {counted(breaks, 'break')}; only the residues that were seen are used.")
    name = structure_name(Path(source).name) + (f"_{chain}" if chain else "")
    sequence = "".join(_letter(residue, parents) or "X" for residue in residues)
    atoms = _atoms(chosen, residues)
    protein = Protein(name, sequence, coordinates, atoms, source, digest, tuple(notes))
    return replace(protein, plddt=predicted_confidence(text, structure, atoms))


def _parse(text: str) -> tuple[gemmi.Structure, list[str]]:
    """Parse with gemmi, and note what it leaves out."""
    if not (is_mmcif := _MMCIF.search(text)):
        _check_columns(text)
    try:
        if is_mmcif:
            structure = gemmi.read_structure_string(
                text, merge_chain_parts=False, format=gemmi.CoorFormat.Mmcif
            )
        else:
            structure = gemmi.read_pdb_string(text, max_line_length=72 if _OLD_LAYOUT.search(text) else 0)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"not valid PDB or mmCIF ({quoted(str(error), 200)}). Fetch or save it again."
        ) from None
    if not len(structure) or not len(structure[0]):
        raise InputError(
            "_atom_site needs rows with id, type_symbol, label_alt_id, label_asym_id and Cartn_x, y and z. "
            "Add what is missing, or save the file as PDB."
            if is_mmcif
            else "there are no atoms. Give a structure as PDB or mmCIF, or a sequence as FASTA."
        )
    if not is_mmcif and (end := _END.search(text)) and _ATOM.search(text, end.end()):
        return structure, [f"Ignored the atoms after END on line {line_number(text, end.start())}."]
    return structure, []


def _check_columns(text: str) -> None:
    """Refuse PDB lines that gemmi would misread: an atom that begins no line, or shifted coordinates."""
    if found := _BURIED_ATOM.search(text):
        raise InputError(
            f"line {line_number(text, found.start())} has {quoted(found[1], 30)} before an atom's record. "
            "Begin a line with each ATOM or HETATM, or with REMARK to leave the atom out."
        )
    for found in _UNUSUAL_ATOM.finditer(text):
        line = found.group()[:54]
        numbers = all(_COORDINATE.fullmatch(line[start : start + 8]) for start in (30, 38, 46))
        if not (numbers and line.isascii() and line[0] in "AHah"):
            number = line_number(text, found.start())
            raise InputError(
                f"line {number}, {quoted(line)}, is not in PDB's fixed columns, with x, y and z in 31–54. "
                "Restore its spaces, or fetch the file again."
            )


def _check_size(model: gemmi.Model) -> None:
    """Refuse so many chains, or atoms in a residue, that gemmi's quadratic time would show."""
    if len(model) > MAX_CHAINS:
        raise InputError(
            f"it passes the limit of {MAX_CHAINS:,} chains or pieces of chains. Save the chain that you need."
        )
    if large := next((each for chain in model for each in chain if len(each) > MAX_RESIDUE_ATOMS), None):
        raise InputError(
            f"residue {large.seqid} passes the limit of {MAX_RESIDUE_ATOMS:,} atoms. Number the residues, or "
            "save the protein alone."
        )


def _alpha_carbon(residue: gemmi.Residue) -> gemmi.Atom:
    # By name alone: where CA is left-justified, its element reads as calcium.
    return residue.find_atom("CA", "*")


def _letter(residue: gemmi.Residue, parents: dict[str, str]) -> str:
    """Return the letter of the amino acid or its parent, or nothing if gemmi knows none."""
    known = gemmi.find_tabulated_residue(parents.get(residue.name, residue.name))
    return (known.one_letter_code.strip().upper() or "X") if known.is_amino_acid() else ""


def _amino_acids(chain: gemmi.Chain, parents: dict[str, str]) -> Iterator[gemmi.Residue]:
    """Yield a chain's amino acids. A HETATM or lone CA may be a ligand, and counts only if linked to one."""

    def is_amino_acid(residue: gemmi.Residue) -> bool:
        return bool(_letter(residue, parents)) or all(residue.find_atom(name, "*") for name in "NC")

    candidates = [
        residue
        for residue in chain
        if _alpha_carbon(residue) and (is_amino_acid(residue) or (len(residue) == 1 and residue.name != "CA"))
    ]
    for index, residue in enumerate(candidates):
        neighbours = candidates[max(index - 1, 0) : index] + candidates[index + 1 : index + 2]
        here = _alpha_carbon(residue).pos
        certain = residue.het_flag != "H" and is_amino_acid(residue)
        if certain or any(here.dist(_alpha_carbon(n).pos) < LONGEST_LINK for n in neighbours):
            yield residue


def _choose(chains: dict[str, _Residues], wanted: str | None, parents: dict[str, str]) -> str:
    """Choose the wanted chain, or the first if all are copies of one protein."""
    if not chains:
        raise InputError("there is no protein chain with Cα atoms. Give a protein's structure.")
    sizes = [f"{name or 'unnamed'} ({counted(len(each), 'residue')})" for name, each in chains.items()]
    listing = first_few(sizes, 26)
    if wanted is not None:
        if wanted not in chains:
            raise InputError(f"there is no protein chain {quoted(wanted)}. Choose from {listing}.")
        return wanted
    first, *others = ({str(r.seqid): _letter(r, parents) for r in each} for each in chains.values())
    if not all(_same_protein(first, other) for other in others):
        raise InputError(
            f"its protein chains differ: {listing}. Choose one, as in FILE:{next(iter(chains))}."
        )
    return next(iter(chains))


def _same_protein(first: dict[str, str], other: dict[str, str]) -> bool:
    """Tell whether chains are copies, though their numbering or their observed residues may differ."""
    common = first.keys() & other.keys()
    if 2 * len(common) > max(len(first), len(other)) and all(first[n] == other[n] for n in common):
        return True
    shorter, longer = sorted(("".join(first.values()), "".join(other.values())), key=len)
    return shorter in longer and 2 * len(shorter) > len(longer)


def _first_at_each_number(residues: _Residues) -> _Residues:
    """Keep the first of the residues that share a number, preferring the chain's to a free amino acid."""
    in_chain = {str(residue.seqid) for residue in residues if residue.het_flag != "H"}
    first: dict[str, gemmi.Residue] = {}
    for residue in residues:
        number = str(residue.seqid)
        if residue.het_flag != "H" or number not in in_chain or _alpha_carbon(residue).has_altloc():
            first.setdefault(number, residue)
    return list(first.values())


def _repeated_numbers(residues: _Residues) -> list[str]:
    """List the numbers that repeat without being alternative locations, as where two chains share a name."""
    counts = Counter(
        str(residue.seqid)
        for residue in residues
        if residue.het_flag != "H"
        for atom in residue
        if atom.name == "CA" and not atom.has_altloc()
    )
    return [number for number, count in counts.items() if count > 1]


def _atoms(chain: str, residues: _Residues) -> Atoms:
    """Collect the residues' atoms, each at its first location."""
    by_residue = [
        [residue.find_atom(name, "*") for name in dict.fromkeys(atom.name for atom in residue)]
        for residue in residues
    ]
    atoms = [atom for own in by_residue for atom in own]
    occupancies = np.array([atom.occ for atom in atoms])
    return Atoms(
        chain,
        tuple(Residue(residue.name, residue.seqid.num or 0, residue.seqid.icode) for residue in residues),
        np.repeat(np.arange(len(residues)), list(map(len, by_residue))),
        tuple(atom.name for atom in atoms),
        tuple("C" if atom.name == "CA" else atom.element.name for atom in atoms),
        np.array([atom.pos.tolist() for atom in atoms]),
        np.array([atom.b_iso for atom in atoms]),
        # Programs for simulation and docking leave the whole column at zero.
        occupancies if occupancies.any() else np.ones(len(atoms)),
    )


def pdb_text(protein: Protein) -> str:
    """Write the chain in PDB format. A chain name that is too long becomes A."""
    atoms = protein.every_atom
    residues = []
    for name, number, insertion_code in atoms.residues:
        residues.append(residue := gemmi.Residue())
        residue.name, residue.seqid = name, gemmi.SeqId(number, insertion_code)
    for owner, name, element, position, b_factor, occupancy in zip(*atoms[2:], strict=True):
        atom = gemmi.Atom()
        atom.name, atom.element, atom.b_iso = name, gemmi.Element(element), b_factor
        atom.pos, atom.occ = gemmi.Position(*position), occupancy
        residues[owner].add_atom(atom)
    chain = gemmi.Chain(atoms.chain if len(atoms.chain) < 2 else "A")
    model, structure = gemmi.Model(1), gemmi.Structure()
    chain.append_residues(residues)
    model.add_chain(chain)
    structure.add_model(model)
    structure.shorten_ccd_codes()
    return structure.make_pdb_string(gemmi.PdbWriteOptions(cryst1_record=False))
