"""ONNX's attention and rotary embedding, on (batch, heads, length, size) or (batch, length, heads * size)."""

import math

import numpy as np

import opreg
from opreg import Attrs, DimLike, Example, TensorType, rules
from opreg_ops.helpers.dtypes import widened
from opreg_ops.kernels.index import check_range
from opreg_ops.kernels.matmul import matmul
from opreg_ops.kernels.special import softmax
from opreg_ops.onnx.convolutions import floats

__all__ = ["AttentionAttrs", "RotaryEmbeddingAttrs", "attention", "rotary_embedding"]


def _head_shape(x: TensorType, name: str, heads: int | None, attribute: str) -> tuple[DimLike, ...]:
    """Return (batch, heads, length, size) for either form of input."""
    rules.check_dtype(x, name, "float")
    rules.check_rank(x, name, 3, 4)
    if x.rank == 4:
        rules.same_dim(x.shape[1], heads or x.shape[1], f"{name}'s heads and {attribute}")
        return x.shape
    if heads is None:
        raise opreg.ShapeError(f"{name} has rank 3, which needs {attribute}")
    rules.require(opreg.prove_eq(x.shape[2] % heads, 0), f"{attribute} {heads} must divide {name}'s {x.shape[2]}")
    return x.shape[0], heads, x.shape[1], x.shape[2] // heads


def _split_heads(x: np.ndarray, heads: int | None) -> np.ndarray:
    return x if x.ndim == 4 or not heads else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _merge_heads(x: np.ndarray, rank: int) -> np.ndarray:
    batch, heads, length, size = x.shape
    return x if rank == 4 else x.swapaxes(1, 2).reshape(batch, length, heads * size)


class AttentionAttrs(Attrs):
    """Attributes of ONNX's Attention."""

    q_num_heads: int | None = opreg.field(default=None, ge=1, doc="The number of query heads, for inputs of rank 3.")
    kv_num_heads: int | None = opreg.field(default=None, ge=1, doc="The number of key heads, for inputs of rank 3.")
    scale: float | None = opreg.field(default=None, doc="The factor of the scores; if absent, 1 / sqrt(head size).")
    softcap: float = opreg.field(default=0.0, doc="If above 0, scores become `softcap * tanh(scores / softcap)`.")
    is_causal: bool = opreg.field(default=False, doc="A query sees no key after its own position.")
    left_window_size: int = opreg.field(default=-1, ge=-1, doc="How many earlier keys a query sees; -1 for all.")
    right_window_size: int = opreg.field(default=-1, ge=-1, doc="How many later keys a query sees; -1 for all.")
    softmax_precision: opreg.OptionalDType = opreg.field(
        default=None,
        dtypes=["float16", "bfloat16", "float32", "float64"],
        doc="The dtype of softmax's input and output; if absent, float32 or wider.",
    )
    qk_matmul_output_mode: int | None = opreg.field(
        default=None, ge=0, le=3, doc="Also return the scores: scaled (0), capped (1), masked (2) or after softmax (3)."
    )
    broadcast_mask: bool = opreg.field(
        default=False, doc="A mask of one key stands for all keys, as before opset 24, and does not hide the others."
    )


def infer_attention(
    attrs: AttentionAttrs,
    q: TensorType,
    k: TensorType,
    v: TensorType,
    mask: TensorType | None = None,
    past_key: TensorType | None = None,
    past_value: TensorType | None = None,
    key_lengths: TensorType | None = None,
) -> tuple[TensorType, ...]:
    rules.same_dtype(q=q, k=k, past_key=past_key)
    rules.same_dtype(v=v, past_value=past_value)
    batch, heads, queries, size = _head_shape(q, "q", attrs.q_num_heads, "q_num_heads")
    key_shape = _head_shape(k, "k", attrs.kv_num_heads, "kv_num_heads")
    value_shape = _head_shape(v, "v", attrs.kv_num_heads, "kv_num_heads")
    _, groups, keys, _ = key_shape
    rules.check_shape(TensorType(key_shape, k.dtype), "k, in heads,", (batch, groups, keys, size))
    rules.check_shape(TensorType(value_shape, v.dtype), "v, in heads,", (batch, groups, keys, "size"))
    rules.require(opreg.prove_le(1, groups), "k needs at least one head")
    rules.require(opreg.prove_eq(heads % groups, 0), f"k's {groups} heads must divide q's {heads}")
    if (past_key is None) != (past_value is None) or (past_key is not None and key_lengths is not None):
        raise opreg.InvalidValueError("past_key and past_value go together, and not with key_lengths")
    if past_key is not None and past_value is not None:
        rules.check_shape(past_key, "past_key", (batch, groups, "length", size))
        rules.check_shape(past_value, "past_value", (*past_key.shape[:3], value_shape[3]))
        keys += past_key.shape[2]
    if key_lengths is not None:
        rules.check_dtype(key_lengths, "key_lengths", "int64")
        rules.check_shape(key_lengths, "key_lengths", (batch,))
    if mask is not None:
        rules.check_dtype(mask, "mask", "bool", "real")
        rules.check_rank(mask, "mask", at_least=1)
        rules.check_broadcasts_to(mask.shape[:-1], (batch, heads, queries), "mask, less its last axis,")
        most = opreg.dim_max(keys, 1) if attrs.broadcast_mask else keys
        rules.require(opreg.prove_le(mask.shape[-1], most), f"mask covers {mask.shape[-1]} keys, but there are {keys}")
    shape = (batch, heads, queries, value_shape[3]) if q.rank == 4 else (batch, queries, heads * value_shape[3])
    cache = TensorType((batch, groups, keys, size), k.dtype), TensorType((batch, groups, keys, value_shape[3]), v.dtype)
    scores = [] if attrs.qk_matmul_output_mode is None else [TensorType((batch, heads, queries, keys), q.dtype)]
    return TensorType(shape, q.dtype), *cache, *scores


def _hidden(attrs: AttentionAttrs, queries: int, keys: int, past: int, lengths: np.ndarray | None) -> np.ndarray:
    """Say which keys each query cannot see because of their positions."""
    ends = np.array(keys) if lengths is None else lengths.reshape(len(lengths), 1, 1, 1)
    ahead = np.arange(keys) - np.arange(queries)[:, None] - (past if lengths is None else ends - queries)
    hidden = np.asarray(np.arange(keys) >= ends)
    for distance, most in (ahead, 0 if attrs.is_causal else attrs.right_window_size), (-ahead, attrs.left_window_size):
        if most >= 0:
            hidden = hidden | (distance > most)
    return hidden


def _grouped_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply each head of `a` by the head of `b` that its group shares."""
    batch, heads, rows, depth = a.shape
    groups = b.shape[1]
    return matmul(a.reshape(batch, groups, heads // groups * rows, depth), b).reshape(batch, heads, rows, b.shape[3])


@opreg.register_op(
    "onnx.attention",
    attrs=AttentionAttrs,
    infer=infer_attention,
    mirrors=["onnx.Attention"],
    siblings={"nn.attention": "has the positions before the heads, and no cache"},
    arguments={
        "mask": "True where a query sees a key, or numbers to add to the scores. Keys beyond its end are not seen.",
        "past_key": "(batch, key heads, length, size): keys that come before k.",
        "key_lengths": "(batch,): how many keys are real. The queries are the last of those positions.",
    },
    examples=[
        Example(*floats((2, 4, 3, 2), (2, 2, 5, 2), (2, 2, 5, 3), (3, 6), (2, 2, 1, 2), (2, 2, 1, 3))),
        Example(*floats((2, 3, 8), (2, 5, 4), (2, 5, 6)), q_num_heads=4, kv_num_heads=2, is_causal=True),
    ],
)
def attention(
    attrs: AttentionAttrs,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None = None,
    past_key: np.ndarray | None = None,
    past_value: np.ndarray | None = None,
    key_lengths: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Return `softmax(scale * q @ k.T + mask) @ v`, then all the keys and all the values.

    Neighbouring query heads share a key head. A query that sees no key gives zeros.
    """
    k, v, past = _split_heads(k, attrs.kv_num_heads), _split_heads(v, attrs.kv_num_heads), 0
    if past_key is not None and past_value is not None:
        k, v, past = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2), past_key.shape[2]
    scale = 1 / math.sqrt(k.shape[3] or 1) if attrs.scale is None else attrs.scale
    scaled = _grouped_product(_split_heads(widened(q) * scale, attrs.q_num_heads), k.swapaxes(2, 3))
    capped = attrs.softcap * np.tanh(scaled / attrs.softcap) if attrs.softcap > 0 else scaled
    queries, keys = scaled.shape[2:]
    bias = np.where(_hidden(attrs, queries, keys, past, key_lengths), -np.inf, 0).astype(scaled.dtype)
    if mask is not None:
        terms = np.full((*mask.shape[:-1], keys), -np.inf, scaled.dtype)
        covered = keys if attrs.broadcast_mask and mask.shape[-1] == 1 else mask.shape[-1]
        terms[..., :covered] = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        bias = bias + terms
    spare = capped if attrs.qk_matmul_output_mode is None else None
    masked = np.add(capped, bias, out=spare) if bias.any() else capped
    weights = softmax(masked if attrs.softmax_precision is None else masked.astype(attrs.softmax_precision), 3)
    weights = weights.astype(scaled.dtype, copy=False)
    if (blind := np.isneginf(bias).all(axis=-1, keepdims=True)).any():
        weights = np.where(blind, 0, weights)
    y = _merge_heads(_grouped_product(weights, v).astype(q.dtype, copy=False), q.ndim)
    if attrs.qk_matmul_output_mode is None:
        return y, k, v
    return y, k, v, (scaled, capped, masked, weights)[attrs.qk_matmul_output_mode].astype(q.dtype, copy=False)


class RotaryEmbeddingAttrs(Attrs):
    """Attributes of ONNX's RotaryEmbedding."""

    num_heads: int | None = opreg.field(default=None, ge=1, doc="The number of heads, for an input of rank 3.")
    rotary_embedding_dim: int = opreg.field(default=0, ge=0, doc="How many of a head's elements turn; 0 for all.")
    interleaved: bool = opreg.field(default=False, doc="Pair neighbours, not the first half with the second.")


def infer_rotary_embedding(
    attrs: RotaryEmbeddingAttrs, x: TensorType, cos: TensorType, sin: TensorType, positions: TensorType | None = None
) -> TensorType:
    rules.same_dtype(x=x, cos=cos, sin=sin)
    batch, _, length, size = _head_shape(x, "x", attrs.num_heads, "num_heads")
    turned = attrs.rotary_embedding_dim or size
    for proof in opreg.prove_le(turned, size), opreg.prove_eq(turned % 2, 0):
        rules.require(proof, f"an even number of a head's {size} elements must turn, got {turned}")
    rules.check_shape(cos, "cos", ("batch", "length", turned // 2) if positions is None else ("position", turned // 2))
    rules.check_shape(sin, "sin", cos.shape)
    if positions is None:
        rules.check_broadcasts_to(cos.shape[:2], (batch, length), "cos, less its last axis,")
    else:
        rules.check_dtype(positions, "positions", "int64")
        rules.check_rank(positions, "positions", 2)
        rules.check_broadcasts_to(positions.shape, (batch, length), "positions")
    return x


@opreg.register_op(
    "onnx.rotary_embedding",
    attrs=RotaryEmbeddingAttrs,
    infer=infer_rotary_embedding,
    mirrors=["onnx.RotaryEmbedding"],
    arguments={"positions": "(batch, length): the row of cos and sin for each token. If absent, each has its own."},
    examples=lambda: [
        Example(*floats((2, 3, 5, 4), (2, 5, 2), (2, 5, 2))),
        Example(*floats((1, 2, 8), (3, 2), (3, 2)), np.array([[2, 0]]), num_heads=2),
    ],
)
def rotary_embedding(
    attrs: RotaryEmbeddingAttrs, x: np.ndarray, cos: np.ndarray, sin: np.ndarray, positions: np.ndarray | None = None
) -> np.ndarray:
    """Turn pairs of each head's elements by angles that depend on the token's position."""
    if positions is not None:
        check_range(positions, -len(cos), len(cos) - 1, "positions")
        cos, sin = cos[positions], sin[positions]
    heads, half = _split_heads(x, attrs.num_heads), cos.shape[2]
    first, second = (slice(i, 2 * half, 2) if attrs.interleaved else slice(i * half, (i + 1) * half) for i in (0, 1))
    a, b, cos, sin = map(widened, (heads[..., first], heads[..., second], cos[:, None], sin[:, None]))
    out = heads.copy(order="K")
    out[..., first], out[..., second] = cos * a - sin * b, sin * a + cos * b
    return _merge_heads(out, x.ndim)
