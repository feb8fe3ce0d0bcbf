"""A model's lnL on a dataset, as something to maximise: by the shared kernel on a CPU, or as one program."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from threading import Event

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.machine import memory_bytes
from jaxphylo.inference.lbfgs import Optimum, Settings
from jaxphylo.inference.optimise import Objective, optimise_on_host, step_program
from jaxphylo.kernels import any_size
from jaxphylo.kernels.arrays import bucket, pad_to
from jaxphylo.kernels.process import OmegaMap, Process, tabulating
from jaxphylo.kernels.schedule import TILE, Patterns, pad_patterns
from jaxphylo.models.process import BoundModel
from jaxphylo.runtime import backend, workspaces
from jaxphylo.runtime.compiled import Program, compiled
from jaxphylo.runtime.jobs import HostJob, Job, Plan
from jaxphylo.runtime.scheduler import side_by_side
from jaxphylo.sequences.dataset import Dataset

MOST_BYTES = 16 << 30
# Fewer patterns than this do not repay a core of their own.
PATTERNS_PER_CORE = 200
PROCESSES_PER_JOB = 16
# A batch of this many genes repays compiling a whole program for those with up to this many branches ×
# patterns.
LARGE_BATCH, SMALL_GENE = 100, 1 << 14
# A mixture of ω is optimised to this tolerance or a looser one only where fits are many and long, which
# repays compiling the kernel in float32 too.
ROUGH_TOLERANCE = 1e-3

Table = Float[np.ndarray, "processes patterns"]


def require_memory(size: int, source: str) -> None:
    """Refuse work that would pass our limit, or end with the process killed."""
    limit = MOST_BYTES if backend.on_accelerator() else min(MOST_BYTES, memory_bytes())
    if size > limit:
        whose = "" if limit == MOST_BYTES else " that this job or machine has"
        raise InputError(
            f"{source}: this needs {size / 2**30:.1f} GB, over the limit of {limit / 2**30:.1f}{whose}. Use "
            "fewer sequences, sites or classes."
        )


def _as_read(patterns: Patterns, bound: BoundModel) -> Patterns:
    """Soften the tips' vectors, if the model says that states are sometimes misread."""
    if bound.model.rate_model.noise is None:
        return patterns
    sets, readings = np.asarray(patterns.schedule.sets), bound.model.rate_model.readings(bound.frequencies)
    return patterns._replace(
        schedule=patterns.schedule._replace(sets=sets @ pad_to(readings, sets.shape[1:] * 2).T)
    )


def _most_steps(parts: Sequence[Patterns]) -> int:
    return max(int(np.max(part.schedule.steps)) for part in parts)


def bucketed_patterns(datasets: Sequence[Dataset], bound: BoundModel) -> list[Patterns]:
    """Pad the datasets' patterns to one bucket of shapes. Most genes on a tree share one."""
    parts = [_as_read(dataset.patterns()[0], bound) for dataset in datasets]
    patterns = max(len(part.counts) for part in parts)
    # Padding would be much of a CPU's work on a tiny gene, and it is paid for again in each class of sites.
    is_tight = (patterns <= 64 or bound.classes > 1) and not backend.on_accelerator()
    roominess = 1 if is_tight else 4
    symbols = bucket(max(np.shape(part.schedule.sets)[0] for part in parts), 64 * roominess)
    fewest_steps = max(roominess * datasets[0].branches // np.shape(parts[0].schedule.branches)[1], 16)
    steps = bucket(_most_steps(parts), fewest_steps)
    count = bucket(patterns, 64 if is_tight else 512)
    return [pad_patterns(part, symbols, steps, count) for part in parts]


def whole_program(dataset: Dataset, bound: BoundModel) -> Objective:
    """Make lnL one JAX function, to be compiled for this model and size together with whatever calls it."""
    (patterns,) = bucketed_patterns([dataset], bound)
    # Two pools of messages and a few copies of the transition matrices, for each class.
    vectors = (
        np.size(patterns.schedule.factors)
        + np.size(patterns.schedule.root)
        + 5 * dataset.branches * dataset.states
    )
    require_memory(size := 8 * bound.classes * dataset.states * vectors, dataset.alignment.source)
    return Objective(bound.functions, bound.constants, patterns, size)


class WholeProgram:
    """The model, the kernel and the optimiser as one program, which a GPU stacks over genes with `vmap`."""

    def __init__(self, dataset: Dataset, bound: BoundModel) -> None:
        self.objective, self._patterns = whole_program(dataset, bound), len(dataset.counts)

    def tabulate(self, processes: Sequence[Process], where: OmegaMap) -> Plan[Table]:
        """Compute each pattern's lnL under each process."""
        jobs = []
        for first in range(0, len(processes), PROCESSES_PER_JOB):
            some = processes[first : first + PROCESSES_PER_JOB]
            stack = jax.tree.map(
                lambda *each: pad_to(np.stack(each), (PROCESSES_PER_JOB, *each[0].shape)), *some
            )
            arguments = (stack, len(some), where, self.objective.data.schedule)
            jobs.append(Job(tabulating, (), arguments, self.objective.working_bytes))
        return np.vstack((yield jobs))[: len(processes), : self._patterns]


def _split_to_fit(dataset: Dataset, capacity: any_size.Capacity, classes: int, cores: int) -> list[Patterns]:
    """Split the patterns into a part for each core, or into more if those would pass the capacity."""
    patterns, allowed = len(dataset.counts), capacity.most_steps(classes)
    parts = dataset.patterns(max(cores, -(-patterns // capacity.patterns)))
    while _most_steps(parts) > allowed:
        # Smaller parts share fewer subtree patterns, so their steps fall less than in proportion.
        needed = int(1.1 * len(parts) * _most_steps(parts) / allowed)
        parts = dataset.patterns(min(cores * (needed // cores + 1), patterns))
    return parts


class SharedKernel:
    """The host calls three programs in turn: the model's own, and the kernel and optimiser that all share.

    It is its own `objective`, since it makes its own jobs. The patterns are split into parts that fit the
    kernel's capacity, or that keep this gene's cores busy.
    """

    def __init__(self, dataset: Dataset, bound: BoundModel) -> None:
        self.objective, self._bound, self._patterns = self, bound, len(dataset.counts)
        self._branches = int(dataset.branch_of_node.max()) + 1
        self._chunk = any_size.chunk_for(bound.constants.omega_map, bound.rate_classes, bound.fewest_terms)
        slots = self._assigned(bound.constants.omega_map)
        capacity = any_size.capacity_for(slots, bound.length, len(dataset.observations.sets), self._patterns)
        self._cores = max(1, min(dataset.cores, self._patterns // PATTERNS_PER_CORE))
        parts = _split_to_fit(dataset, capacity, bound.classes, self._cores)
        messages = (bound.classes + 1) * _most_steps(parts) * TILE
        matrices = 2 * len(slots.sources) * slots.chunk
        self._bytes = 8 * dataset.states * (messages + matrices * dataset.states) * self._cores
        require_memory(self._bytes, dataset.alignment.source)
        self._capacity, self._slots = capacity, any_size.padded_slots(slots, capacity)
        self._sizes = [len(part.counts) for part in parts]
        self._parts = [
            pad_patterns(_as_read(part, bound), capacity.symbols, capacity.tiles, capacity.patterns)
            for part in parts
        ]

    def _assigned(self, where: OmegaMap) -> any_size.Slots:
        return any_size.assign_slots(
            where, self._bound.rate_classes, self._branches, self._bound.fewest_terms, self._chunk
        )

    def job(self, settings: Settings) -> HostJob:
        return HostJob(partial(self._optimise, settings), self._bytes)

    def tabulate(self, processes: Sequence[Process], where: OmegaMap) -> Plan[Table]:
        """Compute each pattern's lnL under each process."""
        slots = any_size.padded_slots(self._assigned(where), self._capacity)

        def rows(some: Sequence[Process], cancelled: Event) -> Table:
            kernel, table = self._programs[0], np.zeros((len(some), self._patterns))
            with backend.own_settings():
                for row, process in zip(table, some, strict=True):
                    if cancelled.is_set():
                        break
                    padded = any_size.padded_process(process, self._bound.length)
                    found = (
                        kernel.run((padded, slots, part, np.int32(0))).by_pattern for part in self._parts
                    )
                    row[:] = np.concatenate(
                        [np.asarray(each)[:n] for each, n in zip(found, self._sizes, strict=True)]
                    )
            return table

        firsts = range(0, len(processes), PROCESSES_PER_JOB)
        jobs = [
            HostJob(partial(rows, processes[n : n + PROCESSES_PER_JOB]), self._bytes // self._cores)
            for n in firsts
        ]
        return np.vstack((yield jobs))

    @cached_property
    def _programs(self) -> tuple[Program, Program, Program]:
        """The kernel, the model's program and the optimiser's step, which are compiled side by side."""
        shapes = any_size.workspace_shapes(self._capacity)
        builders: list[Callable] = [
            partial(self._kernel, "float64"),
            self._bound.program,
            partial(step_program, self._bound.size),
            partial(workspaces.allocator, shapes),
        ]
        key = (self._capacity, self._bound.size)
        kernel, model, step, _ = [build() for build in builders] if key in _ready else side_by_side(builders)
        _ready.add(key)
        return kernel, model, step

    def _kernel(self, precision: str) -> Program:
        arguments = (self._bound.no_gradient, self._slots, self._parts[0], np.int32(1))
        shapes = any_size.workspace_shapes(self._capacity, precision)
        return compiled(any_size.evaluating, (), arguments, workspace=shapes)

    def _optimise(self, settings: Settings, cancelled: Event) -> Optimum:
        (exact, model, step), bound = self._programs, self._bound

        def evaluate(kernel: Program, point: Array) -> tuple[Array, Array]:
            process = model.run((point, bound.padded, bound.no_gradient))[0].process
            calls = [partial(kernel.run, (process, self._slots, part, np.int32(1))) for part in self._parts]
            found = side_by_side(calls) if self._cores > 1 else [call() for call in calls]
            value, by_process = found[0].value, found[0].gradient
            if len(found) > 1:
                value, by_process = jax.tree.map(_total, *((each.value, each.gradient) for each in found))
            return value, model.run((point, bound.padded, by_process))[1]

        roughly = None
        if bound.model.has_site_classes and settings.tolerance >= ROUGH_TOLERANCE and settings.budget > 1:
            roughly = partial(evaluate, self._kernel("float32"))
        return optimise_on_host(partial(evaluate, exact), step, bound.size, settings, cancelled, roughly)


# The capacities and sizes whose programs this process has loaded.
_ready: set[tuple[any_size.Capacity, int]] = set()


def _total(*parts: Array) -> np.ndarray:
    return np.asarray(sum(map(np.asarray, parts)))


def tree_likelihood(dataset: Dataset, bound: BoundModel) -> WholeProgram | SharedKernel:
    """Choose the form.

    Between the shared kernel's calls Python takes 0.7 ms, which is much for a small gene.
    """
    is_small = bound.classes == 1 and dataset.branches * len(dataset.counts) <= SMALL_GENE
    if backend.on_accelerator() or (dataset.in_large_batch and is_small):
        return WholeProgram(dataset, bound)
    return SharedKernel(dataset, bound)
