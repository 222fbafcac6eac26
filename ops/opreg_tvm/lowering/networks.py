"""Lowerings of convolutions, pools, norms, losses and image ops."""

from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Node, Value, rules
from opreg_tvm.lowering.table import (
    again,
    along,
    as_it_is,
    cast,
    lowers,
    packed,
    permuted,
    refuse_if,
    result_shape,
    shaped,
    unpacked,
)

_RANKS = 1, 2, 3
_CONVOLUTIONS = [f"nn.conv{rank}d" for rank in _RANKS]
_TRANSPOSED = [f"{name}_transpose" for name in _CONVOLUTIONS]
_POOLS = [f"nn.{kind}_pool{rank}d" for kind in ("avg", "max") for rank in _RANKS]
_ADAPTIVE = [f"nn.adaptive_avg_pool{rank}d" for rank in _RANKS]
_POOL_GRADIENTS = "grad.avg_pool2d_backward", "grad.max_pool2d_backward"
_RESIZES = "image.resize2d", "image.resize3d"


def _channels_last(plain: str) -> str:
    return f"N{plain[2:]}C"


@lowers(*_CONVOLUTIONS, *_TRANSPOSED, *_POOLS, *_ADAPTIVE, *_POOL_GRADIENTS, *_RESIZES)
def layouts(node: Node, attrs: Any, *inputs: Value) -> Any:
    """TVM has kernels for a few layouts, and none that changes the layout."""
    defaults = {info.name: info.default for info in attrs.list_field_info()}
    field = "layout" if "layout" in defaults else "data_layout"
    plain, given = defaults[field], getattr(attrs, field)
    result, kernel = getattr(attrs, "out_layout", None) or given, getattr(attrs, "kernel_layout", "")
    if node.op.name in _TRANSPOSED or node.op.name in _POOL_GRADIENTS:
        works = given == plain and kernel == defaults.get("kernel_layout", "")
    else:
        works = given in (plain, _channels_last(plain)) and (kernel.isupper() or not kernel)
    if works and result == given:
        return None
    source, target = rules.Layout(given, plain), rules.Layout(result, plain)
    changes = {name: default for name, default in defaults.items() if name.endswith("layout")}
    if node.op.name in _POOL_GRADIENTS:
        return packed(again(node, unpacked(inputs[0], target), unpacked(inputs[1], source), **changes), source)
    weights = [unpacked(weight, rules.Layout(kernel, defaults["kernel_layout"])) for weight in inputs[1:]]
    return packed(again(node, unpacked(inputs[0], source), *weights, **changes), target)


@lowers(*(name for name in (*_POOLS, *_ADAPTIVE) if "avg" in name))
def integer_average(node: Node, attrs: Any, x: Value) -> Any:
    """TVM widens the average of integers."""
    return cast(again(node, cast(x, "int64")), x.dtype) if x.dtype.kind in "iu" and x.dtype != np.int64 else None


@lowers(*_ADAPTIVE)
def whole_size(node: Node, attrs: Any, x: Value) -> Any:
    """TVM fails without output_size, which leaves the data as it is."""
    return x if attrs.output_size is None else None


@lowers(*_POOL_GRADIENTS)
def pool_gradient(node: Node, attrs: Any, gradient: Value, x: Value) -> None:
    refuse_if(attrs.dilation != (1, 1), "TVM's kernel takes no dilation")
    if node.op.name == "grad.avg_pool2d_backward":
        refuse_if(x.dtype.kind in "iu", "TVM's kernel widens integers")
        refuse_if(attrs.ceil_mode and attrs.count_include_pad, "TVM miscounts with ceil_mode and count_include_pad")
    else:
        refuse_if((attrs.pool_size, attrs.strides) == ((2, 2), (1, 1)), "TVM writes nothing for 2x2 with stride 1")


@lowers("nn.pixel_shuffle")
def pixel_shuffle(node: Node, attrs: Any, x: Value) -> Any:
    """TVM has no kernel."""
    *batch, channels, height, width = x.type.shape
    factor, at = attrs.upscale_factor, len(batch)
    blocks = shaped(x, [*batch, channels // factor**2, factor, factor, height, width])
    return shaped(permuted(blocks, [*range(at + 1), at + 3, at + 1, at + 4, at + 2]), result_shape(node))


@lowers("nn.layer_norm", "nn.group_norm", "nn.instance_norm")
def unused_parameters(node: Node, attrs: Any, x: Value, gamma: Value, beta: Value) -> Any:
    """TVM's kernels ignore center and scale."""
    if attrs.center and attrs.scale:
        return None
    gamma, beta = gamma if attrs.scale else ops.ones_like(gamma), beta if attrs.center else ops.zeros_like(beta)
    return again(node, x, gamma, beta, center=True, scale=True)


@lowers("nn.layer_norm", "nn.rms_norm")
def inner_axes(node: Node, attrs: Any, x: Value, *parameters: Value) -> Any:
    """TVM's kernels are right for the last axes, in their order, and rms_norm needs one more."""
    rank = x.type.rank
    if rank == 1 and attrs.axes and node.op is ops.nn.rms_norm:
        return shaped(again(node, shaped(x, (1, *x.type.shape)), *parameters, axes=1), x.type.shape)
    axes = rules.axes(attrs.axes, rank)
    order = [*(axis for axis in range(rank) if axis not in axes), *axes]
    if order == sorted(order):
        return None
    result = again(node, permuted(x, order), *parameters, axes=tuple(range(rank - len(axes), rank)))
    return permuted(result, np.argsort(order).tolist())


@lowers("nn.group_norm", "nn.instance_norm")
def channel_axes(node: Node, attrs: Any, x: Value, gamma: Value, beta: Value) -> Any:
    """TVM's kernels are right for a batch axis, the channel axis and then the axes to normalise over."""
    rank, shape = x.type.rank, x.type.shape
    channel, axes = rules.axis(attrs.channel_axis, rank), rules.axes(attrs.axes, rank)
    if attrs.channel_axis == 1 and axes and attrs.axes == tuple(range(2, rank)):
        return None
    others = [axis for axis in range(rank) if axis != channel and axis not in axes]
    moved = permuted(x, order := [*others, channel, *axes])
    merged = shaped(moved, [opreg.dim_product(shape[axis] for axis in part) for part in (others, [channel], axes)])
    result = again(node, merged, gamma, beta, channel_axis=1, axes=(2,))
    return permuted(shaped(result, moved.type.shape), np.argsort(order).tolist())


@lowers("nn.batch_norm", "nn.prelu")
def axis_from_front(node: Node, attrs: Any, x: Value, *parameters: Value) -> Any:
    """TVM's kernels take no axis that counts from the end."""
    return again(node, axis=attrs.axis + x.type.rank) if attrs.axis < 0 else None


@lowers(*_RESIZES)
def resize(node: Node, attrs: Any, x: Value) -> Any:
    """TVM ignores out_dtype, and in three dimensions it mixes up the axes of roi and of cubic_exclude."""
    if node.op.name == "image.resize3d":
        cropping = attrs.coordinate_transformation_mode == "tf_crop_and_resize"
        refuse_if(cropping, "TVM's kernel mixes up the axes of roi")
        refuse_if(attrs.method == "cubic" and attrs.cubic_exclude, "TVM's kernel mixes up the axes of cubic_exclude")
    dtype = node.outputs[0].dtype
    overshoots = dtype.kind in "iu" and attrs.method == "cubic"
    if dtype == x.dtype and not overshoots:
        return None
    result = again(node, cast(x, "float64" if x.dtype.itemsize == 8 else "float32"), out_dtype=None)
    if dtype.kind in "iu":
        result = ops.clip(result, min=float(np.iinfo(dtype).min), max=float(np.iinfo(dtype).max))
    return cast(result, dtype)


@lowers("image.grid_sample")
def grid_sample(node: Node, attrs: Any, x: Value, grid: Value) -> Any:
    """TVM has no kernel for channels last, and gives the wider dtype of the two."""
    if x.dtype != grid.dtype:
        refuse_if(x.dtype.kind in "iub", "TVM gives floats for integer data")
        return cast(again(node, cast(x, "float64"), cast(grid, "float64")), x.dtype)
    if not attrs.layout.endswith("C"):
        return None
    layout = rules.Layout(attrs.layout, f"NC{attrs.layout[1:-1]}")
    return packed(again(node, unpacked(x, layout), grid, layout=layout.plain), layout)


@lowers("nn.prelu")
def symbolic_slopes(node: Node, attrs: Any, x: Value, slopes: Value) -> Any:
    """TVM needs the number of channels."""
    if slopes.type.static_shape == (x.type.shape[attrs.axis],):
        return None
    return ops.where(ops.less(x, 0), x * along(ops.flatten(slopes), attrs.axis, x.type.rank), x)


@lowers("nn.batch_flatten")
def flatten_vector(node: Node, attrs: Any, x: Value) -> Any:
    """TVM needs two axes."""
    return shaped(x, result_shape(node)) if x.type.rank < 2 else None


@lowers("grad.nll_loss_backward")
def loss_gradient(node: Node, attrs: Any, gradient: Value, predictions: Value, targets: Value, weights: Any) -> Any:
    """TVM does not broadcast the gradient."""
    if attrs.reduction != "none" or gradient.type.shape == targets.type.shape:
        return None
    return again(node, ops.broadcast_to(gradient, shape=targets.type.shape), predictions, targets, weights)


@lowers("vision.roi_align", "vision.roi_pool")
def float_boxes(node: Node, attrs: Any, x: Value, rois: Value) -> Any:
    """TVM needs floats, and for roi_pool the channels first."""
    layout = rules.Layout(attrs.layout, "NCHW")
    data, boxes = (cast(v, "float64") if v.dtype.kind in "iu" else v for v in (x, rois))
    # TVM's result takes the boxes' dtype where that is the wider.
    data = cast(data, "float64") if boxes.dtype == np.float64 else data
    if (data, boxes) == (x, rois) and (attrs.layout == "NCHW" or node.op is ops.vision.roi_align):
        return None
    return cast(packed(again(node, unpacked(data, layout), boxes, layout="NCHW"), layout), x.dtype)


@lowers("vision.roi_align")
def empty_boxes(node: Node, attrs: Any, x: Value, rois: Value) -> Any:
    """TVM leaves the bins of a box without samples unwritten."""
    if not attrs.aligned or attrs.sample_ratio > 0:
        return None
    left, top, right, bottom = (ops.take(rois, np.array(at), axis=1) for at in range(1, 5))
    empty = ops.logical_or(ops.less_equal(right, left), ops.less_equal(bottom, top))
    return ops.where(along(empty, 0, 4), np.zeros((), x.dtype), as_it_is(node))


@lowers("vision.all_class_non_max_suppression")
def box_limit(node: Node, attrs: Any, boxes: Value, scores: Value, limit: Value, *thresholds: Value) -> Any:
    """TVM takes scalars alone, and ignores a limit that is not a constant."""
    if limit.data is None:
        raise opreg.UnsupportedError("TVM ignores max_output_boxes_per_class unless it is a constant")
    overlap = thresholds[0].data
    refuse_if(overlap is not None and overlap.item() <= 0, "TVM keeps no box for an iou_threshold of 0 or less")
    scalars = [shaped(cast(threshold, "float32"), ()) for threshold in thresholds]
    if limit.data.item() < 1:
        # TVM would read that as no limit.
        return again(node, boxes, scores, np.array(1), scalars[0], np.array(np.inf, "float32"))
    if limit.is_constant and not limit.type.rank and scalars == list(thresholds):
        return None
    return again(node, boxes, scores, limit.data.reshape(()), *scalars)
