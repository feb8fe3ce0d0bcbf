"""Run the climbs that plans ask for, on every core or on the accelerator."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxphylo.inference.compiled import compiled, signature
from jaxphylo.inference.tasks import Ascent, Climb, Plan, Result, Summit
from jaxphylo.kernels import runtime

# Climbs that run at once hold at most this much between them, unless one alone needs more.
BATCH_BYTES = 8 << 30
WIDEST_BATCH = 256


def run(plan: Plan[Result]) -> Result:
    summits: Any = None
    with ThreadPoolExecutor(runtime.core_count()) as threads:
        while True:
            try:
                climbs = plan.send(summits)
            except StopIteration as end:
                return end.value
            summits = _climb_all(climbs, threads)


def _arguments(climb: Climb) -> tuple[Any, Any, Ascent]:
    return jax.tree.map(np.asarray, (climb.surface.shared, climb.surface.shards, climb.ascent))


def _climb_all(climbs: list[Climb], threads: ThreadPoolExecutor) -> list[Summit]:
    arguments = [_arguments(climb) for climb in climbs]
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, climb in enumerate(climbs):
        alike[climb.surface.function, signature(arguments[index])].append(index)
    summits: dict[int, Summit] = {}
    for indices in alike.values():
        surface = climbs[indices[0]].surface
        shards = len(jax.tree.leaves(surface.shards)[0])
        room = max(1, BATCH_BYTES // surface.working_bytes)
        group = [arguments[index] for index in indices]
        if runtime.on_accelerator():
            size = min(WIDEST_BATCH, 1 << room.bit_length() - 1)
            batches = (group[i : i + size] for i in range(0, len(group), size))
            found = [s for batch in batches for s in _climb_stacked(surface.function, surface.terms, batch)]
        else:
            # A CPU wants one climb in each core's cache; a sharded climb already has every core.
            program = compiled(climbing, (surface.function, surface.terms, shards, False), group[0], shards)
            apply = threads.map if shards == 1 and room >= runtime.core_count() else map
            found = list(apply(program, group))
        summits.update(zip(indices, found, strict=True))
    return [summits[index] for index in range(len(climbs))]


def _climb_stacked(function: Callable, terms: int, batch: list[Any]) -> list[Summit]:
    padded = batch + batch[-1:] * ((1 << (len(batch) - 1).bit_length()) - len(batch))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
    summits = compiled(climbing, (function, terms, 1, True), stacked)(stacked)
    return [Summit(*(field[index] for field in summits)) for index in range(len(batch))]


def climbing(function: Callable, terms: int, shards: int, stacked: bool) -> Callable[[Any], Summit]:
    """The whole optimisation as one function of (shared, shards, ascent), with no call back to the host."""
    # A program found in the cache is never traced, and then optax need not be loaded.
    from jaxphylo.inference.ascent import maximise

    def climb(arguments: tuple[Any, Any, Ascent]) -> Summit:
        shared, own_shards, ascent = arguments
        shard = jax.tree.map(lambda array: array[0], own_shards)

        def evaluate(point: jax.Array) -> Any:
            (value, values), gradient = jax.value_and_grad(function, has_aux=True)(point, shared, shard)
            if shards > 1:
                value, gradient = jax.lax.psum((value, gradient), "shards")
            return (value, values), gradient

        return maximise(evaluate, ascent, terms)

    if shards == 1:
        return jax.vmap(climb) if stacked else climb
    whole, split = PartitionSpec(), PartitionSpec("shards")
    return jax.shard_map(
        climb,
        mesh=Mesh(np.array(jax.local_devices()[:shards]), ("shards",)),
        in_specs=((whole, split, whole),),
        out_specs=Summit(*[whole] * len(Summit._fields))._replace(terms=split),
        check_vma=False,
    )
