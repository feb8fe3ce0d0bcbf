"""Time `align` and `distances` beside the random walks of ../shared/baseline. Use a quiet machine."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import real_structures as real
from peers import timed

import jaxphylo as jp
from jaxphylo.io.structures import pdb_text

JAXPHYLO = [sys.executable, "-m", "jaxphylo"]
SWEEPS = 8000


def walks(spec: str) -> tuple[float, float]:
    """Effective draws per second on two cores, for the paper's walk and the joint one. Only C time counts."""
    command = [
        sys.executable,
        real.SHARED / "baseline" / "random_walk.py",
        real.HUMAN,
        spec,
        "--sweeps",
        str(SWEEPS),
    ]
    runs = [subprocess.Popen([*command, *extra], stdout=subprocess.PIPE) for extra in ([], ["--joint"])]
    paper, joint = (2 * json.loads(run.communicate()[0])["ess_per_second"] for run in runs)
    return paper, joint


def pairs(cache: str) -> None:
    cold = timed([*JAXPHYLO, "align", real.HUMAN, real.REFERENCES["horse"][0]], JAXPHYLO_CACHE_DIR=cache)
    print(f"align, empty cache: {cold.seconds:.1f} s, {cold.peak_mb:.0f} MB")
    print("| Pair | Effective draws per second | Joint walk's | align, s | Paper's walk to 400, s |")
    figures = []
    for name, (spec, _) in real.REFERENCES.items():
        run = timed([*JAXPHYLO, "align", real.HUMAN, spec, "--json"], JAXPHYLO_CACHE_DIR=cache)
        record, (paper, joint) = json.loads(run.output), walks(spec)
        ess = min(each["ess"] for each in record["parameters"].values())
        figures.append((ess / record["seconds"]["sampling"], joint, run.seconds, 400 / paper))
        print("| {} | {:.0f} | {:.0f} | {:.1f} | {:.1f} |".format(name, *figures[-1]), flush=True)
    print("| Mean | {:.0f} | {:.0f} | {:.1f} | {:.1f} |".format(*np.mean(figures, 0)))
    specs = [real.HUMAN, *(spec for spec, _ in real.REFERENCES.values())]
    run = timed([*JAXPHYLO, "distances", *specs], JAXPHYLO_CACHE_DIR=cache)
    print(f"distances of these seven: {run.seconds:.1f} s, {run.seconds / 21:.2f} s a pair")


def long(cache: str) -> None:
    """Two chains of 1,500 residues, each of eleven globins laid side by side."""
    human = jp.read_structure(real.HUMAN)
    lamprey = jp.align(human, real.REFERENCES["lamprey"][0]).superposed()
    random, paths = np.random.default_rng(0), []
    for protein in (human, lamprey):
        places = 35.0 * np.array(list(np.ndindex(3, 2, 2)))[:11, None]
        atoms = (protein.coordinates + places).reshape(-1, 3)[:1500] + random.normal(0, 0.2, (1500, 3))
        paths.append(Path(cache) / f"{protein.name}.pdb")
        paths[-1].write_text(pdb_text(jp.Protein("long", (protein.sequence * 11)[:1500], atoms)))
    run = timed([*JAXPHYLO, "align", *paths, "--json"], JAXPHYLO_CACHE_DIR=cache)
    print(f"1,500 residues: {json.loads(run.output)['status']}, {run.seconds:.0f} s, {run.peak_mb:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ["pairs", "long"]:
            globals()[part](folder)
