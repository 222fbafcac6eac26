"""Adapters for the normalisation operators."""

from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Value, rules
from opreg_onnx import NodeInfo, register_adapter
from opreg_onnx.adapters.casts import as_dtype
from opreg_onnx.protos import dtype_of
from opreg_ops.helpers.dtypes import working_dtype


def _wide(x: Value) -> Any:
    return as_dtype(x, working_dtype(x.dtype))


@register_adapter("BatchNormalization", since=7)
def batch_normalization(
    x: Value, *vectors: Value, node: NodeInfo, epsilon: float, momentum: float, spatial: int = 1, training_mode: int = 0
) -> Any:
    # Until opset 14, asking for the statistics is what selects training.
    training = bool(training_mode) if node.opset >= 14 else any(map(node.wants, range(1, 5)))
    dtypes = {value.dtype for value in (x, *vectors)}
    common = x.dtype if len(dtypes) == 1 else np.result_type(*map(working_dtype, dtypes))
    data, *others = (as_dtype(value, common) for value in (x, *vectors))
    if not spatial:
        data, others = ops.nn.batch_flatten(data), [ops.reshape(value, shape=(-1,)) for value in others]
    elif x.type.has_rank and x.type.rank == 1:
        data = ops.expand_dims(data, axis=1)
    keywords: dict[str, Any] = {"momentum": momentum} if training else {}
    results = [*ops.nn.batch_norm(data, *others, axis=1, epsilon=epsilon, training=training, **keywords)]
    if node.wants(3) or node.wants(4):
        results += [ops.mean(data, axis=1, exclude=True), ops.variance(data, axis=1, exclude=True)]
    likes = x, *vectors[2:], *vectors[2:]
    if not spatial or (x.type.has_rank and x.type.rank == 1):
        results = [ops.reshape(result, shape=ops.shape_of(like)) for result, like in zip(results, likes)]
    return tuple(as_dtype(result, like.dtype) for result, like in zip(results, likes))


def _trailing(x: Value, axis: int) -> Any:
    """Return the axes from `axis` on, counted from the back, which a negative one allows without a known rank."""
    if axis >= 0 and not x.type.has_rank:
        return ops.arange(start=axis, end=ops.size(ops.shape_of(x)), dtype="int64")
    return tuple(range(rules.axis(axis, x.type.rank) - x.type.rank if x.type.has_rank else axis, 0))


def _covers(parameter: Value, x: Value, axes: tuple[int, ...] | Value) -> bool:
    """Say whether a parameter certainly has the sizes of these axes, so that it needs no broadcasting."""
    if isinstance(axes, Value) or len(parameter.type.shape or ()) != len(axes) or parameter.dtype != x.dtype:
        return False
    sizes = x.type.shape[axes[0] :] if x.type.has_rank else (None,) * len(axes)
    return all(own == size or (rules.known(own) and own != 1) for own, size in zip(parameter.type.shape, sizes))


def _stashed(x: Value, stash_type: int) -> Any:
    """Return x in the dtype of its statistics. A narrower one is never used: it would only add rounding."""
    return as_dtype(x, np.result_type(working_dtype(x.dtype), working_dtype(dtype_of(stash_type))))


@register_adapter("LayerNormalization")
def layer_normalization(
    x: Value, scale: Value, bias: Value | None = None, *, node: NodeInfo, axis: int, epsilon: float, stash_type: int
) -> Any:
    axes = _trailing(x, axis)
    if not (node.wants(1) or node.wants(2)) and all(_covers(p, x, axes) for p in (scale, bias) if p is not None):
        return ops.nn.layer_norm(
            x, scale, scale if bias is None else bias, axes=axes, epsilon=epsilon, center=bias is not None
        )
    wide = _stashed(x, stash_type)
    mean = ops.mean(wide, axis=axes, keepdims=True)
    inverse = ops.rsqrt(ops.variance(wide, axis=axes, keepdims=True) + epsilon)
    y = as_dtype((wide - mean) * inverse, x.dtype) * scale
    return y if bias is None else y + bias, *(as_dtype(value, dtype_of(stash_type)) for value in (mean, inverse))


@register_adapter("RMSNormalization")
def rms_normalization(x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Any:
    axes = _trailing(x, axis)
    if _covers(scale, x, axes):
        return ops.nn.rms_norm(x, scale, axes=axes, epsilon=epsilon)
    wide = _stashed(x, stash_type)
    return as_dtype(wide * ops.rsqrt(ops.mean(wide * wide, axis=axes, keepdims=True) + epsilon), scale.dtype) * scale


def _by_channel(op: opreg.AnyOp, x: Value, scale: Value, bias: Value, **keywords: Any) -> Any:
    if x.type.has_rank:
        return op(x, scale, bias, channel_axis=1, axes=tuple(range(2, x.type.rank)), **keywords)
    rows = op(ops.reshape(x, shape=(0, 0, -1), allowzero=False), scale, bias, channel_axis=1, axes=2, **keywords)
    return ops.reshape(rows, shape=ops.shape_of(x))


@register_adapter("InstanceNormalization", since=6)
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Any:
    return _by_channel(ops.nn.instance_norm, x, scale, bias, epsilon=epsilon)


@register_adapter("GroupNormalization")
def group_normalization(
    x: Value, scale: Value, bias: Value, *, node: NodeInfo, epsilon: float, num_groups: int, stash_type: int = 1
) -> Any:
    if node.opset < 21:
        # Until opset 21 there is a scale and a bias for each group, not for each channel.
        size = ops.take(ops.shape_of(x), np.array([1]), axis=0) / num_groups
        shape = ops.concat([opreg.constant([num_groups]), size])
        columns = (ops.broadcast_to(ops.expand_dims(value, axis=1), shape=shape) for value in (scale, bias))
        scale, bias = (ops.reshape(column, shape=(-1,)) for column in columns)
    operands = [
        as_dtype(value, "float64") if dtype_of(stash_type) == np.float64 else value for value in (x, scale, bias)
    ]
    return as_dtype(_by_channel(ops.nn.group_norm, *operands, epsilon=epsilon, num_groups=num_groups), x.dtype)


@register_adapter("LpNormalization")
def lp_normalization(x: Value, *, axis: int, p: int) -> Any:
    if p not in (1, 2):
        raise opreg.InvalidValueError(f"p must be 1 or 2, got {p}")
    wide = _wide(x)
    total = ops.sum(ops.abs(wide) if p == 1 else wide * wide, axis=axis, keepdims=True)
    norm = total if p == 1 else ops.sqrt(total)
    return as_dtype(wide / ops.where(ops.equal(norm, 0), np.array(np.inf, wide.dtype), norm), x.dtype)


@register_adapter("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: tuple[int, ...], epsilon: float = 1e-9) -> Any:
    wide = _wide(x)
    mean, deviation = (op(wide, axis=axes or None, keepdims=True) for op in (ops.mean, ops.std))
    return as_dtype((wide - mean) / (deviation + epsilon), x.dtype)


@register_adapter("LRN")
def lrn(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Any:
    return ops.nn.lrn(x, size=size, alpha=alpha, beta=beta, bias=bias)
