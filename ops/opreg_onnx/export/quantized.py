"""Converters for TVM's quantisation ops, and for its integer convolution and dense layer."""

import numpy as np

from opreg import UnsupportedError
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.windows import packed, unpacked, window_attributes
from opreg_onnx.export.writer import Call, converts


def _against(parameter: Tensor, axis: int, x: Tensor) -> Tensor:
    single = parameter.type.has_rank and (parameter.rank != 1 or parameter.shape == (1,) or x.type.shape == ())
    return parameter.reshaped([]) if single else parameter.along(axis, x)


def _is_plain(c: Call, real: np.dtype, stored: np.dtype, scale: Tensor, zero_point: Tensor) -> bool:
    """Say whether ONNX's own operator, whose zero point has the stored dtype, is sure to give the same."""
    zeros = c.node.operands[2].data
    fits = zero_point.dtype == stored or (zeros is not None and bool((zeros.astype(stored) == zeros).all()))
    fixed = scale.type.static_shape is not None and scale.rank < 2 and scale.shape == zero_point.type.shape
    return real == scale.dtype == np.float32 and stored.kind in "iu" and stored.itemsize <= 2 and fits and fixed


@converts("quantize")
def quantize(c: Call, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    if c.dtype.kind not in "iu":
        raise c.refusal("out_dtype")
    if _is_plain(c, x.dtype, c.dtype, scale, zero_point):
        return x.to("QuantizeLinear", scale, zero_point.astype(c.dtype), axis=c.attrs.axis)
    common = np.result_type(x.dtype, scale.dtype)
    steps = (x.astype(common) / _against(scale, c.attrs.axis, x).astype(common)).to("Round")
    stored = steps + _against(zero_point, c.attrs.axis, x).astype(common)
    return stored.astype("float64").to("Clip", np.iinfo(c.dtype).min, np.iinfo(c.dtype).max)


@converts("dequantize")
def dequantize(c: Call, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    if _is_plain(c, c.dtype, x.dtype, scale, zero_point):
        return x.to("DequantizeLinear", scale, zero_point.astype(x.dtype), axis=c.attrs.axis)
    exact = "float32" if x.is_float or zero_point.is_float else "int64"
    steps = x.astype(exact) - _against(zero_point, c.attrs.axis, x).astype(exact)
    values = steps.astype("float32") * _against(scale, c.attrs.axis, x).astype("float32")
    return values if c.dtype == np.float32 else values.to("Clip", -65504, 65504)


@converts("qnn.dense")
def dense(c: Call, x: Tensor, weight: Tensor, x_zero: Tensor, weight_zero: Tensor, *scales: Tensor) -> Tensor:
    left = x.astype("int64") - x_zero.reshaped([]).astype("int64")
    return left.to("MatMul", weight.transposed([1, 0]).astype("int64") - weight_zero.astype("int64"))


@converts("qnn.conv2d")
def conv2d(c: Call, data: Tensor, weight: Tensor, *parameters: Tensor) -> Tensor:
    x, w = unpacked(c, data, "data_layout"), unpacked(c, weight, "kernel_layout", "OI")
    zero_points = []
    for operand, given in zip((x, w), c.node.operands[2:]):
        zeros = given.data
        if zeros is None or np.unique(zeros).size != 1 or zeros.astype(operand.dtype).flat[0] != zeros.flat[0]:
            raise UnsupportedError("each zero point must be one constant that its tensor's dtype holds")
        zero_points.append(c.builder.constant(zeros.flat[0], operand.dtype))
    if c.attrs.groups > 1:
        # Relay may spell a depthwise weight as (channels, multiplier, height, width).
        w = w.reshaped(c.op("Concat", [-1], x.size(1) / c.attrs.groups, w.to("Shape", start=2), axis=0))
    if c.dtype.itemsize > 4:
        raise c.refusal("out_dtype")
    y = x.to("ConvInteger", w, *zero_points, group=c.attrs.groups, **window_attributes(c.attrs))
    return packed(c, y, "data_layout")
