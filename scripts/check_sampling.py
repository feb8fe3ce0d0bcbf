"""Is the posterior of a substitution model right?

True values are drawn from the priors, and sequences from them. A right posterior gives each true value a
uniform rank among its draws (simulation-based calibration). Run with any of: bases, codons,
more-codons, times.
"""

import sys
import time
from collections import Counter
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from scipy.stats import chisquare

import jaxphylo as jp
from jaxphylo.inference.mcmc import sampler
from jaxphylo.runtime.scheduler import in_order
from jaxphylo.sequences.inputs import stream_genes
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.sampling.posterior import Sampling, sample_gene

RANKS = 5
# Only a few draws are ranked, so the runs may stop much sooner than they would for a user.
sampler.LARGEST_R_HAT = 1.05
TREE_LENGTH = (4.0, 4.0)
IS_TRANSITION = np.equal.outer(np.arange(4) % 2, np.arange(4) % 2)
IS_A_WITH_T = np.add.outer([1, 0, 0, 2], [1, 0, 0, 2]) == 3


def rates(params):
    factors = jnp.where(IS_TRANSITION, params["kappa"], 1) * jnp.where(IS_A_WITH_T, params["AT"], 1)
    return factors * params["pi"], params["pi"]


def log_normal(value):
    return -(jnp.log(value) ** 2) / 2 - jnp.log(value)


def log_logistic(random: np.random.Generator, low: float, high: float) -> float:
    """Draw from the default prior of a positive parameter."""
    fraction = random.uniform(low / (1 + low), high / (1 + high))
    return fraction / (1 - fraction)


def bases(count: int = 400) -> None:
    """A parameter with bounds, one with its own prior, a simplex, and a proportion of invariant sites."""
    parameters = {
        "kappa": jp.Parameter(2, 1, 8),
        "AT": jp.Parameter(prior=log_normal),
        "pi": jp.Parameter(shape=4, simplex=True),
    }
    model = jp.Model(jp.RateModel(list("ACGT"), parameters, rates), rates=jp.models.Invariant())

    def draw(random):
        truth = {"kappa": log_logistic(random, 1, 8), "AT": random.lognormal(), "pinv": random.uniform()}
        return truth | {f"pi[{k}]": each for k, each in enumerate(random.dirichlet(np.ones(4)))}

    calibrate(model, draw, count, sites=100)


def codons(count: int = 60, seed: int = 2) -> None:
    """M0 under its default priors. Sequence d is translated, so its branch is sampled in other units."""

    def draw(random):
        return {name: log_logistic(random, 1e-4, 999) for name in ("omega", "kappa")}

    calibrate("M0", draw, count, sites=30, seed=seed, translated=["d"], freqs="equal")


def calibrate(model, draw, count: int, sites: int, seed: int = 2, translated=(), **options) -> None:
    """Print the χ² test of the ranks, and how often the central 95% of the draws has the true value."""
    random, truths, alignments = np.random.default_rng(seed), [], []
    for own_seed in range(1000 * (seed - 1), 1000 * (seed - 1) + count):
        truth, length = draw(random), random.gamma(TREE_LENGTH[0], 1 / TREE_LENGTH[1])
        a, b, c, d, inner = length * random.dirichlet(np.ones(5))
        tree = f"((a:{a},b:{b}):{inner / 2},(c:{c},d:{d}):{inner / 2});"
        given = {name: value for name, value in truth.items() if name != "pi[3]"}
        (made,) = jp.simulate(model, tree=tree, parameters=given, sites=sites, seed=own_seed, **options)
        alignments.append(made.alignment.translate(rows=translated) if translated else made.alignment)
        truths.append(truth | {"tree_length": length, "branch a": a, "branch d": d, "inner branch": inner})

    began = time.process_time()
    ranks, covered, statuses = {}, Counter(), Counter()
    results = sample_independently(alignments, Options(model=model, **options))
    for result, truth in zip(results, truths, strict=True):
        statuses[result.status] += 1
        draws = dict(result.draws)
        if result.branch_unit == "substitutions":
            a, _, half, _, d, _ = np.moveaxis(result.branch_draws, -1, 0)
            draws |= {"branch a": a, "branch d": d, "inner branch": 2 * half}
        for name in filter(draws.__contains__, truth):
            some = random.choice(draws[name].ravel(), RANKS - 1, replace=False)
            ranks.setdefault(name, []).append((some < truth[name]).sum())
            low, high = np.quantile(draws[name], [0.025, 0.975])
            covered[name] += low < truth[name] < high
    print(f"{dict(statuses)}, in {time.process_time() - began:.0f} s of processor time")
    for name in truths[0]:
        p = chisquare(np.bincount(ranks[name], minlength=RANKS)).pvalue
        print(
            f"| {name} | {len(ranks[name])} | {p:.2f} | {covered[name] / len(ranks[name]):.1%} |", flush=True
        )


def sample_independently(alignments, options: Options):
    """`sample_many`, but with a seed for each replicate: the test of the ranks takes them as independent."""
    sampling, seeds = Sampling({"tree_length": TREE_LENGTH}, chains=4, ess=100), iter(range(len(alignments)))

    def analyse(gene):
        return sample_gene(gene, replace(options, seed=next(seeds)), sampling)

    return in_order(stream_genes(analyse, alignments, "((a,b),(c,d));", options))


def times() -> None:
    """What a user's run with the defaults costs, compiling included."""
    for gene, model, options in (
        ("globin", "M0", {}),
        ("lysozyme", "M0", {}),
        ("lysozyme", "M2a", {}),
        ("lysozyme", "branch-site", {"foreground": "clade:Cgu/Can_colobus,Pne_langur"}),
        ("globin", "M8", {}),
    ):
        began = time.perf_counter()
        result = jp.sample(*jp.example(gene), model, **options)
        seconds = time.perf_counter() - began
        print(
            f"| `{gene}` | {model} | {result.status} | {result.chains.evaluations:,} | {seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    checks = {"bases": bases, "codons": codons, "more-codons": lambda: codons(120, seed=3), "times": times}
    for check in sys.argv[1:] or checks:
        checks[check]()
