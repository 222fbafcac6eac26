"""What a field can hold. A kind checks and normalises a value, writes and reads it as JSON, and describes it.

The kinds of single values are here, and those made of other kinds are in `containers`.
"""

import enum
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opreg.base.errors import ArgumentError, DTypeError, InvalidValueError, brief, suggest
from opreg.shapes import dtypes
from opreg.shapes.dims import Dim, DimLike
from opreg.shapes.layout import Layout, layout_pattern
from opreg.shapes.parse import parse_dim

Json = Any

_COMPARISONS = {"ge": operator.ge, "gt": operator.gt, "le": operator.le, "lt": operator.lt}
_KEYWORDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
SIGNS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
_NON_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}


class Kind:
    """The type of a field. Its errors leave out the field's name, which the caller puts in front."""

    name: str
    choices: tuple[Any, ...] | None = None

    def convert(self, value: Any) -> Any:
        """Return the value in its one stored spelling, or raise."""
        raise NotImplementedError

    def encode(self, value: Any) -> Json:
        """Write a stored value as JSON."""
        return value

    def decode(self, data: Json) -> Any:
        """Read JSON into something that `convert` takes or refuses."""
        return data

    def schema(self) -> dict[str, Any]:
        """Return the JSON Schema of what `decode` and `convert` take."""
        raise NotImplementedError

    def refuse(self, value: Any) -> ArgumentError:
        return ArgumentError(f"needs {self.name}, got {brief(value)}")


def scalar(value: Any) -> Any:
    """Turn a NumPy scalar or 0-d array into Python's."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value


class BoolKind(Kind):
    name = "bool"

    def convert(self, value: Any) -> bool:
        if type(value) is bool or type(value := scalar(value)) is bool:
            return value
        raise self.refuse(value)

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class StrKind(Kind):
    name = "str"

    def convert(self, value: Any) -> str:
        if isinstance(value, str):
            return str.__str__(value)
        raise self.refuse(value)

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


class LayoutKind(StrKind):
    """An order of some axes, such as NHWC or NCHW4c."""

    def __init__(self, axes: str) -> None:
        self.axes = axes
        self.name = f"layout of {axes}"

    def convert(self, value: Any) -> str:
        return Layout(super().convert(value), self.axes).text

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": layout_pattern(self.axes)}


class NumberKind(Kind):
    """A number within bounds, which are keyed `ge`, `gt`, `le` and `lt`."""

    def __init__(self, bounds: Mapping[str, float]) -> None:
        self.bounds = bounds
        self._tests = [(_COMPARISONS[key], bound, key) for key, bound in bounds.items()]
        # One chained comparison with these passes nearly every good value, which keeps building attrs quick.
        self._above = max(-(2**63), bounds.get("ge", -math.inf), bounds.get("gt", -math.inf))
        self._below = min(2**63, bounds.get("le", math.inf), bounds.get("lt", math.inf))

    def bounded(self, value: Any) -> Any:
        for holds, bound, key in self._tests:
            if not holds(value, bound):
                raise InvalidValueError(f"must be {SIGNS[key]} {bound}, got {brief(value)}")
        return value

    def bounds_schema(self) -> dict[str, Any]:
        return {_KEYWORDS[key]: bound for key, bound in self.bounds.items() if math.isfinite(bound)}


class IntKind(NumberKind):
    name = "int"

    def convert(self, value: Any) -> Any:
        if type(value) is int and self._above < value < self._below:
            return value
        if type(value) is not int:
            value = scalar(value)
            if isinstance(value, bool) or not isinstance(value, int):
                raise self.refuse(value)
            value = int(value)
        if not -(2**63) <= value < 2**64:
            raise InvalidValueError(f"must fit in 64 bits, got {brief(value)}")
        return self.bounded(value)

    def decode(self, data: Json) -> Any:
        # JSON has one type of number, and JSON Schema counts 2.0 as an integer.
        return int(data) if type(data) is float and data.is_integer() else data

    def schema(self) -> dict[str, Any]:
        return {"type": "integer", **self.bounds_schema()}


class DimKind(IntKind):
    name = "dim"

    def convert(self, value: Any) -> DimLike:
        if isinstance(value, Dim | str):
            return Dim(value) if isinstance(value, str) else value
        size: int = super().convert(value)
        return size

    def encode(self, value: DimLike) -> Json:
        return str(value) if isinstance(value, Dim) else value

    def decode(self, data: Json) -> Any:
        return parse_dim(data) if isinstance(data, str) else super().decode(data)

    def schema(self) -> dict[str, Any]:
        return {"type": ["integer", "string"], "minLength": 1, **self.bounds_schema()}


class FloatKind(NumberKind):
    name = "float"

    def convert(self, value: Any) -> Any:
        if type(value) is float and self._above < value < self._below:
            return value
        if type(value) is not float:
            value = scalar(value)
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise self.refuse(value)
            if isinstance(value, int) and (value.bit_length() > 1023 or float(value) != value):
                raise InvalidValueError(f"needs a number that a float holds exactly, got {brief(value)}")
            value = float(value)
        return self.bounded(value)

    def encode(self, value: float) -> Json:
        return value if math.isfinite(value) else repr(value)

    def decode(self, data: Json) -> Any:
        return _NON_FINITE.get(data, data) if isinstance(data, str) else data

    def schema(self) -> dict[str, Any]:
        number = {"type": "number", **self.bounds_schema()}
        words = [word for word, x in _NON_FINITE.items() if all(holds(x, bound) for holds, bound, _ in self._tests)]
        # The bounds stay at the top, where tools look for them: they do not apply to strings.
        either = {"type": ["number", "string"], "anyOf": [{"type": "number"}, {"enum": words}]}
        return number | either if words else number


class ChoiceKind(Kind):
    """One of a Literal's values."""

    choices: tuple[Any, ...]

    def __init__(self, choices: Sequence[Any]) -> None:
        self.choices = tuple(choices)
        self.name = " | ".join(map(repr, choices))
        self.spellings = {(type(choice), choice): choice for choice in choices}

    def convert(self, value: Any) -> Any:
        try:
            return self.spellings[type(value), value]
        except (KeyError, TypeError):
            plain = scalar(value)
            if plain is not value:
                return self.convert(plain)
        words = [word for kind, word in self.spellings if kind is str]
        message = f"needs {self.name}, got {brief(value)}{suggest(value, words) if isinstance(value, str) else ''}"
        raise (InvalidValueError if any(type(value) is kind for kind, _ in self.spellings) else ArgumentError)(message)

    def decode(self, data: Json) -> Any:
        return int(data) if type(data) is float and data.is_integer() and (float, data) not in self.spellings else data

    def schema(self) -> dict[str, Any]:
        return {"enum": [word for kind, word in self.spellings if not issubclass(kind, enum.Enum)]}


class EnumKind(ChoiceKind):
    """A member of an Enum, given as itself, by its name or by its value."""

    def __init__(self, members: type[enum.Enum]) -> None:
        super().__init__(list(members))
        self.name = " | ".join(f"{member.name}({member.value!r})" for member in members)
        self.spellings |= {(str, name): member for name, member in members.__members__.items()}
        self.spellings |= {(type(m.value), m.value): m for m in members if type(m.value) in (int, str)}

    def encode(self, value: enum.Enum) -> Json:
        return value.value if type(value.value) is str else value.name


class DTypeKind(Kind):
    """A dtype, or one of a few."""

    def __init__(self, names: Sequence[str] | None = None) -> None:
        self.choices = None if names is None else tuple(names)
        self.name = "dtype" if names is None else f"dtype ({' | '.join(names)})"

    def convert(self, value: Any) -> np.dtype[Any]:
        try:
            dtype = dtypes.as_dtype(value)
        except DTypeError as error:
            raise DTypeError(f"needs {self.name}: {error}") from None
        if self.choices is not None and dtype.name not in self.choices:
            raise DTypeError(f"needs {self.name}, got {dtype.name}")
        return dtype

    def encode(self, value: np.dtype[Any]) -> Json:
        return value.name

    def schema(self) -> dict[str, Any]:
        return {"enum": list(self.choices or dtypes.NAMES)}
