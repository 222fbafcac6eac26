"""Checks indices that come from data, and gathers and scatters with them."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import opreg
from opreg_ops.kernels.elementwise import truncated_quotient

Reduction = Literal["update", "add", "mul", "mean", "min", "max"]
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def check_range(values: np.ndarray, low: Any, high: Any, name: str) -> None:
    """Raise DataIndexError for the first value outside `[low, high]`. The bounds broadcast against the values."""
    if (outside := (values < low) | (values > high)).any():
        at = np.unravel_index(outside.argmax(), outside.shape)
        least, most = (np.broadcast_to(bound, outside.shape)[at] for bound in (low, high))
        wanted = f"must be from {least} to {most}" if least <= most else "points into an empty axis"
        raise opreg.DataIndexError(f"{name}{list(map(int, at)) if at else ''} {wanted}, got {values[at]}")


def checked_indices(indices: np.ndarray, size: int | Sequence[int], name: str = "indices") -> np.ndarray:
    """Return indices counted from the front, as int64, or raise DataIndexError. A negative one counts from the end.

    Several sizes apply to the entries of the last axis in turn.
    """
    sizes = np.asarray(size, np.int64)
    wide = indices.astype(np.int64, copy=False)
    # As an unsigned number, a negative index is too large.
    if wide.size and sizes.size and int(wide.view(np.uint64).max()) < int(sizes.min()):
        return wide
    check_range(indices, -sizes, sizes - 1, name)
    return np.where(wide < 0, wide + sizes, wide) if wide.size and wide.min() < 0 else wide


def flat_positions(coordinates: Sequence[np.ndarray], sizes: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """Return the row-major positions, broadcast to `shape`, of valid coordinates along axes of these sizes."""
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(coordinates))]
    steps = (coordinate if stride == 1 else coordinate * stride for coordinate, stride in zip(coordinates, strides))
    return np.broadcast_to(sum(sorted(steps, key=np.size), np.zeros((), np.int64)), shape)


def element_positions(shape: Sequence[int], indices: np.ndarray, axis: int) -> np.ndarray:
    """Return the flat positions of the elements that `indices` picks along an axis."""
    coordinates: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = checked_indices(indices, shape[axis])
    return flat_positions(coordinates, shape, indices.shape)


def tuple_positions(shape: Sequence[int], indices: np.ndarray, batch_dims: int = 0) -> np.ndarray:
    """Return the flat positions that the last axis of `indices` spells out, over the leading axes of a shape."""
    sizes = shape[: batch_dims + indices.shape[-1]]
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    coordinates = np.moveaxis(checked_indices(indices, sizes[batch_dims:]), -1, 0)
    return flat_positions([*batches, *coordinates], sizes, indices.shape[:-1])


def _merged(data: np.ndarray, axes: int) -> np.ndarray:
    return data.reshape(math.prod(data.shape[:axes]), *data.shape[axes:])


def gather(data: np.ndarray, positions: np.ndarray, axes: int) -> np.ndarray:
    """Return the slices at flat positions over the first `axes` axes."""
    return np.take(_merged(data, axes), positions.ravel(), 0).reshape(positions.shape + data.shape[axes:])


def scatter(
    data: np.ndarray, positions: np.ndarray, axes: int, updates: np.ndarray, reduction: Reduction = "update"
) -> np.ndarray:
    """Return a copy of `data` with updates combined into the slices at flat positions over the first `axes` axes.

    Updates apply in row-major order, so with "update" the last one stays. "mean" counts the old element once.
    """
    rows = positions.ravel()
    updates = np.broadcast_to(updates, positions.shape + data.shape[axes:]).reshape(rows.size, *data.shape[axes:])
    result = _merged(data.copy(), axes)
    if reduction == "update":
        result[rows] = np.ascontiguousarray(updates)
        return result.reshape(data.shape)
    width = math.prod(data.shape[axes:])
    # Gradients add rows into zeros. A sparse product does that in the same order, and several times as fast.
    if reduction == "add" and width >= 8 and data.dtype in (np.float32, np.float64) and not _has_set_bits(result):
        return _summed_rows(updates.reshape(rows.size, width), rows, len(result)).reshape(data.shape)
    # ufunc.at has its fast path for vectors alone.
    cells, flat = (rows[:, None] * width + np.arange(width)).ravel(), result.reshape(-1)
    if reduction == "mean":
        _average_into(flat, cells, updates.ravel())
    else:
        _UFUNCS[reduction].at(flat, cells, updates.ravel())
    return flat.reshape(data.shape)


def _has_set_bits(data: np.ndarray) -> bool:
    return bool(data.view(f"u{data.itemsize}").any())


def _summed_rows(updates: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows, each the sum of the updates that name it."""
    from scipy.sparse import csc_array

    ones, starts = np.ones(len(rows), updates.dtype), np.arange(len(rows) + 1)
    return np.asarray(csc_array((ones, rows, starts), shape=(count, len(rows))) @ updates)


def _average_into(flat: np.ndarray, cells: np.ndarray, updates: np.ndarray) -> None:
    touched, slots, counts = np.unique(cells, return_inverse=True, return_counts=True)
    kind = opreg.dtype_kind(flat.dtype)
    wide = {"float": np.float64, "complex": np.complex128, "uint": np.uint64}.get(kind, np.int64)
    totals, counts = flat[touched].astype(wide), (counts + 1).astype(wide)
    np.add.at(totals, slots, updates.astype(wide))
    # Integer division truncates, as everywhere in TVM.
    flat[touched] = totals / counts if kind in ("float", "complex") else truncated_quotient(totals, counts)
