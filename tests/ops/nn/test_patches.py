"""Correlation, greyscale dilation and sliding windows against plain loops and NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support import window_loops as loops


@pytest.mark.parametrize(
    ("size", "reach", "stride1", "stride2"), list(itertools.product([1, 3], [0, 1, 3], [1, 2], [1, 2]))
)
@pytest.mark.parametrize("multiply", [True, False])
def test_correlation(size, reach, stride1, stride2, multiply):
    data = np.random.default_rng(0).standard_normal((2, 2, 3, 8, 7))
    first, second = np.pad(data, [(0, 0)] * 3 + [(1, 2), (3, 0)])
    steps = [step * stride2 for step in range(-(reach // stride2), reach // stride2 + 1)]
    ys, xs = (range(reach, length - reach - size + 1, stride1) for length in first.shape[2:])
    expected = []
    for dy, dx, y, x in itertools.product(steps, steps, ys, xs):
        a, b = first[..., y:, x:][..., :size, :size], second[..., y + dy :, x + dx :][..., :size, :size]
        expected.append((a * b if multiply else abs(a - b)).mean((1, 2, 3)))
    expected = np.transpose(expected).reshape(2, -1, len(ys), len(xs))
    attrs = {"kernel_size": size, "max_displacement": reach, "stride1": stride1, "stride2": stride2}
    for layout in ("NCHW", "HNWC"):
        inputs = [loops.laid_out(x, "NCHW", layout) for x in data]
        result = ops.nn.correlation(*inputs, padding=(1, 3, 2, 0), is_multiply=multiply, layout=layout, **attrs)
        np.testing.assert_allclose(result, loops.laid_out(expected, "NCHW", layout), atol=1e-12, strict=True)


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


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("dtype", ["int32", "bool", ml_dtypes.bfloat16])
def test_sliding_window(axis, dtype):
    data, shape, strides = np.arange(140).reshape(4, 5, 7).astype(dtype), (2, 5, 3)[axis:], (1, 2, 3)[axis:]
    expected = np.lib.stride_tricks.sliding_window_view(data, shape, tuple(range(3))[axis:])
    expected = expected[(slice(None),) * (axis % 3) + tuple(slice(None, None, stride) for stride in strides)]
    result = ops.sliding_window(data, axis=axis, window_shape=shape, strides=strides)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_refusals():
    image = np.ones((1, 1, 5, 5))
    with pytest.raises(opreg.InvalidValueError, match="kernel_size must be odd, got 2"):
        ops.nn.correlation(image, image, kernel_size=2)
    with pytest.raises(opreg.ShapeError, match="channels of data and weight must agree, got 1 and 2"):
        ops.image.dilation2d(image, np.ones((2, 1, 1)))
    with pytest.raises(opreg.ShapeError, match="window_shape needs 2 entries"):
        ops.sliding_window(image, axis=2, window_shape=2, strides=1)
