"""Chooses how many rows and vectors a kernel computes at once."""

from collections.abc import Sequence
from functools import lru_cache

from opreg_llvm.loops import Loops, Stream
from opreg_llvm.machines import Machine
from opreg_llvm.nests import Tile
from opreg_llvm.sizes import sure_factor, varies

# Each row takes a register for its address.
_ROWS = 8


def best_tile(
    loops: Loops, row: int | None, lane: int | None, width: int, packed: Sequence[Stream], machine: Machine
) -> Tile:
    height, length = (1 if loop is None else loops.sizes[loop] for loop in (row, lane))
    # A size that varies counts as one of a few, since each takes a variant of the program.
    if varies(height) and loops.reduction is not None:
        height = 48 if height >= _ROWS else 2
    length = max(min(sure_factor(length) // width, 12), 1) if varies(length) else -(-length // width)
    if loops.reduction is None:
        most = 1 if loops.work[1] > 40 else 2 if loops.work[1] > 10 else 4
        return Tile(
            1, min(range(min(length, most), 0, -1), key=lambda count: -(-length // count) * (count + 0.3)), width
        )
    registers = machine.registers * 4 // max(loops.reduction.dtype.itemsize, 4)
    # What is done to weights serves all the rows.
    if loops.work[0] > 3 and not packed:
        registers = min(registers, 12)
    # The term's loads that are repeated for each row, for each vector, and for both.
    moves = [(row is not None and loops.moves(s, row), loops.moves(s, lane)) for s in loops.term]
    loads = moves.count((True, False)), moves.count((False, True)), moves.count((True, True))
    vectors = _vectors(height if height > 6 else 48, length, loads, registers)
    if row is None and not packed:
        # A single row reads each vector once, and memory serves long runs best.
        vectors = min(range(min(length, registers // 2), 0, -1), key=lambda count: -(-length // count) * (count + 1))
    for stream in packed:
        # Whatever the count of rows, weights are packed once.
        vectors = stream.expr.detail.buffer.constant.packings.setdefault((length, width, loads, registers), vectors)
    return Tile(_rows(height, vectors, loads, registers), vectors, width)


@lru_cache(1024)
def _vectors(height: int, length: int, loads: tuple[int, int, int], registers: int) -> int:
    def cost(vectors: int) -> float:
        return -(-length // vectors) * _cycles(height, _rows(height, vectors, loads, registers), vectors, loads)

    return min(range(min(length, 5, max(registers // 4, 4)), 0, -1), key=cost)


@lru_cache(1024)
def _rows(height: int, vectors: int, loads: tuple[int, int, int], registers: int) -> int:
    room = registers // 2 if loads[2] else registers - vectors - 2
    most = max(min(height, _ROWS, room // vectors), 1)
    best = min(range(most, 0, -1), key=lambda rows: _cycles(height, rows, vectors, loads))
    # A small gain is not worth another kernel for each size.
    return best if _cycles(height, best, vectors, loads) < 0.96 * _cycles(height, most, vectors, loads) else most


def _cycles(height: int, rows: int, vectors: int, loads: tuple[int, int, int]) -> float:
    """Return the time of one step of a reduction over all rows: that of its arithmetic, its loads or its latency."""
    count = loads[0] * rows + loads[1] * vectors + loads[2] * rows * vectors * 0.7
    return -(-height // rows) * (max(rows * vectors / 2, count * 0.55, 4) + 0.04 * count + 0.2 * vectors + 0.8)
