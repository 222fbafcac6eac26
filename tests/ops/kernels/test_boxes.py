"""The box kernels against loops and worked examples."""

import numpy as np
import pytest

from opreg_ops.kernels import boxes


def overlap_by_counting(first, second, extent):
    a, b = (
        {(x, y) for x in range(box[0], box[2] + extent) for y in range(box[1], box[3] + extent)}
        for box in (first, second)
    )
    return len(a & b) / max(len(a | b), 1)


@pytest.mark.parametrize("extent", [0, 1])
@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize(("threshold", "eta"), [(0.0, 1), (0.25, 1), (0.5, 1), (0.9, 0.8)])
@pytest.mark.parametrize("class_count", [1, 3])
def test_greedy_nms_matches_a_loop(extent, inclusive, threshold, eta, class_count):
    rng = np.random.default_rng(0)
    corners, classes = boxes.ordered_corners(rng.integers(0, 6, (50, 4))), rng.integers(0, class_count, 50)
    want, bound = [], threshold
    for row, box in enumerate(corners):
        overlaps = [overlap_by_counting(box, corners[k], extent) for k in want if classes[k] == classes[row]]
        if not any(value > bound or (inclusive and value == bound) for value in overlaps):
            want.append(row)
            bound *= eta if bound > 0.5 else 1
    options = {"inclusive": inclusive, "extent": extent, "eta": eta, "classes": classes if class_count > 1 else None}
    assert boxes.greedy_nms(corners.astype(float), threshold, **options).tolist() == want
    assert boxes.greedy_nms(corners.astype(float), threshold, limit=2, **options).tolist() == want[:2]


def test_soft_nms_reorders_by_decayed_score():
    corners = np.array([[0.0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]])
    rows, scores = boxes.soft_nms(corners, np.array([0.9, 0.8, 0.7]), 1, sigma=0.5, above=0)
    assert rows.tolist() == [0, 2, 1]
    np.testing.assert_allclose(scores, [0.9, 0.7, 0.8 * np.exp(-0.25)])


def test_best_first_is_stable_and_strict():
    assert boxes.best_first(np.array([1, 3, 0.5, 3, np.nan]), above=0.5).tolist() == [1, 3, 0]
