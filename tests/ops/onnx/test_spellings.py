"""Imported nodes, in the library's spelling, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto

import opreg
import opreg_onnx
import opreg_ops as ops
from support.draws import cases
from support.onnx_models import assert_same, check_types, one_node, run_onnxruntime

pytestmark = pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def canonical_ops(op_type, inputs, symbolic, outputs=1, **attributes):
    """Check a canonicalized node, and return its ops. The inputs after the first are constants."""
    model, feeds = one_node(op_type, inputs, 19, outputs, range(1, len(inputs)), symbolic, **attributes)
    graph = opreg_onnx.from_onnx(model)
    canonical = opreg.passes.canonicalize(graph)
    assert_same(list(canonical.run(feeds).values()), run_onnxruntime(model, feeds))
    if not check_types(graph, feeds):
        assert check_types(canonical, feeds) == []
        assert [y.type for y in canonical.outputs.values()] == [y.type for y in graph.outputs.values()]
    assert [node.op.name for node in canonical.nodes if node.op.namespace == "onnx"] == []
    return [node.op.name for node in canonical.nodes]


PADDINGS = [{"pads": (1, 0, 2, 1)}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "VALID"}]


@pytest.mark.parametrize("bias", [None, floats(6)], ids=["plain", "biased"])
@pytest.mark.parametrize("padding", cases(PADDINGS, 2))
def test_a_pass_for_conv2d_sees_every_convolution(padding, bias, symbolic):
    x, w = floats(2, 4, 7, 6), floats(6, 2, 3, 4)
    attributes = {"strides": (2, 3), "group": 2, **padding}
    graph = opreg_onnx.from_onnx(one_node("Conv", [x, w, bias], 19, 1, (1, 2), symbolic, **attributes)[0])

    def double_the_weight(node):
        if ops.nn.conv2d.matches(node):
            return ops.nn.conv2d(node.inputs[0], 2 * node.inputs[1].data, **node.keywords)
        return None

    changed = opreg.passes.rewrite(opreg.passes.canonicalize(graph), double_the_weight)
    assert_same(changed(x), run_onnxruntime(*one_node("Conv", [x, 2 * w, bias], 19, **attributes)))
    assert changed.outputs["y0"].type == graph.outputs["y0"].type


@pytest.mark.parametrize(("rank", "wanted"), [(1, "nn.conv1d"), (3, "nn.conv3d"), (4, "nn.conv3d")])
def test_convolutions_of_other_ranks(rank, wanted, symbolic):
    inputs = [floats(1, 2, *[4] * rank), floats(3, 2, *[2] * rank), floats(3)]
    assert wanted in canonical_ops("Conv", inputs, symbolic, strides=[2] * rank, auto_pad="SAME_UPPER")


@pytest.mark.parametrize("padding", [*PADDINGS[:2], {"output_padding": (1, 2)}, {"output_shape": (8, 9)}])
def test_transposed_convolution(padding, symbolic):
    inputs = [floats(2, 2, 4, 3), floats(2, 3, 3, 4), floats(3)]
    assert "nn.conv2d_transpose" in canonical_ops("ConvTranspose", inputs, symbolic, strides=(2, 3), **padding)


@pytest.mark.parametrize("padding", cases([PADDINGS[1], {**PADDINGS[0], "ceil_mode": 1}, *PADDINGS[2:]], 2))
@pytest.mark.parametrize(
    ("op_type", "attributes", "wanted"),
    [
        ("MaxPool", {}, "nn.max_pool2d"),
        ("MaxPool", {"outputs": 2, "storage_order": 1}, "nn.max_pool2d"),
        ("AveragePool", {}, "nn.avg_pool2d"),
        ("AveragePool", {"count_include_pad": 1}, "nn.avg_pool2d"),
    ],
)
def test_pools(op_type, attributes, wanted, padding, symbolic):
    window = {"kernel_shape": (3, 4), "strides": (2, 3), **padding}
    assert wanted in canonical_ops(op_type, [floats(2, 3, 7, 8) - 3], symbolic, **window, **attributes)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "wanted"),
    [
        ("Gemm", [floats(3, 2), floats(4, 3), floats(4)], {"transA": 1, "transB": 1, "alpha": 0.5}, "matmul"),
        ("GlobalAveragePool", [floats(2, 3, 4, 5)], {}, "mean"),
        ("ReduceL2", [floats(2, 3), [1]], {}, "sqrt"),
        ("ReduceLogSumExp", [100 * floats(2, 3), [1]], {"keepdims": 0}, "log"),
        ("CumSum", [floats(2, 3), 1], {"reverse": 1, "exclusive": 1}, "cumsum"),
        ("Slice", [floats(4, 5), [-9, 1], [-9, 3], [1, 0], [-2, 1]], {}, "strided_slice"),
        ("Split", [floats(2, 7)], {"axis": 1, "num_outputs": 3, "outputs": 3}, "split"),
        ("Pad", [floats(3, 4), [2, 1], None, [-1]], {"mode": "edge"}, "nn.pad"),
        ("Expand", [floats(3, 1), [2, 1, 4]], {}, "broadcast_to"),
        ("Flatten", [floats(2, 3, 4)], {"axis": 2}, "reshape"),
        ("Cast", [floats(3)], {"to": TensorProto.FLOAT16}, "astype"),
        ("TopK", [floats(2, 5), [0]], {"outputs": 2}, "topk"),
        ("GridSample", [floats(2, 3, 4, 5), floats(2, 3, 4, 2)], {}, "image.grid_sample"),
        ("RoiAlign", [floats(2, 3, 6, 6), np.float32([[0.5, 1, 4, 5]]), [1]], {"output_width": 2}, "vision.roi_align"),
        (
            "MaxRoiPool",
            [floats(2, 3, 6, 6), np.float32([[1, -0.5, 1, 4, 5]])],
            {"pooled_shape": (2, 2)},
            "vision.roi_pool",
        ),
        ("Resize", [floats(1, 2, 3, 4), None, np.float32([1, 1, 2, 4])], {}, "image.resize2d"),
        ("Resize", [floats(1, 2, 3, 4), None, None, [5, 3]], {"mode": "cubic", "axes": (2, 3)}, "image.resize2d"),
    ],
)
def test_other_ops(op_type, inputs, attributes, wanted, symbolic):
    given = [None if x is None else np.asarray(x) for x in inputs]
    assert wanted in canonical_ops(op_type, given, symbolic, **attributes)


COORDINATES = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
FILTERS = [
    {"nearest_mode": "floor"},
    {"mode": "linear"},
    {"nearest_mode": "round_prefer_floor"},
    {"nearest_mode": "round_prefer_ceil"},
    {"nearest_mode": "ceil"},
    {"mode": "cubic", "exclude_outside": 1},
]


@pytest.mark.parametrize("coordinates", cases(COORDINATES, 1))
@pytest.mark.parametrize("how", cases(FILTERS, 2))
def test_resize_by_scales_and_to_sizes(coordinates, how, symbolic):
    x, attributes = floats(1, 2, 7, 6), {"coordinate_transformation_mode": coordinates, **how}
    for scales in ([1, 1, 3, 2], [1, 1, 0.5, 1.2345]):
        canonical_ops("Resize", [x, None, np.float32(scales)], symbolic, **attributes)
    canonical_ops("Resize", [x, None, None, np.int64([1, 2, 9, 4])], symbolic, **attributes)
