"""Borrow dS from other genes of the same species, so that proteins need only supply dN."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.matching import tips_of_rows
from jaxphylo.core.observations import encode
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import first_few
from jaxphylo.inference.intervals import Z_95, Interval
from jaxphylo.io.alignments import gene_files_in
from jaxphylo.io.convert import AlignmentLike, as_alignment
from jaxphylo.io.files import FilePath
from jaxphylo.models.model import SCALE, Model
from jaxphylo.models.omega import M0, OMEGA
from jaxphylo.models.process import Unit
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Borrowed, pose

FEWEST_DONORS = 2
FREE_SCALE = float(np.log(OMEGA.high))

DonorsLike: TypeAlias = FilePath | Iterable[AlignmentLike]


@dataclass(frozen=True, eq=False)
class Donors:
    """`ds_tree` has the species that some donor has, with dS as lengths. `spread` is the sd of log dS."""

    species_tree: Tree
    ds_tree: Tree
    frequencies: Float[np.ndarray, " states"]
    spread: float
    count: int
    species_of_genes: frozenset[frozenset[str]]
    digests: list[tuple[str, str]]
    notes: tuple[str, ...]

    def tree_for(self, alignment: Alignment) -> Tree:
        """Return the tree of dS, if it covers this gene's species."""
        tips, _ = tips_of_rows(alignment, self.species_tree)
        species = {self.species_tree.names[tip] for tip in tips}
        if lacking := sorted(species - set(self.ds_tree.tip_names)):
            raise InputError(
                f"{alignment.source}: no donor has {first_few(lacking)}, so there is no dS to borrow. "
                "Add a donor that has every such species, or remove those sequences."
            )
        for one in sorted(species):
            if apart := species.difference(*(gene for gene in self.species_of_genes if one in gene)):
                raise InputError(
                    f"{alignment.source}: no donor has both {one} and {min(apart)}, so the dS between "
                    "them is unknown. Add a donor that has both."
                )
        return self.ds_tree

    @property
    def _scatter(self) -> float:
        return self.spread * np.sqrt(1 + 1 / self.count)

    @property
    def _quantile(self) -> float:
        from scipy.special import stdtrit

        return stdtrit(self.count - 1, 0.975)

    @property
    def leeway(self) -> float:
        """How near to the donors' log dS that of 95% of genes is."""
        return min(self._quantile * self._scatter, FREE_SCALE)

    def widen(self, interval: Interval, centre: float) -> Interval:
        """Add the scatter of genes' own dS to an interval of log ω; without it, under half would cover."""
        below, above = (
            self._quantile * np.hypot((end - centre) / Z_95, self._scatter)
            for end in (interval.low, interval.high)
        )
        se = interval.se and float(np.hypot(interval.se, self._scatter))
        return interval._replace(se=se, low=centre - below, high=centre + above)


def read_donors(donors: DonorsLike, options: Options) -> list[Alignment]:
    """Read donors from a list of alignments, or from a folder, whose other files are passed over."""
    if not options.substitution.omega or options.fix_branches:
        raise InputError(
            "--donors sets the branch lengths of a model with ω. Drop --fix-branches or the other model."
        )
    if isinstance(donors, str | os.PathLike):
        donors = gene_files_in(donors)
    if not isinstance(donors, Iterable):
        raise InputError("donors must be a folder or a list of codon alignments.")
    return [as_alignment(donor) for donor in donors]


def fit_donors(alignments: Sequence[Alignment], tree: Tree, options: Options, cores: int) -> Plan[Donors]:
    """Estimate dS on each branch from the donors joined end to end, and how much their own dS scatters."""
    matrix, scheme = options.substitution.rate_model, options.substitution.freqs
    if scheme in ("free", "model") or not matrix.schemes:
        raise InputError("--donors sets the frequencies too, so they cannot be the model's own or estimated.")
    # dS depends on the matrix, so the donors are fitted with the same one.
    freqs = options.freqs or scheme or matrix.default_scheme
    # A stop that ends a gene is inside the concatenation; each gene's own stops are checked first.
    plain = Options(Model(matrix, M0), freqs, matrix.space.code, mask_stops=True)
    genes: dict[Alignment, dict[str, str]] = {}
    skipped = []
    for alignment in alignments:
        sequences = _codons_by_species(alignment, tree, options)
        if len(sequences) < 2:
            skipped.append(alignment.name)
        elif sequences not in genes.values():  # A gene given twice would hide the scatter among genes.
            genes[alignment] = sequences
    _require_enough(len(genes), "codon sequences for two or more of the tree's tips")

    joint = pose(prepare(_concatenate(genes.values()), tree, plain, cores), plain)
    best = yield from joint.optimum(tolerance=1e-3)
    # A branch on which the donors happen to show no change must not forbid one.
    ds = np.maximum(joint.lengths(best.point, Unit.DS), 0.1 / joint.dataset.counts.sum())
    ds_tree = replace(joint.dataset.tree.with_lengths(joint.dataset.by_node(ds)), notes=tree.notes)

    def own_log_scale(sequences: dict[str, str]) -> Plan[float | None]:
        dataset = prepare(Alignment.from_rows(sequences), ds_tree, plain)
        problem = pose(dataset, plain, Borrowed(joint.bound.frequencies, FREE_SCALE))
        own = yield from problem.optimum(tolerance=1e-3)
        # A gene with no synonymous change has no scale.
        synonymous = problem.lengths(own.point) - problem.lengths(own.point, Unit.NONSYNONYMOUS)
        return own.point[problem.index(SCALE)] if synonymous @ problem.dataset.spanning_sites > 0.5 else None

    found = yield from together(map(own_log_scale, genes.values()))
    scales = [scale for scale in found if scale is not None]
    _require_enough(len(scales), "synonymous changes")
    spread = float(np.std(scales, ddof=1))
    notes = [
        f"dS is borrowed from {len(genes)} genes. The sd of their log dS, {spread:.2f}, widens ω's interval."
    ]
    if skipped:
        notes.append(
            f"Donors without two codon sequences on the tree were passed over: {first_few(skipped)}."
        )
    digests = [(alignment.source, alignment.digest) for alignment in genes]
    species = frozenset(map(frozenset, genes.values()))
    return Donors(tree, ds_tree, joint.bound.frequencies, spread, len(scales), species, digests, tuple(notes))


def _require_enough(count: int, what: str) -> None:
    if count < FEWEST_DONORS:
        raise InputError(
            f"--donors needs at least {FEWEST_DONORS} genes with {what}, and found {count}. "
            "Ten or more are best."
        )


def _codons_by_species(alignment: Alignment, tree: Tree, options: Options) -> dict[str, str]:
    if all(map(str.isdecimal, tree.tip_names)) and not any(name[0].isdecimal() for name in alignment.names):
        raise InputError(
            f"{tree.source}: its tips are sequence numbers, which name no species across files. "
            "With --donors, give a tree whose tips have names."
        )
    data = encode(alignment, options.substitution.space, mask_stops=options.mask_stops)
    tips, _ = tips_of_rows(alignment, tree, strict=False)
    usable = (tips >= 0) & data.resolved & data.codes.any(1)
    return {tree.names[tips[each]]: alignment.rows[each] for each in np.flatnonzero(usable)}


def _concatenate(genes: Iterable[dict[str, str]]) -> Alignment:
    gaps = [(gene, "-" * len(next(iter(gene.values())))) for gene in genes]
    species = dict.fromkeys(name for gene, _ in gaps for name in gene)
    joined = {name: "".join(gene.get(name, gap) for gene, gap in gaps) for name in species}
    return Alignment.from_rows(joined, "donors")
