"""How a call carries over between TIDL's layers and their siblings. `opreg.compare` reads it."""

from functools import partial
from typing import Any

import numpy as np

from opreg import Example
from opreg_ops.helpers.pool_calls import plain_pool
from opreg_ops.tidl.conversion import data_convert
from opreg_ops.tidl.windows import pooling


def _pooling_from_average(attrs: Any, data: np.ndarray) -> Any:
    if (pool := plain_pool(attrs, data)) is None:
        return None
    names = "kernel_h", "kernel_w", "stride_h", "stride_w", "pad_t", "pad_l", "pad_b", "pad_r"
    window = dict(zip(names, (*pool.size, *pool.strides, *pool.padding)))
    call = Example(pool.layout.unpack(data), pooling_type="AVERAGE", use_ceil=attrs.ceil_mode, **window)
    return call, pool.layout.pack


def _conversion_from_quantize(
    dtype_field: str, attrs: Any, data: np.ndarray, scale: np.ndarray, zero: np.ndarray | None
) -> Example | None:
    zero = np.zeros((), "uint8") if zero is None else zero
    if scale.size != 1 or zero.size != 1 or not scale.item() > 0:
        return None
    dtype = zero.dtype if getattr(attrs, dtype_field) is None else getattr(attrs, dtype_field)
    return Example(data, out_scale=1 / scale.item(), out_zero_point=int(zero.item()), out_dtype=dtype)


pooling.set_attr("from:nn.avg_pool2d", _pooling_from_average)
pooling.set_attr("from:onnx.average_pool", _pooling_from_average)
data_convert.set_attr("from:quantize", partial(_conversion_from_quantize, "out_dtype"))
data_convert.set_attr("from:onnx.quantize_linear", partial(_conversion_from_quantize, "output_dtype"))
