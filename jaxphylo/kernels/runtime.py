"""The process-wide JAX settings that the kernels need, and the devices that they run on."""

import contextlib
import os
from functools import cache
from typing import Any

import jax


def core_count() -> int:
    """The cores that this process may use, which under a job scheduler is not all of them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def configure_jax() -> None:
    # Not a context manager: inside one, a caller's jax.grad raises or rounds to float32.
    jax.config.update("jax_enable_x64", True)
    chosen_by_user = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen_by_user:
        # XLA hardly spreads small loops over cores, so each core is made a device. This fails once
        # JAX has been used, and then we work with the devices that there are.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", core_count())
            # Each of our threads then runs its own program, instead of queueing for the device's one.
            jax.config.update("jax_cpu_enable_async_dispatch", False)


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def sweep_unrolling() -> int:
    """A GPU is slower to start one of a pair HMM's steps than to take it, so it takes several at once."""
    return 8 if on_accelerator() else 1


@cache
def batch_bytes() -> int:
    """What the jobs that run at once may hold on one device: half its memory, or a quarter of the host's."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit // 2
    return (
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4 if hasattr(os, "sysconf") else 2 << 30
    )


def device_name() -> str:
    return jax.devices()[0].device_kind


@cache
def compiler_options(lengthy: bool = False) -> dict[str, Any]:
    if on_accelerator():
        return {}
    options: dict[str, Any] = {
        # Our steps take microseconds, so handing parts of one to another thread costs more than it saves.
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        # By default XLA ends the process if one core waits 40 s for another, as after a suspend.
        "xla_cpu_collective_call_terminate_timeout_seconds": 10**8,
        # The older emitters compile our programs in two thirds of the time, but scatter rows more slowly.
        "xla_cpu_use_fusion_emitters": lengthy,
    }
    return {name: value for name, value in options.items() if _is_known(name, value)}


def _is_known(option: str, value: Any) -> bool:
    """XLA promises nothing about its options' names, and refuses one that it does not know."""
    try:
        jax.jit(lambda: None).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
