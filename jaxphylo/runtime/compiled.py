"""Compile each program once, or load it from the cache, and count the time that takes."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator

import jax
import numpy as np
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

from jaxphylo.runtime import backend, program_cache, workspaces

_programs: dict[Hashable, "Program"] = {}
_turns: dict[Hashable, threading.Lock] = {}
# Two programs on several devices, started from a caller's threads, could each hold one that the other waits
# for.
_all_devices = threading.Lock()
# How the name of a thread that compiles ahead begins.
AHEAD = "jaxphylo-ahead"


class _Clock:
    """Divides time into that in which some thread is held up by compiling, and the rest."""

    def __init__(self) -> None:
        self._lock, self._since = threading.Lock(), time.perf_counter()
        self._held_up, self._working, self._compiling = 0, 0.0, 0.0

    def read(self, change: int = 0) -> tuple[float, float]:
        """Return the seconds of work and of compiling so far, and add `change` to the threads held up."""
        with self._lock:
            now = time.perf_counter()
            if self._held_up:
                self._compiling += now - self._since
            else:
                self._working += now - self._since
            self._since, self._held_up = now, self._held_up + change
            return self._working, self._compiling

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Count the block as compiling, unless this thread compiles ahead while the others work."""
        change = 0 if threading.current_thread().name.startswith(AHEAD) else 1
        self.read(change)
        try:
            yield
        finally:
            self.read(-change)


_clock = _Clock()


def signature(arguments: PyTree) -> tuple[PyTreeDef, Hashable]:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype.str) for leaf in leaves)


def _key(
    build: Callable[..., Callable],
    settings: tuple,
    arguments: PyTree,
    workspace: PyTree[jax.ShapeDtypeStruct] = None,
) -> tuple[Callable[..., Callable], tuple, tuple[PyTreeDef, Hashable]]:
    """Return what tells one program from another, in this process and in the cache."""
    return build, settings, signature((workspace, arguments))


def compiled(
    build: Callable[..., Callable],
    settings: tuple,
    arguments: PyTree,
    devices: int = 1,
    on_host: bool = False,
    workspace: PyTree[jax.ShapeDtypeStruct] = None,
    level: int = 1,
) -> "Program":
    """Return build(*settings), compiled for arguments of these shapes.

    One that is `on_host` is small, and runs on the CPU so as not to queue behind an accelerator's batches.
    With the shapes of a `workspace`, the function takes one before its arguments, and returns it likewise.
    At `level` 0 the machine code is not optimised, and takes a third of the time to compile.
    """
    key = _key(build, settings, arguments, workspace)
    if key not in _programs:
        with _clock.compiling(), _turns.setdefault(key, threading.Lock()):
            if key not in _programs:
                _programs[key] = Program(build, settings, arguments, devices, on_host, workspace, level)
    return _programs[key]


class Program:
    """A compiled function of one pytree."""

    def __init__(
        self,
        build: Callable[..., Callable],
        settings: tuple,
        arguments: PyTree,
        devices: int,
        on_host: bool,
        workspace: PyTree[jax.ShapeDtypeStruct],
        level: int,
    ) -> None:
        self._build, self._settings, self._workspace = build, settings, workspace
        self._turn = _all_devices if devices > 1 else contextlib.nullcontext()
        self._devices = (backend.host_devices() if on_host else jax.local_devices())[:devices]
        self._on_host, self._level = on_host, level
        self._path = program_cache.cache_path(*_key(build, settings, arguments, workspace))
        with backend.own_settings():
            self._loaded = self._path and program_cache.load(self._path, self._devices)
        self._executable = self._loaded or self._compile(arguments)

    def __call__(self, arguments: PyTree) -> PyTree:
        """Run it, from NumPy arrays to NumPy arrays."""
        with self._turn, backend.own_settings():
            return jax.tree.map(np.asarray, self.run(arguments))

    def run(self, arguments: PyTree) -> PyTree:
        """Run it and leave the answer on the device. The caller holds `backend.own_settings`."""
        executable = self._executable
        try:
            return self._run(executable, arguments)
        except (jax.errors.JaxRuntimeError, TypeError, ValueError) as error:
            if executable is not self._loaded or "RESOURCE_EXHAUSTED" in str(error):
                raise
        # What came from the cache has failed, and would in every later run.
        with _clock.compiling():
            assert self._path
            program_cache.drop(self._path)
            self._executable = self._compile(arguments)
        return self._run(self._executable, arguments)

    def _run(self, executable: jax.stages.Compiled, arguments: PyTree) -> PyTree:
        if self._workspace is None:
            return executable(arguments)
        workspace, answer = executable(workspaces.borrow(self._workspace), arguments)
        workspaces.give_back(self._workspace, workspace)
        return answer

    def _compile(self, arguments: PyTree) -> jax.stages.Compiled:
        place = jax.default_device(self._devices[0]) if self._on_host else contextlib.nullcontext()
        with backend.own_settings(), place:
            function = self._build(*self._settings)
            if self._workspace is None:
                lowered = jax.jit(function).lower(arguments)
            else:
                lowered = jax.jit(function, donate_argnums=0).lower(self._workspace, arguments)
            executable = lowered.compile(backend.compiler_options(self._level))
        if self._path:
            program_cache.store(self._path, executable)
        return executable


def is_begun(build: Callable[..., Callable], settings: tuple, arguments: PyTree) -> bool:
    """Tell whether this process has started to compile or load a program."""
    return _key(build, settings, arguments) in _turns


def is_compiled(build: Callable[..., Callable], settings: tuple, arguments: PyTree) -> bool:
    key = _key(build, settings, arguments)
    return key in _programs or os.path.exists(program_cache.cache_path(*key) or "")


def seconds_compiling() -> float:
    """Return how long this process has waited so far for programs to compile or load."""
    return _clock.read()[1]


def working_clock() -> float:
    """Read a clock that stands still while any job waits for a program to compile or load."""
    return _clock.read()[0]
