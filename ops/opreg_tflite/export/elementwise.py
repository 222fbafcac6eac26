"""Elementwise ops, casts and reductions."""

import math
from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, TensorType, Value
from opreg_ops.helpers import formulas
from opreg_ops.helpers.dtypes import integer_range
from opreg_tflite.export.nodes import Emitter, exporter, int32
from opreg_tflite.operators import BINARY, CLAMPS, COMPARISONS, REDUCTIONS, UNARY

_BUILTINS = {op: name for table in (UNARY, BINARY, COMPARISONS, REDUCTIONS) for name, op in table.items()}
# The dtypes that each builtin takes without scales, where that is not float32 alone.
_DTYPES = {
    **dict.fromkeys(["ABS", "DIV", "FLOOR_DIV", "SIGN", "REDUCE_PROD"], "float32 int32"),
    **dict.fromkeys(
        ["ADD", "SUB", "MUL", "NEG", "FLOOR_MOD", "ZEROS_LIKE", "SUM", "MEAN", *COMPARISONS], "float32 int32 int64"
    ),
    **dict.fromkeys(["MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"], "float32 int32 int64 int8 uint8 int16"),
    **dict.fromkeys(["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "REDUCE_ANY", "REDUCE_ALL"], "bool"),
    **dict.fromkeys(["BITWISE_XOR", "RIGHT_SHIFT"], "int32 uint32"),
}
_CASTS = ("float32", "float64", "float16", "int64", "int32", "uint32", "int16", "uint16", "int8", "uint8", "bool")
_MOST_BROADCAST_AXES = 4


def takes(name: str, dtype: np.dtype) -> bool:
    return dtype.name in _DTYPES.get(name, "float32").split()


def wider(dtype: np.dtype) -> str | None:
    """Name the dtype in which TFLite can compute on a narrow one."""
    return "float32" if dtype == np.float16 else "int32" if dtype.kind in "biu" and dtype.itemsize < 4 else None


def in_wider_dtype(emit: Emitter[Any], *tensors: Value) -> Value | None:
    """Make the node again on widened tensors. Integers wrap on the way back as they would have."""
    # Each size is taken to fit in 32 bits.
    are_sizes = all(x.dtype == np.int64 and x.type.contents is not None for x in (*tensors, *emit.node.outputs))
    if (wide := "int32" if are_sizes else wider(tensors[0].dtype)) is None:
        return None
    result: Value = emit.node.op.node(*(x.astype(wide) for x in tensors), **emit.node.keywords)
    return result.astype(emit.node.outputs[0].dtype)


def with_few_axes(emit: Emitter[Any], *tensors: Value) -> Value | None:
    """Make a broadcasting node again on vectors, if it has more axes than the kernels broadcast."""
    shape = emit.node.outputs[0].shape
    if len(shape) <= _MOST_BROADCAST_AXES:
        return None
    result: Value = emit.node.op.node(
        *(ops.broadcast_to(x, shape=shape).reshape(-1) for x in tensors), **emit.node.keywords
    )
    return result.reshape(shape)


@exporter(*UNARY.values(), *BINARY.values(), *COMPARISONS.values())
def elementwise(emit: Emitter[Attrs], *tensors: Value) -> Value | None:
    name, first = _BUILTINS[emit.node.op.name], tensors[0]
    if emit.attrs.non_default_values() or any(x.dtype != first.dtype for x in tensors):
        return None
    if name == "POW" and first.dtype.kind in "iu" and wider(first.dtype):
        # The kernel does not wrap, so it would lose the low bits.
        return formulas.integer_power(*tensors)
    if not takes(name, first.dtype):
        return in_wider_dtype(emit, *tensors)
    if len(tensors) > 1 and (flat := with_few_axes(emit, *tensors)) is not None:
        return flat
    if name == "ATAN2":
        tensors = tuple(ops.broadcast_to(x, shape=emit.node.outputs[0].shape) for x in tensors)
    return emit(name, *tensors, moves=(0, 1) if name in ("MAXIMUM", "MINIMUM") else ())


@exporter("power")
def integer_power(emit: Emitter[Attrs], base: Value, exponent: Value) -> Value | None:
    """The kernel refuses a negative exponent of integers, as opreg does not."""
    if base.dtype != np.int32 or exponent.dtype != np.int32:
        return None
    return ops.where((exponent < 0) & (abs(base) != 1), 0, emit("POW", base, abs(exponent)))


@exporter("mod")
def remainder(emit: Emitter[Attrs], a: Value, b: Value) -> Value | None:
    # The decomposition of any other floor_mod leads back here.
    if not takes("FLOOR_MOD", a.dtype) and not wider(a.dtype):
        return None
    if a.dtype.kind == "i":
        # The least integer has no absolute value, and LiteRT crashes on its remainder by -1.
        floored = ops.floor_mod(a, ops.where(b == -1, 1, b))
        return ops.where((floored != 0) & ((a < 0) != (b < 0)), floored - b, floored)
    floored = ops.floor_mod(abs(a), abs(b))
    return ops.where(a < 0, -floored, floored)


@exporter("isnan")
def isnan(emit: Emitter[Attrs], x: Value) -> Value:
    return x != x


@exporter("atan")
def atan(emit: Emitter[Attrs], x: Value) -> Value | None:
    # The decomposition of any other atan2 leads back here.
    return ops.atan2(x, np.ones((), x.dtype)) if x.dtype.name in ("float32", "float16") else None


@exporter("bitwise_not")
def bitwise_not(emit: Emitter[Attrs], x: Value) -> Value:
    return ~x if x.dtype == bool else x ^ ~np.zeros((), x.dtype)


@exporter("nn.relu")
def relu(emit: Emitter[Attrs], x: Value) -> Value | None:
    return emit("RELU", x) if x.dtype == np.float32 else None


@exporter("clip")
def clip(emit: Emitter["ops.ClipAttrs"], x: Value) -> Value | None:
    named = [name for name, bounds in CLAMPS.items() if bounds == (emit.attrs.min, emit.attrs.max)]
    return emit(named[0], x) if named and x.dtype == np.float32 and not emit.node.late else None


@exporter("nn.leakyrelu")
def leaky_relu(emit: Emitter["ops.nn.LeakyReluAttrs"], x: Value) -> Value | None:
    return emit("LEAKY_RELU", x, options={"alpha": emit.attrs.alpha}) if x.dtype == np.float32 else None


@exporter("nn.gelu", "nn.gelu_tanh")
def gelu(emit: Emitter[Attrs], x: Value) -> Value | None:
    return emit("GELU", x, options={"approximate": emit.node.op is ops.nn.gelu_tanh}) if x.dtype == np.float32 else None


@exporter("where")
def where(emit: Emitter[Attrs], condition: Value, a: Value, b: Value) -> Value | None:
    if (flat := with_few_axes(emit, condition, a, b)) is not None:
        return flat
    if a.dtype.name not in ("float32", "int64", "int32", "int16", "int8", "uint8", "bool"):
        wide = wider(a.dtype)
        return None if wide is None else ops.where(condition, a.astype(wide), b.astype(wide)).astype(a.dtype)
    return emit("SELECT_V2", condition.astype("bool"), a, b, moves=(1, 2))


@exporter("astype")
def cast(emit: Emitter[Attrs], x: Value) -> Value | None:
    dtype = emit.node.outputs[0].dtype
    if x.dtype == np.float16 and dtype == np.float32:
        return emit("DEQUANTIZE", x)
    if x.dtype.name == "int4":
        return emit(
            "DEQUANTIZE", x, like=TensorType(x.shape, "float32"), input_scales={0: opreg.Quantization(1.0)}
        ).astype(dtype)
    if x.dtype.name not in _CASTS or dtype.name not in _CASTS:
        return None
    if x.dtype.kind == "f" and dtype.kind in "iu" and wider(dtype):
        # C leaves open what a float gives that does not fit, where opreg saturates.
        low, high = integer_range(dtype)
        x = ops.clip(x.astype("float32"), min=low, max=high)
    return emit("CAST", x)


@exporter("reinterpret")
def bitcast(emit: Emitter[Attrs], x: Value) -> Value:
    return emit("BITCAST", x)


@exporter("onnx.dequantize_linear")
def dequantize(
    emit: Emitter["ops.onnx.DequantizeLinearAttrs"], x: Value, scale: Value, zero_point: Value | None = None
) -> Value | None:
    zeros = np.zeros(1, int) if zero_point is None else zero_point.data
    if scale.data is None or zeros is None or emit.attrs.block_size or emit.node.outputs[0].dtype != np.float32:
        return None
    scales = scale.data.astype(np.float32).ravel()
    if x.dtype.name not in ("int8", "uint8", "int16", "int4") or not ((scales > 0) & (scales < math.inf)).all():
        return None
    if scales.size != 1 and (x.dtype == np.int16 or not scales.size):
        return None
    axis = None if scales.size == 1 else emit.attrs.axis
    given = opreg.input("x", x.shape, x.dtype).quantized(scales, zeros.astype(int), axis).quantization
    return emit("DEQUANTIZE", x, input_scales={0: given})


def _axes(emit: Emitter[Any], x: Value) -> list[int]:
    listed = emit.fixed("axis")
    axes = range(x.ndim) if listed is None else opreg.rules.axes(np.ravel(listed).tolist(), x.ndim)
    return [axis for axis in range(x.ndim) if (axis in axes) != (emit.attrs.exclude and listed is not None)]


@exporter(*REDUCTIONS.values())
def reduce(emit: Emitter[Any], x: Value) -> Value | None:
    name, axes = _BUILTINS[emit.node.op.name], _axes(emit, x)
    if not axes or emit.node.outputs[0].dtype != x.dtype:
        return None if axes else x.astype(emit.node.outputs[0].dtype)
    if name == "REDUCE_MAX" and x.dtype == bool:
        return ops.any(x, axis=axes, keepdims=emit.attrs.keepdims)
    if not takes(name, x.dtype):
        return None if name == "MEAN" else in_wider_dtype(emit, x)
    moves = (0,) if name in ("REDUCE_MAX", "REDUCE_MIN") else ()
    return emit(name, x, int32(axes), options={"keep_dims": emit.attrs.keepdims}, moves=moves)


@exporter("argmax", "argmin")
def arg_reduce(emit: Emitter[Any], x: Value) -> Value | None:
    if x.dtype.name not in ("float32", "int32", "int8", "uint8"):
        return in_wider_dtype(emit, x)
    axes, result = _axes(emit, x), emit.node.outputs[0]
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    length = opreg.dim_product(x.shape[axis] for axis in axes)
    rows = formulas.move_axes(x, axes, range(-len(axes), 0)).reshape(*kept, length)
    rows = ops.flip(rows, axis=-1) if emit.attrs.select_last_index else rows
    name = "ARG_MAX" if emit.node.op is ops.argmax else "ARG_MIN"
    found = emit(name, rows, int32(len(kept)), like=TensorType(kept, "int64"), options={"output_type": "INT64"})
    return (length - 1 - found if emit.attrs.select_last_index else found).reshape(result.shape)


@exporter("cumsum")
def cumsum(emit: Emitter[Any], x: Value) -> Value | None:
    axis, x = emit.fixed("axis"), x.astype(emit.node.outputs[0].dtype)
    if x.dtype.name not in ("float32", "int32", "int64"):
        wide = wider(x.dtype)
        return (
            None
            if wide is None
            else ops.cumsum(x.astype(wide), axis=axis, exclusive=emit.attrs.exclusive).astype(x.dtype)
        )
    return emit(
        "CUMSUM", x.reshape(-1) if axis is None else x, int32(axis or 0), options={"exclusive": emit.attrs.exclusive}
    )
