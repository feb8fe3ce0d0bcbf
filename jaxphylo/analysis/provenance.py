"""How a result was made."""

from typing import Any

import jax

from jaxphylo.analysis.options import Options
from jaxphylo.core.version import __version__
from jaxphylo.kernels.runtime import device_name


def provenance(options: Options, digests: dict[str, str]) -> dict[str, Any]:
    """`digests` has the SHA-256 of each input."""
    record = options.record()
    return {
        "version": __version__,
        "jax": jax.__version__,
        "device": device_name(),
        "seed": record["seed"],
        "options": record,
        "inputs": digests,
    }
