"""The data convert layer."""

import enum
import math

import numpy as np

import opreg
from opreg import Attrs, TensorType, field, rules
from opreg_ops.helpers.dtypes import cast, clip_cast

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


def _scaled(attrs: DataConvertParams, data: np.ndarray, real: type[np.floating]) -> np.ndarray:
    """Return `data * scale + bias`, rounded to `real` after each step in TIDL's order."""
    scale = real(attrs.out_scale) / real(attrs.in_scale)
    if not 0 < scale < math.inf:
        raise opreg.InvalidValueError(
            f"out_scale / in_scale must fit in {real.__name__}, got {attrs.out_scale} / {attrs.in_scale}"
        )
    bias = real(attrs.out_zero_point) - real(attrs.in_zero_point) * scale
    return np.asarray(data.astype(real) * scale + bias)


@opreg.register_op(
    "tidl.data_convert",
    attrs=DataConvertParams,
    infer=infer_data_convert,
    mirrors=["sTIDL_dataConvertParams_t"],
    siblings=dict.fromkeys(["quantize", "onnx.quantize_linear"], "divides by its scale, and rounds ties to even"),
)
def data_convert(attrs: DataConvertParams, data: np.ndarray) -> np.ndarray:
    """Return `(data - in_zero_point) * out_scale / in_scale + out_zero_point` in another layout and dtype.

    If either side is a float, the work is in float32, and an integer result rounds ties away from zero. From integers
    to integers ties go up, and the ratio of the scales is not cut to TIDL's fixed-point multiplier. Results saturate.
    """
    dtype = data.dtype if attrs.out_dtype is None else attrs.out_dtype
    data = data.transpose(_order(attrs, data.ndim))
    if opreg.dtype_kind(dtype) == "float":
        return clip_cast(_scaled(attrs, data, np.float64 if dtype == np.float64 else np.float32), dtype)
    if opreg.dtype_kind(data.dtype) == "float":
        values = _scaled(attrs, data, np.float32)
        # The sum is a float32 too, so 0.49999997 becomes 1.
        return cast(np.asarray(values + np.copysign(np.float32(0.5), values)), dtype)
    steps = (data.astype(np.float64) - attrs.in_zero_point) * attrs.out_scale / attrs.in_scale
    return cast(np.asarray(np.floor(steps + 0.5) + attrs.out_zero_point), dtype)
