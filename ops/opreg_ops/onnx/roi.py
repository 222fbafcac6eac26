"""ONNX's ops that pool a region of interest to a fixed size."""

from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, Pair, Sibling, TensorType, Value, field, rules
from opreg_ops.helpers import sampling
from opreg_ops.helpers.dtypes import float_dtype
from opreg_ops.helpers.fixed_point import round_ties_away
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels import roi
from opreg_ops.kernels.axes import stored_channels_last
from opreg_ops.kernels.roi_inputs import ROIS, boxes_per_window, check_batch_indices, check_boxes, check_rois, scaled

__all__ = ["MaxRoiPoolAttrs", "RoiAlignAttrs", "max_roi_pool", "roi_align"]


class RoiAlignAttrs(Attrs):
    """Attributes of ONNX's RoiAlign."""

    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = field(
        default="half_pixel",
        doc="half_pixel moves the scaled boxes back by half a pixel. output_half_pixel does not, and widens a box to "
        "at least one pixel.",
    )
    mode: Literal["avg", "max"] = field(
        default="avg", doc="The mean of a bin's samples, or the largest of the weighted corners that make them up."
    )
    output_height: int = field(default=1, ge=1, doc="Bins down each box.")
    output_width: int = field(default=1, ge=1, doc="Bins across each box.")
    sampling_ratio: int = field(
        default=0, ge=0, doc="Samples along each side of a bin. With 0, one for each pixel, rounded up."
    )
    spatial_scale: float = field(default=1.0, gt=0, doc="Feature map size over image size.")


def infer_roi_align(attrs: RoiAlignAttrs, data: TensorType, rois: TensorType, batch_indices: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float")
    rules.check_dtype(rois, "rois", "float")
    rules.check_dtype(batch_indices, "batch_indices", "integer")
    rules.check_shape(data, "data", ("n", "c", "h", "w"))
    rules.check_shape(rois, "rois", ("k", 4))
    rules.check_rank(batch_indices, "batch_indices", 1)
    count = rules.same_dim(rois.shape[0], batch_indices.shape[0], "the lengths of rois and batch_indices")
    return TensorType((count, data.shape[1], attrs.output_height, attrs.output_width), data.dtype)


def _check(attrs: Attrs, data: np.ndarray, rois: np.ndarray, batch_indices: np.ndarray) -> None:
    check_boxes("rois", rois)
    check_batch_indices("batch_indices", batch_indices, len(data))


def _prepare(attrs: Attrs, data: np.ndarray, *others: np.ndarray) -> tuple[np.ndarray, ...]:
    return stored_channels_last(data), *others


@opreg.register_op(
    "onnx.roi_align",
    attrs=RoiAlignAttrs,
    infer=infer_roi_align,
    check_data=_check,
    split=opreg.Split(
        axis=0,
        inputs={"rois": 0, "batch_indices": 0},
        size=lambda attrs, data, *_: boxes_per_window(data.shape[1], (attrs.output_height, attrs.output_width)),
        prepare=_prepare,
    ),
    arguments={
        "data": "The feature maps, NCHW.",
        "rois": "A row for each box: x1, y1, x2, y2.",
        "batch_indices": "The image of each box.",
    },
    mirrors=["onnx.RoiAlign"],
    examples=[opreg.Example(TensorType((2, 3, 5, 6), "float32"), TensorType((3, 4), "float32"), [1, 0, 1])],
)
def roi_align(attrs: RoiAlignAttrs, data: np.ndarray, rois: np.ndarray, batch_indices: np.ndarray) -> np.ndarray:
    """Cut each box into bins, and pool a grid of bilinear samples in each bin.

    The default average is torchvision's with `aligned=True`.
    """
    shifted = attrs.coordinate_transformation_mode == "half_pixel"
    return roi.roi_align(
        data,
        batch_indices.astype(np.intp),
        scaled(rois, attrs.spatial_scale) - 0.5 * shifted,
        (attrs.output_height, attrs.output_width),
        samples=attrs.sampling_ratio,
        min_size=None if shifted else 1,
        mode="avg" if attrs.mode == "avg" else "max_corner",
    )


@roi_align.register_decomposition
def _(attrs: RoiAlignAttrs, data: Value, rois: Value, batch_indices: Value) -> Value:
    shifted = attrs.coordinate_transformation_mode == "half_pixel"
    boxes = rois.astype(float_dtype(rois.dtype)) * attrs.spatial_scale - 0.5 * shifted
    size, samples = (attrs.output_height, attrs.output_width), attrs.sampling_ratio
    if attrs.mode == "max":
        images, least = batch_indices.astype("int64"), None if shifted else 1
        return sampling.roi_align(data, images, boxes, size, samples=samples, min_size=least, mode="max_corner")
    rows = ops.concat([batch_indices.astype(boxes.dtype)[:, None], boxes], axis=1)
    return ops.vision.roi_align(data, rows, pooled_size=size, spatial_scale=1, sample_ratio=samples, aligned=shifted)


def _as_vision_call(attrs: RoiAlignAttrs, data: np.ndarray, rois: np.ndarray, batch_indices: np.ndarray) -> Example:
    rows = np.column_stack([batch_indices.astype(rois.dtype), rois])
    return Example(data, rows, pooled_size=(attrs.output_height, attrs.output_width), sample_ratio=attrs.sampling_ratio)


def _from_vision_call(attrs: "ops.vision.ROIAlignAttrs", data: np.ndarray, rois: np.ndarray) -> Example | None:
    if attrs.layout != "NCHW":
        return None
    height, width = attrs.pooled_size
    boxes, images, samples = rois[:, 1:].astype(data.dtype), rois[:, 0].astype("int64"), max(attrs.sample_ratio, 0)
    return Example(data, boxes, images, output_height=height, output_width=width, sampling_ratio=samples)


class MaxRoiPoolAttrs(Attrs):
    """Attributes of ONNX's MaxRoiPool."""

    pooled_shape: Pair[int] = field(ge=1, doc="Output height and width.")
    spatial_scale: float = field(default=1.0, gt=0, doc="Feature map size over image size.")


@opreg.composite(
    "onnx.max_roi_pool",
    attrs=MaxRoiPoolAttrs,
    check_data=check_rois,
    split=opreg.Split(
        axis=0,
        inputs={"rois": 0},
        size=lambda attrs, data, rois: boxes_per_window(data.shape[1], attrs.pooled_shape),
        prepare=_prepare,
    ),
    arguments={"data": "The feature maps, NCHW.", "rois": ROIS},
    mirrors=["onnx.MaxRoiPool"],
)
def max_roi_pool(attrs: MaxRoiPoolAttrs, data: Value, rois: Value) -> Value:
    """Round each box to whole pixels, cut it into bins, and take the maximum of each bin, as Caffe and torchvision do.

    Both corners belong to the box. Bins round outwards, so they may overlap; one outside the image gives 0.
    """
    rules.check_dtype(data.type, "data", "float")
    rules.check_dtype(rois.type, "rois", "float")
    rules.check_shape(data.type, "data", ("n", "c", "h", "w"))
    rules.check_shape(rois.type, "rois", ("k", 5))
    rois = rois.astype(float_dtype(rois.dtype))
    rows = ops.concat([rois[:, :1], round_ties_away(rois[:, 1:] * attrs.spatial_scale)], axis=1)
    return ops.vision.roi_pool(data, rows, pooled_size=attrs.pooled_shape, spatial_scale=1)


opreg.register_siblings(
    Sibling(
        "onnx.roi_align", "half-pixel shift; its max is that of the weighted corners of the samples", _from_vision_call
    ),
    Sibling(
        "vision.roi_align",
        "never shifts boxes by half a pixel; its max is that of the interpolated samples",
        _as_vision_call,
    ),
)
opreg.register_siblings(
    Sibling(
        "onnx.max_roi_pool",
        "rounds a corner at a negative half away from zero, not up",
        lambda attrs, *inputs: Example(*inputs, pooled_shape=attrs.pooled_size),
    ),
    Sibling(
        "vision.roi_pool",
        "rounds a corner at a negative half up, not away from zero",
        lambda attrs, *inputs: Example(*inputs, pooled_size=attrs.pooled_shape),
    ),
)
set_pattern("out_elementwise_fusable", roi_align, max_roi_pool)
set_trait("spelling", True, roi_align, max_roi_pool)
set_trait("checked_inputs", ("rois", "batch_indices"), roi_align)
set_trait("checked_inputs", ("rois",), max_roi_pool)
