"""Run the jobs that plans ask for, on every core or on the accelerator."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import islice

import jax
from jaxtyping import PyTree

from jaxphylo.core.machine import core_count
from jaxphylo.runtime import backend, workspaces
from jaxphylo.runtime.compiled import AHEAD, compiled, is_begun
from jaxphylo.runtime.jobs import HostJob, Job, Plan, Request, Result, together
from jaxphylo.runtime.stacks import Stacker

PLANS_PER_ACCELERATOR = 256

_room = threading.Condition()
_held: list[int] = []
_compiler = ThreadPoolExecutor(1, thread_name_prefix=AHEAD)


def run(plan: Plan[Result]) -> Result:
    return only(stream([plan]))


def only(numbered: Iterable[tuple[int, Result]]) -> Result:
    ((_, result),) = numbered
    return result


def plans_at_once() -> int:
    """Return twice what keeps the devices busy, so that the host prepares one half while the other runs."""
    return 2 * (
        PLANS_PER_ACCELERATOR * jax.local_device_count() if backend.on_accelerator() else core_count()
    )


def few_at_a_time(plans: Iterable[Plan[Result]]) -> Plan[list[Result]]:
    """Run plans together, with only as many in memory at once as keep the devices busy."""
    waiting, results = iter(plans), []
    while some := list(islice(waiting, 2 * plans_at_once())):
        results += yield from together(some)
    return results


def stream(plans: Iterable[Plan[Result]]) -> Iterator[tuple[int, Result]]:
    """Yield each plan's number and result as it ends. The next then starts, so none waits for the slowest."""
    backend.require_own_process()
    waiting, width, cancelled = enumerate(plans), plans_at_once(), threading.Event()
    threads = ThreadPoolExecutor(1 if backend.on_accelerator() else core_count())
    stacker = Stacker(threads)
    running: dict[int, tuple[Plan[Result], list[Future] | None]] = {}
    try:
        while running := running | {i: (plan, None) for i, plan in islice(waiting, width - len(running))}:
            busy = {
                index: [f for f in futures or [] if not f.done()] for index, (_, futures) in running.items()
            }
            if all(busy.values()):
                wait([futures[-1] for futures in busy.values()], return_when=FIRST_COMPLETED)
            asked: dict[int, list] = {}
            # A core should have its next job at once, and an accelerator a full stack.
            turn = width // 2 if backend.on_accelerator() else 1
            for index in islice((index for index, futures in busy.items() if not futures), turn):
                try:
                    asked[index] = [request.job() for request in _resume(*running[index])]
                except StopIteration as end:
                    del running[index]
                    yield index, end.value
            pooled = [job for jobs in asked.values() for job in jobs]
            if backend.on_accelerator():
                started = iter(stacker.start(pooled))
            else:
                started = (threads.submit(_within_memory, job, cancelled) for job in pooled)
            running |= {i: (running[i][0], list(islice(started, len(jobs)))) for i, jobs in asked.items()}
    finally:
        cancelled.set()
        stacker.close()
        threads.shutdown(wait=False, cancel_futures=True)
        workspaces.free_idle()


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())


def side_by_side(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Make these calls on all the cores, from within a job."""

    def call(function: Callable[[], Result]) -> Result:
        with backend.own_settings():
            return function()

    return list(_helpers().map(call, calls))


def compile_ahead(job: Job) -> None:
    """Start to compile a later job's program, since one compilation leaves cores idle."""
    build, settings, arguments, _ = job.job()
    if core_count() > 1 and not backend.on_accelerator() and not is_begun(build, settings, arguments):
        # The job itself will meet any error.
        _compiler.submit(compiled, build, settings, arguments)


def _resume(plan: Plan[Result], futures: list[Future] | None) -> Sequence[Request]:
    """Send a plan its answers. A job's error is raised inside the plan, which may make a record of it."""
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


def _within_memory(job: Job | HostJob, cancelled: threading.Event) -> PyTree:
    """Run a job once the memory that it needs is free."""
    with _room:
        _room.wait_for(lambda: not _held or sum(_held) + job.working_bytes <= backend.batch_bytes())
        _held.append(job.working_bytes)
    try:
        return job.run(cancelled)
    finally:
        with _room:
            _held.remove(job.working_bytes)
            _room.notify_all()
