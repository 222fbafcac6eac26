"""Branches and loops, compiled by TVM."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Graph
from opreg_tvm import to_relax
from support.arrays import floats
from support.tvm_peer import check_bridge, check_export, compiled

pytestmark = pytest.mark.full


def counters():
    return opreg.input("i", (), "int64"), opreg.input("go", (), "bool")


def test_branches_whose_results_differ_in_size():
    flag, x, inner = opreg.input("flag", (1,), "bool"), opreg.input("x", ("n", 2)), opreg.input("inner", ("k", 2))
    branches = {"then_branch": Graph([inner], ops.onnx.softsign(inner)), "else_branch": Graph([inner], inner[1:] * 2)}
    [y] = ops.onnx.if_else(flag, [x], [x], **branches)
    runs = [{"flag": np.array([taken]), "x": floats(n, 2)} for taken in (True, False) for n in (3, 1, 0)]
    check_bridge(Graph([flag, x], y + 1), *runs)


def test_a_branch_with_a_dim_that_only_the_outer_graph_gives():
    flag, x = opreg.input("flag", (), "bool"), opreg.input("x", ("n",))
    twice = ops.concat([x, x])
    inner = opreg.input("inner", twice.shape)
    [y] = ops.onnx.if_else(
        flag, [twice], [twice], then_branch=Graph([inner], -inner), else_branch=Graph([inner], inner)
    )
    check_export(Graph([flag, x], y), {"flag": np.array(True), "x": floats(3)})


def test_taking_a_missing_branch_fails_the_run():
    flag, x = opreg.input("flag", (), "bool"), opreg.input("x", (2,))
    [y] = ops.onnx.if_else(flag, [x], [], then_branch=Graph([x], -x), else_branch=None)
    run = compiled(to_relax(Graph([flag, x], y)))
    assert run(np.array(True), np.float32([1, 2]))[0].tolist() == [-1, -2]
    with pytest.raises(RuntimeError):
        run(np.array(False), np.float32([1, 2]))


def test_a_loop_that_grows_a_tensor_stacks_and_stops_early():
    (i, go), grown, step = counters(), opreg.input("grown", (2,)), opreg.input("step", ("m",))
    body = Graph([i, go, grown, step], [i < 3, ops.concat([grown, step]), step * i.astype("float32")])
    x, y, count = opreg.input("x", (2,)), opreg.input("y", ("n",)), opreg.input("count", (), "int64")
    graph = Graph([x, y, count], ops.onnx.loop([x], [y], count, body=body))
    check_export(graph, *({"x": floats(2), "y": floats(3), "count": np.array(count)} for count in (-1, 0, 1, 3, 9)))


def test_a_long_loop_does_not_overflow_the_stack():
    (i, go), total = counters(), opreg.input("total", (), "int64")
    body = Graph([i, go, total], [i < 99_999, total + i])
    module = to_relax(Graph([total], ops.onnx.loop([total], [], None, np.array(True), body=body)))
    assert compiled(module)(np.array(0))[0] == sum(range(100_000))


def test_a_loop_in_a_loop():
    (i, go), x = counters(), opreg.input("x", ("n",))
    inner = Graph([i, go, x], [go, x * 2 + 1])
    outer = Graph([i, go, x], [go, *ops.onnx.loop([x], [], i, body=inner)])
    check_export(Graph([x], ops.onnx.loop([x], [], np.array(4), body=outer)), {"x": floats(3)})


def test_a_scan_along_other_axes_and_backwards():
    total, row = opreg.input("total", ("n",)), opreg.input("row", ("n",))
    body = Graph([total, row], {"next": total * 2 + row, "seen": total})
    x, rows = opreg.input("x", ("n",)), opreg.input("rows", ("n", "t"))
    placed = {
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    graph = Graph([x, rows], ops.onnx.scan([x], [rows], [], body=body, **placed))
    check_export(graph, *({"x": floats(2), "rows": floats(2, length)} for length in (3, 1, 0)))


def test_a_refusal_names_the_node_in_the_subgraph():
    flag, x = opreg.input("flag", (), "bool"), opreg.input("x", (2,), "uint64")
    branch = Graph([x], {"keys": ops.random.threefry_split(ops.tile(x, repeats=(5,)))[0]})
    [y] = ops.onnx.if_else(flag, [x], [x], then_branch=branch, else_branch=branch)
    with pytest.raises(opreg.UnsupportedError, match=r"random.threefry_split: .* \(at 'keys'\)"):
        to_relax(Graph([flag, x], y))
