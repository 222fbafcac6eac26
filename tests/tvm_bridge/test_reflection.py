"""Holds the fields, inputs and defaults of Relax's ops against TVM's own reflection and Python signatures."""

import inspect
from functools import reduce

import pytest

import opreg
from support.tvm_peer import CATALOGUE, RELAX_OPS

pytestmark = pytest.mark.full

# Relay's options and reshape's `exact`, which Relax's functions do not take.
EXTRAS = {
    *("allowzero", "batch_dims", "codes", "dst_layout", "dtype", "exclude", "index_rank", "mode", "num_newaxis"),
    *("select_last_index", "slice_mode", "src_layout", "unbiased", "exact"),
}


def test_the_catalogue_is_what_tvm_registers():
    import tvm
    import tvm.relax

    registered = {str(name) for name in tvm.ir.Op.list_op_names() if name.startswith("relax.")}
    assert {entry["name"] for entry in CATALOGUE} == registered
    assert len(RELAX_OPS) == 180


@pytest.mark.parametrize("name", RELAX_OPS)
def test_fields_are_those_of_the_attrs_class(name):
    import tvm
    import tvm.relax
    from tvm_ffi.stub.lib_state import object_info_from_type_key

    op, key = opreg.get_op(name), tvm.ir.Op.get(f"relax.{name}").attrs_type_key
    assert f"relax.{name}" in op.mirrors
    if key:
        theirs = [field.name for field in object_info_from_type_key(str(key)).fields]
        assert key in op.mirrors
        assert set(theirs) <= {info.name for info in op.attrs.list_field_info()}


@pytest.mark.parametrize("name", RELAX_OPS)
def test_inputs_and_defaults_are_those_of_the_python_function(name):
    from tvm import relax

    op = opreg.get_op(name)
    parameters = inspect.signature(reduce(getattr, name.split("."), relax.op)).parameters
    fields = {info.name: info for info in op.attrs.list_field_info()}
    tensors = [parameter for key, parameter in parameters.items() if key not in fields]
    assert [given.optional for given in op.inputs] == [parameter.default is None for parameter in tensors]
    for key, info in fields.items():
        if key not in parameters:
            assert key in EXTRAS and not info.required
        elif (default := parameters[key].default) is inspect.Parameter.empty:
            assert info.required or key == "index_map"  # Relay's two layouts may stand in for it.
        elif (key, default) != ("exclusive", None):  # The function reads that None as False.
            assert info.kind.convert(default) == info.default, key
