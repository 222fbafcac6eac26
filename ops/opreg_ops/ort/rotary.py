"""Rotary embedding, by tables that hold the angles of every position."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, Value, field, rules
from opreg_ops.helpers.examples import in_three_forms
from opreg_ops.helpers.formulas import indices
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.index import check_range
from opreg_ops.onnx.convolutions import floats
from opreg_ops.onnx.transformers import RotaryEmbeddingAttrs, merge_heads
from opreg_ops.ort.multi_head import in_heads

__all__ = ["MRotaryEmbeddingAttrs", "mrotary_embedding", "rotary_embedding"]


def _heads(attrs: RotaryEmbeddingAttrs, x: Value, cos: Value) -> Value:
    """Return `x` as (batch, heads, length, size)."""
    rules.check_rank(x.type, "x", 3, 4)
    rules.check_rank(cos.type, "cos", 2)
    if x.ndim == 4:
        return x
    if attrs.num_heads:
        return in_heads(x, "x", attrs.num_heads)
    (batch, length, width), size = x.shape, opreg.dim_max(2 * cos.shape[1], 1)
    rules.require(opreg.prove_eq(width % size, 0), f"cos implies heads of {size}, which must divide x's {width}")
    return x.reshape(batch, length, width // size, size).transpose(0, 2, 1, 3)


def _turned(attrs: RotaryEmbeddingAttrs, x: Value, heads: Value, *angles: Value) -> Value:
    """Turn the heads of `x`, and give them its shape again."""
    turned: Value = ops.onnx.rotary_embedding.node(
        heads, *angles, rotary_embedding_dim=attrs.rotary_embedding_dim, interleaved=attrs.interleaved
    )
    return merge_heads(turned, x.ndim).reshape(x.shape)


def _check_positions(attrs: Attrs, x: np.ndarray, positions: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> None:
    later = 0 if positions.ndim == 2 else x.shape[-2] - 1
    check_range(positions, 0, len(cos) - 1 - later, "positions")


def _rotary_call(batch: int, length: int, pairs: int) -> Example:
    x, table = floats((batch, length, 4 * pairs), (7, pairs))
    positions = np.arange(batch * length).reshape(batch, length) % 7 if batch > 1 else np.array([2])
    return Example(x, positions, table, table, interleaved=pairs == 2)


@opreg.composite(
    "ort.rotary_embedding",
    attrs=RotaryEmbeddingAttrs,
    check_data=_check_positions,
    mirrors=["com.microsoft.RotaryEmbedding"],
    arguments={
        "x": "(batch, heads, length, size), or (batch, length, heads * size). Without num_heads, cos tells the size.",
        "positions": "(batch, length): the row of cos and sin for each token; or one number, that of the first.",
    },
    examples=in_three_forms(_rotary_call, 2, 3, 2),
)
def rotary_embedding(attrs: RotaryEmbeddingAttrs, x: Value, positions: Value, cos: Value, sin: Value) -> Value:
    """Turn pairs of each head's elements by the angles of the token's position."""
    heads = _heads(attrs, x, cos)
    batch, _, length, _ = heads.shape
    rules.check_rank(positions.type, "positions", 0, 1, 2)
    rules.check_dtype(positions.type, "positions", "int64")
    if positions.ndim < 2:
        rules.require(opreg.prove_eq(positions.type.size, 1), "positions needs rank 2, or one element")
        positions = positions.reshape(()) + indices(length)
    return _turned(attrs, x, heads, cos, sin, ops.broadcast_to(positions, shape=(batch, length)))


class MRotaryEmbeddingAttrs(RotaryEmbeddingAttrs):
    """Attributes of MRotaryEmbedding."""

    sections: tuple[int, int, int] = field(ge=0, doc="How many pairs turn by the time, by the row and by the column.")
    interleaved_sections: bool = field(
        default=False, doc="The three take turns, and the time fills what the others leave. If false, they follow."
    )


def _check_streams(attrs: Attrs, x: np.ndarray, positions: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> None:
    check_range(positions, 0, len(cos) - 1, "positions")


def _multimodal_call(batch: int, length: int, rows: int) -> Example:
    x, table = floats((batch, length, 4 * (rows + 3)), (7, rows + 3))
    positions = np.arange(3 * batch * length).reshape(3, batch, length) % 7
    return Example(x, positions, table, table, sections=(2, rows, 1), interleaved_sections=rows == 2)


@opreg.composite(
    "ort.mrotary_embedding",
    attrs=MRotaryEmbeddingAttrs,
    check_data=_check_streams,
    mirrors=["com.microsoft.MRotaryEmbedding"],
    arguments={"x": "As in `ort.rotary_embedding`.", "positions": "(3, batch, length): times, rows and columns."},
    examples=in_three_forms(_multimodal_call, 2, 3, 2),
)
def mrotary_embedding(attrs: MRotaryEmbeddingAttrs, x: Value, positions: Value, cos: Value, sin: Value) -> Value:
    """Turn each pair of a head's elements by the angle of one of the token's three positions."""
    heads = _heads(attrs, x, cos)
    rules.check_dtype(positions.type, "positions", "int64")
    rules.check_shape(positions.type, "positions", (3, heads.shape[0], heads.shape[2]))
    rules.check_shape(sin.type, "sin", cos.shape)
    count = sum(attrs.sections)
    rules.same_dim(count, cos.shape[1], "the sum of the sections and the columns of cos")
    pairs, sections = indices(count), np.array(attrs.sections)
    if attrs.interleaved_sections:
        streams = ops.where(pairs // 3 < ops.take(sections, pairs % 3), pairs % 3, 0)
    else:
        streams = (pairs >= sections[0]).astype("int64") + (pairs >= sections[:2].sum()).astype("int64")
    cells = ops.take(positions.transpose(1, 2, 0), streams, axis=2) * count + pairs
    return _turned(attrs, x, heads, ops.take(cos, cells), ops.take(sin, cells))


set_pattern("opaque", rotary_embedding, mrotary_embedding)
set_trait("checked_inputs", ("positions",), rotary_embedding, mrotary_embedding)
