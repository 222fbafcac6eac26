"""Gradients of 2-D pooling."""

import opreg
import opreg_ops as ops
from opreg import Example, TensorType, Value, rules
from opreg_ops.helpers.dtypes import sum_dtype
from opreg_ops.helpers.formulas import from_layout, to_layout
from opreg_ops.helpers.sliding import cell_counts, convolve_transposed, per_cell
from opreg_ops.helpers.spatial import layout_of, pool_window, pooled_layout
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.helpers.window import Slide, Window

__all__ = ["avg_pool2d_backward", "max_pool2d_backward"]

_ARGUMENTS = {"output_grad": "The gradient of the pooled result, in `out_layout`.", "data": "What was pooled."}
_EXAMPLES = [
    Example(TensorType((2, 4, 3, 3), "float32"), TensorType((2, 4, 5, 6), "float32"), pool_size=3, strides=2, padding=1)
]


def _checked_grad(attrs: ops.nn.Pool2DAttrs, output_grad: Value, data: Value) -> Value:
    """Return the gradient in plain order, and in the dtype of sums."""
    rules.check_shape(output_grad.type, "output_grad", ops.nn.max_pool2d.infer(data.type, **attrs.field_values()).shape)
    dtype = rules.same_dtype(output_grad=output_grad.type, data=data.type)
    return from_layout(output_grad, pooled_layout(attrs)).astype(sum_dtype(dtype))


def _mirrors(kind: str) -> list[str]:
    relay = [f"relay.nn.{kind}_pool2d_grad", f"relay.attrs.{kind.title()}Pool2DAttrs"]
    return [f"relax.grad.{kind}_pool2d_backward", ops.nn.Pool2DAttrs.type_key, *relay]


@opreg.composite(
    "grad.max_pool2d_backward",
    attrs=ops.nn.Pool2DAttrs,
    arguments=_ARGUMENTS,
    mirrors=_mirrors("max"),
    examples=_EXAMPLES,
)
def max_pool2d_backward(attrs: ops.nn.Pool2DAttrs, output_grad: Value, data: Value) -> Value:
    """Give each window's gradient to its largest cell, the first in row-major order if several are equal."""
    grad = _checked_grad(attrs, output_grad, data)
    data = from_layout(data, layout_of(attrs.layout))
    _, largest = ops.onnx.max_pool(
        data,
        kernel_shape=attrs.pool_size,
        strides=attrs.strides,
        dilations=attrs.dilation,
        pads=attrs.padding,
        ceil_mode=attrs.ceil_mode,
        return_indices=True,
    )
    # One more cell takes the gradients of the windows that hold only padding, whose index is -1.
    zeros, count = ops.zeros.node(shape=(1 + data.type.size,), dtype=grad.dtype), grad.type.size
    totals = ops.scatter_elements(zeros, 1 + largest.reshape(count), grad.reshape(count), reduction="add")
    return to_layout(totals[1:].reshape(data.shape).astype(data.dtype), layout_of(attrs.layout))


@opreg.composite(
    "grad.avg_pool2d_backward",
    attrs=ops.nn.Pool2DAttrs,
    arguments=_ARGUMENTS,
    mirrors=_mirrors("avg"),
    examples=_EXAMPLES,
)
def avg_pool2d_backward(attrs: ops.nn.Pool2DAttrs, output_grad: Value, data: Value) -> Value:
    """Give each cell of a window that window's gradient, over the divisor that `nn.avg_pool2d` uses.

    With both `ceil_mode` and `count_include_pad`, TVM divides by the whole window's area instead, which is not the
    gradient of its own forward op.
    """
    grad = _checked_grad(attrs, output_grad, data)
    batch, channels, *sizes = layout_of(attrs.layout).unpack_shape(data.shape)
    window, positions = pool_window(attrs), grad.shape[2:]
    shares = per_cell(grad, cell_counts(window, sizes, begin=attrs.count_include_pad, end=attrs.count_include_pad))
    ones = ops.ones.node(shape=(1, 1, *window.kernel), dtype=grad.dtype)
    window = Window(tuple(map(Slide.resized, window.slides, positions, sizes)))
    totals = convolve_transposed(shares.reshape(batch * channels, 1, *positions), ones, window)
    return to_layout(totals.reshape(batch, channels, *sizes).astype(data.dtype), layout_of(attrs.layout))


set_pattern("out_elementwise_fusable", max_pool2d_backward, avg_pool2d_backward)
