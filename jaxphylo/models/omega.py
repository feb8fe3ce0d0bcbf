"""How ω varies among sites and branches, as codeml defines it.

A null model is its alternative with some coordinates fixed, so the two share one compiled program, and the
null's optimum is a point of the alternative.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import ClassVar, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxphylo.models import empirical_bayes
from jaxphylo.models.beta import beta_quantiles
from jaxphylo.models.parameters import Parameter, Params, Values

OMEGA = Parameter(0.3)
MOST_CLASSES = 20
# Starts for the class of highest ω: its proportion and its ω.
HIGHEST_CLASS = ((0.3, 1.3), (0.08, 3.0), (0.01, 10.0), (0.002, 60.0))


class Classes(NamedTuple):
    """The values of ω and the classes' weights.

    If the values are the parts of mixtures, it also has each part's weight, and each mixture's mean.
    """

    omegas: Float[Array, " omegas"]
    weights: Float[Array, " classes"]
    part_weights: Float[Array, " omegas"] | None = None
    means: Float[Array, " mixtures"] | None = None


class Current(NamedTuple):
    """The values from which further starts are made, and the background's mean ω at them."""

    values: Mapping[str, np.ndarray]
    mean: float


@dataclass(frozen=True, eq=False)
class OmegaDistribution:
    """Classes of sites, each with an ω in each group of branches.

    `fixed` has the entries that the model itself fixes; for a proportion, by stick breaking, as a fraction of
    what earlier ones leave. `null` is the model nested in it, and `tested` are the entries that get
    intervals. `groups` names the groups of branches, the background's by an empty name.
    """

    name: str
    fixed: Mapping[str, float] = field(default_factory=dict)
    null: str | None = None
    tested: tuple[str, ...] = ()
    classes: int | None = None
    groups: tuple[str, ...] = ("",)
    # Whether ω differs by the tree's labels, on one foreground, or on every branch.
    by_branch: Literal["labels", "foreground", "each"] | None = None
    # The simpler model from whose optimum a fit starts.
    starts_from: str = "M0"
    # Whether it has no meaning without a foreground, if it uses the tree's labels.
    needs_foreground: bool = True

    among_sites: ClassVar[bool] = True
    # The gain in lnL that a fit may still expect when it ends.
    tolerance: ClassVar[float] = 1e-5
    # Parameters that run to their bounds together.
    ridge: ClassVar[tuple[str, ...]] = ()
    # The background's name for an ω that each group of branches has its own value of.
    group_omega: ClassVar[str] = ""
    # Whether a free branch's coordinate is its dS, and not its number of substitutions.
    lengths_are_ds: ClassVar[bool] = False

    @property
    def parts(self) -> int:
        """The number of values from which a site draws its ω afresh on each branch."""
        return 1

    @property
    def has_surrogate(self) -> bool:
        """Whether a table of each pattern's lnL over one ω covers the model."""
        return self.parts == 1

    @property
    def varies(self) -> bool:
        """Whether ω varies among sites or branches."""
        return self.among_sites or self.by_branch is not None

    @property
    def uses_labels(self) -> bool:
        """Whether the tree's labels choose the groups of branches."""
        return self.by_branch in ("labels", "foreground")

    @property
    def parameters(self) -> dict[str, Parameter]:
        raise NotImplementedError

    @property
    def choice(self) -> Int[np.ndarray, "classes groups"]:
        """Which of the values of ω each class has in each group."""
        return np.arange(self.classes or 1)[:, None]

    @property
    def constants(self) -> np.ndarray:
        """The array that `function` takes besides the parameters."""
        return np.zeros(0)

    @property
    def grid(self) -> empirical_bayes.Grid | None:
        """The prior over which Bayes empirical Bayes averages, if the model has a class of selected sites."""
        return None

    @staticmethod
    def function(params: Params, constants: Array) -> Classes:
        """Compute the values of ω, and the classes' weights."""
        omegas = [jnp.ravel(value) for name, value in params.items() if name != "proportions"]
        return Classes(jnp.concatenate(omegas), params.get("proportions", jnp.ones(1)))

    def with_mean(self, omega: float) -> Values:
        """Return values of the parameters whose mean is about this one ω."""
        return {name: np.full(each.initial.shape, omega) for name, each in self.parameters.items()}

    def starts(self, now: Current) -> Iterator[Values]:
        """Yield starts from which the different local optima may be reached."""
        return iter(())

    def on(self, groups: tuple[str, ...]) -> "OmegaDistribution":
        """Return the distribution for these groups of branches."""
        named = replace(self, groups=groups)
        return replace(named, tested=named._group_omegas) if self.group_omega and self.uses_labels else named

    def names_a_group(self, entry: str) -> bool:
        """Tell whether this could name the ω of some group of branches."""
        return bool(self.group_omega) and entry.startswith(f"{self.group_omega}_")

    @property
    def _group_omegas(self) -> tuple[str, ...]:
        return tuple(f"{self.group_omega}_{group}" if group else self.group_omega for group in self.groups)


@dataclass(frozen=True, eq=False)
class OneRatio(OmegaDistribution):
    """One ω, which keeps the name and range that a user's rate model gave it."""

    own: tuple[str, Parameter] = ("omega", OMEGA)
    among_sites = False

    @property
    def parameters(self) -> dict[str, Parameter]:
        return dict([self.own])


class BranchRatios(OmegaDistribution):
    """One ω for each group of branches."""

    among_sites = False
    group_omega = "omega"

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"omegas": replace(OMEGA, shape=len(self.groups), labels=self._group_omegas)}

    @property
    def choice(self) -> np.ndarray:
        return np.arange(len(self.groups))[None]


def class_proportions(*start: float) -> Parameter:
    """Make the parameter for the proportions of classes of ω."""
    return Parameter(start, simplex=True, labels=[f"p{k}" for k in range(len(start))], information=0.01)


def class_omega(start: float | np.ndarray, low: float = 1e-6, high: float = OMEGA.high) -> Parameter:
    """Make the parameter for one class's ω."""
    return Parameter(start, low, high, information=0.02)


def _three_class_starts(mean: float) -> Iterator[tuple[list[float], list[float]]]:
    for (highest, omega), (purifying, least) in product(HIGHEST_CLASS, ((0.6, 0.1), (0.9, 0.7))):
        proportions = [purifying * (1 - highest), (1 - purifying) * (1 - highest), highest]
        yield proportions, [least * min(mean, 1), 1, omega]


def _beyond_one(omega: float) -> tuple[float, float]:
    """Guess the proportion and ω of a selected class, in a gene whose one ω is this."""
    return 0.0067 if omega < 0.9 else 0.1, max(1.5, 10 * omega - 8)


class PositiveSelection(OmegaDistribution):
    """M2a, with classes of ω₀ ≤ 1, ω₁ = 1 and ω₂ ≥ 1; and M1a, without the third."""

    @property
    def parameters(self) -> dict[str, Parameter]:
        omegas = {
            "omega0": class_omega(0.1, high=1),
            "omega1": class_omega(1),
            "omega2": class_omega(3, low=1),
        }
        return {"proportions": class_proportions(0.7, 0.24, 0.06)} | omegas

    @property
    def choice(self) -> np.ndarray:
        return np.arange(3)[:, None]

    @property
    def grid(self) -> empirical_bayes.Grid | None:
        return empirical_bayes.three_classes() if self.null else None

    def with_mean(self, omega: float) -> Values:
        mean, (selected, omega2) = min(omega, 0.9), _beyond_one(omega)
        others = mean / (2 - mean)
        proportions = [1 - others, others * (1 - selected), others * selected]
        return {"proportions": proportions, "omega0": mean / 2, "omega2": omega2}

    def starts(self, now: Current) -> Iterator[Values]:
        for proportions, (omega0, _, omega2) in _three_class_starts(now.mean):
            yield {"proportions": proportions, "omega0": omega0, "omega2": omega2}


class BranchSite(PositiveSelection):
    """Model A. The third class has ω₂ on the foreground, and elsewhere is split as the first two are."""

    @property
    def choice(self) -> np.ndarray:
        return np.array([[0, 0], [1, 1], [0, 2], [1, 2]])

    @property
    def grid(self) -> empirical_bayes.Grid | None:
        return empirical_bayes.branch_site() if self.null else None

    @staticmethod
    def function(params: Params, constants: Array) -> Classes:
        omegas, proportions, *_ = OmegaDistribution.function(params, constants)
        first_two = proportions[:2]
        return Classes(omegas, jnp.concatenate([first_two, proportions[2] * first_two / first_two.sum()]))

    def starts(self, now: Current) -> Iterator[Values]:
        p0, p1, _ = now.values["proportions"]
        purifying = np.clip(p0 / (p0 + p1), 0.01, 0.99)
        for highest, omega in HIGHEST_CLASS:
            proportions = [(1 - highest) * purifying, (1 - highest) * (1 - purifying), highest]
            yield {"proportions": proportions, "omega2": omega}


class Discrete(OmegaDistribution):
    """M3, whose classes have free proportions and ω."""

    # On a ridge the optimiser underestimates what is left to gain, and would stop early.
    tolerance = 1e-7

    @property
    def parameters(self) -> dict[str, Parameter]:
        count = len(self.choice)
        omegas = replace(
            class_omega(np.geomspace(0.05, 2, count)), labels=[f"omega{k}" for k in range(count)]
        )
        return {"proportions": class_proportions(*[1] * count), "omegas": omegas}

    def with_mean(self, omega: float) -> Values:
        return {"omegas": omega * np.exp(np.linspace(-1, 0.5, len(self.choice)))}

    def starts(self, now: Current) -> Iterator[Values]:
        count = len(self.choice)
        if count == 3:
            for proportions, omegas in _three_class_starts(now.mean):
                yield {"proportions": proportions, "omegas": omegas}
            return
        for (_, omega), decay in product(HIGHEST_CLASS, (1.0, 0.27)):
            spaced = np.geomspace(0.1 * min(now.mean, 1), omega, count)
            yield {"proportions": decay ** np.arange(count), "omegas": spaced}


class Beta(OmegaDistribution):
    """M8: equally likely classes at the quantiles of a beta(p, q), and one of ω_s ≥ 1. M7 lacks that one."""

    # On the ridge of p and q, a tighter tolerance would take half as long again, to gain 0.001 on average.
    tolerance = 1e-4
    ridge = ("p", "q")

    @property
    def parameters(self) -> dict[str, Parameter]:
        p, q = (Parameter(start, 0.005, 99, information=0.02) for start in (0.5, 1.5))
        return {"proportions": class_proportions(0.9, 0.1), "p": p, "q": q, "omega_s": class_omega(3, low=1)}

    @property
    def choice(self) -> np.ndarray:
        return np.arange(len(self.constants) + 1)[:, None]

    @property
    def constants(self) -> np.ndarray:
        count = self.classes or 1
        return (np.arange(count) + 0.5) / count

    @property
    def grid(self) -> empirical_bayes.Grid | None:
        return None if self.fixed else empirical_bayes.beta_and_selected()

    @staticmethod
    def function(params: Params, constants: Array) -> Classes:
        (in_beta, beyond), count = params["proportions"], len(constants)
        # A quantile can underflow, and a nonsynonymous change must stay possible.
        quantiles = beta_quantiles(params["p"], params["q"], constants) + 1e-30
        weights = jnp.append(jnp.full(count, in_beta / count), beyond)
        return Classes(jnp.append(quantiles, params["omega_s"]), weights)

    def with_mean(self, omega: float) -> Values:
        mean, (selected, omega_s) = min(omega, 0.9), _beyond_one(omega)
        return {"proportions": [1 - selected, selected], "p": mean, "q": 1 - mean, "omega_s": omega_s}

    def starts(self, now: Current) -> Iterator[Values]:
        for (highest, omega), size in product(HIGHEST_CLASS, (0.1, 1.0, 30.0)):
            mean = np.clip(min(now.mean, 0.9) - highest * omega / 3, 0.2 * min(now.mean, 1), 0.9)
            p, q = mean * size, (1 - mean) * size
            yield {"proportions": [1 - highest, highest], "p": p, "q": q, "omega_s": omega}


class Clade(OmegaDistribution):
    """Models C and D: two classes that all branches share, and a third with an ω for each group.

    Their nulls have one group. C's is M2a_rel (Weadick & Chang 2012), and D's is M3 within D's bounds.
    """

    tolerance = Discrete.tolerance
    group_omega = "omega2"

    @property
    def has_surrogate(self) -> bool:
        """No: a third class below 1 and one above it give optima too far apart for one table to rank."""
        return False

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {
            "proportions": class_proportions(0.7, 0.24, 0.06),
            "omega0": class_omega(0.1, high=1),
            "omega1": class_omega(1, 0.01, 1.5),
            "omegas": replace(class_omega(1), shape=len(self.groups), labels=self._group_omegas),
        }

    @property
    def choice(self) -> np.ndarray:
        groups = np.arange(len(self.groups))
        return np.stack([np.full_like(groups, 0), np.full_like(groups, 1), 2 + groups])

    def with_mean(self, omega: float) -> Values:
        return {"proportions": [2, 1, 1], "omega0": min(omega, 0.9) / 4, "omegas": [omega] * len(self.groups)}

    def starts(self, now: Current) -> Iterator[Values]:
        is_foreground = np.arange(len(self.groups)) > 0
        contrasts = (0, -1.5, 1.5) if is_foreground.any() else (0,)
        # The current ω₀ may be 0, from where it would not return.
        shared = {**self.with_mean(now.mean), "omega1": 1}
        for (third, omega), contrast in product(((0.4, 0.25), (0.2, 2.5), (0.03, 8.0)), contrasts):
            proportions = [0.6 * (1 - third), 0.4 * (1 - third), third]
            yield shared | {"proportions": proportions, "omegas": omega * np.exp(contrast * is_foreground)}


M0 = OneRatio("M0")
# The fit from which a test of each branch or site starts: one ω, and another for any foreground.
GLOBAL = BranchRatios("global", by_branch="foreground", needs_foreground=False)
_NEUTRAL = {"omega1": 1, "omega2": 1}
CODEML_DISTRIBUTIONS = (
    M0,
    PositiveSelection("M1a", _NEUTRAL | {"p1": 1}, tested=("omega0",)),
    PositiveSelection("M2a", {"omega1": 1}, "M1a", ("omega2",)),
    Discrete("M3", classes=3),
    Beta("M7", {"p0": 1, "omega_s": 1}, classes=10),
    Beta("M8", {}, "M7", ("omega_s",), classes=10),
    Beta("M8a", {"omega_s": 1}, "M7", classes=10),
    BranchRatios("branch", by_branch="labels"),
    BranchSite(
        "branch-site",
        {"omega1": 1},
        "branch-site-null",
        ("omega2",),
        by_branch="foreground",
        starts_from="M1a",
    ),
    BranchSite("branch-site-null", _NEUTRAL, by_branch="foreground", starts_from="M1a"),
    Clade("clade-C", {"omega1": 1}, by_branch="labels", starts_from="M2a_rel"),
    Clade("M2a_rel", {"omega1": 1}),
    Clade("clade-D", by_branch="labels", starts_from="clade-D-null"),
    Clade("clade-D-null"),
    BranchRatios("free-ratios", by_branch="each"),
)
