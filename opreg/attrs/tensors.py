"""Tensors as attribute values, and as JSON."""

import base64
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from opreg.attrs.kinds import Json, Kind
from opreg.base.errors import FormatError, LimitError, brief
from opreg.base.frozen import freeze
from opreg.shapes import dtypes
from opreg.shapes.arrays import as_array
from opreg.shapes.types import MAX_RANK


class Store(Protocol):
    """A place for tensors' bytes outside the JSON, such as a zip file. One that is written to also has `put`."""

    def get(self, name: str, size: int) -> np.ndarray: ...


_store: ContextVar[Any] = ContextVar("store", default=None)


@contextmanager
def storing(store: Store) -> Iterator[None]:
    """Send the bytes of every tensor written or read in the block, at any depth, to or from `store`."""
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


class TensorKind(Kind):
    """An array, copied and frozen. Its JSON holds little-endian, row-major bytes."""

    name = "tensor"

    def convert(self, value: Any) -> np.ndarray:
        if not isinstance(value, np.ndarray | np.generic):
            raise self.refuse(value)
        return freeze(as_array(value))

    def encode(self, value: np.ndarray) -> Json:
        raw = value.astype(value.dtype.newbyteorder("<"), copy=False).reshape(-1).view(np.uint8)
        store = _store.get()
        place = {"base64": base64.b64encode(raw.data).decode()} if store is None else {"file": store.put(raw)}
        return {"dtype": value.dtype.name, "shape": list(value.shape), **place}

    def decode(self, data: Json) -> Any:
        store = _store.get()
        place = "base64" if store is None else "file"
        if not isinstance(data, dict) or data.keys() != {"dtype", "shape", place} or not isinstance(data[place], str):
            raise FormatError(f"needs a tensor with dtype, shape and {place}, got {brief(data)}")
        dtype, shape = dtypes.as_dtype(data["dtype"]), data["shape"]
        if type(shape) is not list or len(shape) > MAX_RANK or not all(type(n) is int and n >= 0 for n in shape):
            raise FormatError(f"a tensor's shape is a list of sizes, got {brief(shape)}")
        try:
            if store is None:
                raw = np.frombuffer(base64.b64decode(data[place], validate=True), np.uint8)
            else:
                raw = store.get(data[place], math.prod(shape) * dtype.itemsize)
            array = raw.view(dtype.newbyteorder("<")).reshape(shape)
        except LimitError:
            raise
        except ValueError as error:
            raise FormatError(
                f"the bytes of a {dtype.name} tensor of shape {brief(shape)} are wrong: {error}"
            ) from None
        return freeze(as_array(array), copy=False)

    def schema(self) -> dict[str, Any]:
        properties = {
            "dtype": {"enum": list(dtypes.NAMES)},
            "shape": {"type": "array", "items": {"type": "integer", "minimum": 0}},
            "base64": {"type": "string", "contentEncoding": "base64"},
        }
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
