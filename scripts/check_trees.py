"""The results of `tree` and `ancestors` beside IQ-TREE's. Run with any of: trees, ancestors."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import JAXPHYLO, timed
from real_genes import SINGLE_GENES, YEASTS
from simulated_genes import simulated_gene
from train_rotamers import EXAMPLES, family

import jaxphylo as jp
from jaxphylo.sequences.options import Options
from jaxphylo.simulation.trees import random_tree

MODELS = {
    "LG+G4": (["--model", "LG", "--gamma", 4], ["-st", "AA", "-m", "LG+G4"]),
    "LG": (["--model", "LG"], ["-st", "AA", "-m", "LG"]),
    "M0": (["--freqs", "equal"], ["-st", "CODON", "-m", "GY+FQ"]),
}


def gene(name: str) -> jp.Alignment:
    return next(each for each in (*SINGLE_GENES, *YEASTS) if each.path.name.startswith(name)).read()[0]


def simulated(tips: int, sites: int, length: float, model: str = "LG", **fix: float) -> jp.Alignment:
    options = Options(model, gamma=4 if "alpha" in fix else None, fix=fix, seed=tips)
    return simulated_gene(random_tree(tips, length, tips), sites, options)


def written(alignment: jp.Alignment, path: Path) -> Path:
    """IQ-TREE sets repeated rows aside, so neither program gets them."""
    rows = dict.fromkeys(row.replace("*", "-") for row in alignment.rows)
    path.write_text("".join(f">t{number}\n{row}\n" for number, row in enumerate(rows, start=1)))
    return path


def trees(folder: Path) -> None:
    cases = {
        "lysin": (gene("lysin").translate(), "LG+G4"),
        "β globin": (gene("bglobin").translate(), "LG+G4"),
        "BRCA1": (gene("brca1").translate(), "LG+G4"),
        "PEPC": (gene("PEPC").translate(), "LG+G4"),
        "YFR016C": (gene("YFR016C").translate(), "LG+G4"),
        "LDH": (family(EXAMPLES, "ldh").translate(), "LG+G4"),
        "trypsins": (family(EXAMPLES, "trypsins").translate(), "LG"),
        "simulated": (simulated(100, 300, 15, alpha=0.7), "LG+G4"),
        "ADH": (gene("adh"), "M0"),
        "lysin's codons": (gene("lysin"), "M0"),
        "simulated codons": (simulated(40, 500, 8, "M0", omega=0.3, kappa=2), "M0"),
    }
    print("| Alignment | Model | Size | Our lnL less IQ-TREE's |")
    for name, (alignment, model) in cases.items():
        path, (ours, theirs) = written(alignment, folder / "in.fasta"), MODELS[model]
        run = timed([*JAXPHYLO, "tree", path, *ours, "--se", "none", "--json"])
        peer = timed(["iqtree2", "-s", path, *theirs, "-fast", "-nt", 2, "-redo", "-seed", 1])
        gain = json.loads(run.output)["lnL"] - float(re.findall(r"BEST SCORE FOUND : (\S+)", peer.output)[-1])
        size = jp.read_alignment(path).describe()
        print(
            f"| {name} | {model} | {size} | {gain:+.2f} |",
            flush=True,
        )


def ancestors(folder: Path) -> None:
    workload = simulated(20, 3000, 5, "M0", omega=0.3, kappa=2)
    for alignment, model in (
        (workload, "M0"),
        (gene("lysin").translate(), "LG+G4"),
        (gene("PEPC").translate(), "LG+G4"),
    ):
        path, tree, (ours, theirs) = written(alignment, folder / "in.fasta"), folder / "in.nwk", MODELS[model]
        found = jp.fit(path, model=model[:2], se="none").tree
        names = [name or f"n{node}" for node, name in enumerate(found.names)]
        tree.write_text(jp.Tree(found.parents, tuple(names), found.lengths).newick())
        run = timed([*JAXPHYLO, "ancestors", path, "--tree", tree, *ours, "--json"])
        timed(["iqtree2", "-s", path, *theirs, "-te", tree, "-asr", "-asr-min", 0, "-nt", 2, "-redo"])
        table = pd.read_csv(f"{path}.state", sep="\t", comment="#").groupby("Node").State.agg(list)
        same = [
            ours == theirs
            for node, each in json.loads(run.output)["ancestors"].items()
            for ours, theirs in zip(each["states"], table[node], strict=True)
            if "-" not in ours
        ]
        print(f"{alignment.describe()}, {model}: {np.mean(same):.2%} agree")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or ["trees", "ancestors"]:
            globals()[part](Path(name))
