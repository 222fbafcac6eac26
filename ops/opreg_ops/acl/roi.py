"""ROI pooling as Arm Compute Library's NEROIPoolingLayerKernel computes it."""

from functools import partial
from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, Example, Sibling, TensorType, field, rules
from opreg_ops.acl.common import ROIParams, box_count, check_quantization, quantized
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.kernels import roi
from opreg_ops.kernels.axes import stored_channels_last
from opreg_ops.kernels.roi_inputs import ROIS, boxes_per_window, check_rois

__all__ = ["ROIPoolingLayerInfo", "roi_pool"]


class ROIPoolingLayerInfo(ROIParams):
    """Attributes of Arm Compute Library's ROI pooling."""

    offset_rounding: Literal["nearest_even", "toward_zero"] = field(
        default="nearest_even",
        doc="For uint8, how the input's offset becomes whole steps of the result. The library on arm64 rounds to "
        "nearest; its older releases truncate.",
    )


def infer_roi_pool(attrs: ROIPoolingLayerInfo, data: TensorType, rois: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float32", "uint8")
    rules.check_dtype(rois, "rois", "uint16")
    rules.check_shape(data, "data", ("n", "c", "h", "w"))
    check_quantization(attrs, data)
    return TensorType((box_count(rois), data.shape[1], attrs.pooled_height, attrs.pooled_width), data.dtype)


def _edges(first: np.ndarray, last: np.ndarray, bins: int, scale: float) -> roi.Edges:
    """Return the bins along one axis. Every step is in float32 and in the library's order, which decides edges."""
    anchor = np.trunc(first * scale + 0.5)
    size = np.maximum(np.trunc((last - first) * scale + 0.5), 1)
    edges = anchor + np.floor(np.arange(bins + 1, dtype=np.float32) / bins * size)
    return edges[:, :-1], edges[:, 1:]


def _requantized(attrs: ROIPoolingLayerInfo, stored: np.ndarray) -> np.ndarray:
    """Move uint8 values to the result's scale and offset. The library rounds the values and the offset apart."""
    (in_scale, in_offset), (out_scale, out_offset) = attrs.input_quantization(), attrs.output_quantization()
    whole = np.rint if attrs.offset_rounding == "nearest_even" else np.trunc
    offset = out_offset - float(whole(np.float32(in_offset) * in_scale / out_scale))
    return quantized(stored.astype(np.float32), out_scale / in_scale, offset, stored.dtype)


@opreg.register_op(
    "acl.roi_pool",
    attrs=ROIPoolingLayerInfo,
    infer=infer_roi_pool,
    check_data=check_rois,
    split=opreg.Split(
        axis=0,
        inputs={"rois": 0},
        size=lambda attrs, data, rois: boxes_per_window(data.shape[1], (attrs.pooled_height, attrs.pooled_width)),
        prepare=lambda attrs, data, rois: (stored_channels_last(data), rois.reshape(-1, 5)),
    ),
    arguments={"data": "The feature maps, NCHW, of float32 or uint8 (QASYMM8).", "rois": f"{ROIS} They are uint16."},
    mirrors=["NEROIPoolingLayerKernel", "ROIPoolingLayerInfo"],
    examples=lambda: [
        Example(
            TensorType((2, 3, 6, 7), dtype),
            np.array([[1, 0, 1, 6, 5], [0, 4, 4, 2, 9]], "uint16"),
            pooled_width=3,
            pooled_height=2,
            spatial_scale=0.75,
            **quantization,
        )
        for dtype, quantization in (("float32", {}), ("uint8", {"input_offset": 9, "output_scale": 0.3}))
    ],
)
def roi_pool(attrs: ROIPoolingLayerInfo, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
    """Round each box's first corner and size, cut it into bins that do not overlap, and take the maximum of each.

    A float result equals the library's on Linux to the bit, and a NaN restarts a bin's maximum. A uint8 maximum is
    requantised. An empty bin stores 0, whatever the result's offset.
    """
    x1, y1, x2, y2 = rois[:, 1:].astype(np.float32).T[..., None]
    rows = _edges(y1, y2, attrs.pooled_height, attrs.spatial_scale)
    columns = _edges(x1, x2, attrs.pooled_width, attrs.spatial_scale)
    batch = rois[:, 0].astype(np.intp)
    if data.dtype == np.float32:
        return roi.roi_max_pool(data, batch, rows, columns, roi.running_maximum)
    return roi.roi_max_pool(data, batch, rows, columns, lambda cells: _requantized(attrs, cells.max(axis=1)))


def _as_sibling(size_field: str, attrs: ROIPoolingLayerInfo, data: np.ndarray, rois: np.ndarray) -> Example | None:
    if attrs.input_quantization() != attrs.output_quantization():
        return None
    size = {size_field: (attrs.pooled_height, attrs.pooled_width)}
    return Example(data, rois.reshape(-1, 5).astype("float32"), **size)


def _like_sibling(size_field: str, attrs: Attrs, data: np.ndarray, rois: np.ndarray) -> Example:
    height, width = getattr(attrs, size_field)
    return Example(data, np.clip(rois, 0, 2**16 - 1).astype("uint16"), pooled_height=height, pooled_width=width)


for _other, _size in {"vision.roi_pool": "pooled_size", "onnx.max_roi_pool": "pooled_shape"}.items():
    opreg.register_siblings(
        Sibling("acl.roi_pool", "leaves out the far corner, and its bins never overlap", partial(_like_sibling, _size)),
        Sibling(
            _other, "rounds both corners and includes the far one; its bins may overlap", partial(_as_sibling, _size)
        ),
    )
set_pattern("out_elementwise_fusable", roi_pool)
