"""Programs that give what a fitted model says of each node, for a block of patterns.

Node n has branch n + 1.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxphylo.kernels.evolve import evolve_sites
from jaxphylo.kernels.joint import likeliest_states
from jaxphylo.kernels.loops import longest, repeat
from jaxphylo.kernels.process import OmegaMap, Process, class_transitions
from jaxphylo.kernels.pruning import TINY, both_ways
from jaxphylo.kernels.regrafting import Place, Search, best_place, empty_trail
from jaxphylo.kernels.schedule import Schedule


class Block(NamedTuple):
    """`rows` has the rows of the wanted `nodes` in the schedule."""

    process: Process
    where: OmegaMap
    schedule: Schedule
    nodes: Int[ArrayLike, " wanted"]
    rows: Int[ArrayLike, "wanted patterns"]


def _ends(block: Block) -> tuple[Float[Array, "classes wanted patterns states"], Array, Array]:
    """Return the vectors above and below each wanted branch, and all the transition matrices.

    Each class is weighted by its posterior, so that Σ above @ P @ below is 1.
    """
    transitions, weights = class_transitions(block.process, block.where), block.process.class_weights
    ways = both_ways(transitions, block.process.frequencies, block.schedule, block.rows)
    posteriors = jax.nn.softmax(ways.log_likelihoods + jnp.log(weights)[:, None], axis=0)
    return posteriors[:, None, :, None] * ways.above, ways.below, transitions


def independence() -> Callable[[Block], Float[Array, "wanted patterns"]]:
    """Build the program for the likelihood if a branch's two sides were unrelated, over the fitted one."""

    def program(block: Block) -> Array:
        above, below, _ = _ends(block)
        return (above.sum(-1) * (below @ block.process.frequencies)).sum(0)

    return program


def branch_ends() -> Callable[[tuple[Block, Array, Array]], tuple[Array, Array, Array]]:
    """Build the program for the vectors at each branch's ends, under a model with one class of ω.

    It also gives the likelihood with each of some ω on that branch, at given times, over the fitted one.
    """

    def program(arguments: tuple[Block, Array, Array]) -> tuple[Array, Array, Array]:
        (block, omegas, times), (above, below, _) = arguments, _ends(arguments[0])
        where = OmegaMap(
            block.where.nonsynonymous,
            np.zeros((1, 1), int),
            np.zeros(len(times), int),
            block.where.fewest_halvings,
        )

        def ratios(omega: Array) -> Array:
            transitions = class_transitions(block.process._replace(omegas=omega[None], times=times), where)
            return ((above @ transitions) * below).sum((0, 3))

        return above, below, jax.lax.map(ratios, omegas)

    return program


def marginals(given_own: bool) -> Callable[[Block], Float[Array, "wanted patterns states"]]:
    """Build the program for each node's posterior.

    Without `given_own`, the data at and below the node are left out.
    """

    def program(block: Block) -> Array:
        above, below, transitions = _ends(block)
        mixed = (above @ transitions[:, block.nodes + 1] * (below if given_own else 1)).sum(0)
        return mixed / jnp.maximum(mixed.sum(-1, keepdims=True), TINY)

    return program


def joint() -> Callable[[tuple], Int[Array, "nodes patterns"]]:
    """Build the program for the states, and the class, that are likeliest together."""

    def program(arguments: tuple[Process, OmegaMap, Array, Array, Array]) -> Array:
        process, where, sets, codes, parents = arguments
        transitions, weights = class_transitions(process, where), process.class_weights
        states, logs = jax.lax.map(
            lambda each: likeliest_states(each[1:], process.frequencies, sets, codes, parents),
            transitions,
        )
        return jnp.take_along_axis(states, (logs + jnp.log(weights)[:, None]).argmax(0)[None, None], 0)[0]

    return program


def evolving() -> Callable[[tuple], tuple[Array, Array]]:
    """Build the program that draws every node's states, and each site's class."""

    def program(arguments: tuple[Array, Process, OmegaMap, Array, Array]) -> tuple[Array, Array]:
        seed, process, where, at_root, parents = arguments
        transitions, weights = class_transitions(process, where), process.class_weights
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        return evolve_sites(key, transitions[:, 1:], at_root, weights, parents)

    return program


def edge_vectors() -> Callable[[Block], tuple[Array, Array]]:
    """Build the program for the partial likelihoods on both sides of each branch, and their log scales."""

    def program(block: Block) -> tuple[Array, Array]:
        frequencies = jnp.asarray(block.process.frequencies)
        transitions = class_transitions(block.process, block.where)
        below, above, log_scales, totals = both_ways(transitions, frequencies, block.schedule, block.rows)
        far = jnp.stack([below, above / jnp.where(frequencies > 0, frequencies, jnp.inf)], axis=2)
        sizes = jnp.maximum(far.max(-1), TINY)
        logs = jnp.stack([log_scales, totals[:, None] - log_scales], axis=2) + jnp.log(sizes)
        far *= (jnp.exp(logs - logs.max(0)) / sizes)[..., None]
        return jax.lax.collapse(jnp.moveaxis(far, 0, 2).mT, 0, 2), jax.lax.collapse(logs.max(0), 0, 2)

    return program


def regrafts(width: int) -> Callable[[tuple], Place]:
    """Build the program for the best place for each of the first `count` moves, `width` at a time."""

    def program(arguments: tuple[Array, Array, Search]) -> Place:
        moves, count, search = arguments
        one = partial(best_place, search=search)

        def step(index: Array, carry: tuple[Place, Array]) -> tuple[Place, Array]:
            group, (places, trails) = moves.reshape(-1, width, 3)[index], carry
            found, trails = jax.vmap(one)(group, trails) if width > 1 else one(group[0], trails)
            return jax.tree.map(lambda every, new: every.at[index].set(new), places, found), trails

        shape = (len(moves) // width, width)
        empty = Place(jnp.zeros(shape), jnp.zeros(shape, int), jnp.zeros((*shape, 3)))
        trails = jnp.stack([empty_trail(search.edges)] * width) if width > 1 else empty_trail(search.edges)
        places, _ = repeat(longest(-(-count // width)), step, (empty, trails))
        return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), places)

    return program
