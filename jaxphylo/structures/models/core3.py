"""The model CORE3: three classes of drift that persist along the chain, and gaps that open in loose regions.

docs/structural-models.md has the equations. Drift and gaps depend on t only through σ²t, θt and (λ + μ)t, and
nothing depends on which protein is first.
"""

import json
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.resources import files
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxphylo.core.pairwise import DELETE, END, INSERT, MATCH, Columns, matched_pairs
from jaxphylo.core.protein import LONGEST_LINK
from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.bands import (
    BLOCK,
    Band,
    ByCell,
    ByLane,
    Table,
    along_band,
    band_around,
    bilinear_forms,
    by_cell,
)
from jaxphylo.kernels.class_hmm import (
    LEAST_LOG_ODDS,
    Transitions,
    log_sum_along_path,
    log_sum_over_paths,
    onward_weights,
)
from jaxphylo.kernels.loops import take
from jaxphylo.kernels.rotations import rotation_matrix
from jaxphylo.structures.models.pair import (
    LOGIT_K,
    ROTATION,
    TRANSLATION,
    Chain,
    Matches,
    Pair,
    Point,
    Spectrum,
    call_compiled,
    log_rates,
    log_substitution_odds,
)

CLASSES = 3
# The kind of column that each state emits.
KINDS = np.array([MATCH] * CLASSES + [DELETE, INSERT])
# In Å², for each coordinate's difference: two structures that each err by 0.14 Å. Without it, close pairs
# would have a class narrower than their errors, and a mode for every subset that happens to agree.
NOISE = 0.04
# A band takes in every match that is this probable.
LIKELY = 1e-5
BAND_WIDTHS = (24, 64, 192)

# A residue's features are its coordinates, 1, its squared distance from the origin, its dihedral's cosine and
# sine, and whether that is known. A match's log odds are a bilinear form in its two residues' features.
_COORDINATES, (_ONE, _SQUARE, _COSINE, _SINE, _KNOWN) = np.eye(3, 8), np.eye(8)[3:]
# A residue's code is 0 in padding, 1 if it is unknown, and from 2 for the amino acids.
CODES = 22


class Constants(NamedTuple):
    """What is fitted once, to many families. The classes run from rigid to loose; a fourth entry is a gap's.

    `dihedral_concentration` and `power` serve only in aligning.
    """

    drift: Float[Reals, "3"]
    following: Float[Reals, "3 3"]
    after_gap: Float[Reals, "3"]
    opening: Float[Reals, "4"]
    extension: Float[Reals, ""]
    ending: Float[Reals, "4"]
    start: Float[Reals, "4"]
    dihedral_concentration: Float[Reals, "3"]
    power: Float[Reals, ""]

    def transitions(self, indels: Float[Reals, ""], logit_k: Float[Reals, ""]) -> Transitions:
        """Return the HMM's transition probabilities, where `indels` is (λ + μ)t.

        Both kinds of gap are alike.
        """
        opening, ending, start, into_class = (
            jnp.concatenate([each[:CLASSES], gap, gap])
            for each, gap in (
                (self.opening, self.opening[CLASSES:]),
                (self.ending, self.ending[CLASSES:]),
                (self.start, self.start[CLASSES:] / 2),
                (self.following, self.after_gap[None]),
            )
        )
        is_gap, hazard = KINDS != MATCH, indels * opening[:, None]
        unextended = (
            jnp.exp(-hazard) * jnp.pad(into_class, ((0, 0), (0, 2))) - jnp.expm1(-hazard) * is_gap / 2
        )
        extends, end_odds = self.extension * is_gap[:, None], ending * jnp.exp(-logit_k)
        between = ((1 - extends) * unextended + extends * np.eye(len(KINDS))) / (1 + end_odds[:, None])
        return Transitions(start, between, end_odds / (1 + end_odds))


class Features(NamedTuple):
    """One chain's residues as the model reads them: a row for each feature, and a last one of codes."""

    table: Float[Reals, "9 residues"]
    totals: Float[Reals, "8"]

    @classmethod
    def of(cls, chain: Chain, dihedrals: Float[Reals, "2 residues"] | None = None) -> "Features":
        """Tabulate a chain, with the cosines and sines of its dihedrals if they are to be evidence."""
        atoms, present = chain.atoms.T, chain.present
        cosines, sines = np.zeros((2, len(present))) if dihedrals is None else dihedrals
        codes = present + chain.letters @ np.arange(1, CODES - 1)
        table = np.vstack([atoms, present, (atoms**2).sum(0), cosines, sines, cosines**2 + sines**2, codes])
        return cls(table, table[:-1].sum(1))

    @property
    def dihedrals(self) -> Float[Reals, "2 residues"]:
        return self.table[5:7]


@cache
def fitted_constants() -> Constants:
    """Read the constants that scripts/train_structures.py fitted."""
    stored = json.loads((files("jaxphylo") / "data" / "CORE3.json").read_text("utf-8"))
    return Constants(**{name: np.array(value, float) for name, value in stored.items()})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Core3Pair(Pair):
    """A pair under CORE3. Its switches are arrays of 1 or 0, so that one program serves every use.

    Attributes:
        band: The cells that the sum visits.
        features: Each chain's. Dihedrals count the coordinates a second time, so are zero in the posterior.
        recentred: The equilibrium distribution lies about both chains' centroid, and not the origin.
        aligning: A match's odds ignore its place in the equilibrium distribution, and are tempered.
    """

    constants: Constants
    band: Band
    features: tuple[Features, Features]
    recentred: Float[Reals, ""]
    aligning: Float[Reals, ""]

    classes = CLASSES

    def log_likelihood(self, point: Point, perturbation: ArrayLike = 0.0) -> Float[Array, ""]:
        odds, transitions, rest = self._terms(point)
        if self.path is None:
            return rest + log_sum_over_paths(odds + perturbation, transitions, *self._extent)
        odds = jnp.maximum(odds[0, 0], LEAST_LOG_ODDS) + perturbation
        return rest + log_sum_along_path(odds.T, (self.path.kinds[:, None] == KINDS) * 1.0, transitions)

    @property
    def perturbation_shape(self) -> tuple[int, ...]:
        if self.path is None:
            return len(self.band.offsets), BLOCK, CLASSES, len(self.band.lanes)
        return CLASSES, sum(self.padded_lengths)

    @property
    def working_bytes(self) -> int:
        return 8 * 9 * int(np.prod(self.perturbation_shape))

    def match_probabilities(self, gradient: Float[np.ndarray, "..."]) -> Matches:
        if self.path is None:
            return by_cell(gradient, self.band, *self.lengths)
        kinds, matches = np.asarray(self.path.kinds), np.zeros((CLASSES, *self.lengths))
        matches[:, *matched_pairs(kinds)] = gradient[:, kinds == MATCH]
        return matches

    def draw_columns(self, point: Point, random: np.random.Generator) -> Columns:
        """Draw an alignment one state at a time, from the first column to the last."""
        transitions, weights = call_compiled(Core3Pair._onward_weights, self, point)
        n, m = self.lengths
        onward = by_cell(weights, self.band, n + 1, m + 1)
        probabilities, columns, i, j = transitions.start @ transitions.between, [], 0, 0
        while i < n or j < m:
            cumulative = np.cumsum(probabilities * onward[:, i, j])
            state = np.searchsorted(cumulative, random.random() * cumulative[-1], side="right")
            columns.append(column := KINDS[state])
            probabilities, i, j = transitions.between[state], i + (column != INSERT), j + (column != DELETE)
        return np.array(columns)

    @property
    def can_band(self) -> bool:
        return self.path is None and bool(self._narrower_widths)

    @property
    def _narrower_widths(self) -> tuple[int, ...]:
        """The widths of band that would save a third of the work. There are none within a band."""
        lanes = len(self.band.lanes)
        return tuple(width for width in BAND_WIDTHS if 1.5 * width < lanes and lanes > self.padded_lengths[0])

    def banded(self, matches: Matches) -> Self:
        if not self.can_band:
            return self
        band = band_around(matches.sum(0) > LIKELY, len(self.band.offsets), self._narrower_widths)
        return replace(self, band=band) if band else self

    def with_dihedrals(self) -> Self:
        first, second = (Features.of(chain, _dihedrals(chain)) for chain in (self.first, self.second))
        return replace(self, features=(first, second))

    def with_chains(self, first: Chain, second: Chain) -> Self:
        features = (
            Features.of(first, self.features[0].dihedrals),
            Features.of(second, self.features[1].dihedrals),
        )
        return replace(self, first=first, second=second, features=features)

    def tempered(self) -> Self:
        return replace(self, aligning=np.ones(()))

    def _onward_weights(self, point: Point) -> tuple[Transitions, Float[Array, "blocks block states lanes"]]:
        odds, transitions, _ = self._terms(point)
        return transitions, onward_weights(odds, transitions, *self._extent)

    @property
    def _extent(self) -> tuple[Int[Array, " blocks"], Int[Array, "2"]]:
        """The band's offsets and the chains' lengths, as the kernel takes them."""
        return jnp.asarray(self.band.offsets), jnp.asarray(self.counts)

    # So that it is traced once for all the programs that call it.
    @jax.jit
    def _terms(self, point: Point) -> tuple[Array, Transitions, Array]:
        """Return each match's log odds by class, the transitions, and the log of the rest."""
        t, birth, death, sigma2, theta = jnp.unstack(jnp.exp(log_rates(point, self.prior)))
        constants, (first, second), (n, m) = self.constants, self.features, self.counts

        # Linear maps from each chain's features to its atoms, as measured from the equilibrium's centre.
        translation = point[TRANSLATION, None]
        centre = translation * (self.recentred * m / (n + m))
        x = _COORDINATES - centre * _ONE
        y = (
            jnp.pad(rotation_matrix(point[ROTATION]), ((0, 0), (0, len(_ONE) - 3)))
            + (translation - centre) * _ONE
        )
        # |Ra + s|² = |a|² + 2s·Ra + |s|², and the same with no rotation.
        x_squared = _SQUARE - (centre * x).sum(0) * (2 - _ONE)
        y_squared = _SQUARE + ((translation - centre) * y).sum(0) * (2 - _ONE)
        products = (x[:, :, None] * y[:, None]).sum(0)
        squared_distances = x_squared[:, None] * _ONE + _ONE[:, None] * y_squared - 2 * products

        # The Ornstein–Uhlenbeck process's equilibrium variance, and each class's correlation ρ and 1 − ρ².
        variance = sigma2 / (2 * theta)
        decay = theta * t * constants.drift[:, None, None] + NOISE / (2 * variance)
        rho, not_rho = jnp.exp(-decay), -jnp.expm1(-decay)
        residual = not_rho * (1 + rho)
        coupling = self.has_structure * rho / (variance * residual)
        products += self.aligning * (3 * variance * np.diag(_ONE) - products)
        forms = (
            coupling * (not_rho * products - rho / 2 * squared_distances)
            - self.has_structure * 1.5 * jnp.log(residual) * np.diag(_ONE)
            + _dihedral_forms(constants.dihedral_concentration[:, None, None])
        )

        power = 1 + self.aligning * (constants.power - 1)
        rows, cells = self._in_cells(first.table, second.table)
        codes = (CODES * rows[:, None, -1] + cells[:, :, -1]).astype(jnp.int32)
        odds = bilinear_forms(power * forms, rows, cells, reverse_only=self.path is None)
        odds += power * _log_letter_odds(t, self.spectrum, codes)
        transitions = constants.transitions((birth + death) * t, point[LOGIT_K])
        tempered = Transitions(*((each + 1e-300) ** power for each in transitions))
        squares = (x_squared * first.totals + y_squared * second.totals).sum()
        return odds, tempered, self.log_unmatched(squares, variance)

    def _in_cells(self, first: Table, second: Table) -> tuple[ByLane, ByCell]:
        """Lay out the chains' features by the band's cells, or by the path's columns as one diagonal."""
        if self.path is None:
            return along_band(first, second, self.band)
        kinds = self.path.kinds
        i, j = (jnp.maximum(jnp.cumsum((kinds != gap) & (kinds != END)) - 1, 0) for gap in (INSERT, DELETE))
        return take(first.T, i).T[None], take(second.T, j).T[None, None]


def _look_up_letter_odds(t: Array, spectrum: Spectrum, codes: Int[Array, "*batch lanes"]) -> Array:
    """Return the log odds of residues with the codes a and b, given as 22a + b. Padding matches nothing."""
    padding = np.pad(np.zeros((CODES - 1, CODES - 1)), (1, 0), constant_values=-1e4)
    # After a pad, in place of these products, XLA would compute the table's entry again for each cell.
    letters = np.eye(CODES, 20, -2)
    table = letters @ log_substitution_odds(t, spectrum) @ letters.T + padding
    return take(table.ravel(), codes)[..., None, :]


_log_letter_odds = jax.custom_jvp(_look_up_letter_odds)


@_log_letter_odds.defjvp
def _log_letter_odds_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The derivative in one number is a second look-up; in reverse it would be a slow scatter.
    t, spectrum, codes = primals
    look_up = partial(_look_up_letter_odds, spectrum=spectrum, codes=codes)
    value, slope = jax.jvp(look_up, (t,), (jnp.ones_like(t),))
    return value, slope * tangents[0]


def _dihedrals(chain: Chain) -> Float[np.ndarray, "2 residues"]:
    """Return each Cα dihedral's cosine and sine, over residues i − 1 to i + 2; 0 at ends and breaks."""
    links = np.diff(chain.atoms[: int(chain.present.sum())], axis=0)
    lengths, normals = np.linalg.norm(links, axis=1), np.cross(links[:-1], links[1:])
    angles = np.arctan2(
        (links[:-2] * normals[1:]).sum(1) * lengths[1:-1], (normals[:-1] * normals[1:]).sum(1)
    )
    longest = np.maximum(np.maximum(lengths[:-2], lengths[1:-1]), lengths[2:])
    # Without a structure, all of a chain's atoms are at the origin.
    known = (longest > 0) & (longest < LONGEST_LINK)
    found = np.zeros((2, len(chain.atoms)))
    found[:, 1 : 1 + len(angles)] = np.array([np.cos(angles), np.sin(angles)]) * known
    return found


def _dihedral_forms(concentrations: Float[Reals, "3 1 1"]) -> Float[Array, "3 8 8"]:
    """Return the log odds of two dihedrals' difference in each class, von Mises against uniform, as forms."""
    log_bessel = jnp.log(jax.lax.bessel_i0e(concentrations)) + concentrations
    return concentrations * np.diag(_COSINE + _SINE) - log_bessel * np.diag(_KNOWN)
