"""PoolParams, and the geometry and clamp that it describes."""

import math
from collections.abc import Sequence
from typing import Literal, TypeVar

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, TensorType, Value, field, rules
from opreg_ops.helpers.window import Window

__all__ = ["PaddingValues", "PoolParams"]

T = TypeVar("T", Value, np.ndarray)

MIRRORS = ["nnfw::cker::PoolParams", "PoolParams"]
LOWEST = float(np.finfo(np.float32).min)
_INT32 = 2**31


class PaddingValues(Attrs, type_key="cker.PaddingValues"):
    """The padding before the first column and row."""

    width: int = field(default=0, ge=0, lt=2**15, doc="Columns at the left.")
    height: int = field(default=0, ge=0, lt=2**15, doc="Rows at the top.")


class PoolParams(Attrs, type_key="cker.PoolParams"):
    """Attributes of Samsung ONE's pooling kernels. The bounds default to no clamp, where cker's are 0."""

    padding_values: PaddingValues = field(default=PaddingValues(), doc="The padding at the left and top.")
    stride_height: int = field(default=1, ge=1, doc="The step down.")
    stride_width: int = field(default=1, ge=1, doc="The step across.")
    filter_height: int = field(ge=1, doc="The window's rows.")
    filter_width: int = field(ge=1, doc="The window's columns.")
    quantized_activation_min: int = field(default=-_INT32, ge=-_INT32, lt=_INT32, doc="The least integer result.")
    quantized_activation_max: int = field(default=_INT32 - 1, ge=-_INT32, lt=_INT32, doc="The greatest integer result.")
    float_activation_min: float = field(default=-math.inf, ge=-math.inf, doc="The least float result.")
    float_activation_max: float = field(default=math.inf, le=math.inf, doc="The greatest float result.")
    padding: Literal["explicit", "same"] = field(
        default="explicit",
        doc='"explicit" puts padding_values on both ends. "same" pads for ceil(size / stride) outputs, with an odd '
        "cell at the end; padding_values must then be zeros or agree.",
    )

    def __attrs_post_init__(self) -> None:
        for kind in ("quantized", "float"):
            low, high = (getattr(self, f"{kind}_activation_{end}") for end in ("min", "max"))
            if low > high:
                raise opreg.InvalidValueError(f"{kind}_activation_min {low} is above {kind}_activation_max {high}")


def window_of(attrs: PoolParams, sizes: Sequence[DimLike]) -> Window:
    """Return the window over an image of this height and width."""
    kernel, strides = (attrs.filter_height, attrs.filter_width), (attrs.stride_height, attrs.stride_width)
    given = (attrs.padding_values.height, attrs.padding_values.width)
    if attrs.padding == "explicit":
        return Window.of(kernel, strides, padding=given * 2)
    window = Window.of(kernel, strides).same(sizes)
    if any(given):
        for name, value, derived in zip(("height", "width"), given, window.padding):
            message = f'padding_values.{name} is {value}, but "same" padding needs {derived}'
            rules.require(opreg.prove_eq(value, derived), message)
    return window


def pooled_type(attrs: PoolParams, data: TensorType, *dtypes: str) -> TensorType:
    """Check NHWC data, and return the type of its pooled form."""
    rules.check_dtype(data, "data", *dtypes)
    if not data.has_rank:
        data = TensorType([opreg.unknown_dim() for _ in "nhwc"], data.dtype)
    rules.check_shape(data, "data", ("n", "h", "w", "c"))
    if data.dtype != np.float32:
        limits, low, high = np.iinfo(data.dtype), attrs.quantized_activation_min, attrs.quantized_activation_max
        if low > limits.max or high < limits.min:
            raise opreg.InvalidValueError(f"the quantized activation bounds [{low}, {high}] hold no {data.dtype} value")
    batch, *sizes, channels = data.shape
    window = window_of(attrs, sizes)
    counts = window.same_shape(sizes) if attrs.padding == "same" else window.fitted_shape(sizes)
    return TensorType((batch, *counts, channels), data.dtype)


def clamp(attrs: PoolParams, x: T) -> T:
    """Apply the bounds that go with a tensor's dtype. NaN and the sign of a zero pass through."""
    if x.dtype != np.float32:
        return ops.clip(x, min=attrs.quantized_activation_min, max=attrs.quantized_activation_max)
    low, high = attrs.float_activation_min, attrs.float_activation_max
    x = x if low == -math.inf else ops.where(ops.less(x, low), low, x)
    return x if high == math.inf else ops.where(ops.greater(x, high), high, x)
