"""Decoding of boxes, against a case worked by hand."""

import numpy as np

from opreg_ops.helpers import boxes


def test_decoding_moves_and_scales():
    anchor, deltas = np.array([0.0, 0, 4, 2]), np.array([0.5, -1, np.log(2), 0])
    np.testing.assert_allclose(boxes.decode_boxes(anchor, deltas), [0, -2, 8, 0], atol=1e-12)
    np.testing.assert_allclose(boxes.decode_boxes(anchor, deltas, extent=1), [0, -3, 9, -1], atol=1e-12)
