"""An alignment on a tree, checked and laid out for the pruning kernel."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.joining import MOST_JOINED, neighbour_joining, pairwise_distances
from jaxphylo.core.matching import tips_of_rows
from jaxphylo.core.observations import Observations, encode
from jaxphylo.core.states import StateSpace, protein_space
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, first_few
from jaxphylo.kernels.arrays import bucket, pad_to
from jaxphylo.kernels.schedule import NO_BRANCH, Patterns, build_schedule, compress_patterns, hung_from_middle
from jaxphylo.models.process import padded_states
from jaxphylo.runtime import backend
from jaxphylo.sequences.foreground import Groups, count_below, group_branches, pruned_with_labels
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.parsimony import count_changes, count_spanning

# Tiles computed side by side on an accelerator, which wants few and wide steps.
ACCELERATOR_WIDTH = 32


@dataclass(frozen=True, eq=False)
class Dataset:
    """`tree` is pruned to the sequences and named as they are. `codes` has its tips' distinct columns.

    `groups` puts the branches in the groups that may differ in ω. `cores` is how many this one gene may use.
    """

    alignment: Alignment
    tree: Tree
    observations: Observations
    sequence_of_tip: Int[np.ndarray, " tips"]
    codes: Int[np.ndarray, "tips patterns"]
    counts: Float[np.ndarray, " patterns"]
    pattern_of_site: Int[np.ndarray, " sites"]
    cores: int
    notes: tuple[str, ...]
    groups: Groups
    states: int
    reversible: bool
    in_large_batch: bool = False
    _parts: dict[int, list[Patterns]] = field(default_factory=dict, init=False)

    def on(self, tree: Tree) -> "Dataset":
        """Return the same sequences on another tree with the same tips."""
        tip_of_name = {name: tip for tip, name in enumerate(self.tree.tip_names)}
        order = [tip_of_name[name] for name in tree.tip_names]
        sequences, codes = self.sequence_of_tip[order], self.codes[order]
        return replace(self, tree=tree, groups=group_branches(tree), sequence_of_tip=sequences, codes=codes)

    def describe(self, space: StateSpace) -> str:
        """Say how the sequences were read. A model with its own states reads neither codons nor proteins."""
        if space.kind != "custom":
            return self.alignment.describe()
        return f"{counted(len(self.codes), 'sequence')} of {counted(len(self.pattern_of_site), 'site')}"

    @cached_property
    def branch_of_node(self) -> Int[np.ndarray, " nodes"]:
        """Number the branches from 1, since 0 is the kernel's identity.

        Under a reversible model, a root's two branches of one group are one branch, carried by the first.
        """
        has_branch, below_root = self.tree.parents >= 0, self.tree.children[-1]
        if self.reversible and len(below_root) == 2 and not np.ptp(self.groups.of_node[below_root]):
            has_branch[below_root[1]] = False
        return np.where(has_branch, np.cumsum(has_branch), NO_BRANCH)

    @property
    def branches(self) -> int:
        """The number of branches, padded."""
        return bucket(int(self.branch_of_node.max()) + 1, 16)

    def by_branch(
        self, by_node: Float[np.ndarray, " nodes"], combine: np.ufunc = np.add
    ) -> Float[np.ndarray, " branches"]:
        """Combine the nodes' values into the branches'."""
        values = np.zeros(self.branches)
        combine.at(values, self.carriers[:-1], by_node[:-1])
        return values

    @property
    def group_of_branch(self) -> Int[np.ndarray, " branches"]:
        return self.by_branch(self.groups.of_node, np.maximum).astype(np.int32)

    @property
    def carriers(self) -> Int[np.ndarray, " nodes"]:
        """The branch that holds each node's length."""
        first_below_root = self.branch_of_node[self.tree.children[-1][0]]
        return np.where(self.branch_of_node < 0, first_below_root, self.branch_of_node)

    def by_node(self, by_branch: Float[np.ndarray, " branches"]) -> Float[np.ndarray, " nodes"]:
        """Give each node its branch's value. A root's is split as the input split it, else equally."""
        values = np.where(self.branch_of_node > 0, by_branch[self.branch_of_node], np.nan)
        if self.branch_of_node[pair := self.tree.children[-1]].min() == NO_BRANCH:
            given = self.tree.lengths[pair]
            proportions = given / given.sum() if given.min() >= 0 and given.sum() > 0 else 0.5
            values[pair] = values[pair[0]] * proportions
        return values

    @cached_property
    def changes(self) -> Float[np.ndarray, " branches"]:
        """Each branch's changes, by parsimony."""
        return self.by_branch(count_changes(self.tree, self.codes, self.observations.sets, self.counts))

    @cached_property
    def spanning_sites(self) -> Float[np.ndarray, " branches"]:
        """The sites with data on both sides of each branch; none for padding."""
        return self.by_branch(count_spanning(self.tree, self.codes > 0, self.counts), np.maximum)

    def apportioned(self, lengths: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
        """Divide the lengths of which only a sum can be fitted, beside a sequence with no data.

        They are divided as in the input, else equally.
        """
        informed = count_spanning(self.tree, self.codes.max(1, keepdims=True) > 0, np.ones(1)) > 0
        if informed[:-1].all() or not informed.any():
            return lengths
        given = self.tree.lengths if (self.tree.lengths[:-1] > 0).all() else np.ones(len(lengths))
        chains = np.arange(len(lengths))
        for node in self.tree.inner:
            if len(meeting := [each for each in (node, *self.tree.children[node]) if informed[each]]) == 2:
                chains[meeting[1]] = chains[meeting[0]]
        fitted, prior = (np.bincount(chains, np.where(informed, each, 0)) for each in (lengths, given))
        overall = np.full(len(fitted), fitted.sum() / prior.sum())
        scales = np.divide(fitted, prior, out=overall, where=prior > 0)
        return np.append((given * scales[chains])[:-1], np.nan)

    @cached_property
    def between_resolved(self) -> Bool[np.ndarray, " branches"]:
        """The branches that have a fully resolved sequence, such as one of codons, on both sides."""
        resolved = self.observations.resolved[self.sequence_of_tip] & self.codes.any(1)
        return self.by_branch(count_spanning(self.tree, resolved[:, None], np.ones(1))) > 0

    def patterns(self, parts: int = 1) -> list[Patterns]:
        """Split the patterns into this many parts, each with its schedule of pruning."""
        if parts not in self._parts:
            sets = pad_to(self.observations.sets.astype(float), (len(self.observations.sets), self.states))
            width = tile_width(self.branches * bucket(len(self.counts), 512))
            children, branches = self.tree.children, self.branch_of_node
            if self.reversible:
                children, branches = hung_from_middle(children, branches)
            self._parts[parts] = [
                Patterns(
                    build_schedule(children, branches, self.codes[:, part], sets, width), self.counts[part]
                )
                for part in np.array_split(np.arange(len(self.counts)), parts)
            ]
        return self._parts[parts]


def tile_width(cells: int = 1 << 20) -> int:
    """Choose how many tiles run side by side, for this many branches × patterns.

    A level of a small tree has too few tiles to fill a wide step.
    """
    return int(np.clip(cells // 2048, 4, ACCELERATOR_WIDTH)) if backend.on_accelerator() else 1


def choose_tree(alignment: Alignment, tree: Tree | None, options: Options) -> Tree:
    """Take the tree that was given, else the one in the alignment's file, else neighbour joining's."""
    if len(alignment.names) < 2:
        raise InputError(f"{alignment.source}: there is only one sequence. A fit needs at least two.")
    if tree := tree or alignment.tree:
        return tree
    if len(alignment.names) > MOST_JOINED:
        raise InputError(
            f"{alignment.source}: over {MOST_JOINED:,} sequences are too many to join. Keep fewer, or "
            "fit them on a tree from another program."
        )
    space = options.substitution.space
    if space.kind != "custom" and (len(set(alignment.kinds)) > 1 or options.substitution.translates):
        space = protein_space()
    data = encode(alignment, space, code=options.code, mask_stops=options.mask_stops)
    joined = neighbour_joining(pairwise_distances(data), alignment.names)
    note = "No tree was given, so one was made by neighbour joining."
    no_lengths = np.full_like(joined.lengths, np.nan)
    return Tree(joined.parents, joined.names, no_lengths, source="the joined tree", notes=(note,))


def prepare(alignment: Alignment, tree: Tree, options: Options, cores: int = 1) -> Dataset:
    """Encode an alignment for a model, and match it to the tree."""
    model = options.substitution
    if model.translates:
        alignment = alignment.translate(options.code, mask_stops=options.mask_stops)
    observations = encode(alignment, model.space, code=options.code, mask_stops=options.mask_stops)
    matched, match_notes = pruned_with_labels(alignment, tree, options)
    sequence_of_name = {name: sequence for sequence, name in enumerate(alignment.names)}
    order = np.array([sequence_of_name[name] for name in matched.tip_names])
    notes = [*alignment.notes, *observations.notes, *tree.notes, *match_notes]
    has_data = observations.codes.any(1)
    if empty := [alignment.names[sequence] for sequence in np.flatnonzero(~has_data)]:
        notes.append(f"Sequences with no data tell nothing about their branches: {first_few(empty)}.")
    patterns = compress_patterns(observations.codes[order])
    reversible = model.is_reversible
    groups = group_branches(matched, model.omega, alignment.source, reversible)
    if not reversible and not len(tree.children[-1]) == len(matched.children[-1]) == 2:
        raise InputError(
            f"{tree.source}: model {model.name} is not reversible, so it needs a rooted tree, also once it "
            "is pruned to the sequences. Give one whose top node has two children, or let `tree` find the "
            "root."
        )
    if not model.omega and (why := model.rate_model.properties.why_no_omega):
        notes.append(f"Model {model.name} gives no dN or dS: {why}.")
    if not model.is_stationary:
        notes.append(f"The frequencies of {model.name} are not stationary, so they hold only at the root.")
        with_data = tips_of_rows(alignment, tree)[0][has_data]
        if not count_below(tree, with_data.tolist())[tree.children[-1]].all():
            raise InputError(
                f"{alignment.source}: one side of the root has no data, and the frequencies of {model.name} "
                "hold only at the root. Add a sequence there, or prune the tree to say where they hold."
            )
    states = padded_states(model.space)
    return Dataset(
        alignment, matched, observations, order, *patterns, cores, tuple(notes), groups, states, reversible
    )
