"""Leave-one-out accuracy of side chains, with each family kept out of the model's training."""

from pathlib import Path

import numpy as np
from train_rotamers import ALIGNMENTS, EXAMPLES, family

import jaxphylo as jp

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "rotamer"
RAM55 = f"RAM55:{DATA / 'ram55'}"


def scored_families() -> dict[str, jp.Alignment]:
    listed = {name: (DATA / f"{name}-nonredundant.txt").read_text().split() for name in ("ldh", "trypsins")}
    adk = [f"{path}:A" for path in sorted(DATA.glob("adk/*.gz"))]
    return {
        **{name: family(EXAMPLES, name, rows) for name, rows in listed.items()},
        "RuBisCO": jp.read_alignment(DATA / "ram55" / "Rubisco.alignment_rotaseq_1char.PHYLIP"),
        "globins": jp.rotamers(sorted(DATA.glob("globins/*.gz")), DATA / "globins" / "globins.mafft.fasta"),
        "adenylate kinases": jp.rotamers(adk, DATA / "adk" / "adk.mafft.fasta"),
        "cytochromes": family(EXAMPLES, "cytochromes"),
    }


def main() -> None:
    training = {name: family(EXAMPLES, name) for name in ALIGNMENTS}
    trees = {name: jp.sidechains(alignment).tree for name, alignment in training.items()}
    print(
        "| Family | Rows | ROT55 | RAM55 | with its frequencies | majority | nnc | mnn | relfreq | uniform |"
    )
    for name, alignment in scored_families().items():
        model, others = "ROT55", [other for other in training if other != name]
        if name in training:
            model = jp.train(
                [training[n] for n in others], [trees[n] for n in others], fix_branches=True
            ).model
        ours = jp.sidechains(alignment, model=model, leave_one_out=True)
        theirs, adapted = (
            jp.sidechains(alignment, ours.tree, RAM55, leave_one_out=True, fix_branches=True, freqs=freqs)
            for freqs in (None, "observed")
        )
        cells = [(ours, "model"), (theirs, "model"), (adapted, "model"), (ours, "majority")]
        cells += [(theirs, method) for method in ("nnc", "mnn", "relfreq", "uniform")]
        figures = " | ".join(
            f"{result.accuracy[key]:.3f} ({result.pooled[key]:.3f})" for result, key in cells
        )
        stated = np.mean([each.probability for each in ours.predictions if each.observed])
        print(
            f"| {name} | {len(ours.residues)} | {figures} | mean stated probability {stated:.3f}", flush=True
        )


if __name__ == "__main__":
    main()
