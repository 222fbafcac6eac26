"""ROI align as Arm Compute Library's NEROIAlignLayerKernel computes it.

It cannot use `kernels.roi`: bins are cut to the image before they are sampled, and the order of the float32 sum decides
which way an 8-bit result rounds.
"""

import itertools
from typing import Literal, NamedTuple

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Example, Sibling, TensorType, field, rules
from opreg_ops.acl.common import ROIParams, box_count, check_quantization, quantized
from opreg_ops.helpers.dtypes import as_float
from opreg_ops.helpers.op_types import Conversion
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.axes import channels_first, channels_last, stored_channels_last
from opreg_ops.kernels.roi_inputs import ROIS, boxes_per_window, check_rois

__all__ = ["ROIAlignLayerInfo", "roi_align"]

ROI_SCALE = 0.125
"""The size of a step of QASYMM16 boxes. The library allows no other, and no offset."""


class ROIAlignLayerInfo(ROIParams, type_key="acl.ROIAlignLayerInfo"):
    """Attributes of Arm Compute Library's ROI align."""

    sampling_ratio: int = field(
        default=0, ge=0, lt=2**31, doc="Samples along each side of a bin. With 0, one for each pixel, rounded up."
    )
    layout: Literal["NCHW", "NHWC"] = field(default="NCHW", doc="Axis order of the data and of the result.")


def _layout(attrs: ROIAlignLayerInfo) -> rules.Layout:
    return rules.Layout(attrs.layout, "NCHW")


def infer_roi_align(attrs: ROIAlignLayerInfo, data: TensorType, rois: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float32", "float16", "uint8", "int8")
    rules.check_dtype(rois, "rois", data.dtype.name if data.dtype.kind == "f" else "uint16")
    check_quantization(attrs, data)
    channels = _layout(attrs).unpack_shape(data.shape)[1]
    shape = box_count(rois), channels, attrs.pooled_height, attrs.pooled_width
    return TensorType(_layout(attrs).pack_shape(shape), data.dtype)


def _prepare(attrs: ROIAlignLayerInfo, data: np.ndarray, rois: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _layout(attrs).pack(stored_channels_last(_layout(attrs).unpack(data))), rois.reshape(-1, 5)


def _window_size(attrs: ROIAlignLayerInfo, data: TensorType, rois: TensorType) -> int:
    return boxes_per_window(data.shape[attrs.layout.index("C")], (attrs.pooled_height, attrs.pooled_width))


class _Bins(NamedTuple):
    """The bins of some boxes along one axis of `size` pixels."""

    edges: np.ndarray  # (boxes, bins + 1), cut to the image
    step: np.ndarray  # (boxes, 1): a bin's length before that cut
    size: int

    @classmethod
    def of(cls, first: np.ndarray, last: np.ndarray, bins: int, scale: float, size: int) -> "_Bins":
        step = np.maximum((last - first) * scale, 1) / bins
        edges = np.arange(bins + 1, dtype=np.float32) * step + first * scale
        return cls(edges.clip(0, size), step, size)

    def filled(self) -> np.ndarray:
        """Return which bins have a part inside the image."""
        return np.asarray(self.edges[:, 1:] > self.edges[:, :-1])

    def samples(self, sampling_ratio: int) -> np.ndarray:
        """Return how many samples each box has in a bin."""
        return np.full(len(self.step), sampling_ratio) if sampling_ratio else np.ceil(self.step[:, 0])

    def taps(self, boxes: np.ndarray, sample: int, samples: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the two pixels around one sample of each bin of some boxes, each with its weight."""
        # The library works this one line out in float64.
        offset = (sample + 0.5) * self.step[boxes].astype(np.float64) / samples
        position = (self.edges[boxes, :-1] + offset).astype(np.float32)
        low, share = np.fmin(position, self.size - 1).astype(np.intp), position % 1
        return [(low, 1 - share), (np.minimum(low + 1, self.size - 1), share)]


def real_values(attrs: ROIAlignLayerInfo, stored: np.ndarray) -> np.ndarray:
    """Return elements of the data as float32."""
    values = stored.astype(np.float32, copy=False)
    scale, offset = attrs.input_quantization()
    return values if stored.dtype.kind == "f" else np.asarray((values - offset) * scale)


def stored_values(attrs: ROIAlignLayerInfo, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return float32 values as elements of the result."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    return quantized(values, *attrs.output_quantization(), dtype)


def _means(attrs: ROIAlignLayerInfo, images: np.ndarray, batch: np.ndarray, rows: _Bins, columns: _Bins) -> np.ndarray:
    """Return the float32 mean of each bin's samples of NHWC images, as NHWC, and 0 for a bin outside the image."""
    filled = rows.filled()[:, :, None] & columns.filled()[:, None, :]
    grids = np.column_stack([rows.samples(attrs.sampling_ratio), columns.samples(attrs.sampling_ratio)])
    visible = filled.any(axis=(1, 2))
    means = np.zeros((*filled.shape, images.shape[3]), np.float32)
    for grid in np.unique(grids[visible], axis=0):
        down, across = map(int, grid)
        opreg.check_limit("loop_count", down * across, f"the number of samples in a bin, {down} by {across},")
        boxes = np.flatnonzero(visible & (grids == grid).all(axis=1))
        image, total = batch[boxes, None, None], means[boxes]
        for i, j in itertools.product(range(down), range(across)):
            corners = itertools.product(rows.taps(boxes, i, down), columns.taps(boxes, j, across))
            total += sum(
                (y_weight[:, :, None] * x_weight[:, None])[..., None]
                * real_values(attrs, images[image, y[:, :, None], x[:, None]])
                for (y, y_weight), (x, x_weight) in corners
            )
        means[boxes] = total / (down * across)
    means[~filled] = 0
    return means


def _examples() -> list[Example]:
    boxes = np.array([[1, 0, 1, 6, 5], [0, 4, 4, 2, 9]])
    bins = {"pooled_width": 3, "pooled_height": 2, "spatial_scale": 0.75}
    stored = (boxes * [1, 8, 8, 8, 8]).astype("uint16")
    return [
        Example(TensorType((2, 3, 6, 7), "float32"), boxes.astype("float32"), **bins),
        Example(TensorType((2, 6, 7, 3), "float16"), boxes.astype("float16"), layout="NHWC", sampling_ratio=2, **bins),
        Example(TensorType((2, 3, 6, 7), "uint8"), stored, input_scale=0.5, input_offset=9, output_scale=0.3, **bins),
        Example(TensorType((2, 3, 6, 7), "int8"), stored, output_offset=-4, **bins),
    ]


@opreg.register_op(
    "acl.roi_align",
    attrs=ROIAlignLayerInfo,
    infer=infer_roi_align,
    check_data=check_rois,
    split=opreg.Split(axis=0, inputs={"rois": 0}, size=_window_size, prepare=_prepare),
    arguments={
        "data": "The feature maps: float32, float16, uint8 (QASYMM8) or int8 (QASYMM8_SIGNED).",
        "rois": f"{ROIS} They have the dtype of float data. For 8-bit data they are uint16, with corners in eighths.",
    },
    mirrors=["NEROIAlignLayerKernel", "ROIPoolingLayerInfo"],
    examples=_examples,
)
def roi_align(attrs: ROIAlignLayerInfo, data: np.ndarray, rois: np.ndarray) -> np.ndarray:
    """Cut each box, of at least one pixel, into bins, and average a grid of bilinear samples in each.

    A bin that starts before the image moves to its edge and keeps its size, and one wholly outside gives a real 0.
    Samples past the last row or column repeat it; the library reads whatever memory lies there. 8-bit data is
    dequantised, averaged in float32, and quantised with ties away from zero.
    """
    images = channels_last(_layout(attrs).unpack(data))
    x1, y1, x2, y2 = rois[:, 1:].astype(np.float32).T[..., None] * (1 if rois.dtype.kind == "f" else ROI_SCALE)
    rows = _Bins.of(y1, y2, attrs.pooled_height, attrs.spatial_scale, images.shape[1])
    columns = _Bins.of(x1, x2, attrs.pooled_width, attrs.spatial_scale, images.shape[2])
    if not (np.isfinite(rows.step).all() and np.isfinite(columns.step).all()):
        raise opreg.InvalidValueError(f"rois has a box too large for float32 at spatial_scale {attrs.spatial_scale}")
    means = _means(attrs, images, rois[:, 0].astype(np.intp), rows, columns)
    return _layout(attrs).pack(channels_first(stored_values(attrs, means, data.dtype)))


def _as_floats(attrs: ROIAlignLayerInfo, data: np.ndarray, rois: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs of a call as a sibling takes them."""
    rois = as_float(rois.reshape(-1, 5))
    if data.dtype.kind == "f":
        return data, rois
    return real_values(attrs, data), np.column_stack([rois[:, 0], rois[:, 1:] * ROI_SCALE])


def _as_tvm(attrs: ROIAlignLayerInfo, data: np.ndarray, rois: np.ndarray) -> Conversion:
    size = attrs.pooled_height, attrs.pooled_width
    call = Example(*_as_floats(attrs, data, rois), pooled_size=size, sample_ratio=attrs.sampling_ratio)
    return call, lambda result: stored_values(attrs, result, data.dtype)


def _as_onnx(attrs: ROIAlignLayerInfo, data: np.ndarray, rois: np.ndarray) -> Conversion:
    layout = _layout(attrs)
    images, rois = _as_floats(attrs, layout.unpack(data), rois)
    size = {"output_height": attrs.pooled_height, "output_width": attrs.pooled_width}
    call = Example(images, rois[:, 1:], rois[:, 0].astype("int64"), **size)
    return call, lambda result: layout.pack(stored_values(attrs, result, data.dtype))


def _like_tvm(attrs: "ops.vision.ROIAlignAttrs", data: np.ndarray, rois: np.ndarray) -> Example | None:
    if attrs.mode != "avg":
        return None
    (height, width), samples = attrs.pooled_size, max(attrs.sample_ratio, 0)
    return Example(data, rois.astype(data.dtype), pooled_height=height, pooled_width=width, sampling_ratio=samples)


def _like_onnx(
    attrs: "ops.onnx.RoiAlignAttrs", data: np.ndarray, rois: np.ndarray, batch_indices: np.ndarray
) -> Example | None:
    if attrs.mode != "avg":
        return None
    rows = np.column_stack([batch_indices, rois]).astype(data.dtype)
    return Example(data, rows, pooled_height=attrs.output_height, pooled_width=attrs.output_width)


_MOVES = "moves a bin that starts outside the image to its edge"
_SAMPLES = "samples a bin where it lies, even if it starts outside the image"
opreg.register_siblings(Sibling("acl.roi_align", _MOVES, _like_tvm), Sibling("vision.roi_align", _SAMPLES, _as_tvm))
opreg.register_siblings(
    Sibling("acl.roi_align", f"no half-pixel shift; {_MOVES}", _like_onnx),
    Sibling("onnx.roi_align", f"half-pixel shift; {_SAMPLES}", _as_onnx),
)
set_pattern("out_elementwise_fusable", roi_align)
set_trait("layouts", {"data": "layout", "rois": None, "return": "layout"}, roi_align)
