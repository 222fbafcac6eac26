"""Loss functions."""

from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import widened
from opreg_ops.helpers.formulas import (
    along,
    indices,
    rounded_once,
    widen,
)
from opreg_ops.helpers.traits import set_pattern

__all__ = ["NLLLossAttrs", "cross_entropy_with_logits", "nll_loss"]


@opreg.composite("nn.cross_entropy_with_logits", mirrors=["relax.nn.cross_entropy_with_logits"])
def cross_entropy_with_logits(attrs: Attrs, predictions: Value, labels: Value) -> Value:
    """Return `-sum(predictions * labels)`, divided by the size of the first axis if there are two or more axes.

    Despite the name, no softmax is applied: the predictions are log-probabilities.
    """
    rules.check_dtype(predictions.type, "predictions", "float")
    rules.check_shape(labels.type, "labels", predictions.shape)
    dtype = rules.same_dtype(predictions=predictions.type, labels=labels.type)
    total = -ops.sum(widen(predictions) * widen(labels))
    return (total / predictions.shape[0] if predictions.ndim > 1 else total).astype(dtype)


class NLLLossAttrs(Attrs, type_key="relax.attrs.NLLLossAttrs"):
    """Attributes of the negative log-likelihood loss and its gradient."""

    reduction: Literal["none", "mean", "sum"] = field(
        default="mean", doc="Keep a loss for each target, divide their sum by that of their weights, or sum them."
    )
    ignore_index: int = field(default=-100, doc="A target of this value has no loss and no weight.")


ARGUMENTS = {
    "predictions": "Log-probabilities, (classes,) or (batch, classes, ...).",
    "targets": "The right classes, with the shape of the predictions less the axis of the classes.",
    "weights": "A weight for each class, 1 by default.",
}


def class_axis(rank: int) -> int:
    """Return the axis of the classes in predictions of this rank."""
    return min(rank - 1, 1)


def loss_shape(predictions: TensorType, targets: TensorType, weights: TensorType | None) -> tuple[DimLike, ...]:
    """Check the inputs of the loss, and return its shape before any reduction."""
    rules.check_dtype(predictions, "predictions", "float")
    rules.check_dtype(targets, "targets", "integer")
    rules.same_dtype(predictions=predictions, weights=weights)
    rules.check_rank(predictions, "predictions", at_least=1)
    axis = class_axis(predictions.rank)
    shape = predictions.shape[:axis] + predictions.shape[axis + 1 :]
    rules.check_shape(targets, "targets", shape)
    if weights is not None:
        rules.check_shape(weights, "weights", [predictions.shape[axis]])
    return shape


def counted_targets(
    attrs: NLLLossAttrs, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]:
    """Return a mask of the targets that are not ignored, their index in the predictions, and their weights."""
    axis = class_axis(predictions.ndim)
    counted = np.asarray(widened(targets) != attrs.ignore_index)
    chosen, classes = widened(targets)[counted], predictions.shape[axis]
    if (outside := (chosen < 0) | (chosen >= classes)).any():
        place = np.argwhere(counted)[outside.argmax()].tolist()
        raise opreg.DataIndexError(f"targets{place} is {chosen[outside][0]}, but there are {classes} classes")
    places = np.nonzero(counted) if targets.ndim else ()
    chosen = chosen.astype(np.intp)
    factors = np.ones(len(chosen), predictions.dtype) if weights is None else weights[chosen]
    return counted, (*places[:1], chosen, *places[1:]), widened(factors)


def loss_examples(*leading: TensorType) -> list[Example]:
    """Return valid calls of the loss, after any leading inputs."""
    predictions, weights = TensorType((2, 3, 2), "float32"), TensorType((3,), "float32")
    return [Example(*leading, predictions, np.array([[0, 2], [1, 0]]), weights, ignore_index=1)]


def infer_nll_loss(
    attrs: NLLLossAttrs, predictions: TensorType, targets: TensorType, weights: TensorType | None = None
) -> TensorType:
    shape = loss_shape(predictions, targets, weights)
    return TensorType(shape if attrs.reduction == "none" else (), predictions.dtype)


@opreg.register_op(
    "nn.nll_loss",
    attrs=NLLLossAttrs,
    infer=infer_nll_loss,
    arguments=ARGUMENTS,
    mirrors=["relax.nn.nll_loss", "relax.attrs.NLLLossAttrs", "relay.attrs.NLLLossAttrs"],
    examples=loss_examples,
)
def nll_loss(
    attrs: NLLLossAttrs, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the negated prediction for each target's class, times that class's weight. A mean of none is NaN."""
    counted, index, factors = counted_targets(attrs, predictions, targets, weights)
    losses = -widened(predictions[index]) * factors
    if attrs.reduction == "none":
        out = np.zeros(targets.shape, predictions.dtype)
        out[counted] = losses
        return out
    return np.asarray(losses.sum() / (factors.sum() if attrs.reduction == "mean" else 1)).astype(predictions.dtype)


@nll_loss.register_decomposition
@rounded_once
def _(attrs: NLLLossAttrs, predictions: Value, targets: Value, weights: Value | None = None) -> Value:
    axis, rank = class_axis(predictions.ndim), predictions.ndim
    classes = along(indices(predictions.shape[axis]), axis, rank)
    chosen = (ops.expand_dims(targets.astype("int64"), axis=axis) == classes) & (classes != attrs.ignore_index)
    factors = opreg.constant(1, predictions.dtype) if weights is None else along(weights, axis, rank)
    losses = ops.sum(ops.where(chosen, -predictions * factors, 0), axis=axis if attrs.reduction == "none" else None)
    return losses / ops.sum(ops.where(chosen, factors, 0)) if attrs.reduction == "mean" else losses


set_pattern("opaque", cross_entropy_with_logits)
set_pattern("out_elementwise_fusable", nll_loss)
