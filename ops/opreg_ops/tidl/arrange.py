"""The layers that only move elements."""

import enum
import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, field, rules
from opreg_ops import nn, tensor
from opreg_ops.helpers.dtypes import typed_scalar
from opreg_ops.tidl.common import IMAGES, SAMPLE, Axis, ChannelParams, as_nchw, batched_like, check_images

__all__ = [
    "ConcatParams",
    "CropParams",
    "DataLayerParams",
    "DepthToSpaceParams",
    "PadLayerParams",
    "PadType",
    "ShuffleLayerParams",
    "SliceLayerParams",
    "concat",
    "crop",
    "data",
    "depth_to_space",
    "pad",
    "shuffle",
]


class DataLayerParams(ChannelParams, type_key="tidl.DataLayerParams"):
    """Attributes of a data layer."""


def infer_data(attrs: DataLayerParams, x: TensorType) -> TensorType:
    attrs.check_channels(x)
    return x


@opreg.register_op("tidl.data", attrs=DataLayerParams, infer=infer_data, mirrors=["sTIDL_DataLayerParams_t"])
def data(attrs: DataLayerParams, x: np.ndarray) -> np.ndarray:
    """Mark an input or output of a network. The result is the input."""
    return x


class CropParams(ChannelParams, type_key="tidl.CropParams"):
    """Attributes of a crop layer. TIDL keeps the result's size in the layer, outside this struct."""

    offset_w: int = field(default=0, ge=0, doc="The first column to keep.")
    offset_h: int = field(default=0, ge=0, doc="The first row to keep.")
    out_width: int | None = field(default=None, ge=0, doc="The columns to keep. None is those of `like`, or the rest.")
    out_height: int | None = field(default=None, ge=0, doc="The rows to keep. None is those of `like`, or the rest.")


def _crop_sizes(attrs: CropParams, shape: Sequence[DimLike], like: TensorType | np.ndarray | None) -> list[DimLike]:
    sizes = []
    for axis, offset, given in (-2, attrs.offset_h, attrs.out_height), (-1, attrs.offset_w, attrs.out_width):
        size = given if given is not None else shape[axis] - offset if like is None else like.shape[axis]
        for fits in opreg.prove_le(offset, shape[axis]), opreg.prove_le(offset + size, shape[axis]):
            rules.require(fits, f"a crop from {offset} to {offset + size} does not fit in a size of {shape[axis]}")
        sizes.append(size)
    return sizes


def infer_crop(attrs: CropParams, data: TensorType, like: TensorType | None = None) -> TensorType:
    check_images(data)
    attrs.check_channels(data)
    if like is not None:
        rules.check_rank(like, "like", at_least=2)
    return TensorType((*data.shape[:-2], *_crop_sizes(attrs, data.shape, like)), data.dtype)


@opreg.register_op(
    "tidl.crop",
    attrs=CropParams,
    infer=infer_crop,
    arguments={"data": IMAGES, "like": "A tensor whose height and width the result takes."},
    mirrors=["sTIDL_CropParams_t"],
)
def crop(attrs: CropParams, data: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Cut a rectangle out of each image."""
    height, width = map(int, _crop_sizes(attrs, data.shape, like))
    return data[..., attrs.offset_h : attrs.offset_h + height, attrs.offset_w : attrs.offset_w + width]


class ConcatParams(Attrs, type_key="tidl.ConcatParams"):
    """Attributes of a concat layer."""

    axis: Axis = field(default=Axis.NUMCH, doc="The axis to join along.")


def infer_concat(attrs: ConcatParams, tensors: Sequence[TensorType]) -> TensorType:
    rules.require(len(tensors) > 0, "tensors needs at least one tensor")
    joined: TensorType = tensor.concat.infer(tensors, axis=attrs.axis.of(tensors[0].rank))
    return joined


@opreg.register_op(
    "tidl.concat",
    attrs=ConcatParams,
    infer=infer_concat,
    arguments={"tensors": "Tensors of one dtype, whose shapes differ along the axis alone."},
    mirrors=["sTIDL_ConcatParams_t"],
    examples=[Example([SAMPLE, SAMPLE])],
)
def concat(attrs: ConcatParams, tensors: Sequence[np.ndarray]) -> np.ndarray:
    """Join tensors along one of TIDL's axes."""
    return np.concatenate(tensors, attrs.axis.of(tensors[0].ndim))


class SliceLayerParams(Attrs, type_key="tidl.SliceLayerParams"):
    """Attributes of a slice layer."""

    slice_points: tuple[int, ...] = field(ge=0, doc="Where each output starts, and then where the last ends: 2 to 17.")
    axis: Axis = field(default=Axis.NUMCH, doc="The axis to cut.")
    stride: Literal[1] = field(default=1, doc="The step along the axis. TIDL has no other.")

    def __attrs_post_init__(self) -> None:
        if not 2 <= len(self.slice_points) <= 17 or list(self.slice_points) != sorted(self.slice_points):
            raise opreg.InvalidValueError(f"slice_points needs 2 to 17 entries in order, got {self.slice_points}")


def infer_slice(attrs: SliceLayerParams, data: TensorType) -> tuple[TensorType, ...]:
    axis, end = attrs.axis.of(data.rank), attrs.slice_points[-1]
    rules.require(opreg.prove_le(end, data.shape[axis]), f"slice_points end at {end}, but data has {data.shape[axis]}")
    return tuple(
        TensorType((*data.shape[:axis], stop - start, *data.shape[axis + 1 :]), data.dtype)
        for start, stop in itertools.pairwise(attrs.slice_points)
    )


@opreg.register_op(
    "tidl.slice",
    attrs=SliceLayerParams,
    infer=infer_slice,
    mirrors=["sTIDL_SliceLayerParams_t"],
    examples=[Example(SAMPLE, slice_points=(0, 1, 3))],
)
def slice_(attrs: SliceLayerParams, data: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the part between each two neighbouring slice points."""
    return tuple(np.split(data, attrs.slice_points, attrs.axis.of(data.ndim))[1:-1])


class ShuffleLayerParams(Attrs, type_key="tidl.ShuffleLayerParams"):
    """Attributes of a channel shuffle layer."""

    num_groups: int = field(ge=1, doc="Into how many runs the channels fall.")


def infer_shuffle(attrs: ShuffleLayerParams, data: TensorType) -> TensorType:
    check_images(data)
    channels, groups = data.shape[-3], attrs.num_groups
    rules.require(opreg.prove_eq(channels % groups, 0), f"data's {channels} channels do not make {groups} groups")
    return data


@opreg.register_op(
    "tidl.shuffle",
    attrs=ShuffleLayerParams,
    infer=infer_shuffle,
    arguments={"data": IMAGES},
    mirrors=["sTIDL_ShuffleLayerParams_t"],
    examples=[Example(SAMPLE, num_groups=2)],
)
def shuffle(attrs: ShuffleLayerParams, data: np.ndarray) -> np.ndarray:
    """Interleave the groups: channel `k` of group `g` becomes channel `k * num_groups + g`."""
    channels = data.shape[-3]
    return data.take(np.arange(channels).reshape(attrs.num_groups, channels // attrs.num_groups).T.ravel(), axis=-3)


class DepthToSpaceParams(Attrs, type_key="tidl.DepthToSpaceParams"):
    """Attributes of a depth-to-space layer."""

    block_size: int = field(ge=1, doc="How many times the height and the width grow.")


def infer_depth_to_space(attrs: DepthToSpaceParams, data: TensorType) -> TensorType:
    check_images(data)
    image = nn.depth_to_space.infer(TensorType((1, *data.shape[-3:]), data.dtype), block_size=attrs.block_size)
    return TensorType((*data.shape[:-3], *image.shape[1:]), data.dtype)


@opreg.register_op(
    "tidl.depth_to_space",
    attrs=DepthToSpaceParams,
    infer=infer_depth_to_space,
    arguments={"data": IMAGES},
    mirrors=["sTIDL_DepthToSpaceParams_t"],
    siblings={"nn.depth_to_space": "defaults to the DCR order"},
    examples=[Example(SAMPLE, block_size=2)],
)
def depth_to_space(attrs: DepthToSpaceParams, data: np.ndarray) -> np.ndarray:
    """Spread each run of `block_size**2` channels over a square of pixels, which is ONNX's CRD order."""
    return batched_like(nn.depth_to_space(as_nchw(data), block_size=attrs.block_size, mode="CRD"), data)


class PadType(enum.Enum):
    """What a pad layer fills with."""

    ZERO = 0
    NON_ZERO_CONSTANT = 1
    PER_CHANNEL = 2


class PadLayerParams(Attrs, type_key="tidl.PadLayerParams"):
    """Attributes of a pad layer."""

    pad_t: int = field(default=0, ge=0, doc="The rows added at the top.")
    pad_b: int = field(default=0, ge=0, doc="The rows added at the bottom.")
    pad_l: int = field(default=0, ge=0, doc="The columns added at the left.")
    pad_r: int = field(default=0, ge=0, doc="The columns added at the right.")
    pad_const_value: float = field(default=0.0, doc="The fill for NON_ZERO_CONSTANT.")
    pad_type: PadType = field(default=PadType.ZERO, doc="Whether to fill with 0, the constant or the input `values`.")

    def __attrs_post_init__(self) -> None:
        if self.pad_const_value != 0 and self.pad_type is not PadType.NON_ZERO_CONSTANT:
            raise opreg.InvalidValueError(f"pad_const_value needs pad_type NON_ZERO_CONSTANT, got {self.pad_type.name}")


def infer_pad(attrs: PadLayerParams, data: TensorType, values: TensorType | None = None) -> TensorType:
    check_images(data, "real")
    typed_scalar(attrs.pad_const_value, data.dtype, "pad_const_value")
    if (values is None) == (attrs.pad_type is PadType.PER_CHANNEL):
        raise opreg.ArgumentError(f"the input values goes with pad_type PER_CHANNEL alone, got {attrs.pad_type.name}")
    if values is not None:
        rules.check_shape(values, "values", (data.shape[-3],))
    *outer, height, width = data.shape
    shape = (*outer, height + attrs.pad_t + attrs.pad_b, width + attrs.pad_l + attrs.pad_r)
    return TensorType(shape, rules.same_dtype(data=data, values=values))


@opreg.register_op(
    "tidl.pad",
    attrs=PadLayerParams,
    infer=infer_pad,
    arguments={"data": IMAGES, "values": "For PER_CHANNEL, each channel's fill."},
    mirrors=["sTIDL_PadLayerParams_t"],
    examples=[Example(SAMPLE, pad_t=1), Example(SAMPLE, TensorType((4,), "float32"), pad_r=2, pad_type="PER_CHANNEL")],
)
def pad(attrs: PadLayerParams, data: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """Put a constant border around each image."""
    *outer, height, width = data.shape
    bottom, right = attrs.pad_t + height, attrs.pad_l + width
    fill = (
        typed_scalar(attrs.pad_const_value, data.dtype, "pad_const_value") if values is None else values[:, None, None]
    )
    result = np.full((*outer, bottom + attrs.pad_b, right + attrs.pad_r), fill, data.dtype)
    result[..., attrs.pad_t : bottom, attrs.pad_l : right] = data
    return result
