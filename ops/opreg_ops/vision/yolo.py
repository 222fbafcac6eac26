"""YOLO's reorganisation of a feature map."""

import opreg
from opreg import Attrs, TensorType, Value, field, rules
from opreg_ops.helpers.traits import set_pattern

__all__ = ["YoloReorgAttrs", "yolo_reorg"]


class YoloReorgAttrs(Attrs, type_key="relay.attrs.YoloReorgAttrs"):
    """Attributes of yolo_reorg."""

    stride: int = field(default=1, ge=1, doc="Height and width shrink by this, and the channels grow by its square.")


@opreg.composite(
    "vision.yolo_reorg",
    attrs=YoloReorgAttrs,
    mirrors=["relay.vision.yolo_reorg", "relay.attrs.YoloReorgAttrs"],
    examples=[opreg.Example(TensorType((2, 8, 4, 6), "float32"), stride=2)],
)
def yolo_reorg(attrs: YoloReorgAttrs, data: Value) -> Value:
    """Shuffle each NCHW image as Darknet's reorg layer does. The shape is that of space-to-depth, the order is not."""
    rules.check_shape(data.type, "data", ("n", "c", "h", "w"))
    (batch, channels, height, width), stride = data.shape, attrs.stride
    for name, size, unit in (("channels", channels, stride**2), ("height", height, stride), ("width", width, stride)):
        rules.require(opreg.prove_eq(size % unit, 0), f"data's {name} must be a multiple of {unit}, got {size}")
    blocks = data.reshape(batch, channels // stride**2, height, stride, width, stride)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, channels * stride**2, height // stride, width // stride)


set_pattern("injective", yolo_reorg)
