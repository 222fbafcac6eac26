"""TIDL's precision, ties, saturation and bad indices, against plain loops of what its reference kernels do."""

import functools
import itertools

import numpy as np
import pytest

import opreg
from opreg_ops import tidl

f32 = np.float32
LARGEST = np.finfo(f32).max
RATIOS = [0.1, 0.3, 0.6, 0.7, 0.9, 1.1, 1.3, 1.5, 1.7, 2.3, 3, -7, -26, -45]


def equal(got, wanted, dtype):
    np.testing.assert_array_equal(got, np.array(wanted, dtype), strict=True)


def saturated(value, dtype):
    limits = np.finfo(dtype) if np.dtype(dtype).kind == "f" else np.iinfo(dtype)
    return limits.min if value < limits.min else limits.max if value > limits.max else value


def with_ties_and_nans(*shape):
    return np.random.default_rng(shape).choice(f32([-2, 0, 1, 1, 3, 3, np.nan]), shape)


@pytest.mark.parametrize(("source", "target"), [("float32", "int8"), ("float32", "uint16"), ("int16", "float32")])
@pytest.mark.parametrize(("in_scale", "out_scale"), [(1, 10), (3, 30), (0.7, 14), (255, 1)])
@pytest.mark.parametrize(("in_zero", "out_zero"), [(0, 0), (3, 41)])
def test_conversion_with_a_float_side_is_in_float32(source, target, in_scale, out_scale, in_zero, out_zero):
    data = (np.arange(-300, 300) / (20 if source == "float32" else 1)).astype(source)
    scale = f32(out_scale) / f32(in_scale)
    wanted = [f32(x) * scale + (f32(out_zero) - f32(in_zero) * scale) for x in data]
    if target != "float32":
        wanted = [saturated(int(v + f32(0.5 if v > 0 else -0.5)), target) for v in wanted]
    given = {"in_scale": in_scale, "out_scale": out_scale, "in_zero_point": in_zero, "out_zero_point": out_zero}
    equal(tidl.data_convert(data, out_dtype=target, **given), wanted, target)


def test_conversion_at_the_edges_of_float32():
    equal(tidl.data_convert(f32([0.35]), out_scale=10, out_dtype="uint8"), [4], "uint8")
    equal(tidl.data_convert(f32([0.49999997, -0.49999997, np.inf]), out_dtype="int8"), [1, -1, 127], "int8")
    equal(tidl.data_convert(f32([3e38, -np.inf]), out_scale=2), [LARGEST, -LARGEST], f32)
    with pytest.raises(opreg.InvalidValueError, match="out_scale / in_scale must fit in float32"):
        tidl.data_convert(f32([0]), in_scale=1e-60)


@pytest.mark.parametrize(("shift", "multiplier", "target"), [(1, 1, "int8"), (2, 3, "uint8"), (4, 5, "int16")])
def test_conversion_of_integers_adds_half_and_shifts(shift, multiplier, target):
    data = np.arange(-400, 400, dtype="int16")
    sums = [(x - 7) * multiplier + (-5 << shift) for x in data.tolist()]
    wanted = [saturated((value + (1 << shift - 1)) >> shift, target) for value in sums]
    given = {"in_scale": 2**shift, "out_scale": multiplier, "in_zero_point": 7, "out_zero_point": -5}
    equal(tidl.data_convert(data, out_dtype=target, **given), wanted, target)


def source_of(index, ratio, real):
    return max(f32(real(f32(1) / f32(ratio)) * real(index + 0.5) - real(0.5)), f32(0))


def bilinear(image, shape, ratios, real):
    out = np.empty(shape, f32)
    for i, j in np.ndindex(shape):
        y, x = source_of(i, ratios[0], real), source_of(j, ratios[1], real)
        top, left = int(y), int(x)
        bottom, right = min(top + 1, image.shape[0] - 1), min(left + 1, image.shape[1] - 1)
        down, across = y - f32(top), x - f32(left)
        upper, lower = (image[row, left] * (1 - across) + image[row, right] * across for row in (top, bottom))
        out[i, j] = (1 - down) * upper + down * lower
    return out


@pytest.mark.parametrize(("dtype", "real"), [("float32", f32), ("uint8", np.float64)])
@pytest.mark.parametrize("ratio", RATIOS)
def test_nearest_resize_picks_its_cell_in_float32(ratio, dtype, real):
    for size in (20, 30, 62):
        growth, count = (ratio, int(f32(size) * f32(ratio))) if ratio > 0 else (f32(-ratio) / f32(size), -ratio)
        wanted = [min(int(real(source_of(i, growth, real)) + real(0.5)), size - 1) for i in range(count)]
        line = np.arange(size, dtype=dtype)
        equal(tidl.resize(line.reshape(1, 1, -1), resize_ratio=(1, ratio)).ravel(), wanted, dtype)
        equal(tidl.resize(line.reshape(1, -1, 1), resize_ratio=(ratio, 1)).ravel(), wanted, dtype)


@pytest.mark.parametrize("ratios", [(0.3, 1.7), (2.3, 0.9), (3, 3)])
def test_bilinear_resize_to_the_bit(ratios):
    image = np.random.default_rng(0).normal(size=(11, 9)).astype(f32)
    [got] = tidl.resize(image[None], resize_ratio=ratios, mode="BILINEAR")
    equal(got, bilinear(image, got.shape, ratios, f32), f32)


def test_an_empty_axis_has_no_target_size():
    with pytest.raises(opreg.ShapeError, match="an empty axis cannot be resized to 3"):
        tidl.resize(np.zeros((1, 0, 2), f32), resize_ratio=(-3, 1))


def test_roi_pooling_to_the_bit():
    rng = np.random.default_rng(0)
    image, boxes = rng.normal(size=(30, 20)).astype(f32), f32(np.sort(rng.integers(-1, 12, (20, 4))) / 10)
    for box, [got] in zip(boxes, tidl.roi_pooling(image[None, None], boxes, out_height=7, out_width=3)):
        x1, y1, x2, y2 = (min(max(int(at * f32(size)), 0), size - 1) for at, size in zip(box, (20, 30) * 2))
        crop = image[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)]
        equal(got, bilinear(crop, (7, 3), f32([7, 3]) / f32(crop.shape), np.float64), f32)


STEPS = {
    "ADD": lambda old, new: saturated(old + new, f32),
    "MAX": lambda old, new: old if old > new else new,
    "MIN": lambda old, new: old if old < new else new,
    "NONE": lambda old, new: new,
}


@pytest.mark.parametrize("reduction", STEPS)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_scatter_nd_skips_what_is_out_of_range(reduction, depth):
    data, indices = with_ties_and_nans(3, 2, 4), np.random.default_rng(0).integers(-5, 5, (60, depth))
    updates, wanted = with_ties_and_nans(60, *data.shape[depth:]), data.copy()
    for place, update in zip(indices, updates):
        if all(-size <= at < size for at, size in zip(place, data.shape)):
            for rest in np.ndindex(update.shape):
                wanted[*place, *rest] = STEPS[reduction](wanted[*place, *rest], update[rest])
    equal(tidl.scatter_elements(data, indices, updates, axis=-1, reduction=reduction), wanted, f32)


@pytest.mark.parametrize("reduction", STEPS)
@pytest.mark.parametrize("axis", range(3))
def test_scatter_along_an_axis_skips_what_is_out_of_range(reduction, axis):
    data, indices = with_ties_and_nans(3, 4, 5), np.random.default_rng(0).integers(-7, 7, (3, 3, 4))
    updates, wanted = with_ties_and_nans(3, 3, 4), data.copy()
    for place in np.ndindex(indices.shape):
        if -data.shape[axis] <= indices[place] < data.shape[axis]:
            cell = (*place[:axis], indices[place], *place[axis + 1 :])
            wanted[cell] = STEPS[reduction](wanted[cell], updates[place])
    equal(tidl.scatter_elements(data, indices, updates, axis=3 + axis, reduction=reduction), wanted, f32)


def test_scatter_with_no_index_in_range():
    equal(tidl.scatter_elements(f32([1, 2]), np.uint64([2**64 - 1]), f32([5]), axis="WIDTH"), [1, 2], f32)
    equal(tidl.scatter_elements(f32([]), np.int8([[0]]), f32([5]), axis=-1), [], f32)


@pytest.mark.parametrize(
    ("updates", "wanted"),
    [
        (np.int8([100, 100, -90]), 110),
        (np.int8([127] * 300 + [-127] * 258), 2**15 - 1 - 127 * 258),
        (np.uint8([255] * 300), 255),
        (f32([LARGEST, LARGEST, -LARGEST]), 0),
    ],
)
def test_a_scattered_sum_saturates_in_its_accumulator(updates, wanted):
    got = tidl.scatter_elements(np.zeros(1, updates.dtype), np.zeros((len(updates), 1), "int32"), updates, axis=-1)
    equal(got, [wanted], updates.dtype)


@pytest.mark.parametrize("last", [False, True])
def test_arg_max_ties_and_nans(last):
    data = with_ties_and_nans(5, 8, 9)
    wanted = np.zeros((1, 8, 9), "int32")
    for channel, y, x in np.ndindex(data.shape):
        value, best = data[channel, y, x], data[wanted[0, y, x], y, x]
        if value > best or (last and value == best):
            wanted[0, y, x] = channel
    equal(tidl.arg_max(data, select_last_index=last), wanted, "int32")


def test_extremes_skip_a_nan_unless_it_comes_first():
    data = with_ties_and_nans(4, 40)
    # Python's max and min replace their best only on a true comparison, as the kernels do.
    maxima, minima = ([pick(column) for column in data.T] for pick in (max, min))
    equal(tidl.reduce(data, ops="MAX", keep_dims=False), maxima, f32)
    equal(tidl.reduce(data, ops="MIN", keep_dims=False), minima, f32)
    equal(tidl.elt_wise(list(data), elt_wise_type="MAX"), maxima, f32)


def test_max_pooling_restarts_at_a_nan():
    image = with_ties_and_nans(8, 9)
    padded = np.pad(image, ((1, 1), (2, 2)), constant_values=-LARGEST)
    [got] = tidl.pooling(image[None], kernel_h=2, kernel_w=3, pad_h=1, pad_w=2)
    wanted = np.full((9, 11), -LARGEST)
    for y, x, i, j in np.ndindex(9, 11, 2, 3):
        wanted[y, x] = STEPS["MAX"](wanted[y, x], padded[y + i, x + j])
    equal(got, wanted, f32)
    # Padding in the middle of a window takes its turn too.
    column = f32([[[np.nan], [-np.inf]]])
    equal(tidl.pooling(column, kernel_h=2, kernel_w=2, pad_l=1), [[[-LARGEST]]], f32)
    equal(tidl.pooling(f32([[[-np.inf]]]), kernel_h=1, kernel_w=1), [[[-LARGEST]]], f32)


@pytest.mark.parametrize(
    ("limit", "wanted"),
    [
        ({}, list(itertools.product([0, 1], [0, 2, 1, 3]))),
        ({"top_k": 2}, [(0, 0), (0, 2), (1, 0), (1, 2)]),
        ({"top_k_all_classes": 3}, [(1, 2), (1, 1), (1, 3)]),
    ],
)
def test_equal_scores_go_anchor_by_anchor(limit, wanted):
    # Two cells with two anchors each. Anchor k starts at x = k, and none overlap.
    anchors = f32([[k, 0, k + 0.5, 1] for k in range(4)])
    heads = [np.zeros((1, 8, 1, 2), f32)], [np.zeros((1, 4, 1, 2), f32)]
    given = {"num_classes": 2, "score_converter": "SIGMOID", "conf_threshold": 0.1, "keep_top_k": 8}
    rows = tidl.detect_output(*heads, anchors, **given, **limit)
    assert [(row[1], row[3]) for row in rows if row[0] >= 0] == wanted


LARGE = f32([3e38, -3e38, 1, np.inf, -np.inf, np.nan])
ONE, TWO = f32([1]), f32([2])


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (lambda x: tidl.conv(x, TWO.reshape(1, 1, 1, 1), ONE), lambda x: 1 + x * 2),
        (lambda x: tidl.conv(x, TWO.reshape(1, 1, 1, 1), transposed=True), lambda x: x * 2),
        (lambda x: tidl.inner_product(x, TWO.reshape(1, 1), ONE), lambda x: 1 + x * 2),
        (lambda x: tidl.batch_norm(x, TWO, ONE), lambda x: x * 2 + 1),
        (lambda x: tidl.bias(x, f32([1e38])), lambda x: x + f32(1e38)),
        (lambda x: tidl.elt_wise([x, x, -x], elt_wise_type="SUM"), lambda x: x + x - x),
        (lambda x: tidl.elt_wise([x, x], elt_wise_type="PRODUCT"), lambda x: x * x),
        (lambda x: tidl.concat([x]), lambda x: x),
        (lambda x: tidl.pooling(x, kernel_h=1, kernel_w=1, pooling_type="AVERAGE"), lambda x: x),
    ],
)
def test_a_float_layer_saturates_once_at_its_end(layer, formula):
    with np.errstate(all="ignore"):
        wanted = [saturated(formula(x), f32) for x in LARGE]
    equal(layer(LARGE.reshape(1, -1, 1)).ravel(), wanted, f32)


@pytest.mark.parametrize("value", [0.5, 2.9, -1.7])
def test_a_pads_constant_is_an_integer(value):
    got = tidl.pad(f32([[[7]]]), pad_l=1, pad_type="NON_ZERO_CONSTANT", pad_const_value=value)
    equal(got, [[[int(value), 7]]], f32)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kind", ["MAX", "AVERAGE"])
@pytest.mark.parametrize(
    "window", [{"kernel_h": 0, "kernel_w": 0}, {"kernel_h": 2, "kernel_w": 3, "pad_h": 2, "pad_l": 1, "stride_w": 2}]
)
def test_the_pools_decomposition_on_infinities(window, dtype, kind):
    data = np.random.default_rng(0).choice([-2, 1, 4, np.inf, -np.inf, -np.inf], (60, 2, 3)).astype(dtype)
    x = opreg.input("x", ("c", "h", "w"), dtype)
    graph = opreg.Graph([x], {"y": tidl.pooling(x, pooling_type=kind, use_ceil=True, **window)})
    decomposed = opreg.passes.canonicalize(graph)
    assert not any(tidl.pooling.matches(node) for node in decomposed.nodes)
    equal(decomposed.run({"x": data})["y"], graph.run({"x": data})["y"], dtype)


def test_global_max_pooling_restarts_at_a_nan():
    data = np.random.default_rng(0).choice(f32([-2, 1, np.nan, np.inf, -np.inf]), (200, 2, 2))
    wanted = [functools.reduce(STEPS["MAX"], image.flat, -LARGEST) for image in data]
    equal(tidl.pooling(data, kernel_h=0, kernel_w=0).ravel(), wanted, f32)
