"""Adapters for the loss operators."""

from typing import Any

import opreg_ops as ops
from opreg import Value
from opreg_onnx import register_adapter
from opreg_ops.helpers.formulas import widen


@register_adapter("NegativeLogLikelihoodLoss")
def negative_log_likelihood(*inputs: Value | None, ignore_index: int = -(2**63), **attributes: Any) -> Value:
    # ONNX ignores no class by default, and TVM's op always ignores one.
    return ops.nn.nll_loss(*inputs, ignore_index=ignore_index, **attributes)


@register_adapter("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Value, labels: Value, weights: Value | None = None, **attributes: Any
) -> tuple[Value, ...]:
    logarithms = ops.nn.log_softmax(widen(scores), axis=1)
    loss = negative_log_likelihood(logarithms, labels, None if weights is None else widen(weights), **attributes)
    return loss.astype(scores.dtype), logarithms.astype(scores.dtype)
