"""`jaxphylo fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from jaxphylo.cli.options import AsJson, Fix, Force, Out, Seed, parse_fixed
from jaxphylo.cli.output import claim_folder, json_line, with_progress, write_files

if TYPE_CHECKING:
    from jaxphylo.analysis.result import FitResults

SUMMARY_FILES = ("results.tsv", "results.jsonl", "results.png")
GENE_SUFFIXES = (".fitted.nwk", ".dN.nwk", ".branches.tsv")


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
    fix: Fix = None,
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
    seed: Seed = 0,
    as_json: AsJson = False,
    out: Out = None,
    force: Force = False,
) -> None:
    """Estimate omega, kappa and branch lengths, with 95% intervals."""
    from jaxphylo.io.alignments import alignment_name, read_alignment
    from jaxphylo.io.tables import file_stems
    from jaxphylo.io.trees import read_tree

    # Whatever can be refused without JAX is refused before it loads.
    fixed, batch = parse_fixed(fix), len(alignments) > 1
    inputs: list[Any] = alignments if batch else [read_alignment(alignments[0], read_as=read_as)]
    species = None if tree is None else read_tree(tree)
    stems = file_stems(map(alignment_name, alignments))
    if out:
        claim_folder(out, _file_names(stems), force)

    from jaxphylo.analysis.fit import stream_fits
    from jaxphylo.analysis.options import Options
    from jaxphylo.analysis.result import FitResults

    options = Options(model, freqs, code, gamma, fixed, fix_branches, se, mask_stops, read_as, restarts, seed)
    results = FitResults()
    for result in with_progress(stream_fits(inputs, species, options, donors, batch), len(inputs), "Fitting"):
        results.append(result)
        if as_json and not out:
            print(json_line(result.to_dict()), end="", flush=True)
    # Files first, since a reader of the output may close its pipe.
    if out:
        _write(out, results, stems)
    if not as_json:
        print(results if batch else results[0])
    elif out:
        print(_json_lines(results), end="")
    raise typer.Exit(int(any(result.status == "failed" for result in results)))


def _file_names(stems: list[str]) -> list[str]:
    return [*SUMMARY_FILES, *(stem + end for stem in stems for end in GENE_SUFFIXES)]


def _json_lines(results: "FitResults") -> str:
    return "".join(json_line(result.to_dict()) for result in results)


def _write(folder: Path, results: "FitResults", stems: list[str]) -> None:
    from jaxphylo.io.tables import tsv
    from jaxphylo.plot.figure import png

    table, lines, picture = SUMMARY_FILES
    files: dict[str, str | bytes] = {
        table: tsv([result.to_row() for result in results]),
        lines: _json_lines(results),
    }
    for result, stem in zip(results, stems, strict=True):
        fitted, dn_only, branches = (stem + end for end in GENE_SUFFIXES)
        name, tree = (dn_only, result.dn_tree) if result.omega_undetermined else (fitted, result.tree)
        if tree:
            files |= {name: tree.newick() + "\n", branches: tsv(result.branch_rows())}
    if len(results) == 1 or any(result.parameters for result in results):
        files[picture] = png(results[0].plot() if len(results) == 1 else results.plot())
    write_files(folder, files, _file_names(stems))
