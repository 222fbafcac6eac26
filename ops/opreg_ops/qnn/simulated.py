"""Quantisation that stays in floats, with the stored dtype chosen by an input."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, Sibling, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import integer_range
from opreg_ops.helpers.fixed_point import round_ties_away
from opreg_ops.helpers.quantized import check_channels, check_single, on_channels
from opreg_ops.helpers.traits import set_pattern, set_trait

__all__ = ["SimulatedDequantizeAttrs", "SimulatedQuantizeAttrs", "simulated_dequantize", "simulated_quantize"]

_CODES = {0: None, 1: "int8", 2: "uint8", 3: "int32"}
_ARGUMENTS = {
    "data": "Floats.",
    "dtype_code": "The stored dtype: 1 for int8, 2 for uint8, 3 for int32, or 0 to pass the data through.",
    "scale": "The real size of one step: one entry, or one for each index of the axis.",
    "zero_point": "The stored value that stands for 0: one entry, or one for each index of the axis.",
}


class SimulatedQuantizeAttrs(Attrs, type_key="relay.attrs.SimulatedQuantizeAttrs"):
    """Attributes of simulated_quantize."""

    axis: int = field(default=-1, doc="The axis along which a scale or zero point with several entries varies.")


class SimulatedDequantizeAttrs(SimulatedQuantizeAttrs, type_key="relay.attrs.DequantizeAttrs"):
    """Attributes of simulated_dequantize."""


def _checked_parameters(
    attrs: SimulatedQuantizeAttrs, data: Value, dtype_code: Value, scale: Value, zero_point: Value
) -> list[Value]:
    """Check the inputs, and return the scale and the zero point in the data's dtype, to broadcast against it."""
    rules.check_dtype(data.type, "data", "float32", "float64")
    rules.check_dtype(dtype_code.type, "dtype_code", "integer")
    rules.check_dtype(scale.type, "scale", "float32", "float64")
    rules.check_dtype(zero_point.type, "zero_point", "integer")
    rules.axis(attrs.axis, max(data.ndim, 1))
    check_single(dtype_code=dtype_code.type)
    check_channels(data.type, attrs.axis, scale=scale.type, zero_point=zero_point.type)
    return [on_channels(given, attrs.axis, data.ndim).astype(data.dtype) for given in (scale, zero_point)]


def _check_code(attrs: Attrs, data: np.ndarray, dtype_code: np.ndarray, *parameters: np.ndarray) -> None:
    if (code := dtype_code.item()) not in _CODES:
        raise opreg.InvalidValueError(f"dtype_code needs 0 (none), 1 (int8), 2 (uint8) or 3 (int32), got {code}")


def _examples() -> list[Example]:
    data, scale, zero_point = TensorType((2, 3), "float32"), TensorType((3,), "float32"), TensorType((1,), "int32")
    return [Example(data, np.array(code, np.int32), scale, zero_point) for code in _CODES]


@opreg.composite(
    "qnn.simulated_quantize",
    attrs=SimulatedQuantizeAttrs,
    check_data=_check_code,
    arguments=_ARGUMENTS,
    mirrors=["relay.qnn.simulated_quantize", "relay.attrs.SimulatedQuantizeAttrs"],
    examples=_examples,
)
def simulated_quantize(
    attrs: SimulatedQuantizeAttrs, data: Value, dtype_code: Value, scale: Value, zero_point: Value
) -> Value:
    """Return `round(data / scale) + zero_point` as floats within the stored range. Ties go away from zero."""
    scale, zero_point = _checked_parameters(attrs, data, dtype_code, scale, zero_point)
    ranges = [(0, 0) if stored is None else integer_range(np.dtype(stored)) for stored in _CODES.values()]
    code = dtype_code.reshape(()).astype("int64")
    limits = ops.take(opreg.constant(ranges, data.dtype), code, axis=0)
    steps = round_ties_away(data / scale) + zero_point
    return ops.where(code == 0, data, ops.minimum(ops.maximum(steps, limits[0]), limits[1])).reshape(data.shape)


@opreg.composite(
    "qnn.simulated_dequantize",
    attrs=SimulatedDequantizeAttrs,
    check_data=_check_code,
    arguments=_ARGUMENTS,
    mirrors=["relay.qnn.simulated_dequantize", "relay.attrs.DequantizeAttrs"],
    examples=_examples,
)
def simulated_dequantize(
    attrs: SimulatedDequantizeAttrs, data: Value, dtype_code: Value, scale: Value, zero_point: Value
) -> Value:
    """Return `(data - zero_point) * scale` for stored values that are held as floats."""
    scale, zero_point = _checked_parameters(attrs, data, dtype_code, scale, zero_point)
    return ops.where(dtype_code.reshape(()) == 0, data, (data - zero_point) * scale).reshape(data.shape)


set_pattern("broadcast", simulated_quantize, simulated_dequantize)
opreg.register_siblings(
    Sibling("qnn.simulated_quantize", "rounds ties away from zero, and returns floats"),
    Sibling("quantize", "rounds ties to even, and returns the stored dtype"),
)
set_trait("checked_inputs", ("dtype_code",), simulated_quantize, simulated_dequantize)
