"""Checks of quantised tensors' scales and zero points, and the phrases of their decompositions."""

import math

import numpy as np

import opreg
import opreg_ops as ops
from opreg import TensorType, Value, rules
from opreg_ops.helpers.dtypes import finite_range
from opreg_ops.helpers.formulas import along, widen
from opreg_ops.helpers.op_types import Tensor


def check_channels(data: TensorType, axis: int, **parameters: TensorType) -> None:
    """Require that each parameter has one entry, or one for each index of an axis of the data."""
    for name, parameter in parameters.items():
        if parameter.rank > 1 or data.rank == 0:
            check_single(**{name: parameter})
        elif opreg.prove_eq(parameter.size, 1) is False:
            size = data.shape[rules.axis(axis, data.rank)]
            wanted = f"1 entry, or {size} for axis {axis}"
            rules.require(opreg.prove_eq(parameter.size, size), f"{name} needs {wanted}, got {parameter.size}")


def check_single(**parameters: TensorType) -> None:
    """Require that each parameter has one entry."""
    for name, parameter in parameters.items():
        shape = rules.format_shape(parameter.shape)
        rules.require(opreg.prove_eq(parameter.size, 1), f"{name} needs one entry, got shape {shape}")


def on_channels(parameter: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a parameter that passed `check_channels` to broadcast against data of this rank."""
    single = parameter.ndim != 1 or parameter.shape == (1,) or not -rank <= axis < rank
    return parameter.reshape(()) if single else along(parameter, axis, rank)


def less_zero_point(data: Tensor, zero_point: Tensor, axis: int, dtype: np.dtype | str = "int64") -> Tensor:
    """Return integers less their zero point, in a dtype."""
    steps: Tensor = data.astype(dtype) - on_channels(zero_point, axis, data.ndim).astype(dtype)
    return steps


def saturated(values: Value, dtype: np.dtype) -> Value:
    """Convert to a dtype, stopping at its finite limits. As in TVM, NaN becomes the largest integer."""
    low, high = finite_range(dtype)
    values = widen(values)
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = ops.where(ops.isnan(values), high, values)
    return ops.clip(values, min=low, max=high).astype(dtype)


def round_ties_away(values: Value) -> Value:
    """Round floats to whole numbers as C's `round` does."""
    whole = ops.trunc(values)
    return ops.where(abs(values - whole) >= 0.5, whole + ops.sign(values), whole)


def times_fixed_point(data: Value, multiplier: Value, shift: Value, *, ties_away: bool = False) -> Value:
    """Return `data * multiplier * 2**(shift - 31)` as int64, rounded once; ties go up, or away from zero."""
    product = data.astype("int64") * multiplier.astype("int64")
    dropped_bits = 31 - shift.astype("int64")
    nudged = product - (product < 0).astype("int64") if ties_away else product
    # Keeping one more bit and adding 1 to it cannot overflow, as adding half of the divisor can.
    rounded = ((nudged >> ops.clip(dropped_bits - 1, min=0, max=63)) + 1) >> 1
    return ops.where(dropped_bits > 0, rounded, product)


def rescaled(steps: Value, scale: Value, new_scale: Value, *, ties_away: bool = False) -> Value:
    """Multiply integers by `scale / new_scale`, held as a 31-bit fraction and a power of two."""
    ratio = scale.astype("float64") / new_scale.astype("float64").reshape(())
    size = ops.where(ratio == 0, 1.0, abs(ratio))
    # The logarithm may round across a whole number, so the power next to it settles the exponent.
    nearest = ops.round(ops.log(size) / math.log(2))
    shift = ops.where(size >= 2.0**nearest, nearest + 1, nearest)
    return times_fixed_point(steps, round_ties_away(ratio * 2.0 ** (31 - shift)), shift, ties_away=ties_away)
