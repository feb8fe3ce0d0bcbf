"""The pair HMM again, with three states and in logarithms, sharing no numerical code with the package."""

import itertools
from importlib.resources import files

import numpy as np
from Bio.PDB.vectors import Vector, calc_dihedral
from scipy.linalg import expm
from scipy.stats import norm, vonmises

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


def log_sum(matches, delete, insert, transitions):
    """The forward algorithm. The table's last row is from the start, and its last column to the end."""
    (n, m), probabilities = matches[0].shape, np.exp(transitions)
    # What leaves each cell of the last two diagonals for each state, by i. Index -1 is the empty border.
    before, last = np.full((2, len(matches) + 3, n + 2), -np.inf)
    last[:, 0] = transitions[-1]
    for total in range(1, n + m + 1):
        i = np.arange(max(0, total - m), min(n, total) + 1)
        j = total - i
        arrived = np.array(
            [before[state, i - 1] + each[i - 1, j - 1] for state, each in enumerate(matches)]
            + [last[-3, i - 1] + delete[i - 1], last[-2, i] + insert[j - 1]]
        )
        most = arrived.max(0)
        before, last = last, np.full_like(last, -np.inf)
        last[:, i] = most + np.log(probabilities[:-1].T @ np.exp(np.maximum(arrived - most, -600)))
    return last[-1, n]


def three_state_sum(emissions, transitions):
    match, delete, insert = emissions
    return log_sum([match], delete, insert, transitions[[M, D, I, M]])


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


def class_model(first, second, x, y, rates, constants, use_dihedrals=False):
    """CORE3 as the manual has it: each state's emissions, and the log transitions from start to end."""
    t, birth, death, sigma2, theta = rates
    # The structures' own error counts as 0.04 Å² more drift.
    speeds = constants.drift + 0.04 / (sigma2 * t)
    by_class = [log_emissions(first, second, x, y, (t, 0, 0, sigma2 * r, theta * r)) for r in speeds]
    matches = [each[0] for each in by_class]
    if use_dihedrals:
        turns = np.subtract.outer(dihedrals(x), dihedrals(y))
        matches = [
            m + np.nan_to_num(vonmises.logpdf(turns, k) + np.log(2 * np.pi))
            for m, k in zip(matches, constants.dihedral_concentration, strict=True)
        ]
    table = np.zeros((5, 6))
    for state, kind in enumerate((0, 1, 2, 3, 3)):
        gap = 1 - np.exp(-(birth + death) * t * constants.opening[kind])
        table[state, :5] = [
            *(1 - gap) * (constants.following[kind] if kind < 3 else constants.after_gap),
            gap / 2,
            gap / 2,
        ]
        if kind == 3:
            table[state, :5] = (1 - constants.extension) * table[state, :5] + constants.extension * np.eye(5)[
                state
            ]
        odds = constants.ending[kind] * (death - birth) / birth
        table[state] = np.append(table[state, :5], odds) / (1 + odds)
    start = np.append(constants.start[:3], [constants.start[3] / 2] * 2) @ table
    return (matches, *by_class[0][1:]), np.log(np.vstack([table, start]))


def dihedrals(atoms):
    angles = np.full(len(atoms), np.nan)
    for i in range(1, len(atoms) - 2):
        if np.linalg.norm(np.diff(atoms[i - 1 : i + 3], axis=0), axis=1).max() < 4.5:
            angles[i] = calc_dihedral(*map(Vector, atoms[i - 1 : i + 3]))
    return angles


def five_state_sum(emissions, transitions):
    return log_sum(*emissions, transitions)


def log_class_paths(path, emissions, transitions):
    """Each way to give the path's matches their classes, with its log probability."""
    for states in itertools.product(*([0, 1, 2] if kind == M else [2 + kind] for kind in path)):
        i = j = 0
        total = transitions[[5, *states], [*states, 5]].sum()
        for state in states:
            total += (
                emissions[0][state][i, j] if state < 3 else emissions[1][i] if state == 3 else emissions[2][j]
            )
            i, j = i + (state != 4), j + (state != 3)
        yield states, total
