"""Matrix products and einsum, against onnxruntime and loops."""

import itertools
import math

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.onnx_models import assert_same, one_node, run_onnxruntime

RNG = np.random.default_rng(0)


def floats(*shape):
    return np.asarray(RNG.standard_normal(shape, "float32"))


def peer(op_type, *inputs, **attributes):
    return run_onnxruntime(*one_node(op_type, inputs, 21, **attributes))


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2)), ((2, 0), (0, 3))]
)
def test_matmul(shapes):
    a, b = (floats(*shape) for shape in shapes)
    assert_same([ops.matmul(a, b)], peer("MatMul", a, b))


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


@pytest.mark.parametrize(("transpose_a", "transpose_b"), list(itertools.product((False, True), repeat=2)))
def test_relay_products(transpose_a, transpose_b):
    a, b = floats(*((2, 4, 3) if transpose_a else (2, 3, 4))), floats(*((1, 5, 4) if transpose_b else (1, 4, 5)))
    wanted = [peer("Gemm", matrix, b[0], transA=int(transpose_a), transB=int(transpose_b))[0] for matrix in a]
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    assert_same(ops.nn.batch_matmul(a, b, **flags), wanted)
    assert_same(ops.nn.matmul(a, b[0], units=5, **flags), wanted)


def test_dense_in_every_layout():
    data, weight = floats(3, 6), floats(8, 6)
    wanted = peer("Gemm", data, weight, transB=1)
    assert_same([ops.nn.dense(data, weight, units=8)], wanted)
    by_four = np.array([[[weight[4 * i + k, j] for k in range(4)] for j in range(6)] for i in range(2)])
    both = by_four.reshape(2, 3, 2, 4).transpose(0, 1, 3, 2)
    for layout, packed in [("NC", weight), ("CN", weight.T), ("NC", by_four), ("NC4n", by_four), ("NC4n2c", both)]:
        assert_same([ops.nn.contrib_dense_pack(data, packed, weight_layout=layout)], wanted)
    with pytest.raises(opreg.ShapeError, match="units .* got 7 and 8"):
        ops.nn.dense(data, weight, units=7)
    with pytest.raises(opreg.ShapeError, match="NC2n"):
        ops.nn.contrib_dense_pack(data, by_four, weight_layout="NC2n")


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
        ops.einsum([floats(2, 3), floats(2, 3)], subscripts=subscripts)


def test_outer_and_bias_add():
    a, b = np.array([1, -2], "int8"), np.array([3, 100, 0], "int8")
    assert ops.outer(a, b).tolist() == [[3, 100, 0], [-6, 56, 0]]
    assert ops.nn.bias_add(np.zeros((2, 3), "int8"), a, axis=-2).tolist() == [[1] * 3, [-2] * 3]


def test_a_dense_layer_takes_the_dtype_of_its_data():
    data, weight = np.array([[0.5, -1.25], [2, 3]], "float32"), np.array([[1, -2], [100, 7]], "int8")
    expected = np.array([[sum(x * int(w) for x, w in zip(row, unit)) for unit in weight] for row in data], "float32")
    np.testing.assert_array_equal(ops.nn.dense(data, weight), expected, strict=True)
    np.testing.assert_array_equal(ops.nn.contrib_dense_pack(data, weight.T[None]), expected, strict=True)
