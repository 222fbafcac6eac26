"""Converters for the plain layers of cker and TIDL."""

import functools
import itertools
from typing import Any

import numpy as np

from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.layers import swapped
from opreg_onnx.export.reductions import summable
from opreg_onnx.export.windows import check_pool, on_images, same_padding
from opreg_onnx.export.writer import CONVERTERS, Call, converts
from opreg_ops.helpers.window import Window
from opreg_ops.onnx.sliding import SlidingAttrs


@converts("cker.max_pool", "cker.average_pool")
def cker_pool(c: Call, data: Tensor) -> Tensor:
    attrs, op_type = c.attrs, "MaxPool" if "max" in c.name else "AveragePool"
    kernel, strides = (attrs.filter_height, attrs.filter_width), (attrs.stride_height, attrs.stride_width)
    x, pads = data.transposed([0, 3, 1, 2]), (attrs.padding_values.height, attrs.padding_values.width) * 2
    if attrs.padding == "explicit":
        check_pool(c, Window.of(kernel, strides, padding=pads), ())
        y = x.to(op_type, kernel_shape=kernel, strides=strides, pads=pads)
    else:
        padding = same_padding(c, "padding", SlidingAttrs(auto_pad="SAME_UPPER", strides=strides), x, kernel)
        y = x.to(op_type, kernel_shape=kernel, strides=strides, **padding)
    bounds = [getattr(attrs, f"{'float' if x.is_float else 'quantized'}_activation_{end}") for end in ("min", "max")]
    limits = (-np.inf, np.inf) if x.is_float else (0, 255)
    if bounds[0] > limits[0] or bounds[1] < limits[1]:
        y = y.to("Clip", *np.clip(bounds, *limits).tolist())
    return y.transposed([0, 2, 3, 1])


def _pooled(c: Call, attrs: Any, x: Tensor) -> Tensor:
    average = attrs.pooling_type.name == "AVERAGE"
    if attrs.kernel_h == 0:
        return x.to("ReduceMean" if average else "ReduceMax", [2, 3][2 - attrs.avg_dims :])
    kernel, strides = (attrs.kernel_h, attrs.kernel_w), (attrs.stride_h, attrs.stride_w)
    top, left, *ends = attrs.pads()
    ends = [end + (stride - 1) * attrs.use_ceil for end, stride in zip(ends, strides)]
    if average and (top or left):
        # Only the padding at the top and the left counts in the divisor.
        x, top, left = x.to("Pad", [0, 0, top, left, 0, 0, 0, 0]), 0, 0
    check_pool(c, Window.of(kernel, strides, padding=(top, left, *ends)), ())
    return x.to("AveragePool" if average else "MaxPool", kernel_shape=kernel, strides=strides, pads=(top, left, *ends))


def _spread(x: Tensor, factor: int) -> Tensor:
    return x.to("DepthToSpace", blocksize=factor, mode="CRD")


@converts("tidl.conv")
def conv(c: Call, data: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    attrs = c.attrs

    def apply(x: Tensor) -> Tensor:
        y = x.to(
            "ConvTranspose" if attrs.transposed else "Conv",
            weight,
            None if attrs.enable_bias == 0 else bias,
            strides=(attrs.stride_h, attrs.stride_w),
            dilations=(attrs.dilation_h, attrs.dilation_w),
            pads=attrs.pads(),
            group=attrs.num_groups,
        )
        if attrs.enable_pooling:
            return _pooled(c, attrs.pool_params, y)
        return _spread(y, attrs.upscale_factor) if attrs.enable_depth_to_space else y

    return on_images(data, apply)


@converts("tidl.inner_product")
def inner_product(c: Call, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    y = swapped(a, c.attrs.input_a_transpose).to("MatMul", swapped(b, c.attrs.input_b_transpose))
    return y if bias is None or c.attrs.is_bias == 0 else y + bias


@converts("tidl.elt_wise")
def elt_wise(c: Call, tensors: list[Tensor]) -> Tensor:
    op_type = {"PRODUCT": "Mul", "SUM": "Add", "MAX": "Max"}[c.attrs.elt_wise_type.name]
    return functools.reduce(lambda a, b: a.to(op_type, b), (x.wide() for x in tensors))


@converts("tidl.reduce")
def reduce(c: Call, x: Tensor) -> Tensor:
    kind = c.attrs.ops.name.title()
    data = summable(x) if kind == "Mean" else x
    return data.to(f"Reduce{kind}", [c.attrs.axis.of(x.rank)], keepdims=bool(c.attrs.keep_dims))


@converts("tidl.pad")
def pad(c: Call, x: Tensor, values: Tensor | None) -> Tensor:
    if values is not None:
        raise c.refusal("pad_type")
    widths = [c.attrs.pad_t, c.attrs.pad_l, c.attrs.pad_b, c.attrs.pad_r]
    return x.to("Pad", widths, np.array(np.trunc(c.attrs.pad_const_value)).astype(x.dtype), [-2, -1])


@converts("tidl.slice")
def slices(c: Call, x: Tensor) -> list[Tensor]:
    points = c.attrs.slice_points
    return [x.to("Slice", [start], [stop], [c.attrs.axis.of(x.rank)]) for start, stop in itertools.pairwise(points)]


CONVERTERS |= {
    "tidl.arg_max": lambda c, x: x.to("ArgMax", axis=-3, select_last_index=int(c.attrs.select_last_index)),
    "tidl.batch_norm": lambda c, x, weight, bias: x.wide() * weight.wide().along(-3, x) + bias.wide().along(-3, x),
    "tidl.bias": lambda c, x, bias: x + bias.along(-3, x),
    "tidl.concat": lambda c, tensors: c.op("Concat", *tensors, axis=c.attrs.axis.of(tensors[0].rank)),
    "tidl.data": lambda c, x: x,
    "tidl.depth_to_space": lambda c, x: on_images(x, lambda images: _spread(images, c.attrs.block_size)),
    "tidl.pooling": lambda c, x: on_images(x, lambda images: _pooled(c, c.attrs, images)),
    "tidl.soft_max": lambda c, x: swapped(x.to("Softmax", axis=c.attrs.axis.of(x.rank)), c.attrs.out_transpose),
}
