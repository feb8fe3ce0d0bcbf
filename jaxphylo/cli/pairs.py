"""`jaxphylo align` and `jaxphylo distances`, which share their options."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jaxphylo.analysis.pairs.options import PairOptions
from jaxphylo.cli.options import AsJson, Fix, Force, Out, Seed, parse_fixed, parse_settings
from jaxphylo.cli.output import changed_files, claim_folder, json_line, with_progress, write_files

if TYPE_CHECKING:
    from jaxphylo.analysis.pairs.distances import DistancesResult
    from jaxphylo.analysis.pairs.result import AlignResult

PAIR_FILES = (
    *("result.json", "parameters.tsv", "alignment.fasta", "residues.tsv", "draws.tsv", "superposed.pdb"),
    *("posteriors.png", "traces.png", "matches.png"),
)
FAMILY_FILES = ("result.json", "pairs.tsv", "distances.tsv", "tree.nwk", "tree.png")
CHECKPOINT = "checkpoint.jsonl"

Input = Annotated[str, Argument(help="A structure as FILE or FILE:CHAIN, or a sequence as FASTA.")]
Model = Annotated[str, Option(help="CS2012 is Challis and Schmidler's.")]
SequenceOnly = Annotated[bool, Option("--sequence-only", help="Leave the structures out.")]
StructureOnly = Annotated[bool, Option("--structure-only", help="Leave the sequences out.")]
Chains = Annotated[int, Option(help="The number of Markov chains.")]
Ess = Annotated[int, Option(help="The effective number of draws to reach.")]
Prior = Annotated[list[str] | None, Option(metavar="NAME=SHAPE,RATE", help="A gamma prior; may be repeated.")]
Centre = Annotated[bool, Option(help="Turn off only for chains simulated from the model.")]
AssumeRelated = Annotated[bool, Option("--assume-related", help="Sample even what looks unrelated.")]


def align(
    first: Input,
    second: Input,
    model: Model = PairOptions.model,
    sequence_only: SequenceOnly = False,
    structure_only: StructureOnly = False,
    chains: Chains = PairOptions.chains,
    ess: Ess = PairOptions.ess,
    fix: Fix = None,
    prior: Prior = None,
    centre: Centre = True,
    assume_related: AssumeRelated = False,
    alignment: Annotated[str | None, Option(metavar="FILE", help="Hold this alignment of the two.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    out: Out = None,
    force: Force = False,
) -> None:
    """The distance, alignment and superposition of two proteins, with their uncertainty."""
    from jaxphylo.analysis.pairs.inputs import usable

    settings = parse_fixed(fix), parse_settings("prior", prior, "NAME=SHAPE,RATE")
    options = PairOptions(
        model, sequence_only, structure_only, chains, ess, *settings, centre, assume_related, seed
    )
    proteins = usable(first, options), usable(second, options)
    if out:
        claim_folder(out, PAIR_FILES, force)

    from jaxphylo.analysis.pairs.align import align

    (result,) = with_progress(
        (align(*proteins, alignment=alignment, **vars(options)) for _ in "1"), 1, "Sampling"
    )
    if out:
        write_files(out, _pair_files(result), PAIR_FILES)
    print(json_line(result.to_dict()) if as_json else f"{result}\n", end="")


def distances(
    inputs: Annotated[list[str], Argument(help="Structures as FILE or FILE:CHAIN, and FASTA files.")],
    model: Model = PairOptions.model,
    sequence_only: SequenceOnly = False,
    structure_only: StructureOnly = False,
    chains: Chains = PairOptions.chains,
    ess: Ess = PairOptions.ess,
    fix: Fix = None,
    prior: Prior = None,
    centre: Centre = True,
    assume_related: AssumeRelated = False,
    join_undetermined: Annotated[
        bool, Option("--join-undetermined", help="Use means that are only the prior's too.")
    ] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
    out: Out = None,
    force: Force = False,
) -> None:
    """The distances among many proteins, and their tree. With --out, a rerun does only what is missing."""
    from jaxphylo.analysis.pairs.inputs import usable_family

    settings = parse_fixed(fix), parse_settings("prior", prior, "NAME=SHAPE,RATE")
    options = PairOptions(
        model, sequence_only, structure_only, chains, ess, *settings, centre, assume_related, seed
    )
    proteins = usable_family(inputs, options)

    from jaxphylo.analysis.pairs.distances import Family

    if out:
        claim_folder(out, FAMILY_FILES, force or (out / CHECKPOINT).exists())
    family = Family(proteins, options, out and out / CHECKPOINT)
    if out and family.missing:
        claim_folder(out, FAMILY_FILES, force)
    for _ in with_progress(family.work(), len(family.missing), "Pairs"):
        pass
    result = family.result(join_undetermined)
    if out:
        files = _family_files(result)
        claim_folder(out, changed_files(out, files, FAMILY_FILES), force)
        write_files(out, files, FAMILY_FILES)
    print(json_line(result.to_dict()) if as_json else f"{result}\n", end="")
    raise typer.Exit(int(result.status == "failed"))


def _pair_files(result: "AlignResult") -> dict[str, str | bytes]:
    from jaxphylo.io.fasta import fasta_text
    from jaxphylo.io.structures import pdb_text
    from jaxphylo.io.tables import tsv
    from jaxphylo.plot.figure import png
    from jaxphylo.plot.pair import plot_kinds

    return {
        "result.json": json_line(result.to_dict()),
        "parameters.tsv": tsv(result.parameter_rows()),
        "alignment.fasta": fasta_text(zip((p.name for p in result.proteins), result.alignment, strict=True)),
        "residues.tsv": tsv(result.column_rows()),
        **({"draws.tsv": tsv(result.draw_rows())} if result.draws else {}),
        **({"superposed.pdb": pdb_text(result.superposed())} if result.superposition else {}),
        **{f"{kind}.png": png(result.plot(kind)) for kind in plot_kinds(result)},
    }


def _family_files(result: "DistancesResult") -> dict[str, str | bytes]:
    from jaxphylo.io.tables import tsv
    from jaxphylo.plot.figure import png

    record = result.to_dict()
    matrix = [
        {"": name, **dict(zip(result.names, row, strict=True))}
        for name, row in zip(result.names, record["mean"], strict=True)
    ]
    return {
        "result.json": json_line(record),
        "pairs.tsv": tsv(result.pair_rows()),
        "distances.tsv": tsv(matrix),
        **({"tree.nwk": record["tree"] + "\n"} if result.tree else {}),
        "tree.png": png(result.plot()),
    }
