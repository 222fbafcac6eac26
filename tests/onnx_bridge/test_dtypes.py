"""An operator takes every dtype that its schema allows, and a narrow float rounds only its result."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import opreg
from opreg_onnx import from_onnx
from support.node_cases import EXPECTED_FAILURES, as_array, load_cases
from support.onnx_models import assert_same, make_model, one_node, run_onnxruntime

# Their schemas allow every dtype, though bools cannot be averaged and complex numbers have no order.
MEANINGLESS = {"GridSample", "Resize", "ScatterElements", "ScatterND", "Unique"}


def single_nodes():
    """Yield a node case's node, opset and feeds, for each operator and number of inputs."""
    seen = set()
    for name in sorted(load_cases().keys() - EXPECTED_FAILURES.keys()):
        case = load_cases()[name]
        model = onnx.ModelProto.FromString(case.model)
        node, *others = model.graph.node
        if others or node.domain or model.graph.initializer or any(entry.HasField("g") for entry in node.attribute):
            continue
        if (key := (node.op_type, len(node.input))) not in seen:
            seen.add(key)
            feeds = {info.name: as_array(value) for info, value in zip(model.graph.input, case.data_sets[0][0])}
            yield node, model.opset_import[0].version, feeds


def retyped(node, opset, feeds):
    """Yield each dtype that some inputs may have, and the feeds with those inputs converted."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    kinds = {
        name: schema.inputs[min(at, len(schema.inputs) - 1)].type_str for at, name in enumerate(node.input) if name
    }
    for constraint in schema.type_constraints:
        names = [name for name, kind in kinds.items() if kind == constraint.type_param_str]
        for text in constraint.allowed_type_strs if names else ():
            if not text.startswith("tensor(") or "string" in text:
                continue
            dtype = helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, text[7:-1].upper()))
            with np.errstate(all="ignore"):
                new = {name: feeds[name].astype("float64").astype(dtype) for name in names}
            # An index or a size must stay what it is.
            whole = [name for name in names if feeds[name].dtype.kind in "iu"]
            if all(np.array_equal(new[name].real.astype("float64"), feeds[name]) for name in whole):
                yield dtype, feeds | new


def check_dtypes(nodes):
    count, refused = 0, {}
    for node, opset, own in nodes:
        for dtype, feeds in retyped(node, opset, own):
            if dtype.kind in "bc" and node.op_type in MEANINGLESS:
                continue
            model = make_model([node], feeds, [name for name in node.output if name], opset)
            try:
                inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph.output
            except onnx.shape_inference.InferenceError:
                continue
            try:
                results = from_onnx(model).run(feeds)
            except opreg.OpregError as error:
                refused[node.op_type, dtype.name] = str(error)
                continue
            count += 1
            for info in inferred:
                code = helper.np_dtype_to_tensor_dtype(results[info.name].dtype)
                assert info.type.tensor_type.elem_type in (0, code), (node.op_type, dtype)
    assert refused == {}
    assert count > 3 * len(nodes)


def test_some_operators_take_every_dtype():
    check_dtypes(list(single_nodes())[::8])


@pytest.mark.full
def test_all_operators_take_every_dtype():
    check_dtypes(list(single_nodes()))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("size", range(1, 9))
def test_center_crop_pad(size, dtype):
    x, shape = np.arange(20, dtype="float32").reshape(4, 5), np.array([size, size])
    expected = run_onnxruntime(*one_node("CenterCropPad", [x, shape], 18, axes=[-1, 0]))
    model, feeds = one_node("CenterCropPad", [x, shape.astype(dtype)], 18, axes=[-1, 0])
    assert_same(from_onnx(model).run(feeds).values(), expected)


def test_pad_with_a_complex_value():
    model, feeds = one_node("Pad", [np.array([1j, 2]), np.array([1, -1]), np.array(3 + 4j)], 18)
    assert from_onnx(model).run(feeds)["y0"].tolist() == [3 + 4j, 1j]


BIG, ONES = np.full((1, 2, 4), 60000.0), np.ones((1, 2, 5000))
WAVE = BIG * [1, -1, -1, -1]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("op", "inputs", "opset", "attributes"),
    [
        ("Mean", [BIG, BIG, BIG], 13, {}),
        ("Sum", [BIG, BIG, -BIG], 13, {}),
        ("Sum", [BIG / 10, *[BIG / 60000] * 100], 13, {}),
        ("LayerNormalization", [WAVE, BIG[0], -BIG[0] * [1, -1, -1, -1]], 17, {}),
        ("RMSNormalization", [WAVE, BIG[0, 0, :1]], 23, {}),
        ("SoftmaxCrossEntropyLoss", [WAVE[0], np.array([0, 1])], 13, {}),
        ("NegativeLogLikelihoodLoss", [ONES, np.zeros((1, 5000), "int64"), np.ones(2) * 20], 13, {}),
        ("CausalConvWithState", [-BIG, np.ones((2, 1, 2))], 27, {"activation": "silu", "outputs": 2}),
        ("GlobalAveragePool", [ONES * 100], 22, {}),
        ("AveragePool", [ONES * 100], 19, {"kernel_shape": [5000]}),
        ("LpPool", [BIG / 10], 18, {"kernel_shape": [4]}),
        ("ReduceMean", [ONES * 100], 18, {}),
        ("ReduceL2", [BIG / 10], 18, {}),
        ("ReduceLogSum", [BIG], 18, {}),
        ("CumSum", [ONES, np.array(2)], 14, {}),
        ("Einsum", [ONES, ONES], 28, {"equation": "abc,abc->b"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_narrow_float_rounds_only_the_result(op, inputs, opset, attributes, dtype):
    narrow = [x.astype(dtype) if x.dtype == float else x for x in inputs]
    wide = [x.astype("float32") if x.dtype == dtype else x for x in narrow]
    expected = run_onnxruntime(*one_node(op, wide, 12 if op == "Einsum" else opset, **attributes))
    model, feeds = one_node(op, narrow, opset, **attributes)
    results = from_onnx(model).run(feeds).values()
    assert_same(results, [y.astype(dtype) for y in expected], rtol=float(ml_dtypes.finfo(dtype).eps), atol=0.01)
