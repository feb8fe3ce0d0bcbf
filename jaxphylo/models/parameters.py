"""Parameters by name, and the flat vector of coordinates in which optimisers and samplers move."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxphylo.core.errors import InputError
from jaxphylo.kernels.arrays import Reals, namespace

Params: TypeAlias = dict[str, Array]
Values: TypeAlias = Mapping[str, float | Sequence[float] | np.ndarray]
Transform: TypeAlias = Literal["log", "logit", "simplex", "linear"]
# Each parameter's name, shape, transform and units: all that a compiled program needs to know of them.
Shapes: TypeAlias = tuple[tuple[str, tuple[int, ...], Transform, tuple[float, ...]], ...]

MOST_COORDINATES = 4096
# An open range ends here, unless it starts near or beyond it; and a proportion this near to 0 or 1.
SMALLEST, LARGEST = 1e-8, 1e8


@dataclass(frozen=True, eq=False)
class Parameter:
    """A number or an array that a fit estimates.

    Args:
        start: Where a fit starts, and what a simulation uses unless told otherwise.
        low, high: Its range, by default codeml's for κ and ω. It is optimised as log odds if the range is
            0 to 1, linearly if `low` is negative, and otherwise as a logarithm.
        shape: To which `start` is broadcast.
        prior: For `sample`, a JAX function from the value to its log density.
        simplex: The entries are proportions that sum to 1, such as frequencies.
        labels: The names of an array's entries in reports. By default they are `name[0]` and so on.
        information: A guess at lnL's curvature for each substitution, which sizes the optimiser's first
            steps.
    """

    start: float | Sequence[float] | np.ndarray = 1.0
    low: float = 1e-4
    high: float = 999.0
    _: KW_ONLY
    shape: int | tuple[int, ...] | None = None
    prior: Callable[[Array], ArrayLike] | None = None
    simplex: bool = False
    labels: Sequence[str] | None = None
    information: float = 0.2

    @property
    def transform(self) -> Transform:
        """The scale on which it is optimised."""
        if self.simplex:
            return "simplex"
        if (self.low, self.high) == (0, 1):
            return "logit"
        return "linear" if self.low < 0 else "log"

    @property
    def initial(self) -> Float[np.ndarray, "..."]:
        """The start, in its full shape."""
        start = np.asarray(self.start, float)
        if self.shape is not None:
            start = np.broadcast_to(start, self.shape)
        return start / start.sum() if self.simplex else start

    def entry_names(self, name: str) -> list[str]:
        """List the names that reports give its entries, if its own is `name`."""
        if self.labels is not None:
            return list(self.labels)
        if not self.initial.ndim:
            return [name]
        return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(self.initial.shape)]


def checked_parameter(name: object, given: object) -> Parameter:
    """Make a Parameter from a user's entry, which may be only a start, or say what is wrong with it."""
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()) or name == "scale":
        raise InputError(f"A parameter cannot be named {name!r}. Use letters, digits and _, but not scale.")
    parameter = given if isinstance(given, Parameter) else Parameter(given)  # type: ignore[arg-type]
    try:
        with np.errstate(all="ignore"):
            start, low, high = parameter.initial, float(parameter.low), float(parameter.high)
    except (TypeError, ValueError):
        raise InputError(
            f"Parameter {name}: give numbers as its start and range, and a shape that fits."
        ) from None
    if not 0 < start.size <= MOST_COORDINATES:
        raise InputError(f"Parameter {name} has {start.size:,} entries. Give from 1 to {MOST_COORDINATES:,}.")
    if parameter.simplex and (start.ndim != 1 or start.size < 2 or not (start > 0).all()):
        raise InputError(f"Parameter {name} is a simplex, so it must start as two or more positive numbers.")
    if not parameter.simplex and not (low < high and ((low <= start) & (start <= high)).all()):
        raise InputError(
            f"Parameter {name} must start in its range, {low:g} to {high:g}. For another range, give "
            "jp.Parameter(start, low, high)."
        )
    if len(parameter.entry_names(name)) != start.size:
        raise InputError(f"Parameter {name} needs {start.size} labels, one for each entry.")
    if "scale" in parameter.entry_names(name):
        raise InputError(f"Parameter {name} cannot have the label scale. Choose another.")
    if parameter.prior is not None and not callable(parameter.prior):
        raise InputError(f"The prior of {name} must be a function from its value to a log density.")
    return parameter


class Coordinate(NamedTuple):
    """One entry of a parameter, on the optimiser's scale. `owner` is the parameter's name.

    A simplex has one coordinate fewer than entries: each is the log odds of its entry against all later ones.
    A linear coordinate is its entry's value over its `unit`, so that a step of 1 is a moderate one.
    """

    name: str
    owner: str
    transform: Transform
    start: float
    low: float
    high: float
    information: float
    unit: float


def to_coordinates(
    transform: Transform, values: ArrayLike | Sequence[float]
) -> Float[np.ndarray, " coordinates"]:
    """Transform a parameter's values to the optimiser's scale."""
    flat = np.ravel(np.asarray(values, float))
    if transform == "linear":
        return flat
    logs = np.log(np.maximum(flat, 1e-20))
    if transform == "log":
        return logs
    rest = 1 - flat if transform == "logit" else np.cumsum(flat[::-1])[-2::-1]
    return logs[: len(rest)] - np.log(np.maximum(rest, 1e-20))


def from_coordinates(transform: Transform, coordinates: Reals) -> Reals:
    """Invert `to_coordinates`."""
    xp = namespace(coordinates)
    if transform == "linear":
        return coordinates
    if transform == "log":
        return xp.exp(coordinates)
    log_taken = -xp.logaddexp(0, -coordinates)
    if transform == "logit":
        return xp.exp(log_taken)
    # A product with a triangle of ones is a cumulative sum, and compiles faster.
    earlier = np.tri(len(coordinates) + 1, len(coordinates), -1)
    return xp.exp(xp.append(log_taken, 0) + earlier @ (log_taken - coordinates))


def coordinate_count(shapes: Shapes) -> int:
    return sum(len(units) for *_, units in shapes)


def unflatten(shapes: Shapes, vector: Reals) -> Params:
    """Read the parameters by name from the start of a vector of coordinates."""
    values, first = {}, 0
    for name, shape, transform, units in shapes:
        coordinates = vector[first : first + len(units)]
        if transform == "linear":
            coordinates = coordinates * np.array(units)
        values[name] = from_coordinates(transform, coordinates).reshape(shape)
        first += len(units)
    return values  # type: ignore[return-value]


class Layout:
    """The place of each parameter's entries in a vector of coordinates.

    `units` has the unit of each linear entry whose unit is not 1.
    """

    def __init__(self, parameters: Mapping[str, Parameter], units: Mapping[str, float] | None = None) -> None:
        self.parameters = dict(parameters)
        own = {name: _coordinates(name, each, units or {}) for name, each in parameters.items()}
        self.shapes: Shapes = tuple(
            (name, p.initial.shape, p.transform, tuple(each.unit for each in own[name]))
            for name, p in parameters.items()
        )
        self.coordinates = [each for name in parameters for each in own[name]]
        self.owners = {entry: name for name, p in parameters.items() for entry in p.entry_names(name)}
        self.index = {each.name: index for index, each in enumerate(self.coordinates)}
        self.low = np.array([each.low for each in self.coordinates])
        self.high = np.array([each.high for each in self.coordinates])
        self.units = np.array([each.unit for each in self.coordinates])

    def __len__(self) -> int:
        return len(self.coordinates)

    def parameter_of(self, entry: str) -> Parameter:
        return self.parameters[self.owners[entry]]

    def places(self, *names: str) -> list[int]:
        """Return the indices of these parameters' coordinates."""
        return [index for index, each in enumerate(self.coordinates) if each.owner in names]

    def with_values(self, vector: Float[np.ndarray, " size"], values: Values) -> Float[np.ndarray, " size"]:
        """Return a copy of the vector with these parameters set."""
        vector = vector.copy()
        for name, value in values.items():
            places = self.places(name)
            vector[places] = to_coordinates(self.parameters[name].transform, value) / self.units[places]
        return vector

    def values(self, vector: Float[np.ndarray, " size"]) -> dict[str, np.ndarray]:
        """Return each parameter's value, in its own shape."""
        return {name: np.asarray(value) for name, value in unflatten(self.shapes, vector).items()}

    def entries(self, vector: Float[np.ndarray, " size"]) -> dict[str, float]:
        """Return the value of every scalar, and of every entry of an array, by the name that reports use."""
        entries: dict[str, float] = {}
        for name, value in self.values(vector).items():
            entries.update(zip(self.parameters[name].entry_names(name), value.ravel().tolist(), strict=True))
        return entries

    def fixed_coordinates(self, fixed: Mapping[str, float]) -> dict[str, float]:
        """Transform fixed entries. A proportion can be fixed only together with those before it."""
        coordinates: dict[str, float] = {}
        left, first_free = dict.fromkeys(self.parameters, 1.0), dict[str, str]()
        for name, owner, transform, *_, unit in self.coordinates:
            if name not in fixed:
                first_free.setdefault(owner, name)
                continue
            value = fixed[name]
            if transform == "simplex":
                refusal = f"--fix {name} cannot be fixed as it is."
                if owner in first_free:
                    raise InputError(f"{refusal} Fix {first_free[owner]} too.")
                if value > left[owner] + 1e-9:
                    raise InputError(f"{refusal} The proportions must not sum to more than 1.")
                transform, value = "logit", min(value / max(left[owner], 1e-300), 1)
                left[owner] -= fixed[name]
            coordinates[name] = float(to_coordinates(transform, value)[0]) / unit
        return coordinates


def with_coordinate(vector: np.ndarray, index: int, value: float | np.ndarray) -> np.ndarray:
    """Return a copy of the vector with one coordinate set to `value`, or to its own place in that vector."""
    return np.where(np.arange(len(vector)) == index, value, vector)


def _coordinates(name: str, parameter: Parameter, units: Mapping[str, float]) -> list[Coordinate]:
    """List a parameter's coordinates, with their starts and bounds."""
    transform, most = parameter.transform, max(LARGEST, 1e4 * np.abs(parameter.initial).max())
    if transform in ("logit", "simplex"):
        bounds = to_coordinates("logit", [SMALLEST, 1 - SMALLEST])
    else:
        least = -most if transform == "linear" else parameter.low or SMALLEST * min(parameter.high, 1)
        bounds = to_coordinates(transform, [max(parameter.low, least), min(parameter.high, most)])
    starts, coordinates = np.clip(to_coordinates(transform, parameter.initial), *bounds), []
    for entry, value in zip(parameter.entry_names(name), starts, strict=False):
        unit = units.get(entry, 1.0)
        start, low, high = np.clip(np.array([value, *bounds]) / unit, -most, most).tolist()
        coordinates.append(Coordinate(entry, name, transform, start, low, high, parameter.information, unit))
    return coordinates
