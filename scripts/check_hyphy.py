"""BUSTED, RELAX and aBSREL beside HyPhy's, and the clade models beside codeml's, on real genes.

python scripts/check_hyphy.py [--keep FOLDER] [--tests BUSTED,RELAX,...] [--restarts N] [GENE ...]

The peers take hours. Their runs are kept in FOLDER and not repeated. A row has our lnL less theirs, and each
program's statistic and processor time; ours is of the plain test, without compiling. With --restarts no
peer is run, and a row has our two lnL, and what each gains from that many random starts.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from peers import codeml, hyphy
from selection_genes import GENES, LYSIN, with_clade

import jaxphylo as jp
from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.runtime.compiled import seconds_compiling

# The titles of the null and the alternative in HyPhy's JSON.
FITS = {
    "BUSTED": ("Constrained model", "Unconstrained model"),
    "RELAX": ("RELAX null", "RELAX alternative"),
    "aBSREL": (None, "Full adaptive model"),
}
CLADES = {
    "clade-C": ({"NSsites": 22}, {"model": 3, "NSsites": 2}),
    "clade-D": ({"NSsites": 3, "ncatG": 3}, {"model": 3, "NSsites": 3, "ncatG": 3}),
}


def best_codeml(alignment, tree, folder: Path, settings: dict):
    """Start ω on each side of 1. The clade models are far slower under `method = 1`."""
    runs = [
        codeml(alignment, tree, folder / str(omega), method=0, omega=omega, **settings) for omega in (0.4, 5)
    ]
    return max(runs, key=lambda each: each.lnl)


def peer(test: str, alignment, tree, folder: Path) -> tuple[float | None, float, str, float]:
    """Return the null's and the alternative's lnL, what was found, and the time."""
    if test in CLADES:
        null, alternative = (
            best_codeml(alignment, tree, folder / str(n), each) for n, each in enumerate(CLADES[test])
        )
        return (
            null.lnl,
            alternative.lnl,
            f"{2 * (alternative.lnl - null.lnl):.2f}",
            null.seconds + alternative.seconds,
        )
    options = ["--test", "Test", "--models", "Minimal"] if test == "RELAX" else []
    report = hyphy(test.lower(), alignment, tree, folder, *options)
    null, alternative = (report["fits"].get(title, {}).get("Log Likelihood") for title in FITS[test])
    if test != "aBSREL":
        return null, alternative, f"{report['test results']['LRT']:.2f}", report["seconds"]
    branches = report["branch attributes"]["0"].values()
    return (
        None,
        alternative,
        listed([e["LRT"] for e in branches if e["Corrected P-value"] < 0.05]),
        report["seconds"],
    )


def listed(statistics: list[float]) -> str:
    return ", ".join(f"{each:.1f}" for each in sorted(statistics, reverse=True)) or "no branch"


def our_tree(test: str, tree):
    return replace(tree, labels=()) if test in ("BUSTED", "aBSREL") else tree


def restarts_row(test: str, gene, restarts: int) -> list[str]:
    alignment, tree = with_clade(gene)
    usual, restarted = (
        jp.selection(alignment, our_tree(test, tree), test, robust=False, restarts=count)
        for count in (0, restarts)
    )
    gains = (restarted.null.lnL - usual.null.lnL, restarted.alternative.lnL - usual.alternative.lnL)
    return [
        gene.path.stem,
        test,
        *(f"{each:.3f}" for each in (usual.null.lnL, usual.alternative.lnL, *gains)),
    ]


def row(test: str, gene, folder: Path) -> list[str]:
    alignment, tree = with_clade(gene)
    null, alternative, found, seconds = peer(test, alignment, tree, folder / gene.path.stem / test.lower())
    tree = our_tree(test, tree)
    compiling, began = seconds_compiling(), time.process_time()
    ours = jp.selection(alignment, tree, test, robust=False)
    if seconds_compiling() > compiling + 1:
        began, ours = time.process_time(), jp.selection(alignment, tree, test, robust=False)
    cells = [gene.path.stem, test, "" if null is None else f"{ours.null.lnL - null:+.3f}"]
    cells.append(f"{ours.alternative.lnL - alternative:+.3f}")
    called = [each["statistic"] for each in ours.branches if each["corrected_p"] < 0.05]
    cells += [listed(called) if ours.branches else f"{ours.statistic:.2f}", found]
    return [*cells, f"{time.process_time() - began:.1f}", f"{seconds:.0f}"]


if __name__ == "__main__":
    genes = {gene.path.stem: gene for gene in (*GENES, LYSIN)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--tests", default=",".join([*FITS, *CLADES]))
    parser.add_argument("--restarts", type=int, default=0)
    parser.add_argument("genes", nargs="*", default=list(genes))
    given = parser.parse_args()
    reuse_freed_memory()
    titles = ["Gene", "Test", "Null", "Alternative"]
    titles += ["Gain", "Gain"] if given.restarts else ["Our 2ΔlnL", "Theirs", "Our seconds", "Theirs"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    with tempfile.TemporaryDirectory() as scratch:
        for test in given.tests.split(","):
            for name in given.genes:
                if given.restarts:
                    cells = restarts_row(test, genes[name], given.restarts)
                else:
                    cells = row(test, genes[name], given.keep or Path(scratch))
                print(f"| {' | '.join(cells)} |", flush=True)
