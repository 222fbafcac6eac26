"""Relay's fully connected layers, matrix products and bias."""

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, field, rules
from opreg_ops.helpers.spatial import result_dtype
from opreg_ops.kernels.axes import along
from opreg_ops.kernels.elementwise import elementwise
from opreg_ops.kernels.matmul import matrix_product

# fmt: off
__all__ = [
    "BatchMatmulAttrs", "BiasAddAttrs", "DenseAttrs", "DensePackAttrs", "MatmulAttrs", "batch_matmul", "bias_add",
    "contrib_dense_pack", "dense", "matmul",
]
# fmt: on

_OUT_DTYPE = "The result's dtype, or None for that of the first input."
_TRANSPOSE_A = "Swap the last two axes of tensor_a first."
_TRANSPOSE_B = "Swap the last two axes of tensor_b first."


class BiasAddAttrs(Attrs, type_key="relay.attrs.BiasAddAttrs"):
    """Attributes of bias_add."""

    axis: int = field(default=1, doc="The axis of the channels, each of which has a bias.")


def infer_bias_add(attrs: BiasAddAttrs, data: TensorType, bias: TensorType) -> TensorType:
    result_dtype(None, data=data, bias=bias)
    rules.check_shape(bias, "bias", [data.shape[rules.axis(attrs.axis, data.rank)]])
    return data


@opreg.register_op(
    "nn.bias_add", attrs=BiasAddAttrs, infer=infer_bias_add, mirrors=["relay.nn.bias_add", "relay.attrs.BiasAddAttrs"]
)
def bias_add(attrs: BiasAddAttrs, data: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Add a vector along one axis."""
    return elementwise(np.add, data, along(bias, attrs.axis, data.ndim))


class DenseAttrs(Attrs, type_key="relay.attrs.DenseAttrs"):
    """Attributes of a fully connected layer."""

    units: int | None = field(default=None, ge=0, doc="The size of the result's last axis, checked if given.")
    out_dtype: opreg.OptionalDType = field(default=None, doc=_OUT_DTYPE)


def _out_dtype(attrs: "DenseAttrs | BatchMatmulAttrs") -> np.dtype | None:
    # mypy reads an inherited dtype field as all that it accepts, unless reached through the declaring class.
    return attrs.out_dtype


def _units(attrs: DenseAttrs, found: DimLike) -> DimLike:
    return found if attrs.units is None else rules.same_dim(attrs.units, found, "units and the weight's outputs")


def _dense_type(attrs: DenseAttrs, data: TensorType, weight: TensorType, units: DimLike, depth: DimLike) -> TensorType:
    dtype = result_dtype(data.dtype if attrs.out_dtype is None else attrs.out_dtype, data=data, weight=weight)
    rules.check_rank(data, "data", at_least=1)
    rules.same_dim(data.shape[-1], depth, "the last axis of data and the weight's inputs")
    return TensorType((*data.shape[:-1], _units(attrs, units)), dtype)


def infer_dense(attrs: DenseAttrs, data: TensorType, weight: TensorType) -> TensorType:
    rules.check_shape(weight, "weight", ("units", "inputs"))
    return _dense_type(attrs, data, weight, *weight.shape)


@opreg.register_op(
    "nn.dense", attrs=DenseAttrs, infer=infer_dense, mirrors=["relay.nn.dense", "relay.attrs.DenseAttrs"]
)
def dense(attrs: DenseAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `data @ weight.T`, for a weight of shape (units, inputs)."""
    return matrix_product(data, weight.T, attrs.out_dtype)


class DensePackAttrs(DenseAttrs, type_key="relay.attrs.DensePackAttrs"):
    """Attributes of a fully connected layer with a blocked weight."""

    weight_layout: str = field(
        default="NC",
        layout_of="NC",
        doc="The weight's axes, N for units and C for inputs, such as NC8n. With NC, a third axis is a block of units.",
    )


def _is_implied(attrs: DensePackAttrs, rank: int) -> bool:
    return attrs.weight_layout == "NC" and rank == 3


def infer_dense_pack(attrs: DensePackAttrs, data: TensorType, weight: TensorType) -> TensorType:
    if _is_implied(attrs, weight.rank):
        return _dense_type(attrs, data, weight, weight.shape[0] * weight.shape[2], weight.shape[1])
    return _dense_type(
        attrs, data, weight, *rules.Layout(attrs.weight_layout, "NC").unpack_shape(weight.shape, "weight")
    )


@opreg.register_op(
    "nn.contrib_dense_pack",
    attrs=DensePackAttrs,
    infer=infer_dense_pack,
    mirrors=["relay.nn.contrib_dense_pack", "relay.attrs.DensePackAttrs"],
    examples=[Example(TensorType((3, 5), "float32"), TensorType((2, 5, 4), "float32"), weight_layout="NC4n")],
)
def contrib_dense_pack(attrs: DensePackAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Compute nn.dense from a weight that is cut into blocks."""
    if _is_implied(attrs, weight.ndim):
        columns = weight.transpose(1, 0, 2).reshape(weight.shape[1], weight.shape[0] * weight.shape[2])
    else:
        columns = rules.Layout(attrs.weight_layout, "NC").unpack(weight).T
    return matrix_product(data, columns, _out_dtype(attrs))


class MatmulAttrs(DenseAttrs, type_key="relay.attrs.MatmulAttrs"):
    """Attributes of Relay's matrix product."""

    transpose_a: bool = field(default=False, doc=_TRANSPOSE_A)
    transpose_b: bool = field(default=False, doc=_TRANSPOSE_B)


class BatchMatmulAttrs(Attrs, type_key="relay.attrs.BatchMatmulAttrs"):
    """Attributes of a product of batches of matrices."""

    out_dtype: opreg.OptionalDType = field(default=None, doc=_OUT_DTYPE)
    transpose_a: bool = field(default=False, doc=_TRANSPOSE_A)
    transpose_b: bool = field(default=False, doc=_TRANSPOSE_B)


def _product_type(attrs: MatmulAttrs | BatchMatmulAttrs, a: TensorType, b: TensorType) -> TensorType:
    dtype = result_dtype(_out_dtype(attrs), tensor_a=a, tensor_b=b)
    rows, across = a.shape[:-3:-1] if attrs.transpose_a else a.shape[-2:]
    down, columns = b.shape[:-3:-1] if attrs.transpose_b else b.shape[-2:]
    rules.same_dim(across, down, "the columns of tensor_a and the rows of tensor_b, after any transposing,")
    if isinstance(attrs, MatmulAttrs):
        columns = _units(attrs, columns)
    return TensorType((*rules.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), dtype)


def _product(attrs: MatmulAttrs | BatchMatmulAttrs, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return matrix_product(a.mT if attrs.transpose_a else a, b.mT if attrs.transpose_b else b, _out_dtype(attrs))


def infer_matmul(attrs: MatmulAttrs, tensor_a: TensorType, tensor_b: TensorType) -> TensorType:
    rules.check_rank(tensor_a, "tensor_a", at_least=2)
    rules.check_rank(tensor_b, "tensor_b", at_least=2)
    return _product_type(attrs, tensor_a, tensor_b)


@opreg.register_op(
    "nn.matmul", attrs=MatmulAttrs, infer=infer_matmul, mirrors=["relay.nn.matmul", "relay.attrs.MatmulAttrs"]
)
def matmul(attrs: MatmulAttrs, tensor_a: np.ndarray, tensor_b: np.ndarray) -> np.ndarray:
    """Multiply matrices, either of which may be transposed. Leading axes broadcast."""
    return _product(attrs, tensor_a, tensor_b)


def infer_batch_matmul(attrs: BatchMatmulAttrs, tensor_a: TensorType, tensor_b: TensorType) -> TensorType:
    rules.check_rank(tensor_a, "tensor_a", 3)
    rules.check_rank(tensor_b, "tensor_b", 3)
    return _product_type(attrs, tensor_a, tensor_b)


@opreg.register_op(
    "nn.batch_matmul",
    attrs=BatchMatmulAttrs,
    infer=infer_batch_matmul,
    mirrors=["relay.nn.batch_matmul", "relay.attrs.BatchMatmulAttrs"],
    examples=[Example(TensorType((2, 3, 4), "float32"), TensorType((1, 4, 4), "float32"))],
)
def batch_matmul(attrs: BatchMatmulAttrs, tensor_a: np.ndarray, tensor_b: np.ndarray) -> np.ndarray:
    """Multiply two batches of matrices. A batch of one broadcasts.

    The defaults are those of Relay's attrs class. Its Python function set transpose_b.
    """
    return _product(attrs, tensor_a, tensor_b)
