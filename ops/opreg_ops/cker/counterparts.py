"""How a call carries over between cker's pools and their siblings. `opreg.compare` reads it."""

from typing import Any

import numpy as np

from opreg import Example, rules
from opreg_ops.cker.params import window_of
from opreg_ops.cker.pooling import average_pool, max_pool
from opreg_ops.helpers.pool_calls import plain_pool

_NHWC = rules.Layout("NHWC", "NCHW")


def _from_sibling(attrs: Any, data: np.ndarray) -> Any:
    if (pool := plain_pool(attrs, data)) is None:
        return None
    top, left = pool.padding[:2]
    call = Example(
        _NHWC.pack(pool.layout.unpack(data)),
        filter_height=pool.size[0],
        filter_width=pool.size[1],
        stride_height=pool.strides[0],
        stride_width=pool.strides[1],
        padding="explicit" if (top, left) == pool.padding[2:] else "same",
        padding_values={"height": top, "width": left},
    )
    return call, lambda result: pool.layout.pack(_NHWC.unpack(result))


def _as_tvm(attrs: Any, data: np.ndarray) -> Example:
    size, strides = (attrs.filter_height, attrs.filter_width), (attrs.stride_height, attrs.stride_width)
    padding = attrs.padding_values.height, attrs.padding_values.width
    if attrs.padding == "same":
        padding = window_of(attrs, data.shape[1:3]).padding
    return Example(data, pool_size=size, strides=strides, padding=padding, layout="NHWC")


average_pool.set_attr("as:nn.avg_pool2d", _as_tvm)
average_pool.set_attr("from:nn.avg_pool2d", _from_sibling)
average_pool.set_attr("from:onnx.average_pool", _from_sibling)
max_pool.set_attr("from:onnx.max_pool", _from_sibling)
