"""The kinds that are made of other kinds: tuples, unions, nested attrs and subgraphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opreg.attrs.kinds import DTypeKind, Json, Kind
from opreg.attrs.structural import Subgraph
from opreg.base.errors import ArgumentError, InvalidValueError, OpregError, brief, suggest
from opreg.base.limits import check_limit

_SEQUENCES = (tuple, list, range)


class TupleKind(Kind):
    """A tuple of one kind.

    `lengths` lists the lengths that may be given, and a shorter one repeats up to the longest: with (2, 4), `(1, 2)`
    is stored as `(1, 2, 1, 2)`. With `spread`, a single item stands for a tuple of them.
    """

    def __init__(self, item: Kind, lengths: Sequence[int] | None, spread: bool) -> None:
        self.item, self.lengths, self.spread = item, lengths, spread
        self.length = max(lengths) if lengths else None
        self.name = f"tuple[{', '.join([item.name] * self.length if self.length else [item.name, '...'])}]"

    def convert(self, value: Any) -> tuple[Any, ...]:
        if (
            type(value) is not tuple
            and not isinstance(value, _SEQUENCES)
            and not (isinstance(value, np.ndarray) and value.ndim)
        ):
            if not self.spread:
                raise self.refuse(value)
            return (self.item.convert(value),) * (self.length or 1)
        items = tuple(map(self.item.convert, value))
        if len(items) != self.length and self.lengths and self.length:
            if len(items) not in self.lengths:
                raise InvalidValueError(f"needs {' or '.join(map(str, self.lengths))} entries, got {brief(value)}")
            return items * (self.length // max(len(items), 1))
        return items

    def encode(self, value: tuple[Any, ...]) -> Json:
        return [self.item.encode(item) for item in value]

    def decode(self, data: Json) -> Any:
        if isinstance(data, list | tuple):
            return [self.item.decode(item) for item in data]
        return self.item.decode(data) if self.spread else data

    def schema(self) -> dict[str, Any]:
        array = {"type": "array", "items": self.item.schema()}
        forms = [{**array, "minItems": n, "maxItems": n} for n in self.lengths] if self.lengths else [array]
        forms += [self.item.schema()] * self.spread
        return forms[0] if len(forms) == 1 else {"anyOf": forms}


class RecordKind(Kind):
    """A tuple with a kind for each position."""

    def __init__(self, items: Sequence[Kind]) -> None:
        self.items = items
        self.name = f"tuple[{', '.join(item.name for item in items)}]"

    def _fits(self, value: Any) -> bool:
        return isinstance(value, _SEQUENCES) and len(value) == len(self.items)

    def convert(self, value: Any) -> tuple[Any, ...]:
        if not self._fits(value):
            raise self.refuse(value)
        return tuple(kind.convert(item) for kind, item in zip(self.items, value))

    def encode(self, value: tuple[Any, ...]) -> Json:
        return [kind.encode(item) for kind, item in zip(self.items, value)]

    def decode(self, data: Json) -> Any:
        return [kind.decode(item) for kind, item in zip(self.items, data)] if self._fits(data) else data

    def schema(self) -> dict[str, Any]:
        items = [item.schema() for item in self.items]
        return {"type": "array", "prefixItems": items, "minItems": len(items), "maxItems": len(items)}


class OptionalKind(Kind):
    def __init__(self, inner: Kind) -> None:
        self.inner = inner
        self.name = f"{inner.name} | None"
        self.choices = None if inner.choices is None else (*inner.choices, None)

    def convert(self, value: Any) -> Any:
        # TVM writes the absence of a dtype as one of these names.
        void = isinstance(value, str) and value in ("", "void") and isinstance(self.inner, DTypeKind)
        return None if value is None or void else self.inner.convert(value)

    def encode(self, value: Any) -> Json:
        return None if value is None else self.inner.encode(value)

    def decode(self, data: Json) -> Any:
        return None if data is None else self.inner.decode(data)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [self.inner.schema(), {"type": "null"}]}


class UnionKind(Kind):
    """One of several kinds that JSON tells apart, such as an int or a tuple. The first that takes a value wins."""

    def __init__(self, members: Sequence[Kind]) -> None:
        self.members = members
        self.name = " | ".join(member.name for member in members)

    def _first(self, attempt: Callable[[Kind], Any], value: Any) -> Any:
        errors = []
        for member in self.members:
            try:
                return attempt(member)
            except OpregError as error:
                errors.append(error)
        raise next((error for error in errors if not isinstance(error, ArgumentError)), self.refuse(value))

    def convert(self, value: Any) -> Any:
        return self._first(lambda member: member.convert(value), value)

    def encode(self, value: Any) -> Json:
        return self._first(lambda member: member.encode(member.convert(value)), value)

    def decode(self, data: Json) -> Any:
        try:
            # 2.0 stays a float, and "inf" a string, if a member takes it as it is.
            if not isinstance(data, str | list) or any(member.name == "str" for member in self.members):
                return self.convert(data)
        except OpregError:
            pass
        if data in ("inf", "-inf", "nan") and any(member.name == "float" for member in self.members):
            return self.convert(float(data))
        return self._first(lambda member: member.convert(member.decode(data)), data)

    def schema(self) -> dict[str, Any]:
        return {"anyOf": [member.schema() for member in self.members]}


class NestedKind(Kind):
    """Attrs of one class, given as an instance or as a dict of its fields."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.name = cls.__name__

    def convert(self, value: Any) -> Any:
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return self.cls(**value)
        # A subclass would lose its own fields in JSON.
        if getattr(type(value), "type_key", None) != self.cls.type_key:
            raise self.refuse(value)
        return value

    def encode(self, value: Any) -> Json:
        return value.to_dict()

    def decode(self, data: Json) -> Any:
        return self.cls.from_dict(data) if isinstance(data, dict) else data

    def schema(self) -> dict[str, Any]:
        return {key: value for key, value in self.cls.json_schema().items() if key != "$schema"}


class TaggedKind(Kind):
    """Attrs of one of several classes. In JSON, the entry `type_key` says which."""

    def __init__(self, members: Sequence[NestedKind]) -> None:
        self.members = {member.cls.type_key: member for member in members}
        self.name = " | ".join(member.name for member in members)

    def convert(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self.decode(value)
        if getattr(type(value), "type_key", None) not in self.members:
            raise self.refuse(value)
        return value

    def encode(self, value: Any) -> Json:
        return {"type_key": value.type_key, **value.to_dict()}

    def decode(self, data: Json) -> Any:
        if not isinstance(data, dict):
            return data
        tag = data.get("type_key")
        if not isinstance(tag, str) or tag not in self.members:
            wanted = ", ".join(self.members)
            raise InvalidValueError(f"needs a type_key out of {wanted}, got {brief(tag)}{suggest(tag, self.members)}")
        return self.members[tag].decode({key: value for key, value in data.items() if key != "type_key"})

    def schema(self) -> dict[str, Any]:
        forms = {tag: member.schema() for tag, member in self.members.items()}
        for tag, form in forms.items():
            form["properties"] = {"type_key": {"const": tag}, **form["properties"]}
            form["required"] = ["type_key", *form["required"]]
        return {"oneOf": list(forms.values())}


class GraphKind(Kind):
    name = "graph"

    def __init__(self, cls: type[Subgraph]) -> None:
        self.cls = cls

    def convert(self, value: Any) -> Subgraph:
        if not isinstance(value, self.cls):
            raise self.refuse(value)
        check_limit("subgraph_depth", value.depth() + 1, "the depth of subgraphs")
        return value

    def encode(self, value: Subgraph) -> Json:
        return value.to_dict()

    def decode(self, data: Json) -> Any:
        return self.cls.from_dict(data)

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "required": ["inputs", "constants", "nodes", "outputs"]}
