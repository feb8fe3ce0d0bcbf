"""The rules that give a fit its status. They read what is known of the optimum, and compute nothing."""

from typing import NamedTuple

from jaxphylo.core.status import Status
from jaxphylo.core.wording import first_few
from jaxphylo.inference.lbfgs import Optimum
from jaxphylo.sequences.fitting.identifiability import Saturation
from jaxphylo.sequences.from_proteins.evidence import REMEDY, Evidence
from jaxphylo.sequences.problem import Problem

# A class's log ω is ordinary up to here, which is near its bound of 999.
HIGHEST_ORDINARY = 6.0


class Undetermined(NamedTuple):
    """The entries that the data cannot give, and why."""

    entries: tuple[str, ...] = ()
    reason: str = ""


def undetermined_by_data(problem: Problem, evidence: Evidence, saturation: Saturation) -> Undetermined:
    """Find the entries that these sequences cannot give, whatever their intervals would say."""
    dataset, model, free = problem.dataset, problem.model, tuple(problem.free)
    if free and not dataset.changes.any() and not (evidence.donors or problem.options.fix_branches):
        reason = "The sequences do not differ, so they say nothing about the model. Add more distant ones."
        return Undetermined(free, reason)
    if saturation.unrelated:
        return Undetermined(
            free,
            "The sequences that differ are no more alike than unrelated ones, so they say nothing about the "
            "model or the tree. Check that they are aligned homologues, or add closer relatives.",
        )
    if evidence.from_proteins and evidence.doubt:
        remedy = REMEDY
        if dataset.between_resolved.any() and len(dataset.groups.names) > 1:
            remedy = "Add a codon sequence on each side of the foreground."
        return Undetermined(
            tuple(name for name in free if name in model.omega_entries or model.is_of_omega(name)),
            f"These proteins do not determine ω: {evidence.doubt}, which misleads the estimate. {remedy}",
        )
    return Undetermined()


def with_flat_profile(entry: str, evidence: Evidence) -> Undetermined:
    """Give the reason for an entry whose interval is open at both ends."""
    remedy = REMEDY if evidence.from_proteins else "Add sites or sequences."
    reason = f"These data do not determine {entry}: no value fits much worse than the best. {remedy}"
    return Undetermined((entry,), reason)


def status_of(
    problem: Problem, best: Optimum, undetermined: Undetermined, saturation: Saturation, idle: list[str]
) -> tuple[Status, str]:
    """Return the status and message of the first rule that applies. The `idle` entries are passed over."""
    if not best.converged and not saturation.unrelated:
        return "not_converged", "The optimiser stopped short of the optimum. Try --restarts 10."
    if undetermined.reason:
        return "undetermined", undetermined.reason
    if saturation.branches:
        return "boundary", (
            f"The branch to {first_few(saturation.branches)} could be of any greater length, so the tree's "
            "length and dS mean little. Check those sequences' alignment, or add closer relatives."
        )
    for name in problem.free:
        if name not in idle and (side := _bound_reached(problem, name, best.point[problem.index(name)])):
            return "boundary", f"{name} ran to its {side} bound, so its value means little."
    return "converged", ""


def _bound_reached(problem: Problem, name: str, place: float) -> str | None:
    """Name the bound at which a coordinate lies, unless that is an ordinary estimate."""
    model = problem.model
    coordinate = model.layout.coordinates[problem.index(name)]
    # A class of sites is often empty or at an end of its range, and so is a state's frequency.
    is_ordinary = name not in model.omega_entries or place < HIGHEST_ORDINARY
    if name not in model.omega_entries and model.omega and name in model.omega.tested:
        is_ordinary = place < coordinate.high
    if coordinate.transform == "simplex" or (coordinate.owner in model.mixture_parameters and is_ordinary):
        return None
    nearness = 0.01 * min(1, coordinate.high - coordinate.low)
    if coordinate.high - place < nearness:
        return "upper"
    may_be_zero = model.layout.parameters[coordinate.owner].low == 0
    return "lower" if place - coordinate.low < nearness and not may_be_zero else None
