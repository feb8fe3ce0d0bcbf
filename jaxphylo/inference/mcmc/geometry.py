"""The spaces that a density can be defined on: real coordinates, with or without a rotation.

The sampler and the optimiser move a *point* by a *step*, which is always a vector of real numbers. Gradients,
scales and covariances are in the coordinates of steps. The methods take NumPy's arrays or JAX's.
"""

from dataclasses import dataclass
from typing import cast

import jax

from jaxphylo.kernels import rotations
from jaxphylo.kernels.arrays import Same


@jax.tree_util.register_static
@dataclass(frozen=True)
class Geometry:
    """Euclidean space or, with `has_rotation`, real coordinates followed by one unit quaternion."""

    has_rotation: bool

    def displace(self, point: Same, step: Same) -> Same:
        """Move a point by a step."""
        return rotations.displace(point, step) if self.has_rotation else cast(Same, point + step)

    def step_between(self, origin: Same, point: Same) -> Same:
        """Return the step that displaces `origin` to `point`."""
        return rotations.step_between(origin, point) if self.has_rotation else cast(Same, point - origin)

    def log_volume(self, step: Same) -> Same | float:
        """Compute the log density of the space's uniform measure, over the steps from one origin."""
        return rotations.log_volume(step) if self.has_rotation else 0.0


EUCLIDEAN, WITH_ROTATION = Geometry(has_rotation=False), Geometry(has_rotation=True)
