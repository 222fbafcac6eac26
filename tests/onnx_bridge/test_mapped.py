"""Large external data is mapped: it is not copied, and a file that changes gives no wrong result."""

import gc
import os
import pickle
import shutil
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import opreg
import opreg_onnx
from opreg.frontend import MappedFile
from support.commands import printed, refusal
from support.onnx_models import assert_same, make_model, run_onnxruntime

WIDTH, MIB = 512, 2**20
FEEDS = {"ids": np.int64([3, 1])}
# For each way to store a layer: the weight's type, the node that prepares it, and the layer's node.
KINDS = {
    "float32": (TensorProto.FLOAT, None, ("MatMul", {})),
    "unaligned": (TensorProto.FLOAT, None, ("MatMul", {})),
    "gemm": (TensorProto.FLOAT, None, ("Gemm", {"transB": 1})),
    "transposed": (TensorProto.FLOAT, ("Transpose", {}), ("MatMul", {})),
    "cast": (TensorProto.FLOAT16, ("Cast", {"to": 1}), ("MatMul", {})),
    "float16": (TensorProto.FLOAT16, None, ("MatMul", {})),
    "int8": (TensorProto.INT8, ("DequantizeLinear", {}), ("MatMul", {})),
    "int4": (TensorProto.INT4, ("DequantizeLinear", {}), ("MatMul", {})),
}


def write_model(folder, kind="float32", size=24 * MIB, one_file=True):
    """Write an embedding and as many layers as make `size` bytes. The nodes that prepare weights come first."""
    rng, (code, prepare, (op_type, attributes)) = np.random.default_rng(0), KINDS[kind]
    tensors, first, layers = [], [], [helper.make_node("Gather", ["table", "ids"], ["h0"])]
    (folder / "data").write_bytes(b"?" if kind == "unaligned" else b"")

    def add(name, code, rows):
        values = rng.normal(0, 2 if "INT" in TensorProto.DataType.Name(code) else WIDTH**-0.5, (rows, WIDTH))
        tensor = onnx.numpy_helper.from_array(values.clip(-7, 7).astype(helper.tensor_dtype_to_np_dtype(code)), name)
        with (folder / ("data" if one_file else name)).open("ab") as file:
            onnx.external_data_helper.set_external_data(tensor, os.path.basename(file.name), file.tell())
            written = file.write(tensor.raw_data)
        tensor.ClearField("raw_data")
        tensors.append(tensor)
        return written

    size -= add("table", code if kind == "float16" else TensorProto.FLOAT, 8 * WIDTH)
    while size > 0:
        size -= add(weight := f"w{len(layers)}", code, WIDTH)
        if prepare:
            inputs = [weight, "scale"] if prepare[0] == "DequantizeLinear" else [weight]
            first.append(helper.make_node(prepare[0], inputs, [weight := f"{weight}.ready"], **prepare[1]))
        layers.append(helper.make_node(op_type, [f"h{len(layers) - 1}", weight], [f"h{len(layers)}"], **attributes))
    layers[-1].output[0] = "y"
    model = make_model(first + layers, FEEDS, ["y"], 21, {"scale": np.float32(WIDTH**-0.5 / 2)}, symbolic=True)
    model.graph.initializer.extend(tensors)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def with_memory(function):
    """Return what a function returns, the bytes that it left allocated, and the most that it had allocated."""
    gc.collect()
    tracemalloc.start()
    try:
        return function(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def loaded_and_run(path):
    graph = opreg.load(path)
    return graph, [graph.run(FEEDS)["y"] for _ in range(2)]


@pytest.mark.parametrize("kind", KINDS)
def test_weights_are_not_copied(kind, tmp_path):
    path = write_model(tmp_path, kind)
    with opreg.limits(cached_size=2 * MIB):
        loaded_and_run(path)
        (_, results), _, peak = with_memory(lambda: loaded_and_run(path))
    assert peak < 7 * MIB
    assert_same(results, run_onnxruntime(path, FEEDS) * 2, rtol=1e-3, atol=2e-3 if kind == "float16" else 1e-5)


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_nor_are_those_that_a_branch_reads(kind, tmp_path):
    path = write_model(tmp_path, kind)
    expected, model = run_onnxruntime(path, FEEDS), onnx.load(path, load_external_data=False)
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "yes"))
    onnx.save(model, path)
    with opreg.limits(cached_size=0):
        (_, results), _, peak = with_memory(lambda: loaded_and_run(path))
    assert peak < 16 * MIB
    assert_same(results, expected * 2, rtol=1e-3)


def test_a_file_for_each_tensor_is_mapped_too(tmp_path):
    path = write_model(tmp_path, one_file=False)
    loaded_and_run(path)
    (_, results), _, peak = with_memory(lambda: loaded_and_run(path))
    assert peak < 2 * MIB
    assert_same(results, run_onnxruntime(path, FEEDS) * 2)


def test_the_command_copies_no_weights(tmp_path):
    words = "run", write_model(tmp_path), "--random", "--dim", "ids_0=1"
    printed(*words)
    assert with_memory(lambda: printed(*words))[2] < 2 * MIB


@pytest.mark.parametrize("kind", ["cast", "float16"])
def test_converted_weights_are_kept_within_the_limit_and_go_with_their_graph(kind, tmp_path):
    path = write_model(tmp_path, kind)
    with opreg.limits(cached_size=20 * MIB):
        for _ in range(2):
            assert 18 * MIB < with_memory(lambda: loaded_and_run(path))[1] < 24 * MIB


def test_only_bytes_that_tensors_share_count_as_unpacked(tmp_path):
    path = write_model(tmp_path)
    with opreg.limits(unpacked_size=MIB, file_size=MIB):
        opreg.load(path)
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer[2:]:
            tensor.external_data[1].value = "0"
        os.truncate(tmp_path / "data", 8 * MIB)
        with pytest.raises(opreg.LimitError, match="unpacked_size"):
            opreg_onnx.from_onnx(model, path=path)


@pytest.mark.parametrize(("kind", "has_lengths"), [("float32", True), ("float32", False), ("int4", False)])
def test_a_file_that_is_too_short_is_refused_at_once(kind, has_lengths, tmp_path):
    path, data = write_model(tmp_path, kind, size=17 * MIB if kind == "float32" else 13 * MIB), tmp_path / "data"
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer[1:]:
        assert [entry.key for entry in tensor.external_data] == ["location", "offset"]
        if has_lengths:
            tensor.external_data.add(key="length", value=str(4 * np.prod(tensor.dims)))
    for size in data.stat().st_size - 1, 9 * MIB, 0:
        os.truncate(data, size)
        with pytest.raises(opreg.FormatError, match=f"data: is truncated: it has {size} bytes"):
            opreg_onnx.from_onnx(model, path=path)


def test_a_map_gives_no_array_beyond_its_file(tmp_path):
    (path := tmp_path / "data").write_bytes(b"")
    with pytest.raises(opreg.FormatError, match="is empty"):
        MappedFile(path)
    path.write_bytes(bytes(range(6)))
    assert MappedFile(path).array(2, (4,), np.dtype("uint8")).tolist() == [2, 3, 4, 5]
    with pytest.raises(opreg.FormatError, match="it has 6 bytes, and 4 are wanted from offset 3"):
        MappedFile(path).array(3, (4,), np.dtype("uint8"))


def overwrite(data):
    with data.open("r+b") as file:
        file.seek(9 * MIB)
        file.write(bytes(MIB))


def overwrite_and_keep_the_time(data):
    before = data.stat()
    overwrite(data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))


def move_and_overwrite(data):
    overwrite(data.rename(data.with_name("moved")))


@pytest.mark.parametrize(
    "change", [overwrite, overwrite_and_keep_the_time, move_and_overwrite, lambda data: os.truncate(data, 10)]
)
def test_a_file_that_is_written_to_is_refused(change, tmp_path):
    graph, fresh = loaded_and_run(path := write_model(tmp_path))[0], opreg.load(path)
    next(started := graph.trace(FEEDS))
    change(tmp_path / "data")
    for use in (
        lambda: graph.run(FEEDS),
        lambda: fresh.run(FEEDS),
        lambda: list(started),
        lambda: graph["w1"].data,
        lambda: graph.save(tmp_path / "saved.opreg"),
        lambda: opreg_onnx.to_onnx(graph),
        lambda: pickle.dumps(graph),
        lambda: graph == fresh,
    ):
        with pytest.raises(opreg.FileError, match="data: has changed since its weights were loaded"):
            use()
    assert not (tmp_path / "saved.opreg").exists()


def test_a_write_during_a_run_is_refused(tmp_path):
    loaded = opreg.load(write_model(tmp_path))
    with opreg.registry_scope():

        @opreg.register_op("test.overwriting", infer=lambda attrs, x: x)
        def overwriting(attrs: opreg.Attrs, x: np.ndarray) -> np.ndarray:
            overwrite(tmp_path / "data")
            return x

        ids = opreg.input("ids", (2,), "int64")
        with pytest.raises(opreg.FileError, match="has changed"):
            opreg.Graph([ids], loaded(overwriting(ids))).run(FEEDS)


def test_a_file_may_be_linked_moved_replaced_or_deleted(tmp_path):
    (graph, [expected, _]), data = loaded_and_run(write_model(tmp_path)), tmp_path / "data"
    for change in (
        lambda: data.chmod(0o400),
        lambda: os.link(data, tmp_path / "link"),
        lambda: graph.save(data),
        lambda: (tmp_path / "link").rename(tmp_path / "moved"),
        lambda: (tmp_path / "moved").unlink(),
    ):
        change()
        assert np.array_equal(graph.run(FEEDS)["y"], expected)
    assert np.array_equal(opreg.load(shutil.copy(data, tmp_path / "saved.opreg")).run(FEEDS)["y"], expected)


def test_a_command_does_not_write_over_the_data(tmp_path):
    path = write_model(tmp_path)
    os.link(tmp_path / "data", tmp_path / "out.onnx")
    assert "is an input of this command" in refusal("graph", path, "-o", tmp_path / "out.onnx")


def test_an_export_may_replace_the_files_that_it_came_from(tmp_path):
    graph, [expected, _] = loaded_and_run(path := write_model(tmp_path))
    onnx.save(opreg_onnx.to_onnx(graph), path, save_as_external_data=True, location="data")
    assert np.array_equal(opreg.load(path).run(FEEDS)["y"], expected)


def test_a_small_model_does_not_depend_on_its_files(tmp_path):
    graph, [expected, _] = loaded_and_run(write_model(tmp_path, size=12 * MIB))
    os.truncate(tmp_path / "data", 0)
    assert np.array_equal(graph.run(FEEDS)["y"], expected)


def test_a_large_model_in_one_file_does_not_need_it_once_loaded(tmp_path):
    table = np.random.default_rng(0).standard_normal((9000, WIDTH), "float32")
    model = make_model([helper.make_node("Gather", ["table", "ids"], ["y"])], FEEDS, ["y"], 21, {"table": table})
    onnx.save(model, path := tmp_path / "model.onnx")
    graph = opreg.load(path)
    os.truncate(path, 17 * MIB)
    assert_same(list(graph.run(FEEDS).values()), [table[FEEDS["ids"]]], 0, 0)
    with pytest.raises(opreg.FormatError, match="damaged or truncated"):
        opreg.load(path)
