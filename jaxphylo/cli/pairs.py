"""`jaxphylo align` and `jaxphylo distances`, which share their options."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from jaxphylo.cli.memory import reuse_freed_memory
from jaxphylo.cli.output import Output, json_line, with_progress
from jaxphylo.cli.resume import JobFiles, ResumableJobs, changed_options, option_digest
from jaxphylo.core.errors import InputError
from jaxphylo.core.status import Record
from jaxphylo.io.files import Files, distinct_names, png
from jaxphylo.io.store import outdated_note
from jaxphylo.io.tables import file_stems, tsv
from jaxphylo.options.structures import AlignOptions, DistancesOptions
from jaxphylo.structures.options import PairOptions

if TYPE_CHECKING:
    from jaxphylo.core.protein import Protein
    from jaxphylo.structures.family.result import DistancesResult
    from jaxphylo.structures.pair.result import AlignResult

PAIR_FILES = (
    *("result.json", "parameters.tsv", "alignment.fasta", "residues.tsv", "draws.tsv", "superposed.pdb"),
    *("superposed-core.pdb", "posteriors.png", "traces.png", "matches.png", "residues.png"),
)
FAMILY_FILES = ("result.json", "pairs.tsv", "distances.tsv", "tree.nwk", "tree.png")
CHECKPOINT = "checkpoint.jsonl"
_Others = list["Protein | str"]


def align(
    first: Annotated[str, Argument(help="A structure as FILE or FILE:CHAIN, or a sequence as FASTA.")],
    others: Annotated[list[str], Argument(help="One more, or many, each to be aligned with the first.")],
    *,
    options: AlignOptions,
    alignment: Annotated[str | None, Option(metavar="FILE", help="Fix the alignment of the two.")] = None,
    output: Output,
) -> None:
    """Estimate the distance, alignment and superposition of two proteins, with their uncertainty."""
    checked, several = PairOptions.of(options), len(others) > 1
    if alignment and several:
        raise InputError("--alignment fixes the alignment of one pair. Give only those two proteins.")
    reference, proteins = _read_proteins(first, others, checked)
    settings: list[object] = [changed_options(options, ignoring="posterior"), options.posterior]
    folders, jobs = _resumable_pairs(reference, proteins, settings, alignment, output)
    todo = jobs.todo if jobs else range(len(proteins))
    reuse_freed_memory()

    from jaxphylo.runtime.scheduler import in_order, stream
    from jaxphylo.structures.pair.align import aligned, stream_pairs
    from jaxphylo.structures.pair.result import FailedPair

    numbered: Iterable[tuple[int, AlignResult | FailedPair]] = (
        stream_pairs([(reference, proteins[number]) for number in todo], checked, options.posterior)
        if several
        else stream([aligned(reference, proteins[0], checked, options.posterior, alignment)])
    )
    numbered = with_progress(numbered, len(todo), "Aligning")
    failed, separator = False, "\n" if several else ""
    if not jobs:
        for result in in_order(numbered):
            output.show(result, separator)
            failed |= result.status == "failed"
        raise typer.Exit(int(failed))
    for place, result in numbered:
        line = json_line(result.to_dict())
        record = {"json": line, "text": f"{result}\n", "failed": result.status == "failed"}
        files = {"result.json": line, **({} if isinstance(result, FailedPair) else _pair_files(result))}
        jobs.add(todo[place], record, {folders[todo[place]] + name: each for name, each in files.items()})
    for stored in map(jobs.record, range(len(proteins))):
        print(stored["json"] if output.as_json else stored["text"] + separator, end="")
        failed |= stored["failed"]
    raise typer.Exit(int(failed))


def _read_proteins(first: str, others: list[str], options: PairOptions) -> tuple["Protein", _Others]:
    """Read proteins under distinct names. In a batch, an unusable one stays a path, to fail in its turn."""
    from jaxphylo.structures.inputs import usable

    read = {0: usable(first, options)}
    for place, given in enumerate(others, start=1):
        try:
            read[place] = usable(given, options)
        except InputError:
            if len(others) == 1:
                raise
    names = distinct_names([each.name for each in read.values()], [each.source for each in read.values()])
    named = {place: replace(each, name=name) for (place, each), name in zip(read.items(), names, strict=True)}
    return named[0], [named.get(place, given) for place, given in enumerate(others, start=1)]


def _resumable_pairs(
    reference: "Protein", proteins: _Others, settings: list[object], alignment: str | None, output: Output
) -> tuple[list[str], ResumableJobs | None]:
    """Return each pair's folder within --out, and the jobs stored there."""
    from jaxphylo.structures.inputs import name_of

    if not output.out:
        return [], None
    names = list(map(name_of, proteins))
    folders = [f"{stem}/" for stem in file_stems(names)] if len(proteins) > 1 else [""]
    jobs = [
        JobFiles(folder + name, getattr(each, "digest", ""), [folder + file for file in PAIR_FILES])
        for folder, name, each in zip(folders, names, proteins, strict=True)
    ]
    settings = [*settings, reference.name, reference.digest, option_digest(alignment)]
    sources = [alignment, *(p if isinstance(p, str) else p.source for p in (reference, *proteins))]
    return folders, ResumableJobs(output, "align", settings, jobs, sources)


def distances(
    inputs: Annotated[list[str], Argument(help="Structures as FILE or FILE:CHAIN, and FASTA files.")],
    *,
    options: DistancesOptions,
    output: Output,
) -> None:
    """Estimate the distances among many proteins, and their tree. With --out, a rerun resumes."""
    from jaxphylo.structures.inputs import usable_family

    checked, checkpoint = PairOptions.of(options), output.out and output.out / CHECKPOINT
    proteins = usable_family(inputs, checked)
    output.claim(() if checkpoint and checkpoint.exists() else FAMILY_FILES)

    from jaxphylo.structures.family.distances import Family

    family = Family(proteins, checked, checkpoint, options.shared_rates, output.force)
    output.claim(FAMILY_FILES if family.missing else ())
    if family.missing and family.outdated:
        print(outdated_note(family.outdated), file=sys.stderr)
    reuse_freed_memory()
    while family.missing:
        for _ in with_progress(family.work(), len(family.missing), "Pairs"):
            output.write({}, FAMILY_FILES)  # A kill must not leave the old tree beside new pairs.
    result = family.result(options.join_undetermined)
    if output.out and family.stored_version:
        files = _family_files(result)
        if not _same_family(output.out / "result.json", result.to_dict()):
            output.claim(FAMILY_FILES, why=", for other inputs or options")
        output.write({name: each for name, each in files.items() if not os.path.lexists(output.out / name)})
    elif output.out:
        output.rewrite(_family_files(result), FAMILY_FILES)
    output.show(result)
    raise typer.Exit(int(result.status == "failed"))


def _same_family(path: Path, result: Record) -> bool:
    """Tell whether a stored result has these proteins and distances, whichever version wrote it."""
    try:
        stored = json.loads(path.read_bytes())
        joined = [each["provenance"]["options"]["join_undetermined"] for each in (stored, result)]
        return joined[0] == joined[1] and all(stored[key] == result[key] for key in ("names", "mean"))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _pair_files(result: "AlignResult") -> Files:
    """Make the tables, structures and figures that this pair's result has the data for."""
    from jaxphylo.io.fasta import fasta_text
    from jaxphylo.io.structures import pdb_text

    files: Files = {
        "alignment.fasta": fasta_text(zip((p.name for p in result.proteins), result.alignment, strict=True)),
        "residues.tsv": tsv(result.column_rows()),
    }
    if result.parameters:
        files["parameters.tsv"] = tsv(result.parameter_rows())
    if result.draws:
        files["draws.tsv"] = tsv(result.draw_rows())
    if result.core_probabilities:
        files["superposed.pdb"] = pdb_text(result.superposed("aligned"))
        files["superposed-core.pdb"] = pdb_text(result.superposed("core"))
    elif result.superposition:
        files["superposed.pdb"] = pdb_text(result.superposed())
    return files | {f"{kind}.png": png(result.plot(kind)) for kind in result.plot_kinds}


def _family_files(result: "DistancesResult") -> Files:
    """Make the table of pairs, the matrix of distances, and the tree."""
    record = result.to_dict()
    rows = zip(result.names, record["mean"], strict=True)
    matrix = [{"": name, **dict(zip(result.names, row, strict=True))} for name, row in rows]
    return {
        "result.json": json_line(record),
        "pairs.tsv": tsv(result.pair_rows()),
        "distances.tsv": tsv(matrix),
        **({"tree.nwk": record["tree"] + "\n"} if result.tree else {}),
        "tree.png": png(result.plot()),
    }
