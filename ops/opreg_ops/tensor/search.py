"""Ops that find elements."""

import numpy as np

import opreg
from opreg import Attrs, TensorType

__all__ = ["nonzero"]


def infer_nonzero(attrs: Attrs, x: TensorType) -> TensorType:
    return TensorType((max(x.rank, 1), opreg.unknown_dim(at_most=x.size)), "int64")


@opreg.register_op("nonzero", infer=infer_nonzero, mirrors=["relax.nonzero"])
def nonzero(attrs: Attrs, x: np.ndarray) -> np.ndarray:
    """Return the indices of the elements that are not 0, a row for each axis. A scalar counts as a vector of one."""
    return np.array(np.nonzero(np.atleast_1d(x)), "int64")
