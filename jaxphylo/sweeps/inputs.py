"""The files that a config names."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxphylo.analysis.examples import EXAMPLES, example, example_structures
from jaxphylo.core.errors import InputError
from jaxphylo.io.structures import split_chain
from jaxphylo.sweeps.config import Config, Table

PATH_KEYS = ("tree", "root", "freqs_from", "donors", "model", "reference")
EXAMPLE = "example:"


def located(config: Config, value: Any, key: str = "files") -> Any:
    """A path from the config's folder, or a bundled example.

    What names no file, such as a model, stays as it is.
    """
    if key == "donors" and isinstance(value, list):
        return [located(config, each, "donor") for each in value]
    if not isinstance(value, str):
        return value
    if value.startswith(EXAMPLE):
        if (name := value.removeprefix(EXAMPLE)) in EXAMPLES:
            alignment, tree = example(name)
            return tree if key == "tree" else alignment
        if name not in (structures := example_structures() | example_structures("cytochromes")):
            raise InputError(
                f"There is no example {name!r}. Choose from {', '.join([*EXAMPLES, *structures])}."
            )
        return structures[name]
    if key == "donors" and (matches := config.matching(value)) != [value]:
        return [located(config, each) for each in matches]
    if key == "model" and ":" in value and not os.path.exists(config.folder / value):
        name, _, folder = value.partition(":")
        return f"{name}:{config.folder / os.path.expanduser(folder)}"
    path = str(config.folder / os.path.expanduser(value))
    return path if key == "files" or os.path.exists(split_chain(path)[0]) else value


def with_paths(config: Config, section: Table) -> Table:
    return {key: located(config, value, key) if key in PATH_KEYS else value for key, value in section.items()}


def input_digests(config: Config) -> dict[str, str]:
    """Under each name as the config writes it.

    A file that cannot be read has an empty one, and fails its jobs.
    """
    named = {(file, "files") for file in config.files.values()}
    for setting in config.settings:
        for section in (setting.simulate or {}, setting.options):
            named |= {(section[key], key) for key in PATH_KEYS if isinstance(section.get(key), str)}
    named |= {(each, "files") for name, key in named if key == "donors" for each in config.matching(name)}
    return {
        name: "+".join(_digests(Path(split_chain(path)[0])))
        for name, key in sorted(named)
        if isinstance(path := located(config, name, key), str) and Path(path).is_absolute()
    }


def _digests(path: Path) -> Iterator[str]:
    for each in sorted(path.iterdir()) if path.is_dir() else [path]:
        if each.is_file() and os.access(each, os.R_OK):
            with each.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").hexdigest()
