"""Stores tensors, where they can no longer stay expressions."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opreg import Node, TensorType
from opreg_llvm import arithmetic
from opreg_llvm.constants import Constant, Constants
from opreg_llvm.ir import Access, Array, Bounds, Buffer, Expr, Kernel, Program, Stage, accessors, make, moved, reduce_in
from opreg_llvm.loops import Loops, count_of, memory_order
from opreg_llvm.lowering import winograd
from opreg_llvm.lowering.codings import coding_of, scaled_integers, zero_point_of
from opreg_llvm.lowering.tensors import Tensor, cuts_of
from opreg_llvm.lowering.widening import widened
from opreg_llvm.machines import Machine
from opreg_llvm.sizes import Tape, hint, same, varies

# The rough cycles that it costs to have one more kernel, and to pass a vector on to it.
_KERNEL, _PASS = 500, 4


def placed(buffer: Buffer, like: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """Return a tensor of another's loops and dtype that lies in a buffer. `order` has the outermost first."""
    strides, stride = [0] * len(like.sizes), like.expr.dtype.itemsize
    for loop in reversed(range(len(strides)) if order is None else order):
        strides[loop] = stride
        stride *= like.sizes[loop]
    expr = arithmetic.load(Access(buffer, 0, tuple(strides)), like.expr.dtype, like.expr.bounds)
    return Tensor(like.shape, like.sizes, expr)


def blank(shape: tuple[int, ...], dtype: np.dtype[Any], bounds: Bounds = None) -> Tensor:
    """Return a tensor that has only a type, as a pattern for `placed`."""
    return Tensor(shape, tuple(size for size in shape if size > 1), make("const", dtype, (), 0, bounds))


def allocated(like: Tensor, order: Sequence[int] | None = None) -> Tensor:
    return placed(Buffer(like.size * like.expr.dtype.itemsize), like, order)


def is_plain(expr: Expr) -> bool:
    """Say whether an expression is no more work than reading a stored tensor."""
    if (found := scaled_integers(expr)) is not None and found[1].op == "const":
        expr = found[0]
    elif zero_point_of(expr):
        expr = expr.args[0]
    while expr.op == "cast" or (expr.op == "add" and expr.args[1].op == "const" and expr.dtype.kind != "f"):
        expr = expr.args[0]
    return expr.op in ("const", "load") and not expr.args


def is_cheap(tensor: Tensor) -> bool:
    """Say whether a tensor is quicker to compute again than to store, as data less its mean is."""
    expr = tensor.expr
    if expr.op not in ("add", "subtract", "multiply") or not all(map(is_plain, expr.args)):
        return False
    return sum(all(map(hint, load.detail.strides)) for load in accessors([expr])) == 1


def is_constant(expr: Expr) -> bool:
    return expr.op == "load" and not expr.args and expr.detail.buffer.constant is not None


def is_weights(expr: Expr) -> bool:
    """Say whether an expression reads only constants, as `unfolding` leaves a product's factor."""
    if not expr.loads or expr.depth > 16 or reduce_in(expr):
        return False
    return all(load.detail.buffer.constant and not load.args for load in accessors([expr]))


def _storing(tensor: Tensor, place: Tensor) -> Kernel:
    return Kernel(tensor.sizes, (make("store", tensor.expr.dtype, (tensor.expr,), place.expr.detail),))


class Memory:
    """Adds the kernels that store tensors to a program."""

    def __init__(self, machine: Machine, constants: Constants, tape: Tape) -> None:
        self.machine, self.constants, self.tape, self.program = machine, constants, tape, Program()
        self.node = ""
        """The name of the node that is being lowered."""
        self.in_loop = False
        self._copies: dict[Hashable, Tensor] = {}
        self._buffers: dict[Constant, Buffer] = {}

    def shape_of(self, node: Node[Any]) -> tuple[int, ...]:
        """Return the shape of a node's only result."""
        return self.tape.shape(node.outputs[0].shape)

    def buffer_of(self, constant: Constant) -> Buffer:
        if constant not in self._buffers:
            self._buffers[constant] = Buffer(constant.size * constant.dtype.itemsize, constant)
        return self._buffers[constant]

    def of_constant(self, constant: Constant) -> Tensor:
        like = blank(constant.shape, constant.dtype, constant.bounds)
        if constant.only_value is not None:
            return like._replace(expr=arithmetic.const(constant.only_value, constant.dtype))
        return placed(self.buffer_of(constant), like)

    def write(self, tensor: Tensor, place: Tensor) -> None:
        """Store a tensor in a view of a buffer that has the tensor's loops, or one for each axis."""
        target = place.cut(cuts_of(tensor.sizes))
        assert target is not None and target.sizes == tensor.sizes
        nodes = tensor.nodes or ((self.node,) if self.node else ())
        for kernel in self._kernels(widened(_storing(tensor, target), self.machine.lanes, self.copy)):
            stages = [] if self.in_loop else winograd.staged(kernel, nodes, self)
            self.program.steps += stages or [Stage((kernel,), nodes)]

    @contextmanager
    def looping(self) -> Iterator[list[Kernel]]:
        """Keep the kernels of the block out of the program, and put them in a list."""
        before, kernels = (self.program.steps, self._copies, self.in_loop), list[Kernel]()
        self.program.steps, self._copies, self.in_loop = [], dict(self._copies), True
        yield kernels
        kernels += [kernel for step in self.program.steps if isinstance(step, Stage) for kernel in step.kernels]
        self.program.steps, self._copies, self.in_loop = before

    def _kernels(self, kernel: Kernel) -> list[Kernel]:
        """Store a reduction or a gather on its own, where what follows it would get the wrong vectors, or it would."""
        [store] = kernel.stores
        gathers = any(part.op == "load" and part.args for part in accessors(store.args))
        if (first := kernel.reduction or (store.args[0] if gathers else None)) is None:
            return [kernel]
        loops = Loops(kernel.sizes, kernel.stores)
        lanes = loops.lanes(self.machine)
        is_whole = all(stream.is_even(lanes.loop) or stream.packable for stream in loops.streams)
        if lanes.loop is not None and lanes.width == self.machine.lanes and is_whole:
            return [kernel]
        totals = Tensor((math.prod(kernel.sizes),), kernel.sizes, first)
        place = allocated(totals, self.order_for(totals))
        rest = moved(store, lambda access: access, {first: place.expr})
        apart = [_storing(totals, place), Kernel(kernel.sizes, (rest,))]
        cost = sum(Loops(each.sizes, each.stores).lanes(self.machine).cost for each in apart)
        cost += _KERNEL + _PASS * count_of(kernel.sizes) / self.machine.lanes
        return apart if cost < lanes.cost else [kernel]

    def order_for(self, tensor: Tensor) -> list[int]:
        """Return a tensor's loops in the order in which they are best stored."""
        return memory_order(tensor.sizes, tensor.expr, self.machine)

    def copy(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """Store a tensor as its own dtype, by default in the order in which it is best computed."""
        key = tensor.expr, tensor.sizes, tuple(self.order_for(tensor) if order is None else order)
        if key not in self._copies:
            self._copies[key] = allocated(tensor, key[2])
            self.write(tensor, self._copies[key])
        return self._copies[key]._replace(shape=tensor.shape)

    def rearranged(self, weights: Tensor, order: Sequence[int]) -> Tensor:
        """Return a view of a constant as a constant of its own, whose loops lie in some order."""
        access = weights.expr.detail
        sizes, strides = (tuple(each[loop] for loop in order) for each in (weights.sizes, access.strides))
        if any(map(varies, (access.offset, *sizes, *strides))):
            return weights
        type_ = TensorType(sizes, weights.expr.dtype)
        constant = self.constants.of_view("view", access._replace(strides=strides), sizes, type_, np.asarray)
        return placed(self.buffer_of(constant), weights, order)

    def store(self, tensor: Tensor) -> Tensor:
        """Store a tensor unless it is plain, in a byte for each element if a coding allows."""
        return tensor if is_plain(tensor.expr) or is_weights(tensor.expr) else self.copy_narrow(tensor)

    def copy_narrow(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        if (coding := coding_of([tensor.expr])) is None:
            return self.copy(tensor, order)
        return coding.decoded(self.copy(coding.encoded(tensor), order))

    def without_reduction(self, tensor: Tensor) -> Tensor:
        return self.store(tensor) if reduce_in(tensor.expr) else tensor

    def row_major(self, tensor: Tensor) -> Tensor:
        """Store a tensor so that each axis is one loop."""
        return self.copy(tensor, range(len(tensor.sizes))).joined()

    def as_array(self, tensor: Tensor) -> Array:
        """Return a tensor in a form that NumPy can take."""
        expr, size = tensor.expr, tensor.size * tensor.expr.dtype.itemsize
        whole = expr.op == "load" and not expr.args and same(expr.detail.buffer.size, size)
        if not whole or expr.detail != placed(expr.detail.buffer, tensor).expr.detail:
            last = len(tensor.shape) - 1
            if reduce_in(expr) and self.axis_order(tensor)[-1:] not in ([], [last]):
                # What a product shuffles is put in order first, so that whole vectors can be transposed.
                tensor = self.with_single_loops(tensor, [last])
            expr = self.row_major(tensor).expr
        return Array(expr.detail.buffer, tensor.shape, expr.dtype)

    def reshape(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        result = tensor.reshaped(shape) or self.row_major(tensor).reshaped(shape)
        assert result is not None
        return result

    def with_single_loops(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        """Return a tensor in which each of some axes has at most one loop."""
        for result in (tensor, tensor.joined()):
            if all(len(result.axes()[axis]) <= 1 for axis in axes):
                return result
        walks = tensor.axes()
        order = [walk.loop or 0 for axis in self.axis_order(tensor) for walk in walks[axis]]
        return self.copy_narrow(tensor, order).joined()

    def axis_order(self, tensor: Tensor) -> list[int]:
        """Return a tensor's axes in the order in which they are best stored, where each is to stay whole."""
        places = {loop: place for place, loop in enumerate(self.order_for(tensor))}
        innermost = [max((places[walk.loop or 0] for walk in walks), default=-1) for walks in tensor.axes()]
        return sorted(range(len(innermost)), key=innermost.__getitem__)

    def together(self, tensors: Sequence[Tensor], shape: tuple[int, ...]) -> list[Tensor]:
        """Broadcast tensors to a shape, and give them the same loops and at most one reduction between them."""
        kept: Expr | None = None
        aligned = self._aligned([self.store(t) if t.size < math.prod(shape) else t for t in tensors], shape)
        # The last reduction stays, since its operands are the most likely to be in the cache.
        for at in reversed(range(len(aligned))):
            reduction = reduce_in(aligned[at].expr)
            kept = kept or reduction
            if reduction not in (None, kept):
                aligned[at] = self.store(aligned[at])
        return aligned

    def _aligned(self, tensors: Sequence[Tensor], shape: tuple[int, ...]) -> list[Tensor]:
        for prepare in (lambda tensor: tensor, Tensor.joined, lambda t: self.with_single_loops(t, range(len(t.shape)))):
            wide = [prepare(tensor).broadcast(shape) for tensor in tensors]
            cuts = set().union(*(cuts_of(tensor.sizes) for tensor in wide))
            if len(aligned := [*filter(None, (tensor.cut(cuts) for tensor in wide))]) == len(wide):
                break
        return aligned
