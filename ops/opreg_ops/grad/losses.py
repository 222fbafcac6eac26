"""Gradients of loss functions."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import TensorType, Value, rules
from opreg_ops.helpers.dtypes import widened
from opreg_ops.helpers.formulas import rounded_once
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

__all__ = ["nll_loss_backward"]


def infer_nll_loss_backward(
    attrs: ops.nn.NLLLossAttrs,
    output_grad: TensorType,
    predictions: TensorType,
    targets: TensorType,
    weights: TensorType | None = None,
) -> TensorType:
    rules.check_broadcasts_to(output_grad.shape, loss_shape(predictions, targets, weights), "output_grad")
    rules.same_dtype(output_grad=output_grad, predictions=predictions)
    return predictions


@opreg.register_op(
    "grad.nll_loss_backward",
    attrs=ops.nn.NLLLossAttrs,
    infer=infer_nll_loss_backward,
    check_data=lambda attrs, output_grad, *others: check_targets(attrs.ignore_index, *others[:2]),
    arguments={"output_grad": "The gradient at the loss. It broadcasts to the targets.", **ARGUMENTS},
    mirrors=["relax.grad.nll_loss_backward", "relax.attrs.NLLLossAttrs"],
    examples=lambda: loss_examples(TensorType((), "float32")),
)
def nll_loss_backward(
    attrs: ops.nn.NLLLossAttrs,
    output_grad: np.ndarray,
    predictions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the gradient of nn.nll_loss at its predictions."""
    counted, index, factors = counted_targets(attrs.ignore_index, predictions, targets, weights)
    gradients = -widened(np.broadcast_to(output_grad, targets.shape)[counted]) * factors
    out = np.zeros(predictions.shape, predictions.dtype)
    out[index] = gradients / factors.sum() if attrs.reduction == "mean" else gradients
    return out


@nll_loss_backward.register_decomposition
@rounded_once
def _(
    attrs: ops.nn.NLLLossAttrs, output_grad: Value, predictions: Value, targets: Value, weights: Value | None = None
) -> Value:
    chosen, factors = chosen_classes(attrs.ignore_index, predictions, targets, weights)
    incoming = ops.expand_dims(ops.broadcast_to(output_grad, shape=targets.shape), axis=class_axis(predictions.ndim))
    gradients = -incoming * factors
    if attrs.reduction == "mean":
        gradients = gradients / ops.sum(ops.where(chosen, factors, 0))
    return ops.where(chosen, gradients, 0)


set_pattern("opaque", nll_loss_backward)
set_trait("checked_inputs", ("targets",), nll_loss_backward)
