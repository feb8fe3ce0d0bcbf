"""The files that a config names."""

import os
from itertools import chain
from pathlib import Path
from typing import Any

from jaxphylo.core.errors import InputError
from jaxphylo.core.wording import quoted
from jaxphylo.io.examples import EXAMPLES, example, example_structures
from jaxphylo.io.store import digest_of, path_digest
from jaxphylo.io.structures import split_chain
from jaxphylo.io.toml import TomlTable
from jaxphylo.options.sequences import without_parts
from jaxphylo.sweeps.config import MANIFEST, Config

PATH_KEYS = ("tree", "root", "freqs_from", "donors", "model", "reference")
EXAMPLE = "example:"


def located(config: Config, value: Any, key: str = "files") -> Any:
    """Resolve a config's value to a path or a bundled example. One that names no file stays as it is."""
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
    if key == "model" and (matrix := without_parts(value, config.folder)) not in (value, ""):
        return located(config, matrix, key) + value.removeprefix(matrix)
    if key == "model" and ":" in value and not os.path.exists(config.folder / value):
        name, _, folder = value.partition(":")
        return f"{name}:{config.folder / os.path.expanduser(folder)}"
    path = str(config.folder / os.path.expanduser(value))
    if key == "model" and os.path.exists(f"{path}/"):  # Such as the results of a sweep named after it.
        return value
    return path if key == "files" or os.path.exists(split_chain(path)[0]) else value


def with_paths(config: Config, section: TomlTable) -> TomlTable:
    """Resolve each value of [simulate] or [options] that may name a file."""
    return {key: located(config, value, key) if key in PATH_KEYS else value for key, value in section.items()}


def input_digests(config: Config) -> dict[str, str]:
    """Digest each input, under the config's name for it. An unreadable file gets "", and fails its jobs."""
    digests = {name: path_digest(path) for name, path in _paths(config).items()}
    # As a set too, since a new donor changes every job, where a new file of `files` only adds some.
    for key, value in _named(config):
        if key == "donors" and isinstance(donors := located(config, value, key), list):
            own = [path_digest(each) for each in donors if isinstance(each, str)]
            digests[f"the donors {quoted(str(value), 60)} ({digest_of(value)[:6]})"] = digest_of(own)
    return digests


def matched_donors(config: Config) -> set[str]:
    """List the donors that a pattern finds."""
    patterns = (value for key, value in _named(config) if key == "donors" and isinstance(value, str))
    return {name for pattern in patterns for name in config.matching(pattern) if name != pattern}


def default_folder(config: Config, name: str) -> Path:
    """Choose the output folder: `name`, unless inputs lie there and no sweep has begun there."""
    folder = Path(name)
    real = Path(os.path.realpath(folder))
    inputs = (Path(os.path.realpath(path)) for path in _paths(config).values())
    # An input may be a link to elsewhere.
    places = (Path(os.path.realpath(Path(path).parent)) for path in _paths(config).values())
    among_inputs = any(path.is_relative_to(real) for path in chain(inputs, places))
    is_taken = os.path.lexists(folder) and not folder.is_dir()
    unsuitable = is_taken or (among_inputs and not (folder / MANIFEST).exists())
    return Path(f"{name}-results") if unsuitable else folder


def _named(config: Config) -> list[tuple[str, object]]:
    """List each key of the config that may name files, with each of its values."""
    sections = (section for each in config.settings for section in (each.simulate or {}, each.options))
    values = {digest_of(key, s[key]): (key, s[key]) for s in sections for key in PATH_KEYS if key in s}
    return [*(("files", file) for file in config.files.values()), *values.values()]


def _paths(config: Config) -> dict[str, str]:
    """Find the file or folder that each of the config's names stands for."""
    paths: dict[str, object] = {}
    for key, value in _named(config):
        if key == "donors" and isinstance(value, str | list):
            names = config.matching(value) if isinstance(value, str) else value
            paths |= {name: located(config, name, "donor") for name in names if isinstance(name, str)}
        elif isinstance(value, str):
            path = located(config, without_parts(value, config.folder) if key == "model" else value, key)
            is_published = key == "model" and isinstance(path, str) and not os.path.isfile(path)  # noqa: PTH113
            paths[value] = path.partition(":")[2] if is_published else path
    files = {name: split_chain(path)[0] for name, path in sorted(paths.items()) if isinstance(path, str)}
    # What is not in the config's folder is read from the working one, if it is there.
    return {name: file for name, file in files.items() if Path(file).is_absolute() or os.path.exists(file)}
