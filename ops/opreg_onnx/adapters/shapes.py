"""Operators that report or change a shape, or move elements in a fixed pattern.

Where an attribute became an input at some opset, one parameter of that name takes either.
"""

from typing import Any

import opreg
import opreg_ops as ops
from opreg import Value
from opreg_onnx import NodeInfo, register_adapter


def _is_empty(entries: Value | tuple[int, ...] | None) -> bool:
    return entries.type.shape == (0,) if isinstance(entries, Value) else not entries


@register_adapter("Shape")
def shape(data: Value, *, start: int = 0, end: int | None = None) -> Any:
    whole = ops.shape_of(data)
    if start == 0 and end is None:
        return whole
    return ops.onnx.slice(whole, starts=(start,), ends=(2**63 - 1 if end is None else end,))


@register_adapter("Size")
def size(data: Value) -> Any:
    return ops.size(data)


@register_adapter("Reshape", since=5)
def reshape(data: Value, shape: Any, *, allowzero: int = 0) -> Any:
    return ops.reshape(data, shape=shape, allowzero=bool(allowzero))


@register_adapter("Flatten")
def flatten(x: Value, *, axis: int) -> Any:
    return ops.onnx.flatten(x, axis=axis)


@register_adapter("Squeeze")
def squeeze(data: Value, axes: Any = None) -> Any:
    return ops.squeeze(data, axis=None if _is_empty(axes) else axes)


@register_adapter("Unsqueeze")
def unsqueeze(data: Value, axes: Any) -> Any:
    return ops.expand_dims(data, axis=axes)


@register_adapter("Transpose")
def transpose(data: Value, *, perm: tuple[int, ...] | None = None) -> Any:
    return ops.permute_dims(data, axes=perm)


@register_adapter("Concat", since=4)
def concat(*inputs: Value, axis: int) -> Any:
    return ops.concat(inputs, axis=axis)


@register_adapter("Split", since=2)
def split(x: Value, split: Any = None, *, axis: int, num_outputs: int | None = None, node: NodeInfo) -> Any:
    count = len(node.outputs)
    if num_outputs is not None and (split is not None or num_outputs != count):
        raise opreg.FormatError(f"num_outputs must be the number of outputs, {count}, and cannot go with split")
    if _is_empty(split):
        return ops.split(x, indices_or_sections=count, axis=axis)
    if isinstance(split, Value) and split.type.static_shape is None:
        split = ops.reshape(split, shape=(count,))
    parts = ops.onnx.split(x, split=split, axis=axis)
    if len(parts) != count:
        raise opreg.FormatError(f"split has {len(parts)} sizes for {count} outputs")
    return parts


@register_adapter("Slice")
def slice_(data: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    return ops.onnx.slice(data, starts=starts, ends=ends, axes=axes, steps=steps)


@register_adapter("Pad", since=2)
def pad(data: Value, pads: Any, value: Any = None, axes: Any = None, *, mode: Any) -> Any:
    absent = value is None or (isinstance(value, Value) and _is_empty(value))
    return ops.onnx.pad(data, pads=pads, constant_value=0 if absent else value, axes=axes, mode=mode)


@register_adapter("Expand")
def expand(x: Value, shape: Any) -> Any:
    return ops.onnx.expand(x, shape=shape)


@register_adapter("Tile", since=6)
def tile(x: Value, repeats: Any) -> Any:
    if x.type.has_rank and repeats.type.has_rank:
        opreg.rules.check_shape(repeats.type, "repeats", [x.type.rank])
    return ops.tile(x, repeats=repeats)


@register_adapter("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Any = "DCR") -> Any:
    return ops.nn.depth_to_space(x, block_size=blocksize, mode=mode)


@register_adapter("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Any = "DCR") -> Any:
    return ops.nn.space_to_depth(x, block_size=blocksize, mode=mode)


@register_adapter("Trilu")
def trilu(x: Value, k: Any = 0, *, upper: int) -> Any:
    return (ops.triu if upper else ops.tril)(x, k=k)


@register_adapter("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Any:
    return ops.reverse_sequence(x, lengths, seq_axis=time_axis, batch_axis=batch_axis)
