"""Dense layers and Relay's matrix products, against onnxruntime and loops."""

import itertools

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.arrays import floats
from support.onnx_models import assert_same, run_node

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("transpose_a", "transpose_b"), list(itertools.product((False, True), repeat=2)))
def test_relay_products(transpose_a, transpose_b):
    a, b = floats(*((2, 4, 3) if transpose_a else (2, 3, 4))), floats(*((1, 5, 4) if transpose_b else (1, 4, 5)))
    wanted = [run_node("Gemm", matrix, b[0], transA=int(transpose_a), transB=int(transpose_b))[0] for matrix in a]
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    assert_same(ops.nn.batch_matmul(a, b, **flags), wanted)
    assert_same(ops.nn.matmul(a, b[0], units=5, **flags), wanted)


def test_dense_in_every_layout():
    data, weight = floats(3, 6, rng=RNG), floats(8, 6, rng=RNG)
    wanted = run_node("Gemm", data, weight, transB=1)
    assert_same([ops.nn.dense(data, weight, units=8)], wanted)
    by_four = np.array([[[weight[4 * i + k, j] for k in range(4)] for j in range(6)] for i in range(2)])
    both = by_four.reshape(2, 3, 2, 4).transpose(0, 1, 3, 2)
    for layout, packed in [("NC", weight), ("CN", weight.T), ("NC", by_four), ("NC4n", by_four), ("NC4n2c", both)]:
        assert_same([ops.nn.contrib_dense_pack(data, packed, weight_layout=layout)], wanted)
    with pytest.raises(opreg.ShapeError, match="units .* got 7 and 8"):
        ops.nn.dense(data, weight, units=7)
    with pytest.raises(opreg.ShapeError, match="NC2n"):
        ops.nn.contrib_dense_pack(data, by_four, weight_layout="NC2n")


def test_a_dense_layer_takes_the_dtype_of_its_data():
    data, weight = np.array([[0.5, -1.25], [2, 3]], "float32"), np.array([[1, -2], [100, 7]], "int8")
    expected = np.array([[sum(x * int(w) for x, w in zip(row, unit)) for unit in weight] for row in data], "float32")
    np.testing.assert_array_equal(ops.nn.dense(data, weight), expected, strict=True)
    np.testing.assert_array_equal(ops.nn.contrib_dense_pack(data, weight.T[None]), expected, strict=True)
