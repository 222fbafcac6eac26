"""Pooling to a given output size, and over whole images."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, OptionalSeveral, TensorType, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.spatial import OutLayout, layout_of
from opreg_ops.kernels import pool as kernels

__all__ = [
    "AdaptivePool1DAttrs",
    "AdaptivePool2DAttrs",
    "AdaptivePool3DAttrs",
    "GlobalPool2DAttrs",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "global_avg_pool2d",
    "global_max_pool2d",
]

P = ParamSpec("P")


def _output_size_field(rank: int) -> Any:
    doc = "The number of bins along each spatial axis. None, or no entries, keeps the data's sizes."
    return opreg.field(default=None, ge=1, lengths=sorted({0, 1, rank}), doc=doc)


class AdaptivePool1DAttrs(Attrs, type_key="relax.attrs.AdaptivePool1DAttrs"):
    """Attributes of 1-D adaptive pooling."""

    output_size: OptionalSeveral[int] = _output_size_field(1)
    layout: str = spatial.layout_field(1)
    out_layout: OutLayout = spatial.out_layout_field(1)


class AdaptivePool2DAttrs(Attrs, type_key="relax.attrs.AdaptivePool2DAttrs"):
    """Attributes of 2-D adaptive pooling."""

    output_size: OptionalSeveral[int] = _output_size_field(2)
    layout: str = spatial.layout_field(2)
    out_layout: OutLayout = spatial.out_layout_field(2)


class AdaptivePool3DAttrs(Attrs, type_key="relax.attrs.AdaptivePool3DAttrs"):
    """Attributes of 3-D adaptive pooling."""

    output_size: OptionalSeveral[int] = _output_size_field(3)
    layout: str = spatial.layout_field(3)
    out_layout: OutLayout = spatial.out_layout_field(3)


class GlobalPool2DAttrs(Attrs, type_key="relay.attrs.GlobalPool2DAttrs"):
    """Attributes of pooling over whole images."""

    layout: str = spatial.layout_field(2)
    out_layout: OutLayout = spatial.out_layout_field(2, default="")

    @property
    def output_size(self) -> tuple[int, int]:
        return 1, 1


_AnyAttrs = AdaptivePool1DAttrs | AdaptivePool2DAttrs | AdaptivePool3DAttrs | GlobalPool2DAttrs
_KINDS = {"avg": ("mean", kernels.adaptive_avg_pool), "max": ("maximum", kernels.adaptive_max_pool)}


def _pooled_type(attrs: _AnyAttrs, data: TensorType) -> TensorType:
    batch, channels, *sizes = layout_of(attrs.layout).unpack_shape(data.shape)
    for size in sizes if attrs.output_size else ():
        rules.require(opreg.prove_le(1, size), "data needs at least one cell along each spatial axis")
    bins: Sequence[DimLike] = attrs.output_size or sizes
    return TensorType(layout_of(attrs.out_layout or attrs.layout).pack_shape((batch, channels, *bins)), data.dtype)


def _register(
    name: str, kind: str, schema: Callable[P, Attrs], doc: str, mirrors: list[str], example: Example
) -> opreg.Op[P]:
    statistic, kernel = _KINDS[kind]

    def infer(attrs: _AnyAttrs, data: TensorType) -> TensorType:
        rules.check_dtype(data, "data", "real", *["bool"] * (kind == "max"))
        return _pooled_type(attrs, data)

    @opreg.register_op(name, attrs=schema, infer=infer, doc=doc.format(statistic), mirrors=mirrors, examples=[example])
    def compute(attrs: _AnyAttrs, data: np.ndarray) -> np.ndarray:
        data = layout_of(attrs.layout).unpack(data)
        result = kernel(data, attrs.output_size) if attrs.output_size else data
        return layout_of(attrs.out_layout or attrs.layout).pack(result)

    return compute


def _adaptive(kind: str, rank: int, schema: Callable[P, Attrs]) -> opreg.Op[P]:
    name, key = f"nn.adaptive_{kind}_pool{rank}d", f"attrs.AdaptivePool{rank}DAttrs"
    doc = "Take the {} of each bin; along an axis, bin `i` of `n` runs from `floor(i*size/n)` to `ceil((i+1)*size/n)`."
    mirrors = [f"{ir}.{item}" for ir in (("relax", "relay") if kind == "avg" else ("relay",)) for item in (name, key)]
    example = Example(TensorType((2, 4, *(5,) * rank), "float32"), output_size=3)
    return _register(name, kind, schema, doc, mirrors, example)


def _global(kind: str, schema: Callable[P, Attrs]) -> opreg.Op[P]:
    name, doc = (
        f"nn.global_{kind}_pool2d",
        "Take the {} of each channel of each image, keeping a height and width of 1.",
    )
    example = Example(TensorType((2, 4, 3, 5), "float32"))
    return _register(name, kind, schema, doc, [f"relay.{name}", GlobalPool2DAttrs.type_key], example)


adaptive_avg_pool1d = _adaptive("avg", 1, AdaptivePool1DAttrs)
adaptive_avg_pool2d = _adaptive("avg", 2, AdaptivePool2DAttrs)
adaptive_avg_pool3d = _adaptive("avg", 3, AdaptivePool3DAttrs)
adaptive_max_pool1d = _adaptive("max", 1, AdaptivePool1DAttrs)
adaptive_max_pool2d = _adaptive("max", 2, AdaptivePool2DAttrs)
adaptive_max_pool3d = _adaptive("max", 3, AdaptivePool3DAttrs)
global_avg_pool2d = _global("avg", GlobalPool2DAttrs)
global_max_pool2d = _global("max", GlobalPool2DAttrs)
