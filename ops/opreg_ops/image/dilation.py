"""Greyscale dilation."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, OptionalDType, Several, TensorType, Value, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.dtypes import cast, lowest
from opreg_ops.helpers.formulas import from_layout, to_layout, windows_of
from opreg_ops.helpers.spatial import layout_of
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.helpers.window import Window

__all__ = ["Dilation2DAttrs", "dilation2d"]


class Dilation2DAttrs(Attrs, type_key="relay.attrs.Dilation2DAttrs"):
    """Attributes of 2-D greyscale dilation."""

    strides: Several[int] = spatial.strides_field(2)
    padding: Several[int] = spatial.padding_field(2)
    dilations: Several[int] = spatial.dilation_field(2)
    data_layout: str = spatial.layout_field(2, "The order of the axes of data and the result.")
    kernel_layout: str = spatial.layout_field(2, "The order of the weight's axes, where I is the channels.", "I")
    out_dtype: OptionalDType = spatial.out_dtype_field()


def _infer(attrs: Dilation2DAttrs, data: TensorType, weight: TensorType) -> TensorType:
    batch, channels, *sizes = layout_of(attrs.data_layout).unpack_shape(data.shape)
    planes, *kernel = layout_of(attrs.kernel_layout, "I").unpack_shape(weight.shape, "weight")
    spatial.check_taps(kernel)
    channels = rules.same_dim(channels, planes, "the channels of data and weight")
    shape = (batch, channels, *Window.of(kernel, attrs.strides, attrs.dilations, attrs.padding).output_shape(sizes))
    dtype = spatial.result_dtype(attrs.out_dtype, data=data, weight=weight)
    return TensorType(layout_of(attrs.data_layout).pack_shape(shape), dtype)


@opreg.register_op(
    "image.dilation2d",
    attrs=Dilation2DAttrs,
    infer=_infer,
    arguments={"weight": "The structuring element of each channel."},
    mirrors=["relay.image.dilation2d", Dilation2DAttrs.type_key],
    examples=[Example(TensorType((2, 4, 5, 6), "float32"), TensorType((4, 2, 3), "float32"), padding=1)],
)
def dilation2d(attrs: Dilation2DAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Take the largest sum of a cell and its tap's weight in each window, channel by channel.

    Padding is 0 and takes part, where TensorFlow leaves it out. NaN wins.
    """
    layout, dtype = layout_of(attrs.data_layout), data.dtype if attrs.out_dtype is None else attrs.out_dtype
    weight = layout_of(attrs.kernel_layout, "I").unpack(cast(weight, dtype))
    window = Window.of(weight.shape[1:], attrs.strides, attrs.dilations, attrs.padding)
    data, window = window.compact(layout.unpack(cast(data, dtype)), 2)
    patches = window.view(window.pad(data, 2, dtype), 2)
    out = np.full(patches.shape[:4], lowest(dtype), dtype)
    for y, x in np.ndindex(weight.shape[1:]):
        np.maximum(out, patches[..., y, x] + weight[:, y, x, None, None], out=out)
    return layout.pack(out)


@dilation2d.register_decomposition
def _(attrs: Dilation2DAttrs, data: Value, weight: Value) -> Value:
    layout, dtype = layout_of(attrs.data_layout), data.dtype if attrs.out_dtype is None else attrs.out_dtype
    taps = from_layout(weight.astype(dtype), layout_of(attrs.kernel_layout, "I"))
    window = Window.of(taps.shape[1:], attrs.strides, attrs.dilations, attrs.padding)
    patches = windows_of(from_layout(data.astype(dtype), layout), window)
    return to_layout(ops.max(patches + taps[:, None, None], axis=(4, 5)), layout)


set_pattern("out_elementwise_fusable", dilation2d)
