"""The random ops against a generator on Python integers."""

import math

import numpy as np
import pytest

import opreg
import opreg_ops as ops

FULL, TOP = 2**64 - 1, 2**63
TURNS = [(14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32)]
KEY = ops.random.threefry_key(3**150)


def cipher(key, words):
    key = [*key, 0x1BD11BDAA9FC1A22 ^ key[0] ^ key[1] ^ key[2] ^ key[3]]
    for step in range(20):
        if step % 4 == 0:
            words = [word + key[(step // 4 + i) % 5] + (i == 3) * (step // 4) & FULL for i, word in enumerate(words)]
        mixed = []
        for a, b, turn in zip(words[0::2], words[1::2], TURNS[step % 8]):
            mixed += [a + b & FULL, (a + 2 * b ^ (b << turn | b >> 64 - turn)) & FULL]
        words = [mixed[i] for i in (0, 3, 2, 1)]
    return words


def stream(key, count):
    whole = count // 4
    counters = [[word + block for word in key[4:8]] for block in range(whole)] + [[*key[4:7], key[7] + 4 * whole]]
    return [word for counter in counters for word in cipher(key[:4], counter)][:count]


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 4), (3, 5)])
def test_generate(shape):
    start, count = [*KEY.tolist()[:4], 5, 6, 7, 8, 4, 0], math.prod(shape)
    key, words = ops.random.threefry_generate(np.uint64(start), out_shape=shape)
    assert words.ravel().tolist() == stream(start, count)
    assert key.tolist() == [*start[:6], 0, 8 + math.ceil(count / 4) * 4, 4, 0]


def test_a_full_counter_moves_along_the_path():
    key, words = ops.random.threefry_generate(np.array([1, 2, 3, 4, 0, 0, 0, FULL - 2, 8, 0], "uint64"), out_shape=4)
    assert key.tolist() == [1, 2, 3, 4, 8, 0, 0, 4, 4, 0]
    assert words.tolist() == cipher([1, 2, 3, 4], [8, 0, 0, 0])


def test_split():
    key, seen = KEY, set()
    for depth in range(130):
        before = key.tolist()
        left, key = ops.random.threefry_split(key)
        if depth == 64:
            before = [*cipher(before[:4], before[4:8]), 0, 0, 0, 0, TOP, 0]
        if depth < 70:
            assert left.tolist()[:9] == [*before[:8], before[8] >> 1]
            assert key.tolist()[:9] == [*before[:4], before[4] | before[8], *before[5:8], before[8] >> 1]
        seen.add(ops.random.threefry_generate(left, out_shape=())[1].item())
    assert len(seen) == 130


@pytest.mark.parametrize(("dtype", "width", "digits"), [("float32", 32, 23), ("float64", 64, 52)])
def test_uniform_and_normal(dtype, width, digits):
    u = np.array([(word % 2**width >> width - digits) / 2**digits for word in stream(KEY.tolist(), 14)])
    _, values = ops.random.uniform(KEY, -2.0, 6.0, out_shape=14, out_dtype=dtype)
    np.testing.assert_array_equal(values, (u * 8 - 2).astype(dtype), strict=True)
    _, values = ops.random.normal(KEY, 1.0, 2.0, out_shape=7, out_dtype=dtype)
    np.testing.assert_allclose(values, 1 + 2 * np.sqrt(-2 * np.log(1 - u[:7])) * np.sin(2 * np.pi * u[7:]), atol=1e-5)


def test_multinomial():
    probs = np.float32([[[0, 1, -2, 3]], [[2, 0, 2, 0]]])
    u = [(word % 2**32 >> 9) / 2**23 for word in stream(KEY.tolist(), 100)]
    expected = [[[1 if x < 0.25 else 3 for x in u[:50]]], [[0 if x < 0.5 else 2 for x in u[50:]]]]
    assert ops.random.multinomial(KEY, probs, num_samples=50)[1].tolist() == expected
    with pytest.raises(opreg.InvalidValueError, match="positive, finite sum"):
        ops.random.multinomial(KEY, np.float32([0, -1]))


def test_key_from_a_seed():
    assert ops.random.threefry_key(2**64 + 7).tolist() == [7, 1, 0, 0, 0, 0, 0, 0, TOP, 0]
    with pytest.raises(opreg.InvalidValueError, match="seed"):
        ops.random.threefry_key(-1)


@pytest.mark.parametrize("name", ["random.uniform", "random.normal"])
def test_symbolic_parameters_leave_the_shape_as_it_is(name):
    key, first, second = (opreg.TensorType(*given) for given in [((10,), "uint64"), (("a",), "int8"), (("b",), "int8")])
    _, values = opreg.get_op(name).infer(key, first, second, out_shape=(2, 1))
    assert values == opreg.TensorType((2, 1), "float32")
