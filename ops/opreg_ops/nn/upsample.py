"""Relay's upsampling: resizing by factors."""

from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, DimLike, Late, TensorType, field, rules

__all__ = ["UpSampling3DAttrs", "UpSamplingAttrs", "upsampling", "upsampling3d"]

_LAYOUT = "Axis order of the data and of the result."
_METHOD = "How cells are interpolated."


class UpSamplingAttrs(Attrs, type_key="relay.attrs.UpSamplingAttrs"):
    """Attributes of upsampling."""

    scale_h: Late[float] = field(gt=0, doc="The factor of the height.")
    scale_w: Late[float] = field(gt=0, doc="The factor of the width.")
    layout: str = field(default="NCHW", layout_of="NCHW", doc=_LAYOUT)
    method: Literal["nearest_neighbor", "bilinear", "bicubic"] = field(default="nearest_neighbor", doc=_METHOD)
    align_corners: bool = field(default=False, doc="Match the corner cells' centres, not just the first one's.")


class UpSampling3DAttrs(Attrs, type_key="relay.attrs.UpSampling3DAttrs"):
    """Attributes of upsampling3d."""

    scale_d: Late[float] = field(gt=0, doc="The factor of the depth.")
    scale_h: Late[float] = field(gt=0, doc="The factor of the height.")
    scale_w: Late[float] = field(gt=0, doc="The factor of the width.")
    layout: str = field(default="NCDHW", layout_of="NCDHW", doc=_LAYOUT)
    method: Literal["nearest_neighbor", "trilinear"] = field(default="nearest_neighbor", doc=_METHOD)
    coordinate_transformation_mode: Literal["half_pixel", "align_corners", "asymmetric"] = field(
        default="half_pixel", doc="How an output cell's index maps to a position in the input."
    )


def _scaled(length: DimLike, scale: float, name: str) -> DimLike:
    """Return `round(length * scale)`, which sends a tie to the even size."""
    if not rules.known(scale):
        return opreg.unknown_dim()
    if scale > 2**62:
        raise opreg.InvalidValueError(f"{name} needs to be at most 2**62, got {scale}")
    if isinstance(length, int):
        return round(length * scale)
    numerator, denominator = scale.as_integer_ratio()
    if denominator == 1:
        return length * numerator
    # With more digits than this the product is itself rounded, which no expression follows.
    if denominator > 2**20:
        return opreg.unknown_dim()
    product = length * numerator
    return (product + denominator // 2 - 1 + product // denominator % 2) // denominator


def _geometry(
    attrs: UpSamplingAttrs | UpSampling3DAttrs, shape: tuple[DimLike, ...]
) -> tuple[rules.Layout, list[DimLike]]:
    """Return the layout, and the result's shape with the batch and channels first."""
    axes = "DHW" if isinstance(attrs, UpSampling3DAttrs) else "HW"
    layout = rules.Layout(attrs.layout, "NC" + axes)
    batch, channels, *space = layout.unpack_shape(shape)
    names = [f"scale_{axis}" for axis in axes.lower()]
    return layout, [batch, channels, *(_scaled(n, getattr(attrs, name), name) for n, name in zip(space, names))]


def infer_upsampling(attrs: UpSamplingAttrs | UpSampling3DAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "real", *["bool"] * (attrs.method == "nearest_neighbor"))
    layout, shape = _geometry(attrs, data.shape)
    return TensorType(layout.pack_shape(shape), data.dtype)


def _upsample(attrs: UpSamplingAttrs | UpSampling3DAttrs, data: np.ndarray, mode: str) -> np.ndarray:
    from opreg_ops.image.resizing import Resize2DAttrs, Resize3DAttrs, resize

    settings = {
        "size": _geometry(attrs, data.shape)[1][2:],
        "layout": attrs.layout,
        "method": attrs.method.removeprefix("bi").removeprefix("tri"),
        "coordinate_transformation_mode": mode,
        # Relay's rounding and cubic filter, both of which Relax changed.
        "rounding_method": "round_prefer_ceil" if mode == "align_corners" else "floor",
        "cubic_alpha": -0.5,
    }
    return resize((Resize3DAttrs if isinstance(attrs, UpSampling3DAttrs) else Resize2DAttrs).from_dict(settings), data)


@opreg.register_op(
    "nn.upsampling",
    attrs=UpSamplingAttrs,
    infer=infer_upsampling,
    mirrors=["relay.nn.upsampling", "relay.dyn.nn.upsampling", "relay.attrs.UpSamplingAttrs"],
)
def upsampling(attrs: UpSamplingAttrs, data: np.ndarray) -> np.ndarray:
    """Resize the height and width by factors, rounding the new sizes. `image.resize2d` takes the sizes themselves."""
    return _upsample(attrs, data, "align_corners" if attrs.align_corners else "asymmetric")


@opreg.register_op(
    "nn.upsampling3d",
    attrs=UpSampling3DAttrs,
    infer=infer_upsampling,
    mirrors=["relay.nn.upsampling3d", "relay.dyn.nn.upsampling3d", "relay.attrs.UpSampling3DAttrs"],
)
def upsampling3d(attrs: UpSampling3DAttrs, data: np.ndarray) -> np.ndarray:
    """Resize the depth, height and width by factors, rounding the new sizes. `image.resize3d` takes the sizes."""
    return _upsample(attrs, data, attrs.coordinate_transformation_mode)
