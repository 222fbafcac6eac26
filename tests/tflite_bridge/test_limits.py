"""What the kernels demand: a call outside it is refused by name or lowered, and one just inside it runs."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
import opreg_tflite
from opreg import Example
from support.drawn_calls import graph_of_call
from support.tflite_models import run_peer

BYTE, UNSIGNED, SHORT = (np.ones((1, 1), dtype) for dtype in ("int8", "uint8", "int16"))
IMAGE, FLOAT = BYTE[None, None], np.ones((1, 1), "float32")
HALVES = {"lhs_scale": 0.5, "rhs_scale": 0.5}
# The op, its tensors, attributes with which it runs, a change to them or to the tensors, and what the refusal says.
LIMITS = [
    ("add", [SHORT, SHORT], {}, {"rhs_zero_point": 1}, "rhs_zero_point=0 for int16"),
    ("add", [BYTE, BYTE], {"lhs_scale": 2**19 - 1}, {"lhs_scale": 2**19}, "below 2..19"),
    ("sub", [BYTE, BYTE], {}, {"output_scale": 3e-8}, "below 2..19"),
    ("squared_difference", [BYTE, BYTE], {"lhs_scale": 63}, {"lhs_scale": 64}, "below 2..12"),
    ("compare", [BYTE, BYTE], HALVES, {"rhs_scale": 1}, "scales below 1"),
    ("compare", [SHORT, SHORT], HALVES, {"relation": "less"}, "int8 or uint8"),
    ("prelu", [BYTE, BYTE], {}, [BYTE, np.int8([1, 2])], "shape of lhs"),
    ("conv_2d", [IMAGE, IMAGE], {}, {"weight_zero_point": 1}, "weight_zero_point=0"),
    ("conv_2d", [IMAGE.astype("int16"), IMAGE], {"weight_scale": 127}, {"weight_scale": 128}, "below 128"),
    ("batch_matmul", [BYTE, BYTE], {"out_dtype": "int32"}, {"out_dtype": "int16"}, "int8 or int32"),
    ("batch_matmul", [BYTE, BYTE], {"out_dtype": "int32"}, {"output_scale": 2}, "the scale of the sums"),
    ("batch_matmul", [BYTE, BYTE], {"out_dtype": "int32"}, {"input_zero_point": 3}, "a zero point"),
    ("batch_matmul", [BYTE, np.int8([[1, 2]])], {}, {"weight_scale": (1, 1)}, "one weight_scale"),
    ("hybrid_batch_matmul", [np.ones((2, 1, 1, 1), "f"), BYTE], {}, [np.ones((2, 2, 1, 1), "f"), BYTE], "one batch"),
    (
        "hybrid_batch_matmul",
        [FLOAT, np.ones((2, 2, 1, 1), "int8")],
        {},
        {"asymmetric_quantize_inputs": True},
        "one batch",
    ),
    ("hybrid_fully_connected", [FLOAT, -127 * BYTE], {}, [FLOAT, -128 * BYTE], "from -127 to 127"),
    ("logistic", [UNSIGNED], {"output_scale": 1 / 256}, {"output_zero_point": 1}, "output_scale=1/256"),
    ("softmax", [SHORT], {"output_scale": 2**-15}, {"output_scale": 2**-14}, "output_scale=1/32768"),
    ("function", [BYTE], {"function": "ELU"}, [SHORT], "int8 here"),
    ("hard_swish", [BYTE], {"input_scale": 127}, {"input_scale": 128}, "below 128"),
    ("requantize", [np.int32([5])], {"out_dtype": "int8"}, {"input_zero_point": 2}, "input_zero_point=0"),
    ("reduce", [BYTE], {"axis": 1, "function": "SUM", "output_zero_point": 1}, [BYTE[:, :0]], "some elements"),
    ("rfft2d", [FLOAT], {"fft_length": (1, 2)}, {"fft_length": (2, 1)}, "a width of 2"),
]


def in_litert(op, call, form="constant"):
    graph, feeds = graph_of_call(op, call, form)
    return [*run_peer(opreg_tflite.to_tflite(graph), feeds, "reference").values()]


@pytest.mark.parametrize(("name", "tensors", "attrs", "change", "reason"), LIMITS, ids=[row[0] for row in LIMITS])
def test_both_sides_of_a_limit(name, tensors, attrs, change, reason):
    op = opreg.get_op(f"tflite.{name}")
    np.testing.assert_allclose(in_litert(op, Example(*tensors, **attrs))[0], op(*tensors, **attrs), rtol=1e-6)
    beyond = Example(*tensors, **attrs | change) if isinstance(change, dict) else Example(*change, **attrs)
    with pytest.raises(opreg.UnsupportedError, match=f"tflite.{name} .*the operator needs .*{reason}"):
        in_litert(op, beyond)


def test_an_integer_lstm_needs_constant_weights():
    graph, _ = graph_of_call(ops.tflite.lstm, opreg.draw_cases("tflite.lstm", 1)[0].example)
    with pytest.raises(opreg.UnsupportedError, match="needs constant weights"):
        opreg_tflite.to_tflite(graph)


@pytest.mark.parametrize("name", ["rnn", "float_svdf", "svdf", "lstm"])
def test_drawn_recurrent_layers_run_and_hand_back_their_state(name):
    [report] = opreg.conform(f"tflite.{name}", "litert", count=40).ops
    assert (report.outcome, report.counts["passed"]) == ("passed", 40)


@pytest.mark.parametrize("name", ["atan", "atan2", "floor_mod", "mod"])
def test_float64_is_refused_and_not_rewritten_for_ever(name):
    op, x = opreg.get_op(name), opreg.input("x", (2,), "float64")
    with pytest.raises(opreg.UnsupportedError, match="float64"):
        opreg_tflite.to_tflite(opreg.Graph([x], op(*[x] * len(op.inputs))))


def test_a_branch_that_cannot_run_is_refused():
    x, flag, short = opreg.input("x", ("n", 2)), opreg.input("flag", (), "bool"), opreg.input("short", (1,))
    branch = opreg.Graph([x], [-x])
    results = ops.onnx.if_else(flag, [short], [x], then_branch=branch, else_branch=branch)
    with pytest.raises(opreg.UnsupportedError, match="one of its branches cannot run"):
        opreg_tflite.to_tflite(opreg.Graph([flag, short, x], results))


def test_a_range_without_an_end():
    assert in_litert(ops.arange, Example(start=3), "late")[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("form", ["static", "unknown sizes"])
@pytest.mark.parametrize("columns", [0, 2])
def test_a_flip_before_an_axis_that_may_be_empty(form, columns):
    x = np.arange(3 * columns, dtype="float32").reshape(3, columns)
    np.testing.assert_array_equal(in_litert(ops.flip, Example(x, axis=0), form)[0], x[::-1], strict=True)


def test_a_stack_without_an_axis():
    assert in_litert(ops.stack, Example((np.int32([1, 2]), np.int32([3, 4])), axis=None))[0].tolist() == [
        [1, 2],
        [3, 4],
    ]


def test_a_power_of_bytes_wraps():
    assert in_litert(ops.power, Example(np.uint8([65, 3]), np.uint8([12, 41])))[0].tolist() == [1, 3**41 % 256]


def test_a_float_layer_with_an_integer_weight():
    assert in_litert(ops.tflite.float_fully_connected, Example(FLOAT / 2, np.int32([[3]])))[0].tolist() == [[1.5]]


def test_int8_of_other_scales_is_joined():
    call = Example((np.int8([4, -6]), np.int8([3])), input_scales=(0.5, 2), input_zero_points=(0, 1))
    assert in_litert(ops.tflite.concatenation, call)[0].tolist() == [2, -3, 4]


def test_a_negative_slope_rounds_its_ties_as_a_positive_one():
    call = Example(np.int8([-2, -6, -10]), alpha=-0.75)
    assert ops.tflite.leaky_relu(*call.inputs, **call.attrs).tolist() == [1, 4, 7]
    assert in_litert(ops.tflite.leaky_relu, call)[0].tolist() == [1, 4, 7]


def test_a_table_whose_function_overflows():
    call = Example(np.int16([-200, 1, 300]), function="EXP")
    assert ops.tflite.function(*call.inputs, **call.attrs).tolist() == in_litert(ops.tflite.function, call)[0].tolist()


def test_a_hybrid_convolution_in_groups_is_asymmetric():
    x, weight = np.float32([[[[0.11, 0.37], [0.83, 1]]]]), np.int8([3, -5]).reshape(2, 1, 1, 1)
    call = Example(x, weight, groups=2, asymmetric_quantize_inputs=True)
    graph, feeds = graph_of_call(ops.tflite.hybrid_conv_2d, call, "constant")
    [read] = opreg_tflite.from_tflite(opreg_tflite.to_tflite(graph)).run(feeds).values()
    for actual in read, *in_litert(ops.tflite.hybrid_conv_2d, call):
        np.testing.assert_allclose(actual, np.round(x * 255) / 255 * [3, -5], rtol=1e-5)
