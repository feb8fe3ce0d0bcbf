"""Two proteins under Challis & Schmidler's (2012) model: TKF91 indels, substitutions, and drifting atoms.

A point is [log t, log μ, logit λ/μ, log σ², log θ, the translation, the rotation's quaternion]. Where λ is
fixed, log λ stands in the place of log μ.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxphylo.kernels.pair_hmm import EMPTY, log_sum_over_alignments
from jaxphylo.kernels.rotations import Reals, namespace, rotation_matrix
from jaxphylo.models.indels import links, log_cell_weights, log_transitions
from jaxphylo.models.process import rate_matrix, spectrum_of
from jaxphylo.models.substitution import Model

# The shape and rate of the paper's gamma prior on each.
VAGUE_PRIOR = (1.01, 0.01)
TRANSLATION, ROTATION, POSE = slice(5, 8), slice(8, 12), slice(5, 12)

Point = Float[Array, "12"]


class Chain(NamedTuple):
    """`letters` is one-hot, and zero where the residue is unknown or padding."""

    letters: Float[Reals, "residues 20"]
    atoms: Float[Reals, "residues 3"]
    present: Float[Reals, " residues"]


class Spectrum(NamedTuple):
    """P(a → b; t) / π(b) = Σ vectors[a, k] × vectors[b, k] × exp(values[k] × t)."""

    frequencies: Float[Reals, "20"]
    values: Float[Reals, "20"]
    vectors: Float[Reals, "20 20"]


class Path(NamedTuple):
    """One alignment: each first residue's partner or -1, and how often each transition occurs."""

    partners: Int[Reals, " residues"]
    transitions: Float[Reals, "3 4"]


class Prior(NamedTuple):
    """Gamma densities on the five rates. One that is fixed or unused has shape and rate zero."""

    shapes: Float[Reals, "5"]
    rates: Float[Reals, "5"]
    lambda_fixed: Bool[Reals, ""]


class Pair(NamedTuple):
    """`has_structure` is 1 or 0, so that one program serves every model. A `path` holds the alignment."""

    first: Chain
    second: Chain
    spectrum: Spectrum
    has_structure: Float[Reals, ""]
    prior: Prior
    path: Path | None = None


def spectrum(model: Model) -> Spectrum:
    frequencies = np.asarray(model.frequencies)
    rates = rate_matrix(np.zeros(0), model.terms(frequencies), np)
    return Spectrum(frequencies, *spectrum_of(rates, frequencies))


def log_rates(point: Float[Reals, "*batch 12"], prior: Prior) -> Float[Reals, "*batch 5"]:
    """Of t, λ, μ, σ² and θ."""
    xp = namespace(point)
    log_k = -xp.logaddexp(0, -point[..., 2])
    log_mu = point[..., 1] - prior.lambda_fixed * log_k
    return xp.stack([point[..., 0], log_mu + log_k, log_mu, point[..., 3], point[..., 4]], axis=-1)


def log_prior(point: Float[Reals, "*batch 12"], prior: Prior) -> Any:
    """Up to a constant, over the point's own coordinates. Their Jacobian is t λ μ σ² θ (1 − λ/μ)."""
    xp, logs = namespace(point), log_rates(point, prior)
    return (prior.shapes * logs - prior.rates * xp.exp(logs)).sum(-1) - xp.logaddexp(0, point[..., 2])


def _emissions(point: Point, pair: Pair) -> tuple[Float[Array, "rows 25"], Float[Array, "columns 25"], Array]:
    """Two factors whose product is each match's log odds, and every residue's log equilibrium emission."""
    first, second, (frequencies, values, vectors), has_structure, *_ = pair
    t, _, _, sigma2, theta = jnp.exp(log_rates(point, pair.prior))
    odds = jnp.diag(1 / frequencies) + (vectors * jnp.expm1(values * t)) @ vectors.T
    moved = second.atoms @ rotation_matrix(point[ROTATION]).T + point[TRANSLATION]
    first_squares, second_squares = ((atoms**2).sum(1, keepdims=True) for atoms in (first.atoms, moved))

    equilibrium, kept, forgotten = sigma2 / (2 * theta), jnp.exp(-theta * t), -jnp.expm1(-2 * theta * t)
    pull = has_structure * kept / (equilibrium * forgotten)
    own = -kept * pull / 2 * first_squares - has_structure * 1.5 * jnp.log(forgotten)
    rows = [first.letters @ jnp.log(jnp.maximum(odds, 1e-300)), pull * first.atoms, own, jnp.ones_like(own)]
    columns = [second.letters, moved, jnp.ones_like(second_squares), -kept * pull / 2 * second_squares]

    squares = (first.present @ first_squares + second.present @ second_squares)[0]
    count = first.present.sum() + second.present.sum()
    atoms = -squares / (2 * equilibrium) - 1.5 * count * jnp.log(2 * np.pi * equilibrium)
    letters = (first.letters.sum(0) + second.letters.sum(0)) @ jnp.log(frequencies)
    return jnp.hstack(rows), jnp.hstack(columns), letters + has_structure * atoms


def cell_weights(
    point: Point, pair: Pair, tilt: Any = 0.0
) -> tuple[Float[Array, "rows columns"], Array, Array]:
    """Each cell's weight as a match, any cell's as a deletion and insertion, and the log of all the rest."""
    rows, columns, unmatched = _emissions(point, pair)
    logs = _links(point, pair)
    match, replacement = log_cell_weights(logs)
    rest = (
        unmatched
        + logs.not_k
        + logs.not_beta
        + (pair.first.present.sum() + pair.second.present.sum()) * logs.beta
    )
    return jnp.exp(rows @ columns.T + match + tilt), jnp.exp(replacement), rest


def _links(point: Point, pair: Pair) -> Any:
    return links(jnp.exp(point[0] + log_rates(point, pair.prior)[2]), point[2])


def log_likelihood(point: Point, pair: Pair, tilt: Any = 0.0) -> Float[Array, ""]:
    """`tilt` is added to each match's log odds, so the gradient in it is the match probabilities."""
    if pair.path is not None:
        rows, columns, unmatched = _emissions(point, pair)
        partners, transitions = pair.path
        matches = ((partners >= 0)[:, None] * rows * columns[partners]).sum()
        return unmatched + matches + (transitions * log_transitions(_links(point, pair))).sum()
    matches, replacement, rest = cell_weights(point, pair, tilt)
    present = pair.first.present[:, None] * pair.second.present > 0
    return rest + log_sum_over_alignments(jnp.where(present, matches + (replacement - 1), EMPTY))


def log_posterior(point: Point, pair: Pair, tilt: Any = 0.0) -> Float[Array, ""]:
    return log_likelihood(point, pair, tilt) + log_prior(point, pair.prior)
