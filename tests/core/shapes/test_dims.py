"""Dim algebra against Python's integers."""

import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import opreg
from opreg import Dim, TensorType, evaluate_dim, prove_eq, prove_le, rules
from opreg.shapes.ranges import bounds_where
from opreg.shapes.remainders import rounding_spelled_out
from support.draws import draws

n, m, h = Dim("n"), Dim("m"), Dim("h")

# Each pair is a function on dims and the same function on integers.
FUNCTIONS = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
FUNCTIONS += [(opreg.dim_min, min), (opreg.dim_max, max), (opreg.dim_or, lambda a, b: a or b)]
FUNCTIONS += [(opreg.ceil_div, lambda a, b: -(-a // b))]

trees = st.recursive(
    st.sampled_from(["n", "m", "h"]) | st.integers(-6, 9),
    lambda inner: st.tuples(st.sampled_from(FUNCTIONS), inner, inner | st.integers(1, 8)),
    max_leaves=8,
)
sizes = st.fixed_dictionaries({name: st.sampled_from([0, 1, 2, 3]) | st.integers(0, 70) for name in "nmh"})


def build(tree, leaves, side):
    if isinstance(tree, tuple):
        return tree[0][side](build(tree[1], leaves, side), build(tree[2], leaves, side))
    return leaves.get(tree, tree)


def both(tree, values, dims=None):
    try:
        number = build(tree, values, 1)
    except ZeroDivisionError:
        assume(False)
    return build(tree, dims or {"n": n, "m": m, "h": h}, 0), number


@settings(max_examples=draws(300, 1500))
@given(trees, sizes)
def test_arithmetic_agrees_with_integers(tree, values):
    dim, number = both(tree, values)
    assert evaluate_dim(dim, values) == number
    assert opreg.parse_dim(str(dim)) == dim
    assert pickle.loads(pickle.dumps(dim)) == dim


@settings(max_examples=draws(200, 1000))
@given(trees, trees, sizes)
def test_proofs_are_sound(left, right, values):
    (a, x), (b, y) = both(left, values), both(right, values)
    assert prove_le(a, b) in (None, x <= y)
    assert prove_eq(a, b) in (None, x == y)


@st.composite
def bounded_dims(draw):
    """Draw sizes, and dims with bounds that they keep to."""
    values, slack = draw(sizes), st.sampled_from([0, 0, 1, 2, 5, 100])
    highs = {name: draw(st.none() | slack.map(size.__add__)) for name, size in values.items()}
    return values, {name: Dim(name, min=max(size - draw(slack), 0), max=highs[name]) for name, size in values.items()}


@settings(max_examples=draws(150, 1000))
@given(trees, trees, bounded_dims())
def test_arithmetic_and_proofs_with_bounds_agree_with_integers(left, right, drawn):
    values, dims = drawn
    (a, x), (b, y) = both(left, values, dims), both(right, values, dims)
    assert (evaluate_dim(a, values), evaluate_dim(b, values)) == (x, y)
    assert prove_le(a, b) in (None, x <= y)
    assert prove_eq(a, b) in (None, x == y)
    if isinstance(a, Dim):
        assert (a.min is None or a.min <= x) and (a.max is None or x <= a.max)
        assert pickle.loads(pickle.dumps(a)).bounds == a.bounds


@settings(max_examples=draws(150, 1000))
@given(trees, sizes, st.integers(0, 3), st.integers(0, 3) | st.just(math.inf))
def test_bounds_that_follow_from_a_range_hold(tree, values, below, above):
    dim, number = both(tree, values)
    for name, (low, high) in bounds_where(dim, number - below, number + above):
        assert low <= values[name] and (high is None or values[name] <= high)


@settings(max_examples=draws(80, 800))
@given(trees, sizes, st.integers(-3, 3), st.integers(-8, 8), st.integers(-3, 9), st.integers(2, 8))
def test_spelling_out_a_rounding_keeps_the_value(tree, values, times, factor, offset, divisor):
    dim, number = both(tree, values)
    rounded, expected = (x + times * ((offset + factor * (x % (2 * divisor))) % divisor) for x in (dim, number))
    assert evaluate_dim(rounding_spelled_out(rounded), values) == expected


def test_bounds_decide_what_is_open_without_them():
    side = Dim("h", min=4, max=64)
    assert (side.min, side.max, h.max, (side // 4 - 1).min, (2 * side + n).bounds) == (4, 64, None, 0, {"h": (4, 64)})
    assert (opreg.dim_or(side // 4, 2), opreg.dim_min(side, 100), side % 65) == (h // 4, h, h)
    assert (prove_le(4, side), prove_le(4, h), prove_eq(Dim("h", min=3, max=3), 3)) == (True, None, True)
    assert prove_eq(h + (7 - h % 7) % 7, 7 * opreg.ceil_div(h, 7))


def test_a_proof_does_not_carry_over_to_a_dim_of_the_same_name():
    sizes = [Dim("k", min=8), Dim("k"), Dim("k", max=7), Dim("k", min=8)]
    assert [prove_le(4, size // 2) for size in sizes] == [True, None, False, True]


def test_bounds_are_read_from_text():
    assert opreg.parse_dim('h:4..64 + "a b":2.. * n:..9').bounds == {"h": (4, 64), "a b": (2, None), "n": (0, 9)}
    with pytest.raises(opreg.FormatError, match=r"a range after the colon, such as 1\.\.64"):
        opreg.parse_dim("h:4")


@pytest.mark.parametrize("bounds", [{"min": -1}, {"min": 1.0}, {"max": True}, {"min": 3, "max": 2}, {"max": m}])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(opreg.OpregError, match="the dim 'n'"):
        Dim("n", **bounds)


@given(st.integers(0, 3), st.integers(0, 3))
def test_broadcast_agrees_with_numpy(a, b):
    assume(a == b or 1 in (a, b))
    [dim] = rules.broadcast_shapes((n,), (m,))
    assert (evaluate_dim(dim, {"n": a, "m": b}),) == np.broadcast_shapes((a,), (b,))


ends = st.none() | st.integers(-9, 9) | st.sampled_from([10**9, 2**63 - 1, -(2**63)])


@settings(max_examples=draws(80, 400))
@given(st.integers(0, 7), ends, ends, st.sampled_from([1, 2, 3, -1, -2]))
def test_slice_length_agrees_with_range(size, start, stop, step):
    assert evaluate_dim(rules.slice_length(n, start, stop, step), {"n": size}) == len(range(size)[start:stop:step])


@settings(max_examples=draws(80, 400))
@given(*[st.integers(1, 4)] * 3, st.integers(1, 12), st.integers(0, 2), st.integers(0, 2), st.booleans())
def test_window_count_agrees_with_a_loop(kernel, stride, dilation, size, before, after, ceil_mode):
    extent, padded = dilation * (kernel - 1) + 1, size + before + after
    assume(extent <= padded and max(before, after) < extent)
    starts = list(range(0, padded - extent + 1, stride))
    if ceil_mode and starts[-1] + extent < padded and starts[-1] + stride < size + before:
        starts.append(starts[-1] + stride)
    count = rules.window_count(n, kernel, stride, dilation, before, after, ceil_mode)
    assert evaluate_dim(count, {"n": size}) == len(starts)


def test_normal_form():
    assert type((n + 4) - n) is int
    assert n + m == m + n
    assert (n + 1) * (n - 1) == n * n - 1
    assert (((h + 1) // 2 + 1) // 2 + 1) // 2 == (h + 7) // 8
    assert (n * m * 12) // (m * 4) == 3 * n
    assert (n * m + m) // (n + 1) == m
    assert (4 * n + 3) % 2 == 1
    assert np.int64(2) * n == n + n


def test_proofs_have_three_answers():
    assert (prove_eq(n, n), prove_eq(2 * n, 1), prove_eq(n, m)) == (True, False, None)
    assert (prove_le(opreg.dim_min(n, m), n), prove_le(n + 1, n // 2), prove_le(1, n)) == (True, False, None)
    assert n >= 0
    for question in (lambda: n < 3, lambda: bool(n), lambda: int(n), lambda: range(n)):
        with pytest.raises(opreg.UndecidedError):
            question()


def test_evaluate_needs_every_name():
    assert evaluate_dim(n + m, {"n": 2}) is None
    assert evaluate_dim(5, {}) == 5


@pytest.mark.parametrize("name", ["batch size", "n+1", "or", "min", '"', "a\nb", "3", "größe", "p2o.Dim.0", "\\"])
def test_any_name_prints_and_parses(name):
    dim = 2 * Dim(name) + 1
    assert opreg.parse_dim(str(dim)) == dim
    assert evaluate_dim(dim, {name: 3}) == 7


@settings(max_examples=draws(200, 1000))
@given(
    st.lists(
        st.sampled_from([*'nm0129+-*%(),"\\ ?.', ":", "//", "min(", "max(", "broadcast(", " or ", "²"]), max_size=12
    )
)
def test_parser_gives_a_dim_or_an_error(tokens):
    try:
        dim = opreg.parse_dim("".join(tokens))
    except opreg.OpregError:
        return
    assert opreg.parse_dim(str(dim)) == dim


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "n" + ")" * 5000,
        "*".join(f"(a{i}+b{i})" for i in range(40)),
        "9" * 5000,
        "*".join(["9" * 1000] * 50),
        "n" + "//m" * 500,
        "+".join(f"a{i}" for i in range(100_000)),
    ],
    ids=["nesting", "product", "number", "power", "quotients", "sum"],
)
def test_huge_expressions_are_refused(text):
    with pytest.raises((opreg.LimitError, opreg.FormatError)):
        opreg.parse_dim(text)


def test_tensor_type():
    given = TensorType(("n", np.int64(3)), np.float32)
    assert (given.shape, given.dtype) == ((n, 3), "float32")
    assert opreg.parse_type(str(given)) == given
    assert TensorType(None, "bfloat16").shape is None
    assert TensorType((2,), "int8", [n, 300]).contents is None
    for shape, dtype in [((-1,), "int8"), ((2.0,), "int8"), ((True,), "int8"), ("nm", "int8"), ((1,), "float23")]:
        with pytest.raises(opreg.OpregError):
            TensorType(shape, dtype)


def test_blocked_layout_moves_elements_as_its_name_says():
    plain = np.arange(2 * 6 * 3).reshape(2, 6, 3)
    layout = rules.Layout("WCN2c", "NCW")
    blocked = layout.pack(plain)
    for batch, channel, x in np.ndindex(plain.shape):
        assert blocked[x, channel // 2, batch, channel % 2] == plain[batch, channel, x]
    np.testing.assert_array_equal(layout.unpack(blocked), plain)


def test_sizes_that_differ_only_where_a_run_fails_or_not_at_all():
    n, m = Dim("n"), Dim("m")
    assert opreg.dim_broadcast(opreg.dim_min(n, 512), n) == opreg.dim_broadcast(opreg.dim_or(n, 96), n) == n
    assert opreg.dim_or(n * m, opreg.dim_min(n, m)) == n * m
    assert evaluate_dim(opreg.dim_broadcast(opreg.dim_min(n, m), n), {"n": 1, "m": 0}) == 0
    assert evaluate_dim(opreg.dim_or(n * m, n), {"n": 2, "m": 0}) == 2


@pytest.mark.parametrize("bound", [float("inf"), float("-inf"), Dim("inf"), -Dim("inf"), Dim("nan")])
def test_an_infinity_and_a_dim_of_that_name_stay_apart_in_json(bound):
    attrs = opreg.get_op("clip").attrs(min=bound, max=0)
    assert type(attrs).from_dict(attrs.to_dict()).min == bound


@pytest.mark.parametrize("function", [lambda n: 1 / n, lambda n: n / 2, lambda n: n**0.5, lambda n: n**-1])
def test_arithmetic_that_leaves_the_integers_names_the_way_out(function):
    with pytest.raises(opreg.ArgumentError, match="dim_as_value"):
        function(opreg.Dim("n"))
