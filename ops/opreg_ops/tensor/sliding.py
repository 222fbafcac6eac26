"""Every position of a sliding window, as one tensor."""

import numpy as np

import opreg
from opreg import Attrs, Example, Several, TensorType, rules
from opreg_ops.kernels.window import Window

__all__ = ["SlidingWindowAttrs", "sliding_window"]


class SlidingWindowAttrs(Attrs, type_key="relay.attrs.SlidingWindowAttrs"):
    """Attributes of a sliding window."""

    axis: int = opreg.field(doc="The first axis along which the window slides; it slides along all later ones too.")
    window_shape: Several[int] = opreg.field(ge=1, doc="The window's size along each of those axes.")
    strides: Several[int] = opreg.field(ge=1, doc="How far the window moves along each of those axes.")

    def __attrs_post_init__(self) -> None:
        if len(self.strides) != len(self.window_shape):
            raise opreg.InvalidValueError(
                f"strides needs an entry for each of window_shape {self.window_shape}, got {self.strides}"
            )


def _infer(attrs: SlidingWindowAttrs, data: TensorType) -> TensorType:
    axis = rules.axis(attrs.axis, data.rank)
    sizes = data.shape[axis:]
    rules.require(
        len(sizes) == len(attrs.window_shape),
        f"window_shape needs {len(sizes)} entries, for axis {axis} and those after it, got {attrs.window_shape}",
    )
    positions = Window.of(attrs.window_shape, attrs.strides).output_shape(sizes)
    return TensorType((*data.shape[:axis], *positions, *attrs.window_shape), data.dtype)


@opreg.register_op(
    "sliding_window",
    attrs=SlidingWindowAttrs,
    infer=_infer,
    mirrors=["relay.sliding_window", SlidingWindowAttrs.type_key],
    examples=[Example(TensorType((2, 5, 6), "float32"), axis=1, window_shape=(2, 3), strides=(2, 1))],
)
def sliding_window(attrs: SlidingWindowAttrs, data: np.ndarray) -> np.ndarray:
    """Replace the axes from `axis` on with the window's positions along them, followed by the window's cells."""
    # A copy, since the view's windows overlap in memory.
    return Window.of(attrs.window_shape, attrs.strides).view(np.ascontiguousarray(data), attrs.axis % data.ndim).copy()
