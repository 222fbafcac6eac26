"""The layers that combine, scale and reduce tensors."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, Example, TensorType, field, rules
from opreg_ops.helpers.dtypes import widened
from opreg_ops.kernels import special
from opreg_ops.kernels.elementwise import elementwise, multiply_add
from opreg_ops.kernels.matmul import matmul
from opreg_ops.kernels.reduce import reduce as reduce_axes
from opreg_ops.tidl.common import (
    IMAGES,
    SAMPLE,
    Axis,
    ChannelParams,
    Flag,
    check_bias,
    check_images,
    check_sizes,
    size_field,
)

__all__ = [
    "ArgMaxParams",
    "BatchNormParams",
    "BiasParams",
    "EltWiseParams",
    "EltWiseType",
    "InnerProductParams",
    "ReduceOp",
    "ReduceParams",
    "SoftMaxParams",
    "arg_max",
    "batch_norm",
    "bias",
    "elt_wise",
    "inner_product",
    "reduce",
    "soft_max",
]

_VECTOR = TensorType((4,), "float32")


class EltWiseType(enum.Enum):
    """How an elementwise layer combines its inputs."""

    PRODUCT = 0
    SUM = 1
    MAX = 2


class EltWiseParams(ChannelParams, type_key="tidl.EltWiseParams"):
    """Attributes of an elementwise layer."""

    elt_wise_type: EltWiseType = field(doc="How the inputs combine.")
    num_in_data: int | None = size_field("The number of inputs")
    is_broadcast: Flag = field(default=True, doc="Whether the inputs may broadcast. If not, they need one shape.")


def infer_elt_wise(attrs: EltWiseParams, tensors: Sequence[TensorType]) -> TensorType:
    rules.require(len(tensors) > 0, "tensors needs at least one tensor")
    named = {f"tensors[{index}]": tensor for index, tensor in enumerate(tensors)}
    for name, tensor in named.items():
        rules.check_dtype(tensor, name, "float")
        if not attrs.is_broadcast:
            rules.check_shape(tensor, name, tensors[0].shape)
    result = TensorType(rules.broadcast_shapes(*(tensor.shape for tensor in tensors)), rules.same_dtype(**named))
    check_sizes(attrs, num_in_data=len(tensors))
    attrs.check_channels(result)
    return result


def _larger(best: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    return np.where(candidate > best, candidate, best)


@opreg.register_op(
    "tidl.elt_wise",
    attrs=EltWiseParams,
    infer=infer_elt_wise,
    arguments={"tensors": "Floats of one dtype."},
    mirrors=["sTIDL_EltWiseParams_t"],
    examples=[Example([SAMPLE, TensorType((4, 1, 1), "float32"), SAMPLE], elt_wise_type="SUM")],
)
def elt_wise(attrs: EltWiseParams, tensors: Sequence[np.ndarray]) -> np.ndarray:
    """Return the elementwise product, sum or maximum of tensors. The maximum skips a NaN, except in the first."""
    combine: Callable[..., np.ndarray] = (np.multiply, np.add, _larger)[attrs.elt_wise_type.value]
    return np.asarray(functools.reduce(combine, map(widened, tensors)), tensors[0].dtype)


class InnerProductParams(Attrs, type_key="tidl.InnerProductParams"):
    """Attributes of an inner product layer."""

    num_batches: int | None = size_field("The number of matrix products")
    num_in_rows: int | None = size_field("The rows of the result")
    num_in_cols: int | None = size_field("The length of each sum")
    num_out_cols: int | None = size_field("The columns of the result")
    input_a_transpose: Flag = field(default=False, doc="Whether `a` holds its matrices transposed.")
    input_b_transpose: Flag = field(default=False, doc="Whether `b` holds its matrices transposed.")
    is_bias: Flag | None = field(default=None, doc="Whether to add the bias. None adds it if there is one.")


def infer_inner_product(
    attrs: InnerProductParams, a: TensorType, b: TensorType, bias: TensorType | None = None
) -> TensorType:
    rules.check_dtype(a, "a", "float")
    rules.check_rank(a, "a", at_least=2)
    rules.check_rank(b, "b", at_least=2)
    rows, depth = a.shape[-2:][:: -1 if attrs.input_a_transpose else 1]
    other, columns = b.shape[-2:][:: -1 if attrs.input_b_transpose else 1]
    depth = rules.same_dim(depth, other, "the columns of a and the rows of b")
    batch = rules.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    check_sizes(attrs, num_batches=opreg.dim_product(batch), num_in_rows=rows, num_in_cols=depth, num_out_cols=columns)
    check_bias("is_bias", attrs.is_bias, a, bias, columns)
    return TensorType((*batch, rows, columns), rules.same_dtype(a=a, b=b))


@opreg.register_op(
    "tidl.inner_product",
    attrs=InnerProductParams,
    infer=infer_inner_product,
    arguments={"a": "Matrices (..., rows, depth).", "b": "Matrices (..., depth, columns).", "bias": "One row."},
    mirrors=["sTIDL_InnerProductParams_t"],
    examples=[Example(SAMPLE, TensorType((6, 4), "float32"), _VECTOR)],
)
def inner_product(
    attrs: InnerProductParams, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray:
    """Return `a @ b + bias`."""
    product = matmul(a.mT if attrs.input_a_transpose else a, b.mT if attrs.input_b_transpose else b)
    return product if bias is None or attrs.is_bias == 0 else elementwise(np.add, product, bias)


class BiasParams(ChannelParams, type_key="tidl.BiasParams"):
    """Attributes of a bias layer."""


class BatchNormParams(ChannelParams, type_key="tidl.BatchNormParams"):
    """Attributes of a batch norm layer."""


def _per_channel(attrs: ChannelParams, data: TensorType, **vectors: TensorType) -> TensorType:
    check_images(data, "float")
    attrs.check_channels(data)
    for name, vector in vectors.items():
        rules.check_shape(vector, name, (data.shape[-3],))
    return TensorType(data.shape, rules.same_dtype(data=data, **vectors))


@opreg.register_op(
    "tidl.bias",
    attrs=BiasParams,
    infer=lambda attrs, data, bias: _per_channel(attrs, data, bias=bias),
    arguments={"data": IMAGES, "bias": "An entry for each channel."},
    mirrors=["sTIDL_BiasParams_t"],
    examples=[Example(SAMPLE, _VECTOR)],
)
def bias(attrs: BiasParams, data: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Add a number to each channel. TIDL's sources hold no kernel for this layer, so this follows its fields."""
    return elementwise(np.add, data, bias[:, None, None])


@opreg.register_op(
    "tidl.batch_norm",
    attrs=BatchNormParams,
    infer=lambda attrs, data, weight, bias: _per_channel(attrs, data, weight=weight, bias=bias),
    arguments={"data": IMAGES, "weight": "Each channel's factor.", "bias": "Each channel's term."},
    mirrors=["sTIDL_BatchNormParams_t"],
    examples=[Example(SAMPLE, _VECTOR, _VECTOR)],
)
def batch_norm(attrs: BatchNormParams, data: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return `data * weight + bias` for each channel. The mean and variance are already folded into those."""
    return elementwise(multiply_add, data, weight[:, None, None], bias[:, None, None])


class ArgMaxParams(ChannelParams, type_key="tidl.ArgMaxParams"):
    """Attributes of an argmax layer."""

    select_last_index: Flag = field(
        default=False,
        doc="Whether the last of equal maxima wins. It always does in TIDL releases without this field, like 8.6.",
    )


def infer_arg_max(attrs: ArgMaxParams, data: TensorType) -> TensorType:
    check_images(data, "real")
    attrs.check_channels(data)
    rules.require(opreg.prove_le(1, data.shape[-3]), "data needs at least one channel")
    return TensorType((*data.shape[:-3], 1, *data.shape[-2:]), "int32")


@opreg.register_op(
    "tidl.arg_max",
    attrs=ArgMaxParams,
    infer=infer_arg_max,
    arguments={"data": IMAGES},
    mirrors=["sTIDL_ArgMaxParams_t"],
)
def arg_max(attrs: ArgMaxParams, data: np.ndarray) -> np.ndarray:
    """Return the channel that has each pixel's maximum, as an int32 image of one channel.

    A NaN is skipped, except in channel 0, where it wins.
    """
    values = widened(data)
    found = values == np.fmax.reduce(values, axis=-3, keepdims=True)
    if attrs.select_last_index:
        channels = data.shape[-3] - 1 - np.flip(found, -3).argmax(axis=-3, keepdims=True)
    else:
        channels = found.argmax(axis=-3, keepdims=True)
    return np.where(np.isnan(values[..., :1, :, :]), 0, channels).astype(np.int32)


class SoftMaxParams(ChannelParams, type_key="tidl.SoftMaxParams"):
    """Attributes of a softmax layer."""

    axis: Axis = field(default=Axis.WIDTH, doc="The axis along which the results sum to 1.")
    out_transpose: Flag = field(default=False, doc="Whether the result's height and width then change places.")


def infer_soft_max(attrs: SoftMaxParams, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float")
    attrs.axis.of(data.rank)
    attrs.check_channels(data)
    if not attrs.out_transpose:
        return data
    rules.check_rank(data, "data", at_least=2)
    return TensorType((*data.shape[:-2], data.shape[-1], data.shape[-2]), data.dtype)


@opreg.register_op("tidl.soft_max", attrs=SoftMaxParams, infer=infer_soft_max, mirrors=["sTIDL_SoftMaxParams_t"])
def soft_max(attrs: SoftMaxParams, data: np.ndarray) -> np.ndarray:
    """Return `exp(data) / sum(exp(data))` along one of TIDL's axes."""
    result = special.softmax(data, attrs.axis.of(data.ndim))
    return result.mT if attrs.out_transpose else result


class ReduceOp(enum.Enum):
    """What a reduce layer takes along its axis."""

    MAX = 0
    MIN = 1
    MEAN = 2


class ReduceParams(Attrs, type_key="tidl.ReduceParams"):
    """Attributes of a reduce layer."""

    axis: Axis = field(default=Axis.HEIGHT, doc="The axis to reduce. TIDL's importer takes only HEIGHT.")
    keep_dims: Flag = field(default=True, doc="Whether the axis stays, with size 1.")
    ops: ReduceOp = field(default=ReduceOp.MAX, doc="What to take along the axis. TIDL's importer refuses MEAN.")


def infer_reduce(attrs: ReduceParams, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "float" if attrs.ops is ReduceOp.MEAN else "real")
    axis = attrs.axis.of(data.rank)
    return TensorType((*data.shape[:axis], *[1] * attrs.keep_dims, *data.shape[axis + 1 :]), data.dtype)


@opreg.register_op("tidl.reduce", attrs=ReduceParams, infer=infer_reduce, mirrors=["sTIDL_ReduceParams_t"])
def reduce(attrs: ReduceParams, data: np.ndarray) -> np.ndarray:
    """Take the maximum, minimum or mean along one of TIDL's axes. The first two skip a NaN, unless it comes first."""
    kinds: tuple[Literal["max", "min", "mean"], ...] = ("max", "min", "mean")
    axis = attrs.axis.of(data.ndim)
    if attrs.ops is not ReduceOp.MEAN and (missing := np.isnan(widened(data))).any():
        data = np.where(missing, data.take([0], axis), data)
    result = reduce_axes(kinds[attrs.ops.value], data, [axis])
    return result if attrs.keep_dims else result.squeeze(axis)
