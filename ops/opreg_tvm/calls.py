"""Converts one call between a node and Relax, by the op's fields and the signature of Relax's Python function."""

import inspect
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

import opreg
from opreg import Dim, Node, Value
from opreg_ops.helpers.index_map import parse_index_map
from opreg_tvm.dims import Symbols, from_prim, to_prim, with_sizes
from opreg_tvm.exporters import Writer
from opreg_tvm.untyped import Expr, PrimExpr, TvmObject

OUTPUT_NAMES = "output_names"
"""The attribute of a function that names its results, since TVM changes the names of variables."""

# Where a call's arguments are not in the order of the function's parameters.
_ARGUMENTS = {
    "nn.attention_var_len": ["queries", "keys", "values", "seqstart_q", "seqstart_k", "max_seqlen_q", "max_seqlen_k"]
}


def relax_name(op: opreg.AnyOp) -> str | None:
    """Return the name, less `relax.`, of the Relax op that an op mirrors."""
    names = (name.removeprefix("relax.") for name in op.mirrors if name.startswith("relax."))
    return next((name for name in names if not name.startswith("attrs.")), None)


def mirror_of(name: str) -> opreg.AnyOp | None:
    """Return the op that mirrors a Relax op."""
    try:
        op = opreg.get_op(name)
    except opreg.NotFoundError:
        return None
    return op if relax_name(op) == name else None


def relax_function(name: str) -> Callable[..., Expr]:
    """Return the Python function that makes calls of a Relax op."""
    function: Callable[..., Expr] = attrgetter(name)(relax.op)
    return function


@cache
def parameters(name: str) -> list[str]:
    """List the parameters of a Relax op's Python function."""
    return list(inspect.signature(relax_function(name)).parameters)


def attrs_fields(attrs: TvmObject) -> dict[str, Any]:
    """Return the fields of a Relax call's attrs."""
    fields = () if attrs is None else type(attrs).__tvm_ffi_type_info__.fields
    return {field.name: getattr(attrs, field.name) for field in fields}


def _other_weight(given: dict[str, Any]) -> None:
    """Turn batch_norm's momentum around, since TVM's kernel gives it to the batch and not to the moving statistic."""
    if given["training"]:
        given["momentum"] = round(1 - given["momentum"], 15)


def open_fields(node: Node) -> list[str]:
    """List the late fields that neither constants nor shapes decide."""
    return [name for name, value in node.late.items() if value.data is None and None in (value.type.contents or [None])]


def require_known(node: Node) -> None:
    """Refuse a node with an attribute that only a run knows."""
    if fields := open_fields(node):
        raise opreg.UnsupportedError(f"Relax needs {' and '.join(fields)} when it builds, but a run computes it")


def alike(a: Value, b: Value) -> bool:
    """Say whether two tensors come from the same ones by the same calls."""
    if a is b:
        return True
    if a.data is not None and b.data is not None:
        return a.type == b.type and a.data.tobytes() == b.data.tobytes()
    if None not in (a.type.contents or [None]):
        return (a.type, a.type.contents) == (b.type, b.type.contents)
    first, second = a.producer, b.producer
    if first is None or second is None or (first.op, first.attrs) != (second.op, second.attrs):
        return False
    return all(map(alike, first.operands, second.operands))


def write_call(writer: Writer, node: Node) -> Expr:
    """Return the call of the Relax op that a node's op mirrors."""
    if (name := relax_name(node.op)) is None:
        raise opreg.UnsupportedError("Relax has no such op")
    result = node.outputs[0].type
    if name == "zeros" and open_fields(node):
        sizes = [writer.size(size) for size in result.shape]
        shape = writer.builder.emit(relax.op.tensor_to_shape(writer.expr(node.late["shape"])))
        writer.builder.match_cast(shape, relax.ShapeType(sizes))
        return relax.op.zeros(sizes, result.dtype.name)
    require_known(node)

    def convert(value: object) -> object:
        if isinstance(value, tuple):
            return [convert(entry) for entry in value]
        if isinstance(value, Value):
            return writer.expr(value)
        return value.name if isinstance(value, np.dtype) else writer.size(value) if type(value) is Dim else value

    def typed(number: object) -> PrimExpr:
        return tirx.const(result.dtype.type(number).item(), result.dtype.name)

    if name == "reshape":
        # In a list, TVM would read a 0 as the input's size.
        return relax.op.reshape(convert(node.inputs[0]), relax.ShapeExpr(convert(result.shape)))
    fields = node.attrs.field_values()
    # one_hot's dtype goes into the types of its two values.
    taken = [*parameters(name), *["dtype"] * (name == "one_hot")]
    if extra := {key: value for key, value in node.attrs.non_default_values().items() if key not in taken}:
        raise opreg.UnsupportedError(f"Relax has no {', '.join(f'{key}={value!r}' for key, value in extra.items())}")
    given = {key: convert(fields[key]) for key in parameters(name) if key in fields}
    given |= zip([key for key in parameters(name) if key not in fields], map(convert, node.inputs))
    if "out_layout" in given:
        given["out_layout"] = given["out_layout"] or None
    match name:
        case "nn.batch_norm":
            _other_weight(given)
        case "one_hot":
            given |= {key: typed(given[key]) for key in ("on_value", "off_value")}
        case "layout_transform":
            given["index_map"] = _write_index_map(fields["index_map"])
            given["pad_value"] = None if fields["pad_value"] is None else typed(fields["pad_value"])
        case "scatter_nd":
            # TVM's kernel finds two symbolic sizes equal only if they are one variable.
            variables = Symbols()
            for key, value in zip(("data", "indices", "updates"), node.inputs):
                sizes = [variables[str(size)] if isinstance(size, Dim) else size for size in value.shape]
                if value.type.static_shape is None:
                    given[key] = with_sizes(writer.builder, given[key], relax.TensorType(sizes, value.dtype.name))
        case "shape_of":
            return relax.op.shape_to_tensor(relax.op.shape_of(*given.values()))
    return relax_function(name)(**given)


def read_call(call: Expr, op: opreg.AnyOp, evaluate: Callable[[Expr], object]) -> tuple[list[Expr], dict[str, Any]]:
    """Return a Relax call's input expressions, and its attributes as the op's keywords."""
    name = call.op.name.removeprefix("relax.")
    fields = {info.name for info in op.attrs.list_field_info()}
    stored = attrs_fields(call.attrs)
    arguments = dict(zip(_ARGUMENTS.get(name) or [key for key in parameters(name) if key not in stored], call.args))

    def convert(value: TvmObject) -> Any:
        if isinstance(value, tvm.ir.Array):
            return tuple(convert(entry) for entry in value)
        if isinstance(value, tirx.IndexMap):
            return _read_index_map(value)
        if isinstance(value, str | tvm_ffi.dtype | tvm.ir.PrimType):
            return f"{value}"
        return evaluate(value) if isinstance(value, tvm.ir.Expr) else value

    given = {key: convert(value) for key, value in (stored | arguments).items() if key in fields or key in stored}
    # TVM's Python functions spell out some values that a None stands for.
    if "out_layout" in given and given["out_layout"] == given.get("layout", given.get("data_layout")):
        del given["out_layout"]
    if "roi" in given and not any(given["roi"]) and given["coordinate_transformation_mode"] != "tf_crop_and_resize":
        del given["roi"]
    match name:
        case "nn.batch_norm":
            _other_weight(given)
        case "one_hot":
            given["dtype"] = str(arguments["on_value"].ty)
        case "grad.take_backward":
            given["mode"] = given["mode"] or "fast"
        case "unique":
            given |= {key: bool(value) for key, value in given.items() if key != "axis"}
        case "hamming_window":
            given["periodic"] = bool(given["periodic"])
    return [arguments.get(key) for key in parameters(name) if key not in fields], given


def _write_index_map(text: str) -> TvmObject:
    index_map = parse_index_map(text)
    indices = [tirx.Var(name, "int64") for name in index_map.names]
    final = [to_prim(index, Symbols()) if type(index) is int else index for index in index_map.map_indices(indices)]
    return tirx.IndexMap(indices, final, None)


def _read_index_map(index_map: TvmObject) -> str:
    names = {variable: Dim(f"i{axis}") for axis, variable in enumerate(index_map.initial_indices)}
    final = [from_prim(index, names.__getitem__) for index in index_map.final_indices]
    return f"lambda {', '.join(map(str, names.values()))}: [{', '.join(map(str, final))}]"
