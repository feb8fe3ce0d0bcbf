"""`jaxphylo simulate`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jaxphylo.cli.options import Foreground, MaskStops, OmegaClasses, ReadAs, Seed, parse_fixed
from jaxphylo.cli.output import Output, json_line, with_progress
from jaxphylo.core.errors import InputError
from jaxphylo.io.files import Files

if TYPE_CHECKING:
    from jaxphylo.analysis.simulation.simulate import Simulation

OUR_FILES = re.compile(r"replicate\d+(\.fasta|/[^/]+\.(pdb|fasta))|truth/replicate\d+(\.[\w.]+|/[^/]+\.pdb)")


@dataclass(frozen=True)
class RecipeOptions:
    model: Annotated[str, Option(help="Any that fit takes, or CS2012 for structures.")] = "M0"
    parameters: Annotated[
        list[str] | None, Option("--set", "--fix", metavar="NAME=VALUE", help="A parameter; may be repeated.")
    ] = None
    sites: Annotated[int | None, Option(help="By default 300, or 150 residues of a structure.")] = None
    root: Annotated[str | None, Option(metavar="FILE", help="Start from this sequence or structure.")] = None
    tree: Annotated[str | None, Option(metavar="FILE", help="Else each replicate draws its own.")] = None
    taxa: Annotated[int, Option(help="The tips of a drawn tree.")] = 20
    trees: Annotated[str, Option(help="yule, birth-death or random.")] = "yule"
    extinction: Annotated[float, Option(help="For birth-death, the death rate over the birth rate.")] = 0.5
    tree_length: Annotated[float | None, Option(help="Scale the tree to this sum; 5 if it is drawn.")] = None
    tree_height: Annotated[float | None, Option(help="Or scale it to this height.")] = None
    tree_seed: Annotated[int | None, Option(help="Draw one tree for all replicates.")] = None
    gamma: Annotated[int | None, Option(metavar="K", help="Gamma rates in K classes.")] = None
    code: Annotated[int, Option(help="The NCBI number of the genetic code.")] = 1
    freqs: Annotated[str | None, Option(help="equal, or a scheme to count in --freqs-from.")] = None
    freqs_from: Annotated[str | None, Option(metavar="ALIGNMENT", help="Take frequencies from it.")] = None
    mask: Annotated[
        float, Option("--mask", "--translate", help="The share of rows reduced to amino acids.")
    ] = 0.0
    discard: Annotated[float, Option(help="The share of rows left with no data.")] = 0.0
    insert_between: Annotated[
        bool, Option("--insert-between", help="New atoms start between their neighbours.")
    ] = False
    foreground: Foreground = None
    omega_classes: OmegaClasses = None
    mask_stops: MaskStops = False
    read_as: ReadAs = None


def simulate(
    *,
    options: RecipeOptions,
    replicates: Annotated[int, Option(help="How many.")] = 1,
    seed: Seed = 0,
    output: Output,
) -> None:
    """Evolve sequences or structures along trees, and keep the truth."""
    from jaxphylo.analysis.simulation.recipe import Recipe
    from jaxphylo.analysis.simulation.simulate import stream_simulations
    from jaxphylo.io.structures import split_chain

    parsed: dict[str, Any] = {"parameters": parse_fixed(options.parameters, "set")}
    recipe = Recipe(**vars(options) | parsed)
    if not output.out and not output.as_json and (replicates > 1 or recipe.of_structures):
        raise InputError("Structures, or several replicates, need --out FOLDER or --json.")
    earlier = _earlier_files(output.out) if output.out else []
    output.claim(earlier, [options.root and split_chain(options.root)[0], options.tree, options.freqs_from])
    simulations = stream_simulations(recipe, replicates, seed)
    # An earlier run's files would pass for part of this one.
    output.write({}, earlier)
    for each in with_progress(simulations, replicates, "Simulating"):
        output.write(_files(each) if output.out else {})
        if output.as_json or not output.out:
            print(json_line(each.to_dict()) if output.as_json else each.alignment.fasta(), end="")
    if output.out and not output.as_json:
        print(
            f"{each}\n  Wrote {replicates:,} to {output.out}, with trees and ancestors in "
            f"{output.out / 'truth'}."
        )


def _earlier_files(folder: Path) -> list[str]:
    paths = (
        path for pattern in ("replicate*", "replicate*/*", "truth/**/*") for path in folder.glob(pattern)
    )
    names = (path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return sorted(filter(OUR_FILES.fullmatch, names))


def _files(each: "Simulation") -> Files:
    from jaxphylo.io.fasta import fasta_text
    from jaxphylo.io.structures import pdb_text
    from jaxphylo.io.tables import file_stems

    whole = each.to_dict()
    record = {key: whole[key] for key in ("parameters", "site_classes", "provenance")}
    files: Files = {
        f"{each.name}.fasta": each.alignment.fasta(),
        f"truth/{each.name}.nwk": each.tree.newick() + "\n",
        f"truth/{each.name}.complete.fasta": each.complete.fasta(),
        f"truth/{each.name}.ancestors.fasta": each.ancestors.fasta(),
        f"truth/{each.name}.json": json_line(record),
    }
    for folder, proteins in ((each.name, each.structures), (f"truth/{each.name}", each.ancestral_structures)):
        for stem, protein in zip(file_stems(proteins), proteins.values(), strict=True):
            if protein.coordinates is None:
                files[f"{folder}/{stem}.fasta"] = fasta_text([(protein.name, protein.sequence)])
            else:
                files[f"{folder}/{stem}.pdb"] = pdb_text(protein)
    return files
