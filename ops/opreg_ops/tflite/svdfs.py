"""SVDF: a filter over time whose weight is factored into one over the features and one over the steps."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.dtypes import is_float
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.tflite.fields import Scales, activated, activation_field, centered, scale_field, stored, zero_point_field
from opreg_ops.tflite.gemmlowp import saturate
from opreg_ops.tflite.hybrid import with_narrow_weights
from opreg_ops.tflite.layers import with_bias
from opreg_ops.tflite.recurrent import Function, MaybeHybrid, floats
from opreg_ops.tflite.rescaling import ratio_in_float32, rescale

__all__ = ["FloatSVDFAttrs", "SVDFAttrs", "float_svdf", "svdf"]

_ARGUMENTS = {
    "data": "(batch, inputs): one step.",
    "feature_weight": "(filters, inputs).",
    "time_weight": "(filters, memory).",
    "state": "(batch, filters * memory): each filter's last values, the newest last.",
    "bias": "(filters // rank,).",
}
_SHAPES = (2, 3), (4, 3), (4, 5), (2, 20), (2,)


class Ranked(Attrs, type_key="tflite.Ranked"):
    """How many filters make an output."""

    rank: int = field(default=1, ge=1, doc="How many neighbouring filters are added up for each output.")


class FloatSVDFAttrs(MaybeHybrid, Ranked, type_key="tflite.FloatSVDFAttrs"):
    """Attributes of float_svdf."""

    fused_activation_function: Function = activation_field()


class SVDFAttrs(Scales, Ranked, type_key="tflite.SVDFAttrs"):
    """Attributes of svdf."""

    feature_scale: float = scale_field("feature_weight")
    time_scale: float = scale_field("time_weight")
    state_scale: float = scale_field("the state")
    state_zero_point: int = zero_point_field("the state")


def _remembered(attrs: Ranked, features: Value, time_weight: Value, state: Value) -> Value:
    """Return the state as `(batch, filters, memory)`, with the oldest step dropped and the new one added."""
    rules.check_shape(features.type, "data @ feature_weight.T", ("batch", "filters"))
    batch, filters = features.shape
    rules.check_shape(time_weight.type, "time_weight", (filters, "memory"))
    memory = time_weight.shape[1]
    rules.require(opreg.prove_le(1, memory), "time_weight needs at least one step")
    rules.require(opreg.prove_eq(filters % attrs.rank, 0), f"{filters} filters make no groups of {attrs.rank}")
    rules.check_shape(state.type, "state", (batch, filters * memory))
    steps = ops.concat([state.reshape(batch, filters, memory)[..., 1:], features[..., None]], axis=2)
    return steps.reshape(batch, filters, memory)


def _filtered(attrs: Ranked, steps: Value, time_weight: Value, bias: Value | None) -> Value:
    batch, filters, memory = steps.shape
    return with_bias(
        ops.sum((steps * time_weight).reshape(batch, filters // attrs.rank, attrs.rank * memory), axis=2), bias
    )


@opreg.composite(
    "tflite.float_svdf", attrs=FloatSVDFAttrs, arguments=_ARGUMENTS, examples=[Example(*floats(*_SHAPES), rank=2)]
)
def float_svdf(
    attrs: FloatSVDFAttrs,
    data: Value,
    feature_weight: Value,
    time_weight: Value,
    state: Value,
    bias: Value | None = None,
) -> tuple[Value, Value]:
    """Take one step of an SVDF layer on floats. Return the result and the next state."""
    rules.check_dtype(data.type, "data", "float32")
    rules.require(bias is None or is_float(bias), "bias needs floats")
    over_features, over_time = attrs.scaled([feature_weight, time_weight])
    steps = _remembered(attrs, over_features.times(data), time_weight, state)
    return activated(_filtered(attrs, steps, over_time.real(), bias), attrs.fused_activation_function), steps.reshape(
        state.shape
    )


@opreg.composite(
    "tflite.svdf",
    attrs=SVDFAttrs,
    arguments=_ARGUMENTS,
    examples=[Example(*map(TensorType, _SHAPES, ["int8", "int8", "int16", "int16", "int32"]), rank=2, time_scale=0.1)],
)
def svdf(
    attrs: SVDFAttrs, data: Value, feature_weight: Value, time_weight: Value, state: Value, bias: Value | None = None
) -> tuple[Value, Value]:
    """Take one step of a quantised SVDF layer. Return the result and the next state.

    As in the kernels, there is no activation, and the state's zero point is added after the clamp and so may wrap.
    """
    rules.check_dtype(feature_weight.type, "feature_weight", "int8")
    rules.check_dtype(state.type, "state", "int8", "int16")
    rules.same_dtype(time_weight=time_weight.type, state=state.type)
    rules.require(bias is None or bias.dtype == np.int32, "bias needs int32")
    sums = ops.nn.dense(centered(attrs, data, "int8"), feature_weight.astype("int64"))
    features = rescale(sums, ratio_in_float32(attrs.input_scale, attrs.feature_scale, attrs.state_scale))
    features = (saturate(features, 8 * state.dtype.itemsize) + attrs.state_zero_point).astype(state.dtype)
    steps = _remembered(attrs, features, time_weight, state)
    sums = _filtered(attrs, steps.astype("int32") - attrs.state_zero_point, time_weight.astype("int32"), bias)
    result = rescale(sums.astype("int64"), ratio_in_float32(attrs.state_scale, attrs.time_scale, attrs.output_scale))
    return stored(attrs, result, data.dtype), steps.reshape(state.shape)


set_trait("defined_inputs", with_narrow_weights, float_svdf)
set_pattern("opaque", float_svdf, svdf)
set_trait("state_inputs", ("state",), float_svdf, svdf)
