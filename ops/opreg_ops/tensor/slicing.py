"""Ops that read or replace evenly spaced parts of a tensor."""

from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, Late, OptionalSeveral, Several, Shape, TensorType, Value, field, rules
from opreg_ops.helpers.formulas import along, checked_scalar, indices
from opreg_ops.helpers.gradients import moved_back
from opreg_ops.helpers.traits import set_pattern, set_trait

# fmt: off
__all__ = [
    "SequenceMaskAttrs", "SliceLikeAttrs", "SliceScatterAttrs", "StridedSliceAttrs",
    "dynamic_strided_slice", "sequence_mask", "slice_like", "slice_scatter", "strided_slice",
]
# fmt: on

Bounds = tuple[DimLike, DimLike, DimLike]


def _is_negative(number: DimLike) -> DimLike:
    """Return 1 for a negative number and 0 for another, as an expression that needs no decision."""
    return opreg.dim_min(opreg.dim_max(-number, 0), 1)


def _from_front(index: DimLike, size: DimLike) -> DimLike:
    """Count an index from the front, even where its sign depends on dims."""
    if opreg.prove_le(size, index + 1):
        # This can be negative only where the axis is empty.
        return index
    return index + size * _is_negative(index)


def _length(size: DimLike, begin: DimLike, end: DimLike, stride: DimLike) -> DimLike:
    def signed(index: DimLike) -> DimLike:
        """Return an index that means the same, and whose sign is known."""
        if opreg.prove_le(0, index) is not None:
            return index
        place = _from_front(index, size)
        return opreg.dim_max(place, 0) if opreg.prove_le(1, stride) else opreg.dim_min(place - size, -1)

    return rules.slice_length(size, signed(begin), signed(end), stride)


def _inbound_length(size: DimLike, begin: DimLike, end: DimLike, stride: DimLike) -> DimLike:
    if opreg.prove_le(1, stride) is None or stride == 0:
        return _length(size, begin, end, stride)
    first, last = _from_front(begin, size), _from_front(end, size)
    low, high = (0, size) if stride > 0 else (-1, size - 1)
    for name, given, index in (("begin", begin, first), ("end", end, last)):
        if opreg.prove_le(low, index) is False or opreg.prove_le(index, high) is False:
            raise opreg.ShapeError(f"assume_inbound is set, but {name} {given} lies outside an axis of size {size}")
    return opreg.dim_max(opreg.ceil_div(last - first, stride), 0)


def _key(bounds: dict[int, Bounds], rank: int) -> tuple[slice, ...]:
    return tuple(slice(*map(int, bounds[axis])) if axis in bounds else slice(None) for axis in range(rank))


class StridedSliceAttrs(Attrs):
    """Attributes of strided_slice."""

    axes: Late[Several[int]] = field(doc="The axes to slice. The others stay whole.")
    begin: Late[Shape] = field(doc="The first index on each of those axes. A negative one counts from the end.")
    end: Late[Shape] = field(doc="The index to stop before on each. A negative one counts from the end.")
    strides: Late[OptionalSeveral[DimLike]] = field(
        default=None, doc="The step on each, negative to go backwards. None steps by 1."
    )
    assume_inbound: bool = field(
        default=False, doc="An index outside its axis is an error and is not clamped, which gives plainer shapes."
    )
    slice_mode: Literal["end", "size"] = field(
        default="end", doc='With "size", end holds lengths, a negative one takes the rest, and strides must be 1.'
    )

    def bounds(self, shape: tuple[DimLike, ...]) -> dict[int, Bounds]:
        """Return, for each axis that is sliced in a tensor of this shape, a Python slice's start, stop and step."""
        axes = rules.axes(self.axes, len(shape), "axes")
        strides = (1,) * len(axes) if self.strides is None else self.strides
        if self.slice_mode == "end":
            return dict(zip(axes, zip(self.begin, self.end, strides)))
        if any(opreg.prove_eq(stride, 1) is False for stride in strides):
            raise opreg.InvalidValueError(f'slice_mode "size" needs strides of 1, got {rules.format_shape(strides)}')
        bounds: dict[int, Bounds] = {}
        for axis, begin, length in zip(axes, self.begin, self.end):
            start = opreg.dim_max(_from_front(begin, shape[axis]), 0)
            bounds[axis] = start, start + opreg.dim_max(length, 0) + (shape[axis] - start) * _is_negative(length), 1
        return bounds


def infer_strided_slice(attrs: StridedSliceAttrs, x: TensorType) -> TensorType:
    for name, entries in (("begin", attrs.begin), ("end", attrs.end), ("strides", attrs.strides)):
        if entries is not None and len(entries) != len(attrs.axes):
            raise opreg.InvalidValueError(f"{name} needs {len(attrs.axes)} entries, like axes, got {len(entries)}")
    if not rules.known(attrs.axes):
        return TensorType([opreg.unknown_dim(size) for size in x.shape], x.dtype)
    bounds, length = attrs.bounds(x.shape), _inbound_length if attrs.assume_inbound else _length
    shape = [length(size, *bounds[axis]) if axis in bounds else size for axis, size in enumerate(x.shape)]
    return rules.move_contents(TensorType(shape, x.dtype), lambda a: a[_key(bounds, x.rank)], x)


@opreg.register_op(
    "strided_slice",
    attrs=StridedSliceAttrs,
    infer=infer_strided_slice,
    mirrors=["relax.strided_slice", "relax.attrs.StridedSliceAttrs", "relay.attrs.StridedSliceAttrs"],
    examples=[Example(TensorType((4, 5), "int64"), axes=(1, 0), begin=(-1, 1), end=(0, 3), strides=(-2, 1))],
)
def strided_slice(attrs: StridedSliceAttrs, x: np.ndarray) -> np.ndarray:
    """Slice some axes, as Python's `x[begin:end:stride]` does."""
    return x[_key(attrs.bounds(x.shape), x.ndim)]


def _check_strides(attrs: Attrs, x: np.ndarray, begin: np.ndarray, end: np.ndarray, strides: np.ndarray) -> None:
    if not strides.all():
        raise opreg.InvalidValueError(f"strides cannot hold 0, got {strides.tolist()}")


@opreg.composite(
    "dynamic_strided_slice",
    check_data=_check_strides,
    arguments={
        "begin": "The first index on each axis.",
        "end": "The index to stop before on each axis.",
        "strides": "The step on each axis.",
    },
    mirrors=["relax.dynamic_strided_slice", "relay.dyn.strided_slice", "relay.attrs.StridedSliceAttrs"],
    examples=lambda: [Example(TensorType((4, 5), "int64"), np.array([1, -1]), np.array([9, 0]), np.array([1, -2]))],
)
def dynamic_strided_slice(attrs: Attrs, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """Slice every axis as Python does, with bounds that are tensors."""
    for name, vector in (("begin", begin), ("end", end), ("strides", strides)):
        rules.check_dtype(vector.type, name, "integer")
        rules.check_shape(vector.type, name, [x.ndim])
    begin, end, strides = (vector.reshape(x.ndim) for vector in (begin, end, strides))
    return strided_slice(x, axes=tuple(range(x.ndim)), begin=begin, end=end, strides=strides)


class SliceLikeAttrs(Attrs, type_key="relay.attrs.SliceLikeAttrs"):
    """Attributes of slice_like."""

    axes: OptionalSeveral[int] = field(
        default=None, doc="The axes to cut, a negative one counted on data. None cuts all that both tensors have."
    )


@opreg.composite(
    "slice_like",
    attrs=SliceLikeAttrs,
    arguments={"shape_like": "A tensor of which only the shape is read."},
    mirrors=["relay.slice_like", "relay.attrs.SliceLikeAttrs"],
)
def slice_like(attrs: SliceLikeAttrs, data: Value, shape_like: Value) -> Value:
    """Keep the start of some axes, as long as another tensor's."""
    shape, like = data.shape, shape_like.shape
    axes = rules.axes(range(min(len(shape), len(like))) if attrs.axes is None else attrs.axes, len(shape), "axes")
    for axis in axes:
        rules.require(axis < len(like), f"shape_like has no axis {axis}")
        fits = opreg.prove_le(like[axis], shape[axis])
        rules.require(fits, f"axis {axis} of shape_like is {like[axis]}, but data has only {shape[axis]}")
    return strided_slice(data, axes=axes, begin=[0] * len(axes), end=[like[axis] for axis in axes], assume_inbound=True)


class SliceScatterAttrs(Attrs):
    """Attributes of slice_scatter."""

    start: Late[DimLike] = field(doc="The first index to replace. A negative one counts from the end.")
    end: Late[DimLike] = field(doc="The index to stop before. A negative one counts from the end.")
    step: Late[DimLike] = field(ge=1, doc="The distance between replaced entries.")
    axis: int = field(default=0, doc="The axis that the slice runs along.")


@opreg.composite(
    "slice_scatter",
    attrs=SliceScatterAttrs,
    arguments={"src": "The new elements, in the shape of the slice."},
    mirrors=["relax.slice_scatter", "relax.attrs.SliceScatterAttrs"],
    examples=[Example(TensorType((5, 2), "float32"), TensorType((2, 2), "float32"), start=1, end=5, step=2)],
)
def slice_scatter(attrs: SliceScatterAttrs, input_tensor: Value, src: Value) -> Value:
    """Return a copy of a tensor with one slice replaced."""
    rules.same_dtype(input_tensor=input_tensor.type, src=src.type)
    shape, axis = input_tensor.shape, rules.axis(attrs.axis, input_tensor.ndim)
    chosen = strided_slice(indices(shape[axis]), axes=0, begin=attrs.start, end=attrs.end, strides=attrs.step)
    before, after = shape[:axis], shape[axis + 1 :]
    rules.check_shape(src.type, "src", [*before, *chosen.shape, *after])
    count = opreg.dim_product(before)
    rows = indices(count)[:, None] * shape[axis] + chosen
    old, new = input_tensor.reshape(count * shape[axis], *after), src.reshape(*rows.shape, *after)
    return ops.scatter_nd(old, rows[..., None], new).reshape(shape)


class SequenceMaskAttrs(Attrs, type_key="relay.attrs.SequenceMaskAttrs"):
    """Attributes of sequence_mask."""

    mask_value: float = field(default=0.0, doc="The value for the entries past a sequence's end.")
    axis: int = field(default=0, ge=0, le=1, doc="Which of the first two axes is time. The other is the batch.")


@opreg.composite(
    "sequence_mask",
    attrs=SequenceMaskAttrs,
    arguments={"valid_length": "The length of each sequence."},
    mirrors=["relay.sequence_mask", "relay.attrs.SequenceMaskAttrs"],
)
def sequence_mask(attrs: SequenceMaskAttrs, data: Value, valid_length: Value) -> Value:
    """Overwrite what lies past the end of each sequence in a batch."""
    time_axis, batch_axis = attrs.axis, 1 - attrs.axis
    rules.check_dtype(valid_length.type, "valid_length", "real")
    rules.check_rank(data.type, "data", at_least=2)
    rules.check_shape(valid_length.type, "valid_length", [data.shape[batch_axis]])
    steps = along(indices(data.shape[time_axis]).astype("float64"), time_axis, data.ndim)
    ends = along(valid_length.reshape(data.shape[batch_axis]).astype("float64"), batch_axis, data.ndim)
    return ops.where(steps >= ends, checked_scalar(attrs.mask_value, data.dtype, "mask_value"), data)


@strided_slice.register_gradient
def _(attrs: StridedSliceAttrs, incoming: Value, result: Value, x: Value) -> tuple[Value]:
    fields = attrs.field_values()
    is_late = any(isinstance(value, Value) for value in fields.values())
    if is_late or any(stride != 1 for stride in attrs.strides or ()):
        return (moved_back(incoming, x, lambda places: strided_slice(places, **fields), x.ndim),)
    starts = {axis: _from_front(begin, x.shape[axis]) for axis, (begin, _, _) in attrs.bounds(x.shape).items()}
    widths: list[DimLike] = []
    for axis, (size, length) in enumerate(zip(x.shape, result.shape)):
        before = opreg.dim_min(opreg.dim_max(starts.get(axis, 0), 0), size)
        widths += [before, size - before - length]
    return (ops.nn.pad(incoming, pad_width=widths).reshape(x.shape),)


set_pattern("injective", strided_slice, dynamic_strided_slice, slice_like, sequence_mask)
set_pattern("opaque", slice_scatter)
set_trait("any_axis_order", True, strided_slice)
set_trait("checked_inputs", ("strides",), dynamic_strided_slice)
