"""From an optimum to a result: the intervals, what the data leave open, and the status."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.estimates import Estimate
from jaxphylo.core.tree import Tree
from jaxphylo.core.wording import first_few
from jaxphylo.inference.optimise import Vector
from jaxphylo.models.model import SCALE
from jaxphylo.models.parameters import LARGEST
from jaxphylo.models.process import Unit
from jaxphylo.runtime.jobs import Plan
from jaxphylo.runtime.provenance import provenance
from jaxphylo.sequences.fitting.estimates import Errors, class_rows, estimates_of, find_errors
from jaxphylo.sequences.fitting.identifiability import find_saturation, has_flat_profile, idle_parameters
from jaxphylo.sequences.fitting.search import Search
from jaxphylo.sequences.fitting.selected_sites import selected_sites
from jaxphylo.sequences.fitting.status import status_of, undetermined_by_data, with_flat_profile
from jaxphylo.sequences.from_proteins.evidence import Evidence
from jaxphylo.sequences.problem import Problem
from jaxphylo.sequences.result import FitResult, total_length


class Solution(NamedTuple):
    """A fit's result, with the problem and the point from which further analyses go on.

    `unrelated` means that the sequences are too unlike to say anything of the tree.
    """

    result: FitResult
    problem: Problem
    point: Vector
    unrelated: bool


def conclude(found: Search, evidence: Evidence, alignment: Alignment, tree: Tree) -> Plan[Solution]:
    """Make the result at an optimum. The alignment and the tree are as the user gave them."""
    problem, donors = found.problem, evidence.donors
    options, model, dataset = problem.options, problem.model, problem.dataset
    omegas = problem.free_omegas
    notes = [*dataset.notes, *(donors.notes if donors else ())]

    saturation = yield from find_saturation(problem, found.best, [] if evidence.from_proteins else omegas)
    undetermined = undetermined_by_data(problem, evidence, saturation)
    idle = [] if undetermined.reason else idle_parameters(problem, found.best.point)
    if idle and len(dataset.groups.names) > 1:
        notes.append(f"No change on any branch depends on {first_few(idle)}.")

    unknown = {*undetermined.entries, *idle}
    found, estimates, more_notes = yield from _estimate(found, evidence, unknown)
    point = found.best.point
    # What is derived from an unknown is unknown too.
    if undetermined.reason or any(model.layout.owners[name] == "proportions" for name in idle):
        unknown |= _derived(problem, estimates, unknown)
    classes = () if undetermined.entries else class_rows(problem, point)
    if not undetermined.reason and (flat := (yield from _flat_entry(found, evidence, estimates))):
        undetermined = with_flat_profile(flat, evidence)
        unknown.add(flat)
    estimates |= {name: replace(estimates[name], low=0.0, high=np.inf) for name in unknown}
    status, message = status_of(problem, found.best, undetermined, saturation, idle)

    sites = None
    # From proteins alone, the sites that change most look selected whether or not they are.
    if model.omega and model.omega.grid and status != "undetermined" and not evidence.from_proteins:
        sites = yield from selected_sites(problem, point, model.omega.grid)
    fitted = problem.tree_at(point)
    dn_tree, ds_tree = (problem.tree_at(point, unit) if model.omega else None for unit in (Unit.DN, Unit.DS))
    from_codons = None
    if evidence.codons_alone and model.omega:
        name = "omega" if model.omega.varies else model.omega_entries[0]
        from_codons = evidence.codons_alone.parameters.get(name)
    lacks_omega = status == "undetermined" and bool(model.omega or omegas) and unknown.issuperset(omegas)
    digests = [(each.source, each.digest) for each in (alignment, tree)]
    result = FitResult(
        name=alignment.name,
        status=status,
        message=message,
        model=options.name,
        data=dataset.describe(model.space),
        freqs=problem.scheme,
        lnL=float(found.best.value),
        parameters=estimates,
        tree=fitted,
        dn_tree=dn_tree,
        ds_tree=ds_tree,
        codon_rows_omega=from_codons,
        evaluations=int(found.best.evaluations),
        notes=(*notes, *more_notes),
        provenance=provenance(options.record(), digests + (donors.digests if donors else [])),
        classes=classes,
        sites=sites,
        tree_length=total_length(fitted),
        dN=None if saturation.unrelated else total_length(dn_tree),
        dS=total_length(ds_tree),
        omega_undetermined=lacks_omega,
    )
    return Solution(result, problem, point, saturation.unrelated)


def _estimate(
    found: Search, evidence: Evidence, unknown: set[str]
) -> Plan[tuple[Search, dict[str, Estimate], list[str]]]:
    """Return the search, which the intervals may have improved, with the estimates and any notes on them."""
    problem, errors, omegas = found.problem, Errors(found, {}), found.problem.free_omegas
    if problem.options.se != "none" or (evidence.needs_intervals and evidence.codons_alone):
        # codeml's standard error is still given on request where we would not trust it.
        wanted = [name for name in problem.free if name not in unknown or problem.options.se == "scores"]
        errors = yield from find_errors(found, wanted)
    point, intervals = errors.search.best.point, errors.intervals
    if evidence.donors and not problem.is_free(SCALE):
        for name in intervals.keys() & omegas:
            intervals[name] = evidence.donors.widen(intervals[name], point[problem.index(name)])
    estimates = estimates_of(problem, point, intervals)
    wider, why = evidence.widened({name: estimates[name] for name in omegas})
    return errors.search, estimates | wider, [why, *errors.notes] if wider else list(errors.notes)


def _derived(problem: Problem, estimates: dict[str, Estimate], unknown: set[str]) -> set[str]:
    """Name the reported values that are no coordinates, such as a mean ω, of the parts that are unknown."""
    model = problem.model
    owners = {model.layout.owners[name] for name in unknown}
    derived = set()
    if model.has_site_classes:
        owners.add("proportions")
        derived.add("omega")
    derived |= {name for name, owner in model.layout.owners.items() if owner in owners}
    derived -= set(model.estimated)
    if owners & model.rates.parameters.keys():
        derived |= set(model.rates.rate_names)
    return derived & estimates.keys()


def _flat_entry(found: Search, evidence: Evidence, estimates: dict[str, Estimate]) -> Plan[str | None]:
    """Name the model's main parameter, which is ω if it has one, if its interval is open at both ends."""
    problem, model = found.problem, found.problem.model
    of_matrix = [name for name in problem.free if model.layout.owners[name] not in model.rates.parameters]
    main = next(iter([*problem.free_omegas, *of_matrix]), None)
    if main is None or model.omega_varies:
        return None
    if problem.options.se == "none" and evidence.from_proteins:
        return main if (yield from has_flat_profile(problem, found.best, main)) else None
    estimate, parameter = estimates[main], model.layout.parameter_of(main)
    reaches_low = estimate.low is not None and estimate.low <= max(parameter.low, -LARGEST)
    reaches_high = (estimate.high or 0) >= parameter.high
    return main if estimate.undetermined or (reaches_low and reaches_high) else None
