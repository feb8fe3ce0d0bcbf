"""Points that end in a rotation, and steps between them.

A point is some real coordinates and then a unit quaternion. A step has the same real coordinates and then
three that rotate the body about its own axes. Steps are reversible and keep the uniform measure on
rotations, so a sampler that takes them needs no chart. These functions take NumPy's arrays or JAX's.
"""

import numpy as np
from jaxtyping import Float

from jaxphylo.kernels.arrays import Reals, Same, namespace

# (a b)[k] = Σ _PRODUCT[i, j, k] a[i] b[j]
_PRODUCT = np.zeros((4, 4, 4))
_PRODUCT[0], _PRODUCT[:, 0] = np.eye(4), np.eye(4)
_PRODUCT[1:, 1:, 0], _PRODUCT[1:, 1:, 1:] = -np.eye(3), np.cross(np.eye(3)[:, None], np.eye(3))
_CONJUGATE = np.array([1.0, -1, -1, -1])
# The matrix of v ↦ q v q* is quadratic in q.
_MATRIX = np.einsum("ivm,mjk,j->ijkv", _PRODUCT, _PRODUCT, _CONJUGATE)[:, :, 1:, 1:].reshape(16, 9)


def _product(left: Reals, right: Reals) -> Reals:
    return (left[..., :, None, None] * right[..., None, :, None] * _PRODUCT).sum((-3, -2))


def rotation_matrix(quaternion: Float[Same, "*batch 4"]) -> Float[Same, "*batch 3 3"]:
    xp, batch = namespace(quaternion), quaternion.shape[:-1]
    squares = (quaternion[..., :, None] * quaternion[..., None, :]).reshape(*batch, 16)
    return xp.reshape(squares @ _MATRIX, (*batch, 3, 3))


def displace(point: Float[Same, "... size"], step: Float[Same, "... size-1"]) -> Float[Same, "... size"]:
    """Move a point by a step, whose last three coordinates r rotate it by 2 arctan(|r|/2) about r."""
    xp = namespace(point, step)
    rotation = xp.concatenate([xp.ones_like(step[..., :1]), step[..., -3:] / 2], axis=-1)
    rotated = _product(point[..., -4:], rotation)
    rotated = rotated / xp.sqrt((rotated**2).sum(-1, keepdims=True))
    return xp.concatenate([point[..., :-4] + step[..., :-3], rotated], axis=-1)


def step_between(
    origin: Float[Same, "... size"], point: Float[Same, "... size"]
) -> Float[Same, "... size-1"]:
    """Return the step that displaces `origin` to `point`. It grows without limit towards a half turn."""
    xp = namespace(origin, point)
    rotation = _product(origin[..., -4:] * _CONJUGATE, point[..., -4:])
    cosine = xp.where(xp.abs(rotation[..., :1]) < 1e-12, 1e-12, rotation[..., :1])
    return xp.concatenate([point[..., :-4] - origin[..., :-4], 2 * rotation[..., 1:] / cosine], axis=-1)


def log_volume(step: Float[Same, "*batch size"]) -> Float[Same, "*batch"]:
    """Compute the log density of uniform rotations, over the steps from one origin."""
    return -2 * namespace(step).log1p((step[..., -3:] ** 2).sum(-1) / 4)


def horn_matrix(products: Float[np.ndarray, "*batch 3 3"]) -> Float[np.ndarray, "*batch 4 4"]:
    """Horn's matrix, from Σ x yᵀ. Its top eigenvalue is the maximum of Σ x·Ry, and that eigenvector is R."""
    form = (products.reshape(-1, 9) @ _MATRIX.T).reshape(*products.shape[:-2], 4, 4)
    return (form + form.mT) / 2
