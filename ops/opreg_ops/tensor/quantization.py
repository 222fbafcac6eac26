"""Conversion between real and quantised values, and fixed-point multiplication."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import cast, finite_range, widened
from opreg_ops.helpers.fixed_point import times_fixed_point
from opreg_ops.helpers.formulas import move_axes, scalar, widen
from opreg_ops.helpers.op_types import Tensor
from opreg_ops.helpers.quantized import check_channels, on_channels, saturated
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.quantize import quantize_to_integers

# fmt: off
__all__ = [
    "DequantizeAttrs", "FixedPointMultiplyAttrs", "FixedPointMultiplyPerAxisAttrs", "QuantizeAttrs",
    "dequantize", "fixed_point_multiply", "fixed_point_multiply_per_axis", "quantize",
]
# fmt: on

_STORED = ["int8", "uint8", "int16", "uint16", "int32", "float8_e4m3fn", "float8_e5m2"]
_AXIS = "The axis along which a scale or zero point with several entries varies."
_PARAMETERS = {
    "scale": "The real size of one step: one entry, or one for each index of the axis.",
    "zero_point": "The stored value that stands for 0: one entry, or one for each index of the axis.",
}


class QuantizeAttrs(Attrs, type_key="relax.attrs.QuantizeAttrs"):
    """Attributes of quantize."""

    out_dtype: opreg.DType = field(default="int8", dtypes=_STORED, doc="The dtype of the stored values.")
    axis: int = field(default=-1, doc=_AXIS)


class DequantizeAttrs(Attrs):
    """Attributes of dequantize."""

    out_dtype: opreg.DType = field(default="float32", dtypes=["float16", "float32"], doc="The dtype of the result.")
    axis: int = field(default=-1, doc=_AXIS)


def _check_parameters(data: TensorType, scale: TensorType, zero_point: TensorType, axis: int) -> None:
    rules.check_dtype(scale, "scale", "float16", "float32")
    rules.check_dtype(zero_point, "zero_point", "integer", "float16", "float32")
    if data.rank:
        rules.axis(axis, data.rank)
    check_channels(data, axis, scale=scale, zero_point=zero_point)


def _parameters(data: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Shape a scale and a zero point to broadcast against the data."""
    return on_channels(scale, axis, data.ndim), on_channels(zero_point, axis, data.ndim)


def infer_quantize(attrs: QuantizeAttrs, data: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float16", "float32")
    _check_parameters(data, scale, zero_point, attrs.axis)
    return TensorType(data.shape, attrs.out_dtype)


@opreg.register_op(
    "quantize",
    attrs=QuantizeAttrs,
    infer=infer_quantize,
    arguments={"data": "Real values.", **_PARAMETERS},
    mirrors=["relax.quantize", "relax.attrs.QuantizeAttrs", "relay.qnn.quantize", "relay.attrs.QuantizeAttrs"],
    examples=[Example(TensorType((2, 3), "float32"), TensorType((3,), "float32"), TensorType((), "int8"))],
)
def quantize(attrs: QuantizeAttrs, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    """Return `round(data / scale) + zero_point`, saturated. Ties go to even; a float8 result is only cast."""
    scale, zero_point = _parameters(data, scale, zero_point, attrs.axis)
    dtype = np.result_type(data.dtype, scale.dtype)
    scale, zero_point = cast(scale, dtype), cast(zero_point, dtype)
    low, high = finite_range(attrs.out_dtype)
    if attrs.out_dtype.kind in "iu":
        return quantize_to_integers(data, scale, zero_point, attrs.out_dtype, nan=high)
    return cast(np.asarray(widened(data / scale + zero_point).clip(low, high)), attrs.out_dtype)


@quantize.register_decomposition
def _(attrs: QuantizeAttrs, data: Value, scale: Value, zero_point: Value) -> Value:
    scale, zero_point = _parameters(data, scale, zero_point, attrs.axis)
    dtype = np.result_type(data.dtype, scale.dtype)
    steps = data.astype(dtype) / scale.astype(dtype)
    if attrs.out_dtype.kind in "iu":
        steps = ops.round(steps)
    return saturated(steps + zero_point.astype(dtype), attrs.out_dtype).reshape(data.shape)


@opreg.composite(
    "dequantize",
    attrs=DequantizeAttrs,
    arguments={"data": "Stored values.", **_PARAMETERS},
    mirrors=["relax.dequantize", "relax.attrs.QuantizeAttrs", "relay.qnn.dequantize", "relay.attrs.DequantizeAttrs"],
    examples=[Example(TensorType((2, 3), "int8"), TensorType((3,), "float32"), TensorType((), "int8"))],
)
def dequantize(attrs: DequantizeAttrs, data: Value, scale: Value, zero_point: Value) -> Value:
    """Return `(data - zero_point) * scale`, multiplied in float32. A float16 result saturates."""
    rules.check_dtype(data.type, "data", "float16", "float32", *_STORED)
    _check_parameters(data.type, scale.type, zero_point.type, attrs.axis)
    scale, zero_point = _parameters(data, scale, zero_point, attrs.axis)
    exact = "int64" if data.dtype.kind in "iu" and zero_point.dtype.kind in "iu" else "float32"
    steps = data.astype(exact) - zero_point.astype(exact)
    values = (steps.astype("float32") * widen(scale)).reshape(data.shape)
    return values if attrs.out_dtype == np.float32 else saturated(values, attrs.out_dtype)


class FixedPointMultiplyAttrs(Attrs, type_key="relay.attrs.FixedPointMultiplyAttrs"):
    """Attributes of fixed_point_multiply."""

    multiplier: int = field(ge=-(2**31), lt=2**31, doc="The factor's fraction, in units of 2**-31.")
    shift: int = field(ge=-63, le=31, doc="The factor's power of two.")


@opreg.composite(
    "fixed_point_multiply",
    attrs=FixedPointMultiplyAttrs,
    arguments={"data": "int32 values."},
    mirrors=["relay.fixed_point_multiply", "relay.attrs.FixedPointMultiplyAttrs"],
)
def fixed_point_multiply(attrs: FixedPointMultiplyAttrs, data: Value) -> Value:
    """Return `data * multiplier * 2**(shift - 31)`, with ties rounded up. A result beyond int32 wraps."""
    rules.check_dtype(data.type, "data", "int32")
    return times_fixed_point(data, scalar(attrs.multiplier, "int64"), scalar(attrs.shift, "int64")).astype("int32")


class FixedPointMultiplyPerAxisAttrs(Attrs, type_key="relay.attrs.FixedPointMultiplyPerAxisAttrs"):
    """Attributes of fixed_point_multiply_per_axis."""

    is_lshift_required: bool = field(default=False, doc="Whether the left shifts apply.")
    is_rshift_required: bool = field(
        default=False, doc="A hint to code generators. As in TVM, the right shifts apply whatever it says."
    )
    axes: opreg.Several[int] = field(doc="The axes of the data that index the multipliers and shifts, in order.")


def _check_shifts(
    attrs: FixedPointMultiplyPerAxisAttrs, data: np.ndarray, multiplier: np.ndarray, left: np.ndarray, right: np.ndarray
) -> None:
    for name, shift, most, used in ("left_shift", left, 31, attrs.is_lshift_required), ("right_shift", right, 63, True):
        if used and (bad := shift[(shift < 0) | (shift > most)]).size:
            raise opreg.InvalidValueError(f"{name} needs entries from 0 to {most}, got {bad[0]}")


@opreg.composite(
    "fixed_point_multiply_per_axis",
    attrs=FixedPointMultiplyPerAxisAttrs,
    check_data=_check_shifts,
    arguments={
        "data": "int32 values.",
        "multiplier": "Fractions in units of 2**-31, with the sizes of the chosen axes.",
        "left_shift": "Powers of two to multiply by, from 0 to 31.",
        "right_shift": "Powers of two to divide by, from 0 to 63.",
    },
    mirrors=["relay.fixed_point_multiply_per_axis", "relay.attrs.FixedPointMultiplyPerAxisAttrs"],
    examples=lambda: [
        Example(TensorType((2, 3), "int32"), *np.array([[2**30, 3 << 29], [1, 0], [0, 2]], np.int32), axes=0)
    ],
)
def fixed_point_multiply_per_axis(
    attrs: FixedPointMultiplyPerAxisAttrs, data: Value, multiplier: Value, left_shift: Value, right_shift: Value
) -> Value:
    """Do `fixed_point_multiply` with a multiplier and shifts for each index of some axes."""
    rules.check_dtype(data.type, "data", "int32")
    shape = [data.shape[axis] for axis in rules.axes(attrs.axes, data.ndim, "axes")]
    for name, parameter in {"multiplier": multiplier, "left_shift": left_shift, "right_shift": right_shift}.items():
        rules.check_dtype(parameter.type, name, "int32")
        rules.check_shape(parameter.type, name, shape)
    shift = left_shift - right_shift if attrs.is_lshift_required else -right_shift
    last = range(-len(attrs.axes), 0)
    product = times_fixed_point(move_axes(data, attrs.axes, last), multiplier, shift).astype("int32")
    return move_axes(product, last, attrs.axes).reshape(data.shape)


set_pattern("elementwise", fixed_point_multiply)
set_pattern("broadcast", quantize, dequantize, fixed_point_multiply_per_axis)
set_trait("any_axis_order", True, quantize, dequantize)
set_trait("quantizer", "quantize", quantize)
set_trait("quantizer", "dequantize", dequantize)
set_trait("checked_inputs", ("left_shift", "right_shift"), fixed_point_multiply_per_axis)
