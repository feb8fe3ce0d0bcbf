"""Challis & Schmidler's (2012) model: substitutions, atoms that drift at one rate, and TKF91 indels."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxphylo.core.pairwise import DELETE, INSERT, MATCH, Columns, matched_pairs
from jaxphylo.kernels.arrays import Reals
from jaxphylo.kernels.class_hmm import LEAST_LOG_ODDS
from jaxphylo.kernels.loops import inner_products
from jaxphylo.kernels.pair_hmm import EMPTY, Cells, log_partial_sums, log_sum_over_alignments
from jaxphylo.kernels.rotations import rotation_matrix
from jaxphylo.structures.models.pair import (
    LOG_T,
    LOGIT_K,
    ROTATION,
    TRANSLATION,
    Matches,
    Pair,
    Point,
    call_compiled,
    log_rates,
    log_substitution_odds,
)


class Tkf91(NamedTuple):
    """The logs of k = λ/μ and of Thorne, Kishino & Felsenstein's α, β and γ, each with its complement."""

    k: Array
    not_k: Array
    alpha: Array
    not_alpha: Array
    beta: Array
    not_beta: Array
    gamma: Array
    not_gamma: Array

    @classmethod
    def of(cls, mu_t: Float[Array, ""], logit_k: Float[Reals, ""]) -> "Tkf91":
        k, not_k = jax.nn.sigmoid(logit_k), jax.nn.sigmoid(-logit_k)
        lost, shrunk = -jnp.expm1(-mu_t), -jnp.expm1(-not_k * mu_t)
        mu_b = shrunk / (not_k + k * shrunk)
        gamma = jnp.maximum(1 - mu_b / lost, 1e-300)
        logs = jnp.log(
            jnp.stack([k, not_k, lost, k * mu_b, not_k / (not_k + k * shrunk), gamma, mu_b / lost])
        )
        return cls(logs[0], logs[1], -mu_t, *logs[2:])

    def log_transitions(self) -> Float[Array, "3 4"]:
        """From each kind of column to the next, or to the end. The start behaves as a match."""

        def row(insert: Array, no_insert: Array) -> Array:
            onward = no_insert + self.k
            return jnp.stack([onward + self.alpha, onward + self.not_alpha, insert, no_insert + self.not_k])

        usual = row(self.beta, self.not_beta)
        return jnp.stack([usual, row(self.gamma, self.not_gamma), usual])

    def log_cell_weights(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Weigh a match, and a deletion followed by an insertion, where each residue has weight β.

        Between two such cells there is only one path, insertions and then deletions, so one state is enough.
        """
        common = self.k + self.not_beta - 2 * self.beta
        return common + self.alpha, common + self.not_alpha + self.gamma


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Cs2012Pair(Pair):
    """A pair under CS2012. Its sum visits every cell, which is quicker than CORE3's even in a band."""

    classes = 1

    def log_likelihood(self, point: Point, perturbation: ArrayLike = 0.0) -> Float[Array, ""]:
        if self.path is not None:
            rows, columns, unmatched = self._emissions(point)
            partners, transitions, _ = self.path
            matches = ((partners >= 0)[:, None] * rows * columns[partners]).sum()
            return unmatched + matches + (transitions * self._indels(point).log_transitions()).sum()
        matches, replacement, rest = self._cell_weights(point, perturbation)
        present = self.first.present[:, None] * self.second.present > 0
        return rest + log_sum_over_alignments(jnp.where(present, matches + (replacement - 1), EMPTY))

    @property
    def perturbation_shape(self) -> tuple[int, ...]:
        return self.padded_lengths

    @property
    def working_bytes(self) -> int:
        rows, columns = self.padded_lengths
        return 8 * 8 * rows * (rows + columns)

    def match_probabilities(self, gradient: Float[np.ndarray, "rows columns"]) -> Matches:
        n, m = self.lengths
        if self.path is None:
            return gradient[None, :n, :m]
        matches = np.zeros((1, n, m))
        matches[:, *matched_pairs(np.asarray(self.path.kinds))] = 1
        return matches

    def draw_columns(self, point: Point, random: np.random.Generator) -> Columns:
        """Draw an alignment by stochastic traceback, from the last column to the first."""
        matches, replacement, log_sums = call_compiled(Cs2012Pair._weights_and_sums, self, point)
        (i, j), columns, deleted = self.lengths, [], 0
        while i and j:
            # Residue i is deleted, or is in the last cell used, and then come insertions and deletions.
            in_cell = np.log(matches[i - 1, :j] + replacement + 1e-300) + log_sums[i - 1, :j]
            way = int(np.argmax(np.append(in_cell, log_sums[i - 1, j]) + random.gumbel(size=j + 1)))
            if way == j:
                deleted += 1
            else:
                is_match = random.random() * (matches[i - 1, way] + replacement) < matches[i - 1, way]
                columns += [DELETE] * deleted + [INSERT] * (j - 1 - way)
                columns += [MATCH] if is_match else [INSERT, DELETE]
                j, deleted = way, 0
            i -= 1
        return np.array([*columns, *[DELETE] * (deleted + i), *[INSERT] * j][::-1])

    def _weights_and_sums(self, point: Point) -> tuple[Cells, Array, Array]:
        matches, replacement, _ = self._cell_weights(point)
        return matches, replacement, jnp.pad(log_partial_sums(matches + replacement - 1), (1, 0))

    def _indels(self, point: Point) -> Tkf91:
        return Tkf91.of(jnp.exp(point[LOG_T] + log_rates(point, self.prior)[2]), point[LOGIT_K])

    def _emissions(self, point: Point) -> tuple[Float[Array, "rows 25"], Float[Array, "columns 25"], Array]:
        """Return two factors of the matches' log odds, and the log emission of all residues alone."""
        first, second = self.first, self.second
        t, _, _, sigma2, theta = jnp.unstack(jnp.exp(log_rates(point, self.prior)))
        moved = second.atoms @ rotation_matrix(point[ROTATION]).T + point[TRANSLATION]
        first_squares, second_squares = ((atoms**2).sum(1, keepdims=True) for atoms in (first.atoms, moved))

        # The Ornstein–Uhlenbeck process's equilibrium variance, correlation ρ, and 1 − ρ².
        variance, rho, residual = sigma2 / (2 * theta), jnp.exp(-theta * t), -jnp.expm1(-2 * theta * t)
        coupling = self.has_structure * rho / (variance * residual)
        of_first = -rho * coupling / 2 * first_squares - self.has_structure * 1.5 * jnp.log(residual)
        of_second = -rho * coupling / 2 * second_squares
        letters = first.letters @ log_substitution_odds(t, self.spectrum)
        rows = jnp.hstack([letters, coupling * first.atoms, of_first, jnp.ones_like(of_first)])
        columns = jnp.hstack([second.letters, moved, jnp.ones_like(of_second), of_second])

        squares = (first.present @ first_squares + second.present @ second_squares)[0]
        return rows, columns, self.log_unmatched(squares, variance)

    def _cell_weights(self, point: Point, perturbation: ArrayLike = 0.0) -> tuple[Cells, Array, Array]:
        """Weigh each cell as a match and as a deletion with insertion; also return the log of the rest."""
        rows, columns, unmatched = self._emissions(point)
        indels, residues = self._indels(point), self.counts.sum()
        match, replacement = indels.log_cell_weights()
        rest = unmatched + indels.not_k + indels.not_beta + residues * indels.beta
        log_odds = jnp.maximum(inner_products(rows, columns) + match, LEAST_LOG_ODDS)
        return jnp.exp(log_odds + perturbation), jnp.exp(replacement), rest
