"""Pads and crops tensors."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import opreg
from opreg import DimLike, rules

Mode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


def padded_shape(shape: Sequence[DimLike], widths: Sequence[Sequence[DimLike]], mode: Mode) -> list[DimLike]:
    """Return the shape that `pad` gives."""
    rules.require(len(widths) == len(shape), f"data has {len(shape)} axes, but {len(widths)} pairs of widths came")
    for axis, (size, (before, after)) in enumerate(zip(shape, widths)):
        rules.require(opreg.prove_le(0, size + before + after), f"axis {axis} of size {size} is too short to crop")
        left = size + opreg.dim_min(before, 0) + opreg.dim_min(after, 0)
        if mode != "constant" and opreg.prove_le(left, 0) and opreg.prove_le(1, size + before + after):
            raise opreg.ShapeError(f"axis {axis} has no element left to pad with")
    return [size + before + after for size, (before, after) in zip(shape, widths)]


def pad(data: np.ndarray, widths: Sequence[Sequence[Any]], mode: Mode = "constant", value: Any = 0) -> np.ndarray:
    """Add cells before and after each axis. A negative width crops, and does so before any cell is copied."""
    if data.ndim == 0:
        return data
    shape = [size + before + after for size, (before, after) in zip(data.shape, widths)]
    kept = data[tuple(slice(max(-b, 0), max(size + min(a, 0), 0)) for size, (b, a) in zip(data.shape, widths))]
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if list(kept.shape) == shape:
        return kept
    if mode != "constant" and all(shape):
        return np.pad(kept, added, mode)
    result = np.full(shape, value, data.dtype)
    result[tuple(slice(before, before + size) for size, (before, _) in zip(kept.shape, added))] = kept
    return result
