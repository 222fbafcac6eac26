"""Adapters for convolutions and pools. Where TVM's op means the same, that is the one used."""

from collections.abc import Sequence
from typing import Any

import opreg
import opreg_ops as ops
from opreg import TensorType, Value, rules
from opreg_onnx import NodeInfo, register_adapter
from opreg_onnx.adapters.casts import as_dtype
from opreg_ops.onnx.sliding import SlidingAttrs


def sliding(attributes: dict[str, Any], w: Value | None = None) -> dict[str, Any]:
    """Return a node's window attributes as keywords. A convolution's `kernel_shape` must be that of its weight `w`."""
    # Exporters write empty lists and strings for defaults, and leave `pads` beside an `auto_pad` that overrides it.
    given = {name: value for name, value in attributes.items() if value not in ((), "")}
    if given.get("auto_pad", "NOTSET") != "NOTSET":
        given.pop("pads", None)
    if w is not None and (kernel := given.pop("kernel_shape", None)) and w.type.has_rank:
        rules.check_shape(w.type, "the weight", ("filters", "channels", *kernel))
    return given | {name: bool(given[name]) for name in ("ceil_mode", "count_include_pad") if name in given}


def _as_in_tvm(attrs: SlidingAttrs, x: TensorType, kernel: Sequence[opreg.DimLike]) -> dict[str, Any] | None:
    """Return TVM's keywords for a window, if it has up to three axes and the padding is known now."""
    if not x.has_rank or not 1 <= len(kernel) == x.rank - 2 <= 3:
        return None
    if (window := attrs.fixed_window(kernel, x.shape[2:])) is None:
        return None
    _, strides, dilation, begin, end, _ = zip(*window.slides)
    return {"strides": strides, "dilation": dilation, "padding": begin + end}


@register_adapter("Conv")
def conv(x: Value, w: Value, bias: Value | None = None, **attributes: Any) -> Any:
    given = sliding(attributes, w)
    attrs = ops.onnx.ConvAttrs(**given)
    if bias is None and w.type.has_rank and (window := _as_in_tvm(attrs, x.type, w.type.shape[2:])):
        return opreg.get_op(f"nn.conv{x.type.rank - 2}d")(x, w, groups=attrs.group, **window)
    return ops.onnx.conv(x, w, bias, **given)


@register_adapter("ConvTranspose")
def conv_transpose(x: Value, w: Value, bias: Value | None = None, **attributes: Any) -> Any:
    given = sliding(attributes, w)
    if w.type.has_rank and len(given.get("output_shape", ())) == w.type.rank:
        # Old exporters include the batch and the channels.
        given["output_shape"] = given["output_shape"][2:]
    attrs = ops.onnx.ConvTransposeAttrs(**given)
    plain = bias is None and w.type.has_rank and not attrs.same and attrs.output_shape is None
    if plain and (window := _as_in_tvm(attrs, x.type, w.type.shape[2:])):
        extra = attrs.output_padding or (0,) * (x.type.rank - 2)
        if len(extra) == len(window["strides"]) and all(map(int.__lt__, extra, window["strides"])):
            op = opreg.get_op(f"nn.conv{len(extra)}d_transpose")
            return op(x, w, groups=attrs.group, output_padding=extra, **window)
    return ops.onnx.conv_transpose(x, w, bias, **given)


@register_adapter("DeformConv")
def deform_conv(x: Value, w: Value, *others: Value | None, **attributes: Any) -> Any:
    return ops.onnx.deform_conv(x, w, *others, **sliding(attributes, w))


def _pool(op: opreg.AnyOp, kind: str, x: Value, given: dict[str, Any]) -> Any:
    attrs: Any = op.attrs(**given)
    if (window := _as_in_tvm(attrs, x.type, given["kernel_shape"])) is None:
        return op(x, **given)
    window["ceil_mode"] = given.get("ceil_mode", False) and not attrs.same
    if kind == "avg":
        window["count_include_pad"] = given.get("count_include_pad", False)
    return opreg.get_op(f"nn.{kind}_pool{x.type.rank - 2}d")(x, pool_size=given["kernel_shape"], **window)


@register_adapter("MaxPool")
def max_pool(x: Value, *, node: NodeInfo, **attributes: Any) -> Any:
    if node.wants(1):
        return ops.onnx.max_pool(x, return_indices=True, **sliding(attributes))
    return _pool(ops.onnx.max_pool, "max", x, sliding(attributes))


@register_adapter("AveragePool")
def average_pool(x: Value, **attributes: Any) -> Any:
    return _pool(ops.onnx.average_pool, "avg", x, sliding(attributes))


@register_adapter("LpPool", since=2)
def lp_pool(x: Value, **attributes: Any) -> Any:
    return ops.onnx.lp_pool(x, **sliding(attributes))


@register_adapter("GlobalAveragePool")
def global_average_pool(x: Value) -> Any:
    if x.type.has_rank and x.type.rank == 4:
        return ops.nn.global_avg_pool2d(x)
    return ops.mean(x, axis=(0, 1), exclude=True, keepdims=True)


@register_adapter("GlobalMaxPool")
def global_max_pool(x: Value) -> Any:
    if x.type.has_rank and x.type.rank == 4:
        return ops.nn.global_max_pool2d(x)
    return ops.max(x, axis=(0, 1), exclude=True, keepdims=True)


@register_adapter("GlobalLpPool", since=2)
def global_lp_pool(x: Value, *, p: int) -> Any:
    if p < 1:
        raise opreg.InvalidValueError(f"p must be at least 1, got {p}")
    # The powers overflow float32 long before the norm does.
    powers = ops.power(ops.abs(as_dtype(x, "float64")), p)
    return as_dtype(ops.power(ops.sum(powers, axis=(0, 1), exclude=True, keepdims=True), 1 / p), x.dtype)


@register_adapter("MaxUnpool")
def max_unpool(x: Value, indices: Value, output_shape: Value | None = None, **attributes: Any) -> Any:
    return ops.onnx.max_unpool(x, indices, output_shape=output_shape, **sliding(attributes))


@register_adapter("Col2Im")
def col2im(x: Value, image_shape: Value, block_shape: Value, **attributes: Any) -> Any:
    return ops.onnx.col2im(x, image_shape=image_shape, block_shape=block_shape, **sliding(attributes))
