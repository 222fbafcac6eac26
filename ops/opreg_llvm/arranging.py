"""Arranges a kernel's loops into tiles of vectors, and those into tasks for threads."""

import math
from typing import Any, NamedTuple

import numpy as np

from opreg_llvm.arithmetic import INT32, UINT8, fits
from opreg_llvm.crew import HELPERS
from opreg_llvm.ir import Kernel
from opreg_llvm.loops import Loops, Stream, count_of, width_for
from opreg_llvm.machines import Machine
from opreg_llvm.nests import Tile
from opreg_llvm.sizes import hint, same, sure_factor, varies
from opreg_llvm.tiles import best_tile

# A task has about this many cycles of work.
_TASK = 3000
# Where vectors are read from more bytes than this, each panel of them serves all rows before the next is read.
_PANELS_FIRST = 200 << 10
# So many rows are worth reading all the panels again, and fewer are if those take at most so many bytes.
_PART, _CACHED = 96, 512 << 10
_UNROLLED = 7
# Rows of an image that are nearer than this many bytes share the first cache anyway. A tile goes down so many.
_NEAR, _DEEP = 4096, 8


class Grid(NamedTuple):
    counts: dict[int | str, int]
    """As in a Nest, and so is `parted`."""
    parted: dict[int | str, int]
    high: int
    wide: int
    """A task's count of tiles, down and across."""
    streams: bool
    """Whether panels of weights come in turn."""


class Arrangement:
    """The part that each loop of a kernel plays. Its first `rounds` loops are a stage's."""

    lane: int | None
    """The loop that vectors go along, and `length` its size."""
    row: int | None
    """The loop of a tile's rows, and `height` its size."""
    outer: list[int]
    """The other loops, from the outermost."""
    vectors: list[Stream]
    """The loads of the reduction's term that differ between lanes. Those that read weights are also in `packed`."""
    deep: int
    """If over 1, the size of the last outer loop, which each tile goes through before the next tile begins."""
    cycles: float
    """A guess at the time of one step of the innermost loop, as if there were no vectors."""

    def __init__(self, kernel: Kernel, rounds: int, machine: Machine) -> None:
        self.rounds, self.machine = kernel.sizes[:rounds], machine
        self.loops = loops = Loops(kernel.sizes, kernel.stores, rounds)
        self.lane, _, cycles = loops.lanes(machine)
        self.cycles = cycles / count_of(loops.sizes + loops.inner)
        width = 1 if self.lane is None else width_for(loops.sizes[self.lane], machine)
        self.vectors = [s for s in loops.term if self.lane is not None and loops.moves(s, self.lane)]
        self.packed = [stream for stream in self.vectors if stream.packable]
        self.packed.sort(key=lambda stream: -stream.expr.detail.buffer.size)
        turns = {stream: loops.turning(stream, self.lane, width) for stream in loops.streams}
        turn = next((loop for loop in turns.values() if loop is not None), None)
        self.turned = [stream for stream in turns if turn is not None and turns[stream] == turn]
        self.row = self._row_loop() if turn is None else turn
        self.outer = [loop for loop in range(len(loops.sizes)) if loop not in (self.lane, self.row)]
        self.outer.sort(key=lambda loop: -self._distance(loop))
        self.deep = self._split_for_windows()
        self.height, self.length = (1 if loop is None else loops.sizes[loop] for loop in (self.row, self.lane))
        self.unjoined = list(loops.inner)
        for stream in self.packed:
            loops.pack(stream)
        if not self._slides():
            loops.join_inner()
        self.across = width_for(loops.inner[-1], machine) if self.lane is None and loops.inner else 0
        self.group = self._group(width)
        self.cycles /= self.group
        self.tile = best_tile(loops, self.row, self.lane, width, self.packed, machine)
        if self.turned:
            self.tile = Tile(width, 1, width)
        self.last_vector = min(self.tile.lanes, self.length) - self.tile.width

    def _distance(self, loop: int) -> int:
        return abs(hint(self.loops.streams[-1].strides[loop]))

    def _row_loop(self) -> int | None:
        """Return the loop of a tile's rows: one along which loaded vectors serve again, if there is one."""
        loops = self.loops

        def rank(loop: int) -> tuple[int, bool, int]:
            reloaded = sum(loops.moves(stream, loop) for stream in self.vectors)
            return reloaded, hint(loops.sizes[loop]) < 4, self._distance(loop)

        return min((loop for loop in range(len(loops.sizes)) if loop != self.lane), key=rank, default=None)

    def _split_for_windows(self) -> int:
        """If windows overlap along an outer loop, make a few of its steps the last of those loops. Return how many."""
        loops = self.loops
        for stream in (stream for stream in self.vectors if stream not in self.packed):
            for loop in self.outer:
                whole, stride = sure_factor(loops.sizes[loop]), stream.strides[loop]
                overlaps = any(same(stride, step) for step in stream.inner[:-1]) and hint(stride) > _NEAR
                if overlaps and (steps := max(n for n in range(1, _DEEP + 1) if whole % n == 0)) > 1:
                    self.outer.append(loops.split(loop, steps))
                    return steps
        return 1

    def _slides(self) -> bool:
        return any(self.slide(stream) for stream in self.vectors)

    def slide(self, stream: Stream) -> int:
        """Return by how many taps a window moves from row to row, if windows overlap, and otherwise 0."""
        if self.row is None or stream not in self.vectors or stream in self.packed or not stream.inner[-1]:
            return 0
        if any(map(varies, (stream.strides[self.row], stream.inner[-1], self.loops.inner[-1]))):
            return 0
        steps, rest = divmod(stream.strides[self.row], stream.inner[-1])
        return steps if not rest and 0 < steps < self.loops.inner[-1] <= _UNROLLED else 0

    def _group(self, width: int) -> int:
        """Return 4 where one instruction can multiply four bytes by four weights in each lane, and otherwise 1."""
        reduction = self.loops.reduction
        if reduction is None or not self.machine.is_x86 or width < 4 or not self.packed or self.loops.inner[-1] % 4:
            return 1
        term = reduction.args[0]
        if (reduction.detail.op, term.op, term.dtype, len(self.loops.term)) != ("add", "multiply", INT32, 2):
            return 1
        data, weights = self.loops.term
        is_bytes = term.args[0].op == "cast" and term.args[0].args[0] is data.expr and data.expr.dtype == UINT8
        is_small = term.args[1] is weights.expr and fits(weights.expr.bounds, np.dtype("int8"))
        whole = (
            data.inner[-1] == 1
            and self.unjoined[-1] % 4 == 0
            and all(weights.inner)
            and self.vectors == self.packed == [weights]
        )
        return 4 if is_bytes and is_small and whole else 1

    def grid(self) -> Grid:
        """Divide the tiles into tasks, and put those in order."""
        tile, loops = self.tile, self.loops
        down, across = -(-self.height // tile.rows), -(-self.length // tile.lanes)
        tiles = max(int(_TASK / (self.cycles * count_of(loops.inner) * tile.rows * tile.lanes * self.deep)), 1)
        panel_bytes = tile.lanes * sum(count_of(self.steps_of(s)) * self.stored_as(s).itemsize for s in self.vectors)
        reused = self.row is not None and not any(stream.strides[self.row] for stream in self.vectors)
        panels_first = reused and hint(across) * panel_bytes > _PANELS_FIRST
        wide = 1 if panels_first else _even(across, tiles)
        high = _even(down, max(tiles // min(wide, hint(across)), 1))
        counts: dict[int | str, int] = dict(enumerate([*self.rounds, *(loops.sizes[loop] for loop in self.outer)]))
        if self.deep > 1:
            counts.popitem()
        counts |= {"rows": -(-down // high), "lanes": -(-across // wide)}
        batched = [
            len(self.rounds) + at for at, loop in enumerate(self.outer) if any(s.strides[loop] for s in self.vectors)
        ]
        streams = reused and bool(self.packed) and (panels_first or bool(batched))
        if not panels_first:
            return Grid(counts, {}, high, wide, streams)
        first: dict[int | str, int] = {loop: counts.pop(loop) for loop in [*range(len(self.rounds)), *batched]}
        # A thread keeps to its own rows, as in the kernels around this one, so that they stay in its core's cache.
        panels, tasks = counts.pop("lanes"), math.prod(counts.values())
        rows = _PART if hint(across) * panel_bytes > _CACHED else _PART // 4
        parts = 1 if batched else min(hint(tasks) * high * tile.rows // rows, hint(tasks), HELPERS)
        if parts < 2:
            return Grid(first | {"lanes": panels} | counts, {}, high, wide, streams)
        return Grid(first | {"part": parts, "lanes": panels, "task": -(-tasks // parts)}, counts, high, wide, streams)

    def unrolls(self, last: int) -> bool:
        """Say whether the reduction's last loop, of so many steps, is written out."""
        # LLVM loads all the taps of a broadcast factor at once, and runs out of registers if they are many.
        most = 0 if self.across else _UNROLLED if len(self.vectors) == len(self.loops.term) else 3
        return not varies(last) and last <= most

    def stored_as(self, stream: Stream) -> np.dtype[Any]:
        """Return the dtype in memory. Packed integers take as few bytes as they can."""
        expr = stream.expr
        narrow = map(np.dtype, ("int8", "int16") if stream in self.packed and expr.dtype == INT32 else ())
        return next((dtype for dtype in narrow if fits(expr.bounds, dtype)), expr.dtype)

    def steps_of(self, stream: Stream) -> list[int]:
        """Return how many vectors a load reads along each of the reduction's loops."""
        return [1 if same(stride, 0) else size for size, stride in zip(self.loops.inner, stream.inner)]


def _even(count: int, most: int) -> int:
    """Return the size, of at most `most`, of near-equal blocks that cover a count."""
    return most if varies(count) else -(-count // -(-count // most))
