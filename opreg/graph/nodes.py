"""Makes nodes: infers their types, folds what is known, and names the sizes that depend on data."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import numpy as np

from opreg.attrs.base import Attrs
from opreg.attrs.fields import FieldInfo
from opreg.base.errors import ArgumentError, DTypeError, NotLateError, OpregError
from opreg.base.frozen import freeze
from opreg.graph.scopes import current_scope, node_place
from opreg.graph.values import Node, Value, WeakScalar, constant, new_node
from opreg.registry import late as lates
from opreg.registry.catalog import get_op
from opreg.registry.inference import as_tuple, infer_types
from opreg.registry.op import AnyOp, Operand
from opreg.registry.scalars import SCALARS, with_typed_scalars
from opreg.registry.signature import Arguments, arrange, flatten, map_tensors
from opreg.runtime.configured import Configured, array_type
from opreg.runtime.targets import on_target
from opreg.runtime.threads import computing
from opreg.shapes.algebra import substitute_dim
from opreg.shapes.bounds import prove_le
from opreg.shapes.dims import Dim, DimLike, is_unknown
from opreg.shapes.dtypes import dtype_kind
from opreg.shapes.remainders import rounding_spelled_out
from opreg.shapes.types import MAX_CONTENTS, TensorType

_type_of = operator.attrgetter("_type")
_serials = itertools.count()
_NONE: Mapping[str, Any] = MappingProxyType({})
# A dim that outgrows these gets a name instead, so that a long graph never runs into the limits on dims.
_MOST_SIZE, _MOST_DEPTH = 600, 24

_Results = list[tuple[TensorType, np.ndarray | None]]

size_holders: ContextVar[dict[str, Value] | None] = ContextVar("size_holders", default=None)
"""While a definition is applied or nodes are copied: for each new data-dependent dim, a tensor that has it."""
intercept: ContextVar[Callable[[AnyOp, Sequence[Any], Any], Any] | None] = ContextVar("intercept", default=None)
"""While a pattern's function runs: what gives the result of an op call in place of a node, unless it gives None."""


def add_node(op: AnyOp, tensors: Sequence[Any], given: Mapping[str, Any] | Attrs, label: str | None = None) -> Any:
    """Add a node for an op call, and return its output or outputs."""
    if (record := intercept.get()) is not None and (recorded := record(op, tensors, given)) is not None:
        return recorded
    try:
        attrs, late = (given, _NONE) if isinstance(given, Attrs) else _attrs_and_edges(op, given)
        if [*map(type, tensors)] == [Value] * len(op.inputs) and not op.takes_lists:
            return _make(op, attrs, tuple(tensors), late, label).result

        def attempt(arguments: Arguments[Any]) -> Any:
            return with_typed_scalars(
                attrs, arguments, lambda typed: _make(op, attrs, map_tensors(_as_value, typed), late, label)
            ).result

        return _with_typed_weak_scalars(attrs, arrange(op.inputs, tensors, _as_operand), attempt)
    except OpregError as error:
        raise error.at(node_place(op.name, label, current_scope.get())) from error.__cause__


Operand.add_node = add_node


def remake(
    node: Node,
    value_of: Callable[[Value], Value],
    dims: Mapping[str, DimLike],
    label: str | None,
    changes: Mapping[str, Any] = _NONE,
    scope: str | None = None,
) -> Node:
    """Make a node again on other values, with the names in its attributes' dims replaced, and some attributes.

    It stays in its scope, unless another is given.
    """
    scope = node.scope if scope is None else scope
    operands = tuple(map(value_of, node.operands))
    renames = bool(dims) and not dims.keys().isdisjoint(node.attr_dims)
    if not (changes or renames) and (copy := copy_on(node, operands, label, scope)) is not None:
        return copy
    inputs, late = _arranged(node, operands)
    given: Mapping[str, Any] | Attrs = node.attrs
    if changes or renames or late:
        given = node.fixed_attrs | dict(changes)
        if renames:
            given = {name: lates.map_dims(lambda dim: substitute_dim(dim, dims), given[name]) for name in given}
        given = {**given, **late}
    token = current_scope.set(scope)
    try:
        made: Node = as_tuple(add_node(node.op, inputs, given, label))[0].producer
    finally:
        current_scope.reset(token)
    return made


def copy_on(node: Node, operands: tuple[Value, ...], label: str | None, scope: str) -> Node | None:
    """Copy a node onto operands that have the very types and data of its own. For others it must be inferred again."""
    for old, new in zip(node.operands, operands):
        if old._type is not new._type or old._data is not new._data:
            return None
    if node.fresh:
        return None
    inputs, late = _arranged(node, operands)
    results = [(value._type, value._data) for value in node.outputs]
    return new_node(node.op, node.attrs, inputs, late, results, node.single, _NONE, label, scope, next(_serials))


def _arranged(node: Node, operands: tuple[Value, ...]) -> tuple[Arguments[Value], Mapping[str, Value]]:
    """Divide operands into inputs and late attributes, as a node's own are."""
    if not node.late and len(operands) == len(node.inputs) and not node.op.takes_lists:
        return operands, _NONE
    left = iter(operands)
    return map_tensors(lambda _: next(left), node.inputs), _frozen(dict(zip(node.late, left)))


def next_serial() -> int:
    """Return a number above the serial of every node so far, and below that of every later one."""
    return next(_serials)


def fresh_dims(fresh: Mapping[str, Sequence[int]], outputs: Sequence[Value]) -> dict[str, DimLike]:
    """Return what stands in these outputs where a node's fresh dims stood."""
    return {
        name: outputs[output].type.shape[axis]
        for name, (output, axis) in fresh.items()
        if outputs[output].type.has_rank and axis < outputs[output].type.rank
    }


def _frozen(mapping: dict[str, Any]) -> Mapping[str, Any]:
    return MappingProxyType(mapping) if mapping else _NONE


def _as_value(tensor: Any) -> Value:
    return tensor if isinstance(tensor, Value) else constant(tensor)


def dim_as_value(dim: DimLike) -> Value:
    """Return an int64 scalar that holds a dim's value in each run."""
    vector: Value = get_op("arange").node(start=dim, end=dim + 1)
    return vector.reshape(())


def _as_operand(tensor: Any) -> Any:
    if isinstance(tensor, Dim):
        return WeakScalar(dim_as_value(tensor))
    return tensor if type(tensor) in SCALARS else _as_value(tensor)


def _with_typed_weak_scalars(attrs: Attrs, arguments: Arguments[Any], attempt: Callable[[Arguments[Any]], Any]) -> Any:
    """Call `attempt` with the weak scalars in the dtype of the first tensor that suits, or else as Python's numbers."""
    flat: list[Any] = flatten(arguments)
    weak = [operand for operand in flat if type(operand) is WeakScalar]
    if not weak:
        return attempt(arguments)
    fractional = any(dtype_kind(scalar.dtype) == "float" for scalar in weak)

    def typed(dtype: np.dtype[Any] | None) -> Arguments[Any]:
        return map_tensors(lambda x: x.astype(dtype or x.dtype) if type(x) is WeakScalar else x, arguments)

    tensors = [operand for operand in flat if type(operand) is Value]
    if not tensors:
        fractional |= float in map(type, flat)
        result = attempt(typed(np.dtype("float64") if fractional else None))
        return WeakScalar(result) if isinstance(result, Value) and result.shape == () else result
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        if dtype_kind(dtype) in ("float", "complex") or (not fractional and _holds_sizes(dtype, weak)):
            try:
                return attempt(typed(dtype))
            except DTypeError:
                continue
    named = [value for value in attrs.field_values().values() if isinstance(value, np.dtype)]
    floats = next((dtype for dtype in named if dtype_kind(dtype) == "float"), SCALARS[float])

    def by_default(x: Any) -> Any:
        return x.astype(floats if dtype_kind(x.dtype) == "float" else x.dtype) if type(x) is WeakScalar else x

    return attempt(map_tensors(by_default, arguments))


def _holds_sizes(dtype: np.dtype[Any], scalars: Sequence[Value]) -> bool:
    """Say whether integers that follow from sizes fit a dtype. Each size is taken to fit in 32 bits."""
    known = [scalar.type.contents for scalar in scalars if scalar.type.contents]
    if dtype.kind == "u":
        return dtype.itemsize >= 4 and all(prove_le(0, entry) for [entry] in known if entry is not None)
    return dtype.itemsize >= 4 and all(TensorType((), dtype, contents).contents for contents in known)


def _attrs_and_edges(op: AnyOp, given: Mapping[str, Any]) -> tuple[Attrs, Mapping[str, Value]]:
    if not given or {Value, WeakScalar}.isdisjoint(map(type, given.values())):
        return op.make_attrs(given), _NONE
    fixed, views, edges = {}, {}, {}
    for name, value in given.items():
        value = value.value if isinstance(value, WeakScalar) else value
        if not isinstance(value, Value):
            array = name in op.late_fields and isinstance(value, np.ndarray)
            fixed[name] = lates.late_value(op.late_fields[name], value) if array else value
        elif name in op.inputs and name not in op.late_fields:
            raise ArgumentError(f"{name} cannot be given as a graph value by keyword; tensors go by position")
        elif name not in op.late_fields:
            raise NotLateError(f"{name} cannot be given as a graph value by keyword; only a Late field takes one")
        elif value.data is None:
            views[name], edges[name] = lates.late_view(op.late_fields[name], value.type), value
        else:
            fixed[name] = lates.late_value(op.late_fields[name], value.data)
            if not value.is_constant or _may_get_gradient(op.late_fields[name], value):
                edges[name] = value
    ordered = {name: edges[name] for name in op.late_fields if name in edges}
    return lates.with_views(op.attrs, fixed, views), _frozen(ordered)


def _may_get_gradient(info: FieldInfo, given: Value) -> bool:
    """Say whether `grad` may be asked for a constant that is given to a late field, so that the node has to read it."""
    return given.name is not None and dtype_kind(given.dtype) == "float" and lates.takes_one_number(info, given.type)


def _make(op: AnyOp, attrs: Attrs, inputs: Arguments[Value], late: Mapping[str, Value], label: str | None) -> Node:
    input_types = map_tensors(_type_of, inputs)
    inferred = infer_types(op, attrs, input_types)
    types: Sequence[TensorType] = as_tuple(inferred)
    serial, fresh = next(_serials), _NONE
    for output in types:
        # Many ops hand back their first input's type, whose dims have their names.
        if not (input_types and output is input_types[0]) and _is_untidy(output):
            types = [*map(_with_plain_rounding, types)]
            types, fresh = _with_named_dims(types, label or f"{op.name.rpartition('.')[2]}.{serial}")
            break
    results: _Results = [(output, None if output.contents is None else _from_contents(output)) for output in types]
    if not inputs or type(inputs[0]) is not Value or inputs[0].data is not None:
        results = _folded(op, attrs, inputs, late, results)
    holders = size_holders.get()
    sized_by = tuple(holders[name] for name in lates.dim_names(attrs) if name in holders) if holders else ()
    single = type(inferred) is not tuple
    node = new_node(op, attrs, inputs, late, results, single, fresh, label, current_scope.get(), serial, sized_by)
    # A node with a label is part of a subgraph, whose names mean nothing outside it.
    if fresh and holders is not None and label is None:
        holders.update(dict.fromkeys(fresh, node.outputs[0]))
    return node


def _is_untidy(output: TensorType) -> bool:
    for dim in (output.shape or ()) + (output.contents or ()):
        if type(dim) is Dim and ("%" in dim._text or _needs_name(dim)):
            return True
    return False


def _with_plain_rounding(output: TensorType) -> TensorType:
    shape = output.shape and [*map(rounding_spelled_out, output.shape)]
    contents = output.contents and [None if entry is None else rounding_spelled_out(entry) for entry in output.contents]
    return TensorType(shape, output.dtype, contents)


def _needs_name(dim: DimLike) -> bool:
    return type(dim) is Dim and (dim.size > _MOST_SIZE or dim.depth > _MOST_DEPTH or is_unknown(dim))


def _with_named_dims(types: Sequence[TensorType], label: str) -> tuple[list[TensorType], Mapping[str, Any]]:
    """Return the types with a name for each dim that needs one, and each name's output and axis."""
    names: dict[DimLike, Dim] = {}
    fresh = {}
    for index, output in enumerate(types):
        for axis, dim in enumerate(output.shape or ()):
            if _needs_name(dim) and dim not in names:
                fresh[name := f"{label}.{index}.{axis}"] = index, axis
                names[dim] = Dim(name)
    renamed = [
        TensorType([names.get(dim, dim) for dim in t.shape], t.dtype, t.contents) if t.has_rank else t for t in types
    ]
    return renamed, _frozen(fresh)


def _from_contents(output: TensorType) -> np.ndarray | None:
    if not all(type(entry) is int for entry in output.contents or ()):
        return None
    return freeze(np.array(output.contents, output.dtype).reshape(output.shape), copy=False)


def _folded(
    op: AnyOp, attrs: Attrs, inputs: Arguments[Value], late: Mapping[str, Value], results: _Results
) -> _Results:
    """Compute small outputs now, where the inputs are small and known."""
    if op.stateful or all(data is not None for _, data in results):
        return results
    if not all(v.data is not None and v.data.size <= MAX_CONTENTS for v in (*flatten(inputs), *late.values())):
        return results
    if not all((shape := t.static_shape) is not None and math.prod(shape) <= MAX_CONTENTS for t, _ in results):
        return results
    # A subgraph could loop for long.
    if lates.dim_names(attrs) or lates.subgraphs_in(attrs):
        return results
    arrays: Arguments[Any] = map_tensors(lambda value: value.data, inputs)
    try:
        with on_target(None), computing(1):
            computed = Configured(op, attrs, map_tensors(array_type, arrays)).execute(arrays, None)
    except OpregError:
        return results  # The node may be in a branch that never runs. If it does run, it fails then.
    return [(TensorType.of(array), freeze(array)) for array in computed]
