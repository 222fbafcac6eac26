"""Elementwise arithmetic on every dtype. Narrow numbers are computed in a wider dtype and rounded once."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from opreg_ops.helpers.dtypes import narrowed, widened, working_dtype
from opreg_ops.kernels.blockwise import BLOCK, blockwise

# NumPy's loops reach full speed on runs of about this many elements.
_RUN = 4096
ONE_PASS = 1 << 19
"""The block size for a function as cheap as an addition, which a smaller block would not pay another thread for."""

_Sizes = tuple[int, ...]


def repeated_for(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    """Repeat a small operand along the innermost axes of a large one, if it stays small.

    NumPy would otherwise restart its loop at every pixel of a channels-last image.
    """
    most = large.size // 8
    if most < _RUN or not 1 < small.size < most or small.ndim > large.ndim:
        return small
    if (shape := _repeated_shape(small.shape, large.shape, large.strides)) is None:
        return small
    repeated = np.empty_like(large, small.dtype, shape=shape)
    repeated[...] = small
    return repeated


@lru_cache(maxsize=1024)
def _repeated_shape(small: _Sizes, large: _Sizes, strides: _Sizes) -> _Sizes | None:
    shape, run, varies = [1] * (len(large) - len(small)) + list(small), 1, False
    for axis in sorted(range(len(large)), key=lambda axis: -abs(strides[axis]))[::-1]:
        grown = max(shape[axis], large[axis])
        if run >= _RUN or math.prod(shape) // shape[axis] * grown > math.prod(large) // 8:
            break
        varies |= shape[axis] > 1
        shape[axis], run = grown, run * grown
    return tuple(shape) if varies and math.prod(shape) > math.prod(small) else None


def elementwise(
    function: Callable[..., object], *arrays: np.ndarray, dtype: DTypeLike | None = None, size: int = BLOCK
) -> np.ndarray:
    """Apply `function(*blocks, out=block)` as `blockwise` does, with every block in its `working_dtype`."""
    large, narrow = arrays[0], False
    for array in arrays:
        large = array if array.size > large.size else large
        narrow |= working_dtype(array.dtype) != array.dtype
    if narrow:
        function, size = widening(function), BLOCK
    for array in arrays:
        if array.shape != large.shape and (array.size != 1 or array.ndim > large.ndim):
            arrays = tuple([repeated_for(operand, large) for operand in arrays])
            break
    else:
        # Most nodes of a model end here, and their arithmetic takes about as long as the Python around it.
        if 0 < large.size <= size:
            function(*arrays, out=(out := np.empty_like(large, arrays[0].dtype if dtype is None else dtype)))
            return out
    return blockwise(function, *arrays, dtype=dtype, size=size)


def widening(function: Callable[..., object]) -> Callable[..., object]:
    """Make `function(*blocks, out=block)` compute in the `working_dtype` of each block, and round once."""

    def run(*blocks: np.ndarray, out: np.ndarray) -> None:
        result = np.empty_like(out, working_dtype(out.dtype))
        function(*map(widened, blocks), out=result)
        out[...] = narrowed(result, out.dtype)

    return run


def fast_maximum(a: np.ndarray, b: np.ndarray | float, out: np.ndarray | None = None) -> np.ndarray:
    """Return `np.maximum(a, b)`. Against one float, `clip` does the same in under half the time."""
    result: np.ndarray = a.clip(b, np.inf, out) if _against_one(a, b) else np.maximum(a, b, out=out)
    return result


def fast_minimum(a: np.ndarray, b: np.ndarray | float, out: np.ndarray | None = None) -> np.ndarray:
    """Return `np.minimum(a, b)`, in the way of `fast_maximum`."""
    result: np.ndarray = a.clip(-np.inf, b, out) if _against_one(a, b) else np.minimum(a, b, out=out)
    return result


def _against_one(a: np.ndarray, b: np.ndarray | float) -> bool:
    return a.size > _RUN and a.dtype.kind == "f" and np.size(b) == 1


def multiply_add(x: np.ndarray, factor: np.ndarray, term: np.ndarray, out: np.ndarray) -> None:
    """Write `x * factor + term`, as a function for `elementwise`."""
    np.add(np.multiply(x, factor, out=out), term, out=out)


def scale_negatives(x: np.ndarray, slope: np.ndarray, out: np.ndarray) -> None:
    """Write x with its negative elements multiplied by a slope, as a function for `elementwise`."""
    # Both forms avoid a mask, whose branches cost more than the extra arithmetic.
    if slope.min() > 0 and slope.max() <= 1:
        np.maximum(np.multiply(x, slope, out=out), x, out=out)
    elif np.isfinite(slope).all():
        np.multiply(fast_minimum(x, 0, out=out), slope, out=out)
        out += fast_maximum(x, 0)
    else:
        out[...] = np.where(x < 0, x * slope, x)


def round_half_away(values: np.ndarray) -> np.ndarray:
    """Round floats to whole numbers as C's `round` does."""
    whole = np.trunc(values)
    return np.asarray(whole + np.copysign(np.abs(values - whole) >= 0.5, values).astype(values.dtype))


def truncated_quotient(x1: np.ndarray, x2: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Divide integers and round toward zero, as C does."""
    return np.asarray(np.floor_divide(x1 - np.fmod(x1, x2), x2, out=out))
