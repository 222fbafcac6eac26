"""Convolution and dense layers on quantised tensors.

They return the integer sums of `(data - zero point) * (weight - zero point)`. One step of a sum is worth
`input_scale * kernel_scale`, which is for a later `qnn.requantize` to apply.
"""

from collections.abc import Sequence

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, TensorType, Value, field, rules
from opreg_ops.helpers import spatial
from opreg_ops.helpers.convolutions import GROUPS, KERNEL_LAYOUT, conv2d_with
from opreg_ops.helpers.formulas import from_layout
from opreg_ops.helpers.quantized import check_channels, check_single, less_zero_point
from opreg_ops.helpers.traits import set_pattern

__all__ = ["Conv2DAttrs", "DenseAttrs", "DensePackAttrs", "contrib_dense_pack", "conv2d", "dense"]


_STORED = ("int8", "uint8", "int16", "uint16")
_PARAMETERS = {
    "input_zero_point": "The value of the data that stands for 0: one entry.",
    "kernel_zero_point": "The value of the weight that stands for 0: one entry, or one for each output channel.",
    "input_scale": "The real size of a step of the data: one entry. It does not enter the sums.",
    "kernel_scale": "The real size of a step of the weight: one entry, or a vector. It does not enter the sums.",
}
_SCALARS = [TensorType((), dtype) for dtype in ("int32", "int32", "float32", "float32")]


def _centered(attrs: "Conv2DAttrs | DenseAttrs", data: Value, weight: Value, *parameters: Value) -> tuple[Value, Value]:
    """Check the inputs, and return the data and a weight in plain order less their zero points."""
    rules.check_dtype(data.type, "data", *_STORED)
    rules.check_dtype(weight.type, "weight", *_STORED)
    for name, parameter in zip(_PARAMETERS, parameters):
        rules.check_dtype(parameter.type, name, "float32" if name.endswith("scale") else "integer")
    input_zero_point, kernel_zero_point, input_scale, kernel_scale = parameters
    check_single(input_zero_point=input_zero_point.type, input_scale=input_scale.type)
    check_channels(weight.type, 0, kernel_zero_point=kernel_zero_point.type)
    rules.check_rank(kernel_scale.type, "kernel_scale", 0, 1)
    data = data.astype(attrs.out_dtype) - input_zero_point.reshape(()).astype(attrs.out_dtype)
    return data, less_zero_point(weight, kernel_zero_point, 0, attrs.out_dtype).reshape(weight.shape)


class Conv2DAttrs(Attrs, type_key="qnn.Conv2DAttrs"):
    """Attributes of a quantised convolution."""

    strides: opreg.Several[int] = spatial.strides_field(2)
    padding: opreg.Several[int] = spatial.padding_field(2, "Copies of the zero point added")
    dilation: opreg.Several[int] = spatial.dilation_field(2)
    groups: int = field(default=1, ge=1, doc=GROUPS)
    channels: int | None = field(default=None, ge=0, doc="The output channels, checked against the weight if given.")
    kernel_size: opreg.OptionalSeveral[int] = field(
        default=None, ge=1, lengths=(1, 2), doc="The weight's height and width, checked if given."
    )
    data_layout: str = spatial.layout_field(2)
    kernel_layout: str = spatial.layout_field(2, KERNEL_LAYOUT, "OI")
    out_layout: spatial.OutLayout = spatial.out_layout_field(2, "")
    out_dtype: opreg.DType = field(
        default="int32", dtypes=["int16", "int32", "int64"], doc="The dtype of the sums, which wrap."
    )


def _weight_shape(attrs: Conv2DAttrs, data: Sequence[DimLike], weight: Sequence[DimLike]) -> tuple[DimLike, ...]:
    """Return the weight's shape as OIHW. Relay spells a depthwise one as (channels, multiplier, height, width)."""
    outputs, inputs, *kernel = spatial.layout_of(attrs.kernel_layout, "OI").unpack_shape(weight, "weight")
    channels = spatial.layout_of(attrs.data_layout).unpack_shape(data)[1]
    if attrs.groups > 1 and inputs != 1:
        depthwise = opreg.prove_eq(outputs, attrs.groups), opreg.prove_eq(channels, attrs.groups)
        if all(depthwise):
            return outputs * inputs, 1, *kernel
        if False not in depthwise:
            raise opreg.UndecidedError("the channels decide whether the weight is depthwise")
    return outputs, inputs, *kernel


@opreg.composite(
    "qnn.conv2d",
    attrs=Conv2DAttrs,
    arguments={
        "data": "Stored values.",
        "weight": "Stored values. A depthwise weight may have the channels along O and the multiplier along I.",
        **_PARAMETERS,
    },
    mirrors=["relay.qnn.conv2d", "relay.attrs.Conv2DAttrs"],
    examples=[Example(TensorType((1, 2, 4, 5), "uint8"), TensorType((3, 2, 2, 3), "int8"), *_SCALARS, padding=1)],
)
def conv2d(
    attrs: Conv2DAttrs,
    data: Value,
    weight: Value,
    input_zero_point: Value,
    kernel_zero_point: Value,
    input_scale: Value,
    kernel_scale: Value,
) -> Value:
    """Convolve data and a weight, both less their zero points, and return the integer sums."""
    shape = _weight_shape(attrs, data.shape, weight.shape)
    wanted = ("O" if attrs.channels is None else attrs.channels, "I", *(attrs.kernel_size or "HW"))
    rules.check_shape(TensorType(shape, weight.dtype), "weight, as OIHW,", wanted)
    weight = from_layout(weight, spatial.layout_of(attrs.kernel_layout, "OI")).reshape(shape)
    data, weight = _centered(attrs, data, weight, input_zero_point, kernel_zero_point, input_scale, kernel_scale)
    return conv2d_with(attrs, data, weight)


class DenseAttrs(Attrs, type_key="qnn.DenseAttrs"):
    """Attributes of a quantised dense layer."""

    units: int | None = field(default=None, ge=0, doc="The number of outputs, checked against the weight if given.")
    out_dtype: opreg.DType = field(default="int32", dtypes=["int32", "int64"], doc="The dtype of the sums, which wrap.")


class DensePackAttrs(DenseAttrs, type_key="qnn.DensePackAttrs"):
    """Attributes of a quantised dense layer with a blocked weight."""

    weight_layout: str = field(
        default="NC", layout_of="NC", doc='The layout of the weight, such as "NC32n4c": N is outputs and C inputs.'
    )


_DENSE_ARGUMENTS = {"data": "Stored values (..., inputs).", "weight": "Stored values (outputs, inputs).", **_PARAMETERS}
_DENSE_EXAMPLE = Example(TensorType((2, 4), "uint8"), TensorType((3, 4), "int8"), *_SCALARS)


@opreg.composite(
    "qnn.dense",
    attrs=DenseAttrs,
    arguments=_DENSE_ARGUMENTS,
    mirrors=["relay.qnn.dense", "relay.attrs.DenseAttrs"],
    examples=[_DENSE_EXAMPLE],
)
def dense(
    attrs: DenseAttrs,
    data: Value,
    weight: Value,
    input_zero_point: Value,
    kernel_zero_point: Value,
    input_scale: Value,
    kernel_scale: Value,
) -> Value:
    """Return the integer sums of `data @ weight.T`, both less their zero points."""
    rules.check_rank(data.type, "data", at_least=1)
    rules.check_shape(weight.type, "weight", ("outputs", "inputs"))
    data, weight = _centered(attrs, data, weight, input_zero_point, kernel_zero_point, input_scale, kernel_scale)
    return ops.nn.dense(data, weight, units=attrs.units)


@opreg.composite(
    "qnn.contrib_dense_pack",
    attrs=DensePackAttrs,
    arguments=_DENSE_ARGUMENTS,
    mirrors=["relay.qnn.contrib_dense_pack", "relay.attrs.DensePackAttrs"],
    examples=[_DENSE_EXAMPLE],
)
def contrib_dense_pack(
    attrs: DensePackAttrs,
    data: Value,
    weight: Value,
    input_zero_point: Value,
    kernel_zero_point: Value,
    input_scale: Value,
    kernel_scale: Value,
) -> Value:
    """Do `qnn.dense` with a weight stored in blocks."""
    weight = from_layout(weight, rules.Layout(attrs.weight_layout, "NC"), "weight")
    parameters = input_zero_point, kernel_zero_point, input_scale, kernel_scale
    return dense(data, weight, *parameters, units=attrs.units, out_dtype=attrs.out_dtype)


set_pattern("out_elementwise_fusable", conv2d, dense, contrib_dense_pack)
