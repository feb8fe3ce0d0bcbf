"""The forms in which a matrix is trained: with every entry free, or for rotamers factorised.

Each coordinate is a departure from a starting value, under a standard normal prior × its `spread`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxphylo.core.states import AMINO_ACIDS, rotamer_space
from jaxphylo.kernels.schedule import Patterns
from jaxphylo.models.process import Constants, Functions
from jaxphylo.models.rate_model import Exchangeabilities

# Residues whose side chains behave alike near the backbone.
GROUPS = ("RKQEM", "FYWH", "L", "DN", "VI", "T", "S", "C", "P", "A", "G")
# Valine's γ atom is named differently, and proline's ring has only ±60°.
_DIRECTIONS = {"V1": 1, "V2": 2, "V3": 0, "P2": 2}


class Matrices(NamedTuple):
    """The arrays of a trained model."""

    exchangeabilities: Float[Array, "states states"]
    frequencies: Float[Array, " states"]
    noise: Float[Array, " states"]


class Form(NamedTuple):
    """`information` guesses each coordinate's part of lnL's curvature, for each change on the trees."""

    build: Callable[[Array], Matrices]
    spreads: Float[np.ndarray, " coordinates"]
    information: Float[np.ndarray, " coordinates"]


def free_form(start: Float[np.ndarray, "states states"], frequencies: Float[np.ndarray, " states"]) -> Form:
    """Make the form with every entry free. Pairs that `start` forbids stay forbidden."""
    pairs = np.nonzero(np.tril(start, -1))
    flux = (start * np.outer(frequencies, frequencies))[pairs]

    def build(vector: Array) -> Matrices:
        logits, logs = jnp.split(vector, [len(frequencies)])
        lower = jnp.zeros(start.shape).at[pairs].set(start[pairs] * jnp.exp(logs))
        return Matrices(lower + lower.T, jax.nn.softmax(np.log(frequencies) + logits), jnp.zeros(len(start)))

    information = np.concatenate([frequencies, flux / flux.sum()])
    return Form(build, np.full(len(information), 2.0), information)


def factorised_form(base: Exchangeabilities, proportions: Float[np.ndarray, " states"]) -> Form:
    """Make the form of ROT55, in which amino acids change at the rates of `base`.

    A change ends in rotamer j with weight proportion(j) × exp(affinity(i, j)). Each amino acid also has a
    rate at which its rotamer is drawn afresh, and a noise.
    """
    space = rotamer_space()
    owners = np.array([AMINO_ACIDS.index(each) for each in space.amino_acids])
    members, same = np.eye(20)[owners], space.same_amino_acid
    directions = np.array([_DIRECTIONS.get(state, int(state[1:] or 0) - 1) for state in space.states])
    aligned = (directions[:, None] == directions) & (directions >= 0)
    groups = [next(g for g, letters in enumerate(GROUPS) if each in letters) for each in space.amino_acids]
    kinds = np.unique(np.multiply(groups, 4) + directions, return_inverse=True)[1]
    count, amino_frequencies = kinds.max() + 1, np.asarray(base.frequencies)
    amino_rates = base.exchangeabilities
    amino_rates = amino_rates / (amino_frequencies @ amino_rates @ amino_frequencies)
    # Proportions; the common turnover, noise and affinity; then their refinements.
    sizes = [len(owners), 3, 20, 20, count * count]

    def build(vector: Array) -> Matrices:
        logits, common, turnovers, noises, refined = jnp.split(vector, np.cumsum(sizes)[:-1])
        turnover, noise, affinity = common
        weights = proportions * jnp.exp(logits)
        within = weights / (same @ weights)
        refined = refined.reshape(count, count)
        pulls = jnp.exp((1.4 + affinity) * aligned + (refined + refined.T)[np.ix_(kinds, kinds)])
        means = members.T @ (within[:, None] * pulls * within) @ members
        between = pulls * (amino_rates / means)[np.ix_(owners, owners)]
        own = (jnp.exp(turnover + turnovers - 1) / amino_frequencies)[owners]
        rates = jnp.where(same > 0, own[:, None], between) * (1 - np.eye(len(same)))
        noises = jax.nn.sigmoid(noise + noises - 1.7)
        return Matrices(rates, amino_frequencies[owners] * within, noises[owners])

    spreads = np.repeat([1.0, 2.0, 0.7, 0.7, 0.3], sizes)
    return Form(build, spreads, np.repeat([0.02, 0.2, 0.01, 0.01, 0.001], sizes))


def sensitivities(functions: Functions) -> Callable:
    """Build the program for lnL's gradient in the point, exchangeabilities, frequencies and tips' vectors."""

    def program(arguments: tuple[Array, Constants, Patterns]) -> tuple[Array, tuple[Array, ...]]:
        point, constants, patterns = arguments

        def value(point: Array, exchangeabilities: Array, frequencies: Array, sets: Array) -> Array:
            changed = constants._replace(matrix=(exchangeabilities, {}), frequencies=frequencies)
            schedule = patterns.schedule._replace(sets=sets)
            return functions(point, changed, patterns._replace(schedule=schedule))

        inputs = (point, constants.matrix[0], constants.frequencies, patterns.schedule.sets)
        return jax.value_and_grad(value, (0, 1, 2, 3))(*inputs)

    return program
