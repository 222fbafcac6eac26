"""Sparse products, against plain loops."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opreg
import opreg_ops as ops
from support import window_loops as loops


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


@pytest.mark.parametrize("block", [(), (1, 1), (2, 3), (4, 1)])
def test_sparse_dense(block):
    rng = np.random.default_rng(0)
    matrix, parts = sparse(rng, 8, 6, block)
    data = np.float32(rng.integers(-9, 9, (5, 6)))
    assert_array_equal(ops.nn.sparse_dense(data, *parts), data @ matrix.T, strict=True)
    assert_array_equal(ops.nn.sparse_dense(data, *parts, sparse_lhs=True), matrix @ data.T, strict=True)


def test_what_is_not_stored_meets_no_infinity():
    assert ops.nn.sparse_dense(np.float32([[np.inf, 2]]), np.float32([3]), np.int32([1]), np.int32([0, 1])) == 6


@pytest.mark.parametrize(("block", "kernel"), list(itertools.product([(2,), (3, 2)], [(1, 1), (3, 3), (1, 5)])))
def test_sparse_conv2d(block, kernel):
    rng = np.random.default_rng(1)
    matrix, parts = sparse(rng, 6, 4 * kernel[0] * kernel[1], block)
    data, padding = np.float32(rng.integers(-9, 9, (2, 4, 3, 5))), [size // 2 for size in kernel] * 2
    result = ops.nn.sparse_conv2d(data, *parts, layout="NCHW", kernel_size=kernel)
    weight = matrix.reshape(6, 4, *kernel)
    assert_array_equal(result, loops.conv(data, weight, (1, 1), (1, 1), padding, dtype=data.dtype), strict=True)
    result = ops.nn.sparse_conv2d(data.transpose(0, 2, 3, 1), *parts, kernel_size=kernel).transpose(0, 3, 1, 2)
    weight = matrix.reshape(6, *kernel, 4).transpose(0, 3, 1, 2)
    assert_array_equal(result, loops.conv(data, weight, (1, 1), (1, 1), padding, dtype=data.dtype))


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
