"""TIDL's detection layers against plain loops."""

import itertools
import math

import numpy as np
import pytest

from opreg_ops import tidl

HEADS, CLASSES = [(2, 3, 2), (1, 2, 3)], 3
VARIANCES = np.float32([0.1, 0.15, 0.2, 0.3])


def decode(code, anchor, t):
    x1, y1, x2, y2 = anchor
    w, h = x2 - x1, y2 - y1
    if code in (1, 3):
        return [corner + step * (size if code == 3 else 1) for corner, step, size in zip(anchor, t, (w, h, w, h))]
    tx, ty, tw, th = t if code == 2 else (t[1], t[0], t[3], t[2])
    x, y, w, h = (x1 + x2) / 2 + tx * w, (y1 + y2) / 2 + ty * h, w * math.exp(tw), h * math.exp(th)
    return [x - w / 2, y - h / 2, x + w / 2, y + h / 2]


def overlap(a, b):
    shared = math.prod(max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    return shared and shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared)


def per_anchor(heads, width, layout):
    for head, (rows, columns, count) in zip(heads, HEADS):
        for y, x, a in np.ndindex(rows, columns, count):
            yield np.array([head[0, k * count + a if layout else a * width + k, y, x] for k in range(width)], float)


def detect(locations, confidences, anchors, p):
    convert = [lambda c: c, lambda c: 1 / (1 + np.exp(-c)), lambda c: np.exp(c) / np.exp(c).sum()][p["score_converter"]]
    factors = 1 if p["variance_encoded"] else VARIANCES
    boxes = [
        decode(p["code_type"], a, t * factors) for a, t in zip(anchors, per_anchor(locations, 4, p["data_layout"]))
    ]
    candidates = [
        (score, label, box)
        for box, confidence in zip(boxes, per_anchor(confidences, CLASSES, p["data_layout"]))
        for label, score in enumerate(convert(confidence))
        if score >= p["conf_threshold"] and label != p["background_label_id"]
    ]
    candidates = sorted(candidates, reverse=True)[: p.get("top_k_all_classes")]
    found = []
    for label in range(CLASSES):
        kept, threshold = [], p["nms_threshold"]
        for score, _, box in [entry for entry in candidates if entry[1] == label][: p.get("top_k")]:
            if all(overlap(box, other) <= threshold for other in kept):
                kept.append(box)
                found.append([len(found), label, score, *box])
                threshold *= p["eta"] if threshold > 0.5 else 1
    return found


@pytest.mark.parametrize(("code", "converter", "layout"), list(itertools.product([1, 2, 3, 5], [0, 1, 2], [0, 1])))
def test_detect_output(code, converter, layout):
    rng = np.random.default_rng([code, converter, layout])
    locations, confidences = (
        [np.float32(rng.normal(size=(1, count * width, rows, columns)) * spread) for rows, columns, count in HEADS]
        for width, spread in ((4, 0.2), (CLASSES, 1))
    )
    anchors = np.float32(rng.uniform(0, 0.25, (18, 4)) + np.array([0, 0, 0.6, 0.6]))
    given = {"code_type": code, "score_converter": converter, "data_layout": layout, "conf_threshold": 0.3}
    given |= {"background_label_id": converter - 1, "variance_encoded": code == 3, "nms_threshold": 0.7}
    for more in {"eta": 1}, {"eta": 0.9, "top_k": 5}, {"eta": 1, "top_k_all_classes": 7}:
        expected = detect(locations, confidences, anchors.tolist(), given | more)
        assert len(expected) > 2
        inputs, keywords = (locations, confidences, anchors, VARIANCES), {"num_classes": CLASSES, **given, **more}
        result = tidl.detect_output(*inputs, keep_top_k=len(expected) + 1, **keywords)
        np.testing.assert_allclose(result, [*expected, [-1, -1, 0, -1, -1, -1, -1]], atol=1e-5)
        best = sorted(sorted(expected, key=lambda row: -row[2])[:2])
        np.testing.assert_allclose(
            sorted(tidl.detect_output(*inputs, keep_top_k=2, **keywords).tolist()), best, atol=1e-5
        )


@pytest.mark.parametrize(
    ("kind", "expected"),
    list(
        enumerate(
            [
                [[0.25, 0.125, 1, 0.5], [-1] * 4],
                [2, -1],
                [0.75, 0],
                [1],
                [[0.125, 0.25, 0.5, 1], [-1] * 4],
                [3, -1],
                [0.75, 0],
                [[10, 10, 40, 40, 0.75], [-1, -1, -1, -1, 0]],
                [3, -1],
                [[10, 10, 40, 40, 0.75, 3], [-1, -1, -1, -1, 0, -1]],
                [[0, 10, 10, 40, 40, 0.75, 4], [0, -1, -1, -1, -1, 0, -1]],
            ]
        )
    ),
)
def test_od_output_reformat(kind, expected):
    detections = np.float32([[5, 3, 0.75, 0.125, 0.25, 0.5, 1], [-1, 9, 9, 9, 9, 9, 9]])
    result = tidl.od_output_reformat(detections, layer_type=kind, in_width_od_network=80, in_height_od_network=40)
    assert result.tolist() == expected


def test_efficientdet_has_y_first_and_3d_records_lose_their_id():
    assert tidl.od_output_reformat(np.float32([range(7)]), layer_type=10).tolist() == [[0, 4, 3, 6, 5, 2, 2]]
    records = np.float32([range(10), range(-1, 9)])
    assert tidl.od_output_reformat(records, layer_type=11).tolist() == [list(range(1, 10)), [-1] * 9]
