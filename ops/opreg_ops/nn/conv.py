"""Convolution over one, two or three spatial axes."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, OptionalDType, Several, TensorType, Value, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.formulas import from_layout, to_layout, windows_of
from opreg_ops.helpers.op_types import A, BinaryOp, P
from opreg_ops.helpers.spatial import OutLayout, layout_of
from opreg_ops.helpers.traits import set_pattern
from opreg_ops.helpers.window import Window
from opreg_ops.kernels.conv import conv

__all__ = ["Conv1DAttrs", "Conv2DAttrs", "Conv3DAttrs", "conv1d", "conv2d", "conv3d"]

GROUPS = "Into how many groups the channels fall. An output channel sees only the input channels of its group."
KERNEL_LAYOUT = "The order of the weight's axes: O is the output channels, and I the input channels of one group."
ORIGINAL_LAYOUT = "The layout that the weight had before its transform. As in TVM, it has no effect on the result."


class Conv1DAttrs(Attrs, type_key="relax.attrs.Conv1DAttrs"):
    """Attributes of a 1-D convolution."""

    strides: Several[int] = spatial.strides_field(1)
    padding: Several[int] = spatial.padding_field(1)
    dilation: Several[int] = spatial.dilation_field(1)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    data_layout: str = spatial.layout_field(1)
    kernel_layout: str = spatial.layout_field(1, KERNEL_LAYOUT, "OI")
    out_layout: OutLayout = spatial.out_layout_field(1)
    out_dtype: OptionalDType = spatial.out_dtype_field()


class Conv2DAttrs(Attrs, type_key="relax.attrs.Conv2DAttrs"):
    """Attributes of a 2-D convolution."""

    strides: Several[int] = spatial.strides_field(2)
    padding: Several[int] = spatial.padding_field(2)
    dilation: Several[int] = spatial.dilation_field(2)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    data_layout: str = spatial.layout_field(2)
    kernel_layout: str = spatial.layout_field(2, KERNEL_LAYOUT, "OI")
    out_layout: OutLayout = spatial.out_layout_field(2)
    out_dtype: OptionalDType = spatial.out_dtype_field()


class Conv3DAttrs(Attrs, type_key="relax.attrs.Conv3DAttrs"):
    """Attributes of a 3-D convolution."""

    strides: Several[int] = spatial.strides_field(3)
    padding: Several[int] = spatial.padding_field(3)
    dilation: Several[int] = spatial.dilation_field(3)
    groups: int = opreg.field(default=1, ge=1, doc=GROUPS)
    data_layout: str = spatial.layout_field(3)
    kernel_layout: str = spatial.layout_field(3, KERNEL_LAYOUT, "OI")
    out_layout: OutLayout = spatial.out_layout_field(3)
    out_dtype: OptionalDType = spatial.out_dtype_field()


class ConvFields(Protocol):
    """What the attributes of all of TVM's convolutions have in common."""

    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def padding(self) -> tuple[int, ...]: ...
    @property
    def dilation(self) -> tuple[int, ...]: ...
    @property
    def groups(self) -> int: ...
    @property
    def data_layout(self) -> str: ...
    @property
    def kernel_layout(self) -> str: ...
    @property
    def out_layout(self) -> str | None: ...
    @property
    def out_dtype(self) -> np.dtype | None: ...


class DeclaredWeight(Protocol):
    """The fields in which Relay's convolutions repeat their weight's shape."""

    @property
    def channels(self) -> int | None: ...
    @property
    def kernel_size(self) -> tuple[int, ...] | None: ...


def channels_field() -> Any:
    return opreg.field(default=None, ge=1, doc="The number of output channels, which is checked if it is given.")


def kernel_size_field(rank: int, *, required: bool = False) -> Any:
    doc = "The weight's number of taps along each spatial axis"
    if required:
        return opreg.field(ge=1, lengths=(1, rank), doc=f"{doc}.")
    return opreg.field(default=None, ge=1, lengths=(1, rank), doc=f"{doc}, which is checked if it is given.")


def check_declared(attrs: DeclaredWeight, weight: Sequence[DimLike]) -> tuple[DimLike, ...]:
    """Return a weight's plain shape, held to `channels` and `kernel_size`."""
    outputs, inputs, *kernel = weight
    outputs = rules.same_dim(attrs.channels or outputs, outputs, "channels and weight's output channels")
    pairs = zip(attrs.kernel_size or kernel, kernel)
    return outputs, inputs, *(rules.same_dim(a, b, "kernel_size and weight's taps") for a, b in pairs)


def window_of(attrs: ConvFields, kernel: Sequence[DimLike]) -> Window:
    """Return the window of a convolution with this many taps."""
    return Window.of(kernel, attrs.strides, attrs.dilation, attrs.padding)


def result_layout(attrs: ConvFields) -> rules.Layout:
    return layout_of(attrs.out_layout or attrs.data_layout)


def check_weight(shape: Sequence[DimLike], groups: int) -> None:
    """Require of a weight's plain shape that it has taps, and that the groups share its first axis equally."""
    spatial.check_taps(shape[2:])
    rules.require(opreg.prove_eq(shape[0] % groups, 0), f"weight's {shape[0]} channels do not make {groups} groups")


def conv_shape(attrs: ConvFields, data: TensorType, weight: Sequence[DimLike]) -> tuple[DimLike, ...]:
    """Return the plain shape of a convolution's result, given the plain shape of its weight."""
    batch, channels, *sizes = layout_of(attrs.data_layout).unpack_shape(data.shape)
    check_weight(weight, attrs.groups)
    rules.same_dim(channels, weight[1] * attrs.groups, "data's channels and weight's input channels times groups")
    return batch, weight[0], *window_of(attrs, weight[2:]).output_shape(sizes)


def conv_type(attrs: ConvFields, data: TensorType, weight: TensorType, shape: Sequence[DimLike]) -> TensorType:
    """Return the type of a convolution's result, given its plain shape."""
    return TensorType(
        result_layout(attrs).pack_shape(shape), spatial.result_dtype(attrs.out_dtype, data=data, weight=weight)
    )


def convolve(attrs: ConvFields, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Convolve data in its layout with a weight in plain order."""
    dtype, data, weight = spatial.operands(attrs.out_dtype, layout_of(attrs.data_layout).unpack(data), weight)
    result = conv(data, weight, window_of(attrs, weight.shape[2:]), groups=attrs.groups, dtype=dtype)
    return result_layout(attrs).pack(result)


def _infer(attrs: ConvFields, data: TensorType, weight: TensorType) -> TensorType:
    plain = layout_of(attrs.kernel_layout, "OI").unpack_shape(weight.shape, "weight")
    return conv_type(attrs, data, weight, conv_shape(attrs, data, plain))


def _decomposition(attrs: ConvFields, data: Value, weight: Value) -> Value:
    dtype = attrs.out_dtype or data.dtype
    data = from_layout(data, layout_of(attrs.data_layout)).astype(dtype)
    weight = from_layout(weight, layout_of(attrs.kernel_layout, "OI")).astype(dtype)
    outputs, inputs, *kernel = weight.shape
    batch, _, *sizes = data.shape
    # The axes are n: batch, g: group, i and o: a group's input and output channels, xyz: positions, uvw: taps.
    xyz, uvw = "xyz"[: len(kernel)], "uvw"[: len(kernel)]
    windows = windows_of(data.reshape(batch, attrs.groups, inputs, *sizes), window_of(attrs, kernel))
    filters = weight.reshape(attrs.groups, outputs // attrs.groups, inputs, *kernel)
    sums = ops.einsum([windows, filters], subscripts=f"ngi{xyz}{uvw},goi{uvw}->ngo{xyz}")
    return to_layout(sums.reshape(batch, outputs, *sums.shape[3:]), result_layout(attrs))


def _conv(rank: int, schema: Callable[P, A]) -> BinaryOp[P, A]:
    name, key = f"nn.conv{rank}d", f"attrs.Conv{rank}DAttrs"

    @opreg.register_op(
        name,
        attrs=schema,
        infer=_infer,
        doc=f"Slide a {rank}-D weight, unflipped, over zero-padded data, summing products over taps and channels.\n\n"
        "Integer sums are exact, and wrap if the result's dtype is too narrow. Narrow floats are summed in float32.",
        mirrors=[f"relax.{name}", f"relax.{key}", f"relay.{name}", f"relay.{key}"],
        siblings={"onnx.conv": "has any rank and a bias, and can derive its padding"} if rank == 2 else None,
        examples=[
            Example(TensorType((2, 4, *(5,) * rank), "float32"), TensorType((6, 2, *(2,) * rank), "float32"), groups=2)
        ],
    )
    def compute(attrs: ConvFields, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return convolve(attrs, data, layout_of(attrs.kernel_layout, "OI").unpack(weight))

    compute.register_decomposition(_decomposition)
    return compute


conv1d = _conv(1, Conv1DAttrs)
conv2d = _conv(2, Conv2DAttrs)
conv3d = _conv(3, Conv3DAttrs)

set_pattern("out_elementwise_fusable", conv1d, conv2d, conv3d)
