"""`sample` and `sample_many`."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from jaxphylo.core.checks import as_mapping
from jaxphylo.inference.mcmc.options import check_run, gamma_prior
from jaxphylo.io.convert import AlignmentLike, TreeLike
from jaxphylo.models.catalogue import ModelChoice
from jaxphylo.models.priors import Prior
from jaxphylo.options.declaring import takes
from jaxphylo.options.sequences import SampleOptions
from jaxphylo.runtime.jobs import Plan
from jaxphylo.runtime.scheduler import in_order, only
from jaxphylo.sequences.inputs import Gene, TreesLike, as_batch, stream_genes
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.result import FitResult
from jaxphylo.sequences.sampling.posterior import Sampling, check_priors, sample_gene
from jaxphylo.sequences.sampling.result import SampleResult, SampleResults


@takes(SampleOptions)
def sample(
    alignment: AlignmentLike, tree: TreeLike | None = None, model: ModelChoice = None, **options: Any
) -> SampleResult:
    """Sample the posterior of a model's parameters and the branch lengths, by Hamiltonian Monte Carlo.

    Args:
        alignment: As for `fit`.
        tree: As for `fit`. Its topology is fixed.
    """
    return only(stream_samples([alignment], tree, SampleOptions(model=model, **options), keep_going=False))


@takes(SampleOptions)
def sample_many(
    alignments: Iterable[AlignmentLike], tree: TreesLike = None, model: ModelChoice = None, **options: Any
) -> SampleResults:
    """Sample the posteriors of many alignments, given as for `fit_many`."""
    given = SampleOptions(model=model, **options)
    return SampleResults(in_order(stream_samples(as_batch(alignments, "sample"), tree, given)))


def stream_samples(
    alignments: list[AlignmentLike], tree: TreesLike, given: SampleOptions, keep_going: bool = True
) -> Iterator[tuple[int, SampleResult]]:
    """Yield each gene's posterior as it ends, with its alignment's place."""
    check_run(given.chains, given.ess)
    # A function is wrapped, so that each call traces it afresh.
    priors: dict[str, Prior] = {
        name: partial(prior) if callable(prior) else gamma_prior(name, prior)
        for name, prior in as_mapping("priors", given.priors).items()
    }
    options, sampling = Options.of(given), Sampling(priors, int(given.chains), int(given.ess))
    check_priors(options, priors)

    def analyse(gene: Gene) -> Plan[SampleResult]:
        return sample_gene(gene, options.suited_to(gene.alignment, "M0"), sampling)

    def failed(fit: FitResult) -> SampleResult:
        provenance = sampling.added_to(fit.provenance)
        return SampleResult(fit.name, fit.status, fit.message, fit.model, provenance=provenance)

    return stream_genes(analyse, alignments, tree, options, failed=failed if keep_going else None)
