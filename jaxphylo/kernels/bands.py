"""The cells that a pair HMM visits: anti-diagonals in blocks, each with a window of the first chain.

Cell (i, j) comes after i and j residues. It is on diagonal i + j, in the lane i less its block's offset.
A band as wide as the first chain has every cell.
"""

import operator
from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxphylo.kernels.arrays import Reals

# A lane grows by at most a match's odds over a gap's on each diagonal, and 1e308 must hold this many.
BLOCK = 8

# Some numbers for each residue: along its chain, for each lane of the first chain, and for each cell.
Table = Float[Reals, "features _residues"]
ByLane = Float[Array, "blocks features lanes"]
ByCell = Float[Array, "blocks block features lanes"]


class Band(NamedTuple):
    """Each block's first residue of the first chain, and the numbers of the lanes, from 0."""

    offsets: Int[Reals, " blocks"]
    lanes: Int[Reals, " lanes"]

    def first_columns(self) -> Int[Reals, "blocks block"]:
        """Return j in each diagonal's lane 0. It may lie outside the chain."""
        return np.arange(len(self.offsets) * BLOCK, dtype=np.int32).reshape(-1, BLOCK) - self.offsets[:, None]


def whole_band(rows: int, columns: int) -> Band:
    """Return the band that has every cell."""
    return Band(np.zeros((rows + columns) // BLOCK + 1, np.int32), np.arange(rows + 1, dtype=np.int32))


def band_around(
    likely: Bool[np.ndarray, "first second"], blocks: int, widths: tuple[int, ...]
) -> Band | None:
    """Return the narrowest band that holds every path of likely matches, if one of the widths does."""
    (n, m), rows = likely.shape, np.arange(len(likely) + 1)
    # Between two matches, a path stays within the rectangle that they span.
    first = np.append(0, np.where(likely.any(1), likely.argmax(1), -1))
    last = np.append(np.where(likely.any(1), m - likely[:, ::-1].argmax(1), -1), m)
    before = np.maximum.accumulate(np.where(first >= 0, rows, 0))
    after = np.minimum.accumulate(np.where(last >= 0, rows, n)[::-1])[::-1]
    least, most = np.minimum.accumulate(first[before][::-1])[::-1], np.maximum.accumulate(last[after])
    starts = np.arange(blocks) * BLOCK
    low = np.minimum(np.searchsorted(rows + most, starts), n)
    high = np.searchsorted(rows + least, starts + BLOCK - 1, side="right") - 1
    if (width := next((each for each in widths if each > (high - low).max()), None)) is None:
        return None
    offsets = np.maximum((low + high + 2 - width) // 2, 0) * (starts > 0)
    return Band(offsets.astype(np.int32), np.arange(width, dtype=np.int32))


def along_band(first: Table, second: Table, band: Band) -> tuple[ByLane, ByCell]:
    """Lay out the features of residue i for each lane, and of residue j for each cell; 0 outside a chain."""
    width = len(band.lanes)

    def windows(table: Reals, starts: Reals) -> Array:
        padded = jnp.pad(table, ((0, 0), (width, width)))
        window = partial(
            lax.dynamic_slice_in_dim, padded, slice_size=width, axis=1, allow_negative_indices=False
        )
        return jax.vmap(window)(starts + width)

    # Along a diagonal j falls, so a window of the reversed chain holds its cells.
    j = band.first_columns()
    cells = windows(second[:, ::-1], second.shape[1] - 1 - j.ravel())
    return windows(first, band.offsets), cells.reshape(*j.shape, -1, width)


def bilinear_forms(
    forms: Float[Array, "classes used used"], rows: ByLane, cells: ByCell, reverse_only: bool = True
) -> Float[Array, "blocks block classes lanes"]:
    """Compute rowᵀ @ form @ cell for each form and cell, in the leading features. `cells` are constants.

    With `reverse_only` its gradient is quicker, but it has no forward-mode derivative.
    """
    weighted_sums = _weighted_sums if reverse_only else _weighted_sums.fun
    return weighted_sums(jnp.einsum("cij,bil->bcjl", forms, rows[:, : forms.shape[1]]), cells)


@jax.custom_vjp
def _weighted_sums(weights: Float[Array, "blocks classes used lanes"], cells: ByCell) -> Array:
    # XLA makes one loop of a sum that is written out, but autodiff would make one for each of its terms.
    return sum_of(weights[:, None, :, k] * cells[:, :, None, k] for k in range(weights.shape[2]))


def _weighted_sums_back(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
    weights, cells = saved
    used = cells[:, :, None, : weights.shape[2]]
    return sum_of(cotangent[:, step, :, None] * used[:, step] for step in range(cells.shape[1])), None


_weighted_sums.defvjp(lambda *inputs: (_weighted_sums.fun(*inputs), inputs), _weighted_sums_back)


def sum_of(terms: Iterable[Array]) -> Array:
    """Add up arrays, as a sum that XLA fuses into one loop, where for a product it would call a library."""
    return reduce(operator.add, terms)


def by_cell(
    values: Float[np.ndarray, "blocks block states lanes"], band: Band, n: int, m: int
) -> Float[np.ndarray, "states n m"]:
    """Rearrange values from the band's order to a matrix, with zero outside the band."""
    i, j = np.broadcast_arrays(
        band.offsets[:, None, None] + band.lanes, band.first_columns()[..., None] - band.lanes
    )
    inside, cells = (i < n) & (j >= 0) & (j < m), np.zeros((values.shape[2], n, m))
    cells[:, i[inside], j[inside]] = np.moveaxis(values, 2, 0)[:, inside]
    return cells
