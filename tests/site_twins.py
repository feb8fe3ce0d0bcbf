"""A plain twin of one site's likelihood under FEL and MEME, by SciPy's matrix exponential."""

from functools import lru_cache

import numpy as np
from scipy.linalg import expm


@lru_cache(128)
def exponential(matrix: bytes, states: int):
    """Most matrices recur, when an optimiser moves one value at a time."""
    return expm(np.frombuffer(matrix).reshape(states, states))


def site_lnl(problem, point, site, alpha, beta, background=0.0, beta_minus=0.0, proportion=1.0):
    dataset, process = problem.dataset, problem.bound.at(point).process
    same = problem.model.space.same_amino_acid > 0
    rates, frequencies = process.rates[: len(same), : len(same)], process.frequencies[: len(same)]
    tips = iter(dataset.observations.sets[dataset.codes[:, dataset.pattern_of_site[site]]] * 1.0)

    def transitions(beta, time):
        changes = rates * np.where(same, alpha, beta)
        return exponential(((changes - np.diag(changes.sum(1))) * time).tobytes(), len(same))

    messages = []
    for node, children in enumerate(dataset.tree.children):
        below = np.prod([messages[child] for child in children], 0) if children else next(tips)
        if (branch := dataset.branch_of_node[node]) > 0:
            is_tested = dataset.group_of_branch[branch] or not dataset.group_of_branch.any()
            parts = [(proportion, beta), (1 - proportion, beta_minus)] if is_tested else [(1, background)]
            below = sum(
                weight * transitions(each, process.times[branch]) @ below for weight, each in parts if weight
            )
        messages.append(below)
    return np.log(frequencies @ messages[-1])
