"""What an estimate of ω rests on, and how far it can be trusted where some sequences are proteins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxphylo.core.alignment import Alignment
from jaxphylo.core.estimates import Estimate
from jaxphylo.sequences.dataset import Dataset
from jaxphylo.sequences.from_proteins.donors import Donors
from jaxphylo.sequences.result import FitResult

REMEDY = "Add codon sequences for three or more species, or give `jaxphylo fit --donors` other genes' codons."


class Evidence(NamedTuple):
    """What an estimate of ω rests on.

    `from_proteins` means that neither codons nor donors inform some ω. `is_mixed` means two or more codon
    sequences among proteins, and `codons_alone` is their own fit. `doubt` says why the model fails its check.
    """

    donors: Donors | None = None
    from_proteins: bool = False
    is_mixed: bool = False
    codons_alone: FitResult | None = None
    doubt: str | None = None

    @property
    def needs_check(self) -> bool:
        """Whether proteins inform ω enough for the model to need its check."""
        return self.from_proteins or (self.is_mixed and not self.donors)

    @property
    def needs_intervals(self) -> bool:
        """Whether the proteins among codons may have moved ω so far that it must not stand alone."""
        return bool(self.doubt and not self.from_proteins)

    def widened(self, omegas: dict[str, Estimate]) -> tuple[dict[str, Estimate], str]:
        """Widen each ω's interval that must take in that of the codon sequences alone, and say why."""
        wider = {}
        for name, mixed in omegas.items():
            alone = self.codons_alone.parameters.get(name) if self.codons_alone else None
            if self.from_proteins or alone is None or mixed.low is None:
                continue
            if self.doubt or not (alone.low or 0) <= mixed.estimate <= (alone.high or np.inf):
                ends = [end for each in (mixed, alone) for end in (each.low, each.high) if end is not None]
                wider[name] = replace(mixed, low=min(ends), high=max(ends))
        cause = "The proteins and the codons disagree"
        if self.doubt:
            cause = "The model does not fit these sequences"
        return wider, f"{cause}, so ω's interval takes in that of the codon sequences alone."


def codon_sequences(dataset: Dataset) -> Alignment | None:
    """Return the codon sequences of a mixed alignment, if there are two."""
    data = dataset.observations
    chosen = np.flatnonzero(data.resolved & data.codes.any(1))
    return None if data.resolved.all() or len(chosen) < 2 else dataset.alignment.select(chosen)


def lacks_codons(dataset: Dataset) -> bool:
    """Tell whether some group of branches has no branch with codons on both its sides."""
    informed, groups = dataset.spanning_sites > 0, dataset.group_of_branch
    return set(groups[informed & dataset.between_resolved]) != set(groups[informed])
