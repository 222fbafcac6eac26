"""Holds numbers in a byte each, as products like them: integers of a small range, and such integers times a scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg_llvm.arithmetic import FLOAT32, INT32, UINT8, apply, cast, const, fits
from opreg_llvm.ir import Bounds, Expr
from opreg_llvm.sizes import varies


class Coding(NamedTuple):
    """A byte b stands for `b + offset`, times any scale."""

    dtype: np.dtype[Any]
    offset: int
    scale: Expr | None

    def encoded(self, expr: Expr) -> Expr:
        steps = expr if self.scale is None else (scaled_integers(expr) or [const(0, INT32)])[0]
        return cast(apply("subtract", cast(steps, INT32), self.offset), UINT8)

    def decoded(self, byte: Expr) -> Expr:
        steps = cast(apply("add", cast(byte, INT32), self.offset), self.dtype)
        return steps if self.scale is None else apply("multiply", steps, self.scale)


def coding_of(exprs: Sequence[Expr]) -> Coding | None:
    """Return a coding that holds every value of some expressions of one dtype, if there is one."""
    dtype = exprs[0].dtype
    if dtype.kind == "i":
        return _coding(dtype, [expr.bounds for expr in exprs], None)
    # Padding adds zeros, which any positive scale holds.
    others = [expr for expr in exprs if expr is not const(0, FLOAT32)] if dtype == FLOAT32 else []
    parts = [found for found in map(scaled_integers, others) if found]
    scales = {scale for _, scale in parts}
    if len(parts) < len(others) or len(scales) != 1 or (scale := scales.pop()).op != "const":
        return None
    bounds = [steps.bounds for steps, _ in parts] + [(0, 0)] * (len(others) < len(exprs))
    return _coding(dtype, bounds, scale) if scale.bounds and scale.detail > 0 else None


def _coding(dtype: np.dtype[Any], bounds: Sequence[Bounds], scale: Expr | None) -> Coding | None:
    ends = [end for pair in bounds if pair is not None for end in pair]
    if len(ends) < 2 * len(bounds) or any(map(varies, ends)):
        return None
    low, high = min(ends), max(ends)
    return Coding(dtype, low, scale) if high - low < 256 and fits((low, high), INT32) else None


def scaled_integers(expr: Expr) -> tuple[Expr, Expr] | None:
    """Return the integers and the scale of what a dequantiser gives."""
    if expr.op != "multiply" or expr.dtype != FLOAT32 or expr.args[0].op != "cast":
        return None
    steps = expr.args[0].args[0]
    is_small = steps.dtype.kind in "iu" and fits(steps.bounds, np.dtype("int16"))
    return (cast(steps, INT32), expr.args[1]) if is_small else None
