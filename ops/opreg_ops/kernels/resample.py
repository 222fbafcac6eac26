"""Separable resizing along any axes, one at a time."""

from collections.abc import Mapping

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import cast, float_dtype
from opreg_ops.helpers.interpolation import Filter
from opreg_ops.kernels.axes import memory_order


def resize(
    data: np.ndarray,
    positions: Mapping[int, np.ndarray],
    how: Filter,
    *,
    stretch: Mapping[int, float] | None = None,
    fill: float | None = None,
) -> np.ndarray:
    """Read `data` at the given positions along each axis that has some, keeping its memory order.

    The end cells repeat outwards, unless there is a `fill` for positions beyond them. Nearest keeps the dtype of
    `data`; the other methods return `float_dtype` of it.
    """
    dtype = data.dtype if how.method == "nearest" else float_dtype(data.dtype)
    shape = [len(positions[axis]) if axis in positions else length for axis, length in enumerate(data.shape)]
    if 0 in shape:
        return np.empty(shape, dtype)
    if data.size == 0:
        raise opreg.ShapeError(f"data of shape {data.shape} is empty, so it cannot be resized to {tuple(shape)}")
    order = memory_order(data)
    out = data.transpose(order).astype(dtype, copy=False)
    # The last axis goes first, as in TVM and onnxruntime; that also keeps the slowest gather small.
    moved = [axis for axis in sorted(positions, reverse=True) if not _is_identity(positions[axis], data.shape[axis])]
    if how.method == "nearest":
        out = _pick(out, {order.index(axis): how.nearest(positions[axis]) for axis in moved})
    else:
        for axis in moved:
            index, weight = how.taps(positions[axis], data.shape[axis], (stretch or {}).get(axis, 1.0))
            out = _blend(out, order.index(axis), index, weight.astype(dtype))
    out = (out if moved else out.copy()).transpose(np.argsort(order))
    if fill is not None:
        for axis in moved:
            inside = (positions[axis] >= 0) & (positions[axis] <= data.shape[axis] - 1)
            out.swapaxes(0, axis)[~inside] = cast(np.array(fill), dtype)
    return out


def _is_identity(position: np.ndarray, length: int) -> bool:
    return len(position) == length and bool((position == np.arange(length)).all())


def _blend(data: np.ndarray, axis: int, index: np.ndarray, weight: np.ndarray) -> np.ndarray:
    weight = weight.reshape(*weight.shape, *[1] * (data.ndim - 1 - axis))
    out: np.ndarray = data.take(index[0], axis, mode="clip")
    out *= weight[0]
    term = np.empty_like(out)
    for cells, factors in zip(index[1:], weight[1:]):
        data.take(cells, axis, out=term, mode="clip")
        term *= factors
        out += term
    return out


def _pick(data: np.ndarray, indices: Mapping[int, np.ndarray]) -> np.ndarray:
    for axis, index in indices.items():
        length = data.shape[axis]
        factor = len(index) // length
        repeats = np.array_equal(index.clip(0, length - 1), np.arange(length).repeat(factor))
        if repeats and factor <= 4 and axis == data.ndim - 1:
            # A few strided copies beat a gather of single elements. Along other axes a gather copies whole rows.
            data = np.stack([data] * factor, axis=-1).reshape(*data.shape[:-1], len(index))
        else:
            data = data.take(index, axis, mode="clip")
    return data
