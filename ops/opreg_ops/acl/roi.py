"""ROI pooling as Arm Compute Library's NEROIPoolingLayerKernel computes it."""

import numpy as np

import opreg
from opreg import Attrs, TensorType, field, rules
from opreg_ops.kernels import roi
from opreg_ops.kernels.roi_inputs import ROIS, boxes_per_window, prepare_rois

__all__ = ["ROIPoolingLayerInfo", "roi_pool"]


class ROIPoolingLayerInfo(Attrs):
    """Attributes of Arm Compute Library's ROI pooling."""

    pooled_width: int = field(ge=1, doc="Bins across each box.")
    pooled_height: int = field(ge=1, doc="Bins down each box.")
    spatial_scale: float = field(gt=0, doc="Feature map size over image size, used as a float32.")


def infer_roi_pool(attrs: ROIPoolingLayerInfo, data: TensorType, rois: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float32")
    rules.check_dtype(rois, "rois", "uint16")
    rules.check_shape(data, "data", ("n", "c", "h", "w"))
    # The library drops leading axes of size 1, so a vector is one box.
    rules.check_shape(rois, "rois", (5,) if rois.rank == 1 else ("k", 5))
    count = rois.size // 5
    return TensorType((count, data.shape[1], attrs.pooled_height, attrs.pooled_width), data.dtype)


def _edges(first: np.ndarray, last: np.ndarray, bins: int, scale: float) -> roi.Edges:
    """Return the bins along one axis. Every step is in float32 and in the library's order, which decides edges."""
    anchor = np.trunc(first * scale + 0.5)
    size = np.maximum(np.trunc((last - first) * scale + 0.5), 1)
    edges = anchor + np.floor(np.arange(bins + 1, dtype=np.float32) / bins * size)
    return edges[:, :-1], edges[:, 1:]


@opreg.register_op(
    "acl.roi_pool",
    attrs=ROIPoolingLayerInfo,
    infer=infer_roi_pool,
    split=opreg.Split(
        axis=0,
        inputs={"rois": 0},
        size=lambda attrs, data, rois: boxes_per_window(data.shape[1], (attrs.pooled_height, attrs.pooled_width)),
        prepare=lambda attrs, data, rois: prepare_rois(attrs, data, rois.reshape(-1, 5)),
    ),
    arguments={"data": "The feature maps, NCHW and float32.", "rois": f"{ROIS} They are uint16."},
    mirrors=["NEROIPoolingLayerKernel", "ROIPoolingLayerInfo"],
    siblings={
        "tidl.roi_pooling": "resizes a crop bilinearly, and takes no maximum",
        "vision.roi_pool": "rounds both corners and includes the far one; its bins may overlap",
        "onnx.max_roi_pool": "rounds both corners and includes the far one; its bins may overlap",
    },
    examples=lambda: [
        opreg.Example(
            TensorType((2, 3, 6, 7), "float32"),
            np.array([[1, 0, 1, 6, 5], [0, 4, 4, 2, 9]], "uint16"),
            pooled_width=3,
            pooled_height=2,
            spatial_scale=0.75,
        )
    ],
)
def roi_pool(attrs: ROIPoolingLayerInfo, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
    """Round each box's first corner and size, cut it into bins that do not overlap, and take the maximum of each.

    The result equals the library's on Linux to the bit. An empty bin gives 0, and a NaN restarts a bin's maximum.
    """
    x1, y1, x2, y2 = rois[:, 1:].astype(np.float32).T[..., None]
    rows = _edges(y1, y2, attrs.pooled_height, attrs.spatial_scale)
    columns = _edges(x1, x2, attrs.pooled_width, attrs.spatial_scale)
    return roi.roi_max_pool(data, rois[:, 0].astype(np.intp), rows, columns, roi.running_maximum)
