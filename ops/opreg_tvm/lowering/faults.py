"""The calls that Relax takes and TVM gets wrong. Each is refused, which leaves it to its op's decomposition."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import AnyOp, Attrs, Node, UnsupportedError, Value, rules
from opreg_tvm.lowering.special_values import is_float
from opreg_tvm.lowering.table import lowers, refuse_if

_ALWAYS: dict[AnyOp, str] = {
    ops.bucketize: "TVM puts NaN first",
    ops.dynamic_strided_slice: "TVM gives a slice whose end lies before its beginning a negative size",
    ops.grad.avg_pool2d_backward: "TVM's kernel ignores dilation, and miscounts with ceil_mode",
    ops.grad.max_pool2d_backward: "TVM's kernel ignores dilation, and writes nothing for some windows",
    ops.grad.take_backward: "TVM writes outside the tensor for a negative index",
    ops.index_put: "TVM writes outside the tensor for a negative index",
    ops.index_tensor: "TVM reads outside the tensor for a negative index",
    ops.log_add_exp: "TVM's formula overflows",
    ops.median: "TVM's order falls apart around a NaN, and its shapes are right for one axis alone",
    ops.multinomial_from_uniform: "TVM reads outside the tensor for a negative row",
    ops.nn.attention_bias: "TVM gives NaN for a query that the bias leaves no key",
    ops.nn.attention_var_len: "TVM has no kernel",
    ops.nn.group_norm: "TVM's formula loses the variance of large numbers",
    ops.nn.instance_norm: "TVM's formula loses the variance of large numbers",
    ops.nn.pixel_shuffle: "TVM's lowering calls a function that does not exist",
}


@lowers(*_ALWAYS)
def always(node: Node, attrs: Attrs, *inputs: object) -> None:
    raise UnsupportedError(_ALWAYS[node.op])


@lowers(ops.floor_mod, ops.not_equal)
def floats(node: Node, attrs: Attrs, a: Value, b: Value) -> None:
    refuse_if(is_float(a), "TVM's kernel fails on NaN or on large numbers")


@lowers(ops.sort, ops.topk)
def sorts(node: Node, attrs: Attrs, x: Value) -> None:
    dtypes = {value.dtype.name for value in (x, *node.outputs)}
    refuse_if(dtypes - {"int32", "int64"}, "TVM sorts no narrow integers, and its order falls apart around a NaN")


@lowers(ops.negative, ops.sign)
def unsigned(node: Node, attrs: Attrs, x: Value) -> None:
    refuse_if(x.dtype.kind == "u", "TVM's kernel holds a -1")


@lowers(ops.mean)
def mean(node: Node, attrs: ops.StatisticalAttrs, x: Value) -> None:
    refuse_if(not is_float(x), "TVM widens the mean of integers")


@lowers(ops.clip)
def clip(node: Node, attrs: ops.ClipAttrs, x: Value) -> None:
    refuse_if(not rules.known(attrs.min, attrs.max), "Relax needs the bounds when it builds")
    refuse_if(not float(attrs.min) <= float(attrs.max), "TVM prefers min to max")
    if not is_float(x):
        limits = np.iinfo(x.dtype)
        refuse_if(attrs.min < limits.min or attrs.max > limits.max, "TVM wraps a bound that the dtype cannot hold")


@lowers(ops.collapse_sum_like, ops.collapse_sum_to, ops.repeat, ops.split, ops.squeeze, ops.stack, ops.tile)
def symbolic_sizes(node: Node, attrs: Attrs, *inputs: object) -> None:
    shapes = [value.shape for value in (*node.operands, *node.outputs)]
    refuse_if(not rules.known(*shapes), "TVM needs the sizes as numbers")


@lowers(ops.eye_like)
def eye_like(node: Node, attrs: ops.EyeLikeAttrs, x: Value) -> None:
    refuse_if(node.outputs[0].dtype != x.dtype, "TVM's kernel ignores dtype")


@lowers(ops.hamming_window)
def short_window(node: Node, attrs: ops.HammingWindowAttrs) -> None:
    refuse_if(not rules.known(attrs.window_size) or attrs.window_size == 1, "TVM divides by 0 for one value")


@lowers(ops.layout_transform)
def padded_layout(node: Node, attrs: ops.LayoutTransformAttrs, x: Value) -> None:
    refuse_if(attrs.pad_value is None and x.type.size != node.outputs[0].type.size, "TVM does not fill the padding")


@lowers(ops.slice_scatter)
def slice_scatter(node: Node, attrs: ops.SliceScatterAttrs, x: Value, source: Value) -> None:
    size = x.shape[attrs.axis]
    inside = rules.known(size, attrs.start, attrs.end) and 0 <= attrs.start <= attrs.end <= size
    refuse_if(attrs.axis < 0 or not inside, "TVM neither counts from the end nor clamps")


@lowers(ops.split)
def split(node: Node, attrs: ops.SplitAttrs, x: Value) -> None:
    parts = [part.shape[attrs.axis] for part in node.outputs]
    refuse_if(len(parts) < 2 or 0 in parts or sum(parts) != x.shape[attrs.axis], "TVM needs cuts inside the axis")


@lowers(ops.topk)
def topk(node: Node, attrs: ops.TopKAttrs, x: Value) -> None:
    count = node.outputs[0].shape[attrs.axis]
    refuse_if(not rules.known(count) or count != attrs.k, "TVM needs a constant k between 1 and the size")


@lowers(ops.scatter_elements)
def scatter_elements(node: Node, attrs: ops.ScatterElementsAttrs, data: Value, indices: Value, updates: Value) -> None:
    refuse_if(attrs.reduction == "mean", "TVM averages one update at a time")
    refuse_if(not rules.known(data.shape, indices.shape), "TVM's build stalls on symbolic sizes")
    refuse_if(attrs.axis < 0 or indices.dtype.name not in ("int32", "int64"), "TVM needs a plain axis and indices")
    spans = all(size == indices.shape[axis] for axis, size in enumerate(data.shape) if axis != attrs.axis)
    refuse_if(not spans, "TVM's kernel takes it that the indices span the other axes")


@lowers(ops.nn.pad)
def pad(node: Node, attrs: ops.nn.PadAttrs, x: Value) -> None:
    widths, is_constant = attrs.pad_width, attrs.pad_mode == "constant"
    refuse_if(node.late or not rules.known(widths) or min(widths, default=-1) < 0, "TVM needs widths of 0 or more")
    fits = all(opreg.prove_le(width + 1, x.shape[at // 2]) for at, width in enumerate(widths) if width)
    refuse_if(not is_constant and not fits, "TVM's kernel needs a width that is shorter than the axis")
    is_exact = abs(attrs.pad_value) < 2**24 and np.array(attrs.pad_value).astype(x.dtype) == attrs.pad_value
    refuse_if(not is_float(x) and not is_exact, "TVM holds the value in a float")
