"""Fast phylogenetic likelihoods on JAX.

Names load when first used, so that reading a file or asking for help does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxphylo.core.errors import InputError
from jaxphylo.core.version import __version__

if TYPE_CHECKING:
    from jaxphylo.analysis.ancestors import ancestors, ancestors_many
    from jaxphylo.analysis.ancestors_result import AncestorsResult
    from jaxphylo.analysis.codeml import codeml
    from jaxphylo.analysis.examples import example, example_structures
    from jaxphylo.analysis.fit import fit, fit_many
    from jaxphylo.analysis.likelihood import likelihood
    from jaxphylo.analysis.pairs.align import align, align_many, log_posterior
    from jaxphylo.analysis.pairs.distances import distances
    from jaxphylo.analysis.pairs.family_result import DistancesResult
    from jaxphylo.analysis.pairs.result import AlignResult
    from jaxphylo.analysis.paths import paths
    from jaxphylo.analysis.result import Estimate, FitResult, FitResults
    from jaxphylo.analysis.rotamers.reading import rotamers
    from jaxphylo.analysis.rotamers.result import SideChainResult
    from jaxphylo.analysis.rotamers.sidechains import sidechains
    from jaxphylo.analysis.selection.result import SelectionResult, SelectionResults
    from jaxphylo.analysis.selection.selection import selection, selection_many
    from jaxphylo.analysis.simulation.simulate import Simulation, simulate
    from jaxphylo.analysis.train import train
    from jaxphylo.analysis.tree_search import tree
    from jaxphylo.core.alignment import Alignment
    from jaxphylo.core.protein import Protein
    from jaxphylo.core.tree import Tree
    from jaxphylo.io.alignments import read_alignment
    from jaxphylo.io.structures import read_structure
    from jaxphylo.io.trees import read_tree
    from jaxphylo.sweeps.run import SweepResult, sweep

_HOMES = {
    "AlignResult": "analysis.pairs.result",
    "Alignment": "core.alignment",
    "AncestorsResult": "analysis.ancestors_result",
    "DistancesResult": "analysis.pairs.family_result",
    "Estimate": "analysis.result",
    "FitResult": "analysis.result",
    "FitResults": "analysis.result",
    "Protein": "core.protein",
    "SelectionResult": "analysis.selection.result",
    "SelectionResults": "analysis.selection.result",
    "SideChainResult": "analysis.rotamers.result",
    "Simulation": "analysis.simulation.simulate",
    "SweepResult": "sweeps.run",
    "Tree": "core.tree",
    "align": "analysis.pairs.align",
    "align_many": "analysis.pairs.align",
    "ancestors": "analysis.ancestors",
    "ancestors_many": "analysis.ancestors",
    "codeml": "analysis.codeml",
    "distances": "analysis.pairs.distances",
    "example": "analysis.examples",
    "example_structures": "analysis.examples",
    "fit": "analysis.fit",
    "fit_many": "analysis.fit",
    "likelihood": "analysis.likelihood",
    "log_posterior": "analysis.pairs.align",
    "paths": "analysis.paths",
    "read_alignment": "io.alignments",
    "read_structure": "io.structures",
    "read_tree": "io.trees",
    "rotamers": "analysis.rotamers.reading",
    "selection": "analysis.selection.selection",
    "selection_many": "analysis.selection.selection",
    "sidechains": "analysis.rotamers.sidechains",
    "simulate": "analysis.simulation.simulate",
    "sweep": "sweeps.run",
    "train": "analysis.train",
    "tree": "analysis.tree_search",
}
__all__ = [
    "AlignResult", "Alignment", "AncestorsResult", "DistancesResult", "Estimate", "FitResult", "FitResults",
    "InputError", "Protein", "SelectionResult", "SelectionResults", "SideChainResult", "Simulation",
    "SweepResult", "Tree", "__version__", "align", "align_many", "ancestors", "ancestors_many", "codeml",
    "distances", "example", "example_structures", "fit", "fit_many", "likelihood", "log_posterior", "paths",
    "read_alignment", "read_structure", "read_tree", "rotamers", "selection", "selection_many",
    "sidechains", "simulate", "sweep", "train", "tree",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxphylo' has no attribute {name!r}")
    return getattr(import_module(f"jaxphylo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
