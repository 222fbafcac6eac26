"""How a call carries over between an ONNX op and a sibling, where names alone do not say. `opreg.compare` reads it."""

from typing import Any

import numpy as np

from opreg import Example, TensorType
from opreg_ops.onnx.resizing import resize
from opreg_ops.onnx.roi import max_roi_pool, roi_align
from opreg_ops.onnx.sampling import grid_sample

_RESIZE_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
_SAMPLE_METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def _onnx_mode(methods: dict[str, str], method: str) -> str:
    return next(mode for mode in methods if methods[mode] == method)


def _roi_align_as_tvm(attrs: Any, data: np.ndarray, rois: np.ndarray, batch_indices: np.ndarray) -> Example:
    size = attrs.output_height, attrs.output_width
    return Example(
        data,
        np.column_stack([batch_indices.astype(rois.dtype), rois]),
        pooled_size=size,
        sample_ratio=attrs.sampling_ratio,
    )


def _roi_align_from_tvm(attrs: Any, data: np.ndarray, rois: np.ndarray) -> Example | None:
    if attrs.layout != "NCHW":
        return None
    height, width = attrs.pooled_size
    boxes, images, samples = rois[:, 1:].astype(data.dtype), rois[:, 0].astype("int64"), max(attrs.sample_ratio, 0)
    return Example(data, boxes, images, output_height=height, output_width=width, sampling_ratio=samples)


def _resize_as_tvm(attrs: Any, data: np.ndarray) -> Example | None:
    shape = resize.infer(TensorType.of(data), **attrs.field_values()).shape
    if shape[:2] != data.shape[:2]:
        return None
    method, alpha = _RESIZE_METHODS[attrs.mode], attrs.cubic_coeff_a
    rounding = "floor" if attrs.nearest_mode == "simple" else attrs.nearest_mode
    return Example(
        data,
        size=shape[2:],
        roi=None,
        method=method,
        rounding_method=rounding,
        cubic_alpha=alpha,
        cubic_exclude=attrs.exclude_outside,
    )


def _resize_from_tvm(attrs: Any, data: np.ndarray) -> Example | None:
    if len(attrs.layout) != len(attrs.axes):
        return None
    axes = [attrs.layout.index(axis) for axis in attrs.axes[2:]]
    rounding = {"": "floor", "round": "round_prefer_floor"}.get(attrs.rounding_method, attrs.rounding_method)
    mode, alpha = _onnx_mode(_RESIZE_METHODS, attrs.method), attrs.cubic_alpha
    return Example(
        data,
        sizes=attrs.size,
        axes=axes,
        mode=mode,
        nearest_mode=rounding,
        cubic_coeff_a=alpha,
        exclude_outside=attrs.cubic_exclude,
    )


def _grid_sample_as_tvm(attrs: Any, data: np.ndarray, grid: np.ndarray) -> Example:
    layout, method = "NCDHW" if data.ndim == 5 else "NCHW", _SAMPLE_METHODS[attrs.mode]
    return Example(
        data, np.moveaxis(grid, -1, 1), method=method, layout=layout, align_corners=bool(attrs.align_corners)
    )


def _grid_sample_from_tvm(attrs: Any, data: np.ndarray, grid: np.ndarray) -> Example:
    mode = _onnx_mode(_SAMPLE_METHODS, attrs.method)
    return Example(data, np.moveaxis(grid, 1, -1), mode=mode, align_corners=int(attrs.align_corners))


roi_align.set_attr("as:vision.roi_align", _roi_align_as_tvm)
roi_align.set_attr("from:vision.roi_align", _roi_align_from_tvm)
grid_sample.set_attr("as:image.grid_sample", _grid_sample_as_tvm)
grid_sample.set_attr("from:image.grid_sample", _grid_sample_from_tvm)
for _rank in (1, 2, 3):
    resize.set_attr(f"as:image.resize{_rank}d", _resize_as_tvm)
    resize.set_attr(f"from:image.resize{_rank}d", _resize_from_tvm)
max_roi_pool.set_attr("as:vision.roi_pool", lambda a, *x: Example(*x, pooled_size=a.pooled_shape))
max_roi_pool.set_attr("from:vision.roi_pool", lambda a, *x: Example(*x, pooled_shape=a.pooled_size))
