"""Asks TVM what it makes of one call, so that what would not compile, or would get another type, is refused."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relax, tirx

from opreg import Node, UnsupportedError

# The VM runs these itself.
_NEVER_LOWERED = {"relax.shape_of", "relax.reshape"}


def check_types(node: Node, inferred: Any) -> None:
    """Refuse a type from TVM that contradicts those of a node's outputs."""
    if isinstance(inferred, relax.ShapeType):
        return
    types = list(inferred.fields) if isinstance(inferred, relax.TupleType) else [inferred]
    if len(types) != len(node.outputs) or not all(map(_agrees, types, node.outputs)):
        wanted = ", ".join(str(value.type) for value in node.outputs)
        raise UnsupportedError(f"TVM gives {inferred} where opreg gives {wanted}")


def _agrees(theirs: Any, value: Any) -> bool:
    if not isinstance(theirs, relax.TensorType):
        return True
    sizes = zip(getattr(theirs.shape, "values", ()), value.type.shape)
    return (
        str(theirs.dtype) in (value.dtype.name, "None")
        and theirs.ndim in (value.type.rank, -1)
        and all(a.value == b for a, b in sizes if isinstance(a, tirx.IntImm) and isinstance(b, int))
    )


def check_lowers(node: Node, call: Any, symbols: Sequence[Any]) -> None:
    """Refuse a call for which TVM builds no kernel, or one whose results have the wrong types."""
    if call.op.name in _NEVER_LOWERED:
        return
    parameters = [relax.Var("symbols", relax.ShapeType(symbols))]

    def detached(argument: Any) -> Any:
        if isinstance(argument, relax.Tuple):
            return relax.Tuple([detached(field) for field in argument.fields])
        if isinstance(argument, relax.Var) and isinstance(argument.ty, relax.TensorType):
            parameters.append(argument := relax.Var("argument", argument.ty))
        return argument

    alone = relax.Call(call.op, [detached(argument) for argument in call.args], call.attrs, call.ty_args)
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit(alone))
    module = builder.get()
    with tvm.target.Target("llvm"):
        for step in relax.backend.DispatchSampling(), relax.backend.DispatchSortScan(), relax.transform.LegalizeOps():
            module = step(module)
    values = [binding.value for block in module["main"].body.blocks for binding in block.bindings]
    if any(isinstance(value, relax.Call) and value.op.same_as(call.op) for value in values):
        raise UnsupportedError("TVM has no kernel for these attributes and shapes")
    check_types(node, values[-1].ty)
