"""How a call carries over between Arm's ROI ops and their siblings. `opreg.compare` reads it."""

from functools import partial
from typing import Any

import numpy as np

from opreg import Example, rules
from opreg_ops.acl.align import ROI_SCALE, real_values, roi_align, stored_values
from opreg_ops.acl.roi import roi_pool
from opreg_ops.helpers.dtypes import as_float


def _pool_as_sibling(size: str, attrs: Any, data: np.ndarray, rois: np.ndarray) -> Example | None:
    if attrs.input_quantization() != attrs.output_quantization():
        return None
    return Example(data, rois.reshape(-1, 5).astype("float32"), **{size: (attrs.pooled_height, attrs.pooled_width)})


def _pool_from_sibling(size: str, attrs: Any, data: np.ndarray, rois: np.ndarray) -> Example:
    height, width = getattr(attrs, size)
    return Example(data, np.clip(rois, 0, 2**16 - 1).astype("uint16"), pooled_height=height, pooled_width=width)


def _as_floats(attrs: Any, data: np.ndarray, rois: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs of Arm's ROI align as a sibling takes them."""
    rois = as_float(rois.reshape(-1, 5))
    if data.dtype.kind == "f":
        return data, rois
    return real_values(attrs, data), np.column_stack([rois[:, 0], rois[:, 1:] * ROI_SCALE])


def _align_as_tvm(attrs: Any, data: np.ndarray, rois: np.ndarray) -> Any:
    size = attrs.pooled_height, attrs.pooled_width
    call = Example(*_as_floats(attrs, data, rois), pooled_size=size, sample_ratio=attrs.sampling_ratio)
    return call, lambda result: stored_values(attrs, result, data.dtype)


def _align_as_onnx(attrs: Any, data: np.ndarray, rois: np.ndarray) -> Any:
    layout = rules.Layout(attrs.layout, "NCHW")
    images, rois = _as_floats(attrs, layout.unpack(data), rois)
    size = {"output_height": attrs.pooled_height, "output_width": attrs.pooled_width}
    call = Example(images, rois[:, 1:], rois[:, 0].astype("int64"), **size)
    return call, lambda result: layout.pack(stored_values(attrs, result, data.dtype))


def _align_from_tvm(attrs: Any, data: np.ndarray, rois: np.ndarray) -> Example | None:
    if attrs.mode != "avg":
        return None
    (height, width), samples = attrs.pooled_size, max(attrs.sample_ratio, 0)
    return Example(data, rois.astype(data.dtype), pooled_height=height, pooled_width=width, sampling_ratio=samples)


def _align_from_onnx(attrs: Any, data: np.ndarray, rois: np.ndarray, batch_indices: np.ndarray) -> Example | None:
    if attrs.mode != "avg":
        return None
    rows = np.column_stack([batch_indices, rois]).astype(data.dtype)
    return Example(data, rows, pooled_height=attrs.output_height, pooled_width=attrs.output_width)


for _sibling, _size in {"vision.roi_pool": "pooled_size", "onnx.max_roi_pool": "pooled_shape"}.items():
    roi_pool.set_attr(f"as:{_sibling}", partial(_pool_as_sibling, _size))
    roi_pool.set_attr(f"from:{_sibling}", partial(_pool_from_sibling, _size))
roi_align.set_attr("as:vision.roi_align", _align_as_tvm)
roi_align.set_attr("as:onnx.roi_align", _align_as_onnx)
roi_align.set_attr("from:vision.roi_align", _align_from_tvm)
roi_align.set_attr("from:onnx.roi_align", _align_from_onnx)
