"""Reading images of any rank at scattered points."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import cast, float_dtype
from opreg_ops.helpers.interpolation import Filter, Padding, point_taps
from opreg_ops.kernels.blockwise import Tile, cut_into_tiles, part_of

# The indices and weights of this many points stay in the cache.
_POINTS = 1 << 14


def sample_points(
    data: np.ndarray,
    batch: np.ndarray,
    positions: Sequence[np.ndarray],
    how: Filter,
    padding: Padding,
    align_corners: bool = False,
) -> np.ndarray:
    """Read (batch, channels, *space) data at points, giving (*points, channels).

    `batch` and the positions, one array for each axis of space, broadcast to the points' shape. `padding` says what
    lies beyond the image; `align_corners` puts the mirrors of "reflection" on the end cells' centres, not their edges.
    Nearest keeps the dtype of `data`; the other methods return `float_dtype` of it.
    """
    count, channels, *space = data.shape
    dtype = data.dtype if how.method == "nearest" else float_dtype(data.dtype)
    out = np.zeros((*np.broadcast_shapes(batch.shape, *(p.shape for p in positions)), channels), dtype)
    if out.size == 0:
        return out
    if 0 in space and padding != "zeros":
        raise opreg.ShapeError(f"data of shape {data.shape} has no cells to sample")
    # Each axis gains one cell of zeros, which stands for everything outside.
    pixels = np.zeros((count, *(length + 1 for length in space), channels), dtype)
    pixels[(slice(None), *map(slice, space))] = np.moveaxis(data, 1, -1)
    rows = pixels.reshape(-1, channels)
    batch, *positions = (np.array(x, copy=None, ndmin=out.ndim - 1) for x in (batch, *positions))

    def work(tile: Tile) -> None:
        axes = []
        for axis, (position, length) in enumerate(zip(positions, space)):
            step = math.prod(pixels.shape[axis + 2 : -1])
            taps = point_taps(part_of(position, tile), length, how, padding, align_corners)
            axes.append([(index * step, weight) for index, weight in taps])
        first, target = part_of(batch, tile) * math.prod(pixels.shape[1:-1]), out[*tile, :]
        for corner in itertools.product(*axes):
            offsets, weights = zip(*corner)
            term: np.ndarray = rows.take(sum(offsets, first), axis=0)
            if how.method == "nearest":
                target[...] = term
            else:
                term *= np.expand_dims(math.prod(weights), -1)
                target += term

    opreg.parallel(work, cut_into_tiles(out.shape[:-1], _POINTS))
    return out


def sample_grid(
    data: np.ndarray, positions: Sequence[np.ndarray], how: Filter, padding: Padding, align_corners: bool
) -> np.ndarray:
    """Read each image at its own points, given as (batch, *grid): (batch, channels, *grid) in the dtype of `data`."""
    batch = np.arange(len(data)).reshape(-1, *[1] * (positions[0].ndim - 1))
    return np.moveaxis(cast(sample_points(data, batch, positions, how, padding, align_corners), data.dtype), -1, 1)
