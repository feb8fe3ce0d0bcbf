"""Models of ω and tests for selection, beside codeml's and published results.

python scripts/check_selection.py [--keep FOLDER] [genes] [primates] [proteins]

codeml's runs take an hour. They are kept in FOLDER and not repeated.
"""

import argparse
import csv
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from peers import JAXPHYLO, codeml, codeml_sites, timed
from real_genes import DATA, PRIMATE_TREE, PRIMATES, YEAST_TREE, YEASTS
from selection_genes import CONTROLS, GENES, PRIMATE_LENGTHS, with_foreground

import jaxphylo as jp
from jaxphylo.cli.memory import reuse_freed_memory

SAME = 0.02


def genes(folder: Path) -> None:
    print("| Gene | " + " | ".join(CONTROLS) + " | Sites |\n" + "|---" * (len(CONTROLS) + 2) + "|")
    for gene in GENES:
        alignment, tree = with_foreground(gene)
        gaps, sites = [], [0.0]
        for model, settings in CONTROLS.items():
            own = folder / gene.path.name / model
            ours = jp.fit(alignment, tree, model, se="none")
            gaps.append(ours.lnL - codeml(alignment, tree, own, **settings).lnl)
            if ours.sites and abs(gaps[-1]) < SAME:
                sites += [abs(ours.sites.probability[site - 1] - p) for site, p in codeml_sites(own).items()]
        print(
            f"| {gene.path.stem} | " + " | ".join(f"{gap:+.3f}" for gap in gaps) + f" | {max(sites):.4f} |",
            flush=True,
        )


def _published(table: str) -> list[dict[str, str]]:
    with next((DATA / "batch-primates331").glob(f"{table}_*")).open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def primates(folder: Path, tests: tuple[str, ...] = ("M1a:M2a", "M7:M8")) -> None:
    rows = {row["Ensembl.Gene.ID"]: row for row in _published("TableS4")}
    theirs = {(row["Ensembl.Gene.ID"], int(row["alignment.position"])) for row in _published("TableS5")}
    for test in tests:
        run = timed(
            [
                *JAXPHYLO,
                "selection",
                *(gene.path for gene in PRIMATES),
                "--tree",
                PRIMATE_LENGTHS,
                "--fix-branches",
                "--test",
                test,
                "--json",
            ]
        )
        results = list(map(json.loads, run.output.splitlines()))
        print(
            f"{test}: {run.seconds:.0f} s, {run.peak_mb:.0f} MB, "
            f"{dict(Counter(each['status'] for each in results))}"
        )
        for side in ("null", "alternative"):
            column = f"{test.replace(':', 'v')}_F3X4__{side}_model_lnL"
            gaps = np.array([each[side]["lnL"] - float(rows[each["name"][:15]][column]) for each in results])
            lower = {
                each["name"][:15]: round(gap, 3)
                for each, gap in zip(results, gaps.tolist(), strict=True)
                if gap < -SAME
            }
            print(
                f"  {side}: least {gaps.min():+.3f}; {(gaps > SAME).sum()} higher, by up to "
                f"{gaps.max():.1f}; lower: {lower}"
            )
        ours = {
            (each["name"][:15], site["site"])
            for each in results
            for site in each["sites"]
            if site["probability"] > 0.99
        }
        print(
            f"  sites above 0.99: {len(ours)}, with {len(ours & theirs)} of the authors' {len(theirs)}",
            flush=True,
        )


def proteins(folder: Path, tests: tuple[str, ...] = ("M1a:M2a", "branch-site", "branch")) -> None:
    """Each gene's verdict from proteins or mixed rows, against its own codons'."""
    for sample, others, tree in (
        (PRIMATES[::3][:100], PRIMATES[1::15], PRIMATE_TREE),
        (YEASTS[::2], YEASTS[1::2], YEAST_TREE),
    ):
        codons, donors = [gene.read()[0] for gene in sample], [gene.path for gene in others]
        foreground = jp.read_tree(tree).tip_names[4]
        forms = {
            "proteins": ([each.translate() for each in codons], None),
            "donors": ([each.translate() for each in codons], donors),
            "mixed": ([each.translate(rows=each.names[1::2]) for each in codons], None),
            "three codon rows": (
                [
                    each.translate(rows=set(each.names) - set(each.names[:: len(each.names) // 3][:3]))
                    for each in codons
                ],
                None,
            ),
        }
        for test in tests:
            own = {"foreground": foreground} if test.startswith("branch") else {}
            truth = jp.selection_many(codons, tree, test, **own)
            print(f"{len(codons)} genes, {test}: codons reject {sum(map(_rejects, truth))}")
            for form, (alignments, given) in forms.items():
                found = jp.selection_many(alignments, tree, test, donors=given, **own)
                wrong = sum(
                    _rejects(each) and not _rejects(true) for each, true in zip(found, truth, strict=True)
                )
                silent = sum(each.p is None for each in found)
                print(
                    f"  {form}: {silent} no verdict, {sum(map(_rejects, found))} reject, {wrong} "
                    f"contradicted",
                    flush=True,
                )


def _rejects(result: jp.SelectionResult) -> bool:
    return result.p is not None and result.p < 0.05 and result.finding != "neutral sites"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("parts", nargs="*", default=["genes", "primates", "proteins"])
    options = parser.parse_args()
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            globals()[part](options.keep or Path(scratch))
