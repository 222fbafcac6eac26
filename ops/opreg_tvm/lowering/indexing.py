"""Lowerings of the ops that slice, gather and scatter."""

from itertools import pairwise
from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import DimLike, Node, Value, rules
from opreg_tvm.dims import scalar_tensor
from opreg_tvm.lowering.table import (
    again,
    along,
    cast,
    counting,
    lowers,
    open_fields,
    refuse_if,
    require_known,
    result_shape,
    shaped,
)


def _may_be_negative(indices: Value) -> bool:
    """Say whether indices may count from the end, which makes TVM's kernels read outside the tensor."""
    if indices.data is not None:
        return bool((indices.data < 0).any())
    # This sees through what _from_front makes.
    match node.op.name if (node := indices.producer) else None:
        case "abs" | "argmax" | "argmin" | "argsort" | "nonzero":
            return False
        case "floor_mod" if node:
            return _may_be_negative(node.operands[1])
        case "astype" | "broadcast_to" | "reshape" if node and indices.dtype == np.int64:
            return _may_be_negative(node.operands[0])
    return indices.dtype.kind not in "ub"


def _wrapped(indices: Value, size: Any) -> Any:
    return ops.floor_mod(cast(indices, "int64"), ops.abs(scalar_tensor(size, "int64")))


def _from_front(indices: Value, size: Any) -> Any:
    """Return indices as int64 ones that count from the front."""
    return _wrapped(indices, size) if _may_be_negative(indices) else cast(indices, "int64")


def _is_plain(indices: Value) -> bool:
    return indices.dtype == np.int64 and not _may_be_negative(indices)


@lowers("take")
def take(node: Node, attrs: Any, x: Value, indices: Value) -> Any:
    """TVM needs an axis, and does its arithmetic on indices in their dtype."""
    if attrs.batch_dims and attrs.batch_dims == -indices.type.rank:
        return again(node, batch_dims=0)
    if attrs.axis is None and x.type.rank != 1:
        return again(node, shaped(x, (x.type.size,)), indices)
    if indices.dtype.name not in ("int32", "int64"):
        return again(node, x, cast(indices, "int64"))
    return again(node, mode="wrap") if attrs.mode == "fast" and _may_be_negative(indices) else None


@lowers("gather_elements")
def gather_elements(node: Node, attrs: Any, data: Value, indices: Value) -> Any:
    return None if _is_plain(indices) else again(node, data, _from_front(indices, data.type.shape[attrs.axis]))


def _coordinates(indices: Value, sizes: tuple[DimLike, ...]) -> Any:
    """Count from the front the indices whose last axis runs over some axes of a tensor."""
    sizes = sizes[: int(indices.type.shape[-1])]
    return _from_front(indices, ops.stack([scalar_tensor(size, "int64") for size in sizes]) if sizes else 1)


@lowers("gather_nd")
def gather_nd(node: Node, attrs: Any, data: Value, indices: Value) -> Any:
    """Relay's index_rank only restates the size of the indices' last axis, which the rule has checked."""
    if attrs.index_rank is None and _is_plain(indices):
        return None
    return again(node, data, _coordinates(indices, data.type.shape[attrs.batch_dims :]), index_rank=None)


@lowers("scatter_nd")
def scatter_nd(node: Node, attrs: Any, data: Value, indices: Value, updates: Value) -> Any:
    return again(node, data, _coordinates(indices, data.type.shape), updates) if _may_be_negative(indices) else None


@lowers("index_tensor", "index_put")
def index_lists(node: Node, attrs: Any, data: Value, indices: tuple[Value, ...], *values: Value) -> Any:
    """TVM does not broadcast the values, nor symbolic indices, and it writes single elements alone."""
    shape = rules.broadcast_shapes(*(index.type.shape for index in indices))
    wanted = [shape] * len(indices) + [shape + data.type.shape[len(indices) :]]
    given = [*map(_from_front, indices, data.type.shape), *values]
    given = [x if x.type.shape == full else ops.broadcast_to(x, shape=full) for x, full in zip(given, wanted)]
    if values and (len(indices) < data.type.rank or not shape):
        reduction: Any = "add" if attrs.accumulate else "update"
        return ops.scatter_nd(data, ops.stack(given[:-1], axis=-1), given[-1], reduction=reduction)
    return None if given == [*indices, *values] else again(node, data, given[: len(indices)], *given[len(indices) :])


@lowers("grad.take_backward")
def take_backward(node: Node, attrs: Any, gradient: Value, x: Value, indices: Value) -> Any:
    """TVM's kernel takes no mode, and needs a vector of indices and an axis that counts from the front."""
    refuse_if(attrs.batch_dims or attrs.mode == "nan", 'Relax has no batch_dims and no mode "nan"')
    if attrs.axis is None:
        return shaped(again(node, gradient, ops.flatten(x), indices, axis=0), x.type.shape)
    axis, shape = rules.axis(attrs.axis, x.type.rank), x.type.shape
    if (attrs.mode, attrs.axis, indices.type.rank) == ("fast", axis, 1) and _is_plain(indices):
        return None
    places = shaped(cast(indices, "int64"), (indices.type.size,))
    if attrs.mode == "clip":
        places = ops.clip(places, min=0, max=shape[axis] - 1)
    gradient = shaped(gradient, (*shape[:axis], indices.type.size, *shape[axis + 1 :]))
    return again(node, gradient, x, _wrapped(places, shape[axis]), axis=axis, mode="fast")


@lowers("multinomial_from_uniform")
def signed_rows(node: Node, attrs: Any, weights: Value, samples: Value, rows: Value) -> Any:
    return None if _is_plain(rows) else again(node, weights, samples, _from_front(rows, weights.type.shape[0]))


@lowers("scatter_elements")
def scatter_mean(node: Node, attrs: Any, data: Value, indices: Value, updates: Value) -> Any:
    """TVM averages one update at a time."""
    if attrs.reduction != "mean":
        return None
    wide = "int64" if data.dtype.kind in "iu" else data.dtype
    old, new = cast(data, wide), cast(updates, wide)
    count = again(node, ops.ones_like(old), indices, ops.ones_like(new), reduction="add")
    return cast(again(node, old, indices, new, reduction="add") / count, data.dtype)


@lowers("scatter_elements")
def scatter_part(node: Node, attrs: Any, data: Value, indices: Value, updates: Value) -> Any:
    """TVM's kernel takes it that the indices span the other axes, and its build stalls on symbolic sizes."""
    rank, shape = data.type.rank, indices.type.shape
    axis = rules.axis(attrs.axis, rank)
    spans = all(size == shape[at] for at, size in enumerate(data.type.shape) if at != axis)
    if spans and updates.type.shape == shape and rules.known(shape, data.type.shape):
        plain = axis == attrs.axis and indices.dtype.name in ("int32", "int64")
        return None if plain else again(node, data, cast(indices, "int64"), updates, axis=axis)
    places = [ops.broadcast_to(along(counting(size), at, rank), shape=shape) for at, size in enumerate(shape)]
    places[axis] = cast(indices, "int64")
    if updates.type.shape != shape:
        updates = ops.strided_slice(updates, axes=tuple(range(rank)), begin=(0,) * rank, end=shape)
    return ops.scatter_nd(data, ops.stack(places, axis=-1), updates, reduction=attrs.reduction)


@lowers("reverse_sequence")
def narrow_lengths(node: Node, attrs: Any, x: Value, lengths: Value) -> Any:
    return None if lengths.dtype.name in ("int32", "int64") else again(node, x, cast(lengths, "int64"))


def _place(index: DimLike, size: DimLike, low: int = 0) -> DimLike:
    """Return where a bound of a Python slice lies. Going backwards, `low` is -1."""
    negative = opreg.dim_min(opreg.dim_max(-index, 0), 1)
    return opreg.dim_min(opreg.dim_max(index + size * negative, low), size + low)


@lowers("slice_scatter")
def slice_scatter(node: Node, attrs: Any, x: Value, source: Value) -> Any:
    """TVM neither counts from the end nor clamps."""
    require_known(node)
    axis = rules.axis(attrs.axis, x.type.rank)
    size = x.type.shape[axis]
    if all(opreg.prove_le(0, n) and opreg.prove_le(n, size) for n in (attrs.start, attrs.end)) and rules.known(size):
        return None if axis == attrs.axis else again(node, axis=axis)
    places = counting(source.type.shape[axis]) * scalar_tensor(attrs.step, "int64")
    places = along(places + scalar_tensor(_place(attrs.start, size), "int64"), axis, x.type.rank)
    return ops.scatter_elements(x, ops.broadcast_to(places, shape=source.type.shape), source, axis=axis)


def _sliced_by_run(x: Value, axis: int, begin: Value, end: Value, step: Value) -> Any:
    """Slice one axis as Python does, with bounds that are scalar tensors."""
    size, low = scalar_tensor(x.type.shape[axis], "int64"), ops.clip(step, min=-1, max=0)
    first, last = (
        ops.minimum(ops.maximum(ops.where(ops.less(n, 0), n + size, n), low), size + low) for n in (begin, end)
    )
    count = ops.maximum(-ops.floor_divide(first - last, step), 0)
    return ops.take(x, counting(count) * step + first, axis=axis, mode="clip")


def _entries(vector: Any) -> list[Value]:
    if not isinstance(vector, Value):
        return [scalar_tensor(entry, "int64") for entry in vector]
    vector = cast(shaped(vector, (vector.type.size,)), "int64")
    return [ops.take(vector, np.array(at)) for at in range(int(vector.type.size))]


@lowers("dynamic_strided_slice")
def dynamic_strided_slice(node: Node, attrs: Any, x: Value, *bounds: Value) -> Any:
    """TVM gives a slice whose end lies before its beginning a negative size."""
    for axis, entries in enumerate(zip(*map(_entries, bounds))):
        x = _sliced_by_run(x, axis, *entries)
    return x


@lowers("strided_slice")
def strided_slice(node: Node, attrs: Any, x: Value) -> Any:
    """Relax lacks slice_mode, and TVM mishandles bounds that it cannot compare with the size."""
    axes, shape = rules.axes(attrs.axes, x.type.rank), node.outputs[0].type.shape
    steps = attrs.strides or (1,) * len(axes)
    if node.fresh or open_fields(node) or not rules.known(steps):
        refuse_if(attrs.slice_mode == "size", 'Relax has no slice_mode "size"')
        given = node.keywords
        bounds = given["begin"], given["end"], steps if given["strides"] is None else given["strides"]
        for axis, *entries in zip(axes, *map(_entries, bounds)):
            x = _sliced_by_run(x, axis, *entries)
        return x
    sizes = tuple(x.type.shape[axis] for axis in axes)
    if attrs.slice_mode == "end" and axes and rules.known(sizes, attrs.begin, attrs.end):
        return None
    for axis, begin, step in zip(axes, attrs.begin, steps):
        first = scalar_tensor(_place(begin, x.type.shape[axis], 0 if step > 0 else -1), "int64")
        x = ops.take(x, counting(shape[axis]) * step + first, axis=axis, mode="clip")
    return x


@lowers("split")
def split(node: Node, attrs: Any, x: Value) -> Any:
    """TVM needs constant cuts inside the axis, and gives one part as a tensor of the wrong shape or not at all."""
    require_known(node)
    axis, cuts = rules.axis(attrs.axis, x.type.rank), attrs.indices_or_sections
    size, parts = x.type.shape[axis], [part.type.shape[axis] for part in node.outputs]
    if len(parts) > 1 and rules.known(size, cuts) and 0 not in parts and sum(parts) == size:
        return None
    edges = [0, *(cuts if isinstance(cuts, tuple) else (parts[0] * at for at in range(1, cuts))), size]
    return [ops.strided_slice(x, axes=axis, begin=[a], end=[b]) if len(parts) > 1 else x for a, b in pairwise(edges)]


@lowers("topk")
def topk(node: Node, attrs: Any, x: Value) -> Any:
    """TVM needs a constant k between 1 and the size."""
    count = result_shape(node)[attrs.axis]
    if rules.known(count):
        return None if count == attrs.k else again(node, k=count)
    order = ops.argsort(x, axis=attrs.axis, descending=attrs.largest, dtype="int64")
    order = ops.take(order, counting(count), axis=attrs.axis, mode="clip")
    results = {"values": ops.gather_elements(x, order, axis=attrs.axis), "indices": cast(order, attrs.dtype)}
    return results.get(attrs.ret_type, tuple(results.values()))


@lowers("unique")
def unique(node: Node, attrs: Any, x: Value) -> Any:
    """TVM takes the inverse for a vector."""
    if attrs.axis is not None or x.type.rank == 1 or not attrs.return_inverse:
        return None
    results, at = list(again(node, shaped(x, (x.type.size,)))), 1 + attrs.return_index
    results[at] = shaped(results[at], x.type.shape)
    return results


@lowers("cumprod", "cumsum")
def scan(node: Node, attrs: Any, x: Value) -> None:
    symbolic = [size for size in x.type.shape if not rules.known(size)]
    refuse_if(len(symbolic) > 3 and attrs.axis is not None, "TVM's build stalls on more than three symbolic sizes")
