"""Adapters for the loss operators."""

from typing import Any

import opreg_ops as ops
from opreg import Value
from opreg_onnx import register_adapter
from opreg_onnx.adapters.casts import as_dtype, widened


@register_adapter("NegativeLogLikelihoodLoss")
def negative_log_likelihood(*inputs: Value | None, reduction: Any, ignore_index: int = -(2**63)) -> Any:
    # ONNX ignores no class by default, and TVM's op always ignores one.
    return ops.nn.nll_loss(*inputs, reduction=reduction, ignore_index=ignore_index)


@register_adapter("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(scores: Value, labels: Value, weights: Value | None = None, **attributes: Any) -> Any:
    logarithms = ops.nn.log_softmax(widened(scores), axis=1)
    loss = negative_log_likelihood(logarithms, labels, None if weights is None else widened(weights), **attributes)
    return as_dtype(loss, scores.dtype), as_dtype(logarithms, scores.dtype)
