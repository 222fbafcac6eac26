"""Winograd's convolution, with the interpolation points and scaling of TVM's transforms."""

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

import opreg
from opreg_ops.helpers.window import Slide, Window
from opreg_ops.kernels.axes import channels_first, channels_last
from opreg_ops.kernels.blockwise import BLOCK, Tile, cut_into_tiles

_COMMON = (0, -1, 1, 1 / 2, -1 / 2, 2, -2, -1 / 4)
# The finite points, by how many there are. A transformed weight means nothing under other points or another order.
_POINTS: dict[int, tuple[float, ...]] = {
    3: _COMMON[:3],
    4: _COMMON[:4],
    5: (*_COMMON[:4], -2),
    6: (*_COMMON[:4], -2, -1 / 2),
    7: _COMMON[:7],
    8: _COMMON,
    9: (*_COMMON, 4),
    10: (*_COMMON, 3 / 4, -4 / 3),
    11: (*_COMMON, 4, 3 / 4, -4 / 3),
    12: (*_COMMON, 4, 3 / 4, -4 / 3, 1 / 4),
    13: (*_COMMON, 4, 1 / 4, -3 / 4, 4 / 3, -4),
}


class Transform(NamedTuple):
    """The matrices for one axis: a tile of outputs is `output @ ((weight @ taps) * (data @ cells))`."""

    weight: np.ndarray
    data: np.ndarray
    output: np.ndarray


@cache
def transform(tile: int, kernel: int) -> Transform:
    """Return the matrices that give `tile` outputs (2 to 8) of `kernel` taps (3 to 7)."""
    points = np.array(_POINTS[tile + kernel - 2], np.float64)
    others = [np.delete(points, index) for index in range(len(points))]
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others)] + [1])
    data = np.array([np.append(np.poly(rest)[::-1], 0) for rest in others] + [np.poly(points)[::-1]])
    if scales[0] < 0:
        scales[0], data[0] = -scales[0], -data[0]

    def powers(count: int) -> np.ndarray:
        # The last row is the point at infinity, where only the highest power counts.
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return Transform(powers(kernel) / scales[:, None], data, powers(tile).T)


def untransformed(kernel: int) -> Transform:
    """Return the matrices of an axis that is convolved the plain way."""
    return Transform(np.eye(kernel), np.eye(kernel), np.ones((1, kernel)))


def transform_weight(weight: np.ndarray, transforms: Sequence[Transform]) -> np.ndarray:
    """Turn a weight `(out_channels, channels, *kernel)` into float64 `(*points, out_channels, channels)`."""
    taps = np.moveaxis(weight.astype(np.float64), (0, 1), (-2, -1))
    return _apply([axis.weight for axis in transforms], taps)


def conv(
    data: np.ndarray, weight: np.ndarray, transforms: Sequence[Transform], window: Window, groups: int, dtype: np.dtype
) -> np.ndarray:
    """Convolve `(batch, channels, *spatial)` data with a transformed weight, computing in float64."""
    if 0 in (sizes := window.output_shape(data.shape[2:])):
        return np.empty((len(data), weight.shape[-2], *sizes), dtype)
    dense = Window(tuple(slide._replace(stride=1) for slide in window.slides))
    shape = (len(data), *dense.output_shape(data.shape[2:]), weight.shape[-2])
    opreg.check_limit("memory", math.prod(shape) * dtype.itemsize, "the size of the result at stride 1, in bytes,")
    out = np.zeros(shape, dtype)
    if out.size and data.size:
        padded = window.pad(channels_last(data), 1, data.dtype)
        # The algorithm knows only neighbouring taps. With dilation, the cells that far apart make an image each.
        for phase in itertools.product(*(range(min(s.dilation, size)) for s, size in zip(window.slides, shape[1:]))):
            cells = (slice(None), *(slice(start, None, s.dilation) for start, s in zip(phase, window.slides)))
            _tiles(padded[cells], weight, transforms, groups, out[cells])
    return channels_first(out[:, *(slice(None, None, slide.stride) for slide in window.slides)])


def _tiles(data: np.ndarray, weight: np.ndarray, transforms: Sequence[Transform], groups: int, out: np.ndarray) -> None:
    """Fill channels-last `out` tile by tile; the last tiles read zeros beyond the data."""
    rank, (columns, channels) = len(transforms), weight.shape[-2:]
    tiles, points = zip(*(axis.output.shape for axis in transforms))
    window = Window(tuple(map(Slide, points, tiles)))
    matrices = weight.astype(np.float64).reshape(*points, groups, columns // groups, channels).swapaxes(-1, -2)

    def work(box: Tile) -> None:
        cells, local = window.part(data.shape[1:-1], box[1:])
        view = local.view(local.pad(data[box[0], *cells], 1, matrices.dtype), 1)
        batch, *counts = view.shape[: rank + 1]
        patches = np.moveaxis(view, range(rank + 1, 2 * rank + 1), range(rank)).reshape(*points, -1, groups, channels)
        products = _apply([axis.data for axis in transforms], patches).swapaxes(-2, -3) @ matrices
        result = _apply([axis.output for axis in transforms], products.swapaxes(-2, -3))
        result = np.moveaxis(result.reshape(*tiles, batch, *counts, columns), range(rank), range(2, 2 * rank + 1, 2))
        result = result.reshape(batch, *(count * tile for count, tile in zip(counts, tiles)), columns)
        target = out[box[0], *(slice(cut.start * tile, cut.stop * tile) for cut, tile in zip(box[1:], tiles))]
        target[...] = result[tuple(map(slice, target.shape))]

    counts = [-(-size // tile) for size, tile in zip(out.shape[1:], tiles)]
    size = 8 * BLOCK // (math.prod(points) * max(columns, channels * groups))
    opreg.parallel(work, cut_into_tiles((len(out), *counts), size))


def _apply(matrices: Sequence[np.ndarray], array: np.ndarray) -> np.ndarray:
    """Multiply each leading axis by its matrix."""
    for axis, matrix in enumerate(matrices):
        array = np.moveaxis(np.tensordot(matrix, array, (1, axis)), 0, axis)
    return array
