"""Lists the jobs of a program's kernels for one set of sizes, and cuts the list into calls of native code."""

from collections.abc import Iterator

import numpy as np

from opreg_llvm.crew import HELPERS, Burst
from opreg_llvm.ir import Call
from opreg_llvm.linking import Linked

# A job of fewer cycles is not shared. Native code returns after about the other many, so that Ctrl-C is heard.
_SHARED, _BURST = 6000, 2e8
# Each job counts for at least so many, which bounds the memory that a burst's threads agree through.
_LEAST = 2000


class Jobs:
    """A stage has a job for each of its kernels, round by round. A long one is cut into several."""

    def __init__(self, linked: Linked, values: np.ndarray, table: int) -> None:
        """`values` are those of the program's tape, and `table` is the address of the kernels' numbers."""
        kernels, self._steps = linked.kernels, linked.program.steps
        rounds, tasks, steps = linked.counts.given(values).reshape(-1, 3).T
        cycles = np.maximum(kernels["cycles"] * steps, _LEAST)
        most = np.where(cycles < _BURST, tasks, np.maximum(tasks * _BURST / cycles, HELPERS)).astype(np.int64)
        cuts = -(-tasks // most)
        counts = rounds * cuts
        kernel = np.repeat(np.arange(len(kernels)), counts)
        turn, cut = np.divmod(np.arange(len(kernel)) - (np.cumsum(counts) - counts)[kernel], cuts[kernel])
        order = np.lexsort((turn, kernels["step"][kernel]))
        kernel, turn, cut = kernel[order], turn[order], cut[order]
        first = turn * tasks[kernel] + cut * most[kernel]
        end = np.minimum(first + most[kernel], (turn + 1) * tasks[kernel])
        shared = (tasks > 1) & (cycles > _SHARED)
        columns = kernels["function"][kernel], table + 8 * kernels["table"][kernel], first, end, shared[kernel]
        self.rows = np.stack(columns, axis=1)
        self._elapsed = np.cumsum((cycles / cuts)[kernel])
        self._starts = np.searchsorted(kernels["step"][kernel], np.arange(len(self._steps) + 1))
        self._calls = linked.calls

    def parts(self, first: int, end: int) -> Iterator[Burst | Call]:
        """Yield what runs a range of the program's steps."""
        for at, call in self._calls.items():
            if first <= at < end:
                yield from self._bursts(first, at)
                yield call
                first = at + 1
        yield from self._bursts(first, end)

    def _bursts(self, first_step: int, end_step: int) -> Iterator[Burst]:
        first, end = self._starts[first_step], self._starts[end_step]
        while first < end:
            stop = min(int(np.searchsorted(self._elapsed, self._elapsed[first] + _BURST, "right")), end)
            yield Burst(self.rows[first:stop])
            first = stop
