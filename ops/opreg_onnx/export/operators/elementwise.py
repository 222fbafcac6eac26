"""Elementwise ops, casts and activations."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import AnyOp, Attrs, Value
from opreg_onnx import Emitter, register_exporter
from opreg_onnx.export.operators.common import ORDERED, held_in
from opreg_ops.helpers.dtypes import integer_range, is_float
from opreg_ops.helpers.formulas import integer_power, widen

_BITWISE: dict[AnyOp, tuple[str, str]] = {
    ops.bitwise_and: ("And", "BitwiseAnd"),
    ops.bitwise_or: ("Or", "BitwiseOr"),
    ops.bitwise_xor: ("Xor", "BitwiseXor"),
    ops.bitwise_not: ("Not", "BitwiseNot"),
}


@register_exporter(*_BITWISE)
def bitwise(emit: Emitter[Attrs], *inputs: Value) -> Value:
    on_bools, on_integers = _BITWISE[emit.node.op]
    return emit(on_bools if emit.result.dtype == bool else on_integers, *inputs)


@register_exporter(ops.isnan)
def isnan(emit: Emitter[Attrs], x: Value) -> Value:
    return emit("IsNaN", x if is_float(x) else x.astype("float32"))


@register_exporter(ops.floor, ops.round)
def rounding(emit: Emitter[Attrs], x: Value) -> Value:
    return emit("Floor" if emit.node.op is ops.floor else "Round", x) if is_float(x) else x


@register_exporter(ops.reinterpret)
def reinterpret(emit: Emitter[Attrs], x: Value) -> Value:
    return x if {x.dtype.kind, emit.result.dtype.kind} <= set("biu") else emit("BitCast", x, to=emit.result.dtype)


@register_exporter(ops.where)
def where(emit: Emitter[Attrs], condition: Value, x1: Value, x2: Value) -> Value:
    # The bits of a uint64 survive the way through int64.
    return emit("Where", condition, *(x.astype("int64") if x.dtype == "uint64" else held_in(x) for x in (x1, x2)))


@register_exporter(ops.mod)
def mod(emit: Emitter[Attrs], x1: Value, x2: Value) -> Value:
    # onnxruntime takes the fmod of integers in float64, which does not hold every int64.
    return x1 - x1 / x2 * x2 if x1.dtype == "int64" or x1.dtype == "uint64" else emit("Mod", x1, x2, fmod=1)


@register_exporter(ops.power)
def power(emit: Emitter[Attrs], x1: Value, x2: Value) -> Value:
    # onnxruntime raises integers in float64, which rounds and does not wrap.
    return emit("Pow", x1, x2) if is_float(x1) else integer_power(x1, x2)


@register_exporter(ops.left_shift, ops.right_shift)
def shift(emit: Emitter[Attrs], x1: Value, x2: Value) -> Value:
    """BitShift takes signed integers only from opset 28."""
    wide, count = x1.astype("int64" if x1.dtype.kind == "i" else "uint64"), x2.astype("uint64")
    if emit.node.op is ops.left_shift:
        return emit("BitShift", wide.astype("uint64"), count, direction="LEFT")
    # Shifting the complement of a negative number in zeros is shifting the number in ones.
    flips = (-(wide < 0).astype("int64")).astype("uint64")
    return emit("BitShift", wide.astype("uint64") ^ flips, count, direction="RIGHT") ^ flips


@register_exporter(ops.clip)
def clip(emit: Emitter[ops.ClipAttrs], x: Value) -> Value | None:
    data, bounds = held_in(x, (*ORDERED, "uint32")), []
    for field, value in ("min", emit.attrs.min), ("max", emit.attrs.max):
        # A cast would wrap a bound that does not fit. An absent one would be finite, and clip infinities.
        if is_float(x) or (field in emit.node.late and emit.node.late[field].dtype == x.dtype):
            bounds.append(emit.scalar(field, x.dtype))
        elif field not in emit.node.late and not isinstance(value, opreg.Dim):
            low, high = integer_range(x.dtype)
            bounds.append(opreg.constant(min(max(value, low), high), x.dtype))
        else:
            return None
    return emit("Clip", data, *(bound.astype(data.dtype) for bound in bounds))


@register_exporter(ops.astype)
def astype(emit: Emitter[ops.AstypeAttrs], x: Value) -> Value:
    dtype = emit.attrs.dtype
    if not is_float(x) or "int" not in opreg.dtype_kind(dtype):
        return emit("Cast", x, to=dtype, saturate=not dtype.name.startswith("float8"))
    # Cast leaves open what NaN gives, and a float that does not fit. Unlike `high`, `high + 1` is exact as a float.
    x, (low, high) = widen(x), integer_range(dtype)
    below = float(np.nextafter(np.array(high + 1, x.dtype), 0, dtype=x.dtype))
    inside = ops.clip(ops.where(ops.isnan(x), np.zeros((), x.dtype), x), min=low, max=min(high, below))
    whole = emit("Cast", inside, to=dtype)
    return whole if below >= high else ops.where(x > below, np.array(high, dtype), whole)


@register_exporter(ops.onnx.cast)
def cast(emit: Emitter[ops.onnx.CastAttrs], x: Value) -> Value:
    attrs, name = emit.attrs, emit.attrs.to.name
    # Before opset 24, infinities became NaN in the types that have no negative zero.
    since = 24 if attrs.saturate and name.endswith("fnuz") else None
    saturate, round_mode = attrs.saturate if "float8" in name else None, attrs.round_mode if "e8m0" in name else None
    return emit("Cast", x, to=attrs.to, saturate=saturate, round_mode=round_mode, since=since)
