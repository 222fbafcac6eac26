"""Samsung ONE's pooling kernels for training. The gradients ignore the clamp, which is the activation's to undo."""

import math

import numpy as np

import opreg
from opreg import Attrs, Example, TensorType, rules
from opreg_ops.cker.params import LOWEST, MIRRORS, PoolParams, clamped, pooled_type, window_of
from opreg_ops.cker.pooling import examples
from opreg_ops.kernels import pool
from opreg_ops.kernels.axes import channels_first, channels_last
from opreg_ops.kernels.index import check_range

__all__ = ["average_pool2d_grad", "max_pool2d", "max_pool2d_grad"]

_INCOMING = "The gradient of the pooled result."
_DATA = "The forward input, which is read only for its shape."
_IMAGES, _POOLED = TensorType((2, 3, 4, 2), "float32"), TensorType((2, 2, 2, 2), "float32")


def infer_max_pool2d(attrs: PoolParams, data: TensorType) -> tuple[TensorType, TensorType]:
    pooled = pooled_type(attrs, data, "float32")
    return pooled, TensorType(pooled.shape, "int32")


@opreg.register_op(
    "cker.train.max_pool2d",
    attrs=PoolParams,
    infer=infer_max_pool2d,
    arguments={"data": "NHWC images of float32."},
    mirrors=["nnfw::cker::train::MaxPool2D", *MIRRORS],
    siblings={"onnx.max_pool": "counts the channel in its indices"},
    examples=examples("float32"),
)
def max_pool2d(attrs: PoolParams, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's clamped maximum, and its place `(batch * H + row) * W + column`, without the channel.

    The first of equal cells wins. The place is -1 if no cell is above the lowest finite value. A window that lies
    wholly in the padding gives 0 before the clamp.
    """
    sizes = data.shape[1:3]
    window = window_of(attrs, sizes)
    maxima, places = map(channels_last, pool.argmax_pool(channels_first(np.fmax(data, LOWEST)), window, LOWEST))
    places = np.where(maxima > LOWEST, places + np.arange(len(data)).reshape(-1, 1, 1, 1) * math.prod(sizes), -1)
    maxima = np.where(window.counts(sizes)[..., None] > 0, maxima, 0)
    return clamped(attrs, maxima, data.dtype), places.astype(np.int32)


def infer_max_pool2d_grad(
    attrs: Attrs, incoming: TensorType, arg_max_index: TensorType, data: TensorType
) -> TensorType:
    rules.check_shape(data, "data", ("n", "h", "w", "c"))
    rules.check_shape(incoming, "incoming", (data.shape[0], "h", "w", data.shape[3]))
    rules.check_shape(arg_max_index, "arg_max_index", incoming.shape)
    rules.check_dtype(incoming, "incoming", "float32")
    rules.check_dtype(arg_max_index, "arg_max_index", "int32")
    return TensorType(data.shape, rules.same_dtype(incoming=incoming, data=data))


@opreg.register_op(
    "cker.train.max_pool2d_grad",
    infer=infer_max_pool2d_grad,
    arguments={"incoming": _INCOMING, "arg_max_index": "The places that `max_pool2d` returned.", "data": _DATA},
    mirrors=["nnfw::cker::train::MaxPool2DGrad"],
    examples=lambda: [Example(_POOLED, np.arange(-1, 15, dtype=np.int32).reshape(2, 2, 2, 2), _IMAGES)],
)
def max_pool2d_grad(attrs: Attrs, incoming: np.ndarray, arg_max_index: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Add each incoming value, in row-major order, to the place of its maximum. A place of -1 adds nothing."""
    check_range(arg_max_index, -1, math.prod(data.shape[:3]) - 1, "arg_max_index")
    # The places run on through the batch, so that counts as one more spatial axis.
    values, places = (channels_first(given[None]) for given in (incoming, arg_max_index))
    return np.asarray(channels_last(pool.scatter_add(values, places, data.shape[:3]))[0])


def infer_average_pool2d_grad(attrs: PoolParams, incoming: TensorType, data: TensorType) -> TensorType:
    rules.check_shape(incoming, "incoming", pooled_type(attrs, data, "float32").shape)
    return TensorType(data.shape, rules.same_dtype(incoming=incoming, data=data))


@opreg.register_op(
    "cker.train.average_pool2d_grad",
    attrs=PoolParams,
    infer=infer_average_pool2d_grad,
    arguments={"incoming": _INCOMING, "data": _DATA},
    mirrors=["nnfw::cker::train::AveragePool2DGrad", *MIRRORS],
    examples=[Example(_POOLED, _IMAGES, filter_height=2, filter_width=3)],
)
def average_pool2d_grad(attrs: PoolParams, incoming: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Share each incoming value equally among its window's real cells. As in cker, the bounds play no part."""
    sizes = data.shape[1:3]
    window = window_of(attrs, sizes)
    shares = channels_first(incoming) / window.counts(sizes).astype(np.float32)
    return channels_last(pool.spread(shares, window, sizes))
