"""Moves between space, depth and batch, against plain loops."""

import pytest
from numpy.testing import assert_array_equal

import opreg_ops as ops
from support.arrays import built, counting


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize(("layout", "order"), [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))])
def test_depth_and_space(mode, layout, order):
    deep = counting(2, 18, 2, 3)

    def element(n, c, y, x):
        place = y % 3 * 3 + x % 3
        return deep[n, place * 2 + c if mode == "DCR" else c * 9 + place, y // 3, x // 3]

    wide, attrs = built((2, 2, 6, 9), element), {"block_size": 3, "mode": mode, "layout": layout}
    assert_array_equal(ops.nn.depth_to_space(deep.transpose(order), **attrs), wide.transpose(order))
    assert_array_equal(ops.nn.space_to_depth(wide.transpose(order), **attrs), deep.transpose(order))
    if mode == "CRD":
        assert_array_equal(ops.nn.pixel_shuffle(deep[None], upscale_factor=3), wide[None])


def test_batch_and_space():
    data, blocks, pairs = counting(2, 3, 4, 2, 2), (2, 3, 1), ((1, 0), (1, 1), (0, 0))

    def element(b, y, x, z, c):
        y, x = 2 * y + b // 6 - 1, 3 * x + b // 2 % 3 - 1
        return data[b % 2, y, x, z, c] if 0 <= y < 3 and 0 <= x < 4 else -1

    batched = built((12, 2, 2, 2, 2), element)
    assert_array_equal(ops.nn.space_to_batch_nd(data, block_shape=blocks, paddings=pairs, pad_value=-1), batched)
    assert_array_equal(ops.nn.batch_to_space_nd(batched, block_shape=blocks, crops=pairs), data)
