"""The layers that slide a window: convolution and pooling."""

import enum
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, field, rules
from opreg_ops.helpers.dtypes import finite_range, widened
from opreg_ops.helpers.window import Window
from opreg_ops.kernels import conv as convolution
from opreg_ops.kernels import pool
from opreg_ops.nn.conv import check_weight
from opreg_ops.tidl.arrange import depth_to_space
from opreg_ops.tidl.common import (
    IMAGES,
    SAMPLE,
    ChannelParams,
    Flag,
    as_nchw,
    batched_like,
    check_bias,
    check_images,
    check_sizes,
    size_field,
)

__all__ = ["ConvParams", "PoolingParams", "PoolingType", "conv", "pooling"]


def _side_field(side: str, fallback: str) -> Any:
    return field(default=None, ge=0, doc=f"The padding at the {side}. None is {fallback}.")


class WindowParams(Attrs, type_key="tidl.WindowParams"):
    """The base of the layers that slide a window."""

    stride_w: int = field(default=1, ge=1, doc="The step across.")
    stride_h: int = field(default=1, ge=1, doc="The step down.")
    pad_w: int = field(default=0, ge=0, doc="The padding left and right; if those are given, 0 or the larger of them.")
    pad_h: int = field(default=0, ge=0, doc="The padding above and below; if those are given, 0 or the larger of them.")
    pad_t: int | None = _side_field("top", "pad_h")
    pad_b: int | None = _side_field("bottom", "pad_h")
    pad_l: int | None = _side_field("left", "pad_w")
    pad_r: int | None = _side_field("right", "pad_w")

    def __attrs_post_init__(self) -> None:
        for name, both, sides in ("pad_h", self.pad_h, self.pads()[0::2]), ("pad_w", self.pad_w, self.pads()[1::2]):
            if both not in (0, max(sides)):
                raise opreg.InvalidValueError(f"{name} needs 0 or the larger of the sides {sides}, got {both}")

    def pads(self) -> tuple[int, ...]:
        """Return the padding at the top, left, bottom and right."""
        sides = zip((self.pad_t, self.pad_l, self.pad_b, self.pad_r), (self.pad_h, self.pad_w) * 2)
        return tuple(both if side is None else side for side, both in sides)


class PoolingType(enum.Enum):
    """What a pooling layer takes of each window."""

    MAX = 0
    AVERAGE = 1


class PoolingParams(WindowParams, ChannelParams, type_key="tidl.PoolingParams"):
    """Attributes of a pooling layer."""

    pooling_type: PoolingType = field(default=PoolingType.MAX, doc="What to take of each window.")
    kernel_w: int = field(ge=0, doc="The window's columns. A window of 0 by 0 is the whole image.")
    kernel_h: int = field(ge=0, doc="The window's rows.")
    use_ceil: Flag = field(default=False, doc="Whether to round the number of windows up, even to one with no cell.")
    avg_dims: Literal[1, 2] = field(default=2, doc="For a global average, 1 covers each row and 2 the whole image.")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if (self.kernel_h == 0) != (self.kernel_w == 0):
            raise opreg.InvalidValueError(f"a global window is 0 by 0, got {self.kernel_h} by {self.kernel_w}")
        if self.kernel_h == 0 and any(self.pads()):
            raise opreg.InvalidValueError(f"a global window takes no padding, got {self.pads()}")
        if self.avg_dims == 1 and (self.kernel_h or self.pooling_type is PoolingType.MAX):
            raise opreg.InvalidValueError("avg_dims 1 is for a global average, whose window is 0 by 0")


def _pool_window(attrs: PoolingParams, sizes: Sequence[DimLike]) -> Window:
    if attrs.kernel_h == 0:
        return Window.of((sizes[0] if attrs.avg_dims == 2 else 1, sizes[1]))
    strides, pads = (attrs.stride_h, attrs.stride_w), attrs.pads()
    ends = [end + (stride - 1 if attrs.use_ceil else 0) for end, stride in zip(pads[2:], strides)]
    return Window.of((attrs.kernel_h, attrs.kernel_w), strides, padding=(*pads[:2], *ends))


def infer_pooling(attrs: PoolingParams, data: TensorType) -> TensorType:
    check_images(data, "float", *(["integer"] if attrs.pooling_type is PoolingType.MAX else []))
    attrs.check_channels(data)
    window = _pool_window(attrs, data.shape[-2:])
    for taps in window.kernel:
        rules.require(opreg.prove_le(1, taps), "a global window needs an image with at least one cell")
    return TensorType((*data.shape[:-2], *window.fitted_shape(data.shape[-2:])), data.dtype)


def _maxima(images: np.ndarray, window: Window) -> np.ndarray:
    """Scan each window in row-major order from the lowest finite value, which padding holds too. A NaN restarts it."""
    lowest, sizes = finite_range(images.dtype)[0], images.shape[2:]
    maxima = widened(pool.max_pool(images, window, lowest))
    if np.isnan(maxima).any():
        maxima[...] = lowest
        ends_in_padding = np.ones(maxima.shape[2:], bool)
        for tap, outputs, cells in window.taps(sizes):
            best, cell = maxima[:, :, *outputs], widened(images[:, :, *cells])
            best[...] = np.where(best > cell, best, cell)
            if all(at == taps - 1 for at, taps in zip(tap, window.kernel)):
                ends_in_padding[outputs] = False
        np.fmax(maxima, lowest, out=maxima, where=ends_in_padding)
    return maxima.astype(images.dtype, copy=False)


@opreg.register_op(
    "tidl.pooling",
    attrs=PoolingParams,
    infer=infer_pooling,
    arguments={"data": IMAGES},
    mirrors=["sTIDL_PoolingParams_t"],
    siblings={
        "nn.avg_pool2d": "counts all of the padding or none, and truncates integers",
        "onnx.average_pool": "counts all of the padding or none, and can derive that padding",
        "cker.average_pool": "never counts padding, rounds integers to nearest, and clamps",
    },
    examples=[Example(SAMPLE, kernel_h=size, kernel_w=size, pooling_type="AVERAGE") for size in (0, 3)],
)
def pooling(attrs: PoolingParams, data: np.ndarray) -> np.ndarray:
    """Take each window's maximum or average.

    The average's divisor counts the padding at the top and left, but stops at the image's bottom and right edges.
    A window with no cell gives 0 for the average, and the lowest finite value for the maximum. A NaN restarts the
    maximum.
    """
    images, window = as_nchw(data), _pool_window(attrs, data.shape[-2:])
    if attrs.pooling_type is PoolingType.MAX:
        return batched_like(_maxima(images, window), data)
    counts = window.counts(data.shape[-2:], begin=True)
    return batched_like(pool.mean(pool.sum_pool(images, window), counts, data.dtype), data)


class ConvParams(WindowParams, type_key="tidl.ConvParams"):
    """Attributes of a convolution or deconvolution layer."""

    num_in_channels: int | None = size_field("The channels of the data")
    num_out_channels: int | None = size_field("The channels that the convolution makes")
    num_groups: int = field(default=1, ge=1, doc="Into how many independent groups the channels fall.")
    kernel_w: int | None = size_field("The weight's columns")
    kernel_h: int | None = size_field("The weight's rows")
    dilation_w: int = field(default=1, ge=1, doc="The distance between taps, across.")
    dilation_h: int = field(default=1, ge=1, doc="The distance between taps, down.")
    enable_bias: Flag | None = field(default=None, doc="Whether to add the bias. None adds it if there is one.")
    enable_pooling: Flag = field(default=False, doc="Whether pooling follows, as pool_params says.")
    pool_params: PoolingParams = field(
        default=PoolingParams(kernel_w=2, kernel_h=2, stride_w=2, stride_h=2), doc="The pooling for enable_pooling."
    )
    enable_depth_to_space: Flag = field(default=False, doc="Whether `tidl.depth_to_space` follows.")
    upscale_factor: int = field(default=1, ge=1, doc="The block size for enable_depth_to_space.")
    transposed: Flag = field(default=False, doc="Whether the layer's type is Deconv2D, for which padding crops.")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.enable_pooling and self.enable_depth_to_space:
            raise opreg.InvalidValueError("enable_pooling and enable_depth_to_space exclude each other")

    def fused_step(self) -> tuple[opreg.AnyOp, dict[str, Any]] | None:
        """Return the op that follows the convolution, and its attributes."""
        if self.enable_pooling:
            return pooling, self.pool_params.field_values()
        return (depth_to_space, {"block_size": self.upscale_factor}) if self.enable_depth_to_space else None


def _conv_window(attrs: ConvParams, kernel: Sequence[DimLike]) -> Window:
    return Window.of(kernel, (attrs.stride_h, attrs.stride_w), (attrs.dilation_h, attrs.dilation_w), attrs.pads())


def infer_conv(attrs: ConvParams, data: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
    check_images(data, "float")
    rules.check_rank(weight, "weight", 4)
    check_weight(weight.shape, attrs.num_groups)
    outputs, inputs = weight.shape[0], weight.shape[1] * attrs.num_groups
    window = _conv_window(attrs, weight.shape[2:])
    if attrs.transposed:
        outputs, inputs, sizes = inputs, outputs, window.transposed_shape(data.shape[-2:])
        for size in sizes:
            rules.require(opreg.prove_le(0, size), f"the padding {attrs.pads()} leaves the result a size of {size}")
    else:
        sizes = window.fitted_shape(data.shape[-2:])
    rules.same_dim(data.shape[-3], inputs, "data's channels and those that the weight takes")
    check_sizes(
        attrs, num_in_channels=inputs, num_out_channels=outputs, kernel_h=weight.shape[2], kernel_w=weight.shape[3]
    )
    check_bias("enable_bias", attrs.enable_bias, data, bias, outputs)
    result = TensorType((*data.shape[:-3], outputs, *sizes), rules.same_dtype(data=data, weight=weight))
    if step := attrs.fused_step():
        result = step[0].infer(result, **step[1])
    return result


@opreg.register_op(
    "tidl.conv",
    attrs=ConvParams,
    infer=infer_conv,
    arguments={
        "data": IMAGES,
        "weight": "(outputs, inputs / groups, height, width), or (inputs, outputs / groups, ...) if transposed.",
        "bias": "An entry for each output channel.",
    },
    mirrors=["sTIDL_ConvParams_t"],
    examples=[
        Example(SAMPLE, TensorType((4, 2, 2, 3), "float32"), TensorType((4,), "float32"), num_groups=2, **{flag: True})
        for flag in ("enable_pooling", "transposed")
    ],
)
def conv(attrs: ConvParams, data: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """Convolve or deconvolve, add the bias, and then pool or spread the channels if asked."""
    window, groups = _conv_window(attrs, weight.shape[2:]), attrs.num_groups
    bias = None if attrs.enable_bias == 0 else bias
    if attrs.transposed:
        sizes = window.transposed_shape(data.shape[-2:])
        result = convolution.conv_transpose(as_nchw(data), weight, window, sizes, groups=groups, bias=bias)
    else:
        result = convolution.conv(as_nchw(data), weight, window, groups=groups, bias=bias)
    if step := attrs.fused_step():
        result = step[0](result, **step[1])
    return batched_like(result, data)
