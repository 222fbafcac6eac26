"""External data behind links, as the Hugging Face cache lays it out."""

import hashlib
import os

import numpy as np
import onnx
import onnxruntime
import pytest

import opreg
from opreg_onnx import from_onnx
from support.commands import printed, refusal

WEIGHT = np.arange(2048, dtype="float32")
X = np.ones(2048, "float32")
EXPECTED = (2 * WEIGHT + 1).reshape(2, -1)
DATA = WEIGHT.tobytes() + np.int64([2, -1]).tobytes()
TEXT = """<ir_version: 8, opset_import: ["": 17]>
g (float[2048] x) => (float[2, 1024] y) <float[1] w = {0}, int64[2] shape = {0, 0}, bool yes = {1}> {
    a = Add(x, w)
    b = If(yes) <then_branch = t () => (float[2048] c) <float[1] inner = {0}> { c = Add(a, inner) },
                 else_branch = e () => (float[2048] d) { d = Neg(a) }>
    y = Reshape(b, shape)
}"""


def model_bytes(location="model.onnx_data", everywhere=False):
    """Return a model with an external weight, or also with external tensors in a subgraph and as a shape."""
    model = onnx.parser.parse_model(TEXT)
    weight, shape, _ = model.graph.initializer
    [inner] = model.graph.node[1].attribute[0].g.initializer
    for tensor, size, offset, length in [(weight, 2048, 0, 8192), (inner, 2048, 0, 8192), (shape, 2, 8192, 16)]:
        tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[size], data_location=1))
        for key, value in {"location": location, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
    if not everywhere:
        shape.CopyFrom(onnx.numpy_helper.from_array(np.int64([2, -1]), "shape"))
        inner.CopyFrom(onnx.numpy_helper.from_array(WEIGHT, "inner"))
    return model.SerializeToString()


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def cached(root, name, data, shared=False, repository="models--acme--net"):
    """Put a file in a cache, and return its path in the snapshot."""
    digest = hashlib.sha256(data).hexdigest()
    blob = root / "hub" / repository / "blobs" / digest
    real = root / "hub/blobs" / digest[:2] / digest if shared else blob
    real.parent.mkdir(parents=True, exist_ok=True)
    real.write_bytes(data)
    if shared:
        link(blob, real)
    return link(root / "hub" / repository / "snapshots/0123abc/onnx" / name, blob)


def assert_loads(path):
    [theirs] = onnxruntime.InferenceSession(path).run(None, {"x": X})
    assert np.array_equal(theirs, EXPECTED)
    assert_runs(path)


def assert_runs(path):
    for graph in (opreg.load(path), from_onnx(onnx.load(path, load_external_data=False), path=path)):
        assert np.array_equal(graph.run({"x": X})["y"], EXPECTED)
    printed("compare", path, "--random", "--against", "onnxruntime")


@pytest.mark.parametrize("shared_model", [False, True])
@pytest.mark.parametrize("shared_data", [False, True])
def test_a_cached_model_loads(tmp_path, shared_model, shared_data):
    cached(tmp_path, "model.onnx_data", DATA, shared_data)
    assert_loads(cached(tmp_path, "model.onnx", model_bytes(), shared_model))


def test_any_tensor_may_be_cached_too(tmp_path):
    cached(tmp_path, "model.onnx_data", DATA)
    assert_runs(cached(tmp_path, "model.onnx", model_bytes(everywhere=True)))


def test_data_may_be_where_the_models_own_link_leads(tmp_path, monkeypatch):
    (tmp_path / "store").mkdir()
    for name, data in {"model.onnx": model_bytes(), "model.onnx_data": DATA}.items():
        (tmp_path / "store" / name[::-1]).write_bytes(data)
        link(tmp_path / "view" / name, tmp_path / "store" / name[::-1])
    monkeypatch.chdir(tmp_path / "view")
    assert_loads("model.onnx")


@pytest.mark.parametrize(
    "location",
    [
        "{root}/private",
        "{blob}",
        "../../../../../private",
        "../../../blobs/{blob.name}",
        "to_private",
        "to_root/private",
        "to_token",
        "to_other_repository",
        "through_blobs",
    ],
)
def test_a_cached_model_names_no_other_file(tmp_path, location):
    data = cached(tmp_path, "model.onnx_data", DATA)
    blob, snapshot, private, token = data.resolve(), data.parent, tmp_path / "private", tmp_path / "hub/token"
    private.write_bytes(DATA)
    token.write_bytes(DATA)
    link(snapshot / "to_private", private)
    link(snapshot / "to_root", tmp_path)
    link(snapshot / "to_token", token)
    link(snapshot / "to_other_repository", cached(tmp_path, "w", DATA, repository="models--acme--other"))
    link(snapshot / "through_blobs", link(blob.with_name("f" * 64), private))
    good = cached(tmp_path, "good.onnx", model_bytes())
    path = cached(tmp_path, "model.onnx", model_bytes(location.format(root=tmp_path, blob=blob)))
    assert "outside the model's folder" in refusal("graph", path)
    with pytest.raises(opreg.FileError, match="outside the model's folder"):
        from_onnx(onnx.load(path, load_external_data=False), path=path)
    with pytest.raises(opreg.FileError, match="outside the model's folder"):
        opreg.compare(opreg.load(good), {"x": X}, "onnxruntime", source=path)
