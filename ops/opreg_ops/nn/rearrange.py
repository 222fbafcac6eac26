"""Ops that move elements between the batch, channel and spatial axes."""

import math

import numpy as np

import opreg
from opreg import Attrs, TensorType, rules

__all__ = ["batch_flatten"]


def infer_batch_flatten(attrs: Attrs, data: TensorType) -> TensorType:
    rules.check_rank(data, "data", at_least=1)
    result = TensorType((data.shape[0], opreg.dim_product(data.shape[1:])), data.dtype)
    return rules.move_contents(result, np.ravel, data)


@opreg.register_op("nn.batch_flatten", infer=infer_batch_flatten, mirrors=["relax.nn.batch_flatten"])
def batch_flatten(attrs: Attrs, data: np.ndarray) -> np.ndarray:
    """Merge all axes but the first."""
    return data.reshape(len(data), math.prod(data.shape[1:]))
