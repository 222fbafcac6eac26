"""What TFLite's kernels demand of quantised tensors. A model that breaks this is rejected, aborts or is wrong."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from opreg import Node, UnsupportedError, Value, prove_eq
from opreg_ops.helpers.dtypes import integer_range
from opreg_ops.helpers.fixed_point import ratio_in_float64

F = TypeVar("F", bound=Callable[..., None])

_LIMITS: dict[str, list[Callable[..., None]]] = {}


def check_limits(node: Node) -> None:
    """Refuse a node that stands for an operator if no runtime takes that operator so."""
    for check in _LIMITS.get(node.op.name, ()):
        check(node, node.attrs, *node.inputs)


def _limits(names: str) -> Callable[[F], F]:
    def register(check: F) -> F:
        for name in names.split():
            _LIMITS.setdefault(f"tflite.{name}", []).append(check)
        return check

    return register


def _need(holds: object, what: str) -> None:
    if not holds:
        raise UnsupportedError(f"the operator needs {what}")


def _need_dtype(x: Value, name: str, dtypes: str) -> None:
    _need(x.dtype.name in dtypes.split(), f"{name} to be {' or '.join(dtypes.split())} here, got {x.dtype.name}")


def _need_output(attrs: Any, steps: int, zero_point: int, slack: float = 0) -> None:
    fits = abs(float(np.float32(attrs.output_scale)) * steps - 1) <= slack and attrs.output_zero_point == zero_point
    got = f"{attrs.output_scale:g} and {attrs.output_zero_point}"
    _need(fits, f"output_scale=1/{steps} and output_zero_point={zero_point}, got {got}")


@_limits("add sub mul relu leaky_relu logistic tanh softmax function reduce requantize")
@_limits("conv_2d depthwise_conv_2d transpose_conv fully_connected batch_matmul")
def _symmetric_shorts(node: Node, attrs: Any, x: Value, *others: Value | None) -> None:
    if x.dtype == node.outputs[0].dtype == np.int16:
        for name, value in attrs.field_values().items():
            _need(not (name.endswith("zero_point") and value), f"{name}=0 for int16, got {value}")


@_limits("conv_2d depthwise_conv_2d transpose_conv fully_connected batch_matmul")
def _product(node: Node, attrs: Any, data: Value, weight: Value, bias: Value | None = None) -> None:
    name, result = node.op.name.removeprefix("tflite."), node.outputs[0]
    is_dense, is_matrices = name == "fully_connected", name == "batch_matmul"
    narrow = {"fully_connected": "int8 int4 int2", "transpose_conv": "int8", "batch_matmul": "int8"}.get(
        name, "int8 int4"
    )
    wide = " int16" * (data.dtype == np.int16 and (is_dense or is_matrices))
    _need_dtype(data, "data", "int8 int16" + " uint8" * (not is_matrices))
    _need_dtype(weight, "weight", "uint8" if data.dtype == np.uint8 else narrow + wide)
    widened = {("fully_connected", "uint8"): " int16", ("batch_matmul", "int8"): " int32"}
    _need_dtype(result, "the result", data.dtype.name + widened.get((name, data.dtype.name), ""))
    if bias is not None:
        shorts = "int64" if name == "depthwise_conv_2d" else "int32 int64"
        _need_dtype(bias, "bias", shorts if data.dtype == np.int16 else "int32")
    by_channel = len(attrs.weight_scale) > 1
    _need(not (by_channel and (is_matrices or data.dtype == np.uint8)), "one weight_scale for all channels here")
    if data.dtype != np.uint8 and (by_channel or not (is_dense or is_matrices)):
        _need(not attrs.weight_zero_point, f"weight_zero_point=0 here, got {attrs.weight_zero_point}")
    ratio = ratio_in_float64(attrs.input_scale, attrs.weight_scale, attrs.output_scale).max()
    if result.dtype == np.int32:
        is_plain = abs(ratio - 1) < 2**-23 and not (
            attrs.input_zero_point or attrs.weight_zero_point or attrs.output_zero_point
        )
        _need(is_plain, "an int32 result to have the scale of the sums, and no tensor to have a zero point")
    most = 2**7 if data.dtype == np.int16 else 2**30
    _need(ratio < most, f"input_scale * weight_scale / output_scale to be below {most}, got {ratio:g}")


@_limits("add sub")
def _sum(node: Node, attrs: Any, lhs: Value, rhs: Value) -> None:
    bits = 14 if lhs.dtype == np.int16 else 19
    ratio = ratio_in_float64(max(attrs.lhs_scale, attrs.rhs_scale), 1, attrs.output_scale)
    _need(ratio < 2**bits, f"each operand's scale to be below 2**{bits} times the result's")


@_limits("squared_difference")
def _squared_difference(node: Node, attrs: Any, lhs: Value, rhs: Value) -> None:
    _need_dtype(lhs, "lhs", "int8 int16")
    scale = max(attrs.lhs_scale, attrs.rhs_scale)
    fits = lhs.dtype == np.int16 or ratio_in_float64(scale, scale, attrs.output_scale) < 2**12
    _need(fits, "the square of each operand's scale to be below 2**12 times the result's")


@_limits("prelu")
def _prelu(node: Node, attrs: Any, x: Value, slopes: Value) -> None:
    _need_dtype(slopes, "rhs", "uint8" if x.dtype == np.uint8 else "int8")
    grows = x.ndim < slopes.ndim or False in map(prove_eq, x.shape, node.outputs[0].shape)
    _need(not grows, f"rhs to broadcast to the shape of lhs, got {slopes.type} and {x.type}")


@_limits("compare")
def _compare(node: Node, attrs: Any, lhs: Value, rhs: Value) -> None:
    # LiteRT orders int16 by the stored numbers, whatever their scales.
    _need_dtype(lhs, "lhs", "int8 uint8" + " int16" * (attrs.relation in ("equal", "not_equal")))
    _need(np.float32(max(attrs.lhs_scale, attrs.rhs_scale)) < 1, "scales below 1")


@_limits("relu function")
def _function(node: Node, attrs: Any, x: Value) -> None:
    dtypes = dict.fromkeys(["RELU", "RELU6", "GELU", "GELU_TANH"], "int8 uint8 int16")
    dtypes |= {"RELU_N1_TO_1": "int8 uint8", "RELU_0_TO_1": "int8 uint8", "ELU": "int8"}
    _need_dtype(x, "x", dtypes.get(attrs.function, "int8 int16"))


@_limits("hard_swish")
def _hard_swish(node: Node, attrs: Any, x: Value) -> None:
    _need(ratio_in_float64(attrs.input_scale, 1, attrs.output_scale) < 128, "input_scale below 128 times output_scale")


@_limits("logistic tanh")
def _sigmoid(node: Node, attrs: Any, x: Value) -> None:
    is_tanh = node.op.name == "tflite.tanh"
    if x.dtype == np.int16:
        _need_output(attrs, 2**15, 0, slack=6e-4 * is_tanh)
    elif not is_tanh:
        _need_output(attrs, 256, integer_range(x.dtype)[0])


@_limits("softmax")
def _softmax(node: Node, attrs: Any, x: Value) -> None:
    result = node.outputs[0]
    _need_dtype(result, "the result", x.dtype.name + " int16" * (x.dtype != np.int16))
    steps = 256**result.dtype.itemsize
    fraction = (steps // 2, 0) if x.dtype == np.int16 else (steps, integer_range(result.dtype)[0])
    _need_output(attrs, *fraction, slack=1e-3)


@_limits("log_softmax")
def _log_softmax(node: Node, attrs: Any, x: Value) -> None:
    _need_output(attrs, 16, integer_range(x.dtype)[1])


@_limits("l2_normalization")
def _l2_normalization(node: Node, attrs: Any, x: Value) -> None:
    _need_output(attrs, 128, 128 * (x.dtype == np.uint8))


@_limits("rfft2d")
def _spectrum(node: Node, attrs: Any, x: Value) -> None:
    height, width = attrs.fft_length
    # LiteRT takes a width of 1, and gives imaginary parts that are not there.
    fits = height.bit_count() == width.bit_count() == 1 < width
    _need(fits, f"powers of two as fft_length, and a width of 2 or more, got {attrs.fft_length}")


@_limits("rnn float_svdf")
def _recurrent(node: Node, attrs: Any, data: Value, weight: Value, other: Value, *rest: Value | None) -> None:
    _need_dtype(weight, "the weights", "float32 int8")
    _need_dtype(other, "the weights", weight.dtype.name)
    for x in rest:
        if x is not None:
            _need_dtype(x, "the bias and the state", "float32")


@_limits("hybrid_conv_2d hybrid_fully_connected hybrid_batch_matmul rnn float_svdf float_lstm")
def _hybrid(node: Node, attrs: Any, *inputs: object) -> None:
    weights = [x.data for x in node.operands if x.dtype == np.int8 and x.data is not None]
    _need(all(weight.min(initial=0) > -128 for weight in weights), "int8 weights from -127 to 127, got -128")


@_limits("hybrid_batch_matmul")
def _hybrid_matrices(node: Node, attrs: Any, data: Value, weight: Value) -> None:
    # LiteRT takes the wrong rows' scales for a second such axis.
    for name, x in [("data", data), *[("a weight", weight)] * attrs.asymmetric_quantize_inputs]:
        _need(sum(size != 1 for size in x.shape[:-2]) < 2, f"{name} with one batch axis at most, got {x.type}")


@_limits("hybrid_batch_matmul rnn float_svdf svdf float_lstm lstm")
def _some_data(node: Node, attrs: Any, *inputs: object) -> None:
    # LiteRT would crash.
    _need(all(0 not in x.shape for x in node.operands), "tensors that are not empty")


@_limits("lstm")
def _integer_lstm(node: Node, attrs: Any, data: Value, hidden: Value, cell: Value, *weights: Any) -> None:
    # LiteRT reads them before it has any input, and crashes.
    _need(all(x.is_constant for x in node.operands[3:]), "constant weights and biases")
    bits = np.log2(attrs.cell_scale)
    _need(abs(bits - round(bits)) < 1e-3, f"a cell_scale that is a power of two, got {attrs.cell_scale:g}")
    # It counts the peepholes' weights by the outputs, and so leaves some out or writes past their end.
    has_peepholes = bool(weights[3])
    _need(not has_peepholes or prove_eq(hidden.shape[1], cell.shape[1]), "as many outputs as cells, with peepholes")


@_limits("svdf")
def _integer_svdf(node: Node, attrs: Any, data: Value, features: Value, times: Value, *rest: Value | None) -> None:
    _need(times.dtype != np.int16 or not attrs.state_zero_point, "state_zero_point=0 for int16")


@_limits("reduce")
def _reduce(node: Node, attrs: Any, x: Value) -> None:
    # With none, LiteRT writes 0 in place of the zero point.
    _need(0 not in x.shape or 0 in node.outputs[0].shape or not attrs.output_zero_point, "some elements to reduce")


@_limits("requantize")
def _requantize(node: Node, attrs: Any, x: Value) -> None:
    _need(x.dtype != np.int32 or not attrs.input_zero_point, "input_zero_point=0 for int32")
    dtypes = {"int16": "int8 int16 int32", "int32": "int8 int16"}
    _need_dtype(node.outputs[0], "the result", dtypes.get(x.dtype.name, "int8 uint8 int16"))
