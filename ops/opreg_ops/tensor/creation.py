"""Ops that make a tensor from a shape and a few numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Dim, DimLike, DType, Late, OptionalDType, Shape, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import cast, typed_scalar, working_dtype
from opreg_ops.helpers.formulas import along, indices, scalar
from opreg_ops.helpers.op_types import NullaryOp, P, UnaryOp
from opreg_ops.helpers.traits import flops_of, set_pattern
from opreg_ops.tensor.phrases import checked_scalar, no_arithmetic

# fmt: off
__all__ = [
    "ArangeAttrs", "FullAttrs", "HammingWindowAttrs", "InitAttrs", "OneHotAttrs", "ZerosAttrs",
    "arange", "full", "full_like", "hamming_window", "one_hot", "ones", "ones_like", "zeros", "zeros_like",
]
# fmt: on


_INIT = ["relax.attrs.InitAttrs", "relay.attrs.InitOpAttrs"]
_FILL_VALUE = {"fill_value": "A scalar, which is cast to the result's dtype."}


class InitAttrs(Attrs, type_key="relax.attrs.InitAttrs"):
    """Attributes of the ops that fill the shape of another tensor."""

    dtype: OptionalDType = field(default=None, doc="The result's dtype. None takes that of x.")


class FullAttrs(Attrs):
    """Attributes of full."""

    shape: Late[Shape] = field(ge=0, doc="The result's shape.")
    dtype: OptionalDType = field(default=None, doc="The result's dtype. None takes that of fill_value.")


class ZerosAttrs(Attrs):
    """Attributes of zeros and ones."""

    shape: Late[Shape] = field(ge=0, doc="The result's shape.")
    dtype: DType = field(doc="The result's dtype.")


def dtype_or(dtype: np.dtype[Any] | None, other: TensorType | np.ndarray | Value) -> np.dtype[Any]:
    """Return a dtype, or another tensor's for None."""
    return other.dtype if dtype is None else dtype


def _filled(shape: tuple[DimLike, ...], dtype: np.dtype[Any], entry: DimLike | None) -> TensorType:
    result = TensorType(shape, dtype)
    return TensorType(shape, dtype, [entry] * int(result.size)) if result.can_hold_contents else result


def _infer_fill(shape: tuple[DimLike, ...], dtype: np.dtype[Any], fill_value: TensorType) -> TensorType:
    rules.check_rank(fill_value, "fill_value", 0)
    if fill_value.dtype.kind == "c" and dtype.kind != "c":
        raise opreg.DTypeError(f"a complex fill_value does not fit in {dtype.name}")
    return _filled(shape, dtype, fill_value.contents[0] if fill_value.contents else None)


def infer_full(attrs: FullAttrs, fill_value: TensorType) -> TensorType:
    return _infer_fill(attrs.shape, dtype_or(attrs.dtype, fill_value), fill_value)


@opreg.register_op("full", attrs=FullAttrs, infer=infer_full, arguments=_FILL_VALUE, mirrors=["relax.full", *_INIT])
def full(attrs: FullAttrs, fill_value: np.ndarray) -> np.ndarray:
    """Fill a shape with one value."""
    return np.full([int(size) for size in attrs.shape], cast(fill_value, dtype_or(attrs.dtype, fill_value)))


def infer_full_like(attrs: InitAttrs, x: TensorType, fill_value: TensorType) -> TensorType:
    return _infer_fill(x.shape, dtype_or(attrs.dtype, x), fill_value)


@opreg.register_op(
    "full_like", attrs=InitAttrs, infer=infer_full_like, arguments=_FILL_VALUE, mirrors=["relax.full_like", *_INIT]
)
def full_like(attrs: InitAttrs, x: np.ndarray, fill_value: np.ndarray) -> np.ndarray:
    """Fill a tensor's shape with one value."""
    return np.full(x.shape, cast(fill_value, dtype_or(attrs.dtype, x)))


@full_like.register_decomposition
def _(attrs: InitAttrs, x: Value, fill_value: Value) -> Value:
    return full(fill_value, shape=x.shape, dtype=dtype_or(attrs.dtype, x))


def _constant_op(name: str, value: int, cls: Callable[P, ZerosAttrs]) -> NullaryOp[P, ZerosAttrs]:
    def infer(attrs: ZerosAttrs) -> TensorType:
        return _filled(attrs.shape, attrs.dtype, value)

    @opreg.register_op(
        name, attrs=cls, infer=infer, doc=f"Fill a shape with {name}.", mirrors=[f"relax.{name}", *_INIT]
    )
    def op(attrs: ZerosAttrs) -> np.ndarray:
        return np.full([int(size) for size in attrs.shape], value, attrs.dtype)

    @op.register_decomposition
    def _(attrs: ZerosAttrs) -> Value:
        return full(scalar(value, attrs.dtype), shape=attrs.shape)

    return op


def _constant_like_op(name: str, value: int, cls: Callable[P, InitAttrs]) -> UnaryOp[P, InitAttrs]:
    def infer(attrs: InitAttrs, x: TensorType) -> TensorType:
        return _filled(x.shape, dtype_or(attrs.dtype, x), value)

    @opreg.register_op(
        f"{name}_like",
        attrs=cls,
        infer=infer,
        doc=f"Fill a tensor's shape with {name}.",
        mirrors=[f"relax.{name}_like", *_INIT],
    )
    def op(attrs: InitAttrs, x: np.ndarray) -> np.ndarray:
        return np.full(x.shape, value, dtype_or(attrs.dtype, x))

    @op.register_decomposition
    def _(attrs: InitAttrs, x: Value) -> Value:
        return full(scalar(value, dtype_or(attrs.dtype, x)), shape=x.shape)

    return op


# The classes are arguments so that a type checker learns each op's keywords.
zeros, zeros_like = _constant_op("zeros", 0, ZerosAttrs), _constant_like_op("zeros", 0, InitAttrs)
ones, ones_like = _constant_op("ones", 1, ZerosAttrs), _constant_like_op("ones", 1, InitAttrs)


def _default_dtype(dtype: np.dtype[Any] | None, *numbers: object) -> np.dtype[Any]:
    if dtype is not None:
        return dtype
    whole = all(n.dtype.kind in "iu" if isinstance(n, Value) else type(n) in (int, Dim) for n in numbers)
    return np.dtype("int64" if whole else "float32")


class ArangeAttrs(Attrs):
    """Attributes of arange."""

    start: Late[DimLike | float] = field(doc="The first value. Without end, the limit of a count from 0.")
    end: Late[DimLike | float | None] = field(default=None, doc="The limit, which is left out.")
    step: Late[DimLike | float] = field(default=1, doc="The difference between neighbours. It cannot be 0.")
    dtype: OptionalDType = field(default=None, doc="The result's dtype. None is int64 for integers, else float32.")


def _progression(attrs: ArangeAttrs) -> tuple[Any, Any, DimLike]:
    """Return the first value, the step and the number of values."""
    given = (0, attrs.start, attrs.step) if attrs.end is None else (attrs.start, attrs.end, attrs.step)
    numbers: list[Any] = [int(n) if isinstance(n, float) and n.is_integer() and abs(n) < 2**53 else n for n in given]
    start, end, step = numbers
    if step == 0 or any(isinstance(n, float) and not math.isfinite(n) for n in numbers):
        raise opreg.InvalidValueError(f"start, end and step must be finite, and step not 0, got {given}")
    if all(isinstance(n, int | Dim) for n in numbers):
        return start, step, opreg.dim_max(opreg.ceil_div(end - start, step), 0)
    if not rules.known(*numbers):
        return start, step, opreg.unknown_dim()
    return start, step, math.ceil(min(max((end - start) / step, 0), 2**63))


def infer_arange(attrs: ArangeAttrs) -> TensorType:
    start, step, count = _progression(attrs)
    result = TensorType(
        [count], _default_dtype(attrs.dtype, attrs.start, 0 if attrs.end is None else attrs.end, attrs.step)
    )
    rules.check_dtype(result, "the result", "real")
    if result.can_hold_contents and isinstance(start, int | Dim) and isinstance(step, int | Dim):
        return TensorType(result.shape, result.dtype, [start + at * step for at in range(int(count))])
    return result


@opreg.register_op(
    "arange",
    attrs=ArangeAttrs,
    infer=infer_arange,
    mirrors=["relax.arange", "relax.attrs.InitAttrs", "relay.attrs.ArangeAttrs"],
)
def arange(attrs: ArangeAttrs) -> np.ndarray:
    """Return evenly spaced values. Each is `start + i * step`, rounded once, so errors do not add up."""
    start, step, count = _progression(attrs)
    dtype = infer_arange(attrs).dtype
    for at in (0, int(count) - 1) if count else ():
        typed_scalar(start + at * step, dtype, "every value")
    return np.asarray(np.arange(int(count)) * step + start, dtype)


class HammingWindowAttrs(Attrs):
    """Attributes of hamming_window."""

    window_size: Late[DimLike] = field(ge=0, doc="The number of values.")
    periodic: bool = field(doc="Leave out the last value of a symmetric window that is one longer.")
    alpha: float = field(doc="The constant term, 0.54 for Hamming's window and 0.5 for Hann's.")
    beta: float = field(doc="The cosine's weight, 0.46 for Hamming's window and 0.5 for Hann's.")
    dtype: DType = field(dtypes=["float32", "float64", "float16", "bfloat16"], doc="The result's dtype.")


def infer_hamming_window(attrs: HammingWindowAttrs) -> TensorType:
    return TensorType([attrs.window_size], attrs.dtype)


@opreg.register_op(
    "hamming_window",
    attrs=HammingWindowAttrs,
    infer=infer_hamming_window,
    mirrors=["relax.hamming_window", "relax.attrs.InitAttrs"],
)
def hamming_window(attrs: HammingWindowAttrs) -> np.ndarray:
    """Return `alpha - beta * cos(x)` over one turn. A window of one value is 1."""
    size = int(attrs.window_size)
    if size == 1:
        return np.ones(1, attrs.dtype)
    angles = np.linspace(0, 2 * np.pi, size, endpoint=not attrs.periodic)
    return np.asarray(attrs.alpha - attrs.beta * np.cos(angles), attrs.dtype)


@hamming_window.register_decomposition
def _(attrs: HammingWindowAttrs) -> Value:
    dtype = working_dtype(attrs.dtype)
    size = scalar(attrs.window_size, dtype)
    period = size if attrs.periodic else size - 1
    angles = 2 * math.pi * indices(attrs.window_size).astype(dtype) / period
    return ops.where(size > 1, attrs.alpha - attrs.beta * ops.cos(angles), 1).astype(attrs.dtype)


class OneHotAttrs(Attrs):
    """Attributes of one_hot."""

    on_value: Late[int | float | bool] = field(doc="The value at each index.")
    off_value: Late[int | float | bool] = field(doc="The value everywhere else.")
    depth: Late[DimLike] = field(ge=0, doc="The size of the new axis.")
    axis: int = field(default=-1, doc="Where the new axis stands in the result.")
    dtype: OptionalDType = field(default=None, doc="The result's dtype. None is int64 for integers, else float32.")


def infer_one_hot(attrs: OneHotAttrs, indices: TensorType) -> TensorType:
    rules.check_dtype(indices, "indices", "integer")
    shape = list(indices.shape)
    shape.insert(rules.axis(attrs.axis, indices.rank + 1), attrs.depth)
    return TensorType(shape, _default_dtype(attrs.dtype, attrs.on_value, attrs.off_value))


@opreg.register_op(
    "one_hot",
    attrs=OneHotAttrs,
    infer=infer_one_hot,
    mirrors=["relax.one_hot", "relax.attrs.OneHotAttrs", "relay.attrs.OneHotAttrs"],
)
def one_hot(attrs: OneHotAttrs, indices: np.ndarray) -> np.ndarray:
    """Turn each index into a vector that marks its position. An index outside `[0, depth)` marks none."""
    dtype = _default_dtype(attrs.dtype, attrs.on_value, attrs.off_value)
    on, off = typed_scalar(attrs.on_value, dtype, "on_value"), typed_scalar(attrs.off_value, dtype, "off_value")
    return np.where(np.moveaxis(indices[..., None] == np.arange(int(attrs.depth)), -1, attrs.axis), on, off)


@one_hot.register_decomposition
def _(attrs: OneHotAttrs, classes: Value) -> Value:
    dtype = _default_dtype(attrs.dtype, attrs.on_value, attrs.off_value)
    on, off = checked_scalar(attrs.on_value, dtype, "on_value"), checked_scalar(attrs.off_value, dtype, "off_value")
    positions = along(indices(attrs.depth), attrs.axis, classes.ndim + 1)
    return ops.where(ops.expand_dims(classes.astype("int64"), axis=attrs.axis) == positions, on, off)


set_pattern("elementwise", full, full_like, zeros, zeros_like, ones, ones_like, arange, hamming_window)
set_pattern("broadcast", one_hot)
flops_of(full, arange)(no_arithmetic)
