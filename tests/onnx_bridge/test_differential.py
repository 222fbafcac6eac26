"""Nodes with drawn attributes and opsets give what onnxruntime gives, with constant and with computed operands."""

import numpy as np
import pytest

import opreg_onnx
from support.arrays import pick
from support.draws import seeds
from support.onnx_models import check_node, one_node

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def tensor(rng, least=1, dtype="float32", rank=None):
    return rng.uniform(-4, 4, rng.integers(least, 6, rank or rng.integers(1, 5))).astype(dtype)


def some_axes(rng, rank, negative=True, least=1):
    axes = rng.permutation(rank)[: rng.integers(least, rank + 1)]
    return axes - rank * rng.integers(0, 1 + negative, len(axes))


def maybe_constant(rng, count):
    return pick(rng, (), range(1, count), [at for at in range(1, count) if rng.random() < 0.5])


@seeds(10, 40)
def test_pad(seed):
    rng = np.random.default_rng(seed)
    opset = pick(rng, 7, 10, 11, 13, 18, 19, 21)
    mode = pick(rng, "constant", "reflect", "edge", *["wrap"] * (opset >= 19))
    x = tensor(rng, least=4, dtype="float32" if opset < 11 else pick(rng, "float32", "int32", "float64"))
    axes = some_axes(rng, x.ndim) if opset >= 18 and rng.random() < 0.6 else None
    pads = rng.integers(-1, 4 if mode in ("constant", "edge") else 3, 2 * (x.ndim if axes is None else len(axes)))
    if opset < 11:
        check_node("Pad", [x], opset, pads=pads.tolist(), mode=mode, value=pick(rng, None, 1.5))
    else:
        inputs = [x, pads, pick(rng, None, np.array(3, x.dtype)), axes][: 3 + (opset >= 18)]
        check_node("Pad", inputs, opset, constant=maybe_constant(rng, 4), mode=mode)


@seeds(25, 100)
def test_slice(seed):
    rng = np.random.default_rng(seed)
    opset, x = pick(rng, 7, 9, 10, 11, 13, 21), tensor(rng, least=0)
    axes = pick(rng, None, some_axes(rng, x.ndim, opset >= 11))
    count = x.ndim if axes is None else len(axes)
    starts = np.array([pick(rng, *range(-7, 8), 2**63 - 1, -(2**63)) for _ in range(count)])
    ends = np.array([pick(rng, *range(-7, 8), 10**9, -(2**63), -(10**9)) for _ in range(count)])
    if opset < 10:
        check_node("Slice", [x], opset, starts=starts, ends=ends, axes=axes)
    else:
        steps = pick(rng, None, rng.choice([-3, -2, -1, -1, 1, 2, 3], count))
        check_node("Slice", [x, starts, ends, axes, steps], opset, constant=maybe_constant(rng, 5))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@seeds(4, 15)
def test_softmax(op, seed):
    rng = np.random.default_rng(seed)
    opset, x = pick(rng, 7, 10, 11, 12, 13, 21), tensor(rng, rank=rng.integers(2, 5))
    check_node(op, [x], opset, axis=pick(rng, None, *range(-x.ndim * (opset >= 11), x.ndim)))


@pytest.mark.parametrize("kind", REDUCTIONS)
@seeds(4, 12)
def test_reduction(kind, seed):
    rng = np.random.default_rng([seed, REDUCTIONS.index(kind)])
    opset, keepdims = pick(rng, 7, 11, 12, 13, 17, 18, 20), pick(rng, None, 0, 1)
    x = tensor(rng, dtype="float32" if "Log" in kind or kind == "Prod" else pick(rng, "float32", "float32", "int32"))
    x = {"LogSum": np.abs(x), "Prod": x / 3}.get(kind, x)
    if opset < (13 if kind == "Sum" else 18):
        axes = pick(rng, None, some_axes(rng, x.ndim, opset >= 11))
        check_node(f"Reduce{kind}", [x], opset, axes=axes, keepdims=keepdims)
    else:
        inputs, noop = [x, pick(rng, None, some_axes(rng, x.ndim, least=0))], pick(rng, None, 1)
        constant = maybe_constant(rng, 2)
        check_node(f"Reduce{kind}", inputs, opset, constant=constant, keepdims=keepdims, noop_with_empty_axes=noop)


X = np.random.default_rng(0).uniform(-3, 3, (2, 4, 6)).astype("float32")
WHOLE = (X * 3).astype("int32")
ints = np.array


@pytest.mark.parametrize(
    ("op", "inputs", "opset", "options"),
    [
        ("ArgMax", [WHOLE], 12, {"axis": -1, "select_last_index": 1, "keepdims": 0}),
        ("ArgMin", [X], 7, {}),
        ("Clip", [X], 7, {"min": -1.0}),
        ("Clip", [ints([2**62 + 1, 5]), None, ints(2**62 - 1)], 13, {}),
        ("Compress", [X, ints([True, False, True])], 9, {"axis": 1}),
        ("CumSum", [X, ints(-2)], 11, {"exclusive": 1, "reverse": 1}),
        ("DepthToSpace", [X.reshape(1, 8, 2, 3)], 7, {"blocksize": 2}),
        ("Expand", [X[:, :1], ints([3, 1, 5, 1])], 8, {}),
        ("Flatten", [X], 9, {"axis": 3}),
        ("Gemm", [X[0], X[1], X[0, 0]], 7, {"transA": 1, "alpha": 0.5, "beta": 2.0}),
        ("HannWindow", [ints(1)], 17, {}),
        ("IsInf", [ints([np.inf, -np.inf, np.nan, 1], "float32")], 10, {"detect_positive": 0}),
        ("Max", [X, X[0], X[0, 0]], 8, {}),
        ("Mean", [X, X[0], X[0, 0]], 8, {}),
        ("OneHot", [WHOLE[0].astype("int64"), ints(5), ints([2, 7], "float32")], 11, {"axis": 1}),
        ("Pow", [X, WHOLE % 3], 12, {}),
        ("Pow", [abs(WHOLE), ints(1.5, "float32")], 15, {}),
        ("PRelu", [X, X[0, :, :1]], 7, {}),
        ("Range", [ints(5, "float32"), ints(-1, "float32"), ints(-0.75, "float32")], 11, {}),
        ("Reshape", [X, ints([0, -1, 2])], 7, {}),
        ("Scatter", [X[0], ints([[1, 0, 3]]), X[1, :1, :3]], 9, {"axis": 1}),
        ("Shape", [X], 15, {"start": -9, "end": -1}),
        ("Split", [X], 7, {"axis": 2, "split": [1, 0, 5], "outputs": 3}),
        ("Split", [X, ints([3, 1])], 13, {"axis": -2, "outputs": 2}),
        ("Split", [X], 18, {"axis": 1, "num_outputs": 2, "outputs": 2}),
        ("Squeeze", [X[:1, :, :1]], 7, {}),
        ("Squeeze", [X[:1, :, :1]], 11, {"axes": [-1]}),
        ("Tile", [X, ints([2, 0, 1])], 7, {}),
        ("TopK", [X], 7, {"k": 2, "axis": 1, "outputs": 2}),
        ("TopK", [X, ints([0])], 10, {"outputs": 2}),
        ("TopK", [WHOLE, ints([4])], 11, {"largest": 0, "outputs": 2}),
        ("Unique", [WHOLE.astype("float32")], 11, {"sorted": 0, "outputs": 4}),
        ("Unsqueeze", [X], 11, {"axes": [-1, 0]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_versions_and_corners_that_the_node_suite_lacks(op, inputs, opset, options):
    for constant in ((), range(1, len(inputs))):
        check_node(op, inputs, opset, constant=constant, **options)


@pytest.mark.parametrize("axes", [[], [1], [0, -1]])
def test_reduction_axes_of_unknown_length(axes):
    graph = opreg_onnx.from_onnx(one_node("ReduceSum", [X, ints([0])], 13, symbolic=True, keepdims=0)[0])
    result = graph.run({"x0": X, "x1": ints(axes, "int64")})["y0"]
    np.testing.assert_allclose(result, X.sum(tuple(axes) or None), rtol=1e-4)


def test_negative_one_hot_index_marks_nothing_before_opset_11():
    model, feeds = one_node("OneHot", [ints([-1, 1]), ints(2), ints([0, 1])], 9)
    assert opreg_onnx.from_onnx(model).run(feeds)["y0"].tolist() == [[0, 0], [0, 1]]
