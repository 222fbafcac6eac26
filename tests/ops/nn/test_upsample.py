"""Relay's upsampling against onnxruntime."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.onnx_models import resized_by_onnxruntime

VOLUME = np.random.default_rng(0).normal(size=(2, 3, 4, 5, 6)).astype("float32")
IMAGE = VOLUME[:, :, 0]


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("method", "mode"), [("nearest_neighbor", "nearest"), ("bilinear", "linear"), ("bicubic", "cubic")]
)
def test_upsampling(method, mode, align_corners):
    data = IMAGE.transpose(0, 2, 3, 1)
    got = ops.nn.upsampling(data, scale_h=1.8, scale_w=2, layout="NHWC", method=method, align_corners=align_corners)
    wanted = resized_by_onnxruntime(
        IMAGE,
        (9, 12),
        mode=mode,
        coordinate_transformation_mode="align_corners" if align_corners else "asymmetric",
        nearest_mode="round_prefer_ceil" if align_corners else "floor",
        cubic_coeff_a=-0.5,
    )
    np.testing.assert_allclose(got.transpose(0, 3, 1, 2), wanted, atol=1e-5)


@pytest.mark.parametrize("transform", ["half_pixel", "align_corners", "asymmetric"])
def test_upsampling3d(transform):
    scales = {"scale_d": 2, "scale_h": 0.6, "scale_w": 1.5}
    got = ops.nn.upsampling3d(VOLUME, **scales, method="trilinear", coordinate_transformation_mode=transform)
    wanted = resized_by_onnxruntime(VOLUME, (8, 3, 9), mode="linear", coordinate_transformation_mode=transform)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("scale", [2, 0.5, 1.5, 1.25, 2.375])
def test_upsampled_dims_round_ties_to_even(scale):
    height = ops.nn.upsampling.infer(opreg.TensorType((1, 1, "h", 1), "float32"), scale_h=scale, scale_w=1).shape[2]
    assert [opreg.evaluate_dim(height, {"h": n}) for n in range(20)] == [round(n * scale) for n in range(20)]
