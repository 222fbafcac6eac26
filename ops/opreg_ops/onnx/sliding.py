"""How ONNX describes a sliding window, for its convolutions and pools of any rank."""

from collections.abc import Sequence
from typing import Literal

import opreg
from opreg import Attrs, DimLike, rules
from opreg_ops.helpers.window import Window

Sizes = Sequence[DimLike]


class StridedAttrs(Attrs):
    """The strides and padding of a window."""

    strides: tuple[int, ...] | None = opreg.field(default=None, ge=1, doc="The step along each axis; 1 if absent.")
    pads: tuple[int, ...] | None = opreg.field(
        default=None, ge=0, doc="The padding before each axis, then after each; 0 if absent."
    )

    def window(self, kernel: Sizes) -> Window:
        """Return the window with its explicit padding, having checked that each attribute covers every axis."""
        dilations = getattr(self, "dilations", None)
        for name, values, each in ("strides", self.strides, 1), ("dilations", dilations, 1), ("pads", self.pads, 2):
            check_length(name, values, each * len(kernel))
        rules.require(all(opreg.prove_le(1, size) is not False for size in kernel), "the kernel cannot be empty")
        return Window.of(kernel, self.strides, dilations, self.pads, getattr(self, "ceil_mode", False))


class DilatedAttrs(StridedAttrs):
    """The strides, padding and dilation of a window."""

    dilations: tuple[int, ...] | None = opreg.field(
        default=None, ge=1, doc="The distance between taps along each axis; 1 if absent."
    )


class SlidingAttrs(DilatedAttrs):
    """A window whose padding may follow from the input's size."""

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = opreg.field(
        default="NOTSET",
        doc="NOTSET uses `pads`, and VALID none. SAME makes the size depend on the stride alone, "
        "with an odd cell at the end (UPPER) or the beginning (LOWER).",
    )

    def __attrs_post_init__(self) -> None:
        if self.auto_pad != "NOTSET" and any(self.pads or ()):
            raise opreg.InvalidValueError(f"pads {self.pads} cannot be combined with auto_pad {self.auto_pad}")

    @property
    def same(self) -> bool:
        """Whether the padding follows from the input's size."""
        return self.auto_pad.startswith("SAME")

    def placed(self, kernel: Sizes, sizes: Sizes) -> Window:
        """Return the window with the padding that it has on an input of these sizes."""
        window = self.window(kernel)
        return window.same(sizes, lower=self.auto_pad == "SAME_LOWER") if self.same else window

    def fixed_window(self, kernel: Sizes, sizes: Sizes) -> Window | None:
        """Return what `placed` will, if that is known before the run."""
        window = self.placed(kernel, sizes)
        return window if rules.known(window.padding) else None

    def output_sizes(self, kernel: Sizes, sizes: Sizes) -> tuple[DimLike, ...]:
        """Return the number of window positions along each axis."""
        window = self.window(kernel)
        return window.same_shape(sizes) if self.same else window.output_shape(sizes)


def check_length(name: str, values: Sizes | None, count: int) -> None:
    """Require that an attribute, if given, has `count` entries."""
    if values is not None and len(values) != count:
        raise opreg.ShapeError(f"{name} needs {count} entries for this input, got {rules.format_shape(values)}")


def checked_sizes(sizes: Sizes) -> tuple[DimLike, ...]:
    """Return the output sizes of a transposed window, which its padding may have made negative."""
    if any(opreg.prove_le(0, size) is False for size in sizes):
        raise opreg.ShapeError(f"pads is so large that the output's sizes would be {rules.format_shape(sizes)}")
    return tuple(sizes)
