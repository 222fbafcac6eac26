"""Gradients of loss functions."""

import numpy as np

import opreg
from opreg import TensorType, rules
from opreg_ops.helpers.dtypes import widened
from opreg_ops.nn.losses import ARGUMENTS, NLLLossAttrs, counted_targets, loss_examples, loss_shape

__all__ = ["nll_loss_backward"]


def infer_nll_loss_backward(
    attrs: NLLLossAttrs,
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
    attrs=NLLLossAttrs,
    infer=infer_nll_loss_backward,
    arguments={"output_grad": "The gradient at the loss. It broadcasts to the targets.", **ARGUMENTS},
    mirrors=["relax.grad.nll_loss_backward", "relax.attrs.NLLLossAttrs"],
    examples=lambda: loss_examples(TensorType((), "float32")),
)
def nll_loss_backward(
    attrs: NLLLossAttrs,
    output_grad: np.ndarray,
    predictions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the gradient of nn.nll_loss at its predictions."""
    counted, index, factors = counted_targets(attrs, predictions, targets, weights)
    gradients = -widened(np.broadcast_to(output_grad, targets.shape)[counted]) * factors
    out = np.zeros(predictions.shape, predictions.dtype)
    out[index] = gradients / factors.sum() if attrs.reduction == "mean" else gradients
    return out
