"""Elementwise ops of two tensors, which broadcast as in NumPy and need one dtype."""

import math
import operator
from collections.abc import Callable

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, TensorType, Value, dim_max, dim_min, prove_eq, prove_le, rules
from opreg_ops.helpers.dtypes import is_float
from opreg_ops.helpers.formulas import rounded_once, widen
from opreg_ops.helpers.gradients import chain, set_piecewise_constant, was_picked
from opreg_ops.helpers.op_types import BinaryOp
from opreg_ops.helpers.shapes import broadcast_type
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.blockwise import BLOCK
from opreg_ops.kernels.elementwise import ONE_PASS, elementwise, fast_maximum, fast_minimum, truncated_quotient
from opreg_ops.tensor.phrases import one_for_each_result

# fmt: off
__all__ = [
    "add", "atan2", "bitwise_and", "bitwise_or", "bitwise_xor", "divide", "equal", "floor_divide", "floor_mod",
    "floor_quotient", "greater", "greater_equal", "left_shift", "less", "less_equal", "log_add_exp", "logical_and",
    "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "not_equal", "power", "right_shift",
    "subtract",
]
# fmt: on

_OnDims = Callable[[DimLike, DimLike], DimLike | None]
_ORDERED, _BITS = ("real", "bool"), ("integer", "bool")


def _binary(
    name: str,
    doc: str,
    function: Callable[..., object],
    on_dims: _OnDims | None = None,
    dtypes: tuple[str, ...] = ("real",),
    result: np.dtype | None = None,
    size: int = BLOCK,
) -> BinaryOp[[], Attrs]:
    def infer(attrs: Attrs, x1: TensorType, x2: TensorType) -> TensorType:
        if x1.dtype != x2.dtype:
            rules.same_dtype(x1=x1, x2=x2)
        rules.check_dtype(x1, "x1", *dtypes)
        if x1.shape == x2.shape and x1.contents is None and result is None:
            return x1
        output = broadcast_type(x1.dtype if result is None else result, x1, x2)
        return rules.map_contents(output, on_dims, x1, x2) if on_dims and x1.contents else output

    @opreg.register_op(name, infer=infer, doc=doc, mirrors=[f"relax.{name}"], unknown_rank=True)
    def compute(attrs: Attrs, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        return elementwise(function, x1, x2, dtype=result, size=size)

    return compute


def _comparison(name: str, symbol: str, function: np.ufunc, on_dims: _OnDims) -> BinaryOp[[], Attrs]:
    doc = f"Say where `x1 {symbol} x2`. It is {'true' if symbol == '!=' else 'false'} where either is NaN."
    return _binary(name, doc, function, on_dims, _ORDERED, np.dtype(bool))


def _dividing(on_floats: Callable[..., object], on_integers: Callable[..., object]) -> Callable[..., object]:
    def function(x1: np.ndarray, x2: np.ndarray, out: np.ndarray) -> object:
        if x1.dtype.kind == "f":
            return on_floats(x1, x2, out=out)
        if not x2.all():
            raise opreg.InvalidValueError("x2 holds a 0, and integers cannot be divided by it")
        return on_integers(x1, x2, out=out)

    return function


def _shifting(shift: np.ufunc) -> Callable[..., object]:
    def function(x1: np.ndarray, x2: np.ndarray, out: np.ndarray) -> object:
        if x2.min() < 0:
            raise opreg.InvalidValueError(f"x2 needs shifts of at least 0, got {x2.min()}")
        return shift(x1, x2, out=out)

    return function


def _floored_quotient(x1: np.ndarray, x2: np.ndarray, out: np.ndarray) -> None:
    # TVM floors the rounded quotient, so 1 by 0.1 is 10, where NumPy's floor_divide gives 9.
    np.floor(np.divide(x1, x2, out=out), out=out)


def _power(x1: np.ndarray, x2: np.ndarray, out: np.ndarray) -> None:
    if x2.size == 1 and x2.item() in (2, 3):
        # Norms and GELU are exported with these, and pow() is many times slower.
        np.multiply(x1, x1, out=out)
        if x2.item() == 3:
            out *= x1
    elif x1.dtype.kind == "i" and (inverse := x2 < 0).any():
        if (inverse & (x1 == 0)).any():
            raise opreg.InvalidValueError("x1 holds an integer 0 where x2 is negative, which divides by 0")
        np.power(x1, np.where(inverse, x2 & 1, x2), out=out)
        out *= ~inverse | (x1 == 1) | (x1 == -1)
    elif x1.dtype.kind == "f" and (is_half := x2 == 0.5).any():
        # NumPy may take a square root, which differs from the power at minus infinity and at -0.0.
        np.power(np.where(is_half & ((x1 == -np.inf) | (x1 == 0)), abs(x1), x1), x2, out=out)
    else:
        np.power(x1, x2, out=out)


def _truncated(a: DimLike, b: DimLike) -> DimLike:
    if b < 0:
        a, b = -a, -b
    return dim_max(a, 0) // b - dim_max(-a, 0) // b


def _remainder(a: DimLike, b: DimLike) -> DimLike:
    return dim_max(a, 0) % abs(b) - dim_max(-a, 0) % abs(b)


def _raised(a: DimLike, b: DimLike) -> DimLike | None:
    # Higher powers of a polynomial have too many terms to be of use.
    return a**b if isinstance(b, int) and 0 <= b <= (64 if isinstance(a, int) else 4) else None


def _differ(a: DimLike, b: DimLike) -> bool | None:
    same = prove_eq(a, b)
    return None if same is None else not same


add = _binary("add", "Add two tensors.", np.add, operator.add, size=ONE_PASS)
subtract = _binary("subtract", "Subtract x2 from x1.", np.subtract, operator.sub, size=ONE_PASS)
multiply = _binary("multiply", "Multiply two tensors.", np.multiply, operator.mul, size=ONE_PASS)
divide = _binary(
    "divide",
    "Divide x1 by x2. Integers stay integers, rounded toward zero.",
    _dividing(np.divide, truncated_quotient),
    _truncated,
    size=ONE_PASS,
)
floor_divide = _binary(
    "floor_divide", "Divide x1 by x2 and round down.", _dividing(_floored_quotient, np.floor_divide), operator.floordiv
)
mod = _binary("mod", "Return the remainder of x1 by x2, with the sign of x1.", _dividing(np.fmod, np.fmod), _remainder)
floor_mod = _binary(
    "floor_mod", "Return the remainder of x1 by x2, with the sign of x2.", _dividing(np.mod, np.mod), operator.mod
)
power = _binary("power", "Raise x1 to the power x2. Integers stay integers, rounded toward zero.", _power, _raised)
maximum = _binary("maximum", "Return the larger of x1 and x2, or NaN if either is.", fast_maximum, dim_max, _ORDERED)
minimum = _binary("minimum", "Return the smaller of x1 and x2, or NaN if either is.", fast_minimum, dim_min, _ORDERED)
atan2 = _binary("atan2", "Return the angle of the point (x2, x1), from -pi to pi.", np.arctan2, dtypes=("float",))
log_add_exp = _binary(
    "log_add_exp", "Return `log(exp(x1) + exp(x2))`, without overflow.", np.logaddexp, dtypes=("float",)
)

equal = _comparison("equal", "==", np.equal, prove_eq)
not_equal = _comparison("not_equal", "!=", np.not_equal, _differ)
less = _comparison("less", "<", np.less, lambda a, b: prove_le(a + 1, b))
less_equal = _comparison("less_equal", "<=", np.less_equal, prove_le)
greater = _comparison("greater", ">", np.greater, lambda a, b: prove_le(b + 1, a))
greater_equal = _comparison("greater_equal", ">=", np.greater_equal, lambda a, b: prove_le(b, a))

logical_and = _binary("logical_and", "Say where both are true.", np.logical_and, dim_min, ("bool",))
logical_or = _binary("logical_or", "Say where either is true.", np.logical_or, dim_max, ("bool",))
logical_xor = _binary("logical_xor", "Say where just one is true.", np.logical_xor, _differ, ("bool",))

bitwise_and = _binary("bitwise_and", "Keep the bits that are set in both.", np.bitwise_and, dtypes=_BITS)
bitwise_or = _binary("bitwise_or", "Keep the bits that are set in either.", np.bitwise_or, dtypes=_BITS)
bitwise_xor = _binary("bitwise_xor", "Keep the bits that are set in just one.", np.bitwise_xor, dtypes=_BITS)
left_shift = _binary(
    "left_shift",
    "Shift x1 left by x2 bits. Bits that leave the dtype are lost, so a shift by its width or more gives 0.",
    _shifting(np.left_shift),
    dtypes=("integer",),
)
right_shift = _binary(
    "right_shift",
    "Shift x1 right by x2 bits, keeping the sign. A shift by the dtype's width or more gives 0 or -1.",
    _shifting(np.right_shift),
    dtypes=("integer",),
)


def _signs_differ(remainder: Value, divisor: Value) -> Value:
    return ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0))


def _has_minus_sign(x: Value) -> Value:
    """Say where a float is negative or -0.0."""
    return (x < 0) | (1 / x < 0)


@floor_divide.register_decomposition
@rounded_once
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    if is_float(x1):
        return ops.floor(x1 / x2)
    rounded_up = _signs_differ(mod(x1, x2), x2)
    return x1 / x2 - rounded_up.astype(x1.dtype)


@opreg.composite("floor_quotient", unknown_rank=True)
def floor_quotient(attrs: Attrs, x1: Value, x2: Value) -> Value:
    """Return NumPy's `x1 // x2` of floats, which goes with the remainder `floor_mod`.

    It rounds down the exact quotient, and `floor_divide` the rounded one. So 1 by 0.1 is 9 here, and 10 there.
    """
    rules.check_dtype(x1.type, "x1", "float")
    dtype = rules.same_dtype(x1=x1.type, x2=x2.type)
    x1, x2 = widen(x1), widen(x2)
    remainder = mod(x1, x2)
    nearly_whole = (x1 - remainder) / x2 - _signs_differ(remainder, x2).astype(x1.dtype)
    return ops.where(x2 == 0, x1 / x2, ops.round(nearly_whole)).astype(dtype)


@floor_mod.register_decomposition
@rounded_once
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    remainder = mod(x1, x2)
    return ops.where(_signs_differ(remainder, x2), remainder + x2, remainder)


@atan2.register_decomposition
@rounded_once
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    # Two zeros or two infinities have no quotient.
    slope = ops.where(abs(x1) == abs(x2), ops.sign(abs(x1)), abs(x1 / x2))
    acute = ops.atan(slope)
    angle = ops.where(_has_minus_sign(x2), math.pi - acute, acute)
    return ops.where(_has_minus_sign(x1), -angle, angle)


@log_add_exp.register_decomposition
@rounded_once
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    # Two like infinities have no difference.
    gap = ops.where(x1 == x2, 0, abs(x1 - x2))
    return maximum(x1, x2) + ops.onnx.log1p(ops.exp(-gap))


@not_equal.register_decomposition
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    return ~equal(x1, x2)


@greater.register_decomposition
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    return less(x2, x1)


@greater_equal.register_decomposition
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    return less_equal(x2, x1)


@logical_and.register_decomposition
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    return bitwise_and(x1, x2)


@logical_or.register_decomposition
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    return bitwise_or(x1, x2)


@logical_xor.register_decomposition
def _(attrs: Attrs, x1: Value, x2: Value) -> Value:
    return bitwise_xor(x1, x2)


@add.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    return incoming, incoming


@subtract.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    return incoming, -incoming


@multiply.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    return chain(incoming, x2), chain(incoming, x1)


@divide.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    share = chain(widen(incoming), 1 / widen(x2))
    return share, -chain(share, widen(result))


@mod.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    return incoming, chain(incoming, ops.round((result - x1) / x2))


@power.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    # At a base of 0, a factor of 0 meets an infinite one.
    return chain(incoming, chain(x1 ** (x2 - 1), x2)), chain(incoming, chain(result, ops.log(x1)))


@maximum.register_gradient
@minimum.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    share = ops.where(x1 == x2, incoming / 2, incoming)
    return ops.where(was_picked(x1, result), share, 0), ops.where(was_picked(x2, result), share, 0)


@atan2.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    incoming, x1, x2 = widen(incoming), widen(x1), widen(x2)
    squared = x1 * x1 + x2 * x2
    return chain(incoming, x2 / squared), chain(incoming, -x1 / squared)


@log_add_exp.register_gradient
def _(attrs: Attrs, incoming: Value, result: Value, x1: Value, x2: Value) -> tuple[Value, Value]:
    return chain(incoming, ops.sigmoid(x1 - x2)), chain(incoming, ops.sigmoid(x2 - x1))


set_piecewise_constant(floor_divide, floor_quotient, equal, not_equal, less, less_equal, greater, greater_equal)

set_pattern("broadcast", add, subtract, multiply, divide, floor_divide, mod, floor_mod, power, maximum, minimum)
set_pattern("broadcast", atan2, log_add_exp, equal, not_equal, less, less_equal, greater, greater_equal)
set_pattern("broadcast", logical_and, logical_or, logical_xor, bitwise_and, bitwise_or, bitwise_xor)
set_pattern("broadcast", left_shift, right_shift, floor_quotient)
set_trait("rounding", "exact", maximum, minimum, mod, equal, less, less_equal)
set_trait("rounding", "once", add, subtract, multiply)
set_trait("rounding", "function", divide, power)
set_trait("flops", one_for_each_result, floor_divide, floor_quotient, floor_mod, atan2, not_equal)
set_trait("commutative", True, add, multiply, maximum, minimum, log_add_exp, equal, not_equal)
set_trait("commutative", True, logical_and, logical_or, logical_xor, bitwise_and, bitwise_or, bitwise_xor)
