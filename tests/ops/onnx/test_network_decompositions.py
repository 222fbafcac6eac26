"""The decompositions of ONNX's norms, quantisers, attention and recurrent layers."""

import math
import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opreg
import opreg_onnx
import opreg_ops as ops
from opreg_ops.onnx import RNNAttrs
from support.decomposed import decomposed
from support.draws import cases
from support.node_cases import EXPECTED_FAILURES, as_array, load_cases, tolerances
from support.onnx_models import assert_same

# The start of the names of ONNX's node cases, for each op.
CASES = {
    "layer_normalization": "layer_normalization",
    "rms_normalization": "rms_normalization",
    "quantize_linear": "quantizelinear",
    "dequantize_linear": "dequantizelinear",
    "dynamic_quantize_linear": "dynamicquantizelinear",
    "matmul_integer": "matmulinteger",
    "qlinear_matmul": "qlinearmatmul",
    "conv_integer": "convinteger",
    "qlinear_conv": "qlinearconv",
    "attention": "attention",
    "rotary_embedding": "rotary_embedding",
    "rnn": "(simple_)?rnn",
    "gru": "gru",
    "lstm": "lstm",
    "stft": "stft",
}
STEPS = np.array([math.nan, math.inf, -math.inf, 3e38, -3e38, -0.0, *np.arange(-300, 300) / 2], "float32")


@pytest.mark.parametrize("symbolic", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", CASES)
def test_node_cases_pass_without_the_op(name, symbolic):
    names = [case for case in load_cases() if re.match(f"test_{CASES[name]}(?!.*expanded)", case)]
    assert names
    for case in (load_cases()[case] for case in names if case not in EXPECTED_FAILURES):
        model, (inputs, outputs) = onnx.ModelProto.FromString(case.model), case.data_sets[0]
        feeds = {info.name: as_array(x) for info, x in zip(model.graph.input, inputs)}
        graph = opreg_onnx.from_onnx(model, {key: [None] * x.ndim for key, x in feeds.items()} if symbolic else None)
        graph = opreg.passes.decompose(graph)
        assert f"onnx.{name}" not in {node.op.name for node in graph.nodes}
        expected = [as_array(x) for x in outputs]
        assert_same(list(graph.run(feeds).values()), expected, *tolerances(case, expected))


@pytest.mark.parametrize("source", cases(["float32", "float16", "bfloat16"], 1))
@pytest.mark.parametrize("dtype", cases(["uint8", "int4", "float8_e4m3fn", "int8", "uint16", "float4_e2m1fn"], 3))
def test_quantisers_agree_to_the_step_on_ties_and_limits(dtype, source):
    scale, zero_point = np.array(0.3).astype(source), np.array(3).astype(dtype)
    with np.errstate(over="ignore"):
        x = (STEPS * np.float32(scale)).astype(source)
    stored = ops.onnx.quantize_linear(x, scale, zero_point)
    assert decomposed(ops.onnx.quantize_linear)(x, scale, zero_point).tobytes() == stored.tobytes()
    real = ops.onnx.dequantize_linear(stored, scale, zero_point)
    assert_array_equal(
        decomposed(ops.onnx.dequantize_linear)(stored, scale, zero_point).astype(float), real.astype(float)
    )


@pytest.mark.parametrize("values", [[], [0, 0], [-3, -1], [2, math.nan], [1, math.inf], [-3e38, 3e38], [1e-44]])
def test_dynamic_quantisation_of_odd_ranges(values):
    x, op = np.array(values, "float32"), ops.onnx.dynamic_quantize_linear
    for got, wanted in zip(decomposed(op)(x), op(x), strict=True):
        assert_array_equal(got, wanted)


@pytest.mark.parametrize("activation", cases(list(RNNAttrs.activation_names), 2))
def test_recurrent_activations(activation):
    rng = np.random.default_rng(0)
    x, w, r = (rng.normal(size=shape).astype("float32") for shape in [(3, 3, 2), (2, 4, 2), (2, 4, 4)])
    inputs = x, w, r, np.ones((2, 8), "float32"), np.array([3, 0, 2], "int32"), np.ones((2, 3, 4), "float32")
    attrs = {"direction": "bidirectional", "activations": [activation] * 2, "activation_alpha": [0.7], "clip": 2.0}
    for got, wanted in zip(decomposed(ops.onnx.rnn)(*inputs, **attrs), ops.onnx.rnn(*inputs, **attrs), strict=True):
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 4), (4,), (1, 3, 1)])
def test_norms_are_spellings_of_the_librarys(shape):
    x, scale = opreg.input("x", ("n", 3, 4)), opreg.input("scale", shape)
    results = [ops.onnx.layer_normalization(x, scale, axis=1), ops.onnx.rms_normalization(x, scale, axis=1)]
    names = {node.op.name for node in opreg.passes.canonicalize(opreg.Graph([x, scale], results)).nodes}
    assert names - {"reshape", "broadcast_to"} == {"nn.layer_norm", "nn.rms_norm"}
