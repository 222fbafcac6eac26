"""Relay's 2-D convolutions on weights that were packed for a CPU's vector or matrix instructions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, OptionalDType, OptionalSeveral, Several, TensorType, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.spatial import OutLayout, layout_of
from opreg_ops.kernels.axes import channels_first
from opreg_ops.nn.conv import (
    GROUPS,
    KERNEL_LAYOUT,
    ORIGINAL_LAYOUT,
    channels_field,
    check_declared,
    conv_shape,
    conv_type,
    convolve,
    kernel_size_field,
)

__all__ = [
    "ConvGemmWeightTransformAttrs",
    "GemmConv2DAttrs",
    "PackedConv2DAttrs",
    "contrib_conv2d_NCHWc",
    "contrib_conv2d_gemm_weight_transform",
    "contrib_conv2d_gemm_without_weight_transform",
    "contrib_depthwise_conv2d_NCHWc",
]


class PackedConv2DAttrs(Attrs, type_key="relay.attrs.Conv2DAttrs"):
    """Attributes of a 2-D convolution on a packed weight."""

    strides: Several[int] = spatial.strides_field(2)
    padding: Several[int] = spatial.padding_field(2)
    dilation: Several[int] = spatial.dilation_field(2)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    channels: int | None = channels_field()
    kernel_size: OptionalSeveral[int] = kernel_size_field(2)
    data_layout: str = spatial.layout_field(2)
    kernel_layout: str = spatial.layout_field(2, KERNEL_LAYOUT, "OI")
    out_layout: OutLayout = spatial.out_layout_field(2, default="")
    out_dtype: OptionalDType = spatial.out_dtype_field()


def _implied_blocks(attrs: PackedConv2DAttrs, rank: int) -> bool:
    return rank == 6 and attrs.kernel_layout == "OIHW"


def _infer_blocked(attrs: PackedConv2DAttrs, data: TensorType, weight: TensorType) -> TensorType:
    if _implied_blocks(attrs, weight.rank):
        outputs, inputs, height, width, input_block, output_block = weight.shape
        rules.require(opreg.prove_le(1, input_block * output_block), "weight needs blocks of at least one channel")
        plain: Sequence[DimLike] = (outputs * output_block, inputs * input_block, height, width)
    else:
        plain = layout_of(attrs.kernel_layout, "OI").unpack_shape(weight.shape, "weight")
    return conv_type(attrs, data, weight, conv_shape(attrs, data, check_declared(attrs, plain)))


def _infer_depthwise(attrs: PackedConv2DAttrs, data: TensorType, weight: TensorType) -> TensorType:
    rules.same_dim(layout_of(attrs.data_layout).unpack_shape(data.shape)[1], attrs.groups, "data's channels and groups")
    return _infer_blocked(attrs, data, weight)


def _blocked_example(weight: tuple[int, ...], **attrs: Any) -> list[Example]:
    return [
        Example(TensorType((1, 2, 5, 5, 2), "float32"), TensorType(weight, "float32"), data_layout="NCHW2c", **attrs)
    ]


@opreg.register_op(
    "nn.contrib_conv2d_NCHWc",
    attrs=PackedConv2DAttrs,
    infer=_infer_blocked,
    mirrors=["relay.nn.contrib_conv2d_NCHWc", PackedConv2DAttrs.type_key],
    examples=_blocked_example((2, 2, 3, 3, 2, 4), kernel_layout="OIHW2i4o", out_layout="NCHW4c"),
)
def contrib_conv2d_NCHWc(attrs: PackedConv2DAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Convolve like `nn.conv2d`, in layouts with blocks of channels, such as NCHW8c and OIHW8i8o.

    Under the default `kernel_layout`, a weight of rank 6 has input and then output blocks as its last two axes.
    """
    layout = "OIHW{}i{}o".format(*weight.shape[4:]) if _implied_blocks(attrs, weight.ndim) else attrs.kernel_layout
    return convolve(attrs, data, layout_of(layout, "OI").unpack(weight))


contrib_depthwise_conv2d_NCHWc = opreg.register_op(
    "nn.contrib_depthwise_conv2d_NCHWc",
    attrs=PackedConv2DAttrs,
    infer=_infer_depthwise,
    doc="Convolve like `nn.contrib_conv2d_NCHWc`, with as many groups as the data has channels.",
    mirrors=["relay.nn.contrib_depthwise_conv2d_NCHWc", PackedConv2DAttrs.type_key],
    examples=_blocked_example((2, 1, 3, 3, 1, 2), kernel_layout="OIHW1i2o", groups=4),
)(contrib_conv2d_NCHWc.compute)


class ConvGemmWeightTransformAttrs(Attrs, type_key="relay.attrs.ConvGemmWeightTransformAttrs"):
    """Attributes of cutting a convolution's weight into the tiles of a matrix product."""

    tile_rows: int = opreg.field(ge=1, doc="The output channels in a tile.")
    tile_cols: int = opreg.field(ge=1, doc="The pairs of a tap and an input channel in a tile.")


def _tiled_shape(columns: DimLike, depth: DimLike, rows: DimLike, cols: DimLike) -> tuple[DimLike, ...]:
    # Arm's matrix kernels read four tiles at a time.
    return opreg.ceil_div(columns, rows), opreg.ceil_div(depth, 4 * cols) * 4, rows, cols


def _infer_tiles(attrs: ConvGemmWeightTransformAttrs, weight: TensorType) -> TensorType:
    rules.check_shape(weight, "weight", ("height", "width", "in", "out"))
    depth = opreg.dim_product(weight.shape[:3])
    return TensorType(_tiled_shape(weight.shape[3], depth, attrs.tile_rows, attrs.tile_cols), weight.dtype)


@opreg.register_op(
    "nn.contrib_conv2d_gemm_weight_transform",
    attrs=ConvGemmWeightTransformAttrs,
    infer=_infer_tiles,
    mirrors=["relay.nn.contrib_conv2d_gemm_weight_transform", ConvGemmWeightTransformAttrs.type_key],
)
def contrib_conv2d_gemm_weight_transform(attrs: ConvGemmWeightTransformAttrs, weight: np.ndarray) -> np.ndarray:
    """Cut an HWIO weight, as a matrix with a row for each output channel, into tiles.

    The result is (tiles down, tiles across, tile_rows, tile_cols). Zeros fill the last tiles, and make the count
    across a multiple of four.
    """
    depth, columns = int(opreg.dim_product(weight.shape[:3])), weight.shape[3]
    down, across, rows, cols = map(int, _tiled_shape(columns, depth, attrs.tile_rows, attrs.tile_cols))
    matrix = np.zeros((down * rows, across * cols), weight.dtype)
    matrix[:columns, :depth] = weight.reshape(depth, columns).T
    return matrix.reshape(down, rows, across, cols).swapaxes(1, 2)


class GemmConv2DAttrs(PackedConv2DAttrs):
    """Attributes of a 2-D convolution on a weight in tiles."""

    kernel_layout: str = spatial.layout_field(2, ORIGINAL_LAYOUT, "OI")


def _untiled_shape(attrs: PackedConv2DAttrs, data: Sequence[DimLike]) -> tuple[DimLike, ...]:
    """Return the plain shape that a tiled weight had, which its tiles do not show."""
    if attrs.channels is None or attrs.kernel_size is None:
        raise opreg.InvalidValueError(
            f"a tiled weight needs channels and kernel_size, got {attrs.channels} and {attrs.kernel_size}"
        )
    return attrs.channels, layout_of(attrs.data_layout).unpack_shape(data)[1] // attrs.groups, *attrs.kernel_size


def _infer_gemm(attrs: PackedConv2DAttrs, data: TensorType, weight: TensorType) -> TensorType:
    plain = _untiled_shape(attrs, data.shape)
    rules.check_rank(weight, "weight", 4)
    rows, cols = weight.shape[2:]
    rules.require(opreg.prove_le(1, rows * cols), "weight needs tiles of at least one element")
    rules.check_shape(weight, "weight", _tiled_shape(plain[0], opreg.dim_product(plain[1:]), rows, cols))
    return conv_type(attrs, data, weight, conv_shape(attrs, data, plain))


@opreg.register_op(
    "nn.contrib_conv2d_gemm_without_weight_transform",
    attrs=GemmConv2DAttrs,
    infer=_infer_gemm,
    mirrors=["relay.nn.contrib_conv2d_gemm_without_weight_transform", PackedConv2DAttrs.type_key],
    examples=[
        Example(
            TensorType((1, 5, 6, 3), "int8"),
            TensorType((2, 8, 4, 4), "int8"),
            channels=5,
            kernel_size=(2, 3),
            data_layout="NHWC",
            out_dtype="int32",
        )
    ],
)
def contrib_conv2d_gemm_without_weight_transform(
    attrs: PackedConv2DAttrs, data: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Convolve like `nn.conv2d`, with a weight from `nn.contrib_conv2d_gemm_weight_transform`.

    It needs `channels` and `kernel_size`.
    """
    outputs, inputs, *kernel = map(int, _untiled_shape(attrs, data.shape))
    down, across, rows, cols = weight.shape
    taps = weight.swapaxes(1, 2).reshape(down * rows, across * cols)[:outputs, : math.prod(kernel) * inputs]
    return convolve(attrs, data, channels_first(taps.reshape(outputs, *kernel, inputs)))
