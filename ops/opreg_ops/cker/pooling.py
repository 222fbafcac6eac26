"""Samsung ONE's pooling kernels for inference."""

from typing import Literal

import numpy as np

import opreg
from opreg import Example, TensorType, field
from opreg_ops.cker.params import LOWEST, MIRRORS, PoolParams, clamped, pooled_type, window_of
from opreg_ops.kernels import pool
from opreg_ops.kernels.axes import channels_first, channels_last

__all__ = ["AveragePoolParams", "average_pool", "max_pool"]


def examples(*dtypes: str) -> list[Example]:
    """Return a call of a pooling op for each dtype."""
    return [Example(TensorType((2, 4, 5, 3), dtype), filter_height=2, filter_width=3) for dtype in dtypes]


class AveragePoolParams(PoolParams, type_key="cker.AveragePoolParams"):
    """PoolParams, and the choice between the two uint8 kernels."""

    accumulator_bits: Literal[16, 32] | None = field(
        default=None,
        doc="For uint8, the width of the sum: 16 wraps in windows of over 257 cells. None picks one that never wraps.",
    )


def infer_average_pool(attrs: AveragePoolParams, data: TensorType) -> TensorType:
    if attrs.accumulator_bits is not None and data.dtype != np.uint8:
        raise opreg.DTypeError(f"accumulator_bits is for uint8 data, got {data.dtype.name}")
    return pooled_type(attrs, data, "float32", "uint8", "int8")


@opreg.register_op(
    "cker.average_pool",
    attrs=AveragePoolParams,
    infer=infer_average_pool,
    arguments={"data": "NHWC images of float32, uint8 or int8."},
    mirrors=[*(f"nnfw::cker::AveragePool{bits}" for bits in ("", 16, 32)), *MIRRORS],
    siblings={
        "nn.avg_pool2d": "counts all of the padding or none, and truncates integers",
        "onnx.average_pool": "counts all of the padding or none, and can derive that padding",
        "tidl.pooling": "counts only the top and left padding in an average",
    },
    examples=examples("float32", "uint8", "int8"),
)
def average_pool(attrs: AveragePoolParams, data: np.ndarray) -> np.ndarray:
    """Average each window's real cells and clamp, to the bit as cker does.

    Floats are added in row-major order and divided once. Integer ties round away from zero. A window that lies wholly
    in the padding gives NaN for floats, and is an error for integers.
    """
    sizes = data.shape[1:3]
    window = window_of(attrs, sizes)
    sums = channels_last(pool.sum_pool(channels_first(data), window, ordered=data.dtype == np.float32))
    counts = window.counts(sizes)[..., None].astype(sums.dtype)
    if data.dtype == np.float32:
        return clamped(attrs, sums / counts, data.dtype)
    if not counts.all():
        raise opreg.InvalidValueError("padding_values leave a window with no cell, and integers have no such average")
    if attrs.accumulator_bits is not None:
        sums = sums % (1 << attrs.accumulator_bits)
    return clamped(attrs, np.sign(sums) * ((np.abs(sums) + counts // 2) // counts), data.dtype)


@opreg.register_op(
    "cker.max_pool",
    attrs=PoolParams,
    infer=lambda attrs, data: pooled_type(attrs, data, "float32", "uint8"),
    arguments={"data": "NHWC images of float32 or uint8. cker has no int8 kernel."},
    mirrors=["nnfw::cker::MaxPool", *MIRRORS],
    siblings={"onnx.max_pool": "is NCHW, and has no clamp"},
    examples=examples("float32", "uint8"),
)
def max_pool(attrs: PoolParams, data: np.ndarray) -> np.ndarray:
    """Take the maximum of each window's real cells and clamp. It starts from the lowest finite value, and skips NaN."""
    start = LOWEST if data.dtype == np.float32 else 0
    maxima = pool.max_pool(channels_first(np.fmax(data, start)), window_of(attrs, data.shape[1:3]), start)
    return clamped(attrs, channels_last(maxima), data.dtype)
