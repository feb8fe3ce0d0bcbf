"""The arrays to which every substitution model reduces, and their likelihood as a differentiable function."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.loops import longest, repeat
from jaxphylo.kernels.pruning import mixture_log_likelihoods
from jaxphylo.kernels.schedule import Schedule
from jaxphylo.kernels.sparse import Sparsity, find_sparsity
from jaxphylo.kernels.transitions import transition_matrices

# With more values of ω than this, each branch has its own Q; with fewer, each Q serves all branches.
MOST_SHARED_OMEGAS = 12


class Process(NamedTuple):
    """All that depends on a model's parameters.

    `rates` is Q at ω = 1, unscaled and with a diagonal of zeros. A class of sites is a class of ω with a
    class of rate, the rate varying fastest. In it, branch b has exp(Q(ω) × site_rate × times[b]). Where a
    site draws its ω afresh on each branch, the branch has a sum of such parts, with their `part_weights`.
    """

    rates: Float[Reals, "states states"]
    frequencies: Float[Reals, " states"]
    omegas: Float[Reals, " omegas"]
    part_weights: Float[Reals, " omegas"]
    site_rates: Float[Reals, " rate_classes"]
    class_weights: Float[Reals, " classes"]
    times: Float[Reals, " branches"]


class OmegaMap(NamedTuple):
    """Where each ω acts: class k has mixture `choice[k, groups[b]]` on branch b, for these changes.

    The values of ω are listed mixture by mixture, each with one for each of the `parts`, of which most models
    have only one. Every time is halved at least `fewest_halvings` times, so that exp(Qt) reaches a sparse
    matrix's far states.
    """

    nonsynonymous: Bool[Reals, "states states"]
    choice: Int[Reals, "omega_classes groups"]
    groups: Int[Reals, " branches"]
    fewest_halvings: Int[Reals, ""] = np.zeros((), np.int32)
    parts: Int[Reals, " parts"] = np.zeros(1, np.int32)


def with_omega(rates: ArrayLike, nonsynonymous: ArrayLike, omega: ArrayLike) -> Float[Array, "states states"]:
    return jnp.where(nonsynonymous, jnp.multiply(omega, rates), rates)


def class_transitions(
    process: Process, where: OmegaMap, sparsity: Sparsity | None = None
) -> Float[Array, "classes branches states states"]:
    """Compute the transition matrix of each branch in each class of sites."""
    if len(where.parts) == 1:
        return jax.lax.collapse(
            _part_transitions(jnp.asarray(process.omegas), process, where, sparsity), 0, 2
        )
    omegas, weights = (jnp.reshape(each, (-1, len(where.parts))).T for each in process[2:4])
    by_part = jax.vmap(_part_transitions, (0, None, None, None))(omegas, process, where, sparsity)
    weights = weights[:, jnp.asarray(where.choice)[:, where.groups]]
    return jax.lax.collapse((by_part * weights[:, :, None, :, None, None]).sum(0), 0, 2)


def _part_transitions(
    omegas: Float[Array, " mixtures"], process: Process, where: OmegaMap, sparsity: Sparsity | None
) -> Float[Array, "omega_classes rate_classes branches states states"]:
    """Compute the same for one part of each mixture."""
    times = jnp.asarray(process.times)[:, None] * process.site_rates
    choice = jnp.asarray(where.choice)[:, where.groups]

    def matrices(omega: Array, times: Array) -> Array:
        rates = with_omega(process.rates, where.nonsynonymous, omega)
        flat = transition_matrices(rates, times.ravel(), where.fewest_halvings, sparsity)
        return flat.reshape(*times.shape, *flat.shape[1:])

    if where.choice.shape[1] == 1:
        return jax.vmap(matrices, (0, None))(omegas[choice[:, 0]], times.T)
    if len(omegas) > MOST_SHARED_OMEGAS and len(choice) == 1:
        return jax.vmap(matrices, out_axes=1)(omegas[choice[0]], times)[None]
    # An ω of 999 on one branch must not make every branch pay for its squarings.
    used = (choice == np.arange(len(omegas))[:, None, None]).any(1)
    by_omega = jax.vmap(matrices)(omegas, times * used[..., None])
    return by_omega[choice, np.arange(len(times))].swapaxes(1, 2)


def pattern_log_likelihoods(
    process: Process, where: OmegaMap, schedule: Schedule
) -> Float[Array, " patterns"]:
    """Compute each pattern's lnL. It is compiled for each shape, and works under `vmap` and `grad`."""
    transitions = class_transitions(process, where, find_sparsity(process.rates))
    return mixture_log_likelihoods(transitions, process.frequencies, process.class_weights, schedule)


def tabulating() -> Callable[[tuple[Process, Array, OmegaMap, Schedule]], Float[Array, "processes patterns"]]:
    """Build the program for each pattern's lnL under each of the first `count` of a stack of processes."""

    def program(arguments: tuple[Process, Array, OmegaMap, Schedule]) -> Array:
        processes, count, where, schedule = arguments

        def fill(row: Array, table: Array) -> Array:
            process = jax.tree.map(lambda each: each[row], processes)
            return table.at[row].set(pattern_log_likelihoods(process, where, schedule))

        return repeat(longest(count), fill, jnp.zeros((len(processes.times), np.shape(schedule.root)[1])))

    return program
