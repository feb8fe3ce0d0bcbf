"""Run Debian's codeml, evolver, IQ-TREE, HyPhy, TM-align and MUSTANG, and time any command."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.matching import match_tree
from jaxphylo.core.observations import encode
from jaxphylo.core.protein import Protein
from jaxphylo.core.states import codon_space
from jaxphylo.core.tree import Tree
from jaxphylo.io.alignments import read_alignment
from jaxphylo.io.control import NCBI_CODES
from jaxphylo.io.structures import pdb_text
from jaxphylo.io.trees import parse_newick

JAXPHYLO = [sys.executable, "-m", "jaxphylo"]
# Debian's `hyphy` is a wrapper that changes the arguments.
HYPHY = ["/usr/lib/hyphy/bin/hyphy-avx", "CPU=1"]

_LAUNCHER = """import os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))"""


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


class Optimum(NamedTuple):
    """A peer's fit, with its parameters under our names."""

    lnl: float
    parameters: dict[str, float]
    tree: Tree
    frequencies: dict[str, float]


def timed(command: list, folder: Path | None = None, **environment: str) -> Run:
    """A small launcher measures the peak: this process's child would report at least this one's own."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        cwd=folder,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stdout[-500:]}{done.stderr[-500:]}")
    seconds, processor, peak = map(float, done.stderr.split()[-3:])
    return Run(seconds, peak / 1024, done.stdout, processor)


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
        alignment, tree, settings.get("fix_blength") == 2 or settings.get("model") in (2, 3)
    )
    lines = [f"{len(rows)} {len(rows[0])}", *(f"{n}  {row}" for n, row in zip(names, rows, strict=True))]
    (folder / "in.phy").write_text("\n".join(lines) + "\n")
    (folder / "in.nwk").write_text(f"{len(rows)} 1\n{newick}\n")
    control = {
        **{"seqfile": "in.phy", "treefile": "in.nwk", "outfile": "out.txt", "noisy": 0, "cleandata": 0},
        **({"seqtype": 2, "model": 5} if proteins else {"seqtype": 1, "model": 0, "CodonFreq": 2}),
        **{"icode": NCBI_CODES.index(code), "method": 1, "Small_Diff": 5e-7, "fix_alpha": 1, "alpha": 0},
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


def evolver(tree: Tree, sites: int, replicates: int, folder: Path) -> float:
    """Seconds to simulate M0 with equal frequencies."""
    newick = Tree(tree.parents, ("",) * len(tree.parents), tree.lengths)
    newick = newick.with_tip_names(str(tip + 1) for tip in range(len(tree.tips))).newick()
    frequencies = [(codon not in (10, 11, 14)) / 61 for codon in range(64)]
    lines = [0, 1, f"{len(tree.tips)} {sites} {replicates}", -1, newick, 0.3, 2, *frequencies, 0]
    (folder / "codons.dat").write_text("".join(f"{line}\n" for line in lines))
    return timed(["paml-evolver", 6, "codons.dat"], folder).seconds


def iqtree(alignment: Path, tree: Path, threads: int, model: str = "GY+FQ", kind: str = "CODON") -> Answer:
    command = ["iqtree2", "-s", alignment, "-st", kind, "-m", model, "-te", tree, "-nt", threads, "-redo"]
    run = timed(command)
    return Answer(float(re.findall(r"BEST SCORE FOUND : (\S+)", run.output)[-1]), np.nan, np.nan, run.seconds)


def _write_inputs(alignment: Alignment, tree: Tree, folder: Path, with_lengths: bool = False) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    names, newick = _plain_names(alignment, tree, with_lengths)
    rows = zip(names, alignment.rows, strict=True)
    (folder / "in.fasta").write_text("".join(f">{name}\n{row}\n" for name, row in rows))
    (folder / "in.nwk").write_text(f"{newick}\n")


def iqtree_lnl(
    alignment: Alignment, tree: Tree, folder: Path, model: str, kind: str, fix_branches: bool = False
) -> float:
    """Fit a model to tight tolerances. A finished run on the same inputs in `folder` is not repeated."""
    _write_inputs(alignment, tree, folder, fix_branches)
    command = ["iqtree2", "-s", "in.fasta", "-te", "in.nwk", "-st", kind, "-m", model, "-nt", "1", "-redo"]
    command += ["-seed", "1", "-me", "0.0001", "-blmin", "1e-9", "-keep-ident", *["-blfix"] * fix_branches]
    asked, done = repr((command, (folder / "in.nwk").read_text())), folder / "asked"
    if not done.exists() or done.read_text() != asked:
        timed(command, folder)
        done.write_text(asked)
    report = (folder / "in.fasta.iqtree").read_text()
    return float(re.findall(r"Log-likelihood of the tree: (\S+)", report)[0])


def hyphy_mg94(alignment: Alignment, tree: Tree, folder: Path, code: int = 1) -> dict[str, Optimum]:
    """Fit MG94, MG94-2H and MG94-3H by FitMultiModel. A finished run in `folder` is not repeated."""
    _write_inputs(alignment, tree, folder)
    if not (output := folder / "out.json").exists() or not output.read_text():
        arguments = ["--alignment", folder / "in.fasta", "--tree", folder / "in.nwk", "--output", output]
        code_name = {1: "Universal", 2: "Vertebrate-mtDNA"}[code]
        timed(
            [*HYPHY, "fmm", "--code", code_name, *arguments, "--rates", 1, "--save-fit", folder / "fit"],
            folder,
        )
    report = json.loads(output.read_text())
    titles = {
        "MG94": "Standard MG94",
        "MG94-2H": "MG94 with double instantaneous substitutions",
        "MG94-3H": "MG94 with double and triple instantaneous substitutions",
    }
    names = {
        "non-synonymous/synonymous rate ratio": "omega",
        "rate at which 2 nucleotides are changed instantly within a single codon": "delta",
        "rate at which 3 nucleotides are changed instantly within a single codon": "psi",
    } | {
        f"Substitution rate from nucleotide {pair[0]} to nucleotide {pair[1]}": pair
        for pair in ("AC", "AT", "CG", "CT", "GT")
    }
    shape, branches = parse_newick(report["input"]["trees"]["0"] + ";"), report["branch attributes"]["0"]
    named = shape.with_tip_names(alignment.names[int(name[1:])] for name in shape.tip_names)
    saved = (folder / "fit.Standard MG94.bf").read_text().partition("_pi={")[2].partition("};")[0]
    codons = sorted(codon_space(code).states)
    frequencies = dict(zip(codons, map(float, re.findall(r"\{(.+)\}", saved)), strict=True))
    optima = {}
    for model, title in titles.items():
        fit = report["fits"][title]
        values = fit["Rate Distributions"]["parameters"]
        # HyPhy's lengths are for each base, and ours for each codon.
        lengths = [3 * branches[name][title] for name in shape.names[:-1]]
        optima[model] = Optimum(
            fit["Log Likelihood"],
            {names[key]: value for key, value in values.items() if key in names},
            named.with_lengths(np.array([*lengths, 0])),
            frequencies,
        )
    return optima


def hyphy(method: str, alignment: Alignment, tree: Tree, folder: Path, *options: object) -> dict:
    """Run one of HyPhy's tests on one core, and return its JSON with the processor time as `seconds`.

    Sequence n is named tn, and the tree's labelled branches are {Test}. A finished run is not repeated.
    """
    if not (clock := folder / "seconds").exists():
        _write_inputs(alignment, tree, folder)
        blank = replace(tree, lengths=np.full(len(tree.parents), np.nan))
        (folder / "in.nwk").write_text(_plain_names(alignment, blank, True)[1].replace(" #1", "{Test}"))
        files = ["--alignment", folder / "in.fasta", "--tree", folder / "in.nwk"]
        command = [*HYPHY, method, *files, "--output", folder / "out.json", *options]
        run = timed(command, folder)
        (folder / "out.txt").write_text(run.output)
        clock.write_text(str(run.cpu_seconds))
    return json.loads((folder / "out.json").read_text()) | {"seconds": float(clock.read_text())}


def structural_alignment(peer: str, pair: tuple[Protein, Protein]) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        for name, each in zip("ab", pair, strict=True):
            Path(folder, f"{name}.pdb").write_text(pdb_text(Protein(name, each.sequence, each.coordinates)))
        command = (
            ["TMalign", "a.pdb", "b.pdb"]
            if peer == "TM-align"
            else ["mustang", "-i", "a.pdb", "b.pdb", "-o", "out", "-F", "fasta", "-s", "OFF"]
        )
        lines = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.split(
            "\n"
        )
        if peer == "mustang":
            return read_alignment(Path(folder, "out.afasta"), read_as="protein").rows
    first = next(number for number, line in enumerate(lines) if "denotes" in line) + 1
    return (lines[first], lines[first + 2])
