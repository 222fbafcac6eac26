"""One model serves an input of unknown rank at every rank that the op takes."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support.arrays import floats
from support.onnx_models import exported, op_types

SHAPES = [(2, 3, 4), (5, 3, 1, 3, 4), (2, 3, 3, 4)]
SCALES, ZEROS = np.float16([0.5, 0.25, 2]), np.int32([1, -200, 3])
CALLS = {
    "quantize": lambda x: [ops.quantize(x, SCALES, ZEROS, axis=axis) for axis in (1, -2)],
    "dequantize": lambda x: [ops.dequantize(x.astype("int8"), SCALES, np.int32(300), axis=axis) for axis in (1, -2)],
    "matmul": lambda x: [ops.nn.matmul(x, x, transpose_a=True), ops.nn.matmul(x, x, transpose_b=True)],
    "mixed matmul": lambda x: ops.nn.matmul(x, floats(4, 2), out_dtype="float64"),
    "rms_norm": lambda x: [ops.nn.rms_norm(x, floats(4, 3), axes=(-1, -2)), ops.nn.rms_norm(x, floats(3), axes=-2)],
    "one_hot": lambda x: [
        ops.one_hot(x.astype("int32"), on_value=2, off_value=-1, depth=3, axis=axis) for axis in (0, 2, -1, -3)
    ],
    "prod": lambda x: [
        ops.prod(x.astype("int64") * 2**20 + 1, axis=axis, keepdims=keepdims)
        for axis in (None, (), 1, (0, -1))
        for keepdims in (False, True)
    ],
    "repeat": lambda x: [ops.repeat(x, repeats=n, axis=axis) for n in (0, 3) for axis in (None, 0, -2)],
    "reshape_like": lambda x: ops.reshape_like(x, floats(7, 6, 2), lhs_begin=-2, rhs_begin=1),
    "split": lambda x: [*ops.split(x, indices_or_sections=3, axis=-1), *ops.split(x, indices_or_sections=(1, 9))],
    "topk": lambda x: [*ops.topk(x, k=0, axis=1), *ops.topk(x, k=2)],
    "batch_flatten": ops.nn.batch_flatten,
    "expand_dims": lambda x: ops.expand_dims(x, axis=0, num_newaxis=0),
    "tidl.pad": lambda x: ops.tidl.pad(x, pad_t=1, pad_r=2),
}


@pytest.mark.parametrize("name", CALLS)
def test_several_ranks(name):
    x = opreg.input("x", None)
    exported([x], CALLS[name](x), *([floats(*shape) * 3] for shape in SHAPES))


def test_a_gemm_and_a_topk_stay_one_operator():
    x, w = opreg.input("x", None), opreg.input("w", None)
    model = exported([x, w], ops.topk(ops.onnx.gemm(x, w, trans_b=True), k=2, dtype="int64"), floats(2, 3, 4))
    assert op_types(model) == ["Gemm", "TopK"]


def test_products_of_bytes():
    x, w, zero = (opreg.input(name, None, "uint8") for name in ("x", "w", "zero"))
    one = np.float32(1)
    outputs = [ops.onnx.matmul_integer(x, w, zero), ops.qnn.dense(x, w, zero, np.int32(1), one, one)]
    data = np.arange(18, dtype="uint8").reshape(2, 3, 3)
    exported([x, w, zero], outputs, [data, data[1], np.uint8(7)], [data[0], data[1], np.uint8([200])])


def test_late_counts_and_cuts():
    x, k, cuts = opreg.input("x", None), opreg.input("k", (), "int64"), opreg.input("cuts", (2,), "int64")
    outputs = [*ops.topk(x, k=k), *ops.split(x, indices_or_sections=cuts, axis=-1), ops.repeat(x, repeats=k, axis=0)]
    exported([x, k, cuts], outputs, [floats(5), 0, [1, 3]], [floats(2, 4), 2, [0, 7]])
