"""A rate matrix as a function of named parameters."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from jaxphylo.core.errors import InputError
from jaxphylo.core.states import StateSpace, codon_space, custom_space, protein_space, rotamer_space
from jaxphylo.models.parameters import Parameter, Params, checked_parameter
from jaxphylo.models.probing import Properties, diameter, probe

MOST_STATES = 256
# The columns of tables, other than the parameters'.
REPORTED = (
    "name", "status", "message", "model", "lnL", "tree", "tree_length", "dN", "dS", "evaluations", "test",
    "verdict", "statistic",
)  # fmt: skip
CODON_SCHEMES = ("equal", "f1x4", "f3x4", "cf3x4", "f61", "amino", "observed", "free")
OTHER_SCHEMES = ("equal", "observed", "model", "free")

Frequencies: TypeAlias = Float[Array, " states"]
Rates: TypeAlias = tuple[Float[Array, "states states"], Frequencies]
RateFunction: TypeAlias = Callable[[Params, Frequencies, PyTree], Rates]


class RateModel:
    """A substitution model's rate matrix, written as a JAX function.

    Args:
        states: A list of symbols, or "protein", "codons" or "rotamers".
        parameters: Each name's positive start, or its `Parameter`.
        rates: A function from the parameters by name to `(matrix, frequencies)`. `matrix[i, j]` is the rate
            from state i to state j; its diagonal is ignored and its scale does not matter. `frequencies` are
            those at the root, or None for the matrix's stationary ones. If the function takes a second
            argument, that is the frequencies that `freqs` chooses, by default those counted in the data.
        name: For reports.
        ambiguity: For listed states, further symbols and the states that each stands for.
        code: For codons, the NCBI number of the genetic code.
    """

    # The arrays that `function` takes as its third argument.
    constants: PyTree[np.ndarray] = ()
    # The model's own frequencies. Without them, a codon model's are counted in these ways by default.
    frequencies: Float[np.ndarray, " states"] | None = None
    default_scheme, scheme_for_proteins = "f3x4", "equal"
    digest = ""
    # With probability `noise`, a rotamer is read as a fresh draw from its amino acid's. With `pseudocounts`,
    # an amino acid's rotamers have the alignment's own proportions, plus that many counts from the model.
    noise: Float[np.ndarray, " states"] | None = None
    pseudocounts: float | None = None

    def __init__(
        self,
        states: str | Sequence[str] | StateSpace,
        parameters: Mapping[str, float | ArrayLike | Parameter],
        rates: Callable[..., tuple[ArrayLike, ArrayLike | None]],
        *,
        name: str = "custom",
        ambiguity: Mapping[str, Sequence[str]] | None = None,
        code: int = 1,
    ) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError('parameters must map each name to its start, as in {"kappa": 2.0}.')
        self.name = str(name)
        self.space = states if isinstance(states, StateSpace) else state_space(states, ambiguity or {}, code)
        # The states whose frequencies are counted in the data.
        self.counted_space = self.space
        self.parameters = {key: checked_parameter(key, value) for key, value in parameters.items()}
        self.schemes: tuple[str, ...] = CODON_SCHEMES if self.space.kind == "codon" else OTHER_SCHEMES
        self.function = self._adopt(rates)

    def _adopt(self, rates: Callable) -> RateFunction:
        """Check and wrap a user's function. Each model has its own, so an edited one is traced afresh."""
        required = []
        if callable(rates):
            arguments = inspect.signature(rates).parameters.values()
            required = [a for a in arguments if a.default is a.empty and a.kind < a.VAR_POSITIONAL]
        if len(required) not in (1, 2):
            raise InputError("rates must be a function of (params), or of (params, frequencies).")
        if len(required) == 1:
            self.schemes = ()

        entries = [entry for name, each in self.parameters.items() for entry in each.entry_names(name)]
        columns = {
            *REPORTED,
            *(f"{entry}_{end}" for entry in entries for end in ("se", "low", "high", "median")),
        }
        if taken := [name for name in (*self.parameters, *entries) if name in columns]:
            raise InputError(
                f"A parameter cannot be named {taken[0]!r}, since tables have such a column already."
            )
        described = [
            (name, p.initial.tolist(), p.low, p.high, p.simplex) for name, p in self.parameters.items()
        ]
        with suppress(OSError, TypeError):  # A function typed at a prompt has no source.
            self.digest = hashlib.sha256(f"{inspect.getsource(rates)}{described}".encode()).hexdigest()

        def function(params: Params, frequencies: Frequencies, constants: PyTree) -> Rates:
            return _checked_rates(rates(*(params, frequencies)[: len(required)]), self.name, len(self.states))

        return function

    @property
    def states(self) -> tuple[str, ...]:
        """The states, in the matrix's order."""
        return self.space.states

    @property
    def is_of_catalogue(self) -> bool:
        """Whether it is one of our formulas, and not a user's function or a table of numbers."""
        return type(self) is BuiltIn

    @cached_property
    def properties(self) -> Properties:
        """Whether the model is reversible, and which parameters act as ω. Finding out also checks it."""
        return probe(self.name, self.space, self.parameters, self.function, self.constants, self.frequencies)

    def readings(self, frequencies: Float[np.ndarray, " states"]) -> Float[np.ndarray, "states states"]:
        """Return the probability that each true state is read as each state."""
        if self.noise is None:
            return np.eye(len(self.states))
        return np.asarray(noisy_readings(self.noise, frequencies, self.space.same_amino_acid))

    def __repr__(self) -> str:
        parameters = ", ".join(self.parameters) or "no parameters"
        return f"<RateModel {self.name}: {len(self.states)} states; {parameters}>"


class BuiltIn(RateModel):
    """A reversible model with no ω of its own, whose function takes (params, frequencies, constants)."""

    properties = Properties(diameter=5)

    def __init__(
        self,
        name: str,
        space: StateSpace,
        parameters: Mapping[str, Parameter],
        function: RateFunction,
        constants: PyTree[np.ndarray] = (),
        schemes: tuple[str, ...] | None = None,
    ) -> None:
        super().__init__(space, parameters, function, name=name)
        self.constants = constants
        if schemes is not None:
            self.schemes = schemes

    def _adopt(self, rates: Callable) -> RateFunction:
        return rates


class Exchangeabilities(BuiltIn):
    """q(i, j) = exchangeability(i, j) × frequency(j) × each parameter whose mask holds (i, j)."""

    def __init__(
        self,
        name: str,
        space: StateSpace,
        exchangeabilities: Float[np.ndarray, "states states"],
        frequencies: Float[np.ndarray, " states"] | None = None,
        multipliers: Mapping[str, tuple[Parameter, Bool[np.ndarray, "states states"]]] | None = None,
    ) -> None:
        multipliers = multipliers or {}
        constants = (exchangeabilities, {key: mask for key, (_, mask) in multipliers.items()})
        super().__init__(name, space, {key: p for key, (p, _) in multipliers.items()}, _multiplied, constants)
        self.exchangeabilities, self.frequencies = exchangeabilities, frequencies
        if space.kind == "codon":
            self.schemes += ("model",)
        self.properties = Properties(diameter=diameter(exchangeabilities))
        if space.kind == "codon" and multipliers:
            self.properties = probe(name, space, self.parameters, _multiplied, constants, frequencies)


def _multiplied(params: Params, frequencies: Frequencies, constants: tuple[Array, dict[str, Array]]) -> Rates:
    rates, masks = constants
    if masks:  # One product over a stack compiles several times faster than a chain of them.
        values = jnp.stack([params[name] for name in masks])
        rates = rates * jnp.where(jnp.stack(list(masks.values())), values[:, None, None], 1).prod(0)
    return rates * frequencies, frequencies


def made_reversible(model: RateModel) -> RateModel:
    """Return the model whose flux between two states is the mean of this one's in both directions."""

    def function(params: Params, given: Frequencies, constants: PyTree) -> Rates:
        rates, frequencies = model.function(params, given, constants)
        flux = frequencies[:, None] * rates
        return (flux + flux.T) / jnp.where(frequencies > 0, 2 * frequencies, 1)[:, None], frequencies

    other = copy(model)
    other.function = function
    other.properties = model.properties._replace(
        reversible=True, stationary=True, stationary_at_any_omega=True
    )
    return other


def noisy_readings(noise: ArrayLike, frequencies: ArrayLike, same_amino_acid: np.ndarray) -> ArrayLike:
    """Compute the probability that each rotamer is read as each, given each one's `noise`."""
    proportions = frequencies / (same_amino_acid @ frequencies + 1e-300)
    return np.eye(len(same_amino_acid)) * (1 - noise) + (same_amino_acid * noise).T * proportions


def state_space(states: object, ambiguity: object, code: int) -> StateSpace:
    """Make the states that a model's file or a user names."""
    known = {"protein": protein_space(), "codons": codon_space(code), "rotamers": rotamer_space()}
    if isinstance(states, str) and states in known and not ambiguity:
        return known[states]
    if not _are_symbols(states) or not 2 <= len(states) <= MOST_STATES:  # type: ignore[arg-type]
        raise InputError(
            f"states must be a list of 2 to {MOST_STATES} quoted symbols or, with no [ambiguity], one of: "
            f"{', '.join(known)}."
        )
    if not isinstance(ambiguity, Mapping) or not all(map(_are_symbols, ambiguity.values())):
        raise InputError('each entry of [ambiguity] must be a list of states, as in R = ["A", "G"].')
    return custom_space(states, ambiguity)  # type: ignore[arg-type]


def _are_symbols(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _checked_rates(returned: object, name: str, states: int) -> Rates:
    """Check the shapes of what a user's function returned, and normalise its frequencies."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError(f"Model {name}: its function must return two things, (matrix, frequencies).")
    matrix, square = jnp.asarray(returned[0], float), (states, states)
    if matrix.shape != square:
        raise InputError(f"Model {name}: its matrix has the shape {matrix.shape}, and not {square}.")
    if returned[1] is None:
        matrix = jnp.where(np.eye(states), 0, matrix)
        # π Q = 0 and Σ π = 1, as one system.
        generator = (matrix - jnp.diag(matrix.sum(1))) / matrix.sum()
        stationary = jnp.linalg.solve(generator.T + 1 / states**2, np.full(states, 1 / states**2))
        return matrix, jnp.maximum(stationary, 0)
    frequencies = jnp.asarray(returned[1], float)
    if frequencies.shape != (states,):
        raise InputError(
            f"Model {name}: its frequencies have the shape {frequencies.shape}, and not {(states,)}."
        )
    return matrix, frequencies / frequencies.sum()
