"""How far ω from proteins can be trusted: on M0 simulations, on translated real genes, and with donors.

python scripts/check_proteins.py [simulated] [real] [mixed] [donors]
"""

import sys
from collections import Counter
from functools import cache

import numpy as np
from real_genes import PRIMATE_TREE, PRIMATES, SINGLE_GENES, YEAST_TREE, YEASTS
from simulated_genes import simulated_gene

import jaxphylo as jp
from jaxphylo.sequences.options import Options
from jaxphylo.simulation.trees import random_tree

GENES = [*SINGLE_GENES, *YEASTS, *PRIMATES]


def show(label: str, estimates: list[jp.Estimate], truths: list[float]) -> None:
    truth = np.array(truths)
    value, low, high = np.array([(e.estimate, e.low, e.high) for e in estimates]).T
    with np.errstate(divide="ignore"):
        width = np.median(high / low)
    unknown = sum(e.undetermined for e in estimates)
    covered, close = (low <= truth) & (truth <= high), np.abs(np.log2(value / truth)) <= 1
    print(
        f"| {label} | {len(truth)} | {unknown} | {covered.sum()} | {close.sum()} | {width:.1f} |", flush=True
    )


def omegas(results: list[jp.FitResult]) -> list[jp.Estimate]:
    if unfinished := Counter(r.status for r in results if r.status in ("failed", "not_converged")):
        print("unfinished:", unfinished, next(r.message for r in results if r.status in unfinished))
    return [result.parameters["omega"] for result in results]


@cache
def codon_omega(gene) -> float:
    return jp.fit(*gene.read(), code=gene.code, se="none").parameters["omega"].estimate


def simulated() -> None:
    for taxa, sites, length, omega, count in [
        (20, 3000, 5, 0.3, 100),
        (20, 500, 5, 0.3, 100),
        (8, 300, 2, 0.3, 100),
    ]:
        trees = [random_tree(taxa, length, 1000 + seed) for seed in range(count)]
        proteins = [
            simulated_gene(tree, sites, Options(fix={"omega": omega, "kappa": 2}, seed=seed)).translate()
            for seed, tree in enumerate(trees, start=1000)
        ]
        show(
            f"M0, {taxa} taxa × {sites:,}, length {length}",
            omegas(jp.fit_many(proteins, trees)),
            [omega] * count,
        )


def real() -> None:
    results = [jp.fit(*gene.read(), "M5", code=gene.code) for gene in GENES]
    show("Real genes, translated", omegas(results), list(map(codon_omega, GENES)))


def mixed() -> None:
    random, results = np.random.default_rng(0), []
    genes = [gene for gene in [*SINGLE_GENES, *YEASTS, *PRIMATES[::5]] if len(gene.read()[0].names) < 100]
    for gene in genes:
        alignment, tree = gene.read()
        rows = random.permutation(alignment.names)[3:].tolist()
        results.append(jp.fit(alignment.translate(gene.code, rows), tree, code=gene.code))
    truths = list(map(codon_omega, genes))
    show("Three codon sequences among proteins", omegas(results), truths)
    show("Those three sequences alone", [result.codon_rows_omega for result in results], truths)


def donors() -> None:
    def borrow(targets, others, tree):
        return omegas(
            jp.fit_many([gene.path for gene in targets], tree, "M5", donors=[g.path for g in others])
        )

    # Every gene is a target once, and never its own donor.
    folds = [PRIMATES[start::3] for start in range(3)]
    primates = [gene for fold in folds for gene in fold]
    from_many = [
        e for fold in folds for e in borrow(fold, [g for g in PRIMATES if g not in fold], PRIMATE_TREE)
    ]
    random, from_ten = np.random.default_rng(0), []
    for first in range(0, len(primates), 16):
        targets = primates[first : first + 16]
        others = [gene for gene in PRIMATES if gene not in targets]
        from_ten += borrow(targets, [others[i] for i in random.permutation(len(others))[:10]], PRIMATE_TREE)
    yeasts = [borrow([gene], [g for g in YEASTS if g != gene], YEAST_TREE)[0] for gene in YEASTS]
    for label, estimates, genes in [
        ("Primates, 220 donors", from_many, primates),
        ("Yeasts, the other 11 as donors", yeasts, YEASTS),
        ("Both together", from_many + yeasts, primates + YEASTS),
        ("Primates, 10 donors", from_ten, primates),
    ]:
        show(label, estimates, list(map(codon_omega, genes)))


if __name__ == "__main__":
    print("| Data | Fits | Undetermined | Interval holds ω | Within twofold | Median width, fold |")
    print("|---" * 6 + "|")
    parts = {part.__name__: part for part in (simulated, real, mixed, donors)}
    for name in sys.argv[1:] or parts:
        parts[name]()
