"""Normalisation over any axes. Floats narrower than float32 are computed in float32."""

import math
from collections.abc import Sequence

import numpy as np

import opreg
from opreg_ops.helpers.dtypes import widened
from opreg_ops.kernels.axes import along, memory_order
from opreg_ops.kernels.blockwise import BLOCK, Tile, cut_into_tiles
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
    order = memory_order(out)
    inner = [place for place, axis in enumerate(order) if axis in axes]
    source, target = data.transpose(order), out.transpose(order)
    factor, term = (
        None if x is None else widened(x).reshape((1,) * (data.ndim - x.ndim) + x.shape).transpose(order)
        for x in (gamma, beta)
    )
    # Gamma joins the statistics, and saves a pass, if their product is still smaller than the data.
    fused = factor is not None and any(factor.shape[place] < target.shape[place] for place in inner)

    def work(box: Tile) -> None:
        def part(array: np.ndarray) -> np.ndarray:
            return (
                array[tuple(cut if size > 1 else slice(None) for cut, size in zip(box, array.shape))] if box else array
            )

        x = widened(part(source))
        result = part(target) if x.dtype == out.dtype else np.empty_like(x)
        if centered:
            x = np.subtract(x, repeated_for(mean(x, inner), x), out=result)
        scale = 1 / np.sqrt(mean(x, inner, squares=True) + epsilon)
        np.multiply(x, repeated_for(scale * part(factor) if factor is not None and fused else scale, x), out=result)
        if factor is not None and not fused:
            result *= repeated_for(part(factor), x)
        if term is not None:
            result += repeated_for(part(term), x)
        if result.dtype != out.dtype:
            part(target)[...] = result

    outer = target.shape[: min((place for place in inner if target.shape[place] > 1), default=out.ndim)]
    opreg.parallel(work, cut_into_tiles(outer, BLOCK * math.prod(outer) // out.size))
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
