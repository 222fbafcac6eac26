"""The resampling ops where TVM is no oracle: Relay's, and the options that its kernels get wrong."""

import numpy as np
import pytest
from scipy import ndimage

import opreg
import opreg_ops as ops
from support.onnx_models import one_node, resized_by_onnxruntime, run_onnxruntime

VOLUME = np.random.default_rng(0).normal(size=(2, 3, 4, 5, 6)).astype("float32")
IMAGE = VOLUME[:, :, 0]


def test_resize3d_reads_roi_with_the_depth_first():
    starts, ends = [-0.2, 0.1, 0.3], [0.9, 0.6, 1.2]
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    wanted = resized_by_onnxruntime(VOLUME, (5, 3, 4), np.float32([0, 0, *starts, 1, 1, *ends]), mode="linear", **crop)
    np.testing.assert_allclose(ops.image.resize3d(VOLUME, size=(5, 3, 4), roi=starts + ends, **crop), wanted, atol=1e-5)


def test_resize3d_excludes_the_outside_along_the_depth_too():
    got = ops.image.resize3d(VOLUME, size=(7, 8, 6), method="cubic", cubic_exclude=1)
    wanted = [resized_by_onnxruntime(VOLUME[..., x], (7, 8), mode="cubic", exclude_outside=1) for x in range(6)]
    np.testing.assert_allclose(got, np.stack(wanted, axis=-1), atol=1e-5)


def test_out_dtype_keeps_the_fractions_of_integer_data():
    data, corners = np.uint8([[[[0, 255]]]]), {"size": (1, 3), "coordinate_transformation_mode": "align_corners"}
    assert ops.image.resize2d(data, **corners).ravel().tolist() == [0, 127, 255]
    assert ops.image.resize2d(data, out_dtype="float32", **corners).ravel().tolist() == [0, 127.5, 255]


def test_nearest_keeps_every_digit():
    data = np.int64([[[2**60 + 1, 3]]])
    assert ops.image.resize1d(data, size=4, method="nearest_neighbor").tolist() == data.repeat(2, axis=2).tolist()


def test_a_size_can_follow_another_tensor():
    data, other = opreg.input("data", IMAGE.shape, "float32"), opreg.input("other", ("h", "w"), "float32")
    resized = ops.image.resize2d(data, size=ops.shape_of(other))
    assert resized.type.shape[2:] == other.type.shape
    got = opreg.Graph(inputs=[data, other], outputs={"y": resized}).run({"data": IMAGE, "other": IMAGE[0, 0].T})
    np.testing.assert_allclose(got["y"], resized_by_onnxruntime(IMAGE, (6, 5), mode="linear"), atol=1e-5)


def test_grid_sample_with_channels_last():
    grid = np.random.default_rng(1).uniform(-1.5, 1.5, (2, 2, 3, 4)).astype("float32")
    wanted = run_onnxruntime(*one_node("GridSample", [IMAGE, grid.transpose(0, 2, 3, 1)], 20))[0]
    got = ops.image.grid_sample(IMAGE.transpose(0, 2, 3, 1), grid, layout="NHWC")
    np.testing.assert_allclose(got.transpose(0, 3, 1, 2), wanted, atol=1e-5)


@pytest.mark.parametrize(("method", "order"), [("nearest_neighbor", 0), ("bilinear", 1)])
@pytest.mark.parametrize("size", [(4, 3), (1, 7)])
def test_crop_and_resize(method, order, size):
    boxes = np.random.default_rng(2).uniform(-0.2, 1.2, (6, 4))
    got = ops.image.crop_and_resize(
        IMAGE, boxes, np.arange(6) % 2, crop_size=size, method=method, extrapolation_value=9
    )
    for row, box in enumerate(boxes * [4, 5, 4, 5]):
        lines = [np.linspace(a, b, n) if n > 1 else [(a + b) / 2] for a, b, n in zip(box[:2], box[2:], size)]
        points = np.meshgrid(*lines, indexing="ij")
        wanted = [ndimage.map_coordinates(plane, points, order=order, cval=9) for plane in IMAGE[row % 2]]
        np.testing.assert_allclose(got[row], wanted, atol=1e-5)


def test_crop_and_resize_checks_its_indices():
    with pytest.raises(opreg.DataIndexError, match="box_indices row 1 needs a batch index"):
        ops.image.crop_and_resize(IMAGE, np.zeros((2, 4)), [0, 2], crop_size=2)
