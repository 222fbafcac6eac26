"""Phrases for decompositions that slide a window over `(batch, channels, *spatial)` graph values.

`convolve`, `convolve_transposed`, `max_pool` and `avg_pool` take any number of spatial axes, and padding that is
symbolic or negative. They call the op of `nn` wherever its attributes can hold the window.
"""

import math
from collections.abc import Sequence
from typing import Any

import opreg
import opreg_ops as ops
from opreg import DimLike, Value
from opreg_ops.helpers.dtypes import finite_range, lowest, sum_dtype
from opreg_ops.helpers.formulas import along, indices, pad_last_axes, widen, windows_of
from opreg_ops.helpers.window import Slide, Window

# The most spatial axes that an op of `nn` has.
_MOST_AXES = 3


def convolve(data: Value, weight: Value, window: Window, groups: int = 1) -> Value:
    """Convolve with a weight `(out_channels, channels // groups, *kernel)` of the data's dtype."""
    if len(window.slides) > _MOST_AXES:
        return _convolve_one_axis_fewer(data, weight, window, groups)
    padding = window.padding
    if not _are_sizes(padding):
        data, padding = _pad_then_crop(data, [(slide.begin, slide.end) for slide in window.slides]), (0,)
    op = (ops.nn.conv1d, ops.nn.conv2d, ops.nn.conv3d)[len(window.slides) - 1]
    return op(data, weight, strides=window.strides, padding=padding, dilation=window.dilation, groups=groups)


def _convolve_one_axis_fewer(data: Value, weight: Value, window: Window, groups: int) -> Value:
    """Count the last axis's positions among the batch, and its taps among the channels."""
    last, others = Window(window.slides[-1:]), Window(window.slides[:-1])
    batch, channels, *sizes, count, taps = (windows := windows_of(data, last)).shape
    middle = range(2, data.ndim - 1)
    data = windows.transpose(0, -2, 1, -1, *middle).reshape(batch * count, channels * taps, *sizes)
    weight = weight.transpose(0, 1, -1, *middle).reshape(weight.shape[0], weight.shape[1] * taps, *others.kernel)
    sums = convolve(data, weight, others, groups)
    return sums.reshape(batch, count, *sums.shape[1:]).transpose(0, *range(2, sums.ndim + 1), 1)


def convolve_transposed(data: Value, weight: Value, window: Window, groups: int = 1) -> Value:
    """Spread each cell through a weight `(channels, out_channels // groups, *kernel)` of the data's dtype.

    The window's padding is cut from the result, so output padding is a negative end.
    """
    slides, rank = window.slides, len(window.slides)
    if rank > _MOST_AXES:
        return add_overlaps(data, weight, window, groups)
    op = (ops.nn.conv1d_transpose, ops.nn.conv2d_transpose, ops.nn.conv3d_transpose)[rank - 1]

    def spread(padding: Sequence[int], extra: Sequence[int]) -> Value:
        strides, dilation = window.strides, window.dilation
        return op(
            data, weight, strides=strides, padding=padding, output_padding=extra, dilation=dilation, groups=groups
        )

    if all(_are_sizes([slide.begin, slide.end + slide.stride - 1]) for slide in slides):
        return spread([max(width, 0) for width in window.padding], [max(-slide.end, 0) for slide in slides])
    # With the most output padding, even empty data has a result.
    whole = spread([0], [slide.stride - 1 for slide in slides])
    return _pad_then_crop(whole, [(-slide.begin, 1 - slide.stride - slide.end) for slide in slides])


def add_overlaps(data: Value, weight: Value, window: Window, groups: int) -> Value:
    """Define `convolve_transposed`: each cell times each tap is added at `cell * stride + tap * dilation - begin`.

    A convolution of the data with zeros between its cells would make NaN of an infinite weight.
    """
    (batch, channels, *sizes), (_, outputs, *kernel) = data.shape, weight.shape
    cells, taps, shape = opreg.dim_product(sizes), opreg.dim_product(kernel), window.transposed_shape(sizes)
    rank, inputs = len(kernel), channels // groups
    rows = widen(data).reshape(batch, groups, inputs, cells).transpose(0, 1, 3, 2)
    columns = widen(weight).reshape(groups, inputs, outputs, taps).transpose(0, 1, 3, 2)
    products = rows @ columns.reshape(groups, inputs, taps * outputs)
    if all(_tiles(slide) for slide in window.slides):
        # No two products meet, so each cell's taps are only laid side by side.
        order = [axis for at in range(2, 2 + rank) for axis in (at, at + rank)]
        sums = products.reshape(batch, groups, *sizes, *kernel, outputs).transpose(0, 1, -1, *order)
    else:
        zero_first = pad_last_axes(products.reshape(batch, groups, cells * taps, outputs), [(1, 0), (0, 0)])
        sums = ops.sum(ops.take(zero_first, _sources(window, sizes, shape), axis=2), axis=3).transpose(0, 1, 3, 2)
    return sums.reshape(batch, groups * outputs, *shape).astype(data.dtype)


def _sources(window: Window, sizes: Sequence[DimLike], shape: Sequence[DimLike]) -> Value:
    """Return for each place of the result the products that may reach it, from 1 by cell and tap. 0 is none."""
    # The taps that reach one place are this far apart.
    periods = [slide.stride // math.gcd(slide.stride, slide.dilation) for slide in window.slides]
    counts = [(slide.kernel + period - 1) // period for slide, period in zip(window.slides, periods)]
    cells = taps = opreg.constant(0, "int64")
    is_reached = opreg.constant(True)
    for slide, size, period, place, number in zip(window.slides, sizes, periods, unraveled(shape), unraveled(counts)):
        place, common = place[:, None] + slide.begin, slide.stride // period
        tap = place // common * pow(slide.dilation // common, -1, period) % period + number * period
        start = place - tap * slide.dilation
        cell = start // slide.stride
        cells, taps = cells * size + cell, taps * slide.kernel + tap
        is_reached = is_reached & (start % slide.stride == 0) & (cell >= 0) & (cell < size) & (tap < slide.kernel)
    return ops.where(is_reached, 1 + cells * opreg.dim_product(window.kernel) + taps, 0)


def _tiles(slide: Slide) -> bool:
    return (slide.kernel, slide.dilation, slide.begin, slide.end) == (slide.stride, 1, 0, 0)


def unraveled(shape: Sequence[DimLike]) -> list[Value]:
    """Return for each axis of a shape the index along it of every element, in row-major order."""
    flat = indices(opreg.dim_product(shape))
    return [flat // opreg.dim_product(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def max_pool(data: Value, window: Window) -> Value:
    """Pool as `nn.max_pool2d` does."""
    if not _fits_a_pool(window):
        maxima = ops.max(windows_of(data, window, lowest(data.dtype)), axis=window.tap_axes)
        return finite_if_empty(maxima, window, data.shape[2:])
    op = (ops.nn.max_pool1d, ops.nn.max_pool2d, ops.nn.max_pool3d)[len(window.slides) - 1]
    return op(data, **_pool_fields(window))


def avg_pool(data: Value, window: Window, count_padding: bool = False) -> Value:
    """Pool as `nn.avg_pool2d` does."""
    if not _fits_a_pool(window):
        counts = cell_counts(window, data.shape[2:], begin=count_padding, end=count_padding)
        return per_cell(sum_pool(data, window), counts).astype(data.dtype)
    op = (ops.nn.avg_pool1d, ops.nn.avg_pool2d, ops.nn.avg_pool3d)[len(window.slides) - 1]
    return op(data, count_include_pad=count_padding, **_pool_fields(window))


def sum_pool(data: Value, window: Window) -> Value:
    """Return each window's sum, in the `sum_dtype`."""
    return ops.sum(windows_of(data.astype(sum_dtype(data.dtype)), window), axis=window.tap_axes)


def argmax_pool(data: Value, window: Window) -> Value:
    """Return where each window's first maximum or NaN is, as a row-major index into the spatial axes.

    A window that holds only padding gives the index past the last.
    """
    sizes, size = data.shape[2:], opreg.dim_product(data.shape[2:])
    cells = windows_of(data, window, lowest(data.dtype))
    found = (cells == ops.max(cells, axis=window.tap_axes, keepdims=True)) | (cells != cells)
    # Counted from the end, every cell comes before the padding's 0.
    places = windows_of((indices(size) - size).reshape(sizes), window)
    return ops.min(ops.where(found, places, 0), axis=window.tap_axes) + size


def cell_counts(window: Window, sizes: Sequence[DimLike], *, begin: bool = False, end: bool = False) -> Value:
    """Count in int64 the cells of each window position, with those in the `begin` and `end` padding if asked."""
    counts = opreg.constant(1, "int64")
    for axis, (slide, size) in enumerate(zip(window.slides, sizes)):
        cells = tap_cells(slide, size)
        counted = (cells >= (-slide.begin if begin else 0)) & (cells < (size + slide.end if end else size))
        counts = counts * along(ops.sum(counted.astype("int64"), axis=1), axis, len(sizes))
    return counts


def tap_cells(slide: Slide, size: DimLike) -> Value:
    """Return the index of the cell under each position and tap. Those in the padding are out of range."""
    starts: Value = indices(slide.output_size(size)) * slide.stride - slide.begin
    return starts[:, None] + indices(slide.kernel) * slide.dilation


def per_cell(totals: Value, counts: Value) -> Value:
    """Divide by `cell_counts`, or by 1 for a window with no cells."""
    return totals / ops.maximum(counts, 1).astype(totals.dtype)


def finite_if_empty(maxima: Value, window: Window, sizes: Sequence[DimLike]) -> Value:
    """Put the lowest finite value where a window holds only padding."""
    if all(width == 0 for width in window.padding):
        return maxima
    return ops.where(cell_counts(window, sizes) > 0, maxima, finite_range(maxima.dtype)[0])


def _are_sizes(widths: Sequence[DimLike]) -> bool:
    return all(isinstance(width, int) and width >= 0 for width in widths)


def _fits_a_pool(window: Window) -> bool:
    return len(window.slides) <= _MOST_AXES and _are_sizes([*window.kernel, *window.padding])


def _pool_fields(window: Window) -> dict[str, Any]:
    fields = {"pool_size": window.kernel, "strides": window.strides, "dilation": window.dilation}
    return fields | {"padding": window.padding, "ceil_mode": window.slides[0].ceil_mode}


def _pad_then_crop(x: Value, widths: Sequence[tuple[DimLike, DimLike]]) -> Value:
    """Pad the last axes, where a negative width may cut more than the data, into what the other end gains."""
    gains = [(opreg.dim_max(begin, 0), opreg.dim_max(end, 0)) for begin, end in widths]
    cuts = [(begin - before, end - after) for (begin, end), (before, after) in zip(widths, gains)]
    return pad_last_axes(pad_last_axes(x, gains), cuts)
