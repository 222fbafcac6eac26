import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim, Graph, TensorType, passes, rules

X = np.arange(6, dtype="float32").reshape(2, 3)


def affine(dim="n", inner="inner", factor=2):
    x = opreg.input("x", (dim, 3))
    return Graph([x], {"y": (x * factor).named(inner) + np.ones(3, "float32")})


def counter(name="acme.count", **options):
    calls = []

    @opreg.register_op(name, infer=lambda attrs, data: data, **options)
    def count(attrs, data):
        calls.append(weakref.ref(result := data + 1))
        return result

    return count, calls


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


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"mask": np.ones(3, "float32")}, 'input "mask": axis 0 is 3, but n = 2 was set by axis 0 of "image"'),
        ({"image": np.ones((2, 3), "float32")}, r'input "image": axis 1 is 3, which 2\*w cannot be'),
        ({"image": np.ones(2, "float32")}, r"needs shape \(n, 2\*w\), got \(2,\)"),
        ({"mask": np.ones(2)}, r'needs float32, got float64; convert it with \.astype\("float32"\)'),
        ({"mask": "text"}, "needs an array of numbers"),
        ({"maks": 1}, "Did you mean 'mask'"),
    ],
)
def test_bad_feeds(changes, words):
    image, mask = opreg.input("image", ("n", 2 * Dim("w"))), opreg.input("mask", ("n",))
    with pytest.raises(opreg.OpregError, match=words):
        Graph([image, mask], {"y": image}).run({"image": np.ones((2, 4), "float32"), "mask": [1, 2.5], **changes})


def test_ordinary_arrays(tmp_path):
    class Exported:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for given in (np.asfortranarray(X), X[::-1].copy()[::-1], mapped, X.astype(">f4"), Exported()):
        np.testing.assert_array_equal(affine().run({"x": given})["y"], X * 2 + 1, strict=True)
        np.testing.assert_array_equal(ops.add(given, 1), X + 1, strict=True)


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


def test_a_run_plans_once_and_frees_tensors():
    rule_calls, alive = [], []
    count, results = counter()

    @opreg.register_op("acme.watch", infer=lambda attrs, data: rule_calls.append(data) or data)
    def watch(attrs, data):
        alive.append(sum(result() is not None for result in results))
        return data.copy()

    x = opreg.input("x", ("n", 3))
    graph = Graph([x], {"y": watch(count(count(count(x))))})
    for given in (X, X, X[:1], X):
        graph.run({"x": given})
    assert (len(rule_calls), alive) == (3, [1] * 4)


@pytest.mark.parametrize(("stateful", "expected"), [(False, 1), (True, 3)])
def test_constant_subgraphs_run_once(stateful, expected):
    count, calls = counter(stateful=stateful)
    x = opreg.input("x", ())
    graph = Graph([x], {"y": count.node(np.zeros(100, "float32")) + x})
    assert [graph.run({"x": value})["y"][0] for value in (1, 2, 3)] == [2, 3, 4]
    assert len(calls) == expected


def test_a_result_too_large_is_refused_before_it_is_made():
    a, b = opreg.input("a", ("n", 1)), opreg.input("b", ("n",))
    graph, huge = Graph([a, b], {"y": a + b}), np.zeros(2**20, "float32")
    with pytest.raises(MemoryError, match=r"float32\[1048576, 1048576\] is too large"):
        graph.run({"a": huge[:, None], "b": huge})
    with opreg.limits(memory=15), pytest.raises(opreg.LimitError, match="memory"):
        graph.run({"a": [[1], [2]], "b": [1, 2]})


def test_nothing_recurses_over_a_long_graph(tmp_path):
    y = x = opreg.input("x", ("n",), "int64")
    for _ in range(3000):
        y = y + x
    graph = Graph([x], {"y": y})
    graph.save(tmp_path / "long.opreg")
    assert opreg.load(tmp_path / "long.opreg") == pickle.loads(pickle.dumps(graph)) == passes.fold_constants(graph)
    assert len(str(graph).splitlines()) == 3002
    assert graph.run({"x": [1]})["y"].tolist() == [3001]


def test_threads_and_processes_give_the_same_bits():
    rng = np.random.default_rng(0)
    x = opreg.input("x", ("n", 16, 40, 40))
    features = ops.nn.conv2d(x, rng.standard_normal((64, 16, 3, 3), "float32"), padding=1)
    graph = Graph([x], {"y": ops.nn.softmax(ops.reshape(features, shape=(-1, 400)) @ rng.random((400, 90), "float32"))})
    feeds = [{"x": rng.standard_normal((1 + i % 2, 16, 40, 40), "float32")} for i in range(8)]
    wanted = [graph.run(feed, threads=1)["y"].tobytes() for feed in feeds]
    assert [dict(graph.trace(feed, threads=3))["y"].tobytes() for feed in feeds] == wanted
    for pool in (ThreadPoolExecutor(8), ProcessPoolExecutor(2, get_context("spawn"))):
        with pool:
            assert [result["y"].tobytes() for result in pool.map(graph.run, feeds)] == wanted


def test_an_interrupt_stops_the_windows():
    started = []

    @opreg.register_op(
        "acme.slow", infer=lambda attrs, data: data, split=opreg.Split(axis=0, inputs={"data": 0}, size=1)
    )
    def slow(attrs, data):
        started.append(data)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        slow.configure(np.ones(1000)).run(np.ones(1000), threads=2)
    assert len(started) <= 2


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


def test_rewrite_and_visit():
    graph = passes.rewrite(affine(), lambda node: ops.subtract(*node.inputs) if node.op is ops.multiply else None)
    np.testing.assert_array_equal(dict(graph.trace({"x": X}))["inner"], X - 2)
    seen = []
    passes.visit(graph, lambda node: seen.append(node.op.name))
    assert seen == ["subtract", "add"]


def test_fold_constants_and_merge_common_nodes():
    noise, _ = counter(stateful=True)
    x, ones = opreg.input("x", (100,)), np.ones(100, "float32")
    graph = Graph(
        [x], {"y": (x + 1) * (x + 1) + (x + 2) * ops.add.node(ones, ones), "z": noise.node(ones) + noise.node(ones)}
    )
    folded, merged = passes.fold_constants(graph), passes.eliminate_common_subexpressions(graph)
    assert (len(graph.nodes), len(folded.nodes), len(merged.nodes)) == (10, 9, 9)
    for result in (folded, merged):
        assert result.run({"x": ones})["y"].tolist() == [10] * 100


def test_shape_arithmetic_runs_once_for_each_set_of_shapes():
    calls = []

    @opreg.register_op("acme.rows", infer=lambda attrs, data: TensorType((), "int64", data.shape[:1]))
    def rows(attrs, data):
        calls.append(len(data))
        return np.array(len(data))

    x = opreg.input("x", ("n", 3))
    graph = Graph([x], {"all": rows(x) * 2, "found": rows(ops.permute_dims(ops.nonzero(x)))})
    results = [[int(array) for array in graph.run({"x": given}).values()] for given in (X, X * 0, X[:1], X)]
    assert results == [[4, 5], [4, 0], [2, 2], [4, 5]]
    assert calls == [2, 5, 0, 1, 2, 5]
