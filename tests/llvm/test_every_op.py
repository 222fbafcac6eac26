"""The target is held to the reference on every op."""

import itertools
import re

import numpy as np
import pytest

import opreg
from opreg.cases.case import Case
from opreg.cases.generating import Generator
from support.drawn_calls import describe, graph_of_call, varied_calls
from support.draws import cases, draws
from support.library import LIBRARY

DEFINED = [name for name in LIBRARY if not opreg.get_op(name).is_primitive]
COMPILED = re.compile(
    r"add|divide|mod|right_shift|astype|where|take|gather_nd|concat|strided_slice|sum|max|einsum|matmul|tile"
    r"|nn\.(conv2d|conv2d_transpose|(avg|max)_pool2d|softmax|layer_norm|gelu|pad|attention)|image\.resize2d"
    r"|onnx\.(conv|qlinear_conv|dynamic_quantize_linear|if_else|gru)|tflite\.(conv_2d|add)|qnn\.requantize|vision\.roi_align"
)


@pytest.mark.parametrize("name", cases(sorted(LIBRARY, key=lambda name: not COMPILED.fullmatch(name)), 12))
def test_an_op_conforms(name):
    must = COMPILED.fullmatch(name)
    found = opreg.conform(name, "target:llvm", count=draws(5, 30 if must else 6), non_finite=True, timeout=None)
    assert not found.failures, found
    assert not must or found.ops[0].counts["passed"] >= draws(3, 20), found


@pytest.mark.parametrize("name", cases(sorted(LIBRARY, key=lambda name: not COMPILED.fullmatch(name)), 12))
def test_a_program_for_any_size_agrees_with_the_reference(name, monkeypatch):
    """It must also refuse what the reference refuses, though the rules could not check symbolic sizes."""
    monkeypatch.setattr("opreg_llvm.planner._VARYING", 1)
    op, rng = opreg.get_op(name), np.random.default_rng(0)
    calls = (
        [] if op.stateful else varied_calls(op, most=draws(2, 3), dtypes=["float32", "int32", "int64", "uint8", "int8"])
    )
    for call, form in zip(calls, ["symbolic", "unknown sizes", "symbolic"]):
        try:
            graph, first = graph_of_call(op, call, form)
        except opreg.OpregError:
            continue
        for feeds in [first, *(at_other_sizes(graph, first, rng) for _ in range(3))]:
            expected, actual = outcome(graph, feeds, None), outcome(graph, feeds, "llvm")
            if isinstance(expected, str) or isinstance(actual, str):
                assert str(actual) == str(expected), describe(call)
            elif not agree(actual, expected):
                # Only a verdict can tell a tie or a sum that cancels from a fault.
                found = opreg.compare(graph, feeds, dict(zip(graph.outputs, actual)))
                assert not found.faults, f"{describe(call)}\n{found}"


@pytest.mark.parametrize("name", cases(sorted(DEFINED, key=lambda name: not opreg.get_op(name).check_data), 12))
def test_data_that_the_reference_refuses_is_refused(name):
    refused = {}

    def watch(error, given):
        if isinstance(given, Case) and str(error).startswith(name) and not isinstance(error, opreg.LimitError):
            refused.setdefault(re.sub(r"[-\d.]+|\[.*\]", "", str(error)), given)

    list(itertools.islice(Generator(opreg.get_op(name), watcher=watch, non_finite=True), 12))
    for case in refused.values():
        try:
            graph = case.graph
        except opreg.OpregError:
            continue
        assert outcome(graph, case.feeds, "llvm") == outcome(graph, case.feeds, None), case


def at_other_sizes(graph, feeds, rng):
    dims = {dim: None for x in graph.inputs.values() for dim in x.shape if isinstance(dim, opreg.Dim)}
    sizes = {dim: int(rng.choice([2, 3, 5, 8, 19])) for dim in dims if rng.random() < 0.4}
    shapes = {name: [sizes.get(*pair) for pair in zip(x.shape, feeds[name].shape)] for name, x in graph.inputs.items()}
    return {name: np.resize(array, shapes[name]) for name, array in feeds.items()}


def outcome(graph, feeds, target):
    try:
        return list(graph.run(feeds, target=target).values())
    except opreg.OpregError as error:
        return str(error)


def agree(actual, expected):
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    return all(np.allclose(a.astype(complex), b.astype(complex), 1e-4, 1e-4, True) for a, b in zip(actual, expected))
