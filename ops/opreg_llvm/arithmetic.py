"""Builds expressions. It keeps the bounds of their values, and leaves out or narrows what those allow."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opreg_llvm.ir import Access, Bounds, Expr, Reduction, make
from opreg_llvm.sizes import same, varies
from opreg_ops.helpers.dtypes import integer_range

BOOL, UINT8, INT32, INT64 = map(np.dtype, ("bool", "uint8", "int32", "int64"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
_INT16 = np.dtype("int16")
Operand = Expr | int | float

_TESTS = ("less", "less_equal", "equal", "isnan")
# The extremes of these lie at the corners of their arguments' bounds.
_AT_CORNERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
    "floor": math.floor,
    "round": round,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}
_NARROWABLE = {*_AT_CORNERS, *_TESTS, "bitwise_and", "bitwise_or"}


def fits(bounds: Bounds, dtype: np.dtype[Any]) -> bool:
    """Say whether an integer dtype holds everything within some bounds."""
    low, high = integer_range(dtype)
    return bounds is not None and low <= bounds[0] and bounds[1] <= high


def _within(dtype: np.dtype[Any], bounds: Bounds) -> Bounds:
    """Return the bounds of exact results once they have been wrapped or rounded to a dtype."""
    if dtype.kind != "f":
        return bounds if fits(bounds, dtype) else integer_range(dtype)
    if bounds is None or any(map(varies, bounds)) or not max(map(abs, bounds)) < _largest(dtype):
        return None
    # Integers beyond 2**53 would be rounded twice here.
    return None if max(map(abs, bounds)) > 2**53 else (float(dtype.type(bounds[0])), float(dtype.type(bounds[1])))


@cache
def _largest(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).max)


def const(number: Any, dtype: np.dtype[Any]) -> Expr:
    """Return a number of a dtype. An integer wraps."""
    if dtype.kind == "f":
        number = float(dtype.type(number))
    elif varies(number) and fits((number, number), dtype):
        return make("const", dtype, (), number, (number, number))
    else:
        low, high = integer_range(dtype)
        number = (int(number) - low) % (high - low + 1) + low
    return make("const", dtype, (), number, (number, number) if math.isfinite(number) else None)


def load(access: Access, dtype: np.dtype[Any], bounds: Bounds = None, offset: Expr | None = None) -> Expr:
    """Return a load. `bounds` are those of what was stored, and no address may rest on them."""
    return make("load", dtype, () if offset is None else (offset,), access, _within(dtype, bounds))


def reduce(op: str, sizes: tuple[int, ...], term: Expr) -> Expr:
    """Return the combination of a term over some loops."""
    bounds = term.bounds if op in ("maximum", "minimum") else None
    if op == "add" and term.bounds is not None and term.dtype.kind != "f":
        bounds = term.bounds[0] * math.prod(sizes), term.bounds[1] * math.prod(sizes)
    return make("reduce", term.dtype, (term,), Reduction(op, sizes), _within(term.dtype, bounds))


def check(condition: Expr, value: Expr) -> Expr:
    """Return a value, and fail the run wherever a condition is false."""
    if condition.bounds == (1, 1):
        return value
    return make("check", value.dtype, (condition, value), None, value.bounds)


def where(condition: Expr, chosen: Operand, other: Operand) -> Expr:
    first, second = _typed(chosen, other)
    if condition.op == "const":
        return first if condition.detail else second
    bounds = first.bounds and second.bounds and _hull(*first.bounds, *second.bounds)
    return make("where", first.dtype, (condition, first, second), None, bounds)


def clamp(x: Expr, low: float, high: float) -> Expr:
    return apply("minimum", apply("maximum", x, low), high)


def confined(index: Expr, highest: int) -> Expr:
    """Clamp an index from 0 up, even where its bounds say that there is no need."""
    dtype = index.dtype
    from_zero = make("maximum", dtype, (index, const(0, dtype)), None, integer_range(dtype))
    return make("minimum", dtype, (from_zero, const(highest, dtype)), None, (0, highest))


def apply(op: str, *operands: Operand) -> Expr:
    """Return an operation on operands of one dtype, which Python's numbers take."""
    args = _typed(*operands)
    dtype = args[0].dtype
    if dtype == FLOAT16:
        wide = apply(op, *(cast(arg, FLOAT32) for arg in args))
        return wide if op in _TESTS else cast(wide, FLOAT16)
    if (simpler := _simplified(op, *args)) is not None:
        return simpler
    exact = _exact_bounds(op, args)
    if dtype == INT64 and op in _NARROWABLE and _fits_32_bits(op, args, exact):
        narrow = apply(op, *(cast(arg, INT32) for arg in args))
        return narrow if op in _TESTS else cast(narrow, INT64)
    result = BOOL if op in _TESTS else dtype
    return make(op, result, args, None, _within(result, exact))


def cast(x: Expr, to: DTypeLike) -> Expr:
    """Convert as `astype` does: integers wrap, and floats become integers by truncating and saturating."""
    dtype = np.dtype(to)
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return apply("bitwise_not", apply("equal", x, 0))
    if x.op == "const" and (x.dtype.kind == "f") == (dtype.kind == "f"):
        return const(x.detail, dtype)
    if x.op == "cast" and "f" not in (x.dtype.kind, x.args[0].dtype.kind) and fits(x.args[0].bounds, x.dtype):
        return cast(x.args[0], dtype)
    if FLOAT16 in (x.dtype, dtype) and FLOAT32 not in (x.dtype, dtype):
        return cast(cast(x, FLOAT32), dtype)
    if x.dtype.kind == "f" and dtype.kind != "f":
        return _to_integer(x, dtype)
    return make("cast", dtype, (x,), None, _within(dtype, x.bounds))


def _to_integer(x: Expr, dtype: np.dtype[Any]) -> Expr:
    low, high = integer_range(dtype)
    below_limit = float(np.nextafter(x.dtype.type(high + 1), x.dtype.type(0)))
    number = clamp(where(apply("isnan", x), 0, x), low, below_limit)
    bounds = number.bounds or (low, below_limit)
    # Processors convert to 32 bits best.
    first = INT32 if fits(bounds, INT32) else dtype
    whole = cast(make("cast", first, (number,), None, (int(bounds[0]), int(bounds[1]))), dtype)
    return whole if int(below_limit) == high else where(apply("less", below_limit, x), high, whole)


def _typed(*operands: Operand) -> tuple[Expr, ...]:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Expr))
    return tuple(operand if isinstance(operand, Expr) else const(operand, dtype) for operand in operands)


def _hull(*numbers: Any) -> Bounds:
    return min(numbers), max(numbers)


def _exact_bounds(op: str, args: tuple[Expr, ...]) -> Bounds:
    known = [arg.bounds for arg in args if arg.bounds is not None]
    if len(known) < len(args) or (op.endswith("shift") and not 0 <= known[1][0] <= known[1][1] < 64):
        return None
    if op == "bitwise_and" and min(known[0][0], known[1][0]) >= 0:
        return 0, min(known[0][1], known[1][1])
    if op == "divide" and args[0].dtype.kind == "f" and (known[1][0] > 0 or known[1][1] < 0):
        return _hull(*itertools.starmap(operator.truediv, itertools.product(*known)))
    if op not in _AT_CORNERS or (op.endswith("shift") and any(map(varies, known[1]))):
        return None
    return _hull(*itertools.starmap(_AT_CORNERS[op], itertools.product(*known)))


def _fits_32_bits(op: str, args: tuple[Expr, ...], exact: Bounds) -> bool:
    if op.endswith("shift") and not (args[1].bounds and args[1].bounds[1] < 32):
        return False
    return all(fits(arg.bounds, INT32) for arg in args) and (op not in _AT_CORNERS or fits(exact, INT32))


def _simplified(op: str, x: Expr, y: Expr | None = None, *_: Expr) -> Expr | None:
    is_float = x.dtype.kind == "f"
    if y is None:
        if op == "isnan" and (x.bounds is not None or not is_float):
            return const(False, BOOL)
        if op == "bitwise_not" and x.op == "const":
            return const(~x.detail, x.dtype)
        return x if op in ("floor", "round") and not is_float else None
    if x.op == "const" and y.op != "const" and op in ("add", "multiply", "maximum", "minimum"):
        return apply(op, y, x)
    if x.bounds is not None and y.bounds is not None and (decided := _decided(op, x, y)) is not None:
        return decided
    if y.op != "const":
        return None
    if x.op == "const" and not is_float and op in ("add", "multiply"):
        return const(_AT_CORNERS[op](x.detail, y.detail), x.dtype)
    if same(y.detail, 1) and op in ("multiply", "divide"):
        return x
    if is_float:
        return _of_small_integers(op, x, y.detail)
    if op == "bitwise_and" and same(y.detail, 0):
        return y
    if same(y.detail, 0) and op in ("add", "left_shift", "right_shift"):
        return x
    if op == "subtract":
        return apply("add", x, -y.detail)
    if op == "add" and x.op == "add" and x.args[1].op == "const":
        return apply("add", x.args[0], x.args[1].detail + y.detail)
    return None


def small_integers(x: Expr) -> Expr | None:
    """Return, as int32, the integers that an expression is a cast of, if int16 holds them."""
    if x.op != "cast" or x.args[0].dtype.kind not in "iu" or not fits(x.args[0].bounds, _INT16):
        return None
    return cast(x.args[0], INT32)


def _of_small_integers(op: str, x: Expr, number: float) -> Expr | None:
    """Take a zero point from integers before they become floats."""
    if op != "subtract" or (steps := small_integers(x)) is None:
        return None
    if not (number.is_integer() and fits((number, number), _INT16)):
        return None
    return cast(apply("subtract", steps, int(number)), x.dtype)


def _decided(op: str, x: Expr, y: Expr) -> Expr | None:
    """Return the result of a comparison or a choice that the bounds settle."""
    assert x.bounds is not None and y.bounds is not None
    (x_low, x_high), (y_low, y_high) = x.bounds, y.bounds
    match op:
        case "less" if x_high < y_low or x_low >= y_high:
            return const(x_high < y_low, BOOL)
        case "less_equal" if x_high <= y_low or x_low > y_high:
            return const(x_high <= y_low, BOOL)
        case "equal" if x_high < y_low or x_low > y_high:
            return const(False, BOOL)
        case "maximum" | "minimum" if x_high <= y_low or x_low >= y_high:
            return x if (x_low >= y_high) == (op == "maximum") else y
    return None
