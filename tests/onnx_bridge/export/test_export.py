"""Export of whole graphs, and of the ops whose conventions differ from ONNX's."""

import itertools
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import opreg
import opreg_onnx
import opreg_ops as ops
from support.arrays import floats
from support.models import model_path
from support.onnx_models import assert_same, exported, one_node, op_types, run_onnxruntime
from support.paths import DATA

CASES = sorted((DATA / "onnx").glob("**/model.onnx"))


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def test_a_channels_last_network_keeps_its_names_and_dims():
    x = opreg.input("image", ("n", "h", "w", 3))
    weight = opreg.constant(floats(3, 3, 3, 8)).named("weight")
    y = ops.nn.conv2d(x, weight, padding=1, strides=2, data_layout="NHWC", kernel_layout="HWIO").named("conv")
    y = ops.nn.batch_norm(y, *np.abs(floats(4, 8)), axis=-1, training=False)[0]
    y = ops.nn.max_pool2d(ops.nn.relu(y).named("relu"), pool_size=2, ceil_mode=True, strides=2, layout="NHWC")
    outputs = {"scores": ops.nn.softmax(ops.mean(y, axis=(1, 2)) @ floats(8, 5))}
    model = exported([x], outputs, [floats(2, 9, 12, 3)], [floats(1, 6, 7, 3)])
    infos = {info.name: dims(info) for info in (*model.graph.input, *model.graph.output, *model.graph.value_info)}
    assert (infos["image"], infos["scores"]) == (["n", "h", "w", 3], ["n", 5])
    assert infos["conv"] == infos["relu"] == ["n", "(h + 1) // 2", "(w + 1) // 2", 8]
    assert "weight" in [tensor.name for tensor in model.graph.initializer]
    assert {"conv", "relu"} <= {name for node in model.graph.node for name in node.output}


def test_symbolic_attributes_are_computed_from_shapes():
    x, n, m = opreg.input("x", ("n", "m")), opreg.Dim("n"), opreg.Dim("m")
    found = ops.nonzero(x)
    sizes = 2 * n + 1, (n - 5) // 2 + 3, opreg.dim_min(n, m), opreg.dim_max(n * m % 4, 1), found.type.shape[1]
    outputs = [ops.full(ops.sum(ops.astype(found, dtype="float32")), shape=sizes), ops.reshape(x, shape=(m * n, 1))]
    exported([x], outputs, [floats(2, 3)], [floats(6, 1)])


def test_late_edges_stay_edges():
    x, shape = opreg.input("x", (0, 6)), opreg.input("shape", (2,), "int64")
    model = exported([x, shape], ops.reshape(x, shape=shape), [floats(0, 6), np.array([4, 0])])
    assert [list(node.input) for node in model.graph.node] == [["x", "shape"]]


def test_a_zero_in_a_shape_copies_only_without_allowzero():
    x = opreg.input("x", ("n", 6))
    exported([x], ops.reshape(x, shape=(0, 2, 3), allowzero=False), [floats(4, 6)])


def test_outputs_may_be_inputs_constants_and_repeats():
    x = opreg.input("x", (2,))
    y, flag = -x, opreg.constant(np.array([True]))
    model = exported([x], {"x": x, "same": x, "a": y, "b": y, "flag": flag, "a/Neg": y + 1}, [floats(2)])
    assert [info.name for info in model.graph.output] == ["x", "same", "a", "b", "flag", "a/Neg"]


BOXES = np.float32([[0, 1, 2, 9, 7], [1, -3, -5, 4, 30], [1, 2, 2, 2.2, 2.3], [0, 8, 6, 3, 1], [0, -3, -1, 5, 3]])


@pytest.mark.parametrize(("mode", "sample_ratio"), [("avg", -1), ("avg", 2), ("max", 1), ("max", 3)])
@pytest.mark.parametrize(("aligned", "layout"), list(itertools.product((False, True), ("NCHW", "NHWC"))))
def test_roi_align(mode, sample_ratio, aligned, layout):
    x, rois = opreg.input("x", (2, 6, 6, 6)), opreg.input("rois", ("k", 5))
    given = {"mode": mode, "sample_ratio": sample_ratio, "aligned": aligned, "layout": layout}
    y = ops.vision.roi_align(x, rois, pooled_size=(2, 3), spatial_scale=0.5, **given)
    exported([x, rois], y, [floats(2, 6, 6, 6), BOXES], [floats(2, 6, 6, 6), BOXES[:0]])


def test_roi_pool_keeps_its_rounding_of_negative_halves():
    x, rois = opreg.input("x", (2, 3, 6, 6)), opreg.input("rois", ("k", 5))
    exported([x, rois], ops.vision.roi_pool(x, rois, pooled_size=3, spatial_scale=0.5), [floats(2, 3, 6, 6), BOXES])


@pytest.mark.parametrize("rounding", ["round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(
    "mode", ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"]
)
def test_nearest_picks_the_same_cells_at_every_size(mode, rounding):
    x, size = opreg.input("x", (1, 1, "h", "w")), opreg.input("size", (2,), "int64")
    given = {"method": "nearest_neighbor", "coordinate_transformation_mode": mode, "rounding_method": rounding}
    feeds = [[floats(1, 1, a, b), np.array([b, a])] for a, b in [(1, 5), (2, 4), (3, 5), (4, 6), (6, 14), (21, 35)]]
    exported([x, size], ops.image.resize2d(x, size=size, **given), *feeds)
    tripled = ops.image.resize2d(x, size=[3 * dim for dim in x.type.shape[2:]], **given)
    model = exported([x], tripled, [floats(1, 1, 7, 11)])
    if (mode, rounding) in [("half_pixel", "round"), ("asymmetric", "floor")]:
        assert op_types(model)[-1] == "Resize"


@pytest.mark.parametrize("op", [ops.nn.max_pool2d, ops.nn.avg_pool2d])
def test_ceil_mode_drops_a_window_that_begins_in_the_padding(op):
    x = opreg.input("x", (1, 1, 5, 6))
    y = op(x, pool_size=(2, 3), strides=2, padding=1, ceil_mode=True, count_include_pad=True)
    assert y.type.shape == (1, 1, 3, 4)
    exported([x], y, [floats(1, 1, 5, 6)])


def test_a_backward_slice_from_before_the_start_is_empty():
    x = opreg.input("x", ("n",))
    exported([x], ops.strided_slice(x, axes=0, begin=-4, end=-9, strides=-1), [floats(3)], [floats(6)])


def test_clip_without_a_bound_keeps_infinity():
    x = opreg.input("x", (3,))
    exported([x], ops.clip(x, min=0, max=np.inf), [np.float32([-np.inf, 1, np.inf])])


@pytest.mark.parametrize(("groups", "shape"), [(1, (6, 4, 3, 3)), (2, (6, 2, 3, 3)), (4, (4, 2, 3, 3))])
def test_a_quantised_convolution_uses_the_quantised_operators(groups, shape):
    x, scale = opreg.input("x", ("n", 4, 5, 5)), np.float32(0.05)
    stored, weight = ops.quantize(x, scale, np.int32(120), out_dtype="uint8"), (floats(*shape) * 15).astype("int8")
    sums = ops.qnn.conv2d(stored, weight, np.int32(120), np.int32(-2), scale, scale, padding=1, groups=groups)
    model = exported([x], [sums, ops.dequantize(stored, scale, np.int32(120))], [floats(2, 4, 5, 5)])
    assert {"QuantizeLinear", "ConvInteger", "DequantizeLinear"} <= set(op_types(model))


def test_suppression_and_mel_filters():
    boxes, scores = opreg.input("boxes", (1, "k", 4)), opreg.input("scores", (1, 2, "k"))
    kept = ops.onnx.non_max_suppression(boxes, scores, max_output_boxes_per_class=9, iou_threshold=0.1)
    edges = {"lower_edge_hertz": 20, "upper_edge_hertz": 7000}
    filters = ops.onnx.mel_weight_matrix.node(num_mel_bins=8, dft_length=64, sample_rate=16000, **edges)
    exported([boxes, scores], [kept, filters], [floats(1, 20, 4), floats(1, 2, 20)])


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("op_type", ["RandomNormalLike", "RandomUniformLike", "Multinomial", "Dropout"])
def test_random_operators_keep_their_seed(op_type, seed):
    inputs = [floats(2, 50), np.float32(0.5), np.True_][: 3 if op_type == "Dropout" else 1]
    original, feeds = one_node(op_type, inputs, 21, seed=seed if op_type == "Dropout" else seed and float(seed))
    model = opreg_onnx.to_onnx(opreg_onnx.from_onnx(original))
    onnx.checker.check_model(model, full_check=True)
    (node,) = [node for node in model.graph.node if node.op_type == op_type]
    assert [onnx.helper.get_attribute_value(entry) for entry in node.attribute if entry.name == "seed"] == [3] * bool(
        seed
    )
    if seed:
        assert_same(run_onnxruntime(model, feeds), run_onnxruntime(original, feeds))


def round_trip(path, feeds):
    graph = opreg.load(path)
    model = opreg_onnx.to_onnx(graph)
    if all(value.type.has_rank for value in graph.outputs.values()):
        onnx.checker.check_model(model, full_check=True)
    expected = list(graph.run(feeds).values())
    assert_same(run_onnxruntime(model, feeds), expected, 1e-3, 1e-3)
    assert_same(list(opreg_onnx.from_onnx(model).run(feeds).values()), expected, 1e-3, 1e-3)
    original = onnx.load(path)
    assert [info.name for info in model.graph.output] == [info.name for info in original.graph.output]
    return original, model


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_small_models_go_back_out(path):
    arrays = [numpy_helper.to_array(onnx.load_tensor(file)) for file in sorted(path.parent.glob("*_0/input_*.pb"))]
    round_trip(path, dict(zip(opreg.load(path).inputs, arrays)))


TOKENS = np.arange(1000, 1024).reshape(2, 12)
REAL = {
    "ocr-det": {"x": floats(1, 3, 96, 128)},
    "ocr-rec": {"x": floats(2, 3, 48, 160)},
    "minilm": {"input_ids": TOKENS, "attention_mask": TOKENS * 0 + 1, "token_type_ids": TOKENS * 0},
    "magika": {"bytes": np.arange(2048, dtype="int32")[None] % 251},
    "silero-vad": {"input": floats(1, 576), "state": floats(2, 1, 128), "sr": np.array(16000)},
}


@pytest.mark.full
@pytest.mark.parametrize("name", REAL)
def test_real_models_go_back_out(name):
    original, model = (Counter(op_types(model)) for model in round_trip(model_path(name), REAL[name]))
    assert set(original - model) <= {"Constant", "Identity", "Reciprocal"}
    # A reciprocal is a division, and a strided pool on a symbolic size has a guard.
    assert set(model - original) <= {"Div", "Identity", "Shape", "Sub", "Max", "Slice"}
    assert (model - original).total() <= 8


@pytest.mark.parametrize("mask", [None, "TopLeft", "BottomRight"])
@pytest.mark.parametrize(("queries", "keys"), [(6, 3), (3, 6)])
def test_attention_in_a_window(mask, queries, keys):
    q, k = opreg.input("q", (1, queries, 2, 4)), opreg.input("k", (1, keys, 2, 4))
    y = ops.nn.attention(q, k, k, causal_mask=mask, window_size=2)
    exported([q, k], [y], [floats(1, queries, 2, 4), floats(1, keys, 2, 4)])


@pytest.mark.parametrize("shapes", [(3, 1), (1, 3), (3, ()), ((), 3)])
def test_one_scale_or_zero_point_serves_every_channel(shapes):
    x = np.arange(6, dtype="int8").reshape(2, 3)
    scale, zero_point = np.full(shapes[0], 0.5, "float32"), np.full(shapes[1], 2, "int8")
    given = opreg.input("x", x.shape, x.dtype)
    real = ops.onnx.dequantize_linear(given, scale, zero_point)
    graph = opreg.Graph([given], [real, ops.onnx.quantize_linear(real, scale, zero_point)])
    assert_same(run_onnxruntime(opreg_onnx.to_onnx(graph), {"x": x}), [np.float32(x - 2) / 2, x])
