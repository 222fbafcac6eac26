"""What shape rules check of indices and of the dtypes that hold them."""

from typing import Any

import numpy as np

import opreg
from opreg import Attrs, DimLike, TensorType, rules

INDEX_DTYPES = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64", "float32", "float64")
"""The dtypes that a result made of positions or counts can have."""


def check_holds(dtype: np.dtype[Any], largest: DimLike) -> None:
    """Require that one of `INDEX_DTYPES` holds every whole number up to `largest`."""
    limit = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max
    if opreg.prove_le(largest, limit) is False:
        raise opreg.InvalidValueError(f"dtype {dtype.name} cannot hold {largest}")


def with_indexed_contents(
    result: TensorType, op: opreg.AnyOp, attrs: Attrs, data: TensorType, indices: TensorType, *others: TensorType
) -> TensorType:
    """Give a gather's or a scatter's result the contents that known indices move. A bad index is left to the run."""
    if indices.contents is None or not all(isinstance(entry, int) for entry in indices.contents):
        return result
    known = np.array(indices.contents, indices.dtype).reshape(indices.shape)
    try:
        return rules.move_contents(result, lambda first, *rest: op.compute(attrs, first, known, *rest), data, *others)
    except opreg.DataIndexError:
        return result


def check_element_indices(data: TensorType, indices: TensorType, axis: int) -> int:
    """Check indices that pick single elements along an axis, and return that axis counted from the front."""
    rules.check_dtype(indices, "indices", "integer")
    axis = rules.axis(axis, data.rank)
    rules.check_rank(indices, "indices", data.rank)
    for at, (used, size) in enumerate(zip(indices.shape, data.shape)):
        if at != axis:
            rules.require(opreg.prove_le(used, size), f"axis {at} of indices is {used}, but data has only {size}")
    return axis


def tuple_slices_shape(data: TensorType, indices: TensorType, batch_dims: int = 0) -> list[DimLike] | None:
    """Return the shape of the slices that coordinate tuples pick, or None if their length is not known."""
    rules.check_dtype(indices, "indices", "integer")
    rules.check_rank(indices, "indices", at_least=batch_dims + 1)
    *outer, depth = indices.shape
    fits = opreg.prove_le(batch_dims + depth, data.rank)
    rules.require(fits, f"indices has {depth} coordinates after {batch_dims} batch axes, but data has rank {data.rank}")
    for at in range(batch_dims):
        outer[at] = rules.same_dim(data.shape[at], outer[at], f"the sizes of batch axis {at} in data and indices")
    return [*outer, *data.shape[batch_dims + depth :]] if isinstance(depth, int) else None
