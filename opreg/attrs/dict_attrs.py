"""Attributes without a schema."""

import enum
from collections.abc import Iterator, Mapping
from typing import Any, Self, final

import numpy as np

from opreg.attrs import kinds
from opreg.attrs.base import Attrs, classes
from opreg.attrs.structural import Subgraph
from opreg.attrs.tensors import TensorKind
from opreg.base.errors import ArgumentError, NotFoundError, brief, located, suggest
from opreg.base.limits import check_limit
from opreg.shapes.dims import Dim

# What JSON has no type for is written as {tag: value}.
_TAGGED: dict[str, tuple[type, kinds.Kind]] = {
    "$float": (float, kinds.FloatKind({})),
    "$dim": (Dim, kinds.DimKind({})),
    "$dtype": (np.dtype, kinds.DTypeKind()),
    "$tensor": (np.ndarray, TensorKind()),
}


@final
class DictAttrs(Attrs, type_key="DictAttrs"):
    """Attributes with any keys. Their order takes no part in equality."""

    def __init__(self, /, **values: Any) -> None:
        self.__dict__["_values"] = {key: _named(key, _convert, value) for key, value in values.items()}

    @classmethod
    def _accepts(cls, name: str) -> bool:
        return True

    def field_values(self) -> dict[str, Any]:
        return dict(self.__dict__["_values"])

    def __getitem__(self, key: str) -> Any:
        values = self.__dict__["_values"]
        if key not in values:
            raise NotFoundError(f"DictAttrs has no key {key!r}{suggest(key, values)}")
        return values[key]

    def __getattr__(self, key: str) -> Any:
        if key not in self.__dict__.get("_values", ()):
            raise AttributeError(f"DictAttrs has no key {key!r}")
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.field_values())

    def __len__(self) -> int:
        return len(self.__dict__["_values"])

    def keys(self) -> list[str]:
        return list(self)

    def items(self) -> list[tuple[str, Any]]:
        return list(self.field_values().items())

    def get(self, key: str, default: Any = None) -> Any:
        return self.__dict__["_values"].get(key, default)

    def has_nonzero_attr(self, key: str) -> bool:
        """Say whether the key is present with an integer other than 0."""
        return isinstance(value := self.get(key), int) and value != 0

    def with_attr(self, key: str, value: Any) -> Self:
        """Return a copy with one more or one changed entry."""
        return type(self)(**{**self.field_values(), key: value})

    def without_attr(self, key: str) -> Self:
        """Return a copy without an entry."""
        return type(self)(**{name: value for name, value in self.items() if name != key})

    def structure(self) -> dict[str, Any]:
        # The user's own key "type_key" must not hide the class's.
        return {"type_key": self.type_key} | {
            key.replace("type_key", "type_key'"): value for key, value in self.items()
        }

    def to_dict(self) -> dict[str, Any]:
        return {key: _encode(value) for key, value in self.items()}

    @classmethod
    def decode_fields(cls, data: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _named(key, _decode, value) for key, value in super().decode_fields(data).items()}

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        return super().json_schema() | {"additionalProperties": True}


# attrs.evolve copies declared fields alone, so it would drop every entry. This makes it refuse; with_attr does the job.
DictAttrs.__attrs_attrs__ = None  # type: ignore[attr-defined]


def _named(key: str, step: Any, value: Any) -> Any:
    with located(f"DictAttrs.{key}"):
        return step(value, 0)


def _convert(value: Any, depth: int) -> Any:
    check_limit("nesting", depth, "the depth of the value")
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, str) or isinstance(value, Attrs | enum.Enum | Subgraph):
        return value
    if isinstance(value, tuple | list):
        return tuple(_convert(item, depth + 1) for item in value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return DictAttrs(**{key: _convert(item, depth + 1) for key, item in value.items()})
    for cls, kind in _TAGGED.values():
        if isinstance(value, cls):
            return kind.convert(value)
    raise ArgumentError(
        f"needs a number, string, dtype, dim, array, Attrs, or a list or dict of those, got {brief(value)}"
    )


def _encode(value: Any) -> kinds.Json:
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Attrs):
        return {"$attrs": [value.type_key, value.to_dict()]}
    if isinstance(value, enum.Enum | Subgraph):
        raise ArgumentError(
            f"JSON cannot hold {brief(value)} without a schema; declare it as a field of an Attrs class"
        )
    for tag, (cls, kind) in _TAGGED.items():
        if isinstance(value, cls) and type(data := kind.encode(value)) is not float:
            return {tag: data}
    return value


def _decode(data: kinds.Json, depth: int) -> Any:
    check_limit("nesting", depth, "the depth of the value")
    match data:
        case list():
            return [_decode(item, depth + 1) for item in data]
        case {"$attrs": [str(type_key), fields]}:
            if (cls := classes.get(type_key)) is None:
                raise NotFoundError(f"no attrs class has the type key {type_key!r}; import the module that defines it")
            return cls.from_dict(fields)
        case dict() if len(data) == 1 and (tag := next(iter(data))) in _TAGGED:
            return _TAGGED[tag][1].decode(data[tag])
    return data
