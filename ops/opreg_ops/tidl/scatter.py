"""The scatter layer."""

import enum
from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, Example, TensorType, field, rules
from opreg_ops.kernels import index
from opreg_ops.kernels.dtypes import clip_cast
from opreg_ops.tidl.common import Axis

__all__ = ["ScatterElementsParams", "ScatterReduction", "scatter_elements"]

_KERNELS: tuple[index.Reduction, ...] = ("add", "max", "min", "update")


class ScatterReduction(enum.Enum):
    """How an update meets the element that is there."""

    ADD = 0
    MAX = 1
    MIN = 2
    NONE = 3


class ScatterElementsParams(Attrs, type_key="tidl.ScatterElementsParams"):
    """Attributes of a scatter layer."""

    axis: Axis | Literal[-1] = field(doc="The axis that indices count along, or -1 for ONNX's ScatterND.")
    reduction: ScatterReduction = field(
        default=ScatterReduction.ADD, doc="How an update combines. TIDL's 0 adds; NONE overwrites."
    )


def infer_scatter(
    attrs: ScatterElementsParams, data: TensorType, indices: TensorType, updates: TensorType
) -> TensorType:
    rules.check_dtype(data, "data", "float", "int8", "uint8", "int16", "uint16", "int32", "uint32")
    if isinstance(attrs.axis, Axis):
        index.check_element_indices(data, indices, attrs.axis.of(data.rank))
        rules.check_shape(updates, "updates", indices.shape)
    elif (shape := index.tuple_slices_shape(data, indices)) is not None:
        rules.check_shape(updates, "updates", shape)
    return TensorType(data.shape, rules.same_dtype(data=data, updates=updates))


@opreg.register_op(
    "tidl.scatter_elements",
    attrs=ScatterElementsParams,
    infer=infer_scatter,
    arguments={
        "data": "The tensor to start from.",
        "indices": "Each update's place along the axis or, for axis -1, its leading coordinates.",
        "updates": "The values to combine in, in row-major order.",
    },
    mirrors=["sTIDL_ScatterElementsParams_t"],
    examples=lambda: [
        Example(TensorType((2, 3), "float32"), np.array([[1, 0], [1, 1]]), TensorType(shape, "float32"), axis=axis)
        for axis, shape in (("WIDTH", (2, 2)), (-1, (2,)))
    ],
)
def scatter_elements(
    attrs: ScatterElementsParams, data: np.ndarray, indices: np.ndarray, updates: np.ndarray
) -> np.ndarray:
    """Combine updates into a copy of the data. Integer sums are exact, and then saturate."""
    if isinstance(attrs.axis, Axis):
        positions, axes = index.element_positions(data.shape, indices, attrs.axis.of(data.ndim)), data.ndim
    else:
        positions, axes = index.tuple_positions(data.shape, indices), indices.shape[-1]
    kind = _KERNELS[attrs.reduction.value]
    if data.dtype.kind not in "iu":
        return index.scatter(data, positions, axes, updates, kind)
    return clip_cast(index.scatter(data.astype(np.int64), positions, axes, updates.astype(np.int64), kind), data.dtype)
