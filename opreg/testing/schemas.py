"""Hypothesis strategies for attributes, derived from their schema."""

import math
from typing import Any, TypeVar

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from opreg.attrs import containers, kinds
from opreg.attrs.base import Attrs
from opreg.attrs.fields import FieldInfo
from opreg.attrs.tensors import TensorKind
from opreg.base.errors import OpregError

A = TypeVar("A", bound=Attrs)

DTYPES = ("float32", "int64", "float64", "int32", "float16", "uint8", "int8", "bool")
# Small numbers keep tensors small, and are valid more often. The first of each is what a failure shrinks to.
_INTS = (1, 2, 0, 3, -1, 1, 2, 0, -2, 4, 5, -3)
_FLOATS = (1.0, 0.5, 2.0, 0.0, 0.25, -1.0, 0.3, 1.5, -0.75, 3.0)


def attributes(cls: type[A]) -> st.SearchStrategy[A]:
    """Return a strategy of valid instances of an attrs class."""

    @st.composite
    def instances(draw: st.DrawFn) -> A:
        for _ in range(8):
            # Tuples such as `begin` and `end` usually need one length.
            length = draw(st.sampled_from((1, 2, 3, 2, 4, 0)))
            drawn = [info for info in cls.list_field_info() if info.required or draw(st.booleans())]
            given = {info.name: draw(field_values(info, length)) for info in drawn}
            try:
                return cls(**given)
            except (OpregError, ValueError):
                continue
        reject()

    return instances()


def field_values(info: FieldInfo, length: int) -> st.SearchStrategy[Any]:
    """Return a strategy for one field, in which tuples of any length have this one."""
    if isinstance(info.default, tuple) and info.default:
        return _values(info.kind, len(info.default)) | _values(info.kind, length)
    return _values(info.kind, length)


def _values(kind: kinds.Kind, length: int) -> st.SearchStrategy[Any]:
    match kind:
        case kinds.BoolKind():
            return st.booleans()
        case kinds.NumberKind():
            return st.sampled_from(_numbers(kind))
        case kinds.ChoiceKind():
            return st.sampled_from(kind.choices)
        case kinds.DTypeKind():
            return st.sampled_from(kind.choices or DTYPES)
        case kinds.LayoutKind():
            block = st.sampled_from(["", "", "", f"2{kind.axes[min(1, len(kind.axes) - 1)].lower()}"])
            return st.builds(lambda order, last: "".join(order) + last, st.permutations(kind.axes), block)
        case kinds.StrKind():
            return st.sampled_from(("", "a", "b", "abc"))
        case TensorKind():
            return st.lists(st.sampled_from(_FLOATS), max_size=4).map(lambda items: np.array(items, "float32"))
        case containers.TupleKind():
            return st.tuples(*[_values(kind.item, length)] * (kind.length or length))
        case containers.RecordKind():
            return st.tuples(*(_values(item, length) for item in kind.items))
        case containers.OptionalKind():
            return _values(kind.inner, length) | st.none()
        case containers.UnionKind():
            return st.one_of([_values(member, length) for member in kind.members])
        case containers.NestedKind():
            return attributes(kind.cls)
        case containers.TaggedKind():
            return st.one_of([attributes(member.cls) for member in kind.members.values()])
    return st.nothing()


def _numbers(kind: kinds.NumberKind) -> list[float]:
    edges = [bound for bound in kind.bounds.values() if math.isfinite(bound)]
    whole = isinstance(kind, kinds.IntKind)
    near = [edge + step for edge in edges for step in ((0, 1, -1, 2, -2) if whole else (0, 0.5, -0.5))]
    near += [sum(edges) / len(edges)] if edges else []
    usual = [number for number in (_INTS if whole else _FLOATS) if _within(kind, number)]
    near = [number for number in (map(int, near) if whole else near) if _within(kind, number)]
    return usual + [number for number in near if number not in usual and (abs(number) < 64 or not usual)]


def _within(kind: kinds.NumberKind, number: float) -> bool:
    try:
        kind.bounded(number)
    except OpregError:
        return False
    return True
