"""Extreme attributes, data and shapes give a result or a clear refusal, within caps on memory and time."""

import importlib
import random

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.hostile import capped, faults, hostile_calls, valid_calls
from support.library import LIBRARY

# An op for each kernel whose work an attribute, or a number in the data, can inflate.
# fmt: off
EXPOSED = [
    "arange", "image.dilation2d", "nn.avg_pool2d", "nn.conv1d", "nn.conv1d_transpose", "nn.correlation",
    "nn.sparse_conv2d", "onnx.grid_sample", "onnx.lp_pool", "onnx.resize", "onnx.roi_align", "onnx.shrink",
    "sliding_window", "take", "vision.roi_pool",
]
# fmt: on
QUICK = dict.fromkeys(EXPOSED + random.Random(0).sample(LIBRARY, 12))
HUGE = [10**5, 2**31, 2**60]


def sweep(name, draws, most):
    # Each child process would import it again.
    importlib.import_module("scipy.sparse")
    op = opreg.get_op(name)
    valid = valid_calls(op, draws)
    assert valid, "no call was found to bend"
    cases = hostile_calls(op, valid)
    found = faults(op, random.Random(0).sample(cases, min(most, len(cases))))
    # ONNX's node cases want the 0 that ml_dtypes gives for a float beyond a 2-bit or 4-bit integer.
    assert [fault for fault in found if not (name == "onnx.cast" and "casts NaN" in fault)] == []


@pytest.mark.parametrize("name", QUICK)
def test_some_calls(name):
    sweep(name, draws=4, most=150)


@pytest.mark.full
@pytest.mark.parametrize("name", LIBRARY)
def test_every_op(name):
    sweep(name, draws=10, most=1000)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("far", HUGE)
@capped
def test_a_convolution_that_steps_over_vast_padding(far, groups):
    rng = np.random.default_rng(0)
    data, weight = rng.integers(-9, 9, (2, 2, 4, 5)), rng.integers(-9, 9, (4, 2 // groups, 3, 3))
    taps = weight.reshape(groups, -1, *weight.shape[1:])
    cells = data.reshape(2, groups, -1, 4, 5)
    strided = np.zeros((2, 4, 3, 3), "int64")
    strided[..., 1, 1] = np.einsum("ngcyx,gocyx->ngo", cells[..., :3, :3], taps).reshape(2, 4)
    assert np.array_equal(ops.nn.conv2d(data, weight, strides=far, padding=far, groups=groups), strided)
    dilated = np.einsum("ngcyx,goc->ngoyx", cells, taps[..., 1, 1]).reshape(2, 4, 4, 5)
    assert np.array_equal(ops.nn.conv2d(data, weight, dilation=far - 1, padding=far - 1, groups=groups), dilated)


@pytest.mark.parametrize("far", HUGE)
@capped
def test_a_vast_pooling_window(far):
    data = np.random.default_rng(0).standard_normal((1, 2, 4, 5), "float32")
    window = {"pool_size": far, "strides": far, "padding": far // 2}
    assert np.array_equal(ops.nn.max_pool2d(data, **window), data.max((2, 3), keepdims=True))
    means = ops.nn.avg_pool2d(data, **window, count_include_pad=False)
    np.testing.assert_allclose(means, data.mean((2, 3), keepdims=True), atol=1e-6)


def test_refusals_name_the_cause():
    data, rois = np.ones((1, 1, 4, 4), "float32"), np.array([[0, 0, 0, 3, 3]], "float32")
    with pytest.raises(opreg.LimitError, match="sampling ratio of 100000"):
        ops.vision.roi_align(data, rois, pooled_size=2, spatial_scale=1.0, sample_ratio=10**5)
    with pytest.raises(opreg.ShapeError, match="too many cells"):
        ops.nn.avg_pool2d(data, pool_size=2**40, strides=2**40, padding=2**39, count_include_pad=True)
    with pytest.raises(opreg.LimitError, match="without its empty axes"):
        ops.zeros(shape=(0, 2**62), dtype="float32")
