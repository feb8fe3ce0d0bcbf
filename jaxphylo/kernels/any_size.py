"""lnL and its gradient, from one compiled program that serves every model and every size of gene on a CPU.

The arrays have large fixed capacities, and the numbers of matrices, branches, classes and patterns are loop
counts, given as data. The large arrays are a workspace that each call hands to the next. Its memory is
neither cleared nor touched beyond what a gene uses.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxphylo.kernels.arrays import Reals, bucket, namespace, pad_to
from jaxphylo.kernels.loops import add_rows, repeat, rows_from, set_rows, take
from jaxphylo.kernels.process import MOST_SHARED_OMEGAS, OmegaMap, Process, with_omega
from jaxphylo.kernels.pruning import Pool, at_root, first_row, leave_root, pass_down, pass_up
from jaxphylo.kernels.schedule import TILE, Patterns
from jaxphylo.kernels.sparse import Sparsity, find_sparsity
from jaxphylo.kernels.transitions import (
    FEW_TERMS,
    TERMS,
    Powers,
    fill_powers,
    poisson_mixtures,
    pull_back_powers,
    terms_needed,
    uniformise,
)

# Transition matrices that are computed together, and patterns that are combined at the root together.
CHUNK, BLOCK = 16, 128
# Where each branch has its own mixture of ω, most of such a chunk would be padding.
NARROW_CHUNK = 4
# A part of a mixture with less weight than this is one that the model leaves out.
NO_WEIGHT = 1e-18


class Capacity(NamedTuple):
    """The fixed sizes. `slots` counts transition matrices, and `tiles` one class's steps of pruning."""

    states: int
    branches: int = 256
    slots: int = 4096
    tiles: int = 2048
    symbols: int = 256
    patterns: int = 8192
    chunk: int = CHUNK

    def most_steps(self, classes: int) -> int:
        """Return how many steps of pruning a schedule may have."""
        return min(self.tiles, (self.pool_rows // classes - self.symbols) // TILE)

    @property
    def pool_rows(self) -> int:
        """The rows of messages, for all classes together."""
        return max(2 * self.slots, 2 * self.tiles) * TILE


class Slots(NamedTuple):
    """Each distinct (mixture of ω, rate class, branch) has a slot for its transition matrix.

    Those of mixture m fill the chunks from `first_chunks[m]` up to the next one's. In class c, branch b is in
    slot `of_branch[c * branches + b]`. Padding has branch 0, whose time is zero.
    """

    nonsynonymous: Bool[Reals, "states states"]
    sizes: Int[Reals, "6"]  # the numbers of ω, classes and branches; the fewest terms and halvings; the parts
    first_chunks: Int[Reals, " mixtures"]
    sources: Int[Reals, "chunks 2 chunk"]  # each slot's branch and rate class
    of_branch: Int[Reals, " slots"]

    @property
    def chunk(self) -> int:
        return np.shape(self.sources)[2]

    @property
    def terms(self) -> int:
        """The most terms of the series for exp(Qt)."""
        return TERMS if self.chunk == CHUNK else FEW_TERMS


def chunk_for(where: OmegaMap, rate_classes: int, fewest_terms: int) -> int:
    """Choose how many transition matrices are computed together."""
    has_many_mixtures = len(where.parts) > 1 and np.shape(where.choice)[1] > MOST_SHARED_OMEGAS
    is_narrow = has_many_mixtures and rate_classes <= NARROW_CHUNK and fewest_terms <= FEW_TERMS
    return NARROW_CHUNK if is_narrow else CHUNK


def assign_slots(where: OmegaMap, rate_classes: int, branches: int, fewest_terms: int, chunk: int) -> Slots:
    """Lay out the transition matrices of the first `branches` branches, as yet with no padding."""
    choice = np.asarray(where.choice)[:, where.groups[:branches]]
    keys = (choice[:, None] * rate_classes + np.arange(rate_classes)[:, None]) * branches + np.arange(
        branches
    )
    distinct, key_of_branch = np.unique(keys.ravel(), return_inverse=True)
    omega, source = np.divmod(distinct, rate_classes * branches)
    counts = np.bincount(omega)
    first_chunks = np.append(0, np.cumsum(-(-counts // chunk)))
    slot_of_key = np.arange(len(distinct)) + (first_chunks[:-1] * chunk - np.cumsum(counts) + counts)[omega]
    sources = np.zeros((2, first_chunks[-1] * chunk), int)
    sources[:, slot_of_key] = np.divmod(source, branches)[::-1]
    parts, classes = len(where.parts), len(choice) * rate_classes
    sizes = np.array([len(counts) * parts, classes, branches, fewest_terms, where.fewest_halvings, parts])
    numbers = (sizes, first_chunks, sources.reshape(2, -1, chunk).swapaxes(0, 1), slot_of_key[key_of_branch])
    return Slots(where.nonsynonymous, *(each.astype(np.int32) for each in numbers))


def capacity_for(slots: Slots, length: int, symbols: int, patterns: int) -> Capacity:
    """Choose the standard capacity if it will do, else the large one, else the power of two that fits.

    `length` is that of the process's padded vectors.
    """
    capacity = Capacity(len(slots.nonsynonymous), length, chunk=slots.chunk)
    _, classes, branches, *_ = slots.sizes.tolist()
    # Each class needs room for the observed symbols' rows, and for one tile of patterns on every branch.
    needed = max(len(slots.sources) * slots.chunk, classes * (branches + symbols // TILE + 16))
    if needed > capacity.slots or symbols > capacity.symbols:
        capacity = capacity._replace(slots=bucket(needed, 4 * capacity.slots), symbols=bucket(symbols, 1024))
    # On a large tree, a part has about eight tiles of patterns.
    tiles = branches * min(1 + -(-patterns // TILE), 8)
    return capacity._replace(tiles=bucket(tiles, capacity.tiles))


def padded_slots(slots: Slots, capacity: Capacity) -> Slots:
    return slots._replace(
        first_chunks=pad_to(np.asarray(slots.first_chunks), [capacity.branches + 1]),
        sources=pad_to(np.asarray(slots.sources), (capacity.slots // slots.chunk, 2, slots.chunk)),
        of_branch=pad_to(np.asarray(slots.of_branch), [capacity.slots]),
    )


def padded_process(process: Process, length: int) -> Process:
    """Pad each of a process's vectors of ω, rates, weights and times to one length."""
    vectors = (namespace(each).pad(each, (0, length - len(each))) for each in process[2:])
    return Process(*process[:2], *vectors)


class Workspace(NamedTuple):
    pool: Pool
    outside: Float[Array, "class_rows states"]
    transitions: Float[Array, "slots states states"]
    by_transitions: Float[Array, "slots states states"]


def workspace_shapes(capacity: Capacity, dtype: str = "float64") -> Workspace:
    shaped: Callable = partial(jax.ShapeDtypeStruct, dtype=dtype)
    rows, states = capacity.pool_rows, capacity.states
    matrices = shaped((capacity.slots, states, states))
    outside = shaped((capacity.symbols + capacity.tiles * TILE + BLOCK, states))
    pool = Pool._make([shaped((rows, states)), shaped((rows,)), shaped((rows,))])
    return Workspace._make([pool, outside, matrices, matrices])


class Evaluation(NamedTuple):
    """`gradient` is that of `value`, which is Σ counts × `by_pattern`."""

    value: Float[Array, ""]
    by_pattern: Float[Array, " patterns"]
    gradient: Process


def evaluating() -> Callable[[Workspace, tuple], tuple[Workspace, Evaluation]]:
    """Build the kernel."""
    return lambda workspace, arguments: evaluate(workspace, *arguments)


def evaluate(
    workspace: Workspace, process: Process, slots: Slots, patterns: Patterns, with_gradient: Int[Array, ""]
) -> tuple[Workspace, Evaluation]:
    """Compute lnL, and its gradient in the process if `with_gradient` is 1 and not 0.

    It works in the workspace's precision, but sums the patterns and answers in that of the process.
    """
    counts, given = jnp.asarray(patterns.counts), process.rates.dtype
    process, slots, patterns = _as_type((process, slots, patterns), workspace.transitions.dtype)
    branches, rate_classes = jnp.moveaxis(slots.sources, 1, 0)
    longest = (take(process.times, branches) * take(process.site_rates, rate_classes)).max(1)
    sparsity = find_sparsity(process.rates)
    workspace, powers = _fill_transitions(workspace, process, slots, longest, sparsity)
    workspace, by_pattern = _prune_classes(workspace, process, slots, patterns)
    workspace, gradient = _differentiate_classes(
        workspace, process, slots, patterns, by_pattern, with_gradient
    )
    gradient = _differentiate_transitions(
        gradient, workspace, process, slots, longest, sparsity, powers, with_gradient
    )
    by_pattern, gradient = _as_type((by_pattern, gradient), given)
    return workspace, Evaluation(jnp.where(counts > 0, by_pattern, 0) @ counts, by_pattern, gradient)


def _as_type(arrays: PyTree, dtype: np.dtype) -> PyTree:
    """Convert the arrays of real numbers."""
    return jax.tree.map(lambda each: jnp.asarray(each, dtype if each.dtype.kind == "f" else None), arrays)


def _uniformised(rates: Reals, omega: Array, slots: Slots) -> tuple[Array, Array]:
    return uniformise(with_omega(rates, slots.nonsynonymous, omega))


def _extent(
    index: Array, fastest: Array, process: Process, slots: Slots, longest: Float[Array, " chunks"]
) -> tuple[Array, Array, Array]:
    """Return one ω's first chunk, the end of its chunks, and the terms that its longest time needs."""
    first, end = rows_from(slots.first_chunks, lax.div(index, slots.sizes[5]), 2)
    is_needed = (take(process.part_weights, index) > NO_WEIGHT) | (lax.rem(index, slots.sizes[5]) == 0)
    chunks = jnp.arange(len(longest))
    terms = terms_needed(
        fastest * jnp.where((first <= chunks) & (chunks < end), longest, 0).max(), slots.terms
    )
    return (
        first,
        jnp.where(is_needed, end, first),
        jnp.where(is_needed, jnp.maximum(terms, slots.sizes[3]), 1),
    )


def _chunk(
    powers: Powers, times: Reals, site_rates: Reals, weight: Array, fastest: Array, slots: Slots, chunk: Array
) -> Array:
    """Compute one part of a chunk of transition matrices."""
    branches, rate_classes = take(slots.sources, chunk)
    means = fastest * take(times, branches) * take(site_rates, rate_classes)
    return poisson_mixtures(powers, means, weight, slots.sizes[4])


def _fill_transitions(
    workspace: Workspace,
    process: Process,
    slots: Slots,
    longest: Float[Array, " chunks"],
    sparsity: Sparsity | None,
) -> tuple[Workspace, Powers]:
    """Compute every slot's matrix and clear its gradient. Also return the powers of the last ω's matrix."""

    def one_omega(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        jump, fastest = _uniformised(process.rates, take(process.omegas, index), slots)
        first, end, terms = _extent(index, fastest, process, slots, longest)
        powers, weight = fill_powers(carry[2], jump, terms, sparsity), take(process.part_weights, index)

        def one_chunk(chunk: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            matrices = _chunk(powers, process.times, process.site_rates, weight, fastest, slots, chunk)
            earlier_parts = rows_from(carry[0], chunk * slots.chunk, slots.chunk)
            matrices += jnp.where(lax.rem(index, slots.sizes[5]) > 0, earlier_parts, 0)
            return set_rows(carry[0], chunk * slots.chunk, matrices), set_rows(
                carry[1], chunk * slots.chunk, jnp.zeros_like(matrices)
            )

        transitions, by_transitions = lax.fori_loop(first, end, one_chunk, carry[:2])
        return transitions, by_transitions, powers

    no_powers = jnp.zeros((slots.terms, *process.rates.shape), process.rates.dtype)
    start = (workspace.transitions, workspace.by_transitions, no_powers)
    transitions, by_transitions, powers = repeat(take(slots.sizes, 0), one_omega, start)
    return workspace._replace(transitions=transitions, by_transitions=by_transitions), powers


def _slots_of_class(slots: Slots, site_class: Array) -> Callable[[Array], Array]:
    return lambda branch: take(slots.of_branch, site_class * slots.sizes[2] + branch)


def _blocks(patterns: Patterns) -> tuple[Int[Array, ""], Callable[[Array], Int[Array, "3 block"]]]:
    """Return the number of blocks of patterns in use, and a function that gives one's rows at the root."""
    ends = jnp.arange(BLOCK, len(patterns.counts) + BLOCK, dtype=np.int32)
    root = jnp.asarray(patterns.schedule.root)
    return (
        jnp.where(patterns.counts > 0, ends, 0).max() // BLOCK,
        lambda block: lax.dynamic_slice_in_dim(root, block * BLOCK, BLOCK, 1, allow_negative_indices=False),
    )


def _class_rows(patterns: Patterns) -> Int[Array, ""]:
    """Count the rows of the pool that each class takes."""
    return jnp.asarray(first_row(patterns.schedule, jnp.asarray(patterns.schedule.steps)))


def _prune_classes(
    workspace: Workspace, process: Process, slots: Slots, patterns: Patterns
) -> tuple[Workspace, Float[Array, " patterns"]]:
    """Pass up the tree in each class of sites, and sum the classes into each pattern's lnL."""
    blocks, root_of = _blocks(patterns)

    def one_class(site_class: Array, carry: tuple[Pool, Array]) -> tuple[Pool, Array]:
        offset, slot_of = site_class * _class_rows(patterns), _slots_of_class(slots, site_class)
        pool = pass_up(
            lambda branch: take(workspace.transitions, slot_of(branch)), patterns.schedule, carry[0], offset
        )

        def one_block(block: Array, by_pattern: Array) -> Array:
            own = at_root(pool, root_of(block) + offset, process.frequencies).log_likelihoods
            own += jnp.log(take(process.class_weights, site_class))
            return set_rows(
                by_pattern, block * BLOCK, jnp.logaddexp(own, rows_from(by_pattern, block * BLOCK, BLOCK))
            )

        return pool, repeat(blocks, one_block, carry[1])

    start = (workspace.pool, jnp.full_like(patterns.counts, -jnp.inf))
    pool, by_pattern = repeat(take(slots.sizes, 1), one_class, start)
    return workspace._replace(pool=pool), by_pattern


def _differentiate_classes(
    workspace: Workspace, process: Process, slots: Slots, patterns: Patterns, by_pattern: Array, wanted: Array
) -> tuple[Workspace, Process]:
    """Pass down the tree in each class, for the gradient in the matrices, frequencies and weights."""
    (blocks, root_of), rows, pool = _blocks(patterns), _class_rows(patterns), workspace.pool
    zeros = jnp.zeros((BLOCK, len(process.frequencies)), by_pattern.dtype)

    def one_class(site_class: Array, carry: tuple) -> tuple:
        outside, by_transitions, by_frequencies, by_weights = carry
        offset, weight = site_class * rows, take(process.class_weights, site_class)

        def one_block(block: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            met = at_root(pool, root_of(block) + offset, process.frequencies)
            mixed, sites = (rows_from(each, block * BLOCK, BLOCK) for each in (by_pattern, patterns.counts))
            # The class's likelihood over the mixture's is the derivative in its weight.
            ratios = sites * jnp.exp(met.log_likelihoods - mixed)
            outside, by_frequencies = leave_root(
                carry[0], root_of(block), process.frequencies, met, weight * ratios
            )
            return outside, carry[1] + by_frequencies, carry[2] + ratios

        outside = repeat(rows // BLOCK + 1, lambda block, now: set_rows(now, block * BLOCK, zeros), outside)
        outside, by_frequencies, ratios = repeat(blocks, one_block, (outside, by_frequencies, zeros[:, 0]))
        slot_of = _slots_of_class(slots, site_class)
        outside, by_transitions = pass_down(
            workspace.transitions, slot_of, patterns.schedule, pool, outside, by_transitions, offset
        )
        return outside, by_transitions, by_frequencies, add_rows(by_weights, site_class, ratios.sum())

    zero = jax.tree.map(jnp.zeros_like, process)
    start = (workspace.outside, workspace.by_transitions, zero.frequencies, zero.class_weights)
    outside, by_transitions, by_frequencies, by_weights = repeat(slots.sizes[1] * wanted, one_class, start)
    gradient = zero._replace(frequencies=by_frequencies, class_weights=by_weights)
    return workspace._replace(outside=outside, by_transitions=by_transitions), gradient


def _differentiate_transitions(
    gradient: Process,
    workspace: Workspace,
    process: Process,
    slots: Slots,
    longest: Float[Array, " chunks"],
    sparsity: Sparsity | None,
    last_powers: Powers,
    wanted: Array,
) -> Process:
    """Add the gradient in the rates, ω, weights and times, from the matrices'. The last ω goes first."""

    def one_omega(done: Array, carry: tuple[Process, Powers]) -> tuple[Process, Powers]:
        (total, powers), index = carry, slots.sizes[0] - 1 - done
        inputs = (process.rates, take(process.omegas, index))
        jump, from_jump, fastest = jax.vjp(partial(_uniformised, slots=slots), *inputs, has_aux=True)
        first, end, terms = _extent(index, fastest, process, slots, longest)
        powers, weight = (
            fill_powers(powers, jump, jnp.where(done > 0, terms, 0), sparsity),
            take(process.part_weights, index),
        )

        def one_chunk(chunk: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
            matrices = partial(_chunk, fastest=fastest, slots=slots, chunk=chunk)
            _, pull_back = jax.vjp(matrices, powers, process.times, process.site_rates, weight)
            return jax.tree.map(
                jnp.add,
                totals,
                pull_back(rows_from(workspace.by_transitions, chunk * slots.chunk, slots.chunk)),
            )

        start = (jnp.zeros_like(powers), total.times, total.site_rates, jnp.zeros_like(weight))
        by_powers, by_times, by_site_rates, by_weight = lax.fori_loop(first, end, one_chunk, start)
        by_rates, by_omega = from_jump(pull_back_powers(jump, by_powers, terms, sparsity))
        total = total._replace(
            rates=total.rates + by_rates,
            omegas=add_rows(jnp.asarray(total.omegas), index, by_omega),
            part_weights=add_rows(jnp.asarray(total.part_weights), index, by_weight),
            times=by_times,
            site_rates=by_site_rates,
        )
        return total, powers

    return repeat(slots.sizes[0] * wanted, one_omega, (gradient, last_powers))[0]
