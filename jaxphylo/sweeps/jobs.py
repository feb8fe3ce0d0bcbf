"""From a config's tasks to rows of the table."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import cache
from typing import Any

from jaxphylo.analysis.simulation.recipe import Recipe
from jaxphylo.analysis.simulation.simulate import Simulation, simulated
from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import naming
from jaxphylo.inference.batch import stream
from jaxphylo.inference.tasks import Plan
from jaxphylo.kernels.runtime import device_name
from jaxphylo.sweeps.analyses import ANALYSES, Align, Analysis, Case
from jaxphylo.sweeps.config import Config, Table, Task, check_keys, digest_of
from jaxphylo.sweeps.inputs import located, with_paths

RECIPE_KEYS = tuple(each.name for each in fields(Recipe) if each.init)
# Settings that differ only in these see the same simulated data, so they can be compared in pairs.
OBSERVATION_KEYS = ("mask", "discard")


class Worker:
    """Making one checks every setting."""

    def __init__(self, config: Config) -> None:
        self.config = config
        with naming(config.source):
            check_keys({config.analysis: None}, tuple(ANALYSES), "analysis")
            made = cache(self._make)
            self._texts = {digest_of(each): each for setting in config.settings for each in setting[1:]}
            self._recipes = [
                None if s.simulate is None else made(digest_of(s.simulate), True) for s in config.settings
            ]
            self.analyses: list[Analysis] = [made(digest_of(s.options), False) for s in config.settings]
            if not config.files and self._recipes[0] is None and ANALYSES[config.analysis].needs_data:
                raise InputError("there are no data. Give files, or a table [simulate].")
            _ = [each.reference for each in self.analyses if isinstance(each, Align) and config.files]

    def _make(self, digest: str, recipe: bool) -> Any:
        section: Any = self._texts[digest]
        check_keys(section, RECIPE_KEYS if recipe else section, "[simulate]" if recipe else "[options]")
        section = with_paths(self.config, section)
        return Recipe(**section) if recipe else ANALYSES[self.config.analysis](self.config.defaults | section)

    def records(self, tasks: Iterable[Task]) -> Iterator[Table]:
        """What is stored of each job, as it ends."""
        return (record for _, record in stream(map(self._record, tasks)))

    def _record(self, task: Task) -> Plan[Table]:
        record: Table = {"key": task.key, "device": device_name()}
        try:
            rows = yield from self._rows(task)
        except Exception as error:
            return record | failure(error)
        return record | {"rows": [{key: _storable(value) for key, value in row.items()} for row in rows]}

    def simulation(self, task: Task) -> Plan[Simulation | None]:
        if not (recipe := self._recipes[task.setting]):
            return None
        section = self.config.settings[task.setting].simulate or {}
        evolving = {key: value for key, value in section.items() if key not in OBSERVATION_KEYS}
        seed = (self.config.seed, int(digest_of(evolving), 16), task.replicate)
        return (yield from simulated(recipe, seed, f"replicate{task.replicate}"))

    def _rows(self, task: Task) -> Plan[list[Table]]:
        truth = {}
        if simulation := (yield from self.simulation(task)):
            truth = {f"true_{name}": value for name, value in simulation.parameters.items()}
            truth["true_tree_length"] = float(simulation.tree.lengths[:-1].sum())
        files = {label: located(self.config, file) for label, file in task.files.items()}
        # Unlabelled files go by their own names.
        given: Any = (
            files
            if self.config.analysis != "distances" or isinstance(self.config.table.get("files"), dict)
            else list(files.values())
        )
        rows = yield from self.analyses[task.setting].rows(Case(given, simulation, int(task.key[:15], 16)))
        return [row | truth for row in rows]


def failure(error: Exception) -> Table:
    return {
        "rows": [
            {"status": "failed", "message": str(error) if isinstance(error, InputError) else repr(error)}
        ]
    }


def _storable(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
