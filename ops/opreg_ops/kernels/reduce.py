"""Reductions over any axes, of any dtype. Axes are distinct and counted from the front, and stay with size 1."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import integer_range, narrowed, widened
from opreg_ops.kernels.axes import memory_order
from opreg_ops.kernels.elementwise import repeated_for

Reduction = Literal["sum", "prod", "max", "min", "mean", "all", "any"]

# How many floats are added one after another before the rounding error calls for a wider sum.
_RUN = 256
# NumPy restarts a reduction's loop at each run of memory, which takes longer than transposing this many elements.
_SHORT = 32
# With fewer elements than this, no rearranging pays for its own calls.
_FEW = 4096


def reduce(kind: Reduction, data: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Reduce to an array of the same dtype.

    Integers wrap, but their mean is exact and rounded toward zero. NaN spreads. Over no elements the result is the
    identity, such as -inf for max, and the mean is NaN.
    """
    axes, wide = tuple(axes), widened(data)
    floats = wide.dtype.kind == "f"
    if not axes:
        return data
    if kind == "mean":
        result = mean(wide, axes) if floats else _integer_mean(wide, axes)
    elif kind == "sum" and floats:
        result = total(wide, axes)
    elif kind in ("max", "min"):
        low, high = (-np.inf, np.inf) if floats else integer_range(data.dtype)
        result = extreme(np.maximum, wide, axes, low) if kind == "max" else extreme(np.minimum, wide, axes, high)
    else:
        ufuncs: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "all": np.logical_and, "any": np.logical_or}
        # Whether a product overflows before it meets a 0 depends on its order, which is then that of the indices.
        wide = np.ascontiguousarray(wide) if floats else wide
        result = ufuncs[kind].reduce(wide, axes, wide.dtype, keepdims=True)
    return np.asarray(result).astype(data.dtype, copy=False)


def count(data: np.ndarray, axes: Sequence[int]) -> int:
    """Return how many elements go into each result."""
    return math.prod([data.shape[axis] for axis in axes])


def extreme(combine: np.ufunc, data: np.ndarray, axes: tuple[int, ...], initial: float) -> np.ndarray:
    """Reduce with `np.maximum` or `np.minimum`, whose result does not depend on the order of the elements."""
    if data.size >= _FEW and count(data, axes) > 1:
        order = tuple(memory_order(data))
        runs, longest, left, back = _plan(data.shape, order, axes)
        if runs[-1] <= _SHORT and runs[-1] < runs[-2]:
            places = [*range(len(runs) - 2), len(runs) - 1, len(runs) - 2]
            blocks = opreg.row_major(data.transpose(order).reshape(runs).transpose(places))
            reduced = tuple(axis for axis, place in enumerate(places) if place % 2 == longest % 2)
            return np.asarray(combine.reduce(blocks, reduced)).reshape(left).transpose(back)
    return np.asarray(combine.reduce(data, axes, keepdims=True, initial=initial))


def first_extreme(rows: np.ndarray, largest: bool) -> np.ndarray:
    """Return the index of the first greatest or least element, or else of the first NaN, along the last axis."""
    length = rows.shape[-1]
    if rows.size < _FEW * 4 or length > _SHORT:
        return np.asarray(rows.argmax(-1) if largest else rows.argmin(-1))
    columns = opreg.row_major(np.moveaxis(rows, -1, 0))
    found = (columns == (columns.max(0) if largest else columns.min(0))) | (columns != columns)
    countdown = np.arange(length, 0, -1, dtype=np.uint8).reshape(-1, *[1] * (rows.ndim - 1))
    return np.asarray(length - (found * countdown).max(0))


def total(data: np.ndarray, axes: Sequence[int], squares: bool = False) -> np.ndarray:
    """Sum float32 or float64 elements, or their squares, with an error that barely grows with their number."""
    if data.size <= _SHORT or count(data, axes) == 1:
        return np.asarray(np.add.reduce(np.square(data) if squares else data, tuple(axes), keepdims=True))
    order = tuple(memory_order(data))
    runs, longest, left, back = _plan(data.shape, order, tuple(axes))
    blocks = data.transpose(order).reshape(math.prod(runs[:longest]), runs[longest], -1)
    sums = _middle_sums(blocks, squares)
    if sums.size > math.prod(left):
        others = tuple(range(longest % 2, len(runs), 2))
        sums = sums.reshape(*runs[:longest], 1, *runs[longest + 1 :]).sum(others, np.float64).astype(data.dtype)
    return sums.reshape(left).transpose(back)


@lru_cache(maxsize=1024)
def _plan(
    shape: tuple[int, ...], order: tuple[int, ...], axes: tuple[int, ...]
) -> tuple[list[int], int, list[int], list[int]]:
    """Merge neighbours in memory into runs that are summed and kept in turn.

    Return the runs' sizes, the place of the longest summed one, the result's shape in memory order, and the way back.
    """
    groups = itertools.groupby((axis for axis in order if shape[axis] > 1), axes.__contains__)
    summed, runs = zip(*((flag, math.prod(shape[axis] for axis in group)) for flag, group in groups))
    longest = max(range(len(runs)), key=lambda place: summed[place] * runs[place])
    left = [1 if axis in axes else shape[axis] for axis in order]
    return list(runs), longest, left, [order.index(axis) for axis in range(len(shape))]


def _middle_sums(data: np.ndarray, squares: bool) -> np.ndarray:
    before, length, after = data.shape
    # Along the last axis BLAS keeps many partial sums, so a run can be longer.
    run = _RUN * 16 if after == 1 else _RUN
    if length > run:
        whole = length - length % run
        parts = _run_sums(data[:, :whole].reshape(before, -1, run, after), squares)
        sums: np.ndarray = parts.sum(1, np.float64) + _run_sums(data[:, whole:], squares)
        return sums.astype(data.dtype)
    return _run_sums(data, squares)


def _run_sums(data: np.ndarray, squares: bool) -> np.ndarray:
    """Sum along the last axis but one. BLAS does so several times faster than `sum`."""
    ones = np.ones(data.shape[-2], data.dtype)
    if data.shape[-1] > 1:
        return np.asarray(np.einsum("...ij,...ij->...j", data, data) if squares else ones @ data)
    rows = data[..., 0]
    if squares and len(ones) >= 64:
        return np.asarray(np.vecdot(rows, rows))[..., None]
    return np.asarray((np.square(rows) if squares else rows) @ ones)[..., None]


def mean(data: np.ndarray, axes: Sequence[int], squares: bool = False) -> np.ndarray:
    """Return the mean of float32 or float64 elements, or of their squares."""
    return np.asarray(total(data, axes, squares) / count(data, axes))


def moments(data: np.ndarray, axes: Sequence[int], correction: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of floats, in at least float32. `correction` is taken off the divisor."""
    data = widened(data)
    centre = mean(data, axes)
    squares = total(np.asarray(data - repeated_for(centre, data)), axes, squares=True)
    return centre, np.asarray(squares / max(count(data, axes) - correction, 0))


def _integer_mean(data: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    size = count(data, axes)
    if size == 0 and all(length or axis in axes for axis, length in enumerate(data.shape)):
        raise opreg.InvalidValueError(f"the mean of no elements is NaN, which {data.dtype.name} cannot hold")
    # Quotients and remainders are summed apart, since the elements' own sum may overflow.
    quotients, remainders = np.divmod(data.astype(f"{data.dtype.kind}8"), size)
    carry, left = np.divmod(remainders.sum(axes, keepdims=True), size)
    floored = quotients.sum(axes, keepdims=True) + carry
    return np.asarray(floored + ((floored < 0) & (left > 0)))


def scan(combine: np.ufunc, data: np.ndarray, axis: int, exclusive: bool) -> np.ndarray:
    """Combine each element with those before it along an axis or, if `exclusive`, only those. The dtype stays."""
    wide = widened(data)
    out = np.empty_like(wide)
    source, target = (np.moveaxis(array, axis, 0) for array in (wide, out))
    if exclusive:
        target[:1] = combine.identity
        source, target = source[:-1], target[1:]
    if source.size >= 512 * len(source) > 0 and target.strides[0] > target.itemsize:
        # `accumulate` follows one line at a time, across the memory.
        target[0] = source[0]
        for index in range(1, len(source)):
            combine(target[index - 1], source[index], out=target[index])
    else:
        combine.accumulate(source, 0, out.dtype, target)
    return narrowed(out, data.dtype)


def as_rows(data: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Move some axes to the end and merge them, in row-major order."""
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    return data.transpose(*kept, *sorted(axes)).reshape(*(data.shape[axis] for axis in kept), count(data, axes))
