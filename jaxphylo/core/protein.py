"""One protein chain: its sequence and, where known, its structure."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxphylo.core.errors import InputError
from jaxphylo.core.states import AMINO_ACID_SETS, MISSING
from jaxphylo.core.wording import counted, quoted

# Neighbouring Cα atoms are 3.8 Å apart.
LONGEST_LINK = 4.5


class Residue(NamedTuple):
    """A residue's name and number, as its file has them."""

    name: str
    number: int
    insertion_code: str


class Atoms(NamedTuple):
    """Every atom of a chain. `owners` has the index in `residues` of each atom's residue."""

    chain: str
    residues: tuple[Residue, ...]
    owners: Int[np.ndarray, " atoms"]
    names: tuple[str, ...]
    elements: tuple[str, ...]
    positions: Float[np.ndarray, "atoms 3"]
    b_factors: Float[np.ndarray, " atoms"]
    occupancies: Float[np.ndarray, " atoms"]


@dataclass(frozen=True, eq=False, repr=False)
class Protein:
    """One protein chain. `coordinates` has each residue's Cα in Å, or is None if there is only a sequence.

    `digest` is the SHA-256 of the file, if there was one. `plddt` is a predicted model's confidence in each
    residue, from 0 to 100.
    """

    name: str
    sequence: str
    coordinates: Float[np.ndarray, "residues 3"] | None = None
    atoms: Atoms | None = None
    source: str = ""
    digest: str = ""
    notes: tuple[str, ...] = ()
    plddt: Float[np.ndarray, " residues"] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", self.source or self.name)
        object.__setattr__(self, "sequence", self.sequence.upper())
        if not self.sequence:
            raise InputError(f"{self.source}: {quoted(self.name)} has no residues.")
        if strange := sorted(set(self.sequence) - (AMINO_ACID_SETS.keys() - set(MISSING))):
            raise InputError(
                f"{self.source}: {quoted(self.name)} has {strange[0]!r} at residue "
                f"{self.sequence.index(strange[0]) + 1}, which is no amino acid. Write X for an unknown one."
            )
        if self.coordinates is not None:
            object.__setattr__(self, "coordinates", coordinates := np.array(self.coordinates, float))
            if coordinates.shape != (len(self), 3) or not (np.abs(coordinates) < 1e6).all():
                raise InputError(f"{self.source}: each residue needs three finite coordinates, in Å.")

    def __len__(self) -> int:
        return len(self.sequence)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the sequence and coordinates alone, whatever file or name they came under."""
        coordinates = b"" if self.coordinates is None else self.coordinates.tobytes()
        return hashlib.sha256(self.sequence.encode() + coordinates).hexdigest()

    @property
    def residue_numbers(self) -> list[str]:
        """The numbers in the file, with insertion codes; without a file, they count from 1."""
        if self.atoms is None:
            return [str(number + 1) for number in range(len(self))]
        return [f"{residue.number}{residue.insertion_code}".strip() for residue in self.atoms.residues]

    def moved(self, rotation: Float[np.ndarray, "3 3"], translation: Float[np.ndarray, "3"]) -> "Protein":
        """Move the chain rigidly: each atom a becomes rotation @ a + translation."""
        if self.coordinates is None:
            raise InputError(f"{self.source}: {quoted(self.name)} is a sequence, with no structure to move.")
        atoms = self.atoms and self.atoms._replace(positions=self.atoms.positions @ rotation.T + translation)
        return replace(self, coordinates=self.coordinates @ rotation.T + translation, atoms=atoms)

    @property
    def every_atom(self) -> Atoms:
        """The file's atoms, or else the Cα trace."""
        import gemmi

        if self.atoms:
            return self.atoms
        names = (gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA) or "UNK" for letter in self.sequence)
        residues = tuple(Residue(name, number, " ") for number, name in enumerate(names, start=1))
        n, positions = len(self), np.asarray(self.coordinates)
        return Atoms("A", residues, np.arange(n), ("CA",) * n, ("C",) * n, positions, np.zeros(n), np.ones(n))

    def with_b_factors(self, by_residue: Float[np.ndarray, " residues"]) -> "Protein":
        """Give every atom its residue's value as a B-factor, by which a viewer can colour it."""
        return replace(self, atoms=self.every_atom._replace(b_factors=by_residue[self.every_atom.owners]))

    def __repr__(self) -> str:
        kind = "sequence" if self.coordinates is None else "structure"
        return f"<Protein {quoted(self.name)}: a {kind} of {counted(len(self), 'residue')}>"
