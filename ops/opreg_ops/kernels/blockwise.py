"""Evaluates array functions in blocks that fit the cache, on the run's threads."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import opreg

Tile = tuple[slice, ...]

# Smaller blocks fit a nearer cache, but their passes are so short that threads queue for the interpreter's lock.
BLOCK = 1 << 17


def even_parts(length: int, size: int) -> list[slice]:
    """Cut like `opreg.windows`, but into an even number of slices where it can, to keep two threads equally busy."""
    count = -(-length // max(size, 1))
    if count > 1:
        count = min(count + count % 2, length)
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def cut_into_tiles(shape: Sequence[int], size: int) -> list[Tile]:
    """Cut an array of this shape into tiles of at most `size` elements, each one run in row-major order.

    >>> cut_into_tiles((2, 3), 4)
    [(slice(0, 1, None), slice(0, 3, None)), (slice(1, 2, None), slice(0, 3, None))]
    """
    cuts = []
    for length in reversed(shape):
        cuts.append(even_parts(length, size))
        size //= max(length, 1)
    return list(itertools.product(*reversed(cuts)))


def part_of(array: np.ndarray, tile: Tile) -> np.ndarray:
    """Return what a tile of the leading axes covers of an array that has them all, and broadcasts."""
    return array[tuple(cut if size > 1 else slice(None) for cut, size in zip(tile, array.shape))] if tile else array


def blockwise(
    function: Callable[..., object], *arrays: np.ndarray, dtype: DTypeLike | None = None, size: int = BLOCK
) -> np.ndarray:
    """Apply an elementwise `function(*blocks, out=block)`, such as a ufunc, to arrays that broadcast.

    The result has the memory order of the largest array and, by default, the dtype of the first.
    """
    shape = arrays[0].shape if len(arrays) == 1 else np.broadcast(*arrays).shape
    largest = max(arrays, key=lambda array: array.size)
    out = np.empty_like(largest, dtype=arrays[0].dtype if dtype is None else dtype, shape=shape, subok=False)
    if out.size <= size:
        if out.size:
            function(*arrays, out=out)
        return out

    def work(cuts: Sequence[Any]) -> None:
        function(*[array[cut] for array, cut in zip(arrays, cuts[1:])], out=out[cuts[0]])

    opreg.parallel(work, _cuts(out.strides, size, shape, *[array.shape for array in arrays]))
    return out


@lru_cache(maxsize=1024)
def _cuts(strides: tuple[int, ...], size: int, *shapes: tuple[int, ...]) -> list[list[Any]]:
    """Cut the first shape into runs of its memory, and give each run's index in all the shapes, which broadcast."""
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    runs = (
        [tile[order.index(axis)] for axis in range(len(order))]
        for tile in cut_into_tiles([shapes[0][a] for a in order], size)
    )
    # The ellipsis keeps a scalar an array.
    return [
        [
            (*(cut if n > 1 else slice(None) for cut, n in zip(run[len(run) - len(shape) :], shape)), ...)
            for shape in shapes
        ]
        for run in runs
    ]


def rowwise(function: Callable[..., object], data: np.ndarray, axis: int, *, size: int = BLOCK) -> np.ndarray:
    """Apply `function(block, out=block)`, which needs whole rows along `axis`, giving an array like `data`.

    Blocks are `(before, row, after)` and row-major whatever the strides of `data`, since the order of a sum's
    terms, and so its last bit, follows the memory order.
    """
    out = np.empty(data.shape, data.dtype)
    if out.size == 0:
        return out
    axis %= data.ndim
    before, row, after = math.prod(data.shape[:axis]), data.shape[axis], math.prod(data.shape[axis + 1 :])
    source, target = opreg.row_major(data).reshape(before, row, after), out.reshape(before, row, after)
    if out.size <= size:
        function(source, out=target)
        return out

    def work(tile: Tile) -> None:
        function(source[tile[0], :, tile[1]], out=target[tile[0], :, tile[1]])

    opreg.parallel(work, cut_into_tiles((before, after), size // row))
    return out
