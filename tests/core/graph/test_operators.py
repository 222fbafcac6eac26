"""A value's operators and indexing, against NumPy's."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

import opreg
import opreg_ops as ops
from support.draws import draws

A, B = np.int64([[0, 5, -3], [2, 0, 7]]), np.int64([1, 5, 2])
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.floordiv, operator.mod, operator.pow, operator.and_, operator.or_, operator.xor]


def result(function, *data):
    inputs = [opreg.input(f"x{i}", [f"n{size}" for size in x.shape], x.dtype) for i, x in enumerate(data)]
    return opreg.Graph(inputs, [function(*inputs)])(*data)[0]


@pytest.mark.parametrize("apply", [*COMPARISONS, *ARITHMETIC, operator.lshift, operator.rshift])
@pytest.mark.parametrize("form", ["values", "array right", "array left", "scalar right", "NumPy scalar left", "dims"])
def test_operators_agree_with_numpy(apply, form):
    function = {
        "values": apply,
        "array right": lambda a, b: apply(a, B),
        "array left": lambda a, b: apply(A, b),
        "scalar right": lambda a, b: apply(a, 2),
        "NumPy scalar left": lambda a, b: apply(np.int64(5), b),
        "dims": lambda a, b: apply(a, a.shape[0]) ^ apply(a.shape[0], b),
    }[form]
    np.testing.assert_array_equal(result(function, A, B), function(A, B), strict=True)


def test_a_comparison_selects():
    assert result(lambda ids: ops.where(ids == 0, -1, ids), np.int64([0, 5, 0])).tolist() == [-1, 5, -1]
    assert result(lambda x: ~(x > 0) & (x != -3) | (x == 7), A).tolist() == [[True, False, False], [False, True, True]]


def test_a_dim_takes_the_dtype_of_a_tensor_unless_it_could_wrap():
    np.testing.assert_array_equal(result(lambda x: x / x.shape[0], np.float16([2, 6])), np.float16([1, 3]), strict=True)
    assert result(lambda x: ops.take(x, x.shape[0] - 1), np.float32([2, 6])) == 6
    with pytest.raises(opreg.DTypeError, match="int8"):
        result(lambda x: x < x.shape[0], np.zeros(200, "int8"))
    with pytest.raises(opreg.DTypeError, match="int32"):
        result(lambda x: x < x.shape[0] * 2**31, np.zeros(2, "int32"))


def test_a_comparison_is_never_a_python_bool():
    x, y = opreg.input("x", (2,)), opreg.input("y", (2,))
    for question in (lambda: bool(x == y), lambda: bool(x != 0), lambda: x in [y]):
        with pytest.raises(opreg.UndecidedError, match="use `is`"):
            question()
    for attempt in (list, len, float, lambda value: 1 in value):
        with pytest.raises(TypeError):
            attempt(x)
    assert x not in (None, "x") and {x: 1, y: 2}[y] == 2 and x not in {y}


@settings(max_examples=draws(40, 400))
@given(arrays.basic_indices((3, 1, 4), allow_newaxis=True))
def test_indexing_agrees_with_numpy(key):
    data = np.arange(12).reshape(3, 1, 4)
    np.testing.assert_array_equal(result(lambda x: x[key], data), data[key], strict=True)
    assert opreg.input("x", data.shape)[key].shape == data[key].shape


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_refused(index):
    with pytest.raises(IndexError, match="out of range"):
        opreg.input("x", (3,))[index]
    with pytest.raises(opreg.ShapeError):
        result(lambda x: x[index], B)


def test_methods_agree_with_numpy_and_keep_symbolic_sizes():
    def function(x):
        return abs(x.T.reshape(np.array([-1, 1])).astype("float32").transpose(1, 0))

    np.testing.assert_array_equal(result(function, A), function(A), strict=True)
    h, w = opreg.Dim("h") - 2, opreg.Dim("w") - 2
    assert opreg.input("x", (h * w,)).reshape(h, w).shape == (h, w)


def test_nodes_and_values_are_frozen():
    y = ops.reshape(opreg.input("x", (2,)), shape=opreg.input("s", (1,), "int64"))
    for holder, name in ((y, "data"), (y, "producer"), (y.producer, "op"), (y.producer, "attrs")):
        with pytest.raises(AttributeError):
            setattr(holder, name, None)
    with pytest.raises(TypeError):
        y.producer.late["shape"] = y


def test_an_op_without_tensors_makes_a_node_for_a_symbolic_size():
    assert result(lambda x: ops.arange(start=0, end=x.shape[0]), B).tolist() == [0, 1, 2]
    assert result(lambda x: ops.ones(shape=["n3", 1], dtype="int8"), B).tolist() == [[1], [1], [1]]


@pytest.mark.parametrize("index", [-6, -5, -4, -3, 2, 3])
def test_an_index_past_a_symbolic_size_fails_in_the_run(index):
    with pytest.raises(opreg.OpregError):
        result(lambda x: x[index], np.float32([1, 2]))


def test_a_dim_that_may_be_negative_does_not_wrap_to_an_unsigned_dtype():
    assert result(lambda x: x > x.shape[0], np.uint32([1, 7])).tolist() == [False, True]
    with pytest.raises(opreg.DTypeError):
        result(lambda x: x > x.shape[0] - 5, np.uint32([1, 7]))
