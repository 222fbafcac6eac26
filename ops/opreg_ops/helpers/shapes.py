"""The types that broadcasting and reducing give."""

from collections.abc import Sequence

import numpy as np

import opreg
from opreg import DimLike, TensorType, rules


def broadcast_type(dtype: np.dtype, first: TensorType, *others: TensorType) -> TensorType:
    """Return the type to which tensors broadcast. Their ranks may be unknown."""
    shapes = [other.shape for other in others if other.shape != first.shape and other.shape != ()]
    if not shapes and first.dtype == dtype and first.contents is None:
        return first
    if not first.has_rank or None in shapes:
        return TensorType(None, dtype)
    return TensorType(rules.broadcast_shapes(first.shape, *shapes), dtype)


def distinct_axes(axes: Sequence[int], x: TensorType) -> tuple[int, ...]:
    """Return axes as they are given, less those that name an earlier one again."""
    if not x.has_rank:
        return tuple(axes)
    if not rules.known(axes):
        return tuple(axes[: x.rank or 1])
    first: dict[int, int] = {}
    for axis in axes:
        first.setdefault(rules.axis(axis, x.rank), axis)
    return tuple(first.values())


def may_repeat(axes: Sequence[int]) -> bool:
    """Say whether only a run can tell how many different axes these are."""
    return len(axes) > 1 and not rules.known(axes)


def reduced_axes(axis: Sequence[int] | None, exclude: bool, rank: int) -> tuple[int, ...]:
    """Return the axes that a reduction's attributes select, counted from the front and sorted."""
    if axis is None and exclude:
        raise opreg.InvalidValueError("exclude needs a list of axes to keep, but axis is None")
    listed = rules.axes(axis, rank)
    return tuple(sorted(set(range(rank)).difference(listed) if exclude else listed))


def reduced_shape(shape: Sequence[DimLike], axes: Sequence[int], keepdims: bool) -> tuple[DimLike, ...]:
    """Return what is left of a shape."""
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keepdims or axis not in axes)


def reduced_type(x: TensorType, axis: Sequence[int] | None, keepdims: bool, exclude: bool = False) -> TensorType:
    """Return the type of a reduction. Its rank is known even if the axes are not."""
    if axis is None or rules.known(axis):
        axes = reduced_axes(axis, exclude, x.rank)
        return TensorType(reduced_shape(x.shape, axes, keepdims), x.dtype)
    listed = len(axis)
    rules.require(listed <= x.rank, f"axis lists {listed} axes, but x has rank {x.rank}")
    if keepdims:
        return TensorType([1 if dim == 1 else opreg.unknown_dim() for dim in x.shape], x.dtype)
    return TensorType([opreg.unknown_dim() for _ in range(listed if exclude else x.rank - listed)], x.dtype)
