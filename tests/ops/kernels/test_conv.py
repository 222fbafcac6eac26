import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import scipy.signal

import opreg
from opreg_ops.helpers.window import Window
from opreg_ops.kernels.conv import conv, conv_transpose
from support import window_loops as loops

# Groups, and the input and output channels of each: dense, grouped, depthwise, and depthwise with a multiplier.
CHANNELS = [(1, 3, 4), (1, 1, 1), (2, 3, 2), (3, 1, 1), (2, 1, 3)]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("groups", "inputs", "outputs"), CHANNELS)
def test_conv_matches_a_loop_whatever_the_strides_of_its_input(rank, groups, inputs, outputs):
    rng = np.random.default_rng(rank)
    for _ in range(60 // rank**2):
        sizes, kernel, *geometry = loops.random_geometry(rng, rank, lowest_padding=-2)
        data = rng.standard_normal((2, groups * inputs, *sizes), np.float32)
        weight = rng.standard_normal((groups * outputs, inputs, *kernel), np.float32)
        bias = rng.standard_normal(groups * outputs, np.float32)
        window = Window.of(kernel, *geometry)
        result = conv(data, weight, window, groups=groups, bias=bias)
        expected = loops.conv(data, weight, *geometry, groups) + bias.reshape(-1, *(1,) * rank)
        np.testing.assert_allclose(result, expected.astype(np.float32), atol=2e-5, strict=True)
        for view in loops.restrided(data):
            np.testing.assert_array_equal(conv(view, opreg.freeze(weight), window, groups=groups, bias=bias), result)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("groups", "inputs", "outputs"), CHANNELS)
def test_conv_transpose_matches_a_loop(rank, groups, inputs, outputs):
    rng = np.random.default_rng(rank)
    for _ in range(60 // rank**2):
        sizes, kernel, *geometry = loops.random_geometry(rng, rank, lowest_padding=-2)
        data = rng.standard_normal((2, groups * inputs, *sizes))
        weight = opreg.freeze(rng.standard_normal((groups * inputs, outputs, *kernel)))
        bias = rng.standard_normal(groups * outputs)
        window = Window.of(kernel, *geometry)
        shape = [max(size + int(rng.integers(3)), 0) for size in window.transposed_shape(sizes)]
        result = conv_transpose(data, weight, window, shape, groups=groups, bias=bias)
        expected = loops.conv_transpose(data, weight, *geometry, shape, groups) + bias.reshape(-1, *(1,) * rank)
        np.testing.assert_allclose(result, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("shape", "weight", "groups"),
    [
        ((2, 8, 90, 70), (16, 8, 3, 3), 1),
        ((1, 128, 5, 5), (300, 128, 3, 3), 1),
        ((1, 128, 5, 5), (600, 64, 3, 3), 2),
        ((3, 32, 60, 50), (64, 32, 1, 1), 1),
        ((2, 16, 100, 90), (16, 1, 3, 5), 16),
        ((1, 8, 3, 20001), (8, 1, 3, 3), 8),
        ((1, 4, 2, 40001), (4, 4, 1, 9), 1),
    ],
)
@pytest.mark.parametrize("stride", [1, 2])
def test_work_cut_into_windows_matches_scipy_on_any_thread_count(shape, weight, groups, stride):
    rng = np.random.default_rng(0)
    data, weight = rng.standard_normal(shape, np.float32), rng.standard_normal(weight, np.float32)
    bias = rng.standard_normal(len(weight), np.float32)
    window = Window.of(weight.shape[2:], (stride, stride), padding=(1, 2, 0, 1))
    results = []
    for threads in (1, 3):
        with opreg.computing(threads):
            results.append(conv(data, weight, window, groups=groups, bias=bias))
    np.testing.assert_array_equal(*results)
    padded = np.split(np.pad(data.astype(np.float64), [(0, 0), (0, 0), (1, 0), (2, 1)]), groups, 1)
    for channel in (0, len(weight) // 2, len(weight) - 1):
        expected = scipy.signal.correlate(padded[channel * groups // len(weight)], weight[None, channel], "valid")
        np.testing.assert_allclose(
            results[0][:, channel], expected[:, 0, ::stride, ::stride] + bias[channel], atol=3e-4
        )


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    ("dtype", "result"),
    [("int8", "int32"), ("uint8", "uint8"), ("int16", "int32"), ("int32", "int64"), ("uint64",) * 2],
)
def test_integers_are_exact_and_wrap(dtype, result, groups):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    data, weight = (rng.integers(info.min, info.max, shape, dtype) for shape in [(1, 4, 5, 5), (4, 4 // groups, 3, 3)])
    bias = np.array([2**31 - 1, 1, 2, 3]).astype(result)
    expected = loops.conv(data, weight, (1, 1), (1, 1), (0,) * 4, groups, np.int64).astype(result) + bias[:, None, None]
    actual = conv(data, weight, Window.of((3, 3)), groups=groups, bias=bias, dtype=result)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("groups", [1, 2])
def test_narrow_floats_accumulate_in_float32(dtype, groups):
    result = conv(np.ones((1, groups, 4096), dtype), np.ones((2, 1, 4096), dtype), Window.of((4096,)), groups=groups)
    np.testing.assert_array_equal(result, np.full((1, 2, 1), 4096, dtype), strict=True)


@pytest.mark.parametrize("groups", [1, 2])
def test_nan_reaches_only_the_windows_that_hold_it(groups):
    data = np.ones((1, 2, 9), np.float32)
    data[..., 4] = np.nan
    result = conv(data, np.ones((2, 2 // groups, 2), np.float32), Window.of((2,), dilation=(2,)), groups=groups)
    assert np.flatnonzero(np.isnan(result[0, 0])).tolist() == [2, 4]


def test_empty_inputs_give_the_bias():
    window, bias = Window.of((1,), padding=(1, 1)), np.array([1.0, 2.0])
    assert conv(np.ones((0, 3, 4)), np.ones((2, 3, 1)), window).shape == (0, 2, 6)
    assert conv(np.ones((1, 3, 4)), np.ones((0, 3, 1)), window).shape == (1, 0, 6)
    assert conv(np.ones((1, 0, 1)), np.ones((2, 0, 1)), window, bias=bias).tolist() == [[[1] * 3, [2] * 3]]
    assert conv(np.ones((1, 3, 0)), np.ones((2, 3, 1)), window, bias=bias).tolist() == [[[1] * 2, [2] * 2]]
    assert conv_transpose(np.ones((1, 0, 3)), np.ones((0, 2, 1)), window, (1,), bias=bias).tolist() == [[[1], [2]]]


def test_temporaries_do_not_grow_with_the_batch():
    data, weight = np.ones((10, 16, 128, 128), np.float32), np.ones((4, 16, 5, 5), np.float32)
    tracemalloc.start()
    try:
        with opreg.computing(2):
            result = conv(data, weight, Window.of((5, 5)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result == 400).all()
    assert peak < result.nbytes + 20e6
