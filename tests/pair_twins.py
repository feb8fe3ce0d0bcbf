"""The pair HMM again, with three states and in logarithms, sharing no numerical code with the package."""

from importlib.resources import files

import numpy as np
from scipy.linalg import expm
from scipy.stats import norm

LETTERS = "ARNDCQEGHILKMFPSTWYV"
M, D, I, END = range(4)  # noqa: E741


def jtt(t):
    lines = (files("jaxphylo") / "data" / "JTT.dat").read_text().splitlines()
    numbers = np.array(" ".join(lines).split()[:210], float)
    frequencies, rates = numbers[190:] / numbers[190:].sum(), np.zeros((20, 20))
    rates[np.tril_indices(20, -1)] = numbers[:190]
    rates = (rates + rates.T) * frequencies
    return frequencies, expm((rates - np.diag(rates.sum(1))) * t / (frequencies @ rates.sum(1)))


def log_transitions(t, birth, death):
    t, birth, death = np.longdouble([t, birth, death])
    k, alpha = birth / death, np.exp(-death * t)
    b = -np.expm1((birth - death) * t) / (death - birth * np.exp((birth - death) * t))
    stay = [birth * b, 1 - death * b / (1 - alpha), birth * b]
    return np.log(
        [[(1 - s) * k * alpha, (1 - s) * k * (1 - alpha), s, (1 - s) * (1 - k)] for s in stay]
    ).astype(float)


def log_emissions(first, second, x, y, rates, letters=True, atoms=True):
    """Of each match, each deletion and each insertion."""
    t, _, _, sigma2, theta = rates
    frequencies, changes = jtt(t)
    a, b = ([LETTERS.index(letter) for letter in sequence] for sequence in (first, second))
    spread = np.sqrt(sigma2 / (2 * theta))
    alone = [
        letters * np.log(frequencies[s]) + atoms * norm.logpdf(c, 0, spread).sum(1)
        for s, c in ((a, x), (b, y))
    ]
    drift = sum(
        norm.logpdf(
            y[:, axis], x[:, axis, None] * np.exp(-theta * t), spread * np.sqrt(-np.expm1(-2 * theta * t))
        )
        for axis in range(3)
    )
    return alone[0][:, None] + letters * np.log(changes[np.ix_(a, b)]) + atoms * drift, *alone


def three_state_sum(emissions, transitions):
    match, delete, insert = emissions
    n, m = match.shape
    forward = np.full((n + 2, m + 2, 3), -np.inf)  # Index -1 is the empty border.
    forward[0, 0, M] = 0
    for total in range(1, n + m + 1):
        i = np.arange(max(0, total - m), min(n, total) + 1)
        j = total - i
        steps = (
            (forward[i - 1, j - 1], match[i - 1, j - 1]),
            (forward[i - 1, j], delete[i - 1]),
            (forward[i, j - 1], insert[j - 1]),
        )
        for state, (before, emitted) in enumerate(steps):
            forward[i, j, state] = np.logaddexp.reduce(before + transitions[:, state], axis=1) + emitted
    return np.logaddexp.reduce(forward[n, m] + transitions[:, END])


def every_path(n, m):
    if not n or not m:
        return [(D,) * n + (I,) * m]
    steps = {M: (n - 1, m - 1), D: (n - 1, m), I: (n, m - 1)}
    return [(*path, state) for state, rest in steps.items() for path in every_path(*rest)]


def log_path(path, emissions, transitions):
    i = j = total = 0
    for before, state in zip((M, *path), (*path, END), strict=True):
        total += transitions[before, state]
        if state != END:
            total += emissions[state][(i, j) if state == M else i if state == D else j]
            i, j = i + (state != I), j + (state != D)
    return total
