import ml_dtypes
import numpy as np
import pytest

import opreg
from opreg_ops.kernels.matmul import matmul
from support import window_loops as loops

SHAPES = [
    ((3,), (3,)),
    ((3,), (2, 3, 4)),
    ((2, 4, 3), (3,)),
    ((2, 1, 4, 3), (5, 3, 2)),
    ((4, 3), (2, 3, 2)),
    ((0, 3), (3, 2)),
    ((2, 0), (0, 3)),
    ((2, 3), (3, 0)),
    ((0, 2, 3), (1, 3, 2)),
    ((3, 700, 300), (300, 70)),
    ((9, 200), (200, 5001)),
    ((2, 7, 130, 40), (7, 40, 130)),
]


@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_matches_numpy_on_any_thread_count(left, right):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(left, np.float32), rng.standard_normal(right, np.float32)
    with opreg.computing(1):
        result = matmul(a, b)
    assert isinstance(result, np.ndarray)
    np.testing.assert_allclose(result, (a.astype(np.float64) @ b).astype(np.float32), atol=1e-4, strict=True)
    with opreg.computing(3):
        np.testing.assert_array_equal(matmul(a, opreg.freeze(b)), result)


def test_any_strides():
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(40.0).reshape(2, 4, 5)
    for left, right in zip(loops.restrided(a), loops.restrided(b)):
        np.testing.assert_array_equal(matmul(left, right), a @ b)
    np.testing.assert_array_equal(matmul(a, np.broadcast_to(2.0, (4, 5))), a @ np.full((4, 5), 2.0))


@pytest.mark.parametrize("bits", [3, 8, 9, 10, 23, 24, 25, 31, 62])
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integers_are_exact_and_wrap(bits, dtype):
    rng = np.random.default_rng(bits)
    a, b = -rng.integers(2 ** (bits - 1), 2**bits, (3, 65)), rng.integers(2 ** (bits - 1), 2**bits, (65, 4))
    exact = (a.astype(object) @ b.astype(object)) % 2**64
    np.testing.assert_array_equal(matmul(a, b, dtype), exact.astype(np.uint64).astype(dtype), strict=True)


@pytest.mark.parametrize("depth", [1, 300, 3000])
@pytest.mark.parametrize("reach", [1, 255, 2**15, 2**24 + 1, 2**62])
@pytest.mark.parametrize("stored", ["int8", "uint8", "uint16"])
def test_zero_points_are_taken_off_exactly(stored, reach, depth):
    rng, limits = np.random.default_rng(depth), np.iinfo(stored)
    a, b = (rng.integers(limits.min, limits.max, shape, stored, True) for shape in [(3, depth), (depth, 4)])
    zeros = rng.integers(-reach, reach, (3, 1)), rng.integers(-reach, reach, 4)
    exact = ((a.astype(object) - zeros[0]) @ (b.astype(object) - zeros[1])) % 2**64
    for dtype in "int32", "int64":
        result = matmul(a, opreg.freeze(b), dtype, zeros)
        np.testing.assert_array_equal(result, exact.astype(np.uint64).astype(dtype), strict=True)


def test_booleans():
    a, b = np.random.default_rng(0).random((2, 6, 6)) < 0.3
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = np.ones((1, 4097), dtype)
    np.testing.assert_array_equal(matmul(ones, ones.T), np.full((1, 1), 4096, dtype), strict=True)
    assert matmul(ones, ones.T, np.float32) == 4097
