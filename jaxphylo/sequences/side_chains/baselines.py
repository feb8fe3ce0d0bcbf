"""Simple predictors of a sequence's rotamers from the other sequences, to judge a model by."""

import numpy as np
from jaxtyping import Float, Int

from jaxphylo.core.states import rotamer_space

BASELINES = ("majority", "nnc", "mnn", "relfreq", "uniform")
UNKNOWN = -1


def baseline_scores(
    states: Int[np.ndarray, "sequences sites"],
    counts: Float[np.ndarray, "sites states"],
    sequence: int,
    distances: Float[np.ndarray, " sequences"],
    frequencies: Float[np.ndarray, " states"],
) -> dict[str, Float[np.ndarray, " observed"]]:
    """Compute the probability that each baseline gets each observed rotamer of one sequence right.

    `counts` is of all the sequences' states, and `distances` is from this one.
    """
    sites = np.flatnonzero(states[sequence] != UNKNOWN)
    truth, same = states[sequence, sites], rotamer_space().same_amino_acid
    candidates = same[truth]
    relative = frequencies[truth] / (candidates @ frequencies)
    votes = counts[sites] - np.eye(len(same))[truth] + frequencies / 2
    nearest_first = np.argsort(distances, kind="stable")
    others = [other for other in nearest_first if other != sequence and (states[other] != UNKNOWN).any()]

    def from_neighbour(rank: int) -> np.ndarray:
        if rank >= len(others):
            return relative
        theirs = states[others[rank], sites]
        return np.where((theirs != UNKNOWN) & (same[truth, theirs] > 0), theirs == truth, relative)

    majority = (np.where(candidates > 0, votes, -1).argmax(1) == truth).astype(float)
    scores = majority, from_neighbour(0), from_neighbour(1), relative, 1 / candidates.sum(1)
    return dict(zip(BASELINES, scores, strict=True))
