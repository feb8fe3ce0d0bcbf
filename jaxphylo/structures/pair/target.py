"""The posterior that a pair's analysis targets: two proteins and the options, turned into arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxphylo.core.pairwise import Columns
from jaxphylo.core.protein import Protein
from jaxphylo.core.states import AMINO_ACIDS
from jaxphylo.inference.mcmc.density import Density, Points
from jaxphylo.inference.mcmc.geometry import WITH_ROTATION
from jaxphylo.kernels.arrays import fine_bucket, pad_to
from jaxphylo.kernels.bands import whole_band
from jaxphylo.kernels.rotations import rotation_matrix
from jaxphylo.runtime.jobs import Job, Plan
from jaxphylo.structures.inputs import masked
from jaxphylo.structures.models.core3 import Constants, Core3Pair, Features, fitted_constants
from jaxphylo.structures.models.cs2012 import Cs2012Pair
from jaxphylo.structures.models.pair import (
    VAGUE_PRIOR,
    Chain,
    Matches,
    Pair,
    Path,
    Prior,
    expectations_program,
    jtt,
    log_posterior,
    log_rates,
)
from jaxphylo.structures.options import CS2012, RATES, PairOptions
from jaxphylo.structures.pair.superpositions import (
    IDENTITY,
    Atoms,
    Library,
    Motion,
    Pose,
    Poses,
    fragment_library,
)

# Rough posterior standard deviations for two globins, in the order of a point's coordinates.
SCALES = np.array([0.12, 0.3, 0.7, 0.1, 0.08, *[0.15] * 3, *[0.012] * 3])
MOST_MODES = 8
POINTS_PER_JOB = 8
# A band may lose this much of lnL.
BAND_LOSS = 0.01


@dataclass(frozen=True, eq=False)
class Target:
    """Two proteins' posterior.

    `fixed_columns` is the one alignment to use, in place of the sum over all. `constants` replace CORE3's.
    """

    first: Protein
    second: Protein
    options: PairOptions
    fixed_columns: Columns | None = None
    constants: Constants | None = None

    @property
    def has_structure(self) -> bool:
        """Whether coordinates are used, which needs both proteins to have them."""
        known = self.first.coordinates is not None and self.second.coordinates is not None
        return known and not self.options.sequence_only

    @property
    def rates(self) -> tuple[str, ...]:
        return RATES if self.has_structure else RATES[:3]

    @property
    def free_rates(self) -> list[str]:
        return [name for name in self.rates if name not in self.options.fixed]

    @cached_property
    def centres(self) -> Float[np.ndarray, "2 3"]:
        """Each chain's origin. Centring the second changes nothing, since its translation is free."""
        if not self.has_structure:
            return np.zeros((2, 3))
        first, second = (np.mean(np.asarray(protein.coordinates), 0) for protein in (self.first, self.second))
        return np.stack([first if self.options.centre else np.zeros(3), second])

    @cached_property
    def atoms(self) -> list[Atoms]:
        """Each chain's Cα coordinates, about its origin."""
        return [
            protein.coordinates - centre if self.has_structure else np.zeros((len(protein), 3))
            for protein, centre in zip((self.first, self.second), self.centres, strict=True)
        ]

    @cached_property
    def library(self) -> Library:
        """The candidate superpositions."""
        return fragment_library(*self.atoms) if self.has_structure else Library(IDENTITY[None], False)

    @cached_property
    def pair(self) -> Pair:
        """The arrays that the chosen model takes."""
        lengths = padded_lengths(len(self.first), len(self.second))
        first, second = map(self._chain, (self.first, self.second), self.atoms, lengths)
        path = None if self.fixed_columns is None else Path.of(self.fixed_columns, lengths)
        counts = np.array([len(self.first), len(self.second)], np.int32)
        log_letters = np.array((first.letters.sum(0) + second.letters.sum(0)) @ np.log(jtt().frequencies))
        has_structure = np.array(float(self.has_structure))
        common = (first, second, counts, log_letters, jtt(), has_structure, self._prior(), path)
        if self.options.model == CS2012:
            return Cs2012Pair(*common)
        return Core3Pair(
            *common,
            constants=self.constants or fitted_constants(),
            band=whole_band(*lengths),
            features=(Features.of(first), Features.of(second)),
            recentred=np.array(float(self.options.centre)),
            aligning=np.zeros(()),
        )

    def _chain(self, protein: Protein, atoms: Atoms, length: int) -> Chain:
        sequence = "X" * len(protein) if self.options.structure_only else masked(protein)[0]
        letters = np.equal.outer(list(sequence), list(AMINO_ACIDS)).astype(float)
        return Chain(
            *(pad_to(each, (length, *each.shape[1:])) for each in (letters, atoms, np.ones(len(atoms))))
        )

    def _prior(self) -> Prior:
        given, fixed = self.options.priors or {}, self.options.fixed
        gammas = [given.get(name, VAGUE_PRIOR) if name in self.free_rates else (0, 0) for name in RATES]
        shapes, rates = np.array(gammas, float).T
        return Prior(shapes, rates, np.array("lambda" in fixed and "mu" not in fixed))

    @cached_property
    def density(self) -> Density:
        return self.density_of(self.pair)

    def density_of(self, pair: Pair) -> Density:
        """Return the posterior density of a variant of `self.pair`, such as one in a band."""
        t, birth, death, sigma2, theta = (name in self.free_rates for name in RATES)
        free = [t, birth and death, birth or death, sigma2, theta, *[self.has_structure] * 6]
        scales = np.where(free, SCALES, 0)
        return Density(
            log_posterior,
            pair,
            scales,
            pair.working_bytes,
            WITH_ROTATION,
            MOST_MODES,
            pair.perturbation_shape,
        )

    def evaluate(self, points: Points, pair: Pair) -> Plan[tuple[Float[np.ndarray, " points"], Matches]]:
        """Return the log posterior at the points, and the match probabilities averaged over them."""
        if self.has_structure and pair.can_band:
            # The optimiser will keep to a band, so its program need not be compiled for all the cells.
            values, expected = yield from _expectations(points, pair)
        else:
            states, expected = yield from self.density_of(pair).evaluate(points)
            values = states.value
        return values, np.clip(np.nan_to_num(pair.match_probabilities(expected)), 0, 1)

    def rates_at(self, points: Float[np.ndarray, "*batch 12"]) -> dict[str, Float[np.ndarray, "*batch"]]:
        """Return the model's rates by name, and σ²t."""
        values = np.exp(log_rates(points, self.pair.prior))
        rates = {name: values[..., index] for index, name in enumerate(self.rates)}
        if self.has_structure:
            rates["sigma2_t"] = rates["sigma2"] * rates["t"]
        return rates

    def motion(self, pose: Pose) -> Motion:
        """Return a pose as the motion that takes the second chain's own coordinates to the first's."""
        rotation = rotation_matrix(pose[3:])
        return Motion(rotation, pose[:3] + self.centres[0] - rotation @ self.centres[1])

    def starts(self, poses: Poses, t: float = 1.5, mu_t: float = 0.07) -> Points:
        """Return points at these poses, with the fixed rates and the others as for distant relatives."""
        fixed, length = self.options.fixed, (len(self.first) + len(self.second)) / 2
        t, k = fixed.get("t", t), length / (length + 1)
        if "lambda" in fixed and "mu" in fixed:
            k = fixed["lambda"] / fixed["mu"]
        variance = np.mean(np.concatenate(self.atoms) ** 2) + 1
        sigma2 = fixed.get("sigma2", 2 * variance * fixed["theta"] if "theta" in fixed else 3 / t)
        indel_rate = fixed.get("mu", fixed.get("lambda", mu_t / t))
        logs = np.log([t, indel_rate, k / (1 - k), sigma2, fixed.get("theta", sigma2 / (2 * variance))])
        return np.hstack([np.tile(logs, (len(poses), 1)), poses])

    def generator(self) -> np.random.Generator:
        """Return a new random generator, whose seed depends on the options and on the proteins' content."""
        content = (int(each.fingerprint[:16], 16) for each in (self.first, self.second))
        return np.random.default_rng([self.options.seed, *content])


def expectations_job(points: Points, pair: Pair) -> Job:
    """Return the job that evaluates a pair over all its cells, at up to `POINTS_PER_JOB` points."""
    arguments = pair, pad_to(points, (POINTS_PER_JOB, points.shape[1])), len(points)
    return Job(expectations_program, (), arguments, pair.working_bytes)


def _expectations(points: Points, pair: Pair) -> Plan[tuple[Float[np.ndarray, " points"], np.ndarray]]:
    """Return the log posterior at the points, and the mean of its gradients in the perturbation."""
    parts = np.array_split(points, -(-len(points) // POINTS_PER_JOB))
    answers = yield [expectations_job(part, pair) for part in parts]
    values = np.concatenate([found[: len(part)] for (found, _), part in zip(answers, parts, strict=True)])
    return values, np.sum([total for _, total in answers], 0) / max(np.isfinite(values).sum(), 1)


def padded_lengths(first: int, second: int) -> tuple[int, int]:
    """Round up to sizes about a quarter apart. Similar lengths take the larger, so few shapes compile."""
    sizes = fine_bucket(first, 32), fine_bucket(second, 32)
    return (max(sizes), max(sizes)) if max(sizes) <= max(1.7 * min(sizes), 96) else sizes
