"""The options of a simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxphylo.options.declaring import OptionGroup, SeedOptions, option
from jaxphylo.options.sequences import OWN_MODEL, GammaOptions, OmegaOptions, ReadOptions

if TYPE_CHECKING:
    from jaxphylo.io.convert import AlignmentLike, TreeLike
    from jaxphylo.io.proteins import ProteinLike
    from jaxphylo.models.catalogue import ModelChoice


@dataclass(frozen=True)
class EvolutionOptions(OptionGroup):
    model: "ModelChoice" = option(
        "M0", "Any model that fit takes, or CS2012 for structures.", python=OWN_MODEL
    )
    parameters: Mapping[str, float] | None = option(
        None,
        "The parameters' values.",
        python='For example, `{"omega": 0.5}`.',
        metavar="NAME=VALUE",
        flags=("--set", "--fix"),
        repeated=True,
    )
    sites: int | None = option(None, "The root's length: by default 300, or 150 residues of a structure.")
    root: "AlignmentLike | ProteinLike | None" = option(
        None, "Start from this structure, or this alignment's first sequence.", metavar="FILE"
    )
    tree: "TreeLike | None" = option(
        None, "A tree with branch lengths. By default each replicate draws its own.", metavar="FILE"
    )
    taxa: int = option(20, "The number of tips of a drawn tree.")
    trees: str = option("yule", "How trees are drawn: yule, birth-death or random.")
    extinction: float = option(0.5, "For birth-death, the death rate over the birth rate.")
    tree_length: float | None = option(None, "Scale the tree to this total length; 5 if it is drawn.")
    tree_height: float | None = option(None, "Scale the tree to this height, in place of `tree_length`.")
    tree_seed: int | None = option(None, "Draw one tree for all replicates, from this seed.")
    freqs: str | Sequence[float] | Mapping[str, float] | None = option(
        None,
        "The equilibrium frequencies: equal, or a scheme to count in `freqs_from`.",
        python="In Python, also the frequencies themselves.",
    )
    freqs_from: "AlignmentLike | None" = option(
        None, "Count the frequencies in this alignment.", metavar="ALIGNMENT"
    )
    mask: float = option(
        0.0, "The proportion of sequences reduced to amino acids.", flags=("--mask", "--translate")
    )
    discard: float = option(0.0, "The proportion of sequences left with no data.")
    insert_between: bool = option(False, "Start each inserted atom between its neighbours.")


@dataclass(frozen=True)
class RecipeOptions(ReadOptions, OmegaOptions, GammaOptions, EvolutionOptions):
    """All that decides what is simulated, but for the seed and the number of replicates."""


@dataclass(frozen=True)
class SimulateOptions(SeedOptions, RecipeOptions):
    replicates: int = option(1, "The number of replicates. Each is the same however many are asked for.")
