"""Joins a kernel's loops, and chooses the one that vectors go along."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opreg_llvm.ir import Expr, accessors, reduce_in, walk
from opreg_llvm.machines import Machine
from opreg_llvm.sizes import guess, hint, same, varies

# The rough cost, in cycles, of adding up a vector's lanes.
_ACROSS = 4


@dataclass(eq=False)
class Stream:
    """A load or a store, by its strides in bytes."""

    expr: Expr
    rounds: tuple[int, ...]
    strides: list[int]
    inner: list[int]
    in_term: bool
    packable: bool
    """Whether it reads weights, which can be laid out in any order beforehand."""
    picks: list[Expr]
    """The loads that its offset is computed from."""
    source: list[int] = field(default_factory=list)
    """Once it is to be packed, its strides in the constant. `inner` then counts the steps of the packed copy."""

    @property
    def item(self) -> int:
        return self.expr.dtype.itemsize

    def along(self, loop: int | None) -> int:
        """Return the stride of a loop. None is the reduction's last."""
        return self.strides[loop] if loop is not None else self.inner[-1] if self.inner else 0

    def is_even(self, loop: int | None) -> bool:
        """Say whether its elements along a loop are one, or lie side by side."""
        return same(self.along(loop), 0) or same(self.along(loop), self.item)


class Lanes(NamedTuple):
    loop: int | None
    """None where they go along the reduction's last loop, or there is no loop."""
    width: int
    """What the cost assumes."""
    cost: float
    """The rough cycles of the whole kernel."""


class Loops:
    """The loops of some expressions, as few as their strides allow."""

    def __init__(self, sizes: Sequence[int], exprs: Sequence[Expr], skip: int = 0) -> None:
        """The first `skip` loops are left out."""
        self.reduction = reduction = next(filter(None, map(reduce_in, exprs)), None)
        self.sizes = list(sizes[skip:])
        self.inner = [] if reduction is None else list(reduction.detail.sizes)
        self.members = [[loop] for loop in range(len(self.sizes))]
        """The given loops that each one stands for, from the outermost."""
        term = [] if reduction is None else walk(reduction.args)
        after = walk(exprs, stop=reduction)
        self.work = [sum(map(_work, parts)) for parts in (term, after)]
        self.streams = [self._stream(expr, skip, True) for expr in term if expr.op == "load"]
        self.streams += [self._stream(expr, skip, False) for expr in after if expr.op in ("load", "store")]
        self.term = [stream for stream in self.streams if stream.in_term]
        self._join_outer()
        self._sort_inner()

    def _stream(self, expr: Expr, skip: int, in_term: bool) -> Stream:
        access = expr.detail
        strides, inner = list(access.strides[skip:]), list(access.inner or [0] * len(self.inner))
        packable = in_term and access.buffer.constant is not None and not expr.args and not any(access.strides[:skip])
        if packable:
            count = math.prod(size for size, stride in zip(self.sizes + self.inner, strides + inner) if stride)
            is_fixed = not any(map(varies, (count, access.offset, *self.inner, *strides, *inner)))
            packable = is_fixed and count * expr.dtype.itemsize <= access.buffer.size
        return Stream(
            expr,
            access.strides[:skip],
            strides,
            inner,
            in_term,
            packable,
            accessors(expr.args) if expr.op == "load" else [],
        )

    def _join_outer(self) -> None:
        rows = [stream.strides for stream in self.streams]
        for loop in reversed(range(len(self.sizes))):
            if self.sizes[loop] == 1:
                _delete(loop, self.sizes, self.members, *rows)
        while (pair := _joinable(self.sizes, rows)) is not None:
            outer, inner = pair
            self.sizes[inner] *= self.sizes[outer]
            self.members[inner][:0] = self.members[outer]
            _delete(outer, self.sizes, self.members, *rows)

    def _sort_inner(self) -> None:
        """Sort the reduction's loops so that it reads its data forward."""
        if not self.term:
            return
        lead = max(self.term, key=lambda stream: (not stream.packable, sum(map(bool, stream.inner))))
        order = sorted(range(len(self.inner)), key=lambda loop: -abs(hint(lead.inner[loop])))
        for row in (self.inner, *(stream.inner for stream in self.streams)):
            row[:] = [row[loop] for loop in order]

    def split(self, loop: int, steps: int) -> int:
        """Take a new last loop of so many steps out of a loop, and return it."""
        self.sizes[loop] //= steps
        self.sizes.append(steps)
        for stream in self.streams:
            stream.strides.append(stream.strides[loop])
            stream.strides[loop] *= steps
        return len(self.sizes) - 1

    def pack(self, stream: Stream) -> None:
        """Let a load go through the reduction's loops evenly, but for those along which it stays in place."""
        stream.source, step = list(stream.inner), 1
        for loop in reversed(range(len(self.inner))):
            if stream.inner[loop]:
                stream.inner[loop], step = step, step * self.inner[loop]

    def join_inner(self) -> None:
        """Join the reduction's neighbouring loops that all loads go through evenly."""
        rows = [stream.inner for stream in self.streams]
        for loop in reversed(range(len(self.inner) - 1)):
            if all(same(row[loop], row[loop + 1] * self.inner[loop + 1]) for row in rows):
                self.inner[loop + 1] *= self.inner[loop]
                _delete(loop, self.inner, *rows)

    def lanes(self, machine: Machine) -> Lanes:
        """Return the cheapest way to use vectors."""
        options = [self._along(loop, machine) for loop in reversed(range(len(self.sizes)))]
        options.append(self._across(machine))
        return min(options, key=lambda lanes: lanes.cost)

    def _along(self, loop: int, machine: Machine) -> Lanes:
        size = self.sizes[loop]
        width = width_for(guess(size), machine)
        term, after = self.work[0] / 2, self.work[1] / 2
        for stream in self.streams:
            if not stream.in_term:
                after += self._reading(stream, loop, width)
            elif self.moves(stream, loop) and not stream.packable:
                # A factor that is the same in all lanes lets one vector serve several rows.
                shared = any(not self.moves(other, loop) for other in self.term)
                term += self._reading(stream, loop, width) - 0.25 * shared
        return Lanes(loop, width, _vectors(self.sizes, size, width) * (term * count_of(self.inner) + after))

    def _across(self, machine: Machine) -> Lanes:
        after = self.work[1] / 2 + len(self.streams) / 2
        if not self.inner:
            return Lanes(None, 1, count_of(self.sizes) * after + 1)
        size = self.inner[-1]
        for loop in reversed(range(len(self.inner) - 1)):
            if not all(same(stream.inner[loop], stream.inner[-1] * size) for stream in self.term):
                break
            size *= self.inner[loop]
        width = width_for(guess(size), machine)
        term = self.work[0] / 2 + sum(self._reading(stream, None, width) for stream in self.term)
        return Lanes(None, width, count_of(self.sizes) * (_vectors(self.inner, size, width) * term + _ACROSS + after))

    def moves(self, stream: Stream, loop: int | None) -> bool:
        """Say whether a load moves along a loop. None is the reduction's last."""
        return bool(stream.along(loop)) or self.is_gathered(stream, loop)

    def is_gathered(self, stream: Stream, loop: int | None) -> bool:
        """Say whether the offset that a load adds changes along a loop."""
        return bool(stream.picks) and any(other.along(loop) for other in self.streams if other.expr in stream.picks)

    def _reading(self, stream: Stream, loop: int | None, width: int) -> float:
        """Return the cycles that it takes to move a vector."""
        whole = stream.is_even(loop) and not self.is_gathered(stream, loop)
        if whole:
            return 0.5
        return (
            3 if self.turning(stream, loop, width) is not None else width * (0.6 if stream.expr.op == "load" else 0.8)
        )

    def turning(self, stream: Stream, loop: int | None, width: int) -> int | None:
        """Return a loop along which a load can read whole vectors, to be transposed into vectors along another."""
        if self.reduction or stream.expr.op != "load" or stream.picks or stream.is_even(loop):
            return None
        steps = enumerate(zip(self.sizes, stream.strides))
        return next((other for other, (size, stride) in steps if same(stride, stream.item) and size >= width > 1), None)


def _work(expr: Expr) -> int:
    """Return the rough count of an operation's instructions."""
    if expr.op in ("exp", "log", "tanh", "erf"):
        return 20
    return 6 if expr.op in ("divide", "mod", "sqrt") else int(expr.op not in ("const", "load", "store"))


def width_for(size: int, machine: Machine) -> int:
    """Return the lanes of the vectors that go along a loop."""
    if varies(size):
        # Few widths make few variants, and a loop that is longer than its vectors can always end in a partial one.
        return next(width for width in (machine.lanes, 4, 1) if size > width)
    return min(machine.lanes, 1 << (size.bit_length() - 1))


def count_of(sizes: Iterable[int]) -> int:
    return math.prod(map(guess, sizes))


def _vectors(sizes: Sequence[int], along: int, width: int) -> float:
    """Return how many vectors cover some loops."""
    return count_of(sizes) / width * (1.1 if varies(along) else -(-along // width) * width / along)


def _joinable(sizes: Sequence[int], rows: Sequence[Sequence[int]]) -> tuple[int, int] | None:
    for inner in reversed(range(len(sizes))):
        for outer in reversed(range(len(sizes))):
            if outer != inner and all(same(row[outer], row[inner] * sizes[inner]) for row in rows):
                return outer, inner
    return None


def _delete(index: int, *lists: list[int] | list[list[int]]) -> None:
    for each in lists:
        del each[index]


def memory_order(sizes: Sequence[int], expr: Expr, machine: Machine) -> list[int]:
    """Return the loops of an expression in the order in which it is best stored, from the outermost."""
    last: list[int] = []
    if reduce_in(expr):
        loops = Loops(sizes, [expr])
        lanes = loops.lanes(machine).loop
        last = [] if lanes is None else loops.members[lanes]
    loads = accessors([expr])
    lead = max(loads, key=lambda load: (not load.detail.buffer.constant, hint(load.detail.buffer.size)), default=None)
    # A loop along which the data stays in place keeps to the one before it.
    distances = [math.inf]
    for distance in [0] * len(sizes) if lead is None else _distances(lead):
        distances.append(distance or distances[-1])
    # Each of a batch of products that are much larger than their factors lies together, as attention's scores do.
    grows = lead is not None and count_of(sizes) * expr.dtype.itemsize > 2 * hint(lead.detail.buffer.size)
    factors = [load.detail for load in loads if grows and load.detail.inner]
    batches = {loop for loop in range(len(sizes)) if factors and all(hint(each.strides[loop]) for each in factors)}
    others = (loop for loop in range(len(sizes)) if loop not in last)
    return sorted(others, key=lambda loop: (loop not in batches, -distances[loop + 1])) + last


def _distances(load: Expr) -> list[int]:
    """Return how far a load goes with each loop. Where a loop gives it an index, that is the indexed axis's stride."""
    distances = [abs(hint(stride)) for stride in load.detail.strides]
    for part in walk(load.args):
        if part.op == "multiply" and part.args[1].op == "const":
            for index in accessors(part.args):
                step = abs(hint(part.args[1].detail))
                distances = [step if moves else old for old, moves in zip(distances, index.detail.strides)]
    return distances
