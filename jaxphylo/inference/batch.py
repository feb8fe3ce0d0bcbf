"""Run the jobs that plans ask for, on every core or on the accelerator."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxphylo.inference.climbing import climbing_job
from jaxphylo.inference.compiled import compiled, signature
from jaxphylo.inference.tasks import Climb, Job, Plan, Result
from jaxphylo.kernels import runtime

# Jobs that run at once hold at most this much between them, unless one alone needs more.
BATCH_BYTES = 8 << 30
WIDEST_BATCH = 256
# Enough that a core has a job waiting while the host prepares the next.
PLANS_PER_CORE = 2

_room = threading.Condition()
_held: list[int] = []


def run(plan: Plan[Result]) -> Result:
    ((_, result),) = stream([plan])
    return result


def stream(plans: Iterable[Plan[Result]]) -> Iterator[tuple[int, Result]]:
    """Each plan's number and result, as it ends. The next plan then starts, so none waits for the slowest."""
    width = WIDEST_BATCH if runtime.on_accelerator() else PLANS_PER_CORE * runtime.core_count()
    waiting, threads = enumerate(plans), ThreadPoolExecutor(runtime.core_count())
    running: dict[int, tuple[Plan[Result], list[Future] | None]] = {}
    try:
        while running := running | {i: (plan, None) for i, plan in islice(waiting, width - len(running))}:
            busy = {
                index: [f for f in futures or [] if not f.done()] for index, (_, futures) in running.items()
            }
            if all(busy.values()):
                wait([future for futures in busy.values() for future in futures], return_when=FIRST_COMPLETED)
            asked: dict[int, list[Job]] = {}
            for index in (index for index, futures in busy.items() if not futures):
                plan, futures = running[index]
                try:
                    jobs = plan.send(futures and [future.result() for future in futures])  # type: ignore[arg-type]
                except StopIteration as end:
                    del running[index]
                    yield index, end.value
                else:
                    asked[index] = list(map(_as_job, jobs))
            started = iter(_start([job for jobs in asked.values() for job in jobs], threads))
            running |= {i: (running[i][0], list(islice(started, len(jobs)))) for i, jobs in asked.items()}
    finally:
        threads.shutdown(cancel_futures=True)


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
        return list(map(_finished, _run_stacked(jobs)))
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
        _room.wait_for(lambda: not _held or sum(_held) + job.working_bytes <= BATCH_BYTES)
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


def _run_stacked(jobs: Sequence[Job]) -> list[Any]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        alike[job.build, job.settings, signature(job.arguments)].append(index)
    answers: dict[int, Any] = {}
    for indices in alike.values():
        build, settings, _, working_bytes, _ = jobs[indices[0]]
        size = min(WIDEST_BATCH, 1 << max(1, BATCH_BYTES // working_bytes).bit_length() - 1)
        for batch in (indices[first : first + size] for first in range(0, len(indices), size)):
            padded = batch + batch[-1:] * ((1 << (len(batch) - 1).bit_length()) - len(batch))
            arguments = jax.tree.map(lambda *leaves: np.stack(leaves), *(jobs[i].arguments for i in padded))
            found = compiled(stacked, (build, *settings), arguments)(arguments)
            answers |= {index: jax.tree.map(itemgetter(row), found) for row, index in enumerate(batch)}
    return [answers[index] for index in range(len(jobs))]


def stacked(build: Callable[..., Callable], *settings: Any) -> Callable:
    return jax.vmap(build(*settings))
