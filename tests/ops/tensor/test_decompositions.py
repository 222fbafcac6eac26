"""Decompositions, taken down to primitives, against the computes at the values that drawn calls seldom hold."""

import gc
import itertools
import math
import tracemalloc
from functools import partial

import numpy as np
import pytest

import opreg
from opreg import passes
from support.draws import cases
from support.vectors import outputs

MAGNITUDES = [0, 1e-30, 1e-7, 1e-3, 0.3, 0.5, 0.9999, 1, 1.0001, 1.5, 2.5, 7, 11.5, 89, 6e4, 3e38, math.inf]
FLOAT_DTYPES = cases(["float32", "float16", "float64", "bfloat16"], 2)
INTEGER_DTYPES = cases(["int64", "uint8", "int8", "uint64", "int32"], 2)
STEPS = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-14}


def hard_floats(dtype):
    with np.errstate(over="ignore"):
        return np.array([math.nan, *MAGNITUDES, *(-float(x) for x in MAGNITUDES)]).astype(opreg.as_dtype(dtype))


def hard_integers(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([n for n in (low, low + 1, -7, -2, -1, 0, 1, 2, 7, high - 1, high) if n >= low], dtype)


def assert_primitives_agree(name, *arrays, late=None, atol=1e-37, **attrs):
    """Check a call, whose `late` fields are given as graph values."""
    op, late = opreg.get_op(name), late or {}
    feeds = {f"x{at}": array for at, array in enumerate(arrays)} | late
    inputs = {key: opreg.input(key, array.shape, array.dtype) for key, array in feeds.items()}
    result = op.node(*list(inputs.values())[: len(arrays)], **attrs, **{key: inputs[key] for key in late})
    graph = opreg.Graph(inputs.values(), result)
    # The tests of that namespace hold onnx.log1p to its own definition.
    lowered = passes.decompose(graph, keep=lambda node: "." in node.op.name)
    assert [node.op.name for node in lowered.nodes if not node.op.is_primitive and "." not in node.op.name] == []
    for got, wanted in zip(outputs(lowered(*feeds.values())), outputs(graph(*feeds.values())), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.name in STEPS:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), STEPS[got.dtype.name], atol=atol)
        else:
            np.testing.assert_array_equal(got, wanted)


EXACT = ["negative", "sign", "square", "ceil", "trunc", "isfinite", "isinf"]
COMPARISONS = ["not_equal", "greater", "greater_equal"]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", [*EXACT, "acos", "acosh", "asin", "atanh", "cosh", "sinh", "tan", "rsqrt", "sigmoid"])
def test_one_float(name, dtype):
    assert_primitives_agree(name, hard_floats(dtype))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", [*COMPARISONS, "floor_divide", "floor_mod", "atan2"])
def test_two_floats(name, dtype):
    assert_primitives_agree(name, hard_floats(dtype)[:, None], hard_floats(dtype))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_log_add_exp(dtype):
    # A result near 0 is a difference of numbers near log(2), and has their rounding error.
    assert_primitives_agree("log_add_exp", hard_floats(dtype)[:, None], hard_floats(dtype), atol=STEPS[dtype] / 8)


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_integers(dtype):
    x = hard_integers(dtype)
    for name in EXACT:
        assert_primitives_agree(name, x)
    for name in [*COMPARISONS, "floor_divide", "floor_mod"]:
        assert_primitives_agree(name, x[:, None], x[x != 0])
    assert_primitives_agree("matmul", x[:, None].repeat(3, 1), x[None].repeat(3, 0))


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_a_mean_of_integers_does_not_overflow(dtype):
    triples = np.stack(np.meshgrid(*[hard_integers(dtype)] * 3), -1)
    assert_primitives_agree("mean", triples, axis=-1)
    assert_primitives_agree("mean", triples, late={"axis": np.array([3])})


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
@pytest.mark.parametrize("bounds", [(-1000, 1000), (-math.inf, 2.9), (-2.9, math.inf), (5, 1)])
def test_bounds_of_clip_saturate(bounds, dtype):
    low, high = bounds
    assert_primitives_agree("clip", hard_integers(dtype), min=low, max=high)
    assert_primitives_agree("clip", hard_integers(dtype), late={"min": np.array(low), "max": np.array(high)})


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_orders_with_ties_and_nan(dtype):
    x = np.random.default_rng(0).choice(hard_floats(dtype), (12, 20))
    assert_primitives_agree("median", x, axis=1)
    for name, last in itertools.product(("argmax", "argmin"), (False, True)):
        assert_primitives_agree(name, x, axis=1, select_last_index=last)
    for descending in (False, True):
        assert_primitives_agree("sort", x, descending=descending)
        assert_primitives_agree("topk", x, k=15, largest=descending)
    assert_primitives_agree("topk", x, late={"k": np.array(0)})


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("stored", cases(["int8", "int32", "float8_e4m3fn", "uint16", "uint8"], 3))
def test_quantize_saturates(stored, dtype):
    assert_primitives_agree("quantize", hard_floats(dtype), np.array(0.2, dtype), np.int8(3), out_dtype=stored)


def test_collapse_over_sizes_that_only_a_run_knows():
    data, target = opreg.input("data", ("a", "b")), opreg.input("target", ("c", "d"))
    lowered = passes.decompose(opreg.Graph([data, target], opreg.get_op("collapse_sum_like")(data, target)))
    assert all(node.op.is_primitive for node in lowered.nodes)
    x = np.arange(6, dtype="float32").reshape(2, 3)
    for shape, wanted in [((2, 3), x.tolist()), ((1, 3), [[3, 5, 7]]), ((2, 1), [[3], [12]]), ((1, 1), [[15]])]:
        assert lowered(x, np.zeros(shape, "float32"))[0].tolist() == wanted


def test_a_composite_keeps_no_large_tensor_after_its_call():
    call = partial(opreg.get_op("sparse_to_dense"), np.array([5]), np.ones(1, "float32"))
    call(output_shape=(9,))
    tracemalloc.start()
    try:
        assert call(output_shape=(2**22,)).sum() == 1
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2**20


def test_std_along_an_axis_that_is_a_symbolic_size():
    x, ruler = opreg.input("x", (2, 3)), opreg.input("ruler", ("k",))
    result = opreg.get_op("std")(x, axis=opreg.get_op("shape_of")(ruler))
    assert result.ndim == 1
    data = np.array([[1, 2, 6], [0, 4, 4]], "float32")
    for axis in (0, 1):
        [got] = opreg.Graph([x, ruler], result)(data, np.zeros(axis, "float32"))
        np.testing.assert_allclose(got, data.std(axis), rtol=1e-6)
