"""How ω varies among sites and branches, as codeml and HyPhy define it.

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

# HyPhy's tests let ω grow without limit. By here lnL has long ceased to change.
HIGHEST_EPISODIC = 1e6
# The log odds of a class that a branch does not use, and which the kernel passes over.
UNUSED = -46.0


class Classes(NamedTuple):
    """The values of ω and the classes' weights. If they are the parts of mixtures, also each one's weight."""

    omegas: Float[Array, " omegas"]
    weights: Float[Array, " classes"]
    part_weights: Float[Array, " omegas"] | None = None


def mixture_mean(omegas: Float[Array, "*mixtures parts"], weights: Array) -> Float[Array, " *mixtures"]:
    """Compute the mean ω that sets a branch's length.

    An ω that a few sites draw saturates them, and may run to 10⁶. So it counts as at most 20 over the
    proportion of the other sites.
    """
    return (weights * jnp.minimum(omegas, 20 / jnp.maximum(1 - weights, 1e-9))).sum(-1)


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

    @property
    def parts(self) -> int:
        """The number of values from which a site draws its ω afresh on each branch."""
        return 1

    @property
    def has_surrogate(self) -> bool:
        """Whether a table of each pattern's lnL over one ω covers the model."""
        return self.parts == 1 and self.by_branch != "labels"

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


def _proportions(*start: float) -> Parameter:
    return Parameter(start, simplex=True, labels=[f"p{k}" for k in range(len(start))], information=0.01)


def _omega(start: float | np.ndarray, low: float = 1e-6, high: float = OMEGA.high) -> Parameter:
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
        omegas = {"omega0": _omega(0.1, high=1), "omega1": _omega(1), "omega2": _omega(3, low=1)}
        return {"proportions": _proportions(0.7, 0.24, 0.06)} | omegas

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
        omegas, proportions, _ = OmegaDistribution.function(params, constants)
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
        omegas = replace(_omega(np.geomspace(0.05, 2, count)), labels=[f"omega{k}" for k in range(count)])
        return {"proportions": _proportions(*[1] * count), "omegas": omegas}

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
        return {"proportions": _proportions(0.9, 0.1), "p": p, "q": q, "omega_s": _omega(3, low=1)}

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
    def parameters(self) -> dict[str, Parameter]:
        return {
            "proportions": _proportions(0.7, 0.24, 0.06),
            "omega0": _omega(0.1, high=1),
            "omega1": _omega(1, 0.01, 1.5),
            "omegas": replace(_omega(1), shape=len(self.groups), labels=self._group_omegas),
        }

    @property
    def choice(self) -> np.ndarray:
        groups = np.arange(len(self.groups))
        return np.stack([np.full_like(groups, 0), np.full_like(groups, 1), 2 + groups])

    def with_mean(self, omega: float) -> Values:
        return {"proportions": [2, 1, 1], "omega0": min(omega, 0.9) / 4, "omegas": [omega] * len(self.groups)}

    def starts(self, now: Current) -> Iterator[Values]:
        is_foreground = np.arange(len(self.groups)) > 0
        for (third, omega), contrast in product(((0.4, 0.25), (0.2, 2.5), (0.03, 8.0)), (0, -1.5, 1.5)):
            proportions = [0.6 * (1 - third), 0.4 * (1 - third), third]
            yield {"proportions": proportions, "omegas": omega * np.exp(contrast * is_foreground)}


def _episodic(prefix: str = "", least: float = 1.0) -> dict[str, Parameter]:
    """Make the parameters of a mixture of ω₀ ≤ 1, ω₁ ≤ 1 and ω₂ ≥ `least`."""
    proportions = replace(_proportions(0.7, 0.25, 0.05), labels=[f"{prefix}p{k}" for k in range(3)])
    omegas = (_omega(0.05, high=1), _omega(0.5, high=1), _omega(4, least, HIGHEST_EPISODIC))
    return {f"{prefix}proportions": proportions} | {
        f"{prefix}omega{k}": each for k, each in enumerate(omegas)
    }


def _three_parts(params: Params, prefix: str = "") -> tuple[Array, Array]:
    return jnp.stack([params[f"{prefix}omega{k}"] for k in range(3)]), params[f"{prefix}proportions"]


class Episodic(OmegaDistribution):
    """BUSTED (Murrell et al. 2015): on each branch, a site draws its ω from three values.

    Any background has a mixture of its own. A fourth class is for errors in the alignment: at most 1% of
    sites, with ω of 100 or more (Selberg et al. 2024).
    """

    tolerance = 1e-4

    @property
    def parts(self) -> int:
        return 4 if self.name.startswith("BUSTED-E") else 3

    @property
    def _prefixes(self) -> tuple[str, ...]:
        return ("background_", "")[-len(self.groups) :]

    @property
    def parameters(self) -> dict[str, Parameter]:
        parameters: dict[str, Parameter] = {}
        for prefix in reversed(self._prefixes):
            parameters |= _episodic(prefix, least=1e-6 if prefix else 1)
            if self.parts == 4:
                parameters[f"{prefix}error_p"] = Parameter(0.001, 1e-8, 0.01, information=0.005)
                parameters[f"{prefix}error_omega"] = _omega(200, 100, HIGHEST_EPISODIC)
        return parameters

    @property
    def choice(self) -> np.ndarray:
        return np.arange(len(self.groups))[None]

    @staticmethod
    def function(params: Params, constants: Array) -> Classes:
        mixtures = []
        for prefix in ("background_", "") if "background_omega0" in params else ("",):
            omegas, weights = _three_parts(params, prefix)
            if (errors := params.get(f"{prefix}error_p")) is not None:
                omegas = jnp.append(omegas, params[f"{prefix}error_omega"])
                weights = jnp.append(weights * (1 - errors), errors)
            mixtures.append(jnp.stack([omegas, weights]))
        omegas, weights = jnp.concatenate(mixtures, axis=1)
        return Classes(omegas, jnp.ones(1), weights)

    def names_a_group(self, entry: str) -> bool:
        return entry.startswith("background_")

    def _with_highest(self, mean: float, highest: float, omega: float) -> dict:
        """Return values whose last class has this proportion and ω, and whose mean is about `mean`."""
        rest = np.clip(mean - highest * min(omega, 10), mean / 3, 0.8)
        proportions = [0.6 * (1 - highest), 0.4 * (1 - highest), highest]
        own = {"proportions": proportions, "omega0": rest / 3, "omega1": min(2 * rest, 0.9), "omega2": omega}
        return {prefix + name: value for prefix in self._prefixes for name, value in own.items()}

    def with_mean(self, omega: float) -> Values:
        return self._with_highest(omega, float(np.clip(omega / 5, 0.01, 0.4)), max(3, 2 * omega))

    def starts(self, now: Current) -> Iterator[Values]:
        yield self._with_highest(now.mean, 0.01, 30)


class Relaxed(Episodic):
    """RELAX (Wertheim et al. 2015): BUSTED's mixture, with each ω to the power k on the foreground."""

    @property
    def _prefixes(self) -> tuple[str, ...]:
        return ("",)

    @property
    def parameters(self) -> dict[str, Parameter]:
        return _episodic() | {"k": Parameter(1, 1e-4, 50, information=0.05)}

    @staticmethod
    def function(params: Params, constants: Array) -> Classes:
        omegas, weights = _three_parts(params)
        powers = jnp.exp(jnp.clip(params["k"] * jnp.log(omegas), np.log(1e-30), np.log(HIGHEST_EPISODIC)))
        return Classes(jnp.concatenate([omegas, powers]), jnp.ones(1), jnp.tile(weights, 2))

    def starts(self, now: Current) -> Iterator[Values]:
        """Start on each side of k = 1, since a foreground with more changes often has an optimum on both."""
        yield self._with_highest(now.mean, 0.01, 30) | {"k": 0.5}
        yield self._with_highest(now.mean, 0.2, 1.5) | {"k": 2.5}


class Adaptive(OmegaDistribution):
    """aBSREL's: each branch has its own mixture, of a class with any ω and up to two with ω ≤ 1."""

    tolerance = 3e-4

    @property
    def parts(self) -> int:
        return 3

    @property
    def parameters(self) -> dict[str, Parameter]:
        omegas = replace(_omega(0.3, high=HIGHEST_EPISODIC), shape=len(self.groups))
        lower, fractions = replace(omegas, high=1), Parameter(0, 0, 1, shape=len(self.groups))
        others = {"omegas1": lower, "fractions1": fractions, "omegas2": lower, "fractions2": fractions}
        return {"omegas0": omegas} | others

    @property
    def choice(self) -> np.ndarray:
        return np.arange(len(self.groups))[None]

    @staticmethod
    def mixtures(highest: Array, lower: Array, fractions: Array) -> tuple[Array, Array]:
        """Return the three ω and their weights. Each lower class has its fraction of what is left."""
        second, third = fractions
        weights = [(1 - second) * (1 - third), second, (1 - second) * third]
        return jnp.stack([highest, *lower], axis=-1), jnp.stack(weights, axis=-1)

    @staticmethod
    def function(params: Params, constants: Array) -> Classes:
        lower, fractions = (
            jnp.stack([params[f"{name}1"], params[f"{name}2"]]) for name in ("omegas", "fractions")
        )
        omegas, weights = Adaptive.mixtures(params["omegas0"], lower, fractions)
        return Classes(omegas.ravel(), jnp.ones(1), weights.ravel())

    def with_mean(self, omega: float) -> Values:
        return {"omegas0": [omega] * len(self.groups)}


M0 = OneRatio("M0")
# The fit from which a test of each branch or site starts: one ω, and another for any foreground.
GLOBAL = BranchRatios("global", by_branch="foreground", needs_foreground=False)
ADAPTIVE = Adaptive("aBSREL", by_branch="each")
_NEUTRAL = {"omega1": 1, "omega2": 1}
OMEGA_DISTRIBUTIONS: dict[str, OmegaDistribution] = {
    each.name: each
    for each in (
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
        Episodic("BUSTED", {}, "BUSTED-null", ("omega2",), by_branch="foreground", needs_foreground=False),
        Episodic("BUSTED-null", {"omega2": 1}, by_branch="foreground", needs_foreground=False),
        Episodic(
            "BUSTED-E", {}, "BUSTED-E-null", ("omega2",), by_branch="foreground", needs_foreground=False
        ),
        Episodic("BUSTED-E-null", {"omega2": 1}, by_branch="foreground", needs_foreground=False),
        Relaxed("RELAX", {}, "RELAX-null", ("k",), by_branch="foreground"),
        Relaxed("RELAX-null", {"k": 1}, by_branch="foreground"),
        BranchRatios("free-ratios", by_branch="each"),
    )
}
