"""Structural equality, hash and difference.

An object takes part by having a `structure()` method that returns dicts, tuples and other such objects.
"""

import enum
import hashlib
from collections.abc import Hashable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from opreg.base.errors import ArgumentError, brief
from opreg.shapes.dims import Dim


@runtime_checkable
class Subgraph(Protocol):
    """What attributes know of a graph."""

    def depth(self) -> int:
        """Return how many levels of subgraphs it holds."""

    def structure(self) -> dict[str, Any]: ...

    def positional_structure(self) -> dict[str, Any]:
        """Return the structure without the names of inputs and outputs, which a subgraph binds by position."""

    def to_dict(self) -> dict[str, Any]: ...

    @classmethod
    def from_dict(cls, data: Any) -> Any: ...


def key_of(value: Any) -> Hashable:
    """Reduce a value to nested tuples, whose equality is structural and whose repr is the same in every process."""
    kind = type(value)
    if value is None or kind is int or kind is str:
        return value  # type: ignore[no-any-return]
    if kind is tuple or kind is list:
        return ("tuple", *map(key_of, value))
    if kind is bool:
        return "bool", value
    if kind is float:
        # hex() is exact, tells 0.0 from -0.0, and writes every NaN alike.
        return "float", value.hex()
    if kind is Dim:
        return "dim", str(value)
    if hasattr(kind, "structural_key"):
        return value.structural_key()  # type: ignore[no-any-return]
    if hasattr(kind, "structure"):
        return key_of(value.structure())
    if isinstance(value, Mapping):
        return ("dict", *((key, key_of(value[key])) for key in sorted(value)))
    if isinstance(value, enum.Enum):
        return "enum", kind.__name__, value.name
    if isinstance(value, np.dtype):
        return "dtype", value.name
    if isinstance(value, np.ndarray):
        return "tensor", value.dtype.name, value.shape, _digest(value)
    if isinstance(value, np.generic):
        return key_of(value.item())
    raise ArgumentError(f"cannot compare {brief(value)} structurally")


def _digest(array: np.ndarray) -> str:
    if array.dtype.kind not in "biu" and (missing := array != array).any():
        array = np.where(missing, np.array(np.nan).astype(array.dtype), array)
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return hashlib.sha256(native.reshape(-1).view(np.uint8).data).hexdigest()


def structural_equal(a: object, b: object) -> bool:
    """Say whether two attrs, types or graphs are the same. Floats compare by bits, with all NaNs one value."""
    return a is b or key_of(a) == key_of(b)


def structural_hash(value: object) -> int:
    """Return a 64-bit hash that agrees with `structural_equal` and is the same in every process."""
    return int.from_bytes(hashlib.sha256(ascii(key_of(value)).encode()).digest()[:8], "big")


def structural_diff(a: Any, b: Any) -> str | None:
    """Return the path of the first difference, such as `padding_values.width` or `nodes[2].op`, or None."""
    if structural_equal(a, b):
        return None
    path = ""
    while True:
        a, b = (side.structure() if hasattr(type(side), "structure") else side for side in (a, b))
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            step = next(k for k in {**a, **b} if k not in a or k not in b or not structural_equal(a[k], b[k]))
            path += f".{step}"
            if step not in a or step not in b:
                break
        elif isinstance(a, tuple | list) and isinstance(b, tuple | list):
            shared = min(len(a), len(b))
            step = next((i for i in range(shared) if not structural_equal(a[i], b[i])), shared)
            path += f"[{step}]"
            if step == shared:
                break
        else:
            break
        a, b = a[step], b[step]
    return path.removeprefix(".") or "<root>"
