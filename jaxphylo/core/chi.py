"""Each residue's χ1 angle, and its rotamer state (Perron et al. 2019)."""

import numpy as np
from jaxtyping import Float

from jaxphylo.core.protein import Protein

_GAMMA_ATOMS = {
    **dict.fromkeys("RNDQEHLKMFPWY", "CG"),
    "C": "SG",
    "S": "OG",
    "T": "OG1",
    "V": "CG1",
    "I": "CG1",
}


def chi1_angles(protein: Protein) -> Float[np.ndarray, " residues"]:
    """The dihedral N–CA–CB–Xγ in degrees, or NaN where an atom is missing."""
    if protein.atoms is None:
        return np.full(len(protein), np.nan)
    index = {
        key: atom
        for atom, key in enumerate(zip(protein.atoms.owners.tolist(), protein.atoms.names, strict=True))
    }
    wanted = [
        [index.get((residue, name), -1) for name in ("N", "CA", "CB", _GAMMA_ATOMS.get(letter, ""))]
        for residue, letter in enumerate(protein.sequence)
    ]
    positions = np.vstack([protein.atoms.positions, np.full(3, np.nan)])[wanted]
    first, axis, last = np.diff(positions, axis=1).swapaxes(0, 1)
    sines = np.linalg.norm(axis, axis=1) * np.vecdot(first, np.cross(axis, last))
    cosines = np.vecdot(np.cross(first, axis), np.cross(axis, last))
    # Some programs put the atoms that they lack all in one place.
    return np.where(np.hypot(sines, cosines) > 1e-3, np.degrees(np.arctan2(sines, cosines)), np.nan)


def rotamer_states(protein: Protein) -> list[str]:
    """State 1 is near +60°, 2 near 180° and 3 near −60°; proline has 1 and 2. Unknown is the bare letter."""
    return [
        letter
        + ("" if np.isnan(angle) else str(1 + int(angle <= 0 if letter == "P" else angle % 360 // 120 % 3)))
        for letter, angle in zip(protein.sequence, chi1_angles(protein), strict=True)
    ]
