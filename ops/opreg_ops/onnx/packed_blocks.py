"""ONNX's DequantizePacked: the block formats of GGUF files, less those that need a large codebook."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, rules
from opreg_ops.helpers.traits import set_pattern

__all__ = ["DequantizePackedAttrs", "dequantize_packed"]

# Every tensor below has a row for each block.
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _number(blocks: Value, start: int, bits: int = 16) -> Value:
    """Read a little-endian float."""
    places = np.arange(0, bits, 8)
    whole = ops.sum(blocks[:, start : start + bits // 8].astype("int64") << places, axis=1, keepdims=True)
    return ops.reinterpret(whole.astype(f"uint{bits}"), dtype=f"float{bits}").astype("float32")


def _signed(data: Value) -> Value:
    return ops.reinterpret(data, dtype="int8")


def _codes(data: Value, bits: int, run: int) -> Value:
    """Unpack bytes that come in runs, each holding the lowest `bits` of all its bytes first."""
    planes = data.reshape(data.shape[0], -1, 1, run) >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return _signed(planes.reshape(data.shape[0], -1) & (2**bits - 1))


def _looked_up(table: Sequence[float] | np.ndarray, codes: Value) -> Value:
    return ops.take(opreg.constant(table, "float32"), codes.astype("int64"), axis=0)


def _scaled(codes: Value, scale: Value, parts: Value | None = None) -> Value:
    """Multiply codes by a scale, and each equal part of them by a factor of its own."""
    factors = scale if parts is None else scale * parts.astype("float32")
    return (codes.astype("float32").reshape(*factors.shape, -1) * factors[:, :, None]).reshape(codes.shape)


def _small(bits: int, shifted: bool, b: Value) -> Value:
    codes = _codes(b[:, -16:], 4, 16)
    if bits == 5:
        codes += 16 * _codes(b[:, -20:-16], 1, 1)
    if shifted:
        return _scaled(codes, _number(b, 0)) + _number(b, 2)
    return _scaled(codes - 2 ** (bits - 1), _number(b, 0))


def _less_minima(codes: Value, b: Value, start: int, parts: Value, minima: Value) -> Value:
    offsets = _number(b, start + 2) * minima.astype("float32")
    return _scaled(codes, _number(b, start), parts).reshape(*offsets.shape, -1) - offsets[:, :, None]


def _q2_k(b: Value) -> Value:
    return _less_minima(_codes(b[:, 16:80], 2, 32), b, 80, b[:, :16] & 15, b[:, :16] >> 4)


def _q3_k(b: Value) -> Value:
    parts = _codes(b[:, 96:104], 4, 8) + 16 * _codes(b[:, 104:108], 2, 4) - 32
    return _scaled(_codes(b[:, 32:96], 2, 32) + 4 * _codes(b[:, :32], 1, 32) - 4, _number(b, 108), parts)


def _q45_k(bits: int, b: Value) -> Value:
    codes = _codes(b[:, -128:], 4, 32)
    if bits == 5:
        codes += 16 * _codes(b[:, 16:48], 1, 32)
    # Eight scales and eight minima of 6 bits: the last four of each are split between two bytes.
    first, last = _signed(b[:, 4:12] & 63), _codes(b[:, 12:16], 4, 4) + 16 * _signed(b[:, 4:12] >> 6)
    parts, minima = (ops.concat([first[:, half], last[:, half]], axis=1) for half in (slice(4), slice(4, 8)))
    return _less_minima(codes, b, 0, parts, minima)


def _q6_k(b: Value) -> Value:
    codes = _codes(b[:, :128], 4, 64) + 16 * _codes(b[:, 128:192], 2, 32) - 32
    return _scaled(codes, _number(b, 208), _signed(b[:, 192:208]))


def _iq4_xs(b: Value) -> Value:
    parts = _codes(b[:, 4:8], 4, 1) + 16 * _codes(b[:, 2:4], 2, 1) - 32
    return _scaled(_looked_up(_NONLINEAR, _codes(b[:, 8:], 4, 16)), _number(b, 0), parts)


def _tq1_0(b: Value) -> Value:
    # A byte is a fraction in base 3, so multiplying by 3 brings its next digit to the top.
    runs = (b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4)
    fractions = ops.concat([run * 3**digit for run, digits in runs for digit in range(digits)], axis=1)
    return _scaled((fractions.astype("int16") * 3 >> 8) - 1, _number(b, 52))


def _mxfp4(b: Value) -> Value:
    scale = _looked_up(2.0 ** np.arange(-128, 128), b[:, :1])
    return _scaled(_looked_up(_TWICE_FLOAT4, _codes(b[:, 1:], 4, 16)), scale)


def _nvfp4(b: Value) -> Value:
    scales = abs(ops.reinterpret(b[:, :4], dtype="float8_e4m3fn").astype("float32"))
    # The code of NaN stands for 0, or with the sign bit set for the number that it would be.
    scales = ops.where(b[:, :4] == 127, 0, ops.where(b[:, :4] == 255, 480, scales))
    return _scaled(_looked_up(_TWICE_FLOAT4, _codes(b[:, 4:], 4, 8)), scales / 2)


# Each format's elements and bytes in a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Value], Value]]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(2 * _codes(b[:, 2:], 1, 1) - 1, _number(b, 0))),
    "gguf:q2_0": (64, 18, lambda b: _scaled(_codes(b[:, 2:], 2, 1) - 1, _number(b, 0))),
    "gguf:q4_0": (32, 18, partial(_small, 4, False)),
    "gguf:q4_1": (32, 20, partial(_small, 4, True)),
    "gguf:q5_0": (32, 22, partial(_small, 5, False)),
    "gguf:q5_1": (32, 24, partial(_small, 5, True)),
    "gguf:q8_0": (32, 34, lambda b: _scaled(_signed(b[:, 2:]), _number(b, 0))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(_signed(b[:, 4:]), _number(b, 0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, partial(_q45_k, 4)),
    "gguf:q5_k": (256, 176, partial(_q45_k, 5)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(_signed(b[:, 4:260]), _number(b, 0, 32))),
    "gguf:iq4_nl": (32, 18, lambda b: _scaled(_looked_up(_NONLINEAR, _codes(b[:, 2:], 4, 16)), _number(b, 0))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(_codes(b[:, :64], 2, 32) - 1, _number(b, 64))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}
Format = Literal[
    "gguf:q1_0", "gguf:q2_0", "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q8_1", "gguf:q2_k",
    "gguf:q3_k", "gguf:q4_k", "gguf:q5_k", "gguf:q6_k", "gguf:q8_k", "gguf:iq4_nl", "gguf:iq4_xs", "gguf:tq1_0",
    "gguf:tq2_0", "gguf:mxfp4", "gguf:nvfp4",
]  # fmt: skip


class DequantizePackedAttrs(Attrs):
    """Attributes of ONNX's DequantizePacked."""

    format: Format = opreg.field(doc="How a block's bytes hold its scales and codes.")
    shape: tuple[int, ...] = opreg.field(ge=0, doc="The result's shape, whose last axis holds whole blocks.")
    output_dtype: opreg.DType = opreg.field(
        default="float32", dtypes=["float16", "bfloat16", "float32", "float64"], doc="The result's dtype."
    )


@opreg.composite(
    "onnx.dequantize_packed",
    attrs=DequantizePackedAttrs,
    mirrors=["onnx.DequantizePacked"],
    examples=[Example(TensorType((36,), "uint8"), format="gguf:q4_0", shape=(2, 32))],
)
def dequantize_packed(attrs: DequantizePackedAttrs, x: Value) -> Value:
    """Decode the bytes of a tensor in one of GGUF's block formats, in float32."""
    elements, size, decode = _FORMATS[attrs.format]
    whole = bool(attrs.shape) and attrs.shape[-1] % elements == 0
    rules.require(whole, f"shape needs a last size that is a multiple of {elements}, got {attrs.shape}")
    blocks = math.prod(attrs.shape) // elements
    rules.check_dtype(x.type, "x", "uint8")
    rules.check_shape(x.type, "x", (blocks * size,))
    values = decode(x.reshape(blocks, size)) if blocks else x
    return ops.reshape(values, shape=attrs.shape, exact=True).astype(attrs.output_dtype)


set_pattern("opaque", dequantize_packed)
