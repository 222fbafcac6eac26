"""Gradients of the indexing ops."""

import opreg
import opreg_ops as ops
from opreg import Example, TensorType, Value, rules
from opreg_ops.helpers import formulas
from opreg_ops.helpers.dtypes import working_dtype
from opreg_ops.helpers.formulas import widen
from opreg_ops.helpers.traits import set_pattern

__all__ = ["take_backward"]


@opreg.composite(
    "grad.take_backward",
    attrs=ops.TakeAttrs,
    arguments={"output_grad": "The gradient of take's result.", "x": "Take's input, of which only the type is read."},
    mirrors=["relax.grad.take_backward", "relax.attrs.TakeAttrs"],
    examples=[Example(TensorType((2, 3), "float32"), TensorType((2, 8), "float32"), TensorType((3,), "int64"), axis=1)],
)
def take_backward(attrs: ops.TakeAttrs, output_grad: Value, x: Value, indices: Value) -> Value:
    """Add each element of the gradient into the place that take read it from."""
    rules.check_dtype(x.type, "x", "number")
    rules.same_dtype(output_grad=output_grad.type, x=x.type)
    size, fields = x.type.size, attrs.field_values()
    rules.check_shape(output_grad.type, "output_grad", ops.take.infer(x.type, indices.type, **fields).shape)
    # Taking from the places themselves follows every mode.
    places = formulas.indices(size).reshape(x.shape)
    if attrs.mode == "nan":
        read = ops.take(places.astype("float64"), indices, **fields)
        read = ops.where(ops.isnan(read), formulas.scalar(size, "float64"), read).astype("int64")
    else:
        read = ops.take(places, indices, **fields)
    # One more place takes the gradients of what was read from nowhere.
    zeros, count = ops.zeros.node(shape=(size + 1,), dtype=working_dtype(x.dtype)), read.type.size
    totals = ops.scatter_elements(zeros, read.reshape(count), widen(output_grad).reshape(count), reduction="add")
    return totals[:-1].reshape(x.shape).astype(x.dtype)


set_pattern("opaque", take_backward)
