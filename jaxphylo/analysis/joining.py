"""Neighbour joining (Saitou & Nei 1987), for when the user has no tree."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxphylo.core.observations import Observations
from jaxphylo.core.tree import Tree

# Joining takes cubic time: about ten seconds at this size.
MOST_JOINED = 2000


def pairwise_distances(data: Observations) -> Float[np.ndarray, "rows rows"]:
    """Changes per site between rows, over the sites that both have, corrected for multiple hits."""
    conflicts = ~(data.sets @ data.sets.T)
    differing = np.zeros((len(data.codes),) * 2)
    for row, codes in enumerate(data.codes):
        differing[row, :row] = np.count_nonzero(conflicts[codes, data.codes[:row]], axis=1)
    present = (data.codes > 0).astype(np.float32)
    compared = present @ present.T
    saturated = 1 - 1 / data.sets.shape[1]
    shares = (differing + differing.T) / np.maximum(compared, 1) / saturated
    distances = -saturated * np.log1p(-np.minimum(shares, 0.99))
    if compared.any():
        distances[compared == 0] = distances[compared > 0].mean()
    np.fill_diagonal(distances, 0)
    return distances


def neighbour_joining(distances: Float[np.ndarray, "tips tips"], names: Sequence[str]) -> Tree:
    """An unrooted tree. Negative lengths become zero."""
    distances = distances.copy()
    nodes = list(range(len(names)))
    parents, lengths = [-1] * len(names), [np.nan] * len(names)

    def join(members: Sequence[int], spans: Sequence[float]) -> int:
        for member, span in zip(members, spans, strict=True):
            parents[member], lengths[member] = len(parents), max(span, 0.0)
        parents.append(-1)
        lengths.append(np.nan)
        return len(parents) - 1

    while (count := len(nodes)) > 3:
        spread = distances.sum(1) / (count - 2)
        criterion = distances - spread[:, None] - spread
        np.fill_diagonal(criterion, np.inf)
        i, j = sorted(divmod(int(criterion.argmin()), count))
        span = (distances[i, j] + spread[i] - spread[j]) / 2
        nodes[i] = join([nodes[i], nodes[j]], [span, distances[i, j] - span])
        distances[i] = distances[:, i] = (distances[i] + distances[j] - distances[i, j]) / 2
        # The last row moves into the freed place, so that the matrix shrinks without a copy.
        distances[j] = distances[:, j] = distances[-1].copy()
        distances[j, j], nodes[j] = 0, nodes[-1]
        distances, nodes = distances[:-1, :-1], nodes[:-1]
    join(nodes, distances.sum(1) - distances.sum() / 4)
    return Tree.from_parents(parents, [*names, *[""] * (len(parents) - len(names))], lengths)
