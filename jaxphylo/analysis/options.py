"""The options of a fit, checked before any work starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.checks import LARGEST_SEED, as_mapping, as_number, check_choice, check_count, check_flags
from jaxphylo.core.errors import InputError
from jaxphylo.core.row_kinds import READ_AS
from jaxphylo.core.states import GENETIC_CODES, genetic_code
from jaxphylo.io.model_files import BUNDLED_MODELS, read_empirical_model, read_model
from jaxphylo.io.published_models import PUBLISHED_MODELS, read_published_model
from jaxphylo.models.codon import m0, m6
from jaxphylo.models.frequencies import CODON_SCHEMES, OTHER_SCHEMES
from jaxphylo.models.parameters import ALPHA, MOST_GAMMA_CLASSES, Parameter
from jaxphylo.models.substitution import Model

CODON_MODELS = {"M0": m0, "M5": m0, "M6": m6}
ROTAMER_MODEL = "ROT55"
STANDARD_ERRORS = ("hessian", "scores", "none")
MOST_RESTARTS = 1000
_FIXED_RANGE = (1e-8, 1e8)

ModelChoice = str | os.PathLike[str] | Model | None


@dataclass(frozen=True)
class Options:
    """See `jaxphylo.fit`. `substitution` is the model that `model` names, or M0 until `suited_to` chooses."""

    model: ModelChoice = None
    freqs: str | None = None
    code: int = 1
    gamma: int | None = None
    fix: Mapping[str, float] | None = None
    fix_branches: bool = False
    se: str = "hessian"
    mask_stops: bool = False
    read_as: str | None = None
    restarts: int = 0
    seed: int = 0
    substitution: Model = field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_flags(vars(self), vars(Options))
        check_count("code", self.code, max(GENETIC_CODES))
        genetic_code(self.code)
        object.__setattr__(self, "substitution", _find_model(self.model or "M0", self.code))
        for option in ("freqs", "se"):
            if isinstance(value := getattr(self, option), str):
                object.__setattr__(self, option, value.lower())
        if self.read_as is not None:
            check_choice("read-as", self.read_as, READ_AS)
        check_choice("se", self.se, STANDARD_ERRORS)
        if self.freqs is not None:
            schemes = CODON_SCHEMES if self.substitution.base_space.kind == "codon" else OTHER_SCHEMES
            check_choice(
                "freqs", "f61" if self.freqs == "observed" and "f61" in schemes else self.freqs, schemes
            )
        if self.freqs == "model" and self.substitution.frequencies is None:
            raise InputError(
                f"--freqs model: {self.name} has no frequencies of its own. Choose equal or observed."
            )
        check_count("gamma", self.gamma or 0, MOST_GAMMA_CLASSES)
        check_count("restarts", self.restarts, MOST_RESTARTS)
        check_count("seed", self.seed, LARGEST_SEED)
        names = [parameter.name for parameter in self.parameters]
        for name, value in self.fixed.items():
            if name not in names:
                remedy = "Add --gamma K." if name == ALPHA.name else f"It has: {', '.join(names) or 'none'}."
                raise InputError(f"--fix {name}: model {self.name} has no such parameter. {remedy}")
            low, high = (ALPHA.low, ALPHA.high) if name == ALPHA.name else _FIXED_RANGE
            as_number(f"fix {name}", value, low, high)
        object.__setattr__(self, "fix", {name: float(value) for name, value in self.fixed.items()})

    def suited_to(self, alignment: Alignment, for_proteins: str = "LG") -> "Options":
        """With the default model for these rows, unless one was named."""
        if self.model or "nucleotides" in alignment.kinds_with_data or alignment.problem:
            return self
        return replace(self, model=ROTAMER_MODEL if "rotamers" in alignment.kinds_with_data else for_proteins)

    @property
    def translates(self) -> bool:
        """M5 is M0 on translated rows."""
        return str(self.model).upper() == "M5"

    @property
    def classes(self) -> int:
        return self.gamma or 1

    @property
    def name(self) -> str:
        name = "M5" if self.translates else self.substitution.name
        return f"{name}+G{self.classes}" if self.classes > 1 else name

    @property
    def fixed(self) -> Mapping[str, float]:
        return as_mapping("fix", self.fix)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*self.substitution.parameters, *([ALPHA] if self.classes > 1 else []))

    def record(self) -> dict[str, Any]:
        """The options as plain values, for a result's provenance."""
        values = {option.name: getattr(self, option.name) for option in fields(self) if option.init}
        values |= {name: value.item() for name, value in values.items() if isinstance(value, np.generic)}
        return values | {
            "model": os.fspath(self.model)
            if isinstance(self.model, str | os.PathLike)
            else self.substitution.name
        }


def _find_model(model: str | os.PathLike[str] | Model, code: int) -> Model:
    if isinstance(model, Model):
        return model
    name = str(model).upper()
    if name in CODON_MODELS:
        return CODON_MODELS[name](code)
    if name in BUNDLED_MODELS:
        return read_empirical_model(name)
    published, _, folder = str(model).partition(":")
    if published.upper() in PUBLISHED_MODELS:
        return read_published_model(published.upper(), folder)
    if not os.path.exists(str(model)):
        known = ", ".join((*CODON_MODELS, *BUNDLED_MODELS, *PUBLISHED_MODELS))
        raise InputError(f"--model {model}: no such model or file. Choose {known}, or a .toml or .dat file.")
    return read_model(Path(model), code)
