"""`sidechains`: the rotamers of residues that no structure shows."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxphylo.analysis.dataset import Dataset, prepare
from jaxphylo.analysis.fitted import Fitted
from jaxphylo.analysis.genes import Gene
from jaxphylo.analysis.options import ROTAMER_MODEL, ModelChoice, Options
from jaxphylo.analysis.page import Page, Shown
from jaxphylo.analysis.problem import require_lengths
from jaxphylo.analysis.provenance import provenance
from jaxphylo.analysis.result import Status
from jaxphylo.analysis.rotamers.baselines import BASELINES, UNKNOWN, baseline_scores
from jaxphylo.analysis.tree_search import search_tree
from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.matching import match_tree
from jaxphylo.core.sites import split_sites
from jaxphylo.core.states import rotamer_space
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted
from jaxphylo.inference.batch import run
from jaxphylo.inference.tasks import Plan, together
from jaxphylo.io.convert import as_alignment, as_tree
from jaxphylo.io.tables import data_frame
from jaxphylo.models.frequencies import family_frequencies, state_counts

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

# A row is predicted with frequencies from the other folds, so that its own rotamers have no say.
FOLDS = 5
# Identical sequences still differ in their side chains.
SHORTEST_BRANCH = 0.002
METHODS = ("model", *BASELINES)


class Prediction(NamedTuple):
    """`site` counts from 1. `observed` is the state that was held out, if any."""

    name: str
    site: int
    state: str
    probability: float
    observed: str | None


@dataclass(frozen=True, eq=False, repr=False)
class SideChainResult(Shown):
    """`alignment` has the predicted states in place of unknown ones.

    With leave-one-out, `scores[row][method]` is the number of that row's `residues[row]` that a method gets
    right.
    """

    name: str
    status: Status
    message: str
    model: str
    predictions: list[Prediction]
    alignment: Alignment
    tree: Tree
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    residues: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    def accuracy_rows(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "residues": count}
            | {method: self.scores[name][method] / count for method in METHODS}
            for name, count in self.residues.items()
        ]

    @property
    def accuracy(self) -> dict[str, float]:
        """The median over rows."""
        rows = self.accuracy_rows()
        return {method: float(np.median([row[method] for row in rows])) for method in METHODS if rows}

    @property
    def pooled(self) -> dict[str, float]:
        """Over all residues."""
        total = sum(self.residues.values())
        return {
            method: sum(row[method] for row in self.scores.values()) / total for method in METHODS if total
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` prints them."""
        return {
            **{key: getattr(self, key) for key in ("name", "status", "message", "model")},
            **({"accuracy": self.accuracy, "pooled": self.pooled} if self.scores else {}),
            "predictions": [prediction._asdict() for prediction in self.predictions],
            "tree": self.tree.newick(),
            "notes": list(self.notes),
            "provenance": self.provenance,
        }

    def to_frame(self) -> "DataFrame":
        """One row for each prediction."""
        return data_frame([prediction._asdict() for prediction in self.predictions])

    def plot(self) -> "Figure":
        """The tree beside each prediction's probability, and with leave-one-out each method's accuracy."""
        from jaxphylo.plot.states import plot_side_chains

        return plot_side_chains(self)

    def _page(self) -> Page:
        new = [each for each in self.predictions if each.observed is None]
        summary = "Every rotamer is already known."
        if new:
            rows, mean = len({each.name for each in new}), np.mean([each.probability for each in new])
            summary = (
                f"Predicted {counted(len(new), 'side chain')} in {counted(rows, 'row')}, with a mean "
                f"probability "
                f"of {mean:.2f}. They are in --out, --json and .to_frame()."
            )
        table = [
            [method, f"{self.accuracy[method]:.3f}", f"{self.pooled[method]:.3f}"] for method in self.pooled
        ]
        table = [["leave-one-out", "median accuracy", "pooled"], *table] if table else []
        title = f"{self.name}: side chains under {self.model}"
        return Page(title, table, [summary, f"status: {self.status}", self.message], self.notes)


def sidechains(
    alignment: Any,
    tree: Any = None,
    model: ModelChoice = ROTAMER_MODEL,
    *,
    leave_one_out: bool = False,
    freqs: str | None = None,
    fix_branches: bool = False,
    read_as: str | None = None,
    seed: int = 0,
) -> SideChainResult:
    """Predict the χ1 state of every residue whose amino acid is known and whose rotamer is not.

    Args:
        alignment: Rotamers with proteins, as from `rotamers`.
        tree: By default the one in the alignment's file, else the likeliest under LG. Its lengths are fitted
            to the amino acids alone.
        model: ROT55, RAM55, or the path of a model of rotamers.
        leave_one_out: Also predict each known rotamer from the other rows, and score the baselines.
        freqs: "model", "observed" or "equal". By default ROT55 adapts to the family and others keep their
            own.
        fix_branches: Take the tree's lengths as amino acid changes per site.
        read_as: "rotamers" or "protein", where the letters alone would mislead.
        seed: Only recorded, since nothing here is random.
    """
    options = Options(model, freqs, fix_branches=fix_branches, read_as=read_as, seed=seed)
    gene = Gene(as_alignment(alignment, read_as=read_as), None if tree is None else as_tree(tree))
    return run(predict_side_chains(gene, options, leave_one_out))


def amino_acid_tree(gene: Gene, fix_branches: bool = False) -> Plan[Tree]:
    """The rotamers have no say in it, so it can be used to predict them."""
    proteins, given = gene.alignment.translate(), gene.tree or gene.alignment.tree
    options, notes = (
        Options("LG", se="none"),
        ["No tree was given, so one was estimated from the amino acids."],
    )
    if given:
        tree, found = match_tree(proteins, given)
        notes = [*given.notes, *found]
    if given and fix_branches:
        require_lengths(tree)
    else:
        plain = Gene(proteins, given)
        _, problem, point = yield from (plain.fitted(options) if given else search_tree(plain, options))
        tree = problem.tree_at(point)
    return replace(tree, lengths=np.maximum(tree.lengths, SHORTEST_BRANCH), notes=tuple(notes))


def predict_side_chains(gene: Gene, options: Options, leave_one_out: bool) -> Plan[SideChainResult]:
    model, alignment, space = options.substitution, gene.alignment, rotamer_space()
    if model.space != space or model.parameters or model.frequencies is None:
        raise InputError(
            f"--model {model.name}: side chains need a model of rotamers with no free parameters, such "
            f"as ROT55."
        )
    tree = yield from amino_acid_tree(gene, options.fix_branches)
    dataset = prepare(alignment, tree, options)
    codes, sets = dataset.observations.codes[dataset.rows_of_tips], dataset.observations.sets
    # The states of each symbol's amino acid, if that is certain and has several.
    rivals = (sets @ space.same_amino_acid > 0) & (sets @ space.same_amino_acid == sets.sum(1, keepdims=True))
    rivals &= (rivals.sum(1) > 1)[:, None] & (sets.sum(1) <= 3)[:, None]
    states = np.where(rivals.any(1) & (sets.sum(1) == 1), sets.argmax(1), UNKNOWN)[codes]
    structures = np.flatnonzero((states != UNKNOWN).any(1))
    if leave_one_out and not len(structures):
        raise InputError(f"{alignment.source}: no row has rotamers, so there is nothing to leave out.")

    def predicted(
        tips: np.ndarray, held_out: bool
    ) -> Plan[tuple[list[Prediction], Float[np.ndarray, " states"]]]:
        frequencies = _frequencies(dataset, options, tips if held_out else tips[:0])
        if not len(tips):
            return [], frequencies
        fitted = Fitted.plain(options, frequencies, tree).seeing(sets, codes)
        elsewhere = yield from fitted.marginals(tree.tips[tips], given_own=False)
        found = []
        for tip, posterior in zip(tips, elsewhere, strict=True):
            sites = np.flatnonzero(rivals.any(1)[codes[tip]] & ((states[tip] != UNKNOWN) == held_out))
            chances = (
                (posterior[sites] + 1e-300 * frequencies)
                @ model.readings(frequencies)
                * rivals[codes[tip, sites]]
            )
            best = (chances.max(1) / chances.sum(1)).round(4).tolist()
            found += [
                Prediction(
                    tree.names[tree.tips[tip]],
                    site + 1,
                    space.states[state],
                    chance,
                    space.states[states[tip, site]] if held_out else None,
                )
                for site, state, chance in zip(sites.tolist(), chances.argmax(1), best, strict=True)
            ]
        return found, frequencies

    by_row = structures[np.argsort(dataset.rows_of_tips[structures])]
    folds = [by_row[fold::FOLDS] for fold in range(min(FOLDS, len(by_row)) * leave_one_out)]
    unknown = np.flatnonzero((rivals.any(1)[codes] & (states == UNKNOWN)).any(1))
    answers = yield from together([predicted(unknown, False), *(predicted(tips, True) for tips in folds)])
    row_of = {name: row for row, name in enumerate(alignment.names)}
    predictions = sorted(
        (each for found, _ in answers for each in found), key=lambda p: (row_of[p.name], p.site)
    )
    scores, residues = _scores(
        predictions, states, tree, [(tips, f) for tips, (_, f) in zip(folds, answers[1:], strict=True)]
    )
    notes = [
        *dataset.notes,
        *["No row has rotamers, so these are only each amino acid's usual ones."] * (not len(structures)),
    ]
    digests = [(each.source, each.digest) for each in (alignment, gene.tree) if each]
    record = provenance(options.record() | {"leave_one_out": leave_one_out}, digests)
    filled = _filled(alignment, answers[0][0])
    return SideChainResult(
        alignment.name,
        "converged",
        "",
        model.name,
        predictions,
        filled,
        tree,
        scores,
        residues,
        tuple(notes),
        record,
    )


def _frequencies(
    dataset: Dataset, options: Options, without: Int[np.ndarray, " tips"]
) -> Float[np.ndarray, " states"]:
    model, rows = options.substitution, np.delete(dataset.rows_of_tips, without)
    if options.freqs is None and model.pseudocounts:
        return family_frequencies(model, dataset.observations, rows)
    if options.freqs in (None, "model"):
        return np.asarray(model.frequencies)
    # One more of each, since the row being predicted may have a state that the others lack.
    counts = 1 + state_counts(dataset.observations, rows) * (options.freqs == "observed")
    return counts / counts.sum()


def _scores(
    predictions: list[Prediction],
    states: Int[np.ndarray, "tips sites"],
    tree: Tree,
    folds: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[dict[str, dict[str, float]], dict[str, int]]:
    scores: dict[str, dict[str, float]] = {}
    residues = {}
    if folds:
        distances, names = tree.path_lengths(), tree.tip_names
        counts = np.stack([np.bincount(column + 1, minlength=56)[1:] for column in states.T])
        for tips, frequencies in folds:
            for tip in tips:
                chances = baseline_scores(states, counts, tip, distances[tip], frequencies)
                scores[names[tip]] = {"model": 0.0} | {
                    method: float(each.sum()) for method, each in chances.items()
                }
                residues[names[tip]] = len(chances["uniform"])
    for each in predictions:
        if each.observed:
            scores[each.name]["model"] += each.state == each.observed
    return scores, residues


def _filled(alignment: Alignment, predictions: list[Prediction]) -> Alignment:
    if "nucleotides" in alignment.kinds:
        alignment = alignment.translate()
    sites = split_sites(alignment.names, alignment.rows, alignment.kinds)
    rows = dict(zip(alignment.names, np.array(sites.words, "U2")[sites.indices], strict=True))
    for each in predictions:
        rows[each.name][each.site - 1] = each.state
    return Alignment.from_rows({name: " ".join(row) for name, row in rows.items()}, alignment.name)
