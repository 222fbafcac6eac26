"""Transposed convolution over one, two or three spatial axes."""

from collections.abc import Callable, Sequence
from typing import ParamSpec

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, OptionalDType, Several, TensorType, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.spatial import OutLayout, layout_of
from opreg_ops.kernels import conv as kernels
from opreg_ops.nn.conv import GROUPS, check_weight, conv_type, result_layout, window_of

__all__ = [
    "Conv1DTransposeAttrs",
    "Conv2DTransposeAttrs",
    "Conv3DTransposeAttrs",
    "conv1d_transpose",
    "conv2d_transpose",
    "conv3d_transpose",
]

P = ParamSpec("P")

_CROPPED = "Cells cut from the result"
_OUTPUT_PADDING = "Cells that the result gains at the end of each spatial axis: fewer than the stride."
_KERNEL_LAYOUT = "The order of the weight's axes: I is the input channels, and O the output channels of one group."


def _check_output_padding(attrs: "_AnyAttrs") -> None:
    if any(extra >= stride for extra, stride in zip(attrs.output_padding, attrs.strides)):
        raise opreg.InvalidValueError(
            f"output_padding must be below strides {attrs.strides}, got {attrs.output_padding}"
        )


class Conv1DTransposeAttrs(Attrs, type_key="relax.attrs.Conv1DTransposeAttrs"):
    """Attributes of a 1-D transposed convolution."""

    strides: Several[int] = spatial.strides_field(1)
    padding: Several[int] = spatial.padding_field(1, _CROPPED)
    output_padding: Several[int] = spatial.per_axis_field(1, _OUTPUT_PADDING, default=0)
    dilation: Several[int] = spatial.dilation_field(1)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    data_layout: str = spatial.layout_field(1)
    kernel_layout: str = spatial.layout_field(1, _KERNEL_LAYOUT, "IO")
    out_layout: OutLayout = spatial.out_layout_field(1)
    out_dtype: OptionalDType = spatial.out_dtype_field()

    __attrs_post_init__ = _check_output_padding


class Conv2DTransposeAttrs(Attrs, type_key="relax.attrs.Conv2DTransposeAttrs"):
    """Attributes of a 2-D transposed convolution."""

    strides: Several[int] = spatial.strides_field(2)
    padding: Several[int] = spatial.padding_field(2, _CROPPED)
    output_padding: Several[int] = spatial.per_axis_field(2, _OUTPUT_PADDING, default=0)
    dilation: Several[int] = spatial.dilation_field(2)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    data_layout: str = spatial.layout_field(2)
    kernel_layout: str = spatial.layout_field(2, _KERNEL_LAYOUT, "IO")
    out_layout: OutLayout = spatial.out_layout_field(2)
    out_dtype: OptionalDType = spatial.out_dtype_field()

    __attrs_post_init__ = _check_output_padding


class Conv3DTransposeAttrs(Attrs, type_key="relax.attrs.Conv3DTransposeAttrs"):
    """Attributes of a 3-D transposed convolution."""

    strides: Several[int] = spatial.strides_field(3)
    padding: Several[int] = spatial.padding_field(3, _CROPPED)
    output_padding: Several[int] = spatial.per_axis_field(3, _OUTPUT_PADDING, default=0)
    dilation: Several[int] = spatial.dilation_field(3)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    data_layout: str = spatial.layout_field(3)
    kernel_layout: str = spatial.layout_field(3, _KERNEL_LAYOUT, "IO")
    out_layout: OutLayout = spatial.out_layout_field(3)
    out_dtype: OptionalDType = spatial.out_dtype_field()

    __attrs_post_init__ = _check_output_padding


_AnyAttrs = Conv1DTransposeAttrs | Conv2DTransposeAttrs | Conv3DTransposeAttrs


def _sizes(attrs: _AnyAttrs, sizes: Sequence[DimLike], kernel: Sequence[DimLike]) -> list[DimLike]:
    return [size + extra for size, extra in zip(window_of(attrs, kernel).transposed_shape(sizes), attrs.output_padding)]


def _infer(attrs: _AnyAttrs, data: TensorType, weight: TensorType) -> TensorType:
    batch, channels, *sizes = layout_of(attrs.data_layout).unpack_shape(data.shape)
    plain = layout_of(attrs.kernel_layout, "IO").unpack_shape(weight.shape, "weight")
    check_weight(plain, attrs.groups)
    rules.same_dim(channels, plain[0], "data's channels and weight's input channels")
    sizes = _sizes(attrs, sizes, plain[2:])
    for size in sizes:
        rules.require(opreg.prove_le(0, size), f"padding {attrs.padding} leaves the result a size of {size}")
    return conv_type(attrs, data, weight, (batch, plain[1] * attrs.groups, *sizes))


def _conv_transpose(rank: int, schema: Callable[P, Attrs]) -> opreg.Op[P]:
    name, key = f"nn.conv{rank}d_transpose", f"attrs.Conv{rank}DTransposeAttrs"
    data, weight = TensorType((2, 4, *(3,) * rank), "float32"), TensorType((4, 3, *(3,) * rank), "float32")

    @opreg.register_op(
        name,
        attrs=schema,
        infer=_infer,
        doc=f"Transpose `nn.conv{rank}d`: add the weight, times each cell of data, to its window of the result.",
        mirrors=[f"relax.{name}", f"relax.{key}", f"relay.{name}", f"relay.{key}"],
        siblings={"onnx.conv_transpose": "has any rank and a bias, and takes an output size"} if rank == 2 else None,
        examples=[Example(data, weight, strides=2, output_padding=1, groups=2)],
    )
    def compute(attrs: _AnyAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        data, weight = layout_of(attrs.data_layout).unpack(data), layout_of(attrs.kernel_layout, "IO").unpack(weight)
        dtype, data, weight = spatial.operands(attrs.out_dtype, data, weight)
        kernel = weight.shape[2:]
        sizes = [int(size) for size in _sizes(attrs, data.shape[2:], kernel)]
        result = kernels.conv_transpose(data, weight, window_of(attrs, kernel), sizes, groups=attrs.groups, dtype=dtype)
        return result_layout(attrs).pack(result)

    return compute


conv1d_transpose = _conv_transpose(1, Conv1DTransposeAttrs)
conv2d_transpose = _conv_transpose(2, Conv2DTransposeAttrs)
conv3d_transpose = _conv_transpose(3, Conv3DTransposeAttrs)
