"""Sliding windows against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import opreg
import opreg_ops as ops


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("dtype", ["int32", "bool", ml_dtypes.bfloat16])
def test_sliding_window(axis, dtype):
    data, shape, strides = np.arange(140).reshape(4, 5, 7).astype(dtype), (2, 5, 3)[axis:], (1, 2, 3)[axis:]
    expected = np.lib.stride_tricks.sliding_window_view(data, shape, tuple(range(3))[axis:])
    expected = expected[(slice(None),) * (axis % 3) + tuple(slice(None, None, stride) for stride in strides)]
    result = ops.sliding_window(data, axis=axis, window_shape=shape, strides=strides)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_each_axis_needs_a_size():
    image = np.ones((1, 1, 5, 5))
    with pytest.raises(opreg.ShapeError, match="window_shape needs 2 entries"):
        ops.sliding_window(image, axis=2, window_shape=2, strides=1)
