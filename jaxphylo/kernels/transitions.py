"""Transition probabilities exp(Qt) for many t, by uniformisation.

With R = I + Q/μ, exp(Qt) = Σ Poisson(k; μt) Rᵏ. All branches share the powers of R, and no term is
negative, so tiny probabilities on short branches keep their relative accuracy. Unlike an eigenbasis,
it has the right derivatives at repeated eigenvalues and allows states of frequency zero.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxphylo.kernels.loops import Carry, choose, longest, matmul_transposed, repeat, rows_from, set_rows
from jaxphylo.kernels.sparse import Multiply, Sparsity, repeat_with_products
from jaxphylo.runtime import backend

# A Q that serves few times does better with fewer terms and more halvings.
TERMS, FEW_TERMS = 24, 12
MOST_HALVINGS = 40


class Precision(NamedTuple):
    """The Poisson tail that may be left out, and the largest mean at which each number of terms does so.

    Longer times are halved. Each squaring doubles the error, so beyond `most_mean` the result is NaN.
    """

    tail: float
    largest_mean: dict[int, float]
    most_mean: float


PRECISIONS = {
    "float64": Precision(1e-14, {TERMS: 2.8, FEW_TERMS: 0.36}, np.inf),
    "float32": Precision(1e-8, {TERMS: 5.6, FEW_TERMS: 1.25}, 3000),
}

Matrix = Float[Array, "states states"]
Matrices = Float[Array, "times states states"]
Powers = Float[Array, "terms states states"]


def transition_matrices(
    rates: Matrix,
    times: Float[Array, " times"],
    fewest_halvings: ArrayLike = 0,
    sparsity: Sparsity | None = None,
) -> Matrices:
    """Compute exp(Qt) for each t. The diagonal of `rates` is ignored."""
    jump, fastest = uniformise(rates)
    return poisson_mixtures(
        _powers(jump, sparsity), fastest * times, jnp.ones((), rates.dtype), fewest_halvings
    )


def uniformise(rates: Matrix) -> tuple[Matrix, Float[Array, ""]]:
    """Return R and μ from the rates off the diagonal."""
    on_diagonal = jnp.eye(len(rates), dtype=bool)
    leaving = jnp.where(on_diagonal, 0, rates).sum(1)
    # The series holds for any μ, so μ needs no derivative.
    fastest = lax.stop_gradient(jnp.maximum(leaving.max(), 1e-30))
    return jnp.where(on_diagonal, (fastest - leaving)[:, None], rates) / fastest, fastest


def terms_needed(largest_mean: Float[Array, ""], most: int) -> Int[Array, ""]:
    """Count the terms that leave out no more of the Poisson tail than the precision allows, up to `most`."""
    tail = PRECISIONS[largest_mean.dtype.name].tail
    limits = [(tail * math.factorial(k)) ** (1 / k) for k in range(1, most)]
    return 1 + (largest_mean > np.array(limits, largest_mean.dtype)).sum(dtype=np.int32)


def fill_powers(
    powers: Powers, jump: Matrix, terms: Int[Array, ""] | int, sparsity: Sparsity | None = None
) -> Powers:
    """Write R⁰, R¹ and so on over the first `terms` of these matrices."""

    def step(times_jump: Multiply, term: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        powers, power = carry
        return set_rows(powers, term, power[None]), times_jump(power)

    start = (powers, jnp.eye(len(jump), dtype=jump.dtype))
    return repeat_with_products(terms, step, start, [jump], sparsity)[0]


def pull_back_powers(
    jump: Matrix, by_powers: Powers, terms: Int[Array, ""] | int, sparsity: Sparsity | None = None
) -> Matrix:
    """Turn a gradient in the first `terms` powers into one in every entry of R, zero or not.

    The whole gradient in Rᵏ is Hₖ = by_powers[k] + Rᵀ Hₖ₊₁, and that in R is Σ Hₖ₊₁ (Rᵏ)ᵀ. Its transpose is
    summed by Horner's rule, so that every product has R or Rᵀ on its left.
    """

    def unwind(
        times_jump: Multiply, times_transposed: Multiply, done: Array, carry: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        (higher, total), direct = carry, rows_from(by_powers, terms - 2 - done, 1)[0]
        return direct + times_transposed(higher), lax.optimization_barrier(higher.T) + times_jump(total)

    start = (rows_from(by_powers, terms - 1, 1)[0], jnp.zeros_like(jump))
    both = [jump, lax.optimization_barrier(jump.T)]
    return repeat_with_products(terms - 1, unwind, start, both, sparsity)[1].T


@jax.custom_vjp
def _powers(jump: Matrix, sparsity: Sparsity | None) -> Powers:
    return fill_powers(jnp.zeros((TERMS, *jump.shape), jump.dtype), jump, TERMS, sparsity)


def _powers_backward(saved: tuple[Matrix, Sparsity | None], by_powers: Powers) -> tuple[Matrix, None]:
    jump, sparsity = saved
    return pull_back_powers(jump, by_powers, TERMS, sparsity), None


_powers.defvjp(lambda *inputs: (_powers.fun(*inputs), inputs), _powers_backward)


@jax.custom_vjp
def poisson_mixtures(
    powers: Powers, means: Float[Array, " times"], factor: Float[ArrayLike, ""], fewest_halvings: ArrayLike
) -> Matrices:
    """Compute factor × Σ Poisson(k; mean) Rᵏ for each mean. A large one is halved, and its matrix squared."""
    weights, halvings = _poisson_weights(means, len(powers), fewest_halvings)
    return _each_repeated(lambda power: power @ power, halvings, jnp.tensordot(weights, powers, 1)) * factor


def _poisson_weights(
    means: Float[Array, " times"], terms: int, fewest_halvings: ArrayLike
) -> tuple[Float[Array, "times terms"], Int[Array, " times"]]:
    """Return the Poisson probabilities at the halved means, and how often each was halved."""
    precision = PRECISIONS[means.dtype.name]
    if precision.most_mean < np.inf:
        means = jnp.where(means > precision.most_mean, jnp.nan, means)
    halvings = jnp.ceil(jnp.log2(lax.stop_gradient(means) / precision.largest_mean[terms]))
    halvings = jnp.clip(jnp.nan_to_num(halvings), fewest_halvings, MOST_HALVINGS)
    means = (means * jnp.exp2(-halvings))[:, None]
    weights = jnp.exp(-means) / np.array([math.factorial(k) for k in range(terms)], means.dtype)
    # meanᵏ by the bits of k, since `pow` has no second derivative at zero.
    for bit in range(terms.bit_length()):
        weights *= jnp.where(np.arange(terms) >> bit & 1, means ** (1 << bit), 1)
    return weights, halvings.astype(np.int32)


def _mixtures_backward(
    saved: tuple[Powers, Array, ArrayLike, ArrayLike], by_matrices: Matrices
) -> tuple[Powers, Array, Array, None]:
    """Turn a gradient in the matrices into ones in the powers, the means and the factor."""
    powers, means, factor, fewest_halvings = saved
    weights, halvings = _poisson_weights(means, len(powers), fewest_halvings)

    # Powers of one matrix commute, so the chain rule may run forwards and store nothing.
    def square(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        power, pulled = pair
        return power @ power, power @ pulled + pulled @ power

    def through_squarings(_: Array, by_matrices: Array) -> Array:
        # Without the barrier, XLA would compute the matrices even where none is squared.
        same_weights, by_matrices = lax.optimization_barrier((weights, by_matrices))
        return _each_repeated(square, halvings, (jnp.tensordot(same_weights, powers, 1).mT, by_matrices))[1]

    by_matrices = repeat(longest(jnp.minimum(halvings, 1)), through_squarings, by_matrices)
    flat = by_matrices.reshape(len(means), -1)
    by_weights = flat @ powers.reshape(len(powers), -1).T * jnp.exp2(-halvings.astype(means.dtype))[:, None]
    # The slope of Poisson(k) in its mean is Poisson(k − 1) − Poisson(k).
    slopes = jnp.pad(weights[:, :-1], ((0, 0), (1, 0))) - weights
    by_means = (by_weights * slopes).sum(1) * factor
    # A matrix is homogeneous in its weights, so by Euler's theorem it need not be computed again.
    by_factor = (by_weights * weights).sum()
    return matmul_transposed(weights * factor, flat).reshape(powers.shape), by_means, by_factor, None


poisson_mixtures.defvjp(lambda *inputs: (poisson_mixtures.fun(*inputs), inputs), _mixtures_backward)


def _each_repeated(step: Callable[[Carry], Carry], counts: Int[Array, " times"], stacks: Carry) -> Carry:
    """Step each matrix its own number of times. A CPU takes them in turn, so that none pays for another."""

    def together(counts: Array, stacks: Carry) -> Carry:
        return repeat(
            longest(counts), lambda done, now: choose((done < counts)[:, None, None], step(now), now), stacks
        )

    def alone(index: Array, stacks: Carry) -> Carry:
        counted, own = jax.tree.map(lambda each: lax.dynamic_slice_in_dim(each, index, 1), (counts, stacks))
        return jax.tree.map(
            partial(lax.dynamic_update_slice_in_dim, start_index=index, axis=0),
            stacks,
            together(counted, own),
        )

    if backend.on_accelerator():
        return together(counts, stacks)
    return repeat(longest((counts > 0) * jnp.arange(1, len(counts) + 1)), alone, stacks)
