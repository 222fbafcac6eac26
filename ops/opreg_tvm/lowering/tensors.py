"""Lowerings of elementwise ops, reductions, and ops that make or reshape tensors."""

from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Dim, DimLike, Node, Value, rules
from opreg_ops.helpers.index_map import transform_plan
from opreg_ops.helpers.shapes import reduced_axes
from opreg_tvm.dims import scalar_tensor
from opreg_tvm.lowering.table import (
    again,
    along,
    as_it_is,
    cast,
    counting,
    lowers,
    open_fields,
    permuted,
    refuse_if,
    require_known,
    result_shape,
    run_time_shape,
    shaped,
    unpacked,
)

_BINARY = """add atan2 bitwise_and bitwise_or bitwise_xor divide equal floor_divide floor_mod greater greater_equal
left_shift less less_equal log_add_exp logical_and logical_or logical_xor maximum minimum mod multiply not_equal power
right_shift subtract"""
_REDUCTIONS = "max", "mean", "min", "prod", "std", "sum", "variance"


def _stretched(x: Value, shape: tuple[DimLike, ...], kept: int = 0) -> Any:
    """Broadcast the axes on which only a run knows whether the size is 1. TVM's kernels take it that it is not."""
    for axis in range(-x.type.rank, -kept):
        if x.type.shape[axis] not in (1, shape[axis]):
            x = ops.take(x, counting(shape[axis]), axis=x.type.rank + axis, mode="clip")
    return x


@lowers(*_BINARY.split(), "where", "broadcast_to")
def undecided_broadcast(node: Node, attrs: Any, *inputs: Value) -> Any:
    if open_fields(node):
        return None
    stretched = [_stretched(x, node.outputs[0].type.shape) for x in inputs]
    return None if all(a is b for a, b in zip(stretched, inputs)) else again(node, *stretched)


@lowers("matmul")
def undecided_batch(node: Node, attrs: Any, a: Value, b: Value) -> Any:
    if min(a.type.rank, b.type.rank) < 3:
        return None
    left, right = (_stretched(x, node.outputs[0].type.shape, kept=2) for x in (a, b))
    return None if left is a and right is b else again(node, left, right)


@lowers("concat", "stack")
def joined(node: Node, attrs: Any, tensors: tuple[Value, ...]) -> Any:
    """TVM needs an axis, and gives no shape unless it sees that the other sizes agree."""
    if attrs.axis is None and node.op is ops.concat:
        return ops.concat([ops.flatten(x) for x in tensors])
    shape = node.outputs[0].type.shape
    axis = rules.axis(attrs.axis or 0, len(shape))
    own = slice(axis, axis + (node.op is ops.concat))
    agreed = [shaped(x, shape[:axis] + x.type.shape[own] + shape[axis + 1 :]) for x in tensors]
    return None if all(a is b for a, b in zip(agreed, tensors)) else again(node, agreed)


@lowers("ewise_fma")
def fused_multiply_add(node: Node, attrs: Any, a: Value, b: Value, c: Value) -> Any:
    """TVM has no kernel."""
    return a * b + c


@lowers("log_add_exp")
def log_add_exp(node: Node, attrs: Any, a: Value, b: Value) -> Any:
    """TVM's kernel overflows. Equal operands are set apart because two infinities have no difference."""
    gap = ops.where(ops.equal(a, b), np.zeros((), a.dtype), ops.abs(a - b))
    return ops.maximum(a, b) + ops.log(1 + ops.exp(-gap))


@lowers("clip")
def clip(node: Node, attrs: Any, x: Value) -> Any:
    """TVM needs its bounds when it builds, and prefers min to max where they cross."""
    if open_fields(node) or not rules.known(attrs.min, attrs.max):
        low, high = (node.keywords[key] for key in ("min", "max"))
        low, high = (n if isinstance(n, int | float) else scalar_tensor(n, x.dtype.name) for n in (low, high))
        return ops.minimum(ops.maximum(x, low), high)
    if attrs.min > attrs.max:
        return again(node, min=attrs.max)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (attrs.min, attrs.max))
        return None if (low, high) == (attrs.min, attrs.max) else again(node, min=low, max=high)
    return None


def _as_rows(x: Value, axes: tuple[int, ...]) -> Any:
    """Return a tensor with some axes merged into a last one."""
    axes, shape = tuple(sorted(axes)), x.type.shape
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return shaped(permuted(x, [*others, *axes]), [*(shape[at] for at in others), _count(x, axes)])


def _count(x: Value, axes: tuple[int, ...]) -> DimLike:
    return opreg.dim_product(x.type.shape[axis] for axis in axes)


@lowers(*_REDUCTIONS)
def reduction(node: Node, attrs: Any, x: Value) -> Any:
    """Relax lacks Relay's options, and TVM widens the mean of integers."""
    require_known(node)
    axes = reduced_axes(attrs.axis, attrs.exclude, x.type.rank)
    if not axes:
        return again(node, _as_rows(x, ()), axis=-1, exclude=False, keepdims=False)
    if attrs.exclude:
        return again(node, axis=axes, exclude=False)
    if getattr(attrs, "unbiased", False):
        count = scalar_tensor(_count(x, axes), x.dtype.name)
        variance = ops.variance(x, axis=axes, keepdims=attrs.keepdims) * (count / (count - 1))
        return ops.sqrt(variance) if node.op is ops.std else variance
    if node.op is ops.mean and x.dtype.kind in "iu":
        total = ops.sum(cast(x, "int64"), axis=axes, keepdims=attrs.keepdims)
        return cast(total / scalar_tensor(_count(x, axes), "int64"), x.dtype)
    return None


@lowers("median")
def median(node: Node, attrs: Any, x: Value) -> Any:
    """TVM's kernel is right for one axis alone."""
    require_known(node)
    if len(node.outputs) == 2 or (attrs.axis is None and not attrs.keepdims and not attrs.exclude and x.type.rank):
        return None
    rows = _as_rows(x, reduced_axes(attrs.axis, attrs.exclude, x.type.rank))
    return shaped(ops.median(rows, axis=rows.type.rank - 1)[0], result_shape(node))


@lowers("argmax", "argmin")
def extreme_index(node: Node, attrs: Any, x: Value) -> Any:
    """Relax lacks Relay's options, and TVM gives -1 where every element is the dtype's limit."""
    if not (isinstance(attrs.axis, tuple) or attrs.exclude or attrs.select_last_index) and x.type.rank:
        return ops.maximum(as_it_is(node), 0)
    rows = _as_rows(
        x, reduced_axes((attrs.axis,) if type(attrs.axis) is int else attrs.axis, attrs.exclude, x.type.rank)
    )
    index = node.op(ops.flip(rows, axis=-1) if attrs.select_last_index else rows, axis=-1)
    if attrs.select_last_index:
        index = scalar_tensor(rows.type.shape[-1] - 1, "int64") - index
    return shaped(index, result_shape(node))


@lowers("reshape")
def reshape(node: Node, attrs: Any, x: Value) -> Any:
    """TVM needs every size, so a shape that a run computes gets its 0 and -1 worked out by that run."""
    if not node.fresh and not open_fields(node):
        return None if attrs.allowzero and not attrs.codes and not node.late else shaped(x, result_shape(node))
    refuse_if(attrs.codes, "a shape with codes must be known before the run")
    rank = node.outputs[0].type.rank
    shape = node.late["shape"] if node.late else ops.stack([scalar_tensor(size, "int64") for size in attrs.shape])
    shape = cast(shaped(shape, (rank,)), "int64")
    if not attrs.allowzero:
        old = ops.take(ops.shape_of(x), np.arange(rank), mode="clip")
        shape = ops.where(ops.equal(shape, 0), old, shape)
    left = ops.floor_divide(ops.size(x), ops.maximum(ops.abs(ops.prod(shape)), 1))
    return ops.reshape(x, shape=run_time_shape(ops.where(ops.less(shape, 0), left, shape)))


@lowers("expand_dims", "squeeze")
def unit_axes(node: Node, attrs: Any, x: Value) -> Any:
    """Relax lacks num_newaxis, and TVM squeezes only what it knows to be 1."""
    require_known(node)
    if getattr(attrs, "num_newaxis", 1) != 1 or (node.op is ops.squeeze and x.type.static_shape is None):
        return shaped(x, result_shape(node))
    return None


@lowers("shape_of", "size")
def sizes_in_dtype(node: Node, attrs: Any, x: Value) -> Any:
    """Relax gives int64 alone."""
    return None if attrs.dtype == np.int64 else cast(node.op(x), attrs.dtype)


@lowers("layout_transform")
def named_layouts(node: Node, attrs: Any, x: Value) -> Any:
    """Relax takes an index map alone, and TVM does not fill the padding unless it is given a value."""
    source, index_map = transform_plan(attrs.index_map, attrs.src_layout, attrs.dst_layout)
    if source:
        return ops.layout_transform(unpacked(x, source), index_map=index_map.text, pad_value=attrs.pad_value)
    return again(node, pad_value=0) if attrs.pad_value is None and x.type.size != node.outputs[0].type.size else None


@lowers("eye_like")
def eye_like(node: Node, attrs: Any, x: Value) -> Any:
    """TVM's kernel ignores dtype."""
    dtype = node.outputs[0].dtype
    return None if dtype == x.dtype else cast(again(node, dtype=None), dtype)


@lowers("meshgrid")
def meshgrid(node: Node, attrs: Any, tensors: tuple[Value, ...]) -> Any:
    """TVM needs two vectors or more, and infers the shape of "ij" for "xy"."""
    vectors = [shaped(x, (x.type.size,)) for x in tensors]
    if len(vectors) == 1:
        return vectors
    if attrs.indexing != "xy":
        return None if attrs.indexing and vectors == list(tensors) else again(node, vectors, indexing="ij")
    first, second, *others = ops.meshgrid([tensors[1], tensors[0], *tensors[2:]])
    return second, first, *others


@lowers("arange")
def arange(node: Node, attrs: Any) -> Any:
    """TVM miscounts a negative step and an empty range, and rounds its arguments to the result's dtype."""
    result = node.outputs[0].type
    given = node.keywords if open_fields(node) else attrs.field_values()
    start, end = (0, given["start"]) if attrs.end is None else (given["start"], given["end"])
    step = given["step"]
    whole = all(n.dtype.kind in "iu" if isinstance(n, Value) else isinstance(n, int | Dim) for n in (start, end, step))
    if not open_fields(node) and whole and opreg.prove_le(1, step) and opreg.prove_le(start, end):
        return None
    wide = "int64" if whole else "float64"
    start, end, step = (shaped(scalar_tensor(n, wide), ()) for n in (start, end, step))
    count = result.shape[0]
    if node.fresh:
        count = ops.maximum(-ops.floor_divide(start - end, step) if whole else ops.ceil((end - start) / step), 0)
    return cast(cast(counting(count), wide) * step + start, result.dtype)


@lowers("hamming_window")
def short_window(node: Node, attrs: Any) -> Any:
    """TVM divides by 0 for a symmetric window of one value."""
    return ops.ones.node(shape=(1,), dtype=attrs.dtype) if attrs.window_size == 1 else None


@lowers("negative", "sign")
def unsigned(node: Node, attrs: Any, x: Value) -> Any:
    """TVM's kernels hold a -1, which an unsigned dtype cannot."""
    if x.dtype.kind != "u":
        return None
    return ops.minimum(x, 1) if node.op is ops.sign else 0 - x


@lowers("collapse_sum_like", "collapse_sum_to")
def collapse_sum(node: Node, attrs: Any, x: Value, *target: Value) -> Any:
    """TVM needs to see which sizes agree. Where only a run knows, each index is added to its own or to the first."""
    shape = result_shape(node)
    if rules.known(shape, x.type.shape):
        return None
    for axis, (size, old) in enumerate(zip((1,) * (x.type.rank - len(shape)) + shape, x.type.shape)):
        if size in (1, old):
            x = x if size == old else ops.sum(x, axis=axis, keepdims=True)
            continue
        places = along(ops.minimum(counting(old), scalar_tensor(size - 1, "int64")), axis, x.type.rank)
        blank = ops.zeros.node(shape=(*x.type.shape[:axis], size, *x.type.shape[axis + 1 :]), dtype=x.dtype)
        x = ops.scatter_elements(blank, ops.broadcast_to(places, shape=x.type.shape), x, axis=axis, reduction="add")
    return shaped(x, shape)


@lowers("quantize", "dequantize")
def quantization(node: Node, attrs: Any, x: Value, scale: Value, zero_point: Value) -> Any:
    """TVM takes no float32 zero point, and a parameter with one entry as a scalar alone."""
    if zero_point.dtype == np.float32 and node.outputs[0].dtype.name in ("float32", "int8", "uint8", "int16", "uint16"):
        x, rank, dtype = cast(x, "float32"), x.type.rank, node.outputs[0].dtype
        scale, zero = (
            shaped(p, ()) if p.type.size == 1 else along(p, attrs.axis, rank)
            for p in (cast(scale, x.dtype), zero_point)
        )
        if node.op is ops.dequantize:
            return (x - zero) * scale
        return cast(ops.clip(ops.round(x / scale) + zero, min=np.iinfo(dtype).min, max=np.iinfo(dtype).max), dtype)
    single = [shaped(p, ()) if p.type.size == 1 else p for p in (scale, zero_point)]
    return None if single == [scale, zero_point] else again(node, x, *single)


@lowers("repeat")
def repeat_scalar(node: Node, attrs: Any, x: Value) -> Any:
    """TVM needs an axis."""
    return None if x.type.rank else again(node, shaped(x, (1,)))
