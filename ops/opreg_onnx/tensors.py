"""Turns a model's tensors and attribute values into opreg's. Large external data is mapped, and not copied."""

import math
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, numpy_helper

import opreg
import opreg_ops as ops
from opreg import FormatError, TensorType, Value
from opreg.frontend import MappedFile
from opreg_onnx.external import Span, external_tensors, locate
from opreg_onnx.files import RawData
from opreg_onnx.protos import dtype_of, text_of

# A model with less external data is read, after which its files may change. So is a smaller tensor of any model.
_LARGE_MODEL, _LARGE_TENSOR = 1 << 24, 1 << 12
# A mapped file takes two of the process's descriptors.
_MOST_FILES = os.sysconf("SC_OPEN_MAX") // 3 if hasattr(os, "sysconf") else 1024
_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
_ELEMENTS_PER_BYTE = {name: 8 // bits for name, bits in _BITS.items() if 8 % bits == 0}


def _stored_size(tensor: TensorProto, dtype: np.dtype[Any]) -> int:
    """Return how many bytes a tensor takes in a file."""
    bits = _BITS.get(dtype.name, 8 * dtype.itemsize)
    return -(-math.prod(tensor.dims) * bits // 8)


def _is_plain(tensor: TensorProto, length: int) -> bool:
    """Say whether so many bytes are a tensor's elements as NumPy holds them."""
    dtype = dtype_of(tensor.data_type)
    return dtype.kind != "b" and dtype.name not in _BITS and length == math.prod(tensor.dims) * dtype.itemsize


class TensorReader:
    """Decodes a model's tensors. External data needs `path`, that of the model's file."""

    def __init__(self, model: onnx.ModelProto, path: Path | None, raw: RawData) -> None:
        self._model, self._path = model, path
        # A message cannot be hashed, and is one object only for as long as it is held.
        self._raw = {id(tensor): (tensor, data) for tensor, data in raw}
        self._unpacked = 0
        self._files: dict[Path, MappedFile] = {}
        self._unclaimed = 0
        """The bytes of the mapped files, less those of the tensors in them."""

    @cached_property
    def _external_size(self) -> int:
        tensors = external_tensors(self._model)
        return sum(math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize for tensor in tensors)

    def dense(self, tensor: TensorProto) -> np.ndarray:
        dtype = dtype_of(tensor.data_type)
        shape = TensorType(tensor.dims, dtype).shape
        if tensor.data_location == TensorProto.EXTERNAL:
            span = locate(tensor, _stored_size(tensor, dtype), self._path)
            if _is_plain(tensor, span.length) and self._may_map(span):
                return self._mapped(span, tuple(tensor.dims), dtype)
            self._count(span.length)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=span.read())
        elif id(tensor) in self._raw:
            _, data = self._raw[id(tensor)]
            if data and _is_plain(tensor, len(data)):
                return opreg.freeze(np.frombuffer(data, dtype).reshape(tensor.dims))
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data))
        try:
            array: np.ndarray = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError, IndexError, MemoryError) as error:
            raise FormatError(f"its data does not fit {dtype.name}{list(shape)}: {error}") from None
        # A stored bool may be any byte.
        array = np.asarray(array.view("uint8") != 0) if dtype.kind == "b" else array
        # Nothing else holds it, so a constant need not copy it.
        return opreg.freeze(array, copy=False)

    def unpacking(self, tensor: TensorProto) -> Callable[[], Value] | None:
        """For a large model's tensor with several elements in a byte, return what adds nodes that unpack its bytes."""
        dtype = dtype_of(tensor.data_type)
        count = _ELEMENTS_PER_BYTE.get(dtype.name)
        if count is None or tensor.data_location != TensorProto.EXTERNAL:
            return None
        shape, span = TensorType(tensor.dims, dtype).shape, locate(tensor, _stored_size(tensor, dtype), self._path)
        size = math.prod(tensor.dims)
        span = span._replace(length=min(span.length, _stored_size(tensor, dtype)))
        fits = self._external_size <= opreg.get_limits().cached_size
        if fits or span.length * count < size or not self._may_map(span):
            return None
        codes = self._mapped(span, (span.length,), np.dtype("uint8"))
        table = self.dense(TensorProto(dims=[256, count], data_type=tensor.data_type, raw_data=bytes(range(256))))
        return lambda: ops.take.node(table, codes, axis=0).reshape(-1)[:size].reshape(shape)

    def _may_map(self, span: Span) -> bool:
        has_room = span.path in self._files or len(self._files) < _MOST_FILES
        return span.length >= _LARGE_TENSOR and has_room and self._external_size >= _LARGE_MODEL

    def _mapped(self, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        if span.path not in self._files:
            with opreg.about_file(span.path):
                self._files[span.path] = MappedFile(span.path)
            self._unclaimed += len(self._files[span.path])
        # Tensors that share their bytes would each be copied by a save.
        claimed = min(span.length, self._unclaimed)
        self._unclaimed -= claimed
        self._count(span.length - claimed)
        with opreg.about_file(span.path):
            return opreg.freeze(self._files[span.path].array(span.offset, shape, dtype), copy=False)

    def sparse(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        shape = tuple(map(int, TensorType(tensor.dims, values.dtype).shape))
        self._count(math.prod(size or 1 for size in shape) * values.dtype.itemsize)
        dense = np.zeros(shape, values.dtype)
        target = dense.reshape(-1) if indices.ndim == 1 else dense
        rows = indices[:, None] if indices.ndim == 1 else indices
        if values.ndim != 1 or indices.dtype.kind != "i" or rows.shape != (values.size, target.ndim):
            raise FormatError(f"a sparse tensor has values of shape {values.shape} for indices of {indices.shape}")
        if ((rows < 0) | (rows >= target.shape)).any():
            raise FormatError(f"a sparse tensor has an index outside its shape {shape}")
        target[tuple(rows.T)] = values
        return dense

    def _count(self, size: int) -> None:
        self._unpacked += size
        opreg.check_limit("unpacked_size", self._unpacked, "the size of the model's external and sparse data")

    def attribute(self, attribute: AttributeProto, subgraph: Callable[[onnx.GraphProto], Any]) -> Any:
        """Return an attribute's value: a number, a string, an array, a subgraph or a tuple of them."""
        if attribute.type == AttributeProto.UNDEFINED:
            raise FormatError("has no type")

        def converted(value: Any) -> Any:
            match value:
                case list():
                    return tuple(map(converted, value))
                case bytes():
                    return text_of(value)
                case TensorProto():
                    return self.dense(value)
                case onnx.SparseTensorProto():
                    return self.sparse(value)
                case onnx.GraphProto():
                    return subgraph(value)
            return value

        return converted(onnx.helper.get_attribute_value(attribute))
