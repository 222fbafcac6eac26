"""The attention of language models that generate text: shared key heads, a cache, and rotary positions."""

import math
from typing import Any, Literal

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, Late, Value, field, rules
from opreg_ops.helpers.attention import out_of_reach
from opreg_ops.helpers.examples import in_three_forms
from opreg_ops.helpers.formulas import Size, indices, scalar, widen
from opreg_ops.helpers.traits import set_pattern, set_trait, trait_of
from opreg_ops.kernels.index import check_range
from opreg_ops.onnx.convolutions import floats
from opreg_ops.onnx.transformers import merge_heads
from opreg_ops.ort.cache_codes import from_cache, to_cache
from opreg_ops.ort.multi_head import in_heads

__all__ = ["GroupQueryAttentionAttrs", "group_query_attention"]


class GroupQueryAttentionAttrs(Attrs):
    """Attributes of GroupQueryAttention."""

    num_heads: int = field(ge=1, doc="The number of query heads.")
    kv_num_heads: int = field(ge=1, doc="The number of key heads.")
    total_sequence_length: Late[DimLike] = field(
        ge=0, doc="The most tokens that a sequence has, with the new ones. A shorter cache grows to this length."
    )
    growing_cache: bool = field(
        default=False,
        doc="The cache grows by the new tokens, so its type is known even if total_sequence_length is not. "
        "A run in which it would not is refused.",
    )
    scale: float | None = field(default=None, doc="The factor of the scores; if absent, 1 / sqrt(head size).")
    softcap: float = field(default=0.0, doc="If above 0, scores become `softcap * tanh(scores / softcap)`.")
    causal: bool = field(default=True, doc="A query sees no key after its own position.")
    local_window_size: int = field(default=-1, ge=-1, doc="How many keys, up to its own, a query sees; -1 for all.")
    sliding_window_cache: bool = field(
        default=False,
        doc="The cache keeps its length. When it is full it drops as many of its first rows as the window allows.",
    )
    rotary_interleaved: bool = field(default=False, doc="Turn neighbours together, not the first half with the second.")
    smooth_softmax: bool = field(default=False, doc="Add 1 to softmax's denominator, as a head_sink of 0 does.")
    cache_bits: Literal[4, 8] = field(
        default=8, doc="With k_scale: a cache holds int8, or uint8 with two codes around 8 in each, the lowest first."
    )


def _check_lengths(attrs: GroupQueryAttentionAttrs, query: np.ndarray, last: np.ndarray, *others: Any) -> None:
    key, _, past_key, _, cos, _, position_ids, bias, _, query_lengths, _, _ = others
    total, new = int(attrs.total_sequence_length), (query if key is None else key).shape[1]
    # A sliding cache stands for any number of earlier tokens.
    past = total if attrs.sliding_window_cache else 0 if past_key is None else past_key.shape[2]
    if total > past and total != past + new and query_lengths is None:
        wanted = f"{past + new}, which the {new} new tokens make of a cache of {past}, or at most {past}"
        raise opreg.InvalidValueError(f"total_sequence_length must be {wanted}, got {total}")
    if attrs.growing_cache and max(total, past) != past + new:
        raise opreg.InvalidValueError(
            f"the cache was to grow from {past} to {past + new}, but total_sequence_length is {total}. For a cache "
            "of fixed length, load the model with `shapes` that give that length as a number"
        )
    if bias is not None and bias.shape[3] < total:
        raise opreg.ShapeError(f"attention_bias needs a column for each of the {total} keys, got {bias.shape[3]}")
    last = last.reshape(-1)
    if query_lengths is not None:
        check_range(query_lengths, 0, np.minimum(query.shape[1], last + 1), "query_lengths")
    check_range(last, 0, np.minimum(total, past + (new if query_lengths is None else query_lengths)) - 1, "seqlens_k")
    if cos is not None and position_ids is not None:
        check_range(position_ids, 0, len(cos) - 1, "position_ids")


def _unpacked(attrs: GroupQueryAttentionAttrs, query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """Return the queries, the keys and the values as (batch, heads, length, size)."""
    heads, groups = attrs.num_heads, attrs.kv_num_heads
    rules.check_rank(query.type, "query", 3)
    if key is None and value is None:
        packed = in_heads(query, "query", heads + 2 * groups, "num_heads + 2 * kv_num_heads =")
        return [packed[:, :heads], packed[:, heads : heads + groups], packed[:, heads + groups :]]
    if key is None or value is None:
        raise opreg.InvalidValueError("key and value go together")
    rules.check_shape(key.type, "key", (query.shape[0], "length", "width"))
    rules.check_shape(value.type, "value", key.shape)
    return [in_heads(query, "query", heads), *(in_heads(x, "key", groups, "kv_num_heads") for x in (key, value))]


def _given_positions(attrs: GroupQueryAttentionAttrs, position_ids: Value, places: Value) -> Value:
    """Return the positions that onnxruntime reads from `position_ids`: a first prompt counts on from the first."""
    rules.check_rank(position_ids.type, "position_ids", 2)
    rules.check_broadcasts_to(position_ids.shape, places.shape, "position_ids")
    is_first_prompt = scalar(attrs.total_sequence_length, "int64") == places.shape[1]
    return ops.where(is_first_prompt, position_ids[:1, :1] + indices(places.shape[1]), position_ids)


def _turned(x: Value, positions: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turn as many of each head's first elements as the tables have angles for."""
    rules.check_rank(cos.type, "cos", 2)
    if x.shape[2] == 0:
        return x
    count = 2 * cos.shape[1]
    first = x if count == x.shape[3] else x[..., :count].reshape(*x.shape[:3], count)
    turned = ops.onnx.rotary_embedding(first, cos, sin, positions, interleaved=interleaved)
    return turned if count == x.shape[3] else ops.concat([turned, x[..., count:]], axis=3).reshape(x.shape)


def _cache_length(attrs: GroupQueryAttentionAttrs, past_key: Value | None, new: DimLike) -> Size:
    if past_key is None:
        return new
    total, past = attrs.total_sequence_length, past_key.shape[2]
    if attrs.growing_cache:
        return past + new
    return ops.maximum(total, past) if isinstance(total, Value) else opreg.dim_max(total, past)


def _first_held(attrs: GroupQueryAttentionAttrs, cache: Value | None, tokens: Value) -> Value:
    """Return the position in the first row of a sliding cache, once it has had so many tokens."""
    if cache is None or attrs.local_window_size < 1 or attrs.growing_cache:
        raise opreg.InvalidValueError(
            "sliding_window_cache needs a past cache, a local_window_size and no growing_cache"
        )
    length, window = cache.shape[2], attrs.local_window_size
    rules.require(opreg.prove_le(window, length), f"a sliding cache needs at least {window} rows, got {length}")
    at_once = scalar(length - window + 1, "int64")
    return (ops.maximum(tokens - length, 0) + at_once - 1) // at_once * at_once


def _picked(past: Value | None, new: Value, sources: Value) -> Value:
    """Return keys or values. For each sequence, `sources` picks from a row of zeros, the new rows and the past ones."""
    batch, heads, _, size = new.shape
    zeros = ops.zeros.node(shape=(batch, heads, 1, size), dtype=new.dtype)
    rows = ops.concat([zeros, new] if past is None else [zeros, new, past], axis=2)
    firsts = indices(batch * heads).reshape(batch, heads, 1) * rows.shape[2]
    return ops.take(rows.reshape(batch * heads * rows.shape[2], size), firsts + sources[:, None], axis=0)


def _score_terms(
    attrs: GroupQueryAttentionAttrs,
    places: Value,
    positions: Value,
    lengths: Value,
    bias: Value | None,
    dtype: np.dtype,
) -> Value:
    """Return what is added to the scores, (batch, 1 or heads, queries, keys): any bias, or -inf for a hidden key."""
    behind = None if attrs.local_window_size < 0 else min(attrs.local_window_size, 2**62) - 1
    ahead = places[:, None, None] - positions[:, None, :, None]
    hidden = ops.broadcast_to((places >= lengths)[:, None, None], shape=ahead.shape)
    if (too_far := out_of_reach(ahead, 0 if attrs.causal else None, behind)) is not None:
        hidden = hidden | too_far
    if bias is None:
        return ops.where(hidden, -math.inf, scalar(0, dtype))
    rules.check_rank(bias.type, "attention_bias", 4)
    batch = lengths.shape[0]
    columns = ops.broadcast_to(places, shape=(batch, places.shape[1]))
    rows = ops.broadcast_to(bias.astype(dtype), shape=(batch, *bias.shape[1:]))
    return ops.where(hidden, -math.inf, ops.take(rows, columns, axis=3, batch_dims=1, mode="clip"))


def _attended(attrs: GroupQueryAttentionAttrs, q: Value, k: Value, v: Value, terms: Value, sink: Value | None) -> Value:
    if sink is None and attrs.smooth_softmax:
        sink = ops.zeros.node(shape=(attrs.num_heads,), dtype=terms.dtype)
    if sink is not None:
        # A sink is one more key, whose score is given and whose value is zero.
        rules.check_shape(sink.type, "head_sink", (attrs.num_heads,))
        k, v = (ops.nn.pad(x, pad_width=(0, 0, 0, 0, 0, 1, 0, 0)) for x in (k, v))
        column = ops.broadcast_to(sink.astype(terms.dtype)[:, None, None], shape=(*q.shape[:3], 1))
        terms = ops.concat([terms + ops.zeros_like(column), column], axis=3)
    y = ops.onnx.attention(widen(q), widen(k), widen(v), terms, scale=attrs.scale, softcap=attrs.softcap)[0]
    return merge_heads(y, 3).astype(q.dtype)


def _grouped_call(batch: int, new: int, past: int, kind: int) -> Example:
    query, key, cache, table = floats((batch, new, 16), (batch, new, 8), (batch, 2, past, 4), (7, 2))
    last = np.full(batch, past + new - 1, "int32")
    more = [(), (table, table), (table, table, None, None, *floats((4,)))][kind - 1]
    sizes = {"num_heads": 4, "kv_num_heads": 2, "total_sequence_length": past + new}
    window = {"local_window_size": 2, "sliding_window_cache": past > 1} if kind == 3 else {}
    return Example(query, last, key, key, cache, cache, *more, **sizes, **window)


@opreg.composite(
    "ort.group_query_attention",
    attrs=GroupQueryAttentionAttrs,
    check_data=_check_lengths,
    mirrors=["com.microsoft.GroupQueryAttention"],
    arguments={
        "query": "(batch, length, heads * size). Without key and value, it has their heads after its own.",
        "seqlens_k": "(batch,): the position of each sequence's last token.",
        "past_key": "(batch, key heads, length, size), in which each sequence's tokens come first.",
        "cos": "(positions, pairs). With it and sin, the queries and the new keys are turned.",
        "position_ids": "(batch, length): their positions, if not their places. A first prompt reads only the first.",
        "attention_bias": "(batch or 1, heads or 1, length, total_sequence_length), added to the scores.",
        "head_sink": "(heads,): a score that takes its share of softmax, and has no value.",
        "query_lengths": "(batch,): how many of the new tokens are real.",
        "k_scale": "One, or one for each key head's every element. With it and v_scale the caches are quantised.",
    },
    examples=in_three_forms(_grouped_call, 2, 3, 1, 2),
)
def group_query_attention(
    attrs: GroupQueryAttentionAttrs,
    query: Value,
    seqlens_k: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    query_lengths: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
) -> tuple[Value, ...]:
    """Put the new keys and values after each sequence's earlier ones, and attend. Return that, and both caches."""
    if any((a is None) != (b is None) for a, b in [(past_key, past_value), (cos, sin), (k_scale, v_scale)]):
        raise opreg.InvalidValueError("past_key and past_value go together, as do cos and sin, and k_scale and v_scale")
    q, k, v = _unpacked(attrs, query, key, value)
    batch, _, queries, _ = q.shape
    rules.check_dtype(seqlens_k.type, "seqlens_k", "int32", "int64")
    rules.same_dim(seqlens_k.type.size, batch, "the size of seqlens_k and the batch")
    lengths = seqlens_k.astype("int64").reshape(batch, 1) + 1
    asking, added = scalar(queries, "int64"), scalar(k.shape[2], "int64")
    if query_lengths is not None:
        rules.check_shape(query_lengths.type, "query_lengths", (batch,))
        asking = added = query_lengths.astype("int64").reshape(batch, 1)
    # A sequence that is shorter than the new tokens is a first prompt, padded at its end.
    positions = ops.maximum(lengths - asking, 0) + indices(queries)
    if cos is not None and sin is not None:
        rows = positions if position_ids is None else _given_positions(attrs, position_ids, positions)
        q, k = (_turned(x, rows, cos, sin, attrs.rotary_interleaved) for x in (q, k))
    k, v = to_cache(k, k_scale, attrs.cache_bits), to_cache(v, v_scale, attrs.cache_bits)
    if past_key is not None and past_value is not None:
        rules.check_dtype(past_key.type, "past_key", k.dtype.name)
        rules.check_shape(past_key.type, "past_key", (batch, k.shape[1], "length", k.shape[3]))
        rules.check_shape(past_value.type, "past_value", past_key.shape)
    earlier, new = ops.maximum(lengths - added, 0), k.shape[2]
    first = _first_held(attrs, past_key, earlier) if attrs.sliding_window_cache else 0

    def rows_at(places: Value) -> tuple[Value, Value]:
        """Return each sequence's keys and values at some positions: earlier ones, then added ones, then zeros."""
        sources = ops.where(places < earlier + added, 1 + places - earlier, 0)
        sources = ops.where(places < earlier, 1 + new - first + places, sources)
        return _picked(past_key, k, sources), _picked(past_value, v, sources)

    if attrs.sliding_window_cache and past_key is not None:
        # The first queries may need rows that the cache is about to drop.
        places = first + indices(past_key.shape[2] + new)
        seen, caches = rows_at(places), rows_at(_first_held(attrs, past_key, lengths) + indices(past_key.shape[2]))
    else:
        places = indices(_cache_length(attrs, past_key, new))[None]
        seen = caches = rows_at(places)
    terms = _score_terms(attrs, places, positions, lengths, attention_bias, widen(q).dtype)
    keys, values = (from_cache(x, scale, attrs.cache_bits) for x, scale in zip(seen, (k_scale, v_scale)))
    return _attended(attrs, q, keys, values, terms, head_sink), *caches


@trait_of("unspecified", group_query_attention)
def _freed_rows(attrs: GroupQueryAttentionAttrs, number: int, result: np.ndarray, *inputs: Any) -> np.ndarray | None:
    """Mark the rows at the end of a sliding cache, which are zeros here and uninitialised in onnxruntime."""
    if not attrs.sliding_window_cache or number == 0:
        return None
    is_zero = (result == 0).all(-1, keepdims=True)
    return np.flip(np.logical_and.accumulate(np.flip(is_zero, 2), 2), 2)


set_pattern("opaque", group_query_attention)
set_trait("checked_inputs", ("seqlens_k", "position_ids", "query_lengths"), group_query_attention)
