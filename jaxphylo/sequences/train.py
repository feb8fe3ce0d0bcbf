"""`train`: a model's exchangeabilities and frequencies, from many alignments."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.states import StateSpace, rotamer_space
from jaxphylo.core.status import Record, Status
from jaxphylo.core.wording import counted
from jaxphylo.inference.optimise import Vector
from jaxphylo.io.convert import AlignmentLike, as_alignment
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.models.files import model_text, read_empirical_model
from jaxphylo.models.frequencies import equal_frequencies, state_counts
from jaxphylo.models.model import Model
from jaxphylo.models.process import BoundModel
from jaxphylo.models.rate_model import Exchangeabilities, noisy_readings
from jaxphylo.models.training import Form, factorised_form, free_form, sensitivities
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import ROTAMER_MODEL, TrainOptions
from jaxphylo.report.page import Page, Shown
from jaxphylo.runtime.backend import compiler_options, own_settings
from jaxphylo.runtime.jobs import Job, Plan
from jaxphylo.runtime.provenance import provenance
from jaxphylo.runtime.scheduler import in_order, run
from jaxphylo.sequences.dataset import prepare
from jaxphylo.sequences.inputs import Gene, TreesLike, stream_genes
from jaxphylo.sequences.objective import whole_program
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.problem import Problem, pose
from jaxphylo.sequences.side_chains.predict import amino_acid_tree
from jaxphylo.sequences.tree_search import search_tree

PSEUDOCOUNTS = 200
MOST_ITERATIONS = 500
# Training ends when no coordinate's slope, over its expected standard error, is above this.
FLAT = 0.03


@dataclass(frozen=True, eq=False, repr=False)
class TrainResult(Shown):
    """A trained model. `model` serves as any function's `model`."""

    model: Exchangeabilities
    status: Status
    lnL: float
    starting_lnL: float
    alignments: int
    provenance: Record

    def text(self) -> str:
        """Write the model's TOML file."""
        return model_text(self.model)

    def to_dict(self) -> Record:
        """Return plain values, as `--json` prints them."""
        return {
            "name": self.model.name,
            **{key: getattr(self, key) for key in ("status", "lnL", "starting_lnL", "alignments")},
            "states": list(self.model.space.states),
            "frequencies": np.asarray(self.model.frequencies).tolist(),
            "exchangeabilities": self.model.exchangeabilities.tolist(),
            "provenance": self.provenance,
        }

    def _page(self) -> Page:
        states, alignments = len(self.model.space.states), counted(self.alignments, "alignment")
        summary = f"lnL {self.lnL:.3f}, from {self.starting_lnL:.3f} at the start; status: {self.status}"
        return Page(f"{self.model.name}: {states} states, from {alignments}", [], [summary])


class _Example(NamedTuple):
    problem: Problem
    point: Vector


@takes(TrainOptions)
def train(
    alignments: Iterable[AlignmentLike], tree: TreesLike = None, model: ModelChoice = None, **options: Any
) -> TrainResult:
    """Estimate exchangeabilities and frequencies, with each alignment's branch lengths.

    Args:
        alignments: As for `fit_many`.
        tree: As for `fit_many`. By default each alignment's own, else the likeliest under the starting model.
    """
    asked = TrainOptions(model=model, **options)
    given = [alignments] if isinstance(alignments, str | os.PathLike | Alignment) else alignments
    if not (read := [as_alignment(each, read_as=asked.read_as) for each in given]):
        raise InputError("There are no alignments to train on.")
    has_rotamers = any("rotamers" in each.kinds for each in read)
    factorised = has_rotamers if model is None else str(model).upper() == ROTAMER_MODEL
    start = _flat_model(rotamer_space()) if factorised else model
    unsuited = Options.of(asked, model=start, se="none")
    unsuited.require_one_omega("train")
    suited = unsuited.suited_to(read[0])
    if other := next((each for each in read if unsuited.suited_to(each).name != suited.name), None):
        raise InputError(
            f"{read[0].source} and {other.source} hold different kinds of sequences. Choose a --model."
        )
    fits = stream_genes(lambda gene: _example(gene, suited, factorised), read, tree, suited)
    examples = list(in_order(fits))
    space = suited.substitution.space
    counts = 1 + np.sum([state_counts(each.problem.dataset.observations) for each in examples], 0)
    if factorised:
        form = factorised_form(read_empirical_model("LG"), counts / (space.same_amino_acid @ counts))
    else:
        form = _free_form(examples, counts)
    examples = [_without_parameters(each) for each in examples]
    vector, values, converged = _maximise(form, examples)
    with own_settings():
        rates, frequencies, noise = map(np.asarray, _compiled(form.build)(vector))
    trained = Exchangeabilities(asked.name, space, rates / (frequencies @ rates @ frequencies), frequencies)
    if factorised:
        trained.noise, trained.pseudocounts = noise, PSEUDOCOUNTS
    settings = suited.record() | ({"model": ROTAMER_MODEL} if factorised else {})
    record = provenance(settings, [(each.source, each.digest) for each in read])
    return TrainResult(trained, "converged" if converged else "not_converged", *values, len(read), record)


def _compiled(function: Callable) -> Callable:
    return jax.jit(function, compiler_options=compiler_options())


def _flat_model(space: StateSpace) -> Exchangeabilities:
    return Exchangeabilities("flat", space, 1 - np.eye(len(space.states)), equal_frequencies(space))


def _example(gene: Gene, options: Options, factorised: bool) -> Plan[_Example]:
    """Fit one alignment under the starting model."""
    if factorised:
        fixed = replace(options, fix_branches=True)
        problem = pose(prepare(gene.alignment, (yield from amino_acid_tree(gene, options)), fixed), fixed)
        return _Example(problem, problem.settings.start)
    gene = gene._replace(cores=1)
    has_tree = gene.tree or gene.alignment.tree
    _, problem, point, _ = yield from (gene.fitted(options) if has_tree else search_tree(gene, options))
    return _Example(problem, point)


def _free_form(examples: list[_Example], counts: Float[np.ndarray, " states"]) -> Form:
    """Make the form that starts from the model's exchangeabilities, at its parameters' mean estimates."""
    model, size = examples[0].problem.model, len(counts)
    point = np.mean([each.point[: len(model.layout)] for each in examples], 0)
    bound = BoundModel(model, equal_frequencies(model.rate_model.counted_space))
    frequencies = np.maximum(bound.at(point).process.frequencies[:size], 1e-12)
    rates = np.maximum(bound.scaled_rates(point)[:size, :size], 0) / frequencies
    return free_form((rates + rates.T) / 2, counts / counts.sum())


def _without_parameters(example: _Example) -> _Example:
    """Return the same lengths and rates among sites, under a matrix that has no parameters."""
    old = example.problem
    flat = Model(_flat_model(old.model.space), rates=old.model.rates, translates=old.model.translates)
    problem = pose(old.dataset, replace(old.options, model=flat))
    return _Example(problem, problem.start_from(old, example.point))


@own_settings()
def _maximise(form: Form, examples: list[_Example]) -> tuple[Vector, tuple[float, float], bool]:
    """Maximise the penalised lnL. The alignments differ in shape, so SciPy optimises, and each is a job."""
    from scipy.optimize import minimize

    space = examples[0].problem.options.substitution.space
    size, padded = len(space.states), examples[0].problem.dataset.states
    same = space.same_amino_acid if space.amino_acids else np.eye(size)
    own = [each.problem.settings for each in examples]
    changes = sum(each.problem.dataset.changes.sum() for each in examples)
    form_scales = (form.information * changes + form.spreads**-2) ** -0.5
    scales = np.concatenate([form_scales, *(each.scales for each in own)])
    origin = np.concatenate([np.zeros(len(form.spreads)), *(each.point for each in examples)])
    cuts = np.cumsum([len(form.spreads), *(len(each.point) for each in examples)])[:-1]
    objectives = [whole_program(each.problem.dataset, each.problem.bound) for each in examples]

    def arrays(vector: jax.Array) -> tuple[jax.Array, ...]:
        rates, frequencies, noise = form.build(vector)
        return rates, frequencies, jax.numpy.pad(noisy_readings(noise, frequencies, same), (0, padded - size))

    forward = _compiled(arrays)
    backward = _compiled(lambda vector, slopes: jax.vjp(arrays, vector)[1](slopes)[0])
    values: list[float] = []

    def evaluated(vector: Vector, points: list[Vector]) -> Plan[list[tuple]]:
        rates, frequencies, readings = jax.device_get(forward(vector))
        jobs = []
        for each, point in zip(objectives, points, strict=True):
            constants = each.constants._replace(matrix=(rates, {}), frequencies=frequencies)
            schedule = each.data.schedule._replace(sets=each.data.schedule.sets @ readings.T)
            arguments = (point, constants, each.data._replace(schedule=schedule))
            jobs.append(Job(sensitivities, (each.function,), arguments, each.working_bytes))
        return (yield jobs)

    def loss(scaled: Vector) -> tuple[float, Vector]:
        vector, *points = np.split(origin + scales * scaled, cuts)
        totals, slopes = zip(*run(evaluated(vector, points)), strict=True)
        by_points, by_rates, by_frequencies, by_sets = zip(*slopes, strict=True)
        by_readings = sum(
            by.T @ each.data.schedule.sets for by, each in zip(by_sets, objectives, strict=True)
        )
        by_vector = backward(vector, (sum(by_rates), sum(by_frequencies), by_readings))
        by_vector -= vector / form.spreads**2
        values.append(float(sum(totals)))
        penalty = ((vector / form.spreads) ** 2).sum() / 2
        return penalty - values[-1], -scales * np.concatenate([by_vector, *by_points])

    wide = np.full(len(form.spreads), 30.0)
    low = np.concatenate([-wide, *(each.low for each in own)])
    high = np.concatenate([wide, *(each.high for each in own)])
    bounds = np.divide([low, high] - origin, scales, out=np.zeros((2, len(scales))), where=scales > 0).T
    settings = {"maxiter": MOST_ITERATIONS, "gtol": FLAT, "ftol": 0, "maxcor": 30}
    found = minimize(
        loss, np.zeros(len(scales)), jac=True, method="L-BFGS-B", bounds=bounds, options=settings
    )
    return (scales * found.x)[: cuts[0]], (values[-1], values[0]), bool(found.success)
