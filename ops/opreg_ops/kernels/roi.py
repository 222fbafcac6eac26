"""ROI align and ROI max pooling for one thread's part of the boxes.

Both take NCHW data and are fastest when its memory is channels-last, because a pixel's
channels are then one contiguous row. Bins that read equally many pixels are pooled together.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import as_float
from opreg_ops.kernels.axes import channels_first, channels_last

# Temporaries of about this size are reused while they are still in the cache.
_BLOCK_BYTES = 1 << 21

Edges = tuple[np.ndarray, np.ndarray]
"""Where each bin starts and stops along one axis: two arrays of shape (boxes, bins)."""


def roi_align(
    data: np.ndarray,
    batch: np.ndarray,
    boxes: np.ndarray,
    pooled: tuple[int, int],
    *,
    samples: int,
    min_size: float | None,
    mode: Literal["avg", "max", "max_corner"],
) -> np.ndarray:
    """Pool bilinear samples of each box into (boxes, channels, *pooled), in the dtype of `data`.

    `boxes` holds (x1, y1, x2, y2) in pixels of `data`, already scaled and shifted. A bin has `samples` samples along
    each axis, or one per pixel, rounded up, if that is not positive. A sample more than a pixel outside the image is
    0, and so is a bin without samples. "max" takes the largest sample, and "max_corner" the largest of the four
    weighted terms of any sample.
    """
    _, channels, height, width = data.shape
    count = max(samples, 0)
    opreg.check_limit("loop_count", count**2, f"the number of samples in a bin, at a sampling ratio of {samples},")
    opreg.check_limit("memory", 16 * len(boxes) * sum(pooled) * count, "the size of the samples' positions, in bytes,")
    rows = _samples(boxes[:, 1], boxes[:, 3], pooled[0], height, samples, min_size)
    columns = _samples(boxes[:, 0], boxes[:, 2], pooled[1], width, samples, min_size)
    pixels = as_float(_pixel_rows(data))
    out = np.zeros((len(boxes), *pooled, channels), data.dtype)
    # Each round pools the bins (box, i, j) that have `down` by `across` samples inside the image.
    for box, i, j, down, across in _equal_bins(rows.inside, columns.inside):
        y, y_weight = rows.taps(box, i, down)
        x, x_weight = columns.taps(box, j, across)
        row_starts = (batch[box] * height + y) * width
        total = rows.total[box] * columns.total[box]
        if mode == "avg":
            y_weight /= total
        # A sample takes 64 bytes of indices and weights and, unless it is summed at once, up to four pixels.
        line_bytes = across * (64 if mode == "avg" else 64 + 4 * channels * pixels.itemsize)
        for bins in _blocks(len(box), down * line_bytes):
            parts = (
                _pool_samples(
                    pixels,
                    row_starts[lines, None, :, None, bins] + x[:, None, :, bins],
                    y_weight[lines, None, :, None, bins] * x_weight[:, None, :, bins],
                    mode,
                )
                for lines in _blocks(down, line_bytes)
            )
            result = reduce(np.add if mode == "avg" else np.maximum, parts)
            if mode != "avg":
                # The samples outside the image are 0.
                np.maximum(result, 0, out=result, where=total[bins, None] > down * across)
            out[box[bins], i[bins], j[bins]] = result
    return channels_first(out)


def roi_max_pool(
    data: np.ndarray,
    batch: np.ndarray,
    rows: Edges,
    columns: Edges,
    maximum: Callable[[np.ndarray], np.ndarray] = lambda cells: cells.max(axis=1),
) -> np.ndarray:
    """Return the maximum of each bin as (boxes, channels, bins down, bins across); an empty bin gives 0.

    Edges are whole numbers of any dtype, and are cut to the image. `maximum` reduces (bins, cells, channels) over the
    cells, which are in row-major order.
    """
    _, channels, height, width = data.shape
    top, bottom = (np.fmin(np.fmax(edge, 0), height).astype(np.intp) for edge in rows)
    left, right = (np.fmin(np.fmax(edge, 0), width).astype(np.intp) for edge in columns)
    pixels = _pixel_rows(data)
    out = np.zeros((*top.shape, left.shape[1], channels), data.dtype)
    for box, i, j, down, across in _equal_bins(np.maximum(bottom - top, 0), np.maximum(right - left, 0)):
        corner = (batch[box] * height + top[box, i]) * width + left[box, j]
        offsets = (np.arange(down)[:, None] * width + np.arange(across)).ravel()
        for bins in _blocks(len(box), offsets.size * channels * data.itemsize):
            out[box[bins], i[bins], j[bins]] = maximum(pixels.take(corner[bins, None] + offsets, axis=0))
    return channels_first(out)


def overlapping_bins(corners: np.ndarray, pooled: tuple[int, int]) -> tuple[Edges, Edges]:
    """Cut boxes of whole pixels (x1, y1, x2, y2), ends included, into rows and columns that round outwards."""

    def cut(first: np.ndarray, last: np.ndarray, bins: int) -> Edges:
        edges = np.arange(bins + 1, dtype=corners.dtype) * (np.maximum(last - first + 1, 1) / bins)
        return first + np.floor(edges[:, :-1]), first + np.ceil(edges[:, 1:])

    x1, y1, x2, y2 = corners.T[..., None]
    return cut(y1, y2, pooled[0]), cut(x1, x2, pooled[1])


def running_maximum(cells: np.ndarray) -> np.ndarray:
    """Reduce float32 (bins, cells, channels) to the bit as `best = best if cell < best else cell` does.

    The scan starts from the lowest finite value. A NaN restarts it, and of two equal zeros the later one stays.
    """
    lowest = np.finfo(np.float32).min
    best: np.ndarray = cells.max(axis=1, initial=lowest)
    # The order of cells matters only with a NaN or a -0.0, whose bits are those of the lowest int32.
    if not np.abs(best).min(initial=1) > 0 and (
        np.isnan(best).any() or cells.view(np.int32).min() == np.iinfo(np.int32).min
    ):
        best[...] = lowest
        for cell in cells.swapaxes(0, 1):
            best = np.where(cell < best, best, cell)
    return best


class _Samples(NamedTuple):
    """The samples of every bin along one axis."""

    position: np.ndarray  # (boxes, bins, candidates), cut to the image
    first: np.ndarray  # (boxes, bins): the first candidate that is inside the image
    inside: np.ndarray  # (boxes, bins): how many are
    total: np.ndarray  # (boxes,): samples in a bin, inside or not
    size: int

    def taps(self, box: np.ndarray, bin_: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the two pixels of each sample inside the chosen bins, and their weights, as (count, 2, bins)."""
        position = self.position[box, bin_, self.first[box, bin_] + np.arange(count)[:, None]]
        low = np.floor(position)
        fraction = position - low
        index = np.minimum(low.astype(np.intp)[:, None] + [[0], [1]], self.size - 1)
        return index, np.stack([1 - fraction, fraction], axis=1)


def _samples(
    start: np.ndarray, stop: np.ndarray, bins: int, size: int, samples: int, min_size: float | None
) -> _Samples:
    length = stop - start if min_size is None else np.maximum(stop - start, min_size)
    step = (length / bins)[:, None, None]
    origin = start[:, None, None] + np.arange(bins, dtype=step.dtype)[:, None] * step
    if samples > 0:
        total = np.full_like(step, samples)
        number = np.arange(samples, dtype=step.dtype)
    else:
        total = np.fmax(np.ceil(step), 0)
        # Samples are at least half a pixel apart, so however large a box is, few can fall inside the image.
        candidates = int(min(total.max(initial=1), 2 * size + 8))
        number = np.fmax(np.floor((-1 - origin) * (total / step)) - 2, 0) + np.arange(candidates, dtype=step.dtype)
    position = origin + (number + 0.5) * step / total
    inside = (number < total) & (position >= -1) & (position <= size) & (size > 0)
    return _Samples(position.clip(0, size - 1), inside.argmax(axis=2), inside.sum(axis=2), total.ravel(), size)


def _pool_samples(pixels: np.ndarray, index: np.ndarray, weight: np.ndarray, mode: str) -> np.ndarray:
    """Pool weighted pixels, given as (down, across, 2, 2, bins), into (bins, channels)."""
    from scipy.sparse import csr_array

    bins = index.shape[-1]
    terms = {"avg": index.size // bins, "max": 4, "max_corner": 1}[mode]
    index, weight = index.reshape(-1, bins).T.ravel(), weight.reshape(-1, bins).T.astype(pixels.dtype, order="C")
    # A sparse product sums each run of terms without gathering the pixels first.
    starts = np.arange(0, index.size + 1, terms)
    sums: np.ndarray = csr_array((weight.ravel(), index, starts), shape=(len(starts) - 1, len(pixels))) @ pixels
    return sums if len(sums) == bins else sums.reshape(bins, len(sums) // bins, pixels.shape[1]).max(axis=1)


def _pixel_rows(data: np.ndarray) -> np.ndarray:
    batch, channels, height, width = data.shape
    return np.ascontiguousarray(channels_last(data)).reshape(batch * height * width, channels)


def _equal_bins(down: np.ndarray, across: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, int, int]]:
    """Group the bins that are not empty by their extent. Yields box, row and column numbers, then the extent."""
    base = int(across.max(initial=0)) + 1
    keys = down[:, :, None] * base + across[:, None, :]
    order = np.argsort(keys, axis=None, kind="stable")
    box, i, j = np.unravel_index(order, keys.shape)
    extents, starts = np.unique(keys.ravel()[order], return_index=True)
    for key, start, stop in zip(extents.tolist(), starts.tolist(), [*starts[1:].tolist(), order.size]):
        height, width = divmod(key, base)
        if height and width:
            yield box[start:stop], i[start:stop], j[start:stop], height, width


def _blocks(count: int, item_bytes: int) -> list[slice]:
    step = max(_BLOCK_BYTES // max(item_bytes, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]
