"""Separable resizing along any axes.

`source_positions` says where each output cell lies in the input, a `Filter` turns positions into weighted input
cells, and `resize` applies them one axis at a time.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import cast, float_dtype
from opreg_ops.kernels.axes import memory_order

Method = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]

_SINGLE = np.dtype(np.float32)


def source_positions(
    mode: Coordinates,
    length: int,
    resized: int,
    *,
    scale: float | None = None,
    region: tuple[float | np.ndarray, float | np.ndarray] = (0.0, 1.0),
    dtype: np.dtype = _SINGLE,
) -> np.ndarray:
    """Return the position in an axis of `length` cells of each of its `resized` output cells.

    Positions are divided by `scale` if it is given, as in ONNX, and else multiplied by `length / resized`, as in TVM.
    The two round differently, which can decide the nearest cell. `region` is the part that "tf_crop_and_resize"
    reads, as fractions of the axis; its ends may be columns, which give a row of positions each.
    """
    real = dtype.type
    cell = np.arange(resized, dtype=dtype)
    if mode == "align_corners":
        gaps = max(resized - 1, 1)
        return np.asarray(cell * (real(length - 1) / gaps) if scale is None else cell * (length - 1) / gaps)
    if mode == "tf_crop_and_resize":
        start, end = (np.asarray(edge, dtype) for edge in region)
        if resized == 1:
            return np.asarray(cell + 0.5 * (start + end) * (length - 1))
        return np.asarray(start * (length - 1) + cell * (end - start) * (length - 1) / (resized - 1))
    if resized == 0 or (mode == "pytorch_half_pixel" and resized == 1):
        return cell
    if mode != "asymmetric":
        cell += 0.5
    position: np.ndarray = cell * (real(length) / resized) if scale is None else cell / real(scale)
    if mode == "half_pixel_symmetric" and scale is not None:
        offset = real(length) / 2 * (1 - resized / (real(scale) * length))
        return np.asarray(offset + cell.astype(np.float64) / real(scale) - 0.5, dtype)
    return position if mode in ("asymmetric", "tf_half_pixel_for_nn") else position - 0.5


class Filter(NamedTuple):
    """How a value is read at a position between cells."""

    method: Method
    rounding: Rounding = "round"  # "round" sends ties to even
    slack: float = 0.0  # how far short of the rounding's threshold a position may fall and still count as on it
    cubic_alpha: float = -0.75
    exclude_outside: bool = False  # give cells beyond the ends no weight, in place of repeating the end cells

    def nearest(self, position: np.ndarray) -> np.ndarray:
        """Return the index of the cell that each position rounds to, which may be out of range."""
        low = np.floor(position)
        match self.rounding:
            case "round":
                cell = np.rint(position)
            case "round_prefer_floor":
                cell = low + (position - low - 0.5 > self.slack)
            case "round_prefer_ceil":
                cell = low + (position - low - 0.5 >= -self.slack)
            case "floor":
                cell = np.floor(position + self.slack)
            case "ceil":
                cell = np.ceil(position - self.slack)
        return _indices(cell)

    def taps(self, position: np.ndarray, length: int, stretch: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells that a linear or cubic filter reads and their weights, both (taps, *position.shape).

        Cells may be out of range. A `stretch` above 1 widens the filter, against aliasing.
        """
        reach = math.ceil((1 if self.method == "linear" else 2) * stretch)
        steps = np.arange(1 - reach, reach + 1).reshape(-1, *[1] * position.ndim)
        low = np.floor(position)
        index = _indices(low) + steps
        fraction = position - low
        distance = np.abs(steps.astype(position.dtype) - fraction) / stretch
        if self.method == "cubic":
            alpha = self.cubic_alpha
            near = ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1
            far = alpha * (((distance - 5) * distance + 8) * distance - 4)
            weight = np.where(distance >= 2, 0, np.where(distance > 1, far, near))
        else:
            weight = np.maximum(1 - distance, 0) if stretch > 1 else np.stack([1 - fraction, fraction])
        if self.exclude_outside:
            weight *= (index >= 0) & (index < length)
        if self.exclude_outside or stretch > 1:
            weight /= weight.sum(axis=0)
        return index, weight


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


def _indices(cells: np.ndarray) -> np.ndarray:
    """Convert whole numbers, keeping huge ones on their side of the data and putting NaN before it."""
    return np.asarray(np.fmin(np.fmax(cells, -(2.0**40)), 2.0**40), np.intp)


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
