"""Matrix products in windows, and the choice of dtype in which sums of products are formed."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

import opreg
from opreg import DimLike, TensorType, rules
from opreg_ops.helpers.dtypes import cast, magnitude, widened, working_dtype
from opreg_ops.kernels.blockwise import Tile, cut_into_tiles, even_parts

# Below this many multiply-adds, handing half of them to another thread saves nothing.
_SMALL = 1 << 21


def matmul(a: np.ndarray, b: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return `a @ b` by NumPy's rules for ranks and batches, as `dtype` (by default that of `a`).

    Integer results are exact, and wrap if `dtype` is too narrow. Narrow floats accumulate in float32.
    """
    dtype = np.dtype(a.dtype if dtype is None else dtype)
    if b.ndim == 1:
        return matmul(a, b[:, None], dtype)[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b, dtype)[..., 0, :]
    depth, columns = b.shape[-2:]
    wide = accumulator(a, b, depth, dtype)
    b = opreg.packed(for_blas, b, wide)
    if b.ndim == 2:
        shape = a.shape[:-1]
        a = a.reshape(math.prod(shape), depth)
    else:
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2])
        a, b = np.broadcast_to(a, (*shape, depth)), np.broadcast_to(b, (*shape[:-1], depth, columns))
    out = np.empty((*a.shape[:-1], columns), dtype)

    def work(part: tuple[Tile, slice]) -> None:
        box, cut = part
        target = out[box][..., cut]
        left, right = for_blas(a[box], wide), b[box[:-1]][..., cut]
        if wide == dtype:
            np.matmul(left, right, out=target)
        else:
            target[...] = settled(np.matmul(left, right), dtype)

    opreg.parallel(work, product_windows(a.shape[:-1], depth, columns))
    return out.reshape(*shape, columns)


def product_shape(**factors: TensorType) -> tuple[DimLike, ...]:
    """Return the shape that `matmul` gives for two named inputs."""
    for name, factor in factors.items():
        rules.check_rank(factor, name, at_least=1)
    (left, a), (right, b) = factors.items()
    rules.same_dim(a.shape[-1], b.shape[-min(b.rank, 2)], f"the columns of {left} and the rows of {right}")
    return (*rules.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])


def accumulator(a: np.ndarray, b: np.ndarray, depth: int, result: np.dtype) -> np.dtype:
    """Choose the dtype for sums of `depth` products of `a` and `b` that end up as `result`.

    BLAS has no integers, so they take the narrowest float that holds every partial sum exactly, or else int64.
    """
    dtypes = (a.dtype, b.dtype, result)
    if all(dtype.kind in "biu" for dtype in dtypes):
        bound = depth * magnitude(a) * opreg.packed(magnitude, b)
        return np.dtype(np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64)
    return np.result_type(np.float32, *(dtype for dtype in dtypes if dtype.itemsize >= 4))


def settled(sums: np.ndarray, result: np.dtype) -> np.ndarray:
    """Make sums from an `accumulator` safe to cast to `result`: only a cast from an integer wraps."""
    return sums.astype(np.int64, copy=False) if working_dtype(result).kind in "iu" else sums


def for_blas(matrices: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the matrices as `dtype` with dense rows or columns, copying only if needed."""
    (rows, columns), (down, across), item = matrices.shape[-2:], matrices.strides[-2:], matrices.itemsize
    dense = (across == item and down >= columns * item) or (down == item and across >= rows * item)
    return matrices.astype(dtype, copy=False) if dense else np.ascontiguousarray(matrices, dtype)


@lru_cache(maxsize=1024)
def product_windows(rows: tuple[int, ...], depth: int, columns: int) -> Sequence[tuple[Tile, slice]]:
    """Cut a product of `(*rows, depth)` and `(depth, columns)` into boxes of rows, each with a slice of columns."""
    count = math.prod(rows)
    # BLAS repacks the right side for each window, which takes a few hundred rows to pay off.
    height = max((1 << 20) // max(depth + columns, 1), min(256, (1 << 22) // max(depth, 1)))
    width = 4096
    if count <= height and columns <= width and max(count, 16) * depth * columns >= _SMALL:
        # Both halves read the side that is not cut, so cut the larger.
        if columns > count:
            width = -(-columns // 2)
        else:
            height = -(-count // 2)
    return [(box, cut) for box in cut_into_tiles(rows, height) for cut in even_parts(columns, width)]


def matrix_product(a: np.ndarray, b: np.ndarray, out_dtype: np.dtype | None) -> np.ndarray:
    """Return `a @ b` for any dtypes that `result_dtype` accepts."""
    dtype = a.dtype if out_dtype is None else out_dtype
    # As in TVM, floats take the result's dtype before they are multiplied.
    a, b = (cast(x, dtype) if opreg.dtype_kind(x.dtype) == "float" else x for x in (a, b))
    if opreg.dtype_kind(dtype) == "float":
        return matmul(a, b, dtype)
    return matmul(widened(a), widened(b), working_dtype(dtype)).astype(dtype, copy=False)
