"""Places a program's temporary buffers in one block of memory."""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from opreg_llvm.ir import Buffer
from opreg_llvm.packing import LINE
from opreg_llvm.sizes import Numbers, varies


def lifetimes(steps: Iterable[Iterable[Buffer]]) -> dict[Buffer, tuple[int, int]]:
    """Return the first and the last step that uses each buffer, in the order of the first."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for at, buffers in enumerate(steps):
        for buffer in buffers:
            spans[buffer] = spans.get(buffer, (at, at))[0], at
    return spans


class Layouts:
    """Places buffers for any values of their sizes. A size that varies is rounded up, so that most plans share one."""

    def __init__(self, spans: Mapping[Buffer, tuple[int, int]]) -> None:
        self._sizes = Numbers([buffer.size for buffer in spans])
        self._varying = np.array([varies(buffer.size) for buffer in spans], bool)
        self._place = lru_cache(16)(partial(_place, list(spans.values())))

    def given(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """Return each buffer's offset, and the block's size, for what a tape's `replay` gave."""
        sizes = self._sizes.given(values)
        units = np.where(self._varying, 1 << np.maximum(np.frexp(sizes)[1].astype(np.int64) - 3, 0), 1)
        return self._place(tuple((-(-sizes // units) * units).tolist()))


def _place(spans: Iterable[tuple[int, int]], sizes: Sequence[int]) -> tuple[np.ndarray, int]:
    """Buffers that are never in use at once share bytes."""
    offsets, total = [], 0
    live: list[tuple[int, int, int]] = []
    for (first, last), size in zip(spans, sizes):
        live = [entry for entry in live if entry[2] >= first]
        size, start = -(-size // LINE) * LINE, 0
        for begin, end, _ in live:
            if start + size <= begin:
                break
            start = max(start, end)
        bisect.insort(live, (start, start + size, last))
        offsets.append(start)
        total = max(total, start + size)
    return np.array(offsets, np.int64), total
