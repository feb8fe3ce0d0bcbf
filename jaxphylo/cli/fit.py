"""`jaxphylo fit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from jaxphylo.cli.output import claim_folder, with_progress, write_file
from jaxphylo.core.errors import InputError

if TYPE_CHECKING:
    from jaxphylo.analysis.result import FitResults

SUMMARY_FILES = ("results.tsv", "results.jsonl", "results.png")
GENE_SUFFIXES = (".fitted.nwk", ".branches.tsv")


def fit(
    alignments: Annotated[list[str], Argument(help="Codons, proteins or both, in any common format.")],
    tree: Annotated[
        str | None, Option(metavar="FILE", help="By default the alignment's own, else neighbour joining.")
    ] = None,
    model: Annotated[str, Option(help="M0, M5, M6, JTT, WAG, LG, or a .toml or .dat file.")] = "M0",
    freqs: Annotated[
        str | None, Option(help="equal, f1x4, f3x4, f61, amino or observed. From codons the default is f3x4.")
    ] = None,
    code: Annotated[int, Option(help="The NCBI number of the genetic code.")] = 1,
    gamma: Annotated[int | None, Option(metavar="K", help="Gamma rates in K classes.")] = None,
    fix: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Hold a parameter; may be repeated.")
    ] = None,
    fix_branches: Annotated[bool, Option("--fix-branches", help="Hold the tree's branch lengths.")] = False,
    donors: Annotated[
        str | None, Option(metavar="FOLDER", help="Borrow dS from codon alignments of other genes.")
    ] = None,
    se: Annotated[
        str, Option(help="hessian, scores (as codeml), or none for the optimum alone.")
    ] = "hessian",
    mask_stops: Annotated[bool, Option("--mask-stops", help="Read stops inside a row as missing.")] = False,
    read_as: Annotated[
        str | None, Option(help="codons, protein or rotamers, if the letters mislead.")
    ] = None,
    restarts: Annotated[int, Option(help="Further climbs from random starts.")] = 0,
    seed: Annotated[int, Option(help="Fixes every random choice.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object for each alignment.")] = False,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Write tables, trees and a figure.")] = None,
    force: Annotated[bool, Option("--force", help="Overwrite files in --out.")] = False,
) -> None:
    """Estimate omega, kappa and branch lengths, with 95% intervals."""
    from jaxphylo.io.alignments import alignment_name, read_alignment
    from jaxphylo.io.tables import file_stems
    from jaxphylo.io.trees import read_tree

    # Whatever can be refused without JAX is refused before it loads.
    fixed, batch = _parse_fixed(fix or []), len(alignments) > 1
    inputs: list[Any] = alignments if batch else [read_alignment(alignments[0], read_as=read_as)]
    species = None if tree is None else read_tree(tree)
    stems = file_stems(map(alignment_name, alignments))
    if out:
        claim_folder(out, [*SUMMARY_FILES, *(stem + end for stem in stems for end in GENE_SUFFIXES)], force)

    from jaxphylo.analysis.fit import stream_fits
    from jaxphylo.analysis.options import Options
    from jaxphylo.analysis.result import FitResults

    options = Options(model, freqs, code, gamma, fixed, fix_branches, se, mask_stops, read_as, restarts, seed)
    results = FitResults()
    for result in with_progress(stream_fits(inputs, species, options, donors, batch), len(inputs), "Fitting"):
        results.append(result)
        if as_json:
            print(_json_line(result), end="", flush=True)
    if not as_json:
        print(results if batch else results[0])
    if out:
        _write(out, results, stems)
    raise typer.Exit(int(any(result.status == "failed" for result in results)))


def _parse_fixed(settings: list[str]) -> dict[str, float]:
    fixed: dict[str, float] = {}
    for setting in settings:
        name, _, text = map(str.strip, setting.partition("="))
        try:
            value = float(text)
        except ValueError:
            raise InputError(f"--fix {setting}: write NAME=VALUE, as in --fix kappa=2.5.") from None
        if fixed.setdefault(name, value) is not value and fixed[name] != value:
            raise InputError(f"--fix {name} is given two values. Keep one.")
    return fixed


def _json_line(result: Any) -> str:
    return json.dumps(result.to_dict(), allow_nan=False) + "\n"


def _write(folder: Path, results: "FitResults", stems: list[str]) -> None:
    from jaxphylo.io.tables import tsv
    from jaxphylo.plot.fit import png

    table, lines, picture = (folder / name for name in SUMMARY_FILES)
    write_file(table, tsv([result.to_row() for result in results]))
    write_file(lines, "".join(map(_json_line, results)))
    for result, stem in zip(results, stems, strict=True):
        newick, branches = (folder / (stem + end) for end in GENE_SUFFIXES)
        if result.tree:
            write_file(newick, result.tree.newick() + "\n")
            write_file(branches, tsv(result.branch_rows()))
    if len(results) == 1 or any(result.parameters for result in results):
        write_file(picture, png(results[0].plot() if len(results) == 1 else results.plot()))
