"""The shape of a padded tensor, and the phrases that pad one."""

from collections.abc import Sequence
from typing import Literal

import opreg
import opreg_ops as ops
from opreg import DimLike, Value, rules
from opreg_ops.helpers.formulas import Size, at_least, indices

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


def pad_with_copies(x: Value, widths: Sequence[tuple[Size, Size]], mode: Mode) -> Value:
    """Crop each axis by its negative widths, and continue what is left with copies of its own cells."""
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths)):
        if all(isinstance(width, int) and width == 0 for width in (before, after)):
            continue
        first = at_least(-before, 0)
        kept = size - first - at_least(-after, 0)
        cells = indices(size + before + after) - at_least(before, 0)
        x = ops.take(x, first + _copied_cells(cells, kept, mode), axis=axis)
    return x


def _copied_cells(cells: Value, size: Size, mode: Mode) -> Value:
    """Return the cell of an axis that each cell, inside it or not, is a copy of."""
    if mode == "edge":
        return ops.minimum(ops.maximum(cells, 0), size - 1)
    if mode == "wrap":
        return cells % at_least(size, 1)
    period = at_least(2 * size if mode == "symmetric" else 2 * size - 2, 1)
    mirrored = -1 - cells if mode == "symmetric" else -cells
    return ops.minimum(cells % period, mirrored % period)
