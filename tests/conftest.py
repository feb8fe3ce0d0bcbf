import gc
import os
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from jaxphylo.cli.memory import reuse_freed_memory

# The workers, and the commands that they start, share any GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# So that the stacks of several GPUs can be tested on a CPU.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
# What a test compiles for itself runs once or twice. On a CPU, the package's programs keep their options.
QUICK_COMPILING = ["--xla_backend_optimization_level=0"]
if version("jaxlib").startswith("0.10."):
    QUICK_COMPILING.append("--xla_cpu_use_fusion_emitters=false")
if not find_spec("jax_plugins"):
    os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))
# Without bytecode, each command that a test starts would compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# As in the command, since looking for garbage among JAX's objects would take a tenth of the time.
gc.set_threshold(200_000)
reuse_freed_memory()
SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    """One for each run, shared by its workers, unless one is given, as CI does for all its steps."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ.setdefault("JAXPHYLO_CACHE_DIR", str(folder / "programs"))


@pytest.fixture(scope="session")
def published():
    """Other people's data, which are not ours to bundle."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the published data are not in ../shared")
    return SHARED / "data"
