"""What the ROI ops do before they share the boxes among threads."""

import numpy as np

import opreg
from opreg import DimLike
from opreg_ops.helpers.dtypes import as_float

ROIS = "A row for each box: batch index, x1, y1, x2, y2."


def check_boxes(name: str, boxes: np.ndarray) -> None:
    """Refuse a box that holds an infinity or NaN, naming its row."""
    bad = np.flatnonzero(~np.isfinite(boxes).all(axis=1))
    if bad.size:
        raise opreg.InvalidValueError(f"{name} row {bad[0]} needs finite values, got {boxes[bad[0]].tolist()}")


def check_batch_indices(name: str, indices: np.ndarray, batch: int) -> None:
    """Refuse an index that is not that of one of `batch` images, naming its row."""
    wide = indices.astype(np.float64)
    bad = np.flatnonzero(~((wide >= 0) & (wide < batch)))
    if bad.size:
        raise opreg.DataIndexError(f"{name} row {bad[0]} needs a batch index in [0, {batch}), got {wide[bad[0]]:g}")


def check_rois(attrs: opreg.Attrs, data: np.ndarray, rois: np.ndarray) -> None:
    """Refuse bad rows of a batch index and a box. One row may be given as a vector."""
    rows = rois.reshape(-1, 5)
    check_boxes("rois", rows)
    check_batch_indices("rois", rows[:, 0], len(data))


def scaled(boxes: np.ndarray, spatial_scale: float) -> np.ndarray:
    """Return boxes in pixels of the feature map, computed in their own precision but at least in float32."""
    return np.asarray(as_float(boxes) * spatial_scale)


def boxes_per_window(channels: DimLike, pooled: tuple[int, int]) -> int:
    """Return how many boxes give a result of a few megabytes, counting the indices that each bin needs."""
    return max((4 << 20) // (pooled[0] * pooled[1] * (4 * int(channels) + 64)), 1)
