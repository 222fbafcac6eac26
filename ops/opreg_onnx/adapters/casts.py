"""Adapters for the operators that change a tensor's dtype."""

from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Value
from opreg_onnx import NodeInfo, register_adapter
from opreg_onnx.protos import dtype_of

RoundMode = Literal["up", "down", "nearest"]


def _converted(x: Value, dtype: np.dtype, opset: int, saturate: int, round_mode: RoundMode) -> Value:
    # ONNX leaves open what a float gives that does not fit, so such a cast goes back out without astype's guards.
    is_truncating = opreg.dtype_kind(x.dtype) == "float" and dtype.kind in "iu"
    if not is_truncating and not dtype.name.startswith(("float8", "int2", "int4", "uint2", "uint4")):
        return ops.astype(x, dtype=dtype)
    if opset < 24 and saturate and dtype.name.endswith("fnuz") and opreg.dtype_kind(x.dtype) == "float":
        # Until opset 24, infinities did not saturate in the types that have no infinity and no negative zero.
        x = ops.where(ops.isinf(x), np.array(np.nan, x.dtype), x)
    return ops.onnx.cast(x, to=dtype, saturate=bool(saturate), round_mode=round_mode)


@register_adapter("Cast", since=6)
def cast(x: Value, *, node: NodeInfo, to: int, saturate: int = 1, round_mode: RoundMode = "up") -> Value:
    return _converted(x, dtype_of(to), node.opset, saturate, round_mode)


@register_adapter("CastLike")
def cast_like(x: Value, like: Value, *, node: NodeInfo, saturate: int = 1, round_mode: RoundMode = "up") -> Value:
    return _converted(x, like.dtype, node.opset, saturate, round_mode)


@register_adapter("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    # In ONNX a bool is a byte.
    dtype = dtype_of(to)
    source = x.astype("uint8") if x.dtype == bool else x
    return ops.reinterpret(source, dtype="uint8" if dtype.kind == "b" else dtype).astype(dtype)
