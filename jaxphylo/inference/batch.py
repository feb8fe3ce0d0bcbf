"""Run the jobs that plans ask for, on every core or on the accelerator."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxphylo.inference.climbing import climbing_job
from jaxphylo.inference.compiled import compiled, is_compiled, signature
from jaxphylo.inference.tasks import Climb, Job, Plan, Result, together
from jaxphylo.kernels import runtime

# The sizes of an accelerator's stacks. Each is compiled, so there are few.
STACKS = (1, 4, 16, 64, 256)
# A larger stack that is compiled already serves, until its padding has cost as long as compiling would.
COMPILE_SECONDS = 4.0

_wasted: dict[Hashable, float] = defaultdict(float)
_room = threading.Condition()
_held: list[int] = []


def run(plan: Plan[Result]) -> Result:
    ((_, result),) = stream([plan])
    return result


def plans_at_once() -> int:
    """Twice what keeps the devices busy, so that the host prepares one half while the other computes."""
    return 2 * (STACKS[-1] * jax.local_device_count() if runtime.on_accelerator() else runtime.core_count())


def few_at_a_time(plans: Iterable[Plan[Result]]) -> Plan[list[Result]]:
    """`together`, but only as many as keep the devices busy are in memory at once."""
    waiting, results = iter(plans), []
    while some := list(islice(waiting, 2 * plans_at_once())):
        results += yield from together(some)
    return results


def stream(plans: Iterable[Plan[Result]]) -> Iterator[tuple[int, Result]]:
    """Each plan's number and result, as it ends. The next plan then starts, so none waits for the slowest."""
    waiting, width = enumerate(plans), plans_at_once()
    threads = ThreadPoolExecutor(1 if runtime.on_accelerator() else runtime.core_count())
    running: dict[int, tuple[Plan[Result], list[Future] | None]] = {}
    try:
        while running := running | {i: (plan, None) for i, plan in islice(waiting, width - len(running))}:
            busy = {
                index: [f for f in futures or [] if not f.done()] for index, (_, futures) in running.items()
            }
            if all(busy.values()):
                wait([futures[-1] for futures in busy.values()], return_when=FIRST_COMPLETED)
            asked: dict[int, list[Job]] = {}
            # A core should have its next job at once, and an accelerator a full stack.
            turn = width // 2 if runtime.on_accelerator() else 1
            for index in islice((index for index, futures in busy.items() if not futures), turn):
                try:
                    asked[index] = list(map(_as_job, _resume(*running[index])))
                except StopIteration as end:
                    del running[index]
                    yield index, end.value
            started = iter(_start([job for jobs in asked.values() for job in jobs], threads))
            running |= {i: (running[i][0], list(islice(started, len(jobs)))) for i, jobs in asked.items()}
    finally:
        threads.shutdown(cancel_futures=True)


def _resume(plan: Plan[Any], futures: list[Future] | None) -> Sequence[Climb | Job]:
    """A job's error is raised inside its own plan, which may make a record of it."""
    if futures is None:
        return next(plan)
    if error := next(filter(None, (future.exception() for future in futures)), None):
        return plan.throw(error)
    return plan.send([future.result() for future in futures])


def in_order(numbered: Iterable[tuple[int, Result]]) -> Iterator[Result]:
    early, turn = {}, 0
    for index, result in numbered:
        early[index] = result
        while turn in early:
            yield early.pop(turn)
            turn += 1


def _as_job(asked: Climb | Job) -> Job:
    job = climbing_job(asked) if isinstance(asked, Climb) else asked
    return job._replace(arguments=jax.tree.map(np.asarray, job.arguments))


def _start(jobs: Sequence[Job], threads: ThreadPoolExecutor) -> list[Future]:
    """An accelerator wants its jobs stacked, and a CPU one in each core's cache."""
    if runtime.on_accelerator():
        return _start_stacked(jobs, threads)
    futures = []
    for job in jobs:
        program = compiled(job.build, job.settings, job.arguments, job.devices)
        if job.devices > 1:
            futures.append(_finished(program(job.arguments)))
        else:
            futures.append(threads.submit(_within_memory, program, job))
    return futures


def _within_memory(program: Callable, job: Job) -> Any:
    with _room:
        _room.wait_for(lambda: not _held or sum(_held) + job.working_bytes <= runtime.batch_bytes())
        _held.append(job.working_bytes)
    try:
        return program(job.arguments)
    finally:
        with _room:
            _held.remove(job.working_bytes)
            _room.notify_all()


def _finished(answer: Any) -> Future:
    future: Future = Future()
    future.set_result(answer)
    return future


def _start_stacked(jobs: Sequence[Job], threads: ThreadPoolExecutor) -> list[Future]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        alike[job.build, job.settings, signature(job.arguments)].append(index)
    futures: list[Future] = [Future() for _ in jobs]
    for indices in alike.values():
        fitting = runtime.batch_bytes() // max(jobs[indices[0]].working_bytes, 1)
        size = max(each for each in STACKS if each <= max(fitting, 1)) * jax.local_device_count()
        for batch in (indices[first : first + size] for first in range(0, len(indices), size)):
            threads.submit(_run_stacked, [jobs[i] for i in batch], [futures[i] for i in batch])
    return futures


def _run_stacked(jobs: list[Job], futures: list[Future]) -> None:
    try:
        devices = jax.local_device_count() if len(jobs) > 1 else 1
        settings, one = (devices, jobs[0].build, *jobs[0].settings), jobs[0].arguments
        sizes = [devices * each for each in STACKS if each * devices >= len(jobs)]
        key = (settings, signature(one), sizes[0])
        ready = [size for size in sizes if is_compiled(stacked, settings, _stack_shapes(one, size))]
        size = ready[0] if ready and _wasted[key] < COMPILE_SECONDS else sizes[0]
        padded, began = jobs + jobs[-1:] * (size - len(jobs)), time.perf_counter()
        arguments = jax.tree.map(lambda *leaves: np.stack(leaves), *(job.arguments for job in padded))
        found = compiled(stacked, settings, arguments, devices)(arguments)
        _wasted[key] += (time.perf_counter() - began) * (1 - sizes[0] / size)
    except Exception as error:
        for future in futures:
            future.set_exception(error)
    else:
        for row, future in enumerate(futures):
            future.set_result(jax.tree.map(itemgetter(row), found))


def _stack_shapes(arguments: Any, size: int) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape), leaf.dtype), arguments)


def stacked(devices: int, build: Callable[..., Callable], *settings: Any) -> Callable:
    """Each device takes its share of the stack, and waits for no other."""
    program = jax.vmap(build(*settings))
    if devices == 1:
        return program
    mesh, split = Mesh(np.array(jax.local_devices()[:devices]), ("jobs",)), PartitionSpec("jobs")
    return jax.shard_map(program, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
