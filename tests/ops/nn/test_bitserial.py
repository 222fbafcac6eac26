"""Bit-serial products, against plain loops."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg_ops as ops
from support import window_loops as loops


@pytest.mark.parametrize(
    ("width", "pack_axis", "bit_axis"), list(itertools.product([8, 16, 64], [0, 1], [0, 1, 2, -1]))
)
def test_bitpack(width, pack_axis, bit_axis):
    data = np.random.default_rng(3).integers(-99, 99, (2 * width, 3), "int16")
    words = [
        [[int("".join(str(x >> bit & 1) for x in run), 2) for run in column.reshape(2, -1)] for column in data.T]
        for bit in range(3)
    ]
    expected = np.array(words, f"uint{width}")
    expected = np.moveaxis(expected if pack_axis else expected.swapaxes(1, 2), 0, bit_axis)
    given = {"bits": 3, "pack_axis": pack_axis, "bit_axis": bit_axis, "pack_type": f"uint{width}"}
    assert_array_equal(ops.nn.bitpack(data.T if pack_axis else data, **given), expected, strict=True)


def by_planes(product, data, weight, bits, unipolar):
    total = 0
    for a, b in np.ndindex(bits):
        plane = weight.astype(int) >> b & 1
        total += product(data.astype(int) >> a & 1, plane - (1 - plane) * unipolar) << (a + b)
    return total


@pytest.mark.parametrize(("bits", "unipolar"), list(itertools.product([(1, 1), (2, 3), (8, 8)], [False, True])))
def test_bitserial(bits, unipolar):
    rng = np.random.default_rng(4)
    data, weight = rng.integers(0, 256, (2, 16, 5, 6), "uint8"), rng.integers(0, 256, (3, 16, 2, 3), "uint8")
    shared = {"weight_bits": bits[1], "unipolar": unipolar, "pack_dtype": "uint16", "out_dtype": "int32"}
    window = {"strides": (2, 1), "padding": (1, 0, 0, 2)}
    expected = by_planes(
        lambda a, b: loops.conv(a, b, dilation=(1, 1), dtype=a.dtype, **window), data, weight, bits, unipolar
    )
    given = {"kernel_size": (2, 3), "activation_bits": bits[0], **window, **shared}
    packed = ops.nn.bitpack(weight, bits=bits[1], bit_axis=4, pack_type="uint16")
    for form in weight, packed:
        assert_array_equal(ops.nn.bitserial_conv2d(data, form, **given), expected)
        images, taps = data.transpose(0, 2, 3, 1), np.moveaxis(form, (0, 1), (3, 2))
        for layout in {"kernel_layout": "HWIO"}, {}:
            result = ops.nn.bitserial_conv2d(images, taps, data_layout="NHWC", **layout, **given)
            assert_array_equal(result.transpose(0, 3, 1, 2), expected)
    data, weight = data[..., 0, 0], weight[..., 0, 0]
    expected = by_planes(np.inner, data, weight, bits, unipolar)
    for form in weight, ops.nn.bitpack(weight, bits=bits[1], bit_axis=1, pack_type="uint16"):
        assert_array_equal(ops.nn.bitserial_dense(data, form, units=3, data_bits=bits[0], **shared), expected)
