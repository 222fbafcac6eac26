"""Matrix products, and the dtype in which every product and convolution forms its sums."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import opreg
from opreg_ops.helpers.dtypes import cast, is_float, magnitude, narrowed, widened, working_dtype
from opreg_ops.kernels.blockwise import Tile, cut_into_tiles, even_parts

# What is taken from the integers of the left and of the right factor. Each broadcasts against its factor.
ZeroPoints = tuple[np.ndarray, np.ndarray]
NO_ZERO_POINTS = (np.zeros((), np.int8), np.zeros((), np.int8))

# The elements of the left factor and of the result that one part holds, so that both stay in the cache.
_PART_ELEMENTS = 1 << 20
# BLAS repacks the right factor for each part, which takes this many rows to pay off...
_FEWEST_ROWS = 256
# ...unless they would hold more elements than this.
_MOST_ELEMENTS = 1 << 22
# A wider right factor is cut too, so that a product of few rows still has parts for several threads.
_MOST_COLUMNS = 4096
# Below this many multiply-adds, handing half of them to another thread saves nothing.
_WORTH_SHARING = 1 << 21
# Reading the right factor takes as long as multiplying this many rows by it.
_ROWS_PER_READ = 16
# With AVX-512, OpenBLAS does not repack the right factor of a product of up to this many multiply-adds.
_SMALL_PRODUCT = 10**6
# The columns of a strip of the right factor.
_STRIP = 64
# Factors whose sizes multiply to no more than this take less time to multiply than to cut into parts.
_TINY = 1 << 16


def matmul(
    a: np.ndarray, b: np.ndarray, dtype: DTypeLike | None = None, zero_points: ZeroPoints = NO_ZERO_POINTS
) -> np.ndarray:
    """Return `a @ b` by NumPy's rules for ranks and batches, as `dtype` (by default that of `a`).

    Integer results are exact, and wrap if `dtype` is too narrow. Narrow floats accumulate in float32.
    """
    dtype = np.dtype(a.dtype if dtype is None else dtype)
    if b.ndim == 1:
        return matmul(a, b[:, None], dtype, zero_points)[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b, dtype, zero_points)[..., 0, :]
    if 0 < a.size * b.size <= _TINY and a.dtype == b.dtype == dtype and dtype.char in "fd":
        return np.asarray(for_blas(a, dtype) @ for_blas(b, dtype))
    depth, columns = b.shape[-2:]
    a, b, wide = factors(a, b, (-2,), dtype, zero_points)
    b = opreg.packed(for_blas, b, wide)
    if b.ndim == 2:
        shape = a.shape[:-1]
        a = a.reshape(math.prod(shape), depth)
    else:
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2])
        a, b = np.broadcast_to(a, (*shape, depth)), np.broadcast_to(b, (*shape[:-1], depth, columns))
    out = np.empty((*a.shape[:-1], columns), dtype)

    def work(part: tuple[Tile, slice]) -> None:
        rows, cut = part
        target = out[rows][..., cut]
        left, right = for_blas(a[rows], wide), b[rows[:-1]][..., cut]
        if wide == dtype:
            _multiply(left, right, target)
        else:
            target[...] = narrowed(castable(_multiply(left, right, np.empty(target.shape, wide)), dtype), dtype)

    opreg.parallel(work, product_parts(a.shape[:-1], depth, columns))
    return out.reshape(*shape, columns)


def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write `left @ right`, and return it. For a few rows, repacking would take longer than the arithmetic."""
    rows, (depth, columns) = len(left), right.shape[-2:]
    if left.ndim == 2 and 1 < rows <= _ROWS_PER_READ and left.size * _STRIP <= _SMALL_PRODUCT < left.size * columns:
        whole = columns - columns % _STRIP
        strips, targets = right[:, :whole].reshape(depth, -1, _STRIP), out[:, :whole].reshape(rows, -1, _STRIP)
        np.matmul(left, strips.swapaxes(0, 1), out=targets.swapaxes(0, 1))
        np.matmul(left, right[:, whole:], out=out[:, whole:])
    else:
        np.matmul(left, right, out=out)
    return out


def matrix_product(a: np.ndarray, b: np.ndarray, out_dtype: np.dtype | None) -> np.ndarray:
    """Return `a @ b` for any dtypes that `result_dtype` accepts."""
    dtype = a.dtype if out_dtype is None else out_dtype
    # As in TVM, floats take the result's dtype before they are multiplied.
    a, b = (cast(x, dtype) if is_float(x) else x for x in (a, b))
    if opreg.dtype_kind(dtype) == "float":
        return matmul(a, b, dtype)
    return matmul(widened(a), widened(b), working_dtype(dtype)).astype(dtype, copy=False)


class Factors(NamedTuple):
    """The two sides of a product, less their zero points."""

    data: np.ndarray
    weight: np.ndarray
    sum_dtype: np.dtype


def factors(
    data: np.ndarray,
    weight: np.ndarray,
    summed: tuple[int, ...],
    result: np.dtype,
    zero_points: ZeroPoints = NO_ZERO_POINTS,
) -> Factors:
    """Prepare a product that sums over these axes of the weight, and that ends up as `result`.

    BLAS has no integers, so they take the narrowest float that holds every partial sum exactly, or else int64.
    """
    dtypes = (data.dtype, weight.dtype, result)
    if any(dtype.kind not in "biu" for dtype in dtypes):
        return Factors(data, weight, np.result_type(np.float32, *(dtype for dtype in dtypes if dtype.itemsize >= 4)))
    data_zeros, weight_zeros = zero_points
    if weight_zeros.any():
        weight = opreg.packed(_centred, weight, weight_zeros.astype(np.int64).tobytes(), weight_zeros.shape)
    # Real weights are mostly small, so this bound keeps far deeper sums in float32 than their dtype's range would.
    bound = _greatest_distance(data, data_zeros) * opreg.packed(_greatest_total, weight, summed)
    # The bound of large weights is itself rounded, so it leaves one of float64's 53 bits spare.
    wide = np.dtype(np.float32 if bound < 2**24 else np.float64 if bound < 2**52 else np.int64)
    if data_zeros.any():
        data = np.subtract(data, data_zeros, dtype=wide, casting="unsafe")
    return Factors(data, weight, wide)


def _centred(weight: np.ndarray, zero_bytes: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """Return a weight less its zero points, which come as bytes so that they can key the cache."""
    zeros = np.frombuffer(zero_bytes, np.int64).reshape(shape)
    dtype = np.int16 if weight.itemsize == 1 and magnitude(zeros) < 256 else np.int64
    return opreg.freeze(np.subtract(weight, zeros, dtype=dtype, casting="unsafe"), copy=False)


def _greatest_distance(data: np.ndarray, zeros: np.ndarray) -> int:
    if not data.size:
        return 0
    return max(int(data.max(initial=0)) - int(zeros.min()), int(zeros.max()) - int(data.min(initial=0)))


def _greatest_total(weight: np.ndarray, summed: tuple[int, ...]) -> float:
    return float(np.abs(weight, dtype=np.float32).sum(summed, np.float64).max(initial=0))


def castable(sums: np.ndarray, result: np.dtype) -> np.ndarray:
    """Make the sums of `factors` safe to cast to `result`: only a cast from an integer wraps."""
    if working_dtype(result).kind not in "iu":
        return sums
    return sums.astype(np.int32 if sums.dtype == np.float32 and result.itemsize <= 4 else np.int64, copy=False)


def for_blas(matrices: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the matrices as `dtype` with dense rows or columns, copying only if needed."""
    (rows, columns), (down, across), item = matrices.shape[-2:], matrices.strides[-2:], matrices.itemsize
    dense = (across == item and down >= columns * item) or (down == item and across >= rows * item)
    return matrices.astype(dtype, copy=False) if dense else np.ascontiguousarray(matrices, dtype)


@lru_cache(maxsize=1024)
def product_parts(rows: tuple[int, ...], depth: int, columns: int) -> Sequence[tuple[Tile, slice]]:
    """Cut a product of `(*rows, depth)` and `(depth, columns)` into tiles of rows, each with a slice of columns."""
    count = math.prod(rows)
    fewest = min(_FEWEST_ROWS, _MOST_ELEMENTS // max(depth, 1))
    height, width = max(_PART_ELEMENTS // max(depth + columns, 1), fewest), _MOST_COLUMNS
    one_part = count <= height and columns <= width
    if one_part and max(count, _ROWS_PER_READ) * depth * columns >= _WORTH_SHARING:
        # Both halves read the side that is not cut, so cut the larger.
        if columns > count:
            width = -(-columns // 2)
        else:
            height = -(-count // 2)
    return [(tile, cut) for tile in cut_into_tiles(rows, height) for cut in even_parts(columns, width)]
