"""Points that end in a rotation, and steps between them.

A point is some real coordinates and then a unit quaternion. A step has the same real coordinates and then
three that turn the body about its own axes. Steps are reversible and keep the uniform measure on
rotations, so a sampler that takes them needs no chart. These functions take NumPy's arrays or JAX's.
"""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

Reals = Array | np.ndarray

# (a b)[k] = Σ _PRODUCT[i, j, k] a[i] b[j]
_PRODUCT = np.zeros((4, 4, 4))
_PRODUCT[0], _PRODUCT[:, 0] = np.eye(4), np.eye(4)
_PRODUCT[1:, 1:, 0], _PRODUCT[1:, 1:, 1:] = -np.eye(3), np.cross(np.eye(3)[:, None], np.eye(3))
_CONJUGATE = np.array([1.0, -1, -1, -1])
# The matrix of v ↦ q v q* is quadratic in q.
_MATRIX = np.einsum("ivm,mjk,j->ijkv", _PRODUCT, _PRODUCT, _CONJUGATE)[:, :, 1:, 1:]


def namespace(*arrays: Any) -> Any:
    """NumPy, unless some array is JAX's."""
    return next((a.__array_namespace__() for a in arrays if not isinstance(a, np.ndarray | np.generic)), np)


def _product(left: Reals, right: Reals) -> Reals:
    return (left[..., :, None, None] * right[..., None, :, None] * _PRODUCT).sum((-3, -2))


def rotation_matrix(quaternion: Float[Reals, "*batch 4"]) -> Float[Reals, "*batch 3 3"]:
    squares = (quaternion[..., :, None] * quaternion[..., None, :]).reshape(*quaternion.shape[:-1], 16)
    return (squares @ _MATRIX.reshape(16, 9)).reshape(*quaternion.shape[:-1], 3, 3)


def displace(point: Float[Reals, "... size"], step: Float[Reals, "... size-1"]) -> Any:
    xp = namespace(point, step)
    turn = xp.concatenate([xp.ones_like(step[..., :1]), step[..., -3:] / 2], axis=-1)
    turned = _product(point[..., -4:], turn)
    turned = turned / xp.sqrt((turned**2).sum(-1, keepdims=True))
    return xp.concatenate([point[..., :-4] + step[..., :-3], turned], axis=-1)


def step_between(origin: Float[Reals, "... size"], point: Float[Reals, "... size"]) -> Any:
    """The step that displaces `origin` to `point`. It grows without limit towards a half turn."""
    xp = namespace(origin, point)
    turn = _product(origin[..., -4:] * _CONJUGATE, point[..., -4:])
    cosine = xp.where(xp.abs(turn[..., :1]) < 1e-12, 1e-12, turn[..., :1])
    return xp.concatenate([point[..., :-4] - origin[..., :-4], 2 * turn[..., 1:] / cosine], axis=-1)


def log_volume(step: Float[Reals, "*batch size"]) -> Any:
    """The log density of uniform rotations, over the steps from one origin."""
    return -2 * namespace(step).log1p((step[..., -3:] ** 2).sum(-1) / 4)


def turning_form(products: Float[np.ndarray, "*batch 3 3"]) -> Float[np.ndarray, "*batch 4 4"]:
    """Horn's matrix, from Σ x yᵀ. Its top eigenvalue is the most of Σ x·Ry, and that eigenvector is R's."""
    form = (products.reshape(-1, 9) @ _MATRIX.reshape(16, 9).T).reshape(*products.shape[:-2], 4, 4)
    return (form + form.mT) / 2
