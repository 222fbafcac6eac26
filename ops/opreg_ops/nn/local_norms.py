"""Layers that divide by a sum of squares."""

import math

import numpy as np

import opreg
from opreg import Attrs, OptionalSeveral, TensorType, field, rules
from opreg_ops.kernels.dtypes import widened
from opreg_ops.kernels.reduce import total

__all__ = ["L2NormalizeAttrs", "LRNAttrs", "l2_normalize", "lrn"]


class LRNAttrs(Attrs, type_key="relay.attrs.LRNAttrs"):
    """Attributes of local response normalisation."""

    size: int = field(default=5, ge=1, doc="How many channels a window spans. An even one reaches further ahead.")
    axis: int = field(default=1, doc="The axis of the channels.")
    bias: float = field(default=2.0, gt=-math.inf, lt=math.inf, doc="Added to the scaled sum of squares.")
    alpha: float = field(default=1e-4, gt=-math.inf, lt=math.inf, doc="The factor on the mean of the squares.")
    beta: float = field(default=0.75, gt=-math.inf, lt=math.inf, doc="The power to which the divisor is raised.")


def infer_lrn(attrs: LRNAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float")
    rules.axis(attrs.axis, data.rank)
    return data


@opreg.register_op("nn.lrn", attrs=LRNAttrs, infer=infer_lrn, mirrors=["relay.nn.lrn", "relay.attrs.LRNAttrs"])
def lrn(attrs: LRNAttrs, data: np.ndarray) -> np.ndarray:
    """Return `data / (bias + alpha / size * s) ** beta`, where s sums the squares in a window of channels."""
    wide = np.moveaxis(widened(data), attrs.axis, 0)
    squares = np.square(wide)
    sums = squares.copy(order="K")
    for step in range(1, min(attrs.size // 2 + 1, len(wide))):
        sums[:-step] += squares[step:]
        if 2 * step < attrs.size:
            sums[step:] += squares[:-step]
    sums *= attrs.alpha / attrs.size
    sums += attrs.bias
    np.divide(wide, np.power(sums, attrs.beta, out=sums), out=sums)
    return np.asarray(np.moveaxis(sums, 0, attrs.axis), data.dtype)


class L2NormalizeAttrs(Attrs, type_key="relay.attrs.L2NormalizeAttrs"):
    """Attributes of L2 normalisation."""

    eps: float = field(ge=0, lt=math.inf, doc="A floor on the sum of squares.")
    axis: OptionalSeveral[int] = field(default=None, doc="The axes to sum over, or None for all.")


def infer_l2_normalize(attrs: L2NormalizeAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float")
    rules.axes(attrs.axis, data.rank)
    return data


@opreg.register_op(
    "nn.l2_normalize",
    attrs=L2NormalizeAttrs,
    infer=infer_l2_normalize,
    mirrors=["relay.nn.l2_normalize", "relay.attrs.L2NormalizeAttrs"],
)
def l2_normalize(attrs: L2NormalizeAttrs, data: np.ndarray) -> np.ndarray:
    """Return `data / sqrt(max(sum(data**2), eps))`, with the sum taken over some axes."""
    wide = widened(data)
    squares = total(wide, rules.axes(attrs.axis, data.ndim), squares=True)
    return np.asarray(wide / np.sqrt(np.maximum(squares, attrs.eps)), data.dtype)
