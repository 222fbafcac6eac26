"""The data convert layer."""

import enum
import math

import numpy as np

import opreg
from opreg import Attrs, TensorType, field, rules
from opreg_ops.kernels.dtypes import cast
from opreg_ops.kernels.elementwise import round_half_away

__all__ = ["DataConvertParams", "TensorLayout", "data_convert"]

_ELEMENTS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32"]


class TensorLayout(enum.Enum):
    """Where the channels are among a tensor's last three axes."""

    NCHW = 0
    NHWC = 1


class DataConvertParams(Attrs, type_key="tidl.DataConvertParams"):
    """Attributes of a data convert layer. TIDL keeps the scales and the dtype in the tensors, outside this struct."""

    layout: TensorLayout = field(default=TensorLayout.NCHW, doc="The layout of the data.")
    out_layout: TensorLayout = field(default=TensorLayout.NCHW, doc="The layout of the result.")
    in_zero_point: int = field(default=0, ge=-(2**31), lt=2**31, doc="The value of the data that stands for 0.")
    out_zero_point: int = field(default=0, ge=-(2**31), lt=2**31, doc="The value of the result that stands for 0.")
    in_scale: float = field(default=1.0, gt=0, lt=math.inf, doc="The data's steps per real unit: 1 / ONNX's scale.")
    out_scale: float = field(default=1.0, gt=0, lt=math.inf, doc="The result's steps per real unit.")
    out_dtype: opreg.OptionalDType = field(default=None, dtypes=_ELEMENTS, doc="The result's dtype, if not the data's.")


def _order(attrs: DataConvertParams, rank: int) -> list[int]:
    if attrs.layout is attrs.out_layout:
        return list(range(rank))
    last = (-2, -1, -3) if attrs.out_layout is TensorLayout.NHWC else (-1, -3, -2)
    return [*range(rank - 3), *(rank + axis for axis in last)]


def infer_data_convert(attrs: DataConvertParams, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "real")
    rules.check_rank(data, "data", at_least=0 if attrs.layout is attrs.out_layout else 3)
    shape = [data.shape[axis] for axis in _order(attrs, data.rank)]
    return TensorType(shape, data.dtype if attrs.out_dtype is None else attrs.out_dtype)


@opreg.register_op(
    "tidl.data_convert",
    attrs=DataConvertParams,
    infer=infer_data_convert,
    mirrors=["sTIDL_dataConvertParams_t"],
    siblings=dict.fromkeys(["quantize", "onnx.quantize_linear"], "divides by its scale, and rounds ties to even"),
)
def data_convert(attrs: DataConvertParams, data: np.ndarray) -> np.ndarray:
    """Return `(data - in_zero_point) * out_scale / in_scale + out_zero_point` in another layout and dtype.

    An integer result rounds ties away from zero, and saturates.
    """
    dtype = data.dtype if attrs.out_dtype is None else attrs.out_dtype
    steps = data.transpose(_order(attrs, data.ndim)).astype(np.float64) - attrs.in_zero_point
    values = np.asarray(steps * attrs.out_scale / attrs.in_scale + attrs.out_zero_point)
    return cast(values if opreg.dtype_kind(dtype) == "float" else round_half_away(values), dtype)
