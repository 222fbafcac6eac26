"""Adapters for the operators of quantised models."""

from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Value
from opreg_onnx import register_adapter
from opreg_onnx.adapters.windows import sliding
from opreg_onnx.protos import dtype_of


def _optional_dtype(code: int) -> np.dtype | None:
    return dtype_of(code) if code else None


@register_adapter("QuantizeLinear")
def quantize_linear(
    *inputs: Value | None, saturate: int = 1, output_dtype: int = 0, precision: int = 0, **attributes: Any
) -> Value:
    attributes |= {"output_dtype": _optional_dtype(output_dtype), "precision": _optional_dtype(precision)}
    return ops.onnx.quantize_linear(*inputs, saturate=bool(saturate), **attributes)


@register_adapter("DequantizeLinear")
def dequantize_linear(*inputs: Value | None, output_dtype: int = 0, **attributes: Any) -> Value:
    return ops.onnx.dequantize_linear(*inputs, output_dtype=_optional_dtype(output_dtype), **attributes)


@register_adapter("ConvInteger")
def conv_integer(*inputs: Value | None, **attributes: Any) -> Value:
    return ops.onnx.conv_integer(*inputs, **sliding(attributes, inputs[1]))


@register_adapter("QLinearConv")
def qlinear_conv(*inputs: Value | None, **attributes: Any) -> Value:
    return ops.onnx.qlinear_conv(*inputs, **sliding(attributes, inputs[3]))


@register_adapter("DequantizePacked")
def dequantize_packed(x: Value, *, output_dtype: int, **attributes: Any) -> Value:
    if (name := attributes["format"]).startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        raise opreg.UnsupportedError(f"the format {opreg.brief(name)} is not supported, nor any other with a codebook")
    return ops.onnx.dequantize_packed(x, output_dtype=dtype_of(output_dtype), **attributes)
