"""Turn the library's option classes into a command's options."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import Field, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxphylo.core.checks import check_count
from jaxphylo.core.errors import InputError
from jaxphylo.core.machine import MOST_THREADS, THREADS_VARIABLE, limit_thread_pools
from jaxphylo.options.declaring import About

Alignments = Annotated[
    list[str], Argument(help="Codons, proteins, rotamers or a mixture, in any common format.")
]
TreeFile = Annotated[
    str | None, Option(metavar="FILE", help="By default the alignment's own, else one is made.")
]
Threads = Annotated[
    int | None, Option(metavar="N", help="The cores to use. By default all that this job is allowed.")
]
# An option of any other type is given as text.
_PARSED_TYPES = (bool, int, float, int | None, float | None, Path | None)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each parameter that is a dataclass, and hand the command the dataclass.

    Every command also gets --threads.
    """
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}

    @wraps(command)
    def flattened(threads: int | None, **given: Any) -> None:
        if threads is not None:
            check_count("threads", threads, MOST_THREADS, least=1)
            os.environ[THREADS_VARIABLE] = str(threads)
        limit_thread_pools()
        built = {
            name: group(**{each.name: _parsed(each, given.pop(each.name)) for each in fields(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    flat, kind = [], inspect.Parameter.KEYWORD_ONLY
    for name, parameter in own.items():
        if name not in groups:
            flat.append(parameter.replace(kind=kind))
            continue
        for each in fields(groups[name]):
            flat.append(
                inspect.Parameter(each.name, kind, default=each.default, annotation=_annotation(each))
            )
    flat.append(inspect.Parameter("threads", kind, default=None, annotation=Threads))
    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return flattened


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _flags(declared: Field) -> tuple[str, ...]:
    return declared.metadata["about"].flags or (_flag(declared.name),)


def _annotation(declared: Field) -> object:
    """Describe an option to typer."""
    about: About = declared.metadata["about"]
    kind: object = declared.type if declared.type in _PARSED_TYPES else str | None
    text = re.sub(r"`(\w+)`", lambda name: _flag(name[1]), about.help)
    if about.repeated:
        kind, text = list[str] | None, f"{text} May be repeated."
    # Typer gives a bool a --no- form unless its flag is spelt out.
    flags = _flags(declared) if declared.default is False else about.flags
    return Annotated[kind, Option(*flags, metavar=about.metavar, help=text)]


def _parsed(declared: Field, value: Any) -> object:
    """Parse settings such as NAME=VALUE. Typer has parsed all else."""
    form = declared.metadata["about"].metavar or ""
    return Settings(_flags(declared)[0], value, form) if value and "=" in form else value


class Settings(dict[str, float | tuple[float, ...]]):
    """Numbers by name, from settings such as NAME=VALUE. A stored batch knows them as they were `typed`."""

    def __init__(self, flag: str, typed: list[str], form: str) -> None:
        self.typed = typed
        for setting in typed:
            name, _, text = map(str.strip, setting.partition("="))
            try:
                value = tuple(map(float, text.split(",", form.count(",")))) if "," in form else float(text)
            except ValueError:
                raise InputError(f"{flag} {setting}: write {form}, with numbers such as 2.5.") from None
            if name in self and self[name] != value:
                raise InputError(f"{flag} {name} is given two values. Keep one.")
            self[name] = value
