"""Gradients of the indexing ops."""

import numpy as np

import opreg
from opreg import Example, TensorType, rules
from opreg_ops.helpers.dtypes import working_dtype
from opreg_ops.kernels.index import scatter
from opreg_ops.tensor.gathering import TakeAttrs, infer_take, take

__all__ = ["take_backward"]


def infer_take_backward(attrs: TakeAttrs, output_grad: TensorType, x: TensorType, indices: TensorType) -> TensorType:
    rules.check_dtype(x, "x", "number")
    rules.same_dtype(output_grad=output_grad, x=x)
    rules.check_shape(output_grad, "output_grad", infer_take(attrs, x, indices).shape)
    return x


@opreg.register_op(
    "grad.take_backward",
    attrs=TakeAttrs,
    infer=infer_take_backward,
    arguments={"output_grad": "The gradient of take's result.", "x": "Take's input, of which only the type is read."},
    mirrors=["relax.grad.take_backward", "relax.attrs.TakeAttrs"],
    examples=[Example(TensorType((2, 3), "float32"), TensorType((2, 8), "float32"), TensorType((3,), "int64"), axis=1)],
)
def take_backward(attrs: TakeAttrs, output_grad: np.ndarray, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Add each element of the gradient into the place that take read it from."""
    # Taking from the places themselves follows every mode. As floats they can also come back NaN, for no place.
    places = take.compute(attrs, np.arange(x.size, dtype=np.float64).reshape(x.shape), indices)
    read = ~np.isnan(places)
    dtype = working_dtype(x.dtype)
    totals = scatter(np.zeros(x.size, dtype), places[read].astype(np.int64), 1, output_grad[read].astype(dtype), "add")
    return totals.reshape(x.shape).astype(x.dtype, copy=False)
