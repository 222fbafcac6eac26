"""Reductions and scans, against loops over Python numbers."""

import itertools
import math
import operator
import statistics
from fractions import Fraction

import numpy as np
import pytest

import opreg
import opreg_ops as ops

RNG = np.random.default_rng(0)
AXES = [axes for count in range(5) for axes in itertools.combinations(range(4), count)]
LOOPS = {
    "sum": math.fsum,
    "prod": math.prod,
    "max": max,
    "min": min,
    "mean": statistics.fmean,
    "variance": statistics.pvariance,
    "std": statistics.pstdev,
    "median": statistics.median_low,
    "argmax": lambda row: row.index(max(row)),
    "argmin": lambda row: row.index(min(row)),
}


def by_loop(function, x, axes, keepdims=False):
    rows = {}
    for index in np.ndindex(x.shape):
        rows.setdefault(tuple(i for axis, i in enumerate(index) if axis not in axes), []).append(x[index].item())
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    return np.reshape([function(row) for row in rows.values()], shape)


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (3, 1, 0, 2)])
def test_every_set_of_axes(name, order):
    x = (RNG.integers(2, 9, (2, 3, 1 + 2 * order[1] % 3, 4)) / 4).astype("float32").transpose(order)
    for axes, keepdims in itertools.product(AXES, (False, True)):
        wanted = by_loop(LOOPS[name], x, axes, keepdims)
        others = [axis for axis in range(4) if axis not in axes]
        for attrs in ({"axis": [axis - 4 for axis in reversed(axes)]}, {"axis": others, "exclude": True}):
            got = opreg.get_op(name)(x, keepdims=keepdims, **attrs)
            got = got[0] if isinstance(got, tuple) else got
            assert got.shape == wanted.shape
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("axes", AXES)
def test_options(axes):
    x = RNG.integers(0, 3, (2, 3, 2, 4))
    assert ops.all(x > 0, axis=axes).tolist() == by_loop(all, x, axes).tolist()
    assert (
        ops.any(x > 1, axis=axes).tolist() == ops.sum(x > 1, axis=axes).tolist() == by_loop(any, x > 1, axes).tolist()
    )
    last = by_loop(lambda row: max(i for i, v in enumerate(row) if v == min(row)), x, axes)
    assert ops.argmin(x, axis=axes, select_last_index=True).tolist() == last.tolist()
    unbiased = by_loop(statistics.variance if axes else lambda row: math.nan, x, axes)
    np.testing.assert_allclose(ops.variance(x * 1.0, axis=axes, unbiased=True), unbiased)


@pytest.mark.parametrize("shape", [(1_000_003,), (300_007, 3), (3, 300_007), (700, 2, 600)])
def test_long_float32_sums_do_not_drift(shape):
    x = np.full(shape, 0.1, "float32")
    axes = [axis for axis, size in enumerate(shape) if size > 3]
    np.testing.assert_allclose(ops.mean(x, axis=axes), 0.1, rtol=5e-6)
    x += RNG.random(shape, "float32") + 1000
    np.testing.assert_allclose(ops.variance(x, axis=axes), x.astype("float64").var(tuple(axes)), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(dtype):
    x = np.ones((4096, 2), opreg.as_dtype(dtype))
    assert ops.sum(x, axis=0).tolist() == ops.cumsum(x, axis=0)[-1].tolist() == [4096, 4096]
    assert ops.mean(x * x.dtype.type(512)).item() == 512


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_integers(dtype):
    info = np.iinfo(dtype)
    x = RNG.integers(info.min, info.max, (20, 7), dtype, endpoint=True)
    x[0], x[1] = info.min, info.max
    assert ops.mean(x, axis=1).tolist() == [int(Fraction(sum(row), 7)) for row in x.tolist()]
    for op, function in [(ops.sum, sum), (ops.prod, math.prod)]:
        assert op(x, axis=1).tolist() == [(function(row) - info.min) % 2**info.bits + info.min for row in x.tolist()]


def test_nan_spreads():
    x = np.array([1, math.nan, 3, math.nan, -2], "float32")
    assert all(np.isnan(op(x)) for op in (ops.max, ops.min, ops.sum, ops.median, ops.std))
    assert ops.argmax(x) == ops.argmin(x) == ops.median(x, axis=0)[1] == 1
    assert ops.argmax(x, select_last_index=True) == 3


def test_median_counts_ties_in_order():
    value, index = ops.median(np.array([1, 1, 1, 1, 0]), axis=0)
    assert (value, index) == (1, 1)


def test_no_elements():
    x = np.zeros((2, 0), "float32")
    got = [op(x, axis=1)[0] for op in (ops.sum, ops.prod, ops.max, ops.min, ops.mean, ops.variance)]
    np.testing.assert_array_equal(got, [0, 1, -math.inf, math.inf, math.nan, math.nan])
    assert (ops.max(x.astype("int8")), ops.min(x.astype("int8")), ops.all(x > 0), ops.any(x > 0)) == (-128, 127, 1, 0)
    assert ops.mean(x.astype("int8"), axis=0).shape == ops.argmax(x, axis=0).shape == (0,)
    for op in (ops.argmax, ops.median, ops.mean):
        with pytest.raises(opreg.OpregError, match="element"):
            op(x.astype("int8"), axis=1)


@pytest.mark.parametrize(
    ("attrs", "message"), [({"axis": 2}, "out of range"), ({"axis": (1, -1)}, "twice"), ({"exclude": True}, "is None")]
)
def test_bad_axes(attrs, message):
    with pytest.raises(opreg.OpregError, match=message):
        ops.sum(np.ones((2, 3)), **attrs)


def test_axes_from_the_graph_keep_the_rank():
    x, axes = opreg.input("x", ("n", 1, 3)), opreg.input("axes", (1,), "int64")
    kept, dropped = ops.sum(x, axis=axes, keepdims=True), ops.max(x, axis=axes)
    assert (kept.type.rank, kept.type.shape[1], dropped.type.rank) == (3, 1, 2)
    got = opreg.Graph([x, axes], {"a": kept, "b": dropped}).run({"x": np.ones((2, 1, 3), "f"), "axes": np.array([-1])})
    assert (got["a"].tolist(), got["b"].tolist()) == ([[[3]], [[3]]], [[1], [1]])


@pytest.mark.parametrize(("op", "combine", "first"), [(ops.cumsum, operator.add, 0), (ops.cumprod, operator.mul, 1)])
@pytest.mark.parametrize("exclusive", [False, True])
def test_scans(op, combine, first, exclusive):
    def scanned(row):
        running = list(itertools.accumulate(row, combine, initial=first))
        return running[:-1] if exclusive else running[1:]

    x = np.array([[1.5, -2.75, 3], [math.inf, 2, 0.5]])
    assert op(x, exclusive=exclusive).tolist() == scanned(x.ravel().tolist())
    assert op(x, axis=-2, exclusive=exclusive).T.tolist() == [scanned(row) for row in x.T.tolist()]
    assert op(x[0], axis=0, dtype="int8", exclusive=exclusive).tolist() == scanned([1, -2, 3])
    assert op(x[0] > 0, dtype="int32", exclusive=exclusive).tolist() == scanned([1, 0, 1])


@pytest.mark.parametrize(("shape", "axes"), [((), (0, 1, 2)), ((4,), (0, 1)), ((3, 1), (0, 2)), ((2, 3, 4), ())])
def test_collapse_sum(shape, axes):
    x = RNG.integers(-9, 9, (2, 3, 4))
    wanted = by_loop(sum, x, axes).reshape(shape).tolist()
    assert ops.collapse_sum_to(x, shape=shape).tolist() == ops.collapse_sum_like(x, np.zeros(shape)).tolist() == wanted
    with pytest.raises(opreg.ShapeError, match="must broadcast"):
        ops.collapse_sum_to(x, shape=(*shape, 5))
