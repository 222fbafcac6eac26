"""Relay's Winograd weight transforms, and the convolutions that take their results."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, OptionalDType, Several, TensorType, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.convolutions import (
    GROUPS,
    ORIGINAL_LAYOUT,
    channels_field,
    check_declared,
    conv_shape,
    conv_type,
    kernel_size_field,
    result_layout,
    window_of,
)
from opreg_ops.helpers.spatial import OutLayout, layout_of
from opreg_ops.kernels import winograd as kernels

__all__ = [
    "Conv2DWinogradAttrs",
    "Conv2DWinogradNNPACKWeightTransformAttrs",
    "Conv3DWinogradAttrs",
    "ConvWinogradWeightTransformAttrs",
    "contrib_conv2d_winograd_nnpack_weight_transform",
    "contrib_conv2d_winograd_weight_transform",
    "contrib_conv2d_winograd_without_weight_transform",
    "contrib_conv3d_winograd_weight_transform",
    "contrib_conv3d_winograd_without_weight_transform",
]

P = ParamSpec("P")


def _tile_size_field() -> Any:
    return opreg.field(ge=2, le=8, doc="The outputs that one tile gives along each transformed axis.")


def _plain_depth(kernel: Sequence[DimLike]) -> bool:
    """Tell whether a kernel has a depth that TVM leaves untransformed."""
    return len(kernel) == 3 and kernel[0] != kernel[1]


def _points(tile: int, kernel: Sequence[DimLike]) -> tuple[DimLike, ...]:
    """Return the leading axes of a transformed weight. An untransformed depth comes last."""
    depth = _plain_depth(kernel)
    for taps in kernel[depth:]:
        for answer in (opreg.prove_le(3, taps), opreg.prove_le(taps, 7)):
            rules.require(answer, f"a Winograd kernel needs 3 to 7 taps along an axis, got {taps}")
    return (*(tile + taps - 1 for taps in kernel[depth:]), *kernel[:depth])


def _transforms(tile: int, kernel: Sequence[int]) -> list[kernels.Transform]:
    depth = _plain_depth(kernel)
    return [*map(kernels.untransformed, kernel[:depth]), *(kernels.transform(tile, taps) for taps in kernel[depth:])]


class ConvWinogradWeightTransformAttrs(Attrs, type_key="relay.attrs.ConvWinogradWeightTransformAttrs"):
    """Attributes of a Winograd weight transform."""

    tile_size: int = _tile_size_field()


def _weight_transform(rank: int, schema: Callable[P, Attrs], doc: str) -> opreg.Op[P]:
    name = f"nn.contrib_conv{rank}d_winograd_weight_transform"

    def infer(attrs: ConvWinogradWeightTransformAttrs, weight: TensorType) -> TensorType:
        rules.check_rank(weight, "weight", rank + 2)
        rules.check_dtype(weight, "weight", "float")
        points = _points(attrs.tile_size, weight.shape[2:])
        if rank == 3 and opreg.prove_eq(weight.shape[2], weight.shape[3]) is None:
            points = tuple(opreg.unknown_dim() for _ in points)
        return TensorType((*points, *weight.shape[:2]), weight.dtype)

    @opreg.register_op(
        name,
        attrs=schema,
        infer=infer,
        doc=doc,
        mirrors=[f"relay.{name}", ConvWinogradWeightTransformAttrs.type_key],
        examples=[Example(TensorType((2, 3, *(3,) * rank), "float32"), tile_size=4)],
    )
    def compute(attrs: ConvWinogradWeightTransformAttrs, weight: np.ndarray) -> np.ndarray:
        kernel = weight.shape[2:]
        result = kernels.transform_weight(weight, _transforms(attrs.tile_size, kernel)).astype(weight.dtype)
        return np.moveaxis(result, 0, 2) if _plain_depth(kernel) else result

    return compute


contrib_conv2d_winograd_weight_transform = _weight_transform(
    2,
    ConvWinogradWeightTransformAttrs,
    "Transform an OIHW weight to (H', W', O, I), where k taps become `tile_size + k - 1` points.",
)
contrib_conv3d_winograd_weight_transform = _weight_transform(
    3,
    ConvWinogradWeightTransformAttrs,
    "Transform an OIDHW weight to (D', H', W', O, I), where k taps become `tile_size + k - 1` points.\n\n"
    "A depth that differs from the height is left as it is, and the result is (H', W', D, O, I).",
)


class Conv2DWinogradNNPACKWeightTransformAttrs(Attrs, type_key="relay.attrs.Conv2DWinogradNNPACKWeightTransformAttrs"):
    """Attributes of the Winograd weight transform for NNPACK's 8 by 8 tiles."""

    convolution_algorithm: Literal[3, 6] = opreg.field(
        doc="NNPACK's number for the algorithm: 3 for WT_8x8, or 6 for WT_8x8_FP16, which rounds to float16."
    )
    out_dtype: OptionalDType = opreg.field(default=None, doc="The result's dtype, if not the weight's.")


def _infer_nnpack(attrs: Conv2DWinogradNNPACKWeightTransformAttrs, weight: TensorType) -> TensorType:
    rules.check_shape(weight, "weight", ("out", "in", 3, 3))
    rules.check_dtype(weight, "weight", "float")
    result = TensorType((*weight.shape[:2], 8, 8), spatial.result_dtype(attrs.out_dtype, weight=weight))
    rules.check_dtype(result, "out_dtype", "float")
    return result


@opreg.register_op(
    "nn.contrib_conv2d_winograd_nnpack_weight_transform",
    attrs=Conv2DWinogradNNPACKWeightTransformAttrs,
    infer=_infer_nnpack,
    mirrors=[
        "relay.nn.contrib_conv2d_winograd_nnpack_weight_transform",
        Conv2DWinogradNNPACKWeightTransformAttrs.type_key,
    ],
    examples=[Example(TensorType((2, 3, 3, 3), "float32"), convolution_algorithm=3)],
)
def contrib_conv2d_winograd_nnpack_weight_transform(
    attrs: Conv2DWinogradNNPACKWeightTransformAttrs, weight: np.ndarray
) -> np.ndarray:
    """Transform an OIHW weight of 3 by 3 taps into a buffer (O, I, 8, 8), for the Winograd convolution with tiles of 6.

    NNPACK fills this buffer in a private order that depends on the CPU, so the values are not NNPACK's. Here it holds
    `nn.contrib_conv2d_winograd_weight_transform`'s (8, 8, O, I) result, reshaped.
    """
    result = kernels.transform_weight(weight, _transforms(6, (3, 3))).reshape(*weight.shape[:2], 8, 8)
    if attrs.convolution_algorithm == 6:
        result = result.astype(np.float16)
    return result.astype(weight.dtype if attrs.out_dtype is None else attrs.out_dtype)


class Conv2DWinogradAttrs(Attrs, type_key="relay.attrs.Conv2DWinogradAttrs"):
    """Attributes of a 2-D Winograd convolution."""

    tile_size: int = _tile_size_field()
    strides: Several[int] = spatial.strides_field(2)
    padding: Several[int] = spatial.padding_field(2)
    dilation: Several[int] = spatial.dilation_field(2)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    channels: int | None = channels_field()
    kernel_size: Several[int] = kernel_size_field(2, required=True)
    data_layout: str = spatial.layout_field(2)
    kernel_layout: str = spatial.layout_field(2, ORIGINAL_LAYOUT, "OI")
    out_layout: OutLayout = spatial.out_layout_field(2, default="")
    out_dtype: OptionalDType = spatial.out_dtype_field()


class Conv3DWinogradAttrs(Attrs, type_key="relay.attrs.Conv3DWinogradAttrs"):
    """Attributes of a 3-D Winograd convolution."""

    tile_size: int = _tile_size_field()
    strides: Several[int] = spatial.strides_field(3)
    padding: Several[int] = spatial.padding_field(3)
    dilation: Several[int] = spatial.dilation_field(3)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    channels: int | None = channels_field()
    kernel_size: Several[int] = kernel_size_field(3, required=True)
    data_layout: str = spatial.layout_field(3)
    kernel_layout: str = spatial.layout_field(3, ORIGINAL_LAYOUT, "OI")
    out_layout: OutLayout = spatial.out_layout_field(3, default="")
    out_dtype: OptionalDType = spatial.out_dtype_field()


_ConvAttrs = Conv2DWinogradAttrs | Conv3DWinogradAttrs


def _transformed_shape(attrs: _ConvAttrs, weight: TensorType) -> tuple[DimLike, ...]:
    """Check a transformed weight, and return its shape; for NNPACK's buffer, that of what it holds."""
    points = _points(attrs.tile_size, attrs.kernel_size)
    if points == (8, 8) and weight.rank == 4 and all(opreg.prove_eq(size, 8) is not False for size in weight.shape[2:]):
        if weight.shape[2:] == points:
            return (*points, *weight.shape[:2])
        if weight.shape[:2] != points:
            return (*points, opreg.unknown_dim(), opreg.unknown_dim())
    rules.check_shape(weight, "weight", (*points, "out", "in"))
    return (*points, *weight.shape[-2:])


def _infer_conv(attrs: _ConvAttrs, data: TensorType, weight: TensorType) -> TensorType:
    plain = check_declared(attrs, (*_transformed_shape(attrs, weight)[-2:], *attrs.kernel_size))
    result = conv_type(attrs, data, weight, conv_shape(attrs, data, plain))
    for name, tensor in ("data", data), ("weight", weight), ("out_dtype", result):
        rules.check_dtype(tensor, name, "float")
    return result


def _conv(rank: int, schema: Callable[P, Attrs]) -> opreg.Op[P]:
    name = f"nn.contrib_conv{rank}d_winograd_without_weight_transform"
    data, weight = TensorType((1, 3, *(5,) * rank), "float32"), TensorType((*(4,) * rank, 2, 3), "float32")

    @opreg.register_op(
        name,
        attrs=schema,
        infer=_infer_conv,
        doc=f"Convolve like `nn.conv{rank}d`, tile by tile, with a weight from a Winograd weight transform.\n\n"
        "The weight ends in its output and input channels whatever the layouts, as the transform leaves it.",
        mirrors=[f"relay.{name}", f"relay.attrs.Conv{rank}DWinogradAttrs"],
        examples=[Example(data, weight, tile_size=2, kernel_size=3)],
    )
    def compute(attrs: _ConvAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        kernel = attrs.kernel_size
        weight = weight.reshape(
            [int(size) for size in _transformed_shape(attrs, TensorType(weight.shape, weight.dtype))]
        )
        weight = np.moveaxis(weight, 2, 0) if _plain_depth(kernel) else weight
        dtype, data, weight = spatial.operands(attrs.out_dtype, layout_of(attrs.data_layout).unpack(data), weight)
        transforms = _transforms(attrs.tile_size, kernel)
        result = kernels.conv(data, weight, transforms, window_of(attrs, kernel), attrs.groups, dtype)
        return result_layout(attrs).pack(result)

    return compute


contrib_conv2d_winograd_without_weight_transform = _conv(2, Conv2DWinogradAttrs)
contrib_conv3d_winograd_without_weight_transform = _conv(3, Conv3DWinogradAttrs)
