"""TVM's resizing of one, two and three axes."""

from typing import ClassVar, Literal

import numpy as np

import opreg
from opreg import Attrs, Late, OptionalDType, OptionalSeveral, Shape, TensorType, field, rules
from opreg_ops.helpers.dtypes import cast
from opreg_ops.kernels import resample

__all__ = ["Resize1DAttrs", "Resize2DAttrs", "Resize3DAttrs", "resize1d", "resize2d", "resize3d"]

Coordinates = Literal[
    "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "tf_crop_and_resize"
]
Rounding = Literal["", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]

_SIZE = "The new size of the resized axes."
_ROI = "What tf_crop_and_resize reads, as fractions of the resized axes: all starts, then all ends. None is all zeros."
_LAYOUT = "Axis order of the data and of the result."
_ROUNDING = "How nearest_neighbor picks a cell. An empty string is round with align_corners, and floor otherwise."
_ALPHA = "The cubic filter's slope at a distance of one cell."


class ResizeAttrs(Attrs):
    """The attributes that resizing has at every rank."""

    axes: ClassVar[str]
    # What "round" does with a tie changed between Relay and Relax.
    ties: ClassVar[resample.Rounding] = "round"

    size: Late[Shape] = field(ge=0, doc=_SIZE)
    roi: Late[OptionalSeveral[float]] = field(default=None, doc=_ROI)
    layout: str = field(doc=_LAYOUT)
    method: Literal["nearest_neighbor", "linear", "cubic"] = field(default="linear", doc="How cells are interpolated.")
    coordinate_transformation_mode: Coordinates = field(
        default="half_pixel", doc="How an output cell's index maps to a position in the input."
    )
    rounding_method: Rounding = field(default="round", doc=_ROUNDING)
    cubic_alpha: float = field(default=-0.75, doc=_ALPHA)
    cubic_exclude: int = field(default=0, ge=0, le=1, doc="With 1, the cubic filter gives cells outside no weight.")
    extrapolation_value: float = field(default=0.0, doc="What tf_crop_and_resize gives outside the input.")
    out_dtype: OptionalDType = field(default=None, doc="The result's dtype, if not that of the data.")

    @property
    def rounding(self) -> resample.Rounding:
        """What `rounding_method` stands for."""
        chosen = self.rounding_method or (
            "round" if self.coordinate_transformation_mode == "align_corners" else "floor"
        )
        return self.ties if chosen == "round" else chosen


class Resize1DAttrs(ResizeAttrs, type_key="relay.attrs.Resize1DAttrs"):
    """Attributes of resize1d."""

    axes: ClassVar[str] = "NCW"
    ties: ClassVar[resample.Rounding] = "round_prefer_ceil"

    size: Late[Shape] = field(ge=0, lengths=(1,), doc=_SIZE)
    roi: Late[OptionalSeveral[float]] = field(default=None, lengths=(2,), doc=_ROI)
    layout: str = field(default=axes, layout_of=axes, doc=_LAYOUT)
    cubic_alpha: float = field(default=-0.5, doc=_ALPHA)


class Resize2DAttrs(ResizeAttrs):
    """Attributes of resize2d."""

    axes: ClassVar[str] = "NCHW"

    size: Late[Shape] = field(ge=0, lengths=(1, 2), doc=_SIZE)
    roi: Late[OptionalSeveral[float]] = field(default=None, lengths=(4,), doc=_ROI)
    layout: str = field(default=axes, layout_of=axes, doc=_LAYOUT)


class Resize3DAttrs(ResizeAttrs):
    """Attributes of resize3d."""

    axes: ClassVar[str] = "NCDHW"

    size: Late[Shape] = field(ge=0, lengths=(1, 3), doc=_SIZE)
    roi: Late[OptionalSeveral[float]] = field(default=None, lengths=(6,), doc=_ROI)
    layout: str = field(default=axes, layout_of=axes, doc=_LAYOUT)
    rounding_method: Rounding = field(default="", doc=_ROUNDING)


def resized_dtype(data: TensorType, out_dtype: np.dtype | None, nearest: bool) -> np.dtype:
    """Check the dtypes of a resize, of which only nearest takes bool, and return the result's."""
    result = data.dtype if out_dtype is None else out_dtype
    for name, dtype in (("data", data.dtype), ("out_dtype", result)):
        rules.check_dtype(TensorType((), dtype), name, "real", *["bool"] * nearest)
    return result


def working_copy(data: np.ndarray, dtype: np.dtype, nearest: bool) -> np.ndarray:
    """Return data as TVM interpolates it, in float32 unless it has 64 bits. Nearest needs only the result's `dtype`."""
    if nearest:
        return cast(data, dtype)
    return data.astype(np.float64 if data.itemsize == 8 else np.float32, copy=False)


def infer_resize(attrs: ResizeAttrs, data: TensorType) -> TensorType:
    dtype = resized_dtype(data, attrs.out_dtype, attrs.method == "nearest_neighbor")
    layout = rules.Layout(attrs.layout, attrs.axes)
    return TensorType(layout.pack_shape((*layout.unpack_shape(data.shape)[:2], *attrs.size)), dtype)


def resize(attrs: ResizeAttrs, data: np.ndarray) -> np.ndarray:
    """Compute any of the resizes."""
    mode, nearest = attrs.coordinate_transformation_mode, attrs.method == "nearest_neighbor"
    dtype = data.dtype if attrs.out_dtype is None else attrs.out_dtype
    layout = rules.Layout(attrs.layout, attrs.axes)
    data = working_copy(layout.unpack(data), dtype, nearest)
    rank = len(attrs.size)
    region = attrs.roi or (0.0,) * 2 * rank
    positions = {}
    for axis, (length, size) in enumerate(zip(data.shape[2:], map(int, attrs.size))):
        whole_factor = nearest and mode == "asymmetric" and length and size % length == 0
        positions[2 + axis] = resample.source_positions(
            mode,
            length,
            size,
            # Dividing is exact here, where multiplying by a rounded reciprocal can fall short of a cell.
            scale=size // length if whole_factor else None,
            region=(region[axis], region[rank + axis]),
            dtype=np.dtype(np.float32) if nearest else data.dtype,
        )
    how = resample.Filter(
        "nearest" if attrs.method == "nearest_neighbor" else attrs.method,
        attrs.rounding,
        slack=1e-5 if attrs.rounding in ("floor", "ceil") else 0,
        cubic_alpha=attrs.cubic_alpha,
        exclude_outside=attrs.method == "cubic" and attrs.cubic_exclude == 1,
    )
    fill = attrs.extrapolation_value if mode == "tf_crop_and_resize" else None
    return layout.pack(cast(resample.resize(data, positions, how, fill=fill), dtype))


_SIBLINGS = {"onnx.resize": "takes scales and any axes, can antialias, and rounds integer results"}


@opreg.register_op(
    "image.resize1d",
    attrs=Resize1DAttrs,
    infer=infer_resize,
    mirrors=["relay.image.resize1d", "relay.attrs.Resize1DAttrs"],
    siblings=_SIBLINGS,
)
def resize1d(attrs: Resize1DAttrs, data: np.ndarray) -> np.ndarray:
    """Resize the width. As in Relay, "round" sends a tie up. Integer results drop their fraction."""
    return resize(attrs, data)


@opreg.register_op(
    "image.resize2d",
    attrs=Resize2DAttrs,
    infer=infer_resize,
    mirrors=["relax.image.resize2d", "relax.attrs.Resize2DAttrs", "relay.attrs.Resize2DAttrs"],
    siblings=_SIBLINGS,
)
def resize2d(attrs: Resize2DAttrs, data: np.ndarray) -> np.ndarray:
    """Resize the height and width. "round" sends a tie to the even cell. Integer results drop their fraction."""
    return resize(attrs, data)


@opreg.register_op(
    "image.resize3d",
    attrs=Resize3DAttrs,
    infer=infer_resize,
    mirrors=["relax.image.resize3d", "relax.attrs.Resize3DAttrs", "relay.attrs.Resize3DAttrs"],
    siblings=_SIBLINGS,
)
def resize3d(attrs: Resize3DAttrs, data: np.ndarray) -> np.ndarray:
    """Resize the depth, height and width, as resize2d does two axes.

    `roi` and `cubic_exclude` treat the three axes alike, as TVM documents; its kernel mixes them up.
    """
    return resize(attrs, data)
