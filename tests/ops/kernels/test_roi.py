"""The ROI kernels against loops written from the definitions."""

import itertools
import math

import numpy as np
import pytest

import opreg
from opreg_ops.kernels import roi


def align_by_loops(image, box, pooled, samples, min_size, mode):
    def line(start, stop, bins, number):
        step = (stop - start if min_size is None else max(stop - start, min_size)) / bins
        count = samples if samples > 0 else math.ceil(step)
        return [start + number * step + (k + 0.5) * step / count for k in range(count)]

    def terms(y, x):
        height, width = image.shape[1:]
        if not (-1 <= y <= height and -1 <= x <= width):
            return np.zeros((4, len(image)))
        y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
        return np.array(
            [
                image[:, min(i, height - 1), min(j, width - 1)] * (1 - abs(y - i)) * (1 - abs(x - j))
                for i in (int(y), int(y) + 1)
                for j in (int(x), int(x) + 1)
            ]
        )

    out = np.zeros((len(image), *pooled))
    for i, j in np.ndindex(pooled):
        points = itertools.product(line(box[1], box[3], pooled[0], i), line(box[0], box[2], pooled[1], j))
        if taps := [terms(y, x) for y, x in points]:
            values = np.max(taps, axis=1) if mode == "max_corner" else np.sum(taps, axis=1)
            out[:, i, j] = values.mean(axis=0) if mode == "avg" else values.max(axis=0)
    return out


@pytest.mark.parametrize("mode", ["avg", "max", "max_corner"])
@pytest.mark.parametrize(("samples", "min_size"), [(0, 1), (0, None), (2, None), (3, 1)])
@pytest.mark.parametrize("block_bytes", [1, 1 << 21])
def test_align_matches_loops(mode, samples, min_size, block_bytes, monkeypatch):
    monkeypatch.setattr(roi, "_BLOCK_BYTES", block_bytes)
    rng = np.random.default_rng(0)
    data = rng.normal(-0.5, 1, (2, 3, 5, 6))
    boxes = np.vstack([rng.uniform(-4, 10, (12, 4)), [[2, 2, 2, 2], [-60.2, 1, 70, 4], [20, 20, 30, 30]]])
    batch = rng.integers(0, 2, len(boxes))
    with opreg.computing():
        got = roi.roi_align(data, batch, boxes, (2, 3), samples=samples, min_size=min_size, mode=mode)
    want = [align_by_loops(data[b], box, (2, 3), samples, min_size, mode) for b, box in zip(batch, boxes)]
    np.testing.assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize("side", [1e6, 1e18, 3e38])
def test_align_of_a_huge_box_reads_only_the_image(side):
    data, box = np.ones((1, 2, 8, 8), np.float32), np.float32([[0, 0, side, side]])
    with opreg.computing():
        got = roi.roi_align(data, np.array([0]), box, (2, 2), samples=0, min_size=1, mode="max")
    np.testing.assert_array_equal(got[0, 0], [[1, 0], [0, 0]])


def test_align_keeps_a_nan_out_of_bins_that_do_not_read_it():
    data = np.ones((1, 1, 4, 4))
    data[0, 0, 0, 0] = np.nan
    got = roi.roi_align(data, np.array([0]), np.array([[2.0, 2, 10, 10]]), (1, 1), samples=4, min_size=1, mode="avg")
    assert got.item() == 1 / 16


def test_max_pool_matches_slices():
    rng = np.random.default_rng(1)
    data = rng.normal(-3, 1, (2, 3, 7, 9))
    batch, (top, bottom), (left, right) = rng.integers(0, 2, 20), *rng.integers(-2, 11, (2, 2, 20, 3))
    got = roi.roi_max_pool(data, batch, (top, bottom), (left, right))
    for r, c, i, j in np.ndindex(got.shape):
        cells = data[batch[r], c, max(top[r, i], 0) : max(bottom[r, i], 0), max(left[r, j], 0) : max(right[r, j], 0)]
        assert got[r, c, i, j] == (cells.max() if cells.size else 0)


@pytest.mark.parametrize("values", [[1, -2, -np.inf], [0.0, -0.0, -1], [np.nan, 1, 2, -np.inf]])
def test_running_maximum_is_the_scan_to_the_bit(values):
    cells = np.random.default_rng(2).choice(np.float32(values), (40, 3, 2))
    want = np.full((40, 2), np.finfo(np.float32).min)
    for b, k, c in np.ndindex(cells.shape):
        if not cells[b, k, c] < want[b, c]:
            want[b, c] = cells[b, k, c]
    assert roi.running_maximum(cells).tobytes() == want.tobytes()
