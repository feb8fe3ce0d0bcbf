"""Align protein sequences with Kalign, or add them to an alignment."""

import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

from jaxphylo.core.errors import InputError
from jaxphylo.core.machine import core_count
from jaxphylo.core.pairwise import DELETE, INSERT, best_columns
from jaxphylo.core.protein import Protein

# Kalign's accurate mode gains 0.03 in F1 on HOMSTRAD, and takes ten times as long.
MOST_IN_ACCURATE_MODE = 500

# Each aligned sequence's tokens, by name.
Sequences = dict[str, list[str]]


def add_to_alignment(proteins: Sequence[Protein], given: Sequences) -> Sequences:
    """Add the proteins to the `given` alignment, which may be empty, and may gain columns."""
    residues = {name: [token for token in each if token != "-"] for name, each in given.items()}
    residues = {name: each for name, each in residues.items() if each}
    residues |= {protein.name: list(protein.sequence) for protein in proteins}
    gapped = dict(zip(residues, _kalign(list(map(_letters, residues.values()))), strict=True))
    places = {name: _columns(each) for name, each in gapped.items()}
    width = len(gapped[proteins[0].name])
    new = {protein.name: _spread(protein.sequence, places[protein.name], width) for protein in proteins}
    if not given:
        return new

    # Kalign's own way to add a sequence drops its insertions. So it aligns all the sequences afresh, and
    # its columns are matched with the given ones by the residues that they share.
    shared = np.zeros((len(next(iter(given.values()))), width))
    for name in given.keys() & places.keys():
        shared[_columns(given[name]), places[name]] += 1
    columns = best_columns(shared - 0.5)
    old_places, new_places = (np.flatnonzero(columns != gap) for gap in (INSERT, DELETE))
    merged = {name: _spread(each, old_places, len(columns)) for name, each in given.items()}
    merged |= {name: _spread(each, new_places, len(columns)) for name, each in new.items()}
    kept = sorted({*old_places, *(column for name in new for column in _columns(merged[name]))})
    return {name: [each[column] for column in kept] for name, each in merged.items()}


def _kalign(sequences: list[str]) -> list[str]:
    """Align the sequences, and return them with their gaps."""
    if len(sequences) == 1:
        return sequences
    try:
        import kalign
    except ImportError:
        raise InputError(
            "Aligning needs Kalign, which has no wheel for this platform. Give --alignment with every "
            "protein in it, or build Kalign with: pip install kalign-python"
        ) from None
    mode = "accurate" if len(sequences) <= MOST_IN_ACCURATE_MODE else "fast"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # That a protein is short, or is spelt like DNA.
        return kalign.align(sequences, "protein", n_threads=core_count(), mode=mode)


def _letters(tokens: Iterable[str]) -> str:
    return re.sub("[JOU?*]", "X", "".join(token[0] for token in tokens))


def _columns(tokens: Sequence[str]) -> Int[np.ndarray, " residues"]:
    return np.flatnonzero([token != "-" for token in tokens])


def _spread(tokens: Sequence[str], columns: Int[np.ndarray, " tokens"], width: int) -> list[str]:
    """Put the tokens in these columns of a sequence of gaps."""
    spread = ["-"] * width
    for column, token in zip(columns, tokens, strict=True):
        spread[column] = token
    return spread
