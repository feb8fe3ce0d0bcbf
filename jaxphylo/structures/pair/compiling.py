"""Compile a pair's next program on a second core, since compiling one keeps only one core busy."""

from collections.abc import Hashable

import numpy as np

from jaxphylo.core.machine import core_count
from jaxphylo.inference.mcmc.density import Density, State
from jaxphylo.inference.mcmc.hmc import Tuning, sampling_program
from jaxphylo.inference.mcmc.modes import Mode, mixture_of
from jaxphylo.runtime import backend
from jaxphylo.runtime.compiled import compiled, signature
from jaxphylo.runtime.jobs import HostJob, Job, Plan, Result, together

# So that only one pair of a batch waits for each program, and the others go on.
_begun: set[Hashable] = set()


def while_compiling(job: Job, plan: Plan[Result]) -> Plan[Result]:
    """Run a plan, and beside its first step compile the program of a job that will come later."""
    build, settings, arguments, _ = job.job()
    key = build, settings, signature(arguments)
    if key in _begun or backend.on_accelerator() or core_count() == 1:
        return (yield from plan)
    _begun.add(key)

    def compile_only() -> Plan:
        yield [HostJob(lambda _: compiled(build, settings, arguments), 0)]

    return (yield from together([compile_only(), plan]))[1]


def sampling_job(density: Density) -> Job:
    """Return a job with the shapes of those that will sample this density."""
    dimensions = len(density.scales)
    point = np.zeros(dimensions + 1)
    mixture = mixture_of(density, [Mode(point, np.eye(density.free.sum()), 0.0)])
    state, tuning = (
        State(point, np.zeros(()), np.zeros(dimensions)),
        Tuning(mixture, *map(np.array, (1, 0.0, 0.0))),
    )
    return Job(
        sampling_program, (density.function,), (density.data, state, tuning, np.zeros(2, np.uint32)), 0
    )
