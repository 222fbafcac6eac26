"""Asks TVM what it makes of one node, so that what would not compile, or would get another type, is refused."""

import re

import tvm
from tvm import relax, tirx

from opreg import Node, PluginError, UnsupportedError, Value
from opreg_tvm.calls import relax_name, write_call
from opreg_tvm.exporters import EXPORTERS, Exporter
from opreg_tvm.untyped import Expr, IRModule, RelaxType
from opreg_tvm.writer import FunctionWriter, dim_names

# The VM runs these itself.
_NEVER_LOWERED = {"shape_of", "reshape"}


def exporter_takes(node: Node) -> bool:
    """Say whether a node's op has an exporter that does not decline it."""
    if (exporter := EXPORTERS.get(node.op)) is None:
        return False
    try:
        # A subgraph cannot be written before it is lowered.
        return bool(node.subgraphs) or _written_alone(node, exporter) is not None
    except Exception as error:
        raise PluginError(f"the Relax exporter for {node.op.name} fails: {error}") from error


def native_refusal(node: Node) -> str | None:
    """Say why Relax's own op does not do for a node, if it does not."""
    try:
        module = _written_alone(node, write_call)
        with tvm.target.Target("llvm"):
            for step in relax.backend.DispatchSampling, relax.backend.DispatchSortScan, relax.transform.LegalizeOps:
                module = step()(module)
        name, last = relax_name(node.op), _last_value(module)
        if name not in _NEVER_LOWERED and isinstance(last, relax.Call) and last.op == tvm.ir.Op.get(f"relax.{name}"):
            return "TVM has no kernel for these attributes and shapes"
        _check_types(node, last.ty)
    except UnsupportedError as error:
        return str(error)
    except Exception as error:  # TVM refuses with errors of many classes.
        said = re.sub(r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)', r"\1", " ".join(str(error).split()))
        return f"TVM says: {said[:300] or type(error).__name__}"
    return None


def _written_alone(node: Node, exporter: Exporter) -> IRModule | None:
    """Return a module of one node, or None if the exporter declines it."""
    writer = FunctionWriter(builder := relax.BlockBuilder())
    # TVM looks at the value of a scalar constant, and at no other's.
    fed = [value for value in dict.fromkeys(node.operands) if not value.is_constant or value.ndim]
    names = {*dim_names([*fed, *node.outputs]), *node.attr_dims} - node.fresh.keys()
    result = sizes = relax.Var("sizes", relax.ShapeType([writer.symbols[name] for name in sorted(names)]))
    tensors = [relax.Var("tensor", relax.TensorType(dtype=value.dtype.name)) for value in fed]
    with builder.function("main", [sizes, *tensors]):
        try:
            for value, tensor in zip(fed, tensors):
                writer.bind(value, tensor, "operand")
            if (call := exporter(writer, node)) is None:
                return None
            _check_types(node, (result := builder.emit(call)).ty)
        finally:
            # TVM complains of a function that is left open.
            builder.emit_func_output(result)
    return builder.get()


def _last_value(module: IRModule) -> Expr:
    return module["main"].body.blocks[-1].bindings[-1].value


def _check_types(node: Node, inferred: RelaxType) -> None:
    """Refuse a type from TVM that contradicts those of a node's outputs."""
    types = list(inferred.fields) if isinstance(inferred, relax.TupleType) else [inferred]
    if len(types) != len(node.outputs) or not all(map(_agrees, types, node.outputs)):
        wanted = ", ".join(str(value.type) for value in node.outputs)
        raise UnsupportedError(f"TVM gives {inferred} where opreg gives {wanted}")


def _agrees(theirs: RelaxType, value: Value) -> bool:
    if not isinstance(theirs, relax.TensorType):
        return True
    sizes = zip(getattr(theirs.shape, "values", ()), value.type.shape)
    return (
        str(theirs.dtype) in (value.dtype.name, "None")
        and theirs.ndim in (value.type.rank, -1)
        and all(a.value == b for a, b in sizes if isinstance(a, tirx.IntImm) and isinstance(b, int))
    )
