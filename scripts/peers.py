"""Run Debian's codeml and IQ-TREE, and time any command."""

import os
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.matching import match_tree
from jaxphylo.core.observations import encode
from jaxphylo.core.states import codon_space
from jaxphylo.core.tree import Tree

CODEML_CODES = (1, 2, 3, 4, 5, 6, 9, 10, 12, 13, 15)


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float


class Answer(NamedTuple):
    lnl: float
    kappa: float
    omega: float
    seconds: float


def timed(command: list, folder: Path | None = None, **environment: str) -> Run:
    """GNU time measures the peak: a child of this process would report at least this process's own."""
    began = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%U %S %M", *map(str, command)],
        cwd=folder,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stdout[-500:]}{done.stderr[-500:]}")
    user, system, peak = map(float, done.stderr.split()[-3:])
    return Run(time.perf_counter() - began, peak / 1024, done.stdout, user + system)


def _plain_names(alignment: Alignment, tree: Tree, as_given: bool) -> tuple[list[str], str]:
    """Short names, and the unrooted tree, as both peers want them. Lengths and labels stay if `as_given`."""
    names = {name: f"t{row}" for row, name in enumerate(alignment.names)}
    tree = unrooted(match_tree(alignment, tree)[0])
    renamed = [names[name] if node in tree.tips else "" for node, name in enumerate(tree.names)]
    lengths = tree.lengths if as_given else np.full(len(renamed), np.nan)
    newick = Tree(tree.parents, tuple(renamed), lengths, tree.labels).newick(labels=as_given)
    return list(names.values()), newick.replace("#", " #")


def unrooted(tree: Tree) -> Tree:
    if len(tree.children[-1]) != 2:
        return tree
    hung = tree.hung_from(next(child for child in tree.children[-1] if tree.children[child]))
    return hung.keep_tips(hung.tips)


def codeml(alignment: Alignment, tree: Tree, folder: Path, code: int = 1, **settings: object) -> Answer:
    """M0 with F3x4 on codons, or `model = 5` on proteins. A finished run in `folder` is not repeated."""
    folder.mkdir(parents=True, exist_ok=True)
    proteins = alignment.kinds[0] == "protein"
    rows = alignment.rows
    if not proteins:
        # codeml blanks the whole column of a stop, so it gets the data as we mask them.
        data = encode(alignment, codon_space(code), mask_stops=True)
        rows = ["".join(row) for row in np.array(["???", *data.symbols[1:]])[data.codes]]
    names, newick = _plain_names(
        alignment, tree, settings.get("fix_blength") == 2 or settings.get("model") == 2
    )
    lines = [f"{len(rows)} {len(rows[0])}", *(f"{n}  {row}" for n, row in zip(names, rows, strict=True))]
    (folder / "in.phy").write_text("\n".join(lines) + "\n")
    (folder / "in.nwk").write_text(f"{len(rows)} 1\n{newick}\n")
    control = {
        **{"seqfile": "in.phy", "treefile": "in.nwk", "outfile": "out.txt", "noisy": 0, "cleandata": 0},
        **({"seqtype": 2, "model": 5} if proteins else {"seqtype": 1, "model": 0, "CodonFreq": 2}),
        **{"icode": CODEML_CODES.index(code), "method": 1, "Small_Diff": 5e-7, "fix_alpha": 1, "alpha": 0},
        **{"fix_kappa": 0, "kappa": 2, "fix_omega": 0, "omega": 0.4},
        **settings,
    }
    (folder / "codeml.ctl").write_text("".join(f"{key} = {value}\n" for key, value in control.items()))
    if not (clock := folder / "seconds").exists():
        clock.write_text(str(timed(["codeml"], folder).cpu_seconds))
    report = (folder / "out.txt").read_text()
    found = [
        re.search(rf"{label}\s*(-?[\d.]+)", report) for label in (r"lnL\(.*\):", r"ts/tv\) =", r"dN/dS\) =")
    ]
    return Answer(*(float(match[1]) if match else np.nan for match in found), float(clock.read_text()))


def codeml_sites(folder: Path) -> dict[int, float]:
    """Bayes empirical Bayes' probability of ω > 1 at each site, from the last run in `folder`."""
    table = (folder / "rst").read_text().rpartition("Bayes Empirical Bayes (BEB) probabilities")[2]
    last = 2 if "for 4 classes" in table[:40] else 1
    rows = re.findall(r"^ *(\d+) \S +((?:[01]\.\d{5} +)+)", table, re.MULTILINE)
    return {int(site): sum(map(float, shares.split()[-last:])) for site, shares in rows}


def iqtree(alignment: Path, tree: Path, threads: int, model: str = "GY+FQ", kind: str = "CODON") -> Answer:
    command = ["iqtree2", "-s", alignment, "-st", kind, "-m", model, "-te", tree, "-nt", threads, "-redo"]
    run = timed(command)
    return Answer(float(re.findall(r"BEST SCORE FOUND : (\S+)", run.output)[-1]), np.nan, np.nan, run.seconds)
