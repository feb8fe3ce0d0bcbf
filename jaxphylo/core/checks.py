"""Checks of options, worded for the command line."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from jaxphylo.core.errors import InputError

LARGEST_SEED = 2**63 - 1


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"--{option} {value}: not a choice here. Choose {', '.join(choices)}.")


def check_count(option: str, value: object, most: int, least: int = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"--{option} {value}: give a whole number from {least} to {most}.")


def check_flags(values: Mapping[str, object], defaults: Mapping[str, object]) -> None:
    """Where the default is true or false, so must the value be: the text "false" would count as true."""
    for name, value in values.items():
        # NumPy's own has this name too, and --help should not wait for NumPy.
        if isinstance(defaults.get(name), bool) and type(value).__name__ != "bool":
            raise InputError(f"{name} is true or false, without quotes, and not {value!r}.")


def as_mapping(option: str, value: object) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{option} takes a dictionary with the parameters' names as its keys.")
    return value or {}


def as_number(setting: str, value: Any, low: float, high: float) -> float:
    """From any scalar, JAX's included."""
    if (
        not hasattr(value, "__float__")
        or getattr(value, "shape", ()) != ()
        or not low <= float(value) <= high
    ):
        raise InputError(f"--{setting}={value}: give a number from {low:g} to {high:g}.")
    return float(value)
