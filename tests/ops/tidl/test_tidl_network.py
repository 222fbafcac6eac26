"""Lists of TIDL layers as graphs."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

import opreg
from opreg_ops import tidl

X = np.linspace(-8, 8, 32, dtype="float32").reshape(1, 2, 4, 4)


def layer(name, kind, *inputs, params=(), **rest):
    return {"name": name, "params": {"type_key": f"tidl.{kind}", **dict(params)}, "inputs": list(inputs), **rest}


INPUT = layer("x", "DataLayerParams", shape=["n", 2, 4, 4])


def run(*layers):
    return tidl.from_layers([INPUT, *layers]).run({"x": X})


@pytest.mark.parametrize(
    ("act", "function"),
    [
        ({"act_type": 0}, lambda x, c: x),
        ({"act_type": 1}, lambda x, c: max(x, 0)),
        ({"act_type": 2, "slope": [0.5, -2]}, lambda x, c: x if x > 0 else x * [0.5, -2][c]),
        ({"act_type": "PRELU", "slope": -0.5}, lambda x, c: x if x > 0 else -x / 2),
        ({"act_type": 3}, lambda x, c: min(max(x, 0), 6)),
        ({"act_type": 4, "clip_min": -1, "clip_max": 2.5}, lambda x, c: min(max(x, -1), 2.5)),
        ({"act_type": 5}, lambda x, c: 1 / (1 + math.exp(-x))),
        ({"act_type": 6}, lambda x, c: math.tanh(x)),
        ({"act_type": 7, "beta": 0.25}, lambda x, c: min(max(0.2 * x + 0.25, 0), 1)),
        ({"act_type": 8, "alpha": 2}, lambda x, c: x if x > 0 else 2 * math.expm1(x)),
        ({"act_type": 9}, lambda x, c: x * (1 + math.erf(x / math.sqrt(2))) / 2),
    ],
)
def test_activation(act, function):
    result = run(layer("y", "BiasParams", "x", weights=[[1, -1]], act_params=act))["y"]
    expected = [function(x + [1, -1][at[1]], at[1]) for at, x in np.ndenumerate(X)]
    np.testing.assert_allclose(result.ravel(), expected, atol=1e-5)


def test_a_convolution_activates_before_it_pools():
    pool = {"pooling_type": 1, "kernel_h": 4, "kernel_w": 4}
    given = {"params": {"enable_pooling": 1, "pool_params": pool}, "act_params": {"act_type": "RELU"}}
    result = run(layer("y", "ConvParams", "x", weights=[[[[[1]], [[1]]]]], **given))["y"]
    assert result.item() == pytest.approx(np.maximum(X.sum(1), 0).mean())


def test_a_file_with_branches(tmp_path):
    layers = [
        INPUT,
        layer("halves", "SliceLayerParams", "x", params={"slice_points": [0, 1, 2], "axis": 3}),
        layer("product", "EltWiseParams", "halves:0", "halves:1", params={"elt_wise_type": "PRODUCT"}),
        layer("unread", "ArgMaxParams", "x"),
        layer("joined", "ConcatParams", "product", "x"),
        layer("out", "DataLayerParams", "joined"),
    ]
    (tmp_path / "net.json").write_text(json.dumps(layers), "utf-8-sig")
    graph = tidl.load_layers(tmp_path / "net.json")
    assert str(graph.outputs["out"].type) == "float32[n, 3, 4, 4]"
    graph.save(tmp_path / "net.opreg")
    [result] = opreg.load(tmp_path / "net.opreg").run({"x": X}).values()
    np.testing.assert_array_equal(result, np.hstack([X[:, :1] * X[:, 1:], X]))
    assert list(run(*layers[1:-1])) == ["unread", "joined"]


def test_layers_as_attrs_and_as_their_json():
    layers = [
        tidl.Layer(name="x", params=tidl.DataLayerParams(), shape=(2, 1, 1), dtype="float64"),
        tidl.Layer(name="y", params=tidl.BiasParams(num_channels=2), inputs="x", weights=(np.array([1.0, 2.0]),)),
    ]
    graph = tidl.from_layers(json.loads(json.dumps([entry.to_dict() for entry in layers])))
    assert graph == tidl.from_layers(layers)
    assert graph.run({"x": np.ones((2, 1, 1))})["y"].ravel().tolist() == [2, 3]


@pytest.mark.parametrize("shape", [(3, 2, 7, 9), (1, 2, 12, 2)])
def test_a_saved_network_takes_other_shapes(tmp_path, shape):
    def network(shape):
        slopes = {"act_type": "PRELU", "slope": [0.5, -2]}
        return tidl.from_layers(
            [
                layer("x", "DataLayerParams", shape=shape),
                layer("a", "BiasParams", "x", weights=[[1, -1]], act_params=slopes),
                layer("b", "ConvParams", "a", weights=[np.ones((4, 2, 1, 1), "float32")], params={"enable_pooling": 1}),
                layer("c", "ResizeLayerParams", "b", params={"resize_ratio": [1.7, -5]}),
                layer("d", "CropParams", "c", params={"offset_h": 1}),
                layer("e", "DepthToSpaceParams", "d", params={"block_size": 2}),
                layer("y", "PoolingParams", "e", params={"pooling_type": 1, "kernel_h": 0, "kernel_w": 0}),
            ]
        )

    network((1, 2, 4, 4)).save(tmp_path / "net.opreg")
    feeds = {"x": np.random.default_rng(0).normal(size=shape).astype("float32")}
    loaded = opreg.load(tmp_path / "net.opreg", shapes={"x": shape})
    np.testing.assert_array_equal(loaded.run(feeds)["y"], network(shape).run(feeds)["y"], strict=True)
    with pytest.raises(opreg.ShapeError, match="bias needs shape"):
        opreg.load(tmp_path / "net.opreg", shapes={"x": (1, 3, 4, 4)})


def test_a_slope_saturates():
    act = {"act_type": "PRELU", "slope": 4}
    result = run(layer("y", "BiasParams", "x", weights=[[-3e38, -3e38]], act_params=act))["y"]
    assert (result == np.finfo("float32").min).all()


def test_the_namespace_loads_no_other():
    code = "import sys, opreg_ops.tidl; print(*{m.split('.')[1] for m in sys.modules if m.startswith('opreg_ops.')})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {"tidl", "helpers", "kernels"}


def test_a_detector():
    graph = tidl.from_layers(
        [
            layer("loc", "DataLayerParams", shape=[1, 4, 1, 1]),
            layer("conf", "DataLayerParams", shape=[1, 2, 1, 1]),
            layer(
                "found",
                "DetectOutputParams",
                "loc",
                "conf",
                params={"num_classes": 2, "keep_top_k": 2, "conf_threshold": 0.5, "code_type": 1},
                weights=[[[0, 0, 0.5, 0.5]]],
            ),
            layer("boxes", "OdOutputReformatLayerParams", "found", params={"layer_type": "BOXES_TFLITE"}),
        ]
    )
    feeds = {
        "loc": np.float32([0.25, 0, 0, 0]).reshape(1, 4, 1, 1),
        "conf": np.float32([0.25, 0.5]).reshape(1, 2, 1, 1),
    }
    assert graph.run(feeds)["boxes"].tolist() == [[0, 0.25, 0.5, 0.5], [-1] * 4]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (7, "layer 1.*needs an object"),
        (layer("y", "ConvParam", "x"), "layer 1 \\('y'\\).*tidl.ConvParams"),
        (layer("y", "ShuffleLayerParams", "x", params={"numGroups": 2}), "num_groups"),
        (layer("y", "ArgMaxParams", "z"), "the tensor 'z' is used before anything defines it"),
        (layer("x", "ArgMaxParams", "x"), "two tensors are named 'x'"),
        (layer("y", "DataLayerParams"), "needs a shape"),
        (layer("y", "ArgMaxParams", "x", shape=[1]), "for a data layer"),
        (layer("y", "BiasParams", "x"), "bias is missing"),
        (layer("y", "BiasParams", "x", weights=[[1, [2]]]), "nested lists of numbers"),
        (layer("y", "BiasParams", "x", weights=[["1", "2"]]), "nested lists of numbers"),
        (layer("y", "BiasParams", "x", weights=[[1, 2, 3]]), "bias needs shape"),
        (layer("y", "ArgMaxParams", "x", act_params={"act_type": 4, "clip_min": 0}), "CLIP needs clip_max"),
        (layer("y", "ArgMaxParams", "x", act_params={"slope": 1}), "does not apply"),
    ],
)
def test_a_bad_layer_is_named(entry, message):
    with pytest.raises(opreg.OpregError, match=message):
        run(entry)


@pytest.mark.parametrize("text", ["", "{}", "[]", "[{"])
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "net.json").write_text(text)
    with pytest.raises(opreg.FormatError, match="net.json"):
        tidl.load_layers(tmp_path / "net.json")
