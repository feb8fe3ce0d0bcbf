"""Products with a matrix whose rows have few entries, such as that of single changes between codons.

On a CPU, adding up a few rows takes a fifth of the time of a dense product.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.loops import Carry, longest, take
from jaxphylo.runtime import backend

# A codon, and the nine that are one change from it.
ROW_ENTRIES = 10
# With fewer states, a dense product is about as quick.
FEWEST_STATES = 48

Multiply = Callable[[Float[Array, "states states"]], Float[Array, "states states"]]


class Sparsity(NamedTuple):
    """Whether a matrix is sparse, which is known only at run time.

    If so, row i of it and of its transpose is zero outside `columns[i]`.
    """

    is_sparse: Bool[Array, ""]
    columns: Int[Array, "states entries"]


def find_sparsity(rates: Float[Reals, "states states"]) -> Sparsity | None:
    """Find the columns of each row's nonzero rates and its diagonal, or None if that could gain nothing."""
    if len(rates) < FEWEST_STATES or backend.on_accelerator():
        return None
    is_used = (rates != 0) | (rates.T != 0) | jnp.eye(len(rates), dtype=bool)
    # A short row is filled up with other columns, which are distinct and whose entries are zero.
    _, columns = lax.top_k(is_used.astype(np.float32), ROW_ENTRIES)
    return Sparsity(longest(is_used.sum(1)) <= ROW_ENTRIES, columns)


def repeat_with_products(
    count: Int[Array, ""] | int,
    step: Callable[..., Carry],
    carry: Carry,
    matrices: Sequence[Float[Array, "states states"]],
    sparsity: Sparsity | None,
) -> Carry:
    """Repeat step(*multipliers, index, carry), where each multiplier puts one of `matrices` on the left.

    The `sparsity` must be that of all the matrices.
    """
    # Of the sparse loop and the dense one, one takes no step.
    if sparsity is not None:
        sparse_count = jnp.where(sparsity.is_sparse, count, 0)
        multipliers = [_sparse_multiplier(each, sparsity.columns) for each in matrices]
        carry = lax.fori_loop(0, sparse_count, partial(step, *multipliers), carry)
        count = count - sparse_count
    return lax.fori_loop(0, count, partial(step, *(partial(jnp.matmul, each) for each in matrices)), carry)


def _sparse_multiplier(
    matrix: Float[Array, "states states"], columns: Int[Array, "states entries"]
) -> Multiply:
    entries = jnp.take_along_axis(matrix, columns, 1, mode="promise_in_bounds")
    return partial(_sparse_product, matrix, entries, columns)


@jax.custom_jvp
def _sparse_product(matrix: Array, entries: Array, columns: Array, right: Array) -> Array:
    """Compute matrix @ right from the `entries` that the matrix has at `columns`."""
    # XLA fuses this sum into one loop, which a sum over an axis would not be.
    first, *others = (entries[:, k, None] * take(right, columns[:, k]) for k in range(ROW_ENTRIES))
    return sum(others, first)


@_sparse_product.defjvp
def _sparse_product_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # A Hessian comes this way. The products are dense, since an entry that is zero may still have a slope.
    (matrix, *_, right), (by_matrix, *_, by_right) = primals, tangents
    return _sparse_product(*primals), by_matrix @ right + matrix @ by_right
