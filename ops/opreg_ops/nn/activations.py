"""Activation functions, softmax and dropout."""

import math
from functools import partial

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import working_dtype
from opreg_ops.helpers.formulas import rounded_once
from opreg_ops.helpers.unary import unary_op
from opreg_ops.kernels import special
from opreg_ops.kernels.axes import along
from opreg_ops.kernels.elementwise import ONE_PASS, elementwise, fast_maximum, fast_minimum, scale_negatives

# fmt: off
__all__ = [
    "DropoutAttrs", "LeakyReluAttrs", "PReluAttrs", "SoftmaxAttrs", "SoftplusAttrs", "dropout", "gelu", "gelu_tanh",
    "leakyrelu", "log_softmax", "prelu", "relu", "selu", "silu", "softmax", "softplus",
]
# fmt: on


def _relu(x: np.ndarray, out: np.ndarray) -> None:
    fast_maximum(x, 0, out=out)


def _selu(x: np.ndarray, out: np.ndarray) -> None:
    np.expm1(fast_minimum(x, 0, out=out), out=out)
    out *= 1.6732632423543772
    out += fast_maximum(x, 0)
    out *= 1.0507009873554805


def _silu(x: np.ndarray, out: np.ndarray) -> None:
    np.exp(np.negative(x, out=out), out=out)
    out += 1
    np.divide(x, out, out=out)


relu = unary_op(
    "nn.relu",
    "Return `max(x, 0)`. NaN stays NaN.",
    partial(elementwise, _relu, size=ONE_PASS),
    ("real",),
    lambda dim: opreg.dim_max(dim, 0),
)
gelu = unary_op("nn.gelu", "Return `x * (1 + erf(x / sqrt(2))) / 2`.", special.gelu)
gelu_tanh = unary_op(
    "nn.gelu_tanh", "Return `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`.", special.gelu_tanh
)
selu = unary_op(
    "nn.selu",
    "Return about 1.0507 times: x if it is positive, or else `1.6733 * (exp(x) - 1)`.",
    partial(elementwise, _selu),
)
silu = unary_op("nn.silu", "Return `x * sigmoid(x)`, also called swish.", partial(elementwise, _silu))


def infer_float(attrs: Attrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float")
    return data


class LeakyReluAttrs(Attrs, type_key="relax.attrs.LeakyReluAttrs"):
    """Attributes of leaky ReLU."""

    alpha: float = field(default=0.01, gt=-math.inf, lt=math.inf, doc="The slope below zero.")


@opreg.register_op(
    "nn.leakyrelu",
    attrs=LeakyReluAttrs,
    infer=infer_float,
    mirrors=["relax.nn.leakyrelu", "relax.attrs.LeakyReluAttrs", "relay.nn.leaky_relu", "relay.attrs.LeakyReluAttrs"],
    unknown_rank=True,
)
def leakyrelu(attrs: LeakyReluAttrs, data: np.ndarray) -> np.ndarray:
    """Multiply the negative elements by alpha."""
    return elementwise(scale_negatives, data, np.array(attrs.alpha, working_dtype(data.dtype)))


class PReluAttrs(Attrs, type_key="relax.attrs.PReluAttrs"):
    """Attributes of parametric ReLU."""

    axis: int = field(default=1, doc="The axis of the channels, each of which has a slope.")


def infer_prelu(attrs: PReluAttrs, data: TensorType, alpha: TensorType) -> TensorType:
    rules.same_dtype(data=data, alpha=alpha)
    rules.check_rank(alpha, "alpha", 1)
    rules.check_broadcasts_to(alpha.shape, [data.shape[rules.axis(attrs.axis, data.rank)]], "alpha")
    return infer_float(attrs, data)


@opreg.register_op(
    "nn.prelu",
    attrs=PReluAttrs,
    infer=infer_prelu,
    arguments={"alpha": "A vector with a slope for each channel, or one for all."},
    mirrors=["relax.nn.prelu", "relax.attrs.PReluAttrs", "relay.attrs.PReluAttrs"],
)
def prelu(attrs: PReluAttrs, data: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Multiply the negative elements by their channel's slope."""
    return elementwise(scale_negatives, data, along(alpha, attrs.axis, data.ndim))


class SoftplusAttrs(Attrs, type_key="relax.attrs.SoftplusAttrs"):
    """Attributes of softplus."""

    beta: float = field(default=1.0, gt=-math.inf, lt=math.inf, doc="How sharp the bend is. It cannot be 0.")
    threshold: float = field(default=20.0, ge=-math.inf, doc="Where `beta * x` is above this, the result is x itself.")

    def __attrs_post_init__(self) -> None:
        if self.beta == 0:
            raise opreg.InvalidValueError("beta is a divisor, so it cannot be 0")


@opreg.register_op(
    "nn.softplus",
    attrs=SoftplusAttrs,
    infer=infer_float,
    mirrors=["relax.nn.softplus", "relax.attrs.SoftplusAttrs"],
    unknown_rank=True,
)
def softplus(attrs: SoftplusAttrs, data: np.ndarray) -> np.ndarray:
    """Return `log(1 + exp(beta * x)) / beta`, without overflow."""

    def function(x: np.ndarray, out: np.ndarray) -> None:
        scaled = x * attrs.beta
        np.log1p(np.exp(-np.abs(scaled)), out=out)
        out += fast_maximum(scaled, 0)
        out /= attrs.beta
        np.copyto(out, x, where=scaled > attrs.threshold)

    return elementwise(function, data)


class SoftmaxAttrs(Attrs, type_key="relax.attrs.SoftmaxAttrs"):
    """Attributes of softmax and its logarithm."""

    axis: int = field(default=-1, doc="The axis along which the probabilities sum to 1.")


def infer_softmax(attrs: SoftmaxAttrs, data: TensorType) -> TensorType:
    rules.axis(attrs.axis, data.rank)
    return infer_float(attrs, data)


_SOFTMAX = ["relax.attrs.SoftmaxAttrs", "relay.attrs.SoftmaxAttrs"]


@opreg.register_op(
    "nn.softmax",
    attrs=SoftmaxAttrs,
    infer=infer_softmax,
    mirrors=["relax.nn.softmax", "relay.nn.fast_softmax", *_SOFTMAX],
)
def softmax(attrs: SoftmaxAttrs, data: np.ndarray) -> np.ndarray:
    """Return `exp(x) / sum(exp(x))` along an axis, without overflow."""
    return special.softmax(data, attrs.axis)


@softmax.register_decomposition
@rounded_once
def _(attrs: SoftmaxAttrs, data: Value) -> Value:
    powers = ops.exp(data - ops.max(data, axis=attrs.axis, keepdims=True))
    return powers / ops.sum(powers, axis=attrs.axis, keepdims=True)


@opreg.register_op(
    "nn.log_softmax", attrs=SoftmaxAttrs, infer=infer_softmax, mirrors=["relax.nn.log_softmax", *_SOFTMAX]
)
def log_softmax(attrs: SoftmaxAttrs, data: np.ndarray) -> np.ndarray:
    """Return `x - log(sum(exp(x)))` along an axis, without overflow."""
    return special.log_softmax(data, attrs.axis)


class DropoutAttrs(Attrs, type_key="relax.attrs.DropoutAttrs"):
    """Attributes of dropout."""

    rate: float = field(default=0.5, ge=0, le=1, doc="The share that training would drop. Inference drops nothing.")


def infer_dropout(attrs: DropoutAttrs, data: TensorType) -> tuple[TensorType, TensorType]:
    rules.check_dtype(data, "data", "real")
    return data, data


@opreg.register_op(
    "nn.dropout",
    attrs=DropoutAttrs,
    infer=infer_dropout,
    mirrors=["relax.nn.dropout", "relax.attrs.DropoutAttrs", "relay.attrs.DropoutAttrs"],
    siblings={"onnx.dropout": "can drop elements, and gives a bool mask"},
    unknown_rank=True,
)
def dropout(attrs: DropoutAttrs, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the data and a mask of ones: dropout at inference, which is all that TVM runs."""
    return data, np.broadcast_to(np.ones((), data.dtype), data.shape)
