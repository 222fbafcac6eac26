"""`opreg.conform` on live LiteRT."""

import numpy as np
import pytest

import opreg
from support.library import LIBRARY
from support.tflite_models import KERNELS

# docs/peer-faults.md has LiteRT's faults that a written model can still meet: none is of these calls.
OPS = {
    "float32": "add matmul nn.conv2d nn.max_pool2d nn.avg_pool2d nn.softmax nn.pad strided_slice take concat argmax",
    "int8": "tflite.conv_2d tflite.depthwise_conv_2d tflite.fully_connected tflite.add tflite.mul tflite.leaky_relu "
    "tflite.average_pool_2d tflite.resize_bilinear tflite.reduce",
}


@pytest.mark.full
@pytest.mark.parametrize(("dtype", "name"), [(dtype, name) for dtype, names in OPS.items() for name in names.split()])
def test_litert_conforms(dtype, name):
    found = opreg.conform(
        name, "litert", count=8, dtypes=[dtype, "int32"] if dtype == "int8" else [dtype], timeout=None
    )
    assert found, found


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("mod", opreg.Example(np.int8([-128, -128, 5, -7, 7]), np.int8([85, -1, -128, -128, -2]))),
        ("mod", opreg.Example(np.int32([-(2**31), -(2**31), -9, 9]), np.int32([7, -1, -(2**31), 4]))),
        ("max", opreg.Example(np.zeros((2, 0), bool), axis=1)),
    ],
)
def test_the_ends_of_a_dtype_survive_the_writer(name, example):
    assert opreg.conform(name, "litert", examples=[example]).ops[0].counts == {"passed": 1}


@pytest.mark.skipif(len(KERNELS) == 1, reason="the other kernel sets are those of x86-64")
@pytest.mark.parametrize(
    ("against", "rounding"),
    [
        ("litert", "float64"),
        ("litert:optimized", "double_up"),
        ("litert:xnnpack", "float32"),
        ("tflite-micro", "double"),
    ],
)
def test_only_a_sets_own_rounding_is_judged(against, rounding):
    tensors = np.int8([[1]]), np.int8([[1], [5], [-6]])
    calls = [
        opreg.Example(*tensors, output_scale=4, rounding=name) for name in ("float64", "double_up", "float32", "double")
    ]
    [result] = opreg.conform("tflite.fully_connected", against, examples=calls, timeout=None).ops
    assert result.counts == {"passed": 1, "unsupported": 3}
    assert f"kernels have rounding='{rounding}'" in result.main_reason


def test_each_operator_with_a_rounding_has_kernel_sets():
    own = [opreg.get_op(name) for name in LIBRARY if name.startswith("tflite.")]
    rounded = [op for op in own if "rounding" in [info.name for info in op.attrs.list_field_info()]]
    assert rounded and [op.name for op in rounded if not op.get_attr("kernel_sets")] == []
