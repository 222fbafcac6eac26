"""ONNX's Det."""

import numpy as np

import opreg
from opreg import Attrs, TensorType, rules

__all__ = ["det"]


def infer_det(attrs: Attrs, x: TensorType) -> TensorType:
    rules.check_dtype(x, "x", "float")
    rules.check_rank(x, "x", at_least=2)
    rules.same_dim(x.shape[-2], x.shape[-1], "x's rows and columns")
    return TensorType(x.shape[:-2], x.dtype)


@opreg.register_op("onnx.det", infer=infer_det, mirrors=["onnx.Det"])
def det(attrs: Attrs, x: np.ndarray) -> np.ndarray:
    """Return the determinant of each square matrix in the last two axes."""
    return np.asarray(np.linalg.det(x.astype(np.float64))).astype(x.dtype)
