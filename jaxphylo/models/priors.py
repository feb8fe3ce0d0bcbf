"""Priors on a model's parameters and branch lengths, and their posterior in unconstrained coordinates.

A *point* is a fit's: the model's coordinates, each in a range, and then the square roots of the lengths. The
sampler moves a *position*, which has a real number for each and no bounds.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import first_few
from jaxphylo.inference.lbfgs import Settings
from jaxphylo.inference.optimise import Vector
from jaxphylo.kernels.arrays import Reals, Same, namespace
from jaxphylo.kernels.schedule import Patterns
from jaxphylo.models.parameters import Layout, unflatten
from jaxphylo.models.process import Constants, Functions, Unit

LogPrior: TypeAlias = Callable[[Array], ArrayLike]
# A gamma density's shape and rate, or a function.
Prior: TypeAlias = tuple[float, ...] | LogPrior

TREE_LENGTH = "tree_length"
TREE_LENGTH_PRIOR = (1.0, 0.1)
# The scale of the logistic prior on a parameter that may be negative.
LINEAR_SCALE = 10.0
# The position at which a branch has about one change. Its length is the cube of the position's softplus,
# since a length's posterior is nearly a gamma, whose cube root is nearly normal.
ONE_CHANGE = 4.0


class Bijection(NamedTuple):
    """The map from a position to a point. What is not `free` has its value in `fixed`."""

    free: Bool[Reals, " size"]
    fixed: Float[Reals, " size"]
    low: Float[Reals, " coordinates"]
    width: Float[Reals, " coordinates"]
    sites: Float[Reals, ""]

    @classmethod
    def of(cls, settings: Settings, coordinates: int, sites: float) -> "Bijection":
        """Take the bounds, and what is fixed, from a fit's settings."""
        start, scales, low, high = map(np.asarray, settings[:4])
        return cls(scales > 0, start, low[:coordinates], (high - low)[:coordinates], np.array(float(sites)))

    def forward(self, position: Float[Same, "*batch size"]) -> tuple[Same, Same]:
        """Return the point, and up to a constant the log slope of each coordinate and each length."""
        xp, first = namespace(position), len(self.low)
        softplus = xp.logaddexp(0, position)
        log_sigmoid = position - softplus
        log_cube_roots = xp.log(softplus[..., first:] / ONE_CHANGE)
        coordinates = self.low + self.width * xp.exp(log_sigmoid[..., :first])
        point = xp.concatenate([coordinates, xp.exp(1.5 * log_cube_roots) / xp.sqrt(self.sites)], -1)
        log_slopes = log_sigmoid + xp.concatenate([-softplus[..., :first], 2 * log_cube_roots], -1)
        return xp.where(self.free, point, self.fixed), xp.where(self.free, log_slopes, 0)

    def position_near(self, point: Vector, scales: Vector) -> tuple[Vector, Vector]:
        """Return a position near a point but off its bounds, and the point's scales at that position."""
        first, width = len(self.low), np.where(self.width > 0, self.width, 1)
        # A coordinate stays 0.1, or a twentieth of its range, within its bounds. A branch gains one change.
        margin = np.minimum(0.1 / width, 0.05)
        fraction = np.clip((point[:first] - self.low) / width, margin, 1 - margin)
        changes = point[first:] ** 2 * self.sites + 1
        position = np.append(np.log(fraction / (1 - fraction)), ONE_CHANGE * np.cbrt(changes))
        slopes = np.append(
            width * fraction * (1 - fraction), 1.5 * changes ** (1 / 6) / ONE_CHANGE / np.sqrt(self.sites)
        )
        return position, np.minimum(scales / slopes, np.where(np.arange(len(point)) < first, 1, np.inf))


class Priors(NamedTuple):
    """The numbers in the priors, which are data so that all share one program.

    A coordinate x has the log density a log σ(x / s) + b log σ(−x / s) + shape × x − rate × exp(x), where
    σ is the logistic function and s its `scale`. `tree_length` is the shape and the rate of a gamma density.
    """

    a: Float[Reals, " coordinates"]
    b: Float[Reals, " coordinates"]
    scale: Float[Reals, " coordinates"]
    shape: Float[Reals, " coordinates"]
    rate: Float[Reals, " coordinates"]
    tree_length: Float[Reals, "2"]


class PosteriorData(NamedTuple):
    bijection: Bijection
    priors: Priors
    constants: Constants
    patterns: Patterns


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LogPosterior:
    """A model's log posterior at a position. `functions` has the priors that a user wrote, by name."""

    likelihood: Functions
    functions: tuple[tuple[str, LogPrior], ...]

    def log_prior(self, position: Float[Array, " size"], data: PosteriorData) -> Float[Array, ""]:
        """Compute the prior's log density in the position, up to a constant."""
        point, log_slopes = data.bijection.forward(position)
        (a, b, scale, shape, rate, (tree_shape, tree_rate)), first = data.priors, len(data.priors.a)
        x, free = point[:first], data.bijection.free[first:]
        logistic = a * x / scale - (a + b) * jnp.logaddexp(0, x / scale)
        total = log_slopes.sum() + (logistic + shape * x - rate * jnp.exp(jnp.where(rate > 0, x, 0))).sum()

        # The prior is on substitutions, though between proteins a point counts only the nonsynonymous ones.
        per_time, groups = (
            self.likelihood.state(point, data.constants).per_time,
            data.constants.omega_map.groups,
        )
        per_unit = per_time[Unit.SUBSTITUTIONS, groups] / per_time[data.constants.units, groups]
        # With no free branch, any positive length gives a constant.
        length = jnp.where(free.any(), jnp.where(free, per_unit * point[first:] ** 2, 0).sum(), 1)
        total += jnp.log(jnp.where(free, per_unit, 1)).sum()
        # A gamma density on the sum, and a uniform one on the proportions (Rannala, Zhu & Yang 2012).
        total += (tree_shape - free.sum()) * jnp.log(length) - tree_rate * length

        values = unflatten(self.likelihood.shapes, point) | {TREE_LENGTH: length}
        return total + sum(jnp.sum(function(values[name])) for name, function in self.functions)

    def __call__(self, position: Float[Array, " size"], data: PosteriorData) -> Float[Array, ""]:
        point, _ = data.bijection.forward(position)
        return self.likelihood(point, data.constants, data.patterns) + self.log_prior(position, data)


def choose_priors(
    layout: Layout, free: Bool[np.ndarray, " size"], given: Mapping[str, Prior]
) -> tuple[Priors, dict[str, LogPrior]]:
    """Return the priors' numbers and functions: those given, else the parameters' own, else the defaults."""
    sampled = [each for each, is_free in zip(layout.coordinates, free, strict=False) if is_free]
    own = {each.owner: its for each in sampled if (its := layout.parameters[each.owner].prior)}
    chosen = own | dict(given)
    names = dict.fromkeys(name for each in sampled for name in (each.owner, each.name))
    names |= {TREE_LENGTH: None} if free[len(layout) :].any() else {}
    for name in given:
        if name not in names:
            raise InputError(f"--prior {name}: it is not sampled. These are: {first_few(list(names), 12)}.")
        if name != TREE_LENGTH:
            _check_form(layout, name, chosen)

    (a, b, shape, rate), scale = np.zeros((4, len(layout))), np.ones(len(layout))
    for name, owner, transform, *_ in sampled:
        index, prior = layout.index[name], chosen.get(name, chosen.get(owner))
        # With one more than the free entries after it, a simplex is uniform.
        later = (
            sum(free[each] for each in layout.places(owner) if each > index) if transform == "simplex" else 0
        )
        if isinstance(prior, tuple):
            shape[index], rate[index] = prior
        elif prior is None or transform in ("logit", "simplex"):
            # The default. For a proportion it is uniform, and so also the Jacobian for a user's function.
            a[index], b[index] = 1, 1 + later
            scale[index] = LINEAR_SCALE if transform == "linear" else 1
        elif transform == "log":
            shape[index] = 1  # The Jacobian for a user's function.
    on_length = chosen.get(TREE_LENGTH, TREE_LENGTH_PRIOR)
    tree_length = np.array(on_length if isinstance(on_length, tuple) else (1.0, 0.0))
    functions = {name: prior for name, prior in chosen.items() if callable(prior)}
    for name, function in functions.items():
        _check_traceable(name, function, () if name == TREE_LENGTH else layout.parameters[name].initial.shape)
    return Priors(a, b, scale, shape, rate, tree_length), functions


def _check_form(layout: Layout, name: str, chosen: Mapping[str, Prior]) -> None:
    """Refuse a prior whose form does not suit its parameter."""
    owner, prior = layout.owners.get(name, name), chosen[name]
    if owner != name and (callable(prior) or callable(chosen.get(owner))):
        raise InputError(f"--prior {name}: a function is the prior of all of {owner}. Give only that one.")
    if not callable(prior) and layout.parameters[owner].transform != "log":
        raise InputError(
            f"--prior {name}: a gamma density does not suit a proportion, or what may be negative. In "
            f"Python, give a function of {owner} as its prior."
        )


def _check_traceable(name: str, function: LogPrior, shape: tuple[int, ...]) -> None:
    """Refuse a function that JAX cannot compile, such as one of SciPy's."""
    try:
        jax.eval_shape(lambda value: jnp.sum(function(value)), np.ones(shape))
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The prior of {name} must be a JAX function from its value, of shape {shape}, to a log density. "
            "Write it with jax.numpy or jax.scipy.stats, and with jnp.where in place of `if`."
        ) from error
