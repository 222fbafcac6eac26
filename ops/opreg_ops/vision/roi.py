"""TVM's ops that pool a region of interest to a fixed size."""

from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Pair, TensorType, Value, field, rules
from opreg_ops.helpers import sampling
from opreg_ops.helpers.dtypes import float_dtype
from opreg_ops.helpers.formulas import along, from_layout, indices, merge_axes_last, to_layout, widen
from opreg_ops.helpers.padding import pad_axis
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels import roi
from opreg_ops.kernels.axes import stored_channels_last
from opreg_ops.kernels.roi_inputs import ROIS, boxes_per_window, check_rois, scaled

__all__ = ["ROIAlignAttrs", "ROIPoolAttrs", "roi_align", "roi_pool"]


class ROIAlignAttrs(Attrs, type_key="relax.attrs.ROIAlignAttrs"):
    """Attributes of ROI align."""

    pooled_size: Pair[int] = field(ge=1, doc="Output height and width.")
    spatial_scale: float = field(gt=0, doc="Feature map size over image size; the boxes are multiplied by it.")
    sample_ratio: int = field(
        default=-1, doc="Samples along each side of a bin. If not positive, one for each pixel, rounded up."
    )
    aligned: bool = field(default=False, doc="Let a box be smaller than one pixel. There is no half-pixel shift.")
    layout: Literal["NCHW", "NHWC"] = field(default="NCHW", doc="Axis order of the data and of the result.")
    mode: Literal["avg", "max"] = field(default="avg", doc="How a bin's samples combine.")


class ROIPoolAttrs(Attrs, type_key="relax.attrs.ROIPoolAttrs"):
    """Attributes of ROI max pooling."""

    pooled_size: Pair[int] = field(ge=1, doc="Output height and width.")
    spatial_scale: float = field(gt=0, doc="Feature map size over image size; the boxes are multiplied by it.")
    layout: Literal["NCHW", "NHWC"] = field(default="NCHW", doc="Axis order of the data and of the result.")


def _layout(attrs: ROIAlignAttrs | ROIPoolAttrs) -> rules.Layout:
    return rules.Layout(attrs.layout, "NCHW")


def infer_roi(attrs: ROIAlignAttrs | ROIPoolAttrs, data: TensorType, rois: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float" if isinstance(attrs, ROIAlignAttrs) else "real")
    rules.check_dtype(rois, "rois", "real")
    channels = _layout(attrs).unpack_shape(data.shape)[1]
    rules.check_shape(rois, "rois", ("k", 5))
    return TensorType(_layout(attrs).pack_shape((rois.shape[0], channels, *attrs.pooled_size)), data.dtype)


def _prepare(attrs: ROIAlignAttrs | ROIPoolAttrs, data: np.ndarray, rois: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _layout(attrs).pack(stored_channels_last(_layout(attrs).unpack(data))), rois


def _window_size(attrs: ROIAlignAttrs | ROIPoolAttrs, data: TensorType, rois: TensorType) -> int:
    return boxes_per_window(data.shape[attrs.layout.index("C")], attrs.pooled_size)


_BY_BOXES = opreg.Split(axis=0, inputs={"rois": 0}, size=_window_size, prepare=_prepare)
_ARGUMENTS = {"data": "The feature maps.", "rois": ROIS}


@opreg.register_op(
    "vision.roi_align",
    attrs=ROIAlignAttrs,
    infer=infer_roi,
    check_data=check_rois,
    split=_BY_BOXES,
    arguments=_ARGUMENTS,
    mirrors=["relax.vision.roi_align", "relax.attrs.ROIAlignAttrs", "relay.attrs.ROIAlignAttrs"],
)
def roi_align(attrs: ROIAlignAttrs, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
    """Cut each box into bins, and pool a grid of bilinear samples in each bin.

    A sample more than a pixel outside the image counts as 0, and a bin without samples gives 0.
    """
    pooled = roi.roi_align(
        _layout(attrs).unpack(data),
        rois[:, 0].astype(np.intp),
        scaled(rois[:, 1:], attrs.spatial_scale),
        attrs.pooled_size,
        samples=attrs.sample_ratio,
        min_size=None if attrs.aligned else 1,
        mode=attrs.mode,
    )
    return _layout(attrs).pack(pooled)


@roi_align.register_decomposition
def _(attrs: ROIAlignAttrs, data: Value, rois: Value) -> Value:
    pooled = sampling.roi_align(
        from_layout(data, _layout(attrs)),
        rois[:, 0].astype("int64"),
        rois[:, 1:].astype(float_dtype(rois.dtype)) * attrs.spatial_scale,
        attrs.pooled_size,
        samples=attrs.sample_ratio,
        min_size=None if attrs.aligned else 1,
        mode=attrs.mode,
    )
    return to_layout(pooled, _layout(attrs))


@opreg.register_op(
    "vision.roi_pool",
    attrs=ROIPoolAttrs,
    infer=infer_roi,
    check_data=check_rois,
    split=_BY_BOXES,
    arguments=_ARGUMENTS,
    mirrors=["relax.vision.roi_pool", "relax.attrs.ROIPoolAttrs", "relay.attrs.ROIPoolAttrs"],
)
def roi_pool(attrs: ROIPoolAttrs, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
    """Round each box to whole pixels, cut it into bins, and take the maximum of each bin.

    Both corners belong to the box. Bins round outwards, so they may overlap; one outside the image gives 0.
    """
    corners = np.floor(scaled(rois[:, 1:], attrs.spatial_scale) + 0.5)
    rows, columns = roi.overlapping_bins(corners, attrs.pooled_size)
    return _layout(attrs).pack(roi.roi_max_pool(_layout(attrs).unpack(data), rois[:, 0].astype(np.intp), rows, columns))


def _bin_cells(first: Value, last: Value, bins: int, size: DimLike) -> tuple[Value, Value]:
    """Return as (boxes, bins, cells) each bin's cells along one axis, and which bins hold any.

    A bin with fewer cells than the longest repeats its last.
    """
    edges = indices(bins + 1).astype(first.dtype) * (ops.maximum(last - first + 1, 1) / bins)[:, None]
    starts, stops = (
        ops.clip(first[:, None] + edge, min=0, max=size).astype("int64")
        for edge in (ops.floor(edges[:, :-1]), ops.ceil(edges[:, 1:]))
    )
    longest = ops.maximum(ops.max(stops - starts), 1)
    return ops.minimum(starts[..., None] + indices(longest), stops[..., None] - 1), starts < stops


def _pooled_cells(attrs: ROIPoolAttrs, images: Value, rois: Value) -> tuple[Value, Value]:
    """Return as (boxes, bins down, bins across, cells) the pixels of channels-last images, and which bins hold any."""
    (_, height, width, _), (down, across) = images.shape, attrs.pooled_size
    corners = ops.floor(rois[:, 1:].astype(float_dtype(rois.dtype)) * attrs.spatial_scale + 0.5)
    y, has_rows = _bin_cells(corners[:, 1], corners[:, 3], down, height)
    x, has_columns = _bin_cells(corners[:, 0], corners[:, 2], across, width)
    rows = (along(rois[:, 0].astype("int64"), 0, 3) * height + y) * width
    cells = merge_axes_last(rows[:, :, None, :, None] + x[:, None, :, None, :], (3, 4))
    return cells, (has_rows[:, :, None] & has_columns[:, None, :])[..., None]


@roi_pool.register_decomposition
def _(attrs: ROIPoolAttrs, data: Value, rois: Value) -> Value:
    images = from_layout(data, _layout(attrs)).transpose(0, 2, 3, 1)
    cells, is_filled = _pooled_cells(attrs, images, rois)
    pixels = images.reshape(opreg.dim_product(images.shape[:3]), images.shape[3])
    # A gather needs a pixel to point at, even for an empty bin.
    if (missing := opreg.dim_max(1 - pixels.shape[0], 0)) != 0:
        pixels = pad_axis(pixels, 0, 0, missing)
    largest = ops.max(ops.take(pixels, cells, axis=0, mode="clip"), axis=3)
    return to_layout(ops.where(is_filled, largest, 0).transpose(0, 3, 1, 2), _layout(attrs))


@roi_pool.register_gradient
def _(attrs: ROIPoolAttrs, incoming: Value, result: Value, data: Value, rois: Value) -> tuple[Value, int]:
    incoming, images = (from_layout(x, _layout(attrs)).transpose(0, 2, 3, 1) for x in (incoming, data))
    (batch, height, width, channels), (down, across) = images.shape, attrs.pooled_size
    cells, is_filled = _pooled_cells(attrs, images, rois)
    # An empty bin reads one more pixel.
    count = batch * height * width
    cells = ops.where(is_filled, cells, count)
    pixels = pad_axis(images.reshape(count, channels), 0, 0, 1)
    largest = ops.gather_elements(cells, ops.argmax(ops.take(pixels, cells, axis=0), axis=3), axis=3)
    shape = (rois.shape[0] * down * across, channels)
    zeros = ops.zeros_like(widen(pixels))
    totals = ops.scatter_elements(zeros, largest.reshape(shape), widen(incoming).reshape(shape), reduction="add")
    return to_layout(totals[:-1].reshape(images.shape).transpose(0, 3, 1, 2), _layout(attrs)), 0


set_pattern("out_elementwise_fusable", roi_align, roi_pool)
set_trait("rounding", "exact", roi_pool)
set_trait("layouts", {"data": "layout", "rois": None, "return": "layout"}, roi_align, roi_pool)
set_trait("checked_inputs", ("rois",), roi_align, roi_pool)
