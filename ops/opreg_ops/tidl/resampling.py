"""The layers that resize images, or crops of them."""

import enum

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, field, rules
from opreg_ops.helpers.dtypes import as_float
from opreg_ops.kernels.roi_inputs import check_boxes
from opreg_ops.tidl.common import IMAGES, SAMPLE, check_images

__all__ = ["ResizeLayerParams", "ResizeMode", "RoiPoolingLayerParams", "RoiPoolingType", "resize", "roi_pooling"]


class ResizeMode(enum.Enum):
    """How a resize layer reads between pixels."""

    NEAREST = 0
    BILINEAR = 1


class ResizeLayerParams(Attrs, type_key="tidl.ResizeLayerParams"):
    """Attributes of a resize layer."""

    mode: ResizeMode = field(default=ResizeMode.NEAREST, doc="How to read between pixels. Nearest sends ties up.")
    resize_ratio: tuple[float, ...] = field(
        gt=-(2**31),
        lt=2**31,
        doc="The growth of up to six axes, ending with height and width; the others must be 1. "
        "Each is used as a float32, and a negative whole number is a target size.",
    )

    def __attrs_post_init__(self) -> None:
        ratios = self.resize_ratio
        if not 2 <= len(ratios) <= 6 or set(ratios[:-2]) - {1}:
            raise opreg.InvalidValueError(f"resize_ratio needs up to four 1s, then height and width, got {ratios}")
        if not all(ratio > 0 or (ratio < 0 and ratio.is_integer()) for ratio in ratios):
            raise opreg.InvalidValueError(f"resize_ratio needs positive or negative whole numbers, got {ratios}")


def _resized(size: DimLike, ratio: float) -> DimLike:
    if ratio < 0:
        return int(-ratio)
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(ratio))
    # Only a short binary fraction is sure to multiply without rounding.
    numerator, denominator = ratio.as_integer_ratio()
    return size * numerator // denominator if numerator <= 256 else opreg.unknown_dim()


def infer_resize(attrs: ResizeLayerParams, data: TensorType) -> TensorType:
    check_images(data, "float" if attrs.mode is ResizeMode.BILINEAR else "real")
    for size, ratio in zip(data.shape[-2:], attrs.resize_ratio[-2:]):
        if ratio < 0:
            rules.require(opreg.prove_le(1, size), f"an empty axis cannot be resized to {int(-ratio)}")
    sizes = map(_resized, data.shape[-2:], attrs.resize_ratio[-2:])
    return TensorType((*data.shape[:-2], *sizes), data.dtype)


def _sources(count: int, ratio: np.float32 | np.ndarray, real: type[np.floating]) -> np.ndarray:
    """Return where `count` results read an axis that grows by a float32 `ratio`, as float32.

    TIDL multiplies by the ratio's float32 inverse. It does so in `real`: float32 in its kernel for floats, and float64
    in the others.
    """
    step = (1 / ratio).astype(real)
    return np.asarray(np.maximum(step * (np.arange(count, dtype=real) + 0.5) - 0.5, 0), np.float32)


def _neighbours(sources: np.ndarray, size: int | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pixels before and after each source, and the share of the second."""
    before = np.minimum(sources.astype(np.intp), size - 1)
    return before, np.minimum(before + 1, size - 1), sources % 1


def _mixed(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.asarray(first * (1 - share) + second * share)


@opreg.register_op(
    "tidl.resize",
    attrs=ResizeLayerParams,
    infer=infer_resize,
    arguments={"data": IMAGES},
    mirrors=["sTIDL_ResizeLayerParams_t"],
    examples=[Example(SAMPLE, resize_ratio=(2, 0.7)), Example(SAMPLE, resize_ratio=(1, 1, -3, 1.5), mode="BILINEAR")],
)
def resize(attrs: ResizeLayerParams, data: np.ndarray) -> np.ndarray:
    """Resize the height and width to `trunc(size * ratio)`, with half-pixel centres and repeated edges.

    Positions are found in float32, by the inverse of the ratio, which decides the cell that a near tie picks.
    """
    real: type[np.floating] = np.float32 if opreg.dtype_kind(data.dtype) == "float" else np.float64
    result = as_float(data) if attrs.mode is ResizeMode.BILINEAR else data
    for axis in (-1, -2):
        size, ratio = data.shape[axis], attrs.resize_ratio[axis]
        growth = np.float32(ratio) if ratio > 0 else np.float32(-ratio) / np.float32(size)
        sources = _sources(int(_resized(size, ratio)), growth, real)
        if attrs.mode is ResizeMode.NEAREST:
            result = result.take((sources.astype(real) + 0.5).astype(np.intp), axis, mode="clip")
        else:
            before, after, share = _neighbours(sources, size)
            share = share if axis == -1 else share[:, None]
            result = _mixed(result.take(before, axis), result.take(after, axis), share)
    return result.astype(data.dtype, copy=False)


class RoiPoolingType(enum.Enum):
    """The kinds of ROI pooling that TIDL has."""

    FASTER_RCNN = 0


class RoiPoolingLayerParams(Attrs, type_key="tidl.RoiPoolingLayerParams"):
    """Attributes of an ROI pooling layer. TIDL keeps the result's size in the layer, outside this struct."""

    pooling_type: RoiPoolingType = field(default=RoiPoolingType.FASTER_RCNN, doc="The kind of pooling; there is one.")
    out_width: int = field(ge=1, doc="The columns of each resized crop.")
    out_height: int = field(ge=1, doc="The rows of each resized crop.")


def infer_roi_pooling(attrs: RoiPoolingLayerParams, data: TensorType, boxes: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float")
    rules.check_shape(data, "data", (1, "c", "h", "w"))
    rules.check_dtype(boxes, "boxes", "float")
    rules.check_rank(boxes, "boxes", 2)
    if all(opreg.prove_eq(boxes.shape[1], width) is False for width in (4, 7)):
        raise opreg.ShapeError(f"boxes needs shape (k, 4) or (k, 7), got {rules.format_shape(boxes.shape)}")
    for size in data.shape[2:]:
        rules.require(opreg.prove_le(1, size), "data needs an image with at least one pixel")
    return TensorType((boxes.shape[0], data.shape[1], attrs.out_height, attrs.out_width), data.dtype)


def _crop_neighbours(first: np.ndarray, stop: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `_neighbours` of `count` samples across each crop, as pixels of the image."""
    lengths = (stop - first)[:, None]
    before, after, share = _neighbours(_sources(count, count / lengths.astype(np.float32), np.float64), lengths)
    return first[:, None] + before, first[:, None] + after, share


@opreg.register_op(
    "tidl.roi_pooling",
    attrs=RoiPoolingLayerParams,
    infer=infer_roi_pooling,
    arguments={
        "data": "One feature map (1, channels, height, width).",
        "boxes": "Rows (xmin, ymin, xmax, ymax) as fractions of the image, or the rows of `tidl.detect_output`.",
    },
    mirrors=["sTIDL_RoiPoolingLayerParams_t"],
    siblings={
        "vision.roi_pool": "takes each bin's maximum",
        "onnx.max_roi_pool": "takes each bin's maximum",
        "acl.roi_pool": "takes each bin's maximum",
    },
    examples=[
        Example(TensorType((1, 2, 5, 6), "float32"), TensorType((3, width), "float32"), out_width=3, out_height=2)
        for width in (4, 7)
    ],
)
def roi_pooling(attrs: RoiPoolingLayerParams, data: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Crop each box and resize the crop bilinearly. Despite the name, no maximum is taken.

    Corners are truncated and clipped to the last pixel. The far one is left out, but a crop has at least one pixel.
    An unused row of `tidl.detect_output` gives zeros.
    """
    corners = boxes[:, -4:].astype(np.float32)
    check_boxes("boxes", corners)
    extent = np.array(data.shape[2:], np.float32)
    pixels = np.clip(corners.reshape(-1, 2, 2)[..., ::-1] * extent, 0, extent - 1).astype(np.intp)
    first, stop = pixels[:, 0], np.maximum(pixels[:, 1], pixels[:, 0] + 1)
    top, bottom, down = (a[:, :, None] for a in _crop_neighbours(first[:, 0], stop[:, 0], attrs.out_height))
    left, right, across = (a[:, None] for a in _crop_neighbours(first[:, 1], stop[:, 1], attrs.out_width))
    image = as_float(data[0])
    upper, lower = (_mixed(image[:, y, left], image[:, y, right], across) for y in (top, bottom))
    out = _mixed(upper, lower, down).swapaxes(0, 1).astype(data.dtype)
    if boxes.shape[1] == 7:
        out[~(boxes[:, 0] >= 0)] = 0
    return out
