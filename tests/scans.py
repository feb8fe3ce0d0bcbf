"""Results of scans for selection, made up so that a report can be tested without any fit."""

import numpy as np

import jaxphylo as jp
from jaxphylo.core.estimates import Sites, Stretch
from jaxphylo.sequences.foreground import branch_name
from jaxphylo.sequences.result import FitResult
from jaxphylo.sequences.selection.result import SelectionResult, SelectionResults
from jaxphylo.sequences.selection.tests import TestOptions as Options
from jaxphylo.sequences.selection.verdicts import Robust

HOSTILE = (
    "<script>window.broken=1</script>",
    '"><img src=x onerror="window.broken=1">',
    "</textarea></title></svg></table>",
    "it's &amp; <!-- $x$",
)


def ladder(names):
    """Make an unrooted tree that adds one tip at a time."""
    count = len(names)
    parents = [count, *range(count, 2 * count - 2), 2 * count - 3, *range(count + 1, 2 * count - 2), -1]
    return jp.Tree.from_parents(parents, [*names, *[""] * (count - 2)], np.ones(len(parents)))


def alignment_of(names, codons=200):
    """Make sequences of lysine, in which the first has a tryptophan at site 100."""
    rows = dict.fromkeys(names, "AAA" * codons)
    rows[names[0]] = "AAA" * 99 + "TGG" + "AAA" * (codons - 100)
    return jp.Alignment.from_rows(rows, read_as="codons")


def provenance(test="M1a:M2a", each_branch=False, robust=True, **fitting):
    options = Options(test=test, each_branch=each_branch, robust=robust, fitting=fitting)
    return {"version": jp.__version__, "options": options.record()}


def gene(name, p, given, made, *, second=None, masked=False, freqs="f3x4", **fields):
    """Make a result with site 100 selected. It may have sites 20 to 30 of its second sequence masked."""
    codons = len(given.rows[0]) // 3
    stretches = (Stretch(given.names[1:2], 20, 30),) if masked else ()
    probability = np.where(np.arange(codons) == 99, 0.99, 0.1)
    fields = {"sites": Sites(probability, probability, probability, "K" * codons), "message": ""} | fields
    return SelectionResult(
        name,
        "converged",
        test=made["options"]["test"],
        alternative=FitResult(name, "converged", "", "M2a", given.describe(), freqs, -100.0),
        statistic=-2 * np.log(p),
        reference="χ² with 2 d.f.",
        p=p,
        verdict="selection",
        robust=second and Robust(second, 1.0, stretches, "misalignment" if second > 0.05 else ""),
        sequences=len(given.names),
        codons=codons,
        given=given,
        provenance=made,
        **fields,
    )


def branches(tree, strong):
    """Make a test of every branch, which rejects at the nodes in `strong`."""
    return tuple(
        {
            "branch": branch_name(tree, node),
            "merged": False,
            "omega": 9.0,
            "proportion": 0.1,
            "statistic": 1.0,
        }
        | dict.fromkeys(("p", "corrected_p", "robust_p"), 1e-9 if node in strong else 0.9)
        for node in range(len(tree.parents) - 1)
    )


def hostile_scan():
    """Make a scan and its tree, with markup in every name and message."""
    tree, given, made = ladder(HOSTILE), alignment_of(HOSTILE), provenance("aBSREL", foreground=HOSTILE[0])
    shared = {"foreground": HOSTILE[0], "message": HOSTILE[1], "notes": HOSTILE, "masked": True}
    genes = [
        gene(name, p, given, made, second=second, branches=branches(tree, [0] * (second < 0.05)), **shared)
        for name, p, second in zip(HOSTILE, (1e-10, 2e-5, 1e-9), (1e-10, 3e-4, 0.8), strict=False)
    ]
    genes += [gene(name, p, given, made) for name, p in (("gene10", 0.5), ("gene9", 0.25))]
    genes.append(SelectionResult(HOSTILE[3], "failed", HOSTILE[0], "aBSREL", provenance=made))
    return SelectionResults.corrected(genes), tree
