"""The options of the analyses of protein structures."""

from collections.abc import Mapping
from dataclasses import dataclass

from jaxphylo.options.declaring import ChainOptions, OptionGroup, SeedOptions, option


@dataclass(frozen=True)
class PairModelOptions(OptionGroup):
    model: str = option("CORE3", "CORE3, or CS2012 for the model of Challis and Schmidler (2012).")
    sequence_only: bool = option(False, "Leave the structures out.")
    structure_only: bool = option(False, "Leave the sequences out.")
    fix: Mapping[str, float] | None = option(
        None,
        "Parameters to fix, of t, lambda, mu, sigma2 and theta.",
        python='For example, `{"sigma2": 0.7}`.',
        metavar="NAME=VALUE",
        repeated=True,
    )
    priors: Mapping[str, tuple[float, ...]] | None = option(
        None,
        "The shape and rate of a parameter's gamma prior, by default 1.01 and 0.01.",
        python='For example, `{"t": (2, 1)}`.',
        metavar="NAME=SHAPE,RATE",
        flags=("--prior",),
        repeated=True,
    )
    centre: bool = option(
        True, "Measure the first chain from its centroid. Turn off only for chains simulated from the model."
    )


@dataclass(frozen=True)
class SamplingOptions(ChainOptions, SeedOptions, PairModelOptions):
    assume_related: bool = option(False, "Sample even if two proteins look unrelated.")


@dataclass(frozen=True)
class AlignOptions(SamplingOptions):
    posterior: bool = option(
        True,
        "Sample the posterior. Turn off for only the alignment and superposition at its mode, far sooner.",
    )


@dataclass(frozen=True)
class FamilyOptions(OptionGroup):
    join_undetermined: bool = option(
        False, "Build the tree from undetermined pairs' means too, although they are only the prior's."
    )
    shared_rates: str | None = option(
        None,
        "Which pairs take their rates of drift and indels from the rest of the family: auto (those whose "
        "sequences are saturated), always or never. By default auto, or never under CS2012.",
    )


@dataclass(frozen=True)
class DistancesOptions(FamilyOptions, SamplingOptions):
    """The options of `distances`."""
