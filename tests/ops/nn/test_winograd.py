"""Each weight transform and its convolution together equal the plain convolution."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support import window_loops as loops


def check(rng, sizes, kernel, tile, **attrs):
    rank = len(sizes)
    attrs = {"strides": (1,) * rank, "dilation": (1,) * rank, "padding": (1,) * 2 * rank, "groups": 1} | attrs
    data, weight = rng.standard_normal((2, 4, *sizes)), rng.standard_normal((6, 4 // attrs["groups"], *kernel))
    expected = loops.conv(data, weight, **attrs)
    attrs["data_layout"], data = loops.random_layout(rng, data, "NC" + "DHW"[-rank:])
    attrs["out_layout"], expected = loops.random_layout(rng, expected, "NC" + "DHW"[-rank:])
    packed = opreg.get_op(f"nn.contrib_conv{rank}d_winograd_weight_transform")(weight, tile_size=tile)
    conv = opreg.get_op(f"nn.contrib_conv{rank}d_winograd_without_weight_transform")
    result = conv(data, packed, tile_size=tile, kernel_size=kernel, channels=6, **attrs)
    np.testing.assert_allclose(result, expected, atol=1e-7, strict=True)


@pytest.mark.parametrize("tile", range(2, 9))
@pytest.mark.parametrize("taps", range(3, 8))
def test_every_tile_and_kernel(tile, taps):
    check(np.random.default_rng(tile), (13, 6), (taps, taps), tile)


@pytest.mark.parametrize("kernel", [(3, 3, 3), (4, 4, 4), (1, 3, 3), (2, 3, 3), (4, 3, 3)])
@pytest.mark.parametrize("tile", [2, 4])
def test_three_dimensions(kernel, tile):
    check(np.random.default_rng(tile), (5, 6, 3), kernel, tile, padding=(1, 0, 2, 0, 1, 1))


@pytest.mark.parametrize(
    "attrs",
    [{"strides": (2, 3)}, {"dilation": (3, 2)}, {"groups": 2}, {"groups": 2, "strides": (2, 1), "dilation": (2, 2)}],
)
def test_strides_dilation_and_groups(attrs):
    check(np.random.default_rng(0), (6, 14), (3, 4), 2, **attrs)


def test_work_cut_into_windows():
    rng = np.random.default_rng(0)
    data, weight = rng.standard_normal((2, 64, 75, 70)), rng.standard_normal((1, 64, 3, 3))
    packed = ops.nn.contrib_conv2d_winograd_weight_transform(weight, tile_size=2)
    result = ops.nn.contrib_conv2d_winograd_without_weight_transform(data, packed, tile_size=2, kernel_size=3)
    patches = np.lib.stride_tricks.sliding_window_view(data, (3, 3), (2, 3))
    np.testing.assert_allclose(result, np.einsum("ncyxij,ocij->noyx", patches, weight), atol=1e-10)


@pytest.mark.parametrize(("outputs", "inputs"), [(3, 2), (8, 2), (3, 8), (8, 8)])
@pytest.mark.parametrize(("algorithm", "tolerance"), [(3, 1e-4), (6, 0.3)])
def test_nnpack_buffer(outputs, inputs, algorithm, tolerance):
    rng = np.random.default_rng(0)
    data, weight = (rng.standard_normal(shape, np.float32) for shape in [(1, inputs, 9, 7), (outputs, inputs, 3, 3)])
    packed = ops.nn.contrib_conv2d_winograd_nnpack_weight_transform(weight, convolution_algorithm=algorithm)
    assert packed.shape == (outputs, inputs, 8, 8)
    assert (packed == packed.astype(np.float16)).all() == (algorithm == 6)
    result = ops.nn.contrib_conv2d_winograd_without_weight_transform(data, packed, tile_size=6, kernel_size=3)
    np.testing.assert_allclose(result, loops.conv(data, weight, (1, 1), (1, 1), (0,) * 4), atol=tolerance)


def test_refusals():
    with pytest.raises(opreg.ShapeError, match="3 to 7 taps along an axis, got 2"):
        ops.nn.contrib_conv2d_winograd_weight_transform(np.ones((1, 1, 2, 2)), tile_size=2)
    with pytest.raises(opreg.ShapeError, match=r"weight needs shape \(6, 6, out, in\)"):
        ops.nn.contrib_conv2d_winograd_without_weight_transform(
            np.ones((1, 1, 5, 5)), np.ones((4, 4, 1, 1)), tile_size=4, kernel_size=3
        )
