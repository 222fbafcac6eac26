"""Ops that write elements at indices from data. A negative index counts from the end; one out of range is an error."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, Late, Shape, TensorType, Value, field, rules
from opreg_ops.helpers import formulas
from opreg_ops.helpers.dtypes import is_float, sum_dtype
from opreg_ops.helpers.formulas import scalar
from opreg_ops.helpers.gradients import chain, was_picked
from opreg_ops.helpers.indexing import check_element_indices, tuple_slices_shape, with_indexed_contents
from opreg_ops.helpers.traits import set_pattern, trait_of
from opreg_ops.kernels import index
from opreg_ops.tensor.gathering import broadcast_coordinates, indexed_positions, indexed_shape
from opreg_ops.tensor.phrases import coordinates, index_grids

# fmt: off
__all__ = [
    "IndexPutAttrs", "ScatterElementsAttrs", "ScatterNDAttrs", "SparseToDenseAttrs",
    "index_put", "scatter_elements", "scatter_nd", "sparse_to_dense",
]
# fmt: on


def _check_updates(reduction: index.Reduction, data: TensorType, updates: TensorType) -> None:
    rules.same_dtype(data=data, updates=updates)
    if reduction in ("min", "max"):
        rules.check_dtype(data, f'with reduction "{reduction}", data', "real", "bool")
    elif reduction == "mean":
        rules.check_dtype(data, 'with reduction "mean", data', "number")


class ScatterElementsAttrs(Attrs, type_key="relax.attrs.ScatterElementsAttrs"):
    """Attributes of scatter_elements."""

    axis: int = field(default=0, doc="The axis that the indices run along.")
    reduction: index.Reduction = field(
        default="update",
        doc='How updates combine with the old element. "update" keeps the last; "mean" weighs them all alike.',
    )


def infer_scatter_elements(
    attrs: ScatterElementsAttrs, data: TensorType, indices: TensorType, updates: TensorType
) -> TensorType:
    _check_updates(attrs.reduction, data, updates)
    check_element_indices(data, indices, attrs.axis)
    rules.check_shape(updates, "updates", indices.shape)
    if attrs.reduction != "update":
        return data
    return with_indexed_contents(data, scatter_elements, attrs, data, indices, updates)


@opreg.register_op(
    "scatter_elements",
    attrs=ScatterElementsAttrs,
    infer=infer_scatter_elements,
    arguments={
        "indices": "Of data's rank, and no larger than data on the other axes.",
        "updates": "A value for each index.",
    },
    mirrors=["relax.scatter_elements", "relax.attrs.ScatterElementsAttrs", "relay.attrs.ScatterElementsAttrs"],
)
def scatter_elements(
    attrs: ScatterElementsAttrs, data: np.ndarray, indices: np.ndarray, updates: np.ndarray
) -> np.ndarray:
    """Change one element for each index: along axis 0, `out[indices[i, j], j] = updates[i, j]`."""
    positions = index.element_positions(data.shape, indices, attrs.axis)
    return index.scatter(data, positions, data.ndim, updates, attrs.reduction)


@scatter_elements.register_decomposition
def _(attrs: ScatterElementsAttrs, data: Value, indices: Value, updates: Value) -> Value | None:
    per_axis = index_grids(indices.shape)
    per_axis[attrs.axis] = indices
    places = coordinates(per_axis, indices.shape)
    if attrs.reduction != "mean":
        return scatter_nd(data, places, updates, reduction=attrs.reduction)
    if data.dtype.kind == "c":
        # No op divides complex numbers.
        return None
    wide = np.float64 if is_float(data) else sum_dtype(data.dtype)
    old, new = data.astype(wide), updates.astype(wide)
    totals = scatter_nd(old, places, new, reduction="add")
    counts = scatter_nd(ops.ones_like(old), places, ops.ones_like(new), reduction="add")
    return (totals / counts).astype(data.dtype)


class ScatterNDAttrs(Attrs, type_key="relax.attrs.ScatterNDAttrs"):
    """Attributes of scatter_nd."""

    reduction: Literal["update", "add", "mul", "min", "max"] = field(
        default="update", doc='How updates combine with the old slice. "update" keeps the last.'
    )


def infer_scatter_nd(attrs: ScatterNDAttrs, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
    _check_updates(attrs.reduction, data, updates)
    if (shape := tuple_slices_shape(data, indices)) is not None:
        rules.check_shape(updates, "updates", shape)
    if attrs.reduction != "update":
        return data
    return with_indexed_contents(data, scatter_nd, attrs, data, indices, updates)


@opreg.register_op(
    "scatter_nd",
    attrs=ScatterNDAttrs,
    infer=infer_scatter_nd,
    arguments={
        "indices": "Its last axis holds coordinates on the leading axes of data.",
        "updates": "A slice for each tuple of coordinates.",
    },
    mirrors=["relax.scatter_nd", "relax.attrs.ScatterNDAttrs", "relay.attrs.ScatterNDAttrs"],
    examples=[Example(TensorType((8, 3), "int32"), TensorType((4, 1), "int64"), TensorType((4, 3), "int32"))],
)
def scatter_nd(attrs: ScatterNDAttrs, data: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """Change the slice that each tuple of coordinates points to."""
    return index.scatter(data, index.tuple_positions(data.shape, indices), indices.shape[-1], updates, attrs.reduction)


class IndexPutAttrs(Attrs, type_key="relax.attrs.IndexPutAttrs"):
    """Attributes of index_put."""

    accumulate: bool = field(default=False, doc="Add the values to the old elements. If false, the last value stays.")


def infer_index_put(
    attrs: IndexPutAttrs, data: TensorType, indices: Sequence[TensorType], values: TensorType
) -> TensorType:
    rules.same_dtype(data=data, values=values)
    rules.check_broadcasts_to(values.shape, indexed_shape(data, indices), "values")
    return data


@opreg.register_op(
    "index_put",
    attrs=IndexPutAttrs,
    infer=infer_index_put,
    arguments={
        "indices": "A tensor for each leading axis of data. They broadcast together.",
        "values": "What to write. It broadcasts to the indexed part.",
    },
    mirrors=["relax.index_put", "relax.attrs.IndexPutAttrs"],
    examples=[Example(TensorType((8, 8), "int8"), [TensorType((3,), "int64")] * 2, TensorType((3,), "int8"))],
)
def index_put(attrs: IndexPutAttrs, data: np.ndarray, indices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Return a copy of a tensor after NumPy's `data[i, j] = values`."""
    positions = indexed_positions(data.shape, indices)
    return index.scatter(data, positions, len(indices), values, "add" if attrs.accumulate else "update")


@index_put.register_decomposition
def _(attrs: IndexPutAttrs, data: Value, indices: Sequence[Value], values: Value) -> Value:
    places = broadcast_coordinates(indices)
    updates = ops.broadcast_to(values, shape=places.shape[:-1] + data.shape[len(indices) :])
    return scatter_nd(data, places, updates, reduction="add" if attrs.accumulate else "update")


class SparseToDenseAttrs(Attrs, type_key="relay.attrs.SparseToDenseAttrs"):
    """Attributes of sparse_to_dense."""

    output_shape: Late[Shape] = field(ge=0, doc="The result's shape.")


@opreg.composite(
    "sparse_to_dense",
    attrs=SparseToDenseAttrs,
    arguments={
        "sparse_indices": "A row of coordinates for each value. Into a vector, a vector or a scalar will do.",
        "sparse_values": "A value for each row, or one for all. Of two for one place, the last stays.",
        "default_value": "The scalar for all other places, or else 0.",
    },
    mirrors=["relay.sparse_to_dense", "relay.attrs.SparseToDenseAttrs"],
    examples=[Example(TensorType((3, 2), "int32"), TensorType((3,), "float32"), output_shape=(8, 9))],
)
def sparse_to_dense(
    attrs: SparseToDenseAttrs, sparse_indices: Value, sparse_values: Value, default_value: Value | None = None
) -> Value:
    """Build a tensor from the coordinates and values of some elements."""
    default = scalar(0, sparse_values.dtype) if default_value is None else default_value
    rules.check_dtype(sparse_indices.type, "sparse_indices", "integer")
    rules.same_dtype(sparse_values=sparse_values.type, default_value=default.type)
    rules.check_rank(sparse_indices.type, "sparse_indices", 0, 1, 2)
    rules.check_rank(default.type, "default_value", 0)
    dense = ops.full(default, shape=attrs.output_shape)
    count, depth = (*sparse_indices.shape, 1, 1)[:2]
    rules.same_dim(depth, dense.ndim, "the number of coordinates and the length of output_shape")
    rules.check_broadcasts_to(sparse_values.shape, [count], "sparse_values")
    return scatter_nd(dense, sparse_indices.reshape(count, dense.ndim), ops.broadcast_to(sparse_values, shape=[count]))


@trait_of("flops", scatter_elements, scatter_nd)
def _(
    attrs: ScatterElementsAttrs | ScatterNDAttrs, data: TensorType, indices: TensorType, updates: TensorType
) -> DimLike | None:
    if attrs.reduction == "update":
        return 0
    return updates.size if updates.has_rank else None


@scatter_nd.register_gradient
def _(
    attrs: ScatterNDAttrs, incoming: Value, result: Value, data: Value, indices: Value, updates: Value
) -> tuple[Value, int, Value]:
    read = partial(ops.gather_nd, index_rank=data.ndim - (updates.ndim - indices.ndim + 1))

    def combined(old: Value, new: Value, reduction: Literal["add", "mul", "max"]) -> Value:
        return scatter_nd(old, indices, new, reduction=reduction)

    if attrs.reduction == "add":
        return incoming, 0, read(incoming, indices)
    if attrs.reduction == "update":
        turns = 1 + formulas.indices(updates.type.size).reshape(updates.shape)
        last = combined(ops.zeros_like(data, dtype="int64"), turns, "max")
        return ops.where(last == 0, incoming, 0), 0, ops.where(read(last, indices) == turns, read(incoming, indices), 0)
    if attrs.reduction == "mul":
        # The slope is the product of the other factors, which the result cannot give where an update is 0.
        zero = updates == 0
        divisors = ops.where(zero, 1, updates)
        other_zeros = read(combined(ops.zeros_like(data), zero.astype(data.dtype), "add"), indices) > zero.astype(
            data.dtype
        )
        others = ops.where(other_zeros, 0, read(combined(data, divisors, "mul"), indices) / divisors)
        return chain(incoming, combined(ops.ones_like(data), updates, "mul")), 0, chain(read(incoming, indices), others)
    stays, wins = was_picked(data, result), was_picked(updates, read(result, indices))
    share = incoming / combined(stays.astype(data.dtype), wins.astype(data.dtype), "add")
    return ops.where(stays, share, 0), 0, ops.where(wins, read(share, indices), 0)


set_pattern("opaque", scatter_elements, scatter_nd, index_put, sparse_to_dense)
