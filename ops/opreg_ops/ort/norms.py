"""The normalisations of transformers, with the additions that come before them."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, Example, TensorType, Value, field, rules
from opreg_ops.helpers.examples import in_three_forms
from opreg_ops.helpers.formulas import indices, widen
from opreg_ops.helpers.traits import set_pattern, set_trait
from opreg_ops.kernels.index import check_range
from opreg_ops.onnx.convolutions import floats
from opreg_ops.ort.calls import stored
from opreg_ops.ort.scales import dequantized

# fmt: off
__all__ = [
    "EpsilonAttrs", "SkipNormalizationAttrs", "embed_layer_normalization", "qembed_layer_normalization",
    "skip_layer_normalization", "skip_simplified_layer_normalization",
]
# fmt: on


class EpsilonAttrs(Attrs):
    """Attributes of a normalisation along the last axis."""

    epsilon: float = field(default=1e-12, ge=0, lt=math.inf, doc="Added under the root, so that it is not 0.")


class SkipNormalizationAttrs(EpsilonAttrs):
    """Attributes of SkipLayerNormalization and SkipSimplifiedLayerNormalization."""

    return_statistics: bool = field(
        default=False, doc="Also return, in float32, the mean that was taken off and the factor that followed."
    )


def _check_vectors(x: Value, **vectors: Value | None) -> None:
    for name, vector in vectors.items():
        if vector is not None:
            rules.check_dtype(vector.type, name, x.dtype.name)
            rules.check_shape(vector.type, name, x.shape[-1:])


def _skip_sum(x: Value, skip: Value, bias: Value | None) -> Value:
    rules.check_dtype(x.type, "x", "float")
    rules.check_rank(x.type, "x", at_least=1)
    rules.same_dtype(x=x.type, skip=skip.type)
    rules.check_broadcasts_to(skip.shape, x.shape, "skip")
    total = widen(x) + widen(skip)
    return (total if bias is None else total + widen(bias)).reshape(x.shape)


@opreg.composite(
    "ort.skip_layer_normalization",
    attrs=SkipNormalizationAttrs,
    mirrors=["com.microsoft.SkipLayerNormalization"],
    examples=[Example(*floats((2, 3, 4), (3, 4), (4,), (4,), (4,)))],
)
def skip_layer_normalization(
    attrs: SkipNormalizationAttrs,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
) -> tuple[Value, ...]:
    """Return the layer norm of `x + skip + bias` along the last axis, and then that sum."""
    _check_vectors(x, gamma=gamma, beta=beta, bias=bias)
    total, shift = _skip_sum(x, skip, bias), None if beta is None else widen(beta)
    y = ops.onnx.layer_normalization(total, widen(gamma), shift, **attrs.field_values())
    y, *statistics = y if isinstance(y, tuple) else (y,)
    return y.astype(x.dtype), total.astype(x.dtype), *statistics


@opreg.composite(
    "ort.skip_simplified_layer_normalization",
    attrs=SkipNormalizationAttrs,
    mirrors=["com.microsoft.SkipSimplifiedLayerNormalization"],
    examples=[Example(*floats((2, 3, 4), (3, 4), (4,), (4,)))],
)
def skip_simplified_layer_normalization(
    attrs: SkipNormalizationAttrs, x: Value, skip: Value, gamma: Value, bias: Value | None = None
) -> tuple[Value, ...]:
    """Return the RMS norm of `x + skip + bias` along the last axis, and then that sum."""
    _check_vectors(x, gamma=gamma, bias=bias)
    total = _skip_sum(x, skip, bias)
    y = ops.nn.rms_norm(total, widen(gamma), axes=-1, epsilon=attrs.epsilon)
    if not attrs.return_statistics:
        return y.astype(x.dtype), total.astype(x.dtype)
    factor = ops.rsqrt(ops.mean(total * total, axis=-1, keepdims=True) + attrs.epsilon).astype("float32")
    return y.astype(x.dtype), total.astype(x.dtype), ops.zeros_like(factor), factor


def _looked_up(
    tables: Sequence[Value], input_ids: Value, segment_ids: Value | None, position_ids: Value | None = None
) -> list[Value]:
    """Return each token's rows in the tables of words, of positions and of any segments."""
    if (segment_ids is None) != (len(tables) == 2):
        raise opreg.InvalidValueError("segment_ids and the table of segments go together")
    rules.check_rank(input_ids.type, "input_ids", 2)
    positions = indices(input_ids.shape[1]) if position_ids is None else position_ids
    rules.check_broadcasts_to(positions.shape, input_ids.shape, "position_ids")
    if segment_ids is not None:
        rules.check_shape(segment_ids.type, "segment_ids", input_ids.shape)
    for table, kind in zip(tables, ("words", "positions", "segments")):
        rules.check_shape(table.type, f"the table of {kind}", ("rows", *(tables[0].shape[-1:] or ("width",))))
    ids = [input_ids, positions] if segment_ids is None else [input_ids, positions, segment_ids]
    return [ops.take(table, rows, axis=0) for table, rows in zip(tables, ids)]


def _embedded(
    attrs: EpsilonAttrs, rows: Sequence[Value], gamma: Value, beta: Value, mask: Value | None
) -> tuple[Value, Value, Value]:
    """Return the layer norm of the sum of some rows, the number of ones in each row of a mask, and the sum."""
    _check_vectors(rows[0], gamma=gamma, beta=beta)
    total = reduce(ops.add, map(widen, rows)).reshape(rows[0].shape)
    y = ops.nn.layer_norm(total, widen(gamma), widen(beta), axes=-1, epsilon=attrs.epsilon)
    if mask is None:
        lengths = ops.zeros.node(shape=total.shape[:1], dtype="int32")
    else:
        rules.check_shape(mask.type, "mask", total.shape[:2])
        lengths = ops.sum((mask == 1).astype("int32"), axis=1)
    return y.astype(gamma.dtype), lengths, total.astype(gamma.dtype)


def _check_ids(ids: np.ndarray | None, table: np.ndarray | None, name: str) -> None:
    if ids is not None and table is not None:
        check_range(ids, 0, len(table) - 1, name)


def _check_embedded_ids(attrs: Attrs, *arrays: np.ndarray) -> None:
    input_ids, words, positions, _, _, segment_ids, segments, _, position_ids = arrays
    _check_ids(input_ids, words, "input_ids")
    _check_ids(segment_ids, segments, "segment_ids")
    _check_ids(position_ids, positions, "position_ids")


def _embedding_call(batch: int, length: int, width: int) -> Example:
    ids = np.arange(batch * length, dtype="int32").reshape(batch, length)
    words, positions, segments, vector = floats((9, width + 2), (5, width + 2), (2, width + 2), (width + 2,))
    return Example(ids, words, positions, vector, vector, *((ids % 2, segments, 1 - ids % 2) if batch > 1 else ()))


@opreg.composite(
    "ort.embed_layer_normalization",
    attrs=EpsilonAttrs,
    check_data=_check_embedded_ids,
    mirrors=["com.microsoft.EmbedLayerNormalization"],
    arguments={"input_ids": "(batch, length).", "position_ids": "(batch or 1, length); if absent, 0, 1, 2 and so on."},
    examples=in_three_forms(_embedding_call, 2, 3, 2),
)
def embed_layer_normalization(
    attrs: EpsilonAttrs,
    input_ids: Value,
    words: Value,
    positions: Value,
    gamma: Value,
    beta: Value,
    segment_ids: Value | None = None,
    segments: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
) -> tuple[Value, ...]:
    """Add each token's rows of two or three tables. Return the layer norm, the mask's count of ones, and the sum."""
    rules.check_dtype(words.type, "words", "float")
    rules.same_dtype(words=words.type, positions=positions.type, segments=None if segments is None else segments.type)
    tables = [words, positions] if segments is None else [words, positions, segments]
    return _embedded(attrs, _looked_up(tables, input_ids, segment_ids, position_ids), gamma, beta, mask)


def _check_quantized_ids(attrs: Attrs, input_ids: np.ndarray, tensors: Sequence[np.ndarray], *others: Any) -> None:
    _scales, _zero_points, segment_ids, _mask = others
    _check_ids(input_ids, tensors[0], "input_ids")
    _check_ids(segment_ids, tensors[2], "segment_ids")


def _quantized_call(batch: int, length: int, width: int) -> Example:
    ids = np.arange(batch * length, dtype="int32").reshape(batch, length)
    parts = [stored((*rows, width + 2), 0.37) for rows in [(9,), (5,), (2,), (), ()]]
    return Example(ids, *map(list, zip(*parts)), ids % 2, TensorType(ids.shape, "int32"))


@opreg.composite(
    "ort.qembed_layer_normalization",
    attrs=EpsilonAttrs,
    check_data=_check_quantized_ids,
    mirrors=["com.microsoft.QEmbedLayerNormalization"],
    arguments={
        "tensors": "The tables of words, of positions and of any segments, then gamma and beta, all of bytes.",
        "scales": "One for each tensor.",
        "zero_points": "One for each tensor.",
    },
    examples=in_three_forms(_quantized_call, 2, 3, 2),
)
def qembed_layer_normalization(
    attrs: EpsilonAttrs,
    input_ids: Value,
    tensors: Sequence[Value],
    scales: Sequence[Value],
    zero_points: Sequence[Value],
    segment_ids: Value | None = None,
    mask: Value | None = None,
) -> tuple[Value, ...]:
    """Return the first two results of `embed_layer_normalization`, for quantised tables and parameters."""
    if len(tensors) not in (4, 5) or not len(tensors) == len(scales) == len(zero_points):
        counts = f"{len(tensors)}, {len(scales)} and {len(zero_points)}"
        raise opreg.InvalidValueError(f"needs 4 or 5 tensors, and as many scales and zero points, got {counts}")
    read = [*_looked_up(tensors[:-2], input_ids, segment_ids), *tensors[-2:]]
    *rows, gamma, beta = (dequantized(f"tensor{at}", *parts) for at, parts in enumerate(zip(read, scales, zero_points)))
    return _embedded(attrs, rows, gamma, beta, mask)[:2]


_FUSIONS = skip_layer_normalization, skip_simplified_layer_normalization, embed_layer_normalization
set_pattern("opaque", *_FUSIONS, qembed_layer_normalization)
set_trait("spelling", True, *_FUSIONS)
set_trait("checked_inputs", ("input_ids", "segment_ids", "position_ids"), embed_layer_normalization)
set_trait("checked_inputs", ("input_ids", "segment_ids"), qembed_layer_normalization)
