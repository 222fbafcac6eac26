"""The library against TVM's inventories of ops and attrs classes."""

import functools

import pytest

import opreg
from support import vectors

RELAX = [entry for entry in vectors.read("tvm/relax-ops.json") if entry["kind"] == "tensor"]
RELAY = vectors.read("tvm/relay-attrs.json")
RELAY_TENSOR = [entry for entry in RELAY if entry["kind"] == "tensor"]

each_relax_op = pytest.mark.parametrize("entry", RELAX, ids=lambda entry: entry["name"])


@functools.cache
def mirroring():
    found = {}
    for op in map(opreg.get_op, opreg.list_ops()):
        for name in op.mirrors:
            found.setdefault(name, []).append(op)
    return found


def counterpart(entry):
    op = opreg.get_op(entry["name"].removeprefix("relax."))
    return op, {info.name: info for info in op.attrs.list_field_info()}


def test_the_inventories_are_whole():
    assert (len(RELAX), len(RELAY_TENSOR)) == (180, 128)


@each_relax_op
def test_relax_op_is_mirrored(entry):
    op, _ = counterpart(entry)
    assert entry["name"] in op.mirrors
    if entry["attrs_class"]:
        assert entry["attrs_class"] in op.mirrors
        assert issubclass(opreg.get_attrs(f"relax.attrs.{entry['attrs_class']}"), opreg.Attrs)


@each_relax_op
def test_relax_arguments_are_fields_or_inputs(entry):
    op, fields = counterpart(entry)
    assert [field["name"] for field in entry["fields"] if field["name"] not in fields] == []
    tensors = [name for name in entry["python_params"] if name not in fields]
    assert len(op.inputs) == len(tensors), f"Relax takes the tensors {tensors}"
    # Relax's Python and C++ sides do not always agree on an input's name, so either will do. "expr" is no name.
    for at, (given, name) in enumerate(zip(op.inputs, tensors)):
        assert given.name in (name, *entry["inputs"][at : at + 1]) or name == "expr"
        assert given.optional == (name in entry["python_defaults"])


@each_relax_op
def test_relax_defaults(entry):
    _, fields = counterpart(entry)
    defaults = {name: value for name, value in entry["python_defaults"].items() if name in fields}
    assert [name for name in defaults if fields[name].required] == []
    for name, value in defaults.items():
        assert fields[name].default == fields[name].kind.convert(value), name


@each_relax_op
def test_extra_fields_have_defaults(entry):
    _, fields = counterpart(entry)
    assert [name for name, info in fields.items() if info.required and name not in entry["python_params"]] == []


@pytest.mark.parametrize("entry", RELAY_TENSOR, ids=lambda entry: entry["class"])
def test_relay_class_is_mirrored(entry):
    ops = mirroring().get(entry["type_key"], [])
    assert ops, f"no op mirrors {entry['type_key']}"
    assert entry["class"] in mirroring()


@pytest.mark.parametrize("entry", [e for e in RELAY_TENSOR if not e["relax"]], ids=lambda entry: entry["class"])
def test_relay_class_without_a_successor_keeps_its_fields(entry):
    fields = {info.name for info in opreg.get_attrs(entry["type_key"]).list_field_info()}
    assert [field["name"] for field in entry["fields"] if field["name"] not in fields] == []


@pytest.mark.parametrize("entry", RELAY, ids=lambda entry: entry["class"])
def test_relay_type_key_is_found(entry):
    assert issubclass(opreg.get_attrs(entry["type_key"]), opreg.Attrs)


@pytest.mark.parametrize("void", ["", "void", None])
def test_tvms_void_dtype_is_none(void):
    assert opreg.get_attrs("relay.attrs.DensePackAttrs")(out_dtype=void).out_dtype is None
    with pytest.raises(opreg.OpregError, match="dtype"):
        opreg.get_attrs("relay.attrs.SearchSortedAttrs")(dtype=void)
