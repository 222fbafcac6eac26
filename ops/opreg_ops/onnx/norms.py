"""ONNX's normalisations over the trailing axes, whose parameters broadcast."""

import math

import numpy as np

import opreg
from opreg import Attrs, Example, TensorType, field, rules
from opreg_ops.helpers.dtypes import working_dtype
from opreg_ops.kernels.norm import normalize
from opreg_ops.kernels.reduce import reduce
from opreg_ops.onnx.convolutions import floats

__all__ = ["LayerNormalizationAttrs", "NormalizationAttrs", "layer_normalization", "rms_normalization"]


class NormalizationAttrs(Attrs):
    """Attributes of ONNX's RMSNormalization."""

    axis: int = field(default=-1, doc="The first of the trailing axes to normalise over.")
    epsilon: float = field(default=1e-5, ge=0, lt=math.inf, doc="Added under the root, so that it is not 0.")
    stash_type: opreg.DType = field(
        default="float32",
        dtypes=["float16", "bfloat16", "float32", "float64"],
        doc="The dtype of the statistics. They are never computed in less than float32, or than x's dtype.",
    )


class LayerNormalizationAttrs(NormalizationAttrs):
    """Attributes of ONNX's LayerNormalization."""

    return_statistics: bool = field(default=False, doc="Also return the mean and `1 / sqrt(variance + epsilon)`.")


def statistics_dtype(attrs: NormalizationAttrs, dtype: np.dtype) -> np.dtype:
    """Return the dtype in which an input of this dtype is normalised."""
    return np.result_type(working_dtype(dtype), working_dtype(attrs.stash_type))


def _checked_axis(attrs: NormalizationAttrs, x: TensorType, **parameters: TensorType | None) -> int:
    rules.check_dtype(x, "x", "float")
    for name, parameter in parameters.items():
        if parameter is not None:
            rules.check_dtype(parameter, name, "float")
            rules.check_broadcasts_to(parameter.shape, x.shape, name)
    return rules.axis(attrs.axis, x.rank)


def _operand(attrs: NormalizationAttrs, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return x as the kernel needs it for a result of this dtype. The kernel widens a narrow float by itself."""
    wide = np.result_type(statistics_dtype(attrs, x.dtype), working_dtype(dtype))
    return x if x.dtype == dtype and wide == working_dtype(dtype) else x.astype(wide, copy=False)


def infer_layer_normalization(
    attrs: LayerNormalizationAttrs, x: TensorType, scale: TensorType, bias: TensorType | None = None
) -> TensorType | tuple[TensorType, ...]:
    axis = _checked_axis(attrs, x, scale=scale, bias=bias)
    rules.same_dtype(x=x, scale=scale, bias=bias)
    statistic = TensorType((*x.shape[:axis], *(1,) * (x.rank - axis)), attrs.stash_type)
    return (x, statistic, statistic) if attrs.return_statistics else x


@opreg.register_op(
    "onnx.layer_normalization",
    attrs=LayerNormalizationAttrs,
    infer=infer_layer_normalization,
    mirrors=["onnx.LayerNormalization"],
    examples=[
        Example(*floats((2, 3, 4), (4,), (3, 1)), axis=1),
        Example(*floats((2, 4), (4,)), return_statistics=True),
    ],
)
def layer_normalization(
    attrs: LayerNormalizationAttrs, x: np.ndarray, scale: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray | tuple[np.ndarray, ...]:
    """Return `(x - mean) / sqrt(variance + epsilon) * scale + bias`, rounded once. Scale and bias broadcast to x."""
    axes = tuple(range(attrs.axis % x.ndim, x.ndim))
    y = normalize(_operand(attrs, x, x.dtype), axes, attrs.epsilon, scale, bias).astype(x.dtype, copy=False)
    if not attrs.return_statistics:
        return y
    wide = x.astype(statistics_dtype(attrs, x.dtype), copy=False)
    mean = reduce("mean", wide, axes)
    inverse = 1 / np.sqrt(reduce("mean", np.square(wide - mean), axes) + attrs.epsilon)
    return y, mean.astype(attrs.stash_type), inverse.astype(attrs.stash_type)


def infer_rms_normalization(attrs: NormalizationAttrs, x: TensorType, scale: TensorType) -> TensorType:
    _checked_axis(attrs, x, scale=scale)
    return TensorType(x.shape, scale.dtype)


@opreg.register_op(
    "onnx.rms_normalization",
    attrs=NormalizationAttrs,
    infer=infer_rms_normalization,
    mirrors=["onnx.RMSNormalization"],
    examples=[Example(*floats((2, 3, 4), (4,)), axis=1)],
)
def rms_normalization(attrs: NormalizationAttrs, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return `x / sqrt(mean(x**2) + epsilon) * scale`, rounded once, in the dtype of scale, which broadcasts to x."""
    axes = tuple(range(attrs.axis % x.ndim, x.ndim))
    y = normalize(_operand(attrs, x, scale.dtype), axes, attrs.epsilon, scale, centered=False)
    return y.astype(scale.dtype, copy=False)
