"""The process-wide JAX settings that the kernels need, and the devices that they run on."""

import contextlib
import os
from collections.abc import Iterator
from functools import cache
from typing import Any

import jax

from jaxphylo.core.errors import InputError
from jaxphylo.core.machine import core_count, limit_thread_pools, memory_bytes

# The process that first ran one of our programs. A fork of it has none of XLA's threads.
_first_process: int | None = None


def configure_jax() -> None:
    # Not a context manager: inside one, a caller's jax.grad raises or rounds to float32.
    jax.config.update("jax_enable_x64", True)
    limit_thread_pools()
    # Each of our threads then runs its own program, instead of queueing for the CPU device's one. This has
    # no effect once JAX has been used.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Hold, in this thread, the settings that our results depend on, whatever the caller has chosen."""
    with (
        jax.enable_x64(True),
        jax.threefry_partitionable(True),
        jax.default_prng_impl("threefry2x32"),
        jax.default_matmul_precision(None),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
    ):
        yield


def require_float64() -> None:
    """Raise if float64 is off, in a function that runs under the caller's own settings."""
    if jax.dtypes.canonicalize_dtype(float).itemsize < 8:
        raise InputError(
            "This function needs float64, which has been switched off. First call "
            'jax.config.update("jax_enable_x64", True).'
        )


def require_own_process() -> None:
    """Raise in a fork of a process that has used JAX, where any call to it would hang."""
    global _first_process
    _first_process = _first_process or os.getpid()
    if _first_process != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a process that was forked after a fit. Start workers with "
            'multiprocessing.get_context("spawn"), or give all the inputs to one call such as fit_many, '
            "which uses every core."
        )


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


@cache
def host_devices() -> list[jax.Device]:
    """Return the CPU's devices, unless the user has shut JAX out of the CPU."""
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:
        return jax.local_devices()


def sweep_unrolling() -> int:
    """Return how many of a pair HMM's steps to take at once. A GPU is slower to start one than to take it."""
    return 8 if on_accelerator() else 1


@cache
def batch_bytes() -> int:
    """Return what running jobs may hold together: half a device's memory, or a quarter of the host's."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit // 2
    return memory_bytes() // 4


def device_name() -> str:
    return jax.devices()[0].device_kind


def compiler_options(level: int = 1) -> dict[str, Any]:
    """Return XLA's options.

    `level` is LLVM's: 2 is slower to compile than 1, and our loops gain nothing.
    """
    return {} if on_accelerator() else _cpu_options(level)


@cache
def _cpu_options(level: int) -> dict[str, Any]:
    options = {
        # Our steps take microseconds, so handing parts of one to another thread costs more than it saves.
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_backend_optimization_level": level,
        # Each module of machine code has its own overhead.
        "xla_cpu_parallel_codegen_split_count": core_count(),
        # The older emitters compile our programs in two thirds of the time.
        "xla_cpu_use_fusion_emitters": False,
    }
    # XLA promises nothing about its options' names, and refuses one that it does not know.
    return options if _are_known(options) else {n: v for n, v in options.items() if _are_known({n: v})}


def _are_known(options: dict[str, Any]) -> bool:
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return False
    return True
