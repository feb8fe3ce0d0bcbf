"""Compiled programs in a per-user folder.

JAX's own cache is looked up by the lowered program, so every start still pays half a second of tracing.
This one is looked up by our source, the shapes and the machine.
"""

import contextlib
import hashlib
import os
import pickle
import platform
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.tree_util import PyTreeDef

from jaxphylo.core.cache import cache_folder
from jaxphylo.core.machine import core_count
from jaxphylo.core.revision import source_digest
from jaxphylo.runtime import backend

MOST_CACHED_PROGRAMS = 256
_TRACED_LAYERS = ("core", "runtime", "kernels", "models", "inference", "structures/models")
_CHECKSUM_BYTES = 32


def cache_path(
    build: Callable[..., Callable], settings: tuple, signature: tuple[PyTreeDef, Hashable]
) -> Path | None:
    """Return where a program is kept, or None if some of its code is outside the source that we digest."""
    leaves, structure = jax.tree.flatten((build, settings))
    code = [*filter(callable, leaves), *_node_types(structure), *_node_types(signature[0])]
    if not all(map(_is_digested, code)):
        return None
    names = (
        structure,
        [f"{part.__module__}.{part.__qualname__}" if callable(part) else part for part in leaves],
    )
    key = (_environment(), names, signature, str(jax.config.values["jax_default_device"]))
    return cache_folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:40]}.program"


def load(path: Path, devices: list[jax.Device]) -> jax.stages.Compiled | None:
    """Load a program, or return None if it is absent or damaged."""
    try:
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() != checksum:
            return None
        code, inputs, outputs = pickle.loads(content)
        # The default backend may be a GPU, and the program one for the host.
        program = deserialize_and_load(code, inputs, outputs, devices[0].client, execution_devices=devices)
    except Exception:  # Whatever the cause, compiling again mends it.
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return program


def store(path: Path, program: jax.stages.Compiled) -> None:
    """Keep a program, and delete those that have gone unused for longest."""
    # A program that JAX took from its own cache is serialised without its machine code.
    if jax.config.values["jax_enable_compilation_cache"] and jax.config.values["jax_compilation_cache_dir"]:
        return
    # A full disk or a read-only home costs only time.
    with contextlib.suppress(OSError, ValueError, NotImplementedError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.urandom(6).hex()}.program")
        content = pickle.dumps(serialize(program))
        unfinished.write_bytes(hashlib.sha256(content).digest() + content)
        unfinished.replace(path)
        by_last_use = sorted(path.parent.glob("*.program"), key=lambda each: each.stat().st_mtime)
        for stale in by_last_use[:-MOST_CACHED_PROGRAMS]:
            stale.unlink()


def drop(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _is_digested(code: object) -> bool:
    """Tell whether code is ours. A lambda or a closure is not known by its name."""
    package, _, inside = getattr(code, "__module__", "").partition(".")
    is_ours = package == "jaxphylo" and f"{inside}.".replace(".", "/").startswith(_TRACED_LAYERS)
    return (is_ours or package == "builtins") and "<" not in getattr(code, "__qualname__", "<")


def _node_types(structure: PyTreeDef) -> Iterator[type]:
    """Yield a pytree's classes, since a named tuple may have methods that the program calls."""
    if node := structure.node_data():
        yield node[0]
    for child in structure.children():
        yield from _node_types(child)


@cache
def _environment() -> str:
    """Digest all else that decides the machine code. A cluster's nodes share a home but not a processor."""
    # Reading a library's version would load it. Its first file is rewritten whenever it is installed.
    libraries = [Path(spec.origin) for spec in map(find_spec, ("optax", "blackjax")) if spec and spec.origin]
    processor = platform.node()
    with contextlib.suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        processor = next(line for line in lines if line.startswith(("flags", "Features")))
    parts = [
        source_digest(*_TRACED_LAYERS),
        [(path.read_bytes(), path.stat().st_mtime_ns) for path in libraries],
        (jax.__version__, jax.lib.__version__, platform.python_version()),
        sorted(each for each in os.environ.items() if each[0].startswith(("JAX_", "XLA_FLAGS"))),
        (processor, backend.device_name(), core_count(), jax.devices()[0].client.platform_version),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()
