"""Scans and recurrent layers, beside plain loops and onnxruntime."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg_llvm import Engine
from support.compiled import MACHINES, graph_of, run_engine
from support.devices import normal
from support.onnx_models import one_node, run_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("fed", [False, True], ids=["constant weights", "fed weights"])
@pytest.mark.parametrize("kind", GATES)
def test_a_recurrent_layer_at_any_length(kind, fed, machine):
    width = 40 * GATES[kind]
    weights = [normal(2, width, 19) / 4, normal(2, width, 40, seed=1) / 4, normal(2, 2 * width, seed=2)]
    given = weights if fed else []

    def layer(x, lengths, *fed_weights):
        return opreg.get_op(f"onnx.{kind.lower()}")(x, *fed_weights or weights, lengths, direction="bidirectional")

    shapes = [("steps", 9, 19), (9,), *(array.shape for array in given)]
    engine = Engine(graph_of(layer, normal(1), np.int32([1]), *given, shapes=shapes), MACHINES[machine])
    for steps in (1, 2, 12, 13, 30):
        x, lengths = normal(steps, 9, 19, seed=steps), np.arange(9, dtype="int32") % steps + 1
        results = engine.run([x, lengths, *given], 3)
        options = {"direction": "bidirectional", "hidden_size": 40}
        expected = run_onnxruntime(*one_node(kind, [x, *weights, lengths], 18, len(results), **options))
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, atol=2e-5)
        assert {step.left for step in engine.profile([x, lengths, *given], 1)} == {
            None,
            "only its check of the data is",
        }


def scan_of(step, states, sequence, **attributes):
    axis = attributes.get("scan_input_axes", [0])[0]
    shapes = [*(state.shape for state in states), np.delete(sequence.shape, axis).tolist()]
    body = graph_of(step, *states, sequence, shapes=shapes)
    graph = graph_of(lambda *xs: ops.onnx.scan(xs[:-1], xs[-1:], [], body=body, **attributes), *states, sequence)
    return run_engine(Engine(graph), *states, sequence)


def test_states_that_swap_read_their_old_values():
    a, b, rows = normal(20), normal(20, seed=1), normal(5, 20, seed=2)
    results, seen = scan_of(lambda a, b, row: (b, a + b * row, a), [a, b], rows), []
    for row in rows:
        seen.append(a)
        a, b = b, a + b * row
    for result, expected in zip(results, [a, b, np.stack(seen)], strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-6)


@pytest.mark.parametrize("backwards", [(0, 1), (1, 0)])
def test_a_scan_along_other_axes_in_either_direction(backwards):
    x = np.random.default_rng(0).integers(-9, 9, (3, 6, 17))
    placements = {"scan_input_axes": [-2], "scan_output_axes": [2]}
    placements |= {"scan_input_directions": backwards[:1], "scan_output_directions": backwards[1:]}
    last, sums = scan_of(lambda total, row: (total + row, (total + row).T), [x[:, 0] * 0], x, **placements)
    read, written = (-1 if flag else 1 for flag in backwards)
    np.testing.assert_array_equal(last, x.sum(1))
    np.testing.assert_array_equal(sums, x[:, ::read].cumsum(1)[:, ::written].transpose(2, 0, 1))


def test_what_follows_a_scan_reads_the_last_state():
    total, row = opreg.input("total", (20, 18)), opreg.input("row", (18, 20))
    body = opreg.Graph([total, row], [(total.T + row).T * 2])

    def doubled(first, rows):
        [last] = ops.onnx.scan([first], [rows], [], body=body)
        return last.T, first

    expected, rows = (first := normal(20, 18)), normal(3, 18, 20, seed=1)
    for each in rows:
        expected = (expected.T + each).T * 2
    results = run_engine(Engine(graph_of(doubled, first, rows)), first, rows)
    np.testing.assert_array_equal(results[0], expected.T)
    np.testing.assert_array_equal(results[1], first)


def test_a_body_that_needs_numpy_is_left_whole_and_a_long_scan_is_refused():
    total, row = opreg.input("total", (4,)), opreg.input("row", (4,))
    rows = normal(6, 4)

    def scanning(step):
        body = opreg.Graph([total, row], [step])
        return graph_of(lambda rows: ops.onnx.scan([rows[0]], [rows], [], body=body), rows)

    profile = scanning(ops.sort(row) + total).profile({"x0": rows}, target="llvm")
    assert profile.steps[-1].left == "its body is not all compiled"
    with opreg.limits(loop_count=5), pytest.raises(opreg.LimitError, match="number of iterations"):
        scanning(row + total).run({"x0": rows}, target="llvm")


@pytest.fixture
def compiled_bodies(monkeypatch):
    """Lists the graphs that get an engine of their own."""
    made, make = [], Engine.__init__
    monkeypatch.setattr(Engine, "__init__", lambda self, graph: made.append(graph) or make(self, graph))
    return made


@pytest.mark.parametrize("has_product", [False, True])
def test_a_loop_runs_a_heavy_body_compiled_while_its_state_grows(has_product, compiled_bodies):
    weight, x = normal(24, 24) / 5, opreg.input("x", (1, 24))

    def step(rows, concat, tanh):
        return concat([rows, tanh(rows[-1:] @ weight if has_product else rows[-1:] * 2)])

    grown = ops.while_loop(lambda rows: ops.shape_of(rows)[0] < 9, lambda rows: step(rows, ops.concat, ops.tanh), x)
    expected = first = normal(1, 24, seed=1)
    while len(expected) < 9:
        expected = step(expected, np.concatenate, np.tanh)
    [result] = opreg.Graph([x], grown).run({"x": first}, target="llvm").values()
    np.testing.assert_allclose(result, expected, atol=1e-5)
    assert len(compiled_bodies) == 1 + has_product


def test_a_compiled_branch_refuses_what_the_reference_does():
    table, x, at = normal(5, 8), opreg.input("x", (2, 5)), opreg.input("at", (1,), "int64")
    graph = opreg.Graph([x, at], ops.cond(x.sum() > 0, lambda: ops.take(x @ table, at, axis=1), lambda: x[:, :1]))
    feeds = {"x": np.ones((2, 5), "float32"), "at": np.int64([7])}
    [result] = graph.run(feeds, target="llvm").values()
    np.testing.assert_allclose(result, feeds["x"] @ table[:, 7:], rtol=1e-5)
    with pytest.raises(opreg.InvalidValueError, match=r"then_branch cannot run.*take.*8"):
        graph.run(feeds | {"at": np.int64([8])}, target="llvm")


def test_a_counter_that_decides_a_branch_is_not_compiled_for_each_value():
    x, step = opreg.input("x", (20,)), opreg.input("step", (), "int64")
    engine = Engine(opreg.Graph([x, step], ops.cond(step % 3 == 0, lambda: x + 1, lambda: x * 2)))
    data = normal(20)
    for number in range(20):
        [result] = engine.run([data, np.array(number)], 1)
        np.testing.assert_array_equal(result, data * 2 if number % 3 else data + 1)
    assert len(engine._planner.variants) <= 5
