"""Sparse and bit-serial products, against plain loops."""

import itertools

import numpy as np
import pytest

import opreg
import opreg_ops as ops

assert_equal = np.testing.assert_array_equal


def sparse(rng, rows, columns, block):
    """Return a matrix of small whole numbers, and its stored form with each row's blocks shuffled."""
    height, width = (*block, 1, 1)[:2]
    dense, values, indices, indptr = np.zeros((rows, columns), "float32"), [], [], [0]
    for row in range(0, rows, height):
        for column in rng.permutation(columns // width)[: rng.integers(columns // width + 1)]:
            values.append(rng.integers(-9, 9, (height, width)))
            dense[row : row + height, column * width : (column + 1) * width] = values[-1]
            indices.append(column)
        indptr.append(len(indices))
    return dense, (np.float32(values).reshape(-1, *block), np.int32(indices), np.int32(indptr))


def convolved(data, weight, strides, padding):
    padded = np.pad(data, [(0, 0), (0, 0), padding[0::2], padding[1::2]])
    height, width = weight.shape[2:]
    rows = range(0, padded.shape[2] - height + 1, strides[0])
    columns = range(0, padded.shape[3] - width + 1, strides[1])
    sums = [
        [np.tensordot(padded[..., y : y + height, x : x + width], weight, ([1, 2, 3],) * 2) for x in columns]
        for y in rows
    ]
    return np.array(sums).transpose(2, 3, 0, 1)


@pytest.mark.parametrize("block", [(), (1, 1), (2, 3), (4, 1)])
def test_sparse_dense(block):
    rng = np.random.default_rng(0)
    matrix, parts = sparse(rng, 8, 6, block)
    data = np.float32(rng.integers(-9, 9, (5, 6)))
    assert_equal(ops.nn.sparse_dense(data, *parts), data @ matrix.T, strict=True)
    assert_equal(ops.nn.sparse_dense(data, *parts, sparse_lhs=True), matrix @ data.T, strict=True)


def test_what_is_not_stored_meets_no_infinity():
    assert ops.nn.sparse_dense(np.float32([[np.inf, 2]]), np.float32([3]), np.int32([1]), np.int32([0, 1])) == 6


@pytest.mark.parametrize(("block", "kernel"), list(itertools.product([(2,), (3, 2)], [(1, 1), (3, 3), (1, 5)])))
def test_sparse_conv2d(block, kernel):
    rng = np.random.default_rng(1)
    matrix, parts = sparse(rng, 6, 4 * kernel[0] * kernel[1], block)
    data, padding = np.float32(rng.integers(-9, 9, (2, 4, 3, 5))), [size // 2 for size in kernel] * 2
    result = ops.nn.sparse_conv2d(data, *parts, layout="NCHW", kernel_size=kernel)
    assert_equal(result, convolved(data, matrix.reshape(6, 4, *kernel), (1, 1), padding), strict=True)
    result = ops.nn.sparse_conv2d(data.transpose(0, 2, 3, 1), *parts, kernel_size=kernel).transpose(0, 3, 1, 2)
    assert_equal(result, convolved(data, matrix.reshape(6, *kernel, 4).transpose(0, 3, 1, 2), (1, 1), padding))


def test_sparse_transpose():
    _, (values, indices, indptr) = sparse(np.random.default_rng(2), 7, 7, ())
    entries = sorted((indices[at], row, values[at]) for row in range(7) for at in range(indptr[row], indptr[row + 1]))
    columns, rows, moved = map(list, zip(*entries))
    starts = [sum(column < edge for column in columns) for edge in range(8)]
    assert [part.tolist() for part in ops.nn.sparse_transpose(values, indices, indptr)] == [moved, rows, starts]


@pytest.mark.parametrize(("indices", "indptr"), [([2], [0, 1]), ([-1], [0, 1]), ([0], [0, 2]), ([0], [0, 2, 1])])
def test_bad_structure(indices, indptr):
    with pytest.raises(opreg.DataIndexError, match="sparse_ind"):
        ops.nn.sparse_dense(np.ones((1, 2), "float32"), np.float32([1]), np.int32(indices), np.int32(indptr))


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
    assert_equal(ops.nn.bitpack(data.T if pack_axis else data, **given), expected, strict=True)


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
    expected = by_planes(lambda a, b: convolved(a, b, **window), data, weight, bits, unipolar)
    given = {"kernel_size": (2, 3), "activation_bits": bits[0], **window, **shared}
    packed = ops.nn.bitpack(weight, bits=bits[1], bit_axis=4, pack_type="uint16")
    for form in weight, packed:
        assert_equal(ops.nn.bitserial_conv2d(data, form, **given), expected)
        images, taps = data.transpose(0, 2, 3, 1), np.moveaxis(form, (0, 1), (3, 2))
        for layout in {"kernel_layout": "HWIO"}, {}:
            result = ops.nn.bitserial_conv2d(images, taps, data_layout="NHWC", **layout, **given)
            assert_equal(result.transpose(0, 3, 1, 2), expected)
    data, weight = data[..., 0, 0], weight[..., 0, 0]
    expected = by_planes(np.inner, data, weight, bits, unipolar)
    for form in weight, ops.nn.bitpack(weight, bits=bits[1], bit_axis=1, pack_type="uint16"):
        assert_equal(ops.nn.bitserial_dense(data, form, units=3, data_bits=bits[0], **shared), expected)
