"""How a call carries over between Arm's ROI pooling and its siblings. `opreg.compare` reads it."""

from functools import partial
from typing import Any

import numpy as np

from opreg import Example
from opreg_ops.acl.roi import roi_pool


def _as_sibling(size: str, attrs: Any, data: np.ndarray, rois: np.ndarray) -> Example:
    return Example(data, rois.reshape(-1, 5).astype(data.dtype), **{size: (attrs.pooled_height, attrs.pooled_width)})


def _from_sibling(size: str, attrs: Any, data: np.ndarray, rois: np.ndarray) -> Example:
    height, width = getattr(attrs, size)
    return Example(data, np.clip(rois, 0, 2**16 - 1).astype("uint16"), pooled_height=height, pooled_width=width)


for _sibling, _size in {"vision.roi_pool": "pooled_size", "onnx.max_roi_pool": "pooled_shape"}.items():
    roi_pool.set_attr(f"as:{_sibling}", partial(_as_sibling, _size))
    roi_pool.set_attr(f"from:{_sibling}", partial(_from_sibling, _size))
