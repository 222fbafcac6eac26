"""Bit planes, and products of integers that have only a few bits.

TVM counts the bits that pairs of planes share. That sum is an ordinary integer product, which is what is computed here.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, field, rules
from opreg_ops.helpers.window import Window
from opreg_ops.kernels.conv import conv
from opreg_ops.kernels.matmul import matmul

__all__ = ["BinaryConv2DAttrs", "BinaryDenseAttrs", "BitPackAttrs", "bitpack", "bitserial_conv2d", "bitserial_dense"]

_WORDS = ["uint8", "uint16", "uint32", "uint64"]
_SUMS = ["int8", "int16", "int32", "int64", *_WORDS]
_PACK_DTYPE = "The word that bits are packed in, whose width must divide the input channels. None is uint32."
_UNIPOLAR = "Whether each bit of a weight stands for -1 or +1, in place of 0 or 1."


def _word(dtype: np.dtype | None) -> np.dtype:
    return np.dtype(np.uint32) if dtype is None else dtype


def _word_count(size: DimLike, dtype: np.dtype | None) -> DimLike:
    width = 8 * _word(dtype).itemsize
    rules.require(opreg.prove_eq(size % width, 0), f"packing in {_word(dtype)} needs a multiple of {width}, got {size}")
    return size // width


class BitPackAttrs(Attrs, type_key="relay.attrs.BitPackAttrs"):
    """Attributes of bitpack."""

    bits: int = field(default=1, ge=1, le=8, doc="How many of each value's lowest bits to keep.")
    pack_axis: int = field(default=1, doc="The axis of the data whose values share words.")
    bit_axis: int = field(default=-1, doc="The new axis of the result, which runs over the bit planes.")
    pack_type: opreg.OptionalDType = field(default=None, dtypes=_WORDS, doc="The dtype of a word. None is uint32.")
    name: str = field(default="BitPack", doc="The label of the stage in code that TVM generates; not read by opreg.")


def infer_bitpack(attrs: BitPackAttrs, data: TensorType) -> TensorType:
    rules.check_dtype(data, "data", "integer", "bool")
    shape = list(data.shape)
    axis = rules.axis(attrs.pack_axis, data.rank, "pack_axis")
    shape[axis] = _word_count(shape[axis], attrs.pack_type)
    shape.insert(rules.axis(attrs.bit_axis, data.rank + 1, "bit_axis"), attrs.bits)
    return TensorType(shape, _word(attrs.pack_type))


@opreg.register_op(
    "nn.bitpack",
    attrs=BitPackAttrs,
    infer=infer_bitpack,
    arguments={"data": "Integers."},
    mirrors=["relay.nn.bitpack", "relay.attrs.BitPackAttrs"],
    examples=[Example(TensorType((2, 64), "uint8"), bits=2)],
)
def bitpack(attrs: BitPackAttrs, data: np.ndarray) -> np.ndarray:
    """Pack each bit plane into words. The lowest plane comes first, and a word's first value is its top bit."""
    axis, word = attrs.pack_axis % data.ndim, _word(attrs.pack_type)
    planes = np.unpackbits(np.moveaxis(data, axis, -1).astype(np.uint8)[None], 0, attrs.bits, "little")
    words = np.ascontiguousarray(np.packbits(planes, axis=-1)).view(word.newbyteorder(">")).astype(word)
    return np.moveaxis(np.moveaxis(words, -1, axis + 1), 0, attrs.bit_axis)


def _unpacked(words: np.ndarray, pack_axis: int, bit_axis: int) -> np.ndarray:
    """Undo `bitpack`."""
    planes = np.moveaxis(np.moveaxis(words, bit_axis, 0), pack_axis + 1, -1)
    octets = np.ascontiguousarray(planes, words.dtype.newbyteorder(">")).view(np.uint8)
    return np.moveaxis(np.packbits(np.unpackbits(octets, axis=-1), 0, "little").squeeze(0), -1, pack_axis)


def _low_bits(values: np.ndarray, bits: int, *, unipolar: bool = False) -> np.ndarray:
    mask = (1 << bits) - 1
    kept = values.astype(np.int16) & mask
    return np.asarray(2 * kept - mask if unipolar else kept)


class BinaryDenseAttrs(Attrs, type_key="relay.attrs.BinaryDenseAttrs"):
    """Attributes of bitserial_dense."""

    units: int | None = field(default=None, ge=0, doc="The number of outputs, checked against the weight if given.")
    data_bits: int = field(default=1, ge=1, le=8, doc="How many of each input's lowest bits count.")
    weight_bits: int = field(default=1, ge=1, le=8, doc="How many of each weight's lowest bits count.")
    pack_dtype: opreg.OptionalDType = field(default=None, dtypes=_WORDS, doc=_PACK_DTYPE)
    out_dtype: opreg.OptionalDType = field(
        default=None, dtypes=_SUMS, doc="The dtype of the sums, which wrap. None is that of the data."
    )
    unipolar: bool = field(default=True, doc=_UNIPOLAR)


class BinaryConv2DAttrs(Attrs, type_key="relay.attrs.BinaryConv2DAttrs"):
    """Attributes of bitserial_conv2d."""

    strides: opreg.Several[int] = field(default=(1, 1), lengths=(1, 2), ge=1, doc="The step down and across.")
    padding: opreg.Several[int] = field(
        default=(0, 0), lengths=(1, 2, 4), ge=0, doc="The zeros added at the top, left, bottom and right."
    )
    kernel_size: opreg.Pair[int] = field(default=(3, 3), ge=1, doc="The weight's height and width.")
    channels: int | None = field(default=None, ge=0, doc="The output channels, checked against the weight if given.")
    activation_bits: int = field(default=1, ge=1, le=8, doc="How many of each input's lowest bits count.")
    weight_bits: int = field(default=1, ge=1, le=8, doc="How many of each weight's lowest bits count.")
    data_layout: Literal["NCHW", "NHWC"] = field(default="NCHW", doc="The layout of the data and the result.")
    kernel_layout: Literal["OIHW", "HWIO", "OHWI", "HWOI"] = field(
        default="OIHW", doc="The layout of the weight. Beside NHWC data the default stands for HWIO, as in TVM."
    )
    pack_dtype: opreg.OptionalDType = field(default=None, dtypes=_WORDS, doc=_PACK_DTYPE)
    out_dtype: opreg.OptionalDType = field(
        default=None, dtypes=_SUMS, doc="The dtype of the sums, which wrap. None is int16."
    )
    unipolar: bool = field(default=True, doc=_UNIPOLAR)


def _check_operands(
    attrs: BinaryDenseAttrs | BinaryConv2DAttrs,
    data: TensorType,
    weight: TensorType,
    shape: Sequence[DimLike | str],
    pack_axis: int,
    bit_axis: int,
) -> None:
    """Require a weight of a shape, or what `bitpack` makes of that along these axes."""
    rules.check_dtype(data, "data", "integer")
    rules.check_dtype(weight, "weight", "integer")
    wanted, channels = list(shape), shape[pack_axis]
    assert not isinstance(channels, str)
    words = _word_count(channels, attrs.pack_dtype)
    if weight.rank > len(wanted):
        rules.check_dtype(weight, "a packed weight", _word(attrs.pack_dtype).name)
        wanted[pack_axis] = words
        wanted.insert(bit_axis, attrs.weight_bits)
    rules.check_shape(weight, "weight", wanted)


def infer_bitserial_dense(attrs: BinaryDenseAttrs, data: TensorType, weight: TensorType) -> TensorType:
    rules.check_rank(data, "data", at_least=1)
    _check_operands(attrs, data, weight, ("units" if attrs.units is None else attrs.units, data.shape[-1]), 1, 1)
    return TensorType((*data.shape[:-1], weight.shape[0]), data.dtype if attrs.out_dtype is None else attrs.out_dtype)


@opreg.register_op(
    "nn.bitserial_dense",
    attrs=BinaryDenseAttrs,
    infer=infer_bitserial_dense,
    arguments={
        "data": "Integers (..., channels).",
        "weight": "Integers (units, channels), or packed as (units, bit planes, words).",
    },
    mirrors=["relay.nn.bitserial_dense", "relay.attrs.BinaryDenseAttrs"],
    examples=[Example(TensorType((2, 32), "int16"), TensorType(shape, "uint32")) for shape in ((3, 32), (3, 1, 1))],
)
def bitserial_dense(attrs: BinaryDenseAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `data @ weight.T` over the lowest bits of both."""
    weight = _low_bits(
        _unpacked(weight, 1, 1) if weight.ndim > 2 else weight, attrs.weight_bits, unipolar=attrs.unipolar
    )
    return matmul(
        _low_bits(data, attrs.data_bits), weight.T, data.dtype if attrs.out_dtype is None else attrs.out_dtype
    )


def _sum_dtype(attrs: BinaryConv2DAttrs) -> np.dtype:
    return np.dtype(np.int16) if attrs.out_dtype is None else attrs.out_dtype


def _kernel_layout(attrs: BinaryConv2DAttrs) -> str:
    return "HWIO" if (attrs.data_layout, attrs.kernel_layout) == ("NHWC", "OIHW") else attrs.kernel_layout


def infer_bitserial_conv2d(attrs: BinaryConv2DAttrs, data: TensorType, weight: TensorType) -> TensorType:
    layout, order = rules.Layout(attrs.data_layout, "NCHW"), _kernel_layout(attrs)
    batch, channels, *sizes = layout.unpack_shape(data.shape)
    plain = ("channels" if attrs.channels is None else attrs.channels, channels, *attrs.kernel_size)
    _check_operands(attrs, data, weight, [plain["OIHW".index(axis)] for axis in order], order.index("I"), 4)
    counts = Window.of(attrs.kernel_size, attrs.strides, padding=attrs.padding).fitted_shape(sizes)
    return TensorType(layout.pack_shape((batch, weight.shape[order.index("O")], *counts)), _sum_dtype(attrs))


@opreg.register_op(
    "nn.bitserial_conv2d",
    attrs=BinaryConv2DAttrs,
    infer=infer_bitserial_conv2d,
    arguments={
        "data": "Images of integers.",
        "weight": "Integers, or packed along the input channels with the bit planes as a last axis.",
    },
    mirrors=["relay.nn.bitserial_conv2d", "relay.attrs.BinaryConv2DAttrs"],
    examples=[
        Example(TensorType((1, 32, 4, 5), "uint8"), TensorType(shape, "uint32"))
        for shape in ((2, 32, 3, 3), (2, 1, 3, 3, 1))
    ],
)
def bitserial_conv2d(attrs: BinaryConv2DAttrs, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Convolve over the lowest bits of the data and the weight."""
    if weight.ndim > 4:
        weight = _unpacked(weight, _kernel_layout(attrs).index("I"), 4)
    weight = _low_bits(weight, attrs.weight_bits, unipolar=attrs.unipolar)
    layout = rules.Layout(attrs.data_layout, "NCHW")
    data, weight = (
        _low_bits(layout.unpack(data), attrs.activation_bits),
        rules.Layout(_kernel_layout(attrs), "OIHW").unpack(weight),
    )
    window = Window.of(attrs.kernel_size, attrs.strides, padding=attrs.padding)
    return layout.pack(conv(data, weight, window, dtype=_sum_dtype(attrs)))
