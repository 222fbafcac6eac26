"""Requantisation, and elementwise arithmetic on quantised tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import clip_cast
from opreg_ops.helpers.quantized import check_channels, check_single, less_zero_point, on_channels, rescaled, saturated
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.kernels.quantized import centred, per_channel, rescale

__all__ = ["BroadcastAttrs", "RequantizeAttrs", "add", "mul", "requantize", "subtract"]

_STORED = ["int8", "uint8", "int16", "uint16", "int32"]
_PER_TENSOR = (np.array(0.75, np.float32), TensorType((), "int32"))
_PER_CHANNEL = (TensorType((3,), "float32"), TensorType((3,), "int32"))


def _check_parameters(
    name: str, scale: TensorType, zero_point: TensorType, data: TensorType | None = None, axis: int = -1
) -> None:
    rules.check_dtype(scale, f"{name}_scale", "float32")
    rules.check_dtype(zero_point, f"{name}_zero_point", *_STORED, "int64")
    parameters = {f"{name}_scale": scale, f"{name}_zero_point": zero_point}
    if data is None:
        check_single(**parameters)
    else:
        check_channels(data, axis, **parameters)


def _described(name: str, entries: str = "one entry, or one for each index of the axis") -> dict[str, str]:
    return {
        f"{name}_scale": f"The real size of one step of the {name}: {entries}.",
        f"{name}_zero_point": f"The value of the {name} that stands for 0: {entries}.",
    }


class RequantizeAttrs(Attrs, type_key="relay.attrs.RequantizeAttrs"):
    """Attributes of requantize."""

    axis: int = field(default=-1, doc="The axis along which an input scale or zero point with several entries varies.")
    rounding: Literal["None", "UPWARD", "TONEAREST"] = field(
        default="None", doc='Where ties go: up ("UPWARD", which "None" stands for) or away from zero.'
    )
    compute_dtype: Literal["None", "int64", "float32", "float64"] = field(
        default="None",
        doc='"int64", which "None" stands for, scales in fixed point and then adds the output zero point. '
        "The floats add it before they round.",
    )
    out_dtype: opreg.OptionalDType = field(default=None, dtypes=_STORED, doc="The dtype of the result. None is int8.")


def _out_dtype(attrs: RequantizeAttrs) -> np.dtype:
    return np.dtype(np.int8) if attrs.out_dtype is None else attrs.out_dtype


def infer_requantize(
    attrs: RequantizeAttrs,
    data: TensorType,
    input_scale: TensorType,
    input_zero_point: TensorType,
    output_scale: TensorType,
    output_zero_point: TensorType,
) -> TensorType:
    rules.check_dtype(data, "data", *_STORED, "int64")
    rules.axis(attrs.axis, max(data.rank, 1))
    _check_parameters("input", input_scale, input_zero_point, data, attrs.axis)
    _check_parameters("output", output_scale, output_zero_point)
    return TensorType(data.shape, _out_dtype(attrs))


@opreg.register_op(
    "qnn.requantize",
    attrs=RequantizeAttrs,
    infer=infer_requantize,
    arguments={"data": "Stored values.", **_described("input"), **_described("output", "one entry")},
    mirrors=["relay.qnn.requantize", "relay.attrs.RequantizeAttrs"],
    examples=[Example(TensorType((2, 3), "int32"), *given, *_PER_TENSOR) for given in (_PER_TENSOR, _PER_CHANNEL)],
)
def requantize(
    attrs: RequantizeAttrs,
    data: np.ndarray,
    input_scale: np.ndarray,
    input_zero_point: np.ndarray,
    output_scale: np.ndarray,
    output_zero_point: np.ndarray,
) -> np.ndarray:
    """Express quantised values in another scale and zero point, saturating."""
    scale, zero_point = per_channel(input_scale, data.ndim, attrs.axis), output_zero_point.reshape(())
    ties_away = attrs.rounding == "TONEAREST"
    if attrs.compute_dtype in ("None", "int64"):
        steps = rescale(centred(data, input_zero_point, attrs.axis), scale, output_scale, ties_away=ties_away)
        return clip_cast(steps + zero_point, _out_dtype(attrs))
    real = np.dtype(attrs.compute_dtype)
    ratio = (scale.astype(np.float64) / output_scale.reshape(())).astype(real)
    if not np.isfinite(ratio).all():
        raise opreg.InvalidValueError(f"the ratio of the scales must be finite, got {np.abs(ratio).max()}")
    steps = (data.astype(real) - per_channel(input_zero_point, data.ndim, attrs.axis).astype(real)) * ratio
    steps = steps + zero_point.astype(real)
    # TVM adds the half in `real`, where that sum may itself round.
    return clip_cast(
        np.trunc(steps + np.copysign(0.5, steps)) if ties_away else np.floor(steps + 0.5), _out_dtype(attrs)
    )


@requantize.register_decomposition
def _(
    attrs: RequantizeAttrs,
    data: Value,
    input_scale: Value,
    input_zero_point: Value,
    output_scale: Value,
    output_zero_point: Value,
) -> Value:
    scale, zero_point = on_channels(input_scale, attrs.axis, data.ndim), output_zero_point.reshape(())
    ties_away = attrs.rounding == "TONEAREST"
    if attrs.compute_dtype in ("None", "int64"):
        steps = rescaled(less_zero_point(data, input_zero_point, attrs.axis), scale, output_scale, ties_away=ties_away)
        return saturated(steps + zero_point.astype("int64"), _out_dtype(attrs))
    real = attrs.compute_dtype
    ratio = (scale.astype("float64") / output_scale.astype("float64").reshape(())).astype(real)
    steps = less_zero_point(data, input_zero_point, attrs.axis, real) * ratio + zero_point.astype(real)
    rounded = ops.sign(steps) * ops.floor(abs(steps) + 0.5) if ties_away else ops.floor(steps + 0.5)
    return saturated(rounded, _out_dtype(attrs))


class BroadcastAttrs(Attrs, type_key="relay.attrs.BroadcastAttrs"):
    """Attributes of quantised elementwise arithmetic."""

    lhs_axis: int = field(default=-1, doc="The axis of lhs along which its scale and zero point may vary.")
    rhs_axis: int = field(default=-1, doc="The axis of rhs along which its scale and zero point may vary.")


def _channel_axis(rank: int, axis: int) -> int:
    # A vector has one axis to choose from, so TVM does not read the attribute.
    return axis if rank > 1 else 0


def infer_binary(attrs: BroadcastAttrs, lhs: TensorType, rhs: TensorType, *parameters: TensorType) -> TensorType:
    rules.check_dtype(lhs, "lhs", *_STORED)
    _check_parameters("lhs", parameters[0], parameters[1], lhs, _channel_axis(lhs.rank, attrs.lhs_axis))
    _check_parameters("rhs", parameters[2], parameters[3], rhs, _channel_axis(rhs.rank, attrs.rhs_axis))
    _check_parameters("output", parameters[4], parameters[5])
    return TensorType(rules.broadcast_shapes(lhs.shape, rhs.shape), rules.same_dtype(lhs=lhs, rhs=rhs))


# Gives the result's steps from a function that rescales to the output's scale, and each operand's steps and scale.
_Formula = Callable[..., Any]


def _binary(name: str, formula: _Formula, doc: str) -> opreg.AnyOp:
    data = TensorType((2, 3), "int8")

    @opreg.register_op(
        f"qnn.{name}",
        attrs=BroadcastAttrs,
        infer=infer_binary,
        doc=doc,
        arguments={"lhs": "Stored values.", "rhs": "Stored values of the same dtype, which broadcast with lhs."}
        | _described("lhs")
        | _described("rhs")
        | _described("output", "one entry"),
        mirrors=[f"relay.qnn.{name}", "relay.attrs.BroadcastAttrs"],
        examples=[Example(data, data, *given, *given, *_PER_TENSOR) for given in (_PER_TENSOR, _PER_CHANNEL)],
    )
    def compute(
        attrs: BroadcastAttrs,
        lhs: np.ndarray,
        rhs: np.ndarray,
        lhs_scale: np.ndarray,
        lhs_zero_point: np.ndarray,
        rhs_scale: np.ndarray,
        rhs_zero_point: np.ndarray,
        output_scale: np.ndarray,
        output_zero_point: np.ndarray,
    ) -> np.ndarray:
        lhs_axis, rhs_axis = _channel_axis(lhs.ndim, attrs.lhs_axis), _channel_axis(rhs.ndim, attrs.rhs_axis)
        left = centred(lhs, lhs_zero_point, lhs_axis), per_channel(lhs_scale, lhs.ndim, lhs_axis)
        right = centred(rhs, rhs_zero_point, rhs_axis), per_channel(rhs_scale, rhs.ndim, rhs_axis)
        steps = formula(partial(rescale, new_scale=output_scale), *left, *right)
        return clip_cast(steps + output_zero_point.reshape(()), lhs.dtype)

    @compute.register_decomposition
    def _(attrs: BroadcastAttrs, lhs: Value, rhs: Value, *parameters: Value) -> Value:
        lhs_scale, lhs_zero_point, rhs_scale, rhs_zero_point, output_scale, output_zero_point = parameters
        lhs_axis, rhs_axis = _channel_axis(lhs.ndim, attrs.lhs_axis), _channel_axis(rhs.ndim, attrs.rhs_axis)
        left = less_zero_point(lhs, lhs_zero_point, lhs_axis), on_channels(lhs_scale, lhs_axis, lhs.ndim)
        right = less_zero_point(rhs, rhs_zero_point, rhs_axis), on_channels(rhs_scale, rhs_axis, rhs.ndim)
        steps = formula(partial(rescaled, new_scale=output_scale), *left, *right)
        return saturated(steps + output_zero_point.reshape(()).astype("int64"), lhs.dtype)

    return compute


add = _binary(
    "add",
    lambda to_output, a, a_scale, b, b_scale: to_output(a, a_scale) + to_output(b, b_scale),
    "Add quantised tensors, saturating. Each operand is first rounded to the output's scale.",
)
subtract = _binary(
    "subtract",
    lambda to_output, a, a_scale, b, b_scale: to_output(a, a_scale) - to_output(b, b_scale),
    "Subtract quantised tensors, saturating. Each operand is first rounded to the output's scale.",
)
mul = _binary(
    "mul",
    lambda to_output, a, a_scale, b, b_scale: to_output(a * b, a_scale * b_scale),
    "Multiply quantised tensors, saturating. The exact product is rounded once to the output's scale.",
)

set_pattern("broadcast", requantize, add, subtract, mul)
