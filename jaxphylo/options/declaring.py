"""How an option is declared, and how a function shows the options that it takes."""

import difflib
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from jaxphylo.core.checks import check_flags

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class About(NamedTuple):
    """What an option's declaration says besides its name, type and default. See `option`."""

    help: str
    python: str
    metavar: str | None
    flags: tuple[str, ...]
    repeated: bool


def option(
    default: Value,
    help: str,
    *,
    python: str = "",
    metavar: str | None = None,
    flags: tuple[str, ...] = (),
    repeated: bool = False,
) -> Value:
    """Declare a field of an `OptionGroup`.

    Args:
        default: The default, in Python and on the command line.
        help: The text for docstrings and `--help`, where a `name` in backticks becomes --name.
        python: Further text, for docstrings only.
        metavar: The value's name in `--help`. One such as NAME=VALUE is parsed into a dictionary of numbers.
        flags: The spellings on the command line, if not the field's name.
        repeated: Whether the command line may give it more than once.
    """
    return field(default=default, metadata={"about": About(help, python, metavar, flags, repeated)})


@dataclass(frozen=True)
class OptionGroup:
    """Options that belong together. An analysis inherits the groups that it takes."""

    def __post_init__(self) -> None:
        check_flags(vars(self), {each.name: each.default for each in fields(self)})

    @classmethod
    def of(cls, given: "OptionGroup", **changes: object) -> Self:
        """Make this class's options from those that `given` also has, with any changes."""
        shared = {f.name: getattr(given, f.name) for f in fields(cls) if f.init and hasattr(given, f.name)}
        return cls(**shared | changes)


@dataclass(frozen=True)
class SeedOptions(OptionGroup):
    seed: int = option(0, "Fixes every random choice.")


@dataclass(frozen=True)
class ChainOptions(OptionGroup):
    chains: int = option(4, "The number of Markov chains.")
    ess: int = option(400, "The effective sample size that every parameter must reach.")


def python_help(declared: Field) -> str:
    """Return an option's text for docstrings and the API reference."""
    about: About = declared.metadata["about"]
    return f"{about.help} {about.python}".strip()


def takes(*groups: type[OptionGroup]) -> Callable[[Callable[Arguments, Value]], Callable[Arguments, Value]]:
    """Show these options in place of a function's `**options`, document them, and refuse any others.

    The function names an option itself only to let it be given by position.
    """
    options = {each.name: each for group in groups for each in fields(group)}

    def decorate(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        signature = inspect.signature(function)
        parameters = {name: p for name, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        for name, each in options.items():
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters.setdefault(
                name, inspect.Parameter(name, kind, default=each.default, annotation=each.type)
            )

        @wraps(function)
        def checked(*args: Any, **given: Any) -> Value:
            if unknown := [name for name in given if name not in parameters]:
                close = difflib.get_close_matches(unknown[0], parameters, 1)
                remedy = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(parameters)}."
                raise TypeError(f"{function.__name__}() has no option {unknown[0]!r}. {remedy}")
            return function(*args, **given)

        in_order = [options[name] for name in parameters if name in options]
        checked.__doc__ = _with_arguments(inspect.getdoc(function) or "", in_order)
        shown = signature.replace(parameters=[*parameters.values()])
        vars(checked).update(__signature__=shown, options=in_order)
        return checked

    return decorate


def _with_arguments(docstring: str, options: list[Field]) -> str:
    """Add the options to the docstring's Args, which only Raises may follow."""
    text, raises, rest = docstring.partition("\n\nRaises:")
    lines = [text if "\nArgs:" in text else f"{text}\n\nArgs:"]
    wrapper = textwrap.TextWrapper(100, " " * 4, " " * 8, break_on_hyphens=False)
    lines += [wrapper.fill(f"{each.name}: {python_help(each)}") for each in options]
    return "\n".join(lines) + raises + rest
