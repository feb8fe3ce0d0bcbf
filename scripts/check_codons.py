"""Fits of real genes beside codeml's, and against random restarts.

python scripts/check_codons.py [--keep FOLDER] [--all]

codeml's runs are kept in FOLDER and not repeated. Without --all, the genes that take it longest are fitted
by jaxphylo alone.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from peers import codeml
from real_genes import OTHER_FORMS, PRIMATES, SINGLE_GENES, YEASTS

import jaxphylo as jp

MOST_ROWS_FOR_CODEML = 200


def compare(folder: Path, everything: bool) -> None:
    print("| Gene | Rows × codons | lnL | Less codeml's | ω | codeml's ω | Evaluations | Restarts gain |")
    print("|---" * 8 + "|")
    evaluations = []
    for gene in [*SINGLE_GENES, *YEASTS[::6], *PRIMATES[::170]]:
        alignment, tree = gene.read()
        ours, again = (jp.fit(alignment, tree, code=gene.code, se="none", restarts=n) for n in (0, 10))
        excess = omega = ""
        if everything or len(alignment.names) <= MOST_ROWS_FOR_CODEML:
            theirs = codeml(alignment, tree, folder / gene.label, gene.code)
            excess, omega = f"{ours.lnL - theirs.lnl:+.3f}", f"{theirs.omega:.4f}"
        evaluations.append(ours.evaluations)
        print(
            f"| {gene.label} | {len(alignment.names)} × {len(alignment.rows[0]) // 3} | {ours.lnL:.3f} "
            f"| {excess} | {ours.parameters['omega'].estimate:.4f} | {omega} | {ours.evaluations} "
            f"| {again.lnL - ours.lnL:.3f} |",
            flush=True,
        )
    print(f"\nMedian evaluations: {np.median(evaluations)}")


def fit_everything() -> None:
    genes = [*SINGLE_GENES, *OTHER_FORMS, *YEASTS, *PRIMATES]
    results = [jp.fit(*gene.read(), code=gene.code, se="none") for gene in genes]
    unfinished = [result.name for result in results if result.status == "not_converged"]
    median = np.median([result.evaluations for result in results])
    print(f"All {len(genes)} alignments: median evaluations {median}; not converged: {unfinished}")


def recovery(folder: Path) -> None:
    """codeml's estimates from our simulations."""
    made = jp.simulate(parameters={"omega": 0.4, "kappa": 3}, taxa=6, sites=3000, tree_length=2, replicates=6)
    answers = [codeml(each.alignment, each.tree, folder / each.name, CodonFreq=0) for each in made]
    for name in ("omega", "kappa"):
        values = [getattr(answer, name) for answer in answers]
        print(
            f"codeml's {name}: {np.mean(values):.3f} ± {np.std(values, ddof=1) / 6**0.5:.3f}; true "
            f"{made[0].parameters[name]}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(options.keep or Path(scratch), options.all)
        recovery(options.keep or Path(scratch))
    fit_everything()
