"""`align`, and the pair's log posterior as a pure function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxphylo.core.checks import check_params
from jaxphylo.core.errors import InputError
from jaxphylo.kernels.rotations import displace, log_volume
from jaxphylo.options.declaring import SeedOptions, takes
from jaxphylo.options.structures import AlignOptions, PairModelOptions
from jaxphylo.runtime import backend
from jaxphylo.runtime.jobs import Plan
from jaxphylo.runtime.provenance import provenance
from jaxphylo.runtime.scheduler import in_order, run, stream
from jaxphylo.structures.inputs import ProteinInput, name_of, usable
from jaxphylo.structures.models.pair import Pair, Path, log_prior, path_log_likelihoods
from jaxphylo.structures.options import PairOptions
from jaxphylo.structures.pair.alignments import (
    AlignmentInput,
    read_columns,
    stacked_paths,
)
from jaxphylo.structures.pair.posterior import infer_pair
from jaxphylo.structures.pair.result import AlignResult, FailedPair
from jaxphylo.structures.pair.search import search
from jaxphylo.structures.pair.target import Target


@takes(AlignOptions)
def align(
    first: ProteinInput,
    second: ProteinInput,
    model: str = PairOptions.model,
    *,
    alignment: AlignmentInput | None = None,
    **options: Any,
) -> AlignResult:
    """Sample the posterior of two proteins' distance, rates, superposition and alignment.

    Args:
        first: A `Protein`, FILE or FILE:CHAIN, a FASTA file, a SeqRecord or a Bio.PDB chain. It stays still.
        second: The same. It is moved onto the first.
        alignment: One alignment to use in place of the sum over all, as two gapped strings or an `Alignment`.

    Raises:
        InputError: The input cannot be used; the message says why.
    """
    given = AlignOptions(model=model, **options)
    return run(aligned(first, second, PairOptions.of(given), given.posterior, alignment))


@takes(AlignOptions)
def align_many(
    pairs: Iterable[tuple[ProteinInput, ProteinInput]], model: str = PairOptions.model, **options: Any
) -> list[AlignResult | FailedPair]:
    """Align many pairs at once, each given as for `align`.

    A pair that cannot be used gives a result whose status is "failed".
    """
    given = AlignOptions(model=model, **options)
    return list(in_order(stream_pairs(pairs, PairOptions.of(given), given.posterior)))


def stream_pairs(
    pairs: Iterable[tuple[ProteinInput, ProteinInput]], options: PairOptions, posterior: bool
) -> Iterator[tuple[int, AlignResult | FailedPair]]:
    """Yield each pair's number and result, in the order in which they finish."""

    def one(first: ProteinInput, second: ProteinInput) -> Plan[AlignResult | FailedPair]:
        try:
            return (yield from aligned(first, second, options, posterior))
        except InputError as error:
            name = f"{name_of(first)} vs {name_of(second)}"
            return FailedPair(name, str(error), provenance(options.record(), []))

    return stream(starmap(one, pairs))


def aligned(
    first: ProteinInput,
    second: ProteinInput,
    options: PairOptions,
    posterior: bool,
    alignment: AlignmentInput | None = None,
) -> Plan[AlignResult]:
    """Read and check the inputs at once, and return the plan of their analysis."""
    first, second = usable(first, options), usable(second, options)
    columns = None if alignment is None else read_columns(alignment, first, second)
    return infer_pair(Target(first, second, options, columns), posterior=posterior)


@takes(PairModelOptions, SeedOptions)
def log_posterior(
    first: ProteinInput,
    second: ProteinInput,
    alignments: Iterable[AlignmentInput] | None = None,
    *,
    prior: bool = True,
    **options: Any,
) -> tuple[Callable[[dict[str, Array]], Array], dict[str, Array]]:
    """Return a pair's log posterior as a pure function of a pytree, and the pytree at its highest mode.

    The keys are log_t, log_mu, logit_k with k = λ/μ, log_sigma2, log_theta,
    translation and rotation, less those that are fixed. Every real value is valid. The last two are steps
    from the mode: r rotates the second chain by 2 arctan(|r|/2) about r.

    Args:
        first: As for `align`.
        second: As for `align`.
        alignments: Candidates. The function then returns one value for each, in place of the sum over all.
        prior: False leaves the log likelihood.
    """
    backend.require_own_process()
    backend.require_float64()
    settings = PairOptions(**options)
    target = Target(usable(first, settings), usable(second, settings), settings)
    pair, free = target.pair, target.density.free
    mode = target.starts(target.library.poses)[0] if target.library.copied else run(search(target))[0].centre
    origin = np.concatenate([mode[:5], np.zeros(6)])
    slots: dict[str, int | slice] = {"log_t": 0, "log_mu": 1, "logit_k": 2, "log_sigma2": 3, "log_theta": 4}
    slots |= {"translation": slice(5, 8), "rotation": slice(8, 11)}
    slots = {name: slot for name, slot in slots.items() if free[slot].all()}
    paths = None
    if alignments is not None:
        paths = stacked_paths([read_columns(each, target.first, target.second) for each in alignments], pair)

    # Compiled whole, since otherwise a call outside `jit` would compile each operation on its own.
    @jax.jit
    def at(params: dict[str, Array], pair: Pair, paths: Path | None) -> Array:
        step = jnp.zeros(len(origin))
        for name, slot in slots.items():
            step = step.at[slot].set(params[name] - origin[slot])
        point = displace(jnp.asarray(mode), step)
        value = pair.log_likelihood(point) if paths is None else path_log_likelihoods(point, pair, paths)
        return value + (log_prior(point, pair.prior) + log_volume(step) if prior else 0)

    def function(params: dict[str, Array]) -> Array:
        backend.require_own_process()
        backend.require_float64()
        check_params(params, {name: np.shape(origin[slot]) for name, slot in slots.items()})
        return at({name: jnp.asarray(params[name]) for name in slots}, pair, paths)

    return function, {name: jnp.asarray(origin[slot]) for name, slot in slots.items()}
