"""Elementwise arithmetic and casts on every dtype. Narrow numbers are computed in a wider dtype and rounded once."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

import opreg
from opreg_ops.kernels.blockwise import blockwise

# NumPy's loops reach full speed on runs of about this many elements.
_RUN = 4096


@cache
def working_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype to compute in: float32 for narrower floats, 8 bits for narrower integers, or else the same."""
    kind = opreg.dtype_kind(dtype)
    if kind == "float":
        return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
    return dtype if dtype.kind in "biuc" else np.dtype(f"{kind}8")


def widened(data: np.ndarray) -> np.ndarray:
    """Return an array in its `working_dtype`, copying only if needed."""
    return data.astype(working_dtype(data.dtype), copy=False)


@cache
def integer_range(dtype: np.dtype) -> tuple[int, int]:
    """Return the least and greatest value of an integer or bool dtype."""
    if dtype.kind == "b":
        return 0, 1
    bits = int(dtype.name.rpartition("int")[2])
    return (0, 2**bits - 1) if opreg.dtype_kind(dtype) == "uint" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def memory_order(data: np.ndarray) -> list[int]:
    """List the axes from the longest stride to the shortest."""
    return sorted(range(data.ndim), key=lambda axis: -abs(data.strides[axis]))


def stretched(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    """Repeat a small operand along the innermost axes of a large one, if it stays small.

    NumPy would otherwise restart its loop at every pixel of a channels-last image.
    """
    most = large.size // 8
    if most < _RUN or not 1 < small.size < most or small.ndim > large.ndim:
        return small
    shape, run = [1] * (large.ndim - small.ndim) + list(small.shape), 1
    varies = False
    for axis in reversed(memory_order(large)):
        grown = max(shape[axis], large.shape[axis])
        if run >= _RUN or math.prod(shape) // shape[axis] * grown > most:
            break
        varies |= shape[axis] > 1
        shape[axis], run = grown, run * grown
    if not varies or math.prod(shape) == small.size:
        return small
    repeated = np.empty_like(large, small.dtype, shape=shape)
    repeated[...] = small
    return repeated


def elementwise(function: Callable[..., object], *arrays: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Apply `function(*blocks, out=block)` as `blockwise` does, with every block in its `working_dtype`."""
    large, narrow = arrays[0], False
    for array in arrays:
        large = array if array.size > large.size else large
        narrow |= working_dtype(array.dtype) != array.dtype
    if large.size > _RUN:
        arrays = tuple(stretched(array, large) for array in arrays)
    if not narrow:
        return blockwise(function, *arrays, dtype=dtype)

    def in_wide(*blocks: np.ndarray, out: np.ndarray) -> None:
        result = np.empty_like(out, working_dtype(out.dtype))
        function(*map(widened, blocks), out=result)
        out[...] = result

    return blockwise(in_wide, *arrays, dtype=dtype)


def cast(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert to a dtype. Integers wrap. A float that becomes an integer truncates and saturates, with 0 for NaN."""
    if data.dtype == dtype:
        return data
    data = widened(data)
    if data.dtype.kind != "f" or "int" not in opreg.dtype_kind(dtype) or not data.size:
        return data.astype(dtype)
    low, high = integer_range(dtype)
    wide = working_dtype(dtype)
    if low <= float(data.min()) and float(data.max()) <= high:
        return data.astype(wide).astype(dtype, copy=False)
    # Unlike `high`, `high + 1` is exact as a float.
    below, above = data < low, data >= float(high + 1)
    result = np.where(below | above | np.isnan(data), 0, data).astype(wide)
    result[below], result[above] = low, high
    return result.astype(dtype, copy=False)


def along(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """Shape a vector so that it broadcasts along one axis of an array of this rank."""
    return vector.reshape(vector.size, *(1,) * (rank - 1 - axis % rank))


def larger(a: np.ndarray, b: np.ndarray | float, out: np.ndarray | None = None) -> np.ndarray:
    """Return `np.maximum(a, b)`. Against one float, `clip` does the same in under half the time."""
    result: np.ndarray = a.clip(b, np.inf, out) if _against_one(a, b) else np.maximum(a, b, out=out)
    return result


def smaller(a: np.ndarray, b: np.ndarray | float, out: np.ndarray | None = None) -> np.ndarray:
    """Return `np.minimum(a, b)`, in the way of `larger`."""
    result: np.ndarray = a.clip(-np.inf, b, out) if _against_one(a, b) else np.minimum(a, b, out=out)
    return result


def _against_one(a: np.ndarray, b: np.ndarray | float) -> bool:
    return a.size > _RUN and a.dtype.kind == "f" and np.size(b) == 1


def multiply_add(x: np.ndarray, factor: np.ndarray, term: np.ndarray, out: np.ndarray) -> None:
    """Write `x * factor + term`, as a function for `elementwise`."""
    np.add(np.multiply(x, factor, out=out), term, out=out)


def sloped(x: np.ndarray, slope: np.ndarray, out: np.ndarray) -> None:
    """Write x with its negative elements multiplied by a slope, as a function for `elementwise`."""
    # Both forms avoid a mask, whose branches cost more than the extra arithmetic.
    if slope.min() > 0 and slope.max() <= 1:
        np.maximum(np.multiply(x, slope, out=out), x, out=out)
    elif np.isfinite(slope).all():
        np.multiply(smaller(x, 0, out=out), slope, out=out)
        out += larger(x, 0)
    else:
        out[...] = np.where(x < 0, x * slope, x)
