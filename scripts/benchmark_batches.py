"""Whole batches, compiling included, beside codeml and IQ-TREE on both cores. Use a quiet machine.

Run with any of: codons, proteins, primates, memory, recovery.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from peers import Answer, codeml, iqtree, timed
from real_genes import PRIMATE_TREE, PRIMATES

import jaxphylo as jp
from jaxphylo.core.matching import match_tree

JAXPHYLO = [sys.executable, "-m", "jaxphylo"]
WORKLOAD = {"taxa": 20, "sites": 3000, "tree_length": 5, "trees": "birth-death", "tree_seed": 1}
REPLICATES = 100


def two_at_a_time(peer: Callable[..., Answer], sample: Sequence) -> tuple[list[Answer], float]:
    """The answers, and the seconds that each input adds when both cores are busy."""
    with ThreadPoolExecutor(2) as cores:
        answers = list(cores.map(peer, sample))
    return answers, np.mean([answer.seconds for answer in answers]) / 2


def ours(folder: Path, *arguments: object) -> tuple[list[dict], str, float]:
    cache = folder / f"cache{time.time()}"
    run = timed([*JAXPHYLO, "fit", *arguments, "--se", "none", "--json"], JAXPHYLO_CACHE_DIR=str(cache))
    cost = f"{run.seconds:.1f} s, {run.peak_mb:.0f} MB, {len(list(cache.iterdir()))} programs compiled"
    return list(map(json.loads, run.output.splitlines())), cost, run.seconds


def replicates(folder: Path, mask: float) -> tuple[list[Path], Path]:
    made = jp.simulate(replicates=REPLICATES, mask=mask, **WORKLOAD)
    (tree := folder / "true.nwk").write_text(made[0].tree.newick())
    for each in made:
        (folder / f"{each.name}.fasta").write_text(each.alignment.fasta())
    return [folder / f"{each.name}.fasta" for each in made], tree


def codons(folder: Path) -> None:
    files, tree = replicates(folder, 0)
    fits, cost, seconds = ours(folder, *files, "--tree", tree, "--freqs", "equal")
    answers, each = two_at_a_time(lambda file: iqtree(file, tree, 1), files[:4])
    gap = min(fit["lnL"] - answer.lnl for fit, answer in zip(fits, answers, strict=False))
    print(
        f"codons: {cost}; IQ-TREE {each * REPLICATES:.0f} s; {each * REPLICATES / seconds:.1f}×; lnL "
        f"{gap:+.3f}"
    )


def proteins(folder: Path) -> None:
    files, tree = replicates(folder, 1)
    fits, cost, seconds = ours(folder, *files, "--tree", tree, "--freqs", "amino")
    print(f"proteins: {cost}", flush=True)
    answers, each = two_at_a_time(
        lambda f: codeml(jp.read_alignment(f), jp.read_tree(tree), folder / f"p{f.stem}"), files[:1]
    )
    gap = min(fit["lnL"] - answer.lnl for fit, answer in zip(fits, answers, strict=False))
    print(f"codeml {each * REPLICATES:.0f} s; {each * REPLICATES / seconds:.0f}×; lnL {gap:+.3f}")


def primates(folder: Path) -> None:
    fits, cost, seconds = ours(folder, *(gene.path for gene in PRIMATES), "--tree", PRIMATE_TREE)
    sample, tree = PRIMATES[::21], jp.read_tree(PRIMATE_TREE)
    answers, by_codeml = two_at_a_time(lambda gene: codeml(*gene.read(), folder / gene.path.name), sample)
    gap = min(fit["lnL"] - answer.lnl for fit, answer in zip(fits[::21], answers, strict=True))

    def by_iqtree(gene: object) -> Answer:
        alignment, own = gene.read()[0], folder / gene.path.name
        (own / "in.fasta").write_text(alignment.fasta())
        (own / "iq.nwk").write_text(match_tree(alignment, tree)[0].newick())
        return iqtree(own / "in.fasta", own / "iq.nwk", 1, "GY+F3X4")

    peers = {"codeml": by_codeml, "IQ-TREE": two_at_a_time(by_iqtree, sample)[1]}
    print(f"primates: {cost}; lnL less codeml's {gap:+.3f}")
    print(
        *(
            f"{name} {each * len(fits):.0f} s, {each * len(fits) / seconds:.1f}×"
            for name, each in peers.items()
        )
    )


def memory(folder: Path) -> None:
    (config := folder / "small.toml").write_text(
        '[simulate]\ntaxa = 4\nsites = 60\ntree_length = 1\n[options]\nse = "none"'
    )
    for count in (100, 100, 10_000):
        run = timed(
            [*JAXPHYLO, "sweep", config, "--set", f"replicates={count}", "--out", folder / str(time.time())]
        )
        print(f"{count} small jobs: {run.seconds:.0f} s, {run.peak_mb:.0f} MB", flush=True)


def recovery(folder: Path) -> None:
    made = jp.simulate(parameters={"omega": 0.4, "kappa": 3}, taxa=6, sites=3000, tree_length=2, replicates=6)
    answers, _ = two_at_a_time(
        lambda each: codeml(each.alignment, each.tree, folder / f"r{each.name}", CodonFreq=0), made
    )
    for name in ("omega", "kappa"):
        values = [getattr(answer, name) for answer in answers]
        print(
            f"codeml's {name}: {np.mean(values):.3f} ± {np.std(values, ddof=1) / 6**0.5:.3f}; true "
            f"{made[0].parameters[name]}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or ["codons", "proteins", "primates", "memory", "recovery"]:
            globals()[part](Path(name))
