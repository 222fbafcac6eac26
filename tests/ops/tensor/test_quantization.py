"""Quantising and fixed-point products, against exact fractions and onnxruntime."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg_ops as ops
from support.arrays import integers
from support.fixed_point import rounded, scales
from support.onnx_models import run_node

f32, i32 = np.float32, np.int32


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_quantize_and_back_equal_onnxruntime(dtype, axis):
    rng = np.random.default_rng(0)
    data = f32(rng.integers(-800, 800, (2, 3, 4)) / 16)
    scale, zero_point = scales(rng, data.shape[axis]), integers(rng, dtype, data.shape[axis])
    quantised = ops.quantize(data, scale, zero_point, axis=axis, out_dtype=dtype)
    assert_array_equal(quantised, run_node("QuantizeLinear", data, scale, zero_point, axis=axis)[0], strict=True)
    expected = run_node("DequantizeLinear", quantised, scale, zero_point, axis=axis)[0]
    assert_array_equal(ops.dequantize(quantised, scale, zero_point, axis=axis), expected, strict=True)


def test_narrow_floats_saturate_and_are_not_rounded_to_integers():
    result = ops.quantize(f32([0.375, 1e4, -np.inf]), f32(0.5), np.int8(0), out_dtype="float8_e4m3fn")
    assert result.astype(f32).tolist() == [0.75, 448, -448]
    assert ops.dequantize(i32([1 << 20, -3]), f32(1), np.uint32(1), out_dtype="float16").tolist() == [65504, -4]


@pytest.mark.parametrize(
    ("multiplier", "shift"), [(1 << 30, 1), (1 << 30, -3), (-(2**31), 0), (12345, 9), (2**31 - 1, -40)]
)
def test_fixed_point_multiply(multiplier, shift):
    data = i32([*range(-20, 20), 2**31 - 1, 1 - 2**31])
    expected = [rounded(x * multiplier * Fraction(2) ** (shift - 31)) for x in data.tolist()]
    assert ops.fixed_point_multiply(data, multiplier=multiplier, shift=shift).tolist() == expected


@pytest.mark.parametrize("axes", [(0,), (2, 0), (-2, 2)])
@pytest.mark.parametrize("shifts_left", [False, True])
def test_fixed_point_multiply_per_axis(axes, shifts_left):
    rng = np.random.default_rng(3)
    data = i32(rng.integers(-999, 999, (2, 3, 4)))
    multiplier, left, right = (i32(rng.integers(0, top, [data.shape[a] for a in axes])) for top in (2**31, 4, 4))
    result = ops.fixed_point_multiply_per_axis(data, multiplier, left, right, axes=axes, is_lshift_required=shifts_left)
    for at, x in np.ndenumerate(data):
        key = tuple(at[axis] for axis in axes)
        power = Fraction(2) ** int(left[key] * shifts_left - right[key] - 31)
        assert result[at] == rounded(int(x) * int(multiplier[key]) * power)
