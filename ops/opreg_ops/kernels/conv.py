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
from opreg_ops.kernels.blockwise import BLOCK, Box, boxes
from opreg_ops.kernels.matmul import accumulator, for_blas, product_windows, settled
from opreg_ops.kernels.window import Slide, Window, channels_first, channels_last

# The outputs of one piece of work, the cells that they read, and the window over those cells.
_Part = tuple[Box, Box, Window]

# The most elements of an output row that a depthwise window takes.
_RUN = 1 << 16


def conv(
    data: np.ndarray,
    weight: np.ndarray,
    window: Window,
    *,
    groups: int = 1,
    bias: np.ndarray | None = None,
    dtype: DTypeLike | None = None,
) -> np.ndarray:
    """Correlate zero-padded data with a weight `(out_channels, channels // groups, *kernel)`, and add a bias.

    The result is `dtype`, by default that of the data. Integers are exact, and wrap if `dtype` is too narrow.
    Narrow floats accumulate in float32. Pass a constant weight as it is, not a view of it, to have it packed once.
    """
    outputs = window.output_shape(data.shape[2:])
    out = np.empty((len(data), *outputs, len(weight)), data.dtype if dtype is None else dtype)
    if out.size and weight.size and data.size:
        wide = accumulator(data, weight, weight.size // len(weight), out.dtype)
        kernel = _depthwise if groups > 1 and weight.shape[1] == 1 else _dense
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
    # Outputs a stride apart are reached by the same taps, so each such phase is an ordinary convolution.
    for phase in itertools.product(*map(_phases, window.slides, data.shape[2:], sizes)):
        outputs, taps, slides = zip(*phase)
        if all(taps):
            mirrored = opreg.packed(_mirror, weight, groups, taps)
            result = conv(data, mirrored, Window(slides), groups=groups, bias=bias, dtype=out.dtype)
            out[:, *outputs] = channels_last(result)
        else:
            out[:, *outputs] = 0 if bias is None else bias
    return channels_first(out)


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
    pointwise = math.prod(window.kernel) == 1

    def work(item: tuple[_Part, slice]) -> None:
        (box, cells, local), cut = item
        patches = data[cells]
        if pointwise and patches.shape[:-1] == out[box].shape[:-1] and all(s.stride == 1 for s in local.slides):
            patches = patches.astype(wide, copy=False)
        else:
            patches = local.view(np.ascontiguousarray(local.pad(patches, wide)), 1)
        if groups > 1:
            patches = np.moveaxis(patches.reshape(*patches.shape[:-1], groups, -1), -2, 0)
        rows = np.ascontiguousarray(patches).reshape(groups, -1, depth)
        target = out[box].reshape(-1, groups, columns)[..., cut]
        sums = target if wide == out.dtype else np.empty(target.shape, wide)
        np.matmul(rows, matrices[..., cut], out=sums.swapaxes(0, 1))
        _store(sums, None if bias is None else bias.reshape(groups, columns)[:, cut], target)

    opreg.parallel(work, _dense_parts(window, data.shape[:-1], groups * depth, columns))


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
    taps = list(range(rank, 2 * rank))
    # einsum is quick only on long runs, so several columns and their channels are made one axis.
    run = min(out.shape[-2], max(_RUN // channels, 1))
    weights = opreg.packed(_repeated, weight, run, wide)
    biases = None if bias is None else opreg.packed(_repeated, bias, run, bias.dtype)

    def work(part: _Part) -> None:
        box, cells, local = part
        region = data[cells] if channels == groups else data[cells].repeat(channels // groups, axis=-1)
        padded = np.ascontiguousarray(local.pad(region, wide))
        # With a stride along the last axis, this reshape copies each of its taps; otherwise it is a view.
        columns = Window(local.slides[-1:]).view(padded, rank).swapaxes(-2, -3)
        columns = columns.reshape(*columns.shape[:-2], -1)
        patches = Window(local.slides[:-1]).view(columns, 1)
        target = out[box].reshape(*patches.shape[:rank], -1)
        sums = target if wide == out.dtype else np.empty(target.shape, wide)
        length, rest = target.shape[-1], [*range(rank), 2 * rank]
        np.einsum(patches, list(range(2 * rank + 1)), weights[..., :length], [*taps, 2 * rank], rest, out=sums)
        _store(sums, None if biases is None else biases[:length], target)

    opreg.parallel(work, _depthwise_parts(window, data.shape[:-1], channels, run))


def _store(sums: np.ndarray, bias: np.ndarray | None, target: np.ndarray) -> None:
    if sums is not target:
        sums = settled(sums, target.dtype)
    if bias is not None:
        sums += bias.astype(sums.dtype, copy=False)
    if sums is not target:
        target[...] = sums


def _part(window: Window, shape: tuple[int, ...], box: Box) -> _Part:
    cells, local = window.part(shape[1:], box[1:])
    return box, (box[0], *cells), local


@lru_cache(maxsize=512)
def _dense_parts(window: Window, shape: tuple[int, ...], depth: int, columns: int) -> list[tuple[_Part, slice]]:
    rows = (shape[0], *window.output_shape(shape[1:]))
    return [(_part(window, shape, box), cut) for box, cut in product_windows(rows, depth, columns)]


@lru_cache(maxsize=512)
def _depthwise_parts(window: Window, shape: tuple[int, ...], channels: int, run: int) -> list[_Part]:
    *rows, width = (shape[0], *window.output_shape(shape[1:]))
    size = BLOCK // channels // run
    if math.prod(rows) * run * channels * math.prod(window.kernel) > 1 << 19:
        size = min(size, -(-math.prod(rows) // 2))
    return [_part(window, shape, (*box, cut)) for box in boxes(rows, size) for cut in opreg.windows(width, run)]


def _matrices(weight: np.ndarray, groups: int, dtype: np.dtype) -> np.ndarray:
    """Lay a weight out as `(groups, taps * channels, out_channels)`."""
    return for_blas(channels_last(weight).reshape(groups, len(weight) // groups, -1), dtype).swapaxes(1, 2)


def _repeated(values: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    """Lay a depthwise weight out as `(*kernel, count * channels)`, or a bias as `(count * channels,)`."""
    return np.tile(np.ascontiguousarray(values.reshape(len(values), -1).T, dtype), count).reshape(*values.shape[2:], -1)


def _phases(slide: Slide, size: int, length: int) -> list[tuple[slice, range, Slide]]:
    """List, for each set of outputs a stride apart, the taps that reach it (last first) and their slide."""
    common = math.gcd(slide.stride, slide.dilation)
    period, dilation = slide.stride // common, slide.dilation // common
    last_taps = {(tap * slide.dilation - slide.begin) % slide.stride: tap for tap in range(slide.kernel)}
    phases = []
    for first in range(min(slide.stride, length)):
        taps = range(last_taps.get(first, -1), -1, -period)
        begin = (taps.start * slide.dilation - slide.begin - first) // slide.stride
        end = len(range(first, length, slide.stride)) + (len(taps) - 1) * dilation - size - begin
        phases.append((slice(first, None, slide.stride), taps, Slide(len(taps), 1, dilation, begin, end)))
    return phases


def _mirror(weight: np.ndarray, groups: int, taps: tuple[range, ...]) -> np.ndarray:
    """Turn some taps of a transposed convolution's weight into a convolution's weight."""
    chosen = weight[:, :, *(slice(tap.start, None, tap.step) for tap in taps)]
    channels, columns, *kernel = chosen.shape
    swapped = chosen.reshape(groups, channels // groups, columns, *kernel).swapaxes(1, 2)
    return opreg.freeze(swapped.reshape(groups * columns, channels // groups, *kernel))
