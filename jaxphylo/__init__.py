"""Fast phylogenetic likelihoods on JAX.

Names load when first used, so that reading a file or asking for help does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxphylo.core.errors import InputError
from jaxphylo.core.version import __version__

if TYPE_CHECKING:
    from jaxphylo.analysis.examples import example
    from jaxphylo.analysis.fit import fit, fit_many
    from jaxphylo.analysis.likelihood import likelihood
    from jaxphylo.analysis.result import Estimate, FitResult, FitResults
    from jaxphylo.core.alignment import Alignment
    from jaxphylo.core.tree import Tree
    from jaxphylo.io.alignments import read_alignment
    from jaxphylo.io.trees import read_tree

_HOMES = {
    "Alignment": "core.alignment",
    "Estimate": "analysis.result",
    "FitResult": "analysis.result",
    "FitResults": "analysis.result",
    "Tree": "core.tree",
    "example": "analysis.examples",
    "fit": "analysis.fit",
    "fit_many": "analysis.fit",
    "likelihood": "analysis.likelihood",
    "read_alignment": "io.alignments",
    "read_tree": "io.trees",
}
__all__ = [
    "Alignment", "Estimate", "FitResult", "FitResults", "InputError", "Tree", "__version__",
    "example", "fit", "fit_many", "likelihood", "read_alignment", "read_tree",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxphylo' has no attribute {name!r}")
    return getattr(import_module(f"jaxphylo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
