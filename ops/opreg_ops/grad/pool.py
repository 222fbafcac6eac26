"""Gradients of 2-D pooling."""

import numpy as np

import opreg
from opreg import Example, TensorType, rules
from opreg_ops.helpers.dtypes import sum_dtype
from opreg_ops.helpers.spatial import layout_of
from opreg_ops.kernels import pool as kernels
from opreg_ops.nn.pool import Pool2DAttrs, infer_pool, pool_window

__all__ = ["avg_pool2d_backward", "max_pool2d_backward"]

_ARGUMENTS = {"output_grad": "The gradient of the pooled result, in `out_layout`.", "data": "What was pooled."}
_EXAMPLES = [
    Example(TensorType((2, 4, 3, 3), "float32"), TensorType((2, 4, 5, 6), "float32"), pool_size=3, strides=2, padding=1)
]


def _infer(attrs: Pool2DAttrs, output_grad: TensorType, data: TensorType) -> TensorType:
    rules.check_shape(output_grad, "output_grad", infer_pool(attrs, data).shape)
    return TensorType(data.shape, rules.same_dtype(output_grad=output_grad, data=data))


def _plain(attrs: Pool2DAttrs, output_grad: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return layout_of(attrs.out_layout or attrs.layout).unpack(output_grad), layout_of(attrs.layout).unpack(data)


def _mirrors(kind: str) -> list[str]:
    relay = [f"relay.nn.{kind}_pool2d_grad", f"relay.attrs.{kind.title()}Pool2DAttrs"]
    return [f"relax.grad.{kind}_pool2d_backward", Pool2DAttrs.type_key, *relay]


@opreg.register_op(
    "grad.max_pool2d_backward",
    attrs=Pool2DAttrs,
    infer=_infer,
    arguments=_ARGUMENTS,
    mirrors=_mirrors("max"),
    examples=_EXAMPLES,
)
def max_pool2d_backward(attrs: Pool2DAttrs, output_grad: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Give each window's gradient to its largest cell, the first in row-major order if several are equal."""
    grad, data = _plain(attrs, output_grad, data)
    _, indices = kernels.argmax_pool(data, pool_window(attrs))
    return layout_of(attrs.layout).pack(kernels.scatter_add(grad, indices, data.shape[2:]).astype(data.dtype))


@opreg.register_op(
    "grad.avg_pool2d_backward",
    attrs=Pool2DAttrs,
    infer=_infer,
    arguments=_ARGUMENTS,
    mirrors=_mirrors("avg"),
    examples=_EXAMPLES,
)
def avg_pool2d_backward(attrs: Pool2DAttrs, output_grad: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Give each cell of a window that window's gradient, over the divisor that `nn.avg_pool2d` uses.

    With both `ceil_mode` and `count_include_pad`, TVM divides by the whole window's area instead, which is not the
    gradient of its own forward op.
    """
    grad, data = _plain(attrs, output_grad, data)
    window, sizes, wide = pool_window(attrs), data.shape[2:], sum_dtype(data.dtype)
    counts = window.counts(sizes, begin=attrs.count_include_pad, end=attrs.count_include_pad)
    shares = kernels.mean(grad.astype(wide, copy=False), counts, wide)
    return layout_of(attrs.layout).pack(kernels.spread(shares, window, sizes).astype(data.dtype))
