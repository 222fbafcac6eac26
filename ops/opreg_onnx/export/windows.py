"""Converters for convolutions and pools. ONNX has its channels first, so other layouts are transposed."""

from collections.abc import Callable, Sequence
from typing import Any

import opreg
from opreg import UnsupportedError, rules
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.writer import Call, converts
from opreg_ops.helpers.spatial import layout_of
from opreg_ops.helpers.window import Window
from opreg_ops.nn.pool import pool_window
from opreg_ops.onnx.sliding import SlidingAttrs


def _orders(c: Call, field: str, leading: str) -> tuple[str, str]:
    layout = layout_of(getattr(c.attrs, field), leading)
    if layout.blocks:
        raise c.refusal(field)
    return layout.text, layout.plain


def unpacked(c: Call, x: Tensor, field: str = "layout", leading: str = "NC") -> Tensor:
    """Transpose a tensor from the layout that a field names to the plain one."""
    given, plain = _orders(c, field, leading)
    return x.transposed(map(given.index, plain))


def packed(c: Call, x: Tensor, field: str = "layout") -> Tensor:
    """Transpose a plain result to the op's `out_layout`, or else to the layout that a field names."""
    wanted, plain = _orders(c, "out_layout" if getattr(c.attrs, "out_layout", None) else field, "NC")
    return x.transposed(map(plain.index, wanted))


def on_images(x: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of NCHW images to a tensor with any number of axes before its channels."""
    if x.rank == 4:
        return apply(x)
    y = apply(x.reshaped([opreg.dim_product(x.shape[:-3]), *x.shape[-3:]]))
    return y.reshaped(y.builder.op("Concat", x.shape[:-3], y.to("Shape", start=1), axis=0))


def _names(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in (1, 2, 3)]


def window_attributes(attrs: Any) -> dict[str, Any]:
    """Return ONNX's attributes for one of TVM's windows."""
    return {"strides": attrs.strides, "pads": attrs.padding, "dilations": attrs.dilation}


@converts(*_names("nn.conv{}d"), *_names("nn.conv{}d_transpose"))
def conv(c: Call, data: Tensor, weight: Tensor) -> Tensor:
    transposed, given = c.name.endswith("transpose"), window_attributes(c.attrs) | {"group": c.attrs.groups}
    x, w = unpacked(c, data, "data_layout"), unpacked(c, weight, "kernel_layout", "IO" if transposed else "OI")
    if transposed:
        y = c.op("ConvTranspose", x.astype(c.dtype), w.astype(c.dtype), output_padding=c.attrs.output_padding, **given)
    elif {x.dtype.name, w.dtype.name} <= {"int8", "uint8"} and c.dtype.kind in "iu" and c.dtype.itemsize <= 4:
        y = c.op("ConvInteger", x, w, **given)
    else:
        y = c.op("Conv", x.astype(c.dtype), w.astype(c.dtype), **given)
    return packed(c, y, "data_layout")


def same_padding(c: Call, field: str, attrs: SlidingAttrs, x: Tensor, kernel: Any) -> dict[str, Any]:
    """Return the attributes for SAME padding, spelled out if possible: onnxruntime gets it wrong for some windows."""
    if not attrs.same or not kernel or not rules.known(kernel):
        return {} if attrs.auto_pad == "NOTSET" else {"auto_pad": attrs.auto_pad, "pads": None}
    if x.type.has_rank and (window := attrs.fixed_window(kernel, x.shape[2:])):
        return {"auto_pad": None, "pads": window.padding}
    if any(slide.dilation > 1 or slide.stride > slide.span + 1 for slide in attrs.window(kernel).slides):
        raise c.refusal(field, "for this window on sizes that only a run knows")
    return {"auto_pad": attrs.auto_pad, "pads": None}


def check_pool(c: Call, window: Window, sizes: Sequence[opreg.DimLike]) -> None:
    """Refuse a pool that onnxruntime would, given its result's spatial sizes, and choose an opset for it."""
    if 0 in sizes:
        raise UnsupportedError("the window is larger than the padded input")
    for slide in window.slides:
        if max(slide.begin, slide.end) >= slide.kernel:
            raise UnsupportedError(f"padding must be shorter than the kernel {window.kernel}")
        if slide.ceil_mode and slide.end + slide.stride > slide.span:
            # Earlier opsets keep a last window that begins in the padding.
            c.builder.model.require(22)


@converts(*_names("nn.max_pool{}d"), *_names("nn.avg_pool{}d"))
def pool(c: Call, data: Tensor) -> Tensor:
    attrs, x = c.attrs, unpacked(c, data)
    window = pool_window(attrs)
    check_pool(c, window, window.output_shape(x.shape[2:]) if x.type.has_rank else ())
    given = window_attributes(attrs) | {"kernel_shape": attrs.pool_size, "ceil_mode": attrs.ceil_mode}
    if "max" in c.name:
        return packed(c, x.to("MaxPool", **given))
    return packed(c, x.to("AveragePool", count_include_pad=attrs.count_include_pad, **given))


@converts(*_names("nn.adaptive_avg_pool{}d"), *_names("nn.adaptive_max_pool{}d"))
@converts("nn.global_avg_pool2d", "nn.global_max_pool2d")
def adaptive_pool(c: Call, data: Tensor) -> Tensor:
    bins = (1, 1) if "global" in c.name else c.attrs.output_size
    x, op_type = unpacked(c, data), "MaxPool" if "max" in c.name else "AveragePool"
    if not bins:
        return packed(c, x)
    if set(bins) == {1}:
        return packed(c, x.to(f"Global{op_type}"))
    sizes = x.shape[2:]
    if not rules.known(*sizes) or any(size % count for size, count in zip(sizes, bins)):
        raise UnsupportedError(f"output_size={bins} must divide the sizes {rules.format_shape(sizes)} before the run")
    kernel = [size // count for size, count in zip(sizes, bins)]
    return packed(c, x.to(op_type, kernel_shape=kernel, strides=kernel))


@converts("nn.depth_to_space")
def depth_to_space(c: Call, data: Tensor) -> Tensor:
    return packed(c, unpacked(c, data).to("DepthToSpace", blocksize=c.attrs.block_size, mode=c.attrs.mode))


@converts("nn.space_to_depth")
def space_to_depth(c: Call, data: Tensor) -> Tensor:
    x, cells = unpacked(c, data), c.attrs.block_size**2
    y = x.to("SpaceToDepth", blocksize=c.attrs.block_size)
    if c.attrs.mode == "CRD":
        y = y.to("Gather", y.size(1).counted().to("Reshape", [cells, -1]).transposed([1, 0]).reshaped([-1]), axis=1)
    return packed(c, y)


@converts("nn.pixel_shuffle")
def pixel_shuffle(c: Call, x: Tensor) -> Tensor:
    return on_images(x, lambda images: images.to("DepthToSpace", blocksize=c.attrs.upscale_factor, mode="CRD"))
