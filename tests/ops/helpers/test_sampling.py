"""The phrases of resizing and sampling against the kernels, on values that drawn calls seldom have."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg_ops.helpers import sampling
from opreg_ops.kernels import roi
from support.decomposed import decomposed

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((2, 3, 5, 6), "float32")
IMAGES[0, 0, 2, 3], IMAGES[1, 1, 0, 0] = np.inf, np.nan


@pytest.mark.parametrize("method", ["nearest_neighbor", "linear", "cubic"])
@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"])
def test_an_infinity_spreads_only_along_axes_that_move(method, mode):
    attrs = {"size": (5, 9), "roi": (0, -0.2, 1, 0.9), "method": method, "coordinate_transformation_mode": mode}
    np.testing.assert_array_equal(decomposed(ops.image.resize2d)(IMAGES, **attrs), ops.image.resize2d(IMAGES, **attrs))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_points_far_outside(method, padding):
    grid = RNG.uniform(-4, 4, (2, 2, 3, 4)).astype("float32")
    grid[0, 0, 0] = np.inf, -np.inf, np.nan, 1e30
    attrs = {"method": method, "padding_mode": padding}
    wanted = ops.image.grid_sample(IMAGES, grid, **attrs)
    np.testing.assert_array_equal(decomposed(ops.image.grid_sample)(IMAGES, grid, **attrs), wanted)


@pytest.mark.parametrize("mode", ["avg", "max", "max_corner"])
@pytest.mark.parametrize(("samples", "min_size"), [(0, None), (0, 1), (2, None)])
def test_boxes_that_are_huge_empty_reversed_or_outside(mode, samples, min_size):
    boxes = np.array([[0.3, 1, 4, 3.5], [-2e4, -3, 5e4, 9], [2, 2, 2, 2], [4, 4, 1, 0], [9, 9, 12, 12]], "float32")
    batch, options = np.array([0, 1, 0, 1, 0]), {"samples": samples, "min_size": min_size, "mode": mode}
    pooled = sampling.roi_align(*map(opreg.constant, (IMAGES, batch, boxes)), (2, 3), **options)
    with np.errstate(all="ignore"):
        wanted = roi.roi_align(IMAGES, batch, boxes, (2, 3), **options)
    np.testing.assert_allclose(opreg.Graph([], {"y": pooled}).run({})["y"], wanted, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("method", "wanted"), [("nearest_neighbor", 0), ("linear", 3 * (5 * 9 + 7 * 9))])
def test_interpolation_counts_as_arithmetic(method, wanted):
    attrs = ops.image.resize2d.attrs(size=(7, 9), method=method)
    assert ops.image.resize2d.get_attr("flops")(attrs, opreg.TensorType((1, 1, 5, 6), "float32")) == wanted
