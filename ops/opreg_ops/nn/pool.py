"""Maximum and average pooling over one, two or three spatial axes."""

from collections.abc import Callable
from typing import ParamSpec

import numpy as np

import opreg
from opreg import Attrs, Example, Several, TensorType, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.spatial import OutLayout, layout_of
from opreg_ops.helpers.window import Window
from opreg_ops.kernels import pool as kernels

__all__ = [
    "AvgPool1DAttrs",
    "AvgPool3DAttrs",
    "Pool1DAttrs",
    "Pool2DAttrs",
    "Pool3DAttrs",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

P = ParamSpec("P")

_POOL_SIZE = "The window's number of taps along each spatial axis."
_PADDING = "Empty cells added"
_CEIL_MODE = "Keep a last window that hangs over the padded edge, unless it would start beyond the data."
_COUNT = "Count padding, though not what hangs over it, in an average's divisor. A maximum has no divisor."


class Pool1DAttrs(Attrs, type_key="relax.attrs.Pool1DAttrs"):
    """Attributes of 1-D pooling."""

    pool_size: Several[int] = spatial.per_axis_field(1, _POOL_SIZE)
    strides: Several[int] = spatial.strides_field(1)
    dilation: Several[int] = spatial.dilation_field(1)
    padding: Several[int] = spatial.padding_field(1, _PADDING)
    ceil_mode: bool = opreg.field(default=False, doc=_CEIL_MODE)
    count_include_pad: bool = opreg.field(default=False, doc=_COUNT)
    layout: str = spatial.layout_field(1)
    out_layout: OutLayout = spatial.out_layout_field(1)


class Pool2DAttrs(Attrs, type_key="relax.attrs.Pool2DAttrs"):
    """Attributes of 2-D pooling."""

    pool_size: Several[int] = spatial.per_axis_field(2, _POOL_SIZE)
    strides: Several[int] = spatial.strides_field(2)
    dilation: Several[int] = spatial.dilation_field(2)
    padding: Several[int] = spatial.padding_field(2, _PADDING)
    ceil_mode: bool = opreg.field(default=False, doc=_CEIL_MODE)
    count_include_pad: bool = opreg.field(default=False, doc=_COUNT)
    layout: str = spatial.layout_field(2)
    out_layout: OutLayout = spatial.out_layout_field(2)


class Pool3DAttrs(Attrs, type_key="relax.attrs.Pool3DAttrs"):
    """Attributes of 3-D pooling."""

    pool_size: Several[int] = spatial.per_axis_field(3, _POOL_SIZE)
    strides: Several[int] = spatial.strides_field(3)
    dilation: Several[int] = spatial.dilation_field(3)
    padding: Several[int] = spatial.padding_field(3, _PADDING)
    ceil_mode: bool = opreg.field(default=False, doc=_CEIL_MODE)
    count_include_pad: bool = opreg.field(default=False, doc=_COUNT)
    layout: str = spatial.layout_field(3)
    out_layout: OutLayout = spatial.out_layout_field(3)


class AvgPool1DAttrs(Pool1DAttrs):
    """Attributes of 1-D average pooling, which counts padding by default, unlike 2-D."""

    count_include_pad: bool = opreg.field(default=True, doc=_COUNT)


class AvgPool3DAttrs(Pool3DAttrs):
    """Attributes of 3-D average pooling, which counts padding by default, unlike 2-D."""

    count_include_pad: bool = opreg.field(default=True, doc=_COUNT)


PoolAttrs = Pool1DAttrs | Pool2DAttrs | Pool3DAttrs


def pool_window(attrs: PoolAttrs) -> Window:
    return Window.of(attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode)


def infer_pool(attrs: PoolAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "real")
    batch, channels, *sizes = layout_of(attrs.layout).unpack_shape(data.shape)
    shape = (batch, channels, *pool_window(attrs).output_shape(sizes))
    return TensorType(layout_of(attrs.out_layout or attrs.layout).pack_shape(shape), data.dtype)


def _max(attrs: PoolAttrs, data: np.ndarray) -> np.ndarray:
    """Take the largest cell of each window. NaN wins, and padding never does.

    A window that holds only padding gives the dtype's lowest finite value.
    """
    window = pool_window(attrs)
    result = kernels.max_pool(data, window)
    kernels.fill_empty_windows(result, window, data.shape[2:])
    return result


def _avg(attrs: PoolAttrs, data: np.ndarray) -> np.ndarray:
    """Take the mean of each window. Integers are summed without overflow, and their mean rounds toward zero.

    A window that holds only padding gives 0.
    """
    return kernels.avg_pool(data, pool_window(attrs), count_padding=attrs.count_include_pad)


_SIBLINGS = {
    "nn.max_pool2d": {"onnx.max_pool": "has any rank, and can derive its padding and give indices"},
    "nn.avg_pool2d": {
        "onnx.average_pool": "counts all of the padding or none, and can derive that padding",
        "cker.average_pool": "never counts padding, rounds integers to nearest, and clamps",
        "tidl.pooling": "counts only the top and left padding in an average",
    },
}


def _pool(kind: str, rank: int, schema: Callable[P, Attrs]) -> opreg.Op[P]:
    name, kernel = f"nn.{kind}_pool{rank}d", {"max": _max, "avg": _avg}[kind]
    classes = [f"relax.attrs.Pool{rank}DAttrs", f"relay.attrs.{kind.title()}Pool{rank}DAttrs"]

    @opreg.register_op(
        name,
        attrs=schema,
        infer=infer_pool,
        doc=kernel.__doc__,
        mirrors=[f"relax.{name}", f"relay.{name}", *classes],
        siblings=_SIBLINGS.get(name),
        examples=[Example(TensorType((2, 4, *(6,) * rank), "float32"), pool_size=3, strides=2, padding=1)],
    )
    def compute(attrs: PoolAttrs, data: np.ndarray) -> np.ndarray:
        return layout_of(attrs.out_layout or attrs.layout).pack(kernel(attrs, layout_of(attrs.layout).unpack(data)))

    return compute


max_pool1d = _pool("max", 1, Pool1DAttrs)
max_pool2d = _pool("max", 2, Pool2DAttrs)
max_pool3d = _pool("max", 3, Pool3DAttrs)
avg_pool1d = _pool("avg", 1, AvgPool1DAttrs)
avg_pool2d = _pool("avg", 2, Pool2DAttrs)
avg_pool3d = _pool("avg", 3, AvgPool3DAttrs)
