"""ONNX's elementwise operators that have no counterpart among TVM's."""

import math
from collections.abc import Callable
from typing import Any, Literal, ParamSpec

import numpy as np

import opreg
from opreg import Attrs, TensorType, field, rules
from opreg_ops.helpers.dtypes import cast, widened
from opreg_ops.kernels.elementwise import elementwise, scale_negatives

# fmt: off
__all__ = [
    "AlphaAttrs", "BitShiftAttrs", "HardSigmoidAttrs", "HardmaxAttrs", "SeluAttrs", "ShrinkAttrs", "bit_shift", "celu",
    "elu", "expm1", "hard_sigmoid", "hard_swish", "hardmax", "log1p", "mish", "prelu", "selu", "shrink", "softsign",
    "swish", "thresholded_relu",
]
# fmt: on

P = ParamSpec("P")


def _number(default: float, doc: str) -> Any:
    return field(default=default, gt=-math.inf, lt=math.inf, doc=doc)


class AlphaAttrs(Attrs):
    """Attributes of an activation with one parameter."""

    alpha: float = _number(1.0, "The parameter in the op's formula.")


class SeluAttrs(Attrs):
    """Attributes of onnx.selu."""

    alpha: float = _number(1.6732631921768188, "The scale of the negative side.")
    gamma: float = _number(1.0507010221481323, "The scale of the whole result.")


class HardSigmoidAttrs(Attrs):
    """Attributes of onnx.hard_sigmoid."""

    alpha: float = _number(0.2, "The slope.")
    beta: float = _number(0.5, "The value at 0.")


class ShrinkAttrs(Attrs):
    """Attributes of onnx.shrink."""

    bias: float = _number(0.0, "How far the elements that are kept move toward 0.")
    lambd: float = _number(0.5, "Elements of at most this magnitude become 0.")


def _activation(
    name: str, schema: Callable[P, Attrs], doc: str, function: Callable[..., object], dtypes: str = "float"
) -> "opreg.Op[P]":
    def infer(attrs: Attrs, x: TensorType) -> TensorType:
        rules.check_dtype(x, "x", dtypes)
        return x

    mirror = f"onnx.{name.title().replace('_', '').replace('1P', '1p')}"

    @opreg.register_op(f"onnx.{name}", attrs=schema, infer=infer, doc=doc, mirrors=[mirror], unknown_rank=True)
    def compute(attrs: Attrs, x: np.ndarray) -> np.ndarray:
        values = attrs.field_values()
        return elementwise(lambda block, out: function(block, out, **values), x)

    return compute


def _elu(x: np.ndarray, out: np.ndarray, alpha: float, gamma: float = 1.0, width: float = 1.0) -> None:
    np.expm1(np.divide(np.minimum(x, 0, out=out), width, out=out), out=out)
    out *= alpha
    out += np.maximum(x, 0)
    out *= gamma


def _celu(x: np.ndarray, out: np.ndarray, alpha: float) -> None:
    _elu(x, out, alpha, width=alpha)


def _hard_sigmoid(x: np.ndarray, out: np.ndarray, alpha: float, beta: float) -> None:
    np.add(np.multiply(x, alpha, out=out), beta, out=out).clip(0, 1, out=out)


def _hard_swish(x: np.ndarray, out: np.ndarray) -> None:
    _hard_sigmoid(x, out, 1 / 6, 0.5)
    out *= x


def _mish(x: np.ndarray, out: np.ndarray) -> None:
    np.multiply(x, np.tanh(np.log1p(np.exp(x))), out=out)


def _shrink(x: np.ndarray, out: np.ndarray, bias: float, lambd: float) -> None:
    out[...] = cast(np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)), out.dtype)


def _softsign(x: np.ndarray, out: np.ndarray) -> None:
    np.divide(x, 1 + np.abs(x), out=out)


def _swish(x: np.ndarray, out: np.ndarray, alpha: float) -> None:
    np.divide(x, 1 + np.exp(-alpha * x), out=out)


def _thresholded(x: np.ndarray, out: np.ndarray, alpha: float) -> None:
    out[...] = np.where(x > alpha, x, 0)


celu = _activation("celu", AlphaAttrs, "Return x if it is positive, or else `alpha * (exp(x / alpha) - 1)`.", _celu)
elu = _activation("elu", AlphaAttrs, "Return x if it is positive, or else `alpha * (exp(x) - 1)`.", _elu)
expm1 = _activation("expm1", Attrs, "Return `exp(x) - 1`, accurately near 0.", np.expm1)
hard_sigmoid = _activation("hard_sigmoid", HardSigmoidAttrs, "Clip `alpha * x + beta` to [0, 1].", _hard_sigmoid)
hard_swish = _activation("hard_swish", Attrs, "Return `x * clip(x / 6 + 0.5, 0, 1)`.", _hard_swish)
log1p = _activation("log1p", Attrs, "Return `log(1 + x)`, accurately near 0.", np.log1p)
mish = _activation("mish", Attrs, "Return `x * tanh(log(1 + exp(x)))`.", _mish)
selu = _activation("selu", SeluAttrs, "Return gamma times: x if it is positive, or else `alpha * (exp(x) - 1)`.", _elu)
shrink = _activation("shrink", ShrinkAttrs, "Zero the small elements, and move the others toward 0.", _shrink, "real")
softsign = _activation("softsign", Attrs, "Return `x / (1 + abs(x))`.", _softsign)
swish = _activation("swish", AlphaAttrs, "Return `x * sigmoid(alpha * x)`.", _swish)
thresholded_relu = _activation("thresholded_relu", AlphaAttrs, "Zero the elements not above alpha.", _thresholded)


def infer_prelu(attrs: Attrs, x: TensorType, slope: TensorType) -> TensorType:
    rules.same_dtype(x=x, slope=slope)
    rules.check_dtype(x, "x", "real")
    rules.check_broadcasts_to(slope.shape, x.shape, "slope")
    return x


@opreg.register_op("onnx.prelu", infer=infer_prelu, mirrors=["onnx.PRelu"])
def prelu(attrs: Attrs, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Multiply the negative elements by slopes that broadcast as in NumPy."""
    return elementwise(scale_negatives, x, slope)


class HardmaxAttrs(Attrs):
    """Attributes of onnx.hardmax."""

    axis: int = field(default=-1, doc="The axis along which one element is marked.")


def infer_hardmax(attrs: HardmaxAttrs, x: TensorType) -> TensorType:
    rules.check_dtype(x, "x", "float")
    rules.axis(attrs.axis, x.rank)
    return x


@opreg.register_op("onnx.hardmax", attrs=HardmaxAttrs, infer=infer_hardmax, mirrors=["onnx.Hardmax"])
def hardmax(attrs: HardmaxAttrs, x: np.ndarray) -> np.ndarray:
    """Return 1 at the first of the largest elements along an axis, and 0 elsewhere."""
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, widened(x).argmax(attrs.axis, keepdims=True), 1, attrs.axis)
    return result


class BitShiftAttrs(Attrs):
    """Attributes of onnx.bit_shift."""

    direction: Literal["LEFT", "RIGHT"] = field(doc="Where the bits move. To the right the sign is kept.")


def infer_bit_shift(attrs: BitShiftAttrs, x: TensorType, y: TensorType) -> TensorType:
    rules.check_dtype(x, "x", "integer")
    return TensorType(rules.broadcast_shapes(x.shape, y.shape), rules.same_dtype(x=x, y=y))


@opreg.register_op("onnx.bit_shift", attrs=BitShiftAttrs, infer=infer_bit_shift, mirrors=["onnx.BitShift"])
def bit_shift(attrs: BitShiftAttrs, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Shift x by y bits. A negative shift moves every bit out, as one by the dtype's width or more does."""
    return elementwise(np.left_shift if attrs.direction == "LEFT" else np.right_shift, x, y)
