"""One gene's fit from start to finish: the optimum, the checks, the intervals and the verdict."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxphylo.analysis.dataset import Dataset, prepare
from jaxphylo.analysis.donors import Donors
from jaxphylo.analysis.estimates import Errors, Optimum, class_rows, estimates_of, find_errors, search
from jaxphylo.analysis.model_check import check_model
from jaxphylo.analysis.options import Options
from jaxphylo.analysis.problem import Borrowed, Problem, pose
from jaxphylo.analysis.provenance import provenance
from jaxphylo.analysis.result import Estimate, FitResult, Status
from jaxphylo.core.alignment import Alignment
from jaxphylo.core.tree import Tree
from jaxphylo.inference.tasks import Plan, Summit, Vector
from jaxphylo.models.parameters import ALPHA, LONGEST_BRANCH, OMEGA, SCALE
from jaxphylo.models.process import Unit

REMEDY = "Add codon rows for three or more species, or give --donors a folder of other genes' codons."


class Evidence(NamedTuple):
    """What ω rests on. `doubt` says why the model fails its check, if it was checked and does."""

    tree: Tree
    donors: Donors | None = None
    codons_alone: FitResult | None = None
    from_proteins: bool = False
    doubt: str | None = None

    @property
    def needs_check(self) -> bool:
        return self.from_proteins or (self.codons_alone is not None and not self.donors)

    def checked(self, problem: Problem, top: Summit) -> Plan["Evidence"]:
        if self.needs_check and problem.dataset.changes.any():
            return self._replace(doubt=(yield from check_model(problem, top)))
        return self


class Solution(NamedTuple):
    result: FitResult
    problem: Problem
    point: Vector


def fit_gene(
    alignment: Alignment,
    tree: Tree,
    options: Options,
    donors: Donors | None = None,
    devices: int = 1,
    near: Vector | None = None,
) -> Plan[Solution]:
    """With one ω, or none.

    `near` is an earlier fit's point; its parameters and the tree's lengths then start.
    """
    dataset = prepare(alignment, donors.tree_for(alignment) if donors else tree, options, devices)
    problem = pose(dataset, options, Borrowed(donors.frequencies) if donors else None)
    evidence = Evidence(tree, donors)
    if options.substitution.has_omega and problem.is_free(OMEGA):
        rows = codon_rows(dataset)
        alone = (yield from fit_gene(rows, dataset.tree, for_codon_rows(options))).result if rows else None
        unknown = alone.status == "undetermined" if alone else not dataset.between_resolved_rows.any()
        evidence = Evidence(tree, donors, alone, unknown and not donors)
    start = None if near is None else problem.start_near(near, dataset.tree.lengths)
    optimum = yield from search(problem, evidence.from_proteins, start)
    if options.se != "none":
        evidence = yield from evidence.checked(problem, optimum.top)
    return (yield from conclude(problem, optimum, evidence, alignment, options.se != "none"))


def codon_rows(dataset: Dataset) -> Alignment | None:
    """Those of a mixed alignment, if there are two."""
    data = dataset.observations
    rows = np.flatnonzero(data.resolved & data.codes.any(1))
    return None if data.resolved.all() or len(rows) < 2 else dataset.alignment.select(rows)


def for_codon_rows(options: Options) -> Options:
    return replace(options, se="none" if options.se == "none" else "hessian")


def conclude(
    problem: Problem, optimum: Optimum, evidence: Evidence, given: Alignment, checked: bool
) -> Plan[Solution]:
    options, dataset, (tree, donors, codons_alone, from_proteins, doubt) = (
        problem.options,
        problem.dataset,
        evidence,
    )
    free = [parameter for parameter in problem.reported if problem.is_free(parameter)]
    omegas = [parameter for parameter in free if parameter.name.startswith(OMEGA.name)]
    notes = [*dataset.notes, *(donors.notes if donors else ())]
    undetermined, why = [], ""
    if free and not dataset.changes.any() and not (donors or options.fix_branches):
        undetermined = free
        why = "The rows do not differ, so they say nothing about the model. Add more distant rows."
    elif from_proteins and not checked:
        notes.append("With --se none the model is not checked, and ω from real proteins can be far out.")
    elif from_proteins and doubt:
        undetermined = free[:-1] if problem.omega_model else omegas
        why = f"These proteins do not determine ω: {doubt}, which misleads the estimate. "
        why += (
            "Add a codon row on each side of the foreground."
            if dataset.between_resolved_rows.any() and len(dataset.groups.names) > 1
            else REMEDY
        )

    errors = Errors(optimum, {})
    if options.se != "none":
        # codeml's standard error is still given on request where we would not trust it.
        wanted = [p for p in free if p not in undetermined or options.se == "scores"]
        errors = yield from find_errors(problem, optimum, wanted)
    top, intervals = errors.optimum.top, dict(errors.intervals)
    if donors and not problem.is_free(SCALE):
        intervals |= {
            p: donors.widen(intervals[p], top.point[problem.index(p)]) for p in omegas if p in intervals
        }
    estimates = estimates_of(problem, top, intervals)
    if codons_alone and not from_proteins and options.se != "none":
        pairs = {p.name: (estimates[p.name], codons_alone.parameters.get(p.name)) for p in omegas}
        if wider := {
            name: _spanning(mixed, alone)
            for name, (mixed, alone) in pairs.items()
            if alone and mixed.low is not None and (doubt or _disagree(mixed, alone))
        }:
            estimates |= wider
            cause = "The model does not fit these rows" if doubt else "The proteins and the codons disagree"
            notes.append(f"{cause}, so ω's interval takes in that of the codon rows alone.")
    # What is derived from an unknown is unknown too.
    for name in {p.name for p in undetermined} | (
        estimates.keys() - {p.name for p in problem.reported} if why else set()
    ):
        estimates[name] = replace(estimates[name], low=0.0, high=np.inf)
    if (
        not why
        and free
        and not problem.omega_model
        and free[0] != ALPHA
        and estimates[free[0].name].undetermined
    ):
        why = f"These data do not determine {free[0].name}: no value fits much worse than the best. "
        why += REMEDY if from_proteins else "Add sites or rows."
    status, message = _verdict(problem, top, why)

    digests = [(each.source, each.digest) for each in (given, tree)]
    result = FitResult(
        name=given.name,
        status=status,
        message=message,
        model=options.name,
        data=dataset.alignment.describe(),
        freqs=problem.scheme,
        lnL=float(top.value),
        parameters=estimates,
        tree=problem.tree_at(top.point),
        dn_tree=problem.tree_at(top.point, Unit.DN) if options.substitution.has_omega else None,
        ds_tree=problem.tree_at(top.point, Unit.DS) if options.substitution.has_omega else None,
        codon_rows_omega=codons_alone.parameters.get(OMEGA.name) if codons_alone else None,
        evaluations=errors.optimum.evaluations,
        notes=(*notes, *errors.notes),
        provenance=provenance(options.record(), digests + (donors.digests if donors else [])),
        classes=() if undetermined else class_rows(problem, top.point),
    )
    return Solution(result, problem, top.point)


def _disagree(mixed: Estimate, alone: Estimate) -> bool:
    return not (alone.low or 0) <= mixed.estimate <= (alone.high or np.inf)


def _spanning(*estimates: Estimate) -> Estimate:
    """The first estimate, with an interval that holds them all."""
    ends = [end for each in estimates for end in (each.low, each.high) if end is not None]
    return replace(estimates[0], low=min(ends), high=max(ends))


def _verdict(problem: Problem, top: Summit, why_undetermined: str) -> tuple[Status, str]:
    if not top.converged:
        return "not_converged", "The optimiser stopped short of the optimum. Try --restarts 10."
    if why_undetermined:
        return "undetermined", why_undetermined
    _, steps, low, high, *_ = problem.climb.ascent
    first = len(problem.parameters)
    bounded = (np.minimum(top.point - low, high - top.point) < 0.01) & (steps > 0)
    for index, parameter in enumerate(problem.parameters):
        upper = top.point[index] > 0
        # A class of sites is often empty, or at an end of its range of ω, and that is no fault.
        ordinary = (
            problem.omega_model
            and parameter in problem.omega_model.parameters
            and not problem.options.by_branch
        )
        if (
            bounded[index]
            and parameter != SCALE
            and not (ordinary and top.point[index] * (not parameter.is_share) < 6)
        ):
            return (
                "boundary",
                f"{parameter.name} ran to its {'upper' if upper else 'lower'} bound, so its value means "
                f"little.",
            )
    if count := int(bounded[first:].sum()):
        return "boundary", (
            f"{count} of the branches ran to the limit of {LONGEST_BRANCH:g}, so the tree's length and dS "
            "mean little. Check those rows' alignment, or add closer relatives."
        )
    return "converged", ""
