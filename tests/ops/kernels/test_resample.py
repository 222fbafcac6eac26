"""Resizing and point sampling against SciPy and NumPy. The ops' tests compare them with onnxruntime and TVM."""

import numpy as np
import pytest
from scipy import ndimage

import opreg
from opreg_ops.helpers.dtypes import cast
from opreg_ops.helpers.interpolation import Filter, source_positions
from opreg_ops.kernels.points import sample_points
from opreg_ops.kernels.resample import resize

DATA = np.random.default_rng(0).normal(size=(2, 3, 4, 5))


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners"])
@pytest.mark.parametrize("shape", [(2, 3, 9, 3), (5, 2, 4, 11)])
def test_linear_resize_matches_zoom(mode, shape):
    positions = {axis: source_positions(mode, np.arange(float(n)), DATA.shape[axis]) for axis, n in enumerate(shape)}
    want = ndimage.zoom(DATA, np.divide(shape, DATA.shape), order=1, mode="nearest", grid_mode=mode == "half_pixel")
    np.testing.assert_allclose(resize(DATA, positions, Filter("linear")), want, atol=1e-12)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("factor", [1, 2, 8])
def test_nearest_by_whole_factors_repeats_and_keeps_the_memory_order(order, factor):
    data = DATA.transpose(order).copy().transpose(np.argsort(order))
    cells = {axis: np.arange(data.shape[axis] * factor, dtype="float32") for axis in (2, 3)}
    positions = {axis: source_positions("asymmetric", cells[axis], data.shape[axis]) for axis in cells}
    got = resize(data, positions, Filter("nearest", "floor"))
    np.testing.assert_array_equal(got, DATA.repeat(factor, 2).repeat(factor, 3))
    assert got.transpose(order).flags.c_contiguous
    assert not np.shares_memory(got, data)


def test_cubic_with_alpha_minus_a_half_reproduces_a_parabola():
    position = np.linspace(1, 7, 23)
    got = resize(np.arange(10.0) ** 2, {0: position}, Filter("cubic", cubic_alpha=-0.5))
    np.testing.assert_allclose(got, position**2)


def test_positions_outside_take_the_fill():
    got = resize(np.array([1.0, 3.0]), {0: np.array([-0.1, 0, 0.5, 1, 1.1])}, Filter("linear"), fill=9)
    assert got.tolist() == [9, 1, 2, 3, 9]


def test_an_empty_axis_cannot_grow():
    with pytest.raises(opreg.ShapeError, match="is empty"):
        resize(np.zeros((2, 0)), {1: np.zeros(3)}, Filter("linear"))


def test_a_cast_stops_at_the_limits():
    assert cast(np.array([-3.0, 7.9, 300]), np.dtype("uint8")).tolist() == [0, 7, 255]
    assert cast(np.array([1e30]), np.dtype("int64"))[0] > 2**62


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("padding", "align_corners", "mode"),
    [
        ("zeros", False, "grid-constant"),
        ("border", False, "nearest"),
        ("reflection", False, "reflect"),
        ("reflection", True, "mirror"),
    ],
)
def test_points_match_map_coordinates(method, padding, align_corners, mode):
    points = np.random.default_rng(1).uniform(-9, 13, (2, 200))
    got = sample_points(DATA, np.array(1), list(points), Filter(method), padding, align_corners)
    want = [ndimage.map_coordinates(image, points, order=int(method == "linear"), mode=mode) for image in DATA[1]]
    np.testing.assert_allclose(got.T, want, atol=1e-12)
