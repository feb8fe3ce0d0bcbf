"""Run a sweep's jobs on the workers of a Dask scheduler."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from jaxphylo.core.errors import InputError
from jaxphylo.core.version import __version__
from jaxphylo.inference.batch import plans_at_once
from jaxphylo.sweeps.config import Config, Table, Task
from jaxphylo.sweeps.jobs import Worker, failure

# A parcel's results come back together, so a killed worker loses at most this many rounds of jobs.
ROUNDS_PER_PARCEL = 2
PARCELS_PER_WORKER = 2


def records_from(address: str, config: Config, tasks: list[Task]) -> Iterator[Table]:
    """Workers read the inputs at the same paths as we do. Only we write."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError('--scheduler needs Dask. Install "jaxphylo[dask]".') from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: no answer ({error}). Start one with: dask scheduler"
        ) from None
    with client:
        version, width = client.submit(_describe, pure=False).result()
        if version != __version__:
            raise InputError(f"--scheduler {address}: a worker has jaxphylo {version}, not {__version__}.")
        text = json.dumps([config.table, config.home, config.source, config.defaults, client.id])
        waiting = iter(tasks)
        parcels, running = dict[object, list[Task]](), as_completed(loop=client.loop)
        while True:
            workers = max(len(client.nthreads()), 1)
            size = max(1, min(ROUNDS_PER_PARCEL * width, len(tasks) // (PARCELS_PER_WORKER * workers)))
            while len(parcels) < PARCELS_PER_WORKER * workers and (parcel := list(islice(waiting, size))):
                future = client.submit(_run, text, parcel, pure=False)
                parcels[future] = parcel
                running.add(future)
            if not parcels:
                return
            parcel = parcels.pop(future := next(running))
            try:
                records = future.result()
            except Exception as error:
                records = [{"key": task.key} | failure(error) for task in parcel]
            yield from records


def _describe() -> tuple[str, int]:
    return __version__, plans_at_once()


@lru_cache(1)
def _worker(text: str) -> Worker:
    """The text ends with the client's name, so that a later sweep reads its files afresh."""
    return Worker(Config(*json.loads(text)[:-1]))


def _run(text: str, tasks: Iterable[Task]) -> list[Table]:
    return list(_worker(text).records(tasks))
