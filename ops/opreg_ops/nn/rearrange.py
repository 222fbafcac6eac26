"""Ops that move elements between the batch, channel and spatial axes."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, field, rules
from opreg_ops.helpers.dtypes import typed_scalar
from opreg_ops.helpers.padding import padded_shape
from opreg_ops.kernels.pad import pad

# fmt: off
__all__ = [
    "BatchToSpaceNDAttrs", "PixelShuffleAttrs", "SpaceToBatchNDAttrs", "SubPixelAttrs",
    "batch_flatten", "batch_to_space_nd", "depth_to_space", "pixel_shuffle", "space_to_batch_nd", "space_to_depth",
]
# fmt: on


def infer_batch_flatten(attrs: Attrs, data: TensorType) -> TensorType:
    rules.check_rank(data, "data", at_least=1)
    result = TensorType((data.shape[0], opreg.dim_product(data.shape[1:])), data.dtype)
    return rules.move_contents(result, np.ravel, data)


@opreg.register_op("nn.batch_flatten", infer=infer_batch_flatten, mirrors=["relax.nn.batch_flatten"])
def batch_flatten(attrs: Attrs, data: np.ndarray) -> np.ndarray:
    """Merge all axes but the first."""
    return data.reshape(len(data), math.prod(data.shape[1:]))


def _divided(size: DimLike, block: int, what: str) -> DimLike:
    rules.require(opreg.prove_eq(size % block, 0), f"{what} must be a multiple of {block}, got {size}")
    return size // block


class SubPixelAttrs(Attrs, type_key="relay.attrs.SubPixelAttrs"):
    """Attributes of nn.depth_to_space and nn.space_to_depth."""

    block_size: int = field(default=1, ge=1, doc="The side of the squares that channels spread over.")
    layout: str = field(default="NCHW", layout_of="NCHW", doc="The order of the axes in the input and the result.")
    mode: Literal["DCR", "CRD"] = field(
        default="DCR", doc='The order of the many channels: "DCR" by place in the square first, "CRD" by channel first.'
    )


def _spread_shape(shape: Sequence[DimLike], block: int) -> list[DimLike]:
    *batch, channels, height, width = shape
    return [*batch, _divided(channels, block**2, "the number of channels"), height * block, width * block]


def _spread(data: np.ndarray, block: int, mode: str) -> np.ndarray:
    *batch, channels, height, width = data.shape
    count, channels = math.prod(batch), channels // block**2
    if mode == "DCR":
        squares = data.reshape(count, block, block, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        squares = data.reshape(count, channels, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return squares.reshape(*batch, channels, height * block, width * block)


def infer_depth_to_space(attrs: SubPixelAttrs, data: TensorType) -> TensorType:
    layout = rules.Layout(attrs.layout, "NCHW")
    return TensorType(layout.pack_shape(_spread_shape(layout.unpack_shape(data.shape), attrs.block_size)), data.dtype)


@opreg.register_op(
    "nn.depth_to_space",
    attrs=SubPixelAttrs,
    infer=infer_depth_to_space,
    mirrors=["relay.nn.depth_to_space", "relay.attrs.SubPixelAttrs"],
    siblings={"tidl.depth_to_space": "always uses the CRD order"},
)
def depth_to_space(attrs: SubPixelAttrs, data: np.ndarray) -> np.ndarray:
    """Spread each pixel's channels over a square of pixels."""
    layout = rules.Layout(attrs.layout, "NCHW")
    return layout.pack(_spread(layout.unpack(data), attrs.block_size, attrs.mode))


def infer_space_to_depth(attrs: SubPixelAttrs, data: TensorType) -> TensorType:
    layout, block = rules.Layout(attrs.layout, "NCHW"), attrs.block_size
    count, channels, height, width = layout.unpack_shape(data.shape)
    shape = count, channels * block**2, _divided(height, block, "the height"), _divided(width, block, "the width")
    return TensorType(layout.pack_shape(shape), data.dtype)


@opreg.register_op(
    "nn.space_to_depth",
    attrs=SubPixelAttrs,
    infer=infer_space_to_depth,
    mirrors=["relay.nn.space_to_depth", "relay.attrs.SubPixelAttrs"],
)
def space_to_depth(attrs: SubPixelAttrs, data: np.ndarray) -> np.ndarray:
    """Gather each square of pixels into the channels of one, which undoes nn.depth_to_space."""
    layout, block = rules.Layout(attrs.layout, "NCHW"), attrs.block_size
    image = layout.unpack(data)
    count, channels, height, width = image.shape
    squares = image.reshape(count, channels, height // block, block, width // block, block)
    ordered = squares.transpose((0, 3, 5, 1, 2, 4) if attrs.mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return layout.pack(ordered.reshape(count, channels * block**2, height // block, width // block))


class PixelShuffleAttrs(Attrs, type_key="relax.attrs.PixelShuffleAttrs"):
    """Attributes of nn.pixel_shuffle."""

    upscale_factor: int = field(ge=1, doc="How many times the height and the width grow.")


def infer_pixel_shuffle(attrs: PixelShuffleAttrs, data: TensorType) -> TensorType:
    rules.check_rank(data, "data", at_least=3)
    return TensorType(_spread_shape(data.shape, attrs.upscale_factor), data.dtype)


@opreg.register_op(
    "nn.pixel_shuffle",
    attrs=PixelShuffleAttrs,
    infer=infer_pixel_shuffle,
    arguments={"data": "Its last axes are channels, height and width."},
    mirrors=["relax.nn.pixel_shuffle", "relax.attrs.PixelShuffleAttrs"],
)
def pixel_shuffle(attrs: PixelShuffleAttrs, data: np.ndarray) -> np.ndarray:
    """Spread each run of channels over a square of pixels, as nn.depth_to_space does in mode "CRD"."""
    return _spread(data, attrs.upscale_factor, "CRD")


_BLOCK_SHAPE = "The block's size along each axis that follows the batch axis."


def _widths(block: Sequence[int], pairs: Sequence[tuple[int, int]], rank: int, sign: int = 1) -> list[tuple[int, int]]:
    """Return a pair of widths for every axis, from those for the blocked ones."""
    rules.require(len(pairs) == len(block), f"block_shape has {len(block)} entries, but {len(pairs)} pairs came")
    rules.require(rank > len(block), f"data needs a batch axis and {len(block)} more, got rank {rank}")
    return [(0, 0), *((sign * before, sign * after) for before, after in pairs), *[(0, 0)] * (rank - 1 - len(block))]


class SpaceToBatchNDAttrs(Attrs, type_key="relay.attrs.SpaceToBatchNDAttrs"):
    """Attributes of nn.space_to_batch_nd."""

    block_shape: tuple[int, ...] = field(default=(1, 1), ge=1, doc=_BLOCK_SHAPE)
    paddings: tuple[tuple[int, int], ...] = field(ge=0, doc="The cells to add first, before and after each such axis.")
    pad_value: float = field(default=0.0, doc="The value of those cells.")


def infer_space_to_batch_nd(attrs: SpaceToBatchNDAttrs, data: TensorType) -> TensorType:
    shape = padded_shape(data.shape, _widths(attrs.block_shape, attrs.paddings, data.rank), "constant")
    for axis, block in enumerate(attrs.block_shape, 1):
        shape[0], shape[axis] = shape[0] * block, _divided(shape[axis], block, f"the padded size of axis {axis}")
    return TensorType(shape, data.dtype)


@opreg.register_op(
    "nn.space_to_batch_nd",
    attrs=SpaceToBatchNDAttrs,
    infer=infer_space_to_batch_nd,
    mirrors=["relay.nn.space_to_batch_nd", "relay.attrs.SpaceToBatchNDAttrs"],
    examples=[Example(TensorType((2, 3, 4, 2), "float32"), block_shape=(2, 3), paddings=((1, 0), (1, 1)))],
)
def space_to_batch_nd(attrs: SpaceToBatchNDAttrs, data: np.ndarray) -> np.ndarray:
    """Pad, cut into blocks, and make a batch of the elements at each place in a block."""
    blocks, count = attrs.block_shape, len(attrs.block_shape)
    value = typed_scalar(attrs.pad_value, data.dtype, "pad_value")
    padded = pad(data, _widths(blocks, attrs.paddings, data.ndim), value=value)
    outer, rest = [size // block for size, block in zip(padded.shape[1:], blocks)], data.shape[count + 1 :]
    cut = padded.reshape(len(data), *(size for pair in zip(outer, blocks) for size in pair), *rest)
    moved = np.moveaxis(cut, range(2, 2 * count + 1, 2), range(count))
    return moved.reshape(len(data) * math.prod(blocks), *outer, *rest)


class BatchToSpaceNDAttrs(Attrs, type_key="relay.attrs.BatchToSpaceNDAttrs"):
    """Attributes of nn.batch_to_space_nd."""

    block_shape: tuple[int, ...] = field(default=(1, 1), ge=1, doc=_BLOCK_SHAPE)
    crops: tuple[tuple[int, int], ...] = field(ge=0, doc="The cells to drop last, from both ends of each such axis.")


def infer_batch_to_space_nd(attrs: BatchToSpaceNDAttrs, data: TensorType) -> TensorType:
    widths, shape = _widths(attrs.block_shape, attrs.crops, data.rank, -1), list(data.shape)
    shape[0] = _divided(shape[0], math.prod(attrs.block_shape), "the batch size")
    for axis, block in enumerate(attrs.block_shape, 1):
        shape[axis] *= block
    return TensorType(padded_shape(shape, widths, "constant"), data.dtype)


@opreg.register_op(
    "nn.batch_to_space_nd",
    attrs=BatchToSpaceNDAttrs,
    infer=infer_batch_to_space_nd,
    mirrors=["relay.nn.batch_to_space_nd", "relay.attrs.BatchToSpaceNDAttrs"],
    examples=[Example(TensorType((12, 2, 2, 2), "float32"), block_shape=(2, 3), crops=((1, 0), (1, 1)))],
)
def batch_to_space_nd(attrs: BatchToSpaceNDAttrs, data: np.ndarray) -> np.ndarray:
    """Interleave batches into blocks and crop, which undoes nn.space_to_batch_nd."""
    blocks, count = attrs.block_shape, len(attrs.block_shape)
    batch = len(data) // math.prod(blocks)
    moved = np.moveaxis(data.reshape(*blocks, batch, *data.shape[1:]), range(count), range(2, 2 * count + 1, 2))
    grown = [size * block for size, block in zip(data.shape[1:], blocks)]
    return pad(moved.reshape(batch, *grown, *data.shape[count + 1 :]), _widths(blocks, attrs.crops, data.ndim, -1))
