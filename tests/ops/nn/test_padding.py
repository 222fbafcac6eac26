"""Padding against the index that each mode reads."""

import pytest
from numpy.testing import assert_array_equal

import opreg_ops as ops
from support.arrays import built, counting
from support.decomposed import decomposed

M = counting(2, 3)


SOURCES = {
    "replicate": lambda at, n: min(max(at, 0), n - 1),
    "circular": lambda at, n: at % n,
    "reflect": lambda at, n: min(at % (2 * n - 2), -at % (2 * n - 2)),
    "SYMMETRIC": lambda at, n: min(at % (2 * n), (-at - 1) % (2 * n)),
}


@pytest.mark.parametrize("mode", ["replicate", "circular", "reflect"])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (9, 7), (-1, 3), (2, -2), (-1, -1)])
def test_pad_crops_and_then_copies(mode, before, after):
    row = [1, 2, 3, 4][max(-before, 0) : 4 + min(after, 0)]
    wanted = [row[SOURCES[mode](at, len(row))] for at in range(-max(before, 0), len(row) + max(after, 0))]
    for pad in (ops.nn.pad, decomposed(ops.nn.pad)):
        assert pad(counting(4), pad_width=(before, after), pad_mode=mode).tolist() == wanted


def test_mirror_pad_wider_than_the_axis():
    wanted = built((7, 9), lambda i, j: M[SOURCES["SYMMETRIC"](i - 5, 2), SOURCES["SYMMETRIC"](j - 2, 3)])
    assert_array_equal(ops.nn.mirror_pad(M, pad_width=((5, 0), (2, 4))), wanted)


def test_dilate():
    wanted = built((4, 5), lambda i, j: -1 if i % 3 or j % 2 else M[i // 3, j // 2])
    assert_array_equal(ops.nn.dilate(M, strides=(3, 2), dilation_value=-1), wanted)


@pytest.mark.parametrize(
    ("widths", "wanted"), [((1, 2), [9, 1, 2, 3, 9, 9]), ((-1, 1), [2, 3, 9]), ((2, -2), [9, 9, 1]), ((-4, 3), [9, 9])]
)
def test_pad_with_a_constant(widths, wanted):
    for pad in (ops.nn.pad, decomposed(ops.nn.pad)):
        assert pad(counting(3), pad_width=widths, pad_value=9).tolist() == wanted
