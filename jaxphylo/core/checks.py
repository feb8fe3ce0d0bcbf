"""Checks of options, worded for the command line."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, SupportsFloat

from jaxphylo.core.errors import InputError

LARGEST_SEED = 2**63 - 1


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"--{option} {value}: not a choice here. Choose {', '.join(choices)}.")


def check_count(option: str, value: object, most: int, least: int = 0, dashes: str = "--") -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{dashes}{option} {value}: give a whole number from {least} to {most}.")


def check_flags(values: Mapping[str, object], defaults: Mapping[str, object]) -> None:
    """Refuse a value that is no bool where its default is one: the text "false" would count as true."""
    for name, value in values.items():
        # NumPy's bool has this name too, and --help should not wait for NumPy.
        if isinstance(defaults.get(name), bool) and type(value).__name__ != "bool":
            raise InputError(f"{name} is true or false, without quotes, and not {value!r}.")


def as_mapping(option: str, value: object) -> Mapping[str, Any]:
    """Refuse anything but a dictionary or None, which becomes an empty one."""
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{option} takes a dictionary with the parameters' names as its keys.")
    return value or {}


def as_number(setting: str, value: object, low: float, high: float) -> float:
    """Convert any scalar, JAX's included, and refuse one outside the range."""
    if isinstance(value, SupportsFloat) and getattr(value, "shape", ()) == () and low <= float(value) <= high:
        return float(value)
    raise InputError(f"--{setting}={value}: give a number from {low:g} to {high:g}.")


def check_params(given: object, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse a pytree whose keys or shapes are not these. A misspelt key would change nothing."""
    listed = ", ".join(shapes) or "none"
    if not isinstance(given, Mapping):
        raise InputError(f"params must be a dictionary with the keys: {listed}.")
    if unknown := [key for key in given if key not in shapes]:
        raise InputError(f"params has {unknown[0]!r}, which is no free parameter. The keys are: {listed}.")
    for key, shape in shapes.items():
        if key not in given:
            raise InputError(f"params lacks {key!r}. Start from the params that came with the function.")
        value = given[key]
        found = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        if found != shape:
            raise InputError(
                f"params[{key!r}] has the shape {found}, not {shape}. For many values, use jax.vmap."
            )
