"""Pooling and its gradients over any number of spatial axes.

Data is `(batch, channels, *spatial)` with any strides, and so are the results. Padding is never read.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import opreg
from opreg_ops.helpers.dtypes import finite_range, lowest, narrowed, sum_dtype, widened, working_dtype
from opreg_ops.helpers.window import Slide, Window
from opreg_ops.kernels.axes import stored_channels_last
from opreg_ops.kernels.blockwise import BLOCK, Tile, cut_into_tiles
from opreg_ops.kernels.elementwise import truncated_quotient

# The cells that one part reads. Each axis's pass shrinks them, so it can start with more than a block.
_PART_CELLS = 2 * BLOCK


def max_pool(data: np.ndarray, window: Window, initial: float | None = None) -> np.ndarray:
    """Return each window's maximum, starting from `initial` (by default the `lowest` value). NaN wins."""
    start = lowest(data.dtype) if initial is None else initial
    return narrowed(_pool(np.maximum, data, window, start, working_dtype(data.dtype)), data.dtype)


def fill_empty_windows(maxima: np.ndarray, window: Window, sizes: Sequence[int]) -> None:
    """Put the lowest finite value where a window holds only padding, as TVM and onnxruntime do."""
    if any(slide.begin or slide.end for slide in window.slides) and (empty := window.counts(sizes) == 0).any():
        maxima[:, :, empty] = finite_range(maxima.dtype)[0]


def sum_pool(data: np.ndarray, window: Window, dtype: DTypeLike | None = None, *, ordered: bool = False) -> np.ndarray:
    """Return each window's sum as `dtype`, by default the `sum_dtype`.

    `ordered` starts from 0 and adds one tap at a time in row-major order, to round as a plain loop does.
    """
    dtype = sum_dtype(data.dtype) if dtype is None else np.dtype(dtype)
    if not ordered:
        return _pool(np.add, data, window, 0, dtype)
    out = np.zeros_like(data, dtype, shape=(*data.shape[:2], *window.output_shape(data.shape[2:])), subok=False)
    for _, outputs, cells in window.taps(data.shape[2:]):
        target = out[:, :, *outputs]
        np.add(target, data[:, :, *cells], out=target, dtype=dtype, casting="unsafe")
    return out


def avg_pool(data: np.ndarray, window: Window, *, count_padding: bool = False) -> np.ndarray:
    """Return each window's mean over its real cells, or over its padding too. See `mean` for the rounding."""
    counts = window.counts(data.shape[2:], begin=count_padding, end=count_padding)
    return mean(sum_pool(data, window), counts, data.dtype)


def mean(sums: np.ndarray, counts: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Divide sums by counts, giving `dtype`. Integers round toward zero, and the mean of nothing is 0."""
    counts = np.maximum(counts, 1).astype(sums.dtype)
    means = np.empty_like(sums)
    if sums.dtype.kind in "iu":
        truncated_quotient(sums, counts, out=means)
    else:
        np.divide(sums, counts, out=means)
    return narrowed(means, dtype)


def argmax_pool(data: np.ndarray, window: Window, initial: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return `max_pool`, and where each maximum is as a row-major index into the spatial axes.

    The first of equal cells wins, as does the first NaN. The index is -1 where no cell has the maximum's value.
    """
    sizes = data.shape[2:]
    maxima = max_pool(data, window, initial)
    indices = np.full_like(maxima, -1, np.int64)
    positions = np.arange(math.prod(sizes)).reshape(sizes)
    if maxima.size and _few_positions(window, sizes):
        for output, cells in window.positions(sizes):
            values, target = data[:, :, *cells], maxima[:, :, *output]
            found = ((values == target) | (values != values)).reshape(*data.shape[:2], -1)
            first = np.where(found.any(axis=2), positions[cells].reshape(-1)[found.argmax(axis=2)], -1)
            indices[:, :, *output] = first.reshape(target.shape)
        return maxima, indices
    has_nan = (maxima != maxima).any()
    for _, outputs, cells in reversed(list(window.taps(sizes))):
        values = data[:, :, *cells]
        found = values == maxima[:, :, *outputs]
        if has_nan:
            found |= values != values
        np.copyto(indices[:, :, *outputs], positions[cells], where=found)
    return maxima, indices


def spread(values: np.ndarray, window: Window, sizes: Sequence[int]) -> np.ndarray:
    """Add values, in row-major order, to every real cell of their windows: the transpose of `sum_pool`.

    The result is `(batch, channels, *sizes)` in the `sum_dtype`.
    """
    out = np.zeros_like(values, sum_dtype(values.dtype), shape=(*values.shape[:2], *sizes), subok=False)
    if _few_positions(window, sizes):
        steps = list(window.positions(sizes))
    else:
        # The earliest window that covers a cell does so with its latest tap.
        steps = [(outputs, cells) for _, outputs, cells in window.taps(sizes)][::-1]
    for outputs, cells in steps:
        out[:, :, *cells] += values[:, :, *outputs].astype(out.dtype, copy=False)
    return out


def _few_positions(window: Window, sizes: Sequence[int]) -> bool:
    """Tell whether a loop over the window's positions is shorter than one over its taps."""
    return bool(math.prod(window.output_shape(sizes)) < math.prod(window.kernel))


def _pool(combine: np.ufunc, data: np.ndarray, window: Window, initial: Any, dtype: np.dtype) -> np.ndarray:
    """Pool one axis after another, which takes the sum of the kernel's sides in passes instead of their product."""
    batch, channels, *sizes = data.shape
    shape = window.output_shape(sizes)
    out = np.empty_like(data, dtype, shape=(batch, channels, *shape), subok=False)

    def work(tile: Tile) -> None:
        cells, part_window = window.part(sizes, tile[1:])
        block = widened(data[tile[0], :, *cells])
        if _suits_shifts(block, part_window):
            block = _pool_by_shifts(combine, block, part_window, initial, dtype)
        else:
            for axis, slide in enumerate(part_window.slides, 2):
                block = _pool_axis(combine, block, axis, slide, initial, dtype)
        out[tile[0], :, *tile[1:]] = block

    if out.size:
        outputs = _PART_CELLS * math.prod(shape) // max(channels * math.prod(sizes), 1)
        # A part takes whole rows at least, or its neighbours would pool the same cells again.
        opreg.parallel(work, cut_into_tiles((batch, *shape), max(outputs, math.prod(shape[1:]))))
    return out


def _suits_shifts(data: np.ndarray, window: Window) -> bool:
    """Tell whether pooling at every cell of the padded data wastes less than restarting NumPy's loop at each row."""
    cells, counts = math.prod(_padded_sizes(data, window)), window.output_shape(data.shape[2:])
    return bool(data.size and max(window.strides, default=1) <= cells <= 2 * math.prod(counts))


def _padded_sizes(data: np.ndarray, window: Window) -> list[int]:
    return [slide.begin + size + slide.end for slide, size in zip(window.slides, data.shape[2:])]


def _pool_by_shifts(combine: np.ufunc, data: np.ndarray, window: Window, initial: Any, dtype: np.dtype) -> np.ndarray:
    """Pad the data with `initial`, and combine all of its memory with itself, shifted by each tap's distance."""
    sizes = _padded_sizes(data, window)
    padded = np.full_like(data, initial, dtype, shape=(*data.shape[:2], *sizes), subok=False)
    padded[:, :, *(slice(slide.begin, size - slide.end) for slide, size in zip(window.slides, sizes))] = data
    flat = padded.ravel("K")
    for slide, stride in zip(window.slides, padded.strides[2:]):
        step = slide.dilation * stride // padded.itemsize
        length = len(flat) - (slide.kernel - 1) * step
        flat, *others = (flat[tap * step :][:length] for tap in range(slide.kernel))
        for tap, other in enumerate(others):
            flat = combine(flat, other, out=flat if tap else None)
    # A maximum against one number is slow, and against the lowest it changes nothing.
    if combine is np.add or initial != lowest(dtype):
        combine(flat, np.full((), initial, dtype), out=flat)
    shape = (*data.shape[:2], *window.output_shape(data.shape[2:]))
    return np.ndarray(shape, dtype, flat, strides=tuple(map(operator.mul, padded.strides, (1, 1, *window.strides))))


def _pool_axis(
    combine: np.ufunc, data: np.ndarray, axis: int, slide: Slide, initial: Any, dtype: np.dtype
) -> np.ndarray:
    size, before = data.shape[axis], (slice(None),) * axis
    count = slide.output_size(size)
    if count < slide.kernel:
        # A loop over the positions is shorter than one over the taps.
        return _pool_bins(combine, data, axis, *slide.taps_between(size, 0, size), slide.dilation, initial, dtype)
    out = np.full_like(data, initial, dtype, shape=(*data.shape[:axis], count, *data.shape[axis + 1 :]), subok=False)
    for _, outputs, cells in slide.taps(size):
        target = out[*before, outputs]
        combine(target, data[*before, cells].astype(dtype, copy=False), out=target)
    return out


def _pool_bins(
    combine: np.ufunc,
    data: np.ndarray,
    axis: int,
    starts: np.ndarray,
    lengths: np.ndarray,
    step: int,
    initial: Any,
    dtype: np.dtype,
) -> np.ndarray:
    """Combine, for each bin along an axis, `length` cells that lie `step` apart from its `start`."""
    before, longest = (slice(None),) * axis, lengths.max(initial=0)
    shape = (*data.shape[:axis], len(starts), *data.shape[axis + 1 :])
    out = np.full_like(data, initial, dtype, shape=shape, subok=False)
    if len(starts) > longest:
        # There are many short bins, so take one cell of each at a time.
        for tap in range(longest):
            inside = (tap < lengths).reshape(-1, *(1,) * (data.ndim - axis - 1))
            combine(out, data.take(starts + tap * step, axis, mode="clip").astype(dtype), out=out, where=inside)
        return out
    if combine is np.add:
        # The order of a sum's terms follows the memory order, and so does its last bit.
        data = stored_channels_last(data)
    for index, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist())):
        cells = data[*before, start : start + length * step : step]
        out[*before, index : index + 1] = combine.reduce(cells, axis, dtype, keepdims=True, initial=initial)
    return out
