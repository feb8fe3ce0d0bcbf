"""One gene's fit from start to finish: the optimum, the checks, the intervals and the verdict."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxphylo.analysis.dataset import Dataset, prepare
from jaxphylo.analysis.donors import Donors
from jaxphylo.analysis.estimates import Errors, estimate, find_errors, search
from jaxphylo.analysis.model_check import check_m0
from jaxphylo.analysis.options import Options
from jaxphylo.analysis.problem import Borrowed, Problem, pose
from jaxphylo.analysis.provenance import provenance
from jaxphylo.analysis.result import Estimate, FitResult, Status
from jaxphylo.core.alignment import Alignment
from jaxphylo.core.tree import Tree
from jaxphylo.inference.tasks import Plan, Summit, Vector
from jaxphylo.models.parameters import ALPHA, LONGEST_BRANCH, OMEGA
from jaxphylo.models.process import Unit

REMEDY = "Add codon rows for three or more species, or give --donors a folder of other genes' codons."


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
    """`near` is an earlier fit's point. Its parameters, and the tree's lengths, are then the start."""
    dataset = prepare(alignment, donors.tree_for(alignment) if donors else tree, options, devices)
    problem = pose(dataset, options, Borrowed(donors.frequencies) if donors else None)
    has_omega = options.substitution.has_omega and problem.is_free(OMEGA)
    codons_alone = (yield from _fit_codon_rows(dataset, options)) if has_omega else None
    unaided = has_omega and not donors
    from_proteins = unaided and (
        codons_alone.status == "undetermined" if codons_alone else not dataset.between_resolved_rows.any()
    )
    optimum = yield from search(
        problem, from_proteins, None if near is None else problem.start_near(near, dataset.tree.lengths)
    )

    free = [parameter for parameter in options.parameters if problem.is_free(parameter)]
    notes = [*dataset.notes, *(donors.notes if donors else ())]
    undetermined, why = [], ""
    if free and not dataset.changes.any() and not (donors or options.fix_branches):
        undetermined = free
        why = "The rows do not differ, so they say nothing about the model. Add more distant rows."
    elif from_proteins and options.se == "none":
        notes.append("With --se none the model is not checked, and ω from real proteins can be far out.")
    elif from_proteins and (failure := (yield from check_m0(problem, optimum.top))):
        undetermined = [OMEGA]
        why = f"These proteins do not determine ω: {failure}, which misleads the estimate. {REMEDY}"

    errors = Errors(optimum, {})
    if options.se != "none":
        # codeml's standard error is still given on request where we would not trust it.
        wanted = [p for p in free if p not in undetermined or options.se == "scores"]
        errors = yield from find_errors(problem, optimum, wanted)
    top, intervals = errors.optimum.top, dict(errors.intervals)
    if donors and OMEGA in intervals:
        intervals[OMEGA] = donors.widen(intervals[OMEGA], top.point[problem.index(OMEGA)])
    estimates = {p.name: estimate(problem, top, p, intervals.get(p)) for p in options.parameters}
    if codons_alone and not from_proteins and options.se != "none":
        mixed, alone = estimates[OMEGA.name], codons_alone.parameters[OMEGA.name]
        doubt = None if donors else (yield from check_m0(problem, top))
        if _disagree(mixed, alone) or doubt:
            estimates[OMEGA.name] = _spanning(mixed, alone)
            cause = "M0 does not fit these rows" if doubt else "The proteins and the codons disagree"
            notes.append(f"{cause}, so ω's interval takes in that of the codon rows alone.")
    for parameter in undetermined:
        estimates[parameter.name] = replace(estimates[parameter.name], low=0.0, high=np.inf)
    if not why and free and (headline := free[0]) != ALPHA and estimates[headline.name].undetermined:
        why = f"These data do not determine {headline.name}: no value fits much worse than the best. "
        why += REMEDY if from_proteins else "Add sites or rows."
    status, message = _verdict(problem, top, why)

    digests = [(each.source, each.digest) for each in (alignment, tree)]
    result = FitResult(
        name=alignment.name,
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
        codon_rows_omega=codons_alone.parameters[OMEGA.name] if codons_alone else None,
        evaluations=errors.optimum.evaluations,
        notes=(*notes, *errors.notes),
        provenance=provenance(options.record(), digests + (donors.digests if donors else [])),
    )
    return Solution(result, problem, top.point)


def _fit_codon_rows(dataset: Dataset, options: Options) -> Plan[FitResult | None]:
    """In a mixed alignment, the fit of the codon rows alone, if there are two."""
    data = dataset.observations
    rows = np.flatnonzero(data.resolved & data.codes.any(1))
    if data.resolved.all() or len(rows) < 2:
        return None
    options = replace(options, se="none" if options.se == "none" else "hessian")
    return (yield from fit_gene(dataset.alignment.select(rows), dataset.tree, options)).result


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
    bounded = (np.minimum(top.point - low, high - top.point) < 0.01) & (steps > 0)
    for index, parameter in enumerate(problem.parameters):
        if bounded[index]:
            side = "upper" if top.point[index] > 0 else "lower"
            return "boundary", f"{parameter.name} ran to its {side} bound, so its value means little."
    if count := int(bounded.sum()):
        return "boundary", (
            f"{count} of the branches ran to the limit of {LONGEST_BRANCH:g}, so the tree's length and dS "
            "mean little. Check those rows' alignment, or add closer relatives."
        )
    return "converged", ""
