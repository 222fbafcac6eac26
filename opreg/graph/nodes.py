"""Makes nodes: infers their types, folds what is known, and names the sizes that depend on data."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from opreg.attrs.base import Attrs
from opreg.attrs.fields import is_subgraph
from opreg.base.errors import ArgumentError, OpregError
from opreg.base.frozen import freeze
from opreg.graph.values import Node, Value, constant
from opreg.registry import late as lates
from opreg.registry.inference import as_tuple, infer_types
from opreg.registry.op import AnyOp, Operand
from opreg.registry.scalars import SCALARS, with_typed_scalars
from opreg.registry.signature import Arguments, arrange, map_tensors
from opreg.runtime.configured import Configured, array_type
from opreg.runtime.threads import computing
from opreg.shapes.algebra import substitute_dim
from opreg.shapes.dims import Dim, DimLike, is_unknown
from opreg.shapes.types import MAX_CONTENTS, TensorType

_type_of = operator.attrgetter("_type")
_NONE: Mapping[str, Any] = MappingProxyType({})
# A dim that outgrows these gets a name instead, so that a long graph never runs into the limits on dims.
_MOST_SIZE, _MOST_DEPTH = 600, 24


def add_node(op: AnyOp, tensors: Sequence[Any], given: Mapping[str, Any] | Attrs, label: str | None = None) -> Any:
    """Add a node for an op call, and return its output or outputs."""
    try:
        attrs, late = (given, _NONE) if isinstance(given, Attrs) else _attrs_and_edges(op, given)
        if [*map(type, tensors)] == [Value] * len(op.inputs) and not op.takes_lists:
            return _make(op, attrs, tuple(tensors), late, label).result
        arguments = arrange(op.inputs, tensors, lambda tensor: tensor if type(tensor) in SCALARS else _as_value(tensor))
        return with_typed_scalars(
            attrs, arguments, lambda a: _make(op, attrs, map_tensors(_as_value, a), late, label)
        ).result
    except OpregError as error:
        raise error.at(op.name if label is None else f'{op.name} (node "{label}")') from error.__cause__


Operand.add_node = add_node


def remake(node: Node, value_of: Callable[[Value], Value], dims: Mapping[str, DimLike], label: str) -> Node:
    """Make a node again on other values, with the names in its attributes' dims replaced."""
    given = node.fixed_attrs
    if dims:
        given = {name: lates.map_dims(lambda dim: substitute_dim(dim, dims), value) for name, value in given.items()}
    given |= {name: value_of(value) for name, value in node.late.items()}
    made: Node = as_tuple(add_node(node.op, map_tensors(value_of, node.inputs), given, label))[0].producer
    return made


def fresh_dims(fresh: Mapping[str, Sequence[int]], outputs: Sequence[Value]) -> dict[str, DimLike]:
    """Return what stands in these outputs where a node's fresh dims stood."""
    return {
        name: outputs[output].type.shape[axis]
        for name, (output, axis) in fresh.items()
        if outputs[output].type.has_rank and axis < outputs[output].type.rank
    }


def _as_value(tensor: Any) -> Value:
    return tensor if isinstance(tensor, Value) else constant(tensor)


def _attrs_and_edges(op: AnyOp, given: Mapping[str, Any]) -> tuple[Attrs, Mapping[str, Value]]:
    if not given or Value not in map(type, given.values()):
        return op.make_attrs(given), _NONE
    fixed, views, edges = {}, {}, {}
    for name, value in given.items():
        if type(value) is not Value:
            array = name in op.late_fields and isinstance(value, np.ndarray)
            fixed[name] = lates.late_value(op.late_fields[name], value) if array else value
        elif name not in op.late_fields:
            hint = "tensors go by position" if name in op.inputs else "only a Late field takes a graph value"
            raise ArgumentError(f"{name} cannot be given as a graph value by keyword; {hint}")
        elif value.data is None:
            views[name], edges[name] = lates.late_view(op.late_fields[name], value.type), value
        else:
            fixed[name] = lates.late_value(op.late_fields[name], value.data)
            if not value.is_constant:
                edges[name] = value
    ordered = {name: edges[name] for name in op.late_fields if name in edges}
    return lates.with_views(op.attrs, fixed, views), ordered or _NONE


def _make(op: AnyOp, attrs: Attrs, inputs: Arguments[Value], late: Mapping[str, Value], label: str | None) -> Node:
    node = Node(op, attrs, inputs, late)
    inferred = infer_types(op, attrs, map_tensors(_type_of, inputs))
    node.single, node.label, node.fresh = type(inferred) is not tuple, label, _NONE
    types: Sequence[TensorType] = as_tuple(inferred)
    for output in types:
        for dim in output.shape or ():
            if type(dim) is not int and _needs_name(dim):
                types = _named(node, types)
                break
    node.outputs = tuple([Value(output, node, None, None) for output in types])
    if types[0].contents is not None or not inputs or type(inputs[0]) is not Value or inputs[0].data is not None:
        _fold(node)
    return node


def _needs_name(dim: DimLike) -> bool:
    return isinstance(dim, Dim) and (dim.size > _MOST_SIZE or dim.depth > _MOST_DEPTH or is_unknown(dim))


def _named(node: Node, types: Sequence[TensorType]) -> list[TensorType]:
    label = node.label or f"{node.op.name.rpartition('.')[2]}.{node.serial}"
    names: dict[DimLike, Dim] = {}
    fresh = dict(node.fresh)
    for index, output in enumerate(types):
        for axis, dim in enumerate(output.shape or ()):
            if _needs_name(dim) and dim not in names:
                fresh[name := f"{label}.{index}.{axis}"] = index, axis
                names[dim] = Dim(name)
    node.fresh = fresh
    return [
        TensorType([names.get(dim, dim) for dim in t.shape], t.dtype, t.contents) if t.has_rank else t for t in types
    ]


def _fold(node: Node) -> None:
    """Give small outputs their data, where their contents or the node's inputs tell it."""
    for output in node.outputs:
        if (contents := output.type.contents) is not None and all(type(entry) is int for entry in contents):
            output.data = freeze(np.array(contents, output.dtype).reshape(output.type.shape), copy=False)
    if node.op.stateful or all(output.data is not None for output in node.outputs):
        return
    if not all(value.data is not None and value.data.size <= MAX_CONTENTS for value in node.operands):
        return
    if not all((shape := v.type.static_shape) is not None and math.prod(shape) <= MAX_CONTENTS for v in node.outputs):
        return
    # A subgraph could loop for long.
    if lates.dim_names(node.attrs) or any(map(is_subgraph, node.fixed_attrs.values())):
        return
    arrays: Arguments[Any] = map_tensors(lambda value: value.data, node.inputs)
    try:
        with computing(1):
            results = Configured(node.op, node.attrs, map_tensors(array_type, arrays)).execute(arrays, None)
    except OpregError:
        return  # The node may be in a branch that never runs. If it does run, it fails then.
    node.outputs = tuple(Value(TensorType.of(result), node, freeze(result), None) for result in results)
