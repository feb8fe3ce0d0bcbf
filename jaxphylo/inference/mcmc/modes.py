"""A mixture of Student's t densities, one on each of the posterior's modes.

It gives HMC its metric near each mode, and is the independence proposal that moves between them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxphylo.inference.mcmc.density import Density, Points, State
from jaxphylo.inference.mcmc.geometry import Geometry
from jaxphylo.kernels.arrays import Reals, Same, namespace, pad_to
from jaxphylo.runtime.jobs import Plan, together

DEGREES_OF_FREEDOM = 12
# A mode this far below the best, in log mass, is dropped. An optimum twice as far below is not examined.
NEGLIGIBLE = 10.0
# This proportion of proposals is spread evenly over the modes, in case their masses are misjudged.
EVENLY_SPREAD = 0.1
# No mode is taken to be wider than this many of the density's scales.
WIDEST = 12.0
FEWEST_DRAWS_TO_REFIT = 40
OVERDISPERSION = 1.5

Matrix = Float[np.ndarray, "free free"]


class Mode(NamedTuple):
    """A Gaussian approximation to one mode. Its mass is relative to the other modes'."""

    centre: Float[np.ndarray, " size"]
    covariance: Matrix
    log_mass: float


class Mixture(NamedTuple):
    """The modes as arrays of a fixed shape. A proposal is the step factor @ t from a centre.

    Padding has weight zero, and a fixed coordinate has zero rows and columns.
    """

    geometry: Geometry
    centres: Float[Reals, "modes size"]
    factors: Float[Reals, "modes dimensions dimensions"]
    inverses: Float[Reals, "modes dimensions dimensions"]
    log_weights: Float[Reals, " modes"]
    log_determinants: Float[Reals, " modes"]
    free_dimensions: Float[Reals, ""]

    def log_terms(self, point: Float[Same, "*batch size"]) -> Float[Same, "*batch modes"]:
        """Compute the log of each mode's weight × density, up to one constant."""
        xp, steps = namespace(point), self.geometry.step_between(self.centres, point[..., None, :])
        squares = (xp.einsum("mij,...mj->...mi", self.inverses, steps) ** 2).sum(-1)
        tails = (DEGREES_OF_FREEDOM + self.free_dimensions) / 2 * xp.log1p(squares / DEGREES_OF_FREEDOM)
        return self.log_weights - self.log_determinants - tails - self.geometry.log_volume(steps)


def mixture_of(density: Density, modes: Sequence[Mode]) -> Mixture:
    """Weigh the modes by their masses, and pad them to the number that the density has room for."""
    masses, free = np.array([mode.log_mass for mode in modes]), density.free
    weights = (1 - EVENLY_SPREAD) * np.exp(masses - np.logaddexp.reduce(masses)) + EVENLY_SPREAD / len(modes)
    roots, embed = np.linalg.cholesky([mode.covariance for mode in modes]), np.eye(len(free))[:, free]
    shape, spare = (density.most_modes, len(free), len(free)), density.most_modes - len(modes)
    return Mixture(
        density.geometry,
        np.array([mode.centre for mode in (*modes, *[modes[0]] * spare)]),
        pad_to(embed @ roots @ embed.T, shape),
        pad_to(embed @ np.linalg.inv(roots) @ embed.T, shape),
        np.append(np.log(weights), [-np.inf] * spare),
        pad_to(np.linalg.slogdet(roots)[1], shape[:1]),
        np.array(float(free.sum())),
    )


def overdispersed_points(
    density: Density, modes: Sequence[Mode], chosen: Int[np.ndarray, " points"], random: np.random.Generator
) -> Points:
    """Return a point about each chosen mode, drawn more widely than the mode itself."""
    mixture = mixture_of(density, modes)
    normal = OVERDISPERSION * random.normal(size=(len(chosen), len(density.free), 1))
    steps = np.asarray(mixture.factors[chosen] @ normal)[..., 0]
    return density.geometry.displace(np.asarray(mixture.centres[chosen]), steps)


def find_modes(density: Density, starts: Points) -> Plan[list[Mode]]:
    """Return the distinct modes that optimisation reaches from the starts, the heaviest first."""
    rough = yield from density.optimise(starts, budget=20)
    if not np.isfinite(rough.value.max()):
        return []
    # Most starts are hopeless, and that shows early.
    promising = rough.point[rough.value > rough.value.max() - 8 * NEGLIGIBLE]
    optima = yield from density.optimise(promising, budget=150)
    return (yield from modes_among([density] * len(optima.value), optima))


def modes_among(densities: Sequence[Density], optima: State[np.ndarray]) -> Plan[list[Mode]]:
    """Return the distinct modes at these optima, the heaviest first.

    Each has a density that is valid near it.
    """
    if not np.isfinite(optima.value.max()):
        return []
    density, distinct = densities[0], list[int]()
    for index in np.argsort(-optima.value):
        steps = density.geometry.step_between(optima.point[distinct], optima.point[index])
        is_new = (np.abs(steps) > density.scales + 1e-9).any(1).all()
        if is_new and optima.value[index] > optima.value.max() - 2 * NEGLIGIBLE:
            distinct.append(index)
    found = yield from together(
        laplace_approximation(densities[index], optima.point[index], optima.value[index])
        for index in distinct
    )
    modes = [
        mode
        for rank, mode in enumerate(found)
        if not any(_contains(density, higher, mode) for higher in found[:rank])
    ]
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE][: density.most_modes]


def laplace_approximation(
    density: Density, optimum: Float[np.ndarray, " size"], value: float = 0.0
) -> Plan[Mode]:
    """Return the Gaussian with the density's curvature at an optimum, where the log density is `value`."""
    curvature = yield from density.curvature(optimum)
    scales = np.outer(density.scales[density.free], density.scales[density.free])
    covariance = scales * _map_spectrum(scales * curvature, lambda x: 1 / np.maximum(np.abs(x), WIDEST**-2))
    return Mode(optimum, covariance, value + np.linalg.slogdet(covariance)[1] / 2)


def _contains(density: Density, mode: Mode, other: Mode) -> bool:
    """Tell whether the other's centre is within one standard deviation of this mode's."""
    step = density.geometry.step_between(mode.centre, other.centre)[density.free]
    return bool(step @ np.linalg.solve(mode.covariance, step) < 1)


def refit(density: Density, modes: Sequence[Mode], draws: State[np.ndarray]) -> list[Mode]:
    """Fit each mode to the draws that it explains best. They show the skew that the curvature misses."""
    geometry, free = density.geometry, density.free
    nearest = mixture_of(density, modes).log_terms(draws.point).argmax(-1)
    refitted = []
    for index, mode in enumerate(modes):
        used = (nearest == index) & np.isfinite(draws.gradient).all(-1)
        if (count := len(np.unique(draws.value[used]))) >= FEWEST_DRAWS_TO_REFIT:
            steps = geometry.step_between(mode.centre, draws.point[used])[:, free]
            shift, covariance = _moments(steps, draws.gradient[used][:, free], mode.covariance, count)
            centre = geometry.displace(mode.centre, np.eye(len(free))[:, free] @ shift)
            mode = mode._replace(centre=centre, covariance=covariance)
        refitted.append(mode._replace(log_mass=np.log((nearest == index).sum() + 0.5)))
    return refitted


def _moments(
    steps: Float[np.ndarray, "draws free"],
    gradients: Float[np.ndarray, "draws free"],
    before: Matrix,
    count: int,
) -> tuple[Float[np.ndarray, " free"], Matrix]:
    """Estimate a mean and covariance from `count` distinct draws, shrunk towards the covariance `before`.

    With gradients, a Gaussian's moments are exact from a few draws. With many, the sample moments are better.
    """
    root = np.linalg.cholesky(before)
    of_steps, of_gradients = (
        np.atleast_2d(np.cov(each)) + 5 / count * np.eye(len(root))
        for each in (np.linalg.solve(root, steps.T), root.T @ gradients.T)
    )
    # The geometric mean of the steps' covariance and the inverse of the gradients'.
    half = _map_spectrum(of_steps, np.sqrt)
    matched = half @ _map_spectrum(half @ of_gradients @ half, lambda x: x**-0.5) @ half
    weight = count / (count + max(300, 25 * len(root)))
    shift = steps.mean(0) + (1 - weight) * root @ matched @ root.T @ gradients.mean(0)
    return shift, root @ (weight * of_steps + (1 - weight) * matched) @ root.T


def _map_spectrum(matrix: Matrix, function: Callable[[np.ndarray], np.ndarray]) -> Matrix:
    """Apply a function to a symmetric matrix's eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values) @ vectors.T
