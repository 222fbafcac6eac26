"""Ops that store a tensor's elements in another layout."""

import math
import re

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import typed_scalar
from opreg_ops.helpers.formulas import checked_scalar, from_layout, scalar, to_layout
from opreg_ops.helpers.index_map import IndexMap, parse_index_map, transform_plan
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.kernels.index import flat_positions
from opreg_ops.tensor.phrases import coordinates, index_grids

# fmt: off
__all__ = [
    "AutoSchedulerLayoutTransformAttrs", "LayoutTransformAttrs", "MetaScheduleLayoutTransformAttrs",
    "auto_scheduler_layout_transform", "layout_transform", "meta_schedule_layout_transform",
]
# fmt: on

_INDEX_MAP = (
    "The text of a lambda from old coordinates to new, in integers and + - * // %: `lambda i: (i // 4, i % 4)`."
)
_BLOCKED = Example(TensorType((3, 6), "float32"), index_map="lambda i, j: (j // 4, i, j % 4)")


class LayoutTransformAttrs(Attrs, type_key="relax.attrs.LayoutTransformAttrs"):
    """Attributes of layout_transform, which takes either index_map or both layouts."""

    index_map: str | None = field(default=None, doc=_INDEX_MAP)
    pad_value: int | float | None = field(default=None, doc="The value of cells that no element reaches. None is 0.")
    src_layout: str | None = field(default=None, doc="The input's layout, such as NCHW, in place of index_map.")
    dst_layout: str | None = field(default=None, doc="The result's layout, such as NHWC or NCHW4c.")

    def __attrs_post_init__(self) -> None:
        transform_plan(self.index_map, self.src_layout, self.dst_layout)


def _moved(index_map: IndexMap, data: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """Move each element to its new place. Places that none reaches hold `fill`."""
    shape = [int(size) for size in index_map.map_shape(data.shape)]
    if index_map.permutation is not None:
        return data.transpose(index_map.permutation)
    result = np.full(shape, fill)
    if data.size == 0:
        return result
    coordinates = [np.asarray(index) for index in index_map.map_indices(np.indices(data.shape, sparse=True))]
    if any(coordinate.min() < 0 for coordinate in coordinates):
        index_map.refuse(f"gives a negative index for shape {data.shape}")
    positions = flat_positions(coordinates, shape, data.shape)
    reached = np.zeros(result.size, bool)
    reached[positions] = True
    if np.count_nonzero(reached) < data.size:
        index_map.refuse(f"sends two elements of shape {data.shape} to one place")
    result.reshape(-1)[positions] = data
    return result


def infer_layout_transform(attrs: LayoutTransformAttrs, x: TensorType) -> TensorType:
    source, index_map = transform_plan(attrs.index_map, attrs.src_layout, attrs.dst_layout)
    return TensorType(index_map.map_shape(source.unpack_shape(x.shape, "x") if source else x.shape), x.dtype)


@opreg.register_op(
    "layout_transform",
    attrs=LayoutTransformAttrs,
    infer=infer_layout_transform,
    mirrors=["relax.layout_transform", "relax.attrs.LayoutTransformAttrs", "relay.attrs.LayoutTransformAttrs"],
    examples=[_BLOCKED, Example(TensorType((1, 2, 3, 2), "int8"), src_layout="NCW2c", dst_layout="NWC3c")],
)
def layout_transform(attrs: LayoutTransformAttrs, x: np.ndarray) -> np.ndarray:
    """Move each element to the place that an index map, or a pair of layouts, gives it. A short block is padded."""
    source, index_map = transform_plan(attrs.index_map, attrs.src_layout, attrs.dst_layout)
    return _moved(
        index_map, source.unpack(x) if source else x, typed_scalar(attrs.pad_value or 0, x.dtype, "pad_value")
    )


@layout_transform.register_decomposition
def _(attrs: LayoutTransformAttrs, x: Value) -> Value | None:
    source, index_map = transform_plan(attrs.index_map, attrs.src_layout, attrs.dst_layout)
    x = from_layout(x, source) if source else x
    if index_map.permutation is not None:
        return x.transpose(index_map.permutation)
    shape = index_map.map_shape(x.shape)
    if attrs.dst_layout and opreg.prove_eq(opreg.dim_product(shape), x.type.size) and x.type.size != 0:
        return to_layout(x, rules.Layout(attrs.dst_layout, "".join(index_map.names)))
    if not shape:
        return x.reshape(()) if x.type.size == 1 else None
    mapped = [
        at if isinstance(at, Value) else scalar(at, "int64") for at in index_map.map_indices(index_grids(x.shape))
    ]
    padding = ops.full(checked_scalar(attrs.pad_value or 0, x.dtype, "pad_value"), shape=shape)
    return ops.scatter_nd(padding, coordinates(mapped, x.shape), x)


class MetaScheduleLayoutTransformAttrs(Attrs, type_key="relay.attrs.MetaScheduleLayoutTransformAttrs"):
    """Attributes of meta_schedule_layout_transform."""

    index_map: str = field(doc=_INDEX_MAP)

    def __attrs_post_init__(self) -> None:
        parse_index_map(self.index_map)


@opreg.composite(
    "meta_schedule_layout_transform",
    attrs=MetaScheduleLayoutTransformAttrs,
    mirrors=["relay.meta_schedule_layout_transform", "relay.attrs.MetaScheduleLayoutTransformAttrs"],
    examples=[_BLOCKED],
)
def meta_schedule_layout_transform(attrs: MetaScheduleLayoutTransformAttrs, data: Value) -> Value:
    """Move each element to the place that an index map gives it. Cells that none reaches are 0."""
    return layout_transform(data, index_map=attrs.index_map)


class AutoSchedulerLayoutTransformAttrs(Attrs, type_key="relay.attrs.AutoSchedulerLayoutTransformAttrs"):
    """Attributes of auto_scheduler_layout_transform."""

    src_layout: str = field(doc="Each axis of the input as its size and a name, such as 4i6j.")
    dst_layout: str = field(doc="The result's axes, such as 2i3j2i2j. Of those with one name, the first is outermost.")

    def __attrs_post_init__(self) -> None:
        source, target = _tiles(self.src_layout, "src_layout"), _tiles(self.dst_layout, "dst_layout")
        sizes = dict(source)
        if len(sizes) < len(source):
            raise opreg.InvalidValueError(f"src_layout names an axis twice, got {self.src_layout!r}")
        for name, _ in source + target:
            if (tiled := math.prod(size for other, size in target if other == name)) != sizes.get(name, 1):
                raise opreg.InvalidValueError(
                    f"{name} has size {sizes.get(name, 1)} in src_layout, but {tiled} in dst_layout"
                )


def _tiles(layout: str, name: str) -> list[tuple[str, int]]:
    if not re.fullmatch(r"([0-9]{1,18}[A-Za-z_]+)+", layout):
        raise opreg.InvalidValueError(f"{name} needs sizes and names in turn, such as 4i6j, got {opreg.brief(layout)}")
    return [(axis, int(size)) for size, axis in re.findall(r"(\d+)(\D+)", layout)]


@opreg.composite(
    "auto_scheduler_layout_transform",
    attrs=AutoSchedulerLayoutTransformAttrs,
    mirrors=["relay.auto_scheduler_layout_transform", "relay.attrs.AutoSchedulerLayoutTransformAttrs"],
    examples=[Example(TensorType((4, 6), "float32"), src_layout="4i6j", dst_layout="3j2i2j2i")],
)
def auto_scheduler_layout_transform(attrs: AutoSchedulerLayoutTransformAttrs, data: Value) -> Value:
    """Cut each axis into tiles, and put the tiles' axes in another order."""
    source, target = _tiles(attrs.src_layout, "src_layout"), _tiles(attrs.dst_layout, "dst_layout")
    rules.check_shape(data.type, "data", [size for _, size in source])
    places = {name: at for at, (name, _) in enumerate(source)}
    grouped = sorted(range(len(target)), key=lambda at: places.get(target[at][0], 0))
    return data.reshape([target[at][1] for at in grouped]).transpose(np.argsort(grouped).tolist())


set_pattern("injective", layout_transform, meta_schedule_layout_transform, auto_scheduler_layout_transform)
