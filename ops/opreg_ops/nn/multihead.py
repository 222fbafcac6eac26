"""Multi-head attention on tensors laid out as (batch, sequence, heads, features)."""

import math
from typing import Any, Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, TensorType, Value, field, rules
from opreg_ops.helpers.attention import out_of_reach, scaled_query, shared_heads
from opreg_ops.helpers.dtypes import widened
from opreg_ops.helpers.formulas import indices, rounded_once, scalar
from opreg_ops.helpers.op_types import Tensor
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.blockwise import BLOCK, Tile, cut_into_tiles
from opreg_ops.kernels.reduce import total

__all__ = ["AttentionAttrs", "attention", "attention_bias", "attention_var_len"]


class AttentionAttrs(Attrs, type_key="relax.attrs.AttentionAttrs"):
    """Attributes of attention."""

    scale: float | None = field(
        default=None, gt=-math.inf, lt=math.inf, doc="The factor on the scores, or None for 1 / sqrt(features)."
    )
    causal_mask: Literal["TopLeft", "BottomRight"] | None = field(
        default=None,
        doc="Hide from query i the keys after i (TopLeft), or after i + abs(keys - queries) (BottomRight).",
    )
    window_size: int | None = field(
        default=None,
        ge=1,
        doc="Hide the keys that are this far or further from a query's own place: i, or i + keys - queries under "
        "BottomRight.",
    )


def _hidden(attrs: AttentionAttrs, ahead: Tensor, surplus: Tensor) -> Tensor | None:
    """Say which keys are masked, from each key's index less each query's, and from how many more keys there are."""
    reach = None if attrs.window_size is None else min(attrs.window_size, 2**62) - 1
    if attrs.causal_mask is None:
        return out_of_reach(ahead, reach, reach)
    if attrs.causal_mask == "TopLeft":
        return out_of_reach(ahead, 0, reach)
    # With more queries than keys, TVM's mask shows keys after a query's own place, and the window leaves them.
    return out_of_reach(ahead - surplus, abs(surplus) - surplus, reach)


def _formula(
    attrs: AttentionAttrs, query: Value, key: Value, value: Value, bias: Value | None, hidden: Value | None
) -> Value:
    key, value = (shared_heads(x, query.shape[2], axis=2) for x in (key, value))
    scores = scaled_query(query, attrs.scale).transpose(0, 2, 1, 3) @ key.transpose(0, 2, 3, 1)
    if bias is not None:
        scores = scores + bias
    if hidden is not None:
        scores = ops.where(hidden, -math.inf, scores)
    # A query that sees no key gets zeros, where the softmax has NaN.
    weights = ops.where(scores == -math.inf, 0, ops.nn.softmax(scores))
    return (weights @ value.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)


def _attend(
    attrs: AttentionAttrs, query: np.ndarray, key: np.ndarray, value: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray:
    (batch, queries, heads, features), (_, keys, groups, width) = query.shape, value.shape
    out = np.zeros((batch, queries, heads, width), query.dtype)
    if not out.size or not keys:
        return out
    scale = 1 / math.sqrt(max(features, 1)) if attrs.scale is None else attrs.scale
    # Everything is seen as (batch, key heads, query heads of each, sequence, features).
    q, k, v, target = (
        x.reshape(*x.shape[:2], groups, x.shape[2] // groups, x.shape[3]).transpose(0, 2, 3, 1, 4)
        for x in (query, np.ascontiguousarray(widened(key)), np.ascontiguousarray(widened(value)), out)
    )
    if bias is not None:
        bias = np.broadcast_to(widened(bias), (batch, heads, queries, keys)).reshape(*q.shape[:4], keys)

    def work(tile: Tile) -> None:
        scores = (widened(q[tile]) * scale) @ k[tile[:2]].swapaxes(3, 4)
        if bias is not None:
            scores += bias[tile]
        if attrs.causal_mask or attrs.window_size:
            ahead = np.arange(keys) - np.arange(queries)[tile[3], None]
            np.copyto(scores, -np.inf, where=_hidden(attrs, ahead, np.array(keys - queries)))
        peak = scores.max(axis=4, keepdims=True)
        blind = peak == -np.inf
        scores -= np.where(blind, 0, peak)
        np.exp(scores, out=scores)
        target[tile] = scores @ v[tile[:2]] / (total(scores, [4]) + blind)

    opreg.parallel(work, cut_into_tiles(q.shape[:4], max(2 * BLOCK // keys, 64)))
    return out


def infer_attention(
    attrs: AttentionAttrs, query: TensorType, key: TensorType, value: TensorType, bias: TensorType | None = None
) -> TensorType:
    rules.check_dtype(query, "query", "float")
    rules.same_dtype(query=query, key=key, value=value, bias=bias)
    rules.check_shape(query, "query", ("batch", "queries", "heads", "features"))
    batch, queries, heads, features = query.shape
    rules.check_shape(key, "key", (batch, "keys", "heads", features))
    _, keys, groups, _ = key.shape
    rules.check_shape(value, "value", (batch, keys, groups, "features"))
    message = f"the {groups} heads of key must divide the {heads} heads of query"
    rules.require(opreg.prove_eq(heads if groups == 0 else heads % groups, 0), message)
    if bias is not None:
        rules.check_broadcasts_to(bias.shape, (batch, heads, queries, keys), "bias")
    return TensorType((batch, queries, heads, value.shape[3]), query.dtype)


_TYPES = [TensorType(shape, "float32") for shape in [(1, 3, 4, 2), (1, 5, 2, 2), (1, 5, 2, 3), (1, 4, 3, 5)]]


@opreg.register_op(
    "nn.attention",
    attrs=AttentionAttrs,
    infer=infer_attention,
    arguments={
        "query": "(batch, queries, heads, features).",
        "key": "(batch, keys, key heads, features).",
        "value": "(batch, keys, key heads, value features).",
        "bias": "Added to the scores. It broadcasts to (batch, heads, queries, keys).",
    },
    mirrors=["relax.nn.attention", "relax.attrs.AttentionAttrs"],
    examples=[Example(*_TYPES[:3]), Example(*_TYPES)],
)
def attention(
    attrs: AttentionAttrs, query: np.ndarray, key: np.ndarray, value: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray:
    """Return `softmax(query @ key.T * scale + bias) @ value` for each head.

    With fewer key heads, neighbouring query heads share one. A query that sees no key gives zeros.
    """
    return _attend(attrs, query, key, value, bias)


@attention.register_decomposition
@rounded_once
def _(attrs: AttentionAttrs, query: Value, key: Value, value: Value, bias: Value | None = None) -> Value:
    queries, keys = query.shape[1], key.shape[1]
    hidden = _hidden(attrs, indices(keys) - indices(queries)[:, None], scalar(keys - queries, "int64"))
    return _formula(attrs, query, key, value, bias, hidden)


@opreg.composite(
    "nn.attention_bias",
    attrs=AttentionAttrs,
    mirrors=["relax.nn.attention_bias", "relax.attrs.AttentionAttrs"],
    examples=[Example(*_TYPES)],
)
def attention_bias(attrs: AttentionAttrs, query: Value, key: Value, value: Value, bias: Value | None = None) -> Value:
    """Compute nn.attention, under the name that TVM gives a call with a bias."""
    return attention(query, key, value, bias, **attrs.field_values())


def infer_attention_var_len(
    attrs: AttentionAttrs,
    queries: TensorType,
    keys: TensorType,
    values: TensorType,
    seqstart_q: TensorType,
    max_seqlen_q: TensorType,
    seqstart_k: TensorType | None = None,
    max_seqlen_k: TensorType | None = None,
) -> TensorType:
    rules.check_shape(queries, "queries", (1, "total", "heads", "features"))
    rules.check_shape(seqstart_q, "seqstart_q", ["sequences + 1"])
    for side, starts, longest in (("q", seqstart_q, max_seqlen_q), ("k", seqstart_k, max_seqlen_k)):
        if starts is not None:
            rules.check_dtype(starts, f"seqstart_{side}", "int32", "int64")
            rules.check_shape(starts, f"seqstart_{side}", seqstart_q.shape)
        if longest is not None:
            rules.check_dtype(longest, f"max_seqlen_{side}", "int32", "int64")
            rules.require(opreg.prove_eq(longest.size, 1), f"max_seqlen_{side} needs one element, got {longest}")
    return infer_attention(attrs, queries, keys, values)


def _check_starts(side: str, starts: np.ndarray, longest: np.ndarray | None, length: int) -> None:
    bounds = starts.tolist()
    if bounds[:1] != [0] or bounds[-1] != length or bounds != sorted(bounds):
        raise opreg.DataIndexError(f"seqstart_{side} needs to rise from 0 to {length}, got {opreg.brief(bounds)}")
    if longest is not None and longest.item() < (most := np.diff(starts).max(initial=0)):
        raise opreg.InvalidValueError(f"max_seqlen_{side} is {longest.item()}, but a sequence has length {most}")


def _check_sequences(attrs: AttentionAttrs, queries: np.ndarray, keys: np.ndarray, *others: Any) -> None:
    _values, seqstart_q, max_seqlen_q, seqstart_k, max_seqlen_k = others
    _check_starts("q", seqstart_q, max_seqlen_q, queries.shape[1])
    _check_starts("k", seqstart_q if seqstart_k is None else seqstart_k, max_seqlen_k, keys.shape[1])


def _sequences(starts: np.ndarray) -> list[slice]:
    return list(map(slice, starts.tolist(), starts[1:].tolist()))


@opreg.register_op(
    "nn.attention_var_len",
    attrs=AttentionAttrs,
    infer=infer_attention_var_len,
    check_data=_check_sequences,
    arguments={
        "queries": "(1, the queries of all sequences, heads, features).",
        "seqstart_q": "Where each sequence's queries start, and then their total.",
        "max_seqlen_q": "A bound on the number of queries in a sequence, which is checked.",
        "seqstart_k": "The same for the keys. By default it is seqstart_q.",
        "max_seqlen_k": "A bound on the number of keys in a sequence, which is checked if given.",
    },
    mirrors=["relax.nn.attention_var_len", "relax.attrs.AttentionAttrs"],
    examples=lambda: [Example(*_TYPES[:3], *(np.array(x, "int32") for x in ([0, 1, 3], 2, [0, 3, 5], 3)))],
)
def attention_var_len(
    attrs: AttentionAttrs,
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    seqstart_q: np.ndarray,
    max_seqlen_q: np.ndarray,
    seqstart_k: np.ndarray | None = None,
    max_seqlen_k: np.ndarray | None = None,
) -> np.ndarray:
    """Compute nn.attention within each of several sequences that are laid end to end."""
    asking, asked = _sequences(seqstart_q), _sequences(seqstart_q if seqstart_k is None else seqstart_k)
    out = np.empty((*queries.shape[:3], values.shape[3]), queries.dtype)
    for rows, columns in zip(asking, asked):
        out[:, rows] = _attend(attrs, queries[:, rows], keys[:, columns], values[:, columns])
    return out


def _located(starts: Value, total: DimLike) -> tuple[Value, Value]:
    """Return the sequence that each position is in, and its index there."""
    positions = indices(total)
    sequence = ops.sum((starts[1:] <= positions[:, None]).astype("int64"), axis=1)
    return sequence, positions - ops.take(starts, sequence)


@attention_var_len.register_decomposition
@rounded_once
def _(
    attrs: AttentionAttrs,
    queries: Value,
    keys: Value,
    values: Value,
    seqstart_q: Value,
    max_seqlen_q: Value,
    seqstart_k: Value | None = None,
    max_seqlen_k: Value | None = None,
) -> Value:
    query_starts = seqstart_q.astype("int64")
    key_starts = query_starts if seqstart_k is None else seqstart_k.astype("int64")
    sequence, query_index = (x[:, None] for x in _located(query_starts, queries.shape[1]))
    key_sequence, key_index = _located(key_starts, keys.shape[1])
    surplus_before = key_starts - query_starts
    surplus = ops.take(surplus_before, sequence + 1) - ops.take(surplus_before, sequence)
    foreign, masked = sequence != key_sequence, _hidden(attrs, key_index - query_index, surplus)
    # Each sequence has the values with zeros for the others', since a weight of 0 would not hide a NaN.
    sequences = indices(seqstart_q.shape[0] - 1)[:, None]
    own_values = ops.where((sequences == key_sequence)[..., None, None], values, 0)
    results = _formula(attrs, queries, keys, own_values, None, foreign if masked is None else foreign | masked)
    return ops.sum(ops.where((sequences == sequence.T)[..., None, None], results, 0), axis=0, keepdims=True)


set_pattern("opaque", attention, attention_bias, attention_var_len)
set_trait("shorthand", True, attention_bias)
set_trait("checked_inputs", ("seqstart_q", "max_seqlen_q", "seqstart_k", "max_seqlen_k"), attention_var_len)
