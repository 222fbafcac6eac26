"""Phrases that this namespace's decompositions share, and the simplest counts of arithmetic."""

from collections.abc import Sequence

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, TensorType, Value, rules
from opreg_ops.helpers.formulas import along, indices


def index_grids(shape: Sequence[DimLike]) -> list[Value]:
    """Return the indices along each axis, shaped to broadcast to `shape`."""
    return [along(indices(size), axis, len(shape)) for axis, size in enumerate(shape)]


def coordinates(per_axis: Sequence[Value], shape: Sequence[DimLike]) -> Value:
    """Broadcast a tensor of indices for each axis to `shape`, and stack them as gather_nd and scatter_nd take them."""
    return ops.stack([ops.broadcast_to(index.astype("int64"), shape=shape) for index in per_axis], axis=-1)


def one_for_each_result(attrs: Attrs, *types: TensorType) -> DimLike | None:
    """Count the flops of an elementwise op that hardware has, however long its decomposition is."""
    if not all(tensor.has_rank for tensor in types):
        return None
    return opreg.dim_product(rules.broadcast_shapes(*(tensor.shape for tensor in types)))
