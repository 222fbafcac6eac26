"""Casts and the operators of quantised models, against onnxruntime and exact integer arithmetic."""

import typing

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import opreg
import opreg_onnx
import opreg_ops as ops
from opreg_ops.onnx import packed_blocks
from support.arrays import integers
from support.draws import seeds
from support.onnx_models import assert_same, check_model, check_node, make_model, one_node

seeded = seeds(7, 30)


def scales(rng, *shape):
    return np.asarray(rng.uniform(0.01, 0.05, shape), "float32")


@seeded
@pytest.mark.parametrize("op_type", ["QuantizeLinear", "DequantizeLinear"])
def test_linear(op_type, seed):
    rng = np.random.default_rng(seed)
    opset = int(rng.choice([10, 13, 19, 21, 23]))
    dtype = rng.choice(["int8", "uint8", "int16", "uint16"][: 4 if opset >= 21 else 2])
    shape, given, parameters = rng.integers(2, 7, rng.integers(2, 5)).tolist(), {}, []
    if opset >= 13 and seed % 3:
        given["axis"] = axis = int(rng.integers(-len(shape), len(shape)))
        parameters = [shape[axis]]
        if opset >= 21 and seed % 3 == 2:
            given["block_size"], parameters = 2, shape.copy()
            parameters[axis] = -(-shape[axis] // 2)
    # Powers of two as scales make many ties.
    scale = np.asarray(2.0 ** rng.integers(-3, 1, parameters), "float32") if seed % 2 else scales(rng, *parameters)
    reals = (rng.integers(-400, 400, shape) / 16).astype("float32")
    x = reals if op_type == "QuantizeLinear" else integers(rng, dtype, *shape)
    zero_point = integers(rng, dtype, *parameters) if seed % 5 else None
    check_node(op_type, [x, scale, zero_point], opset, constant=[1, 2][: seed % 4], rtol=0, atol=0, **given)


def test_quantize_saturates_what_no_integer_holds():
    x = np.array([np.inf, -np.inf, 1e30, -1e30, np.nan] * 4, "float32")
    check_node("QuantizeLinear", [x, np.float32(0.5), np.int8(3)], 13)


@pytest.mark.parametrize(("low", "high"), [(-3, 5), (1, 2), (-2, -1), (0, 0)])
def test_dynamic_quantize_linear(low, high):
    x = np.random.default_rng(0).uniform(low, high, (40, 50)).astype("float32")
    check_node("DynamicQuantizeLinear", [x], 11, outputs=3, rtol=0, atol=0)


def operand(rng, dtype, shape, lines=()):
    """Draw a tensor, a scale and a zero point. Signed weights keep to 7 bits, or onnxruntime's sums may saturate."""
    return (
        integers(rng, dtype, *shape) // (2 if dtype == "int8" else 1),
        scales(rng, *lines),
        integers(rng, dtype, *lines),
    )


@seeded
def test_matrix_products(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.integers(2, 40, 3).tolist()
    left, right = [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")][seed % 3]
    a = operand(rng, left, (2, rows, depth)[rng.integers(2) :])
    b = operand(rng, right, (depth, columns), (columns,)[: seed % 2])
    check_node("MatMulInteger", [a[0], b[0], a[2], b[2]][: 2 + seed % 3], 10, constant=[1, 3])
    check_node("QLinearMatMul", [*a, *b, np.float32(0.3), integers(rng, left)], [10, 21][seed % 2], constant=[3])


@seeded
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    rank, group = int(rng.integers(1, 4)), int(rng.integers(1, 4))
    left, right = [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")][seed % 3]
    x = operand(rng, left, (2, 2 * group, *rng.integers(5, 8, rank)))
    w = operand(rng, right, (3 * group, 2, *rng.integers(1, 4, rank)))
    given = {name: rng.integers(1, 3, rank).tolist() for name in ("strides", "dilations")}
    given |= {"group": group, "pads": rng.integers(0, 3, 2 * rank).tolist()}
    check_node("ConvInteger", [x[0], w[0], x[2], w[2]][: 2 + seed % 3], 10, constant=[1, 3], **given)
    bias = rng.integers(-999, 999, 3 * group, "int32") if seed % 2 else None
    inputs = [*x, w[0], scales(rng, 3 * group), w[2], np.float32(0.3), integers(rng, left), bias]
    check_node("QLinearConv", inputs, 10, constant=[3], **given)


@pytest.mark.parametrize("depth", [200, 300, 40_000])
def test_deep_sums_are_exact_and_wrap_in_32_bits(depth):
    rng = np.random.default_rng(0)
    a, b = rng.integers(250, 256, (3, depth), "uint8"), rng.integers(250, 256, (depth, 4), "uint8")
    rows, columns = np.array([0, 1, 2], "uint8"), np.array([0, 1, 2, 3], "uint8")
    expected = ((a.astype("int64") - rows[:, None]) @ (b.astype("int64") - columns)).astype("int32")
    assert_same([ops.onnx.matmul_integer(a, b, rows, columns)], [expected])


@pytest.mark.parametrize("to", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "BFLOAT16"])
def test_saturating_cast(to):
    rng = np.random.default_rng(0)
    x = {"x": (rng.standard_normal(2000) * 10.0 ** rng.integers(-4, 7, 2000)).astype("float32")}
    there = helper.make_node("Cast", ["x"], ["narrow"], to=getattr(TensorProto, to))
    back = helper.make_node("Cast", ["narrow"], ["y"], to=TensorProto.FLOAT)
    check_model(make_model([there, back], x, ["y"], 21), x, rtol=0, atol=0)


@pytest.mark.parametrize(("opset", "expected"), [(23, np.nan), (24, 240)])
def test_infinity_saturates_without_negative_zero_only_from_opset_24(opset, expected):
    model, feeds = one_node("Cast", [np.float32([np.inf, 1e9])], opset, to=TensorProto.FLOAT8E4M3FNUZ)
    np.testing.assert_array_equal(opreg_onnx.from_onnx(model).run(feeds)["y0"].astype("float32"), [expected, 240])


@pytest.mark.parametrize(
    ("round_mode", "saturate", "expected"),
    [
        ("up", True, [1, 2, 2, 2.0**-127, 2.0**127]),
        ("down", True, [1, 1, 1, 2.0**-127, 2.0**127]),
        ("nearest", False, [1, 1, 2, np.nan, np.nan]),
    ],
)
def test_cast_to_powers_of_two(round_mode, saturate, expected):
    x = np.float32([1, 1.25, 1.5, 0, np.inf])
    y = ops.onnx.cast(x, to="float8_e8m0fnu", round_mode=round_mode, saturate=saturate)
    np.testing.assert_array_equal(y.astype("float64"), expected)


def test_cast_keeps_symbolic_contents():
    nodes = [helper.make_node("Shape", ["x"], ["s"]), helper.make_node("Cast", ["s"], ["y"], to=TensorProto.INT32)]
    graph = opreg_onnx.from_onnx(make_model(nodes, {"x": np.ones(2)}, ["y"], 13, symbolic=True))
    assert graph.types()["y"].contents == (opreg.Dim("x_0"),)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", typing.get_args(packed_blocks.Format))
def test_dequantize_packed(form):
    from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[form]]
    x = integers(np.random.default_rng(0), "uint8", 200 * size)
    model, feeds = one_node("DequantizePacked", [x], 29, format=form, shape=[100, 2 * elements])
    # onnxruntime lacks this operator.
    expected = ReferenceEvaluator(model).run(None, feeds)
    assert_same(list(opreg_onnx.from_onnx(model).run(feeds).values()), expected, rtol=0, atol=0)
