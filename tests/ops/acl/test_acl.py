"""Arm's ROI align and quantised ROI pooling, against the library's recorded results and plain loops."""

import itertools
import math

import numpy as np
import pytest

import opreg
from opreg.debug.alternatives import carried_over
from opreg.debug.segments import Call
from opreg_ops import acl
from support import vectors

f32 = np.float32
BINS = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.75}
# The input's scale and offset, and then the output's.
QUANTIZATIONS = [(1, 0, 1, 0), (0.5, 5, 1, 20), (0.1, 100, 0.07, 120), (0.037, 13, 0.037, 13), (0.3, -9, 2, 7)]


def keywords(quantization):
    return dict(zip(("input_scale", "input_offset", "output_scale", "output_offset"), quantization))


def maps(dtype):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(2, 2, 6, 7)) if "float" in dtype else rng.integers(0, 256, (2, 2, 6, 7))).astype(dtype)


def quantize(value, scale, offset, dtype):
    steps = float(f32(value) / f32(scale))
    nearest = int(math.copysign(math.floor(abs(steps) + 0.5), steps))
    return min(max(nearest + offset, np.iinfo(dtype).min), np.iinfo(dtype).max)


def pool_bin(first, last, index, bins):
    anchor, size = int(first * 0.75 + 0.5), max(int((last - first) * 0.75 + 0.5), 1)
    return slice(*(anchor + int(f32(at) / f32(bins) * f32(size)) for at in (index, index + 1)))


@pytest.mark.parametrize(("rounding", "whole"), [("nearest_even", round), ("toward_zero", int)])
@pytest.mark.parametrize("quantization", QUANTIZATIONS)
def test_roi_pool_requantizes_each_maximum(quantization, rounding, whole):
    data, corners = maps("uint8"), np.random.default_rng(1).integers(0, 11, (20, 4))
    corners[:15].sort()
    rois = np.c_[np.arange(20) % 2, corners].astype("uint16")
    in_scale, in_offset, out_scale, out_offset = quantization
    offset = out_offset - whole(float(f32(in_offset) * f32(in_scale) / f32(out_scale)))
    wanted = np.zeros((20, 2, 2, 3), "uint8")
    for box, channel, i, j in np.ndindex(wanted.shape):
        image, x1, y1, x2, y2 = rois[box].tolist()
        if (cells := data[image, channel, pool_bin(y1, y2, i, 2), pool_bin(x1, x2, j, 3)]).size:
            wanted[box, channel, i, j] = quantize(cells.max(), f32(out_scale) / f32(in_scale), offset, "uint8")
    got = acl.roi_pool(data, rois, offset_rounding=rounding, **BINS, **keywords(quantization))
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_the_result_takes_the_quantization_of_the_data_by_default():
    data, given = np.full((1, 1, 4, 4), 77, "uint8"), {"input_scale": 0.037, "input_offset": 13, **BINS}
    assert np.unique(acl.roi_pool(data, np.uint16([0, 0, 0, 4, 4]), **given)).tolist() == [77]
    assert np.unique(acl.roi_align(data, np.uint16([0, 0, 0, 32, 32]), **given)).tolist() == [77]


def sample_positions(first, last, index, bins, size, ratio):
    step = max((last - first) * f32(0.75), f32(1)) / f32(bins)
    start, end = (min(max(f32(at) * step + first * f32(0.75), 0), size) for at in (index, index + 1))
    count = ratio or math.ceil(step)
    return [f32(float(start) + (k + 0.5) * float(step) / count) for k in range(count)] if end > start else []


def bin_mean(plane, box, i, j, ratio):
    x1, y1, x2, y2 = box
    ys, xs = sample_positions(y1, y2, i, 2, 6, ratio), sample_positions(x1, x2, j, 3, 7, ratio)
    plane, total = np.pad(plane, (0, 20), "edge"), f32(0)
    for y, x in itertools.product(ys, xs):
        top, left = int(y), int(x)
        down, across = y - f32(top), x - f32(left)
        total += (
            (1 - down) * (1 - across) * plane[top, left]
            + (1 - down) * across * plane[top, left + 1]
            + down * (1 - across) * plane[top + 1, left]
            + down * across * plane[top + 1, left + 1]
        )
    return total / f32(max(len(ys) * len(xs), 1))


@pytest.mark.parametrize("ratio", [0, 1, 3])
@pytest.mark.parametrize(
    ("dtype", "quantization"),
    [("float32", ()), ("float16", ()), *itertools.product(["uint8", "int8"], QUANTIZATIONS[:3])],
)
def test_roi_align_against_a_loop(dtype, quantization, ratio):
    data, corners = maps(dtype), np.random.default_rng(1).integers(0 if quantization else -30, 110, (12, 4))
    corners[:9].sort()
    rois = np.c_[np.arange(12) % 2, corners if quantization else corners / 8].astype(
        "uint16" if quantization else dtype
    )
    real = (f32(data) - f32(quantization[1])) * f32(quantization[0]) if quantization else f32(data)
    wanted = np.zeros((12, 2, 2, 3), dtype)
    for box, channel, i, j in np.ndindex(wanted.shape):
        mean = bin_mean(real[box % 2, channel], f32(corners[box] / 8), i, j, ratio)
        wanted[box, channel, i, j] = quantize(mean, *quantization[2:], dtype) if quantization else mean
    given = {"sampling_ratio": ratio, **BINS, **keywords(quantization)}
    np.testing.assert_array_equal(acl.roi_align(data, rois, **given), wanted, strict=True)
    last = acl.roi_align(data.transpose(0, 2, 3, 1), rois, layout="NHWC", **given)
    np.testing.assert_array_equal(last, wanted.transpose(0, 2, 3, 1), strict=True)


@pytest.mark.parametrize("case", vectors.read("edge/acl-roi-align.json"), ids=lambda case: case["name"])
def test_roi_align_matches_the_library(case):
    got = acl.roi_align(*map(vectors.tensor, case["inputs"]), **case["params"])
    # The library was compiled with fused multiply-adds, which move a float's last bits.
    np.testing.assert_allclose(got, vectors.tensor(case["outputs"][0]), rtol=0, atol=5e-5, strict=True)


def test_roi_align_of_an_empty_image_is_zero():
    assert not acl.roi_align(np.zeros((1, 2, 0, 3), f32), f32([0, 0, 0, 2, 2]), **BINS).any()


INSIDE = f32([[1, 0.5, 1, 7, 5.5], [0, 2, 2, 6, 6]])
UNSHIFTED = {"coordinate_transformation_mode": "output_half_pixel"}


@pytest.mark.parametrize(
    ("name", "sibling", "inputs", "attrs"),
    [
        ("acl.roi_align", "vision.roi_align", (maps("float32"), INSIDE), {**BINS, "sampling_ratio": 3}),
        (
            "acl.roi_align",
            "vision.roi_align",
            (maps("uint8"), np.uint16(INSIDE * [1, 8, 8, 8, 8])),
            BINS | keywords(QUANTIZATIONS[2]),
        ),
        ("acl.roi_align", "onnx.roi_align", (maps("float32").transpose(0, 2, 3, 1), INSIDE), BINS | {"layout": "NHWC"}),
        ("vision.roi_align", "acl.roi_align", (maps("float32"), INSIDE), {"pooled_size": (2, 3), "spatial_scale": 0.5}),
        (
            "onnx.roi_align",
            "acl.roi_align",
            (maps("float32"), INSIDE[:, 1:], np.int64([1, 0])),
            {"output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5, **UNSHIFTED},
        ),
        (
            "acl.roi_pool",
            "vision.roi_pool",
            (maps("uint8"), np.uint16([[1, 0, 0, 256, 256]])),
            {"pooled_height": 1, "pooled_width": 1, "spatial_scale": 1},
        ),
    ],
)
def test_a_call_carries_over_to_a_sibling(name, sibling, inputs, attrs):
    call = Call(opreg.get_op(name), inputs, attrs)
    there = carried_over(call, opreg.get_op(sibling))
    if sibling == "onnx.roi_align":
        there = there._replace(keywords={**there.keywords, **UNSHIFTED})
    np.testing.assert_allclose(there.run(), call.run(), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: acl.roi_pool(maps("int8"), np.uint16(INSIDE), **BINS), "data needs a dtype"),
        (lambda: acl.roi_pool(maps("float32"), np.uint16(INSIDE), output_offset=1, **BINS), "are for 8-bit data"),
        (lambda: acl.roi_align(maps("float32"), INSIDE, input_scale=2, **BINS), "are for 8-bit data"),
        (lambda: acl.roi_align(maps("uint8"), INSIDE, **BINS), "rois needs a dtype that is uint16"),
        (lambda: acl.roi_align(maps("float16"), INSIDE, **BINS), "rois needs a dtype that is float16"),
        (lambda: acl.roi_align(maps("float32"), f32([0, 0, 0, 1e9, 1e9]), **BINS), "number of samples in a bin"),
        (lambda: acl.roi_align(maps("float32"), f32([0, -3e38, 0, 3e38, 1]), **BINS), "too large for float32"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(opreg.OpregError, match=message):
        call()
