"""Ops that change a tensor's shape and keep the order of its elements."""

import numpy as np

import opreg
from opreg import Attrs, DimLike, Late, Shape, TensorType, field, rules

__all__ = ["ReshapeAttrs", "reshape", "shape_of"]


class ReshapeAttrs(Attrs):
    """Attributes of reshape."""

    shape: Late[Shape] = field(ge=-1, doc="The new shape. One entry may be -1, for the size that is left.")


def infer_reshape(attrs: ReshapeAttrs, x: TensorType) -> TensorType:
    given = rules.format_shape(attrs.shape)
    if attrs.shape.count(-1) > 1:
        raise opreg.InvalidValueError(f"shape can hold -1 only once, got {given}")
    # An entry that may turn out -1 says nothing of its size.
    shape: list[DimLike] = [n if n == -1 or opreg.prove_le(0, n) else opreg.unknown_dim() for n in attrs.shape]
    if -1 in shape:
        rest = opreg.dim_product(size for size in shape if size != -1)
        if rest == 0:
            raise opreg.ShapeError(f"the -1 in {given} could be any size, since another is 0")
        shape[shape.index(-1)] = x.size // rest
    fits = opreg.prove_eq(opreg.dim_product(shape), x.size)
    rules.require(fits, f"x of shape {rules.format_shape(x.shape)} cannot take the shape {given}")
    return rules.move_contents(TensorType(shape, x.dtype), np.ravel, x)


@opreg.register_op(
    "reshape",
    attrs=ReshapeAttrs,
    infer=infer_reshape,
    mirrors=["relax.reshape", "relay.attrs.ReshapeAttrs"],
    examples=[opreg.Example(TensorType((2, 3, 2), "int64"), shape=(4, -1))],
)
def reshape(attrs: ReshapeAttrs, x: np.ndarray) -> np.ndarray:
    """Give a tensor another shape with as many elements. A 0 in the shape is a size like any other."""
    return x.reshape(attrs.shape)


def infer_shape_of(attrs: Attrs, x: TensorType) -> TensorType:
    return TensorType((x.rank,), "int64", contents=x.shape)


@opreg.register_op("shape_of", infer=infer_shape_of, mirrors=["relax.shape_of"])
def shape_of(attrs: Attrs, x: np.ndarray) -> np.ndarray:
    """Return a tensor's shape, as an int64 vector whose contents later rules can read."""
    return np.array(x.shape, "int64")
