"""ONNX's global pools, in both memory orders."""

import numpy as np
import pytest

import opreg_ops as ops


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kind", ["mean", "max"])
def test_channels_last_data_gives_numpys_values_and_equal_channels_stay_equal(kind, dtype):
    plane = np.random.default_rng(0).uniform(0, 6e4, (2, 13, 11, 1)).astype(dtype)
    data = np.repeat(plane, 1001, axis=3).transpose(0, 3, 1, 2)
    pooled = ops.onnx.global_pool(data, kind=kind)
    wanted = getattr(data.astype("float64"), kind)(axis=(2, 3), keepdims=True).astype(dtype)
    np.testing.assert_allclose(pooled, wanted, rtol=4 * np.finfo(dtype).eps, strict=True)
    assert (pooled == pooled[:, :1]).all()
