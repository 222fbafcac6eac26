"""Writes the function of a nest: `kernel(table, slots, first task, end of the tasks)`."""

from collections.abc import Sequence
from typing import NamedTuple

from opreg_llvm.codegen import vectors
from opreg_llvm.codegen.builder import (
    Function,
    Index,
    Value,
    counted,
    filled,
    index,
    like,
    mangled,
    vector_of,
    width_of,
)
from opreg_llvm.machines import Machine
from opreg_llvm.nests import Given, Instruction, Nest, Number, Place, Span

FAILED = 1
"""The slot that a failed check sets. The others have the addresses of buffers."""


class _At(NamedTuple):
    """Where in the loops a vector is."""

    outer: Sequence[Index]
    part: Index
    top: Index
    """The tile's first row."""
    left: Index
    """The tile's first lane."""
    panel: Index
    """The same, before it was moved back to fit."""
    width: int
    row: Index = 0
    vector: int = 0
    inner: tuple[Index, ...] = ()
    tap: int = 0
    """The step within an unrolled loop of the reduction."""


def kernel_text(nest: Nest, machine: Machine) -> str:
    return _Writer(nest, machine).write()


class _Writer:
    def __init__(self, nest: Nest, machine: Machine) -> None:
        self.nest, self.machine, self.tile, self.code = nest, machine, nest.tile, nest.code
        self.f = Function("kernel", "ptr noalias", "ptr noalias", "i64", "i64")
        self.table, self.slots = (Value("ptr", value.text) for value in self.f.parameters[:2])
        self.reduction = next((at for at, step in enumerate(self.code) if step.op == "reduce"), None)
        self.unread = self.f.local("i64")

    def number(self, number: Number) -> Index:
        return self.f.load("i64", self.f.moved(self.table, 8 * number.at)) if isinstance(number, Given) else number

    def start_of(self, place: Place) -> Value:
        f = self.f
        slot, offset = self.number(Given(place.at)), self.number(Given(place.at + 1))
        return f.moved(f.load("ptr", f.moved(self.slots, f.multiply(slot, 8))), offset)

    def write(self) -> str:
        f, nest = self.f, self.nest
        with f.loop(f.parameters[2], f.parameters[3]) as task:
            places = self._places_in(nest.grid, task.index)
            if not nest.parted:
                self._task(places)
            else:
                each = self.number(dict(nest.grid).get("task", 1))
                inner = self._places_in(nest.parted, f.add(f.multiply(places["part"], each), places.get("task", 0)))
                # The last part may be short.
                with f.when(f.less(inner[nest.parted[0][0]], self.number(nest.parted[0][1]))):
                    self._task(places | inner)
        return f.text()

    def _places_in(self, grid: Sequence[tuple[int | str, Number]], task: Index) -> dict[int | str, Index]:
        places: dict[int | str, Index] = {}
        for loop, count in reversed(grid[1:]):
            places[loop] = self.f.binary("urem", index(task), index(self.number(count)))
            task = self.f.binary("udiv", index(task), index(self.number(count)))
        return places | {loop: task for loop, _ in grid[:1]}

    def _task(self, places: dict[int | str, Index]) -> None:
        f, nest, tile = self.f, self.nest, self.tile
        outer = [places.get(at, 0) for at in range(len(self.code[-1].detail.steps.outer))]
        rows, lanes = self._block(nest.rows, places.get("rows", 0)), self._block(nest.lanes, places.get("lanes", 0))
        with f.loop(*rows, tile.rows) as row, f.loop(*lanes, tile.lanes) as panel:
            top = f.least(row.index, f.subtract(self.number(nest.rows.size), tile.rows))
            left = f.least(panel.index, f.subtract(self.number(nest.lanes.size), tile.lanes))
            with f.loop(0, self.number(nest.deep)) as deep:
                outer = outer if nest.deep == 1 else [*outer[:-1], deep.index]
                self._tile(_At(outer, places.get("part", 0), top, left, panel.index, tile.width))

    def _block(self, span: Span, place: Index) -> tuple[Index, Index]:
        start = self.f.multiply(place, self.number(span.block))
        return start, self.f.least(self.f.add(start, self.number(span.block)), self.number(span.size))

    def _tile(self, at: _At) -> None:
        f, tile = self.f, self.tile
        ready = {number: self._turn(self.code[number], at) for number in self.nest.turned}
        if self.reduction is not None:
            ready[self.reduction] = self._reduce(at, self.code[self.reduction])
        # These wait on the stack, so that the code that follows them is written once for all rows.
        waiting = {number: f.spill(values) for number, values in ready.items()}
        with f.loop(0, tile.rows) as row:
            places = [f.add(f.multiply(row.index, tile.vectors), vector) for vector in range(tile.vectors)]
            known = [{(number, at.width): fetch(place) for number, fetch in waiting.items()} for place in places]
            self._finish(at._replace(row=row.index), known)

    def _turn(self, load: Instruction, at: _At) -> list[Value]:
        """Return the rows of a square tile whose columns lie side by side in memory."""
        f, first, stride = self.f, self._address(load.detail, at, load.dtype.itemsize), self._lane_stride(load, at)
        type_ = vector_of(at.width, vectors.in_memory(load.dtype))
        columns = [f.load(type_, f.moved(first, f.multiply(lane, stride))) for lane in range(at.width)]
        return [vectors.loaded(f, row, load.dtype) for row in vectors.transposed(f, columns)]

    def _finish(self, at: _At, known: Sequence[dict[tuple[int, int], Value]]) -> None:
        for number, step in enumerate(self.code):
            if step.op == "store":
                for vector, values in enumerate(known):
                    self._value(number, at._replace(vector=vector), values)

    def _reduce(self, at: _At, reduction: Instruction) -> list[Value]:
        """Return the totals of a tile, row by row."""
        tile, width = self.tile, self.nest.across or at.width
        totals = [vectors.identity(reduction.detail, reduction.dtype, width)] * (tile.rows * tile.vectors)
        totals = self._reduce_loops(at._replace(width=width), reduction, totals)
        if self.nest.across:
            return [vectors.combine_lanes(self.f, reduction.detail, reduction.dtype, total) for total in totals]
        return totals

    def _reduce_loops(self, at: _At, reduction: Instruction, totals: list[Value]) -> list[Value]:
        f, sizes = self.f, self.nest.inner[len(at.inner) :]
        if len(sizes) == 1 and self.nest.across:
            return self._reduce_across(at, reduction, totals, self.number(sizes[0]))
        if len(sizes) == 1 and isinstance(sizes[0], int):
            for tap in range(sizes[0]):
                totals = self._add_terms(at._replace(inner=(*at.inner, 0), tap=tap), reduction, totals)
            return totals
        with f.loop(0, self.number(sizes[0]), 1, totals) as loop:
            deeper = at._replace(inner=(*at.inner, loop.index))
            loop.carried = (self._reduce_loops if sizes[1:] else self._add_terms)(deeper, reduction, loop.carried)
        return loop.carried

    def _reduce_across(self, at: _At, reduction: Instruction, totals: list[Value], size: Index) -> list[Value]:
        f, last = self.f, self.f.subtract(size, at.width)
        with f.loop(0, last if self.nest.ragged else size, at.width, totals) as loop:
            loop.carried = self._add_terms(at._replace(inner=(*at.inner, loop.index)), reduction, loop.carried)
        if not self.nest.ragged:
            return loop.carried
        # The last vector overlaps the one before it, whose lanes must not count twice.
        rest = f.convert("trunc", f.binary("and", index(f.add(size, -1)), index(at.width - 1)), "i32")
        is_new = f.compare("icmp sle", counted(range(at.width - 1, -1, -1)), f.splat(rest, at.width))
        added = self._add_terms(at._replace(inner=(*at.inner, last)), reduction, loop.carried)
        return [f.select(is_new, new, old) for new, old in zip(added, loop.carried)]

    def _add_terms(self, at: _At, reduction: Instruction, totals: Sequence[Value]) -> list[Value]:
        f, term, dtype = self.f, self.code[reduction.args[0]], reduction.dtype
        self._fetch_ahead(at)
        fused = term.op == "dot4" or (reduction.detail, term.op, dtype.kind) == ("add", "multiply", "f")
        results = []
        for number, total in enumerate(totals):
            row, vector = divmod(number, self.tile.vectors)
            here, known = at._replace(row=row, vector=vector), {}  # type: ignore[var-annotated]
            values = [self._value(arg, here, known) for arg in (term if fused else reduction).args]
            if term.op == "dot4":
                results.append(vectors.add_dot4(f, self.machine, total, *values))
            elif fused:
                results.append(vectors.apply(f, "multiply_add", dtype, *values, total))
            else:
                results.append(vectors.apply(f, reduction.detail, dtype, total, *values))
        return results

    def _fetch_ahead(self, at: _At) -> None:
        """Ask for a line of weights. This is a hint, which reads nothing and may point past their end."""
        if self.nest.ahead is not None:
            f, hints = self.f, [Value("i32", str(hint)) for hint in (0, 2, 1)]
            back = f.multiply(at.part, self.number(self.nest.ahead_by_part))
            f.do(f.declared("void", "llvm.prefetch.p0", [self._address(self.nest.ahead, at, 0, back), *hints]))

    def _value(self, number: int, at: _At, known: dict[tuple[int, int], Value]) -> Value:
        if (value := known.get((number, at.width))) is None:
            value = known[number, at.width] = self._compute(self.code[number], at, known)
        return value

    def _compute(self, step: Instruction, at: _At, known: dict[tuple[int, int], Value]) -> Value:
        f, element = self.f, vectors.element(step.dtype)
        if step.op == "load":
            return self._load(step, at, known)
        args = [self._value(arg, at, known) for arg in step.args]
        match step.op:
            case "const" if isinstance(step.detail, Given):
                return f.splat(f.load(element, f.moved(self.table, 8 * step.detail.at)), at.width)
            case "const":
                return filled(vector_of(at.width, element), step.detail)
            case "store":
                self._store(step, at, args[0])
                return args[0]
            case "check":
                passed = f.intrinsic("i1", f"vector.reduce.and.{mangled(args[0].type)}", args[0])
                f.do(f"store volatile i64 1, {f.select(passed, self.unread, f.moved(self.slots, 8 * FAILED))}")
                return args[1]
            case "where":
                return f.select(*args)
            case "cast":
                return vectors.cast(f, args[0], self.code[step.args[0]].dtype, step.dtype)
        return vectors.apply(f, step.op, self.code[step.args[0]].dtype, *args)

    def _address(self, place: Place, at: _At, item: int, moved: Index = 0) -> Value:
        """Return the address of a vector's first lane."""
        f, steps, number = self.f, place.steps, self.number
        corner: Index = f.multiply(at.panel if steps.packed else at.left, number(steps.lane))
        for position, stride in zip((*at.outer, at.top), (*steps.outer, steps.row)):
            corner = f.add(corner, f.multiply(position, number(stride)))
        inner = [f.multiply(position, number(stride)) for position, stride in zip(at.inner, steps.inner)]
        tap = number(steps.inner[-1]) if steps.inner else 0
        if steps.slide:
            within = [f.multiply(f.add(f.multiply(at.row, steps.slide), at.tap), tap)]
        else:
            within = [f.multiply(at.row, number(steps.row)), f.multiply(at.tap, tap)]
        first_lane: Index = at.vector * self.tile.width
        if at.vector == self.tile.vectors - 1 and not steps.packed:
            first_lane = number(self.nest.last_vector)
        across = f.multiply(first_lane, item if steps.packed else number(steps.lane))
        return f.moved(self.start_of(place), moved, corner, *inner, *within, across)

    def _lane_stride(self, step: Instruction, at: _At) -> Index:
        steps = step.detail.steps
        if steps.packed or at.width == 1:
            return step.dtype.itemsize
        return self.number(steps.inner[-1] if self.nest.across else steps.lane)

    def _load(self, step: Instruction, at: _At, known: dict[tuple[int, int], Value]) -> Value:
        f, place, item = self.f, step.detail, step.dtype.itemsize
        address, stride = self._address(place, at, item), self._lane_stride(step, at)
        type_ = vector_of(at.width, element := vectors.in_memory(step.dtype))
        if step.args and not place.gathered:
            offset = f.lane(self._value(step.args[0], at._replace(width=1), known), 0)
            address = f.moved(address, f.convert("sext", offset, "i64"))
        if place.gathered:
            value = self._gather(type_, address, stride, self._value(step.args[0], at, known))
        elif stride == item:
            value = f.load(type_, address)
        elif stride == 0:
            value = f.splat(f.load(element, address), at.width)
        else:
            value = Value(type_, "poison")
            for lane in range(at.width):
                value = f.with_lane(value, lane, f.load(element, f.moved(address, f.multiply(lane, stride))))
        return vectors.loaded(f, value, step.dtype)

    def _gather(self, type_: str, address: Value, stride: Index, offsets: Value) -> Value:
        f = self.f
        width = width_of(type_)
        if stride != 0:
            lanes = f.binary("mul", counted(range(width), "i64"), f.splat(index(stride), width))
            offsets = f.binary("add", f.convert("sext", offsets, lanes.type), lanes)
        addresses = f.pure(like(type_, "ptr"), f"getelementptr i8, {address}, {offsets}")
        name = f"masked.gather.{mangled(type_)}.{mangled(addresses.type)}"
        return f.intrinsic(type_, name, addresses, filled(like(type_, "i1"), 1), Value(type_, "zeroinitializer"))

    def _store(self, step: Instruction, at: _At, value: Value) -> None:
        f, item = self.f, step.dtype.itemsize
        value = f.convert("zext", value, like(value.type, vectors.in_memory(step.dtype)))
        address, stride = self._address(step.detail, at, item), self._lane_stride(step, at)
        if stride == item:
            f.store(value, address)
            return
        for lane in range(at.width):
            f.store(f.lane(value, lane), f.moved(address, f.multiply(lane, stride)))
