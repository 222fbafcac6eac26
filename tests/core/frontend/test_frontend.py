"""A small format, read with nothing but what the frontend shares."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import frontend


@pytest.fixture
def adapters():
    table = frontend.AdapterTable("acme_format")
    table.register("Scale", 1, "Scale")(lambda x, *, by: x * by)
    table.register("Scale", 3, "Scale")(lambda x, *, by: x * 2**by)
    table.register("Same", 1, "Same")(lambda x: x)
    return table


def read(adapters, rows, version=1):
    """Each row is a result's name, an operator, its input's name and its attributes."""
    names, unsupported = frontend.Names(repeat=ops.onnx.identity), frontend.Unsupported()
    for result, operator, _, _ in rows:
        if adapters.find(operator, version) is None:
            unsupported.add(operator, result)
    unsupported.check("the file has unsupported operators:")
    x = names.define("x", opreg.input("x", ("n",)))
    for result, operator, source, given in frontend.in_dependency_order(rows, lambda r: [r[2]], lambda r: [r[0]]):
        with frontend.located(f"row {result}"):
            names.define(result, *adapters.find(operator, version)([names[source]], given))
    return opreg.Graph([x], [names["y"]])


@pytest.mark.parametrize(("version", "wanted"), [(1, 3), (2, 3), (3, 8), (9, 8)])
def test_order_versions_and_second_names(adapters, version, wanted):
    graph = read(adapters, [("y", "Same", "a", {}), ("a", "Scale", "x", {"by": 3})], version)
    assert graph(np.float32([1]))[0].tolist() == [wanted] and {"a", "y"} <= set(graph.tensors)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([("a", "Foo", "x", {}), ("b", "Bar", "x", {}), ("y", "Foo", "a", {})], r"Foo \(at 'a', 'y'\); Bar \(at 'b'\)"),
        ([("y", "Same", "a", {}), ("a", "Same", "y", {})], "form a cycle"),
        ([("y", "Same", "xx", {})], "row y: the tensor 'xx' is used before anything defines it. Did you mean 'x'"),
        ([("y", "Same", "x", {})] * 2, "row y: two tensors are named 'y'"),
        ([("y", "Scale", "x", {})], "row y: its inputs and attributes do not fit"),
        ([("y", "Scale", "x", {"by": None})], "row y: "),
    ],
)
def test_faults_are_located(adapters, rows, words):
    with pytest.raises(opreg.OpregError, match=words):
        read(adapters, rows)


def test_a_scope_undoes_an_adapter(adapters):
    first = adapters.find("Scale", 2)
    with opreg.registry_scope():
        adapters.register("Scale", 2, "Scale")(lambda x: x)
        assert adapters.find("Scale", 2) is not first
    assert adapters.find("Scale", 2) is first


def test_capture_takes_the_outer_values_that_a_branch_reads():
    x, y = opreg.input("x", ("n",)), opreg.input("y", ("n",))
    outer = ops.exp(x)
    found = ops.nonzero(y > 0)
    branch, captured = frontend.capture([outer * 2, ops.ones(shape=found.shape, dtype="int64") + found], {outer})
    assert [value is wanted for value, wanted in zip(captured, (y, outer), strict=True)] == [True, True]
    assert [array.tolist() for array in branch(np.float32([0, 1]), np.float32([3, 4]))] == [[6, 8], [[2]]]
