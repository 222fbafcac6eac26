"""Elementwise ops and casts, against Python's own arithmetic, onnxruntime and SciPy."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

import opreg
import opreg_ops as ops
from support.onnx_models import assert_same, run_node

INF, NAN = math.inf, math.nan
FLOATS = np.array([NAN, -INF, -30, -2.5, -1, -0.5, -0.0, 0, 1e-3, 0.5, 1, 1.5, 2, 3, 30, INF], "float32")
PAIRS = [FLOATS[:, None], FLOATS]
BFLOAT16 = opreg.as_dtype("bfloat16")


UNARY = {
    name: name.title() for name in ["abs", "ceil", "erf", "exp", "floor", "log", "round", "sigmoid", "sign", "sqrt"]
}
UNARY |= {name: name.title() for name in map("".join, itertools.product(["", "a"], ["sin", "cos", "tan"], ["", "h"]))}
UNARY |= {"negative": "Neg", "isnan": "IsNaN", "isinf": "IsInf"}


@pytest.mark.parametrize("name", UNARY)
def test_unary_matches_onnxruntime(name):
    assert_same([opreg.get_op(name)(FLOATS)], run_node(UNARY[name], FLOATS), 1e-5, 1e-6)


def test_unary_ops_that_onnx_lacks():
    x = np.array([NAN, -INF, -1.5, 0, 4, INF], "float32")
    np.testing.assert_array_equal(ops.rsqrt(x), [NAN, NAN, NAN, INF, 0.5, 0])
    np.testing.assert_array_equal(ops.trunc(x), [NAN, -INF, -1, 0, 4, INF])
    np.testing.assert_array_equal(ops.square(x), [NAN, INF, 2.25, 0, 16, INF])
    assert ops.isfinite(x).tolist() == [False, False, True, True, True, False]


@pytest.mark.parametrize("op", [ops.ceil, ops.floor, ops.round, ops.trunc, ops.abs])
def test_rounding_leaves_large_integers_exact(op):
    assert op(np.array([2**63 - 1, 2**53 + 1])).tolist() == [2**63 - 1, 2**53 + 1]


BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "equal": "Equal"}
BINARY |= {"maximum": "Max", "minimum": "Min", "less": "Less", "greater": "Greater"}
BINARY |= {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}


@pytest.mark.parametrize("name", BINARY)
def test_binary_matches_onnxruntime(name):
    assert_same([opreg.get_op(name)(*PAIRS)], run_node(BINARY[name], *np.broadcast_arrays(*PAIRS)))


def test_binary_float_corners():
    assert_same([ops.mod(*PAIRS)], run_node("Mod", *PAIRS, fmod=1))
    assert ops.not_equal(*PAIRS).tolist() == [[a != b for b in FLOATS.tolist()] for a in FLOATS.tolist()]
    np.testing.assert_allclose(ops.atan2(*PAIRS), [[math.atan2(a, b) for b in FLOATS] for a in FLOATS], rtol=1e-6)
    far = np.array([[100, -200, -INF], [101, -201, 1]], "float32")
    np.testing.assert_allclose(ops.log_add_exp(*far), scipy.special.logsumexp(far, 0), rtol=1e-6)
    assert ops.floor_divide(np.array([1, -1], "float32"), 0.1).tolist() == [10, -10]
    assert ops.floor_mod(np.array([5.5, -5.5], "float32"), -2.0).tolist() == [-0.5, -1.5]


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1])
def test_power_of_a_scalar(exponent):
    x = np.array([0.25, 1.5, 7, INF, NAN], "float32")
    np.testing.assert_allclose(ops.power(x, exponent), [a**exponent for a in x.tolist()], rtol=1e-6)


def _power(a, b):
    return pow(a, b, 2**64) if b >= 0 else (a ** (b % 2) if abs(a) == 1 else 0)


INTEGER = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: int(Fraction(a, b)),
    "floor_divide": operator.floordiv,
    "mod": lambda a, b: a - b * int(Fraction(a, b)),
    "floor_mod": operator.mod,
    "power": _power,
    "maximum": max,
    "minimum": min,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": lambda a, b: a << min(b, 64),
    "right_shift": operator.rshift,
}


@pytest.mark.parametrize("name", INTEGER)
@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("int8", 8), ("uint8", 8), ("int64", 64), ("uint64", 64)])
def test_integers_match_python_and_wrap(name, dtype, bits):
    low = 0 if dtype[0] == "u" else -(2 ** (bits - 1))
    values = [v for v in (low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, low + 2**bits - 1) if v >= low]
    pairs = [
        (a, b)
        for a, b in itertools.product(values, values)
        if not (b == 0 and ("div" in name or "mod" in name))
        and not (b < 0 and ("shift" in name or (name == "power" and a == 0)))
    ]
    got = opreg.get_op(name)(*(np.array(side, opreg.as_dtype(dtype)) for side in zip(*pairs)))
    assert got.tolist() == [(INTEGER[name](a, b) - low) % 2**bits + low for a, b in pairs]


def test_logic():
    a, b = np.array([[False], [True]]), np.array([False, True])
    assert ops.logical_and(a, b).tolist() == ops.bitwise_and(a, b).tolist() == [[0, 0], [0, 1]]
    assert ops.logical_or(a, b).tolist() == ops.maximum(a, b).tolist() == [[0, 1], [1, 1]]
    assert ops.logical_xor(a, b).tolist() == ops.not_equal(a, b).tolist() == [[0, 1], [1, 0]]
    assert ops.logical_not(b).tolist() == ops.bitwise_not(b).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.divide(x, x), "x2 holds a 0"),
        (lambda x: ops.floor_mod(x, x), "x2 holds a 0"),
        (lambda x: ops.power(x, -1), "integer 0"),
        (lambda x: ops.left_shift(x, -1), "at least 0, got -1"),
        (lambda x: ops.exp(x), "float, got int64"),
        (lambda x: ops.add(x, x.astype("int32")), "x1 is int64, x2 is int32"),
        (lambda x: ops.add(x, x[:2]), "do not broadcast"),
        (lambda x: ops.where(x, x, x), "condition needs"),
        (lambda x: ops.clip(x, min=NAN, max=1), "min"),
        (lambda x: ops.reinterpret(x, dtype="float32"), "64 bits"),
        (lambda x: ops.astype(x * 1j, dtype="float32"), "imaginary"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(opreg.OpregError, match=message):
        call(np.arange(3))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_narrow_floats_are_rounded_once(dtype):
    x = np.linspace(0.25, 4, 31).astype(opreg.as_dtype(dtype))
    exact = x.astype("float64")
    for got, wanted in [
        (ops.rsqrt(x), exact**-0.5),
        (ops.ewise_fma(x, x, x), exact * exact + exact),
        (ops.power(x, 3), exact**3),
        (ops.clip(x, min=0.7, max=3), np.minimum(np.maximum(exact, 0.7), 3)),
    ]:
        assert_same([got], [wanted.astype(x.dtype)], 0, 0)


@pytest.mark.parametrize("channels", [3, 12])
@pytest.mark.parametrize("last", [False, True])
def test_large_broadcasts_in_either_memory_order(channels, last):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 90, 100, channels), "float32").transpose(0, 3, 1, 2)
    x[0, 0, 0, :3] = NAN, INF, -INF
    x = x if last else np.ascontiguousarray(x)
    for shape in [(), (channels, 1, 1), (2, channels, 1, 1), (100,), (2, 1, 90, 100), (3, 1, 1, 1, 1)]:
        y = np.asarray(rng.standard_normal(shape, "float32"))
        for got, wanted in [
            (ops.subtract(y, x), y - x),
            (ops.maximum(x, y), np.where(x < y, y, x)),
            (ops.minimum(x, y), np.where(x > y, y, x)),
            (ops.where(x > 0, y, x), np.where(x > 0, y, x)),
            (ops.where(y > 0, x, y), np.where(y > 0, x, y)),
        ]:
            assert np.array_equal(got, wanted, equal_nan=True), shape
    assert np.isnan(ops.maximum(x, NAN)).all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float64", "complex64", "complex128"])
def test_where_of_every_width(dtype):
    rng = np.random.default_rng(1)
    mask, (a, b) = rng.random(5000) < 0.5, rng.integers(-1, 2, (2, 5000)).astype(opreg.as_dtype(dtype))
    assert ops.where(mask, a, b).tolist() == [p if m else q for m, p, q in zip(mask, a.tolist(), b.tolist())]


@pytest.mark.parametrize("bounds", [(-1, 2), (2, -1), (-INF, 0.5), (-INF, INF)])
def test_clip_floats(bounds):
    low, high = bounds
    np.testing.assert_array_equal(ops.clip(FLOATS, min=low, max=high), [min(max(x, low), high) for x in FLOATS])


def test_clip_integers_exactly():
    x = np.array([-(2**63), 2**60, 2**60 + 2, 2**63 - 1])
    assert ops.clip(x, min=-INF, max=2**60 + 1).tolist() == [-(2**63), 2**60, 2**60 + 1, 2**60 + 1]
    assert ops.clip(np.array([0, 2**64 - 1], "uint64"), min=-5, max=2**64 - 2).tolist() == [0, 2**64 - 2]
    assert ops.clip(np.array([-128, -2, 127], "int8"), min=-1.5, max=1e9).tolist() == [-1, -1, 127]
    data, low = opreg.input("x", (4,), "int64"), opreg.input("low", (), "int64")
    graph = opreg.Graph([data, low], {"y": ops.clip(data, min=low, max=INF)})
    assert graph.run({"x": x, "low": np.array(2**60 + 1)})["y"].tolist() == [2**60 + 1] * 2 + x[2:].tolist()


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int4", -8, 7),
        ("uint8", 0, 255),
        ("int32", -(2**31), 2**31 - 1),
        ("int64", -(2**63), 2**63 - 1),
        ("uint64", 0, 2**64 - 1),
    ],
)
def test_floats_truncate_and_saturate(source, dtype, low, high):
    with np.errstate(over="ignore"):
        x = np.array([NAN, -INF, INF, -1e30, -1.75, -0.5, 2.5, 255.5, 256, 2**31, 2**63, 2.0**64]).astype(
            opreg.as_dtype(source)
        )
    wanted = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.astype("float64").tolist()]
    assert ops.astype(x, dtype=dtype).tolist() == wanted
    assert [ops.astype(v[None], dtype=dtype).item() for v in x] == wanted


def test_other_casts():
    assert ops.astype(FLOATS, dtype="bool").tolist() == [bool(x) for x in FLOATS.tolist()]
    assert ops.astype(np.array([-1, 300]), dtype="uint8").tolist() == [255, 44]
    assert ops.astype(np.array([1.5, -3], BFLOAT16), dtype="float8_e5m2").tolist() == [1.5, -3]
    assert ops.reinterpret(np.array([1, -2], BFLOAT16), dtype="uint16").tolist() == [0x3F80, 0xC000]


@pytest.mark.parametrize("shape", [(), (2, 1), (2, 2)])
def test_a_power_of_a_half_is_no_root_at_the_edges(shape):
    result = ops.power(np.float32([[-np.inf, -0.0]] * 2), np.full(shape, 0.5, "float32"))
    assert result.tobytes() == np.float32([[math.pow(-math.inf, 0.5), math.pow(-0.0, 0.5)]] * 2).tobytes()
