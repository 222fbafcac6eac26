"""The paths that kernels take only on large inputs, or on short rows, against plain NumPy, SciPy and loops."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import opreg
import opreg_ops as ops
from opreg_ops.helpers.dtypes import cast, widened
from opreg_ops.helpers.window import Window
from opreg_ops.kernels import pool, reduce
from opreg_ops.kernels.conv import conv
from opreg_ops.kernels.matmul import matmul
from support.arrays import floats
from support.onnx_models import run_node
from support.window_loops import restrided


def awkward(*shape, nan=True):
    """Return floats with many ties, both zeros, infinities and perhaps NaN."""
    x = floats(*shape).round(1)
    x.flat[::101], x.flat[::103], x.flat[::107] = np.inf, -np.inf, np.nan if nan else -0.0
    return x


def assert_same_bits(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(3, 100, 256), (70, 1024, 2), (11001, 3, 1), (2, 3, 4), (0, 5, 5)])
def test_row_major(shape):
    x = floats(*shape)
    assert opreg.row_major(x) is x
    for order in itertools.permutations(range(3)):
        for view in x.transpose(order), x.transpose(order)[..., ::-1], np.broadcast_to(x[..., :1], shape):
            assert opreg.row_major(view).flags.c_contiguous
            assert_same_bits(opreg.row_major(view), view)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16])
def test_widening_every_bit_pattern(dtype):
    x = np.arange(2**16).astype(f"u{np.dtype(dtype).itemsize}").view(dtype).reshape(64, 32, 32)
    for view in x, *restrided(x):
        with np.errstate(invalid="ignore"):
            expected = view.astype("float32")
        assert_same_bits(widened(view), expected)
        assert widened(view).strides == expected.strides


def test_rounding_to_float16_at_and_beside_every_tie():
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float32")
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([1e-45, 65519.99])]
    )
    x = np.stack([sizes, -sizes])
    for view in x, x.T, *(np.append(x, np.float32(last)) for last in (65520, -np.inf, np.nan)):
        with np.errstate(over="ignore"):
            assert_same_bits(cast(view, np.dtype("float16")), view.astype("float16"))


@pytest.mark.parametrize("shape", [(2000, 3, 4), (5, 1, 2000), (40, 50, 7)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_extremes_over_any_axes(shape, dtype):
    x = awkward(*shape) if dtype == "float32" else (floats(*shape) * 9).astype("int8").astype(dtype)
    for view, axes in itertools.product([x, *restrided(x)], [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)]):
        np.testing.assert_array_equal(reduce.reduce("max", view, axes), view.max(axes, keepdims=True), strict=True)
        np.testing.assert_array_equal(reduce.reduce("min", view, axes), view.min(axes, keepdims=True), strict=True)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_first_and_last_extreme_of_short_rows(name, axis):
    x, op, find = awkward(200, 5, 32), getattr(ops, name), getattr(np, name)
    np.testing.assert_array_equal(op(x, axis=axis), find(x, axis), strict=True)
    last = x.shape[axis] - 1 - find(np.flip(x, axis), axis)
    np.testing.assert_array_equal(op(x, axis=axis, select_last_index=True), last, strict=True)


@pytest.mark.parametrize("length", [2, 16, 49, 256])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_short_rows(name, length):
    x, op = floats(3000, length) * 3, getattr(ops.nn, name)
    x[0, 0], x[1, 0] = -np.inf, np.nan
    np.testing.assert_allclose(op(x), getattr(scipy.special, name)(x.astype(float), 1), rtol=3e-6)
    assert_same_bits(op(x[5:8]), op(x)[5:8])


@pytest.mark.parametrize("exclusive", [False, True])
def test_scan_across_memory(exclusive):
    for x in floats(3, 9, 600), (floats(3, 9, 600) * 99).astype("int64").astype("int8"):
        expected = np.cumsum(x, 1, x.dtype)
        expected = np.insert(expected, 0, 0, 1)[:, :-1] if exclusive else expected
        assert_same_bits(reduce.scan(np.add, x, 1, exclusive), expected)


@pytest.mark.parametrize("nan", [False, True])
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("k", [5, 500])
def test_top_k_keeps_ties_in_order(k, largest, nan):
    x, sign = awkward(500, 3, nan=nan), -1 if largest else 1
    keys = [[(sign * (v != v), 0 if v != v else sign * v) for v in column] for column in x.T.tolist()]
    expected = np.array([sorted(range(500), key=column.__getitem__)[:k] for column in keys]).T
    np.testing.assert_array_equal(ops.topk(x, k=k, axis=0, largest=largest)[1], expected)


@pytest.mark.parametrize("dilation", [1, 2])
def test_pooling_by_shifts(dilation):
    x, window = awkward(2, 3, 20, 24), Window.of((3, 2), dilation=(dilation, dilation), padding=(2, 0, 1, 1))

    def windows(fill):
        padded = np.pad(x, [(0, 0), (0, 0), (2, 1), (0, 1)], constant_values=fill)
        return sliding_window_view(padded, (2 * dilation + 1, dilation + 1), (2, 3))[..., ::dilation, ::dilation]

    for view in x, *restrided(x):
        np.testing.assert_array_equal(pool.max_pool(view, window), windows(-np.inf).max((4, 5)))
        np.testing.assert_array_equal(pool.max_pool(view, window, 0.5), windows(0).max((4, 5), initial=0.5))
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(pool.sum_pool(view, window), windows(0).sum((4, 5)), atol=1e-5)


@pytest.mark.parametrize("rows", [2, 7])
def test_a_few_rows_by_a_wide_matrix(rows):
    a, b = (floats(rows, 300) * 9).astype("int8"), (floats(300, 4099) * 9).astype("int8")
    expected = a.astype("int32") @ b.astype("int32")
    for right in b, np.asfortranarray(b):
        np.testing.assert_array_equal(matmul(a, right, "int32"), expected)
        np.testing.assert_array_equal(matmul(a.astype("float32"), right.astype("float32")), expected)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_sampling_more_points_than_one_tile_holds(mode):
    image, grid = floats(2, 3, 16, 32), floats(2, 150, 150, 2)
    [expected] = run_node("GridSample", image, grid, mode=mode)
    np.testing.assert_allclose(ops.onnx.grid_sample(image, grid, mode=mode), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("kernel", "padding"), [((7, 7), (3, 3, 3, 3)), ((8, 7), (0, 3, 1, 0)), ((7, 9), (0, 0, 0, 0))]
)
def test_depthwise_convolution_with_a_large_kernel(kernel, padding, dtype):
    x, w, bias = ((floats(*shape) * 9).round().astype(dtype) for shape in [(3, 70, 21, 30), (70, 1, *kernel), (70,)])
    if dtype == "float32":
        x[0, 0, 5, 0], x[1, 1, 9, -1], w[2, 0, 1, 1] = np.nan, np.inf, np.inf
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), padding[::2], padding[1::2]]), kernel, (2, 3))
    with opreg.computing(2):
        expected = (windows * w[:, :, None]).sum((4, 5), dtype) + bias[:, None, None]
        for view in x, *restrided(x):
            result = conv(view, w, Window.of(kernel, padding=padding), groups=70, bias=bias)
            np.testing.assert_array_equal(result, expected, strict=True)
