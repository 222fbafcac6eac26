"""Greyscale dilation against a plain loop."""

import ml_dtypes
import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support import window_loops as loops


@pytest.mark.parametrize(("dtype", "out_dtype"), [("float32", None), ("int8", "int32"), (ml_dtypes.bfloat16, None)])
def test_dilation(dtype, out_dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        sizes, kernel, strides, dilations, padding = loops.random_geometry(rng, 2)
        data, weight = rng.integers(-128, 128, (2, 4, *sizes)), rng.integers(-128, 128, (4, *kernel))
        shape, windows = loops.positions(sizes, kernel, strides, dilations, padding)
        expected = np.full((2, 4, *shape), -1000)
        for at, taps in windows.items():
            for tap, cell in taps:
                value = data[..., *cell] if loops.inside(cell, sizes) else 0
                expected[..., *at] = np.maximum(expected[..., *at], value + weight[:, *tap])
        attrs = {"strides": strides, "dilations": dilations, "padding": padding, "out_dtype": out_dtype}
        attrs["data_layout"], data = loops.random_layout(rng, data.astype(dtype), "NCHW")
        attrs["kernel_layout"], weight = loops.random_layout(rng, weight.astype(dtype), "IHW")
        expected = loops.laid_out(expected.astype(out_dtype or dtype), "NCHW", attrs["data_layout"])
        np.testing.assert_array_equal(ops.image.dilation2d(data, weight, **attrs), expected, strict=True)


def test_the_channels_must_agree():
    image = np.ones((1, 1, 5, 5))
    with pytest.raises(opreg.ShapeError, match="channels of data and weight must agree, got 1 and 2"):
        ops.image.dilation2d(image, np.ones((2, 1, 1)))
