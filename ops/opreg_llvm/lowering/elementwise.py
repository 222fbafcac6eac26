"""Lowers the elementwise primitives."""

import math
from collections.abc import Callable
from functools import partial, reduce

import opreg_ops as ops
from opreg import AnyOp, Node
from opreg_llvm.arithmetic import FLOAT16, FLOAT32, FLOAT64, apply, cast, check, clamp, const, where
from opreg_llvm.ir import Expr, reduce_in
from opreg_llvm.lowering.storing import Memory
from opreg_llvm.lowering.table import lowers
from opreg_llvm.lowering.tensors import Tensor


def combined(tensors: list[Tensor], expr: Expr) -> Tensor:
    """Return the tensor of an expression over tensors that have the same loops."""
    leading = sorted(tensors, key=lambda tensor: reduce_in(tensor.expr) is None)
    nodes = tuple(dict.fromkeys(name for tensor in leading for name in tensor.nodes))
    return Tensor(tensors[0].shape, tensors[0].sizes, expr, nodes)


def _elementwise(op: AnyOp, build: Callable[..., Expr], takes: Callable[[Node], bool] = lambda node: True) -> None:
    @lowers(op, takes=takes, fuses=True)
    def _(memory: Memory, node: Node, *operands: Tensor) -> Tensor:
        tensors = memory.together(operands, memory.shape_of(node))
        return combined(tensors, build(*(tensor.expr for tensor in tensors)))


def _dividing(op: str, x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "f":
        return apply(op, x, y)
    by_zero = apply("equal", y, 0)
    # A processor stops the whole process at a division by 0, and at one of the least integer by -1.
    by_minus_one = apply("equal", y, -1) if x.dtype.kind == "i" else by_zero
    result = apply(op, x, where(by_zero, 1, where(by_minus_one, 1, y)))
    if op == "divide":
        result = where(by_minus_one, apply("subtract", 0, x), result)
    return check(apply("bitwise_not", by_zero), result)


def _shifting(op: str, x: Expr, count: Expr) -> Expr:
    bits = 8 * x.dtype.itemsize
    result = apply(op, x, clamp(count, 0, bits - 1))
    if op == "left_shift" or x.dtype.kind == "u":
        result = where(apply("less", count, bits), result, 0)
    return check(apply("less_equal", 0, count), result)


def _sine(x: Expr, offset: float) -> Expr:
    """Return the sine of `x + offset * pi`. In float64, whole turns are taken from any likely angle with no loss."""
    wide = cast(x, FLOAT64)
    whole = apply("round", apply("multiply_add", wide, 1 / math.pi, offset))
    rest = wide
    for part in (math.pi, math.sin(math.pi)):
        rest = apply("multiply_add", apply("subtract", whole, offset), -part, rest)
    half = apply("multiply", whole, 0.5)
    rest = cast(where(apply("equal", apply("floor", half), half), rest, apply("multiply", rest, -1)), FLOAT32)
    square, series = apply("multiply", rest, rest), const(0, FLOAT32)
    for power in range(13, 0, -2):
        series = apply("multiply_add", series, square, (-1) ** (power // 2) / math.factorial(power))
    is_huge = apply("less", 2.0**40, apply("abs", wide))
    return check(apply("bitwise_not", is_huge), cast(apply("multiply", series, rest), x.dtype))


def _quarters(node: Node) -> int | None:
    """Return a power's exponent in quarters, if a few products and square roots give that power."""
    given, dtype = node.operands[1].data, node.outputs[0].dtype
    quarters = 4 * float(given.item()) if given is not None and given.size == 1 and dtype.kind != "b" else 0
    is_small = quarters in (8, 12) or (dtype in (FLOAT16, FLOAT32) and 0 < abs(quarters) <= 32 and quarters % 1 == 0)
    return int(quarters) if is_small else None


@lowers(ops.power, takes=lambda node: _quarters(node) is not None, fuses=True)
def _(memory: Memory, node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    quarters, dtype = _quarters(node) or 0, x.expr.dtype
    base = cast(x.expr, FLOAT64 if quarters not in (8, 12) else FLOAT32 if dtype == FLOAT16 else dtype)
    if quarters % 4:
        # Unlike a root, such a power of minus infinity or of -0.0 is positive.
        base = where(apply("equal", base, -math.inf), math.inf, apply("add", base, 0))
    whole, rest = divmod(abs(quarters), 4)
    factors = [base] * whole
    if rest:
        root = apply("sqrt", base)
        factors += [root] * (rest // 2) + [apply("sqrt", root)] * (rest % 2)
    power = reduce(partial(apply, "multiply"), factors)
    power = power if quarters > 0 else apply("divide", 1, power)
    return x._replace(expr=cast(power, dtype)).broadcast(memory.shape_of(node))


def _rounds_once(node: Node) -> bool:
    return (node.operands[0].dtype, node.outputs[0].dtype) != (FLOAT64, FLOAT16)


@lowers(ops.astype, takes=_rounds_once, fuses=True)
def _(memory: Memory, node: Node, x: Tensor) -> Tensor:
    return x._replace(expr=cast(x.expr, node.outputs[0].dtype))


for _op in (
    *(ops.add, ops.subtract, ops.multiply, ops.maximum, ops.minimum, ops.abs, ops.sqrt, ops.floor, ops.round),
    *(ops.less, ops.less_equal, ops.equal, ops.isnan),
    *(ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.bitwise_not),
):
    _elementwise(_op, partial(apply, _op.name))
for _op in (ops.exp, ops.log, ops.tanh, ops.erf):
    _elementwise(_op, partial(apply, _op.name), lambda node: node.outputs[0].dtype != FLOAT64)
for _op, _offset in ((ops.sin, 0), (ops.cos, 0.5)):
    _elementwise(_op, partial(_sine, offset=_offset), lambda node: node.outputs[0].dtype != FLOAT64)
for _op in (ops.left_shift, ops.right_shift):
    _elementwise(_op, partial(_shifting, _op.name))
_elementwise(ops.divide, partial(_dividing, "divide"))
_elementwise(ops.mod, partial(_dividing, "mod"), lambda node: node.outputs[0].dtype.kind != "f")
_elementwise(ops.where, where)
