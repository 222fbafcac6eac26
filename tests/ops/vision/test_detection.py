"""The detection ops where TVM is no oracle: Relay's, and the inputs that its kernels get wrong."""

import itertools
import math

import numpy as np
import pytest

import opreg
import opreg_ops as ops


def test_yolo_reorg_is_darknets_loop_for_every_image():
    data = np.arange(2 * 8 * 4 * 6).reshape(2, 8, 4, 6)
    wanted = np.empty_like(data)
    for n, k, j, i in np.ndindex(data.shape):
        offset, channel = divmod(k, 2)
        wanted[n, k, j, i] = data[n].flat[2 * i + offset % 2 + 12 * (2 * j + offset // 2 + 8 * channel)]
    np.testing.assert_array_equal(ops.vision.yolo_reorg(data, stride=2), wanted.reshape(2, 32, 2, 3))


def test_multibox_prior_with_one_step_given():
    got = ops.vision.multibox_prior(np.zeros((1, 1, 1, 2)), sizes=0.5, ratios=(3, 4), steps=(0.5, -1))
    first_cell = np.array([[0.125, 0, 0.375, 0.5], [0, 0.125, 0.5, 0.375]])
    np.testing.assert_allclose(got[0], [*first_cell, *np.add(first_cell, [0.5, 0, 0.5, 0])])


def proposals_by_loops(scores, offsets, info, scales, ratios, stride, threshold, before, least):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    def overlap(a, b):
        shared = area(*np.maximum(a, b)[:2], *np.minimum(a, b)[2:])
        return shared / (area(*a) + area(*b) - shared)

    found, shapes, least = [], list(itertools.product(ratios, scales)), least * info[2]
    for y, x in np.ndindex(scores.shape[1:]):
        for k, (ratio, scale) in enumerate(shapes):
            side = int(math.sqrt(stride * stride // ratio) + 0.5)
            size, delta = np.array([side, int(side * ratio + 0.5)]) * scale, offsets[4 * k : 4 * k + 4, y, x]
            centre, half = np.array([x, y]) * stride + (stride - 1) / 2 + delta[:2] * size, size * np.exp(delta[2:]) / 2
            box = np.r_[centre - half + 0.5, centre + half - 0.5].clip(0, np.tile(info[1::-1], 2) - 1)
            score = scores[len(shapes) + k, y, x] if y < info[0] // stride and x < info[1] // stride else -1
            if min(box[2:] - box[:2]) + 1 < least:
                box, score = box + np.array([-1, -1, 1, 1]) * least / 2, -1
            found.append((score, box))
    kept = []
    for _, box in sorted(found, key=lambda pair: -pair[0])[:before]:
        if all(overlap(box, other) <= threshold for other in kept):
            kept.append(box)
    return kept


@pytest.mark.parametrize(("before", "threshold"), [(None, 0.7), (10, 0.3)])
def test_proposal_on_images_of_two_sizes(before, threshold):
    rng = np.random.default_rng(0)
    scores, offsets = rng.random((2, 8, 3, 4)), rng.normal(0, 0.4, (2, 16, 3, 4))
    info, anchors = np.array([[24, 32, 1], [17, 25, 1.5]]), {"scales": (1, 2), "ratios": (0.5, 2)}
    limits = {"rpn_pre_nms_top_n": before or -1, "rpn_post_nms_top_n": 50, "rpn_min_size": 5}
    got = ops.vision.proposal(scores, offsets, info, feature_stride=8, threshold=threshold, **anchors, **limits)
    for image, rows in enumerate(got.reshape(2, 50, 5)):
        kept = proposals_by_loops(
            scores[image], offsets[image], info[image], *anchors.values(), 8, threshold, before, 5
        )
        np.testing.assert_allclose(rows, [[image, *kept[row % len(kept)]] for row in range(50)], atol=1e-9)


def test_all_class_suppression_treats_negative_scores_like_others():
    boxes, scores = np.float32([[[0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6]]]), np.float32([[[-0.5, -0.25, -3]]])
    found, count = ops.vision.all_class_non_max_suppression(boxes, scores, 9, 0.5, -9.0)
    assert (found.tolist(), count.tolist()) == ([[0, 0, 1], [0, 0, 2]], [2])


def test_a_valid_count_beyond_the_boxes_is_refused():
    with pytest.raises(opreg.DataIndexError, match=r"valid_count\[0\] must be from 0 to 2, got 3"):
        ops.vision.non_max_suppression(np.ones((1, 2, 6)), np.int32([3]), np.int32([[0, 1]]))


def test_columns_beyond_the_data_are_refused():
    with pytest.raises(opreg.ShapeError, match="coord_start needs column 5 of data, which has 5 columns"):
        ops.vision.non_max_suppression(np.ones((1, 2, 5)), np.int32([2]), np.int32([[0, 1]]))
