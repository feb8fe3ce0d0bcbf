"""Rate matrices of codons, at ω = 1. A model's distribution of ω then scales their nonsynonymous changes."""

from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxphylo.core.states import AMINO_ACIDS, codon_space, protein_space
from jaxphylo.models.nucleotide import BASES, IS_TRANSITION, KAPPA, exchangeabilities_against, symmetric
from jaxphylo.models.parameters import Parameter, Params
from jaxphylo.models.rate_model import CODON_SCHEMES, BuiltIn, Frequencies, RateFunction, RateModel, Rates

COUNTED_SCHEMES = tuple(scheme for scheme in CODON_SCHEMES if scheme != "free")
DOUBLE = "double_changes"


class Codons(NamedTuple):
    """Tables of the sense codons in TCAG order, and of the changes from one to another."""

    bases: Int[np.ndarray, "codons 3"]  # T, C, A, G as 0 to 3
    amino_acids: Bool[np.ndarray, "codons 20"]  # in the order ARNDCQEGHILKMFPSTWYV
    differences: Int[np.ndarray, "codons codons"]  # the number of bases that change
    transition: Bool[np.ndarray, "codons codons"]  # every base that changes makes a transition
    nonsynonymous: Bool[np.ndarray, "codons codons"]


@cache
def codons(code: int = 1) -> Codons:
    """Return the tables of an NCBI genetic code."""
    space = codon_space(code)
    bases = np.array([[BASES.index(base) for base in codon] for codon in space.states])
    return Codons(
        bases,
        np.equal.outer(space.amino_acids, list(AMINO_ACIDS)),
        (bases[:, None] != bases).sum(-1),
        IS_TRANSITION[bases[:, None], bases].all(-1),
        space.same_amino_acid == 0,
    )


def _single_changes(kappa: Array, table: Codons) -> Float[Array, "codons codons"]:
    return (table.differences == 1) * jnp.where(table.transition, kappa, 1)


def _gy94(params: Params, frequencies: Frequencies, table: Codons) -> Rates:
    return _single_changes(params["kappa"], table) * frequencies, frequencies


@cache
def GY94(code: int = 1) -> RateModel:
    """Make the matrix of codeml's models (Goldman & Yang 1994): π(new codon), times κ for a transition."""
    return BuiltIn("GY94", codon_space(code), {"kappa": KAPPA}, _gy94, codons(code))


def _m6(params: Params, frequencies: Frequencies, table: Codons) -> Rates:
    members = table.amino_acids * frequencies[:, None]
    lumped = members.sum(0)
    flux = members.T @ _single_changes(params["kappa"], table) @ members
    return flux / jnp.where(lumped > 0, lumped, 1)[:, None], lumped


@cache
def M6(code: int = 1) -> RateModel:
    """Make GY94 lumped to amino acids (Yang, Nielsen & Hasegawa 1998), in which ω cancels."""
    model = BuiltIn("M6", protein_space(), {"kappa": KAPPA}, _m6, codons(code), COUNTED_SCHEMES)
    model.counted_space = codon_space(code)
    return model


_FIVE_PAIRS, _PLACES = exchangeabilities_against("AG", [0.4, 0.4, 0.4, 1, 0.4])


def _mg94(params: Params, frequencies: Frequencies, constants: tuple[Codons, Array]) -> Rates:
    """Multiply exchangeability × the new base's frequency over the positions that change."""
    table, by_position = constants
    base_frequencies = by_position @ frequencies
    base_frequencies /= base_frequencies.sum(1, keepdims=True)
    # By position, from base and to base. A base that stays has the factor 1.
    factors = jnp.where(
        np.eye(4), 1, symmetric(params["exchangeabilities"], _PLACES) * base_frequencies[:, None]
    )
    one_hot = table.bases.T[..., None] == np.arange(4)
    first, second, third = one_hot @ factors @ one_hot.mT
    by_hits = jnp.array([0.0, 1.0, params.get("delta", 0.0), params.get("psi", 0.0)])
    # These are `frequencies` again, unless a user gave some that are not a product over positions.
    stationary = (one_hot * base_frequencies[:, None]).sum(-1).prod(0)
    return by_hits[table.differences] * first * second * third, stationary / stationary.sum()


@cache
def MG94(code: int = 1, hits: int = 1) -> RateModel:
    """Make HyPhy's MG94×GTR (Muse & Gaut 1994), in which up to `hits` bases change at once."""
    multiple = {"delta": Parameter(0.05, 0, information=0.005), "psi": Parameter(0.05, 0, information=2e-4)}
    parameters = {"exchangeabilities": _FIVE_PAIRS} | dict(list(multiple.items())[: hits - 1])
    name = "MG94" if hits == 1 else f"MG94-{hits}H"
    constants = (codons(code), _position_frequencies(codons(code)))
    model = BuiltIn(name, codon_space(code), parameters, _mg94, constants, ("cf3x4", "f3x4", "f1x4", "equal"))
    model.default_scheme = "cf3x4"
    return model


def _position_frequencies(table: Codons) -> Float[np.ndarray, "3 4 codons"]:
    """Make the map that recovers each position's base frequencies, up to a factor, from their products.

    It sums over the codons in which any base at that position makes sense, since stops are left out. The
    other codons count only if all of those have frequency zero.
    """
    differs = table.bases[:, None] != table.bases
    has_all_four = (differs & (table.differences == 1)[..., None]).sum(1) == 3
    return (table.bases.T[:, None] == np.arange(4)[:, None]) * np.where(has_all_four.T[:, None], 1, 1e-30)


def _mutation_selection(params: Params, frequencies: Frequencies, constants: tuple[Codons, Array]) -> Rates:
    """Multiply HKY's rate of mutation by the relative chance of fixation.

    Codons have the same fitness where `same_fitness` says so, and together their observed frequency.
    """
    table, same_fitness = constants
    log_biases = jnp.log(params["mutation"])[table.bases]
    neutral = jnp.exp(log_biases.sum(1))
    weights = (same_fitness @ frequencies) / (same_fitness @ neutral)
    fitness = jnp.log(jnp.where(weights > 0, weights, 1))
    gain = fitness - fitness[:, None]
    # The chance of fixation, against a neutral mutation's, is S / (1 − exp(−S)), which is 0 / 0 at S = 0.
    safe = jnp.where(jnp.abs(gain) < 1e-6, 1, gain)
    fixation = jnp.where(jnp.abs(gain) < 1e-6, 1 + gain / 2, -safe / jnp.expm1(-safe)) * (weights > 0)
    new_base = jnp.exp(((table.bases[:, None] != table.bases) * log_biases).sum(-1))
    return _single_changes(params["kappa"], table) * new_base * fixation, neutral * weights


def _fmutsel(name: str, code: int, same_fitness: np.ndarray, schemes: tuple[str, ...]) -> RateModel:
    mutation = Parameter(
        shape=4, simplex=True, labels=[f"mutation_{base}" for base in BASES], information=0.05
    )
    parameters, constants = {"kappa": KAPPA, "mutation": mutation}, (codons(code), same_fitness)
    model = BuiltIn(name, codon_space(code), parameters, _mutation_selection, constants, schemes)
    model.default_scheme, model.scheme_for_proteins = "f61", "amino"
    return model


@cache
def FMutSel(code: int = 1) -> RateModel:
    """Make Yang and Nielsen's (2008) mutation-selection model, with a fitness for each codon."""
    return _fmutsel("FMutSel", code, np.eye(len(codons(code).bases)), CODON_SCHEMES)


@cache
def FMutSel0(code: int = 1) -> RateModel:
    """Make Yang and Nielsen's (2008) mutation-selection model, with a fitness for each amino acid."""
    return _fmutsel("FMutSel0", code, codon_space(code).same_amino_acid, COUNTED_SCHEMES)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _WithDoubleChanges:
    """A matrix's function, with changes of two bases at once in proportion to the new codon's frequency."""

    function: RateFunction

    def __call__(self, params: Params, given: Frequencies, constants: tuple[PyTree, Array]) -> Rates:
        own = {name: value for name, value in params.items() if name != DOUBLE}
        rates, frequencies = self.function(own, given, constants[0])
        rates, doubles = jnp.where(constants[1] > 0, rates, 0), (constants[1] == 2) * frequencies
        flux, double_flux = (frequencies @ each.sum(1) for each in (rates, doubles))
        return rates + params[DOUBLE] * flux / (double_flux + 1e-100) * doubles, frequencies


def with_double_changes(model: RateModel) -> RateModel:
    """Add double changes to a codon matrix with no parameter for them, as a ratio to its own changes."""
    if model.parameters.keys() & {DOUBLE, "delta"}:
        return model
    other = copy(model)
    other.properties = model.properties
    other.function = _WithDoubleChanges(model.function)
    other.constants = (model.constants, codons(model.space.code).differences)
    other.parameters = model.parameters | {DOUBLE: Parameter(0.01, 0, 10, information=0.005)}
    return other
