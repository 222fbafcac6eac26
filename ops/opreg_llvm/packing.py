"""Lays out weights in the order in which a kernel reads them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg_llvm.constants import Constant, strided

LINE = 64


def aligned(size: int) -> np.ndarray:
    """Return unset bytes that start at a cache line."""
    memory = np.empty(size + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + size]


def aligned_array(shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
    return aligned(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


class Packing(NamedTuple):
    """A view of a constant, and how it is cut into panels of lanes."""

    offset: int
    shape: tuple[int, ...]
    """The loops that it moves with, then that of the lanes, then the reduction's."""
    strides: tuple[int, ...]
    lane: int
    """Which of them the lanes go along."""
    starts: tuple[int, ...]
    """The lane at which each vector of a panel starts."""
    width: int
    group: int
    """So many steps of the reduction lie side by side in each lane."""
    dtype: np.dtype[Any]

    def of(self, constant: Constant) -> np.ndarray:
        """Return an array by the loops before the lanes, the panel, the reduction's steps, the lane and the group."""
        return constant.form(self, self._arrange)

    def _arrange(self, data: np.ndarray) -> np.ndarray:
        view = strided(data, self.offset, self.shape, self.strides)
        outer, size, inner = self.shape[: self.lane], self.shape[self.lane], self.shape[self.lane + 1 :]
        lanes, covered = len(self.starts) * self.width, self.starts[-1] + self.width
        panels = -(-size // lanes)
        *steps, last = (*inner[:-1], inner[-1] // self.group, self.group)
        packed = aligned_array((*outer, panels, *steps, lanes, last), self.dtype)
        source = np.moveaxis(view.reshape(*outer, size, *steps, last), self.lane, -2)
        for panel in range(panels):
            target = packed[(slice(None),) * len(outer) + (panel,)]
            first = min(panel * lanes, size - covered)
            target[..., : lanes - self.width, :] = source[..., first : first + lanes - self.width, :]
            target[..., lanes - self.width :, :] = source[..., first + self.starts[-1] : first + covered, :]
        return packed
