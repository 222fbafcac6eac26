"""Adapters for the loss operators."""

from typing import Any

import opreg_ops as ops
from opreg import Value
from opreg_onnx import register_adapter


@register_adapter("NegativeLogLikelihoodLoss")
def negative_log_likelihood(*inputs: Value | None, reduction: Any, ignore_index: int = -(2**63)) -> Any:
    # ONNX ignores no class by default, and TVM's op always ignores one.
    return ops.nn.nll_loss(*inputs, reduction=reduction, ignore_index=ignore_index)


@register_adapter("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(scores: Value, *others: Value | None, **attributes: Any) -> Any:
    log_probabilities = ops.nn.log_softmax(scores, axis=1)
    return negative_log_likelihood(log_probabilities, *others, **attributes), log_probabilities
