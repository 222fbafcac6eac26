"""The library's layers, as the operators that TFLite has for them."""

from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, TensorType, Value, rules
from opreg_ops.helpers.formulas import from_layout, move_axes, pad_last_axes, to_layout
from opreg_ops.helpers.spatial import layout_of, pool_window
from opreg_ops.helpers.window import Window
from opreg_tflite.export.nodes import Emitter, exporter


def _is_plain_float(emit: Emitter[Any]) -> bool:
    return all(x.dtype == np.float32 for x in (*emit.node.operands, *emit.node.outputs))


def _padded_images(x: Value, layout: str, window: Window, value: float = 0) -> tuple[Value, dict[str, Any]]:
    """Return a tensor as NHWC, with one row if it is a sequence, and the options for a window over it."""
    planes = from_layout(x, layout_of(layout))
    same = all(isinstance(size, int) for size in planes.shape[2:]) and window == window.same(planes.shape[2:])
    if not same:
        slides = [slide.without_ceil_mode(size) for slide, size in zip(window.slides, planes.shape[2:])]
        planes = pad_last_axes(planes, [(slide.begin, slide.end) for slide in slides], value)
    stride_h, stride_w = (1, *window.strides)[-2:]
    return _as_images(planes), {"padding": "SAME" if same else "VALID", "stride_h": stride_h, "stride_w": stride_w}


def _as_images(planes: Value) -> Value:
    return (planes if planes.ndim == 4 else planes[:, :, None]).transpose(0, 2, 3, 1)


def _in_layout(images: Value, layout: str, rank: int) -> Value:
    planes = images.transpose(0, 3, 1, 2)
    return to_layout(planes if rank == 2 else planes[:, :, 0], layout_of(layout))


@exporter("nn.conv1d", "nn.conv2d")
def conv(emit: Emitter[Any], data: Value, weight: Value) -> Value | None:
    attrs = emit.attrs
    if not _is_plain_float(emit):
        return None
    filters = from_layout(weight, layout_of(attrs.kernel_layout, "OI"))
    window = Window.of(filters.shape[2:], attrs.strides, attrs.dilation, attrs.padding)
    images, options = _padded_images(data, attrs.data_layout, window)
    options["dilation_h_factor"], options["dilation_w_factor"] = (1, *attrs.dilation)[-2:]
    if attrs.groups > 1 and filters.shape[1] == 1:
        result = ops.tflite.float_depthwise_conv_2d(images, _as_images(filters).transpose(3, 1, 2, 0), **options)
    else:
        result = ops.tflite.float_conv_2d(images, _as_images(filters), groups=attrs.groups, **options)
    return _in_layout(result, attrs.out_layout or attrs.data_layout, len(window.slides))


@exporter("nn.conv3d")
def conv3d(emit: Emitter[Any], data: Value, weight: Value) -> Value | None:
    attrs = emit.attrs
    if not _is_plain_float(emit) or attrs.groups > 1:
        return None
    volumes = pad_last_axes(from_layout(data, layout_of(attrs.data_layout)), [*zip(attrs.padding, attrs.padding[3:])])
    filters, layout = (
        from_layout(weight, layout_of(attrs.kernel_layout, "OI")),
        layout_of(attrs.out_layout or attrs.data_layout),
    )
    options = {"padding": "VALID"} | {f"stride_{axis}": step for axis, step in zip("dhw", attrs.strides)}
    options |= {f"dilation_{axis}_factor": step for axis, step in zip("dhw", attrs.dilation)}
    batch, channels, *sizes = layout.unpack_shape(emit.node.outputs[0].shape)
    like = TensorType((batch, *sizes, channels), "float32")
    result = emit(
        "CONV_3D", volumes.transpose(0, 2, 3, 4, 1), filters.transpose(2, 3, 4, 1, 0), like=like, options=options
    )
    return to_layout(result.transpose(0, 4, 1, 2, 3), layout)


@exporter("nn.conv2d_transpose")
def conv_transpose(emit: Emitter[Any], data: Value, weight: Value) -> Value | None:
    attrs = emit.attrs
    if not _is_plain_float(emit) or attrs.groups > 1 or attrs.dilation != (1, 1):
        return None
    images, layout = (
        _as_images(from_layout(data, layout_of(attrs.data_layout))),
        layout_of(attrs.out_layout or attrs.data_layout),
    )
    filters = from_layout(weight, layout_of(attrs.kernel_layout, "IO")).transpose(1, 2, 3, 0)
    whole = Window.of(filters.shape[1:3], attrs.strides).transposed_shape(images.shape[1:3])
    shape = images.shape[0], *(size + extra for size, extra in zip(whole, attrs.output_padding)), filters.shape[0]
    options: dict[str, Any] = {"padding": "VALID", "stride_h": attrs.strides[0], "stride_w": attrs.strides[1]}
    result = ops.tflite.float_transpose_conv(images, filters, output_shape=emit.vector(shape), **options)
    (top, left, *_), (_, _, height, width) = attrs.padding, layout.unpack_shape(emit.node.outputs[0].shape)
    cut = result.reshape(shape)[:, top : top + height, left : left + width] if any(attrs.padding) else result
    return to_layout(cut.transpose(0, 3, 1, 2), layout).reshape(emit.node.outputs[0].shape)


@exporter("nn.max_pool1d", "nn.max_pool2d", "nn.avg_pool1d", "nn.avg_pool2d")
def pool(emit: Emitter[Any], data: Value) -> Value | None:
    attrs, is_max = emit.attrs, "max" in emit.node.op.name
    window = pool_window(attrs)
    if not _is_plain_float(emit) or any(step != 1 for step in window.dilation) or (attrs.ceil_mode and not is_max):
        return None
    images, options = _padded_images(data, attrs.layout, window, -np.inf if is_max else 0)
    if not is_max and any(window.padding) and attrs.count_include_pad == (options["padding"] == "SAME"):
        return None
    options["filter_height"], options["filter_width"] = (1, *window.kernel)[-2:]
    result = (ops.tflite.max_pool_2d if is_max else ops.tflite.average_pool_2d)(images, **options)
    return _in_layout(result, attrs.out_layout or attrs.layout, len(window.slides))


@exporter("cker.average_pool", "cker.max_pool")
def cker_pool(emit: Emitter[Any], data: Value) -> Value | None:
    attrs, is_float = emit.attrs, data.dtype == np.float32
    if attrs.padding_values.height or attrs.padding_values.width or getattr(attrs, "accumulator_bits", None):
        return None
    op = ops.tflite.max_pool_2d if emit.node.op is ops.cker.max_pool else ops.tflite.average_pool_2d
    scale, zero_point, _ = data.quantization or opreg.Quantization(1.0)
    options: dict[str, Any] = {"output_scale": scale, "output_zero_point": zero_point}
    options |= {"padding": "SAME" if attrs.padding == "same" else "VALID", "stride_h": attrs.stride_height}
    options |= {
        "stride_w": attrs.stride_width,
        "filter_height": attrs.filter_height,
        "filter_width": attrs.filter_width,
    }
    low, high = (getattr(attrs, f"{'float' if is_float else 'quantized'}_activation_{end}") for end in ("min", "max"))
    for activation in "NONE", "RELU", "RELU6", "RELU_N1_TO_1":
        if ops.tflite.Pool2DAttrs(**options, fused_activation_function=activation).bounds(data.dtype) == (low, high):
            return op(data, **options, fused_activation_function=activation)
    return ops.clip(op(data, **options), min=low, max=high)


@exporter("matmul")
def matmul(emit: Emitter[Attrs], a: Value, b: Value) -> Value | None:
    result = emit.node.outputs[0]
    if not _is_plain_float(emit):
        return None
    if b.ndim == 2 and b.is_constant and a.ndim > 1 and b.shape[0] != 0:
        return ops.tflite.float_fully_connected(a, b.T, keep_num_dims=True)
    if min(a.ndim, b.ndim) < 2:
        return ops.matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b).reshape(result.shape)
    return emit("BATCH_MATMUL", a, b) if result.ndim <= 5 else None


@exporter("einsum")
def einsum(emit: Emitter[Any], operands: list[Value]) -> Value | None:
    """Multiply with every letter on an axis of its own, and add. Only products that no other exporter took get here."""
    inputs, arrow, output = emit.attrs.subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow or "." in inputs or any(len(set(term)) < len(term) for term in terms):
        return None
    letters = [*output, *sorted(set(inputs) - set(output) - {","})]
    product = None
    for term, x in zip(terms, operands):
        ordered = x.transpose([term.index(letter) for letter in letters if letter in term])
        spread = ordered[tuple(slice(None) if letter in term else None for letter in letters)]
        product = spread if product is None else product * spread
    assert product is not None
    return ops.sum(product, axis=range(len(output), len(letters))) if len(letters) > len(output) else product


@exporter("nn.softmax", "nn.log_softmax")
def softmax(emit: Emitter[Any], x: Value) -> Value | None:
    if not _is_plain_float(emit) or not x.ndim:
        return None
    rows, is_log = move_axes(x, [emit.attrs.axis], [-1]), emit.node.op is ops.nn.log_softmax
    result = emit("LOG_SOFTMAX" if is_log else "SOFTMAX", rows, like=rows.type, options={} if is_log else {"beta": 1.0})
    return move_axes(result, [-1], [emit.attrs.axis])


@exporter("nn.l2_normalize")
def l2_normalize(emit: Emitter[Any], x: Value) -> Value | None:
    is_last = emit.attrs.axis is not None and rules.axes(emit.attrs.axis, x.ndim) == (x.ndim - 1,)
    return (
        emit("L2_NORMALIZATION", x)
        if _is_plain_float(emit) and is_last and emit.attrs.eps == 1e-12 and x.ndim <= 4
        else None
    )


@exporter("image.resize2d")
def resize(emit: Emitter[Any], data: Value) -> Value | None:
    attrs, mode = emit.attrs, emit.attrs.coordinate_transformation_mode
    if not _is_plain_float(emit) and set(emit.node.late) != {"size"}:
        return None
    if (
        data.dtype != np.float32
        or attrs.method != "linear"
        or mode not in ("align_corners", "half_pixel", "asymmetric")
    ):
        return None
    images, layout = _as_images(from_layout(data, layout_of(attrs.layout))), layout_of(attrs.layout)
    batch, channels, *sizes = layout.unpack_shape(emit.node.outputs[0].shape)
    options = {"align_corners": mode == "align_corners", "half_pixel_centers": mode == "half_pixel"}
    size = ops.broadcast_to(emit.late("size"), shape=(2,))
    result = emit(
        "RESIZE_BILINEAR", images, size, like=TensorType((batch, *sizes, channels), "float32"), options=options
    )
    return to_layout(result.transpose(0, 3, 1, 2), layout)


@exporter("nn.depth_to_space", "nn.space_to_depth")
def blocks(emit: Emitter[Any], x: Value) -> Value | None:
    attrs = emit.attrs
    if attrs.layout != "NHWC" or attrs.mode != "DCR" or x.dtype.name not in ("float32", "int32", "int8", "uint8"):
        return None
    return emit(emit.node.op.name[3:].upper(), x, options={"block_size": attrs.block_size}, moves=(0,))


@exporter("onnx.non_max_suppression")
def non_max_suppression(emit: Emitter[Any], boxes: Value, scores: Value) -> Value | None:
    """The operator takes one image and one class."""
    if scores.shape[:2] != (1, 1) or emit.attrs.center_point_box or scores.dtype != np.float32:
        return None
    most, iou = emit.scalar("max_output_boxes_per_class", np.dtype("int32")), emit.scalar("iou_threshold", scores.dtype)
    threshold = (
        np.array(-np.inf, "float32")
        if emit.attrs.score_threshold is None
        else emit.scalar("score_threshold", scores.dtype)
    )
    like = [TensorType((opreg.unknown_dim(),), "int32"), TensorType((), "int32")]
    kept, count = emit.several(
        "NON_MAX_SUPPRESSION_V4", boxes[0], scores[0, 0], ops.maximum(most, 0), iou, threshold, like=like
    )
    kept = ops.strided_slice(kept, axes=0, begin=0, end=count[None]).astype("int64")
    return ops.nn.pad(kept[:, None], pad_width=(0, 0, 2, 0))
