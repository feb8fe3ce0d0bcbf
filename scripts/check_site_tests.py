"""FEL and MEME on real genes, beside HyPhy's.

python scripts/check_site_tests.py [--keep FOLDER] [--kept-only] [GENE ...]

HyPhy's runs take half an hour. They are kept in FOLDER/GENE/fel and FOLDER/GENE/meme, and not repeated.
Where a site's statistic differs, both programs' optima are evaluated again by SciPy's matrix exponential.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import hyphy
from selection_genes import GENES, LYSIN, with_clade

from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.runtime.scheduler import run
from jaxphylo.sequences.fitting.gene_fits import GeneFits
from jaxphylo.sequences.options import Options
from jaxphylo.sequences.selection.site_fits import VariableSites
from jaxphylo.sequences.selection.site_tests import fel, fel_optima, meme, meme_optima
from jaxphylo.sequences.selection.tests import TESTS as DEFINITIONS

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from site_twins import site_lnl

# Statistics that agree, and optima that are the same.
CLOSE, SAME = 0.2, 0.02
# Each test, its optima, and the columns of HyPhy's statistic and p.
TESTS = {"fel": (fel, fel_optima, 3, 4), "meme": (meme, meme_optima, 5, 6)}


def analysed(alignment, tree, test):
    ((problem, best, _),) = yield from GeneFits(alignment, tree).search([Options(model="MG94")])
    return problem, best.point, (yield from test(problem, best.point))


def gains(method: str, problem, point, table: np.ndarray, differing: np.ndarray) -> np.ndarray:
    """How much higher our null and alternative are than HyPhy's, at each of these sites."""
    sites = VariableSites.of(problem, point)
    optima = run(TESTS[method][1](sites))
    values = np.array([[sites.by_site(column) for column in each.values.T] for each in optima])
    found = []
    for site, row in zip(differing, table[differing], strict=True):
        ours = np.array([site_lnl(problem, point, site, *each) for each in values[..., site]])
        if method == "fel":
            theirs = [site_lnl(problem, point, site, *each) for each in (row[[2, 2]], row[:2])]
        else:
            alternative = site_lnl(problem, point, site, row[0], row[3], 0, row[1], row[4])
            # HyPhy reports no null's values, and with a statistic of zero it has fitted no null.
            theirs = [alternative - row[5] / 2 if row[5] else ours[0], alternative]
        found.append(ours - theirs)
    return np.reshape(found, (-1, 2))


def compare(gene, method: str, folder: Path) -> None:
    (alignment, tree), (test, _, statistic, p) = with_clade(gene), TESTS[method]
    report = hyphy(method, alignment, tree, folder)
    table = np.array(report["MLE"]["content"]["0"])
    run(analysed(alignment, tree, test))  # Compile first.
    began = time.process_time()
    problem, point, ours = run(analysed(alignment, tree, test))
    seconds = time.process_time() - began
    differing = np.flatnonzero(np.abs(ours.statistic - table[:, statistic]) > CLOSE)
    with np.errstate(divide="ignore"):
        higher = gains(method, problem, point, table, differing)
    is_better = (higher.min(1) > -SAME) & (higher.max(1) > SAME)
    by_null = is_better & (higher[:, 0] > higher[:, 1])
    rejected = sum(DEFINITIONS[method.upper()].reference.p(each) < 0.05 for each in ours.statistic)
    cells = [
        gene.path.stem,
        method.upper(),
        len(table),
        f"{1 - len(differing) / len(table):.1%}",
        by_null.sum(),
        (is_better & ~by_null).sum(),
        ", ".join(str(site + 1) for site in differing[~is_better]) or "none",
        f"{rejected}, {(table[:, p] < 0.05).sum()}",
        f"{seconds:.2f}, {report['seconds']:.0f}",
    ]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    genes = {gene.path.stem: gene for gene in (*GENES, LYSIN)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--kept-only", action="store_true", help="skip what HyPhy has not finished")
    parser.add_argument("genes", nargs="*", default=list(genes))
    options = parser.parse_args()
    reuse_freed_memory()
    print(
        f"| Gene | Test | Sites | Within {CLOSE} | Our null is higher | Our alternative is higher "
        "| Other sites | p < 0.05: ours, HyPhy's | Processor seconds: ours, HyPhy's |\n" + "|---" * 9 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for method in TESTS:
            for name in options.genes:
                folder = (options.keep or Path(scratch)) / name / method
                if not options.kept_only or (folder / "seconds").exists():
                    compare(genes[name], method, folder)
