"""The figures that a config asks for, and the numbers in them."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxphylo.core.errors import InputError
from jaxphylo.sweeps.config import Config, check_keys

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

KINDS = ("median", "mean", "coverage", "undetermined", "information", "points", "intervals", "trees")


@dataclass(frozen=True)
class FigureSpec:
    """See the manual's page on sweeps."""

    y: tuple[str, ...] = ()
    x: tuple[str, ...] = ()
    by: str = ""
    kind: str = "median"
    name: str = ""
    title: str = ""
    log: str = ""
    against: str = ""

    def columns(self) -> list[str]:
        return [name for name in (*self.y, *self.x, self.by) if name]


def figure_specs(config: Config, headline: tuple[str, ...]) -> list[FigureSpec]:
    """By default, the headline results across the grid, or file by file."""
    tables, axes = config.table.get("figure"), config.axes
    if tables is None:
        x, by, *_ = [*axes, *["case"] * ("case" in config.table), "", ""]
        kind = "trees" if config.analysis == "distances" and config.files else "median" if x else "intervals"
        return [FigureSpec(headline, (x,) * bool(x), by, kind, "results")]
    if not isinstance(tables, list):
        raise InputError("write each figure as a table [[figure]].")
    specs = []
    for number, table in enumerate(tables, start=1):
        check_keys(table, [each.name for each in fields(FigureSpec)], "a [[figure]]")
        values: dict[str, Any] = {"name": f"figure{number}", "y": headline}
        for key, value in table.items():
            values[key] = (
                tuple(map(str, value if isinstance(value, list) else [value]))
                if key in ("x", "y")
                else str(value)
            )
        specs.append(spec := FigureSpec(**values))
        check_keys({spec.kind: None}, KINDS, "a figure's kind")
        varied = {name: None for name in (*spec.x, spec.by) if name.startswith(("simulate.", "options."))}
        check_keys(varied, axes, "[grid]")
    return specs


def summary(spec: FigureSpec, results: "DataFrame") -> "DataFrame":
    """One row for each mark, with the columns y, by, x, value, low, high and n."""
    import pandas as pd

    results = results[results.status != "failed"]
    check_keys(
        dict.fromkeys(name for name in spec.columns() if spec.kind != "trees" or name == spec.by),
        list(results.columns),
        "the table",
    )
    x = results[list(spec.x or ["name"])].bfill(axis=1).iloc[:, 0]
    keys = pd.DataFrame({"by": results[spec.by] if spec.by else "", "x": x})
    parts = []
    for y in ("tree",) if spec.kind == "trees" else spec.y:
        ends = {end: pd.to_numeric(results.get(f"{y}_{end}", np.nan)) for end in ("low", "high")}
        marks = keys.assign(
            value=results[y] if y == "tree" else pd.to_numeric(results[y], errors="coerce"), **ends, n=1
        )
        if spec.against:
            marks = _against(marks, results, spec.against)
        elif spec.kind not in ("points", "intervals", "trees"):
            marks = _grouped(marks.assign(truth=results.get(f"true_{y}", np.nan)), spec.kind, bool(spec.x))
        parts.append(marks.assign(y=y))
    return pd.concat(parts, ignore_index=True)[
        ["y", "by", "x", "value", "low", "high", "n", *["loss"] * (spec.kind == "information")]
    ]


def _against(marks: "DataFrame", results: "DataFrame", case: str) -> "DataFrame":
    """x becomes the same job's value in another case."""
    check_keys({case: None}, list(results.get("case", [])), "[[case]]")
    jobs = results.get("file", results.name) + "/" + results.replicate.astype(str)
    theirs = dict(zip(jobs[results.case == case], marks.value[results.case == case], strict=True))
    return marks.assign(x=jobs.map(theirs))[results.case != case]


def _grouped(marks: "DataFrame", kind: str, has_x: bool) -> "DataFrame":
    """A median has its quartiles; a mean or a share has two standard errors on each side."""
    if kind == "coverage":
        marks = marks.assign(value=((marks.low <= marks.truth) & ~(marks.high < marks.truth)) * 1.0)
    elif kind == "undetermined":
        marks = marks.assign(value=marks.value.isna() * 1.0)
    groups = marks.assign(x=marks.x if has_x else "all").groupby(["by", "x"], sort=False).value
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
        sums = (
            table.assign(top=table.value * table.x**-0.5, bottom=1 / table.x)
            .groupby("by", sort=False)[["top", "bottom"]]
            .sum()
        )
        constants = sums.top / sums.bottom
        table = table.assign(loss=table.by.map(1 - (constants.iloc[0] / constants) ** 2))
    return table


def draw(spec: FigureSpec, marks: "DataFrame") -> "Figure":
    from jaxphylo.plot.sweep import plot_marks

    x = (f"{{y}}, {spec.against}",) if spec.against else spec.x
    return plot_marks(marks, "points" if spec.against else spec.kind, x, spec.by, spec.title, spec.log)
