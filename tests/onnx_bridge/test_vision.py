"""The vision operators against onnxruntime, over drawn attributes and opsets."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opreg
import opreg_onnx
from support.arrays import pick
from support.draws import cases, seeds
from support.onnx_models import assert_same, check_model, check_node, one_node

NOTHING = np.zeros(0, "float32")


def image(rng, rank=2):
    return rng.normal(size=(2, 3, *rng.integers(1, 10, rank))).astype("float32")


def draw_resize(rng):
    """Return the inputs, opset and attributes of a Resize."""
    opset, mode = pick(rng, 11, 13, 18, 19, 19), pick(rng, "nearest", "nearest", "linear", "cubic")
    data = image(rng, 2 if mode == "cubic" else pick(rng, 2, 2, 3))
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transforms += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(opset, [])
    rank, by_axes = data.ndim - 2, opset >= 18 and pick(rng, False, True)
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, *transforms),
        "nearest_mode": pick(rng, None, "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": pick(rng, None, -0.5),
        "exclude_outside": pick(rng, 0, 1) if mode == "cubic" else None,
        "extrapolation_value": 7.5,
        "antialias": pick(rng, 0, 1) if opset >= 18 and mode != "nearest" else None,
        "axes": rng.permutation(range(-rank, 0)).tolist() if by_axes else None,
    }
    lead = 0 if by_axes else 2
    roi = np.float32([0] * lead + [*rng.uniform(-0.2, 0.5, rank)] + [1] * lead + [*rng.uniform(0.5, 1.2, rank)])
    if pick(rng, False, True):
        scales = np.float32([1] * lead + [pick(rng, 0.4, 0.5, 0.75, 1.3, 1.5, 2, 3) for _ in range(rank)])
        return [data, roi, scales], opset, attributes
    if by_axes:
        # onnxruntime passes over negative axes when it applies a policy.
        attributes["axes"] = [axis % data.ndim for axis in attributes["axes"]]
        attributes["keep_aspect_ratio_policy"] = pick(rng, "stretch", "not_larger", "not_smaller")
    sizes = np.int64([*data.shape[:lead], *rng.integers(1, 14, rank)])
    return [data, roi, NOTHING if opset == 11 else None, sizes], opset, attributes


@seeds(15, 60)
def test_resize(seed):
    rng = np.random.default_rng(seed)
    inputs, opset, attributes = draw_resize(rng)
    model, feeds = one_node("Resize", inputs, opset, **attributes)
    got = opreg_onnx.from_onnx(model).run(feeds)["y0"]
    crops = attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    keeps = np.equal(got.shape, inputs[0].shape)[2:]
    if keeps.all() or (keeps.any() and (crops or attributes["antialias"])):
        # onnxruntime copies an axis that keeps its size here, even if it should be cropped or stretched.
        assert_same([got], ReferenceEvaluator(model).run(None, feeds))
    else:
        check_model(model, feeds)
        check_node("Resize", inputs, opset, constant=(1, 2, 3), **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(2, 2), (1.5, 3), (1, 2.6)])
def test_old_opsets(mode, scales):
    data, scales = image(np.random.default_rng(0)), np.float32([1, 1, *scales])
    check_node("Upsample", [data], 7, mode=mode, scales=scales.tolist())
    check_node("Upsample", [data, scales], 9, mode=mode)
    check_node("Resize", [data, scales], 10, mode=mode)
    check_node("Resize", [data, scales * np.float32([1, 1, 0.4, 1])], 10, mode=mode)


def test_constant_scales_give_exact_dims():
    data = np.zeros((1, 2, 10, 9), "float32")
    graph = check_node("Resize", [data, None, np.float32([1, 1, 0.7, 1.5])], 19, constant=[2])
    height, width = graph.outputs["y0"].type.shape[2:]
    assert width == 3 * opreg.Dim("x0_3") // 2
    assert [opreg.evaluate_dim(height, {"x0_2": n}) for n in (0, 10, 11)] == [0, 7, 7]


@pytest.mark.parametrize("scale", [0.7, 0.9, 1 / 3, 5 / 3, 1.3, 0.42, 0.53, 2**0.5])
def test_sizes_from_scales_round_as_in_onnxruntime(scale):
    for length in (3, 10, 30, 50, 90, 100, 300):
        check_node("Resize", [np.zeros((1, length), "float32"), None, np.float32([1, scale])], 19, constant=[2])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_integer_resize_rounds_and_saturates(mode):
    data = np.random.default_rng(0).choice(np.uint8([0, 37, 255]), (1, 1, 5, 5))
    model, feeds = one_node("Resize", [data, None, None, np.int64([1, 1, 7, 11])], 19, mode=mode)
    assert_same(list(opreg_onnx.from_onnx(model).run(feeds).values()), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("seed", cases(range(0, 60, 2), 10))
def test_roi_align(seed):
    rng = np.random.default_rng(seed)
    opset, corners = pick(rng, 10, 16), np.sort(rng.uniform(-4, 16, (9, 2, 2)), axis=1)
    check_node(
        "RoiAlign",
        [image(rng), corners.reshape(9, 4).astype("float32"), rng.integers(0, 2, 9)],
        opset,
        coordinate_transformation_mode=pick(rng, None, "output_half_pixel") if opset > 10 else None,
        mode=pick(rng, "avg", "max"),
        output_height=pick(rng, None, 2, 5),
        output_width=pick(rng, None, 3),
        sampling_ratio=pick(rng, None, 1, 2, 3),
        spatial_scale=pick(rng, None, 0.5, 0.3),
    )


@pytest.mark.parametrize("seed", cases(range(0, 60, 4), 5))
def test_max_roi_pool(seed):
    rng = np.random.default_rng(seed)
    rois = np.c_[rng.integers(0, 2, 20), rng.integers(-8, 30, (20, 4)) / 2].astype("float32")
    attributes = {"pooled_shape": rng.integers(1, 8, 2).tolist(), "spatial_scale": pick(rng, None, 0.5, 0.3)}
    check_node("MaxRoiPool", [image(rng), rois], pick(rng, 7, 21), rtol=0, atol=0, **attributes)


@seeds(15, 60)
def test_grid_sample(seed):
    rng = np.random.default_rng(seed)
    opset, mode = pick(rng, 16, 20, 22), pick(rng, "nearest", "linear", "cubic")
    rank = 2 if opset == 16 or mode == "cubic" else pick(rng, 2, 3)
    # Eighths fall on cell borders and centres too.
    grid = (rng.integers(-28, 29, (2, *[4] * rank, rank)) / 8).astype("float32")
    check_node(
        "GridSample",
        [image(rng, rank), grid],
        opset,
        mode=f"bi{mode}" if opset == 16 and mode != "nearest" else mode,
        padding_mode=pick(rng, None, "border", "reflection"),
        align_corners=pick(rng, None, 1),
    )


@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 3, 2, 4)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(size, align_corners):
    theta = np.random.default_rng(0).normal(size=(2, len(size) - 2, len(size) - 1)).astype("float32")
    check_node("AffineGrid", [theta, np.int64(size)], 20, align_corners=align_corners)


@pytest.mark.parametrize("seed", cases(range(0, 60, 2), 10))
def test_non_max_suppression(seed):
    rng = np.random.default_rng(seed)
    # Small integers give equal scores, empty and flipped boxes, and overlaps right at the threshold.
    boxes, scores = rng.integers(0, 5, (2, 30, 4)), rng.integers(-4, 8, (2, 3, 30)) / 4
    scalars = [np.int64([pick(rng, 0, 3, 2**62)]), np.float32(pick(rng, 0, 0.25, 0.5, 1)), np.float32([0.5])]
    inputs = [boxes.astype("float32"), scores.astype("float32"), *scalars[: pick(rng, 0, 1, 2, 2, 3, 3)]]
    constant = pick(rng, (), (2, 3, 4))
    check_node("NonMaxSuppression", inputs, pick(rng, 10, 11), constant=constant, center_point_box=pick(rng, 0, 1))
