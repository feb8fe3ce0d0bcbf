"""Time `fit` beside IQ-TREE and codeml. Run it on a quiet machine, with jaxphylo installed from a wheel.

python scripts/benchmark_fit.py [kernel] [codons] [proteins] [real] [scaling]
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import jax
import numpy as np
from peers import Run, codeml, iqtree, timed
from real_genes import SINGLE_GENES

import jaxphylo as jp
from jaxphylo.analysis.dataset import prepare
from jaxphylo.analysis.options import Options
from jaxphylo.analysis.problem import pose
from jaxphylo.analysis.simulation.sequences import simulate_alignments
from jaxphylo.analysis.simulation.trees import random_tree
from jaxphylo.inference.batch import run
from jaxphylo.kernels.runtime import device_name

JAXPHYLO = Path(sys.executable).with_name("jaxphylo")
REPEATS = 5


def workload(seed: int, taxa: int = 20, sites: int = 3000) -> tuple[jp.Alignment, jp.Tree]:
    """The paper's, by default. Each seed has its own tree, which the fit gets without lengths."""
    tree = random_tree(taxa, taxa / 4, seed)
    (alignment,) = simulate_alignments(tree, sites, Options(fix={"omega": 0.3, "kappa": 2}, seed=seed))
    return alignment, tree.with_lengths(np.full(len(tree.parents), np.nan))


def saved(folder: Path, alignment: jp.Alignment, tree: jp.Tree) -> tuple[Path, Path]:
    (folder / "in.fasta").write_text(alignment.fasta())
    (folder / "in.nwk").write_text(tree.newick())
    return folder / "in.fasta", folder / "in.nwk"


def command(files: tuple[Path, Path | None], *options: str, **environment: str) -> Run:
    tree = ["--tree", files[1]] if files[1] else []
    return timed([JAXPHYLO, "fit", files[0], *tree, "--json", *options], **environment)


def seconds(function, *arguments, **options) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function(*arguments, **options))
    return time.perf_counter() - began


def row(label: str, runs: list) -> None:
    times = [getattr(each, "seconds", each) for each in runs]
    memory = f"{max(each.peak_mb for each in runs):.0f}" if isinstance(runs[0], Run) else ""
    print(f"| {label} | {median(times):.3g} | {min(times):.3g}–{max(times):.3g} | {memory} |", flush=True)


def evaluation_seconds(alignment: jp.Alignment, tree: jp.Tree) -> float:
    """One value and gradient inside the optimiser's loop, on every core, with its step."""
    options = Options(freqs="equal")
    climb = pose(prepare(alignment, tree, options, jax.local_device_count()), options).climb

    def plan():
        return (yield [climb.changed(budget=10, tolerance=0.0)])[0]

    evaluations = run(plan()).evaluations
    return median(seconds(run, plan()) for _ in range(REPEATS)) / evaluations


def kernel(folder: Path) -> None:
    square = jax.numpy.ones((2000, 2000))
    rate = 2 * 2000**3 / min(seconds(jax.jit(jax.numpy.matmul), square, square) for _ in range(10))
    row(f"1.3 GFLOP at {rate / 1e9:.0f} GFLOP/s", [1.3e9 / rate])
    row("One value and gradient", [evaluation_seconds(*workload(seed)) for seed in range(REPEATS)])


def codons(folder: Path) -> None:
    bare = ("--freqs", "equal", "--se", "none")
    command(saved(folder, *workload(100)), *bare)
    jp.fit(*workload(100), freqs="equal")
    times: dict[str, list] = {}
    for seed in range(101, 101 + REPEATS):
        files = saved(folder, *workload(seed))
        runs = {
            "IQ-TREE, one thread": iqtree(*files, 1),
            "IQ-TREE, two threads": iqtree(*files, 2),
            "`fit --se none`, empty cache": command(files, *bare, JAXPHYLO_CACHE_DIR=str(folder / str(seed))),
            "`fit --se none`": (ours := command(files, *bare)),
            "`fit` with intervals": command(files, *bare[:2]),
            "`jp.fit`, no intervals": seconds(jp.fit, *files, freqs="equal", se="none"),
            "`jp.fit` with intervals": seconds(jp.fit, *files, freqs="equal"),
        }
        assert json.loads(ours.output)["lnL"] > runs["IQ-TREE, one thread"].lnl - 0.02
        for label, each in runs.items():
            times.setdefault(label, []).append(each)
    for label, each in times.items():
        row(label, each)


def proteins(folder: Path) -> None:
    def translated(seed: int) -> tuple[jp.Alignment, jp.Tree]:
        alignment, tree = workload(seed)
        return alignment.translate(), tree

    command(saved(folder, *translated(100)))
    files = saved(folder, *translated(101))
    theirs = codeml(*translated(101), folder / "codeml")
    row("codeml `model = 5`, proteins", [theirs])
    row("`fit --se none`, proteins", [command(files, "--se", "none") for _ in range(REPEATS)])
    amino = [command(files, "--se", "none", "--freqs", "amino") for _ in range(REPEATS)]
    row("The same with `--freqs amino`, as codeml", amino)
    assert json.loads(amino[0].output)["lnL"] > theirs.lnl - 0.02
    row("`fit` with the model check and intervals", [command(files) for _ in range(REPEATS)])


def real(folder: Path) -> None:
    for gene in SINGLE_GENES:
        if gene.path.name in ("lysozymeSmall.nuc", "lysin.nuc", "brca1.fasta", "rbcL.nex"):
            command(files := (gene.path, gene.tree), "--se", "none")
            row(f"{gene.label}, `--se none`", [command(files, "--se", "none") for _ in range(3)])
            row(f"{gene.label}, with intervals", [command(files)])
            if gene.tree:
                row(f"{gene.label}, codeml", [codeml(*gene.read(), folder / gene.label)])


def scaling(folder: Path) -> None:
    for taxa, sites in [(20, 3000), (200, 3000), (20, 30000)]:
        files = saved(folder, *(data := workload(0, taxa, sites)))
        row(f"{taxa} × {sites:,}, one value and gradient", [evaluation_seconds(*data)])
        row(
            f"{taxa} × {sites:,}, `fit --se none`",
            [command(files, "--freqs", "equal", "--se", "none") for _ in range(3)],
        )


if __name__ == "__main__":
    print(f"{device_name()}, {jax.local_device_count()} devices, jax {jax.__version__}\n")
    print("| What | Median seconds | Range | Peak MB |\n|---|---|---|---|")
    parts = {part.__name__: part for part in (kernel, codons, proteins, real, scaling)}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAXPHYLO_CACHE_DIR"] = f"{scratch}/cache"
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
