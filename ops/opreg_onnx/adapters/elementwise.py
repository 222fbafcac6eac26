"""Arithmetic, comparisons, activations and softmax."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Value
from opreg_onnx import NodeInfo, register_adapter
from opreg_onnx.adapters.casts import as_dtype, widened
from opreg_onnx.registry import chosen

# fmt: off
_SAME_NAME = [
    "Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Equal", "Exp", "Floor",
    "Greater", "IsNaN", "Less", "Log", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh", "Where",
]
_PLAIN = {name: name.lower() for name in _SAME_NAME} | {
    "And": "logical_and", "BitwiseAnd": "bitwise_and", "BitwiseNot": "bitwise_not", "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor", "Div": "divide", "Expm1": "onnx.expm1", "GreaterOrEqual": "greater_equal",
    "HardSwish": "onnx.hard_swish", "LessOrEqual": "less_equal", "Log1p": "onnx.log1p", "MatMul": "matmul",
    "Mish": "onnx.mish", "Mul": "multiply", "Neg": "negative", "Not": "logical_not", "Or": "logical_or",
    "Relu": "nn.relu", "Softsign": "onnx.softsign", "Sub": "subtract", "Xor": "logical_xor",
}
_WITH_ATTRIBUTES = {
    "BitShift": "onnx.bit_shift", "Celu": "onnx.celu", "Elu": "onnx.elu", "HardSigmoid": "onnx.hard_sigmoid",
    "LeakyRelu": "nn.leakyrelu", "Selu": "onnx.selu", "Shrink": "onnx.shrink", "Swish": "onnx.swish",
    "ThresholdedRelu": "onnx.thresholded_relu",
}
# fmt: on
_FOLDED = {"Max": "maximum", "Min": "minimum"}
_ALONG_AN_AXIS = {"Softmax": "nn.softmax", "LogSoftmax": "nn.log_softmax", "Hardmax": "onnx.hardmax"}


def plain(*inputs: Value, node: NodeInfo) -> Any:
    return opreg.get_op(_PLAIN[node.op_type])(*inputs)


def with_attributes(*inputs: Value, node: NodeInfo, **attributes: Any) -> Any:
    return opreg.get_op(_WITH_ATTRIBUTES[node.op_type])(*inputs, **attributes)


def folded(*inputs: Value, node: NodeInfo) -> Any:
    return functools.reduce(opreg.get_op(_FOLDED[node.op_type]), inputs)


def along_an_axis(x: Value, *, axis: int, node: NodeInfo) -> Any:
    op = opreg.get_op(_ALONG_AN_AXIS[node.op_type])
    if node.opset >= 13 or axis == -1 or (x.type.has_rank and axis == x.type.rank - 1):
        return op(x, axis=axis)
    # Before opset 13, all the axes from this one on count as one.
    return ops.reshape_like(op(ops.onnx.flatten(x, axis=axis), axis=1), x)


_FAMILIES: list[tuple[dict[str, str], Callable[..., Any]]] = [
    (_PLAIN, plain),
    (_WITH_ATTRIBUTES, with_attributes),
    (_FOLDED, folded),
    (_ALONG_AN_AXIS, along_an_axis),
]
for _table, _adapter in _FAMILIES:
    for _name in _table:
        register_adapter(_name)(_adapter)


def _total(inputs: Sequence[Value]) -> tuple[Any, np.dtype]:
    """Return the sum of some tensors, before it is rounded, and their dtype."""
    dtype = opreg.rules.same_dtype(**{f"input {index}": x.type for index, x in enumerate(inputs)})
    return functools.reduce(ops.add, map(widened, inputs)), dtype


@register_adapter("Sum")
def sum_(*inputs: Value) -> Any:
    return as_dtype(*_total(inputs))


@register_adapter("Mean")
def mean(*inputs: Value) -> Any:
    total, dtype = _total(inputs)
    return as_dtype(total / len(inputs), dtype)


@register_adapter("Reciprocal")
def reciprocal(x: Value) -> Any:
    return 1 / x


@register_adapter("Erf")
def erf(x: Value) -> Any:
    if opreg.dtype_kind(x.dtype) == "float":
        return ops.erf(x)
    return ops.astype(ops.erf(ops.astype(x, dtype="float64")), dtype=x.dtype)


@register_adapter("Mod")
def mod(a: Value, b: Value, *, fmod: int) -> Any:
    return chosen("fmod", fmod, {0: ops.floor_mod, 1: ops.mod})(a, b)


@register_adapter("Pow")
def power(x: Value, y: Value) -> Any:
    if x.dtype == y.dtype:
        return ops.power(x, y)
    # An integer power wraps where one in floats saturates, so only a float keeps its dtype for a constant exponent.
    if opreg.dtype_kind(x.dtype) == "float" and y.is_constant and y.data is not None:
        with np.errstate(all="ignore"):
            if np.array_equal(exponent := y.data.astype(x.dtype), y.data):
                return ops.power(x, exponent)
    wide = "float64" if "float" in map(opreg.dtype_kind, (x.dtype, y.dtype)) else "int64"
    return ops.astype(ops.power(ops.astype(x, dtype=wide), ops.astype(y, dtype=wide)), dtype=x.dtype)


@register_adapter("IsInf")
def is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Any:
    if not (detect_negative or detect_positive):
        return ops.zeros_like(x, dtype="bool")
    if detect_negative and detect_positive:
        return ops.isinf(x)
    return ops.logical_and(ops.isinf(x), (ops.less if detect_negative else ops.greater)(x, 0))


@register_adapter("Clip")
def clip(x: Value, min: Any = None, max: Any = None) -> Any:
    """The bounds are attributes before opset 11, and inputs from then on."""
    return ops.clip(x, min=-math.inf if min is None else min, max=math.inf if max is None else max)


@register_adapter("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Any:
    return ops.onnx.prelu(x, slope)


@register_adapter("Softplus")
def softplus(x: Value) -> Any:
    return ops.nn.softplus(x, threshold=math.inf)


@register_adapter("Gelu")
def gelu(x: Value, *, approximate: str) -> Any:
    return chosen("approximate", approximate, {"none": ops.nn.gelu, "tanh": ops.nn.gelu_tanh})(x)
