"""Converters for elementwise ops, casts and activations."""

import math

from opreg import rules
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.writer import CONVERTERS, Call, Converter, converts, direct
from opreg_ops.helpers.dtypes import integer_range

# fmt: off
_SAME = {
    name: name.title() for name in [
        "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "cos", "cosh", "equal", "erf", "exp", "log",
        "sigmoid", "sign", "sin", "sinh", "sqrt", "tan", "tanh",
    ]
} | {
    "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "nn.relu": "Relu", "nn.gelu": "Gelu",
    "nn.leakyrelu": "LeakyRelu", "nn.selu": "Selu", "nn.softmax": "Softmax", "nn.log_softmax": "LogSoftmax",
}
_ORDERED = {
    "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "greater_equal": "GreaterOrEqual",
    "maximum": "Max", "minimum": "Min",
}
_MARKERS = [
    "annotation.cast_hint", "annotation.compiler_begin", "annotation.compiler_end", "annotation.on_device",
    "device_copy", "on_device",
]
# fmt: on


def _ordered(op_type: str) -> Converter:
    return lambda c, *inputs: c.op(op_type, *(x.numeric() for x in inputs))


def _logical(op_type: str) -> Converter:
    return lambda c, *inputs: c.op(op_type, *(x.astype("bool") for x in inputs))


def _bitwise(op_type: str) -> Converter:
    return lambda c, *inputs: c.op(op_type if c.dtype == bool else f"Bitwise{op_type}", *inputs)


def _rounding(op_type: str) -> Converter:
    return lambda c, x: x.to(op_type) if x.is_float else x


def _floats(x: Tensor) -> Tensor:
    return x if x.is_float else x.astype("float32")


CONVERTERS |= {name: direct(op_type) for name, op_type in _SAME.items()}
CONVERTERS |= {name: _ordered(op_type) for name, op_type in _ORDERED.items()}
CONVERTERS |= {f"logical_{name}": _logical(name.title()) for name in ("and", "or", "xor", "not")}
CONVERTERS |= {f"bitwise_{name}": _bitwise(name.title()) for name in ("and", "or", "xor", "not")}
CONVERTERS |= {name: _rounding(name.title()) for name in ("ceil", "floor", "round")}
CONVERTERS |= dict.fromkeys(_MARKERS, lambda c, x: x)
CONVERTERS |= {
    "astype": lambda c, x: x.astype(c.dtype),
    "reinterpret": lambda c, x: x.to("BitCast", to=c.dtype),
    "ewise_fma": lambda c, x1, x2, x3: x1.wide() * x2.wide() + x3.wide(),
    "isfinite": lambda c, x: _floats(x).to("Abs") < math.inf,
    "isinf": lambda c, x: _floats(x).to("IsInf"),
    "isnan": lambda c, x: _floats(x).to("IsNaN"),
    "negative": lambda c, x: 0 - x if x.dtype.kind == "u" else x.to("Neg"),
    "not_equal": lambda c, x1, x2: x1.to("Equal", x2).to("Not"),
    "rsqrt": lambda c, x: x.wide().to("Sqrt").to("Reciprocal"),
    "square": lambda c, x: x * x,
    "trunc": lambda c, x: c.op("Where", x < 0, x.to("Ceil"), x.to("Floor")) if x.is_float else x,
    "nn.dropout": lambda c, x: (x, c.filled(x.to("Shape"), 1, c.node.outputs[1].dtype)),
    "nn.gelu_tanh": direct("Gelu", approximate="tanh"),
    "nn.silu": lambda c, x: x * x.to("Sigmoid"),
}


@converts("where")
def where(c: Call, condition: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    # onnxruntime does not select among bools.
    return c.op("Where", condition.astype("bool"), *(x.numeric() for x in (x1, x2)))


@converts("mod")
def mod(c: Call, x1: Tensor, x2: Tensor) -> Tensor:
    # onnxruntime takes the fmod of integers in floating point.
    return x1.to("Mod", x2, fmod=1) if x1.is_float else x1 - x1 / x2 * x2


def _overshoots(remainder: Tensor, divisor: Tensor) -> Tensor:
    """Say where rounding a quotient toward zero has rounded it up."""
    return ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0))


@converts("floor_mod")
def floor_mod(c: Call, x1: Tensor, x2: Tensor) -> Tensor:
    if not x1.is_float:
        return x1.to("Mod", x2)
    remainder = mod(c, x1, x2)
    return c.op("Where", _overshoots(remainder, x2), remainder + x2, remainder)


@converts("floor_divide")
def floor_divide(c: Call, x1: Tensor, x2: Tensor) -> Tensor:
    if x1.is_float:
        return (x1.wide() / x2.wide()).to("Floor")
    return x1 / x2 - _overshoots(mod(c, x1, x2), x2).astype(x1.dtype)


@converts("clip")
def clip(c: Call, x: Tensor) -> Tensor:
    def bound(field: str) -> Tensor:
        value = getattr(c.attrs, field)
        if x.is_float or field in c.late or not rules.known(value):
            # An absent bound would be the largest finite number, and clip infinities.
            tensor: Tensor = c.scalar(field, x.dtype)
            return tensor
        low, high = integer_range(x.dtype)
        return c.builder.constant(min(max(value, low), high), x.dtype)

    return x.to("Clip", bound("min"), bound("max"))


@converts("nn.prelu")
def prelu(c: Call, x: Tensor, alpha: Tensor) -> Tensor:
    return x.to("PRelu", alpha.along(c.attrs.axis, x))


@converts("nn.bias_add")
def bias_add(c: Call, x: Tensor, bias: Tensor) -> Tensor:
    return x + bias.along(c.attrs.axis, x)


@converts("nn.softplus")
def softplus(c: Call, x: Tensor) -> Tensor:
    beta, threshold = c.attrs.beta, c.attrs.threshold
    # From 20 on, float32 cannot tell softplus from x.
    if beta == 1 and threshold >= (20 if x.dtype.itemsize <= 4 else 40):
        return x.to("Softplus")
    wide = x.wide()
    scaled = wide * beta
    return c.op("Where", scaled > threshold, wide, scaled.to("Softplus") / beta)
