"""The figures that a config asks for, and the numbers in them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.inference.hypotheses import LEVEL
from jaxphylo.sweeps.config import Config, check_keys

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame, Series

ONE_FOR_EACH_ROW = ("points", "bars", "intervals", "trees")
KINDS = ("median", "mean", "coverage", "undetermined", "significant", "information", *ONE_FOR_EACH_ROW)
DEFAULT_NAME = "summary"


@dataclass(frozen=True)
class FigureSpec:
    """One [[figure]] of a config, whose keys docs/sweeps.md describes."""

    y: tuple[str, ...] = ()
    x: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    kind: str = "median"
    name: str = ""
    title: str = ""
    log: str = ""
    share: str = ""
    against: str = ""


def figure_specs(config: Config, headline: tuple[str, ...]) -> list[FigureSpec]:
    """Read the config's figures. The default has the `headline` columns across the grid, or file by file."""
    tables, axes = config.table.get("figure"), config.axes
    if tables is None:
        # The x axis is one that every setting has, and all else that varies gets its own colour.
        varied = [*axes, "case"] if "case" in config.table else axes
        x = tuple(name for name in varied if all(name in each.columns for each in config.settings))[:1]
        kind = "trees" if config.analysis == "distances" and config.files else "median" if x else "intervals"
        by = tuple(name for name in varied if kind == "trees" or name not in x)
        return [FigureSpec(headline, x, by, kind, DEFAULT_NAME)]
    if not isinstance(tables, list):
        raise InputError("write each figure as a table [[figure]].")
    specs = []
    for number, table in enumerate(tables, start=1):
        check_keys(table, [each.name for each in fields(FigureSpec)], "a [[figure]]")
        values: dict[str, Any] = {"name": f"figure{number}", "y": headline}
        for key, value in table.items():
            items = value if isinstance(value, list) else [value]
            values[key] = tuple(map(str, items)) if key in ("x", "y", "by") else str(value)
        specs.append(spec := FigureSpec(**values))
        check_keys({spec.kind: None}, KINDS, "a figure's kind")
        on_grid = [name for name in spec.x + spec.by if name.startswith(("simulate.", "options."))]
        check_keys(dict.fromkeys(on_grid), axes, "[grid]")
    return specs


def summary(spec: FigureSpec, results: "DataFrame") -> "DataFrame":
    """Tabulate each mark of a figure, with the columns y, by, x, value, low, high and n."""
    import pandas as pd

    results = results[results.status != "failed"]
    ys = ("tree",) if spec.kind == "trees" else spec.y
    needed = [name for y in ys for name in (f"true_{y}", f"{y}_low")] if spec.kind == "coverage" else []
    check_keys(dict.fromkeys([*ys, *spec.x, *spec.by, *needed]), list(results.columns), "the table")
    x = results[list(spec.x or ["name"])].bfill(axis=1).iloc[:, 0]
    if spec.kind == "information" and x.dtype.kind not in "fiu":
        raise InputError("a figure of information needs the number of sites as its x.")
    keys = pd.DataFrame({"by": _joined(results, spec.by), "x": x})
    parts = []
    for y in ys:
        ends = {end: pd.to_numeric(results.get(f"{y}_{end}", np.nan)) for end in ("low", "high")}
        values = results[y] if y == "tree" else pd.to_numeric(results[y], errors="coerce")
        marks = keys.assign(value=values, **ends, n=1)
        if spec.against:
            marks = _against(marks, results, spec.against)
        elif spec.kind not in ONE_FOR_EACH_ROW:
            marks = _grouped(marks.assign(truth=results.get(f"true_{y}", np.nan)), spec.kind, bool(spec.x))
        parts.append(marks.assign(y=y))
    loss = ["loss"] if spec.kind == "information" else []
    return pd.concat(parts, ignore_index=True)[["y", "by", "x", "value", "low", "high", "n", *loss]]


def _joined(results: "DataFrame", columns: Sequence[str]) -> "Series":
    """Join each row's values in these columns into one label."""
    if not columns:
        return results.assign(label="").label
    return results[list(columns)].apply(lambda row: ", ".join(map(str, row.dropna())), axis=1)


def _against(marks: "DataFrame", results: "DataFrame", case: str) -> "DataFrame":
    """Replace x by the same job's value in another case."""
    check_keys({case: None}, list(results.get("case", [])), "[[case]]")
    own = results[results.case == case].dropna(axis=1, how="all")
    jobs = _joined(results, [name for name in own if "." in name or name in ("file", "replicate")])
    theirs = dict(zip(jobs[own.index], marks.value[own.index], strict=True))
    return marks.assign(x=jobs.map(theirs))[results.case != case]


def _grouped(marks: "DataFrame", kind: str, has_x: bool) -> "DataFrame":
    """Aggregate marks: a median with its quartiles, or a mean or proportion with two standard errors."""
    if kind == "coverage":
        covered = (marks.low <= marks.truth) & ~(marks.high < marks.truth)
        marks = marks.assign(value=(covered * 1.0).where(marks.low.notna() & marks.truth.notna()))
    elif kind == "undetermined":
        marks = marks.assign(value=marks.value.isna() * 1.0)
    elif kind == "significant":
        marks = marks.assign(value=(marks.value < LEVEL) * 1.0)
    groups = marks.assign(x=marks.x if has_x else "all").groupby(["by", "x"], sort=False, dropna=False).value
    if kind in ("median", "information"):
        table = groups.agg(
            value="median", low=lambda v: v.quantile(0.25), high=lambda v: v.quantile(0.75), n="count"
        )
    else:
        table = groups.agg(value="mean", error="sem", n="count")
        table = table.assign(low=table.value - 2 * table.error, high=table.value + 2 * table.error)
    table = table.reset_index()
    if kind == "information":
        # Fit value = c/√x by least squares, and compare each c with the first group's.
        terms = table.assign(top=table.value * table.x**-0.5, bottom=1 / table.x).groupby("by", sort=False)
        constants = terms.top.sum() / terms.bottom.sum()
        table = table.assign(loss=table.by.map(1 - (constants.iloc[0] / constants) ** 2))
    return table


def draw(spec: FigureSpec, marks: "DataFrame") -> "Figure":
    """Draw a figure from the marks that `summary` tabulated."""
    from jaxphylo.report.plots.sweep import plot_marks

    x = (f"{{y}}, {spec.against}",) if spec.against else spec.x
    kind = "points" if spec.against else spec.kind
    return plot_marks(marks, kind, x, spec.by, spec.title, spec.log, spec.share)
