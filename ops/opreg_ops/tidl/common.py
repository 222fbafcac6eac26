"""TIDL's six axes, and the fields, checks and steps that several layers share."""

import enum
from typing import Any, Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import finite_range

__all__ = ["Axis"]

# TIDL's structs hold flags as integers.
Flag = bool | Literal[0, 1]

IMAGES = "Images (..., channels, height, width), of rank 3 to 6."
SAMPLE = TensorType((2, 4, 5, 6), "float32")


class Axis(enum.Enum):
    """One of TIDL's six axes.

    A tensor of lower rank keeps the last ones, but has BATCH first from rank 4 on: so rank 4 is NCHW and rank 3 is CHW.
    """

    BATCH = 0
    DIM1 = 1
    DIM2 = 2
    NUMCH = 3
    HEIGHT = 4
    WIDTH = 5

    def of(self, rank: int) -> int:
        """Return where this axis is in a tensor of some rank."""
        members = list(Axis)
        present = members[6 - rank :] if rank < 4 else [Axis.BATCH, *members[7 - rank :]]
        if rank > 6 or self not in present:
            raise opreg.ShapeError(f"a tensor of rank {rank} has no axis {self.name}")
        return present.index(self)


def size_field(what: str) -> Any:
    """Declare a size that TIDL stores, but that the inputs already fix."""
    return field(default=None, ge=0, doc=f"{what}, checked against the inputs if given.")


def check_sizes(attrs: Attrs, **sizes: DimLike) -> None:
    """Require that the named `size_field`s, where given, have these values."""
    for name, size in sizes.items():
        if (given := getattr(attrs, name)) is not None:
            rules.require(opreg.prove_eq(given, size), f"{name} is {given}, but the inputs have {size}")


def check_images(data: TensorType, *dtypes: str) -> None:
    """Require images, of one of some dtypes if any are named."""
    if data.has_rank:
        rules.check_rank(data, "data", 3, 4, 5, 6)
    if dtypes:
        rules.check_dtype(data, "data", *dtypes)


def as_nchw(images: Value) -> Value:
    """Merge the axes before the channels into one."""
    return images.reshape(opreg.dim_product(images.shape[:-3]), *images.shape[-3:])


def batched_like(images: Value, original: Value) -> Value:
    """Undo `as_nchw`."""
    return images.reshape(*original.shape[:-3], *images.shape[1:])


def saturate(x: Value, dtype: np.dtype) -> Value:
    """Convert to a dtype, stopping at its finite limits. NaN stays NaN. For floats this is `TIDL_floatSat`."""
    low, high = finite_range(dtype)
    return ops.clip(x, min=low, max=high).astype(dtype)


def check_bias(name: str, enabled: Flag | None, data: Value, bias: Value | None, size: DimLike) -> None:
    """Check an optional bias against the flag called `name`."""
    if bias is not None:
        rules.same_dtype(data=data.type, bias=bias.type)
        if bias.type.has_rank:
            rules.check_shape(bias.type, "bias", (size,))
    elif enabled:
        raise opreg.ArgumentError(f"{name} is set, but the input bias is missing")


class ChannelParams(Attrs, type_key="tidl.ChannelParams"):
    """The base of the layers that record their number of channels."""

    num_channels: int | None = size_field("The number of channels")

    def check_channels(self, data: TensorType) -> None:
        """Hold `num_channels` against a tensor, which has one channel if it lacks that axis."""
        if data.has_rank:
            check_sizes(self, num_channels=data.shape[-3] if data.rank >= 3 else 1)
