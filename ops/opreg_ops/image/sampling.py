"""TVM's ops that read an image at points that a tensor gives."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Late, OptionalDType, Shape, TensorType, Value, field, rules
from opreg_ops.helpers import sampling
from opreg_ops.helpers.dtypes import cast
from opreg_ops.helpers.formulas import Size, along, entries, from_layout, indices, scalar, to_layout, widen
from opreg_ops.helpers.interpolation import (
    ALIGN_CORNERS,
    Filter,
    Method,
    Padding,
    grid_positions,
    reflect,
    source_positions,
)
from opreg_ops.helpers.op_types import Tensor
from opreg_ops.helpers.traits import set_interpolating, set_trait
from opreg_ops.image.resizing import dtype_to_read, resized_dtype
from opreg_ops.kernels import points
from opreg_ops.kernels.roi_inputs import check_batch_indices, check_boxes

__all__ = ["AffineGridAttrs", "CropAndResizeAttrs", "GridSampleAttrs", "affine_grid", "crop_and_resize", "grid_sample"]

_METHODS: dict[str, Method] = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


class AffineGridAttrs(Attrs):
    """Attributes of affine_grid."""

    size: Late[Shape] = field(ge=0, doc="The grid's (height, width) or (depth, height, width). One size is a square.")
    align_corners: bool = field(default=True, doc=ALIGN_CORNERS)


@opreg.composite(
    "image.affine_grid",
    attrs=AffineGridAttrs,
    arguments={"data": "Affine matrices, (batch, 2, 3) or (batch, 3, 4)."},
    mirrors=["relax.image.affine_grid", "relax.attrs.AffineGridAttrs", "relay.attrs.AffineGridAttrs"],
    examples=[opreg.Example(TensorType((2, 2, 3), "float32"), size=(3, 4))],
)
def affine_grid(attrs: AffineGridAttrs, data: Value) -> Value:
    """Map a regular grid from -1 to 1 through each matrix, for grid_sample. Axis 1 of the result is (x, y, z)."""
    sizes = entries(attrs.size, "int64")
    space = sizes * 2 if len(sizes) == 1 else sizes
    rank = len(space)
    rules.require(rank in (2, 3), f"size needs 1, 2 or 3 entries, got {rank}")
    rules.check_dtype(data.type, "data", "float")
    rules.check_shape(data.type, "data", ("batch", rank, rank + 1))
    columns = widen(data).reshape(data.shape[0], rank, rank + 1, *[1] * rank)
    grid = columns[:, :, rank]
    for axis, size in enumerate(space):
        cells, count = indices(size).astype(grid.dtype), scalar(size, grid.dtype)
        unit = 2 * cells / ops.maximum(count - 1, 1) - 1 if attrs.align_corners else (2 * cells + 1) / count - 1
        grid = grid + columns[:, :, rank - 1 - axis] * along(unit, axis, rank)
    return grid.astype(data.dtype)


class GridSampleAttrs(Attrs, type_key="relax.attrs.GridSampleAttrs"):
    """Attributes of grid_sample."""

    method: Literal["nearest", "bilinear", "bicubic"] = field(default="bilinear", doc="How cells are interpolated.")
    layout: Literal["NCHW", "NHWC", "NCDHW", "NDHWC"] = field(
        default="NCHW", doc="Axis order of the data and of the result, but not of the grid."
    )
    padding_mode: Padding = field(default="zeros", doc="What lies beyond the image.")
    align_corners: bool = field(default=False, doc=ALIGN_CORNERS)


def _layout(attrs: GridSampleAttrs) -> rules.Layout:
    return rules.Layout(attrs.layout, "NC" + attrs.layout.strip("NC"))


def _positions(attrs: GridSampleAttrs, grid: Tensor, space: Sequence[DimLike]) -> list[Tensor]:
    positions = grid_positions(grid.transpose(1, 0, *range(2, grid.ndim)), space, attrs.align_corners)
    if attrs.method == "nearest" and attrs.padding_mode == "reflection":
        # TVM mirrors before it rounds, which decides ties.
        return [reflect(position, length, attrs.align_corners) for position, length in zip(positions, space)]
    return positions


def infer_grid_sample(attrs: GridSampleAttrs, data: TensorType, grid: TensorType) -> TensorType:
    dtype = resized_dtype(data, None, attrs.method == "nearest")
    rules.check_dtype(grid, "grid", "float")
    batch, channels, *space = _layout(attrs).unpack_shape(data.shape)
    rules.check_shape(grid, "grid", (batch, len(space), *"dhw"[-len(space) :]))
    return TensorType(_layout(attrs).pack_shape((batch, channels, *grid.shape[2:])), dtype)


@opreg.register_op(
    "image.grid_sample",
    attrs=GridSampleAttrs,
    infer=infer_grid_sample,
    arguments={"data": "Images or volumes.", "grid": "Points from -1 to 1, (batch, 2, h, w) or (batch, 3, d, h, w)."},
    mirrors=["relax.image.grid_sample", "relax.attrs.GridSampleAttrs", "relay.attrs.GridSampleAttrs"],
    examples=[opreg.Example(TensorType((2, 3, 4, 5), "float32"), TensorType((2, 2, 3, 4), "float32"))],
)
def grid_sample(attrs: GridSampleAttrs, data: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Read each image at the points of a grid whose axis 1 is (x, y, z), as TVM's kernel does despite its docs."""
    images, how = _layout(attrs).unpack(data), Filter(_METHODS[attrs.method])
    positions = _positions(attrs, grid, images.shape[2:])
    return _layout(attrs).pack(points.sample_grid(images, positions, how, attrs.padding_mode, attrs.align_corners))


@grid_sample.register_decomposition
def _(attrs: GridSampleAttrs, data: Value, grid: Value) -> Value:
    images, how = from_layout(data, _layout(attrs)), Filter(_METHODS[attrs.method])
    positions = _positions(attrs, grid, images.shape[2:])
    return to_layout(
        sampling.sample_grid(images, positions, how, attrs.padding_mode, attrs.align_corners), _layout(attrs)
    )


class CropAndResizeAttrs(Attrs, type_key="relay.attrs.CropAndResizeAttrs"):
    """Attributes of crop_and_resize."""

    crop_size: Late[Shape] = field(ge=0, lengths=(2,), doc="Output height and width.")
    layout: str = field(default="NCHW", layout_of="NCHW", doc="Axis order of the data and of the result.")
    method: Literal["bilinear", "nearest_neighbor"] = field(default="bilinear", doc="How cells are interpolated.")
    extrapolation_value: float = field(default=0.0, doc="The result at points outside the image.")
    out_dtype: OptionalDType = field(default=None, doc="The result's dtype, if not that of the data.")


def _check_crops(attrs: CropAndResizeAttrs, data: np.ndarray, boxes: np.ndarray, box_indices: np.ndarray) -> None:
    batch, channels, *space = rules.Layout(attrs.layout, "NCHW").unpack_shape(data.shape)
    check_boxes("boxes", boxes)
    check_batch_indices("box_indices", box_indices, int(batch))
    if 0 in space and 0 not in (len(boxes), channels, *attrs.crop_size):
        raise opreg.ShapeError(f"data of shape {data.shape} has no cells to sample")


def _crop_positions(starts: Value, ends: Value, length: DimLike, count: Size) -> Value:
    """Return a row for each box with the positions of its points along one axis."""
    # In float32 a point on the last pixel can round to just outside it.
    cells = indices(count).astype("float64")
    return source_positions("tf_crop_and_resize", cells, length, region=(starts[:, None], ends[:, None]))


@opreg.composite(
    "image.crop_and_resize",
    attrs=CropAndResizeAttrs,
    check_data=_check_crops,
    arguments={
        "data": "The images.",
        "boxes": "A row for each box: y1, x1, y2, x2, where 0 is the first pixel and 1 the last.",
        "box_indices": "The image of each box.",
    },
    mirrors=["relay.image.crop_and_resize", "relay.attrs.CropAndResizeAttrs"],
    examples=[opreg.Example(TensorType((2, 3, 4, 5), "float32"), TensorType((2, 4), "float32"), [1, 0], crop_size=3)],
)
def crop_and_resize(attrs: CropAndResizeAttrs, data: Value, boxes: Value, box_indices: Value) -> Value:
    """Read a regular grid from corner to corner of each box, as TensorFlow does. A grid of one reads the middle."""
    nearest, layout = attrs.method == "nearest_neighbor", rules.Layout(attrs.layout, "NCHW")
    dtype = resized_dtype(data.type, attrs.out_dtype, nearest)
    rules.check_dtype(boxes.type, "boxes", "float")
    rules.check_dtype(box_indices.type, "box_indices", "integer")
    rules.check_shape(boxes.type, "boxes", ("k", 4))
    rules.check_shape(box_indices.type, "box_indices", boxes.shape[:1])
    images = from_layout(data, layout).astype(dtype_to_read(data.dtype, dtype, nearest))
    (height, width), (rows, columns) = images.shape[2:], entries(attrs.crop_size, "int64")
    y = _crop_positions(boxes[:, 0], boxes[:, 2], height, rows)[:, :, None]
    x = _crop_positions(boxes[:, 1], boxes[:, 3], width, columns)[:, None, :]
    outside = (y < 0) | (y > height - 1) | (x < 0) | (x > width - 1)
    how = Filter("nearest" if nearest else "linear", "round_prefer_ceil")
    crops = sampling.sample_points(
        images, box_indices.astype("int64").reshape(boxes.shape[0], 1, 1), [y, x], how, "border"
    )
    filled = ops.where(outside[..., None], cast(np.array(attrs.extrapolation_value), dtype), crops.astype(dtype))
    return to_layout(filled.transpose(0, 3, 1, 2), layout)


set_interpolating(affine_grid, grid_sample, crop_and_resize)
set_trait("layouts", {"data": "layout", "grid": None, "return": "layout"}, grid_sample)
set_trait("layouts", {"data": "layout", "boxes": None, "return": "layout"}, crop_and_resize)
set_trait("checked_inputs", ("boxes", "box_indices"), crop_and_resize)
