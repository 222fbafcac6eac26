"""Matrix products and einsum, against onnxruntime and loops."""

import itertools
import math

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.arrays import floats
from support.onnx_models import assert_same, run_node

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2)), ((2, 0), (0, 3))]
)
def test_matmul(shapes):
    a, b = (floats(*shape, rng=RNG) for shape in shapes)
    assert_same([ops.matmul(a, b)], run_node("MatMul", a, b))


def test_matmul_dtypes():
    a, b = RNG.integers(0, 256, (3, 900), "uint8"), RNG.integers(-128, 128, (900, 2), "int8")
    exact = a.astype(object) @ b.astype(object)
    assert ops.matmul(a, b, out_dtype="int32").tolist() == exact.tolist()
    assert ops.nn.dense(a, b.T, out_dtype="int16").tolist() == ((exact + 2**15) % 2**16 - 2**15).tolist()
    assert ops.matmul(np.array([2**31 + 1]), np.array([2**31 + 1])).item() == (2**31 + 1) ** 2
    assert ops.matmul(np.array([1.9, 2.9]), np.array([3.9, -1.9]), out_dtype="int32").item() == 1
    ones = np.ones(1024, opreg.as_dtype("bfloat16"))
    assert ops.matmul(ones, ones).item() == 1024
    nibbles = np.array([7, -8, 3], opreg.as_dtype("int4"))
    assert [ops.matmul(nibbles, nibbles, out_dtype=dtype).item() for dtype in ("int32", "float32", None)] == [
        122,
        122,
        -6,
    ]


EQUATIONS = [
    ("ij,jk", "ij,jk->ik", [(2, 3), (3, 4)]),
    ("bA", "bA->Ab", [(2, 3)]),
    ("ii", "ii->", [(3, 3)]),
    ("iji -> ji", "iji->ji", [(3, 2, 3)]),
    (",i->i", ",i->i", [(), (3,)]),
    ("...ij,...jk", "abij,bjk->abik", [(2, 1, 2, 3), (4, 3, 2)]),
    ("i...j,j->...i", "iabj,j->abi", [(2, 3, 2, 4), (4,)]),
    ("...i->i", "ai->i", [(2, 3)]),
    ("ij,ij,j->i", "ij,ij,j->i", [(2, 1), (1, 3), (3,)]),
    ("ij,jk", "ij,jk->ik", [(2, 0), (0, 4)]),
    ("bij,bjk,k->bi", "bij,bjk,k->bi", [(2, 26, 26), (1, 26, 26), (26,)]),
]


@pytest.mark.parametrize(("subscripts", "explicit", "shapes"), EQUATIONS)
def test_einsum(subscripts, explicit, shapes):
    operands = [np.asarray(RNG.integers(-5, 5, shape)) for shape in shapes]
    left, output = explicit.split("->")
    terms, sizes = left.split(","), {}
    for letter, size in zip("".join(terms), itertools.chain(*shapes)):
        sizes[letter] = size if sizes.get(letter, 1) == 1 else sizes[letter]
    wanted = np.zeros([sizes[letter] for letter in output], "int64")
    for index in itertools.product(*map(range, sizes.values())):
        at = dict(zip(sizes, index))
        factors = (x.item(*(at[c] % size for c, size in zip(term, x.shape))) for x, term in zip(operands, terms))
        wanted[tuple(at[letter] for letter in output)] += math.prod(factors)
    for dtype in map(opreg.as_dtype, ["int64", "int8", "float32", "bfloat16"]):
        got = ops.einsum([x.astype(dtype) for x in operands], subscripts=subscripts)
        assert_same([got], [wanted.astype(dtype)], 0, 0)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("i1,jk", "terms of letters"),
        ("...i...,jk", "terms of letters"),
        ("ij", "needs 1 operands, got 2"),
        ("i,jk", "does not fit operand 0"),
        ("ij,jk", "needs size 3 or 1, got 2"),
        ("ii,jk", "must agree"),
        ("ij,ij->k", "k must be in an operand"),
        ("ij,ij->ii", "once in the result"),
    ],
)
def test_bad_subscripts(subscripts, message):
    with pytest.raises(opreg.OpregError, match=message):
        ops.einsum([floats(2, 3, rng=RNG), floats(2, 3, rng=RNG)], subscripts=subscripts)


def test_outer_and_bias_add():
    a, b = np.array([1, -2], "int8"), np.array([3, 100, 0], "int8")
    assert ops.outer(a, b).tolist() == [[3, 100, 0], [-6, 56, 0]]
    assert ops.nn.bias_add(np.zeros((2, 3), "int8"), a, axis=-2).tolist() == [[1] * 3, [-2] * 3]
