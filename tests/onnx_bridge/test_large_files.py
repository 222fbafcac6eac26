"""A large file's weights are found without protobuf, and must be those that protobuf finds."""

import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

import opreg
from opreg_onnx import files

CODES = ["FLOAT", "FLOAT16", "BFLOAT16", "INT64", "BOOL", "INT4", "FLOAT8E4M3FN", "COMPLEX64"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LARGE_FILE", 1)
    return tmp_path / "model.onnx"


def model_of(tensors):
    outputs = [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in tensors]
    return helper.make_model(helper.make_graph([], "weights", [], outputs, tensors))


def tensors_of_each_kind():
    numbers = np.arange(-7, 8).reshape(3, 5)
    dtypes = {code: helper.tensor_dtype_to_np_dtype(getattr(TensorProto, code)) for code in CODES}
    return [
        *(numpy_helper.from_array(numbers.astype(dtype), code) for code, dtype in dtypes.items()),
        numpy_helper.from_array(np.float32(3), "scalar"),
        numpy_helper.from_array(np.zeros((0, 3), "float32"), "empty"),
        helper.make_tensor("listed", TensorProto.FLOAT, [2], [1.5, 2.5]),
    ]


def test_weights_of_each_kind_outlive_their_file(path):
    onnx.save(model_of(tensors := tensors_of_each_kind()), path)
    graph = opreg.load(path)
    path.write_bytes(bytes(path.stat().st_size))
    results = graph.run({})
    for tensor in tensors:
        np.testing.assert_array_equal(results[tensor.name], numpy_helper.to_array(tensor), strict=True)


def test_a_short_tensor_is_named(path):
    onnx.save(model_of([TensorProto(name="w", dims=[4], data_type=TensorProto.FLOAT, raw_data=bytes(12))]), path)
    with pytest.raises(opreg.FormatError, match=r"initializer 'w'.*does not fit float32\[4\]"):
        opreg.load(path)


def test_a_changed_file_is_parsed_or_refused_as_by_protobuf(path):
    rng, whole, refused = random.Random(0), model_of(tensors_of_each_kind()).SerializeToString(), 0
    for _ in range(150):
        data = bytearray(whole * rng.choice([1, 2]))
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.unlink(missing_ok=True)
        path.write_bytes(data := bytes(data[: rng.randrange(1, 4 * len(data))]))
        try:
            expected = onnx.ModelProto.FromString(data)
        except DecodeError:
            refused += 1
            with pytest.raises(opreg.FormatError, match="damaged or truncated"):
                files.read_apart(path)
            continue
        model, raw = files.read_apart(path)
        for tensor, view in raw:
            tensor.raw_data = bytes(view)
        assert model == expected
    assert 20 < refused < 130
