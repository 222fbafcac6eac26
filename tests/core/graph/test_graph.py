import pickle

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim, Graph, TensorType, passes, rules
from support.tiny_graphs import X, affine


def test_run_trace_types_and_print():
    graph = affine()
    np.testing.assert_array_equal(graph.run({"x": X})["y"], X * 2 + 1, strict=True)
    traced = dict(graph.trace({"x": X}))
    assert list(traced) == list(graph.types()) == ["x", "const_0", "inner", "const_1", "y"]
    np.testing.assert_array_equal(traced["inner"], X * 2)
    assert graph.types()["y"] == TensorType(("n", 3), "float32")
    assert "  inner: float32[n, 3] = multiply(x, const_0)" in str(graph).splitlines()


def test_operators_and_scalars():
    x = opreg.input("x", (2, 3))
    result = Graph([x], {"y": (X - x / 2) @ X.T, "z": 1 - -x}).run({"x": X})
    np.testing.assert_allclose(result["y"], (X - X / 2) @ X.T, strict=True)
    np.testing.assert_array_equal(result["z"], 1 + X, strict=True)
    small = opreg.input("small", (2,), "uint8")
    assert (small + 3).dtype == "uint8"
    for scalar in (2.5, 300, -1):
        with pytest.raises(TypeError, match="uint8"):
            small + scalar
    assert ops.full(0.1, shape=1, dtype="float64").tolist() == [0.1]
    with pytest.raises(TypeError, match="no truth value"):
        bool(x)


def test_constants_are_copied_and_outputs_alias_nothing():
    weights, x = X.copy(), opreg.input("x", (2, 3))
    doubled = x * 2
    outputs = {
        "w": ops.reshape.node(weights, shape=6),
        "x": x,
        "a": doubled,
        "b": doubled,
        "c": ops.reshape(doubled, shape=6),
    }
    graph = Graph([x], outputs)
    weights[:] = 0
    for _ in range(2):
        results = list(graph.run({"x": (fed := X.copy())}).values())
        assert [result.sum() for result in results] == [15, 15, 30, 30, 30]
        for result in results:
            result += 100
        assert [result.sum() for result in (fed, *results)] == [15, 615, 615, 630, 630, 630]


def test_graph_keeps_its_names():
    graph = affine()
    graph["inner"].named("other")
    assert "inner" in graph.types()
    with pytest.raises(AttributeError, match="immutable"):
        graph.nodes = ()


def test_bad_graphs():
    x, y = opreg.input("x", (2,)), opreg.input("y", ("m",))
    for inputs, outputs, words in [
        ([x], {"z": x + y}, "not among the graph's inputs"),
        ([x], {"z": (x + 1).named("a") + (x + 2).named("a")}, "two tensors are named 'a'"),
        ([x + 1], {"z": x}, "made by opreg.input"),
        ([x], {"z": ops.reshape(x, shape=("m", -1))}, "uses the dim 'm'"),
    ]:
        with pytest.raises(opreg.OpregError, match=words):
            Graph(inputs, outputs)


def test_what_build_time_cannot_decide_the_run_does():
    a, b = opreg.input("a", ("n",)), opreg.input("b", ("m",))
    graph = Graph([a, b], {"y": (a + b).named("head/sum")})
    assert graph.run({"a": [], "b": [1]})["y"].shape == (0,)
    with pytest.raises(ValueError, match=r'add \(node "head/sum"\): the shapes \(2,\) and \(3,\) do not broadcast'):
        graph.run({"a": [1, 2], "b": [1, 2, 3]})


def test_symbolic_contents_keep_a_reshape_exact():
    x = opreg.input("x", ("n", 4, "w"))
    batch = ops.take(ops.shape_of(x), np.array([0]), axis=0)
    flat = ops.reshape(x, shape=ops.concat([batch * 2, np.array([-1])]))
    assert flat.type.shape == (2 * Dim("n"), 2 * Dim("w"))
    assert Graph([x], {"y": flat}).run({"x": np.ones((3, 4, 5), "float32")})["y"].shape == (6, 10)


@pytest.mark.parametrize("length", [2, "rank"])
def test_late_attribute_from_an_input(length):
    x, shape = opreg.input("x", (2, 3)), opreg.input("shape", (length,), "int64")
    y = ops.reshape(x, shape=shape)
    assert y.type.has_rank == (length == 2)
    graph = pickle.loads(pickle.dumps(Graph([x, shape], {"y": y + 1})))
    assert [graph.run({"x": X, "shape": s})["y"].shape for s in ([3, 2], [-1, 1])] == [(3, 2), (6, 1)]
    with pytest.raises(ValueError, match="at least -1"):
        graph.run({"x": X, "shape": [-2, 3]})


def test_a_rule_sees_no_unknown_rank_and_may_need_a_late_value():
    class AxisAttrs(opreg.Attrs):
        axis: opreg.Late[int] = 0

    def infer(attrs, data):
        rules.check_rank(data, "data", 2)
        return TensorType((data.shape[1 - rules.axis(attrs.axis, 2)], 1), data.dtype)

    total = opreg.register_op("acme.total", attrs=AxisAttrs, infer=infer)(
        lambda attrs, data: data.sum(attrs.axis)[:, None]
    )
    x, axis = opreg.input("x", None), opreg.input("axis", (), "int64")
    assert total(x).type.shape[1] == 1
    assert total(x, axis=axis).type == TensorType(None, "float32")
    assert Graph([x, axis], {"y": total(x, axis=axis)}).run({"x": X, "axis": 1})["y"].tolist() == [[3], [12]]


def test_data_dependent_sizes_get_names_that_survive():
    def build():
        x = opreg.input("x", ("n", 3))
        found = ops.nonzero(x).named("found")
        return Graph([x], {"y": ops.reshape(found, shape=(found.type.shape[1], 2)), "other": ops.nonzero(x - 1)})

    graph = build()
    assert graph.types()["y"].shape == (Dim("found.0.1"), 2)
    assert graph.types()["other"].shape == (2, Dim("other.0.1"))
    for twin in (build(), pickle.loads(pickle.dumps(graph))):
        assert (twin, twin.types(), str(twin)) == (graph, graph.types(), str(graph))
    assert [graph.run({"x": x})["y"].shape for x in (X, X * 0)] == [(5, 2), (0, 2)]


def test_structural_comparison():
    assert affine() == affine(dim="batch", inner="other")
    assert opreg.structural_hash(affine()) == opreg.structural_hash(affine(dim="batch"))
    assert opreg.structural_diff(affine(), affine(factor=3)) == "nodes[0].inputs[1]"
    assert opreg.structural_diff(affine(), affine(dim=2)) == "inputs[0].shape[0]"

    def pair(first, second, axis=0):
        a, b = opreg.input("a", (first, 2)), opreg.input("b", (second, 2))
        return Graph([a, b], {"y": ops.concat([a, b], axis=axis)})

    assert pair("n", "m") == pair("m", "n") != pair("n", "n")
    assert opreg.structural_diff(pair("n", "m"), pair("n", "m", 1)) == "nodes[0].attrs.axis"


def test_nothing_recurses_over_a_long_graph(tmp_path):
    y = x = opreg.input("x", ("n",), "int64")
    for _ in range(3000):
        y = y + x
    graph = Graph([x], {"y": y})
    graph.save(tmp_path / "long.opreg")
    assert opreg.load(tmp_path / "long.opreg") == pickle.loads(pickle.dumps(graph)) == passes.fold_constants(graph)
    assert len(str(graph).splitlines()) == 3002
    assert graph.run({"x": [1]})["y"].tolist() == [3001]


def test_subgraph_attribute_prints_saves_and_compares():
    class CallAttrs(opreg.Attrs):
        body: Graph

    call = opreg.register_op("acme.call", attrs=CallAttrs, infer=lambda attrs, data: data)(
        lambda attrs, data: attrs.body(data)[0]
    )

    def outer(body):
        x = opreg.input("x", (2, 3))
        return Graph([x], {"y": call(x, body=body)})

    graph = outer(affine())
    assert "    body = graph(x: float32[n, 3]):" in str(graph).splitlines()
    assert Graph.from_dict(graph.to_dict()) == outer(affine(dim="m")) != outer(affine(factor=3))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(graph)).run({"x": X})["y"], X * 2 + 1)
