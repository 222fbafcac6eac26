"""The shape of a padded tensor, and the phrases that pad one."""

from collections.abc import Sequence
from typing import Literal

import opreg
import opreg_ops as ops
from opreg import DimLike, Value, rules

Mode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


def padded_shape(shape: Sequence[DimLike], widths: Sequence[Sequence[DimLike]], mode: Mode) -> list[DimLike]:
    """Return a shape with cells added before and after each axis. A negative width crops."""
    rules.require(len(widths) == len(shape), f"data has {len(shape)} axes, but {len(widths)} pairs of widths came")
    for axis, (size, (before, after)) in enumerate(zip(shape, widths)):
        rules.require(opreg.prove_le(0, size + before + after), f"axis {axis} of size {size} is too short to crop")
        left = size + opreg.dim_min(before, 0) + opreg.dim_min(after, 0)
        if mode != "constant" and opreg.prove_le(left, 0) and opreg.prove_le(1, size + before + after):
            raise opreg.ShapeError(f"axis {axis} has no element left to pad with")
    return [size + before + after for size, (before, after) in zip(shape, widths)]


def pad_axis(x: Value, axis: int, before: DimLike, after: DimLike, value: float = 0) -> Value:
    """Add cells of one value before and after one axis, counted from the front."""
    widths = [0, 0] * axis + [before, after] + [0, 0] * (x.ndim - 1 - axis)
    return ops.nn.pad(x, pad_width=widths, pad_value=value)
