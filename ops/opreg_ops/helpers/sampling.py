"""The phrases that resize images and read them at points. Each says by gathers what the kernel of its name does."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import DimLike, Value
from opreg_ops.helpers.dtypes import cast, float_dtype
from opreg_ops.helpers.formulas import along, indices, pad_last_axes, scalar
from opreg_ops.helpers.interpolation import Filter, Padding, point_taps
from opreg_ops.helpers.padding import pad_axis


def resize(
    data: Value,
    positions: Mapping[int, Value],
    how: Filter,
    *,
    stretch: Mapping[int, float] | None = None,
    fill: float | None = None,
) -> Value:
    """Read data at the given positions along each axis that has some, the last axis first.

    The end cells repeat outwards, unless there is a `fill` for positions beyond them. Nearest keeps the dtype of
    `data`; the other methods return `float_dtype` of it.
    """
    out = data if how.method == "nearest" else data.astype(float_dtype(data.dtype))
    count = opreg.dim_product([positions[at].shape[0] if at in positions else n for at, n in enumerate(data.shape)])
    for axis in sorted(positions, reverse=True):
        # A gather needs a cell to point at, even where the result is empty.
        if (missing := opreg.dim_max(1 - data.shape[axis] - count, 0)) != 0:
            out = pad_axis(out, axis, 0, missing)
        if how.method == "nearest":
            out = ops.take(out, how.nearest(positions[axis]), axis=axis, mode="clip")
        else:
            out = _blend(out, axis, positions[axis], how, (stretch or {}).get(axis, 1.0))
    if fill is not None:
        for axis, position in positions.items():
            inside = (position >= 0) & (position <= data.shape[axis] - 1)
            out = ops.where(along(inside, axis, out.ndim), out, cast(np.array(fill), out.dtype))
    return out


def _blend(data: Value, axis: int, position: Value, how: Filter, stretch: float) -> Value:
    length, size = data.shape[axis], position.shape[0]
    index, weight = how.taps(position, length, stretch)
    blended = _total(
        ops.take(data, index[tap], axis=axis, mode="clip") * along(weight[tap].astype(data.dtype), axis, data.ndim)
        for tap in range(int(index.shape[0]))
    )
    if opreg.prove_eq(length, size) is False:
        return blended
    # An axis that does not move is copied, so that no infinity meets a weight of 0.
    cells = indices(size)
    unmoved = ops.all(position == cells.astype(position.dtype)) & (scalar(size, "int64") == length)
    return ops.where(unmoved, ops.take(data, cells, axis=axis, mode="clip"), blended)


def sample_points(
    data: Value, batch: Value, positions: Sequence[Value], how: Filter, padding: Padding, align_corners: bool = False
) -> Value:
    """Read (batch, channels, *space) data at points, giving (*points, channels).

    `batch` and the positions, one tensor for each axis of space, broadcast to the points' shape.
    """
    return _total(_weighted_cells(data, batch, positions, how, padding, align_corners))


def sample_grid(data: Value, positions: Sequence[Value], how: Filter, padding: Padding, align_corners: bool) -> Value:
    """Read each image at its own points, given as (batch, *grid): (batch, channels, *grid) in the dtype of `data`."""
    rank = positions[0].ndim
    samples = sample_points(data, along(indices(data.shape[0]), 0, rank), positions, how, padding, align_corners)
    return samples.astype(data.dtype).transpose(0, rank, *range(1, rank))


def _weighted_cells(
    data: Value, batch: Value, positions: Sequence[Value], how: Filter, padding: Padding, align_corners: bool
) -> Iterator[Value]:
    """Yield the terms that add up to the samples: one for each cell around a point."""
    _, channels, *space = data.shape
    data = data if how.method == "nearest" else data.astype(float_dtype(data.dtype))
    if padding == "zeros" or not opreg.prove_le(1, opreg.dim_product(space)):
        # Each axis gains one cell of zeros, which stands for everything outside.
        data = pad_last_axes(data, [(0, 1)] * len(space))
    images = data.transpose(0, *range(2, data.ndim), 1)
    pixels = images.reshape(opreg.dim_product(images.shape[:-1]), channels)
    axes = [point_taps(position, length, how, padding, align_corners) for position, length in zip(positions, space)]
    for corner in itertools.product(*axes):
        pixel = batch
        for (index, _), length in zip(corner, data.shape[2:]):
            pixel = pixel * length + index
        term = ops.take(pixels, pixel, axis=0)
        if weights := [weight for _, weight in corner if weight is not None]:
            wider = np.promote_types(term.dtype, weights[0].dtype)
            term = (term.astype(wider) * reduce(operator.mul, weights).astype(wider)[..., None]).astype(term.dtype)
        yield term


def roi_align(
    data: Value,
    batch: Value,
    boxes: Value,
    pooled: tuple[int, int],
    *,
    samples: int,
    min_size: float | None,
    mode: Literal["avg", "max", "max_corner"],
) -> Value:
    """Pool bilinear samples of each box (x1, y1, x2, y2) into (boxes, channels, *pooled), in the dtype of `data`."""
    y, y_inside, rows = _bin_samples(boxes[:, 1], boxes[:, 3], pooled[0], data.shape[2], samples, min_size)
    x, x_inside, columns = _bin_samples(boxes[:, 0], boxes[:, 2], pooled[1], data.shape[3], samples, min_size)
    # The axes are boxes, bins down and across, samples down and across, and then channels.
    points = y[:, :, None, :, None], x[:, None, :, None, :]
    inside = y_inside[:, :, None, :, None, None] & x_inside[:, None, :, None, :, None]
    terms = _weighted_cells(data, along(batch, 0, 5), points, Filter("linear"), "border", align_corners=False)
    values = reduce(ops.maximum, terms) if mode == "max_corner" else _total(terms)
    count = ops.maximum(rows * columns, 1).astype(values.dtype)[..., None]
    if mode == "avg":
        bins = ops.sum(ops.where(inside, values, 0), axis=(3, 4)) / count
    else:
        best = ops.max(ops.where(inside, values, -math.inf), axis=(3, 4))
        # Samples outside the image are 0, and so is a bin without samples.
        bins = ops.where(ops.sum(inside.astype(count.dtype), axis=(3, 4)) < count, ops.maximum(best, 0), best)
    return bins.astype(data.dtype).transpose(0, 3, 1, 2)


def _bin_samples(
    start: Value, stop: Value, bins: int, size: DimLike, samples: int, min_size: float | None
) -> tuple[Value, Value, Value]:
    """Return, as (boxes, bins, samples) along one axis, the positions, which of them count, and how many a bin has."""
    length = stop - start if min_size is None else ops.maximum(stop - start, min_size)
    step = (length / bins)[:, None, None]
    origin = start[:, None, None] + indices(bins).astype(step.dtype)[:, None] * step
    if samples > 0:
        count, number = ops.full_like(step, samples), indices(samples).astype(step.dtype)
    else:
        count = ops.maximum(ops.ceil(step), 0)
        # Samples are at least half a pixel apart, so of a huge box it is enough to take those around the image.
        taken = ops.minimum(ops.maximum(ops.max(count), 1), 2 * size + 8).astype("int64")
        skipped = ops.floor((-1 - origin) * (count / step)) - 2
        number = ops.where(skipped > 0, skipped, 0) + indices(taken).astype(step.dtype)
    position = origin + (number + 0.5) * step / count
    inside = (number < count) & (position >= -1) & (position <= size)
    return ops.minimum(ops.maximum(position, 0), size - 1), inside, count


def _total(terms: Iterable[Value]) -> Value:
    return reduce(operator.add, terms)
