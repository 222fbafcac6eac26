"""What surrounds the compiled code: errors, callers, interrupts, the cache on disk, and reports."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg_llvm import Engine
from opreg_llvm.ir import Access, Buffer, Kernel, make
from support.commands import printed
from support.compiled import compiled, graph_of
from support.devices import normal
from support.onnx_models import one_node, run_onnxruntime

X = normal(6, 40)


def run(graph, *arrays, **options):
    return list(graph.run(dict(zip(graph.inputs, arrays)), target="llvm", **options).values())


def test_a_plugins_composite_is_fused():
    with opreg.registry_scope():

        @opreg.composite("acme.soft_sign")
        def soft_sign(attrs, x):
            """Divide by one more than the magnitude."""
            return x / (1 + abs(x))

        graph = graph_of(lambda x: soft_sign(x @ X.T), X)
        [step] = graph.profile({"x0": X}, target="llvm").steps
        assert step.left is None and len(step.nodes) == 2
        np.testing.assert_allclose(run(graph, X)[0], X @ X.T / (1 + abs(X @ X.T)), atol=1e-5)


def test_an_ops_own_kernel_takes_the_place_of_compiled_code():
    with opreg.registry_scope():
        ops.exp.register_kernel("llvm")(lambda attrs, x: x + 1)
        np.testing.assert_array_equal(run(graph_of(lambda x: ops.exp(x) * 2, X), X)[0], (X + 1) * 2)


def test_what_is_not_compiled_runs_in_numpy_and_is_listed():
    graph = graph_of(lambda x: ops.sort(x * 2, axis=1) + 1, X)
    np.testing.assert_array_equal(run(graph, X)[0], np.sort(X * 2) + 1)
    profile = graph.profile({"x0": X}, target="llvm")
    assert [step.left is not None for step in profile.steps] == [False, True, False]
    assert "1 of sort" in str(profile).partition("Left to NumPy")[2]


def test_a_product_after_shapes_that_depend_on_data_is_compiled():
    graph = graph_of(lambda x: ops.take(x, ops.nonzero(x[:, 0] > 0)[0], axis=0) @ X.T, X)
    for seed in range(8):
        x = normal(6, 40, seed=seed)
        np.testing.assert_allclose(run(graph, x)[0], x[x[:, 0] > 0] @ X.T, atol=1e-4)
    steps = graph.profile({"x0": abs(X)}, target="llvm").steps
    assert any(step.left for step in steps) and steps[-1].left is None


def kept_rows(x, column=0):
    return ops.take(x, ops.nonzero(x[:, column] > 0)[0], axis=0)


def compiled_products(graph, x):
    steps = graph.profile({"x0": x}, target="llvm").steps
    names = {step.nodes[0] for step in steps if step.nodes and not step.left}
    return sum(graph[name].producer.op is ops.matmul for name in names)


def test_each_of_several_stages_is_compiled():
    weight = normal(40, 40) / 6
    graph = graph_of(lambda x: [y := kept_rows(x) @ weight, kept_rows(kept_rows(y) @ weight), x], normal(30, 40))
    for seed in range(12):
        x = normal(30, 40, seed=seed) - seed / 5
        first = x[x[:, 0] > 0] @ weight
        second = first[first[:, 0] > 0] @ weight
        for result, expected in zip(run(graph, x), [first, second[second[:, 0] > 0], x], strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-4)
    assert compiled_products(graph, normal(30, 40)) == 2


def test_a_sum_of_sizes_that_data_decides_stays_a_symbol():
    x = normal(60, 40)
    engine = Engine(graph_of(lambda x: ops.concat([kept_rows(x, column) for column in range(4)]) @ X.T, x))
    for shift in np.linspace(-1, 1, 20, dtype="float32"):
        rows = np.concatenate([(x + shift)[x[:, column] + shift > 0] for column in range(4)])
        np.testing.assert_allclose(engine.run([x + shift], 1)[0], rows @ X.T, atol=1e-4)
    [(_, variant)] = engine._planner.variants
    assert 0 < len(variant.rest._tail.variants) <= 5


def test_products_of_many_sizes_that_data_decides_stay_in_numpy():
    graph = graph_of(lambda x: [rows @ X.T for rows in [kept_rows(x, column) for column in range(6)]], X)
    for column, result in enumerate(run(graph, X)):
        np.testing.assert_allclose(result, X[X[:, column] > 0] @ X.T, atol=1e-4)
    assert compiled_products(graph, X) <= 2


def test_a_product_after_a_shape_that_a_large_constant_decides():
    table = normal(3000, 40)
    [result] = run(graph_of(lambda x: kept_rows(opreg.constant(table)) @ x.T, X), X)
    np.testing.assert_allclose(result, table[table[:, 0] > 0] @ X.T, atol=1e-4)


def test_outputs_before_and_after_shapes_that_depend_on_data():
    def both(x):
        doubled = x * 2
        return doubled, ops.nonzero(doubled[0] > 0), doubled, x

    results = run(graph_of(both, X), X)
    for result, expected in zip(results, [X * 2, np.nonzero(X[0] > 0), X * 2, X], strict=True):
        np.testing.assert_array_equal(result, expected)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([*results, X], 2))


def test_roi_pooling_is_compiled_for_the_bins_that_the_boxes_have():
    data, rng = normal(2, 40, 20, 30), np.random.default_rng(0)
    graph = graph_of(lambda x, rois: ops.onnx.max_roi_pool(x, rois, pooled_shape=(7, 7)), data, normal(9, 5))
    for reach in (3, 8, 15, 25, 40, 8):
        corners = rng.uniform(0, 15, (9, 2))
        rois = np.column_stack([np.arange(9) % 2, corners, corners + rng.uniform(0, reach, (9, 2))]).astype("float32")
        expected = run_onnxruntime(*one_node("MaxRoiPool", [data, rois], 18, pooled_shape=(7, 7)))
        np.testing.assert_array_equal(run(graph, data, rois)[0], expected[0])
    assert graph.profile({"x0": data, "x1": rois}, target="llvm").steps[-1].left.startswith("only the sizes")
    [parts] = next(iter(graph._program("llvm").engine._planner.variants))[1].linked.apart.values()
    steps = parts.profile({"x0": data, "x1": rois}, target="llvm").steps
    assert {parts[step.nodes[0]].producer.op.name for step in steps if step.left} == {"arange"}


def test_sums_that_simplifying_leaves_with_only_constants_are_stored():
    def counts(x):
        nothing = x.astype("int32") & 0
        return ops.sum(nothing + np.arange(40, dtype="int32"), axis=1) + ops.sum(
            nothing + np.arange(40, 80, dtype="int32"), axis=1
        )

    np.testing.assert_array_equal(compiled(counts, X), [sum(range(80))] * len(X))


def test_outputs_share_no_memory():
    weights = opreg.constant(X)
    graph = graph_of(lambda x: (x, (y := x + 1), y.reshape(-1), weights, x.reshape(-1)), X)
    results = [*run(graph, X), *run(graph, X)]
    assert all(result.flags.writeable for result in results)
    assert not any(np.shares_memory(a, b) for at, a in enumerate(results) for b in (X, weights.data, *results[:at]))
    np.testing.assert_array_equal(results[2], (X + 1).ravel())


@pytest.mark.parametrize(
    ("function", "bad", "good"),
    [
        (lambda at: ops.take(X, at, axis=0), [0, 6], [-6, 5]),
        (lambda at: ops.take(X, at, axis=1), [-(2**62), 0], [3, 1]),
        (lambda n: ops.divide(np.array([7, -(2**63)]), n), [1, 0], [2, -1]),
    ],
)
def test_bad_data_gets_the_references_error(function, bad, good):
    graph = graph_of(function, np.array(good))
    with pytest.raises(opreg.OpregError) as expected:
        graph.run({"x0": bad})
    with pytest.raises(type(expected.value)) as raised:
        run(graph, np.array(bad))
    assert str(raised.value) == str(expected.value)
    np.testing.assert_array_equal(compiled(function, np.array(good)), *graph.run({"x0": good}).values())


def test_a_check_of_data_runs_once_for_all_that_share_what_it_reads():
    seen = []

    def check(attrs, x, count):
        seen.append(x.shape)
        if count > len(x):
            raise ValueError("too many")

    scaled = opreg.register_op("acme.scaled", infer=lambda attrs, x, count: x, check_data=check)(
        lambda attrs, x, count: x * count
    )
    scaled.register_decomposition(lambda attrs, x, count: x * count)
    scaled.set_attr("checked_inputs", ("count",))
    x, two = normal(3, 20), np.array(2, "float32")
    graph = graph_of(lambda x, count: scaled(scaled(scaled(x, count), count), two), x, two)
    for _ in range(2):
        np.testing.assert_array_equal(*graph.run({"x0": x, "x1": two}, target="llvm").values(), x * 8)
    assert seen == [(3, 20)] * 3
    assert len(graph.profile({"x0": x, "x1": two}, target="llvm").steps) == 2
    with pytest.raises(ValueError, match="acme.scaled.*too many"):
        graph.run({"x0": x, "x1": two * 2}, target="llvm")


def test_sizes_that_do_not_agree_are_refused_by_a_program_for_any_size():
    graph = graph_of(lambda a, b: ops.concat([a, b], axis=0) @ b.T, X, X, shapes=[("a", "m"), ("b", "n")])
    for size in range(20, 26):
        x = normal(size, size)
        np.testing.assert_allclose(run(graph, x, x)[0], np.concatenate([x, x]) @ x.T, atol=1e-4)
    with pytest.raises(opreg.ShapeError, match="concat"):
        run(graph, normal(22, 23), normal(22, 24))


def test_a_kernel_that_would_leave_its_buffer_is_refused():
    def storing(count, offset):
        value = make("const", np.dtype("float32"), (), 0.0)
        return Kernel((count,), (make("store", value.dtype, (value,), Access(Buffer(40), offset, (4,))),))

    storing(10, 0).check_bounds()
    for count, offset in (11, 0), (10, 1), (1, -4):
        with pytest.raises(opreg.ComputeError, match="made a store"):
            storing(count, offset).check_bounds()


@pytest.mark.parametrize("arrays", [[], [X, X], [X.astype("int8")], [normal(40, 6).T], [X[::-1], X]])
def test_an_engine_refuses_arrays_that_its_code_would_misread(arrays):
    engine = Engine(graph_of(ops.exp, X))
    engine.run([X], 1)
    with pytest.raises(opreg.ArgumentError, match="row-major arrays of float32"):
        engine.run(arrays, 1)


def test_the_memory_limit_holds():
    graph = graph_of(lambda x: x[:, :, None] * x[:, None], X)
    run(graph, X)
    with opreg.limits(memory=10_000), pytest.raises(opreg.LimitError, match="multiply"):
        run(graph, X)
    with pytest.raises(opreg.LimitError):
        run(graph_of(lambda x: ops.broadcast_to(x, shape=(2**50, 6, 40)).sum(), X), X)


def test_weights_are_packed_once_for_all_sizes():
    weights = normal(300, 200)
    engine = Engine(graph_of(lambda x: x @ weights, X, shapes=[("n", 300)]))
    for rows in (1, 49, 7, 3, 100):
        engine.run([normal(rows, 300)], 1)
    variants = [variant for _, variant in engine._planner.variants]
    assert len(variants) > 2
    assert len({id(array) for variant in variants for array in variant.linked.packed}) == 1


def test_one_graph_serves_several_callers():
    weights = normal(64, 64) / 8
    graph = graph_of(lambda x: ops.tanh(x @ weights) @ weights, X, shapes=[("n", 64)])

    def call(seed):
        x = normal(300 + seed % 9, 64, seed=seed)
        np.testing.assert_allclose(run(graph, x, threads=2)[0], np.tanh(x @ weights) @ weights, atol=1e-4)

    with ThreadPoolExecutor(6) as callers:
        assert len(list(callers.map(call, range(200)))) == 200


PROGRAM = """
import os, numpy as np, opreg
x = opreg.input("x", (300, 300))
graph, ones = opreg.Graph([x], {"y": x @ x + 1}), np.ones((300, 300), "float32")
assert (graph.run({"x": ones}, target="llvm")["y"] == 301).all()
"""


def in_process(code, cache):
    environment = os.environ | {"OPREG_LLVM_CACHE": str(cache)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


def test_the_cache_serves_a_later_process_and_survives_damage(tmp_path):
    in_process(PROGRAM, tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    in_process(f"import opreg_llvm.compiler as compiler; compiler.machine_code = None\n{PROGRAM}", tmp_path)
    first, second, third = files
    first.write_bytes(files[first][:-9])
    second.write_bytes(files[third])
    third.write_bytes(files[third][:200] + bytes(64) + files[third][264:-1] + b"x")
    in_process(PROGRAM, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_the_cache_drops_its_oldest_files_and_no_others(tmp_path):
    for name in "notes.txt", "0.opreg-code":
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    in_process(f"import opreg_llvm.compiler as c; c._TIDY_EVERY, c._MOST_FILES = 1, 2\n{PROGRAM}", tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    assert len(names) == 3 and "notes.txt" in names and "0.opreg-code" not in names


def test_a_cache_that_cannot_be_written_and_a_fork_do_no_harm(tmp_path):
    (tmp_path / "file").touch()
    forked = """
if not (child := os.fork()):
    os._exit(int((graph.run({"x": ones}, target="llvm")["y"] != 301).any()))
assert os.waitpid(child, 0)[1] == 0
"""
    in_process(PROGRAM + forked, tmp_path / "file" / "cache")


def test_an_interrupt_ends_a_run_that_would_take_minutes(tmp_path):
    code = """
import os, signal, sys, threading, numpy as np, opreg, opreg_ops as ops
x = opreg.input("x", ("n",))
graph = opreg.Graph([x], [ops.exp(x[:, None] * x).max(axis=1)])
graph.run({"x": np.zeros(50, "float32")}, target="llvm")
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    with opreg.limits(memory=2**50):
        graph.run({"x": np.zeros(2_000_003, "float32")}, target="llvm")
except KeyboardInterrupt:
    sys.exit(0)
sys.exit(1)
"""
    in_process(code, tmp_path)


def test_the_extra_is_named_where_it_is_missing(tmp_path):
    code = f"""
import sys, opreg
sys.modules["llvmlite"] = None
try:
    exec({PROGRAM!r})
except opreg.PluginError as error:
    sys.exit("opreg[llvm]" not in str(error))
sys.exit(1)
"""
    in_process(code, tmp_path)


def test_the_command_line_profiles_by_node_and_scope(tmp_path):
    def network(x):
        with opreg.scope("head"):
            return ops.nn.softmax(x @ X.T).named("scores")

    graph_of(network, X).save(tmp_path / "model.opreg")
    for options in [], ["--target", "llvm"]:
        report = printed("run", tmp_path / "model.opreg", "--random", "--profile", *options)
        assert "scores" in report.partition("By node")[2] and "head" in report.partition("By scope")[2]
        assert "Left to NumPy" not in report
    assert "Match" in printed("compare", tmp_path / "model.opreg", "--random", "--against", "target:llvm")
