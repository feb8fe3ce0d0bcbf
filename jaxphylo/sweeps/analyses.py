"""Each analysis as a sweep runs it: its options, and its rows of the table."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxphylo.core.checks import check_flags
from jaxphylo.core.errors import InputError
from jaxphylo.core.protein import Protein
from jaxphylo.core.status import Record
from jaxphylo.core.tree import Tree
from jaxphylo.io.convert import as_alignment, as_tree
from jaxphylo.io.toml import TomlTable
from jaxphylo.options.declaring import OptionGroup
from jaxphylo.options.sequences import (
    ComparisonOptions,
    DonorOptions,
    PathOptions,
    ReconstructionOptions,
    SideChainOptions,
)
from jaxphylo.options.structures import FamilyOptions
from jaxphylo.runtime.jobs import Plan
from jaxphylo.sequences.ancestors import reconstruct
from jaxphylo.sequences.inputs import Gene, donors_for
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.paths import shortest_paths
from jaxphylo.sequences.result import FitResult
from jaxphylo.sequences.selection.comparison import compare_models
from jaxphylo.sequences.selection.result import BETA_COLUMNS
from jaxphylo.sequences.selection.tests import TestOptions
from jaxphylo.sequences.selection.verdicts import explanation_in_batch, q_and_verdicts
from jaxphylo.sequences.side_chains.predict import predict_side_chains
from jaxphylo.sequences.tree_search import search_tree
from jaxphylo.simulation.scoring import ancestral_accuracy, wrong_splits
from jaxphylo.simulation.simulate import Simulation
from jaxphylo.structures.family.distances import Family
from jaxphylo.structures.inputs import usable, usable_family
from jaxphylo.structures.options import PairOptions
from jaxphylo.structures.pair.alignments import read_columns
from jaxphylo.structures.pair.posterior import infer_pair
from jaxphylo.structures.pair.target import Target
from jaxphylo.sweeps.config import check_keys


class JobData(NamedTuple):
    """One job's data: files by label, or a simulation."""

    files: dict[str, Any]
    simulation: Simulation | None
    seed: int
    sweep_size: int = 1


class Analysis:
    """An analysis with its options checked, which turns each job's data into rows of the table.

    The keys of [options] are the fields of `option_class`, and those of `extra`, which has their defaults.
    Where the analysis reads only some of those fields, `used` has them, and `ignored` lists any others given.
    `headline` names the columns of the default figure.
    """

    option_class: ClassVar[type[Options | PairOptions]] = Options
    used: ClassVar[type[OptionGroup] | None] = None
    extra: ClassVar[TomlTable] = {}
    headline: ClassVar[tuple[str, ...]] = ("omega", "kappa")
    needs_data: ClassVar[bool] = True

    def __init__(self, given: TomlTable) -> None:
        names = [each.name for each in fields(self.option_class) if each.init and each.name != "seed"]
        check_keys(given, (*names, *self.extra), "[options]")
        check_flags({key: value for key, value in given.items() if key != "tree"}, self.extra)
        self.values = self.extra | {key: value for key, value in given.items() if key in self.extra}
        self.options = self._options({key: value for key, value in given.items() if key not in self.extra})
        used = {*self.extra, *(each.name for each in fields(self.used or self.option_class))}
        self.ignored = [key for key in given if key not in used]

    def _options(self, values: TomlTable) -> Any:
        return self.option_class(**values)

    def combine(self, rows: list[Record]) -> None:
        """Fill in what depends on all the rows of one setting."""

    def rows(self, data: JobData) -> Plan[list[Record]]:
        """Run one job, and return its rows of the table."""
        raise NotImplementedError


class GeneAnalysis(Analysis):
    """An analysis of an alignment. `tree` is a file, or false to do without; simulations have their own."""

    def __init__(self, given: TomlTable) -> None:
        super().__init__(given)
        tree = self.values.get("tree", False)
        self.tree: Tree | bool = tree if isinstance(tree, bool) else as_tree(tree)
        self.donors_on = donors_for(self.values.get("donors"), self.options)

    def gene(self, data: JobData, for_proteins: str = "LG") -> tuple[Gene, Options]:
        """Pair the job's alignment with its tree, and choose a model that suits it."""
        if data.simulation:
            alignment, true_tree = data.simulation.alignment, data.simulation.tree
        else:
            alignment, true_tree = as_alignment(*data.files.values(), read_as=self.options.read_as), None
        tree = self.tree if isinstance(self.tree, Tree) else true_tree if self.tree else None
        options = replace(self.options.suited_to(alignment, for_proteins), seed=data.seed)
        return Gene(alignment, tree, self.donors_on, batch_size=data.sweep_size), options


def _fit_row(result: FitResult) -> Record:
    return result.to_row() | {"tree": result.tree and result.tree.newick()}


class FitAnalysis(GeneAnalysis):
    """A maximum-likelihood fit of each gene."""

    extra: ClassVar[TomlTable] = {"tree": True} | vars(DonorOptions())

    def rows(self, data: JobData) -> Plan[list[Record]]:
        gene, options = self.gene(data, "M0")
        return [_fit_row((yield from gene.fitted(options)).result)]


class Selection(GeneAnalysis):
    """A likelihood ratio test for each gene, with q values over the genes of one setting."""

    extra = FitAnalysis.extra | vars(ComparisonOptions())
    headline = ("statistic", "p")

    def _options(self, fitting: TomlTable) -> Options:
        self.test = TestOptions(
            **{key: self.values[key] for key in vars(ComparisonOptions())}, fitting=fitting
        )
        return self.test.alternative

    def rows(self, data: JobData) -> Plan[list[Record]]:
        test = self.test.with_fitting(seed=data.seed)
        result = yield from compare_models(self.gene(data)[0], test)
        return [result.to_row() | {"branches": result.branches}]

    def combine(self, rows: list[Record]) -> None:
        """Correct the p values over one setting's genes."""
        for row in rows:
            if "omega_s" in row and BETA_COLUMNS["p"] not in row:
                self._restore_p(row)
        tested = [row for row in rows if row.get("p") is not None]
        outcomes = q_and_verdicts([(row["p"], row.get("robust_p"), row["verdict"]) for row in tested])
        for row, (q, verdict) in zip(tested, outcomes, strict=True):
            row |= {"q": q, "verdict": verdict}
            if row.get("robust_p") is not None:
                row["explanation"] = explanation_in_batch(
                    row["explanation"], verdict, row["p"], row.get("masked_p")
                )

    def _restore_p(self, row: Record) -> None:
        """Mend an old record of M8, which has the beta's p and q in place of the test's."""
        row |= {column: row[name] for name, column in BETA_COLUMNS.items()} | {"p": None, "q": None}
        if row["verdict"] and not self.test.bootstrap:  # A bootstrap's p is lost.
            row["p"] = self.test.reference(groups=1).p(row["statistic"])


class TreeSearch(GeneAnalysis):
    """The maximum-likelihood tree, scored against a simulation's true one."""

    headline = ("wrong_splits", "tree_length")

    def rows(self, data: JobData) -> Plan[list[Record]]:
        result = (yield from search_tree(*self.gene(data))).result
        return [_fit_row(result) | _tree_error(result.tree, data)]


def _tree_error(tree: Tree | None, data: JobData) -> Record:
    return {"wrong_splits": wrong_splits(tree, data.simulation.tree)} if tree and data.simulation else {}


class Ancestors(GeneAnalysis):
    """Ancestral sequences, scored against a simulation's true ones."""

    extra = FitAnalysis.extra | vars(ReconstructionOptions())
    headline = ("accuracy", "mean_probability")

    def _options(self, values: TomlTable) -> Options:
        return super()._options(values | {"se": values.get("se") or "none"})

    def rows(self, data: JobData) -> Plan[list[Record]]:
        gene, options = self.gene(data)
        result = yield from reconstruct(gene, options, self.values["joint"], self.values["sum_to"])
        row = _fit_row(result.fit)
        row["mean_probability"] = float(result.probability[result.has_residue].mean())
        if data.simulation:
            own_states = options.substitution.space.kind == "custom"
            return [row | ancestral_accuracy(result, data.simulation, options.code, own_states)]
        return [row | {"top_ancestor": result.sequences[result.nodes[0]]}]


class SideChains(GeneAnalysis):
    """The leave-one-out accuracy of predicted side chains."""

    used = SideChainOptions
    extra: ClassVar[TomlTable] = {"tree": True, "mask_nearest": SideChainOptions.mask_nearest}
    headline = ("accuracy_model", "accuracy_majority")

    def _options(self, values: TomlTable) -> Options:
        return super()._options({"model": SideChainOptions.model} | values)

    def rows(self, data: JobData) -> Plan[list[Record]]:
        result = yield from predict_side_chains(*self.gene(data), True, self.values["mask_nearest"])
        scores = {f"accuracy_{method}": value for method, value in result.accuracy.items()}
        scores |= {f"pooled_{method}": value for method, value in result.pooled.items()}
        return [{"name": result.name, "status": result.status, **scores}]


class Align(Analysis):
    """Align each file with `reference`, or a simulation's two tips."""

    option_class = PairOptions
    extra: ClassVar[TomlTable] = {"reference": None, "true_alignment": False}
    headline = ("t", "sigma2_t")

    @cached_property
    def reference(self) -> Protein:
        """The protein with which each file is compared."""
        if self.values["reference"] is None:
            raise InputError("align on files needs [options] reference, the protein to compare each with.")
        return usable(self.values["reference"], self.options)

    def rows(self, data: JobData) -> Plan[list[Record]]:
        options, fixed, truth = replace(self.options, seed=data.seed), None, {}
        if not data.simulation:
            first, second = self.reference, usable(next(iter(data.files.values())), options)
        elif len(data.simulation.structures) == 2:
            first, second = (usable(each, options) for each in data.simulation.structures.values())
            tree = data.simulation.tree
            distances = tree.distances_from(tree.names.index(first.name))
            truth = {"true_t": float(distances[tree.names.index(second.name)])}
            if self.values["true_alignment"]:
                rows = dict(zip(data.simulation.complete.names, data.simulation.complete.rows, strict=True))
                fixed = read_columns([rows[first.name], rows[second.name]], first, second)
        else:
            raise InputError('align needs two simulated structures. Set model = "CS2012" and taxa = 2.')
        return [(yield from infer_pair(Target(first, second, options, fixed))).to_row() | truth]


class Distances(Analysis):
    """The tree of all a job's proteins, from their pairwise distances."""

    option_class = PairOptions
    extra: ClassVar[TomlTable] = vars(FamilyOptions())
    headline = ("wrong_splits", "undetermined_pairs")

    def rows(self, data: JobData) -> Plan[list[Record]]:
        options = replace(self.options, seed=data.seed)
        inputs = data.simulation.structures if data.simulation else data.files
        family = Family(usable_family(inputs, options), options, None, self.values["shared_rates"])
        yield from family.as_one_plan()
        result = family.result(self.values["join_undetermined"])
        row = {
            "name": data.simulation.name if data.simulation else "family",
            "status": result.status,
            "undetermined_pairs": int(np.isinf(result.high).sum()) // 2,
            "message": result.message,
            "tree": result.tree and result.tree.newick(),
        }
        return [row | _tree_error(result.tree, data)]


class Paths(Analysis):
    """The proportion of changes that take each shortest path between states."""

    used = PathOptions
    extra: ClassVar[TomlTable] = {"through": ""}
    headline = ("share",)
    needs_data = False

    def rows(self, data: JobData) -> Plan[list[Record]]:
        yield []
        # A stored sweep may have frequencies, which paths then ignored.
        found = shortest_paths(str(self.values["through"]), replace(self.options, freqs=None))
        return [{"name": " ".join(path), "status": "converged", "share": p} for path, p in found.items()]


ANALYSES: dict[str, type[Analysis]] = {
    "fit": FitAnalysis,
    "selection": Selection,
    "tree": TreeSearch,
    "ancestors": Ancestors,
    "sidechains": SideChains,
    "align": Align,
    "distances": Distances,
    "paths": Paths,
}
