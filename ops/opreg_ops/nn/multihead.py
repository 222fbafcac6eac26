"""Multi-head attention on tensors laid out as (batch, sequence, heads, features)."""

import math
from typing import Literal

import numpy as np

import opreg
from opreg import Attrs, Example, TensorType, field, rules
from opreg_ops.helpers.dtypes import widened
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


def _hidden(attrs: AttentionAttrs, rows: slice, queries: int, keys: int) -> np.ndarray:
    """Say which keys some rows of queries cannot see."""
    lead = keys - queries if attrs.causal_mask == "BottomRight" else 0
    ahead = np.arange(keys) - np.arange(rows.start, rows.stop)[:, None]
    hidden = np.zeros(ahead.shape, bool) if attrs.causal_mask is None else ahead > abs(lead)
    if attrs.window_size is not None:
        # With more queries than keys, TVM's mask shows keys after a query's own place, and the window leaves them.
        hidden |= (lead - ahead if attrs.causal_mask else np.abs(ahead)) >= attrs.window_size
    return hidden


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

    def work(box: Tile) -> None:
        scores = (widened(q[box]) * scale) @ k[box[:2]].swapaxes(3, 4)
        if bias is not None:
            scores += bias[box]
        if attrs.causal_mask or attrs.window_size:
            np.copyto(scores, -np.inf, where=_hidden(attrs, box[3], queries, keys))
        peak = scores.max(axis=4, keepdims=True)
        blind = peak == -np.inf
        scores -= np.where(blind, 0, peak)
        np.exp(scores, out=scores)
        target[box] = scores @ v[box[:2]] / (total(scores, [4]) + blind)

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
    siblings={"onnx.attention": "has the heads before the positions, a cache and bool masks"},
    examples=[Example(*_TYPES[:3]), Example(*_TYPES)],
)
def attention(
    attrs: AttentionAttrs, query: np.ndarray, key: np.ndarray, value: np.ndarray, bias: np.ndarray | None = None
) -> np.ndarray:
    """Return `softmax(query @ key.T * scale + bias) @ value` for each head.

    With fewer key heads, neighbouring query heads share one. A query that sees no key gives zeros.
    """
    return _attend(attrs, query, key, value, bias)


attention_bias = opreg.register_op(
    "nn.attention_bias",
    attrs=AttentionAttrs,
    infer=infer_attention,
    doc="Compute nn.attention, under the name that TVM gives a call with a bias.",
    mirrors=["relax.nn.attention_bias", "relax.attrs.AttentionAttrs"],
    examples=[Example(*_TYPES)],
)(attention.compute)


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


def _sequences(side: str, starts: np.ndarray, longest: np.ndarray | None, length: int) -> list[slice]:
    bounds = starts.tolist()
    if bounds[:1] != [0] or bounds[-1] != length or bounds != sorted(bounds):
        raise opreg.DataIndexError(f"seqstart_{side} needs to rise from 0 to {length}, got {opreg.brief(bounds)}")
    if longest is not None and longest.item() < (most := np.diff(starts).max(initial=0)):
        raise opreg.InvalidValueError(f"max_seqlen_{side} is {longest.item()}, but a sequence has length {most}")
    return list(map(slice, bounds, bounds[1:]))


@opreg.register_op(
    "nn.attention_var_len",
    attrs=AttentionAttrs,
    infer=infer_attention_var_len,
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
    asking = _sequences("q", seqstart_q, max_seqlen_q, queries.shape[1])
    asked = _sequences("k", seqstart_q if seqstart_k is None else seqstart_k, max_seqlen_k, keys.shape[1])
    out = np.empty((*queries.shape[:3], values.shape[3]), queries.dtype)
    for rows, columns in zip(asking, asked):
        out[:, rows] = _attend(attrs, queries[:, rows], keys[:, columns], values[:, columns])
    return out
