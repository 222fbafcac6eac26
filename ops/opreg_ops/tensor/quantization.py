"""Conversion between real and quantised values, and fixed-point multiplication."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import clip_cast
from opreg_ops.helpers.formulas import scalar, widen
from opreg_ops.helpers.quantized import check_channels, on_channels, saturated, times_fixed_point
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.kernels.quantized import fixed_point_product, per_channel

__all__ = [
    "DequantizeAttrs",
    "FixedPointMultiplyAttrs",
    "FixedPointMultiplyPerAxisAttrs",
    "QuantizeAttrs",
    "dequantize",
    "fixed_point_multiply",
    "fixed_point_multiply_per_axis",
    "quantize",
]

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


def infer_conversion(
    attrs: QuantizeAttrs | DequantizeAttrs, data: TensorType, scale: TensorType, zero_point: TensorType
) -> TensorType:
    rules.check_dtype(data, "data", "float16", "float32", *(_STORED if isinstance(attrs, DequantizeAttrs) else ()))
    rules.check_dtype(scale, "scale", "float16", "float32")
    rules.check_dtype(zero_point, "zero_point", "integer", "float16", "float32")
    if data.rank:
        rules.axis(attrs.axis, data.rank)
    check_channels(data, attrs.axis, scale=scale, zero_point=zero_point)
    return TensorType(data.shape, attrs.out_dtype)


@opreg.register_op(
    "quantize",
    attrs=QuantizeAttrs,
    infer=infer_conversion,
    arguments={"data": "Real values.", **_PARAMETERS},
    mirrors=["relax.quantize", "relax.attrs.QuantizeAttrs", "relay.qnn.quantize", "relay.attrs.QuantizeAttrs"],
    examples=[Example(TensorType((2, 3), "float32"), TensorType((3,), "float32"), TensorType((), "int8"))],
)
def quantize(attrs: QuantizeAttrs, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    """Return `round(data / scale) + zero_point`, saturated. Ties go to even; a float8 result is only cast."""
    steps = data / per_channel(scale, data.ndim, attrs.axis)
    if attrs.out_dtype.kind in "iu":
        steps = np.rint(steps)
    return clip_cast(steps + per_channel(zero_point, data.ndim, attrs.axis).astype(steps.dtype), attrs.out_dtype)


@quantize.register_decomposition
def _(attrs: QuantizeAttrs, data: Value, scale: Value, zero_point: Value) -> Value:
    scale, zero_point = (on_channels(parameter, attrs.axis, data.ndim) for parameter in (scale, zero_point))
    dtype = np.result_type(data.dtype, scale.dtype)
    steps = data.astype(dtype) / scale.astype(dtype)
    if attrs.out_dtype.kind in "iu":
        steps = ops.round(steps)
    return saturated(steps + zero_point.astype(dtype), attrs.out_dtype)


@opreg.register_op(
    "dequantize",
    attrs=DequantizeAttrs,
    infer=infer_conversion,
    arguments={"data": "Stored values.", **_PARAMETERS},
    mirrors=["relax.dequantize", "relax.attrs.QuantizeAttrs", "relay.qnn.dequantize", "relay.attrs.DequantizeAttrs"],
    examples=[Example(TensorType((2, 3), "int8"), TensorType((3,), "float32"), TensorType((), "int8"))],
)
def dequantize(attrs: DequantizeAttrs, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    """Return `(data - zero_point) * scale`, multiplied in float32. A float16 result saturates."""
    exact = np.int64 if data.dtype.kind in "iu" and zero_point.dtype.kind in "iu" else np.float32
    steps = data.astype(exact) - per_channel(zero_point, data.ndim, attrs.axis).astype(exact)
    values = np.asarray(steps.astype(np.float32) * per_channel(scale, data.ndim, attrs.axis))
    return values if attrs.out_dtype == np.float32 else clip_cast(values, attrs.out_dtype)


@dequantize.register_decomposition
def _(attrs: DequantizeAttrs, data: Value, scale: Value, zero_point: Value) -> Value:
    scale, zero_point = (on_channels(parameter, attrs.axis, data.ndim) for parameter in (scale, zero_point))
    exact = "int64" if data.dtype.kind in "iu" and zero_point.dtype.kind in "iu" else "float32"
    values = (data.astype(exact) - zero_point.astype(exact)).astype("float32") * widen(scale)
    return values if attrs.out_dtype == np.float32 else saturated(values, attrs.out_dtype)


class FixedPointMultiplyAttrs(Attrs, type_key="relay.attrs.FixedPointMultiplyAttrs"):
    """Attributes of fixed_point_multiply."""

    multiplier: int = field(ge=-(2**31), lt=2**31, doc="The factor's fraction, in units of 2**-31.")
    shift: int = field(ge=-63, le=31, doc="The factor's power of two.")


def infer_fixed_point_multiply(attrs: FixedPointMultiplyAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "int32")
    return data


@opreg.register_op(
    "fixed_point_multiply",
    attrs=FixedPointMultiplyAttrs,
    infer=infer_fixed_point_multiply,
    arguments={"data": "int32 values."},
    mirrors=["relay.fixed_point_multiply", "relay.attrs.FixedPointMultiplyAttrs"],
)
def fixed_point_multiply(attrs: FixedPointMultiplyAttrs, data: np.ndarray) -> np.ndarray:
    """Return `data * multiplier * 2**(shift - 31)`, with ties rounded up. A result beyond int32 wraps."""
    return fixed_point_product(data, attrs.multiplier, attrs.shift).astype(np.int32)


@fixed_point_multiply.register_decomposition
def _(attrs: FixedPointMultiplyAttrs, data: Value) -> Value:
    return times_fixed_point(data, scalar(attrs.multiplier, "int64"), scalar(attrs.shift, "int64")).astype("int32")


class FixedPointMultiplyPerAxisAttrs(Attrs, type_key="relay.attrs.FixedPointMultiplyPerAxisAttrs"):
    """Attributes of fixed_point_multiply_per_axis."""

    is_lshift_required: bool = field(default=False, doc="Whether the left shifts apply.")
    is_rshift_required: bool = field(
        default=False, doc="A hint to code generators. As in TVM, the right shifts apply whatever it says."
    )
    axes: opreg.Several[int] = field(doc="The axes of the data that index the multipliers and shifts, in order.")


def infer_per_axis(
    attrs: FixedPointMultiplyPerAxisAttrs,
    data: TensorType,
    multiplier: TensorType,
    left_shift: TensorType,
    right_shift: TensorType,
) -> TensorType:
    rules.check_dtype(data, "data", "int32")
    shape = [data.shape[axis] for axis in rules.axes(attrs.axes, data.rank, "axes")]
    for name, parameter in {"multiplier": multiplier, "left_shift": left_shift, "right_shift": right_shift}.items():
        rules.check_dtype(parameter, name, "int32")
        rules.check_shape(parameter, name, shape)
    return data


@opreg.register_op(
    "fixed_point_multiply_per_axis",
    attrs=FixedPointMultiplyPerAxisAttrs,
    infer=infer_per_axis,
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
    attrs: FixedPointMultiplyPerAxisAttrs,
    data: np.ndarray,
    multiplier: np.ndarray,
    left_shift: np.ndarray,
    right_shift: np.ndarray,
) -> np.ndarray:
    """Do `fixed_point_multiply` with a multiplier and shifts for each index of some axes."""
    left = _checked_shift(left_shift, "left_shift", 31) if attrs.is_lshift_required else 0
    shift = left - _checked_shift(right_shift, "right_shift", 63)
    last = range(-len(attrs.axes), 0)
    product = fixed_point_product(np.moveaxis(data, attrs.axes, last), multiplier, shift)
    return np.moveaxis(product.astype(np.int32), last, attrs.axes)


def _checked_shift(shift: np.ndarray, name: str, most: int) -> np.ndarray:
    if (bad := shift[(shift < 0) | (shift > most)]).size:
        raise opreg.InvalidValueError(f"{name} needs entries from 0 to {most}, got {bad[0]}")
    return shift


@fixed_point_multiply_per_axis.register_decomposition
def _(
    attrs: FixedPointMultiplyPerAxisAttrs, data: Value, multiplier: Value, left_shift: Value, right_shift: Value
) -> Value:
    axes = rules.axes(attrs.axes, data.ndim, "axes")
    order = [*(axis for axis in range(data.ndim) if axis not in axes), *axes]
    shift = left_shift - right_shift if attrs.is_lshift_required else -right_shift
    product = times_fixed_point(data.transpose(order), multiplier, shift).astype("int32")
    return product.transpose([order.index(axis) for axis in range(data.ndim)])


set_pattern("elementwise", fixed_point_multiply)
set_pattern("broadcast", quantize, dequantize, fixed_point_multiply_per_axis)
