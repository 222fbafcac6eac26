"""Shapes that a model computes stay exact on their way through arithmetic."""

import itertools

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim, TensorType

n, m = Dim("n"), Dim("m")


def vector(*contents, dtype="int64"):
    return TensorType((len(contents),), dtype, contents)


def assert_holds(op, operands, **attrs):
    """Require that the rule knows every element, and that each is what a run gives."""
    contents = op.infer(*operands, **attrs).contents
    assert None not in contents
    for sizes in ({"n": a, "m": b} for a, b in itertools.product(range(9), (0, 1, 4))):
        arrays = [
            np.array([opreg.evaluate_dim(entry, sizes) for entry in operand.contents], operand.dtype).reshape(
                operand.shape
            )
            for operand in operands
        ]
        assert [opreg.evaluate_dim(entry, sizes) for entry in contents] == op(*arrays, **attrs).ravel().tolist()


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "floor_divide", "mod", "floor_mod", "maximum", "minimum"]
)
def test_arithmetic(name):
    assert_holds(opreg.get_op(name), [TensorType((4, 1), "int64", [n, n - 5, -n, -7]), vector(3, -2, m + 1)])


@pytest.mark.parametrize("op", [ops.negative, ops.abs, ops.sign, ops.square, ops.floor, ops.nn.relu])
def test_unary(op):
    assert_holds(op, [vector(n, n - m, -3)])


@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
def test_comparisons(name):
    op = opreg.get_op(name)
    assert_holds(op, [vector(n, n, n + 1, 3), vector(-1, n, n, 4)])
    assert op.infer(vector(n), vector(3)).contents is None


@pytest.mark.parametrize("op", [ops.logical_and, ops.logical_or, ops.logical_xor])
def test_logic(op):
    assert_holds(op, [vector(0, 0, 1, 1, dtype=bool), vector(0, 1, 0, 1, dtype=bool)])


@pytest.mark.parametrize("op", [ops.sum, ops.prod, ops.max, ops.min])
@pytest.mark.parametrize("attrs", [{}, {"axis": 0}, {"axis": 0, "exclude": True, "keepdims": True}, {"axis": ()}])
def test_reductions(op, attrs):
    assert_holds(op, [TensorType((2, 2), "int64", [n, 3, m - 2, n])], **attrs)


def test_other_ops():
    assert_holds(ops.power, [vector(n, 2), vector(2, 10)])
    assert_holds(ops.clip, [vector(n, n - 4)], min=-1, max=5)
    assert_holds(ops.astype, [vector(n, -1)], dtype="int32")
    assert_holds(ops.astype, [vector(n + 1, 0)], dtype="bool")
    assert_holds(ops.logical_not, [vector(0, 1, dtype=bool)])
    assert_holds(ops.all, [vector(0, 1, dtype=bool)])
    assert_holds(ops.any, [vector(0, 1, dtype=bool)])


def test_where_needs_only_the_side_that_it_takes():
    chosen = ops.where.infer(vector(1, 0, None, None, dtype=bool), vector(n, None, m, 1), vector(None, m, m, 2))
    assert chosen.contents == (n, m, m, None)


def test_contents_that_may_wrap_or_divide_by_zero_are_dropped():
    assert ops.astype.infer(vector(n, 300), dtype="uint8").contents is None
    assert ops.multiply.infer(vector(2**62), vector(4)).contents is None
    assert ops.divide.infer(vector(n), vector(0)).contents is None
    assert ops.bitwise_not.infer(vector(n)).contents is None
    assert ops.bitwise_and.infer(vector(n), vector(1)).contents is None
