"""Ops that read elements at indices from data. A negative index counts from the end; one out of range is an error."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, TensorType, Value, field, rules
from opreg_ops.helpers.formulas import move_axes
from opreg_ops.helpers.gradients import moved_back
from opreg_ops.helpers.indexing import check_element_indices, tuple_slices_shape, with_indexed_contents
from opreg_ops.helpers.traits import set_pattern, trait_of
from opreg_ops.kernels import index
from opreg_ops.tensor.phrases import coordinates

# fmt: off
__all__ = [
    "GatherElementsAttrs", "GatherNDAttrs", "TakeAttrs", "gather_elements", "gather_nd", "index_tensor", "take",
]
# fmt: on


class TakeAttrs(Attrs, type_key="relax.attrs.TakeAttrs"):
    """Attributes of take."""

    axis: int | None = field(default=None, doc="The axis to index. None flattens the tensor first.")
    mode: Literal["fast", "clip", "wrap", "nan"] = field(
        default="fast",
        doc='What an index outside [0, size) does. "fast" counts a negative one from the end and refuses the rest; '
        "the others take the nearest end, take it modulo the size, or give NaN.",
    )
    batch_dims: int = field(default=0, doc="How many leading axes x and indices share. Negative counts on indices.")


def _take_axes(attrs: TakeAttrs, rank: int, index_rank: int) -> tuple[int, int]:
    axis = rules.axis(attrs.axis or 0, rank)
    batch = attrs.batch_dims + index_rank * (attrs.batch_dims < 0)
    fits = 0 <= batch <= min(axis, index_rank)
    rules.require(fits, f"batch_dims {attrs.batch_dims} does not fit axis {axis} and indices of rank {index_rank}")
    return axis, batch


def infer_take(attrs: TakeAttrs, x: TensorType, indices: TensorType) -> TensorType:
    rules.check_dtype(indices, "indices", "integer")
    if attrs.mode == "nan":
        rules.check_dtype(x, 'with mode "nan", x', "float", "complex")
    shape = [x.size] if attrs.axis is None else list(x.shape)
    axis, batch = _take_axes(attrs, len(shape), indices.rank)
    for at in range(batch):
        shape[at] = rules.same_dim(shape[at], indices.shape[at], f"the sizes of batch axis {at} in x and indices")
    shape[axis : axis + 1] = indices.shape[batch:]
    return with_indexed_contents(TensorType(shape, x.dtype), take, attrs, x, indices)


@opreg.register_op(
    "take", attrs=TakeAttrs, infer=infer_take, mirrors=["relax.take", "relax.attrs.TakeAttrs", "relay.attrs.TakeAttrs"]
)
def take(attrs: TakeAttrs, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Pick slices along an axis, which the axes of `indices` replace."""
    x = x.reshape(-1) if attrs.axis is None else x
    axis, batch = _take_axes(attrs, x.ndim, indices.ndim)
    size = x.shape[axis]
    shape = x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :]
    wide = indices.astype(np.uint64 if indices.dtype == np.uint64 else np.int64, copy=False)
    if attrs.mode == "nan":
        x = np.concatenate([x, np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), np.nan, x.dtype)], axis)
        picked = np.where((wide < 0) | (wide >= size), size, wide)
    elif attrs.mode == "fast" or size == 0:
        picked = index.checked_indices(indices, size)
    else:
        picked = wide % size if attrs.mode == "wrap" else np.clip(wide, 0, size - 1)
    picked = np.asarray(picked, np.int64)
    if batch == 0 and not (x.flags.c_contiguous and x.flags.aligned):
        # np.take would copy all of x first.
        return np.ascontiguousarray(x[(slice(None),) * axis + (picked.ravel(),)]).reshape(shape)
    if batch == 0:
        return np.take(x, picked.ravel(), axis).reshape(shape)
    count, between, after = (math.prod(part) for part in (x.shape[:batch], x.shape[batch:axis], x.shape[axis + 1 :]))
    spread = picked.reshape(count, 1, math.prod(indices.shape[batch:]), 1)
    return np.take_along_axis(x.reshape(count, between, x.shape[axis], after), spread, 2).reshape(shape)


@trait_of("implies", take)
def _(attrs: TakeAttrs, x: TensorType, indices: TensorType) -> list[tuple[DimLike, DimLike]]:
    size = x.size if attrs.axis is None else x.shape[attrs.axis]
    known = [at for at in indices.contents or () if isinstance(at, int) and attrs.mode == "fast"]
    return [(max(at + 1, -at), size) for at in known]


class GatherElementsAttrs(Attrs, type_key="relax.attrs.GatherElementsAttrs"):
    """Attributes of gather_elements."""

    axis: int = field(default=0, doc="The axis that the indices run along.")


def infer_gather_elements(attrs: GatherElementsAttrs, data: TensorType, indices: TensorType) -> TensorType:
    check_element_indices(data, indices, attrs.axis)
    result = TensorType(indices.shape, data.dtype)
    return with_indexed_contents(result, gather_elements, attrs, data, indices)


@opreg.register_op(
    "gather_elements",
    attrs=GatherElementsAttrs,
    infer=infer_gather_elements,
    arguments={"indices": "Of data's rank, and no larger than data on the other axes."},
    mirrors=["relax.gather_elements", "relax.attrs.GatherElementsAttrs", "relay.gather", "relay.attrs.GatherAttrs"],
)
def gather_elements(attrs: GatherElementsAttrs, data: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Pick one element for each index: along axis 0, `out[i, j] = data[indices[i, j], j]`."""
    return index.gather(data, index.element_positions(data.shape, indices, attrs.axis), data.ndim)


@gather_elements.register_decomposition
def _(attrs: GatherElementsAttrs, data: Value, indices: Value) -> Value:
    rows, places = (move_axes(x, [attrs.axis], [-1]) for x in (data, indices))
    shape = (*places.shape[:-1], rows.shape[-1])
    if rows.shape != shape:
        rows = rows[tuple(slice(size) for size in shape)].reshape(shape)
    return move_axes(gather_nd(rows, places[..., None], batch_dims=data.ndim - 1), [-1], [attrs.axis])


class GatherNDAttrs(Attrs, type_key="relax.attrs.GatherNDAttrs"):
    """Attributes of gather_nd."""

    batch_dims: int = field(default=0, ge=0, doc="How many leading axes data and indices share.")
    index_rank: int | None = field(
        default=None, ge=0, doc="The size of the last axis of indices, which fixes the rank where that is symbolic."
    )


def infer_gather_nd(attrs: GatherNDAttrs, data: TensorType, indices: TensorType) -> TensorType:
    if attrs.index_rank is not None and indices.rank:
        depth = rules.same_dim(attrs.index_rank, indices.shape[-1], "index_rank and the last size of indices")
        indices = TensorType((*indices.shape[:-1], depth), indices.dtype, indices.contents)
    result = TensorType(tuple_slices_shape(data, indices, attrs.batch_dims), data.dtype)
    return with_indexed_contents(result, gather_nd, attrs, data, indices)


@opreg.register_op(
    "gather_nd",
    attrs=GatherNDAttrs,
    infer=infer_gather_nd,
    arguments={"indices": "Its last axis holds coordinates on the axes of data that follow the batch axes."},
    mirrors=["relax.gather_nd", "relax.attrs.GatherNDAttrs", "relay.attrs.GatherNDAttrs"],
)
def gather_nd(attrs: GatherNDAttrs, data: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Pick the slice that each tuple of coordinates points to."""
    positions = index.tuple_positions(data.shape, indices, attrs.batch_dims)
    return index.gather(data, positions, attrs.batch_dims + indices.shape[-1])


def indexed_shape(data: TensorType, indices: Sequence[TensorType]) -> tuple[DimLike, ...]:
    """Return the shape of `data[tuple(indices)]`."""
    rules.require(1 <= len(indices) <= data.rank, f"indices needs 1 to {data.rank} tensors, got {len(indices)}")
    for at, tensor in enumerate(indices):
        rules.check_dtype(tensor, f"indices[{at}]", "integer")
    return rules.broadcast_shapes(*(tensor.shape for tensor in indices)) + data.shape[len(indices) :]


def indexed_positions(shape: Sequence[int], indices: Sequence[np.ndarray]) -> np.ndarray:
    """Return the flat positions, over a shape's leading axes, that one tensor of indices for each points to."""
    checked = [index.checked_indices(tensor, shape[at], f"indices[{at}]") for at, tensor in enumerate(indices)]
    return index.flat_positions(checked, shape[: len(indices)], np.broadcast_shapes(*(c.shape for c in checked)))


def infer_index_tensor(attrs: Attrs, data: TensorType, indices: Sequence[TensorType]) -> TensorType:
    return TensorType(indexed_shape(data, indices), data.dtype)


@opreg.register_op(
    "index_tensor",
    infer=infer_index_tensor,
    arguments={"indices": "A tensor for each leading axis of data. They broadcast together."},
    mirrors=["relax.index_tensor"],
    examples=[Example(TensorType((8, 8, 2), "float32"), [TensorType((2, 1), "int64"), TensorType((3,), "int32")])],
)
def index_tensor(attrs: Attrs, data: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    """Index the leading axes with tensors, as NumPy's `data[i, j]` does."""
    return index.gather(data, indexed_positions(data.shape, indices), len(indices))


def broadcast_coordinates(indices: Sequence[Value]) -> Value:
    """Return the coordinates that a tensor of indices for each leading axis spells out."""
    return coordinates(indices, rules.broadcast_shapes(*(tensor.shape for tensor in indices)))


@index_tensor.register_decomposition
def _(attrs: Attrs, data: Value, indices: Sequence[Value]) -> Value:
    return gather_nd(data, broadcast_coordinates(indices))


@take.register_gradient
def _(attrs: TakeAttrs, incoming: Value, result: Value, x: Value, indices: Value) -> tuple[Value, int]:
    return ops.grad.take_backward(incoming, x, indices, **attrs.field_values()), 0


@gather_nd.register_gradient
def _(attrs: GatherNDAttrs, incoming: Value, result: Value, data: Value, indices: Value) -> tuple[Value, int]:
    axes = attrs.batch_dims + (int(indices.shape[-1]) if attrs.index_rank is None else attrs.index_rank)
    return moved_back(incoming, data, lambda places: gather_nd(places, indices, **attrs.field_values()), axes), 0


set_pattern("injective", take, gather_elements, gather_nd, index_tensor)
