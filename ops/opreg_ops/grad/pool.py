"""Gradients of 2-D pooling."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Example, TensorType, Value, rules
from opreg_ops.helpers.dtypes import sum_dtype
from opreg_ops.helpers.formulas import from_layout, to_layout
from opreg_ops.helpers.sliding import argmax_pool, cell_counts, convolve_transposed, per_cell
from opreg_ops.helpers.spatial import layout_of, pool_window, pooled_layout
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.helpers.window import Slide, Window
from opreg_ops.kernels import pool as kernels

__all__ = ["avg_pool2d_backward", "max_pool2d_backward"]

_ARGUMENTS = {"output_grad": "The gradient of the pooled result, in `out_layout`.", "data": "What was pooled."}
_EXAMPLES = [
    Example(TensorType((2, 4, 3, 3), "float32"), TensorType((2, 4, 5, 6), "float32"), pool_size=3, strides=2, padding=1)
]


def _infer(attrs: ops.nn.Pool2DAttrs, output_grad: TensorType, data: TensorType) -> TensorType:
    rules.check_shape(output_grad, "output_grad", ops.nn.max_pool2d.infer(data, **attrs.field_values()).shape)
    return TensorType(data.shape, rules.same_dtype(output_grad=output_grad, data=data))


def _plain(attrs: ops.nn.Pool2DAttrs, output_grad: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pooled_layout(attrs).unpack(output_grad), layout_of(attrs.layout).unpack(data)


def _mirrors(kind: str) -> list[str]:
    relay = [f"relay.nn.{kind}_pool2d_grad", f"relay.attrs.{kind.title()}Pool2DAttrs"]
    return [f"relax.grad.{kind}_pool2d_backward", ops.nn.Pool2DAttrs.type_key, *relay]


@opreg.register_op(
    "grad.max_pool2d_backward",
    attrs=ops.nn.Pool2DAttrs,
    infer=_infer,
    arguments=_ARGUMENTS,
    mirrors=_mirrors("max"),
    examples=_EXAMPLES,
)
def max_pool2d_backward(attrs: ops.nn.Pool2DAttrs, output_grad: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Give each window's gradient to its largest cell, the first in row-major order if several are equal."""
    grad, data = _plain(attrs, output_grad, data)
    _, indices = kernels.argmax_pool(data, pool_window(attrs))
    return layout_of(attrs.layout).pack(kernels.scatter_add(grad, indices, data.shape[2:]).astype(data.dtype))


@max_pool2d_backward.register_decomposition
def _(attrs: ops.nn.Pool2DAttrs, output_grad: Value, data: Value) -> Value:
    grad = from_layout(output_grad, pooled_layout(attrs)).astype(sum_dtype(data.dtype))
    data = from_layout(data, layout_of(attrs.layout))
    batch, channels, height, width = data.shape
    rows = (batch, channels, grad.shape[2] * grad.shape[3])
    largest = argmax_pool(data, pool_window(attrs)).reshape(rows)
    # One more cell takes the gradients of the windows that hold only padding.
    zeros = ops.zeros.node(shape=(batch, channels, height * width + 1), dtype=grad.dtype)
    totals = ops.scatter_elements(zeros, largest, grad.reshape(rows), axis=2, reduction="add")
    return to_layout(totals[:, :, :-1].reshape(data.shape).astype(data.dtype), layout_of(attrs.layout))


@opreg.register_op(
    "grad.avg_pool2d_backward",
    attrs=ops.nn.Pool2DAttrs,
    infer=_infer,
    arguments=_ARGUMENTS,
    mirrors=_mirrors("avg"),
    examples=_EXAMPLES,
)
def avg_pool2d_backward(attrs: ops.nn.Pool2DAttrs, output_grad: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Give each cell of a window that window's gradient, over the divisor that `nn.avg_pool2d` uses.

    With both `ceil_mode` and `count_include_pad`, TVM divides by the whole window's area instead, which is not the
    gradient of its own forward op.
    """
    grad, data = _plain(attrs, output_grad, data)
    window, sizes, wide = pool_window(attrs), data.shape[2:], sum_dtype(data.dtype)
    counts = window.counts(sizes, begin=attrs.count_include_pad, end=attrs.count_include_pad)
    shares = kernels.mean(grad.astype(wide, copy=False), counts, wide)
    return layout_of(attrs.layout).pack(kernels.spread(shares, window, sizes).astype(data.dtype))


@avg_pool2d_backward.register_decomposition
def _(attrs: ops.nn.Pool2DAttrs, output_grad: Value, data: Value) -> Value:
    grad = from_layout(output_grad, pooled_layout(attrs)).astype(sum_dtype(data.dtype))
    batch, channels, *sizes = layout_of(attrs.layout).unpack_shape(data.shape)
    window, positions = pool_window(attrs), grad.shape[2:]
    shares = per_cell(grad, cell_counts(window, sizes, begin=attrs.count_include_pad, end=attrs.count_include_pad))
    ones = ops.ones.node(shape=(1, 1, *window.kernel), dtype=grad.dtype)
    window = Window(tuple(map(Slide.resized, window.slides, positions, sizes)))
    totals = convolve_transposed(shares.reshape(batch * channels, 1, *positions), ones, window)
    return to_layout(totals.reshape(batch, channels, *sizes).astype(data.dtype), layout_of(attrs.layout))


set_pattern("out_elementwise_fusable", max_pool2d_backward, avg_pool2d_backward)
