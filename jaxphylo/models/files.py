"""A user's own model or state space, from PAML's .dat layout or from TOML."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path
from types import UnionType
from typing import TypeGuard

import numpy as np
from jaxtyping import Float

from jaxphylo.core.errors import InputError
from jaxphylo.core.states import AMINO_ACIDS, StateSpace, codon_space, protein_space, rotamer_space
from jaxphylo.core.wording import naming
from jaxphylo.io.text import read_text
from jaxphylo.io.toml import MAX_CHARACTERS, parse_toml
from jaxphylo.models.parameters import Parameter
from jaxphylo.models.rate_model import Exchangeabilities, state_space

BUNDLED_MODELS = {"JTT": "JTT.dat", "WAG": "WAG.dat", "LG": "LG.dat", "ROT55": "ROT55.toml"}
FORMAT = 1
MOST_PARAMETERS = 32
_KEYS = (
    "format", "name", "states", "ambiguity", "exchangeabilities", "frequencies", "parameters", "noise",
    "pseudocounts",
)  # fmt: skip


@cache
def read_empirical_model(name: str) -> Exchangeabilities:
    """Read one of the bundled models."""
    with as_file(files("jaxphylo") / "data" / BUNDLED_MODELS[name]) as path:
        return read_model(path)


def read_model(path: str | os.PathLike[str], code: int = 1) -> Exchangeabilities:
    """Read a model's file. A .dat file starts with a number, and TOML does not."""
    text, digest = read_text(path)
    words = text[:MAX_CHARACTERS].split()
    numbers = list(map(float, itertools.takewhile(_is_number, words)))
    with naming(os.fspath(path)):
        name = Path(path).stem
        model = _from_dat(numbers, name, code) if numbers else _from_toml(text, name, code)
    model.digest = digest
    return model


def _is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False


def _from_dat(numbers: list[float], name: str, code: int) -> Exchangeabilities:
    sizes = {}
    for space in (protein_space(), rotamer_space(), codon_space(code)):
        count = len(space.states)
        sizes[count] = count * (count + 1) // 2
        if len(numbers) == sizes[count]:
            rates, frequencies = _symmetric(numbers[:-count], count), _frequencies(numbers[-count:], count)
            return Exchangeabilities(name, space, rates, frequencies)
    expected = ", ".join(f"{size} for {count} states" for count, size in sizes.items())
    raise InputError(
        f"the file starts with {len(numbers)} numbers, but a lower triangle of exchangeabilities and "
        f"then the frequencies make {expected}. Complete it, or write a TOML model."
    )


def _from_toml(text: str, name: str, code: int) -> Exchangeabilities:
    """Make a model from a TOML file's text, checking every key."""
    table = parse_toml(text, "neither a PAML .dat file nor valid TOML")
    if table.get("format", FORMAT) != FORMAT:
        raise InputError(f"model format {table['format']!r} is not {FORMAT}. Upgrade jaxphylo.")
    _check_keys(table, _KEYS, "a model")
    space = state_space(table.get("states"), table.get("ambiguity", {}), code)
    count = len(space.states)
    rates = 1 - np.eye(count)
    if (rows := table.get("exchangeabilities")) is not None:
        if not _is_list_of(rows, list) or list(map(len, rows)) != list(range(1, count)):
            raise InputError(
                f"exchangeabilities must be the lower triangle: rows of 1 to {count - 1} numbers."
            )
        rates = _symmetric([value for row in rows for value in row], count)
    parameters = table.get("parameters", {})
    if not isinstance(parameters, dict) or len(parameters) > MOST_PARAMETERS:
        raise InputError(f"give at most {MOST_PARAMETERS} parameters, each as a table [parameters.NAME].")
    multipliers = {key: _multiplier(key, entry, space) for key, entry in parameters.items()}
    frequencies = _frequencies(table["frequencies"], count) if "frequencies" in table else None
    model = Exchangeabilities(str(table.get("name", name)), space, rates, frequencies, multipliers)
    return _with_readings(model, table.get("noise"), table.get("pseudocounts"))


def _with_readings(
    model: Exchangeabilities, noise: list[float] | None, pseudocounts: float | None
) -> Exchangeabilities:
    """Add a rotamer model's noise and pseudocounts."""
    if noise is None and pseudocounts is None:
        return model
    if model.space.kind != "rotamer" or model.frequencies is None or not model.frequencies.all():
        raise InputError(
            "noise and pseudocounts are for models of rotamers whose frequencies are all above 0."
        )
    if pseudocounts is not None and not (isinstance(pseudocounts, int | float) and 0 < pseudocounts < 1e100):
        raise InputError("pseudocounts must be a number above 0.")
    if noise is not None:
        if not _is_list_of(noise, int | float) or len(noise) != 20 or not all(0 <= v <= 1 for v in noise):
            raise InputError(f"noise must be 20 probabilities, in the order {AMINO_ACIDS}.")
        model.noise = np.array([noise[AMINO_ACIDS.index(each)] for each in model.space.amino_acids], float)
    model.pseudocounts = pseudocounts
    return model


def model_text(model: Exchangeabilities) -> str:
    """Write TOML for a model that has frequencies and no parameters."""

    def numbers(values: Iterable[float]) -> str:
        return f"[{', '.join(f'{value:.6g}' for value in values)}]"

    def text(value: str | Sequence[str]) -> str:
        # JSON's strings are TOML's too, but for DEL and surrogate pairs.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    space, rates = model.space, model.exchangeabilities
    kinds = {"protein": "protein", "codon": "codons", "rotamer": "rotamers"}
    lines = [
        f"format = {FORMAT}",
        f"name = {text(model.name)}",
        f"states = {text(kinds.get(space.kind, space.states))}",
        f"frequencies = {numbers(np.asarray(model.frequencies))}",
    ]
    if model.noise is not None:
        lines.append(f"noise = {numbers(model.noise[space.amino_acids.index(each)] for each in AMINO_ACIDS)}")
    if model.pseudocounts:
        lines.append(f"pseudocounts = {model.pseudocounts}")
    triangle = (f"  {numbers(rates[row, :row])}," for row in range(1, len(rates)))
    lines += ["exchangeabilities = [", *triangle, "]"]
    if space.ambiguity:
        lines.append("[ambiguity]")
        lines += [f"{text(symbol)} = {text(members)}" for symbol, members in space.ambiguity]
    return "\n".join(lines) + "\n"


def _check_keys(table: dict[str, object], known: tuple[str, ...], owner: str) -> None:
    if unknown := sorted(set(table) - set(known)):
        raise InputError(f"unknown key {unknown[0]!r}. The keys of {owner} are {', '.join(known)}.")


def _is_list_of(value: object, kind: type | UnionType) -> TypeGuard[list]:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _multiplier(name: str, entry: object, space: StateSpace) -> tuple[Parameter, np.ndarray]:
    """Read one [parameters.NAME] table, as the parameter and the pairs of states that it multiplies."""
    if name in ("alpha", "scale") or not (name.isascii() and name.isidentifier()):
        raise InputError(
            f"a parameter cannot be named {name!r}. Use letters, digits and _, but not alpha or scale."
        )
    entry = entry if isinstance(entry, dict) else {}
    _check_keys(entry, ("pairs", "start"), f"parameter {name}")
    pairs, start = entry.get("pairs"), entry.get("start", 1.0)
    if not pairs or not _is_list_of(pairs, list):
        raise InputError(
            f'parameter {name} needs the pairs of states that it multiplies: pairs = [["A", "G"]].'
        )
    mask = np.zeros((len(space.states),) * 2, bool)
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1] or not all(state in space.states for state in pair):
            raise InputError(f"{pair} in parameter {name} is not a pair of two of the model's states.")
        mask[space.states.index(pair[0]), space.states.index(pair[1])] = True
    if not isinstance(start, int | float) or not Parameter.low <= start <= Parameter.high:
        raise InputError(f"parameter {name} must start between {Parameter.low:g} and {Parameter.high:g}.")
    return Parameter(float(start)), mask | mask.T


def _weights(values: object, what: str) -> Float[np.ndarray, " values"]:
    if not _is_list_of(values, int | float) or not all(0 <= v < 1e100 for v in values) or not any(values):
        raise InputError(f"{what} must be numbers that are not negative and not all zero.")
    return np.array(values, float)


def _symmetric(lower: list[float], count: int) -> Float[np.ndarray, "states states"]:
    matrix = np.zeros((count, count))
    matrix[np.tril_indices(count, -1)] = _weights(lower, "exchangeabilities")
    return matrix + matrix.T


def _frequencies(values: object, count: int) -> Float[np.ndarray, " states"]:
    frequencies = _weights(values, "frequencies")
    if len(frequencies) != count or abs(frequencies.sum() - 1) > 0.02:
        raise InputError(
            f"there are {len(frequencies)} frequencies that sum to {frequencies.sum():.4g}. "
            f"Give {count} that sum to 1."
        )
    return frequencies / frequencies.sum()
