"""Normalisation over any axes. Floats narrower than float32 are computed in float32."""

import math
from collections.abc import Sequence

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import narrowed, widened
from opreg_ops.helpers.formulas import along
from opreg_ops.kernels.axes import memory_order
from opreg_ops.kernels.blockwise import BLOCK, Tile, cut_into_tiles, part_of
from opreg_ops.kernels.elementwise import elementwise, multiply_add, repeated_for
from opreg_ops.kernels.reduce import mean


def normalize(
    data: np.ndarray,
    axes: Sequence[int],
    epsilon: float,
    gamma: np.ndarray | None = None,
    beta: np.ndarray | None = None,
    *,
    centered: bool = True,
) -> np.ndarray:
    """Return `(data - mean) / sqrt(variance + epsilon) * gamma + beta`, with the dtype and memory order of `data`.

    Axes are counted from the front, and gamma and beta broadcast to `data`. Unless `centered`, the mean is taken as 0.
    """
    out = np.empty_like(data)
    if not out.size:
        return out
    # With the axes in memory order, a tile of the leading ones is one run of memory.
    order = memory_order(out)
    summed = [place for place, axis in enumerate(order) if axis in axes]
    source, target = data.transpose(order), out.transpose(order)
    factor, term = (None if x is None else _with_axes(widened(x), order) for x in (gamma, beta))
    # If gamma is constant along a summed axis, multiplying the statistics by it is cheaper than a pass over the data.
    early = factor is not None and any(factor.shape[place] < target.shape[place] for place in summed)

    def work(tile: Tile) -> None:
        x = widened(part_of(source, tile))
        result = part_of(target, tile) if x.dtype == out.dtype else np.empty_like(x)
        if centered:
            x = np.subtract(x, repeated_for(mean(x, summed), x), out=result)
        scale = 1 / np.sqrt(mean(x, summed, squares=True) + epsilon)
        if factor is not None and early:
            scale = scale * part_of(factor, tile)
        np.multiply(x, repeated_for(scale, x), out=result)
        if factor is not None and not early:
            result *= repeated_for(part_of(factor, tile), x)
        if term is not None:
            result += repeated_for(part_of(term, tile), x)
        if result.dtype != out.dtype:
            part_of(target, tile)[...] = narrowed(result, out.dtype)

    # A tile holds whole sums, so only the axes before the first summed one are cut.
    first_summed = min((place for place in summed if target.shape[place] > 1), default=out.ndim)
    leading = target.shape[:first_summed]
    opreg.parallel(work, cut_into_tiles(leading, BLOCK * math.prod(leading) // out.size))
    return out


def normalize_with(
    data: np.ndarray,
    axis: int,
    centre: np.ndarray,
    variance: np.ndarray,
    epsilon: float,
    gamma: np.ndarray | None = None,
    beta: np.ndarray | None = None,
) -> np.ndarray:
    """Normalise by given statistics in one multiply and add. The vectors have an entry for each index of `axis`."""
    factor = (1 if gamma is None else widened(gamma)) / np.sqrt(widened(variance) + epsilon)
    term = (0 if beta is None else widened(beta)) - widened(centre) * factor
    return elementwise(multiply_add, data, along(factor, axis, data.ndim), along(term, axis, data.ndim))


def _with_axes(array: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """Give an array the axes that broadcasting would, and put them in an order."""
    return array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order)
