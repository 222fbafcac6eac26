"""Lowerings of attention, whose windows and packed sequences TVM has no kernel for."""

from functools import reduce
from typing import Any

import numpy as np

import opreg_ops as ops
from opreg import Node, Value
from opreg_tvm.dims import scalar_tensor
from opreg_tvm.lowering.table import again, along, cast, counting, lowers


def _hidden(attrs: Any, ahead: Value, surplus: Value) -> list[Value]:
    """Return masks of unseen keys, from how far each is ahead of a query and how many more keys there are."""
    lead = surplus * int(attrs.causal_mask == "BottomRight")
    masks = [] if attrs.causal_mask is None else [ops.greater(ahead, ops.abs(lead))]
    if attrs.window_size is not None:
        masks.append(ops.greater_equal(lead - ahead if attrs.causal_mask else ops.abs(ahead), attrs.window_size))
    return masks


def _masked(attrs: Any, query: Value, key: Value, value: Value, bias: Value | None, masks: list[Value]) -> Any:
    zero, hidden = np.zeros((), query.dtype), reduce(ops.logical_or, masks)
    bias = ops.where(hidden, np.array(-np.inf, query.dtype), zero if bias is None else bias)
    blind = ops.min(hidden, axis=1, keepdims=True)
    return ops.where(
        along(ops.flatten(blind), 1, 4), zero, ops.nn.attention(query, key, value, bias, scale=attrs.scale)
    )


@lowers("nn.attention", "nn.attention_bias")
def attention(node: Node, attrs: Any, query: Value, key: Value, value: Value, bias: Value | None) -> Any:
    """TVM pairs query head h with key head h % heads and not h // group, and it does not broadcast the bias."""
    (batch, queries, heads, _), (_, keys, shared, _) = query.type.shape, key.type.shape
    if shared != heads:
        places = ops.floor_divide(counting(heads), scalar_tensor(heads // shared, "int64"))
        return again(node, query, *(ops.take(x, places, axis=2, mode="clip") for x in (key, value)), bias)
    if attrs.window_size is not None:
        ahead = counting(keys) - along(counting(queries), 0, 2)
        return _masked(attrs, query, key, value, bias, _hidden(attrs, ahead, scalar_tensor(keys - queries, "int64")))
    if bias is None:
        return None if node.op is ops.nn.attention else ops.nn.attention(query, key, value, **node.keywords)
    full = batch, heads, queries, keys
    return None if bias.type.shape == full else again(node, query, key, value, ops.broadcast_to(bias, shape=full))


def _located(starts: Value, total: Any) -> tuple[Value, Value]:
    """Return the sequence that each position is in, and its place there."""
    positions = counting(total)
    sequence = ops.sum(cast(ops.less_equal(starts, along(positions, 0, 2)), "int64"), axis=1) - 1
    return sequence, positions - ops.take(starts, sequence, mode="clip")


@lowers("nn.attention_var_len")
def packed_sequences(node: Node, attrs: Any, query: Value, key: Value, value: Value, *bounds: Any) -> Any:
    query_starts, key_starts = (cast(bounds[0] if starts is None else starts, "int64") for starts in bounds[::2])
    own, place = (along(x, 0, 2) for x in _located(query_starts, query.type.shape[1]))
    other, key_place = _located(key_starts, key.type.shape[1])
    before, after = (ops.take(key_starts - query_starts, at, mode="clip") for at in (own, own + 1))
    masks = [ops.not_equal(own, other), *_hidden(attrs, key_place - place, after - before)]
    return _masked(attrs, query, key, value, None, masks)
