"""Parses a model's file. A large one's weights bypass protobuf, which would copy them twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

import opreg
from opreg.frontend import MappedFile

# Reading a file of this many bytes takes as long as parsing it, so it is mapped.
_LARGE_FILE = 1 << 24
# Raw data is among a tensor's first fields. A tensor that has none may have a field for each element.
_FIRST_FIELDS = 32
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

RawData = list[tuple[TensorProto, memoryview]]
"""Some of a model's tensors, each with the `raw_data` that it was left without."""


class _Field(NamedTuple):
    """Where in an encoded message a field starts, where its value does, and where both end."""

    key: int
    start: int
    value: int
    end: int


def read_model(path: Path) -> ModelProto:
    """Parse a model's file, less its external data."""
    with _reading():
        proto: ModelProto = ModelProto.FromString(_mapped_if_large(path) or path.read_bytes())
    return proto


def read_apart(path: Path) -> tuple[ModelProto, RawData]:
    """Parse a model's file. If it is large, the raw data of the main graph's initializers stays in a map of it."""
    model, raw = ModelProto(), RawData()
    with _reading():
        if (data := _mapped_if_large(path)) is None:
            return read_model(path), raw
        for graph in _merge_except(model, data, ModelProto.GRAPH_FIELD_NUMBER):
            for encoded in _merge_except(model.graph, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
                tensor = model.graph.initializer.add()
                found = _merge_except(tensor, encoded, TensorProto.RAW_DATA_FIELD_NUMBER, _FIRST_FIELDS)
                # Of a field that is given twice, the last counts.
                if found and not tensor.HasField("raw_data"):
                    raw.append((tensor, found[-1]))
    return model, raw


def _mapped_if_large(path: Path) -> memoryview | None:
    return memoryview(MappedFile(path)) if path.stat().st_size >= _LARGE_FILE else None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except DecodeError:
        raise opreg.FormatError("is not an ONNX model, or is damaged or truncated") from None
    except OSError as error:
        raise opreg.FileError(str(error)) from None


def _merge_except(message: Message, data: memoryview, number: int, most: int | None = None) -> list[memoryview]:
    """Parse a message less one field, and return that field's values. Only the first `most` fields are searched."""
    values, rest, done = [], [], 0
    for field in islice(_fields(data), most):
        if field.key == number << 3 | _SIZED:
            rest.append(data[done : field.start])
            values.append(data[field.value : field.end])
            done = field.end
    for part in (*rest, data[done:]):
        message.MergeFromString(part)
    return values


def _fields(data: memoryview) -> Iterator[_Field]:
    """Yield a message's fields up to any that is damaged, which protobuf is left to refuse."""
    start = 0
    while start < len(data):
        key, value = _varint(data, start)
        kind = key & 7
        if kind == _SIZED:
            size, value = _varint(data, value)
        elif kind == _VARINT:
            size = _varint(data, value)[1] - value
        else:
            size = _FIXED_SIZES.get(kind, len(data))
        if key < 8 or value + size > len(data):
            return
        yield _Field(key, start, value, value + size)
        start = value + size


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Return a number of seven bits to a byte, and where it ends."""
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise DecodeError("a number has no end")
