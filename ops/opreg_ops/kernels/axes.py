"""Puts an array's axes in the places, and in the memory order, that a kernel wants."""

import numpy as np

import opreg


def memory_order(data: np.ndarray) -> list[int]:
    """List the axes from the longest stride to the shortest."""
    return sorted(range(data.ndim), key=lambda axis: -abs(data.strides[axis]))


def channels_last(data: np.ndarray) -> np.ndarray:
    """View `(batch, channels, *spatial)` as `(batch, *spatial, channels)`."""
    return data.transpose(0, *range(2, data.ndim), 1)


def channels_first(data: np.ndarray) -> np.ndarray:
    """View `(batch, *spatial, channels)` as `(batch, channels, *spatial)`."""
    return data.transpose(0, -1, *range(1, data.ndim - 1))


def stored_channels_last(data: np.ndarray) -> np.ndarray:
    """Return `(batch, channels, *spatial)` data unchanged in shape and value, with its channels last in memory."""
    return channels_first(opreg.row_major(channels_last(data)))
