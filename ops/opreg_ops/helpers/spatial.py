"""Fields, layouts and dtype rules that TVM's sliding-window ops share, whatever their number of spatial axes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, Protocol

import numpy as np

import opreg
from opreg import DimLike, TensorType, rules
from opreg_ops.helpers.dtypes import cast
from opreg_ops.helpers.window import Window

AXES = {1: "W", 2: "HW", 3: "DHW"}

# For "like the input", Relax writes None and Relay an empty string.
OutLayout = str | Literal[""] | None


def per_axis_field(rank: int, doc: str, default: int = 1) -> Any:
    """Declare a field with an integer, at least `default`, for each spatial axis; a single one serves them all."""
    return opreg.field(default=default, ge=default, lengths=sorted({1, rank}), doc=doc)


def strides_field(rank: int) -> Any:
    return per_axis_field(rank, "How far the window moves between outputs, along each spatial axis.")


def dilation_field(rank: int) -> Any:
    return per_axis_field(rank, "The distance between the window's taps, along each spatial axis.")


def padding_field(rank: int, what: str = "Zeros added") -> Any:
    doc = f"{what} before each spatial axis, then after each. One entry serves all sides; one for each axis, both ends."
    return opreg.field(default=0, ge=0, lengths=sorted({1, rank, 2 * rank}), doc=doc)


def layout_field(rank: int, doc: str = "The order of the data's axes.", leading: str = "NC") -> Any:
    """Declare a layout, which may be blocked, of the `leading` axes and the spatial ones."""
    return opreg.field(default=leading + AXES[rank], layout_of=leading + AXES[rank], doc=doc)


def out_layout_field(rank: int, default: str | None = None) -> Any:
    doc = "The order of the result's axes, if not the data's."
    return opreg.field(default=default, layout_of="NC" + AXES[rank], doc=doc)


def out_dtype_field() -> Any:
    return opreg.field(default=None, doc="The dtype to which the inputs are converted, and so the result's.")


@lru_cache(maxsize=256)
def layout_of(text: str, leading: str = "NC") -> rules.Layout:
    """Return the conversion between a layout and its plain order: the `leading` axes, then the spatial ones."""
    return rules.Layout(text, leading + "".join(axis for axis in "DHW" if axis in text))


class PoolLayouts(Protocol):
    """The layouts of one of TVM's pools."""

    @property
    def layout(self) -> str: ...
    @property
    def out_layout(self) -> str | None: ...


def pooled_layout(attrs: PoolLayouts) -> rules.Layout:
    return layout_of(attrs.out_layout or attrs.layout)


class PoolFields(Protocol):
    """The fields that give the window of one of TVM's pools."""

    @property
    def pool_size(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dilation(self) -> tuple[int, ...]: ...
    @property
    def padding(self) -> tuple[int, ...]: ...
    @property
    def ceil_mode(self) -> bool: ...


def pool_window(attrs: PoolFields) -> Window:
    return Window.of(attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding, attrs.ceil_mode)


def check_taps(kernel: Sequence[DimLike]) -> None:
    for taps in kernel:
        rules.require(opreg.prove_le(1, taps), "weight needs at least one tap along each spatial axis")


def result_dtype(out_dtype: np.dtype | None, **inputs: TensorType) -> np.dtype:
    """Return `out_dtype` or, without one, the dtype that the inputs share. All must be real numbers."""
    for name, tensor in inputs.items():
        rules.check_dtype(tensor, name, "real")
    if out_dtype is None:
        return rules.same_dtype(**inputs)
    rules.check_dtype(TensorType((), out_dtype), "out_dtype", "real")
    return out_dtype


def operands(out_dtype: np.dtype | None, a: np.ndarray, b: np.ndarray) -> tuple[np.dtype, np.ndarray, np.ndarray]:
    """Return the result's dtype, and two factors converted to it wherever that could change their products."""
    if out_dtype is None:
        return a.dtype, a, b

    # Integers may wrap early or late: it comes to the same.
    a, b = (x if {x.dtype.kind, out_dtype.kind} <= {"i", "u"} else cast(x, out_dtype) for x in (a, b))
    return out_dtype, a, b
