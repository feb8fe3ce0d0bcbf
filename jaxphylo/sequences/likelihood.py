"""The log-likelihood as a pure function, for users' own optimisers and samplers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxphylo.core.checks import check_flags, check_params
from jaxphylo.core.errors import InputError
from jaxphylo.io.convert import AlignmentLike, TreeLike, as_alignment, as_tree
from jaxphylo.kernels.schedule import Patterns
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.models.parameters import Params
from jaxphylo.models.process import BoundModel
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import BranchOptions, ModelOptions
from jaxphylo.runtime import backend
from jaxphylo.sequences.dataset import Dataset, choose_tree, prepare
from jaxphylo.sequences.objective import bucketed_patterns
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Problem, pose

# codeml's shortest branch. At exactly zero the square root has no slope, and an optimiser would not move.
SHORTEST_START = 4e-6
_PREFIXES = {"log": "log_", "logit": "logit_", "simplex": "logit_", "linear": ""}


@takes(ModelOptions, BranchOptions)
def likelihood(
    alignment: AlignmentLike | Sequence[AlignmentLike],
    tree: TreeLike | None = None,
    model: ModelChoice = None,
    *,
    by_site: bool = False,
    **options: Any,
) -> tuple[Callable[[Params], Float[Array, "..."]], Params]:
    """Return a function from `params` to lnL, and `params` to start from.

    `params` has `log_omega`, `log_kappa` and so on for the free parameters, and `sqrt_lengths` for the
    branches in the tree's post-order, so every real value is valid. The lengths start at the tree's own
    where it has them. Of a root's two branches only the first is listed, and it has their sum,
    unless the model is irreversible.

    Args:
        alignment: As for `fit`. Given a list of alignments of the same sequences, such as candidates from
            several aligners, the function returns one lnL for each, all under the first one's frequencies.
        tree: As for `fit`.
        by_site: Make the function return each site's lnL in place of their sum. This takes one alignment.
    """
    backend.require_own_process()
    backend.require_float64()
    settings = Options(model, **options)
    candidates = _candidates(alignment)
    several, given = bool(candidates), candidates or [cast(AlignmentLike, alignment)]
    alignments = [as_alignment(each, read_as=settings.read_as) for each in given]
    settings = settings.suited_to(alignments[0], "M0")
    chosen = choose_tree(alignments[0], None if tree is None else as_tree(tree), settings)
    datasets = [prepare(each, chosen, settings) for each in alignments]
    for dataset in datasets:
        if dataset.tree.tip_names != datasets[0].tree.tip_names:
            raise InputError(f"{dataset.alignment.source}: candidates must all have the same sequences.")
    check_flags({"by_site": by_site}, {"by_site": False})
    if by_site and several:
        raise InputError("by_site takes one alignment, since candidates differ in their sites.")
    problem = pose(datasets[0], settings)
    # In substitutions on every branch, even between proteins.
    groups = np.asarray(problem.bound.constants.omega_map.groups)
    bound = BoundModel(problem.model, problem.bound.frequencies, groups)
    patterns = jax.tree.map(lambda *each: np.stack(each), *bucketed_patterns(datasets, bound))

    start, first, places = problem.settings.start, problem.first_branch, _places(problem)
    if not settings.fix_branches:
        start = np.concatenate([start[:first], _starting_roots(datasets[0], problem.lengths(start))])
        places["sqrt_lengths"] = first + 1 + np.arange(datasets[0].branch_of_node.max())

    # A signed parameter is given as its value, and not in the optimiser's unit.
    units = np.append(problem.model.layout.units, np.ones(len(start) - first))

    @jax.custom_jvp
    def total(point: Array, patterns: Patterns) -> Float[Array, ""]:
        return bound.functions(point, bound.constants, patterns)

    @total.defjvp
    def total_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        # The kernels define reverse mode only. For one number, that gives forward mode too.
        value, gradient = jax.value_and_grad(bound.functions)(primals[0], bound.constants, primals[1])
        return value, gradient @ tangents[0]

    @jax.jit
    def evaluate(params: Params) -> Float[Array, "..."]:
        point = jnp.asarray(start)
        for name, place in places.items():
            point = point.at[place].set(jnp.asarray(params[name]) / units[place])
        if by_site:
            own = jax.tree.map(lambda each: each[0], patterns)
            return bound.functions.by_pattern(point, bound.constants, own)[datasets[0].pattern_of_site]
        # A CPU is faster taking candidates one by one, within its cache.
        width = len(datasets) if backend.on_accelerator() else None
        values = jax.lax.map(lambda each: total(point, each), patterns, batch_size=width)
        return values if several else values[0]

    def checked(params: Params) -> Float[Array, "..."]:
        backend.require_own_process()
        backend.require_float64()
        check_params(params, {name: place.shape for name, place in places.items()})
        return evaluate(params)

    return checked, {name: jnp.asarray(start[place] * units[place]) for name, place in places.items()}


def _candidates(given: object) -> Sequence[AlignmentLike]:
    """Return a list of alignments, or nothing for one alignment, which may be a list of SeqRecords."""
    return given if isinstance(given, list | tuple) and given and not hasattr(given[0], "seq") else []


def _places(problem: Problem) -> dict[str, np.ndarray]:
    """Name the free coordinates. An array of the matrix's has one key, unless some entries are fixed."""
    model, places = problem.model, {}
    for name, parameter in model.layout.parameters.items():
        prefix, indices = _PREFIXES[parameter.transform], model.layout.places(name)
        free = [index for index in indices if problem.is_free(model.layout.coordinates[index].name)]
        if free == indices and name not in model.omega_parameters:
            places[prefix + name] = np.reshape(indices, -1 if parameter.simplex else parameter.initial.shape)
        else:
            places |= {prefix + model.layout.coordinates[index].name: np.array(index) for index in free}
    return places


def _starting_roots(
    dataset: Dataset, guesses: Float[np.ndarray, " branches"]
) -> Float[np.ndarray, " branches"]:
    """Return the square roots of the tree's own lengths, and of the guesses where it has none."""
    given = dataset.by_branch(dataset.tree.lengths)
    real = dataset.by_branch(np.ones(len(dataset.tree.lengths))) > 0
    lengths = np.maximum(np.where(np.isnan(given), guesses, given), SHORTEST_START)
    return np.where(real, np.sqrt(lengths), 0.0)
