"""The pairs of nested models, their reference distributions, and corrections for many tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxphylo.core.checks import as_mapping, check_choice, check_count
from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record
from jaxphylo.core.wording import first_few
from jaxphylo.models.omega import OMEGA_DISTRIBUTIONS
from jaxphylo.options.sequences import ComparisonOptions
from jaxphylo.sequences.options import Options

LEVEL = 0.05
MOST_REPLICATES = 10_000
TESTS = {
    "M1a:M2a": ("M1a", "M2a"),
    "M7:M8": ("M7", "M8"),
    "M8a:M8": ("M8a", "M8"),
    "branch": ("M0", "branch"),
    "branch-site": ("branch-site-null", "branch-site"),
}


class Reference(NamedTuple):
    """χ² with this many degrees of `freedom`, or with probability 1 − `weight`, zero."""

    freedom: int
    weight: float = 1.0

    def p(self, statistic: float) -> float:
        """Return the p value of a likelihood ratio statistic."""
        from scipy.special import chdtrc

        return self.weight * float(chdtrc(self.freedom, statistic)) if statistic > 1e-3 else 1.0

    def __str__(self) -> str:
        chi_squared = f"χ² with {self.freedom} d.f."
        return chi_squared if self.weight == 1 else f"an even mixture of 0 and {chi_squared}"


@dataclass(frozen=True)
class TestOptions(ComparisonOptions):
    """A test's checked options. `fitting` has those of its fits, whose model has at most one ω."""

    fitting: Record = field(default_factory=dict)
    alternative: Options = field(init=False)
    null: Options = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.test, str | None):
            raise InputError(f"A {type(self.test).__name__} is not a test. Choose {', '.join(TESTS)}.")
        if self.bootstrap:  # Fewer could never reject.
            check_count("bootstrap", self.bootstrap, MOST_REPLICATES, least=20)
        on_branches = self.each_branch or self.fitting.get("foreground")
        asked = str(self.test or ("branch-site" if on_branches else "M1a:M2a"))
        test = {name.upper(): name for name in TESTS}.get(asked.upper(), asked)
        check_choice("test", test, tuple(TESTS))
        if self.each_branch and (self.fitting.get("foreground") or not test.startswith("branch")):
            raise InputError("--each-branch is for the tests branch and branch-site, without --foreground.")
        null, alternative = TESTS[test]
        of_model = {key: self.fitting[key] for key in ("model", "code") if key in self.fitting}
        given = Options(**of_model).substitution
        if given.omega_varies:
            raise InputError(f"selection fits two models of ω. Choose them with --test: {', '.join(TESTS)}.")
        model = replace(given, omega=OMEGA_DISTRIBUTIONS[alternative])
        others = first_few([name for name in model.estimated if not model.is_of_omega(name)]) or "the matrix"
        for name in as_mapping("fix", self.fitting.get("fix")):
            if name in model.omega_parameters or model.is_of_omega(name) or str(name).startswith("omega"):
                raise InputError(f"--fix {name}: a test can fix only {others}. To fix others, use fit.")
        changes: Record = {"model": model, "se": self.fitting.get("se") or "none"}
        options = Options(**self.fitting | changes)
        for name, value in (("test", test), ("alternative", options), ("null", options.under(null))):
            object.__setattr__(self, name, value)

    def reference(self, groups: int) -> Reference:
        """Return the statistic's null distribution.

        For the branch-site test, χ² alone is the safer of the two in use (Yang & dos Reis 2011).
        """
        special = {"M8a:M8": Reference(1, 0.5), "branch": Reference(groups - 1), "branch-site": Reference(1)}
        return special.get(str(self.test), Reference(2))

    def record(self) -> Record:
        """Return the options as plain values, for a result's provenance."""
        return vars(ComparisonOptions.of(self)) | self.alternative.record()


def benjamini_hochberg(p: Sequence[float]) -> Float[np.ndarray, " tests"]:
    """Adjust p values to control the false discovery rate."""
    order, q = np.argsort(p)[::-1], np.empty(len(p))
    q[order] = np.minimum.accumulate(np.take(p, order) * len(p) / np.arange(len(p), 0, -1))
    return q


def holm(p: Sequence[float]) -> Float[np.ndarray, " tests"]:
    """Adjust p values to control the family-wise error rate."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(np.take(p, order) * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
