"""ONNX's Resize."""

import math
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

import opreg
from opreg import Attrs, DimLike, Late, TensorType, field, rules
from opreg_ops.helpers.dtypes import cast, float_dtype
from opreg_ops.helpers.interpolation import (
    Coordinates,
    Filter,
    Method,
    source_positions,
)
from opreg_ops.kernels import resample

__all__ = ["ResizeAttrs", "resize"]


class ResizeAttrs(Attrs):
    """Attributes of ONNX's Resize, and its inputs after the first. An empty tuple counts as absent."""

    roi: Late[tuple[float, ...] | None] = field(
        default=None, doc="What tf_crop_and_resize reads, as fractions of the axes: all starts, then all ends."
    )
    scales: Late[tuple[float, ...] | None] = field(
        default=None, gt=0, doc="A float32 factor for each axis; the new size is rounded down. Give this or sizes."
    )
    sizes: Late[tuple[DimLike, ...] | None] = field(default=None, ge=0, doc="The new size of each axis.")
    antialias: int = field(default=0, ge=0, le=1, doc="With 1, a linear or cubic filter widens where an axis shrinks.")
    axes: tuple[int, ...] | None = field(default=None, doc="The axes that roi, scales and sizes speak of. None is all.")
    coordinate_transformation_mode: Coordinates = field(
        default="half_pixel", doc="How an output cell's index maps to a position in the input."
    )
    cubic_coeff_a: float = field(default=-0.75, doc="The cubic filter's slope at a distance of one cell.")
    exclude_outside: int = field(default=0, ge=0, le=1, doc="With 1, a filter gives cells outside the input no weight.")
    extrapolation_value: float = field(default=0.0, doc="What tf_crop_and_resize gives outside the input.")
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = field(
        default="stretch", doc="Whether sizes is met exactly, or is a bound for one factor that all the axes share."
    )
    mode: Method = field(default="nearest", doc="How cells are interpolated.")
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"] = field(
        default="round_prefer_floor",
        doc="How nearest picks a cell. simple is the rule before opset 11: ceil where an axis shrinks, else floor.",
    )


class _Target(NamedTuple):
    size: DimLike
    scale: float | None
    """None if only a run can tell."""


def _by_scale(length: DimLike, scale: float) -> _Target:
    """Round the float32 product down, as onnxruntime does: 10 * 0.7 is 7, though a float32's 0.7 is a little less."""
    if not rules.known(scale):
        return _Target(opreg.unknown_dim(), None)
    if not 1e-38 < scale < 1e38:
        raise opreg.InvalidValueError(f"scales needs values that a float32 can hold, got {scale}")
    scale = float(np.float32(scale))
    ratio = Fraction(scale).limit_denominator(1024)
    # A scale this near a plain fraction acts as that fraction: the product's rounding makes up what it lacks.
    if float(np.float32(ratio)) == scale and scale >= ratio * (1 - 2**-25):
        return _Target(length * ratio.numerator // ratio.denominator, scale)
    if not rules.known(length):
        return _Target(opreg.unknown_dim(), scale)
    return _Target(int(np.float32(min(int(length) * scale, 1e38))), scale)


def _by_sizes(lengths: list[DimLike], sizes: tuple[DimLike, ...], policy: str) -> list[_Target]:
    if not rules.known(*lengths, *sizes):
        return [_Target(size if policy == "stretch" else opreg.unknown_dim(), None) for size in sizes]
    ratios = [Fraction(int(size), int(length)) if length else Fraction(1) for size, length in zip(sizes, lengths)]
    if policy == "stretch":
        return [_Target(size, float(ratio)) for size, ratio in zip(sizes, ratios)]
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [_Target(math.floor(ratio * int(length) + Fraction(1, 2)), float(ratio)) for length in lengths]


def _targets(attrs: ResizeAttrs, shape: tuple[DimLike, ...]) -> dict[int, _Target]:
    """Return the new size and the scale of each axis that the attributes speak of, in their order."""
    axes = rules.axes(attrs.axes, len(shape), "axes")
    if bool(attrs.scales) == bool(attrs.sizes):
        raise opreg.InvalidValueError(f"needs either scales or sizes, got {'both' if attrs.sizes else 'neither'}")
    region = attrs.roi if attrs.coordinate_transformation_mode == "tf_crop_and_resize" else None
    for name, given, each in (("scales", attrs.scales, 1), ("sizes", attrs.sizes, 1), ("roi", region, 2)):
        if given and len(given) != each * len(axes):
            raise opreg.ShapeError(f"{name} needs {each * len(axes)} entries for the axes {axes}, got {len(given)}")
    lengths = [shape[axis] for axis in axes]
    if attrs.sizes:
        return dict(zip(axes, _by_sizes(lengths, attrs.sizes, attrs.keep_aspect_ratio_policy)))
    return dict(zip(axes, map(_by_scale, lengths, attrs.scales or ())))


def infer_resize(attrs: ResizeAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", *(("number", "bool") if attrs.mode == "nearest" else ("real",)))
    targets = _targets(attrs, data.shape)
    return TensorType([targets[axis].size if axis in targets else n for axis, n in enumerate(data.shape)], data.dtype)


_TVM = "takes a size and a layout, has no antialiasing, and drops the fraction of integer results"


@opreg.register_op(
    "onnx.resize",
    attrs=ResizeAttrs,
    infer=infer_resize,
    mirrors=["onnx.Resize", "onnx.Upsample"],
    siblings={"image.resize1d": _TVM, "image.resize2d": _TVM, "image.resize3d": _TVM},
    examples=[
        opreg.Example(TensorType((1, 2, 3, 4), "float32"), scales=(1, 1, 2, 0.6)),
        opreg.Example(TensorType((2, 7, 5), "uint8"), sizes=(3, 4), axes=(-1, 1), mode="cubic", antialias=1),
    ],
)
def resize(attrs: ResizeAttrs, data: np.ndarray) -> np.ndarray:
    """Resize any axes by factors or to sizes. Integer results are rounded, and stop at their dtype's limits.

    As in onnxruntime and ONNX's shape inference, `roi` has no part in the size that `scales` gives.
    """
    mode, nearest = attrs.coordinate_transformation_mode, attrs.mode == "nearest"
    cropping = mode == "tf_crop_and_resize"
    targets = _targets(attrs, data.shape)
    region = attrs.roi if cropping and attrs.roi else (0.0,) * len(targets) + (1.0,) * len(targets)
    precision = float_dtype(np.float32 if nearest else data.dtype)
    positions, stretch = {}, {}
    for (axis, (size, scale)), ends in zip(targets.items(), zip(region, region[len(targets) :])):
        # An axis that keeps its size is left alone, though tf_half_pixel_for_nn would shift even the batch.
        if scale == 1 and size == data.shape[axis] and ends == (0, 1):
            continue
        position = source_positions(
            mode, np.arange(int(size), dtype=precision), data.shape[axis], scale=scale, region=ends
        )
        shrinks = scale is not None and 0 < scale < 1
        positions[axis] = np.ceil(position) if nearest and shrinks and attrs.nearest_mode == "simple" else position
        stretch[axis] = 1 / scale if scale and shrinks and attrs.antialias else 1.0
    how = Filter(
        attrs.mode,
        "floor" if attrs.nearest_mode == "simple" else attrs.nearest_mode,
        slack=1e-6 if attrs.nearest_mode.startswith("round") else 0,
        cubic_alpha=attrs.cubic_coeff_a,
        exclude_outside=attrs.exclude_outside == 1,
    )
    out = resample.resize(data, positions, how, stretch=stretch, fill=attrs.extrapolation_value if cropping else None)
    return cast(out if nearest or opreg.dtype_kind(data.dtype) == "float" else np.rint(out), data.dtype)
