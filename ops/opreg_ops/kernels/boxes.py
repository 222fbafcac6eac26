"""Overlap and suppression of boxes.

A box is two opposite corners along the last axis, (x1, y1, x2, y2) or with y first. Where a function takes an
`extent`, that is added to every side: 1 if both corners are pixels inside the box, as in Faster R-CNN.
"""

import numpy as np


def ordered_corners(boxes: np.ndarray) -> np.ndarray:
    """Return the same boxes with the lower corner first."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)


def iou(first: np.ndarray, second: np.ndarray, extent: float = 0.0) -> np.ndarray:
    """Return intersection over union for boxes that broadcast, and 0 where the union is not positive."""
    a, b = [first[..., i] for i in range(4)], [second[..., i] for i in range(4)]
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]) + extent, 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]) + extent, 0)
    areas = [(box[2] - box[0] + extent) * (box[3] - box[1] + extent) for box in (a, b)]
    shared = width * height
    union = areas[0] + areas[1] - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(union), where=union > 0))


def best_first(scores: np.ndarray, above: float | np.ndarray | None = None) -> np.ndarray:
    """Return the indices of a vector of scores from best to worst, leaving out those not `above` a threshold.

    Equal scores keep their order.
    """
    chosen = np.arange(len(scores)) if above is None else np.flatnonzero(scores > above)
    return chosen[np.argsort(-scores[chosen], kind="stable")]


def greedy_nms(
    boxes: np.ndarray,
    threshold: float,
    *,
    limit: int | None = None,
    inclusive: bool = False,
    classes: np.ndarray | None = None,
    extent: float = 0.0,
    eta: float = 1.0,
) -> np.ndarray:
    """Return the rows that non-maximum suppression keeps, at most `limit`, of boxes that come best first.

    A box goes if its IoU with a kept one is above `threshold`, or with `inclusive` equal to it. Boxes of different
    `classes` never suppress each other. Each kept box multiplies a threshold above 0.5 by `eta`, as in Caffe's SSD.
    """
    kept: list[int] = []
    rows = np.arange(len(boxes))
    corners = np.ascontiguousarray(boxes.T)
    # A falling threshold also applies to boxes kept earlier, so each row remembers its largest overlap.
    overlap = np.full(len(boxes), -np.inf, boxes.dtype)
    bound = boxes.dtype.type(threshold)
    while rows.size and (limit is None or len(kept) < limit):
        kept.append(rows[0])
        latest = iou(corners[:, 0], corners.T, extent)
        np.fmax(overlap, latest, out=overlap, where=True if classes is None else classes[rows] == classes[rows[0]])
        if eta < 1 and bound > 0.5:
            bound *= eta
        stays = overlap < bound if inclusive else overlap <= bound
        stays[0] = False
        rows, corners, overlap = rows[stays], corners.compress(stays, axis=1), overlap[stays]
    return np.array(kept, np.intp)


def per_class_nms(
    boxes: np.ndarray, scores: np.ndarray, threshold: float, *, limit: int, above: float | None, inclusive: bool
) -> np.ndarray:
    """Suppress (batch, n, 4) boxes once for each class of (batch, classes, n) scores.

    Returns an int64 row of image, class and box for each one kept: by image, then by class, then best first.
    """
    boxes = ordered_corners(boxes)
    found = [np.empty((0, 3), np.int64)]
    for image, label in np.ndindex(scores.shape[:2]):
        order = best_first(scores[image, label], above)
        kept = order[greedy_nms(boxes[image, order], threshold, limit=limit, inclusive=inclusive)]
        found.append(np.stack(np.broadcast_arrays(image, label, kept), axis=1))
    return np.concatenate(found)


def soft_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    threshold: float,
    *,
    sigma: float,
    above: float,
    limit: int | None = None,
    classes: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that Gaussian soft suppression keeps, in the order chosen, and their decayed scores.

    Each kept box multiplies the scores in its class by `exp(-iou**2 / (2 * sigma))`, and removes the boxes whose IoU
    reaches `threshold`. A box whose score is not `above` the given bound goes too.
    """
    rows, scores = np.arange(len(boxes)), scores.copy()
    alive = scores > above
    count = 0
    while (waiting := count + np.flatnonzero(alive[rows[count:]])).size and (limit is None or count < limit):
        # TVM swaps the chosen row forwards, which decides later ties.
        best = waiting[scores[rows[waiting]].argmax()]
        rows[[count, best]] = rows[[best, count]]
        chosen, rest = rows[count], rows[count + 1 :]
        rest = rest[alive[rest] if classes is None else alive[rest] & (classes[rest] == classes[chosen])]
        overlap = iou(boxes[chosen], boxes[rest])
        scores[rest] *= np.exp(-0.5 / sigma * overlap * overlap)
        alive[rest] = (overlap < threshold) & (scores[rest] > above)
        count += 1
    return rows[:count], scores[rows[:count]]
