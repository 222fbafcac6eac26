"""Convolution and its transpose, over any number of spatial axes.

Data is `(batch, channels, *spatial)` with any strides. Results are views of channels-last memory, where the cells
under a window lie in long runs and the next convolution finds them with no copy.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

import opreg
from opreg_ops.helpers.dtypes import narrowed
from opreg_ops.helpers.window import Slide, Window
from opreg_ops.kernels.axes import channels_first, channels_last, stored_channels_last
from opreg_ops.kernels.blockwise import BLOCK, Tile, cut_into_tiles
from opreg_ops.kernels.matmul import NO_ZERO_POINTS, ZeroPoints, castable, factors, for_blas, product_parts

# One thread's share: a tile of outputs, the cells that they read, and the window over those cells.
_Part = tuple[Tile, Tile, Window]

# A window that reads each cell once, so that the data is already its own patches.
_POINTWISE = Slide(1)
# NumPy copies a run of fewer elements than this much more slowly than a longer one.
_SHORT_RUN = 24
# The elements that a depthwise convolution multiplies in one inner loop: einsum is quick only on long runs.
_DEPTHWISE_RUN = 4096
# The cells that one part of a depthwise convolution reads. It makes no patches, so it can take several blocks.
_DEPTHWISE_PART = 8 * BLOCK
# From this many multiply-adds on, a depthwise convolution gains from a second thread.
_DEPTHWISE_WORTH_SHARING = 1 << 20
# A transposed convolution spreads its cells one by one if its phases would read this many times as much padding.
_MOSTLY_PADDING = 8


def conv(
    data: np.ndarray,
    weight: np.ndarray,
    window: Window,
    *,
    groups: int = 1,
    bias: np.ndarray | None = None,
    dtype: DTypeLike | None = None,
    zero_points: ZeroPoints = NO_ZERO_POINTS,
) -> np.ndarray:
    """Correlate zero-padded data with a weight `(out_channels, channels // groups, *kernel)`, and add a bias.

    The result is `dtype`, by default that of the data. Integers are exact, and wrap if `dtype` is too narrow.
    Narrow floats accumulate in float32. Pass a constant weight as it is, not a view of it, to have it packed once.
    """
    outputs = window.output_shape(data.shape[2:])
    out = np.empty((len(data), *outputs, len(weight)), data.dtype if dtype is None else dtype)
    if out.size and weight.size and data.size:
        data, weight, wide = factors(data, weight, tuple(range(1, weight.ndim)), out.dtype, zero_points)
        data, window = window.compact(data, 2)
        if groups == 1 or weight.shape[1] > 1:
            kernel = _dense
        else:
            kernel = _depthwise_by_blas if groups == len(weight) and _suits_blas(window, out.shape) else _depthwise
        kernel(channels_last(data), weight, window, groups, bias, wide, out)
    else:
        out[...] = 0 if bias is None else bias
    return channels_first(out)


def conv_transpose(
    data: np.ndarray,
    weight: np.ndarray,
    window: Window,
    sizes: Sequence[int],
    *,
    groups: int = 1,
    bias: np.ndarray | None = None,
    dtype: DTypeLike | None = None,
) -> np.ndarray:
    """Spread each cell through a weight `(channels, out_channels // groups, *kernel)` onto an output of `sizes`.

    Tap `t` of cell `i` lands on `i*stride + t*dilation - begin`; `sizes` stands for the window's end padding and any
    output padding. Otherwise as `conv`.
    """
    out = np.empty((len(data), *sizes, weight.shape[1] * groups), data.dtype if dtype is None else dtype)
    # Phases multiply the weight by padding, which is wasted on few cells, and makes NaN of an infinity.
    suits_phases = not _has_few_cells(window, data.shape[2:]) and opreg.packed(_is_finite, weight)
    if out.size and weight.size and data.size and not suits_phases:
        _spread(data, weight, window, groups, bias, out)
        return channels_first(out)

    # Outputs a stride apart are reached by the same taps, so each such phase is an ordinary convolution.
    def work(phase: Sequence[tuple[slice, range, Slide]]) -> None:
        outputs, taps, slides = zip(*phase)
        phase_weight = opreg.packed(_mirrored, weight, groups, taps)
        result = conv(data, phase_weight, Window(slides), groups=groups, bias=bias, dtype=out.dtype)
        out[:, *outputs] = channels_last(result)

    data = stored_channels_last(data)
    phases = list(itertools.product(*map(_phases, window.slides, data.shape[2:], sizes)))
    if len(phases) < math.prod(min(slide.stride, size) for slide, size in zip(window.slides, sizes)):
        out[...] = 0 if bias is None else bias
    opreg.parallel(work, phases)
    return channels_first(out)


def _is_finite(weight: np.ndarray) -> bool:
    return bool(np.isfinite(weight).all())


def conv_weight_gradient(
    grad: np.ndarray, data: np.ndarray, window: Window, *, groups: int, dtype: np.dtype
) -> np.ndarray:
    """Return the gradient of the weight of a 2-D `conv`, from that of its result."""
    batch, channels, *sizes = data.shape
    if channels == groups == grad.shape[1] and dtype in (np.float32, np.float64) and grad.size and data.size:
        return _depthwise_weight_gradient(grad, *window.compact(data, 2), dtype)
    # This is a convolution too, with grad as its weight: batch and channels swap roles, as do stride and dilation.
    images = data.reshape(batch, groups, channels // groups, *sizes).swapaxes(0, 2)
    images = images.reshape(channels // groups, groups * batch, *sizes)
    swapped = window.with_positions_as_taps(grad.shape[2:], sizes)
    return conv(images, grad.swapaxes(0, 1), swapped, groups=groups, dtype=dtype).swapaxes(0, 1)


def _depthwise_weight_gradient(grad: np.ndarray, data: np.ndarray, window: Window, dtype: np.dtype) -> np.ndarray:
    """Multiply and add in place for each tap. The last spatial axis is summed apart, so that einsum has long runs."""
    # The axes are n: batch, xy: positions, uv: taps, c: channels.
    patches = window.view(window.pad(channels_last(data), 1, dtype), 1)
    factors = np.ascontiguousarray(channels_last(grad), dtype)
    out = np.empty((*window.kernel, data.shape[1]), dtype)

    def work(tap: tuple[int, ...]) -> None:
        u, v = tap
        out[u, v] = np.einsum("nxyc,nxyc->yc", patches[..., u, v, :], factors).sum(axis=0)

    opreg.parallel(work, list(np.ndindex(window.kernel)))
    return np.moveaxis(out, -1, 0)[:, None]


def _has_few_cells(window: Window, sizes: Sequence[int]) -> bool:
    """Tell whether data has fewer cells than the weight has taps, so that its phases would multiply mostly padding."""
    cells = math.prod(sizes)
    padded = math.prod(size + (slide.span - 1) // slide.stride for size, slide in zip(sizes, window.slides))
    return bool(cells < math.prod(window.kernel) and _MOSTLY_PADDING * cells < padded)


def _spread(
    data: np.ndarray, weight: np.ndarray, window: Window, groups: int, bias: np.ndarray | None, out: np.ndarray
) -> None:
    """Add the weight times each cell of the data to a transposed convolution's output, by cells or by taps."""
    batch, sizes = len(data), out.shape[1:-1]
    wide = factors(data, weight, (0, *range(2, weight.ndim)), out.dtype).sum_dtype
    sums = np.zeros(out.shape, wide)
    # With the spatial axes first, a cell or a tap is an index.
    by_cell, by_tap = np.moveaxis(data, (0, 1), (-2, -1)), np.moveaxis(weight, (0, 1), (-2, -1))
    if math.prod(data.shape[2:]) < math.prod(window.kernel):
        whole = np.ascontiguousarray(weight, wide)
        # With their roles swapped, the cells are a window's taps, and the weight's taps are its positions.
        for cell, taps, outputs in window.with_positions_as_taps(data.shape[2:], sizes).taps(sizes):
            products = _times_groups(by_cell[cell], whole, groups).reshape(batch, -1, *window.kernel)
            sums[:, *outputs] += channels_last(products)[:, *taps]
    else:
        fitted = Window(tuple(map(Slide.resized, window.slides, data.shape[2:], sizes)))
        for tap, cells, outputs in fitted.taps(sizes):
            sums[:, *outputs] += _times_groups(channels_last(data)[:, *cells], by_tap[tap].astype(wide), groups)
    _store(sums, bias, out)


def _times_groups(rows: np.ndarray, weight: np.ndarray, groups: int) -> np.ndarray:
    """Multiply `(..., channels)` by each group's part of `(channels, ...)`, and put the results side by side."""
    matrices = weight.reshape(groups, len(weight) // groups, -1)
    grouped = np.ascontiguousarray(rows, weight.dtype).reshape(-1, *matrices.shape[:2]).swapaxes(0, 1)
    return np.asarray(grouped @ matrices).swapaxes(0, 1).reshape(*rows.shape[:-1], -1)


def _dense(
    data: np.ndarray,
    weight: np.ndarray,
    window: Window,
    groups: int,
    bias: np.ndarray | None,
    wide: np.dtype,
    out: np.ndarray,
) -> None:
    """Copy the cells under each window position into a row, and multiply the rows by each group's matrix."""
    matrices = opreg.packed(_matrices, weight, groups, wide)
    _, depth, columns = matrices.shape

    def work(item: tuple[_Part, slice]) -> None:
        (tile, cells, part_window), cut = item
        rows = _patches(data[cells], part_window, groups, wide)
        target = out[tile].reshape(-1, groups, columns)[..., cut]
        sums = target if wide == out.dtype else np.empty(target.shape, wide)
        np.matmul(rows, matrices[..., cut], out=sums.swapaxes(0, 1))
        _store(sums, None if bias is None else bias.reshape(groups, columns)[:, cut], target)

    opreg.parallel(work, _dense_parts(window, data.shape[:-1], groups * depth, columns))


def _patches(data: np.ndarray, window: Window, groups: int, dtype: np.dtype) -> np.ndarray:
    """Return the cells under each window position as `(groups, positions, taps * channels)`."""
    rank, channels = len(window.slides), data.shape[-1] // groups
    depth = channels * math.prod(window.kernel)
    if all(slide == _POINTWISE for slide in window.slides):
        return np.ascontiguousarray(data, dtype).reshape(-1, groups, depth).swapaxes(0, 1)
    data = data.reshape(*data.shape[:-1], groups, channels)
    run = channels * window.kernel[-1] if groups == 1 else channels
    if run < min(data.shape[rank], _SHORT_RUN):
        # With so few channels, as in an image, the longer runs to copy are along the last spatial axis.
        view = window.view(window.pad(data.transpose(-2, -1, *range(rank + 1)), 3, dtype), 3)
        view = view.transpose(0, *range(-rank, 0), *range(1, rank + 3))
        return np.ascontiguousarray(view).reshape(groups, depth, -1).swapaxes(1, 2)
    view = window.view(window.pad(data.transpose(-2, *range(rank + 1), -1), 2, dtype), 2)
    return np.ascontiguousarray(view).reshape(groups, -1, depth)


def _depthwise(
    data: np.ndarray,
    weight: np.ndarray,
    window: Window,
    groups: int,
    bias: np.ndarray | None,
    wide: np.dtype,
    out: np.ndarray,
) -> None:
    """Multiply and add in place, since with one channel to a group there is no matrix for BLAS."""
    rank, channels = len(window.slides), len(weight)
    # To be long, a run takes the channels of several columns.
    columns = max(min(_DEPTHWISE_RUN, BLOCK // math.prod(window.kernel)) // channels, 1)
    weights = opreg.packed(_repeated, weight, columns, wide)
    biases = None if bias is None else opreg.packed(_repeated, bias, columns, bias.dtype)
    taps = range(2, 2 + rank)

    def work(part: _Part) -> None:
        tile, cells, part_window = part
        region = data[cells] if channels == groups else data[cells].repeat(channels // groups, axis=-1)
        padded, last = part_window.pad(region, 1, wide), part_window.slides[-1]
        row = out[tile].reshape(*out[tile].shape[:rank], -1)
        length, step = row.shape[-1], last.dilation * channels
        if last.stride > 1:
            # Only neighbouring columns make a run, so each tap gets a copy of the columns that it reads.
            padded, step = np.ascontiguousarray(Window((last,)).view(padded, rank).swapaxes(-2, -3)), length
        # Columns and channels become one axis, along which the taps are `step` elements apart.
        flat = Window((*part_window.slides[:-1], Slide(last.kernel, 1, step)))
        patches = flat.view(padded.reshape(*padded.shape[:rank], -1), 1)
        whole = length - length % weights.shape[-1]
        # First the whole runs, then what is left of the row.
        for cut, run in (slice(0, whole), weights.shape[-1]), (slice(whole, length), length - whole):
            if cut.start < cut.stop:
                target = row[..., cut].reshape(*row.shape[:rank], -1, run)
                source = patches[(slice(None),) * rank + (cut,)].reshape(target.shape + weight.shape[2:])
                sums = target if wide == out.dtype else np.empty(target.shape, wide)
                np.einsum(source, [..., 0, 1, *taps], weights[..., :run], [*taps, 1], [..., 0, 1], out=sums)
                _store(sums, None if biases is None else biases[:run], target)

    opreg.parallel(work, _depthwise_parts(window, data.shape[:-1], channels))


def _suits_blas(window: Window, shape: tuple[int, ...]) -> bool:
    """Tell whether a depthwise convolution with this output has taps enough to pay for putting its channels first."""
    if window.strides != (1, 1) or window.dilation != (1, 1) or min(window.kernel) < 7:
        return False
    return bool(4 * math.prod(window.kernel) <= math.prod(shape[1:3]) <= BLOCK // 8)


def _depthwise_by_blas(
    data: np.ndarray,
    weight: np.ndarray,
    window: Window,
    groups: int,
    bias: np.ndarray | None,
    wide: np.dtype,
    out: np.ndarray,
) -> None:
    """Convolve each channel with every column of its kernel in one product, and add the results, each shifted."""
    height, width = window.kernel
    columns, ones = np.ascontiguousarray(weight[:, 0].swapaxes(1, 2), wide), np.ones(width, wide)

    def work(part: _Part) -> None:
        tile, cells, part_window = part
        padded, target = part_window.pad(opreg.row_major(channels_first(data[cells])), 2, wide), out[tile]
        # An image becomes one run, in which the outputs of each row are followed by a few that mean nothing.
        line = padded.shape[3]
        length = target.shape[1] * line
        shifted = Window((Slide(height, 1, line),)).view(padded.reshape(*padded.shape[:2], -1), 2).swapaxes(2, 3)
        sums = np.empty((*padded.shape[:2], length), wide)
        for image, cut in itertools.product(range(len(sums)), opreg.windows(groups, BLOCK // (height * length))):
            products = columns[cut] @ np.ascontiguousarray(shifted[image, cut])
            terms = Window((Slide(width, 1, length + 1),)).view(products.reshape(len(products), -1), 1)
            np.matmul(terms, ones, out=sums[image, cut, : terms.shape[1]])
        images = sums.reshape(*sums.shape[:2], -1, line)[..., : target.shape[2]]
        _store(opreg.row_major(channels_last(images)), bias, target)

    opreg.parallel(work, _depthwise_parts(window, data.shape[:-1], groups))


def _store(sums: np.ndarray, bias: np.ndarray | None, target: np.ndarray) -> None:
    """Add the bias to sums, and put them in the target unless they were formed there."""
    if sums is not target:
        sums = castable(sums, target.dtype)
    if bias is not None:
        sums += bias.astype(sums.dtype, copy=False)
    if sums is not target:
        target[...] = narrowed(sums, target.dtype)


def _part(window: Window, shape: tuple[int, ...], tile: Tile) -> _Part:
    cells, part_window = window.part(shape[1:], tile[1:])
    return tile, (tile[0], *cells), part_window


@lru_cache(maxsize=512)
def _dense_parts(window: Window, shape: tuple[int, ...], depth: int, columns: int) -> list[tuple[_Part, slice]]:
    rows = (shape[0], *window.output_shape(shape[1:]))
    return [(_part(window, shape, tile), cut) for tile, cut in product_parts(rows, depth, columns)]


@lru_cache(maxsize=512)
def _depthwise_parts(window: Window, shape: tuple[int, ...], channels: int) -> list[_Part]:
    rows = (shape[0], *window.output_shape(shape[1:]))
    cells_per_output = math.prod(map(min, window.strides, shape[1:]))
    size = _DEPTHWISE_PART // (channels * cells_per_output)
    if math.prod(rows) * channels * math.prod(window.kernel) > _DEPTHWISE_WORTH_SHARING:
        # Half of the outputs, rounded up to a whole line.
        size = min(size, math.prod(rows) // 2 + rows[-1] - 1)
    return [_part(window, shape, tile) for tile in cut_into_tiles(rows, size)]


def _matrices(weight: np.ndarray, groups: int, dtype: np.dtype) -> np.ndarray:
    """Lay a weight out as `(groups, taps * channels, out_channels)`."""
    return for_blas(channels_last(weight).reshape(groups, len(weight) // groups, -1), dtype).swapaxes(1, 2)


def _repeated(values: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    """Lay a depthwise weight out as `(*kernel, count * channels)`, or a bias as `(count * channels,)`."""
    return np.tile(np.ascontiguousarray(values.reshape(len(values), -1).T, dtype), count).reshape(*values.shape[2:], -1)


def _phases(slide: Slide, size: int, length: int) -> list[tuple[slice, range, Slide]]:
    """List, for each set of outputs a stride apart that taps reach, those taps (last first) and their slide."""
    common = math.gcd(slide.stride, slide.dilation)
    period, dilation = slide.stride // common, slide.dilation // common
    last_taps = {(tap * slide.dilation - slide.begin) % slide.stride: tap for tap in range(slide.kernel)}
    phases = []
    for first in sorted(first for first in last_taps if first < length):
        taps = range(last_taps[first], -1, -period)
        begin = (taps.start * slide.dilation - slide.begin - first) // slide.stride
        end = len(range(first, length, slide.stride)) + (len(taps) - 1) * dilation - size - begin
        phases.append((slice(first, None, slide.stride), taps, Slide(len(taps), 1, dilation, begin, end)))
    return phases


def _mirrored(weight: np.ndarray, groups: int, taps: tuple[range, ...]) -> np.ndarray:
    """Turn some taps of a transposed convolution's weight into a convolution's weight."""
    chosen = weight[:, :, *(slice(tap.start, None, tap.step) for tap in taps)]
    channels, columns, *kernel = chosen.shape
    swapped = chosen.reshape(groups, channels // groups, columns, *kernel).swapaxes(1, 2)
    return opreg.freeze(swapped.reshape(groups * columns, channels // groups, *kernel))
