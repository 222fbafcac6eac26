"""Attention, against a loop over queries."""

import itertools

import numpy as np
import pytest
import scipy.special

import opreg
from opreg_ops import nn
from support.decomposed import decomposed

RNG = np.random.default_rng(0)
MASKS = [
    {"causal_mask": mask, "window_size": window}
    for mask, window in itertools.product([None, "TopLeft", "BottomRight"], [None, 1, 3])
]


def tensors(batch, queries, keys, heads=4, key_heads=2):
    shapes = [(batch, queries, heads, 3), (batch, keys, key_heads, 3), (batch, keys, key_heads, 2)]
    return [RNG.standard_normal(shape, "float32") for shape in shapes]


def by_loop(query, key, value, bias=0.0, scale=None, causal_mask=None, window_size=None):
    (batch, queries, heads, features), keys = query.shape, key.shape[1]
    bias = np.broadcast_to(bias, (batch, heads, queries, keys))
    out = np.zeros((batch, queries, heads, value.shape[3]))
    for b, i, h in np.ndindex(batch, queries, heads):
        place = i + keys - queries if causal_mask == "BottomRight" else i
        reach = window_size or queries + keys
        last = {None: i + reach - 1, "TopLeft": i, "BottomRight": i + abs(keys - queries)}[causal_mask]
        seen = np.arange(max(place - reach + 1, 0), min(last + 1, keys))
        if seen.size:
            g = h // (heads // key.shape[2])
            scores = key[b, seen, g].astype("float64") @ query[b, i, h] * (features**-0.5 if scale is None else scale)
            out[b, i, h] = scipy.special.softmax(scores + bias[b, h, i, seen]) @ value[b, seen, g]
    return out


@pytest.mark.parametrize("attrs", MASKS)
@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (2, 7), (7, 2), (3, 0)])
@pytest.mark.parametrize("key_heads", [1, 2, 4])
def test_masks_and_grouped_heads(attrs, queries, keys, key_heads):
    inputs = tensors(2, queries, keys, key_heads=key_heads)
    for attend in (nn.attention, decomposed(nn.attention)):
        np.testing.assert_allclose(attend(*inputs, **attrs), by_loop(*inputs, **attrs), atol=2e-6)


@pytest.mark.parametrize("shape", [(2, 4, 3, 5), (1, 4, 1, 5), (2, 1, 3, 5), (5,)])
@pytest.mark.parametrize("scale", [None, 0, -0.5, 30])
def test_bias_and_scale(shape, scale):
    inputs = [*tensors(2, 3, 5), RNG.standard_normal(shape, "float32")]
    inputs[3][..., 1] = -np.inf
    for op in (nn.attention, nn.attention_bias):
        np.testing.assert_allclose(op(*inputs, scale=scale), by_loop(*inputs, scale=scale), atol=2e-5)


def test_long_sequences_run_in_windows():
    inputs, attrs = tensors(1, 200, 3000, 2, 1), {"causal_mask": "BottomRight", "window_size": 100}
    np.testing.assert_allclose(nn.attention(*inputs, **attrs), by_loop(*inputs, **attrs), atol=2e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats(dtype):
    inputs = [x.astype(opreg.as_dtype(dtype)) for x in tensors(1, 4, 600)]
    wanted = by_loop(*(x.astype("float64") for x in inputs))
    np.testing.assert_allclose(nn.attention(*inputs).astype("float64"), wanted, rtol=5e-3, atol=1e-5)


def int32(*values):
    return np.array(values, "int32")


@pytest.mark.parametrize("attrs", MASKS)
def test_var_len(attrs):
    q, k, v = tensors(1, 7, 7)
    starts = int32(0, 2, 2, 7)
    for key_starts, extra in [(starts, ()), (int32(0, 4, 5, 7), (int32(0, 4, 5, 7), int32(4)))]:
        spans = zip(map(slice, starts, starts[1:]), map(slice, key_starts, key_starts[1:]))
        wanted = np.concatenate([by_loop(q[:, a], k[:, b], v[:, b], **attrs) for a, b in spans], 1)
        for attend in (nn.attention_var_len, decomposed(nn.attention_var_len)):
            np.testing.assert_allclose(attend(q, k, v, starts, int32(5), *extra, **attrs), wanted, atol=2e-6)


def test_a_nan_stays_in_its_sequence():
    q, k, v = tensors(1, 7, 7)
    k[:, 0], v[:, 1] = np.nan, np.nan
    got = decomposed(nn.attention_var_len)(q, k, v, int32(0, 2, 7), int32(5))
    np.testing.assert_allclose(got[:, 2:], by_loop(q[:, 2:], k[:, 2:], v[:, 2:]), atol=2e-6)


def test_bad_inputs():
    with pytest.raises(opreg.ShapeError, match="3 heads of key must divide the 4"):
        nn.attention(*tensors(1, 2, 2, 4, 3))
    for starts in (int32(), int32(1, 7), int32(0, 6), int32(0, 8, 7)):
        with pytest.raises(opreg.DataIndexError, match="seqstart_q needs to rise from 0 to 7"):
            nn.attention_var_len(*tensors(1, 7, 7), starts, int32(7))
    with pytest.raises(opreg.InvalidValueError, match="max_seqlen_q is 4, but a sequence has length 5"):
        nn.attention_var_len(*tensors(1, 7, 7), int32(0, 2, 7), int32(4))
