"""NumPy's basic indexing of a graph value, as slices and changes of rank."""

from types import EllipsisType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from opreg.base.errors import ArgumentError, DataIndexError, brief
from opreg.registry.catalog import get_op
from opreg.shapes.algebra import dim_or
from opreg.shapes.bounds import prove_le
from opreg.shapes.dims import Dim, DimLike

if TYPE_CHECKING:
    from opreg.graph.values import Value

Index: TypeAlias = int | np.integer | Dim | slice | EllipsisType | None

_PAST_ANY_END = 2**63 - 1


def indexed(value: "Value", key: tuple[Index, ...]) -> "Value":
    """Return `value[key]`."""
    entries = _one_for_each_axis(key, value.ndim)
    old = [entry for entry in entries if entry is not None]
    kept = [entry for entry in entries if entry is None or isinstance(entry, slice)]
    bounds: dict[int, tuple[DimLike, DimLike, DimLike]] = {}
    for axis, (entry, size) in enumerate(zip(old, value.shape)):
        if not isinstance(entry, slice):
            bounds[axis] = _one_cell(entry, size, axis)
        elif any(part is not None for part in (entry.start, entry.stop, entry.step)):
            bounds[axis] = _bounds(entry, size)
    if bounds:
        begin, end, strides = zip(*bounds.values())
        value = get_op("strided_slice").node(value, axes=tuple(bounds), begin=begin, end=end, strides=strides)
    if dropped := tuple(axis for axis, entry in enumerate(old) if not isinstance(entry, slice)):
        value = get_op("squeeze").node(value, axis=dropped)
    if added := tuple(axis for axis, entry in enumerate(kept) if entry is None):
        value = get_op("expand_dims").node(value, axis=added)
    return value


def _one_for_each_axis(key: tuple[Index, ...], rank: int) -> list[DimLike | slice | None]:
    for entry in key:
        if isinstance(entry, bool) or not isinstance(entry, int | np.integer | Dim | slice | EllipsisType | None):
            raise ArgumentError(
                f"a value is indexed by integers, dims, slices, None and ..., got {brief(entry)}; "
                "the ops take, gather_nd and index_tensor index by tensors"
            )
    used = sum(entry is not None and entry is not ... for entry in key)
    if used > rank or key.count(...) > 1:
        raise DataIndexError(f"the index {brief(key)} does not fit a tensor of rank {rank}")
    entries: list[DimLike | slice | None] = []
    for entry in key if ... in key else (*key, ...):
        if isinstance(entry, EllipsisType):
            entries += [slice(None)] * (rank - used)
        else:
            entries.append(int(entry) if isinstance(entry, np.integer) else entry)
    return entries


def _one_cell(index: DimLike, size: DimLike, axis: int) -> tuple[DimLike, DimLike, int]:
    if prove_le(-size, index) is False or prove_le(index + 1, size) is False:
        raise DataIndexError(f"the index {index} is out of range for axis {axis}, of size {size}")
    # After the last cell, which -1 stands for, comes the end and not 0.
    return index, (dim_or(index + 1, _end(size)) if prove_le(index, -1) else index + 1), 1


def _end(size: DimLike) -> DimLike:
    """Return a bound for the end of an axis. An integer size would not follow the graph to other shapes."""
    return size if isinstance(size, Dim) else _PAST_ANY_END


def _bounds(part: slice, size: DimLike) -> tuple[DimLike, DimLike, DimLike]:
    step = 1 if part.step is None else part.step
    first, past = (0, _end(size)) if step > 0 else (-1, -_end(size) - 1)
    return first if part.start is None else part.start, past if part.stop is None else part.stop, step
