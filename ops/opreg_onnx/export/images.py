"""Converters for TVM's resizing, sampling and ROI ops, whose conventions differ from ONNX's in small ways."""

from collections.abc import Sequence

import opreg
from opreg import DimLike
from opreg_onnx.export.builder import Tensor
from opreg_onnx.export.windows import packed, unpacked
from opreg_onnx.export.writer import Call, converts
from opreg_ops.helpers.spatial import layout_of


def _nearest_cells(length: Tensor, size: Tensor, mode: str, rounding: str) -> Tensor:
    """Return the cell that each output reads, by the same steps in float32 as the op."""
    cells, old, new = size.counted().astype("float32"), length.astype("float32"), size.astype("float32")
    if mode == "align_corners":
        place = cells * ((old - 1) / (new - 1).to("Max", 1))
    else:
        place = (cells if mode == "asymmetric" else cells + 0.5) * (old / new)
        place = place - 0.5 if mode.endswith("half_pixel") else place
    if mode == "pytorch_half_pixel":
        place = place * (new > 1).astype("float32")
    if rounding.startswith("round_prefer"):
        low = place.to("Floor")
        place = low + (place - low).to("Greater" if "floor" in rounding else "GreaterOrEqual", 0.5).astype("float32")
    else:
        slack = {"floor": 1e-5, "ceil": -1e-5, "round": 0}[rounding]
        place = (place + slack).to(rounding.title())
    return place.astype("int64").to("Min", length - 1).to("Max", 0)


def _resized(
    c: Call, x: Tensor, sizes: Tensor, method: str, mode: str, rounding: str, alpha: float, exclude: int = 0
) -> Tensor:
    """Resize the spatial axes of plain data."""
    known = layout_of(c.attrs.layout).unpack_shape(c.node.outputs[0].type.shape)[2:]
    axes = list(range(2, 2 + len(known)))
    if mode == "tf_crop_and_resize" or (mode == "tf_half_pixel_for_nn" and method != "nearest_neighbor"):
        raise c.refusal("coordinate_transformation_mode")
    if method != "nearest_neighbor":
        if not x.is_float or opreg.dtype_kind(c.dtype) != "float":
            raise c.refusal("method", "on integers")
        given = {"mode": method, "coordinate_transformation_mode": mode, "cubic_coeff_a": alpha}
        return x.wide().to(
            "Resize", None, None, sizes, axes=axes, exclude_outside=method == "cubic" and exclude, **given
        )
    if x.is_float and opreg.dtype_kind(c.dtype) != "float":
        raise c.refusal("out_dtype", "for floats")
    repeats = rounding == "floor" if mode == "asymmetric" else mode == "half_pixel" and rounding.startswith("round")
    if repeats and _are_multiples(known, x.type.shape[2:] if x.type.has_rank else None):
        return x.to(
            "Resize", None, None, sizes, axes=axes, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
    # Resize has no rounding to even, and its positions round differently, which can pick another cell.
    for at, axis in enumerate(axes):
        x = x.to("Gather", _nearest_cells(x.size(axis), sizes.to("Gather", [at]), mode, rounding), axis=axis)
    return x


def _are_multiples(sizes: Sequence[DimLike], lengths: Sequence[DimLike] | None) -> bool:
    return lengths is not None and all(any(size == n * k for k in range(1, 65)) for size, n in zip(sizes, lengths))


@converts("image.resize1d", "image.resize2d", "image.resize3d")
def resize(c: Call, data: Tensor) -> Tensor:
    attrs, mode = c.attrs, c.attrs.coordinate_transformation_mode
    how = attrs.method, mode, attrs.rounding, attrs.cubic_alpha, attrs.cubic_exclude
    return packed(c, _resized(c, unpacked(c, data), c.vector("size"), *how))


@converts("nn.upsampling", "nn.upsampling3d")
def upsampling(c: Call, data: Tensor) -> Tensor:
    attrs, x, flat = c.attrs, unpacked(c, data), c.name == "nn.upsampling"
    mode = ("align_corners" if attrs.align_corners else "asymmetric") if flat else attrs.coordinate_transformation_mode
    scales = c.op("Concat", *(c.vector(f"scale_{axis}", "float64") for axis in "dhw"[flat:]), axis=0)
    sizes = (x.to("Shape", start=2).astype("float64") * scales).to("Round").astype("int64")
    method = attrs.method.removeprefix("bi").removeprefix("tri")
    rounding = "round_prefer_ceil" if mode == "align_corners" else "floor"
    return packed(c, _resized(c, x, sizes, method, mode, rounding, -0.5))


@converts("image.grid_sample")
def grid_sample(c: Call, data: Tensor, grid: Tensor) -> Tensor:
    attrs, points = c.attrs, grid.transposed([0, *range(2, len(c.attrs.layout)), 1])
    if not data.is_float and attrs.method != "nearest":
        raise c.refusal("method", "on integers")
    x = unpacked(c, data).wide()
    given = {"padding_mode": attrs.padding_mode, "align_corners": attrs.align_corners}
    points = points.astype(x.dtype) if x.is_float else points
    return packed(c, x.to("GridSample", points, mode=attrs.method.removeprefix("bi"), **given))


def _columns(rois: Tensor, start: int, stop: int) -> Tensor:
    return rois.to("Slice", [start], [stop], [1])


@converts("vision.roi_align")
def roi_align(c: Call, data: Tensor, rois: Tensor) -> Tensor:
    attrs, x = c.attrs, unpacked(c, data).wide()
    boxes, scale = _columns(rois, 1, 5).astype(x.dtype), attrs.spatial_scale
    if attrs.aligned:
        # ONNX lets a box be small only in the mode that also takes half a pixel off it.
        boxes, scale = boxes * scale + 0.5, 1.0
    samples, split = max(attrs.sample_ratio, 0), 1
    if attrs.aligned and not samples:
        # A reversed box has no samples, like an empty one, but onnxruntime fails on it.
        boxes = boxes.to("Max", boxes.to("Gather", [0, 1, 0, 1], axis=1))
    if attrs.mode == "max":
        # ONNX's max is not that of the samples, so each sample becomes a bin of its own.
        if not samples:
            raise c.refusal("mode", "unless sample_ratio is positive")
        samples, split = 1, samples
    y = x.to(
        "RoiAlign",
        boxes,
        _columns(rois, 0, 1).astype("int64").reshaped([-1]),
        coordinate_transformation_mode="half_pixel" if attrs.aligned else "output_half_pixel",
        output_height=attrs.pooled_size[0] * split,
        output_width=attrs.pooled_size[1] * split,
        sampling_ratio=samples,
        spatial_scale=scale,
    )
    return packed(c, y if split == 1 else y.to("MaxPool", kernel_shape=[split] * 2, strides=[split] * 2))


@converts("vision.roi_pool")
def roi_pool(c: Call, data: Tensor, rois: Tensor) -> Tensor:
    x = unpacked(c, data).wide()
    boxes = rois.astype("float64" if rois.dtype.itemsize == 8 else "float32")
    # ONNX would round a negative half away from zero.
    corners = (_columns(boxes, 1, 5) * c.attrs.spatial_scale + 0.5).to("Floor")
    rounded = c.op("Concat", _columns(boxes, 0, 1), corners, axis=1).astype(x.dtype)
    return packed(c, x.to("MaxRoiPool", rounded, pooled_shape=c.attrs.pooled_size))
