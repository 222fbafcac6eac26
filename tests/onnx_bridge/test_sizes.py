"""An import bakes in no size: given other sizes, a graph computes what the model does at those."""

import numpy as np
import onnx
import pytest

import opreg
from opreg_onnx import from_onnx, to_onnx
from support.node_cases import EXPECTED_FAILURES, as_array, load_cases, tolerances
from support.onnx_models import assert_same, one_node, run_onnxruntime

SHARDS = 16


def other_shapes(shapes):
    """Yield shapes that differ from these: in one size wherever it occurs, or in one axis of one input."""
    for size in sorted({size for shape in shapes.values() for size in shape}):
        for new in {0, 1, size + 1, 2 * size} - {size}:
            yield {name: tuple(new if old == size else old for old in shape) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            for new in {1, size + 1} - {size}:
                yield shapes | {name: (*shape[:axis], new, *shape[axis + 1 :])}


def resized_imports(case):
    """Import a case at each of the other sizes that it can have, and check it at its own. Return how many there are."""
    model, (inputs, outputs) = onnx.ModelProto.FromString(case.model), case.data_sets[0]
    feeds = {info.name: as_array(value) for info, value in zip(model.graph.input, inputs)}
    expected, count = [as_array(value) for value in outputs], 0
    types = {name: opreg.TensorType(array.shape, array.dtype) for name, array in feeds.items()}
    for shapes in other_shapes({name: array.shape for name, array in feeds.items()}):
        try:
            graph = from_onnx(model, shapes)
        except opreg.OpregError:
            continue
        if not graph.fixed_sizes:
            results = opreg.passes.with_input_types(graph, types).run(feeds)
            assert_same(list(results.values()), expected, *tolerances(case, expected))
            count += 1
    return count


def check_cases(names):
    count, wrong = 0, {}
    for name in names:
        try:
            count += resized_imports(load_cases()[name])
        except (AssertionError, opreg.OpregError) as error:
            wrong[name] = str(error)
    assert wrong == {}
    assert count > 2 * len(names)


def case_names():
    # The expanded cases are long, and are made of the operators that the others try.
    return [name for name in sorted(load_cases().keys() - EXPECTED_FAILURES.keys()) if "_expanded" not in name]


def test_some_node_cases_imported_at_other_sizes():
    check_cases(case_names()[::60])


@pytest.mark.full
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_node_case_imported_at_other_sizes(shard):
    check_cases(case_names()[shard::SHARDS])


def parse(body, shape, opset):
    declared = ", ".join(map(str, shape))
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g (float[{declared}] x) => (y) {{ {body} }}'
    )


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


KERNEL = "w = Constant<value = float[1, 1, 3] {1, 2, 4}>() "
LENGTH = "n = Size(x) one = Constant<value_int = 1>() "
SAME = 'auto_pad = "SAME_UPPER", strides = [2]'
BY_SHAPE = "s = Shape<start = 1>(x) " + ints("one", 1) + "c = Equal(s, one) "
MODELS = {
    "conv": (f"{KERNEL} y = Conv<{SAME}>(x, w)", 18, (1, 1, 5), (1, 1, 6)),
    "conv_transpose": (f"{KERNEL} y = ConvTranspose<{SAME}>(x, w)", 18, (1, 1, 5), (1, 1, 6)),
    "max_pool": (f"y = MaxPool<{SAME}, kernel_shape = [3]>(x)", 18, (1, 1, 5), (1, 1, 6)),
    "average_pool": (f"y = AveragePool<{SAME}, kernel_shape = [3]>(x)", 18, (1, 1, 5), (1, 1, 6)),
    "ceil_mode": ("y = MaxPool<ceil_mode = 1, strides = [2], kernel_shape = [2]>(x)", 18, (1, 1, 5), (1, 1, 6)),
    "squeeze": ("y = Squeeze(x)", 18, (1, 3), (2, 1)),
    "split": ("z, y = Split<num_outputs = 2>(x)", 18, (4,), (7,)),
    "softmax": ("y = Softmax<axis = 1>(x)", 11, (2, 3, 1), (2, 3, 4)),
    "window": (f"{LENGTH} y = HannWindow(n)", 18, (4,), (1,)),
    "axes": (f"{LENGTH} z = Sub(n, n) k = Sub(n, one) a = Range(z, k, one) y = ReduceSum(x, a)", 18, (1, 1), (2, 1)),
    "layer_norm": ("s = Constant<value_floats = [2.0]>() y = LayerNormalization(x, s)", 18, (2, 1), (2, 3)),
    "dropout": (
        f"{LENGTH} t = Greater(n, one) r = Constant<value_float = 0.9999999>() y = Dropout<seed = 1>(x, r, t)",
        18, (1,), (3,),
    ),
    "attention": (
        "s = Shape<start = 2, end = 3>(x) q = Concat<axis = 0>(s, s) m = ConstantOfShape(q) y = Attention(x, x, x, m)",
        23, (1, 1, 1, 2), (1, 1, 3, 2),
    ),
    "if": (
        BY_SHAPE + "y = If(c) <then_branch = a () => (p) { p = Squeeze(x, one) },"
        "else_branch = b () => (p) { p = Neg(x) }>",
        18, (3, 2), (4, 1),
    ),
    "loop": (
        LENGTH + 'v, y = Loop(n, "", x) <body = b (int64 i, bool c, u) => (d, t, r) {'
        f"d = Identity(c) t = Add(u, x) r = MaxPool<{SAME}, kernel_shape = [3]>(t) }}>",
        18, (1, 1, 5), (1, 1, 6),
    ),
    "scan": (
        "y = Scan(x) <num_scan_inputs = 1, body = b (r) => (o) { s = Size(r) f = Cast<to = 1>(s) o = Mul(r, f) }>",
        18, (2, 3), (4, 5),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("backwards", [False, True])
def test_saved_and_loaded_for_another_size(name, backwards, tmp_path):
    body, opset, *shapes = MODELS[name]
    first, second = shapes[::-1] if backwards else shapes
    feeds = {"x": np.random.default_rng(0).normal(size=second).astype("float32")}
    expected = run_onnxruntime(parse(body, "abcd"[: len(second)], opset), feeds)
    from_onnx(parse(body, first, opset)).save(tmp_path / "g.opreg")
    graph = opreg.load(tmp_path / "g.opreg", shapes={"x": second})
    assert_same(graph.run(feeds).values(), expected)
    assert_same(run_onnxruntime(to_onnx(graph), feeds), expected)


def test_one_dim_given_two_sizes_gives_each_tensor_its_own():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[n] a, float[n] b, float[n] c) => (x, y, z) { x = Size(a)  y = Size(b)  z = Size(c) }""")
    feeds = {name: np.zeros(size, "float32") for name, size in zip("abc", (2, 5, 7))}
    assert list(from_onnx(model, {"a": (2,), "b": (5,)}).run(feeds).values()) == [2, 5, 7]


X, NONE = np.arange(4, dtype="float32").reshape(1, 4, 1), np.zeros(0, "int64")
HEADS = np.random.default_rng(0).normal(size=(1, 1, 3, 2)).astype("float32")


@pytest.mark.parametrize(
    ("op", "inputs", "opset", "options", "same"),
    [
        ("Squeeze", [X, NONE], 13, {}, [X]),
        ("Squeeze", [X, np.array([0])], 13, {}, None),
        ("Split", [X, NONE], 13, {"axis": 1, "outputs": 2}, [X]),
        ("Split", [X, np.array([0] * 8 + [1, 3])], 13, {"axis": 1, "outputs": 10}, None),
        ("ReduceMax", [X, NONE], 18, {}, [X]),
        ("ReduceMean", [X, NONE], 18, {"noop_with_empty_axes": 1}, [X]),
        ("Pad", [X, np.ones(6, "int64"), NONE.astype("float32")], 18, {}, [X, np.ones(6, "int64")]),
        ("Pad", [X, np.ones(6, "int64"), np.float32([3])], 18, {}, None),
        ("Pow", [np.int32([3, 2]), np.float32([2, -1])], 15, {}, None),
        ("Attention", [HEADS, HEADS, HEADS, np.zeros((3, 1), "float32")], 23, {}, [HEADS] * 3),
    ],
)
def test_how_the_inputs_are_declared_changes_nothing(op, inputs, opset, options, same):
    """`same` lists inputs that mean the same, for onnxruntime."""
    expected = run_onnxruntime(*one_node(op, same or inputs, opset, **options))
    for form in ({}, {"symbolic": True}, {"constant": range(1, len(inputs))}):
        model, feeds = one_node(op, inputs, opset, **options, **form)
        for shapes in (None, dict.fromkeys(feeds)):
            assert_same(from_onnx(model, shapes).run(feeds).values(), expected)


def test_a_function_body_that_needs_sizes_fixes_them_unless_they_are_those_of_constants():
    inputs, longer = [np.ones((1, 2, 3), "float32"), np.ones((2, 1, 2), "float32")], {"x0": (1, 2, 5)}
    graph = from_onnx(one_node("CausalConvWithState", inputs, 27, outputs=2)[0])
    assert graph.fixed_sizes
    graph = from_onnx(one_node("CausalConvWithState", inputs, 27, outputs=2, constant=[1])[0])
    resized = opreg.passes.with_input_types(graph, {"x0": opreg.TensorType(longer["x0"], "float32")})
    assert resized.run({"x0": np.ones(longer["x0"], "float32")})["y0"].tolist() == [[[1, 2, 2, 2, 2]] * 2]
