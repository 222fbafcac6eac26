"""Relay's compiler classes: the markers are identity ops, and the rest are schemas."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from support import vectors

CLASSES = [entry for entry in vectors.read("tvm/relay-attrs.json") if entry["kind"] == "compiler"]


@pytest.mark.parametrize(
    "entry", [e for e in CLASSES if e["type_key"] != "DictAttrs"], ids=lambda entry: entry["class"]
)
def test_schema_has_relays_fields(entry):
    fields = opreg.get_attrs(entry["type_key"]).list_field_info()
    assert [info.name for info in fields] == [field["name"] for field in entry["fields"]]
    assert all(info.description for info in fields)


def test_markers_survive_a_file_and_change_nothing(tmp_path):
    x = opreg.input("x", ("n", 2), "float32")
    y = ops.annotation.cast_hint(ops.annotation.compiler_begin(x, compiler="dnnl"), dtype="int8")
    y = ops.on_device(ops.annotation.compiler_end(y, compiler="dnnl"), virtual_device={"device_type_int": 1})
    y = ops.device_copy(ops.annotation.on_device(y), src_virtual_device="cpu", dst_virtual_device={"target": "cuda"})
    graph = opreg.Graph(inputs=[x], outputs={"y": ops.debug(y)})
    graph.save(tmp_path / "marked.opreg")
    loaded, data = opreg.load(tmp_path / "marked.opreg"), np.float32([[1.5, -2]])
    assert loaded == graph
    np.testing.assert_array_equal(loaded.run({"x": data})["y"], data, strict=True)


def test_schemas_round_trip():
    for attrs in (
        ops.annotation.AllocStorageAttrs(virtual_device=ops.VirtualDevice(memory_scope="global")),
        ops.annotation.AllocTensorAttrs(const_shape=np.array([2, 3]), assert_shape=(2, "n")),
        ops.annotation.CallLoweredAttrs(metadata={"inline": True}),
    ):
        assert type(attrs).from_dict(attrs.to_dict()) == attrs
