"""A model with all its values on a tree, and what follows from it at each node."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxphylo.core.tree import Tree
from jaxphylo.inference.optimise import Vector
from jaxphylo.kernels import nodes as programs
from jaxphylo.kernels.arrays import bucket, fine_bucket, pad_to
from jaxphylo.kernels.joint import INNER
from jaxphylo.kernels.process import OmegaMap, Process
from jaxphylo.kernels.schedule import TILE, build_separate_schedule, compress_patterns
from jaxphylo.models.process import BoundModel, Unit
from jaxphylo.runtime.jobs import Job, Plan
from jaxphylo.sequences.dataset import tile_width
from jaxphylo.sequences.foreground import group_branches, with_foreground
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Problem

# A block has at most this many patterns, and about this many rows where the tree is large.
BLOCK_PATTERNS, BLOCK_ROWS = 256, 1 << 16


@dataclass(frozen=True, eq=False)
class Fitted:
    """Node n has branch n + 1, so that a root's two branches are apart. `sets` has the tips' vectors."""

    tree: Tree
    process: Process
    where: OmegaMap
    sets: Float[np.ndarray, "symbols states"]
    codes: Int[np.ndarray, "tips patterns"]
    pattern_of_site: Int[np.ndarray, " sites"]

    @classmethod
    def of(cls, problem: Problem, point: Vector, tree: Tree) -> "Fitted":
        """Take the point's parameters, this tree's lengths, and the problem's data."""
        dataset = problem.dataset
        fitted = cls._on_tree(problem.bound, point, tree, dataset.groups.of_node)
        sets = dataset.observations.sets @ fitted.sets
        return replace(fitted, sets=sets, codes=dataset.codes, pattern_of_site=dataset.pattern_of_site)

    @classmethod
    def without_data(
        cls, options: Options, frequencies: Float[np.ndarray, " states"], tree: Tree
    ) -> "Fitted":
        """Take the tree's own lengths, and the parameters as fixed or else at their starts."""
        model, labelled = options.substitution, with_foreground(tree, options.foreground)
        groups = group_branches(labelled, model.omega, tree.source, model.is_reversible)
        model = model.on(groups.names)
        return cls._on_tree(BoundModel(model, frequencies), model.start(options.fixed), tree, groups.of_node)

    @classmethod
    def _on_tree(
        cls, bound: BoundModel, point: Vector, tree: Tree, group_of_node: Int[np.ndarray, " nodes"]
    ) -> "Fitted":
        state, groups = bound.at(point), _by_branch(group_of_node)
        times = _by_branch(np.nan_to_num(tree.lengths)) / state.per_time[Unit.SUBSTITUTIONS, groups]
        where, nothing = bound.constants.omega_map._replace(groups=groups), np.zeros((len(tree.tips), 0), int)
        sets = bound.model.rate_model.readings(bound.frequencies).T
        return cls(tree, state.process._replace(times=times), where, sets, nothing, nothing[0])

    def seeing(
        self, sets: Bool[np.ndarray, "symbols states"], codes: Int[np.ndarray, "tips sites"]
    ) -> "Fitted":
        """Add data to one made without. Until then, its `sets` are those of each state alone."""
        patterns, _, pattern_of_site = compress_patterns(codes)
        return replace(self, sets=sets @ self.sets, codes=patterns, pattern_of_site=pattern_of_site)

    @property
    def _padded_parents(self) -> Int[np.ndarray, " nodes"]:
        return pad_to(self.tree.parents + 1, [len(self.process.times) - 1]) - 1

    @property
    def _padded_sets(self) -> np.ndarray:
        return pad_to(self.sets, (bucket(len(self.sets), 256), len(self.process.frequencies)))

    @property
    def _block_size(self) -> int:
        return int(np.clip(BLOCK_ROWS // len(self.process.times), TILE, BLOCK_PATTERNS))

    @property
    def block_bytes(self) -> int:
        """The memory that the job of one block needs."""
        vectors = len(self.process.times) * (self._block_size + len(self.process.frequencies))
        return 8 * 8 * len(self.process.class_weights) * vectors * len(self.process.frequencies)

    def _parts(self) -> Iterator[Int[np.ndarray, "tips block"]]:
        for first in range(0, self.codes.shape[1], size := self._block_size):
            yield pad_to(self.codes[:, first : first + size], (len(self.codes), size))

    def blocks(self, nodes: Int[np.ndarray, " wanted"]) -> Iterator[programs.Block]:
        """Yield blocks of patterns, with the rows of these nodes, which are padded with repeats."""
        nodes, width = np.resize(nodes, fine_bucket(len(nodes), 8)), tile_width()
        sets, fewest_steps = self._padded_sets, len(self.process.times) * self._block_size // TILE // width
        for codes in self._parts():
            schedule, rows = build_separate_schedule(self.tree.children, codes, sets, width)
            capacity = bucket(int(np.max(schedule.steps)), fewest_steps)
            branches, factors = (pad_to(a, (capacity, *a.shape[1:])) for a in map(np.asarray, schedule[2:4]))
            schedule = schedule._replace(branches=branches, factors=factors)
            yield programs.Block(self.process, self.where, schedule, nodes, rows[nodes])

    def marginals(
        self, nodes: Int[np.ndarray, " wanted"], given_own: bool = True
    ) -> Plan[Float[np.ndarray, "wanted sites states"]]:
        """Compute these nodes' posteriors. Without `given_own`, the data at and below each are left out."""
        parts = yield [
            Job(programs.marginals, (given_own,), block, self.block_bytes) for block in self.blocks(nodes)
        ]
        by_pattern = np.concatenate([part[: len(nodes), :, : self.sets.shape[1]] for part in parts], axis=1)
        return by_pattern[:, self.pattern_of_site]

    def independence_ratios(self) -> Plan[Float[np.ndarray, "branches sites"]]:
        """Compute each site's likelihood if a branch's two sides were unrelated, over the fitted one."""
        blocks = self.blocks(np.arange(len(self.process.times)) % (count := len(self.tree.parents) - 1))
        parts = yield [Job(programs.independence, (), block, self.block_bytes) for block in blocks]
        return np.concatenate(parts, axis=1)[:count, self.pattern_of_site]

    def branch_ends(
        self, nodes: Int[np.ndarray, " wanted"], omegas: np.ndarray, times: Float[np.ndarray, " wanted"]
    ) -> Plan[tuple[np.ndarray, np.ndarray, Float[np.ndarray, "wanted omegas patterns"]]]:
        """Compute the vectors above and below these branches, each as classes × wanted × patterns × states.

        Also compute the likelihood with each of these ω on one branch, at its time, over the fitted one.
        """
        # All trees of one bucket share a program, however many branches are wanted.
        size, parts = len(self.process.times), len(self.where.parts)
        process = self.process._replace(
            omegas=pad_to(np.asarray(self.process.omegas), [size * parts]),
            part_weights=pad_to(np.asarray(self.process.part_weights), [size * parts]),
        )
        padded = replace(self, process=process, where=self.where._replace(choice=np.arange(size)[None]))
        found = yield [
            Job(programs.branch_ends, (), (block, omegas, pad_to(times, [size])), 2 * self.block_bytes)
            for block in padded.blocks(np.resize(nodes, size))
        ]
        above, below, ratios = (
            np.concatenate([part[:, : len(nodes)] for part in each], axis=2)[:, :, : self.codes.shape[1]]
            for each in zip(*found, strict=True)
        )
        return above, below, ratios.swapaxes(0, 1)

    def joint(self) -> Plan[Int[np.ndarray, "nodes sites"]]:
        """Find the states of all nodes that are likeliest together."""
        parents, jobs = self._padded_parents, []
        for part in self._parts():
            codes = np.full((len(parents), part.shape[1]), INNER, np.int32)
            codes[self.tree.tips] = part
            arguments = (self.process, self.where, self._padded_sets, codes, parents)
            jobs.append(Job(programs.joint, (), arguments, self.block_bytes))
        return np.concatenate((yield jobs), axis=1)[: len(self.tree.parents), self.pattern_of_site]

    def evolve(
        self, allowed: Float[np.ndarray, "sites states"], random: np.random.Generator
    ) -> Plan[tuple[Int[np.ndarray, "nodes sites"], Int[np.ndarray, " sites"]]]:
        """Draw every node's states, from a root in one of the allowed ones, and each site's class."""
        frequencies, size = np.asarray(self.process.frequencies), 4 * self._block_size
        jobs = []
        for first in range(0, len(allowed), size):
            at_root = pad_to(allowed[first : first + size] * 1.0, (size, len(frequencies)))
            at_root = at_root * (frequencies + 1e-300)
            seed = random.integers(1 << 32, size=2, dtype=np.uint32)
            arguments = (seed, self.process, self.where, at_root, self._padded_parents)
            jobs.append(Job(programs.evolving, (), arguments, self.block_bytes))
        states, classes = (np.concatenate(each, axis=-1) for each in zip(*(yield jobs), strict=True))
        return states[: len(self.tree.parents), : len(allowed)], classes[: len(allowed)]


def _by_branch(by_node: np.ndarray) -> np.ndarray:
    """Put node n's value at n + 1, and pad. The root's branch has no length."""
    return pad_to(np.append(by_node[:1] * 0, by_node[:-1]), [bucket(len(by_node) + 1, 16)])
