"""Recurrent layers and attention against onnxruntime, on drawn attributes and opsets."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.draws import seeds
from support.onnx_models import assert_same, check_node

# Each activation, with how many of alpha and beta it takes.
ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "LeakyRelu": 1, "Elu": 1, "ThresholdedRelu": 1}
ACTIVATIONS |= {"Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}
LAYERS = [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]


def small(rng, *shape):
    return rng.uniform(-0.7, 0.7, shape).astype("float32")


def layer_inputs(rng, gates, directions):
    steps, batch, features, hidden = rng.integers(1, 5, 4).tolist()
    state, width = (directions, batch, hidden), gates * hidden
    optional = [small(rng, directions, 2 * width), rng.integers(0, steps + 1, batch, "int32"), small(rng, *state)]
    optional += [small(rng, *state), small(rng, directions, 3 * hidden)] if gates == 4 else []
    weights = small(rng, directions, width, features), small(rng, directions, width, hidden)
    return [small(rng, steps, batch, features), *weights, *(x if rng.integers(3) else None for x in optional)]


@seeds(12, 50)
@pytest.mark.parametrize(("op_type", "gates", "functions"), LAYERS)
def test_recurrent(op_type, gates, functions, seed):
    rng = np.random.default_rng(seed)
    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    directions = 1 + (direction == "bidirectional")
    inputs = layer_inputs(rng, gates, directions)
    given = {"direction": direction, "hidden_size": inputs[2].shape[2], "clip": 0.4 if rng.integers(2) else None}
    if gates > 1:
        given["linear_before_reset" if gates == 3 else "input_forget"] = int(rng.integers(2))
    if seed % 2:
        # For RNN, onnxruntime wants an alpha and a beta for each direction, used or not.
        pool = [name for name, count in ACTIVATIONS.items() if gates > 1 or count == 2]
        given["activations"] = names = rng.choice(pool, functions * directions).tolist()
        for least, name in enumerate(["activation_alpha", "activation_beta"], 1):
            given[name] = [rng.uniform(0.1, 0.9) for chosen in names if ACTIVATIONS[chosen] >= least] or None
    opset = int(rng.choice([7, 14, 22]))
    check_node(op_type, inputs, opset, 2 + (gates == 4), constant=[1, 2][: seed % 4], atol=1e-4, **given)


@pytest.mark.parametrize(("op_type", "gates", "functions"), LAYERS)
def test_batch_first_layout_only_moves_axes(op_type, gates, functions):
    op, inputs = opreg.get_op(f"onnx.{op_type.lower()}"), layer_inputs(np.random.default_rng(3), gates, 2)
    y, *states = op(*inputs, direction="bidirectional")
    moved = [x.swapaxes(0, 1) if x is not None and at in (0, 5, 6) else x for at, x in enumerate(inputs)]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_same(op(*moved, direction="bidirectional", layout=1), expected)


def test_a_length_beyond_the_sequence_is_refused():
    ones = np.ones((1, 1, 1), "float32")
    with pytest.raises(opreg.InvalidValueError, match="sequence_lens holds 2, but x has 1 steps"):
        ops.onnx.rnn(ones, ones, ones, None, np.array([2], "int32"))


@seeds(10, 40)
def test_attention(seed):
    rng = np.random.default_rng(seed)
    batch, groups, share, queries, keys, size, wide = rng.integers(1, 4, 7).tolist()
    past, heads = seed % 3 and 2, groups * share
    q, k, v = (
        small(rng, batch, *shape) for shape in [(heads, queries, size), (groups, keys, size), (groups, keys, wide)]
    )
    cache = [small(rng, batch, groups, past, last) if past else None for last in (size, wide)]
    mask = small(rng, *(batch, heads, queries, past + keys)[rng.integers(3) :])
    mask = [None, mask, (mask > 0) | (np.arange(past + keys) == 0)][rng.integers(3)]
    # onnxruntime lets a lone query see every key.
    given = {
        "is_causal": int(rng.integers(2) and queries > 1),
        "softcap": 0.5 * rng.integers(2),
        "scale": [None, 0.3][rng.integers(2)],
    }
    if seed % 2:
        q, k, v = (x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in (q, k, v))
        given |= {"q_num_heads": heads, "kv_num_heads": groups}
    check_node("Attention", [q, k, v, mask, *cache], int(rng.choice([23, 24])), 3 if past else 1, **given)


@seeds(4, 16)
def test_rotary_embedding(seed):
    rng = np.random.default_rng(seed)
    flat, partial, interleaved, indexed = (seed >> bit & 1 for bit in range(4))
    x = small(rng, 2, 3, 16) if flat else small(rng, 2, 2, 3, 8)
    cos, sin = small(rng, 2, *((5,) if indexed else (2, 3)), 2 if partial else 4)
    inputs = [x, cos, sin, rng.integers(0, 5, (2, 3))][: 3 + indexed]
    check_node("RotaryEmbedding", inputs, 23, num_heads=2, rotary_embedding_dim=4 * partial, interleaved=interleaved)
