"""Holds numbers in a byte each, as products like them: integers of a small range, and such integers times a scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg_llvm.arithmetic import FLOAT32, INT32, UINT8, apply, cast, const, fits, small_integers
from opreg_llvm.ir import Bounds, Expr, is_scalar, with_loops
from opreg_llvm.lowering.tensors import Tensor
from opreg_llvm.sizes import varies


class Coding(NamedTuple):
    """A byte b stands for `b + offset`, less any zero point or times any scale."""

    dtype: np.dtype[Any]
    offset: int
    scale: Expr | None
    zero: Expr | None = None
    """One that only a run knows, as a dynamic quantiser's."""

    def encoded(self, tensor: Tensor) -> Tensor:
        steps = tensor.expr
        if self.scale is not None:
            steps = (scaled_integers(steps) or [const(0, INT32)])[0]
        elif self.zero is not None:
            steps = steps.args[0] if steps.args else with_loops(self.zero, len(tensor.sizes))
        return tensor._replace(expr=cast(apply("subtract", cast(steps, INT32), self.offset), UINT8))

    def decoded(self, tensor: Tensor) -> Tensor:
        expr = cast(apply("add", cast(tensor.expr, INT32), self.offset), self.dtype)
        if self.scale is not None:
            expr = apply("multiply", expr, self.scale)
        elif self.zero is not None:
            expr = apply("subtract", expr, with_loops(self.zero, len(tensor.sizes)))
        return tensor._replace(expr=expr)


def coding_of(exprs: Sequence[Expr]) -> Coding | None:
    """Return a coding that holds every value of some expressions of one dtype, if there is one."""
    dtype = exprs[0].dtype
    if dtype.kind == "i":
        return _coding(dtype, [expr.bounds for expr in exprs], None) or _with_zero_point(exprs)
    # Padding adds zeros, which any positive scale holds.
    others = [expr for expr in exprs if expr is not const(0, FLOAT32)] if dtype == FLOAT32 else []
    parts = [found for found in map(scaled_integers, others) if found]
    scales = {scale for _, scale in parts}
    if len(parts) < len(others) or len(scales) != 1 or (scale := scales.pop()).op != "const":
        return None
    bounds = [steps.bounds for steps, _ in parts] + [(0, 0)] * (len(others) < len(exprs))
    return _coding(dtype, bounds, scale) if scale.bounds and scale.detail > 0 else None


def _with_zero_point(exprs: Sequence[Expr]) -> Coding | None:
    others = [expr for expr in exprs if expr is not const(0, INT32)]
    zeros = {zero_point_of(expr) for expr in others}
    if len(zeros) != 1 or (zero := zeros.pop()) is None:
        return None
    coding = _coding(INT32, [zero.bounds, *(expr.args[0].bounds for expr in others)], None)
    return coding and coding._replace(zero=zero)


def zero_point_of(expr: Expr) -> Expr | None:
    """Return the one stored byte that an expression takes from all of its integers."""
    if expr.op != "subtract" or expr.dtype != INT32 or (zero := expr.args[1]).op != "cast":
        return None
    [byte] = zero.args
    is_byte = byte.op == "load" and not byte.args and byte.dtype.itemsize == 1
    return with_loops(zero, 0) if is_byte and is_scalar(byte) else None


def _coding(dtype: np.dtype[Any], bounds: Sequence[Bounds], scale: Expr | None) -> Coding | None:
    ends = [end for pair in bounds if pair is not None for end in pair]
    if len(ends) < 2 * len(bounds) or any(map(varies, ends)):
        return None
    low, high = min(ends), max(ends)
    return Coding(dtype, low, scale) if high - low < 256 and fits((low, high), INT32) else None


def scaled_integers(expr: Expr) -> tuple[Expr, Expr] | None:
    """Return the integers and the scale of what a dequantiser gives."""
    if expr.op != "multiply" or expr.dtype != FLOAT32 or (steps := small_integers(expr.args[0])) is None:
        return None
    return steps, expr.args[1]
