"""Parameter estimates and per-site posteriors, as plain values."""

import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxphylo.core.status import Record

if TYPE_CHECKING:
    from pandas import DataFrame


_SITE_COLUMNS = ("probability", "omega", "omega_sd")


@dataclass(frozen=True)
class Estimate:
    """A parameter's estimate, with its standard error and 95% interval.

    `low` is 0 and `high` is infinity where the interval is open. None means not computed.
    """

    estimate: float
    se: float | None = None
    low: float | None = None
    high: float | None = None
    fixed: bool = False

    @property
    def undetermined(self) -> bool:
        """Whether the interval is open at both ends."""
        return self.low == 0 and self.high == math.inf

    @classmethod
    def from_dict(cls, values: Record) -> "Estimate":
        is_open = values["low"] is not None and values["high"] is None
        return cls(**(values | {"high": math.inf} if is_open else values))

    def to_dict(self) -> Record:
        """Return plain values for JSON, with None for an open upper end."""
        return {key: None if value == math.inf else value for key, value in asdict(self).items()}


@dataclass(frozen=True, eq=False)
class Sites:
    """For each site: P(ω > 1), ω's posterior mean and sd, and the first sequence's amino acid.

    Under the branch-site model, they are the foreground's.
    """

    probability: Float[np.ndarray, " sites"]
    omega: Float[np.ndarray, " sites"]
    omega_sd: Float[np.ndarray, " sites"]
    residues: str

    @classmethod
    def from_rows(cls, rows: list[Record]) -> "Sites | None":
        """Rebuild the sites from what `rows` returned."""
        if not rows:
            return None
        probability, omega, omega_sd = (np.array([row[key] for row in rows]) for key in _SITE_COLUMNS)
        return cls(probability, omega, omega_sd, "".join(row["residue"] for row in rows))

    def rows(self) -> list[Record]:
        """Return a record for each site, numbered from 1."""
        values = np.column_stack([self.probability, self.omega, self.omega_sd]).round(5).tolist()
        return [
            {"site": site, "residue": residue} | dict(zip(_SITE_COLUMNS, row, strict=True))
            for site, (residue, row) in enumerate(zip(self.residues, values, strict=True), 1)
        ]

    def to_frame(self) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame(self.rows())
