"""Detection boxes, as arrays or graph values. A box is two opposite corners along the last axis."""

import opreg_ops as ops
from opreg import DimLike, TensorType, Value, rules
from opreg_ops.helpers.dtypes import float_dtype
from opreg_ops.helpers.formulas import library_of
from opreg_ops.helpers.op_types import Tensor


def from_centres(centres: Tensor, sizes: Tensor) -> Tensor:
    """Return the corners of boxes that have these centres and sizes."""
    corners: Tensor = library_of(centres).concat([centres - sizes / 2, centres + sizes / 2], axis=-1)
    return corners


def decode_boxes(anchors: Tensor, deltas: Tensor, extent: float = 0.0) -> Tensor:
    """Move and scale anchors: two deltas shift the centre, in anchor sizes, and two are logarithms of growth.

    `extent` is added to every side. It is 1 if both corners are pixels inside the box, as in Faster R-CNN.
    """
    sizes = anchors[..., 2:] - anchors[..., :2] + extent
    centres = (anchors[..., :2] + anchors[..., 2:]) / 2
    growth: Tensor = library_of(deltas).exp(deltas[..., 2:])
    boxes: Tensor = from_centres(deltas[..., :2] * sizes + centres, growth * sizes - extent)
    return boxes


def check_scored_boxes(boxes: TensorType, scores: TensorType) -> tuple[DimLike, DimLike, DimLike]:
    """Check the types of boxes and of their scores, and return how many images, classes and boxes there are."""
    rules.check_dtype(boxes, "boxes", "float")
    rules.check_dtype(scores, "scores", "float")
    rules.check_shape(boxes, "boxes", ("batch", "n", 4))
    rules.check_shape(scores, "scores", (boxes.shape[0], "classes", boxes.shape[1]))
    batch, classes, count = scores.shape
    return batch, classes, count


def score_ranks(scores: Value, threshold: Value | None) -> Value:
    """Return positive float32 scores in the order of these, NaN last, and 0 for those not above a threshold."""
    scores = scores.astype(float_dtype(scores.dtype))
    ranks = (scores.shape[-1] - ops.argsort(ops.argsort(-scores))).astype("float32")
    return ranks if threshold is None else ops.where(scores > threshold.astype(scores.dtype), ranks, 0)
