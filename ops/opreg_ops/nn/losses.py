"""Loss functions."""

from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import widened
from opreg_ops.helpers.formulas import rounded_once, widen
from opreg_ops.helpers.losses import (
    ARGUMENTS,
    check_targets,
    chosen_classes,
    class_axis,
    counted_targets,
    loss_examples,
    loss_shape,
)
from opreg_ops.helpers.traits import set_pattern, set_trait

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


def infer_nll_loss(
    attrs: NLLLossAttrs, predictions: TensorType, targets: TensorType, weights: TensorType | None = None
) -> TensorType:
    shape = loss_shape(predictions, targets, weights)
    return TensorType(shape if attrs.reduction == "none" else (), predictions.dtype)


@opreg.register_op(
    "nn.nll_loss",
    attrs=NLLLossAttrs,
    infer=infer_nll_loss,
    check_data=lambda attrs, predictions, targets, weights: check_targets(attrs.ignore_index, predictions, targets),
    arguments=ARGUMENTS,
    mirrors=["relax.nn.nll_loss", "relax.attrs.NLLLossAttrs", "relay.attrs.NLLLossAttrs"],
    examples=loss_examples,
)
def nll_loss(
    attrs: NLLLossAttrs, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the negated prediction for each target's class, times that class's weight. A mean of none is NaN."""
    counted, index, factors = counted_targets(attrs.ignore_index, predictions, targets, weights)
    losses = -widened(predictions[index]) * factors
    if attrs.reduction == "none":
        out = np.zeros(targets.shape, predictions.dtype)
        out[counted] = losses
        return out
    return np.asarray(losses.sum() / (factors.sum() if attrs.reduction == "mean" else 1)).astype(predictions.dtype)


@nll_loss.register_decomposition
@rounded_once
def _(attrs: NLLLossAttrs, predictions: Value, targets: Value, weights: Value | None = None) -> Value:
    chosen, factors = chosen_classes(attrs.ignore_index, predictions, targets, weights)
    axis = class_axis(predictions.ndim)
    losses = ops.sum(ops.where(chosen, -predictions * factors, 0), axis=axis if attrs.reduction == "none" else None)
    return losses / ops.sum(ops.where(chosen, factors, 0)) if attrs.reduction == "mean" else losses


set_pattern("opaque", cross_entropy_with_logits)
set_pattern("out_elementwise_fusable", nll_loss)
set_trait("checked_inputs", ("targets",), nll_loss)
