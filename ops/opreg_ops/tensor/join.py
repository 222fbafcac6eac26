"""Ops that join tensors, or split one."""

from collections.abc import Sequence

import numpy as np

import opreg
from opreg import Attrs, TensorType, field, rules

__all__ = ["ConcatAttrs", "concat"]


class ConcatAttrs(Attrs, type_key="relax.attrs.ConcatAttrs"):
    """Attributes of concat."""

    axis: int | None = field(default=0, doc="The axis to join along. None flattens every tensor first.")


def infer_concat(attrs: ConcatAttrs, tensors: Sequence[TensorType]) -> TensorType:
    rules.require(len(tensors) > 0, "tensors needs at least one tensor")
    dtype = rules.same_dtype(**{f"tensors[{index}]": tensor for index, tensor in enumerate(tensors)})
    if attrs.axis is None:
        shape = [sum(tensor.size for tensor in tensors)]
    else:
        shape = list(tensors[0].shape)
        axis = rules.axis(attrs.axis, len(shape))
        for index, tensor in enumerate(tensors[1:], 1):
            rules.check_rank(tensor, f"tensors[{index}]", len(shape))
            for at, (size, other) in enumerate(zip(shape, tensor.shape)):
                shape[at] = size + other if at == axis else rules.same_dim(size, other, f"the sizes of axis {at}")
    return rules.move_contents(TensorType(shape, dtype), lambda *parts: np.concatenate(parts, attrs.axis), *tensors)


@opreg.register_op(
    "concat",
    attrs=ConcatAttrs,
    infer=infer_concat,
    arguments={"tensors": "Tensors of one dtype, whose shapes differ along the axis alone."},
    mirrors=["relax.concat", "relax.attrs.ConcatAttrs", "relay.attrs.ConcatenateAttrs"],
)
def concat(attrs: ConcatAttrs, tensors: Sequence[np.ndarray]) -> np.ndarray:
    """Join tensors along an axis that they have."""
    return np.concatenate(tensors, attrs.axis)
