"""Operators that pick or place elements by data."""

import functools
from typing import Any

import opreg
import opreg_ops as ops
from opreg import Value
from opreg_onnx import NodeInfo, register_adapter


@register_adapter("Gather")
def gather(data: Value, indices: Value, *, axis: int) -> Any:
    return ops.take(data, indices, axis=axis)


@register_adapter("GatherElements")
def gather_elements(data: Value, indices: Value, *, axis: int) -> Any:
    return ops.gather_elements(data, indices, axis=axis)


@register_adapter("GatherND")
def gather_nd(data: Value, indices: Value, *, batch_dims: int = 0) -> Any:
    return ops.gather_nd(data, indices, batch_dims=batch_dims)


@register_adapter("Scatter")
@register_adapter("ScatterElements")
@register_adapter("ScatterND")
def scatter(data: Value, indices: Value, updates: Value, *, reduction: str = "none", axis: int | None = None) -> Any:
    op: Any = ops.scatter_nd if axis is None else functools.partial(ops.scatter_elements, axis=axis)
    if reduction != "mean":
        return op(data, indices, updates, reduction="update" if reduction == "none" else reduction)
    # The library's mean rounds integers toward zero, and ONNX's rounds them down.
    opreg.rules.check_dtype(data.type, "the data of a mean", "real")
    kind = opreg.dtype_kind(data.dtype)
    old, new = (ops.astype(tensor, dtype=f"{kind}64") for tensor in (data, updates))
    totals = op(old, indices, new, reduction="add")
    counts = op(ops.ones_like(old), indices, ops.ones_like(new), reduction="add")
    return ops.astype((ops.divide if kind == "float" else ops.floor_divide)(totals, counts), dtype=data.dtype)


@register_adapter("TensorScatter")
def tensor_scatter(*inputs: Value, axis: int, mode: Any) -> Any:
    return ops.onnx.tensor_scatter(*inputs, axis=axis, mode=mode)


@register_adapter("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Any:
    return ops.onnx.compress(x, condition, axis=axis)


@register_adapter("NonZero")
def nonzero(x: Value) -> Any:
    found = ops.nonzero(x)
    # A scalar has no axis, so its indices have no row.
    return found if x.type.shape else ops.onnx.slice(found, starts=(0,), ends=ops.shape_of(ops.shape_of(x)))


@register_adapter("OneHot")
def one_hot(indices: Value, depth: Any, values: Value, *, axis: int, node: NodeInfo) -> Any:
    return ops.onnx.one_hot(indices, values, depth=depth, axis=axis, from_end=node.opset >= 11)


@register_adapter("TopK")
def top_k(x: Value, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    """Without `sorted` any order will do, and so does the sorted one."""
    return ops.onnx.top_k(x, k=k, axis=axis, largest=bool(largest))


@register_adapter("Unique")
def unique(x: Value, *, sorted: int, axis: int | None = None) -> Any:
    if axis is None and len(x.type.shape or ()) != 1:
        x = ops.flatten(x)
    return ops.unique(x, sorted=bool(sorted), return_index=True, return_inverse=True, return_counts=True, axis=axis)
