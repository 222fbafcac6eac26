"""Ops whose decompositions need a rank, said by the shapes at run time for an input that has none."""

from collections.abc import Callable, Sequence

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, TensorType, Value
from opreg_onnx import Emitter
from opreg_onnx.export.hook import register_rankless
from opreg_onnx.export.sizes import size_of, sizes_of
from opreg_ops.helpers.formulas import indices


def _reshaped(emit: Emitter[Attrs], x: Value, sizes: Sequence[Value], rank: int | None = None) -> Value:
    """Reshape to the sizes that some vectors hold."""
    shape = None if rank is None else [opreg.unknown_dim() for _ in range(rank)]
    return emit("Reshape", x, ops.concat(sizes), like=TensorType(shape, x.dtype), allowzero=1)


def _product(emit: Emitter[Attrs], sizes: Value) -> Value:
    return emit("ReduceProd", sizes, like=TensorType((1,), "int64"))


def _on_last_axes(emit: Emitter[Attrs], x: Value, count: int, apply: Callable[[Value], Value]) -> Value:
    """Apply a function to a tensor whose axes before the last `count` are merged into one."""
    if x.type.has_rank:
        return apply(x)
    leading = sizes_of(x, 0, -count)
    y = apply(_reshaped(emit, x, [_product(emit, leading), sizes_of(x, -count)], 1 + count))
    return _reshaped(emit, y, [leading, sizes_of(y, 1)])


def _swapped(emit: Emitter[Attrs], x: Value) -> Value:
    return _on_last_axes(emit, x, 2, lambda y: y.transpose(*range(y.ndim - 2), -1, -2))


@register_rankless(ops.zeros_like, ops.ones_like, ops.full_like)
def full_like(emit: Emitter[Attrs], x: Value, value: Value | None = None) -> Value:
    fill = np.array(emit.node.op is ops.ones_like) if value is None else value
    return ops.full(fill, shape=ops.shape_of(x), dtype=emit.result.dtype)


@register_rankless(ops.reshape_like)
def reshape_like(emit: Emitter[ops.ReshapeLikeAttrs], x: Value, like: Value) -> Value:
    attrs = emit.attrs
    after = [] if attrs.lhs_end is None else [sizes_of(x, attrs.lhs_end)]
    return _reshaped(emit, x, [sizes_of(x, 0, attrs.lhs_begin), sizes_of(like, attrs.rhs_begin, attrs.rhs_end), *after])


@register_rankless(ops.nn.batch_flatten)
def batch_flatten(emit: Emitter[Attrs], x: Value) -> Value:
    return ops.onnx.flatten(x, axis=1)


@register_rankless(ops.expand_dims)
def expand_dims(emit: Emitter[ops.ExpandDimsAttrs], x: Value) -> Value | None:
    return x if emit.attrs.num_newaxis == 0 else None


@register_rankless(ops.stack)
def stack(emit: Emitter[ops.StackAttrs], tensors: Sequence[Value]) -> Value:
    axis = emit.attrs.axis or 0
    return ops.concat([ops.expand_dims(x, axis=axis) for x in tensors], axis=axis)


@register_rankless(ops.split)
def split(emit: Emitter[ops.SplitAttrs], x: Value) -> tuple[Value, ...]:
    size, count = size_of(x, emit.attrs.axis), len(emit.node.outputs)
    if isinstance(emit.attrs.indices_or_sections, int):
        cuts = (size + count - 1) / count * np.arange(1, count)
    else:
        cuts = emit.vector("indices_or_sections")
    cuts = ops.concat([emit.dims([0]), ops.minimum(cuts, size), size])
    return emit.several("Split", [x, cuts[1:] - cuts[:-1]], {"axis": emit.attrs.axis})


@register_rankless(ops.repeat)
def repeat(emit: Emitter[ops.RepeatAttrs], x: Value) -> Value:
    data, axis = (x.reshape(-1), 0) if emit.attrs.axis is None else (x, emit.attrs.axis)
    count = emit.scalar("repeats")
    return ops.take(data, indices(size_of(data, axis).reshape(()) * count) / ops.maximum(count, 1), axis=axis)


@register_rankless(ops.one_hot)
def one_hot(emit: Emitter[ops.OneHotAttrs], x: Value) -> Value | None:
    if x.type.has_rank:
        return None
    axis = emit.attrs.axis
    cut = axis if axis >= 0 else axis + 1 or np.iinfo("int32").max
    before, after = sizes_of(x, 0, cut), sizes_of(x, cut)
    rows = _reshaped(emit, x, [_product(emit, before), _product(emit, after)], 2)
    marks: Value = emit.node.op(rows, **emit.node.keywords | {"axis": 1})
    return _reshaped(emit, marks, [before, size_of(marks, 1), after])


@register_rankless(ops.quantize, ops.dequantize)
def quantize(emit: Emitter[ops.QuantizeAttrs | ops.DequantizeAttrs], x: Value, *parameters: Value) -> Value:
    """Work on a vector, with a scale and a zero point for each element unless one serves all."""
    shape, axis = sizes_of(x), emit.attrs.axis
    ones = ops.ones_like(sizes_of(x, axis)[1:])

    def spread(parameter: Value) -> Value:
        if parameter.type.has_rank and parameter.type.size == 1:
            return parameter
        return ops.onnx.expand(_reshaped(emit, parameter, [emit.dims([-1]), ones]), shape=shape).reshape(-1)

    vector: Value = emit.node.op(x.reshape(-1), *map(spread, parameters), **emit.node.keywords | {"axis": 0})
    return _reshaped(emit, vector, [shape])


@register_rankless(ops.nn.dense)
def dense(emit: Emitter[Attrs], x: Value, weight: Value) -> Value:
    return ops.matmul(x, weight.T, out_dtype=emit.result.dtype)


@register_rankless(ops.qnn.dense)
def qnn_dense(emit: Emitter[Attrs], x: Value, weight: Value, zero_point: Value, *others: Value) -> Value | None:
    if x.type.has_rank and zero_point.type.has_rank:
        return None
    others = weight, zero_point.reshape(()), *others
    return _on_last_axes(emit, x, 1, lambda rows: emit.node.op(rows, *others, **emit.node.keywords))


@register_rankless(ops.nn.matmul, ops.nn.batch_matmul)
def matmul(emit: Emitter[ops.nn.MatmulAttrs | ops.nn.BatchMatmulAttrs], a: Value, b: Value) -> Value:
    left, right = _swapped(emit, a) if emit.attrs.transpose_a else a, _swapped(emit, b) if emit.attrs.transpose_b else b
    return ops.matmul(left, right, out_dtype=emit.result.dtype)


@register_rankless(ops.nn.rms_norm)
def rms_norm(emit: Emitter[ops.nn.RMSNormAttrs], x: Value, weight: Value) -> Value | None:
    axes = emit.attrs.axes
    if x.type.has_rank or max(axes, default=0) >= 0:
        return None
    return _on_last_axes(emit, x, -min(axes), lambda rows: ops.nn.rms_norm(rows, weight, **emit.node.keywords))


@register_rankless(ops.tidl.pad)
def tidl_pad(emit: Emitter[Attrs], x: Value, values: Value | None) -> Value | None:
    if x.type.has_rank:
        return None
    return _on_last_axes(emit, x, 3, lambda images: ops.tidl.pad(images, values, **emit.node.keywords))
