"""A whole substitution model: a rate matrix, a distribution of ω and a distribution of rates.

A *parameter* is a scalar or an array. Each of its numbers is an *entry*, named as in reports, and the
optimiser moves each as a *coordinate*, such as its logarithm.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.states import StateSpace
from jaxphylo.core.wording import first_few
from jaxphylo.models.omega import M0, OmegaDistribution
from jaxphylo.models.parameters import SMALLEST, Layout, Parameter, to_coordinates
from jaxphylo.models.rate_model import RateModel
from jaxphylo.models.rates import RateDistribution

# Multiplies every branch. It is free only with donors, which give the lengths up to a factor.
SCALE = "scale"
FREQUENCIES = "frequencies"


def _uniform(value: ArrayLike) -> float:
    return 0.0


class Parts(NamedTuple):
    """A model's parameters by name, under the part that they belong to."""

    omega: dict[str, Parameter]
    matrix: dict[str, Parameter]
    frequencies: dict[str, Parameter]
    rates: dict[str, Parameter]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A rate matrix with the ways in which ω and the rate vary.

    Args:
        rate_model: Your own `RateModel`, or one from `jaxphylo.models`.
        omega: For codons, a distribution of ω such as `jaxphylo.models.M2a`. It scales every nonsynonymous
            change, in place of any parameter of the rate model that does so. By default only such a
            parameter.
        rates: A distribution of rates among sites, such as `jaxphylo.models.Gamma(4)`.
        freqs: The default for `fit`'s option of that name.
        translates: Read codons as their amino acids.
    """

    rate_model: RateModel
    omega: OmegaDistribution | None = None
    rates: RateDistribution = RateDistribution()  # noqa: RUF009
    _: KW_ONLY
    freqs: str | None = None
    translates: bool = False

    def __post_init__(self) -> None:
        if self.rates is None:
            object.__setattr__(self, "rates", RateDistribution())
        kinds = {"rate_model": RateModel, "omega": OmegaDistribution | None, "rates": RateDistribution}
        for name, kind in kinds.items():
            if not isinstance(part := getattr(self, name), kind):
                raise InputError(f"A {type(part).__name__} cannot be a model's {name}. See jaxphylo.models.")
        if self.omega and self.space.kind != "codon":
            raise InputError(f"{self.omega.name} is a model of ω, and {self.rate_model.name} has no codons.")
        properties = self.rate_model.properties
        if self.omega is None and self.space.kind == "codon" and self.rate_model.is_of_catalogue:
            object.__setattr__(self, "omega", M0)
        if properties.omega and self.omega in (None, M0):
            own = self.rate_model.parameters[properties.omega]
            # ω is always optimised as a logarithm, but keeps the default prior of its declared range.
            if own.transform == "logit" and own.prior is None:
                own = replace(own, prior=_uniform)
            own = replace(own, start=float(own.initial) or min(own.high / 2, 1), low=own.low or SMALLEST)
            object.__setattr__(self, "omega", replace(M0, own=(properties.omega, own)))
        elif self.omega and properties.acting_as_omega:
            raise InputError(
                f"Model {self.rate_model.name}: {first_few(properties.acting_as_omega, 8)} can act as ω, and "
                f"could not be told from {self.omega.name}'s. Write the matrix at ω = 1, with one parameter "
                "fewer."
            )
        names = [name for part in self.parts for name in part]
        entries = [entry for part in self.parts for name, p in part.items() for entry in p.entry_names(name)]
        entries += self.rates.rate_names
        if self.has_site_classes:
            entries.append("omega")  # The mean.
        if twice := [name for each in (names, entries) for name, count in Counter(each).items() if count > 1]:
            raise InputError(f"Model {self.name} has two parameters named {twice[0]}. Rename your own.")

    @property
    def space(self) -> StateSpace:
        return self.rate_model.space

    @property
    def name(self) -> str:
        """As `--model` takes it. codeml's models go by their distribution of ω alone."""
        name = self.rate_model.name
        if self.omega and name == "GY94" and self.rate_model.is_of_catalogue:
            name = self.omega.name
        elif self.omega and self.omega.varies:
            name = f"{name}+{self.omega.name}"
        if self.translates:
            name = "M5" if name == "M0" else f"{name}+M5"
        return name + self.rates.name

    @property
    def omega_varies(self) -> bool:
        """Whether ω varies among sites or branches."""
        return self.omega is not None and self.omega.varies

    @property
    def has_site_classes(self) -> bool:
        """Whether ω varies among sites."""
        return self.omega is not None and self.omega.among_sites

    @property
    def is_reversible(self) -> bool:
        return self.rate_model.properties.reversible

    @property
    def is_stationary(self) -> bool:
        """Whether the root's frequencies hold at every node."""
        properties = self.rate_model.properties
        return properties.stationary and (self.omega is None or properties.stationary_at_any_omega)

    @property
    def omega_parameters(self) -> dict[str, Parameter]:
        return self.parts.omega

    @cached_property
    def parts(self) -> Parts:
        """The parameters of ω, of the matrix, of its frequencies and of the rates."""
        own_omega, frequencies = self.rate_model.properties.omega, {}
        if self.freqs == "free":
            labels = [f"pi_{state}" for state in self.space.states]
            frequencies[FREQUENCIES] = Parameter(shape=len(labels), simplex=True, labels=labels)
        of_matrix = {name: each for name, each in self.rate_model.parameters.items() if name != own_omega}
        of_omega = self.omega.parameters if self.omega else {}
        return Parts(of_omega, of_matrix, frequencies, self.rates.parameters)

    @cached_property
    def layout(self) -> Layout:
        """The parameters in the order of `parts`, and then the scale."""
        parameters = {name: each for part in self.parts for name, each in part.items()}
        return Layout(parameters | {SCALE: Parameter(information=0.8)}, self.rate_model.properties.units)

    @cached_property
    def estimated(self) -> list[str]:
        """The names of the coordinates that a fit estimates, unless the user fixes them."""
        fixed = {SCALE, *(self.omega.fixed if self.omega else ())}
        return [each.name for each in self.layout.coordinates if each.name not in fixed]

    @cached_property
    def omega_entries(self) -> list[str]:
        """Those of them that are values of ω, or that together act as one."""
        if not self.omega:
            return list(self.rate_model.properties.acting_as_omega)
        own = [each.name for each in self.layout.coordinates if each.owner in self.parts.omega]
        values = own if len(own) == 1 else [name for name in own if name.startswith("omega")]
        return [name for name in values if name in self.estimated]

    @cached_property
    def mixture_parameters(self) -> set[str]:
        """The parameters of classes of sites, which often end at a bound. A gamma's shape is not one."""
        of_omega = self.parts.omega if self.has_site_classes else {}
        return {*of_omega, *self.rates.parameters} - {"alpha"}

    def is_of_omega(self, entry: str) -> bool:
        """Tell whether an entry belongs to the distribution of ω."""
        return self.layout.owners.get(entry) in self.parts.omega

    def fixed_coordinates(self, fixed: Mapping[str, float]) -> dict[str, float]:
        """Return the coordinates that are not estimated: the model's own, the user's and the scale."""
        coordinates = {SCALE: 0.0} | self.layout.fixed_coordinates(fixed)
        for name, value in (self.omega.fixed if self.omega else {}).items():
            is_proportion = self.layout.parameter_of(name).simplex
            coordinates[name] = float(to_coordinates("logit" if is_proportion else "log", value)[0])
        return coordinates

    def start(self, fixed: Mapping[str, float]) -> Float[np.ndarray, " coordinates"]:
        """Return the coordinates from which a fit starts, with these entries fixed."""
        if unknown := fixed.keys() - set(self.estimated):
            names = first_few(self.estimated, 8)
            raise InputError(f"--fix {min(unknown)}: on this tree, model {self.name} has only {names}.")
        coordinates = self.fixed_coordinates(fixed)
        return np.array([coordinates.get(each.name, each.start) for each in self.layout.coordinates])

    def on(self, groups: tuple[str, ...]) -> "Model":
        """Return the model for these groups of branches."""
        if self.omega is None or self.omega.by_branch is None:
            return self
        return replace(self, omega=self.omega.on(groups))

    def __repr__(self) -> str:
        return f"<Model {self.name}: {', '.join(self.estimated) or 'no parameters'}>"
