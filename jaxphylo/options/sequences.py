"""The options of the analyses of sequences on a tree."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jaxphylo.options.declaring import ChainOptions, OptionGroup, SeedOptions, option

if TYPE_CHECKING:
    from jaxphylo.io.convert import AlignmentLike
    from jaxphylo.io.files import FilePath
    from jaxphylo.models.catalogue import ModelChoice
    from jaxphylo.models.priors import Prior

ROTAMER_MODEL = "ROT55"
OWN_MODEL = "In Python, also a `RateModel` or `Model`."


@dataclass(frozen=True)
class MatrixOptions(OptionGroup):
    model: "ModelChoice" = option(
        None,
        "For codons M0, M1a, M2a, M3, M7, M8, M8a, branch, free-ratios, branch-site, branch-site-null, "
        "clade-C, clade-D, M2a_rel, BUSTED, RELAX, M5 or M6, or the matrix GY94, MG94, MG94-2H, MG94-3H, "
        "FMutSel0 or FMutSel; for bases JC, HKY or GTR; for proteins JTT, WAG or LG; for rotamers ROT55, "
        "RAM55 or RUM20; or a .toml or .dat file. Add parts such as +F, +FO, +I, +G4, +R3 or +M2a. By "
        "default M0, or ROT55 for rotamers; tree and ancestors choose LG for proteins.",
        python=OWN_MODEL,
    )
    freqs: str | Sequence[float] | Mapping[str, float] | None = option(
        None,
        "The equilibrium frequencies: equal, f1x4, f3x4, cf3x4, f61, amino, observed, model, or free to "
        "estimate them. From codons the default is f3x4.",
        python="In Python, also the frequencies themselves, as a list or a dictionary by state.",
    )


@dataclass(frozen=True)
class CodeOptions(OptionGroup):
    code: int = option(1, "The NCBI number of the genetic code.")


@dataclass(frozen=True)
class ReadOptions(CodeOptions):
    mask_stops: bool = option(False, "Read stop codons inside a sequence as missing data.")
    read_as: str | None = option(None, "codons, protein or rotamers, if the letters alone would mislead.")


@dataclass(frozen=True)
class GammaOptions(OptionGroup):
    gamma: int | None = option(None, "The number of classes of gamma-distributed rates.", metavar="K")


@dataclass(frozen=True)
class OmegaOptions(OptionGroup):
    foreground: str | Sequence[str] | None = option(
        None,
        "The foreground branches: tips or nodes as A,B; clade:A,B; stem:A,B; #LABEL; or all. By default "
        "the tree's labels.",
        metavar="BRANCHES",
        repeated=True,
    )
    omega_classes: int | None = option(
        None, "The number of classes in M3, or in the beta of M7, M8 and M8a.", metavar="K"
    )


@dataclass(frozen=True)
class ModelOptions(OmegaOptions, GammaOptions, ReadOptions, MatrixOptions):
    fix: Mapping[str, float] | None = option(
        None, "Parameters to fix.", python='For example, `{"kappa": 2}`.', metavar="NAME=VALUE", repeated=True
    )


@dataclass(frozen=True)
class BranchOptions(OptionGroup):
    fix_branches: bool = option(False, "Fix the branch lengths at the tree's.")


@dataclass(frozen=True)
class RestartOptions(SeedOptions):
    restarts: int = option(0, "The number of further optimisations, from random starts.")


@dataclass(frozen=True)
class TreeOptions(RestartOptions, ModelOptions):
    se: str | None = option(
        None,
        "Standard errors: hessian, scores (as codeml), or none for the optimum alone. By default hessian, "
        "but none for selection and ancestors.",
    )


@dataclass(frozen=True)
class DonorOptions(OptionGroup):
    donors: "FilePath | Iterable[AlignmentLike] | None" = option(
        None,
        "A folder of codon alignments of other genes, from which to borrow dS.",
        python="In Python, also a list of alignments.",
        metavar="FOLDER",
    )


@dataclass(frozen=True)
class FitOptions(DonorOptions, BranchOptions, TreeOptions):
    """The options of `fit`."""


@dataclass(frozen=True)
class ComparisonOptions(OptionGroup):
    test: str | None = option(
        None,
        "M1a:M2a, M7:M8, M8a:M8, branch, branch-site, clade-C, clade-D, BUSTED, BUSTED-E, RELAX, aBSREL, FEL "
        "or MEME. By default M1a:M2a, or branch-site with `foreground` or `each_branch`.",
    )
    each_branch: bool = option(False, "Try each branch in turn as the foreground, with Holm's correction.")
    bootstrap: int = option(
        0, "Take p from this many data sets simulated under the fitted null.", metavar="N"
    )
    robust: bool = option(
        True,
        "Test each rejection again, allowing for misalignment, rate variation and double changes. Turn off "
        "for the verdict of the plain test alone.",
    )


@dataclass(frozen=True)
class SelectionOptions(FitOptions, ComparisonOptions):
    model: "ModelChoice" = option(
        None,
        "The matrix and rates on which both models of omega are built: GY94, MG94, MG94-2H, MG94-3H, "
        "FMutSel0, FMutSel or a codon model's .toml file, with parts such as +F, +FO, +I, +G4 or +R3. By "
        "default GY94, or MG94 for HyPhy's tests.",
        python=OWN_MODEL,
    )


@dataclass(frozen=True)
class ReconstructionOptions(OptionGroup):
    joint: bool = option(False, "Find the states that are likeliest together, not each node's own likeliest.")
    sum_to: str | Mapping[str, str] | None = option(
        None,
        "protein sums the probabilities of codons or rotamers to those of amino acids.",
        python="In Python, also a dictionary from each state to its group.",
    )


@dataclass(frozen=True)
class AncestorsOptions(FitOptions, ReconstructionOptions):
    """The options of `ancestors`."""


@dataclass(frozen=True)
class SampleOptions(ChainOptions, BranchOptions, RestartOptions, ModelOptions):
    priors: "Mapping[str, Prior] | None" = option(
        None,
        "The shape and rate of a gamma prior on a parameter, or on tree_length.",
        python="In Python, also a JAX function from the value to its log density.",
        metavar="NAME=SHAPE,RATE",
        flags=("--prior",),
        repeated=True,
    )


@dataclass(frozen=True)
class TrainOptions(BranchOptions, SeedOptions, GammaOptions, ReadOptions):
    model: "ModelChoice" = option(
        None,
        "The starting model, named as for fit, which gives the states and the changes that are allowed. By "
        "default M0 for codons and LG for proteins. Rotamers default to ROT55's factorised form, with branch "
        "lengths from the amino acids.",
        python=OWN_MODEL,
    )
    name: str = option("trained", "The new model's name in reports.")


@dataclass(frozen=True)
class SideChainOptions(SeedOptions, ReadOptions):
    model: "ModelChoice" = option(ROTAMER_MODEL, "ROT55, RAM55, RAM55:FOLDER, or a rotamer model's file.")
    leave_one_out: bool = option(
        False, "Also predict each known rotamer from the other sequences, and score five baselines."
    )
    mask_nearest: bool = option(
        False, "Leave out each sequence's nearest structure too. This takes a pass for each sequence."
    )
    freqs: str | None = option(
        None, "model, observed or equal. By default ROT55 adapts to the family, and others keep their own."
    )
    fix_branches: bool = option(
        False, "Fix the branch lengths at the tree's, as amino acid changes per site."
    )


@dataclass(frozen=True)
class PathOptions(CodeOptions):
    model: "ModelChoice" = option("M0", "A model of codons with one omega, or of rotamers.")
    fix: Mapping[str, float] | None = option(
        None,
        "The parameters' values. One that is not given is 1, or at its start if it is a proportion, is in a "
        "signed array or cannot be 1.",
    )


def without_parts(model: str, folder: "FilePath" = "") -> str:
    """Strip parts such as +G4 from a model's name, which leaves the matrix's name or its file in `folder`."""
    while "+" in Path(model).name and not os.path.exists(Path(folder, os.path.expanduser(model))):
        model = model.rpartition("+")[0]
    return model
