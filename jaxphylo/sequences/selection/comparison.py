"""One gene's test: the two optima, the p value, and whether proteins allow a verdict."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxphylo.core.status import Record
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import counted, first_few
from jaxphylo.runtime.jobs import Plan, together
from jaxphylo.runtime.scheduler import few_at_a_time
from jaxphylo.sequences.evolve import simulated_like
from jaxphylo.sequences.fitting.conclusion import conclude
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.fitting.search import Search
from jaxphylo.sequences.foreground import MERGED, NoContrast, branch_name, distinct_branches, labelled
from jaxphylo.sequences.from_proteins.evidence import Evidence, codon_sequences
from jaxphylo.sequences.from_proteins.model_check import check_model
from jaxphylo.sequences.inputs import Gene
from jaxphylo.sequences.problem import Problem
from jaxphylo.sequences.result import FitResult
from jaxphylo.sequences.selection.result import DIFFERS, NEUTRAL, SELECTION, SelectionResult
from jaxphylo.sequences.selection.tests import LEVEL, TestOptions, holm

BORROWED_BRANCH = (
    "With donors, the branch test gives no verdict: a gene's own dS on a branch differs from theirs, "
    "and that passes for a change in ω. Use codon sequences on both sides of the foreground."
)
NO_DATA_ACROSS = "No site has data on both sides of the foreground, or of the background."
_WORST_FIRST = ("undetermined", "not_converged", "boundary", "converged")


class _Pair(NamedTuple):
    null: Search
    alternative: Search

    @property
    def statistic(self) -> float:
        return max(2 * float(self.alternative.best.value - self.null.best.value), 0.0)


def _pair(fits: GeneFits, options: TestOptions, tree: Tree | None = None) -> Plan[_Pair]:
    if options.null.substitution.omega_varies:
        return _Pair(*(yield from fits.search([options.null, options.alternative], tree)))
    (alternative,) = yield from fits.search([options.alternative], tree)
    return _Pair((yield from fits.simpler(options.alternative)), alternative)


def _strongest(fits: GeneFits, options: TestOptions) -> Plan[tuple[_Pair, dict[str, float]]]:
    """Fit both models. With `each_branch`, keep the strongest foreground, and every branch's statistic."""
    if not options.each_branch:
        return (yield from _pair(fits, options)), {}
    tree = (yield from fits.simpler(options.alternative)).problem.dataset.tree
    best: list[_Pair] = []

    def statistic(nodes: list[int]) -> Plan[float]:
        pair = yield from _pair(fits, options, labelled(tree, nodes))
        best[:] = [max([*best, pair], key=lambda each: each.statistic)]
        return pair.statistic

    branches = distinct_branches(tree, options.alternative.substitution.is_reversible)
    statistics = yield from few_at_a_time(map(statistic, branches))
    names = [branch_name(tree, nodes[0]) for nodes in branches]
    return best[0], dict(zip(names, statistics, strict=True))


def compare_models(gene: Gene, options: TestOptions) -> Plan[SelectionResult]:
    """Test one gene, and withhold the verdict where its data cannot support one."""
    fits = gene.fits(options.alternative, leeway=True)
    pair, by_branch = yield from _strongest(fits, options)
    problem = pair.alternative.problem
    evidence = yield from fits.evidence(pair.alternative)
    both = ((pair.null, evidence._replace(codons_alone=None)), (pair.alternative, evidence))
    solutions = yield from together(conclude(*each, fits.alignment, fits.tree) for each in both)
    null, alternative = (each.result for each in solutions)
    worst = min(alternative, null, key=lambda fit: _WORST_FIRST.index(fit.status))
    status, message = worst.status, worst.message
    dataset = problem.dataset
    groups_with_data = set(dataset.group_of_branch[dataset.spanning_sites > 0])
    if len(groups_with_data) < len(dataset.groups.names) and not by_branch:
        status, message = "undetermined", NO_DATA_ACROSS
    if fits.donors and options.test == "branch":
        status, message = "undetermined", BORROWED_BRANCH
    statistic = max(2 * ((alternative.lnL or 0) - (null.lnL or 0)), 0.0)
    reference = options.reference(len(problem.dataset.groups.names))
    p, against = reference.p(statistic), str(reference)
    branches: list[Record] = []
    if by_branch:
        raw = list(map(reference.p, by_branch.values()))
        for (name, value), own, corrected in zip(by_branch.items(), raw, holm(raw).tolist(), strict=True):
            branches.append({"branch": name, "statistic": value, "p": own, "corrected_p": corrected})
        p, against = min(p * len(raw), 1.0), f"{against}, with Holm's correction for {len(raw)} branches"
    if options.bootstrap and status != "undetermined":
        p = yield from _bootstrap(fits, options, pair, statistic)
        against = f"{counted(options.bootstrap, 'data set')} simulated under the null"
        if p == 1 / (1 + options.bootstrap):
            message = message or "No simulation came as far, so p is only a bound."
    rejects = status != "undetermined" and p < LEVEL
    if rejects and not fits.donors and (why := (yield from _unsupported(pair, options, evidence))):
        status, message = "undetermined", why
    given = None if status == "undetermined" else p
    notes = (yield from fits.one_ratio(options.alternative)).problem.dataset.notes + alternative.notes
    if not message and MERGED in notes:
        message = MERGED
    if not str(options.test).startswith("branch") and any(fits.tree.labels):
        notes += ("This test does not use the tree's labels. For them, choose --test branch or branch-site.",)
    return SelectionResult(
        gene.alignment.name,
        status,
        message,
        str(options.test),
        null,
        alternative,
        statistic,
        against,
        given,
        given,
        finding=_finding(alternative, options.test),
        foreground=_foreground(problem),
        branches=() if given is None else tuple(branches),
        notes=tuple(each for each in dict.fromkeys(notes) if each != message),
        provenance=alternative.provenance | {"options": options.record()},
    )


def _finding(alternative: FitResult, test: str | None) -> str:
    """Say what a rejection of the null would mean."""
    if not alternative.classes:
        return DIFFERS if test == "branch" else SELECTION
    highest = max(each.get("foreground_omega", each["omega"]) for each in alternative.classes)
    return SELECTION if highest > 1.001 else NEUTRAL


def _foreground(problem: Problem) -> str:
    dataset = problem.dataset
    nodes = np.flatnonzero((dataset.groups.of_node > 0) & (dataset.branch_of_node > 0)).tolist()
    return first_few([branch_name(dataset.tree, node) for node in nodes], 6)


def _unsupported(pair: _Pair, options: TestOptions, evidence: Evidence) -> Plan[str]:
    """Say why a rejection from mixed sequences cannot be trusted, if so: real proteins mimic selection."""
    problem, best, _ = pair.alternative
    if not (codons := codon_sequences(problem.dataset)):
        return ""
    alone = replace(options, each_branch=False, fitting=options.fitting | {"foreground": None, "se": "none"})
    with suppress(NoContrast):
        own = yield from _pair(GeneFits(codons, problem.dataset.tree), alone)
        if options.reference(len(own.alternative.problem.dataset.groups.names)).p(own.statistic) < LEVEL:
            return ""
    doubt = evidence.doubt if evidence.needs_check else (yield from check_model(problem, best))
    if doubt:
        return (
            "The codon sequences alone do not reject the null, and the proteins cannot be relied on to: "
            f"{doubt}. Add codon sequences."
        )
    return ""


def _bootstrap(fits: GeneFits, options: TestOptions, pair: _Pair, statistic: float) -> Plan[float]:
    """Find p by simulation. With `each_branch`, a replicate's statistic is its strongest branch's too."""
    problem, best, _ = pair.null
    plain = replace(options, fitting=options.fitting | {"foreground": None, "restarts": 0})
    tree = pair.alternative.problem.dataset.tree

    def replicate(random: np.random.Generator) -> Plan[float]:
        alignment = yield from simulated_like(problem, best.point, random)
        return (yield from _strongest(fits.for_replicate(alignment, tree), plain))[0].statistic

    randoms = np.random.default_rng(options.alternative.seed).spawn(options.bootstrap)
    statistics = np.array((yield from few_at_a_time(map(replicate, randoms))))
    return float(1 + (statistics >= statistic - 1e-3).sum()) / (1 + options.bootstrap)
