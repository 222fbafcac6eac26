"""Deformable convolution: each tap reads between cells, at an offset of its own for each output."""

import itertools
import math

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import sum_dtype
from opreg_ops.helpers.window import Window
from opreg_ops.kernels.axes import channels_first, channels_last
from opreg_ops.kernels.blockwise import BLOCK, Tile, cut_into_tiles

# The samples that one part gathers: enough rows for BLAS, and few enough for the cache.
_PART_SAMPLES = 2 * BLOCK


def deformable_conv(
    data: np.ndarray,
    offset: np.ndarray,
    weight: np.ndarray,
    window: Window,
    *,
    groups: int = 1,
    offset_groups: int = 1,
    mask: np.ndarray | None = None,
    zero_if_negative: bool = False,
) -> np.ndarray:
    """Convolve `(batch, channels, *spatial)` floats, read by linear interpolation with zeros outside.

    `offset` is `(batch, offset_groups * taps * rank, *outputs)` and `mask`, which scales each sample, is
    `(batch, offset_groups * taps, *outputs)`. `zero_if_negative` drops a sample that lies between -1 and 0 on an
    axis, as TVM does. The result is float32 or float64, and NaN where an offset is.
    """
    (batch, channels, *sizes), outputs, dtype = data.shape, offset.shape[2:], sum_dtype(data.dtype)
    rank, taps = len(sizes), math.prod(window.kernel)
    out = np.zeros((batch, *outputs, len(weight)), dtype)
    if not (out.size and weight.size):
        return channels_first(out)
    # A border of zeros, one cell before and two after, holds both neighbours of any position from -1 to the size.
    border = Window.of((1,) * rank, padding=(1,) * rank + (2,) * rank)
    pixels = border.pad(channels_last(data), 1, dtype).reshape(-1, channels // offset_groups)
    steps = [offset_groups * math.prod(size + 3 for size in sizes[axis:]) for axis in range(rank + 1)]
    matrices = channels_last(weight).astype(dtype).reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)
    tap_indices = np.indices(window.kernel).reshape(rank, taps, 1)

    def per_sample(array: np.ndarray, tile: Tile) -> np.ndarray:
        """Lay a tile of offsets or masks out as `(positions, taps, offset_groups, rest)`."""
        block = channels_last(array)[tile].astype(dtype)
        return block.reshape(math.prod(block.shape[:-1]), offset_groups, taps, -1).swapaxes(1, 2)

    def work(tile: Tile) -> None:
        image, *places = np.mgrid[tile].reshape(rank + 1, -1, 1, 1)
        shifts, first = per_sample(offset, tile), image * steps[0] + np.arange(offset_groups)
        neighbours = []
        for axis, (slide, size, step) in enumerate(zip(window.slides, sizes, steps[1:])):
            grid = places[axis] * slide.stride - slide.begin + tap_indices[axis] * slide.dilation
            position = (grid.astype(dtype) + shifts[..., axis]).clip(-1, size)
            if zero_if_negative:
                position[position < 0] = -1
            low = np.floor(np.nan_to_num(position))
            index, fraction = (low.astype(np.intp) + 1) * step, position - low
            # A neighbour with no weight may be infinite, so the border is read in its place.
            neighbours.append([(index, 1 - fraction), ((index + step) * (fraction > 0), fraction)])
        samples = np.zeros((*shifts.shape[:-1], pixels.shape[1]), dtype)
        for corner in itertools.product(*neighbours):
            indices, weights = zip(*corner)
            term = pixels.take(sum(indices, first), axis=0)
            term *= np.expand_dims(math.prod(weights), -1)
            samples += term
        if mask is not None:
            samples *= per_sample(mask, tile)
        rows = samples.reshape(len(samples), taps, groups, -1).transpose(2, 0, 1, 3).reshape(groups, len(samples), -1)
        out[tile] = (rows @ matrices).swapaxes(0, 1).reshape(out[tile].shape)

    opreg.parallel(work, cut_into_tiles((batch, *outputs), _PART_SAMPLES // (taps * channels)))
    return channels_first(out)
