"""A seeded random operator draws anew in each iteration, and a run as a whole repeats."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest

import opreg
from opreg import passes
from opreg_onnx import from_onnx

DRAWS = [
    "RandomUniform<shape = [1, 40], seed = 1.0>()",
    "RandomNormal<shape = [1, 40], seed = 1.5>()",
    "RandomUniformLike<seed = 1.0>(half)",
    "RandomNormalLike<seed = 1.0>(half)",
    "Bernoulli<seed = 1.0>(half)",
    "Multinomial<seed = 1.0, sample_size = 40>(half)",
    "Dropout<seed = 1>(half, ratio, yes)",
]


def graph_of(nodes):
    return from_onnx(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g () => (y) <bool yes = {{1}}, float ratio = {{0.5}}, int64 three = {{3}}, int64[2] size = {{1, 40}},
            float[3] steps = {{0, 0, 0}}> {{ half = ConstantOfShape<value = float[1] {{0.5}}>(size)  {nodes} }}""")
    )


def in_loop(result, nodes):
    return f"Loop(three, yes) <body = b (int64 i, bool c) => (c, {result}) {{ {nodes} }}>"


def in_scan(result, nodes):
    return f"Scan(steps) <num_scan_inputs = 1, body = b (step) => ({result}) {{ {nodes} }}>"


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("inner", [in_loop, in_scan])
def test_each_iteration_draws_anew_and_each_run_repeats(draw, inner):
    branch = f"a () => (q) {{ q = {draw} }}"
    rows = inner("r", f"r = If(yes) <then_branch = {branch}, else_branch = {branch}>")
    graph = graph_of("y = " + in_loop("rows", f"rows = {rows}"))
    first = graph.run()["y"]
    assert len(np.unique(first.reshape(9, 40), axis=0)) == 9
    with ThreadPoolExecutor(4) as pool:
        others = list(pool.map(lambda threads: graph.run(threads=threads)["y"], [1, 2, 3, 4] * 2))
    others.append(dict(graph.trace())["y"])
    others.append(passes.eliminate_common_subexpressions(passes.fold_constants(graph)).run()["y"])
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_outside_loops_a_seed_gives_numpys_stream():
    graph = graph_of(f"y = {DRAWS[0]}")
    for _ in range(2):
        np.testing.assert_array_equal(graph.run()["y"], np.random.RandomState(1).rand(1, 40).astype("float32"))


@pytest.mark.parametrize("draw", DRAWS)
def test_another_runtimes_draws_are_unchecked(draw):
    graph = graph_of(f"y = {draw}")
    own = graph.run()["y"]
    statuses = [opreg.compare(graph, {}, {"y": y}).tensors[0].status for y in (own, own[:, ::-1])]
    assert statuses == ["match", "unchecked"]
