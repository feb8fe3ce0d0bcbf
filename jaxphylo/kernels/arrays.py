"""Arrays that may be NumPy's or JAX's, and the padding by which many sizes share one compiled program."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped
from numpy.typing import DTypeLike

# An array on the host, or one that JAX is tracing.
Reals: TypeAlias = np.ndarray | Array
# For a function that returns the kind of array that it is given.
Same = TypeVar("Same", bound=Reals)


def namespace(*arrays: Reals) -> ModuleType:
    """Return NumPy, unless some array is JAX's."""
    return np if all(isinstance(each, np.ndarray | np.generic) for each in arrays) else jnp


def bucket(size: int, smallest: int) -> int:
    """Round a size up to a power of two, so that many inputs share one compiled program."""
    return max(smallest, 1 << (size - 1).bit_length())


def fine_bucket(size: int, smallest_step: int) -> int:
    """Round up by at most a quarter, where padding costs time."""
    step = max(smallest_step, bucket(size, 8) // 8)
    return -(-size // step) * step


def aligned_zeros(shape: Sequence[int], dtype: DTypeLike = float) -> Shaped[np.ndarray, "..."]:
    """Make zeros that start at a multiple of 64 bytes, which XLA reads in place and does not copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    first = -room.__array_interface__["data"][0] % 64
    return room[first : first + size].view(dtype).reshape(shape)


def pad_to(array: Shaped[np.ndarray, "..."], shape: Sequence[int]) -> Shaped[np.ndarray, "..."]:
    """Pad with zeros at the end of each axis."""
    padded = aligned_zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
