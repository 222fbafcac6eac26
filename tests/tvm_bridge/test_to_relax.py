"""Graphs of several nodes, compiled by TVM."""

import subprocess
import sys

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim
from opreg_tvm import to_relax
from support.arrays import floats
from support.models import model_path
from support.tvm_peer import assert_close, check_bridge, run_module

full = pytest.mark.full
n, m = Dim("n"), Dim("m")


def test_only_converting_needs_tvm():
    code = "import sys; sys.modules['tvm'] = None; import opreg_tvm; print('imported'); opreg_tvm.to_relax(None)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "PluginError" in done.stderr and "opreg[tvm]" in done.stderr


@full
def test_a_network_with_symbolic_dims_comes_back_equal():
    data, rois = opreg.input("in/data", ("n", 3, "h", "w")), opreg.input("rois", ("k", 5))
    features = ops.nn.relu(ops.nn.conv2d(data, floats(4, 3, 3, 3), strides=2, padding=1))
    pooled = ops.vision.roi_align(ops.nn.max_pool2d(features, pool_size=2), rois, pooled_size=2, spatial_scale=0.5)
    graph = opreg.Graph([data, rois], {"head.y": pooled * 2, "features": features, "same": data})
    boxes = np.array([[1, 0, 0, 6, 5], [0, 1, 2, 7, 7]], "float32")
    assert check_bridge(graph, {"in/data": floats(2, 3, 9, 12), "rois": boxes}) == graph


@full
def test_one_output_is_a_tensor_and_several_are_a_tuple():
    from tvm import relax

    x = opreg.input("x", ("n", 4))
    assert isinstance(to_relax(opreg.Graph([x], -x))["main"].ret_ty, relax.TensorType)
    assert isinstance(to_relax(opreg.Graph([x], [-x, x]))["main"].ret_ty, relax.TupleType)


@full
@pytest.mark.parametrize("count", [0, 1, 5])
def test_sizes_that_depend_on_data(count):
    x = opreg.input("x", ("n",))
    places = ops.reshape(ops.nonzero(x).named("places"), shape=(-1,))
    kept = ops.take(x, places, axis=0)
    blank = ops.ones(shape=ops.shape_of(ops.concat([kept, x])), dtype="int32")
    graph = opreg.Graph([x], {"kept": ops.exp(kept), "blank": blank})
    back = check_bridge(graph, {"x": (np.arange(6) < count).astype("float32")})
    assert [value.type for value in back.outputs.values()] == [value.type for value in graph.outputs.values()]


@full
def test_dim_expressions_survive():
    x = opreg.input("x", ("n", "m"))
    outputs = {
        "flat": ops.reshape(x, shape=(n * m,)),
        "slice": ops.strided_slice(x, axes=(0, 1), begin=(1, -2), end=(10**9, m), strides=(2, 1)),
        "made": ops.zeros.node(shape=((n + 1) // 2, m % 3 + 1, opreg.dim_max(n, m)), dtype="int8"),
        "range": ops.arange.node(start=n, end=0, step=-2),
    }
    graph = opreg.Graph([x], outputs)
    for shape in (5, 4), (1, 1):
        back = check_bridge(graph, {"x": floats(*shape)})
    assert [value.type for value in back.outputs.values()] == [value.type for value in outputs.values()]


@full
@pytest.mark.parametrize(("left", "right"), [(1, 3), (3, 1), (3, 3)])
def test_a_dim_that_turns_out_to_be_1_broadcasts(left, right):
    a, b = opreg.input("a", ("n", 2, 2)), opreg.input("b", ("m", 2, 2))
    back = check_bridge(opreg.Graph([a, b], [a + b, a @ b]), {"a": floats(left, 2, 2), "b": floats(right, 2, 2) + 1})
    assert {value.type.shape for value in back.outputs.values()} == {(opreg.dim_broadcast(n, m), 2, 2)}


@full
def test_relays_reshape_codes_and_twice_cut_layouts():
    x = opreg.input("x", (4, 12))
    blocked = ops.layout_transform(x, src_layout="OI", dst_layout="OI2i2o3i")
    plain = ops.layout_transform(blocked, src_layout="OI2i2o3i", dst_layout="IO")
    outputs = [blocked, plain, ops.reshape(x, shape=(-4, 2, -1, -2), codes=True)]
    check_bridge(opreg.Graph([x], outputs), {"x": floats(4, 12)})


@full
def test_attributes_that_a_run_computes():
    x, shape, limit = opreg.input("x", ("n", 6)), opreg.input("shape", (3,), "int64"), opreg.input("limit", ())
    outputs = [
        ops.reshape(x, shape=shape, allowzero=False) * 2,
        ops.ones(shape=ops.abs(shape) + 1, dtype="float32"),
        ops.clip(x, min=-1, max=limit),
        ops.arange(start=limit, end=4, step=0.75),
    ]
    feeds = {"x": floats(4, 6), "shape": np.array([0, -1, 2]), "limit": np.array(0.5, "float32")}
    check_bridge(opreg.Graph([x, shape, limit], outputs), feeds)


@full
def test_values_on_which_tvms_kernels_fail():
    x, at = opreg.input("x", (2, 2)), opreg.input("at", (2, 2), "int32")
    outputs = [ops.log_add_exp(x, x + 1), ops.take(x, at, axis=1), ops.gather_elements(x, at), ops.gather_nd(x, at)]
    feeds = {"x": np.array([[100, -200], [-np.inf, 3]], "float32"), "at": np.array([[-1, 0], [-2, 1]], "int32")}
    check_bridge(opreg.Graph([x, at], outputs), feeds)


@full
def test_an_index_of_elements_that_are_all_the_lowest():
    x = opreg.input("x", (2, 2), "uint8")
    check_bridge(opreg.Graph([x], ops.argmax(x, axis=1)), {"x": np.array([[0, 0], [0, 1]], "uint8")})


@full
def test_sizes_that_cannot_be_proved_positive():
    x, rest = opreg.input("x", ("n", "m")), opreg.input("rest", (n - 2, m - 2, 4))
    outputs = [ops.reshape(rest, shape=(n - 2, m - 2, 2, 2)), ops.squeeze(ops.expand_dims(rest, axis=0), axis=0)]
    back = check_bridge(opreg.Graph([x, rest], outputs), {"x": floats(5, 4), "rest": floats(3, 2, 4)})
    assert back.outputs["output_1"].type == rest.type


@full
def test_what_relax_cannot_hold_is_refused():
    x, y = opreg.input("x", None), opreg.input("y", (2,), "complex64")
    with pytest.raises(
        opreg.UnsupportedError, match="exp: TVM compiles nothing whose rank .*no complex dtypes .at 'y'"
    ):
        to_relax(opreg.Graph([x, y], [ops.exp(x), y]))
    with pytest.raises(opreg.UnsupportedError, match=r"each dim alone .*\['n'\]"):
        to_relax(opreg.Graph([x := opreg.input("x", (2 * n,))], -x))


@full
@pytest.mark.parametrize(("name", "shape"), [("resnet50", (1, 3, 224, 224)), ("ocr-det", (1, 3, 64, 96))])
def test_real_models_agree_with_onnxruntime(name, shape):
    import onnxruntime

    graph, image = opreg.load(model_path(name)), floats(*shape)
    expected = onnxruntime.InferenceSession(model_path(name)).run(None, dict.fromkeys(graph.inputs, image))
    assert_close(run_module(to_relax(graph), image), expected)


@full
def test_ops_of_onnx_and_relay_that_are_rewritten():
    x, onnx = opreg.input("x", ("n", 2, 6, 6)), ops.onnx
    rows, weight = onnx.flatten(onnx.identity(x)), floats(2, 2, 3, 3)
    outputs = [
        onnx.conv(x, weight, floats(2), strides=(2, 1), auto_pad="SAME_LOWER"),
        onnx.conv_transpose(x, weight, floats(2), strides=(2, 2), pads=(1, 0, 0, 1)),
        onnx.max_pool(x, kernel_shape=(2, 3), auto_pad="SAME_UPPER"),
        onnx.average_pool(x, kernel_shape=(2, 3), pads=(1, 1, 0, 1)),
        onnx.gemm(rows, floats(3, 72), floats(3), alpha=0.5, beta=2, trans_b=True),
        ops.nn.bias_add(ops.nn.dense(rows, floats(3, 72)), floats(3)),
        onnx.hard_swish(x) + onnx.hard_sigmoid(x) + onnx.elu(x) + onnx.softsign(x) + onnx.prelu(x, floats(6)),
        onnx.cast(onnx.expand(ops.nn.global_avg_pool2d(x), shape=(1, 3)), to="float64"),
        onnx.reduce(x, kind="l2", axes=(1, 3)),
        onnx.slice(x, starts=(-9, 1), ends=(-99, 99), axes=(2, 3), steps=(-1, 2)),
        *onnx.split(x, split=(1, 5), axis=2),
        onnx.resize(x, scales=(1, 1, 2, 0.5)),
        onnx.resize(x, sizes=(4, 9), axes=(2, 3), mode="linear"),
    ]
    check_bridge(opreg.Graph([x], outputs), {"x": floats(2, 2, 6, 6)})
