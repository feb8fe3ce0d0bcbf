"""Compiled programs, kept in memory and in a per-user cache on disk.

JAX's own cache is looked up by the lowered program, so every start still pays half a second of tracing.
This one is looked up by our source, the shapes and the machine, and leaves JAX's settings to the user.
"""

import contextlib
import hashlib
import os
import pickle
import platform
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from jaxphylo.core.cache import cache_folder
from jaxphylo.kernels import runtime

MOST_CACHED_PROGRAMS = 256
_TRACED_LAYERS = ("core", "kernels", "models", "inference")

_programs: dict[Hashable, Callable[[Any], Any]] = {}
_turns: dict[Hashable, threading.Lock] = {}
# The seconds spent compiling, and when the last compiling ended.
_spent, _clock = [0.0, 0.0], threading.Lock()
# Two sharded programs, started from a caller's threads, could each hold a device that the other waits for.
_all_devices = threading.Lock()


def signature(arguments: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype.str) for leaf in leaves)


def compiled(
    build: Callable[..., Callable], settings: tuple, arguments: Any, devices: int = 1, lengthy: bool = False
) -> Callable[[Any], Any]:
    """build(*settings), compiled for arguments of these shapes, from NumPy arrays to NumPy arrays."""
    key = (build, settings, signature(arguments))
    if key not in _programs:
        with _turns.setdefault(key, threading.Lock()), _timed():
            if key not in _programs:
                program = _made(build, settings, arguments, devices, lengthy)
                _programs[key] = partial(
                    _call, program, _all_devices if devices > 1 else contextlib.nullcontext()
                )
    return _programs[key]


def _made(
    build: Callable[..., Callable], settings: tuple, arguments: Any, devices: int, lengthy: bool
) -> Any:
    path = _path(build, settings, signature(arguments))
    # Only our own source is in the digest, so a caller's function must not be stored.
    ours = all(part.__module__.startswith("jaxphylo.") for part in settings if callable(part))
    if (program := _load(path, devices) if ours else None) is None:
        program = jax.jit(build(*settings)).lower(arguments).compile(runtime.compiler_options(lengthy))
        if ours:
            _store(path, program)
    return program


@contextlib.contextmanager
def _timed() -> Iterator[None]:
    """Time in which several threads compile counts once."""
    began = time.perf_counter()
    yield
    with _clock:
        now = time.perf_counter()
        _spent[:] = _spent[0] + now - max(began, _spent[1]), now


def is_compiled(build: Callable[..., Callable], settings: tuple, arguments: Any) -> bool:
    key = (build, settings, signature(arguments))
    return key in _programs or os.path.exists(_path(*key))


def _path(build: Callable[..., Callable], settings: tuple, shapes: Hashable) -> Path:
    names = [
        f"{part.__module__}.{part.__qualname__}" if callable(part) else part for part in (build, *settings)
    ]
    digest = hashlib.sha256(repr((_environment(), names, shapes)).encode()).hexdigest()
    return cache_folder() / f"{digest[:40]}.program"


def seconds_compiling() -> float:
    """What this process has spent so far on compiling and loading programs."""
    return _spent[0]


def working_clock() -> float:
    """Seconds on a clock that stands still during compiling."""
    return time.perf_counter() - seconds_compiling()


def _call(program: Any, turn: contextlib.AbstractContextManager, arguments: Any) -> Any:
    with turn:
        return jax.device_get(program(arguments))


@cache
def _environment() -> str:
    """All else that decides the machine code. A cluster's nodes share a home folder but not a processor."""
    package = Path(__file__).parents[1]
    # Reading a library's version would load it. Its first file is rewritten whenever it is installed.
    libraries = [Path(spec.origin) for spec in map(find_spec, ("optax", "blackjax")) if spec and spec.origin]
    sources = sorted(path for layer in _TRACED_LAYERS for path in (package / layer).glob("*.py"))
    processor = platform.node()
    with contextlib.suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        processor = next(line for line in lines if line.startswith(("flags", "Features")))
    parts = [
        [path.read_bytes() for path in sources],
        [(path.read_bytes(), path.stat().st_mtime_ns) for path in libraries],
        (jax.__version__, jax.lib.__version__, platform.python_version(), os.environ.get("XLA_FLAGS")),
        (processor, runtime.device_name(), runtime.core_count(), jax.devices()[0].client.platform_version),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _load(path: Path, devices: int) -> Any:
    try:
        code, inputs, outputs = pickle.loads(path.read_bytes())
        program = deserialize_and_load(code, inputs, outputs, execution_devices=jax.local_devices()[:devices])
    except Exception:  # Absent, cut short or unreadable: in every case, compile again.
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return program


def _store(path: Path, program: Any) -> None:
    # A full disk or a read-only home costs only time.
    with contextlib.suppress(OSError, ValueError, NotImplementedError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.urandom(6).hex()}.program")
        unfinished.write_bytes(pickle.dumps(serialize(program)))
        unfinished.replace(path)
        by_last_use = sorted(path.parent.glob("*.program"), key=lambda each: each.stat().st_mtime)
        for stale in by_last_use[:-MOST_CACHED_PROGRAMS]:
            stale.unlink()
