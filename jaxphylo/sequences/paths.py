"""`paths`: what a run of amino acids says of the codons or rotamers beneath it."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.models.frequencies import default_frequencies, frequencies_without_data
from jaxphylo.models.model import Model
from jaxphylo.models.process import BoundModel
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import PathOptions
from jaxphylo.sequences.options import Options

MOST_AMINO_ACIDS = 8


@takes(PathOptions)
def paths(
    through: str, model: ModelChoice = PathOptions.model, **options: Any
) -> dict[tuple[str, ...], float]:
    """List the routes with the fewest changes through these amino acids, such as "WLH", the likeliest first.

    A route's weight is in proportion to its first state's frequency × the rates of its changes.
    """
    return shortest_paths(through, Options(model, **options))


def shortest_paths(through: str, options: Options) -> dict[tuple[str, ...], float]:
    """Do the work of `paths`, with checked options."""
    options.require_one_omega("paths")
    model, owners = options.substitution, options.substitution.space.amino_acids
    if not any(owners):
        raise InputError(f"{options.name} has no amino acids. Give paths a model of codons or rotamers.")
    is_run = isinstance(through, str) and 2 <= len(through) <= MOST_AMINO_ACIDS
    if not is_run or not set(through := through.upper()) <= set(owners):
        raise InputError(
            f"Give from 2 to {MOST_AMINO_ACIDS} of the model's amino acids, such as WLH, not {through!r}."
        )
    asked = frequencies_without_data(model, "paths has none: drop them from the model, or use +FQ.")
    bound = BoundModel(model, default_frequencies(model.rate_model) if asked is None else asked)
    point = model.start(_ones(model) | dict(options.fixed))
    rates, frequencies = bound.scaled_rates(point), np.asarray(bound.at(point).process.frequencies)
    # Each route with the place in `through` that it has reached. A longer way to the same point is of no use.
    routes: dict[tuple[tuple[int, ...], int], float] = {
        ((state,), 0): frequencies[state]
        for state, owner in enumerate(owners)
        if owner == through[0] and frequencies[state] > 0
    }
    reached: set[tuple[int, int]] = set()
    while routes and not (
        ended := {route: weight for (route, place), weight in routes.items() if place == len(through) - 1}
    ):
        reached |= {(route[-1], place) for route, place in routes}
        routes = {
            ((*route, state), onward): weight * rates[route[-1], state]
            for (route, place), weight in routes.items()
            for state in np.flatnonzero(rates[route[-1]] > 0).tolist()
            for onward in (place, place + 1)
            if owners[state] == through[onward] and (state, onward) not in reached
        }
    if not routes:
        raise InputError(f"{options.name} has no route through {through} that visits no other amino acid.")
    ranked, total = sorted(ended, key=ended.__getitem__, reverse=True), sum(ended.values())
    return {tuple(model.space.states[s] for s in route): float(ended[route] / total) for route in ranked}


def _ones(model: Model) -> dict[str, float]:
    """List the entries that are 1 unless they are given: ω, and those of the matrix that can be."""
    names = ["omega"]
    for name, parameter in model.rate_model.parameters.items():
        is_signed_array = parameter.transform == "linear" and parameter.initial.ndim > 0
        is_proportion = parameter.transform in ("simplex", "logit")
        if parameter.low <= 1 <= parameter.high and not is_proportion and not is_signed_array:
            names += parameter.entry_names(name)
    return {name: 1.0 for name in names if name in model.estimated}
