"""Pads and crops tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opreg_ops.helpers.padding import Mode


def pad(data: np.ndarray, widths: Sequence[Sequence[Any]], mode: Mode = "constant", value: Any = 0) -> np.ndarray:
    """Add cells before and after each axis. A negative width crops, and does so before any cell is copied."""
    if data.ndim == 0:
        return data
    shape = [size + before + after for size, (before, after) in zip(data.shape, widths)]
    crops = (slice(max(-before, 0), max(size + min(after, 0), 0)) for size, (before, after) in zip(data.shape, widths))
    kept = data[tuple(crops)]
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if list(kept.shape) == shape:
        return kept
    if mode != "constant" and all(shape):
        return np.pad(kept, added, mode)
    result = np.full(shape, value, data.dtype)
    result[tuple(slice(before, before + size) for size, (before, _) in zip(kept.shape, added))] = kept
    return result
