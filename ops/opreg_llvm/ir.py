"""The compiler's IR: expressions over strided loads, the kernels that store them, and a program of those."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

import opreg

if TYPE_CHECKING:
    from opreg_llvm.constants import Constant, Shaped

Bounds = tuple[Any, Any] | None
"""The least and the greatest value. Floats that have them are finite, and so not NaN."""


@dataclass(eq=False)
class Buffer:
    """Bytes that kernels read or write: an input, an output, a constant or a temporary."""

    size: int
    constant: "Constant | None" = None


class Access(NamedTuple):
    """Where each step of a kernel's loops reads or writes. All numbers are bytes."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    """For each of the kernel's loops."""
    inner: tuple[int, ...] = ()
    """For each loop of the reduction that it is in."""


class Reduction(NamedTuple):
    op: str
    """The operation that combines the terms."""
    sizes: tuple[int, ...]


class Expr:
    """An operation on the elements at one step of some loops. Equal expressions are one object.

    `detail` is the number of a "const", the Access of a "load" or a "store", and the Reduction of a "reduce". A load
    may have an argument, which is added to its offset. A "check" is its second argument, and fails the run where its
    first is false.
    """

    __slots__ = ("__weakref__", "args", "bounds", "depth", "detail", "dtype", "loads", "op", "reduction")

    op: str
    dtype: np.dtype[Any]
    args: "tuple[Expr, ...]"
    detail: Any
    bounds: Bounds
    depth: int
    loads: int
    """How many loads there are in it, some counted more than once."""
    reduction: "Expr | None"
    """The one "reduce" that it holds, if it holds any. A "reduce" itself has None: see `reduce_in`."""


_interned: WeakValueDictionary[Any, Expr] = WeakValueDictionary()


def make(op: str, dtype: np.dtype[Any], args: tuple[Expr, ...] = (), detail: Any = None, bounds: Bounds = None) -> Expr:
    """Return an expression as it is given. `arithmetic` simplifies, and works out bounds."""
    key = op, dtype, args, repr(detail) if type(detail) is float else detail, bounds
    if (expr := _interned.get(key)) is None:
        expr = _interned[key] = Expr()
        expr.op, expr.dtype, expr.args, expr.detail, expr.bounds = op, dtype, args, detail, bounds
        expr.depth, expr.loads, expr.reduction = 0, int(op == "load"), None
        for arg in args:
            expr.depth = max(expr.depth, arg.depth + 1)
            expr.loads += arg.loads
            expr.reduction = expr.reduction or reduce_in(arg)
    return expr


def reduce_in(expr: Expr) -> Expr | None:
    """Return the reduction that an expression is or holds."""
    return expr if expr.op == "reduce" else expr.reduction


def walk(exprs: Iterable[Expr], stop: Expr | None = None) -> list[Expr]:
    """List every part of some expressions once, each after its arguments. Those of `stop` are left out."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for arg in () if expr is stop else expr.args:
                visit(arg)
            seen[expr] = None

    for expr in exprs:
        visit(expr)
    return list(seen)


def accessors(exprs: Iterable[Expr]) -> list[Expr]:
    """List the loads and stores."""
    return [expr for expr in walk(exprs) if expr.op in ("load", "store")]


def is_scalar(expr: Expr) -> bool:
    """Say whether an expression is the same at every step of its loops, and holds no reduction."""
    return reduce_in(expr) is None and not any(any(load.detail.strides) for load in accessors([expr]))


def with_loops(scalar: Expr, count: int) -> Expr:
    """Return a scalar as an expression over so many loops."""
    return moved(scalar, lambda access: access._replace(strides=(0,) * count))


def moved(expr: Expr, move: Callable[[Access], Access], known: dict[Expr, Expr] | None = None) -> Expr:
    """Return an expression with every access changed, and with what `known` gives in place of some parts."""
    done = {} if known is None else known

    def visit(part: Expr) -> Expr:
        if not part.loads and part.op not in ("store", "reduce") and part.reduction is None:
            return part
        if part not in done:
            detail = move(part.detail) if part.op in ("load", "store") else part.detail
            done[part] = make(part.op, part.dtype, tuple(map(visit, part.args)), detail, part.bounds)
        return done[part]

    return visit(expr)


def reaches(expr: Expr, sizes: Sequence[int], reduction: Expr | None) -> tuple[Any, Any]:
    """Return where the bytes that a load or a store touches begin and end, from its offset."""
    access: Access = expr.detail
    moves = [stride * (size - 1) for stride, size in zip(access.strides, sizes, strict=True)]
    moves += [stride * (size - 1) for stride, size in zip(access.inner, reduction.detail.sizes if reduction else ())]
    low, high = (expr.args[0].bounds or (-math.inf, math.inf)) if expr.op == "load" and expr.args else (0, 0)
    low += sum(move for move in moves if move < 0)
    high += sum(move for move in moves if move > 0) + expr.dtype.itemsize
    return low, high


class Kernel(NamedTuple):
    """Stores, done at each step of some loops, in any order. It reads nothing that it writes."""

    sizes: tuple[int, ...]
    stores: tuple[Expr, ...]

    @property
    def reduction(self) -> Expr | None:
        return next(filter(None, map(reduce_in, self.stores)), None)

    def check_bounds(self) -> None:
        """Prove that every access stays in its buffer. Nothing is compiled without this proof."""
        reduction = self.reduction
        inner = () if reduction is None else reduction.detail.sizes
        for expr in accessors(self.stores):
            access: Access = expr.detail
            low, high = (access.offset + end for end in reaches(expr, self.sizes, reduction))
            if low < 0 or high > access.buffer.size or any(size < 1 for size in (*self.sizes, *inner)):
                raise opreg.ComputeError(
                    f"the compiler made a {expr.op} of bytes {low} to {high} of {access.buffer.size}"
                )


class Stage(NamedTuple):
    """Kernels that run in turn, once for each step of the loops `rounds`, which are the first of each kernel's."""

    kernels: tuple[Kernel, ...]
    nodes: tuple[str, ...]
    rounds: tuple[int, ...] = ()
    abreast: int = 1
    """If over 1, the size of the last of those loops, whose steps run at once."""

    def buffers(self) -> Iterator[Buffer]:
        return (expr.detail.buffer for kernel in self.kernels for expr in accessors(kernel.stores))


class Array(NamedTuple):
    """A buffer that NumPy sees as a row-major array."""

    buffer: Buffer
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


CHECK = "only its check of the data is"
APART = "only the sizes that it reads from data are"


class Call(NamedTuple):
    """A node that is left to its NumPy compute.

    Where `why` is CHECK, only its op's `check_data` is called. Where it is APART, its decomposition is compiled as a
    graph of its own.
    """

    node: opreg.Node
    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    nodes: tuple[str, ...]
    why: str

    def buffers(self) -> Iterator[Buffer]:
        return (array.buffer for array in (*self.operands, *self.results))


@dataclass
class Program:
    """A lowered graph."""

    inputs: list[Buffer] = field(default_factory=list)
    shaped: "dict[Buffer, Shaped]" = field(default_factory=dict)
    outputs: list[Array] = field(default_factory=list)
    unchecked: list[opreg.Node] = field(default_factory=list)
    """Nodes whose shape rules may yet refuse the dims' values."""
    checks: "list[Shaped]" = field(default_factory=list)
    """What is computed for each plan only because it may refuse constants or sizes."""
    steps: list[Stage | Call] = field(default_factory=list)
