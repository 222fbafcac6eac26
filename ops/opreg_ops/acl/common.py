"""The fields, checks and quantisation that Arm's two ROI ops share."""

import numpy as np

import opreg
from opreg import Attrs, DimLike, TensorType, field, rules
from opreg_ops.helpers.dtypes import cast
from opreg_ops.kernels.elementwise import round_half_away

# The library holds a scale as a float32 and an offset as an int32.
_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_INT32 = 2**31


class ROIParams(Attrs, type_key="acl.ROIParams"):
    """The base of Arm's ROI ops. The library keeps scales and offsets in the tensors, outside `ROIPoolingLayerInfo`."""

    pooled_width: int = field(ge=1, doc="Bins across each box.")
    pooled_height: int = field(ge=1, doc="Bins down each box.")
    spatial_scale: float = field(gt=0, doc="Feature map size over image size, used as a float32.")
    input_scale: float = field(default=1.0, ge=_SMALLEST, le=_LARGEST, doc="For 8-bit data, the real size of a step.")
    input_offset: int = field(default=0, ge=-_INT32, lt=_INT32, doc="For 8-bit data, the value that stands for 0.")
    output_scale: float | None = field(
        default=None, ge=_SMALLEST, le=_LARGEST, doc="The scale of an 8-bit result. None is input_scale."
    )
    output_offset: int | None = field(
        default=None, ge=-_INT32, lt=_INT32, doc="The offset of an 8-bit result. None is input_offset."
    )

    def input_quantization(self) -> tuple[np.float32, int]:
        """Return the data's scale and offset."""
        return np.float32(self.input_scale), self.input_offset

    def output_quantization(self) -> tuple[np.float32, int]:
        """Return the result's scale and offset."""
        scale = self.input_scale if self.output_scale is None else self.output_scale
        return np.float32(scale), self.input_offset if self.output_offset is None else self.output_offset


def check_quantization(attrs: ROIParams, data: TensorType) -> None:
    """Refuse scales and offsets that would have no effect."""
    pairs = attrs.input_quantization(), attrs.output_quantization()
    if data.dtype.kind == "f" and any(scale != 1 or offset != 0 for scale, offset in pairs):
        raise opreg.DTypeError(f"scales and offsets are for 8-bit data, got {data.dtype.name}")


def box_count(rois: TensorType) -> DimLike:
    """Check the shape of the boxes, and return how many there are."""
    # The library drops leading axes of size 1, so a vector is one box.
    rules.check_shape(rois, "rois", (5,) if rois.rank == 1 else ("k", 5))
    return rois.size // 5


def quantized(values: np.ndarray, scale: np.float32, offset: float, dtype: np.dtype) -> np.ndarray:
    """Divide float32 values by a scale, round ties away from zero, add an offset, and saturate."""
    return cast(round_half_away(values / scale).astype(np.float64) + offset, dtype)
