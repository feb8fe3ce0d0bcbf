"""`rotamers`: write the χ1 states of structures into an alignment."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.chi import doubtful_side_chains, rotamer_states
from jaxphylo.core.errors import InputError
from jaxphylo.core.pairwise import best_columns, matched_pairs
from jaxphylo.core.protein import LONGEST_LINK, Protein
from jaxphylo.core.wording import counted, first_few, quoted
from jaxphylo.io.convert import AlignmentLike, as_alignment
from jaxphylo.io.proteins import ProteinsLike, named_proteins
from jaxphylo.io.structures import structure_name
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import ReadOptions
from jaxphylo.sequences.side_chains.aligning import add_to_alignment

# A construct may differ from its aligned sequence at this proportion of their common residues.
MOST_DIFFERENT = 0.05
MOST_RESIDUES = 10_000


@takes(ReadOptions)
def rotamers(
    structures: ProteinsLike,
    alignment: AlignmentLike | None = None,
    sequences: ProteinsLike | None = None,
    **options: Any,
) -> Alignment:
    """Make an alignment that has the χ1 state of each residue that a structure shows.

    Args:
        structures: Proteins, or FILE or FILE:CHAIN, in a list or in a dictionary by their aligned names.
        alignment: A protein for each structure, matched by name or else by sequence. They may have
            residues that their structures lack. By default, Kalign makes one.
        sequences: More proteins with no structure, as a FASTA file or a list.

    Raises:
        InputError: A structure has no sequence in the alignment, or differs from it.
    """
    return read_rotamers(structures, alignment, sequences, ReadOptions(**options))[0]


def read_rotamers(
    structures: ProteinsLike,
    alignment: AlignmentLike | None,
    sequences: ProteinsLike | None,
    options: ReadOptions,
) -> tuple[Alignment, list[tuple[str, str]]]:
    """Do the work of `rotamers`, and return each input's source and digest too."""
    proteins = named_proteins(structures)
    others = [] if sequences is None else named_proteins(sequences, {protein.name for protein in proteins})
    bare = next((protein.source for protein in proteins if protein.coordinates is None), None)
    if bare is not None or not proteins:
        raise InputError(f"{bare or 'rotamers'}: give structures here, and sequences with --sequences.")
    if long := next((protein for protein in proteins + others if len(protein) > MOST_RESIDUES), None):
        raise InputError(
            f"{long.source}: {quoted(long.name)} has over {MOST_RESIDUES:,} residues. Cut it into domains."
        )
    digests = [(protein.source, protein.digest) for protein in proteins + others]
    if alignment is None:
        aligned = add_to_alignment(proteins + others, {})
        notes = ["No alignment was given, so one was made with Kalign."] if len(aligned) > 1 else []
        places, source = [protein.name for protein in proteins], "rotamers"
    else:
        given = as_alignment(alignment, read_as=options.read_as)
        if given.problem or "nucleotides" in given.kinds:
            given = given.translate(options.code, mask_stops=options.mask_stops)
        pairs = zip(given.names, given.rows, strict=True)
        aligned = {name: text.split() if " " in text else list(text) for name, text in pairs}
        notes, source = [*given.notes], given.source
        digests.append((source, given.digest))
        places = _match_structures(proteins, aligned, source)
        if clash := next((protein for protein in others if protein.name in aligned), None):
            raise InputError(f"{clash.source}: {source} already has {quoted(clash.name)}. Drop one.")
        if others:
            aligned = add_to_alignment(others, aligned)
            notes.append("The sequences were added with Kalign, which may have changed the columns' numbers.")
    for protein, name in zip(proteins, places, strict=True):
        found = _write_states(protein, aligned[name], name, source)
        notes += [f"{protein.name}: {note}" for note in (*protein.notes, *found)]
    # Sequences with no digit must not be taken for bases.
    read_as = None if any(len(token) > 1 for tokens in aligned.values() for token in tokens) else "protein"
    texts = {name: " ".join(tokens) for name, tokens in aligned.items()}
    return replace(Alignment.from_rows(texts, "rotamers", read_as), notes=tuple(notes)), digests


def _letters(tokens: list[str]) -> str:
    return "".join(token[0] for token in tokens if token not in "-*")


def _residue_columns(tokens: list[str]) -> np.ndarray:
    return np.flatnonzero([token not in "-*" for token in tokens])


def _match_structures(proteins: list[Protein], aligned: dict[str, list[str]], source: str) -> list[str]:
    """Find each structure's aligned sequence: by name, then by the file's name, and then by its residues."""

    def key(name: str) -> str:
        return structure_name(name.split()[0]).replace(":", "_").casefold()

    rules = [
        lambda protein, name: protein.name == name,
        lambda protein, name: key(protein.name) == key(name),
        lambda protein, name: key(Path(protein.source).name) == key(name),
        lambda protein, name: (
            protein.atoms
            and key(name) in (f"{key(protein.name)}{s}{protein.atoms.chain.casefold()}" for s in ("_", ""))
        ),
        lambda protein, name: protein.sequence == _letters(aligned[name]),
        lambda protein, name: _compare(protein, aligned[name])[2] == 0,
    ]
    found: dict[int, str] = {}
    for rule in rules:
        for index, protein in enumerate(proteins):
            if index not in found:
                taken = set(found.values())
                if len(names := [name for name in aligned if name not in taken and rule(protein, name)]) == 1:
                    found[index] = names[0]
    if lost := [protein for index, protein in enumerate(proteins) if index not in found]:
        left = first_few([name for name in aligned if name not in found.values()], 5) or "none"
        raise InputError(
            f"{lost[0].source}: no one sequence of {source} has its name or its residues. Name a sequence "
            f"{quoted(lost[0].name)}; those left are: {left}."
        )
    return [found[index] for index in range(len(proteins))]


def _compare(protein: Protein, tokens: list[str]) -> tuple[np.ndarray, np.ndarray, int]:
    """Align with free overhangs. Return the matching residues, their columns, and the count of mismatches."""
    columns = _residue_columns(tokens)
    same = np.equal.outer(list(protein.sequence), np.array(list(_letters(tokens)), "U1"))
    unknown = np.logical_or.outer([a == "X" for a in protein.sequence], [tokens[c] in "X?" for c in columns])
    # The aligned sequence has extra residues at no cost only where the chain is broken.
    linked = np.linalg.norm(np.diff(np.asarray(protein.coordinates), axis=0), axis=1) < LONGEST_LINK
    gains = np.select([same, unknown], [1.0, 0.5], -0.1)
    residues, places = matched_pairs(best_columns(gains, np.append(linked, 0) / 4))
    agree = (same | unknown)[residues, places]
    # A tag's letters can match extra residues by chance, so each end is a run of four.
    agrees_at = np.isin(np.arange(len(protein)), residues[agree])
    runs = np.flatnonzero(np.convolve(agrees_at, np.ones(4), "valid") == 4)
    if not len(runs) or 2 * agree.sum() < min(same.shape):
        return residues[:0], columns[:0], len(protein)
    inside = (residues >= runs[0]) & (residues < runs[-1] + 4)
    kept = same[residues, places]
    return residues[kept], columns[places[kept]], int(runs[-1] + 4 - runs[0] - (agree & inside).sum())


def _write_states(protein: Protein, tokens: list[str], name: str, source: str) -> list[str]:
    """Write the structure's rotamers into its aligned sequence, and return notes."""
    if _letters(tokens) == protein.sequence:
        residues, columns, different = np.arange(len(protein)), _residue_columns(tokens), 0
    else:
        residues, columns, different = _compare(protein, tokens)
    lost = np.setdiff1d(np.arange(len(protein)), residues)
    examples = first_few([f"{protein.sequence[i]}{protein.residue_numbers[i]}" for i in lost[:1000]])
    if different > MOST_DIFFERENT * len(protein):
        raise InputError(
            f"{protein.source} does not match sequence {quoted(name)} of {source}: they differ, as at "
            f"{examples} of the structure. Check the chain and the sequence's name."
        )
    states = rotamer_states(protein)
    for residue, column in zip(residues, columns, strict=True):
        tokens[column] = states[residue]
    notes = doubtful_side_chains(protein)
    if len(lost):
        residues_lost = counted(len(lost), "residue")
        notes.append(f"Sequence {quoted(name)} does not have {residues_lost} of it: {examples}.")
    if all(len(state) == 1 for state in states):
        notes.append("It shows no side chain.")
    return notes
