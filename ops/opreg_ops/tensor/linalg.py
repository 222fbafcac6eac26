"""Products of vectors and matrices."""

import numpy as np

import opreg
from opreg import Attrs, TensorType, field, rules
from opreg_ops.helpers.products import product_shape
from opreg_ops.helpers.spatial import result_dtype
from opreg_ops.kernels import matmul as kernel
from opreg_ops.kernels.elementwise import elementwise

__all__ = ["MatmulAttrs", "matmul", "outer"]


class MatmulAttrs(Attrs, type_key="relax.attrs.MatmulAttrs"):
    """Attributes of a matrix product."""

    out_dtype: opreg.OptionalDType = field(default=None, doc="The result's dtype, or None for that of the inputs.")


def infer_matmul(attrs: MatmulAttrs, x1: TensorType, x2: TensorType) -> TensorType:
    dtype = result_dtype(attrs.out_dtype, x1=x1, x2=x2)
    return TensorType(product_shape(x1=x1, x2=x2), dtype)


@opreg.register_op("matmul", attrs=MatmulAttrs, infer=infer_matmul, mirrors=["relax.matmul", "relax.attrs.MatmulAttrs"])
def matmul(attrs: MatmulAttrs, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    """Multiply matrices, with NumPy's rules for vectors and batches.

    Integer sums are exact, and wrap if the result's dtype is too narrow. Narrow floats accumulate in float32.
    """
    return kernel.matrix_product(x1, x2, attrs.out_dtype)


def infer_outer(attrs: Attrs, x1: TensorType, x2: TensorType) -> TensorType:
    rules.check_rank(x1, "x1", 1)
    rules.check_rank(x2, "x2", 1)
    return TensorType(x1.shape + x2.shape, result_dtype(None, x1=x1, x2=x2))


@opreg.register_op("outer", infer=infer_outer, mirrors=["relax.outer"])
def outer(attrs: Attrs, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    """Return the matrix of `x1[i] * x2[j]` for two vectors."""
    return elementwise(np.multiply, x1[:, None], x2)
