"""Is the structural posterior right? Run with any of: references, calibration, tail, relatedness, tree."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import real_structures as real
from scipy.spatial.transform import Rotation
from scipy.stats import chisquare

import jaxphylo as jp
from jaxphylo.analysis.pairs.options import RATES, PairOptions
from jaxphylo.analysis.pairs.posterior import infer_pair, looks_related
from jaxphylo.analysis.pairs.search import search
from jaxphylo.analysis.pairs.target import Target
from jaxphylo.analysis.simulation.structures import descendant, equilibrium_protein
from jaxphylo.inference.batch import in_order, stream

# Shapes and rates. λ/μ is near 0.98, so that chains have about fifty residues.
PROPER = {"t": (4, 4), "lambda": (8, 80), "mu": (8, 80), "sigma2": (6, 8), "theta": (6, 800)}
SIMULATED_LENGTHS = range(20, 65)
RANKS = 20


def references() -> None:
    """The reference walk's error on a mean is taken as 2%, the middle of the 1–3% stated for it."""
    print("| Against human α | t | 95% interval | λ | σ² | θ | Largest difference, in standard errors |")
    for name, (spec, expected) in real.REFERENCES.items():
        result = jp.align(real.HUMAN, spec, ess=2000)
        found = {rate: result.parameters[rate] for rate in ("t", "lambda", "sigma2", "theta")}
        errors = [
            (each.mean - mean) / np.hypot(0.02 * mean, result.draws[rate].std() / np.sqrt(each.ess))
            for (rate, each), mean in zip(found.items(), expected, strict=True)
        ]
        cells = [f"{each.mean:.3g} ({mean})" for each, mean in zip(found.values(), expected, strict=True)]
        cells.insert(1, f"{found['t'].low:.2f}–{found['t'].high:.2f}")
        print(f"| {name} | {' | '.join(cells)} | {np.abs(errors).max():.1f} |", result.status)


def calibration(count: int = 1000) -> None:
    """Simulation-based calibration. Keeping pairs by their lengths, which are data, leaves ranks uniform."""
    random, truths, targets = np.random.default_rng(1), [], []
    options = PairOptions(priors=PROPER, centre=False, assume_related=True)
    while len(targets) < count:
        rates = {name: random.gamma(shape, 1 / rate) for name, (shape, rate) in PROPER.items()}
        k = rates["lambda"] / rates["mu"]
        if k >= 1 or (length := random.geometric(1 - k) - 1) not in SIMULATED_LENGTHS:
            continue
        first = equilibrium_protein(length, rates, random)
        second, _ = descendant(first, rates["t"], rates, random)
        if len(second) in SIMULATED_LENGTHS:
            second = second.moved(Rotation.random(rng=random).as_matrix(), random.normal(size=3) * 20)
            truths.append(rates | {"sigma2_t": rates["sigma2"] * rates["t"]})
            targets.append(Target(first, second, options))
    results = list(in_order(stream(infer_pair(target, 1) for target in targets)))
    print(f"{count} pairs, {sum(result.status == 'not_converged' for result in results)} not converged")
    for name in (*RATES, "sigma2_t"):
        ranks = [
            (random.choice(result.draws[name].ravel(), RANKS - 1, replace=False) < truth[name]).sum()
            for result, truth in zip(results, truths, strict=True)
        ]
        print(f"{name}: p = {chisquare(np.bincount(ranks, minlength=RANKS)).pvalue:.3f}")


def tail() -> None:
    for seed in range(8):
        result = jp.align(real.HUMAN, real.PHYCOCYANIN, seed=seed)
        times, t = result.draws["t"], result.parameters["t"]
        print(f"{result.status}: median {t.median:.2f}, 97.5% {t.high:.1f}, largest {times.max():.0f}")


def relatedness() -> None:
    """The thresholds were set on seed 0 of the unrelated pairs, and on eight true pairs from each family."""

    def judge(pair: tuple[jp.Protein, jp.Protein]):
        target = Target(*pair, PairOptions())
        return target.library.copied or (
            yield from looks_related(target, (yield from search(target))[0].centre)
        )

    families = real.homstrad()
    for kind, pairs in (
        ("true", real.true_pairs(families)),
        ("unrelated", real.unrelated_pairs(families, 1, 1)),
    ):
        calls = list(in_order(stream(map(judge, pairs))))
        print(f"{kind} pairs: {sum(calls)} of {len(calls)} called related")


def tree() -> None:
    result = jp.distances(real.table_a1())
    print(result)
    result.plot().savefig(Path(tempfile.gettempdir()) / "globins.png")
    tips = np.array(result.tree.tip_names)
    support = {
        frozenset(tips[side].tolist()): name
        for clade, name in zip(result.tree.clades(), result.tree.names, strict=True)
        for side in (clade, ~clade)
    }
    for group, members in real.GROUPS.items():
        print(f"{group}: support {support.get(frozenset(members), 'none, since it is not in the tree')}")


if __name__ == "__main__":
    for check in sys.argv[1:] or ["references", "calibration", "tail", "relatedness", "tree"]:
        globals()[check]()
