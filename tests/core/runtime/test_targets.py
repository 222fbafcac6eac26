"""Targets, and what a run shares with the code that it calls."""

import subprocess
import sys

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Graph, passes

A, B = np.float32([1, 2]), np.float32([0, 3])


def test_a_target_applies_its_passes_once_and_keeps_its_constants():
    calls = []

    def to_cosines(graph):
        calls.append("pass")
        return passes.rewrite(graph, lambda node: ops.cos(*node.inputs) if node.op is ops.sin else None)

    opreg.register_target("sim", passes=[to_cosines])
    ops.exp.register_kernel("sim")(lambda attrs, x: calls.append("kernel") or x)
    x = opreg.input("x", (2,))
    graph = Graph([x], {"y": ops.sin(x) + ops.sum(ops.exp.node(np.zeros(100, "float32")))})
    for _ in range(3):
        np.testing.assert_allclose(graph.run({"x": A}, target="sim")["y"], np.cos(A), rtol=1e-6)
        np.testing.assert_allclose(graph.run({"x": A})["y"], np.sin(A) + 100, rtol=1e-6)
    assert calls == ["pass", "kernel"]
    assert "sim" in opreg.list_targets()


def test_a_program_follows_its_targets_changes():
    x = opreg.input("x", (2,))
    graph = Graph([x], {"y": x + ops.sum(ops.exp.node(np.zeros(100, "float32")))})
    with opreg.registry_scope():
        opreg.register_target("sim")
        assert graph.run({"x": A}, target="sim")["y"].tolist() == [101, 102]
        ops.exp.register_kernel("sim")(lambda attrs, x: x)
        assert graph.run({"x": A}, target="sim")["y"].tolist() == [1, 2]
    with pytest.raises(opreg.NotFoundError, match="'sim'"):
        graph.run({"x": A}, target="sim")


def test_a_pass_must_keep_the_inputs_and_outputs():
    x = opreg.input("x", (2,))
    opreg.register_target("sim", passes=[lambda graph: Graph([x], {"other": x})])
    with pytest.raises(opreg.GraphError, match="same inputs and outputs"):
        Graph([x], {"y": -x}).run({"x": A}, target="sim")


def test_a_kernel_may_call_the_reference_that_it_replaces():
    doubled = opreg.composite("acme.doubled")(lambda attrs, data: data + data)
    ops.add.register_kernel("sim")(lambda attrs, a, b: doubled(a) + 1)
    x = opreg.input("x", (2,))
    assert Graph([x], {"y": x + x}).run({"x": A}, target="sim")["y"].tolist() == [3, 5]


@pytest.mark.parametrize("hand_out", [lambda buffer: buffer, lambda buffer: buffer[:], lambda b: np.asarray(b.data)])
@pytest.mark.parametrize("target", [None, "sim"])
def test_a_buffer_that_is_used_again_changes_no_result(hand_out, target):
    buffer = np.empty(2, "float32")

    def compute(attrs, data):
        return hand_out(np.negative(data, out=buffer))

    op = opreg.register_op("acme.negate", infer=lambda attrs, data: data)(compute)
    op.register_kernel("sim")(compute)
    a, b = opreg.input("a", (2,)), opreg.input("b", (2,))
    graph = Graph([a, b], {"first": op(a), "sum": op(a) + op(b)})
    kept = [
        *graph.run({"a": A, "b": B}, target=target).values(),
        dict(graph.trace({"a": A, "b": B}, target=target))["first"],
        op.configure(A).run(A, target=target),
        op(A),
    ]
    buffer[:] = 9
    assert [array.tolist() for array in kept] == [[-1, -2], [-1, -5], [-1, -2], [-1, -2], [-1, -2]]


PROBE = """
import ctypes, os, sys, threading, warnings
import numpy as np

def state():
    # glibc maps a block of this size for itself, unless its threshold has been moved. Keeping it moves nothing.
    blocks.append(block := np.empty(20 * 2**20, np.uint8))
    mapped = bool(ctypes.c_size_t.from_address(block.ctypes.data - 8).value & 2)
    return mapped, threading.active_count(), dict(os.environ), np.geterr(), sys.getrecursionlimit(), sys.meta_path[:]

blocks = []
before = state()
import opreg, opreg_ops, opreg_onnx, opreg_tvm
opreg.list_ops()
assert before[0] and state() == before
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the header that glibc puts before a block")
def test_importing_changes_nothing_in_the_process():
    done = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_target_may_not_change_the_type_of_an_output():
    def halved(graph):
        return passes.rewrite(graph, lambda node: node.result.astype("float16"), keep_types=False)

    opreg.register_target("half", passes=[halved])
    x = opreg.input("x", (2,))
    with pytest.raises(opreg.GraphError, match=r"make 'y' float16\[2\], not float32\[2\]"):
        Graph([x], {"y": ops.exp(x)}).run({"x": A}, target="half")


def test_compare_takes_a_target_that_has_only_passes():
    def to_sines(graph):
        return passes.rewrite(graph, lambda node: ops.sin(*node.inputs) if node.op is ops.exp else None)

    opreg.register_target("right", passes=[passes.decompose])
    opreg.register_target("wrong", passes=[passes.decompose, to_sines])
    x = opreg.input("x", (2,))
    graph = Graph([x], {"y": ops.nn.softmax(x)})
    assert opreg.compare(graph, {"x": A}, against="target:right").ok
    assert not opreg.compare(graph, {"x": A}, against="target:wrong").ok


def test_compare_finds_a_kernel_inside_a_composite():
    op = opreg.composite("acme.twice")(lambda attrs, data: ops.exp(data) * 2)
    ops.exp.register_kernel("sim")(lambda attrs, x: x)
    x = opreg.input("x", (2,))
    assert not opreg.compare(Graph([x], {"y": op(x)}), {"x": A}, against="target:sim").ok
