import numpy as np
import pytest
import scipy.ndimage

from opreg_ops.helpers.window import Window
from opreg_ops.kernels.deform import deformable_conv
from support import window_loops as loops


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3), (3, 1), (1, 2)])
@pytest.mark.parametrize("zero_if_negative", [False, True])
def test_matches_samples_from_scipy(rank, groups, offset_groups, zero_if_negative):
    rng = np.random.default_rng([rank, groups, offset_groups])
    sizes, kernel, *geometry = loops.random_geometry(rng, rank)
    shape, windows = loops.positions(sizes, kernel, *geometry)
    data, weight = rng.standard_normal((2, 6, *sizes)), rng.standard_normal((6, 6 // groups, *kernel))
    offset, mask = (
        rng.normal(0, 1.5, (2, offset_groups, *kernel, rank, *shape)),
        rng.random((2, offset_groups, *kernel, *shape)),
    )
    grid = np.zeros((*kernel, rank, *shape))
    for at, taps in windows.items():
        for tap, cell in taps:
            grid[*tap, :, *at] = cell
    expected = np.zeros((2, groups, 6 // groups, *shape))
    for image, channel in np.ndindex(2, 6):
        owner, (group, member) = channel * offset_groups // 6, divmod(channel, 6 // groups)
        points = np.moveaxis(grid + offset[image, owner], rank, 0)
        samples = scipy.ndimage.map_coordinates(data[image, channel], points, order=1, mode="grid-constant")
        samples *= mask[image, owner] * ((points >= 0).all(0) if zero_if_negative else 1)
        expected[image, group] += np.tensordot(np.split(weight, groups)[group][:, member], samples, rank)
    result = deformable_conv(
        data,
        offset.reshape(2, -1, *shape),
        weight,
        Window.of(kernel, *geometry),
        groups=groups,
        offset_groups=offset_groups,
        mask=mask.reshape(2, -1, *shape),
        zero_if_negative=zero_if_negative,
    )
    np.testing.assert_allclose(result, expected.reshape(2, 6, *shape), atol=1e-10, strict=True)


def test_offsets_and_data_that_are_not_finite():
    data, offset = np.array([[[np.inf, 1, np.inf, 2, 3]]]), np.array([[[-np.inf, 0, 1e30, np.nan, np.inf]]])
    result = deformable_conv(data, offset, np.ones((1, 1, 1)), Window.of((1,)))
    np.testing.assert_array_equal(result, [[[0, 1, 0, np.nan, 0]]])
