"""Convolutions and pools against onnxruntime, on drawn attributes and opsets."""

import itertools

import numpy as np
import pytest
from onnx import helper

import opreg
import opreg_onnx
import opreg_ops as ops
from support.arrays import floats
from support.draws import seeds
from support.onnx_models import assert_same, check_model, check_node, make_model, one_node, run_onnxruntime

PADDINGS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def window(rng, dilated=True):
    """Draw a window's attributes, and sizes that it fits."""
    rank, auto_pad = rng.integers(1, 4), str(rng.choice(PADDINGS))
    kernel = rng.integers(1, 5, rank)
    # With SAME, onnxruntime mishandles dilation, and lets a stride longer than the kernel make the padding negative.
    same = auto_pad.startswith("SAME")
    strides = rng.integers(1, kernel + 1 if same else 4, rank)
    given = {"kernel_shape": kernel, "strides": strides}
    if dilated and not same:
        given["dilations"] = rng.integers(1, 3, rank)
    if auto_pad == "NOTSET":
        given["pads"] = rng.integers(0, np.tile(kernel, 2))
    sizes = (kernel - 1) * given.get("dilations", 1) + rng.integers(1, 6, rank)
    return {name: value.tolist() for name, value in given.items()} | {"auto_pad": auto_pad}, sizes.tolist()


@seeds(15, 60)
def test_conv(seed):
    rng = np.random.default_rng(seed)
    (given, sizes), (group, channels, filters) = window(rng), rng.integers(1, 4, 3).tolist()
    x = floats(2, group * channels, *sizes, rng=rng)
    w = floats(group * filters, channels, *given["kernel_shape"], rng=rng)
    bias = floats(group * filters, rng=rng) if seed % 2 else None
    opset = int(rng.choice([7, 11, 22]))
    check_node("Conv", [x, w, bias], opset, constant=[1, 2][: seed % 3], group=group, atol=1e-4, **given)


@seeds(15, 60)
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    (given, sizes), (group, channels, filters) = window(rng), rng.integers(1, 4, 3).tolist()
    sizes = [size + 3 for size in sizes]
    x = floats(2, group * channels, *sizes, rng=rng)
    w = floats(group * channels, filters, *given["kernel_shape"], rng=rng)
    given["output_padding"] = rng.integers(0, given["strides"]).tolist()
    if seed % 3 == 0:
        given["output_shape"] = [(n - 1) * s + int(rng.integers(0, 2)) for n, s in zip(sizes, given["strides"])]
    bias = floats(group * filters, rng=rng) if seed % 2 else None
    check_node("ConvTranspose", [x, w, bias], int(rng.choice([11, 22])), constant=[1], group=group, atol=1e-4, **given)


@seeds(15, 60)
@pytest.mark.parametrize(
    ("op_type", "opsets", "dilated", "ceiled"),
    [
        ("MaxPool", [7, 8, 10, 12, 22], 10, 10),
        ("AveragePool", [7, 10, 11, 19, 22], 19, 10),
        ("LpPool", [7, 11, 18, 22], 18, 18),
    ],
)
def test_pool(op_type, opsets, dilated, ceiled, seed):
    rng = np.random.default_rng(seed)
    opset = int(rng.choice(opsets))
    given, sizes = window(rng, opset >= dilated)
    if opset >= ceiled:
        given["ceil_mode"] = int(rng.integers(2))
    indices = op_type == "MaxPool" and opset >= 8 and seed % 2
    given |= {
        "MaxPool": {"storage_order": int(rng.integers(2))} if indices else {},
        "AveragePool": {"count_include_pad": seed % 2},
        "LpPool": {"p": seed % 3 + 1},
    }[op_type]
    check_node(op_type, [floats(2, 3, *sizes, rng=rng)], opset, outputs=1 + indices, **given)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("sizes", [(5,), (3, 4), (2, 3, 4)])
def test_global_pool(op_type, sizes):
    check_node(op_type, [floats(2, 3, *sizes, rng=np.random.default_rng(0))], 13)


@pytest.mark.parametrize(("auto_pad", "pads"), [("SAME_UPPER", [1, 0, 2, 0]), ("SAME_LOWER", [2, 0, 1, 0])])
@pytest.mark.parametrize("op_type", ["Conv", "MaxPool", "AveragePool"])
def test_same_with_dilation_and_long_strides_is_the_explicit_padding(op_type, auto_pad, pads):
    rng = np.random.default_rng(0)
    inputs = [floats(1, 2, 8, 8, rng=rng), floats(3, 2, 3, 1, rng=rng)][: 1 + (op_type == "Conv")]
    given = {"kernel_shape": [3, 1], "strides": [2, 4], "dilations": [2, 1]}
    expected = run_onnxruntime(*one_node(op_type, inputs, 22, pads=pads, **given))
    for symbolic in (False, True):
        model, feeds = one_node(op_type, inputs, 22, symbolic=symbolic, auto_pad=auto_pad, **given)
        assert_same(list(opreg_onnx.from_onnx(model).run(feeds).values()), expected)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("rank", [3, 4, 6])
def test_an_operator_is_one_op_whatever_its_inputs(rank, symbolic):
    x, w, bias = np.ones((2,) * rank, "float32"), np.ones((2,) * rank, "float32"), np.ones(2, "float32")
    window = {"kernel_shape": [2] * (rank - 2), "strides": [2] * (rank - 2), "auto_pad": "SAME_UPPER"}

    def names(op_type, *forms, **given):
        models = [one_node(op_type, inputs, 19, symbolic=symbolic, **given)[0] for inputs in forms]
        return {node.op.name for model in models for node in opreg_onnx.from_onnx(model).nodes}

    assert names("Conv", [x, w], [x, w, bias], **window) == {"onnx.conv"}
    assert names("ConvTranspose", [x, w], [x, w, bias]) == {"onnx.conv_transpose"}
    assert names("MaxPool", [x], **window) | names("MaxPool", [x], outputs=2, **window) == {"onnx.max_pool"}
    assert names("AveragePool", [x], **window) == {"onnx.average_pool"}
    assert names("GlobalMaxPool", [x]) | names("GlobalAveragePool", [x]) == {"onnx.global_pool"}
    assert names("ReduceSum", [x], [x, np.array([1])]) == {"onnx.reduce"}
    assert names("Split", [x], [x, np.array([1, 1])], outputs=2) == {"onnx.split"}


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("order", [(0, 2, 1), (0, 3, 1, 2), (0, 4, 1, 2, 3), (0, 1, 2, 3)])
def test_global_pools_in_either_memory_order(op_type, order):
    feeds = {"x": np.random.default_rng(0).normal(size=range(2, 2 + len(order))).astype("float32")}
    nodes = [helper.make_node("Transpose", ["x"], ["t"], perm=order), helper.make_node(op_type, ["t"], ["y"])]
    check_model(make_model(nodes, feeds, ["y"], 19), feeds)


@pytest.mark.parametrize("late_shape", [False, True])
def test_max_unpool(late_shape):
    x = floats(2, 3, 6, 4, rng=np.random.default_rng(0))
    given = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = run_onnxruntime(*one_node("MaxPool", [x], 12, outputs=2, **given))
    check_node("MaxUnpool", [*pooled, np.array(x.shape)][: 2 + late_shape], 11, **given)


def test_max_unpool_refuses_a_stray_index():
    with pytest.raises(opreg.DataIndexError, match=r"indices\[.*\] must be from 0 to \d+, got 9"):
        ops.onnx.max_unpool(np.ones((1, 1, 2), "float32"), np.array([[[0, 9]]]), kernel_shape=(2,))


@seeds(4, 12)
def test_col2im(seed):
    rng = np.random.default_rng(seed)
    given, sizes = window(rng)
    del given["auto_pad"]
    # onnxruntime's Col2Im is wrong with some dilations, but its ConvTranspose does the same job with one-hot weights.
    counts = run_onnxruntime(*one_node("MaxPool", [floats(1, 1, *sizes, rng=rng)], 12, **given))[0].shape[2:]
    block = given.pop("kernel_shape")
    taps = np.prod(block)
    x, one_hot = floats(2, taps, *counts, rng=rng), np.eye(taps, dtype="float32").reshape(taps, 1, *block)
    (spread,) = run_onnxruntime(*one_node("ConvTranspose", [x, one_hot], 11, **given | {"pads": None}))
    spread = np.pad(spread, [(0, 0), (0, 0), *[(0, 3)] * len(sizes)])
    expected = spread[:, :, *(slice(at, at + size) for at, size in zip(given.get("pads", [0] * 3), sizes))]
    inputs = [x.reshape(1, 2 * taps, -1), np.array(sizes), np.array(block)]
    model, feeds = one_node("Col2Im", inputs, 18, constant=[1, 2][: seed % 3], **given)
    assert_same(list(opreg_onnx.from_onnx(model).run(feeds).values()), [expected.swapaxes(0, 1)])


@pytest.mark.parametrize(("group", "offset_group", "masked"), list(itertools.product((1, 2), (1, 2), (False, True))))
def test_deform_conv(group, offset_group, masked):
    rng = np.random.default_rng(0)
    x, w = floats(2, 4, 6, 5, rng=rng), floats(6, 4 // group, 2, 3, rng=rng)
    offset = floats(2, 12 * offset_group, 3, 4, rng=rng)
    more = [floats(6, rng=rng), floats(2, 6 * offset_group, 3, 4, rng=rng)] if masked else []
    given = {"strides": [2, 1], "dilations": [2, 1], "pads": [1, 0, 1, 1], "group": group, "offset_group": offset_group}
    check_node("DeformConv", [x, w, offset, *more], 19, atol=1e-4, **given)


def test_a_kernel_shape_unlike_the_weight_is_refused():
    model, _ = one_node("Conv", [np.ones((1, 1, 5), "float32"), np.ones((1, 1, 3), "float32")], 11, kernel_shape=[2])
    with pytest.raises(opreg.ShapeError, match=r"weight needs shape \(filters, channels, 2\)"):
        opreg_onnx.from_onnx(model)
