"""Turns an arranged kernel into a nest, and the table of the numbers that the nest leaves out."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opreg_llvm.arithmetic import INT32
from opreg_llvm.arranging import Arrangement, Grid
from opreg_llvm.ir import Buffer, Expr, Kernel
from opreg_llvm.loops import Stream
from opreg_llvm.machines import Machine
from opreg_llvm.nests import Given, Instruction, Nest, Number, Place, Span, Steps
from opreg_llvm.packing import LINE, Packing
from opreg_llvm.sizes import hint, same, varies

# On integers, these are much faster where the code knows the second operand.
_BY_KNOWN = ("divide", "mod", "left_shift", "right_shift")


class Pointer(NamedTuple):
    """What an address in a kernel's table points to."""

    at: int
    memory: Buffer | np.ndarray
    offset: int


class Schedule(NamedTuple):
    nest: Nest
    numbers: list[int]
    """The kernel's table, less its pointers."""
    pointers: list[Pointer]
    rounds: int
    tasks: int
    """Those of one round. They are numbered on from round to round."""
    steps: int
    """How often, in one round, its innermost loop would step without vectors."""
    cycles: float
    """A rough guess, for one such step."""


def schedule(kernel: Kernel, rounds: int, machine: Machine) -> Schedule:
    """Schedule a kernel whose first `rounds` loops are a stage's."""
    kernel.check_bounds()
    return _Scheduler(kernel, rounds, machine).result()


class _Scheduler:
    def __init__(self, kernel: Kernel, rounds: int, machine: Machine) -> None:
        self.kernel, self.choices = kernel, Arrangement(kernel, rounds, machine)
        self.numbers: list[int] = []
        self.pointers: list[Pointer] = []
        self.code: dict[Instruction, int] = {}
        self._steps: dict[object, Steps] = {}
        self._done: dict[tuple[Expr, bool], int] = {}
        self._streams = {(stream.expr, stream.in_term): stream for stream in self.choices.loops.streams}

    def result(self) -> Schedule:
        choices = self.choices
        for store in self.kernel.stores:
            self._instruction(store, False)
        tile, loops = choices.tile, choices.loops
        grid = choices.grid()
        ahead, by_part = self._ahead(grid) if grid.streams else (None, 0)
        nest = Nest(
            code=tuple(self.code),
            tile=tile,
            grid=self._counts(grid.counts),
            parted=self._counts(grid.parted),
            deep=self._given(choices.deep) if choices.deep > 1 else 1,
            rows=self._span(choices.height, tile.rows, grid.high),
            lanes=self._span(choices.length, tile.lanes, grid.wide),
            last_vector=choices.last_vector if choices.length >= tile.lanes else self._given(choices.last_vector),
            inner=self._inner(),
            across=choices.across,
            ragged=choices.across > 1 and (varies(loops.inner[-1]) or loops.inner[-1] % choices.across > 0),
            turned=tuple(self._done[stream.expr, False] for stream in choices.turned),
            ahead=ahead,
            ahead_by_part=by_part,
        )
        tasks = math.prod([*grid.counts.values()][len(choices.rounds) :])
        steps = math.prod(loops.sizes) * math.prod(loops.inner)
        return Schedule(nest, self.numbers, self.pointers, math.prod(choices.rounds), tasks, steps, choices.cycles)

    def _counts(self, counts: Mapping[int | str, int]) -> tuple[tuple[int | str, Number], ...]:
        return tuple((loop, self._given(count)) for loop, count in counts.items() if not same(count, 1))

    def _ahead(self, grid: Grid) -> tuple[Place, Number]:
        """Spread the fetching of a panel evenly over a part's tiles that use the one before it."""
        choices = self.choices
        stream, loops = choices.packed[0], choices.loops
        packed, steps = self._pack(stream)
        inner = choices.steps_of(stream)
        inner[-1] //= choices.group
        sharing = [hint(loops.sizes[loop]) if not stream.strides[loop] else 1 for loop in choices.outer]
        tiles = -(-hint(choices.height) // choices.tile.rows)
        step = choices.tile.lanes * choices.group * packed.itemsize
        share = min(-(-step * grid.counts.get("part", 1) // (math.prod(sharing) * tiles)), LINE)
        tile = share * math.prod(inner)
        outer = [
            own if stream.strides[loop] else self._given(tile * tiles * math.prod(sharing[at + 1 :]))
            for at, (loop, own) in enumerate(zip(choices.outer, steps.outer[len(choices.rounds) :]))
        ]
        steps = steps._replace(
            outer=(*stream.rounds, *outer),
            row=self._given(tile // choices.tile.rows),
            inner=tuple(self._given(share * math.prod(inner[at + 1 :])) for at in range(len(inner))),
        )
        by_part = self._given(-tile * tiles * math.prod(sharing) // grid.counts["part"]) if grid.parted else 0
        return Place(self._pointer(packed, step * math.prod(inner)), steps), by_part

    def _inner(self) -> tuple[Number, ...]:
        choices = self.choices
        if not choices.loops.inner:
            return ()
        *sizes, last = choices.loops.inner
        last //= choices.group
        return *map(self._given, sizes), last if choices.unrolls(last) else self._given(last)

    def _span(self, size: int, tile: int, tiles: int) -> Span:
        if not varies(size) and size <= tile:
            return Span(tile, tile)
        assert size >= tile
        return Span(self._given(size), self._given(tile * tiles))

    def _given(self, number: int) -> Given:
        self.numbers.append(number)
        return Given(len(self.numbers) - 1)

    def _stride(self, stride: int, plain: int = 0) -> Number:
        return stride if same(stride, 0) or same(stride, plain) else self._given(stride)

    def _add(self, op: str, dtype: np.dtype[Any], args: tuple[int, ...] = (), detail: Any = None) -> int:
        return self.code.setdefault(Instruction(op, dtype, args, detail), len(self.code))

    def _instruction(self, expr: Expr, in_term: bool) -> int:
        if (expr, in_term) not in self._done:
            self._done[expr, in_term] = self._translated(expr, in_term)
        return self._done[expr, in_term]

    def _translated(self, expr: Expr, in_term: bool) -> int:
        op, dtype = expr.op, expr.dtype
        if op == "const" and varies(expr.detail):
            return self._add(op, dtype, (), self._given(expr.detail))
        if op == "const":
            # Layers that differ only in their numbers share their code.
            bits = int.from_bytes(dtype.type(expr.detail).tobytes().ljust(8, b"\0"), "little", signed=True)
            return self._add(op, dtype, (), self._given(bits) if bits and dtype.kind != "b" else expr.detail)
        if op == "reduce" and self.choices.group > 1:
            data, weights = self.choices.loops.term
            quads = self._add("load", INT32, (), self._place(data)), self._add("load", INT32, (), self._place(weights))
            return self._add(op, dtype, (self._add("dot4", dtype, quads),), "add")
        if op in _BY_KNOWN and dtype.kind != "f" and expr.args[1].op == "const" and not varies(expr.args[1].detail):
            known = self._add("const", dtype, (), expr.args[1].detail)
            return self._add(op, dtype, (self._instruction(expr.args[0], in_term), known))
        args = tuple(self._instruction(arg, in_term or op == "reduce") for arg in expr.args)
        if op in ("load", "store"):
            stream = self._streams[expr, in_term]
            stored = self.choices.stored_as(stream)
            index = self._add(op, stored, args, self._place(stream))
            return index if stored == dtype else self._add("cast", dtype, (index,))
        if op in ("maximum", "minimum") and expr.args[1].bounds is not None:
            return self._add("at_least" if op == "maximum" else "at_most", dtype, args)
        return self._add(op, dtype, args, expr.detail.op if op == "reduce" else None)

    def _pointer(self, memory: Buffer | np.ndarray, offset: int) -> int:
        self.pointers.append(Pointer(len(self.numbers), memory, offset))
        self.numbers += [0, 0]
        return self.pointers[-1].at

    def _place(self, stream: Stream) -> Place:
        choices = self.choices
        if stream in choices.packed:
            packed, steps = self._pack(stream)
            return Place(self._pointer(packed, 0), steps)
        at = self._pointer(stream.expr.detail.buffer, stream.expr.detail.offset)
        key = *stream.rounds, *stream.strides, *stream.inner, stream.item, stream.in_term
        if key not in self._steps:
            self._steps[key] = self._steps_of(stream)
        vectors_vary = choices.lane is not None or (choices.across and stream.in_term)
        return Place(at, self._steps[key], bool(vectors_vary) and choices.loops.is_gathered(stream, choices.lane))

    def _steps_of(self, stream: Stream) -> Steps:
        choices = self.choices
        row, lane = (0 if loop is None else stream.strides[loop] for loop in (choices.row, choices.lane))
        inner = [*stream.inner] if stream.in_term else []
        if inner:
            inner[-1] *= choices.group
        return Steps(
            tuple(map(self._stride, (*stream.rounds, *(stream.strides[loop] for loop in choices.outer)))),
            self._stride(row),
            self._stride(lane, stream.item),
            tuple(self._stride(stride, stream.item * choices.group) for stride in inner),
            slide=choices.slide(stream),
        )

    def _pack(self, stream: Stream) -> tuple[np.ndarray, Steps]:
        choices = self.choices
        assert choices.lane is not None
        access, sizes, tile = stream.expr.detail, choices.loops.sizes, choices.tile
        moving = [loop for loop in (*choices.outer, choices.row) if loop is not None and stream.strides[loop]]
        unjoined = [size if stride else 1 for size, stride in zip(choices.unjoined, stream.source)]
        packing = Packing(
            access.offset,
            (*(sizes[loop] for loop in moving), choices.length, *unjoined),
            (*(stream.strides[loop] for loop in moving), stream.strides[choices.lane], *stream.source),
            len(moving),
            (*range(0, tile.lanes - tile.width, tile.width), choices.last_vector),
            tile.width,
            choices.group,
            choices.stored_as(stream),
        )
        packed = packing.of(access.buffer.constant)
        strides: dict[int | None, int] = dict(zip(moving, packed.strides))
        step = tile.lanes * choices.group * packed.itemsize
        outer_steps = [step * count // choices.group for count in stream.inner[:-1]]
        return packed, Steps(
            (*stream.rounds, *(self._stride(strides.get(loop, 0)) for loop in choices.outer)),
            self._stride(strides.get(choices.row, 0)),
            self._given(math.prod(unjoined) * packed.itemsize),
            (*map(self._stride, outer_steps), step * stream.inner[-1]),
            packed=True,
        )
