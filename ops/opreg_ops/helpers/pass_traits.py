"""The op attributes that patterns and passes read, and how they follow from an op's schema."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

import opreg
from opreg import AnyOp
from opreg.passes import Channels
from opreg_ops.helpers.traits import declare_trait

_AXIS_NAMES = ("axis", "axes", "channel_axis")


def channels_along(axis: int, shape: Sequence[opreg.DimLike]) -> np.ndarray:
    """Return `Channels.of_weight` for a weight that has the result's channels along one axis."""
    return np.arange(int(shape[axis])).reshape([-1 if at == axis % len(shape) else 1 for at in range(len(shape))])


def channels_of_groups(shape: Sequence[opreg.DimLike], groups: int) -> np.ndarray:
    """Return `Channels.of_weight` for a transposed convolution's weight, `(inputs, outputs // groups, *kernel)`."""
    group = channels_along(0, shape) // max(int(shape[0]) // groups, 1)
    return np.asarray(group * int(shape[1]) + channels_along(1, shape))


def _fields(op: AnyOp) -> list[str]:
    return [info.name for info in op.attrs.list_field_info()]


def _axis_fields(op: AnyOp) -> tuple[str, ...] | None:
    return tuple(name for name in _fields(op) if name in _AXIS_NAMES) or None


def _any_axis_order(op: AnyOp) -> bool | None:
    pattern = op.get_attr("op_pattern")
    if not op.inputs or op.stateful or op.get_attr("spelling"):
        return None
    if pattern == "reduce":
        return op.has_attr("axis_fields") or None
    has_axes = any(word in name for name in _fields(op) for word in ("axis", "axes", "layout", "shape"))
    return (not has_axes and (pattern == "elementwise" or (pattern == "broadcast" and _broadcasts(op)))) or None


def _broadcasts(op: AnyOp) -> bool:
    """Say whether an op's rule broadcasts its inputs as NumPy does. TVM's class also has a bias along the channels."""
    for dtype in ("float32", "int32", "bool"):
        column, row = opreg.TensorType((2, 1, 1), dtype), opreg.TensorType((3,), dtype)
        with suppress(opreg.OpregError):
            types: list[Any] = [[column, row]] if op.inputs[0].variadic else [column, *[row] * (len(op.inputs) - 1)]
            return getattr(op.infer(*types), "shape", None) == (2, 1, 3)
    return False


def _layouts(op: AnyOp) -> dict[str, str | None] | None:
    fields = _fields(op)
    texts = [info.name for info in op.attrs.list_field_info() if info.required or type(info.default) is str]
    data = next((name for name in ("data_layout", "layout") if name in texts), None)
    if data is None or not op.inputs:
        return None
    layouts: dict[str, str | None] = {
        op.inputs[0].name: data,
        "return": "out_layout" if "out_layout" in fields else data,
    }
    if "kernel_layout" in fields and "weight" in op.inputs:
        layouts["weight"] = "kernel_layout"
    return layouts


declare_trait(
    "commutative", bool, "The op's first two tensors can change places, so a pattern matches them in either order."
)
declare_trait(
    "shorthand",
    bool,
    "The op is a few plainer ops in one, as nn.bias_add is an add, and a pattern in those ops matches it too.",
)
declare_trait(
    "reading",
    Callable[..., opreg.Value | None],
    "A function like a decomposition, for the calls that another op says more plainly, as nn.dense does for some of "
    "onnx.gemm's. A pattern in those ops matches such a call. It returns None for the others.",
)
declare_trait(
    "axis_fields",
    tuple[str, ...],
    "The fields that name axes of the first input. By default they are those called axis, axes or channel_axis.",
    _axis_fields,
)
declare_trait(
    "per_axis_fields",
    tuple[str, ...],
    "The fields that have equally many entries for each axis of the first input, in order.",
)
declare_trait(
    "any_axis_order",
    bool,
    "Transposing the op's inputs only transposes its results, once its axis_fields and per_axis_fields follow. With "
    "such fields only the first input is transposed; without, all inputs broadcast. By default it holds of "
    "reductions with axis_fields, and of ops with no field for an axis, layout or shape that are elementwise, or "
    "broadcast with a rule like NumPy's.",
    _any_axis_order,
)
declare_trait(
    "layouts",
    Mapping[str, str | None],
    'The field that gives the layout of each input, by name, and of the first result, as "return". None is for an '
    "input that no layout bears on, as is assumed of vectors and scalars. "
    "By default data_layout or layout is the first input's, "
    "kernel_layout is that of weight, and out_layout, or else the data's, is the result's.",
    _layouts,
)
declare_trait(
    "channels",
    Callable[..., Channels | None],
    "For a product, which is linear in a weight: a function of the attrs and the inputs' types that gives its "
    "`passes.Channels`, or None.",
)
declare_trait(
    "affine",
    Callable[..., tuple[int, Any, Any] | None],
    "For a normalisation by fixed statistics: a function of the attrs and the arrays after the data. It gives an axis, "
    "and a factor and a term for each channel along it, or None.",
)
declare_trait(
    "fusions",
    Sequence[tuple[Callable[..., Any], Callable[..., Any]]],
    "`passes.fuse` restores the op from its decomposition, and from these pairs of a pattern and a replacement.",
)
declare_trait(
    "spelling",
    bool,
    "The op is another format's spelling of library ops, which `passes.canonicalize` puts in its place.",
)
declare_trait(
    "qdq",
    Callable[..., Any],
    "For an op on quantised tensors: a function like a decomposition that dequantises, computes in floats and "
    "quantises again. `passes.to_qdq` puts it in the op's place.",
)
declare_trait(
    "quantizer",
    Literal["quantize", "dequantize"],
    "The op only turns its first input from floats into quantised numbers, or back. A device that has those numbers' "
    "dtype takes a float node between such ops as a quantised one.",
)
declare_trait(
    "implies",
    Callable[..., Iterable[tuple[opreg.DimLike, opreg.DimLike]]],
    "A function of the attrs and the inputs' types that gives pairs of dims `(a, b)`, with `a <= b` wherever the "
    "op succeeds. `passes.infer_bounds` reads it.",
)
declare_trait(
    "captures",
    dict[str, str],
    "For each field that holds a subgraph, the op's input that lists the tensors for its last inputs. "
    "`opreg.grad` hands a subgraph's constants in that way.",
)
declare_trait(
    "checked_inputs",
    tuple[str, ...],
    "The only inputs whose elements the op's `check_data` reads. A compiler need not store the others for it.",
)
