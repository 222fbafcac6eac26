"""The activation that any layer may end with."""

import enum
import math

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Value, field, rules
from opreg_ops.tidl.common import Axis, saturate

__all__ = ["ActParams", "ActType"]


class ActType(enum.Enum):
    """TIDL's activations."""

    NO_ACT = 0
    RELU = 1
    PRELU = 2
    RELU6 = 3
    CLIP = 4
    SIGMOID = 5
    TANH = 6
    HARD_SIGMOID = 7
    ELU = 8
    GELU = 9


_USED_BY = {
    "slope": [ActType.PRELU],
    "clip_min": [ActType.CLIP],
    "clip_max": [ActType.CLIP],
    "alpha": [ActType.HARD_SIGMOID, ActType.ELU],
    "beta": [ActType.HARD_SIGMOID],
}


class ActParams(Attrs, type_key="tidl.ActParams"):
    """A layer's activation, as in `sTIDL_ActParams_t`."""

    act_type: ActType = field(default=ActType.NO_ACT, doc="The function.")
    slope: opreg.OptionalSeveral[float] = field(default=None, doc="For PRELU, one slope or one for each channel.")
    clip_min: float | None = field(default=None, ge=-math.inf, doc="For CLIP, the least result.")
    clip_max: float | None = field(default=None, le=math.inf, doc="For CLIP, the greatest result.")
    alpha: float | None = field(default=None, doc="The slope of HARD_SIGMOID (None is 0.2), or ELU's scale (1).")
    beta: float | None = field(default=None, doc="The value of HARD_SIGMOID at 0. None is 0.5.")

    def __attrs_post_init__(self) -> None:
        for name, users in _USED_BY.items():
            if getattr(self, name) is not None and self.act_type not in users:
                raise opreg.InvalidValueError(f"{name} does not apply to act_type {self.act_type.name}")
            if getattr(self, name) is None and self.act_type in users and name not in ("alpha", "beta"):
                raise opreg.ArgumentError(f"act_type {self.act_type.name} needs {name}")
        if self.clip_min is not None and self.clip_max is not None and self.clip_min > self.clip_max:
            raise opreg.InvalidValueError(f"clip_min {self.clip_min} is above clip_max {self.clip_max}")


def activated(act: ActParams, x: Value) -> Value:
    """Add the node for an activation, if there is one."""
    if act.act_type is ActType.NO_ACT:
        return x
    if act.slope is not None:
        rules.check_dtype(x.type, "the result of a layer with PRELU", "float")
        if len(act.slope) == 1:
            return saturate(ops.nn.leakyrelu(x, alpha=act.slope[0]), x.dtype)
        slopes = np.array(act.slope, x.dtype)
        return saturate(ops.nn.prelu(x, slopes, axis=Axis.NUMCH.of(x.ndim)), x.dtype)
    calls: dict[ActType, tuple[str, dict[str, float | None]]] = {
        ActType.RELU: ("nn.relu", {}),
        ActType.RELU6: ("clip", {"min": 0, "max": 6}),
        ActType.CLIP: ("clip", {"min": act.clip_min, "max": act.clip_max}),
        ActType.SIGMOID: ("sigmoid", {}),
        ActType.TANH: ("tanh", {}),
        ActType.HARD_SIGMOID: ("onnx.hard_sigmoid", {"alpha": act.alpha, "beta": act.beta}),
        ActType.ELU: ("onnx.elu", {"alpha": act.alpha}),
        ActType.GELU: ("nn.gelu", {}),
    }
    name, keywords = calls[act.act_type]
    result: Value = opreg.get_op(name)(x, **{key: value for key, value in keywords.items() if value is not None})
    return result
