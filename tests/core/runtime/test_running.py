"""Running a graph: feeds, plans, memory and threads."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim, Graph, TensorType
from support.tiny_graphs import X, affine, counter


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
