"""`codeml`: run one of codeml's control files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from jaxphylo.analysis.dataset import prepare
from jaxphylo.analysis.fitting import Solution, fit_gene
from jaxphylo.analysis.genes import Gene, stream_genes
from jaxphylo.analysis.omega_fitting import fit_omega_models
from jaxphylo.analysis.options import Options
from jaxphylo.analysis.page import Page
from jaxphylo.analysis.report import batch_remarks, sites_text, value_text
from jaxphylo.analysis.result import FitResult, FitResults
from jaxphylo.analysis.selection.tests import Reference
from jaxphylo.core.alignment import Alignment
from jaxphylo.core.errors import InputError
from jaxphylo.core.observations import encode
from jaxphylo.core.sites import find_stops, split_sites
from jaxphylo.core.states import codon_space, protein_space
from jaxphylo.core.wording import counted, naming
from jaxphylo.inference.tasks import Plan, together
from jaxphylo.io.control import NCBI_CODES, Control, read_control
from jaxphylo.models.substitution import reversible_model

# By `model` and `NSsites`: our name, and the parameter that `fix_omega` holds.
CODON_MODELS = {
    (0, 0): ("M0", "omega"),
    (0, 1): ("M1a", None),
    (0, 2): ("M2a", "omega2"),
    (0, 3): ("M3", None),
    (0, 7): ("M7", None),
    (0, 8): ("M8", "omega_s"),
    (1, 0): ("free-ratios", None),
    (2, 0): ("branch", "omega"),
    (2, 2): ("branch-site", "omega2"),
}
NULLS = {"M8": "M8a", "branch-site": "branch-site-null"}
BUNDLED = {"wag.dat": "WAG", "lg.dat": "LG", "jones-dcmut.dat": "JTT"}
COMPARISONS = {("M0", "M3"): Reference(4), ("M1a", "M2a"): Reference(2), ("M7", "M8"): Reference(2)}


class CodemlResults(FitResults):
    """One fit for each data set, tree and model, in codeml's order."""

    def _page(self) -> Page:
        lines = []
        for name, group in groupby(self, lambda fit: fit.name):
            fits = {fit.model: fit for fit in group if fit.lnL is not None}
            lines += ["", f"{name}: {next(iter(fits.values())).data}"] if fits else []
            for fit in fits.values():
                lines += _fit_lines(fit)
            for (null, alternative), reference in COMPARISONS.items():
                if null in fits and alternative in fits:
                    statistic = max(2 * ((fits[alternative].lnL or 0) - (fits[null].lnL or 0)), 0)
                    lines.append(
                        f"{null} against {alternative}: 2ΔlnL = {statistic:.3f}, p = "
                        f"{reference.p(statistic):.3g} ({reference})"
                    )
        # A data set that fails does so once for each model.
        return Page(counted(len(self), "fit"), [], list(dict.fromkeys(batch_remarks(self))), verbatim=lines)


def _fit_lines(fit: FitResult) -> list[str]:
    values = [
        f"{name} {value_text(e)}" + (f" ± {e.se:.3g}" if e.se else "") for name, e in fit.parameters.items()
    ]
    values += [] if fit.omega_undetermined else [f"tree length {fit.tree_length:.5g}"]
    lines = [", ".join(values[first : first + 6]) for first in range(0, len(values), 6)]
    for key, label in (("proportion", "p: "), ("omega", "w: "), ("foreground_omega", "fg:")):
        if fit.classes and key in fit.classes[0]:
            lines.append(label + "".join(f" {each[key]:9.5f}" for each in fit.classes))
    lines += [sites_text(fit.sites)] * bool(fit.sites)
    return [f"{fit.model}: lnL = {fit.lnL:.6f}, {fit.status}", *(f"    {line}" for line in lines)]


def codeml(control: str | os.PathLike[str], *, seed: int = 0) -> CodemlResults:
    """Run a control file of PAML's codeml. A setting that is not implemented is refused by name."""
    return CodemlResults(CodemlRun(read_control(control), seed).fits())


class CodemlRun:
    """Making one checks that the settings suit each other. `names` has each fit's data set and model."""

    def __init__(self, control: Control, seed: int = 0) -> None:
        source, self.settings, self.genes = control
        with naming(source):
            self.models = [_options(self.settings, sites, seed) for sites in self.settings["NSsites"]]
        self.names = [
            f"{alignment.name}.{options.name}" for alignment, _ in self.genes for options in self.models
        ]

    def fits(self) -> Iterator[FitResult]:
        def failed(fit: FitResult) -> Sequence[FitResult]:
            return [replace(fit, model=options.name) for options in self.models]

        alignments, trees = map(list, zip(*self.genes, strict=True))
        for fits in stream_genes(
            self._fit, alignments, trees, self.models[0], None, failed if len(trees) > 1 else None
        ):
            yield from fits

    def _fit(self, gene: Gene) -> Plan[Sequence[FitResult]]:
        assert gene.tree
        alignment, models = _cleaned(gene.alignment, self.settings), self.models
        if self.settings["fix_omega"] and models[0].varies == "branch":
            last = prepare(alignment, gene.tree, models[0]).groups.names[-1]
            models = [replace(models[0], fix={**models[0].fixed, f"omega_{last}": self.settings["omega"]})]
        varying = [options for options in models if options.varies]
        plans: list[Plan[Any]] = [
            fit_gene(alignment, gene.tree, each, None, gene.devices) for each in models if not each.varies
        ]
        others, *plain = yield from together(
            [fit_omega_models(alignment, gene.tree, varying, None, gene.devices), *plans]
        )
        solutions: list[Solution] = [(others if options.varies else plain).pop(0) for options in models]
        return [each.result for each in solutions]


def _options(settings: dict[str, Any], sites: int, seed: int) -> Options:
    model, listed = settings["model"], len(settings["NSsites"]) > 1
    fixed: dict[str, float] = {}
    given = {"code": NCBI_CODES[settings["icode"]], "fix_branches": settings["fix_blength"] == 2}
    given |= {"se": "scores" if settings["getSE"] else "none", "seed": seed}
    if settings["alpha"] or not settings["fix_alpha"]:
        given["gamma"] = settings["ncatG"]
        fixed |= {"alpha": settings["alpha"]} if settings["fix_alpha"] and settings["ncatG"] > 1 else {}
    if settings["seqtype"] == 1:
        if (model, sites) not in CODON_MODELS:
            raise InputError(
                f"model = {model} with NSsites = {sites} is not implemented on codons. See the manual's "
                f"page on codeml."
            )
        name, omega = CODON_MODELS[model, sites]
        given["freqs"] = ("equal", "f1x4", "f3x4", "f61")[settings["CodonFreq"]]
        if sites in (3, 7, 8) and not listed:  # In a list, codeml sets the numbers of classes itself.
            given["omega_classes"] = settings["ncatG"]
        if "gamma" in given and name != "M0":
            raise InputError(f"alpha is not implemented with {name}. Set fix_alpha = 1 and alpha = 0.")
    elif sites or model == 4:
        raise InputError(f"NSsites = {sites} is not implemented on proteins. Use `jaxphylo selection`.")
    else:
        name, omega = _protein_model(model, settings["aaRatefile"]), "omega" if model == 5 else None
        given["freqs"] = ("equal", "observed", "model", "observed", "", "amino", "amino")[model]
        given["se"] = "hessian" if model == 5 and not settings["getSE"] else given["se"]
    has_kappa = settings["seqtype"] == 1 or model >= 5
    fixed |= {"kappa": settings["kappa"]} if settings["fix_kappa"] and has_kappa else {}
    if settings["fix_omega"] and (settings["seqtype"] == 1 or omega) and (name != "M1a" or listed):
        if not omega or listed:
            raise InputError(
                f"fix_omega = 1 is not implemented with {'a list of NSsites' if listed else name}. Set "
                f"it to 0."
            )
        if name in NULLS and settings["omega"] == 1:
            name = NULLS[name]
        elif name != "branch":
            fixed[omega] = settings["omega"]
    return Options(name, fix=fixed, **given)


def _protein_model(model: int, file: str) -> Any:
    if model < 2:
        return reversible_model(("Poisson", "Proportional")[model], protein_space(), 1 - np.eye(20))
    if model >= 5:
        return "M0" if model == 5 else "M6"
    if not os.path.exists(file) and Path(file).name not in BUNDLED:
        raise InputError(
            f"aaRatefile = {file} cannot be found. Give the path of a .dat file, or one of "
            f"{', '.join(BUNDLED)}."
        )
    return Path(file) if os.path.exists(file) else BUNDLED[Path(file).name]


def _cleaned(alignment: Alignment, settings: dict[str, Any]) -> Alignment:
    """codeml drops any column with a stop and, under `cleandata`, with a gap or an ambiguity.

    Here they are blanked, which gives the same likelihood and keeps the input's site numbers.
    """
    code, codons = NCBI_CODES[settings["icode"]], settings["seqtype"] != 2
    data = encode(alignment, codon_space(code) if codons else protein_space(), code=code, mask_stops=True)
    dropped = np.any(
        find_stops(split_sites(alignment.names, alignment.rows, alignment.kinds), code), axis=(0, 1)
    )
    if settings["cleandata"]:
        dropped |= (data.sets.sum(1) > 1)[data.codes].any(0)
    if dropped.all():
        raise InputError(
            f"{alignment.source}: every column has a gap, a stop or an ambiguity. Set cleandata = 0."
        )
    if dropped.any():
        # A row has three letters for each site, or one if it is a protein.
        rows = tuple(
            "".join(np.where(np.repeat(dropped, len(row) // len(dropped)), "-", list(row)))
            for row in alignment.rows
        )
        why = "a gap, a stop or an ambiguity" if settings["cleandata"] else "a stop codon"
        note = f"Left out {counted(int(dropped.sum()), 'column')} with {why}. Sites keep the input's numbers."
        alignment = replace(alignment, rows=rows, as_written=rows, notes=(*alignment.notes, note))
    return alignment.translate(code) if settings["seqtype"] == 3 else alignment
