"""Pairwise alignments: as gapped strings, decoded from match probabilities, and scored."""

import os
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
from jaxtyping import Float

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.pairwise import DELETE, INSERT, MATCH, Columns, best_columns
from jaxphylo.core.protein import Protein
from jaxphylo.inference.mcmc.density import Points
from jaxphylo.io.convert import as_alignment
from jaxphylo.structures.models.pair import Pair, Path, call_compiled, log_likelihoods

AlignmentInput = Sequence[str] | Mapping[str, str] | Alignment | str | os.PathLike[str]

# A fixed number, so that one program scores any number of alignments.
PATHS_PER_CALL = 8

_GAPS = str.maketrans(".~*", "---")


def gapped(columns: Columns, first: Protein, second: Protein) -> tuple[str, str]:
    """Return the alignment as two strings, with - for gaps."""

    def row(protein: Protein, gap: int) -> str:
        letters = iter(protein.sequence)
        return "".join("-" if column == gap else next(letters) for column in columns)

    return row(first, INSERT), row(second, DELETE)


def read_columns(alignment: AlignmentInput, first: Protein, second: Protein) -> Columns:
    """Read two gapped strings, or an alignment with two rows. Columns that are all gaps are dropped."""
    if isinstance(alignment, tuple | list) and all(isinstance(row, str) for row in alignment):
        rows = list(alignment)
    else:
        rows = list(as_alignment(alignment, read_as="protein").as_written)  # type: ignore[arg-type]
    rows = ["".join(row.upper().split()).translate(_GAPS) for row in rows]
    if len(rows) != 2 or len(rows[0]) != len(rows[1]):
        raise InputError("A pairwise alignment is two rows of the same length, with - for gaps.")
    sequences = [first.sequence, second.sequence]
    if [row.replace("-", "") for row in rows] == sequences[::-1] != sequences:
        rows.reverse()
    for row, protein in zip(rows, (first, second), strict=True):
        if (letters := row.replace("-", "")) != protein.sequence:
            place = next(i for i, (a, b) in enumerate(zip_longest(letters, protein.sequence)) if a != b)
            raise InputError(
                f"{protein.source}: the alignment's row differs from it at residue {place + 1}. "
                "Each row must have just the residues that its structure has."
            )
    has_first, has_second = np.array(list(map(list, rows))) != "-"
    return np.select([~has_second, ~has_first], [DELETE, INSERT], MATCH)[has_first | has_second]


def most_accurate(probabilities: Float[np.ndarray, "first second"]) -> Columns:
    """Find the alignment with the most residues expected to have the right partner, or rightly none."""
    gains = 2 * probabilities - (1 - probabilities.sum(1))[:, None] - (1 - probabilities.sum(0))
    return best_columns(gains)


def stacked_paths(candidates: Sequence[Columns], pair: Pair) -> Path:
    """Return the alignments as one `Path` with a leading axis."""
    if not candidates:
        raise InputError("There are no alignments to score. Give a list of one or more.")
    paths = [Path.of(columns, pair.padded_lengths) for columns in candidates]
    return Path(*map(np.stack, zip(*paths, strict=True)))


def log_probabilities(
    candidates: Sequence[Columns], points: Points, pair: Pair
) -> Float[np.ndarray, " candidates"]:
    """Compute the log of each alignment's posterior probability, averaged over the points."""
    paths, scores = stacked_paths(candidates, pair), []
    for first in range(0, len(candidates), PATHS_PER_CALL):
        some = Path(*(each.take(first + np.arange(PATHS_PER_CALL), 0, mode="clip") for each in paths))
        scores.append(call_compiled(log_likelihoods, points, pair, some))
    totals = call_compiled(log_likelihoods, points, pair, None)
    logs = np.hstack(scores)[:, : len(candidates)] - totals[:, None]
    return np.logaddexp.reduce(logs) - np.log(len(points))
